"""What a cell of matrix/run is given: the static programs, fixtures, a tracker and the job.

The host compiles memtrack and the fixtures. For arm64 the guest's userland is the sysroot, so no
binfmt handler is needed, and fixtures get -mbranch-protection=standard. The largest run scaled
down. A container compiles the fixtures itself, against its own glibc and allocators.
"""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import Optional

from . import programs, userlands
from .host import ARCH, CACHE, REPO, WORK, Failure, Word, attempt, locked, output_of
from .request import ADAPTERS, Request


def harness(request: Request) -> list[Word]:
    """The host's harness, with the options that choose the tests."""
    tracker: list[Word] = ["--tracker", request.tracker] if request.tracker else []
    choice = [*request.choice(), *request.fixtures]
    return [programs.folder_for(ARCH) / "memtrack-conform", *tracker, *choice]


def extra_allocators(request: Request, arch: str) -> Path:
    """The folder of those that Debian does not ship. They are built only when a test needs them."""
    folder = CACHE / "allocators" / arch
    folder.mkdir(parents=True, exist_ok=True)
    listing = output_of(*harness(request), "--list-files")
    if re.search(r"lib(mimalloc|jemalloc_je|jemalloc_rjem)\.a", listing):
        prefix = [] if arch == ARCH else [f"{arch}-linux-gnu-"]
        output_of(REPO / "fixtures/build-allocators", folder, *prefix)
    return folder


def copy_share(source: Path, copy: Path, request: Request) -> None:
    """The folder may hold our own work and results, as `--share .` does. Sockets and pipes, such
    as a build server leaves, cannot be copied."""
    ours = {WORK, CACHE, request.output}

    def left_out(folder: str, names: list[str]) -> list[str]:
        paths = (Path(folder, name) for name in names)
        return [path.name for path in paths if path in ours or path.is_socket() or path.is_fifo()]

    if source.is_dir():
        shutil.copytree(source.resolve(), copy, symlinks=True, ignore=left_out)
    else:
        shutil.copy(source, copy)


def add_programs(request: Request, arch: str, userland: Optional[Path], payload: Path) -> None:
    payload.mkdir()
    if request.with_memtrack:
        programs.copy_to(payload, arch, userland)
    if request.tracker:
        # An adapter in Python may import the module that the installed ones share.
        shutil.copytree(ADAPTERS, payload / "tracker")
        shutil.copy(request.tracker, payload / "tracker")
    if request.bpf_object:
        shutil.copy(request.bpf_object, payload / "extra.bpf.o")
    if request.share:
        copy_share(request.share, payload / "files", request)


def cross_options(arch: str) -> list[Word]:
    root, rustc = userlands.for_suite(arch) / "root", WORK / f"rustc-{arch}"
    script = f'#!/bin/sh\nexec /usr/bin/rustc --sysroot {shlex.quote(f"{root}/usr")} "$@"\n'
    rustc.write_text(script)
    rustc.chmod(0o755)
    return [
        f"--cross-prefix={arch}-linux-gnu-",
        "--sysroot",
        root,
        "--musl",
        root,
        "--rustc",
        rustc,
    ]


def add_bundle(request: Request, arch: str, payload: Path) -> list[str]:
    """A VM runs what the host compiled. Returns the options with which the guest's harness does."""
    bundle = WORK / "fixtures" / arch
    options: list[Word] = ["--rustc=/usr/bin/rustc"]
    if arch != ARCH:
        options = cross_options(arch)
    if arch == "aarch64":
        # Signed return addresses. The instructions do nothing without pointer authentication.
        options.append("--cflag=-mbranch-protection=standard")
    options += ["--strict", "--lib-dir", extra_allocators(request, arch)]
    with locked(bundle):
        # The guest runs every fixture in the bundle, so those of earlier runs must go.
        shutil.rmtree(bundle / "fixtures", ignore_errors=True)
        done = attempt([*harness(request), "--compile", bundle, *options])
        if done.returncode:
            print(re.sub("(?m)^PASS .*\n", "", done.stdout) + done.stderr, file=sys.stderr)
            raise Failure("a fixture did not compile")
        shutil.copytree(bundle, payload / "bundle", symlinks=True, copy_function=os.link)
    return ["--bundle", "/payload/bundle", "--small", "--deadline", "600"]


def add_sources(request: Request, payload: Path) -> list[str]:
    """A container compiles with its own compilers, C library and allocators."""
    shutil.copytree(REPO / "fixtures", payload / "fixtures")
    for source in request.own_fixtures():
        suite = payload / "fixtures" / source.parent.name
        suite.mkdir(exist_ok=True)
        for path in [source, *source.parent.glob("*.h")]:
            shutil.copy(path, suite)
    if not request.tracker:
        shutil.copytree(REPO / "matrix/container", payload / "container")
        shutil.copytree(REPO / "tests/python", payload / "container/python")
    shutil.copytree(extra_allocators(request, ARCH), payload / "allocators")
    # For the static mimalloc, in a userland that has none of its own.
    shutil.copy("/usr/include/mimalloc.h", payload / "allocators")
    options = "--fixtures /payload/fixtures --cache /compiled --deadline 120"
    return f"{options} --lib-dir /payload/allocators --include-dir /payload/allocators".split()


def write_job(request: Request, harness_options: list[str], payload: Path) -> None:
    """Writes the settings that matrix/guest/job reads."""
    job = ["memtrack-conform", *harness_options, *request.conform, *request.choice()]
    job += request.fixture_names()
    settings = {"engines": request.engine or "bpf preload auto"}
    if request.tracker:
        settings = {"tracker": f"/payload/tracker/{request.tracker.name}"}
    if request.command:
        job, settings = ["/bin/bash", "-c", request.command], {}
    if request.shell:
        columns, lines = shutil.get_terminal_size()
        job = ["env", f"TERM={os.environ.get('TERM', 'dumb')}", *job]
        settings = {"terminal": f"rows {lines} columns {columns}"}
    if request.bpf_object:
        settings["object"] = "/payload/extra.bpf.o"
    assignments = [f"{name}={shlex.quote(value)}\n" for name, value in settings.items()]
    (payload / "settings").write_text(f"set -- {shlex.join(job)}\n{''.join(assignments)}")
    shutil.copy(REPO / "matrix/guest/job", payload)
