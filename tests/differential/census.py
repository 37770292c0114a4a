"""Real programs that bring an allocator or wrappers of their own, launched and attached to.

Each grows by tens of megabytes. The recorded heap must grow as much as the program's own statistic
does, or its anonymous RSS where it has none. For a program that keeps a heap of its own instead,
memtrack must say so while it records, and mark the trace.
"""

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from running import Finding, Recorder
from subjects import Process, Subject, wait_until

DEADLINE = 120
# An allocator rounds sizes up, and some statistics count that.
TOLERANCE = 0.12
LEAST_GROWTH = 20e6
WARNING = "its anonymous memory grew by"


@dataclass
class Growth:
    reference: int  # by the program's statistic, or by its anonymous RSS
    source: str
    start_ns: int


def anonymous_rss(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"RssAnon:\s+(\d+)", status)[0]) * 1024


def command_of(recorder: Recorder, pid: int) -> int:
    """The recorder's other children are helpers of its own."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    (command,) = (c for c in children if Path(f"/proc/{c}/exe").resolve() != recorder.memtrack)
    return int(command)


@contextlib.contextmanager
def started(command: list[str], folder: Path, errors: Path) -> Iterator[Process]:
    """The command's whole group is killed at the deadline, which ends any wait for its output."""
    environment = {"PATH": "/usr/bin:/bin", "HOME": str(folder), "LC_ALL": "C"}
    pipe = subprocess.PIPE
    with errors.open("ab") as log:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=pipe,
            stdout=pipe,
            stderr=log,
            start_new_session=True,
        )

    def end() -> None:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)

    timer = threading.Timer(DEADLINE, end)
    timer.start()
    with process:
        try:
            yield process
        finally:
            timer.cancel()
            end()


def record_growth(subject: Subject, recorder: Recorder, attaches: bool, folder: Path) -> Growth:
    trace, said = folder / "trace", folder / "said"
    command = subject.prepare(folder)
    with contextlib.ExitStack() as running:
        words = command if attaches else recorder.command(trace, command)
        program = recording = running.enter_context(started(words, folder, said))
        before = subject.start(program, folder)
        pid = program.pid if attaches else command_of(recorder, program.pid)
        if attaches:
            words = recorder.attach_command(trace, pid)
            recording = running.enter_context(started(words, folder, said))
            wait_until(lambda: "memtrack: attached" in said.read_text(), "memtrack attached")
        rss_before, start_ns = anonymous_rss(pid), time.monotonic_ns()
        after = subject.grow(program, folder)
        rss_after = anonymous_rss(pid)
        if subject.has_own_heap:
            wait_until(lambda: WARNING in said.read_text(), "memtrack warned of the unseen heap")
        # Killed, the program frees nothing on its way out.
        os.kill(*((recording.pid, signal.SIGINT) if attaches else (pid, signal.SIGKILL)))
        recording.wait()
    if before is None or after is None:
        return Growth(rss_after - rss_before, "anonymous RSS", start_ns)
    return Growth(after - before, "its statistic", start_ns)


def live_bytes_at(recorder: Recorder, trace: Path, time_ns: int) -> int:
    """Reads only the start of the trace, since the whole is large as JSON."""
    live: dict[tuple[int, int], int] = {}
    command = [str(recorder.memtrack), "export", str(trace), "--format", "jsonl"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as export:
        for event in map(json.loads, export.stdout or ()):
            if event["type"] not in ("alloc", "realloc", "free"):
                continue
            if event["time_ns"] > time_ns:
                break
            live.pop((event["pid"], event.get("old_addr", event["addr"])), None)
            if event["type"] != "free":
                live[event["pid"], event["addr"]] = event["size"]
    return sum(live.values())


def judge(subject: Subject, recorder: Recorder, attaches: bool, folder: Path) -> tuple[bool, str]:
    """Whether memtrack was right, and the figures."""
    growth = record_growth(subject, recorder, attaches, folder)
    report = recorder.report(folder / "trace")
    if not report["complete"]:
        return False, f"the trace is not whole: {report['incomplete_reason']}"
    reasons = (p["unseen_reason"] or p["partly_seen_reason"] for p in report["processes"])
    marks = "; ".join(filter(None, reasons))
    figures = f"{growth.reference / 1e6:.1f} MB by {growth.source}"
    if growth.reference < LEAST_GROWTH:
        return False, f"it grew too little to judge: {figures}"
    if subject.has_own_heap or marks:
        return subject.has_own_heap and WARNING in marks, f"{figures}; {marks.split(';')[0]}"
    recorded = report["leaked_bytes"] - live_bytes_at(recorder, folder / "trace", growth.start_ns)
    is_right = abs(recorded - growth.reference) <= TOLERANCE * growth.reference
    return is_right, f"{figures}, {recorded / 1e6:.1f} MB by memtrack"


def compare(
    name: str, subject: Subject, recorders: list[Recorder], tally: Counter[str]
) -> Iterator[Finding]:
    for recorder in recorders:
        for how in "launched", "attached":
            with tempfile.TemporaryDirectory(prefix="census-") as folder:
                try:
                    is_right, figures = judge(subject, recorder, how == "attached", Path(folder))
                except (OSError, EOFError) as error:
                    said = Path(folder, "said")
                    is_right, figures = (
                        False,
                        f"{error}\n{said.exists() and said.read_text() or ''}",
                    )
            if is_right:
                print(f"{name:<13} {recorder.engine:<8} {how}  {figures}", flush=True)
            else:
                yield Finding(f"--census {name}", recorder.engine, f"{how}: {figures}")
            tally[f"census runs under {recorder.engine}"] += 1
