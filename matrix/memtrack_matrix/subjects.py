"""The objects that matrix/verify loads. A source gives one for each compiler and -mcpu level."""

import re
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Optional

from . import bpf_objects, compilers
from .compilers import Clang
from .host import REPO, Failure, rows_of, say

Version = tuple[int, ...]
ASSIGNMENT = re.compile(r"(\w+)((?:\.\w+|\[\d+\])*)=(-?(?:0x[0-9a-fA-F]+|[1-9]\d*|0))")


def kernel_version(release: str) -> Version:
    return tuple(int(number) for number in re.findall(r"\d+", release)[:2])


@dataclass
class Input:
    name: str  # as the user wrote it
    path: Path
    mcpu: str = "default"  # unless --mcpu says otherwise
    flags: Sequence[str] = ()
    since: dict[str, Version] = field(default_factory=dict)  # by a glob of programs

    def is_source(self) -> bool:
        return self.path.suffix == ".c"

    def is_meant_for(self, program: str, release: str) -> bool:
        wanted = (since for glob, since in self.since.items() if fnmatchcase(program, glob))
        return all(kernel_version(release) >= since for since in wanted)


@dataclass
class Subject:
    origin: Input
    clang: Optional[Clang]  # None for an object, and so is mcpu
    mcpu: Optional[str]

    @property
    def clang_version(self) -> Optional[str]:
        return self.clang.version if self.clang else None


def own_programs() -> tuple[list[Input], list[str]]:
    """memtrack's sources, and the variables to set in them."""
    rows = rows_of(REPO / "matrix/own-programs.txt")
    optional = {row[1]: kernel_version(row[2]) for row in rows if row[0] == "program"}
    flags = [f"-I{REPO}/memtrack"]
    inputs = [
        Input(row[1], REPO / row[1], row[2], flags, {"*": kernel_version(row[3]), **optional})
        for row in rows
        if row[0] == "source"
    ]
    return inputs, [row[1] for row in rows if row[0] == "set"]


def parse_assignments(words: Sequence[str]) -> dict[str, str]:
    """From each target, such as settings.limit, to its number."""
    values: dict[str, str] = {}
    for word in words:
        target, _, value = (part.strip() for part in word.partition("="))
        value = {"true": "1", "false": "0"}.get(value, value)
        if not ASSIGNMENT.fullmatch(f"{target}={value}"):
            raise Failure(f"cannot use --set {word}; write NAME=NUMBER, as in limits.sizes[2]=8")
        if target in values:
            raise Failure(f"{target} is set twice; set it once")
        values[target] = value
    return values


def variable_of(target: str) -> str:
    return re.split(r"[.\[]", target)[0]


def combine(
    inputs: Sequence[Input], clangs: Sequence[Clang], levels: Sequence[str]
) -> list[Subject]:
    """Leaves out, with a notice, a level that only some of the compilers have."""
    sources = [each for each in inputs if each.is_source()]
    known = {}
    for level in dict.fromkeys(levels or [source.mcpu for source in sources]):
        known[level] = [clang for clang in clangs if clang.knows(level)]
        if sources and not known[level]:
            raise Failure(f"none of these compilers has -mcpu={level}; choose from v1 to v4")
        for clang in clangs:
            if clang not in known[level]:
                say(f"clang {clang.version} has no -mcpu={level}, so that pair is left out")
    subjects = []
    for each in inputs:
        if not each.is_source():
            subjects.append(Subject(each, None, None))
            continue
        for clang in clangs:
            wanted = dict.fromkeys(levels or [each.mcpu])
            subjects += [Subject(each, clang, level) for level in wanted if clang in known[level]]
    return subjects


def build(subjects: Sequence[Subject], arch: str, folder: Path, jobs: int) -> list[set[str]]:
    """Makes 0.o, 1.o and so on in the folder. Returns the names of each one's variables."""

    def build_one(number: int) -> set[str]:
        subject, out = subjects[number], folder / f"{number}.o"
        origin = subject.origin
        if subject.clang and subject.mcpu:
            subject.clang.compile(origin.path, subject.mcpu, arch, origin.flags, out)
        else:
            shutil.copyfile(origin.path, out)
        return bpf_objects.check(out, origin.name)

    compilers.loader_userland(arch)
    with ThreadPoolExecutor(jobs) as pool:
        return list(pool.map(build_one, range(len(subjects))))
