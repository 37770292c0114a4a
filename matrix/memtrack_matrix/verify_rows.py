"""The results of matrix/verify: one row for each program, cell, compiler and -mcpu level."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

from .host import Failure, read_text, read_user_file
from .subjects import Subject

Key = tuple[Optional[str], ...]
KEYS = ("object", "program", "cell", "clang", "mcpu")
COSTS = ("instructions", "states")
# The lines that end every log, whatever the verdict.
STATISTICS = re.compile(
    r"processed \d+ insns|verification time|stack depth|insns processed|subprog \d+ "
)


@dataclass
class Row:
    object: str
    program: str  # empty if the object could not be opened
    cell: str
    clang: Optional[str]
    mcpu: Optional[str]
    verdict: str  # ok, rejected or not-loaded
    instructions: Optional[int] = None
    states: Optional[int] = None
    kernel: str = ""
    message: str = ""  # why it is not ok
    source: str = ""  # the rejected line
    log: str = ""  # the end of the verifier's log, if it rejected the program
    baseline: Optional[dict[str, int]] = None
    over_baseline: bool = False

    def key(self) -> Key:
        return tuple(getattr(self, name) for name in KEYS)

    def is_good(self) -> bool:
        return self.verdict == "ok" and not self.over_baseline


def number_after(label: str, log: str) -> Optional[int]:
    found = re.findall(rf"\b{label} (\d+)", log)
    return int(found[-1]) if found else None


def locate(text: str, subject: Subject) -> str:
    """The one line of the source with this text, as FILE:LINE: CODE. Empty if there is none."""
    lines = read_text(subject.origin.path).split("\n") if subject.clang else []
    found = [(n, line.strip()) for n, line in enumerate(lines, 1) if text in line.split("//")[0]]
    return f"{subject.origin.path.name}:{found[0][0]}: {found[0][1]}" if len(found) == 1 else ""


def rejected_line(log: str, subject: Subject) -> str:
    """The log shows source lines as "; CODE", and from Linux 6.9 as "; CODE @ FILE:LINE"."""
    shown = re.findall(r"^; (.+?)(?: @ (\S+:\d+))?$", log, re.MULTILINE)
    if not shown:
        return ""
    code, place = shown[-1]
    return f"{place}: {code}" if place else locate(code, subject) or str(code)


def explain_rejection(row: Row, subject: Subject, missing_helpers: Sequence[str]) -> None:
    lines = [line for line in row.log.splitlines() if line and not STATISTICS.match(line)]
    row.message = lines[-1] if lines else "the verifier gave no reason"
    row.source = rejected_line(row.log, subject)
    if missing_helpers:
        row.message += f" (this kernel does not offer {', '.join(missing_helpers)} here)"
        row.source = row.source or locate(f"{missing_helpers[0]}(", subject)


def from_loader(
    result: dict[str, Any], subject: Subject, cell: str, kernel: str, helpers: dict[int, str]
) -> Row:
    """Reads a line of matrix/loader/loader.c. If the verifier has run at all, there is a log."""
    log = result["log"]
    verdict = "ok" if not result["error"] else "rejected" if log else "not-loaded"
    row = Row(
        subject.origin.name, result["program"], cell, subject.clang_version, subject.mcpu, verdict
    )
    row.kernel = kernel
    row.instructions, row.states = number_after("processed", log), number_after("total_states", log)
    if verdict == "rejected":
        row.log = "\n".join(log.splitlines()[-30:])
        missing = [helpers.get(n, f"helper {n}") for n in result["missing_helpers"]]
        explain_rejection(row, subject, missing)
    elif verdict == "not-loaded":
        lines = [line.removeprefix("libbpf: ") for line in result["warnings"].splitlines()]
        causes = [
            line for line in lines if not re.match(r"(prog '.*': )?failed to load(:| object)", line)
        ]
        row.message = "; ".join(causes[-2:]) or result["error"]
    return row


def read_baseline(path: Path) -> dict[Key, dict[str, int]]:
    """The costs of the programs that were accepted, from the --json of an earlier run."""
    baseline: dict[Key, dict[str, int]] = {}
    try:
        for row in json.loads(read_user_file(path)):
            row["object"] = os.path.normpath(row["object"])
            if row["verdict"] == "ok":
                key = tuple(None if row[name] is None else str(row[name]) for name in KEYS)
                baseline[key] = {name: int(row[name]) for name in COSTS}
    except (ValueError, TypeError, KeyError) as error:
        raise Failure(f"{path} is not a baseline; make one with --json") from error
    return baseline


def compare(row: Row, baseline: dict[Key, dict[str, int]], tolerance: float) -> None:
    row.baseline = baseline.get(row.key())
    if row.verdict != "ok" or not row.baseline:
        return
    over = [
        f"{getattr(row, name):,} {name}, against {before:,} in the baseline"
        for name, before in row.baseline.items()
        if (getattr(row, name) or 0) > before * (1 + tolerance / 100)
    ]
    row.over_baseline, row.message = bool(over), "; ".join(over)
