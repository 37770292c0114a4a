"""--leak-check finds, to the byte, what valgrind calls definitely or indirectly lost."""

import functools
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from profiling import shared_folder
from recording import record_command
from support import report, run

COMMANDS = [
    "ls -la /usr/lib",
    "sort numbers",
    "grep -E [0-9]+5$ numbers",
    "sed s/1/2/g numbers",
    "tar cf /dev/null numbers",
    "tr a b",
    "date",
    "perl -e 'print 1'",
    "bash -c 'x=(1 2)'",
    "sqlite3 :memory: 'select 1'",
    "git --version",
    "make -s",
    "ld -r object.o -o linked.o",
    "as /dev/null -o assembled.o",
    "nm object.o",
    "objdump -d object.o",
    "readelf -a object.o",
    "strip object.o -o stripped.o",
    "ar rc archive.a object.o",
    "find /usr/lib/apt -newer numbers",
    "du -s /usr/lib/apt",
    "cp -r /usr/lib/apt/methods copied",
    "diff numbers numbers",
    "cut -c1-2 numbers",
    "expr 12 + 30",
    "seq -w 1 0.5 9",
    "stat numbers",
    "id",
    "shuf -n 3 numbers",
    "join numbers /dev/null",
    "gzip -kf numbers",
    "xz -kf -T2 numbers",
    "jq -n [range(9)]|add",
    "dash -c 'x=$((1+2))'",
    "dpkg --compare-versions 1 lt 2",
]


@functools.cache
def surroundings():
    folder = Path(shared_folder().name, "leaks")
    folder.mkdir()
    (folder / "numbers").write_text("".join(f"{n * 7919 % 2003}\n" for n in range(2000)))
    (folder / "Makefile").write_text("all:\n\t@:\n")
    run("cc", "-xc", "-c", "-", "-o", folder / "object.o", input="int f(void) { return 1; }")
    environment = {"PATH": "/usr/bin:/bin", "LC_ALL": "C.UTF-8", "HOME": str(folder)}
    environment["PERL_HASH_SEED"] = "0"
    return {"cwd": folder, "env": environment, "stdin": subprocess.DEVNULL}


@functools.cache
def lost_by_valgrind(command):
    # Left to itself, it has the C library free its own blocks, which a bare run does not.
    flags = "--run-libc-freeres=no", "--run-cxx-freeres=no"
    text = run("valgrind", *flags, *shlex.split(command), **surroundings()).stderr
    assert "HEAP SUMMARY" in text
    figures = re.findall(r"(?:definitely|indirectly) lost: ([\d,]+)", text)
    return sum(int(figure.replace(",", "")) for figure in figures)


@pytest.mark.parametrize(
    ("command", "engine"),
    [(command, "auto") for command in COMMANDS] + [(command, "bpf") for command in COMMANDS[:13]],
)
def test_unreachable_bytes_are_valgrinds(tmp_path, command, engine):
    words = record_command(engine, tmp_path / "trace", "--leak-check", *shlex.split(command))
    # Under BPF, what is left of an old pointer hides a leak at some addresses and not at others.
    layout = ["setarch", "-R"] if engine == "bpf" else []
    assert "memtrack: warning" not in run(*layout, *words, **surroundings()).stderr
    assert report(tmp_path / "trace")["unreachable_bytes"] == lost_by_valgrind(command)


def test_some_of_those_programs_do_leak():
    assert any(map(lost_by_valgrind, COMMANDS))
