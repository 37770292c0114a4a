"""Checks that several kernels accept BPF programs and have their hooks.

A FILE is a BPF object, or a C source that is built with several versions of clang. With none, the
files of the --config are checked. Exits 0 when every wanted program is accepted or is no worse
than in the baseline, 1 when one is not, and 2 on bad input. docs/reference/verify.md has the rest.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from . import (
    cells,
    compile_flags,
    compilers,
    help_texts,
    subjects,
    verify_advice,
    verify_baseline,
    verify_cell,
    verify_junit,
    verify_kernels,
    verify_report,
    verify_values,
    vm,
)
from .command_line import Parser, existing_path, seconds, word_list
from .host import ARCH, INSTALLED, REPO, Failure, say
from .processes import Watched
from .subjects import Build, Input, Subject
from .verify_baseline import Key
from .verify_config import Config, level_name
from .verify_kernels import DEFAULT_CELLS, Kernel
from .verify_rows import Row

OWN_CONFIG = REPO / "matrix/own-programs.toml"
OUTPUTS = ("json", "markdown", "junit")
MANY_BUILDS = 20


def percentage(text: str) -> float:
    number = float(text.removesuffix("%"))
    if not 0 <= number < float("inf"):
        raise ValueError(text)
    return number


def job_count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("it takes a whole number, from 1 up")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = Parser("verify", __doc__, help_texts.VERIFY)
    add, repeatable = parser.add_argument, parser.repeatable
    add("files", nargs="*", metavar="FILE", type=existing_path, action="extend", default=[])
    add("--config", metavar="FILE", type=existing_path, help="the project's settings, in TOML")
    repeatable("--cell", "CELL", f"a VM cell, or all ({', '.join(DEFAULT_CELLS)})", word_list)
    repeatable("--kernel", "PATH", "your own kernel: packages, a tree or an image", existing_path)
    repeatable("--cells", "FILE", "more cells, written as in matrix/cells.txt", existing_path)
    repeatable("--clang", "N,...", "versions of clang (those that are installed)", word_list)
    repeatable("--mcpu", "vN,...", "instruction sets (each compiler's default)", word_list)
    repeatable("--cflag", "WORD", "pass this word to clang, as in --cflag -Iinclude")
    repeatable("--set", "NAME=VALUE", "set a global variable, in each object that has it")
    add("--baseline", metavar="FILE", type=existing_path, help="the --json of an earlier run")
    add("--tolerance", metavar="PERCENT", type=percentage, default=0, help="over the baseline (0)")
    add("--format", choices=["text", "markdown", "json"], default="text", help="for stdout")
    add("--json", metavar="FILE", type=Path, help="also write the rows as JSON")
    add("--markdown", metavar="FILE", type=Path, help="also write the grid as Markdown")
    add("--junit", metavar="FILE", type=Path, help="also write the rows as JUnit XML")
    add("--timeout", metavar="SECONDS", type=seconds, help="for each cell (900, and 10 a program)")
    add("--jobs", metavar="N", type=job_count, default=vm.CPUS, help="VMs or compilers at once")
    return parser.parse("--cflag")


def choose_config(options: argparse.Namespace) -> Config:
    if options.config or options.files:
        return Config(options.config)
    if INSTALLED:
        raise Failure("name a BPF object or source, or a --config; see --help")
    return Config(OWN_CONFIG)


def choose_inputs(options: argparse.Namespace, config: Config) -> list[Input]:
    values = verify_values.parse(options.set)
    flags = [compile_flags.require_one_word(flag) for flag in options.cflag]

    def input_of(name: str, path: Path, command: int = 0) -> Input:
        settings = config.settings_of(path, command)
        settings.flags += flags
        settings.values |= values
        return Input(name, path, config.name_of(path), settings)

    def each_way(name: str, path: Path) -> Iterator[Input]:
        """One for each command that the build has for it, or for what is linked with it."""
        linked = config.settings_of(path).link
        for command in range(max(map(config.count_commands, [path, *linked]))):
            whole = input_of(name + f" (command {command + 1})" * bool(command), path, command)
            whole.linked = [input_of(config.name_of(part), part, command) for part in linked]
            yield whole

    named: dict[str, Path] = {os.path.normpath(path): path for path in options.files}
    named = named or {config.name_of(path): path for path in config.files()}
    if not named:
        raise Failure(f"{config.path} names no file; add an [[object]] with a file")
    inputs = {name: list(each_way(name, path)) for name, path in named.items()}
    absorbed: set[Path] = set()
    # A file that is linked into another is not checked by itself.
    for name in sorted(named, key=lambda name: not inputs[name][0].linked):
        if named[name].resolve() in absorbed:
            del inputs[name]
        else:
            absorbed.update(part.path.resolve() for part in inputs[name][0].linked)
    return [each for ways in inputs.values() for each in ways]


def choose_subjects(options: argparse.Namespace, config: Config) -> list[Subject]:
    inputs = choose_inputs(options, config)
    if not any(each.needs_compiler() for each in inputs):
        if options.clang or options.mcpu or options.cflag:
            raise Failure(
                "--clang, --mcpu and --cflag need a C source; an object is loaded as it is"
            )
        return subjects.combine(inputs, [], [])
    versions = options.clang or config.clangs or compilers.installed_versions() or ["19"]
    clangs = list(dict.fromkeys(map(compilers.find_clang, versions)))
    return subjects.combine(inputs, clangs, [level_name(level) for level in options.mcpu])


def check_outputs(options: argparse.Namespace, chosen: Sequence[Subject]) -> None:
    inputs = [part.path for each in chosen for part in (each.origin, *each.origin.linked)]
    inputs += filter(None, [options.config, *options.kernel])
    for path in (getattr(options, kind) for kind in OUTPUTS if getattr(options, kind)):
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise Failure(f"cannot write {path}; choose another path")
        if path.exists() and any(path.samefile(file) for file in inputs):
            raise Failure(f"{path} is one of the files to check; write the results elsewhere")


def build_all(
    chosen: Sequence[Subject], kernels: Sequence[Kernel], pool: Executor
) -> list[list[Build]]:
    """For each kernel, each subject's build. Most are shared by an architecture's kernels."""
    if len(chosen) > MANY_BUILDS:
        say(f"preparing {len(chosen)} objects")
    shared = [
        each for each in chosen if not (each.clang and each.origin.settings.takes_cell_header)
    ]
    newest = {
        arch: dict(zip(shared, pool.map(subjects.build, shared, [arch] * len(shared))))
        for arch in dict.fromkeys(kernel.cell.arch for kernel in kernels)
    }

    def builds_for(kernel: Kernel) -> list[Build]:
        common = newest[kernel.cell.arch]
        return [verify_cell.build_for(kernel, each, common.get(each)) for each in chosen]

    return list(pool.map(builds_for, kernels))


def check_builds(builds: Sequence[Build], options: argparse.Namespace, config: Config) -> None:
    """Refuses names that mean nothing, and a run in which there is nothing to go on with."""
    if all(build.problem and build.cause == "file" for build in builds):
        raise Failure("; ".join({each.subject.origin: each.problem for each in builds}.values()))
    config.check_names([(build.subject.origin.path, build.found) for build in builds])
    for name in map(verify_values.variable_of, verify_values.parse(options.set)):
        if all(build.found and name not in build.found.variables for build in builds):
            raise Failure(f"no file has a global variable named {name}; check --set")


def verify(options: argparse.Namespace, scratch: Path, pool: Executor) -> list[Row]:
    config = choose_config(options)
    cell_names = options.cell or ([] if options.kernel else config.cells or DEFAULT_CELLS)
    kernels = verify_kernels.of_cells(cell_names, options.cells, scratch)
    chosen = choose_subjects(options, config)
    check_outputs(options, chosen)
    kernels += verify_kernels.of_files(options.kernel, scratch)
    machines = [name for name, cell in cells.load(options.cells).items() if cell.kind == "vm"]
    config.check_cells(list(dict.fromkeys([*machines, *(each.cell.name for each in kernels)])))
    keys = (
        Key(each.origin.name, kernel.cell.name, each.clang_version, each.mcpu)
        for each in chosen
        for kernel in kernels
    )
    baseline = verify_baseline.read(options.baseline, keys) if options.baseline else {}

    loaders = {kernel.cell.arch: scratch / kernel.cell.arch / "loader" for kernel in kernels}
    for arch, loader in loaders.items():
        vm.require_tools(arch, "verify" if arch == ARCH else "test-matrix")
        loader.parent.mkdir()
        compilers.build_loader(arch, loader.parent)
    builds = build_all(chosen, kernels, pool)
    every_build = [build for of_kernel in builds for build in of_kernel]
    check_builds(every_build, options, config)

    def verify_on(number: int) -> list[Row]:
        folder = scratch / f"cell-{number}"
        return verify_cell.verify_on(
            kernels[number], builds[number], loaders, folder, options.timeout
        )

    order = {each.origin.name: number for number, each in enumerate(chosen)}
    rows = [
        row
        for of_kernel in pool.map(verify_on, range(len(kernels)))
        for row in sorted(of_kernel, key=lambda row: order[row.object])
    ]
    verify_advice.advise(rows, every_build, {each.cell.name: each.cell.arch for each in kernels})
    for row in rows:
        verify_baseline.compare(row, baseline, options.tolerance)
    if gone := verify_baseline.vanished(rows, baseline):
        say(f"these are in the baseline, and are gone: {', '.join(gone)}")
    return rows


def main() -> int:
    options = parse_options()
    with (
        tempfile.TemporaryDirectory(prefix="verify-") as name,
        ThreadPoolExecutor(options.jobs) as pool,
    ):
        try:
            rows = verify(options, Path(name), pool)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            Watched.stop_all()

    outputs = {
        "text": verify_report.text(rows, bool(options.baseline)),
        "markdown": verify_report.markdown(rows, bool(options.baseline)),
        "json": json.dumps([asdict(row) for row in rows], indent=2) + "\n",
        "junit": verify_junit.junit(rows),
    }
    # A file's name need not be UTF-8.
    encoded = {kind: text.encode(errors="backslashreplace") for kind, text in outputs.items()}
    sys.stdout.buffer.write(encoded[options.format])
    sys.stdout.flush()
    for kind in OUTPUTS:
        if path := getattr(options, kind):
            path.write_bytes(encoded[kind])
    return int(any(row.fails_the_run() for row in rows))
