"""Real programs: the same output and status as bare, and the same totals as valgrind's."""

import os
import re
import shlex
import shutil
import socket
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from running import Finding, Outcome, Recorder, behaviour_difference, run

HERE = Path(__file__).resolve().parent
DEADLINE = 600
TOTALS = ("allocations", "frees", "allocated_bytes")
# The C and C++ libraries free their own memory at exit only because valgrind asks them to.
VALGRIND = [
    "valgrind",
    "--run-libc-freeres=no",
    "--run-cxx-freeres=no",
    "--undef-value-errors=no",
    "--keep-stacktraces=none",
    "--vgdb=no",
]


@dataclass
class Program:
    name: str
    deterministic: bool
    status: int
    command: list[str]


def load() -> dict[str, Program]:
    rows = (shlex.split(line, comments=True) for line in (HERE / "programs.txt").open())
    return {
        name: Program(name, {"totals": True, "-": False}[compared], int(status), command)
        for name, compared, status, *command in filter(None, rows)
    }


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def run_afresh(command: list[str], parent: Path) -> Outcome:
    """Every run starts in the same folder, with the same files and environment."""
    folder = parent / "work"
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(HERE / "inputs", folder)
    words = (f"{number * 2654435761 % 100003} word{number % 977}\n" for number in range(20000))
    (folder / "words.txt").write_text("".join(words))
    environment = {
        "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
        "HOME": str(folder),
        "LC_ALL": "C",
        "TZ": "UTC",
        "PORT": str(free_port()),
    }
    return run(command, folder, environment, DEADLINE)


def valgrinds_totals(program: Program, folder: Path) -> list[int]:
    errors = "\n".join(run_afresh([*VALGRIND, *program.command], folder).errors)
    line = re.search("total heap usage: (.*)", errors)
    return [int(word) for word in re.findall(r"\d+", line[1].replace(",", ""))] if line else []


def compare(program: Program, recorders: list[Recorder], tally: Counter[str]) -> Iterator[Finding]:
    subject = f"--programs {program.name}"
    with tempfile.TemporaryDirectory(prefix="differential-") as name:
        folder, trace = Path(name), Path(name) / "trace"
        os.chmod(folder, 0o755)  # a server's workers run as another user
        bare = run_afresh(["env", *program.command], folder)
        if bare.status != program.status or not bare.output:
            why = f"without a tracker its status is {bare.status}, or it prints nothing"
            yield Finding(subject, "bare", "\n".join([why, *bare.errors[:5]]))
            return
        expected = valgrinds_totals(program, folder) if program.deterministic else None
        for recorder in recorders:
            recorded = run_afresh(recorder.command(trace, program.command), folder)
            report = recorder.report(trace)
            actual = [report.get(key) for key in TOTALS]
            unseen = [p["unseen_reason"] for p in report["processes"] if p["unseen"]]
            difference = behaviour_difference(bare, recorded)
            if not difference and (unseen or not report["complete"] or not report["allocations"]):
                difference = f"the trace is not whole: {report['incomplete_reason'] or unseen}"
            if not difference and expected is not None and actual != expected:
                difference = f"{', '.join(TOTALS)}\nvalgrind  {expected}\nmemtrack  {actual}"
            if difference:
                yield Finding(subject, recorder.engine, difference)
            tally[f"programs under {recorder.engine}"] += 1
        tally["programs whose totals were compared with valgrind's"] += program.deterministic
