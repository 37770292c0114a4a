"""Bad input gets one line before any VM boots, and results are never read as a pass by default."""

import shutil
from pathlib import Path

import pytest
from memtrack_matrix import cells, compilers, results, tables
from memtrack_matrix.host import ARCH
from memtrack_matrix.verdicts import Red

CELL = f"6.12-{ARCH}"
SOURCE = Path(__file__).with_name("settings.bpf.c")


@pytest.fixture(scope="module")
def good_object(tmp_path_factory):
    path = tmp_path_factory.mktemp("object") / "good.o"
    compilers.find_clang("19").compile(SOURCE, "v2", ARCH, [], path)
    return path


@pytest.fixture(autouse=True)
def files(tmp_path, good_object):
    shutil.copy(SOURCE, tmp_path / "good.c")
    shutil.copy(good_object, tmp_path)
    (tmp_path / "cut.o").write_bytes((tmp_path / "good.o").read_bytes()[:200])
    (tmp_path / "bad.c").write_text("int f(void) { return nothing; }\n")
    (tmp_path / "empty.c").write_text("")
    (tmp_path / "other.json").write_text("[]")
    (tmp_path / "cells.txt").write_text("mine vm trixie x86_64 kernal=linux-image\n")


@pytest.mark.parametrize(
    "words, says",
    [
        ("verify /bin/sh", "/bin/sh is not a BPF object"),
        ("verify cut.o", "cut short"),
        ("verify missing.o", "cannot read 'missing.o'"),
        ("verify bad.c --clang 19", "bad.c:1:22: error: use of undeclared identifier"),
        ("verify empty.c --clang 19", "empty.c holds no BPF program"),
        ("verify good.c --cell 4.19-x86_64", "no cell is named '4.19-x86_64'"),
        ("verify good.c --cell debian12", "is a container"),
        ("verify good.c --clang gcc", "no compiler is named"),
        ("verify good.c --clang 19 --mcpu v9", "-mcpu=v9"),
        ("verify good.o --clang 19", "need a C source"),
        ("verify good.o --set limit=1", "no file has a global variable named limit"),
        ("verify good.o --set reads_null", "write NAME=NUMBER"),
        ("verify good.o --set reads_null=1 --set reads_null=0", "set twice"),
        ("verify good.o --json a --json b", "--json is given twice"),
        ("verify good.o --json good.o", "one of the files to check"),
        ("verify good.o --json none/out.json", "cannot write"),
        ("verify good.o --baseline good.c", "is not a baseline"),
        ("verify good.o --baseline other.json", "has no program of these"),
        (f"run {CELL} --bpf-object good.o --bpf-object good.o", "--bpf-object is given twice"),
        (f"run {CELL} --engine bpf --engine preload", "--engine is given twice"),
        (f"run {CELL} --bpf-object good.c", "is not a BPF object"),
        (f"run {CELL} --tracker nobody", "no tracker is named"),
        (f"run {CELL} --guest-packages ./none.txt", "neither a package's name nor a file"),
        (f"run {CELL} --budget good.c", "each line must be"),
        (f"run {CELL} --timeout soon", "whole number of seconds"),
        (f"run {CELL} --shell", "--shell needs a terminal"),
        (f"run {CELL} --shell --exec ls", "--shell does not go with"),
        (f"run {CELL} --guest-release trixie", "goes with --exec or --shell"),
        (f"run {CELL} --exec ls --guest-release ../x", "the name of a Debian release"),
        ("run debian12 --exec ls --guest-release trixie", "is for VM cells"),
        (f"run {CELL} 5.10-{ARCH} --kernel good.o", "goes with one VM cell"),
        ("memtrack-matrix fetch", "no command is named 'fetch'"),
        ("run --cells cells.txt mine", "cells.txt:1: cannot use 'kernal'"),
        ("run", "name a cell"),
    ],
)
def test_bad_input_gets_one_line(matrix, words, says):
    done = matrix(*words.split(), status=2)
    (line,) = done.stderr.splitlines()
    assert says in line and not done.stdout


def test_a_cells_file_may_come_from_windows(tmp_path):
    (tmp_path / "cells.txt").write_bytes(b"\xef\xbb\xbfmine vm trixie - boot='a b'  # note\r\n")
    known = cells.load([tmp_path / "cells.txt"])
    assert known["mine"].boot == "a b" and known["mine"].arch == ARCH
    assert not any(cell.untried for cell in cells.choose(["all"], known))


PASSED = '<testcase name="c/a" classname="c"/>'


@pytest.mark.parametrize(
    "second, says",
    [
        ("<testcase name='c/b'><failure/></testcase></testsuite>", "the first being c/b"),
        ("<testcase name='c/b'><novel type='odd'/></testcase></testsuite>", "1 failed"),
        ("<testcase name='c/b'><skipped type='skip'/></testcase></testsuite>", "does not allow"),
        ("<testcase name='c/b'>", "cut short"),
    ],
)
def test_only_a_plain_test_case_is_a_pass(tmp_path, second, says):
    (tmp_path / "junit-bpf.xml").write_text(f"<testsuite>{PASSED}{second}")
    with pytest.raises(Red, match=says):
        results.tabulate_junit(tmp_path)
        results.judge_cases(tmp_path, CELL)


def test_names_stay_text():
    table = tables.Table("t", ["h"], [["<b>|_x_ on_probe\n"]])
    assert r"| \<b\>\|\_x\_ on_probe  |" in tables.as_markdown(table)
    assert "<td>&lt;b&gt;|" in tables.as_html("t", [table])
