"""--exec and --shell, in real VMs."""

import json
import os
import socket

import pexpect
import pytest
from conftest import MATRIX
from memtrack_matrix import disks, request, results
from memtrack_matrix.host import ARCH, output_of
from test_verify import run_action

CELL = f"6.12-{ARCH}"
# Each line is a test case of the report, which passes if the line succeeds.
CHECKS = """
test -e /sys/kernel/tracing/events/sched/sched_switch/id
test -d /sys/kernel/debug/block
test $(stat -fc %T /sys/fs/bpf) = bpf_fs
mkdir /sys/fs/cgroup/mine
busybox ping -c 1 localhost
modprobe xfs && grep -w xfs /proc/filesystems
ip link add one type veth peer name two
grep CONFIG_BPF_SYSCALL=y /boot/config-$(uname -r)
test ! -e /payload/bin
test ! -e /payload/files/out
ln -s /etc/passwd /results/cell.json
mkdir -p '/tmp/a b/c' && echo '<coverage/>' >'/tmp/a b/c/d.XML' && ln -s '/tmp/a b' /results/linked
ln -s . /results/latest
echo mine >/results/output.log
sleep 1000 &
""".strip().splitlines()
JOB = """
number=0
while read -r check; do
    failure=$(bash -c "$check" </dev/null >&2 || echo '<failure/>')
    cases+="<testcase classname='guest' name='$((number++))'>$failure</testcase>"
done </payload/files/checks
echo "<testsuites><testsuite>$cases</testsuite></testsuites>" >/tmp/report
ln -s /tmp/report /results/report.xml
"""


@pytest.mark.parametrize(
    "cell", [f"5.10-{ARCH}", pytest.param(f"7.x-{ARCH}", marks=pytest.mark.thorough)]
)
def test_the_guest_has_what_tests_need(matrix, tmp_path, cell):
    (tmp_path / "checks").write_text("\n".join(CHECKS) + "\n")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(tmp_path / "s"))
    done = matrix("run", cell, "--share", ".", "--exec", JOB, "--output", "out", "--timeout", 300)

    assert "building" not in done.stderr
    assert not (tmp_path / "out" / cell / "cell.json").is_symlink()
    assert (tmp_path / "out" / cell / "guest-output.log").read_text() == "mine\n"
    assert (tmp_path / "out" / cell / "linked/c/d.XML").read_text() == "<coverage/>\n"
    assert "CONFIG_BPF_SYSCALL=y" in (tmp_path / "out" / cell / "output.log").read_text()
    cases = results.read_cases(tmp_path / "out" / cell)
    assert [case.outcome for case in cases] == ["pass"] * len(CHECKS)
    assert f"| passed | {len(CHECKS)} |" in matrix("grid", "out", "--partial").stdout


def test_a_disk_has_room_for_many_small_files(tmp_path):
    (tmp_path / "many").mkdir()
    for number in range(3000):
        (tmp_path / f"many/{number}").write_text("x")
    disks.make_disk(tmp_path / "many", tmp_path / "disk", 8)
    assert output_of("/sbin/debugfs", "-R", "cat 2999", tmp_path / "disk") == "x"


@pytest.mark.thorough
def test_a_failed_case_fails_the_cell_though_the_command_exits_0(matrix, tmp_path):
    (tmp_path / "files").mkdir()
    (tmp_path / "files/checks").write_text("grep -w trixie /etc/os-release\nfalse\n")
    options = ["--guest-release", "trixie", "--guest-packages", "base-files", "--output", "out"]
    done = matrix("run", CELL, "--share", "files", "--exec", JOB, *options, status=1)
    assert "1 failed, the first being guest.1" in done.stdout
    assert "1, 1 FAILED" in matrix("grid", "out", "--partial", status=1).stdout


@pytest.mark.parametrize(
    "words, wanted",
    [
        (["--exec", "pytest /payload/files/memtrack-tests my_memtrack.py"], False),
        (["--exec", "./run.sh", "--with-memtrack"], True),
        (["--exec", "cd /tmp;memtrack doctor"], True),
        (["--exec", "/payload/bin/memtrack-conform --list"], True),
        ([], True),
    ],
)
def test_memtrack_comes_only_when_asked_for(words, wanted):
    assert request.from_options(request.make_parser().parse_args(words)).with_memtrack == wanted


def test_the_shell_is_a_terminal(tmp_path):
    (tmp_path / "files").mkdir()
    (tmp_path / "out" / CELL).mkdir(parents=True)
    (tmp_path / "out" / CELL / "output.log").write_text("of an earlier run")
    words = ["run", CELL, "--shell", "--share", "files", "--output", "out"]
    environment = {key: os.environ[key] for key in os.environ if key not in ("LINES", "COLUMNS")}
    options = {"cwd": tmp_path, "env": environment, "dimensions": (31, 97), "timeout": 60}
    with pexpect.spawn(str(MATRIX / "memtrack-matrix"), words, **options) as shell:
        shell.expect_exact("guest:/payload/files# ", timeout=600)
        shell.sendline("stty size; sh -c 'echo asleep$((1 + 1)); exec sleep 1000'")
        shell.expect_exact("31 97")
        shell.expect_exact("asleep2")
        shell.sendintr()
        shell.expect_exact("guest:/payload/files# ")
        shell.sendline("echo $? >/results/interrupted; exit 3")
        shell.expect(pexpect.EOF)
        assert shell.wait() == 0

    folder = tmp_path / "out" / CELL
    assert (folder / "shell/interrupted").read_text() == "130\n"
    assert json.loads((folder / "shell/cell.json").read_text())["kernel"].startswith("6.12.")
    assert (folder / "output.log").read_text() == "of an earlier run"


@pytest.mark.thorough
def test_the_action_runs_tests_with_the_workspace(tmp_path):
    (tmp_path / "checks").write_text("true\nfalse\n")
    assert run_action(tmp_path, cells=f"{CELL},\r\n", exec=JOB.replace("\n", "\r\n")) == 1
    assert "1, 1 FAILED" in (tmp_path / "summary.md").read_text()


def test_the_action_needs_something_to_check(tmp_path):
    assert run_action(tmp_path, files=" \n", cells=CELL) == 2
    assert run_action(tmp_path, exec="true") == 2
