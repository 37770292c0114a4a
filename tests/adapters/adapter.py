"""What the adapters share: the command line of docs/reference/adapters.md, and totals by stack.

The adapters drop the allocator's own frames from the top of each stack, demangle the names that a
tool leaves mangled, and remove suffixes such as .cold.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import dropwhile
from pathlib import Path

# Tools differ in whether they show the allocator's own frames. None is marked down for that.
ALLOCATOR_FRAME = re.compile(
    r"operator new|(__libc_|tc_|mi_|__)?"
    r"(malloc|calloc|realloc|reallocarray|posix_memalign|aligned_alloc|memalign|p?valloc)$"
)
CLONE_SUFFIX = re.compile(r"( \[clone )?\.(cold|constprop|isra|part)\b.*")


@dataclass(frozen=True)
class Frame:
    function: str = ""
    file: str = ""
    line: int = 0
    module: str = ""
    inlined: bool = False


@dataclass
class Site:
    stack: list[Frame] = field(default_factory=list)  # innermost first
    count: int = 0
    bytes: int = 0
    leaked_count: int = 0
    leaked_bytes: int = 0
    unreachable_bytes: int = 0
    indirect_bytes: int = 0


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def program_environment() -> dict[str, str]:
    """Our environment, with the allocator that the test wants preloaded."""
    preload = os.environ.get("CONFORM_PRELOAD")
    return {**os.environ, "LD_PRELOAD": preload} if preload else dict(os.environ)


def shell_status(code: int) -> int:
    return 128 - code if code < 0 else code


def describe_tool(program: str, offers: str, packages: str) -> dict[str, str]:
    description = {"offers": offers, "packages": f"python3 binutils {packages}"}
    if not shutil.which(program):
        return {**description, "unavailable": f"{program} is not installed; install it"}
    version = re.search(r"\d[\d.]*", output_of(program, "--version"))
    return {**description, "version": version[0] if version else "unknown"}


def plain_names(names: list[str]) -> dict[str, str]:
    """Demangles what a tool left mangled, and drops the suffixes of compilers' clones."""
    demangled = subprocess.check_output(
        ["c++filt", "--no-verbose"], input="".join(f"{name}\n" for name in names), text=True
    )
    return dict(zip(names, (CLONE_SUFFIX.sub("", name) for name in demangled.splitlines())))


def print_sites(sites: list[Site]) -> None:
    names = plain_names(list({frame.function for site in sites for frame in site.stack}))
    for site in sites:
        frames = ({**vars(frame), "function": names[frame.function]} for frame in site.stack)
        stack = dropwhile(lambda frame: ALLOCATOR_FRAME.match(frame["function"]), frames)
        print(json.dumps({"type": "site", **vars(site), "stack": list(stack)}))


def main(
    describe: Callable[[], dict[str, str]],
    record: Callable[[Path, list[str]], int],
    sites: Callable[[Path], Iterable[Site]],
) -> None:
    verb, *arguments = sys.argv[1:] or [""]
    if verb == "describe":
        for key, value in describe().items():
            print(f"{key}: {value}")
    elif verb == "record" and len(arguments) > 1:
        sys.exit(record(Path(arguments[0]), arguments[1:]))
    elif verb == "events" and len(arguments) == 1:
        print_sites(list(sites(Path(arguments[0]))))
    else:
        usage = "describe | record FOLDER PROGRAM [ARG...] | events FOLDER"
        print(f"usage: {sys.argv[0]} {usage}", file=sys.stderr)
        sys.exit(2)
