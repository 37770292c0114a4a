"""The memtrack and memtrack-conform that cells run. A clone builds them statically for each
architecture. An installation has no sources, and uses the programs that it came with."""

import re
import shutil
from pathlib import Path
from typing import Optional

from . import userlands
from .host import ARCH, INSTALLED, REPO, WORK, Failure, attempt, locked, output_of, require

NAMES = ("memtrack", "memtrack-conform")


def build_static(arch: str) -> Path:
    require("build", "cmake")
    folder, options = WORK / arch, []
    if arch != ARCH:
        root = userlands.for_suite(arch) / "root"
        # CMake remembers what it found in a sysroot, so each has a build of its own.
        folder = WORK / root.parent.name
        options += [f"--toolchain={REPO}/cmake/toolchain-{arch}.cmake", f"-DCMAKE_SYSROOT={root}"]
    if shutil.which("ccache"):
        options.append("-DCMAKE_C_COMPILER_LAUNCHER=ccache")
    with locked(folder):
        output_of("cmake", "-S", REPO, "--preset", "static", "-B", folder, *options)
        output_of("cmake", "--build", folder)
    return folder / "bin"


def folder_for(arch: str) -> Path:
    """The bin/ that holds both."""
    if not INSTALLED:
        return build_static(arch)
    folder = REPO.parents[1] / "bin"
    if not all((folder / name).exists() for name in NAMES):
        raise Failure(f"{folder} has no memtrack and memtrack-conform; install the whole package")
    if arch != ARCH:
        raise Failure(f"the installed memtrack is for {ARCH}; a clone can build one for {arch}")
    return folder


def copy_to(payload: Path, arch: str, userland: Optional[Path]) -> None:
    """Adds the shared libraries that they need and the userland lacks. A container, for which
    `userland` is None, has another C library, and so takes only static programs."""
    folder = folder_for(arch)
    shutil.copytree(folder.parent / "lib/memtrack", payload / "lib/memtrack")
    (payload / "bin").mkdir()
    for name in NAMES:
        shutil.copy(folder / name, payload / "bin")
        for library in map(Path, re.findall(r"=> (/\S+)", attempt(["ldd", folder / name]).stdout)):
            if not userland:
                raise Failure("a container needs a static memtrack; use the tarball or a clone")
            if not (userland / f"root/usr/lib/{arch}-linux-gnu" / library.name).exists():
                shutil.copy(library, payload / "lib")
