"""Runs memtrack, and builds the traces that several tests share."""

import json
import os
import resource
import subprocess
from pathlib import Path

from tracefile import HEAP, MMAP, RSS, SAMPLES, STACKS, Trace

JEMALLOC_LINKED_IN = "-Wl,--whole-archive,-l:libjemalloc_pic.a,--no-whole-archive"
REPO = Path(__file__).resolve().parents[2]
MEMTRACK = os.path.abspath(os.environ.get("MEMTRACK", REPO / "build/bin/memtrack"))
LINUX = tuple(map(int, os.uname().release.split(".")[:2]))
DATA = REPO / "tests/cli/data"
MIB = 1 << 20

# \udcff is the byte 0xff, which is not UTF-8.
HOSTILE = "</script><img src=x onerror=alert(1)>]]>;a|b\\|`c```\"'&amp;\033[2J\n*d*\udcff"
HOSTILE_AS_JSON = HOSTILE.replace("\udcff", "\ufffd")
HOSTILE_AS_SHOWN = HOSTILE_AS_JSON.replace("\033", "\\x1b").replace("\n", "\\x0a")


def run(*command, status=0, binary=False, **options):
    """Checks the exit status. Unless it is binary, the output must be valid UTF-8."""
    done = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        encoding=None if binary else "utf-8",
        **{"timeout": 120, **options},
    )
    assert done.returncode == status, done.stderr
    return done


def memtrack(*arguments, **options):
    return run(MEMTRACK, *arguments, **options)


def refusal(*arguments, status=2, **options):
    """The one line with which memtrack refuses."""
    done = memtrack(*arguments, status=status, **options)
    assert done.stdout == ""
    assert done.stderr.startswith("memtrack: error: ") and done.stderr.count("\n") == 1
    return done.stderr


def report(*arguments, **options):
    return json.loads(memtrack("report", "--json", *arguments, **options).stdout)


def events(*arguments, **options):
    lines = memtrack("export", "--format", "jsonl", *arguments, **options).stdout.splitlines()
    return [json.loads(line) for line in lines]


def folded(*arguments):
    lines = memtrack("export", "--format", "folded", *arguments).stdout.splitlines()
    return {stack: int(value) for stack, value in (line.rsplit(" ", 1) for line in lines)}


def functions(entry):
    return [frame["function"] for frame in entry["stack"]]


def assert_has(actual, **expected):
    assert {key: actual[key] for key in expected} == expected


def capped(megabytes, seconds):
    """Options for run() that limit address space and CPU time."""

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (megabytes * MIB,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (seconds,) * 2)

    return {"preexec_fn": limit}


def server():
    """8 allocations of 8,540 bytes; 4 temporary; 1,500 leaked in 2; a peak of 8,000."""
    trace = Trace(HEAP | STACKS | RSS | MMAP, argv=("/bin/app", "--port", "80"))
    trace.alloc(1000, "main:10 load_config:20")
    body = trace.alloc(4000, "main:11 serve:30 /lib/libjson.so.1!parse:40", fn="calloc")
    for _ in range(3):
        trace.free(trace.alloc(10, "main:11 serve:31 log_line:50"))
    trace.event("rss", 3 * MIB, MIB, 0)
    reply = trace.alloc(10, "main:11 serve:32 render:60", fn="posix_memalign")
    reply = trace.alloc(3000, "main:11 serve:32 render:61", fn="realloc", old=reply)
    trace.mmap(0x700000, 3 * 4096, "main:12 map_file:70")
    trace.munmap(0x701000, 4096)
    trace.free(body)
    trace.alloc(500, "main:11 serve:33 remember:80")
    trace.free(reply)
    trace.event("usage", 5 * MIB, 2_000_000, 1_000_000)
    trace.event("exit", 3)
    return trace


def hostile(size=100):
    trace = Trace(argv=("app", HOSTILE))
    trace.start(HOSTILE)
    trace.alloc(size, ["main", trace.location("/" + HOSTILE, (HOSTILE, HOSTILE, 1))])
    trace.stop(HOSTILE)
    trace.fork(101)
    trace.event("unseen", text=HOSTILE)
    return trace


def cpu_profile(hz=1000, **samples):
    trace = Trace(SAMPLES | STACKS, hz=hz)
    for function, count in samples.items():
        trace.samples(count, f"main {function}")
    trace.event("usage", 8 * MIB, 390_000_000, 10_000_000)
    return trace
