"""The sections, symbols and relocations of a 64-bit little-endian ELF file: a BPF object or a
kernel module. A damaged file raises one of DAMAGE."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

MAGIC = b"\x7fELF\x02\x01"
DAMAGE = (struct.error, IndexError, KeyError, ValueError, OverflowError)
SHT_SYMTAB, SHT_REL, SHF_EXECINSTR = 2, 9, 4
STT_OBJECT, STT_FUNC = 1, 2
STB_LOCAL = 0
SECTION, SYMBOL = struct.Struct("<IIQ8xQQII16x"), struct.Struct("<IBxHQQ")
RELOCATION = struct.Struct("<Q4xI")
SECTION_SIZE_OFFSET, SYMBOL_INFO_OFFSET = 32, 4


class Section(NamedTuple):
    name: str
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    info: int
    header_offset: int


class Symbol(NamedTuple):
    name: str
    kind: int
    binding: int
    section: int  # 0 if the file does not define it
    value: int
    size: int
    entry_offset: int


class Relocation(NamedTuple):
    offset: int  # in the section that it applies to
    symbol: int
    entry: bytes


class Elf:
    def __init__(self, image: bytes) -> None:
        self.image = image
        start, count, names = struct.unpack_from("<Q12xHH", image, 40)
        places = [start + number * SECTION.size for number in range(count)]
        headers = [SECTION.unpack_from(image, place) for place in places]
        self.sections = [
            Section._make((self._string(headers[names][3] + name), *rest, place))
            for (name, *rest), place in zip(headers, places)
        ]

    def _string(self, offset: int) -> str:
        return self.image[offset : self.image.index(0, offset)].decode(errors="replace")

    def contents(self, section: Section) -> bytes:
        if section.offset + section.size > len(self.image):
            raise ValueError("a section ends after the file")
        return self.image[section.offset : section.offset + section.size]

    def symbols(self) -> Iterator[Symbol]:
        for table in (each for each in self.sections if each.kind == SHT_SYMTAB):
            names = self.sections[table.link].offset
            entries = SYMBOL.iter_unpack(self.contents(table))
            for number, (name, info, section, value, size) in enumerate(entries):
                text, place = self._string(names + name), table.offset + number * SYMBOL.size
                yield Symbol(text, info & 0xF, info >> 4, section, value, size, place)

    def relocations(self, table: Section) -> Iterator[Relocation]:
        entries = self.contents(table)
        for start in range(0, len(entries), RELOCATION.size):
            entry = entries[start : start + RELOCATION.size]
            offset, symbol = RELOCATION.unpack(entry)
            yield Relocation(offset, symbol, entry)
