"""The tools that a workload runs under, and the checks that each recorded the whole run."""

import json
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Optional

from memtrack_matrix.host import Failure, Word, attempt, cached, output_of

from . import BUILD, MEMTRACK, REPO
from .results import Row
from .workloads import Workload


def report(trace: Path, *options: str) -> Any:
    summary = json.loads(output_of(MEMTRACK, "report", "--json", trace, *options))
    if not summary["complete"] or summary["lost_events"]:
        raise Failure("the trace is incomplete")
    return summary


def record(trace: Path, *options: Word) -> list[Word]:
    return [MEMTRACK, "record", "-o", trace, *options, "--"]


def built_revision(revision: str) -> Path:
    """Another revision's memtrack, which is built once."""
    git: list[Word] = ["git", "-c", f"safe.directory={REPO}", "-C", REPO]
    commit = attempt([*git, "rev-parse", "-q", "--verify", f"{revision}^{{commit}}"]).stdout.strip()
    if not commit:
        raise Failure(f"git knows no revision named '{revision}'; fetch it first")

    def build(folder: Path) -> None:
        output_of(*git, "archive", "-o", folder / "source.tar", commit)
        output_of("tar", "-xf", "source.tar", cwd=folder)
        settings = "-DBUILD_TESTING=OFF -DCMAKE_BUILD_TYPE=RelWithDebInfo -DMEMTRACK_WERROR=OFF"
        output_of("cmake", "-B", "build", "-G", "Ninja", *settings.split(), cwd=folder)
        output_of("cmake", "--build", "build", cwd=folder)

    return cached(f"revisions/{commit}", commit, build) / "build/bin/memtrack"


@dataclass
class Tool:
    wrapper: Callable[[Path], list[Word]]  # given an empty folder for its files
    # Given that folder, its own row, and the allocations that memtrack counted, if it has yet.
    # Returns the allocations that it vouches for.
    check: Callable[[Path, Row, int], Optional[int]] = lambda folder, row, allocations: None
    program: str = ""  # how the names of its own processes start
    usual: bool = True  # or else it runs by default only where a workload names it
    slow: bool = False  # so it gets fewer runs
    can_record: Callable[[Workload], bool] = lambda workload: True
    version: Callable[[], str] = str  # raises Failure if it cannot run here
    colour: str = "#c05621"  # in the chart


def check_trace(folder: Path, row: Row, allocations: int) -> int:
    summary = report(folder / "trace")
    row.events = summary["allocations"] + summary["frees"]
    return int(summary["allocations"])


def check_heaptrack(folder: Path, row: Row, allocations: int) -> None:
    """heaptrack can die halfway and still exit 0, so its count is held against memtrack's."""
    text = attempt(["heaptrack_print", "-p0", "-a0", "-T0", "-f", *folder.iterdir()]).stdout
    found = re.search(r"^calls to allocation functions: (\d+)", text, re.MULTILINE)
    counted = int(found[1]) if found else 0
    if counted < max(1, 0.9 * allocations):
        raise Failure(f"heaptrack kept only {counted} allocations of {allocations}")


def heaptrack_version() -> str:
    if not shutil.which("heaptrack"):
        raise Failure("heaptrack is not installed")
    return output_of("heaptrack", "--version").strip()


@cache
def memleak_root() -> str:
    return output_of(REPO / "matrix/fetch", "packages", "trixie", "libbpf-tools").strip()


def memtrack(*options: str, **settings: Any) -> Tool:
    return Tool(lambda to: record(to / "trace", *options), check_trace, "memtrack", **settings)


def one_process(workload: Workload) -> bool:
    return workload.processes == 1


FLOOR, GREY, BLUE, GREEN = BUILD / "benchmarks/floor", "#a0aec0", "#2b6cb0", "#2f855a"
# fmt: off
TOOLS = {
    "untraced": Tool(lambda to: [], colour=GREY),
    "memtrack": memtrack(colour=GREEN),
    "preload": memtrack("--engine=preload", colour=BLUE),
    "bpf": memtrack("--engine=bpf", slow=True, colour=BLUE),
    "bpf-no-stacks": memtrack("--engine=bpf", "--no-stacks", slow=True, usual=False, colour=BLUE),
    "bpf-rss": memtrack("--engine=bpf", "--rss", slow=True, usual=False, colour=BLUE),
    "heaptrack": Tool(lambda to: ["heaptrack", "-o", to / "trace"], check_heaptrack, "heaptrack",
        can_record=one_process, version=heaptrack_version),
    "memleak": Tool(lambda to: [REPO / "benchmarks/memleak", memleak_root()], program="ld-linux",
        slow=True, usual=False, can_record=one_process,
        version=lambda: memleak_root() and "bcc memleak from Debian 13"),
    "floor": Tool(lambda to: [FLOOR], slow=True, usual=False, colour=GREY,
        can_record=lambda workload: workload.only_pairs),
    "floor-copy": Tool(lambda to: [FLOOR, "--copy-stack"], slow=True, usual=False, colour=GREY,
        can_record=lambda workload: workload.only_pairs and workload.threads == 1),
}
# fmt: on


def adapter(word: str) -> tuple[str, Tool]:
    """Makes a tool of an adapter, found as memtrack-conform finds it."""
    path = Path(word).absolute() if "/" in word else REPO / f"tests/adapters/{word}.py"
    if not path.is_file() or not os.access(path, os.X_OK):
        raise Failure(f"no tracker is named '{word}'; give a path, or a name in tests/adapters")
    name = re.sub(r"[^A-Za-z0-9._-]", "_", path.name.removesuffix(".py"))
    name += "-adapter" if name in TOOLS else ""
    says = dict(re.findall(r"^([\w-]+): *(.*?)\s*$", output_of(path, "describe"), re.MULTILINE))
    if not says.get("offers"):
        raise Failure(
            f"'{path} describe' must print an 'offers:' line; see docs/reference/adapters.md"
        )

    def check(folder: Path, row: Row, allocations: int) -> None:
        # A tracker that records nothing would look fast, but a sampler may rightly see nothing.
        if not output_of(path, "events", folder) and "sample-bytes" not in says:
            raise Failure("the tracker reported nothing")

    def version() -> str:
        if says.get("unavailable"):
            raise Failure(says["unavailable"])
        return f"{name} {says.get('version', '')}".strip()

    tool = Tool(lambda to: [path, "record", to], check, version=version)
    if "children" not in says["offers"].split():
        tool.can_record = one_process
    return name, tool
