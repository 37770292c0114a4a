"""Studies of what reading a trace costs."""

from pathlib import Path

from memtrack_matrix.host import Word, output_of

from . import MEMTRACK, REPO
from .measure import Bench, Entry
from .modes import compiled
from .recording import CHURN, cpu_seconds, read_until, running
from .results import Figure
from .tools import built_revision, report
from .workloads import WORKLOADS

RELEASE = "026becb"
HOARD = 5_000_000
EXPORTS = ("html", "svg", "folded", "jsonl", "pprof", "heaptrack", "codspeed")
FEATURES = {
    "report": "report {0}",
    "report --from -1s": "report {0} --from -1s",
    **{f"export --format {name}": f"export {{0}} --format {name}" for name in EXPORTS},
    "diff": "diff {0} {0}",
    "top": "top {0}",
}


def recorded(bench: Bench, name: str, *command: Word, memtrack: Word = MEMTRACK) -> Path:
    trace = bench.scratch / f"{name}.trace"
    output_of(memtrack, "record", "--engine=preload", "--keep-root", "-o", trace, "--", *command)
    return trace


def features(bench: Bench) -> None:
    """Each command that reads, on traces of ls and of rustc. A pause makes both last a second."""
    for size, name in ("small", "ls"), ("large", "sqlite3" if bench.part.small else "rustc"):
        command, _ = WORKLOADS[name].load(bench.scratch)
        trace = recorded(bench, size, "sh", "-c", 'sleep 1; exec "$@"', "sh", *command)
        summary = report(trace)
        events = Figure(summary["allocations"] + summary["frees"], "events")
        bench.part.figures[f"the {size} trace, of {name}"] = events
        entries = {
            title: Entry([MEMTRACK, *(word.format(trace) for word in line.split())])
            for title, line in FEATURES.items()
        }
        bench.race(f"a {size} trace", entries)


def refresh_seconds(bench: Bench, trace: Path) -> float:
    """The CPU time of a refresh of `top`, while the end of the trace arrives in steps."""
    step, steps = bench.size(200_000), 16
    data, growing = trace.read_bytes(), bench.scratch / "growing"
    start = len(data) - (steps + 1) * step
    growing.write_bytes(data[:start])
    with running(MEMTRACK, "top", "--interval=50ms", "--count=1000", growing) as top:
        read_until(top, "^$")
        before = cpu_seconds(top.pid)
        for offset in range(start, start + steps * step, step):
            with growing.open("ab") as file:
                file.write(data[offset : offset + step])
            read_until(top, "^$")
        read_until(top, "^$")
        return (cpu_seconds(top.pid) - before) / steps


def reading(bench: Bench) -> None:
    """A report beside a release's, windows beside a whole report, and `top` as a trace grows."""
    released = built_revision(RELEASE)
    commands: dict[str, list[Word]] = {
        "churn": [CHURN, str(bench.size(10_000_000))],
        "compile": ["c++", "-O2", "-c", REPO / "workloads/words.cc", "-o", "/dev/null"],
        "hoard": [compiled(bench, "hoard"), str(bench.size(HOARD))],
    }
    for name, command in commands.items():
        # Both read the release's format, so they are given the same file.
        trace = recorded(bench, name, *command, memtrack=released)
        readers: dict[str, Word] = {"release": released, "now": MEMTRACK}
        entries = {who: Entry([reader, "report", trace]) for who, reader in readers.items()}
        bench.race(f"a report of {name}", entries)

    for name, pairs in ("short", 2_000_000), ("long", 20_000_000):
        trace = recorded(bench, name, CHURN, str(bench.size(pairs)))
        bench.part.figures[f"a refresh of top, {name}"] = Figure(refresh_seconds(bench, trace), "s")
    length = report(trace)["wall_ns"]
    windows: dict[str, list[str]] = {
        "whole": [],
        "middle third": [f"--from={length // 3}ns", f"--to=-{length // 3}ns"],
        "last tenth": [f"--from=-{length // 10}ns"],
    }
    entries = {name: Entry([MEMTRACK, "report", trace, *words]) for name, words in windows.items()}
    bench.race("windows of a long churn", entries)
