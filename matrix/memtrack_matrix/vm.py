"""Boots a kernel under QEMU, runs a payload, and returns what it wrote.

A payload is a folder with a shell script named `job`. The guest has it at /payload, and sends back
whatever the job leaves in /results. guest/supervise says what else the job can count on.

QEMU now and then hangs or crashes a guest whose kernel rewrites its own code, as it does when a
tracepoint is turned on or off. Versions before 8.1 do so more often, so a host with one of
those gets Debian 13's QEMU, unpacked in the cache. The guests also keep the two tracepoints that
every recording uses turned on.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from .archive import Archive
from .cells import Cell
from .disks import make_disk
from .host import ARCH, REPO, Word, cached, foreign_program, output_of, read_text, require, say
from .processes import Show, Watched
from .verdicts import Red

CPUS = len(os.sched_getaffinity(0))
# Closing a probe waits for RCU. A guest that the host starves must not report lock-ups. On arm64,
# mitigations=off leaves page table isolation on, which empties QEMU's TLB at each system call.
KERNEL_OPTIONS = (
    "panic=-1 oops=panic loglevel=6 printk.devkmsg=on mitigations=off rcupdate.rcu_expedited=1 "
    "rcupdate.rcu_cpu_stall_suppress=1 nowatchdog cryptomgr.notests no_timer_check tsc=reliable "
    "init_on_alloc=0 kpti=0"
)
BOOTED = "matrix: booted"  # guest/supervise logs it
BOOT_TRIES = 3
BOOT_SILENCE_SECONDS = 45  # a whole boot takes about 5 on an idle host
# Our terminal becomes the guest's /dev/hvc0. Ctrl-C goes to the guest, and Ctrl-] x ends QEMU.
TERMINAL = (
    "-chardev null,id=output -chardev stdio,id=terminal,mux=on,signal=off -echr 0x1d "
    "-device virtconsole,chardev=terminal,nr=0"
).split()
KERNEL_WARNING = re.compile(r"(WARNING: (CPU|.* at )|BUG: |Oops|general protection fault,).*")
TAINTED_BY_FAULT = 1 << 5 | 1 << 7 | 1 << 9  # a bad page, an oops, a warning


def require_tools(arch: str, package_list: str = "test-matrix") -> None:
    require(package_list, f"qemu-system-{arch}", "mke2fs", "cpio", "depmod")


def find_emulator(arch: str) -> list[Word]:
    """Before 8.1, QEMU can go on running its translation of code that another CPU has patched.
    The guest's kernel then hangs or panics, so Debian 13's QEMU is used instead."""
    name = f"qemu-system-{arch}"
    version = re.search(r"version (\d+)\.(\d+)", output_of(name, "--version"))
    if not version or (int(version[1]), int(version[2])) >= (8, 1):
        return [name]

    package = "qemu-system-x86" if arch == "x86_64" else "qemu-system-arm"

    def make(folder: Path) -> None:
        say("unpacking Debian 13's QEMU")
        with Archive("trixie", ARCH).open() as apt:
            apt.unpack([package], folder)

    root = cached(f"qemu/{package}", "trixie", make)
    modules = f"QEMU_MODULE_DIR={root}/usr/lib/{ARCH}-linux-gnu/qemu"
    firmware: list[Word] = ["-L", root / "usr/share/qemu", "-L", root / "usr/share/seabios"]
    return ["env", modules, *foreign_program(root, f"usr/bin/{name}"), *firmware]


@dataclass
class Machine:
    cell: Cell
    kernel: Path
    userland: Path
    emulator: list[Word]
    cpus: int
    accelerator: str = "tcg"

    def command(self, accelerator: str, *kernel_words: str) -> list[Word]:
        x86 = self.cell.arch == "x86_64"
        console = "console=ttyS0" if x86 else "console=ttyAMA0"
        options: dict[str, Word] = {
            "-display": "none",
            "-machine": "pc" if x86 else "virt,gic-version=max",
            "-accel": accelerator,
            "-cpu": self.cell.cpu if accelerator == "tcg" else "host",
            "-smp": str(self.cpus),
            "-m": "6G",
            "-kernel": self.kernel / "vmlinuz",
            "-append": " ".join([console, KERNEL_OPTIONS, self.cell.boot, *kernel_words]),
            "-serial": "file:serial",
        }
        words = [word for pair in options.items() for word in pair]
        return [*self.emulator, "-nodefaults", "-no-reboot", *words]

    def choose_accelerator(self, scratch: Path) -> None:
        """/dev/kvm may exist and not work, so boot until the kernel finds no root."""
        self.accelerator = os.environ.get("MEMTRACK_ACCEL") or "tcg"
        if os.environ.get("MEMTRACK_ACCEL") or self.cell.arch != ARCH:
            return
        has_extensions = re.search(r"\b(vmx|svm)\b", read_text(Path("/proc/cpuinfo")))
        if os.access("/dev/kvm", os.W_OK) and (has_extensions or ARCH != "x86_64"):
            Watched(self.command("kvm"), lambda line: None, scratch).wait(10)
            if re.search("Kernel panic.*mount root", read_text(scratch / "serial")):
                self.accelerator = "kvm"


@dataclass
class Guest:
    """One boot that has ended."""

    results: Path
    kernel_log: str
    status: Optional[int]  # QEMU's; None if it was killed at the deadline

    def check(self, cell: Cell, deadline: Optional[int]) -> None:
        """Raises Red if the guest itself went wrong, whatever its job says."""
        log, tainted = self.kernel_log, read_text(self.results / "tainted")
        if BOOTED not in log:
            print(*log.splitlines()[-15:], sep="\n", file=sys.stderr)
            raise Red("boot-failure", "the guest did not reach its userland; see kernel.log")
        if panic := re.search("Kernel panic.*", log):
            print(*log.splitlines()[-40:], sep="\n", file=sys.stderr)
            raise Red("panic", panic[0])
        if self.status is None:
            raise Red("timeout", f"still running after {deadline} s")
        if warning := KERNEL_WARNING.search(log):
            raise Red("kernel-warning", warning[0])
        if not tainted:
            raise Red("crash", f"the guest ended without results (QEMU's status was {self.status})")
        if int(tainted) & TAINTED_BY_FAULT:
            raise Red("kernel-warning", f"the kernel is tainted: {tainted}")
        if cell.shows not in read_text(self.results / "machine.txt"):
            raise Red("boot-failure", f"the guest does not show '{cell.shows}'; see machine.txt")


def make_initramfs(machine: Machine, scratch: Path) -> None:
    folder = scratch / "initramfs"
    shutil.copytree(machine.kernel / "modules", folder / "modules")
    for name in ("dev", "root"):
        (folder / name).mkdir()
    shutil.copy(machine.userland / "root/usr/bin/busybox", folder)
    shutil.copy(REPO / "matrix/guest/init", folder)
    names = "".join(f"{path.relative_to(folder)}\n" for path in sorted(folder.rglob("*")))
    with (scratch / "initrd").open("wb") as initrd:
        cpio = "cpio --quiet -o -H newc -R 0:0".split()
        subprocess.run(cpio, input=names.encode(), stdout=initrd, cwd=folder, check=True)


def start(machine: Machine, folder: Path, words: Iterable[str], show: Show) -> Watched:
    folder.mkdir()
    with (folder / "results.img").open("wb") as results:
        results.truncate(4 << 30)  # sparse, and more than the guest's /results can hold
    # QEMU's options give commas a meaning, so no path of the user's goes into one.
    (folder / "root.img").symlink_to(machine.userland / "root.img")
    (folder / "payload.img").symlink_to("../payload.img")
    (folder / "modules.img").symlink_to(machine.kernel.resolve() / "modules.img")
    command = [*machine.command(machine.accelerator, *words), "-initrd", "../initrd"]
    for disk in ("root", "payload", "results", "modules"):
        snapshot = "off" if disk == "results" else "on"
        drive = f"if=none,id={disk},format=raw,cache=unsafe,file={disk}.img,snapshot={snapshot}"
        command += ["-drive", drive, "-device", f"virtio-blk-pci,drive={disk}"]
    command += ["-device", "virtio-serial-pci", "-device", "virtserialport,chardev=output,nr=1"]
    streams = ["-chardev", "file,id=output,path=/dev/stdout"] if show else TERMINAL
    return Watched([*command, *streams], show, folder)


def run_guest(
    machine: Machine, folder: Path, words: Sequence[str], deadline: Optional[int], show: Show
) -> Guest:
    """QEMU has races that now and then abort it or hang the guest during a boot. That says nothing
    about the cell, so such a boot is tried again. The last try gets until the deadline, since the
    kernel may only be slow."""
    serial = folder / "serial"

    def is_stuck() -> bool:
        silence = time.time() - serial.stat().st_mtime if serial.exists() else 0
        return silence > BOOT_SILENCE_SECONDS and BOOTED not in read_text(serial)

    for _ in range(BOOT_TRIES - 1):
        status = start(machine, folder, words, show).wait(deadline, is_stuck)
        if status in (-signal.SIGABRT, -signal.SIGSEGV) and BOOTED not in read_text(serial):
            say("QEMU crashed before the guest had booted; trying again")
        elif status is None and is_stuck():
            say("the guest hung before it had booted; trying again")
        else:
            break
        shutil.rmtree(folder)
    else:
        status = start(machine, folder, words, show).wait(deadline)
    log = read_text(serial).replace("\r", "") + "\n"
    (folder / "results").mkdir()
    output_of("tar", "-xf", "../results.img", "--no-same-owner", cwd=folder / "results")
    # Links would lead to the host's files, and the guest may have made a folder unreadable.
    output_of("chmod", "-R", "u+rwX", folder / "results")
    output_of("find", ".", "!", "-type", "f,d", "-delete", cwd=folder / "results")
    return Guest(folder / "results", log, status)


def boot(
    machine: Machine,
    payload: Path,
    scratch: Path,
    deadline: Optional[int],
    show: Show,
    variables: Sequence[Sequence[str]] = ((),),
) -> list[Guest]:
    """Runs the payload in one guest for each list of NAME=VALUE, all at once. `show` gets each line
    of their output; if it is None, the one guest has our terminal. The results last as long as
    `scratch`."""
    shutil.copy(REPO / "matrix/guest/supervise", payload)
    make_initramfs(machine, scratch)
    make_disk(payload, scratch / "payload.img", 256)
    with ThreadPoolExecutor(len(variables)) as pool:
        runs = [
            pool.submit(run_guest, machine, scratch / f"guest-{number}", words, deadline, show)
            for number, words in enumerate(variables)
        ]
        try:
            return [run.result() for run in runs]
        except KeyboardInterrupt:
            Watched.stop_all()
            raise
