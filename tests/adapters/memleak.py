#!/usr/bin/python3 -B
"""bcc's memleak (the libbpf one), always attached to the program's pid alone.

It reports what a running process has outstanding. So the program is held, with ptrace, before its
first instruction until memleak has attached, and at its exit until memleak has reported.

It runs with `-p PID -o 0`, and `-O` and `-S` for the allocator in use. Some of its wrong results
are not its own fault. Debian's libc and libstdc++ have no frame pointers, so a stack through strdup
or operator new loses a frame. And holding the program with ptrace fails hostile/epoll_wait and ends
c/main_thread_exits early.
"""

import ctypes
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path

import adapter
from adapter import Frame, Site

MEMLEAK = os.environ.get("MEMLEAK", "memleak-libbpf")
PTRACE_TRACEME, PTRACE_CONT, PTRACE_DETACH, PTRACE_SETOPTIONS = 0, 7, 17, 0x4200
PTRACE_O_TRACEEXEC, PTRACE_O_TRACEEXIT, PTRACE_EVENT_EXIT = 0x10, 0x40, 6
TOTALS = re.compile(r"(\d+) bytes in (\d+) allocations from stack")
FRAME = re.compile(r"\t\d+ \[<\w+>\] (?:(?!<)(.*?)\+0x\w+)?.*?(?:\[(.*)\])?")


def describe() -> dict[str, str]:
    description = {
        "offers": "leaks static-program static-allocator musl",
        "version": os.environ.get("MEMLEAK_VERSION", "unknown"),
    }
    if not shutil.which(MEMLEAK):
        description["unavailable"] = f"{MEMLEAK} is not installed; install libbpf-tools 0.28+"
    elif os.geteuid() != 0:
        description["unavailable"] = "memleak needs privileges; run as root"
    return description


def ptrace(request: int, pid: int = 0, data: int = 0) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.ptrace(request, pid, None, ctypes.c_void_p(data)) != 0:
        raise OSError(ctypes.get_errno(), "ptrace failed")


def start_held(command: list[str]) -> int:
    pid = os.fork()
    if pid == 0:
        ptrace(PTRACE_TRACEME)
        os.execve(command[0], command, adapter.program_environment())
    os.waitpid(pid, 0)
    ptrace(PTRACE_SETOPTIONS, pid, PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT)
    return pid


def run_until_exit(pid: int) -> None:
    pending = 0
    while True:
        ptrace(PTRACE_CONT, pid, pending)
        status = os.waitpid(pid, 0)[1]
        if status >> 16 == PTRACE_EVENT_EXIT:
            return
        pending = 0 if status >> 16 else os.WSTOPSIG(status)


def allocator_file(program: str) -> str:
    """The first file in the program's search order that defines malloc."""
    headers = adapter.output_of("readelf", "-Wl", program)
    loader = re.search(r"program interpreter: (.*)\]", headers)
    if not loader:
        return program
    listing = adapter.output_of(loader[1], "--list", program)
    preload = os.environ.get("CONFORM_PRELOAD")
    for file in [program, *([preload] if preload else []), *re.findall(r"=> (\S+)", listing)]:
        if re.search(r" malloc\b", adapter.output_of("nm", "-D", "--defined-only", file)):
            return str(file)
    return program


def prefix_options(allocator: str) -> list[str]:
    """With a prefix, memleak no longer insists that the allocator's file also defines mmap."""
    symbols = adapter.output_of("readelf", "-Ws", allocator)
    prefix = re.search(r" (tc_|mi_|je_|_rjem_)malloc$", symbols, re.MULTILINE)
    return ["-S", prefix[1]] if prefix else []


def ask_for_report(pid: int) -> None:
    """Interrupted before its first sleep, memleak would end without a report."""
    while Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "SZ":
        time.sleep(0.005)
    os.kill(pid, signal.SIGINT)


def record(folder: Path, command: list[str]) -> int:
    allocator = allocator_file(command[0])
    pid = start_held(command)
    # memleak keeps only the first 31 characters of this path.
    (folder / "allocator").symlink_to(allocator)
    options = ["-p", str(pid), "-O", "./allocator", *prefix_options(allocator)]
    # Every stack, however young its blocks, in one report.
    options += ["-o", "0", "-T", "200000", "3600", "1"]

    with subprocess.Popen(
        ["stdbuf", "-oL", MEMLEAK, *options], cwd=folder, stdout=subprocess.PIPE, text=True
    ) as memleak:
        assert memleak.stdout
        if not any(line.startswith("Tracing") for line in memleak.stdout):
            os.kill(pid, signal.SIGKILL)
            print(f"@fixture skip not offered: memleak cannot attach to {Path(allocator).name}")
            return 1
        run_until_exit(pid)
        ask_for_report(memleak.pid)
        (folder / "report").write_text(memleak.stdout.read())
    ptrace(PTRACE_DETACH, pid)
    return adapter.shell_status(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def sites(folder: Path) -> Iterable[Site]:
    found: list[Site] = []

    for line in (folder / "report").read_text().splitlines():
        if totals := TOTALS.match(line):
            found.append(Site(leaked_bytes=int(totals[1]), leaked_count=int(totals[2])))
        elif found and (frame := FRAME.fullmatch(line)):
            found[-1].stack.append(Frame(frame[1] or "", module=frame[2] or ""))
    return found


if __name__ == "__main__":
    adapter.main(describe, record, sites)
