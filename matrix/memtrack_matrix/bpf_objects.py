"""What each program of a BPF object uses, and a copy of the object in which it stands alone.

libbpf loads an object as a whole: it resolves every extern, and fills every table of tail calls
and every struct_ops with programs. It has no call to leave those out, so the copy does.
"""

import re
import struct
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Optional

from . import btf, elf
from .elf import Elf, Symbol
from .host import Failure

EM_BPF = 247
INSTRUCTION = struct.Struct("<BB2xi")
CALL, SOURCE_IS_FUNCTION = 0x85, 1
MAPS = re.compile(r"\.maps|\??\.struct_ops(\.link)?")
# libbpf refuses the whole object if an instruction names data in any other section.
KNOWN_DATA = re.compile(r"\.maps|\.addr_space\.1|\.(data|rodata|bss)(\..*)?")


@dataclass
class Uses:
    functions: set[Symbol] = field(default_factory=set)
    maps: set[str] = field(default_factory=set)  # with the sections of its variables
    externs: set[str] = field(default_factory=set)
    constants: set[str] = field(default_factory=set)  # those that a loader can set
    helpers: set[int] = field(default_factory=set)

    def add(self, other: "Uses") -> None:
        for name, values in vars(other).items():
            getattr(self, name).update(values)


@dataclass
class Program:
    name: str
    section: str
    symbol: Symbol
    uses: Uses
    callees: list[str]  # those in the tables of tail calls that it uses
    is_callee: bool

    @property
    def kind(self) -> str:
        """Such as kprobe. A section that starts with "?" is off until its loader turns it on."""
        return self.section.removeprefix("?").partition("/")[0]

    @property
    def hook(self) -> str:
        return self.section.partition("/")[2]


class Pointer(NamedTuple):
    """From a map or a struct_ops to a map or a program that it starts out holding."""

    holder: Optional[Symbol]
    held: Optional[Symbol]
    place: int  # in the file
    relocation: bytes


class BpfObject:
    def __init__(self, image: bytes) -> None:
        self._elf = Elf(image)
        self._symbols = list(self._elf.symbols())
        self._by_section: dict[int, list[Symbol]] = defaultdict(list)
        for symbol in sorted(self._symbols, key=lambda symbol: symbol.value):
            if symbol.kind in (elf.STT_FUNC, elf.STT_OBJECT) and symbol.section:
                self._by_section[symbol.section].append(symbol)
        self._starts = {n: [each.value for each in found] for n, found in self._by_section.items()}
        of_code = {
            table: list(self._elf.relocations(table))
            for table in self._relocation_tables(lambda section: section.flags & elf.SHF_EXECINSTR)
        }
        self._references = {
            (table.info, relocation.offset): self._symbols[relocation.symbol]
            for table, relocations in of_code.items()
            for relocation in relocations
        }
        self._code_relocations = {
            table: [(each.entry, self._endangered_by(table, each)) for each in relocations]
            for table, relocations in of_code.items()
        }
        self._btf = {
            section: btf.Btf(self._elf.contents(section))
            for section in self._elf.sections
            if section.name == ".BTF"
        }
        self._kinds = {
            name: kinds for each in self._btf.values() for name, kinds in each.variables.items()
        }
        defined = [symbol for found in self._by_section.values() for symbol in found]
        functions = [symbol for symbol in defined if symbol.kind == elf.STT_FUNC]
        self._direct = {function: self._uses_of(function) for function in functions}
        self._pointers = {
            table: list(self._pointers_in(table))
            for table in self._relocation_tables(lambda section: MAPS.fullmatch(section.name))
        }
        self.functions = {function.name for function in functions}
        self.variables = {symbol.name for symbol in defined if symbol.kind == elf.STT_OBJECT}
        self.maps = {symbol.name for symbol in defined if self._section_of(symbol) == ".maps"}
        self.exports = {symbol.name for symbol in defined if symbol.binding}
        self.programs = [self._program(each) for each in functions if self._is_program(each)]

    def _section_of(self, symbol: Symbol) -> str:
        return self._elf.sections[symbol.section].name

    def _is_program(self, symbol: Symbol) -> bool:
        return symbol.kind == elf.STT_FUNC and self._section_of(symbol) != ".text"

    def _relocation_tables(self, of: Callable[[elf.Section], object]) -> list[elf.Section]:
        tables = (table for table in self._elf.sections if table.kind == elf.SHT_REL)
        return [table for table in tables if of(self._elf.sections[table.info])]

    def _symbol_at(self, section: int, offset: int) -> Optional[Symbol]:
        index = bisect_right(self._starts.get(section, []), offset)
        return self._by_section[section][index - 1] if index else None

    def _endangered_by(self, table: elf.Section, relocation: elf.Relocation) -> Optional[Symbol]:
        """The function that it is in, if it names something that libbpf may fail to find."""
        named = self._symbols[relocation.symbol]
        section = self._elf.sections[named.section]
        if section.flags & elf.SHF_EXECINSTR or KNOWN_DATA.fullmatch(section.name):
            return None
        return self._symbol_at(table.info, relocation.offset)

    def _uses_of(self, function: Symbol) -> Uses:
        """What its own instructions name."""
        uses, size = Uses(), INSTRUCTION.size
        section = self._elf.sections[function.section]
        start = section.offset + function.value
        code = self._elf.image[start : start + function.size]
        for number, (opcode, registers, operand) in enumerate(INSTRUCTION.iter_unpack(code)):
            offset = function.value + number * size
            named = self._references.get((function.section, offset))
            if named and not named.section:
                uses.externs.add(named.name)
            elif named:
                distance = (operand + 1) * size if opcode == CALL else operand
                self._note(uses, named.section, named.value + distance)
            elif opcode == CALL and registers >> 4 == SOURCE_IS_FUNCTION:
                self._note(uses, function.section, offset + (operand + 1) * size)
            elif opcode == CALL:
                uses.helpers.add(operand)
        return uses

    def _note(self, uses: Uses, section: int, offset: int) -> None:
        symbol, name = self._symbol_at(section, offset), self._elf.sections[section].name
        if symbol and symbol.kind == elf.STT_FUNC:
            uses.functions.add(symbol)
        elif symbol and name == ".maps":
            uses.maps.add(symbol.name)
        else:
            uses.maps.add(name)
            if symbol and name.startswith(".rodata") and self._can_be_set(symbol):
                uses.constants.add(symbol.name)

    def _can_be_set(self, constant: Symbol) -> bool:
        """Other static constants are such as strings."""
        return bool(constant.binding) or btf.VOLATILE in self._kinds.get(constant.name, [])

    def pattern_of(self, variable: str) -> str:
        """How the configuration writes a value for it."""
        kinds = self._kinds.get(variable, [])
        value = "{ MEMBER = NUMBER }" if {btf.STRUCT, btf.UNION} & set(kinds) else "NUMBER"
        return "[" * kinds.count(btf.ARRAY) + value + "]" * kinds.count(btf.ARRAY)

    def _pointers_in(self, table: elf.Section) -> Iterator[Pointer]:
        target = self._elf.sections[table.info]
        contents = self._elf.contents(target)
        for offset, number, entry in self._elf.relocations(table):
            (addend,) = struct.unpack_from("<Q", contents, offset)
            named = self._symbols[number]
            held = self._symbol_at(named.section, named.value + addend)
            yield Pointer(self._symbol_at(table.info, offset), held, target.offset + offset, entry)

    def _exception_callbacks(self) -> list[Symbol]:
        """No instruction names them; a tag in the BTF does."""
        names = re.findall(rb"\0exception_callback:(\w+)", self._elf.image)
        return [function for function in self._direct if function.name.encode() in names]

    def _program(self, symbol: Symbol) -> Program:
        uses, waiting, seen = Uses({symbol}), [symbol], {symbol}
        while waiting:
            direct = self._direct[waiting.pop()]
            uses.add(direct)
            callbacks = self._exception_callbacks() if "bpf_throw" in direct.externs else []
            waiting += {*direct.functions, *callbacks} - seen
            seen.update(waiting)
        uses.functions |= seen
        callees, is_callee = [], False
        for holder, held, _, _ in chain.from_iterable(self._pointers.values()):
            if not holder or not held:
                continue
            if held == symbol and self._section_of(holder) != ".maps":
                uses.maps.add(holder.name)
            elif holder.name in uses.maps and held.kind == elf.STT_OBJECT:
                uses.maps.add(held.name)
            elif held == symbol:
                is_callee = True
            elif holder.name in uses.maps and self._section_of(holder) == ".maps":
                callees.append(held.name)
        return Program(symbol.name, self._section_of(symbol), symbol, uses, callees, is_callee)

    def image_for(self, program: Program) -> bytes:
        """The externs that it does not use are gone, and no map points to another program."""
        image = bytearray(self._elf.image)

        def shorten(section: elf.Section, contents: bytes) -> None:
            image[section.offset : section.offset + len(contents)] = contents
            place = section.header_offset + elf.SECTION_SIZE_OFFSET
            struct.pack_into("<Q", image, place, len(contents))

        for symbol in self._symbols:
            if symbol.name and not symbol.section and symbol.name not in program.uses.externs:
                image[symbol.entry_offset + elf.SYMBOL_INFO_OFFSET] = elf.STB_LOCAL << 4
        for section, types in self._btf.items():
            shorten(section, types.with_only(program.uses.externs))
        needed = {None, *program.uses.functions}
        for table, entries in self._code_relocations.items():
            shorten(table, b"".join(entry for entry, function in entries if function in needed))
        for table, pointers in self._pointers.items():
            kept, is_struct_ops = b"", self._elf.sections[table.info].name != ".maps"
            for _, held, place, entry in pointers:
                if held and held.kind == elf.STT_FUNC:
                    if not (is_struct_ops and held == program.symbol):
                        struct.pack_into("<Q", image, place, 0)
                        continue
                kept += entry
            shorten(table, kept)
        return bytes(image)


def read(path: Path, name: str) -> BpfObject:
    image = path.read_bytes()
    if image.startswith(elf.MAGIC[:4]) and image[18:20] == struct.pack(">H", EM_BPF):
        raise Failure(f"{name} is big-endian, and no cell is; compile it with --target=bpfel")
    if not image.startswith(elf.MAGIC) or image[18:20] != struct.pack("<H", EM_BPF):
        raise Failure(f"{name} is not a BPF object; compile it with clang --target=bpf -O2 -g -c")
    try:
        return BpfObject(image)
    except elf.DAMAGE as error:
        raise Failure(f"{name} is cut short or damaged; compile it again") from error


def require_program(found: BpfObject, name: str) -> None:
    if not found.programs:
        raise Failure(f"{name} holds no BPF program; mark one with SEC()")


def check(path: Path, name: str) -> None:
    require_program(read(path, name), name)
