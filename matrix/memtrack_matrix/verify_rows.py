"""The results of `verify`: a row for each program, cell, compiler, -mcpu level and set of values.
help_texts.py describes the fields, which are the keys of its JSON."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Optional, TypeVar

from .subjects import Subject

PASSING = ("ok", "not-wanted")
Group = TypeVar("Group", bound=Hashable)


@dataclass
class Row:
    object: str
    program: str  # empty if the row is about the whole object
    cell: str
    clang: Optional[str]
    mcpu: Optional[str]
    verdict: str  # ok, not-wanted, no-hook, rejected or not-loaded
    values: str = ""
    instructions: Optional[int] = None
    states: Optional[int] = None
    stack: Optional[int] = None
    kernel: str = ""
    cause: str = ""
    message: str = ""
    source: str = ""  # the rejected line
    log: str = ""  # the end of the verifier's log, if it rejected the program
    assumed: dict[str, list[str]] = field(default_factory=dict)
    first_ok: Optional[str] = None
    advice: list[str] = field(default_factory=list)
    baseline: Optional[dict[str, int]] = None
    baseline_verdict: Optional[str] = None
    over_baseline: bool = False
    known: bool = False  # it fails, but no worse than in the baseline

    @classmethod
    def of(cls, subject: Subject, program: str, cell: str) -> "Row":
        names = subject.origin.name, program, cell, subject.clang_version, subject.mcpu
        return cls(*names, "not-loaded")

    def line(self) -> tuple[str, ...]:
        """What the rows of one line of the grid have in common."""
        return self.object, self.program, self.clang or "", self.mcpu or "", self.values

    def is_red(self) -> bool:
        return self.verdict not in PASSING

    def fails_the_run(self) -> bool:
        return self.over_baseline or (self.is_red() and not self.known)

    def outcome(self) -> str:
        return "over baseline" if self.over_baseline else self.verdict + " (known)" * self.known

    def build(self) -> str:
        """Such as "clang 19 v3, debug=1"."""
        level = f" {self.mcpu}" if self.mcpu != "default" else ""
        return ", ".join(filter(None, [self.clang and f"clang {self.clang}{level}", self.values]))


def grouped(rows: Iterable[Row], key: Callable[[Row], Group]) -> dict[Group, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups
