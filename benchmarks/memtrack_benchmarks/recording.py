"""Studies of what recording costs, other than one workload under every tool."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp

from memtrack_matrix.host import Failure, Word, output_of

from . import MEMTRACK, PROGRAMS
from .measure import Bench, Entry
from .results import Figure

CHURN = PROGRAMS / "churn"
START_UP = "start-up and teardown"
ALLOCATORS = {
    "glibc": "",
    "jemalloc": "libjemalloc.so",
    "mimalloc": "libmimalloc.so",
    "tcmalloc": "libtcmalloc_minimal.so",
}
PAIRS = {"malloc/free": "churn", "new/delete": "churn-new"}
# The tool, the length's name, its pairs, and the command that reads the trace.
LENGTHS: list[tuple[str, str, int, list[str]]] = [
    ("memtrack", "short", 2_000_000, [MEMTRACK, "report"]),
    ("memtrack", "long", 20_000_000, [MEMTRACK, "report"]),
    ("heaptrack", "short", 2_000_000, ["heaptrack_print"]),
    ("preload", "short", 2_000_000, []),
    ("preload", "long", 20_000_000, []),
    ("bpf", "short", 500_000, []),
    ("bpf", "long", 5_000_000, []),
]
# Each process says that it is there, and waits. Once all have, `head` ends and so releases them.
CROWD = """{
    i=0; while [ $i -lt $1 ]; do sh -c 'echo; read -r line' <&3 & i=$((i + 1)); done; wait
} 3<"$0" | head -n $1 3>"$0" """


@contextmanager
def running(*command: Word) -> Iterator["subprocess.Popen[str]"]:
    """A process that runs beside the measurements. Both of its outputs come through one pipe."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.communicate()


def read_until(process: "subprocess.Popen[str]", pattern: str) -> str:
    said = ""
    for line in process.stdout or ():
        said += line
        if re.search(pattern, line):
            return said
    raise Failure(f"a process ended before it printed '{pattern}': {said[-500:]}")


def cpu_seconds(pid: int) -> float:
    files = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


def startup(bench: Bench) -> None:
    """Each tool's fixed cost, around a program that makes one block."""
    bench.race(START_UP, bench.under_tools([CHURN, "1"], *bench.tools))


def allocators(bench: Bench) -> None:
    installed = output_of("ldconfig", "-p")
    for allocator, library in ALLOCATORS.items():
        found = re.search(rf"^\s+{re.escape(library)}.* => (.*)", installed, re.MULTILINE)
        if not found:
            bench.part.omitted[allocator] = "it is not installed"
            continue
        for pair, program in PAIRS.items():
            preloaded = f"LD_PRELOAD={found[1] if library else ''}"
            command: list[Word] = ["env", preloaded, PROGRAMS / program, str(bench.size(300_000))]
            entries = bench.under_tools(command, "untraced", "memtrack", "bpf")
            bench.race(f"{allocator} {pair}", entries, runs=2)


def bystanders(bench: Bench) -> None:
    """An untraced process beside an endless churn, which is itself untraced and then recorded."""
    endless: list[Word] = ["sh", "-c", 'echo started; exec "$0" 1000000000000', CHURN]
    for tool, neighbour in bench.under_tools(endless, "untraced", "memtrack", "bpf").items():
        bench.clear(neighbour)
        with running(*neighbour.command) as process:
            read_until(process, "^started")
            copy = f"dd if=/dev/zero of=/dev/null bs=1 count={bench.size(1_000_000)}"
            churn = Entry([CHURN, str(bench.size(5_000_000))])
            bench.race(f"beside {tool}", {"syscalls": Entry(copy.split()), "malloc": churn}, runs=4)
            if process.poll() is not None:
                raise Failure(f"churn ended early under {tool}")


def length(bench: Bench) -> None:
    """The recorder's memory, and the cost of reading its trace, at one length and ten times it."""
    readers = {}
    for tool, name, pairs, reader in LENGTHS:
        if tool in bench.tools:
            folder = Path(mkdtemp(dir=bench.scratch))
            words = [*bench.tools[tool].wrapper(folder), CHURN, str(bench.size(pairs))]
            memory = bench.watch(bench.tools[tool].program, *words)["tool_bytes"]
            bench.part.figures[f"{tool}: the recorder's memory, {name}"] = Figure(memory, "B")
            if reader:
                readers[f"{tool}, {name}"] = Entry([*reader, *folder.iterdir()])
    if readers:
        bench.race("reading a short and a long churn", readers)


def processes(bench: Bench) -> None:
    """Many processes that are all alive at once, and ten times as many."""
    gate = bench.scratch / "gate"
    output_of("mkfifo", gate)
    for name, count in ("few", bench.size(100)), ("ten times as many", bench.size(1000)):
        command: list[Word] = ["sh", "-c", CROWD, gate, str(count)]
        bench.race(f"live processes: {name}", bench.under_tools(command, "untraced", "memtrack"))
