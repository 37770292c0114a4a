#!/usr/bin/python3 -B
"""jemalloc's own profiler, read from the dump that it writes at exit.

It samples every byte unless a fixture asks for an interval. A program that uses glibc's allocator
gets jemalloc preloaded, which is how people profile such a program with it.
"""

import math
import os
import re
from collections.abc import Iterable
from pathlib import Path

import adapter
import heap_dump
from adapter import Site

# A stack, then its live blocks and bytes, then those of all its allocations.
ENTRY = re.compile(r"^@ (.*)\n +t\*: (\d+): (\d+) \[(\d+): (\d+)\]", re.MULTILINE)


def describe() -> dict[str, str]:
    return {
        "offers": "totals leaks sampling cfi lines inlines inline-scopes allocator-api",
        "allocators": "jemalloc-dynamic jemalloc-preloaded glibc-dynamic",
        "sizes": "rounded",
        **heap_dump.describe_library("jemalloc", "libjemalloc2"),
    }


def record(folder: Path, command: list[str]) -> int:
    bits = int(os.environ.get("CONFORM_SAMPLE_BYTES", "1")).bit_length() - 1
    settings = f"prof:true,prof_accum:true,prof_final:true,lg_prof_sample:{bits}"
    environment = {"MALLOC_CONF": f"{settings},prof_prefix:{folder}/dump"}
    return heap_dump.execute_with("libjemalloc.so.2", environment, command)


def estimate(blocks: str, size: str, interval: int) -> tuple[int, int]:
    """Scales a sample up, as jeprof does."""
    if interval <= 1 or not int(blocks) or not int(size):
        return int(blocks), int(size)
    chance = -math.expm1(-int(size) / int(blocks) / interval)
    return round(int(blocks) / chance), round(int(size) / chance)


def sites(folder: Path) -> Iterable[Site]:
    for path in folder.glob("dump.*.f.heap"):
        dump = path.read_text()
        interval, entries = int(dump.partition("\n")[0].partition("/")[2]), ENTRY.findall(dump)
        stacks = heap_dump.name_stacks(dump, (entry[0] for entry in entries), "libjemalloc")
        for stack, (_, live, live_bytes, made, made_bytes) in zip(stacks, entries):
            totals, leaks = (
                estimate(made, made_bytes, interval),
                estimate(live, live_bytes, interval),
            )
            yield Site(stack, *totals, *leaks)


if __name__ == "__main__":
    adapter.main(describe, record, sites)
