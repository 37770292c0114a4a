"""The programs of the census, and how each is made to grow."""

import array
import fcntl
import re
import shutil
import socket
import subprocess
import termios
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from running import REPO

Process = subprocess.Popen[bytes]
PATIENCE = 60
COUNT, VALUE = 30_000, b"x" * 1000


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"it never happened that {what}")
        time.sleep(0.01)


def send(process: Process, data: bytes) -> None:
    """Returns once the program has read it all."""
    assert process.stdin
    process.stdin.write(data)
    process.stdin.flush()
    pipe, unread = process.stdin.fileno(), array.array("i", [0])
    wait_until(lambda: fcntl.ioctl(pipe, termios.FIONREAD, unread) or not unread[0], "it read")


class Subject(ABC):
    """start() and grow() return the program's own statistic in bytes, if it has one."""

    has_own_heap = False

    @abstractmethod
    def prepare(self, folder: Path) -> list[str]:
        """Returns the command."""

    @abstractmethod
    def start(self, process: Process, folder: Path) -> Optional[int]: ...

    @abstractmethod
    def grow(self, process: Process, folder: Path) -> Optional[int]: ...


@dataclass
class Script(Subject):
    """It is sent `first` and then `second`, and answers each with "size N", or "size -"."""

    command: list[str]
    first: bytes = b"1\n"
    second: bytes = b"2\n"
    has_own_heap: bool = False

    def prepare(self, folder: Path) -> list[str]:
        return self.command

    def ask(self, process: Process, question: bytes) -> Optional[int]:
        send(process, question)
        for line in process.stdout or ():
            if answer := re.match(rb"size\s(\d*)", line):
                return int(answer[1]) if answer[1] else None
        raise EOFError("the program ended early")

    def start(self, process: Process, folder: Path) -> Optional[int]:
        return self.ask(process, self.first)

    def grow(self, process: Process, folder: Path) -> Optional[int]:
        return self.ask(process, self.second)


@dataclass
class Reader(Subject):
    """It holds all of a line that never ends.

    Its buffer grows by multiples, and RSS counts only the part that is written. So the line stops
    just short of a power of two.
    """

    command: list[str]

    def prepare(self, folder: Path) -> list[str]:
        return self.command

    def start(self, process: Process, folder: Path) -> None:
        send(process, b"x" * 64)

    def grow(self, process: Process, folder: Path) -> None:
        send(process, b"x" * (2**25 - 2**16))


class Server(Subject):
    """It listens on ./socket. A line of its answer to `question` matches `statistic`."""

    question: bytes
    statistic: bytes
    store: bytes  # a request, with the places for a number and a value

    def ask(self, folder: Path, requests: bytes = b"") -> Optional[int]:
        with socket.socket(socket.AF_UNIX) as connection:
            if connection.connect_ex(str(folder / "socket")):
                return None
            connection.sendall(requests + self.question)
            with connection.makefile("rb") as lines:
                for line in lines:
                    if answer := re.match(self.statistic, line):
                        return int(answer[1])
        raise EOFError("the server gave no statistic")

    def start(self, process: Process, folder: Path) -> Optional[int]:
        wait_until(lambda: self.ask(folder) is not None, "it listened")
        return self.ask(folder)

    def grow(self, process: Process, folder: Path) -> Optional[int]:
        return self.ask(folder, b"".join(self.store % (key, VALUE) for key in range(COUNT)))


class Redis(Server):
    question, statistic = b"INFO memory\r\n", rb"used_memory:(\d+)"
    store = b"*3\r\n$3\r\nSET\r\n$5\r\n%05d\r\n$1000\r\n%s\r\n"

    def prepare(self, folder: Path) -> list[str]:
        # As in inputs/redis.sh, the server is the checker under another name.
        (folder / "redis-server").symlink_to(shutil.which("redis-check-rdb") or "redis-check-rdb")
        return ["./redis-server", "--port", "0", "--unixsocket", "socket", "--save", ""]


class Memcached(Server):
    question, statistic = b"stats slabs\r\n", rb"STAT total_malloced (\d+)"
    store = b"set %d 0 0 1000 noreply\r\n%s\r\n"

    def prepare(self, folder: Path) -> list[str]:
        # It is only unpacked, since installing its package would start a server.
        release = re.findall("VERSION_CODENAME=(.*)", Path("/etc/os-release").read_text())[0]
        fetch = [REPO / "matrix/fetch", "packages", release, "memcached"]
        root = subprocess.run(fetch, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
        return [f"{root}/usr/bin/memcached", "--user=root", f"--unix-socket={folder}/socket"]


class Java(Script):
    def prepare(self, folder: Path) -> list[str]:
        subprocess.run(["javac", "-d", folder, INPUTS / "Grow.java"], check=True)
        return self.command


def script(*command: str, has_own_heap: bool = False) -> Script:
    """The last word names a file in census-inputs/."""
    return Script([*command[:-1], str(INPUTS / command[-1])], has_own_heap=has_own_heap)


INPUTS = Path(__file__).resolve().parent / "census-inputs"
SUBJECTS: dict[str, Subject] = {
    "redis": Redis(),
    "memcached": Memcached(),
    "sqlite3": Script(
        ["sqlite3"],
        b"SELECT 'size -';\n",
        b"CREATE TABLE t AS SELECT randomblob(1000) FROM generate_series(1, %d); SELECT 'size -';\n"
        % COUNT,
    ),
    "node-buffers": script("node", "buffers.js"),
    "node-objects": script("node", "objects.js", has_own_heap=True),
    "ruby": script("ruby", "--disable-gems", "grow.rb"),
    "perl": script("perl", "grow.pl"),
    "lua": script("lua5.4", "grow.lua"),
    "luajit": script("luajit", "grow.lua", has_own_heap=True),
    "tcl": script("tclsh", "grow.tcl"),
    "gawk": Script(
        ["gawk", '{ kept[NR] = $0 } /^[12]$/ { print "size -"; fflush() }'],
        second=(VALUE + b"\n") * COUNT + b"2\n",
    ),
    "ripgrep": Reader(["rg", "--no-config", "y", "-"]),
    "rustc": Reader(["rustc", "-"]),
    "python3": script("python3", "grow.py", has_own_heap=True),
    "php": script("php", "-n", "grow.php", has_own_heap=True),
    "guile": script("guile-3.0", "--no-auto-compile", "grow.scm", has_own_heap=True),
    "java": Java(["java", "-XX:+UseSerialGC", "-XX:-UsePerfData", "Grow"], has_own_heap=True),
}
