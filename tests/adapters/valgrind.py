#!/usr/bin/python3 -B
"""valgrind's memcheck, through its execution tree of allocations.

DHAT would do worse for no fault: by design it charges a realloc to the block's first stack.

What a forked child repeats of its parent is subtracted. The leak check counts definite and indirect
losses.
"""

import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import adapter
from adapter import Frame, Site

OFFERS = "totals leaks leak-check cfi lines inlines children static-allocator"
# One tree for each of these follows the other, then two for frees.
TREES = ("leaked_bytes", "leaked_count", "bytes", "count")
NODE = re.compile(r"( *)n\d+: (\d+) (?:(0x[0-9A-F]+): (.*))?")
PLACE = re.compile(r"(.*?)(?: \((?:in (.*)|([^()]*):(\d+))\))?")
# "24 bytes in 1 blocks are indirectly lost", or "48 (24 direct, 24 indirect) bytes in ...".
LOSS = re.compile(
    r"([\d,]+) (?:\(([\d,]+) direct.*\) )?bytes in .* are (\w+) lost.*\n((?:.* 0x.*\n)*)"
)

Profile = dict[tuple[Frame, ...], Site]


def describe() -> dict[str, str]:
    return adapter.describe_tool("valgrind", OFFERS, "valgrind")


def record(folder: Path, command: list[str]) -> int:
    options = [
        "--undef-value-errors=no",
        "--leak-check=full" if os.environ.get("CONFORM_LEAK_CHECK") else "--leak-check=no",
        "--show-leak-kinds=definite,indirect",
        "--xtree-memory=full",
        f"--xtree-memory-file={folder}/%p.ms",
        f"--log-file={folder}/%p.log",
        "--num-callers=500",
        "--keep-debuginfo=yes",
        "--trace-children=yes",
        "--vgdb=no",
    ]
    run = subprocess.run(["valgrind", *options, *command], env=adapter.program_environment())
    return adapter.shell_status(run.returncode)


def frame_of(description: str, inlined: bool) -> Frame:
    place = PLACE.fullmatch(description)
    assert place
    function, module, file, line = place.groups("")
    return Frame("" if function == "???" else function, file, int(line or 0), module, inlined)


def stack_of(path: list[tuple[str, str]]) -> tuple[Frame, ...]:
    """A frame is inlined when its caller has the same address, and is not a recursive call."""
    return tuple(
        frame_of(text, caller[0] == address and caller[1] != text)
        for (address, text), caller in zip(path, [*path[1:], ("", "")])
    )


def read_tree(tree: str, metric: str, profile: Profile) -> None:
    nodes = [node for line in tree.splitlines() if (node := NODE.match(line)) and node[3]]
    path: list[tuple[str, str]] = []

    for node, following in zip(nodes, [*nodes[1:], None]):
        depth = len(node[1])
        path[depth - 1 :] = [(node[3], node[4])]
        if not following or len(following[1]) <= depth:
            site = profile[stack_of(path)]
            setattr(site, metric, getattr(site, metric) + int(node[2]))


def read_profile(path: Path) -> Profile:
    profile: Profile = defaultdict(Site)
    trees = path.read_text(errors="replace").split("heap_tree=")[1:]

    for metric, tree in zip(TREES, trees):
        read_tree(tree, metric, profile)
    return profile


def parent_of(pid: int, folder: Path, pids: Iterable[int]) -> int:
    """Deep in a chain of forks valgrind opens no more logs; there the parent is the one before."""
    log = folder / f"{pid}.log"
    if log.exists() and (parent := re.search(r"Parent PID: (\d+)", log.read_text())):
        return int(parent[1])
    return max((other for other in pids if other < pid), default=0)


def losses(folder: Path) -> Iterable[Site]:
    for log in folder.glob("*.log"):
        for total, direct, kind, lines in LOSS.findall(log.read_text(errors="replace")):
            stack = list(stack_of(re.findall(r"(0x[0-9A-F]+): (.*)", lines)))
            size = int((direct or total).replace(",", ""))
            yield Site(stack, unreachable_bytes=size, indirect_bytes=size * (kind == "indirectly"))


def sites(folder: Path) -> Iterable[Site]:
    """A forked child's profile repeats its parent's history, which is taken out again here."""
    profiles = {int(path.stem): read_profile(path) for path in folder.glob("*.ms")}

    for pid, profile in profiles.items():
        inherited = profiles.get(parent_of(pid, folder, profiles), {})
        for stack, site in profile.items():
            before = inherited.get(stack, Site())
            own = {metric: getattr(site, metric) - getattr(before, metric) for metric in TREES}
            if own["count"] > 0:
                yield Site(list(stack), **own)
    yield from losses(folder)


if __name__ == "__main__":
    adapter.main(describe, record, sites)
