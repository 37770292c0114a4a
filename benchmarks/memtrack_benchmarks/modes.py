"""Studies of what the recorder's modes cost, each beside the tools that do the same job."""

import random
import re
from collections.abc import Callable
from pathlib import Path
from tempfile import mkdtemp

from memtrack_matrix.host import Failure, Word, attempt, output_of

from . import MEMTRACK, REPO
from .measure import Bench, Entry
from .recording import CHURN, cpu_seconds, read_until, running
from .results import Figure, Row
from .tools import record, report
from .workloads import WORKLOADS

SOURCES = REPO / "benchmarks/studies"
SCRIPTS = {"objects": "a million objects", "arrays": "small numpy arrays", "kmeans": "k-means"}
MEMRAY_OBJECTS = "memray --native --trace-python-allocators"
SAMPLED = ("--sample", "512K")
JEMALLOC, PROFILING = "LD_PRELOAD=libjemalloc.so.2", "MALLOC_CONF=prof:true,lg_prof_sample:19"


def compiled(bench: Bench, name: str, *flags: str) -> Path:
    program = Path(mkdtemp(dir=bench.scratch), name)
    output_of("cc", "-O2", "-g", *flags, SOURCES / f"{name}.c", "-o", program)
    return program


def leaks(bench: Bench) -> None:
    """--leak-check and --resident, beside valgrind and LeakSanitizer."""
    trace, blocks = bench.scratch / "trace", bench.size(3_000_000)
    linked, sanitized = compiled(bench, "linked"), compiled(bench, "linked", "-fsanitize=leak")

    def checked(count: int) -> Entry:
        def check(row: Row) -> None:
            if report(trace)["unreachable_bytes"] != count * 32 // 100:
                raise Failure("the leak check did not find the lost list")

        command = [*record(trace, "--leak-check"), linked, str(count)]
        return Entry(command, slow=count > blocks, check=check)

    valgrind: list[Word] = ["valgrind", "--leak-check=full", linked, str(blocks)]
    entries = {
        "untraced": Entry([linked, str(blocks)]),
        "recorded": Entry([*record(trace), linked, str(blocks)]),
        "checked": checked(blocks),
        "LeakSanitizer": Entry(["env", "LSAN_OPTIONS=exitcode=0", sanitized, str(blocks)]),
        "valgrind": Entry(valgrind, slow=True, watched=False),
        "checked, with ten times the blocks": checked(blocks * 10),
    }
    bench.race("three million linked blocks", entries)
    walk: list[Word] = [linked, str(bench.size(1_000_000)), "400"]
    modes = {"recorded": record(trace), "resident": record(trace, "--resident")}
    entries = {name: Entry([*wrapper, *walk]) for name, wrapper in modes.items()}
    bench.race("a million live blocks for some seconds", entries)


def memray(bench: Bench) -> None:
    """--python and --python-objects, beside conda-forge's memray in the same interpreter."""
    install = '. "$0"; conda_forge memray memray numpy'
    done = attempt(["bash", "-c", install, REPO / "scripts/common.sh"])
    if done.returncode == 77:
        bench.part.omitted["memray"] = "it comes from conda-forge, and micromamba is missing"
        return
    if done.returncode:
        raise Failure(f"memray could not be installed: {done.stderr[-500:]}")
    python, trace = f"{done.stdout.strip()}/bin/python", bench.scratch / "trace"
    rival: list[Word] = [python, *"-m memray run --quiet --force --native -o".split(), trace]
    bench.environment = ["OPENBLAS_NUM_THREADS=1"]

    def recorded(mode: str, script: Path) -> Entry:
        def check(row: Row) -> None:
            if report(trace, "--metric", "peak")["lines"][0]["file"] != str(script):
                raise Failure(f"{mode} did not name a line of {script.name}")

        return Entry([*record(trace, mode), python, script], check=check)

    for name, title in SCRIPTS.items():
        script = SOURCES / f"python/{name}.py"
        every_object = [*rival, "--trace-python-allocators", script]
        entries = {
            "untraced": Entry([python, script]),
            "memtrack --python": recorded("--python", script),
            "memray --native": Entry([*rival, script]),
            "memtrack --python-objects": recorded("--python-objects", script),
            MEMRAY_OBJECTS: Entry(every_object, slow=True, watched=False),
        }
        bench.race(title, entries)


def sampling(bench: Bench) -> None:
    """--sample 512K, beside jemalloc's profiler and the least that any sampler could cost."""
    floor = compiled(bench, "sampling_floor", "-shared", "-fPIC", "-fno-builtin", "-fno-plt")
    wrappers: dict[str, list[Word]] = {
        "untraced": ["env"],
        "memtrack": [*record(bench.scratch / "trace", *SAMPLED), "env"],
        "floor shim": ["env", f"LD_PRELOAD={floor}"],
        "jemalloc": ["env", JEMALLOC],
        "jemalloc's profiler": ["env", JEMALLOC, PROFILING],
    }
    commands = {
        "sampled churn": [str(CHURN), str(bench.size(20_000_000))],
        "sampled sqlite3": WORKLOADS["sqlite3"].load(bench.scratch)[0],
        # It takes one sample, and so the symbols are read.
        "sampled start-up": ["sqlite3", ":memory:", "SELECT length(randomblob(4000000))"],
    }
    for name, command in commands.items():
        bench.race(name, {tool: Entry([*words, *command]) for tool, words in wrappers.items()})
    sample_redis(bench)


def sample_redis(bench: Bench) -> None:
    """The server's own CPU time for a fixed load: bare, attached to, and profiled by jemalloc."""
    plain, profiled = bench.scratch / "plain", bench.scratch / "profiled"
    server = ["redis-server", "--port", "0", "--save", "", "--unixsocket"]
    pauses: list[float] = []

    def load(socket: Path, pid: int) -> float:
        output_of("redis-cli", "-s", socket, "flushall")
        before, sets = cpu_seconds(pid), f"-t set -n {bench.size(50_000)} -r 100000 -q"
        output_of("timeout", "60", "redis-benchmark", "-s", socket, *sets.split())
        return cpu_seconds(pid) - before

    def load_attached(socket: Path, pid: int) -> float:
        attach = [MEMTRACK, "record", *SAMPLED, "--duration=90", f"--pid={pid}", "-o"]
        with running("env", "MEMTRACK_DEBUG=1", *attach, bench.scratch / "trace") as recorder:
            said = read_until(recorder, "attached to")
            seconds = load(socket, pid)
            recorder.terminate()
            said += "".join(recorder.stdout or ())
        report(bench.scratch / "trace")
        pauses.extend(int(pause) / 1e6 for pause in re.findall(r"paused for (\d+) micro", said))
        return seconds

    with running(*server, plain) as first, running("env", PROFILING, *server, profiled) as second:
        for process in first, second:
            read_until(process, "(?i)ready to accept")
        turns: dict[str, Callable[[], float]] = {
            "untraced": lambda: load(plain, first.pid),
            "attached": lambda: load_attached(plain, first.pid),
            "under jemalloc's profiler": lambda: load(profiled, second.pid),
        }
        times: dict[str, list[float]] = {name: [] for name in turns}
        for _ in range(bench.runs or 7):
            for name in random.sample(list(turns), len(turns)):
                times[name].append(turns[name]())
    for name, seconds in times.items():
        bench.part.figures[f"Redis's CPU time, {name}"] = Figure(min(seconds), "s")
    if not pauses:
        raise Failure("memtrack did not say how long it paused Redis")
    bench.part.figures["Redis's longest pause while attaching"] = Figure(max(pauses), "s")
