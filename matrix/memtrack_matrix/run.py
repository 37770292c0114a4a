"""matrix/run: prepares each cell, runs the suite or a command in it, and gives it a verdict."""

import datetime
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from . import cells, containers, kernels, payload, request, results, userlands, vm
from .cells import Cell
from .host import ARCH, REPO, WORK, Failure, as_root, attempt, output_of, read_text, require, say
from .processes import Watched
from .request import Request
from .verdicts import Red, failing_as

# Lines of tests that passed, or that need a feature which the tracker lacks, go only to the log.
ROUTINE_LINE = re.compile("PASS |SKIP .*: not offered: ")
# What we write in a cell's folder. The user's tests may use the same names.
HOSTS_FILES = ("cell.json", "cases.tsv", "kernel.log", "output.log")


class CellRun:
    def __init__(self, cell: Cell, asked: Request, scratch: Path) -> None:
        self.cell, self.asked, self.scratch = cell, asked, scratch
        self.results, self.payload = asked.output / cell.name, scratch / "payload"
        if asked.shell:
            self.results /= "shell"  # beside the results that the user may have come to explain
        self.accelerator = ""

    def show(self, line: str) -> None:
        with (self.results / "output.log").open("a") as log:
            log.write(line)
        if self.asked.command or not ROUTINE_LINE.match(line):
            print(line, end="", flush=True)

    def write_job(self, options: list[str]) -> None:
        if not self.asked.tracker:
            rules = results.expectations("xfail", self.cell.name)
            options += [f"--xfail={glob} {reason}" for glob, reason in rules]
        payload.write_job(self.asked, options, self.payload)

    def building(self) -> AbstractContextManager[None]:
        if not self.asked.with_memtrack:
            return failing_as("unavailable", "the shared files could not be copied")
        say(f"{self.cell.name}: building")
        return failing_as("build-failure", "memtrack or the fixtures did not build")

    def make_machine(self) -> vm.Machine:
        cell, asked = self.cell, self.asked
        with failing_as("unavailable", "a tool is missing"):
            vm.require_tools(cell.arch, "verify")
            if asked.with_memtrack:
                tools = "verify" if cell.arch == ARCH else "test-matrix"
                require(tools, f"{cell.arch}-linux-gnu-gcc")
        with failing_as("unavailable", "the kernel could not be had"):
            kernel = kernels.prepare(cell, self.scratch)
        with failing_as("unavailable", "QEMU could not be had"):
            emulator = vm.find_emulator(cell.arch)
        with failing_as("unavailable", "the userland could not be had"):
            if asked.with_memtrack and not asked.guest_release:
                userland = userlands.for_suite(cell.arch, asked.guest_packages)
            else:
                release = asked.guest_release or userlands.SUITE_RELEASE
                userland = userlands.for_commands(cell.arch, release, asked.guest_packages)
        # Two CPUs at least, so that threads really race.
        return vm.Machine(cell, kernel, userland, emulator, cpus=4 if vm.CPUS >= 4 else 2)

    def in_vm(self) -> None:
        cell, asked, machine = self.cell, self.asked, self.make_machine()
        with self.building():
            payload.add_programs(asked, cell.arch, machine.userland, self.payload)
            options = [] if asked.command else payload.add_bundle(asked, cell.arch, self.payload)
            # One more job than CPUs, because tests often wait for probes to close.
            self.write_job([*options, f"--jobs={machine.cpus + 1}"])
        count = 1 if asked.is_narrowed() else cell.guests
        if count > vm.CPUS:
            machine.cpus = 1  # or a guest's CPUs would spin, waiting for each other
        shards = [[f"shard={number + 1}/{count}"] * (count > 1) for number in range(count)]
        with failing_as("boot-failure", "QEMU could not be started"):
            machine.choose_accelerator(self.scratch)
            self.accelerator = machine.accelerator
            say(f"{cell.name}: running under {self.accelerator}")
            if asked.shell:
                say("`exit` ends the VM; if it hangs, press Ctrl-] and then x")
            show = None if asked.shell else self.show
            guests = vm.boot(machine, self.payload, self.scratch, asked.deadline, show, shards)
        self.gather(guests)
        for guest in guests:
            guest.check(cell, asked.deadline)

    def gather(self, guests: list[vm.Guest]) -> None:
        """Keeps every guest's JUnit files, and the other files of the first one that failed."""
        (self.results / "kernel.log").write_text("".join(guest.kernel_log for guest in guests))
        for number, guest in enumerate(guests, 1):
            for path in guest.results.glob("junit*.xml"):
                shutil.move(path, self.results / f"{path.stem}{f'-{number}' * (number > 1)}.xml")
        failed = [guest for guest in guests if read_text(guest.results / "status") != "0"]
        kept = (failed or guests)[0].results
        for path in (path for name in HOSTS_FILES for path in kept.glob(name)):
            path.rename(path.with_name(f"guest-{path.name}"))
        output_of("cp", "-r", f"{kept}/.", self.results)

    def run_inside(self, image: str) -> None:
        """memtrack in the container: in its own pid namespace, and on overlayfs."""
        name, compiled = (
            f"memtrack-{self.cell.name}-{os.getpid()}",
            WORK / "fixtures" / self.cell.name,
        )
        compiled.mkdir(parents=True, exist_ok=True)
        options = ["--rm", "--init", f"--name={name}", "--network=none"]
        options += [*containers.LIMITS, *containers.PRIVILEGES]
        options += ["-e", "PATH=/payload/bin:/usr/sbin:/usr/bin:/sbin:/bin"]
        folders = {"payload": self.payload, "results": self.results, "compiled": compiled}
        options += [f"--volume={folder}:/{inside}" for inside, folder in folders.items()]
        try:
            command = containers.command("run", *options, image, "sh", "/payload/job")
            status = Watched(command, self.show).wait(self.asked.deadline)
        finally:
            attempt(containers.command("rm", "-f", name))
            owner = f"{os.getuid()}:{os.getgid()}"
            output_of(*as_root("chown", "-R", owner, self.results, self.payload))
        if status is None:
            raise Red("timeout", f"still running after {self.asked.deadline} s")
        if not (self.results / "kernel").exists():
            raise Red("boot-failure", "the container did not start; see output.log")

    def run_outside(self, image: str) -> None:
        """memtrack on the host, recording a process in the container."""
        scripts = REPO / "matrix/container"
        start = [*containers.engine(), "run", "--rm", "--network=none", *containers.LIMITS]
        for way in ("attach", "launch"):
            check = as_root(scripts / "check", self.results, f"host-{way}", "timeout", "120")
            test = [str(scripts / "from-host"), way, str(self.payload), image, *start]
            subprocess.run([*check, *test], check=True)

    def in_container(self) -> None:
        with failing_as("unavailable", "the image could not be had"):
            image = containers.userland_image(self.cell.archive, self.asked.guest_packages)
        with self.building():
            payload.add_programs(self.asked, ARCH, None, self.payload)
            self.write_job(
                [] if self.asked.command else payload.add_sources(self.asked, self.payload)
            )
        say(f"{self.cell.name}: running")
        with failing_as("boot-failure", "the container did not start"):
            self.run_inside(image)
            if (self.payload / "visitor").exists():
                self.run_outside(image)

    def judge(self) -> None:
        if not self.asked.command:
            results.tabulate_junit(self.results)
        if (self.results / "verifier.status").exists():
            results.judge_verifier(self.results, results.read_budget(self.asked.budget))
        status = read_text(self.results / "status")
        if not status:
            raise Red("crash", "the job did not finish; see output.log")
        if not self.asked.command:
            results.judge_cases(self.results, self.cell.name)
        elif not self.asked.shell:
            results.judge_own_tests(self.results)
        if status != "0":
            raise Red("test-failure", f"exit status {status}; see output.log")

    def conclude(self) -> dict[str, object]:
        """Writes cell.json, however the cell ends, and returns what it holds."""
        started, verdict, detail = time.monotonic(), "crash", "matrix/run itself failed"
        shutil.rmtree(self.results, ignore_errors=True)
        self.results.mkdir(parents=True)
        try:
            (self.in_vm if self.cell.kind == "vm" else self.in_container)()
            self.judge()
            verdict, detail = "passed", ""
        except Red as red:
            verdict, detail = red.verdict, red.detail
        except KeyboardInterrupt:
            verdict, detail = "interrupted", "it was stopped"
        finally:
            facts: dict[str, object] = {
                "name": self.cell.name,
                "kind": self.cell.kind,
                "arch": self.cell.arch,
                "verdict": verdict,
                "detail": detail,
                "scope": self.asked.scope(),
                "tracker": self.asked.tracker.stem if self.asked.tracker else "memtrack",
                "command": self.asked.command or "",
                "accelerator": self.accelerator,
                "date": f"{datetime.datetime.now(datetime.timezone.utc):%F}",
                "seconds": round(time.monotonic() - started),
                "kernel": read_text(self.results / "kernel"),
                "libc": read_text(self.results / "libc"),
            }
            (self.results / "cell.json").write_text(json.dumps(facts, indent=2) + "\n")
        return facts


def choose_cells(names: list[str], known: dict[str, Cell], asked: Request) -> list[Cell]:
    chosen = cells.choose(names or [f"6.1-{ARCH}"] * bool(asked.kernel_files), known)
    if not chosen:
        raise Failure(f"name a cell; choose from: {' '.join(known)} all")
    if asked.shell and (len(chosen) > 1 or chosen[0].kind != "vm"):
        raise Failure("--shell goes with one VM cell")
    if asked.guest_release and any(cell.kind != "vm" for cell in chosen):
        raise Failure("--guest-release is for VM cells; a container has a release of its own")
    if not asked.kernel_files:
        return chosen
    if len(chosen) > 1 or chosen[0].kind != "vm":
        raise Failure("--kernel goes with one VM cell, which gives the architecture")
    name, files = f"custom-{chosen[0].arch}", tuple(asked.kernel_files)
    return [replace(chosen[0], name=name, shows="", files=files)]


def check_choice(asked: Request) -> None:
    """Has the harness refuse a misspelt suite, fixture or adapter before any cell starts."""
    results.read_budget(asked.budget)
    if asked.command or not (asked.tracker or asked.is_narrowed()):
        return
    try:
        done = attempt([*payload.harness(asked), "--list"])
    except Failure:
        return  # each cell will report that memtrack does not build
    if done.returncode:
        raise Failure(done.stderr.strip().removeprefix("memtrack-conform: error: "))


def main() -> int:
    options = request.make_parser().parse("--conform", "--exec")
    known = cells.load(options.cells)
    if options.list:
        print(*known, sep="\n")
        return 0
    asked = request.from_options(options)
    chosen = choose_cells(options.cell, known, asked)
    WORK.mkdir(parents=True, exist_ok=True)
    check_choice(asked)

    summary, passed = [], 0
    for cell in chosen:
        with tempfile.TemporaryDirectory(prefix="scratch.", dir=WORK) as scratch:
            facts = CellRun(cell, asked, Path(scratch)).conclude()
        summary.append("{name}: {verdict} in {seconds} s: {detail}".format(**facts).rstrip(": "))
        passed += facts["verdict"] == "passed"
        if facts["verdict"] == "interrupted":
            break
        if len(chosen) > 1:
            say(summary[-1])
    print(*summary, sep="\n", flush=True)
    say(f"results are in {asked.output}")
    return int(passed < len(chosen))
