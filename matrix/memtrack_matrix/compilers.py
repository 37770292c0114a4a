"""Compiling for matrix/verify: BPF sources with any version of clang, and the guest's loader.

Both are compiled against Debian unstable's libbpf and kernel headers, whatever the host has.
"""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from . import userlands
from .archive import Archive
from .host import (
    ARCH,
    REPO,
    Failure,
    Word,
    attempt,
    cached,
    foreign_program,
    output_of,
    require,
    say,
)

CURRENT_SUITE = "sid"
CLANG_SUITES = ("bookworm", "trixie", "sid")
ERROR = re.compile(r"(^|: )(fatal )?error: ")
TARGET_ARCH = {"x86_64": "x86", "aarch64": "arm64"}


def loader_userland(arch: str) -> Path:
    """linux-bpf-dev has a vmlinux.h."""
    packages = ["bpftool", "libbpf-dev", "linux-bpf-dev", "linux-libc-dev"]
    return userlands.get("loader", Archive(CURRENT_SUITE, arch), packages)


def build_loader(arch: str, payload: Path) -> None:
    """It is linked against the host's C library, which the guest's newer one can stand in for."""
    root, compiler = loader_userland(arch) / "root", f"{arch}-linux-gnu-gcc"
    require("verify" if arch == ARCH else "test-matrix", compiler)
    headers = payload / "include"
    (headers / "linux").mkdir(parents=True)
    for name in ("bpf", "linux/bpf.h"):
        (headers / name).symlink_to(root / "usr/include" / name)
    sources = sorted(REPO.glob("matrix/loader/*.c"))
    library = root / f"usr/lib/{arch}-linux-gnu/libbpf.so.1"
    options = ["-O2", f"-I{headers}", "-Wl,--allow-shlib-undefined"]
    output_of(compiler, *options, "-o", payload / "loader", *sources, library)
    shutil.rmtree(headers)


def bpftool() -> list[Word]:
    return foreign_program(loader_userland(ARCH) / "root", "usr/sbin/bpftool")


def link(objects: Sequence[Path], name: str, out: Path) -> None:
    done = attempt([*bpftool(), "gen", "object", out, *objects])
    if done.returncode:
        why = done.stderr.partition("\n")[0].removeprefix("libbpf: ")
        raise Failure(f"{name} does not link: {why}")


class Helper(NamedTuple):
    name: str
    takes_callback: bool


def helpers() -> dict[int, Helper]:
    header = loader_userland(ARCH) / "root/usr/include/bpf/bpf_helper_defs.h"
    definitions = re.findall(r"\(\* ?(?:const )?(bpf_\w+)\)(.*)\) (\d+);", header.read_text())
    return {int(number): Helper(name, "callback_fn" in rest) for name, rest, number in definitions}


@dataclass(frozen=True)
class Clang:
    version: str
    command: tuple[Word, ...]

    def knows(self, mcpu: str) -> bool:
        empty = ["--target=bpf", f"-mcpu={mcpu}", "-fsyntax-only", "-xc", "/dev/null"]
        return mcpu == "default" or attempt([*self.command, *empty]).returncode == 0

    def _command_for(self, source: Path, arch: str, flags: Sequence[str]) -> list[Word]:
        include = loader_userland(arch) / "root/usr/include"
        own = include / f"{arch}-linux-gnu"
        options = ["--target=bpf", "-O2", "-g", f"-D__TARGET_ARCH_{TARGET_ARCH[arch]}"]
        options += ["-nostdlibinc", "-fno-caret-diagnostics", *flags]
        options += [f"-idirafter{folder}" for folder in (own, include, own / "linux/bpf")]
        return [*self.command, *options, source.absolute()]

    def takes_newest_header(self, source: Path, arch: str, flags: Sequence[str]) -> bool:
        """Whether the source includes Debian unstable's vmlinux.h."""
        headers = attempt([*self._command_for(source, arch, flags), "-M", "-MG"]).stdout
        return "linux/bpf/vmlinux.h" in headers

    def compile(self, source: Path, mcpu: str, arch: str, flags: Sequence[str], out: Path) -> None:
        level = [f"-mcpu={mcpu}"] * (mcpu != "default")
        done = attempt([*self._command_for(source, arch, [*level, *flags]), "-c", "-o", out])
        if done.returncode:
            lines = done.stderr.splitlines() or [f"status {done.returncode}"]
            first = next((line for line in lines if ERROR.search(line)), lines[-1])
            raise Failure(f"{source} does not compile with clang {self.version}: {first}")


def installed_versions() -> list[str]:
    return [str(number) for number in range(10, 100) if shutil.which(f"clang-{number}")]


def unpack_clang(version: str, folder: Path) -> None:
    for suite in CLANG_SUITES:
        with Archive(suite, ARCH).open() as apt:
            if apt.version(f"clang-{version}"):
                say(f"unpacking clang {version} of {suite}")
                apt.unpack([f"clang-{version}"], folder)
                return
    raise Failure(f"clang-{version} is neither on PATH nor in Debian; choose another version")


def find_clang(version: str) -> Clang:
    """The one on PATH, or else Debian's, unpacked in the cache."""
    version = version.removeprefix("clang-")
    if not re.fullmatch("[1-9][0-9]", version):
        raise Failure(f"no compiler is named clang-{version}; give a version, such as 19")
    if shutil.which(f"clang-{version}"):
        return Clang(version, (f"clang-{version}",))
    root = cached(f"clang/{version}", version, lambda folder: unpack_clang(version, folder))
    home = f"usr/lib/llvm-{version}"
    loader, option, libraries, program = foreign_program(root, f"{home}/bin/clang")
    headers = next(root.glob(f"{home}/lib/clang/*/include")).parent
    # Started through the loader, clang cannot work out where it is installed.
    places = ("-no-canonical-prefixes", f"-resource-dir={headers}")
    return Clang(version, (loader, option, f"{libraries}:{root / home}/lib", program, *places))
