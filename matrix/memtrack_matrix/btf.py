"""A BPF object's BTF, its description of types: what its variables are, and a copy without some
externs. Every type keeps its number there, because the rest of the object refers to it."""

import struct
from collections.abc import Container, Iterator
from typing import NamedTuple

HEADER = struct.Struct("<4sIIIII")
TYPE = struct.Struct("<IHBBI")
INT, POINTER, ARRAY, STRUCT, UNION, ENUM, TYPEDEF, VOLATILE, CONST = 1, 2, 3, 4, 5, 6, 8, 9, 10
FUNCTION, PROTOTYPE, VARIABLE, SECTION, TAG, ENUM64 = 12, 13, 14, 15, 17, 19
LONGEST_CHAIN = 32
EXTERN = 2
SECTION_ENTRY = struct.Struct("<I8s")
# By kind, the bytes that follow a type: once, and for each of its members.
FIXED_BYTES = {INT: 4, ARRAY: 12, VARIABLE: 4, TAG: 4}
MEMBER_BYTES = {STRUCT: 12, UNION: 12, ENUM: 8, PROTOTYPE: 8, SECTION: 12, ENUM64: 12}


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
        numbered = enumerate(self._types, 1)
        self._externs = {n: self._name_of(each) for n, each in numbered if each.is_extern()}
        self.variables = {
            self._name_of(each): list(self._kinds_behind(each))
            for each in self._types
            if each.kind == VARIABLE
        }

    def _name_of(self, named: Type) -> str:
        return self._strings[named.name : self._strings.index(0, named.name)].decode()

    def _kinds_behind(self, variable: Type) -> Iterator[int]:
        """Such as CONST, VOLATILE, ARRAY, INT."""
        number = variable.size_or_type
        for _ in range(LONGEST_CHAIN):
            if not number:
                return
            each = self._types[number - 1]
            yield each.kind & 0x1F
            if each.kind == ARRAY:
                (number,) = struct.unpack_from("<I", each.rest)
            else:
                number = each.size_or_type if each.kind in (TYPEDEF, VOLATILE, CONST) else 0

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
