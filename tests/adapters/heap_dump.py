"""For trackers that are allocators: preloading one, and naming the addresses in its dump.

They write the dump in an exit handler, so they are wrong on a program that is killed or calls
_exit.
"""

import os
import re
import shutil
import signal
import struct
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from adapter import Frame

MAPPING = re.compile(r"([0-9a-f]+)-([0-9a-f]+) ..x. ([0-9a-f]+) \S+ \d+ +(/.*)")
PT_LOAD = 1


def execute_with(library: str, settings: dict[str, str], command: list[str]) -> int:
    """Becomes the program, with the profiling allocator in place of whichever it would have had."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvpe(command[0], command, {**os.environ, **settings, "LD_PRELOAD": library})


def describe_library(name: str, package: str) -> dict[str, str]:
    description = {"packages": f"python3 binutils {package}"}
    if not any(Path("/usr/lib").glob(f"*/lib{name}.so.*")):
        return {**description, "unavailable": f"lib{name} is missing; install {package}"}
    if shutil.which("dpkg-query"):
        query = ["dpkg-query", "-W", "-f", "${source:Upstream-Version} ", f"{package}*"]
        versions = subprocess.run(query, capture_output=True, text=True).stdout.split()
        description["version"] = versions[0] if versions else "unknown"
    return description


def address_in_file(path: str, offset: int) -> int:
    with open(path, "rb") as file:
        start, size, count = struct.unpack_from("<Q14xHH", file.read(64), 32)
        file.seek(start)
        for _ in range(count):
            kind, at, address, length = struct.unpack_from("<I4xQQ8xQ", file.read(size))
            if kind == PT_LOAD and at <= offset < at + length:
                return int(offset - at + address)
    return offset


def name_offsets(path: str, offsets: list[int]) -> list[list[Frame]]:
    """The frames at each offset, inlined ones first. The tools' own scripts use addr2line too."""
    addresses = "".join(f"{address_in_file(path, offset):#x}\n" for offset in offsets)
    text = subprocess.check_output(["addr2line", "-afi", "-e", path], input=addresses, text=True)
    found = []
    for entry in re.split(r"^0x[0-9a-f]+\n", text, flags=re.MULTILINE)[1:]:
        places = re.findall(r"(.*)\n(.*):(\d*)\??.*\n", entry)
        frames = [
            Frame(name.strip("?"), file.strip("?"), int(line or 0), path, number < len(places))
            for number, (name, file, line) in enumerate(places, 1)
        ]
        found.append(frames)
    return found


def name_stacks(dump: str, stacks: Iterable[str], allocator: str) -> list[list[Frame]]:
    """Each stack is return addresses in hex. Frames inside the allocator's library are dropped."""
    maps = [MAPPING.match(line) for line in dump.partition("MAPPED_LIBRARIES:")[2].splitlines()]
    code = [(int(m[1], 16), int(m[2], 16), int(m[3], 16), m[4]) for m in maps if m]
    calls = [[int(word, 16) - 1 for word in stack.split()] for stack in stacks]
    wanted: dict[str, dict[int, int]] = defaultdict(dict)
    for address in {address for stack in calls for address in stack}:
        for start, end, offset, path in code:
            if start <= address < end and os.path.exists(path):
                wanted[path][address] = address - start + offset
    frames: dict[int, list[Frame]] = defaultdict(lambda: [Frame()])
    for path, offsets in wanted.items():
        is_allocator = Path(path).name.startswith(allocator)
        named = [[]] * len(offsets) if is_allocator else name_offsets(path, list(offsets.values()))
        frames.update(zip(offsets, named))
    return [[frame for address in stack for frame in frames[address]] for stack in calls]
