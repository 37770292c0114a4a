#!/usr/bin/python3 -B
"""gperftools' heap profiler, read from the last dump that it writes.

The profiler is in the full libtcmalloc, which is preloaded in place of the program's own allocator.
"""

import re
from collections.abc import Iterable
from pathlib import Path

import adapter
import heap_dump
from adapter import Site

# Live blocks and bytes, then those of all allocations, then the stack.
ENTRY = re.compile(r"^ *(\d+): *(\d+) \[ *(\d+): *(\d+)\] @ (0x.*)", re.MULTILINE)


def describe() -> dict[str, str]:
    return {
        "offers": "totals leaks cfi lines inlines inline-scopes allocator-api",
        "allocators": "tcmalloc-dynamic tcmalloc-preloaded glibc-dynamic",
        "sizes": "rounded",  # only those of aligned blocks
        **heap_dump.describe_library("tcmalloc", "libgoogle-perftools4"),
    }


def record(folder: Path, command: list[str]) -> int:
    # By default it also dumps each time that the heap has grown by so much.
    intervals = {f"HEAP_PROFILE_{kind}_INTERVAL": "0" for kind in ("ALLOCATION", "INUSE")}
    settings = {"HEAPPROFILE": f"{folder}/dump", **intervals}
    return heap_dump.execute_with("libtcmalloc.so.4", settings, command)


def sites(folder: Path) -> Iterable[Site]:
    for path in sorted(folder.glob("dump.*.heap"))[-1:]:
        dump = path.read_text()
        entries = ENTRY.findall(dump)
        stacks = heap_dump.name_stacks(dump, (entry[4] for entry in entries), "libtcmalloc")
        for stack, (live, live_bytes, made, made_bytes, _) in zip(stacks, entries):
            yield Site(stack, int(made), int(made_bytes), int(live), int(live_bytes))


if __name__ == "__main__":
    adapter.main(describe, record, sites)
