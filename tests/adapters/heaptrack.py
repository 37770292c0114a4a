#!/usr/bin/python3 -B
"""heaptrack, read from its own data file, which holds more than heaptrack_print shows."""

import subprocess
from collections.abc import Iterable
from pathlib import Path

import adapter
from adapter import Frame, Site


def describe() -> dict[str, str]:
    offers = "totals leaks cfi lines inlines inline-scopes"
    return adapter.describe_tool("heaptrack", offers, "heaptrack zstd hostname")


def record(folder: Path, command: list[str]) -> int:
    environment = adapter.program_environment()
    # Where its viewer is installed, heaptrack opens it at the end.
    environment["QT_QPA_PLATFORM"] = "none"
    run = subprocess.run(["heaptrack", "-o", folder / "data", *command], env=environment)
    return adapter.shell_status(run.returncode)


def frames_at(fields: list[int], strings: list[str]) -> list[Frame]:
    """Reads a module, then function, file and line for each frame, the inlined ones first."""
    module, rest = strings[fields[0]], fields[1:]
    if len(rest) < 3:
        return [Frame(strings[rest[0]] if rest else "", module=module)]
    return [
        Frame(strings[rest[at]], strings[rest[at + 1]], rest[at + 2], module, at + 3 < len(rest))
        for at in range(0, len(rest), 3)
    ]


def sites(folder: Path) -> Iterable[Site]:
    (data,) = folder.glob("data.*")
    unpack = "zstd" if data.suffix == ".zst" else "gzip"
    # Index 0 of these three means "none".
    strings = [""]
    addresses: list[list[Frame]] = [[]]
    traces = [Site()]
    kinds: list[tuple[int, Site]] = []

    for line in adapter.output_of(unpack, "-dc", str(data)).splitlines():
        tag, _, rest = line.partition(" ")
        if tag == "s":
            strings.append(rest.partition(" ")[2])
        if tag not in ("i", "t", "a", "+", "-"):
            continue
        fields = [int(word, 16) for word in rest.split()]
        if tag == "i":
            addresses.append(frames_at(fields[1:], strings))
        elif tag == "t":
            traces.append(Site(addresses[fields[0]] + traces[fields[1]].stack))
        elif tag == "a":
            kinds.append((fields[0], traces[fields[1]]))
        else:
            size, site = kinds[fields[0]]
            change = 1 if tag == "+" else -1
            site.count += max(change, 0)
            site.bytes += max(change, 0) * size
            site.leaked_count += change
            site.leaked_bytes += change * size
    return (site for site in traces if site.count)


if __name__ == "__main__":
    adapter.main(describe, record, sites)
