"""The command line of matrix/run."""

import argparse
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from . import bpf_objects, help_texts, userlands
from .command_line import Parser, existing_path, seconds, word_list
from .host import INSTALLED, REPO, RESULTS, Failure, attempt

ADAPTERS = REPO / ("adapters" if INSTALLED else "tests/adapters")
NAMES_MEMTRACK = re.compile(r"(?<![\w./-])(/payload/bin/)?memtrack(-conform)?(?![\w./-])")
SHELL = "cd /payload/files 2>/dev/null; PS1='\\h:\\w# ' exec bash --norc -i"
DESCRIPTION = """Runs the conformance suite, your own tests or a shell in VMs and containers.

`all` names every cell but the untried ones.
Exits 0 when every cell passed, and 1 otherwise. docs/reference/matrix.md has the rest."""


def is_source_file(word: str) -> bool:
    return "." in Path(word).name and os.path.exists(word)


@dataclass
class Request:
    """What each cell is to run."""

    quick: bool
    filters: list[str]  # the harness's options that narrow the suite
    fixtures: list[str]  # names, globs or source files
    conform: list[str]
    engine: Optional[str]
    tracker: Optional[Path]
    guest_packages: list[str]
    command: Optional[str]
    shell: bool  # the command is a shell, on our terminal
    with_memtrack: bool
    guest_release: Optional[str]
    kernel_files: list[Path]
    share: Optional[Path]
    bpf_object: Optional[Path]
    budget: Path
    deadline: Optional[int]
    output: Path

    def choice(self) -> list[str]:
        return self.filters + ["--quick"] * self.quick

    def own_fixtures(self) -> list[Path]:
        return [Path(word).resolve() for word in self.fixtures if is_source_file(word)]

    def fixture_names(self) -> list[str]:
        """As the guest knows them. A source file's suite is named after its folder."""
        own = [f"{path.parent.name}/{path.stem}" for path in self.own_fixtures()]
        return own + [word for word in self.fixtures if not is_source_file(word)]

    def is_narrowed(self) -> bool:
        return bool(self.filters or self.fixtures or self.command)

    def scope(self) -> str:
        if self.is_narrowed() or self.conform or self.engine or self.tracker:
            return "partial"
        return "quick" if self.quick else "full"


def make_parser() -> Parser:
    parser = Parser("run", DESCRIPTION, help_texts.RUN)
    add, repeatable = parser.add_argument, parser.repeatable
    add("cell", nargs="*", metavar="CELL", action="extend", default=[])
    add("--list", action="store_true", help="print the cells' names")
    repeatable("--cells", "FILE", "more cells, written as in matrix/cells.txt", existing_path)
    add("--quick", action="store_true", help="a subset of the fixtures that covers every suite")
    repeatable("--suite", "S", "only this suite")
    repeatable("--allocator", "A", "only this allocator")
    repeatable("--fixture", "F", "only this fixture: a name, or a source file of your own")
    add("--shard", metavar="I/N", help="every Nth test, from the Ith")
    add("--engine", choices=["bpf", "preload", "auto"], help="only this engine (default: each)")
    repeatable("--conform", "WORD", "pass this word to memtrack-conform")
    add("--tracker", metavar="ADAPTER", help="test this tracker in place of memtrack")
    repeatable("--guest-packages", "LIST", "more Debian packages: a,b or a file", word_list)
    text = "boot this kernel: its .deb or .rpm files, its build tree, or its image and modules"
    repeatable("--kernel", "PATH", text, existing_path)
    add("--exec", metavar="COMMAND", help="run this with bash, in place of the suite")
    add("--shell", action="store_true", help="open a terminal in the VM, in place of the suite")
    add("--with-memtrack", action="store_true", help="give --exec or --shell a memtrack")
    add("--guest-release", metavar="SUITE", help="the Debian of --exec or --shell (bookworm)")
    add("--share", metavar="FOLDER", type=existing_path, help="copy it to /payload/files")
    add("--bpf-object", metavar="FILE", type=existing_path, help="load it in place of memtrack's")
    add("--budget", metavar="FILE", type=existing_path, help="in place of verifier-budget.txt")
    add("--timeout", metavar="SECONDS", type=seconds, help="for each cell (3600; --quick: 900)")
    add("--output", metavar="FOLDER", type=Path, help=f"for the results ({RESULTS})")
    return parser


def find_adapter(name: str) -> Path:
    path = Path(name) if "/" in name else ADAPTERS / f"{name}.py"
    if not path.is_file() or not os.access(path, os.X_OK):
        raise Failure(f"no tracker is named '{name}'; give the path of an executable adapter")
    return path.resolve()


def guest_packages(words: list[str], adapter: Optional[Path]) -> list[str]:
    packages = []
    for word in words:
        is_list = Path(word).is_file() and not (adapter and Path(word).samefile(adapter))
        packages += userlands.listed(Path(word)) if is_list else [word]
    if adapter:
        wanted = re.search("^packages:(.*)", attempt([adapter, "describe"]).stdout, re.MULTILINE)
        packages += wanted[1].split() if wanted else []
    for name in packages:
        if not re.fullmatch("[a-z0-9][a-z0-9+.|-]+", name):
            raise Failure(f"'{name}' is neither a package's name nor a file that lists some")
    return packages


def check_command(options: argparse.Namespace) -> None:
    if options.exec is None and not options.shell:
        if options.guest_release:
            raise Failure("--guest-release goes with --exec or --shell; the suite needs Debian 12")
        return
    if options.exec is not None and not options.exec.strip():
        raise Failure("--exec needs a command")
    if options.shell and (options.exec or options.bpf_object or options.budget):
        raise Failure("--shell does not go with --exec, --bpf-object or --budget")
    if options.shell and not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Failure("--shell needs a terminal; a script can use --exec")
    if not re.fullmatch("[a-z]+", options.guest_release or "default"):
        raise Failure("--guest-release takes the name of a Debian release, such as trixie")


def wants_memtrack(options: argparse.Namespace, command: Optional[str]) -> bool:
    asked = options.with_memtrack or options.bpf_object or options.budget
    return bool(asked or not command or NAMES_MEMTRACK.search(command))


def from_options(options: argparse.Namespace) -> Request:
    check_command(options)
    command = SHELL if options.shell else options.exec
    tracker = None if options.tracker in (None, "memtrack") else find_adapter(options.tracker)
    if tracker and (options.engine or options.bpf_object or command):
        raise Failure("--tracker does not go with --engine, --bpf-object, --exec or --shell")
    if options.bpf_object:
        bpf_objects.check(options.bpf_object, str(options.bpf_object))
    filters = [f"--suite={suite}" for suite in options.suite]
    filters += [f"--allocator={allocator}" for allocator in options.allocator]
    filters += [f"--shard={options.shard}"] if options.shard else []
    return Request(
        quick=options.quick,
        filters=filters,
        fixtures=options.fixture,
        conform=options.conform,
        engine=options.engine,
        tracker=tracker,
        guest_packages=guest_packages(options.guest_packages, tracker),
        command=command,
        shell=options.shell,
        with_memtrack=wants_memtrack(options, command),
        guest_release=options.guest_release,
        kernel_files=options.kernel,
        share=options.share,
        bpf_object=options.bpf_object,
        budget=options.budget or REPO / "matrix/verifier-budget.txt",
        deadline=options.timeout or (None if options.shell else 900 if options.quick else 3600),
        output=(options.output or RESULTS).resolve(),
    )
