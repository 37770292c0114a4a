"""Takes externs out of a BPF object's BTF, its description of types. Every type keeps its number,
because the rest of the object refers to types by number."""

import struct
from collections.abc import Container, Iterator
from typing import NamedTuple

HEADER = struct.Struct("<4sIIIII")
TYPE = struct.Struct("<IHBBI")
INT, POINTER, FUNCTION, VARIABLE, SECTION, TAG = 1, 2, 12, 14, 15, 17
EXTERN = 2
SECTION_ENTRY = struct.Struct("<I8s")
# By kind, the bytes that follow a type: once, and for each of its members.
FIXED_BYTES = {INT: 4, 3: 12, VARIABLE: 4, TAG: 4}
MEMBER_BYTES = {4: 12, 5: 12, 6: 8, 13: 8, SECTION: 12, 19: 12}


class Type(NamedTuple):
    name: int  # its offset in the strings
    members: int  # of a function: its linkage
    unused: int
    kind: int  # with a flag in the top bit
    size_or_type: int
    rest: bytes = b""

    def is_extern(self) -> bool:
        if self.kind == VARIABLE:
            return self.rest == struct.pack("<I", EXTERN)
        return self.kind == FUNCTION and self.members == EXTERN

    def packed(self) -> bytes:
        return TYPE.pack(*self[:-1]) + self.rest


PLACEHOLDER = Type(0, 0, 0, POINTER, 0)


def types_in(table: bytes) -> Iterator[Type]:
    end = 0
    while end < len(table):
        head, start = Type._make((*TYPE.unpack_from(table, end), b"")), end + TYPE.size
        kind = head.kind & 0x1F
        end = start + FIXED_BYTES.get(kind, 0) + MEMBER_BYTES.get(kind, 0) * head.members
        if end > len(table):
            raise ValueError("a type ends after its table")
        yield head._replace(rest=table[start:end])


class Btf:
    def __init__(self, contents: bytes) -> None:
        self._magic, length, start, size, text_start, text_size = HEADER.unpack_from(contents)
        body = contents[length:]
        self._types = list(types_in(body[start : start + size]))
        self._strings = body[text_start : text_start + text_size]
        if HEADER.size + size + len(self._strings) > len(contents):
            raise ValueError("the types and the strings overlap")
        self._externs = {
            number: self._strings[each.name : self._strings.index(0, each.name)].decode()
            for number, each in enumerate(self._types, 1)
            if each.is_extern()
        }

    def with_only(self, externs: Container[str]) -> bytes:
        """It is never longer than the original."""
        gone = {number for number, name in self._externs.items() if name not in externs}

        def rewritten(number: int, each: Type) -> Type:
            if number in gone or (each.kind & 0x1F == TAG and each.size_or_type in gone):
                return PLACEHOLDER
            if each.kind != SECTION or not each.members:
                return each
            kept = [pair for pair in SECTION_ENTRY.iter_unpack(each.rest) if pair[0] not in gone]
            rest = b"".join(SECTION_ENTRY.pack(*pair) for pair in kept)
            # Old kernels refuse an empty section.
            return each._replace(members=len(kept), rest=rest) if kept else PLACEHOLDER

        table = b"".join(rewritten(*pair).packed() for pair in enumerate(self._types, 1))
        sizes = HEADER.size, 0, len(table), len(table), len(self._strings)
        return HEADER.pack(self._magic, *sizes) + table + self._strings
