"""The targets. Workloads are judged by their median run, and studies by their fastest."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Optional

from . import holding
from .modes import MEMRAY_OBJECTS, SCRIPTS
from .reading import HOARD
from .results import Results, Row, Verdict, added_share, mean_share
from .watching import FULL_FOLDER
from .workloads import WORKLOADS

# heaptrack can record these. In ls, dd and tar its start-up is nearly all that it adds, so they
# would flatter the mean.
PROGRAMS = ("sqlite3", "python", "perl", "git", "node", "gdb", "jvm", "clang", "rustc")
MISSION = ("ls", "dd", "tar")
WITHDRAWN = None


class Target(NamedTuple):
    """It is met if the measure is at most the limit. "{}" stands for each of `subjects` in turn."""

    what: str
    limit: Optional[float]
    measure: Callable[["Judge", str], float]
    subjects: Iterable[str] = ("",)
    unit: str = "×"


class Judge:
    """Looks figures up. One that was not measured raises LookupError."""

    def __init__(self, results: Results) -> None:
        self.results = results

    def row(self, name: str, tool: str) -> Row:
        rows = (row for part in self.results.values() for row in part.rows)
        return {(row.name, row.tool): row for row in rows}[name, tool]

    def wall(self, name: str, tool: str) -> float:
        return self.row(name, tool).wall["median" if name in WORKLOADS else "min"]

    def cpu(self, name: str, tool: str) -> float:
        row = self.row(name, tool)
        return row.cpu if name in WORKLOADS else row.least_cpu

    def ratio(self, name: str, tool: str, other: str = "untraced") -> float:
        return self.wall(name, tool) / self.wall(name, other)

    def cpu_ratio(self, name: str, tool: str, other: str) -> float:
        return self.cpu(name, tool) / self.cpu(name, other)

    def added(self, name: str, tool: str) -> float:
        return self.wall(name, tool) - self.wall(name, "untraced")

    def share(self, name: str, tool: str = "memtrack", rival: str = "heaptrack") -> float:
        return added_share(*(self.wall(name, each) for each in (tool, rival, "untraced")))

    def fact(self, name: str, tool: str, key: str) -> float:
        facts = {key: value for key, value in vars(self.row(name, tool)).items() if value}
        return float(facts[key])

    def rss_ratio(self, name: str, tool: str, other: str) -> float:
        return self.fact(name, tool, "max_rss_bytes") / self.fact(name, other, "max_rss_bytes")

    def figure(self, study: str, what: str) -> float:
        return self.results[study].figures[what].value

    def growth(self, study: str, what: str) -> float:
        return self.figure(study, f"{what}, long") / self.figure(study, f"{what}, short")

    def preload_ratio(self, name: str) -> float:
        return self.ratio(name, "preload", "heaptrack")

    def window_cost(self, window: str) -> float:
        return self.cpu_ratio(WINDOWS, window, "whole")

    def bytes_per_event(self, name: str, tool: str) -> float:
        return self.fact(name, tool, "trace_bytes") / self.fact(name, tool, "events")

    def disturbance(self, bystander: str, tool: str) -> float:
        return self.cpu(f"beside {tool}", bystander) / self.cpu("beside untraced", bystander)

    def most_memory(self, tool: str) -> float:
        rows = (
            row for name in WORKLOADS if name in self.results for row in self.results[name].rows
        )
        sizes = [row.recorder_bytes for row in rows if row.tool == tool and row.recorder_bytes]
        return sorted(sizes)[-1]

    def dearest_pair(self, tool: str) -> float:
        costs = [self.added(row.name, tool) for row in self.results["allocators"].rows]
        return max(costs) / self.added("glibc malloc/free", tool)


ENGINES, FAST = ("memtrack", "preload", "bpf"), ("memtrack", "preload")
CHURNS, MIB = ("churn", "seesaw", "churn-threads"), 1 << 20
LEAKS, TENFOLD = "three million linked blocks", "checked, with ten times the blocks"
READERS, WINDOWS = "reading a short and a long churn", "windows of a long churn"

# fmt: off
# What the default costs. These are the ones that docs/reference/benchmarks.md lists in full.
MAIN_TARGETS = [
    Target("{}: time added, against what heaptrack adds", 1 / 4, Judge.share, MISSION + PROGRAMS),
    Target("their geometric mean, without ls, dd and tar", 1 / 8,
        lambda j, _: mean_share([j.share(name) for name in PROGRAMS])),
    Target("{}: against untraced", 2.5, lambda j, x: j.ratio(x, "memtrack"), ["chromium"]),
    Target("{}: the recorder's memory", 200 * MIB,
        lambda j, x: j.fact(x, "memtrack", "recorder_bytes"), ["chromium"], "B"),
    Target("500 short processes: against untraced", 1.5, lambda j, _: j.ratio("shell", "memtrack")),
    Target("{}: against heaptrack", 1 / 4,
        lambda j, x: j.ratio(x, "memtrack", "heaptrack"), CHURNS),
    Target("Python, {}: time added, against what `memray run --native` adds", 1 / 3,
        lambda j, x: j.share(x, "memtrack --python", "memray --native"), SCRIPTS.values()),
    Target("CPU time at ten times the live processes", 15, lambda j, _:
        j.cpu("live processes: ten times as many", "memtrack")
        / j.cpu("live processes: few", "memtrack")),
]
OTHER_TARGETS = [
    Target("ls: {} against heaptrack", 0.5, lambda j, x: j.ratio("ls", x, "heaptrack"), ENGINES),
    Target("dd: {} against heaptrack", 0.5, lambda j, x: j.ratio("dd", x, "heaptrack"), ENGINES),
    Target("tar: {} against heaptrack", 1, lambda j, x: j.ratio("tar", x, "heaptrack"), ENGINES),
    Target("tar: {} against untraced", 1.1, lambda j, x: j.ratio("tar", x), ENGINES),
    Target("{}: the recorder's memory at its worst", 200 * MIB, Judge.most_memory, FAST, "B"),
    Target("{}: the recorder's memory at ten times the length", 1.05,
        lambda j, x: j.growth("length", f"{x}: the recorder's memory"), ENGINES),
    Target("churn: trace size for each event under {}", 4,
        lambda j, x: j.bytes_per_event("churn", x), ENGINES, "B"),
    Target("sqlite3: trace size for each event under {}", 4,
        lambda j, x: j.bytes_per_event("sqlite3", x), ENGINES, "B"),
    Target("{}: preload against heaptrack", 1 / 4, Judge.preload_ratio, ["churn", "seesaw"]),
    Target("{}: preload against heaptrack", 1 / 3, Judge.preload_ratio, ["churn-threads"]),
    Target("{}: preload against heaptrack", 0.6, Judge.preload_ratio, ["sqlite3"]),
    Target("{}: preload against heaptrack", 0.43, Judge.preload_ratio, ["clang"]),
    Target("{}: preload's CPU time against heaptrack's", 1,
        lambda j, x: j.cpu_ratio(x, "preload", "heaptrack"), [*CHURNS, "sqlite3", "clang"]),
    Target("churn: bpf against the floor of empty probes", 1.25,
        lambda j, _: j.ratio("churn", "bpf", "floor")),
    Target("churn: a pair under bpf against a pair under the floor", 1.5,
        lambda j, _: j.share("churn", "bpf", "floor")),
    Target("deep: bpf against probes that only copy the stack", 1.3,
        lambda j, _: j.ratio("deep", "bpf", "floor-copy")),
    Target("shell: time added to each process under bpf", 0.002,
        lambda j, _: j.added("shell", "bpf") / WORKLOADS["shell"].processes, unit="s"),
    Target("CPU time of a bystander that is heavy on syscalls, beside {}", 1.1,
        lambda j, x: j.disturbance("syscalls", x), ["memtrack", "bpf"]),
    Target("CPU time of a bystander that is heavy on malloc, beside {}", 1.1,
        lambda j, x: j.disturbance("malloc", x), ["memtrack", "bpf"]),
    Target("leaks: recording and checking against valgrind", 0.2,
        lambda j, _: j.ratio(LEAKS, "checked", "valgrind")),
    Target("leaks: CPU time at ten times the blocks", 12,
        lambda j, _: j.cpu_ratio(LEAKS, TENFOLD, "checked")),
    Target("leaks: memory at ten times the blocks", 12,
        lambda j, _: j.rss_ratio(LEAKS, TENFOLD, "checked")),
    Target("{} against valgrind's leak check", 0.5,
        lambda j, name: j.ratio(name, "holders", "valgrind"), holding.SHAPES.values()),
    Target("holders: CPU time at ten times the blocks", 12,
        lambda j, _: j.cpu_ratio(holding.SHAPES["linked"], holding.TENFOLD, "holders")),
    Target("holders: memory at ten times the blocks", 12,
        lambda j, _: j.rss_ratio(holding.SHAPES["linked"], holding.TENFOLD, "holders")),
    Target("leaks: `--resident` against recording without it", 1.05,
        lambda j, _: j.ratio("a million live blocks for some seconds", "resident", "recorded")),
    Target("Python, {}: `--python-objects` against memray", 0.5,
        lambda j, x: j.ratio(x, "memtrack --python-objects", MEMRAY_OBJECTS),
        [SCRIPTS["objects"], SCRIPTS["arrays"]]),
    Target("{} against untraced", 1.15, lambda j, x: j.ratio(x, "memtrack"), ["sampled churn"]),
    Target("{} against untraced", 1.05, lambda j, x: j.ratio(x, "memtrack"), ["sampled sqlite3"]),
    Target("sampled Redis: its CPU time when attached to, against untraced", 1.05, lambda j, _:
        j.figure("sampling", "Redis's CPU time, attached")
        / j.figure("sampling", "Redis's CPU time, untraced")),
    Target("sampled Redis: its longest pause while attaching", 0.05,
        lambda j, _: j.figure("sampling", "Redis's longest pause while attaching"), unit="s"),
    Target("watched Redis: its CPU time with memtrack's and the scrapes', against untraced", 1.03,
        lambda j, _: (j.figure("watched_redis", "CPU time, watched")
        + j.figure("watched_redis", "CPU time, memtrack"))
        / j.figure("watched_redis", "CPU time, untraced")),
    Target("watch: the recorder's memory after 1,000 rotations and 100,000 children", 64 * MIB,
        lambda j, _: j.figure("watch_soak", "the recorder's memory, long"), unit="B"),
    Target("watch: that memory against what it was after a fifth of them", 1.1,
        lambda j, _: j.growth("watch_soak", "the recorder's memory")),
    Target("watch: a report of a full folder", 2,
        lambda j, _: j.wall(FULL_FOLDER, "report"), unit="s"),
    Target("`report` on 4 million events against heaptrack_print", 0.5,
        lambda j, _: j.ratio(READERS, "memtrack, short", "heaptrack, short")),
    Target("the memory of `report` at ten times the length", 1.1,
        lambda j, _: j.rss_ratio(READERS, "memtrack, long", "memtrack, short")),
    Target("a report of {} against the release's", 1,
        lambda j, x: j.cpu_ratio(f"a report of {x}", "now", "release"),
        ["churn", "compile", "hoard"]),
    Target("the memory of `report` for each live block", 40,
        lambda j, _: j.fact("a report of hoard", "now", "max_rss_bytes") / HOARD, unit="B"),
    Target("a report of the {} against a whole one", 1, Judge.window_cost, ["middle third"]),
    Target("a report of the {} against a whole one", 0.2, Judge.window_cost, ["last tenth"]),
    Target("a refresh of `top` at ten times the length", 1.5,
        lambda j, _: j.growth("reading", "a refresh of top")),
    Target("chromium: bpf against untraced", WITHDRAWN, lambda j, _: j.ratio("chromium", "bpf")),
    Target("clang: bpf against heaptrack", WITHDRAWN,
        lambda j, _: j.ratio("clang", "bpf", "heaptrack")),
    Target("{}: the recorder's memory at its worst", WITHDRAWN,
        Judge.most_memory, ["bpf"], "B"),
    Target("the dearest pair under {} against glibc's malloc/free", WITHDRAWN,
        Judge.dearest_pair, ["bpf"]),
]
# fmt: on


def judge(results: Results, targets: Iterable[Target]) -> list[Verdict]:
    """The verdict on each target whose figures are in the results."""
    verdicts = []
    for what, limit, measure, subjects, unit in targets:
        for subject in subjects:
            try:
                measured: Optional[float] = measure(Judge(results), subject)
            except LookupError:
                continue
            except ZeroDivisionError:  # the rival added no time, so there is no share of it
                measured = None
            met = None if limit is None or measured is None else measured <= limit
            verdicts.append(Verdict(what.format(subject), limit, unit, measured, met))
    return verdicts
