"""Compares the rows of `verify` with those of an earlier run. Only what got worse fails."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Optional

from .host import Failure, read_user_file
from .verify_rows import Row

COSTS = ("instructions", "states")
HOW_BAD = {"ok": 0, "not-wanted": 0, "no-hook": 1, "rejected": 2, "not-loaded": 2}
OTHER_REASON = "; the baseline has another reason: "


class Key(NamedTuple):
    object: str
    cell: str
    clang: Optional[str]
    mcpu: Optional[str]
    program: str = ""
    values: str = ""


class Earlier(NamedTuple):
    verdict: str
    costs: Optional[dict[str, int]]  # if it was accepted
    message: str = ""


Baseline = dict[Key, Earlier]


def cost(value: float) -> int:
    if not 0 <= value < 1 << 64:
        raise ValueError(value)
    return int(value)


def read(path: Path, this_run: Iterable[Key]) -> Baseline:
    """`this_run` has a key without a program for each object and cell."""
    baseline: Baseline = {}
    try:
        for row in json.loads(read_user_file(path)):
            row = {"values": ""} | row | {"object": os.path.normpath(row["object"])}
            key = Key._make(None if row[name] is None else str(row[name]) for name in Key._fields)
            verdict = row["verdict"]
            if verdict not in HOW_BAD:
                raise ValueError(verdict)
            costs = {name: cost(row[name]) for name in COSTS} if verdict == "ok" else None
            # A VM that failed says nothing about the programs.
            if row.get("cause") != "vm":
                baseline[key] = Earlier(verdict, costs, str(row.get("message", "")))
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise Failure(f"{path} is not a baseline; make one with --json") from error
    if {key._replace(program="", values="") for key in baseline}.isdisjoint(this_run):
        raise Failure(f"{path} has no program of these files, cells and compilers")
    return baseline


def without_numbers(message: str) -> str:
    """Registers and offsets move with any edit."""
    return re.sub(r"\d+", "", message)


def vanished(rows: Sequence[Row], baseline: Baseline) -> list[str]:
    """The programs that the baseline has, and that its files no longer have."""
    built = {(row.object, row.cell, row.clang, row.mcpu) for row in rows if row.program}
    present = {(row.object, row.program) for row in rows}
    gone = (key for key in baseline if key.program and (key.object, key.program) not in present)
    return sorted({f"{key.program} of {key.object}" for key in gone if key[:4] in built})


def compare(row: Row, baseline: Baseline, tolerance: float) -> None:
    # If the whole file failed then, none of its programs can have got worse.
    whole_file = Key(row.object, row.cell, row.clang, row.mcpu)
    own = whole_file._replace(program=row.program, values=row.values)
    earlier = baseline.get(own) or baseline.get(whole_file)
    if not earlier:
        return
    row.baseline_verdict, row.baseline = earlier.verdict, earlier.costs
    if row.is_red():
        row.known = row.cause != "vm" and HOW_BAD[row.verdict] <= HOW_BAD[earlier.verdict]
        # A row that was compared with a baseline itself has this ending already.
        before = earlier.message.partition(OTHER_REASON)[0]
        if row.known and before and without_numbers(before) != without_numbers(row.message):
            row.message += OTHER_REASON + before
    elif row.verdict == "ok" and earlier.costs:
        over = [
            f"{getattr(row, name):,} {name}, against {before:,} in the baseline"
            for name, before in earlier.costs.items()
            if (getattr(row, name) or 0) > before * (1 + tolerance / 100)
        ]
        row.over_baseline, row.message = bool(over), "; ".join(over)
