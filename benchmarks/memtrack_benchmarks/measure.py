"""Times commands with hyperfine. A machine's speed drifts, so they take turns."""

import json
import random
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any, Optional

from memtrack_matrix.host import Failure, Word, output_of, say

from . import BUILD
from .results import Part, Row
from .tools import Tool
from .workloads import Workload

WATCH = BUILD / "benchmarks/watch"
MIN_RUNS, MAX_RUNS, RACE_SECONDS = 3, 15, 6
SLOW_RUNS, SLOW_SECONDS = 2, 2
LINKS_CLOSE_SECONDS = 0.2


@dataclass
class Entry:
    """A command in a race."""

    command: Sequence[Word]
    program: str = ""  # how the names of its recorder's processes start
    slow: bool = False  # it stops after SLOW_RUNS, once they add up to SLOW_SECONDS
    watched: bool = True  # whether it gets a warm-up, in which its memory is measured
    folder: Optional[Path] = None  # for its files; it is emptied before each run
    check: Callable[[Row], object] = lambda row: None  # after the first timed run
    walls: list[float] = field(default_factory=list)
    cpus: list[float] = field(default_factory=list)


@dataclass
class Bench:
    """Measures one part."""

    part: Part
    scratch: Path
    tools: dict[str, Tool]
    runs: int  # from --runs, or 0
    environment: Sequence[str] = ()
    prepare: Callable[[], None] = lambda: None  # before each run

    def size(self, full: int) -> int:
        return full // 50 if self.part.small else full

    def measured(self, program: Word, *arguments: Word) -> Any:
        """Runs a program that writes its measurements to measured.json."""
        words: list[Word] = ["env", *self.environment, program, *arguments]
        done = subprocess.run(words, stdin=DEVNULL, stdout=DEVNULL, stderr=PIPE)
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise Failure(said or f"it ended with status {done.returncode}")
        return json.loads((self.scratch / "measured.json").read_text())

    def watch(self, program: str, *command: Word) -> Any:
        """What benchmarks/watch.c measures."""
        return self.measured(WATCH, self.scratch / "measured.json", program, *command)

    def time(self, *command: Word) -> tuple[float, float]:
        """One run's wall time and CPU time."""
        options = ["--shell=none", "--style=none", "--runs=1", "--export-json"]
        words = [self.scratch / "measured.json", "--", shlex.join(map(str, command))]
        timed = self.measured("hyperfine", *options, *map(str, words))["results"][0]
        return timed["median"], timed["user"] + timed["system"]

    def clear(self, entry: Entry) -> None:
        if entry.folder:
            shutil.rmtree(entry.folder, ignore_errors=True)
            entry.folder.mkdir()
        self.prepare()

    def take_turn(self, entry: Entry, row: Row) -> None:
        if entry.watched and not entry.walls:
            self.clear(entry)
            seen = self.watch(entry.program, *entry.command)
            row.recorder_bytes, row.max_rss_bytes = (
                seen["tool_bytes"] or None,
                seen["max_rss_bytes"],
            )
            row.background_seconds = (seen["settled_us"] - seen["ended_us"]) / 1e6
        self.clear(entry)
        wall, cpu = self.time(*entry.command)
        # What the tool left behind to close its probes must not slow the next command.
        if row.background_seconds is None or row.background_seconds > 0.01:
            time.sleep(LINKS_CLOSE_SECONDS)
        if not entry.walls:
            entry.check(row)
        entry.walls.append(wall)
        entry.cpus.append(cpu)

    def race(self, name: str, entries: dict[str, Entry], runs: int = 0) -> None:
        """Adds a row for each entry that did not fail. The others are compared with the first."""
        say(f"{name}: {'; '.join(entries)}")
        runs = self.runs or runs
        rows = {tool: Row(name, tool) for tool in entries}
        deadline = time.monotonic() + RACE_SECONDS
        for done in range(runs or MAX_RUNS):
            if not runs and done >= MIN_RUNS and time.monotonic() > deadline:
                break
            # The first round is in order, since a check may need an earlier entry's count.
            for tool in random.sample(list(rows), len(rows)) if done else list(rows):
                entry = entries[tool]
                had_enough = done >= SLOW_RUNS and sum(entry.walls) > SLOW_SECONDS
                try:
                    if runs or not (entry.slow and had_enough):
                        self.take_turn(entry, rows[tool])
                except Failure as error:
                    self.fail(f"{name} under {tool}", error)
                    del rows[tool]
        base = rows.get(next(iter(entries)))
        if not base:
            return
        # Every tool is charged for the same events: those that memtrack counted.
        events = next((row.events for row in rows.values() if row.events), None)
        for tool, row in rows.items():
            row.set_times(entries[tool].walls, entries[tool].cpus)
            row.events = events
            if row is not base:
                row.compare_with(base)
            self.part.rows.append(row)

    def fail(self, what: str, error: Exception) -> None:
        say(f"{what} FAILED: {error}")
        self.part.failures[what] = str(error)

    def under_tools(self, command: Sequence[Word], *names: str) -> dict[str, Entry]:
        """The command under those of these tools that were chosen."""
        allocations = 0

        def entry_for(name: str, tool: Tool) -> Entry:
            folder = self.scratch / f"{name}.files"

            def check(row: Row) -> None:
                nonlocal allocations
                allocations = tool.check(folder, row, allocations) or allocations
                files = (path for path in folder.rglob("*") if path.is_file())
                row.trace_bytes = sum(path.stat().st_size for path in files) or None

            words = [*tool.wrapper(folder), *command]
            return Entry(words, tool.program, tool.slow, not tool.slow, folder, check)

        return {name: entry_for(name, self.tools[name]) for name in names if name in self.tools}


def measure_workload(bench: Bench, name: str, workload: Workload) -> None:
    command, bench.environment = workload.load(bench.scratch)
    able = (name for name, tool in bench.tools.items() if tool.can_record(workload))
    entries = bench.under_tools(command, *able)
    cache_mib = 0
    if workload.cached_folder:
        cache_mib = int(output_of("du", "-sm", workload.cached_folder).split()[0])

    def prepare() -> None:
        (bench.scratch / "output").write_text("")
        # A virtual machine may give freed memory back to its host, and is slow to get it again.
        # So as much as the run will need is touched, once the disk has let go of the last output.
        if cache_mib:
            output_of("sync", "-f", bench.scratch)
            touch = f"if=/dev/zero of=/dev/null bs={cache_mib + 150}M count=1 iflag=fullblock"
            output_of("dd", *touch.split())

    bench.prepare = prepare
    for entry in entries.values():
        entry.watched |= workload.watch_all
    bench.race(name, entries, workload.runs)
