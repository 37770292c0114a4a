"""Reads and judges the files that a cell of matrix/run leaves in its folder."""

import sys
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from . import junit
from .host import REPO, Failure, read_text, rows_of
from .junit import Case
from .verdicts import Red

NOT_OFFERED = "not offered"
ENGINES = ("bpf", "preload", "auto")
GOOD_OUTCOMES = ("pass", "skip", "xfail", NOT_OFFERED)


class Load(NamedTuple):
    """A line of verifier.tsv, which `memtrack doctor --verifier` writes."""

    program: str
    variant: str
    verdict: str
    costs: list[float]  # instructions, states, stack bytes, milliseconds


def read_tsv(path: Path, columns: int) -> list[list[str]]:
    lines = read_text(path).splitlines()
    return [(line.split("\t") + [""] * columns)[:columns] for line in lines]


def read_cases(folder: Path) -> list[Case]:
    return [Case(*row) for row in read_tsv(folder / "cases.tsv", 4)]


def read_loads(folder: Path) -> list[Load]:
    return [
        Load(program, variant, verdict, [float(cost.strip("-") or 0) for cost in costs])
        for program, variant, verdict, *costs in read_tsv(folder / "verifier.tsv", 7)
    ]


def read_suite_report(path: Path) -> Iterator[Case]:
    """The tests of the preload engine count as one suite, and so do those of the default. Tests
    that need a feature which that engine or another tracker lacks are "not offered", since they say
    nothing about the cell."""
    engine = next((name for name in ENGINES if path.name.startswith(f"junit-{name}")), None)
    for case in junit.read(path):
        is_skipped = case.outcome == "skip" and case.message.startswith(f"{NOT_OFFERED}: ")
        if is_skipped and engine not in ("bpf", "auto"):
            case = case._replace(outcome=NOT_OFFERED)
        yield case._replace(suite=engine) if engine in ("preload", "auto") else case


def as_tsv(cases: Iterable[Case]) -> str:
    return "".join("\t".join(case) + "\n" for case in cases)


def tabulate_junit(folder: Path) -> None:
    """Adds to cases.tsv, where a container's own tests are already."""
    for path in sorted(folder.glob("junit*.xml")):
        with (folder / "cases.tsv").open("a", encoding="utf-8") as table:
            table.write(as_tsv(read_suite_report(path)))


def judge_own_tests(folder: Path) -> None:
    """For --exec. Its tests may skip, and it need not write JUnit at all."""
    reports = junit.reports_in(folder)
    cases = [case for path in reports for case in junit.read(path)]
    (folder / "cases.tsv").write_text(as_tsv(cases), encoding="utf-8")
    if failed := [case for case in cases if case.outcome not in GOOD_OUTCOMES]:
        raise Red("test-failure", f"{len(failed)} failed, the first being {full_name(failed[0])}")
    if reports and not cases:
        raise Red("test-failure", f"{reports[0].name} lists no test; see output.log")


def full_name(case: Case) -> str:
    return case.name if case.name == case.suite else f"{case.suite}.{case.name}"


def expectations(outcome: str, cell: str) -> list[tuple[str, str]]:
    """A glob of tests and a reason, for each line of matrix/expected.txt that applies."""
    rows = rows_of(REPO / "matrix/expected.txt")
    chosen = (row for row in rows if row[0] == outcome and fnmatchcase(cell, row[1]))
    return [(row[2], " ".join(row[3:])) for row in chosen]


def judge_cases(folder: Path, cell: str) -> None:
    """A cell is green only if tests ran, none failed, and every skip was foreseen."""
    cases = read_cases(folder)
    if failed := [case.name for case in cases if case.outcome not in GOOD_OUTCOMES]:
        raise Red("test-failure", f"{len(failed)} failed, the first being {failed[0]}")
    if not any(case.outcome == "pass" for case in cases):
        raise Red("test-failure", "no test passed; see output.log")
    allowed = [glob for glob, _ in expectations("skip", cell)]
    for case in cases:
        if case.outcome == "skip" and not any(fnmatchcase(case.name, glob) for glob in allowed):
            why = f"{case.name} skipped ({case.message}), which matrix/expected.txt does not allow"
            raise Red("test-failure", why)


Budget = list[tuple[str, list[int]]]  # a glob of programs; instructions, states and stack bytes


def read_budget(path: Path) -> Budget:
    rows = rows_of(path)
    if not all(len(row) == 4 and all(map(str.isdecimal, row[1:])) for row in rows):
        raise Failure(f"{path}: each line must be a program, instructions, states and stack bytes")
    return [(row[0], [int(word) for word in row[1:]]) for row in rows]


def judge_verifier(folder: Path, budget: Budget) -> None:
    loads = read_loads(folder)
    if read_text(folder / "verifier.status") != "0":
        print(read_text(folder / "verifier.log"), file=sys.stderr)
        rejected = [
            f"{x.program} ({x.variant}) was rejected" for x in loads if x.verdict == "rejected"
        ]
        why = rejected[0] if rejected else "the programs could not be loaded"
        raise Red("verifier-failure", f"{why}; see verifier.log")
    accepted = [load for load in loads if load.verdict == "ok"]
    if not accepted:
        raise Red("verifier-failure", "no program was loaded")
    for load in accepted:
        limits = next((most for glob, most in budget if fnmatchcase(load.program, glob)), [0, 0, 0])
        if any(cost > limit for cost, limit in zip(load.costs, limits)):
            takes = "{:.0f} instructions, {:.0f} states and {:.0f} stack bytes".format(*load.costs)
            allowed = " ".join(map(str, limits))
            why = f"{load.program} ({load.variant}) takes {takes}; its budget is {allowed}"
            raise Red("over-budget", why)
