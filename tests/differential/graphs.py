"""Generated graphs of pointers: the leak check must find the lost set of the program's model."""

import functools
import os
import platform
import resource
import subprocess
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from running import BUILD, REPO, Finding, Recorder, run

STATIC = "-Wl,--whole-archive -l:{} -Wl,--no-whole-archive -lstdc++ -lm"
# The flags that link each allocator, and the environment in which it runs.
ALLOCATORS: dict[str, tuple[str, dict[str, str]]] = {
    "glibc": ("", {}),
    "glibc-huge-pages": ("", {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=2"}),
    "musl": (f"-specs /usr/lib/{platform.machine()}-linux-musl/musl-gcc.specs", {}),
    "jemalloc": ("-ljemalloc", {}),
    "jemalloc-static": (STATIC.format("libjemalloc_pic.a"), {}),
    "mimalloc": ("-lmimalloc", {}),
    "tcmalloc": ("-ltcmalloc_minimal", {}),
    "tcmalloc-static": (STATIC.format("libtcmalloc_minimal.a"), {}),
    "tbbmalloc": ("-l:libtbbmalloc_proxy.so.2", {}),
}


@functools.cache
def program(allocator: str) -> Path:
    sources = sorted((REPO / "tests/differential/graphs").glob("*.c"))
    path = BUILD / f"tests/differential/graphs-{allocator}-{os.getpid()}"
    flags = "-O2 -g -Wall -Wextra -Werror -fno-builtin -D_GNU_SOURCE -pthread -Wl,--no-as-needed"
    words = [*flags.split(), *map(str, sources), *ALLOCATORS[allocator][0].split()]
    subprocess.run(["gcc", *words, "-o", path], check=True)
    return path.replace(path.with_name(f"graphs-{allocator}"))


def allocator_of(seed: int) -> str:
    return list(ALLOCATORS)[seed % len(ALLOCATORS)]


def differences(
    seeds: list[int], recorder: Recorder, tally: Counter[str]
) -> Iterator[tuple[int, str]]:
    allocator = allocator_of(seeds[0])
    with tempfile.TemporaryDirectory() as name:
        trace = Path(name, "trace")
        command = recorder.command(
            trace, [str(program(allocator)), *map(str, seeds)], "--leak-check"
        )
        outcome = run(command, Path(name), ALLOCATORS[allocator][1], 120)
        events = recorder.events(trace)
    found: dict[int, set[int]] = defaultdict(set)
    # tcmalloc loses a block of its own as it starts.
    foreign = {
        e["addr"] for e in events if "MallocExtension::Register" in str(e.get("stack", [])[:1])
    }
    for event in events:
        if event["type"] == "unreachable" and event["addr"] not in foreign:
            found[event["pid"]].add(int(event["addr"], 16))
    lines = [line.split() for line in outcome.output.decode().splitlines()]
    if outcome.errors or outcome.messages or {int(line[0]) for line in lines} != set(seeds):
        yield seeds[0], "\n".join([f"status {outcome.status}", *outcome.errors, *outcome.messages])
    for seed, pid, *inverted in lines:
        lost = {~int(word, 16) % (1 << 64) for word in inverted}
        invented, missed = found[int(pid)] - lost, lost - found[int(pid)]
        tally[f"lost blocks in graphs under {recorder.engine}"] += len(lost)
        if invented:
            yield int(seed), f"{allocator}: reported, but not lost: {sorted(map(hex, invented))}"
        if missed and recorder.engine == "bpf":
            tally["of those missed under bpf, which cannot clear memory"] += len(missed)
        elif missed:
            yield int(seed), f"{allocator}: lost, but not reported: {sorted(map(hex, missed))}"


def compare(
    seeds: range, batch: int, recorders: list[Recorder], tally: Counter[str]
) -> Iterator[Finding]:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # some end with abort()
    for allocator in ALLOCATORS:
        own = [seed for seed in seeds if allocator_of(seed) == allocator]
        for start in range(0, len(own), batch):
            for recorder in recorders:
                chosen = own[start : start + batch]
                tally[f"graphs under {recorder.engine}"] += len(chosen)
                for seed, text in differences(chosen, recorder, tally):
                    yield Finding(f"--graphs {seed}", recorder.engine, text)
