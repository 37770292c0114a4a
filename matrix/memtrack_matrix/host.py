"""The host: its folders, its programs, and the cache of downloads."""

import contextlib
import fcntl
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Optional, Union

# A clone, or PREFIX/share/memtrack, which holds part of one.
REPO = Path(__file__).resolve().parents[2]
INSTALLED = not (REPO / "CMakeLists.txt").exists()
ARCH = platform.machine()
# Outside the checkout, so that a fresh clone does not download everything again.
CACHE = Path(
    os.environ.get("MEMTRACK_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "memtrack")
).resolve()
WORK = CACHE / "work" if INSTALLED else REPO / "build/matrix"
RESULTS = Path("matrix-results") if INSTALLED else WORK / "results"

Word = Union[str, Path]


class Failure(Exception):
    """Something that cannot be done. The message names the cause, and the fix if there is one."""


def say(message: str) -> None:
    print(f"{Path(sys.argv[0]).name}: {message}", file=sys.stderr, flush=True)


def packages_in(package_list: str) -> str:
    """Of "a | b", the first."""
    return " ".join(row[0] for row in rows_of(REPO / f"packages/{package_list}.txt"))


def install_command(package_list: str) -> str:
    if INSTALLED:
        return f"sudo apt-get install --no-install-recommends {packages_in(package_list)}"
    return f"{REPO}/dev install {package_list}"


def require(package_list: str, *programs: str) -> None:
    for program in programs:
        if shutil.which(program):
            continue
        if not shutil.which("apt-get"):
            raise Failure(f"{program} is missing; without apt, see docs/reference/matrix.md")
        raise Failure(f"{program} is missing; run {install_command(package_list)}")


def attempt(
    command: Sequence[Word], cwd: Optional[Path] = None, env: Optional[Mapping[str, str]] = None
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        cwd=cwd,
        env={**os.environ, "LC_ALL": "C", **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )


def output_of(
    *command: Word, cwd: Optional[Path] = None, env: Optional[Mapping[str, str]] = None
) -> str:
    """Runs a command quietly. If it fails, shows all that it said."""
    done = attempt(command, cwd, env)
    if done.returncode:
        print(done.stdout + done.stderr, end="", file=sys.stderr)
        raise Failure(f"{Path(command[0]).name} ended with status {done.returncode}")
    return done.stdout


def as_root(*command: Word) -> list[Word]:
    """Variables go through env because sudo resets PATH and sudo-rs ignores -E."""
    if os.geteuid() == 0:
        return list(command)
    if not shutil.which("sudo"):
        raise Failure(f"{command[0]} needs root and there is no sudo; install sudo")
    kept = [name for name in os.environ if name in ("PATH", "CI") or name.startswith("MEMTRACK_")]
    return ["sudo", "env", *(f"{name}={os.environ[name]}" for name in kept), *command]


def read_text(path: Path) -> str:
    """Without the last newline. Empty if the file is missing."""
    return path.read_text(errors="replace").rstrip("\n") if path.exists() else ""


def read_user_file(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise Failure(f"cannot read {path}: {reason}") from error


def rows_of(path: Path) -> list[list[str]]:
    """The words of each line, without comments and empty lines."""
    rows = (line.partition("#")[0].split() for line in read_user_file(path).splitlines())
    return [row for row in rows if row]


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name: str, key: str, make: Callable[[Path], None]) -> Path:
    """A folder of the cache, which `make` fills unless that was done with the same key before."""
    folder, new = CACHE / name, CACHE / f"{name}.new"
    if read_text(folder / ".key") == key:
        return folder
    with locked(folder):
        if read_text(folder / ".key") != key:
            shutil.rmtree(new, ignore_errors=True)
            new.mkdir()
            make(new)
            (new / ".key").write_text(f"{key}\n")
            shutil.rmtree(folder, ignore_errors=True)
            new.rename(folder)
    return folder


def foreign_program(root: Path, path: str) -> list[Word]:
    """The command that runs a program of an unpacked userland, with that userland's libraries."""
    libraries = root / f"usr/lib/{ARCH}-linux-gnu"
    return [next(libraries.glob("ld-linux-*.so.?")), "--library-path", libraries, root / path]
