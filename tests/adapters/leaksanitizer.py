#!/usr/bin/python3 -B
"""LeakSanitizer, from gcc's runtime. It is preloaded, and replaces the program's allocator."""

import re
from collections.abc import Iterable
from itertools import zip_longest
from pathlib import Path

import adapter
import heap_dump
from adapter import Frame, Site

LEAK = re.compile(r"^(Direct|Indirect) leak of (\d+) byte.*\n((?:@.*\n)*)", re.MULTILINE)


def describe() -> dict[str, str]:
    return {
        "offers": "leak-check cfi lines inlines inline-scopes children",
        "allocators": "glibc-dynamic",
        **heap_dump.describe_library("lsan", "liblsan0"),
    }


def record(folder: Path, command: list[str]) -> int:
    settings = f"exitcode=0 fast_unwind_on_malloc=0 malloc_context_size=250 log_path={folder}/log"
    settings += " stack_trace_format='@%p\t%f\t%s\t%l\t%m'"
    return heap_dump.execute_with("liblsan.so.0", {"LSAN_OPTIONS": settings}, command)


def stack_of(text: str) -> list[Frame]:
    """An inlined frame has the same address as its caller."""
    rows = [line.replace("<null>", "").split("\t") for line in text.splitlines()]
    return [
        Frame(row[1], row[2], int(row[3]), row[4], caller[0] == row[0] and caller != row)
        for row, caller in zip_longest(rows, rows[1:], fillvalue=[""])
        if "liblsan" not in row[4]
    ]


def sites(folder: Path) -> Iterable[Site]:
    for path in folder.glob("log.*"):
        for kind, size, stack in LEAK.findall(path.read_text(errors="replace")):
            indirect = int(size) if kind == "Indirect" else 0
            yield Site(stack_of(stack), unreachable_bytes=int(size), indirect_bytes=indirect)


if __name__ == "__main__":
    adapter.main(describe, record, sites)
