"""Reads enough of an ELF file to refuse one that is not a BPF object before any VM boots."""

import struct
from pathlib import Path

from .host import Failure

ELF_64_LITTLE_ENDIAN, EM_BPF, SHT_SYMTAB = b"\x7fELF\x02\x01", 247, 2
STT_OBJECT, STT_FUNC = 1, 2
SECTION, SYMBOL = struct.Struct("<4xI16xQQI20x"), struct.Struct("<IBxH16x")


def defined_symbols(image: bytes) -> dict[str, int]:
    """From each name to its type."""
    start, count = struct.unpack_from("<Q12xH", image, 40)
    sections = [SECTION.unpack_from(image, start + i * SECTION.size) for i in range(count)]
    symbols = {}
    for kind, offset, size, link in sections:
        if kind == SHT_SYMTAB:
            for name, info, section in SYMBOL.iter_unpack(image[offset : offset + size]):
                at = sections[link][1] + name
                if section:
                    symbols[image[at : image.index(0, at)].decode(errors="replace")] = info & 0xF
    return symbols


def check(path: Path, name: str) -> set[str]:
    """Raises Failure unless the file is a BPF object with code. Returns its variables' names."""
    image = path.read_bytes()
    if not image.startswith(ELF_64_LITTLE_ENDIAN) or image[18:20] != struct.pack("<H", EM_BPF):
        raise Failure(f"{name} is not a BPF object; compile it with clang --target=bpf -O2 -g -c")
    try:
        symbols = defined_symbols(image)
    except (struct.error, IndexError, ValueError, OverflowError) as error:
        raise Failure(f"{name} is cut short or damaged; compile it again") from error
    if STT_FUNC not in symbols.values():
        raise Failure(f"{name} holds no BPF program")
    return {symbol for symbol, kind in symbols.items() if kind == STT_OBJECT}
