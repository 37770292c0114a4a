"""Checks that several kernels accept BPF programs, built with several versions of clang.

A FILE is a BPF object or a C source. With none, memtrack's own programs are checked.
Exits 0 when every program is accepted and within the baseline, 1 when one is not, and 2 on bad
input. docs/verify.md has the rest.
"""

import argparse
import json
import os
import shlex
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from . import bpf_objects, cells, compilers, kernels, subjects, verify_report, verify_rows, vm
from .cells import Cell
from .command_line import Parser, existing_path, seconds, word_list
from .host import ARCH, Failure, read_text, say
from .processes import Watched
from .subjects import Input, Subject
from .verdicts import Red, failing_as
from .verify_rows import Key, Row

DEFAULT_CELLS = [f"{kernel}-{ARCH}" for kernel in ("5.10", "6.1", "6.12", "7.x")]
OWN_CLANGS = ["14", "19", "22"]


def percentage(text: str) -> float:
    number = float(text.removesuffix("%"))
    if not 0 <= number < float("inf"):
        raise ValueError(text)
    return number


def parse_options() -> argparse.Namespace:
    parser = Parser("verify", __doc__)
    add, repeatable = parser.add_argument, parser.repeatable
    add("files", nargs="*", metavar="FILE", type=existing_path, action="extend", default=[])
    repeatable("--cell", "CELL", f"a VM cell, or all ({', '.join(DEFAULT_CELLS)})", word_list)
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
    add("--timeout", metavar="SECONDS", type=seconds, default=900, help="for each cell (900)")
    return parser.parse("--cflag")


def choose_cells(options: argparse.Namespace) -> list[Cell]:
    known = cells.load(options.cells)
    for name in options.cell:
        if name in known and known[name].kind != "vm":
            raise Failure(f"{name} is a container, with no kernel of its own; choose a VM cell")
    machines = {name: cell for name, cell in known.items() if cell.kind == "vm"}
    return cells.choose(options.cell or DEFAULT_CELLS, machines)


def choose_subjects(options: argparse.Namespace) -> tuple[list[Subject], dict[str, str]]:
    """Returns what to load, and the variables to set."""
    values = subjects.parse_assignments(options.set)
    names = dict.fromkeys(os.path.normpath(path) for path in options.files)
    inputs, versions = [Input(name, Path(name)) for name in names], options.clang
    if not inputs:
        inputs, own_settings = subjects.own_programs()
        versions, values = versions or OWN_CLANGS, subjects.parse_assignments(own_settings) | values
    for each in inputs:
        each.flags = [*each.flags, *options.cflag]
        if not each.is_source():
            bpf_objects.check(each.path, each.name)
    if not any(each.is_source() for each in inputs):
        if options.clang or options.mcpu or options.cflag:
            raise Failure(
                "--clang, --mcpu and --cflag need a C source; an object is loaded as it is"
            )
        return subjects.combine(inputs, [], []), values
    versions = versions or compilers.installed_versions() or ["19"]
    clangs = list(dict.fromkeys(map(compilers.find_clang, versions)))
    levels = [f"v{level}" if level.isdecimal() else level for level in options.mcpu]
    return subjects.combine(inputs, clangs, levels), values


def check_files(options: argparse.Namespace, keys: set[Key]) -> dict[Key, dict[str, int]]:
    """Refuses unwritable outputs, and a baseline of other things. Returns the baseline."""
    for path in (path for path in (options.json, options.markdown) if path):
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise Failure(f"cannot write {path}; choose another path")
        if path.exists() and any(path.samefile(file) for file in options.files):
            raise Failure(f"{path} is one of the files to check; write the results elsewhere")
    baseline = verify_rows.read_baseline(options.baseline) if options.baseline else {}
    if options.baseline and not keys & {(key[0], *key[2:]) for key in baseline}:
        raise Failure(
            f"{options.baseline} has no accepted program of these files, cells and compilers"
        )
    return baseline


def make_payload(chosen: list[Subject], values: dict[str, str], arch: str, folder: Path) -> None:
    folder.mkdir()
    variables = subjects.build(chosen, arch, folder, vm.CPUS)
    for name in map(subjects.variable_of, values):
        if not any(name in names for names in variables):
            raise Failure(f"no file has a global variable named {name}; check --set")
    compilers.build_loader(arch, folder)
    lines = [
        "uname -r >/results/kernel",
        # libbpf reads the values of __kconfig variables from there.
        'mkdir -p /boot && cp /payload/config "/boot/config-$(uname -r)" 2>/dev/null',
    ]
    for number, names in enumerate(variables):
        own = [f"{to}={value}" for to, value in values.items() if subjects.variable_of(to) in names]
        run = f"/payload/loader /payload/{number}.o {shlex.join(own)} >/results/{number}.jsonl"
        lines.append(f"{run}; echo $? >/results/{number}.status")
    (folder / "job").write_text("\n".join(lines) + "\n")


def boot(cell: Cell, payload: Path, scratch: Path, deadline: int) -> Path:
    """Returns the folder of the guest's results."""
    with failing_as("unavailable", "the kernel or QEMU could not be had"):
        kernel, emulator = kernels.download(cell), vm.find_emulator(cell.arch)
    machine = vm.Machine(cell, kernel, compilers.loader_userland(cell.arch), emulator, cpus=1)
    shutil.copytree(payload, scratch / "payload")
    if (kernel / "config").exists():
        shutil.copy(kernel / "config", scratch / "payload")
    with failing_as("boot-failure", "QEMU could not be started"):
        machine.choose_accelerator(scratch)
        say(f"booting {cell.name}")
        (guest,) = vm.boot(
            machine, scratch / "payload", scratch, deadline, lambda x: say(x.rstrip())
        )
    guest.check(cell, deadline)
    return guest.results


def verify_on(cell: Cell, chosen: list[Subject], scratch: Path, deadline: int) -> list[Row]:
    def failed(subject: Subject, message: str) -> Row:
        names = subject.origin.name, "", cell.name, subject.clang_version, subject.mcpu
        return Row(*names, "not-loaded", message=message)

    try:
        results = boot(cell, scratch / cell.arch, scratch / "cells" / cell.name, deadline)
    except Red as red:
        return [failed(subject, str(red).partition("; see ")[0]) for subject in chosen]
    kernel, helpers, rows = read_text(results / "kernel"), compilers.helper_names(cell.arch), []
    for number, subject in enumerate(chosen):
        status = read_text(results / f"{number}.status")
        if status != "0":
            rows.append(failed(subject, f"the loader ended with status {status}"))
            continue
        for line in read_text(results / f"{number}.jsonl").split("\n"):
            row = verify_rows.from_loader(json.loads(line), subject, cell.name, kernel, helpers)
            if subject.origin.is_meant_for(row.program, kernel):
                rows.append(row)
    return rows


def main() -> int:
    options = parse_options()
    machines = choose_cells(options)
    chosen, values = choose_subjects(options)
    keys: set[Key] = {
        (each.origin.name, cell.name, each.clang_version, each.mcpu)
        for each in chosen
        for cell in machines
    }
    baseline = check_files(options, keys)

    with tempfile.TemporaryDirectory(prefix="verify-") as name, ThreadPoolExecutor(vm.CPUS) as pool:
        scratch = Path(name)
        for arch in dict.fromkeys(cell.arch for cell in machines):
            vm.require_tools(arch, "verify" if arch == ARCH else "test-matrix")
            make_payload(chosen, values, arch, scratch / arch)
        runs = [pool.submit(verify_on, cell, chosen, scratch, options.timeout) for cell in machines]
        try:
            rows = [row for run in runs for row in run.result()]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            Watched.stop_all()

    for row in rows:
        verify_rows.compare(row, baseline, options.tolerance)
    outputs = {
        "text": verify_report.text(rows, bool(baseline)),
        "markdown": verify_report.markdown(rows, bool(baseline)),
        "json": json.dumps([asdict(row) for row in rows], indent=2) + "\n",
    }
    sys.stdout.write(outputs[options.format])
    sys.stdout.flush()
    for path, kind in ((options.json, "json"), (options.markdown, "markdown")):
        if path:
            path.write_text(outputs[kind])
    return int(not rows or not all(row.is_good() for row in rows))
