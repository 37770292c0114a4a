"""The objects that `verify` loads. A source gives one for each compiler and -mcpu level."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Optional

from . import bpf_objects, compilers
from .bpf_objects import BpfObject
from .compilers import Clang
from .host import Failure, say
from .verify_config import Settings


def is_source(path: Path) -> bool:
    return path.suffix == ".c"


@dataclass(eq=False)
class Input:
    name: str  # as the user wrote it
    path: Path
    name_in_config: str
    settings: Settings
    linked: list["Input"] = field(default_factory=list)

    def needs_compiler(self) -> bool:
        return any(is_source(part.path) for part in (self, *self.linked))


@dataclass(frozen=True)
class Subject:
    origin: Input
    clang: Optional[Clang]  # None for an object, and so is mcpu
    mcpu: Optional[str]

    @property
    def clang_version(self) -> Optional[str]:
        return self.clang.version if self.clang else None


@dataclass
class Build:
    subject: Subject
    found: Optional[BpfObject] = None
    problem: str = ""  # why there is no program to load
    cause: str = "file"
    may_be_the_header: bool = False  # it does not compile, and includes the newest vmlinux.h


def combine(
    inputs: Sequence[Input], clangs: Sequence[Clang], levels: Sequence[str]
) -> list[Subject]:
    """Leaves out, with a notice, a level that only some of the compilers have."""
    sources = [each for each in inputs if each.needs_compiler()]
    known = {}
    for level in dict.fromkeys(levels or [source.settings.mcpu for source in sources]):
        known[level] = [clang for clang in clangs if clang.knows(level)]
        if sources and not known[level]:
            raise Failure(f"none of these compilers has -mcpu={level}; choose from v1 to v4")
        for clang in clangs:
            if clang not in known[level]:
                say(f"clang {clang.version} has no -mcpu={level}, so that pair is left out")
    subjects = []
    for each in inputs:
        if not each.needs_compiler():
            subjects.append(Subject(each, None, None))
            continue
        for clang in clangs:
            wanted = dict.fromkeys(levels or [each.settings.mcpu])
            subjects += [Subject(each, clang, level) for level in wanted if clang in known[level]]
    return subjects


def build(subject: Subject, arch: str, header_folder: Optional[Path] = None) -> Build:
    """`header_folder` has a vmlinux.h to use in place of the newest, and of the project's own."""
    origin, clang, result = subject.origin, subject.clang, Build(subject)

    def object_of(part: Input, out: Path) -> Path:
        if not (clang and subject.mcpu and is_source(part.path)):
            return part.path
        flags = [f"-I{header_folder}"] * bool(header_folder) + part.settings.flags
        try:
            clang.compile(part.path, subject.mcpu, arch, flags, out)
        except Failure:
            result.may_be_the_header = clang.takes_newest_header(part.path, arch, flags)
            raise
        return out

    with tempfile.TemporaryDirectory(prefix="verify-") as folder:
        try:
            parts = enumerate([origin, *origin.linked])
            objects = [object_of(part, Path(folder, f"{number}.o")) for number, part in parts]
            whole = Path(folder, "linked.o") if origin.linked else objects[0]
            if origin.linked:
                compilers.link(objects, origin.name, whole)
            result.found = bpf_objects.read(whole, origin.name)
            bpf_objects.require_program(result.found, origin.name)
        except (Failure, OSError) as error:
            result.problem = str(error)
    return result
