"""memtrack never lends its privileges, whether they come from sudo, its file or a token."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from profiling import NOBODY, THROUGH_SUDO, needs_root, program, public_folder
from recording import both_engines, echoing, install, installed, sizes, status_of, take, worker
from support import MEMTRACK, report, run

pytestmark = needs_root

GROUP = 54321
OUTSIDER = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "cwd": "/"}
MEMBER = {**OUTSIDER, "extra_groups": [GROUP]}
CAPABILITY_SETS = "CapPrm", "CapEff", "CapInh", "CapAmb"


def has_capabilities(pid):
    return any(int(status_of(pid)[name], 16) for name in CAPABILITY_SETS)


@pytest.fixture
def folder():
    with public_folder() as path:
        yield path


@pytest.fixture(scope="module")
def privileged():
    with public_folder() as prefix:
        if os.statvfs(prefix).f_flag & os.ST_NOSUID:
            pytest.skip("the temporary folder is on a nosuid mount")
        path = install(prefix)
        told = run(path, "setup", "--group", GROUP, "--no-perf").stdout
        assert "cap_" in told and "--undo" in told
        yield path


@both_engines
def test_under_sudo_the_command_and_the_trace_are_the_users(folder, engine):
    command = [installed(), "record", "--engine", engine, "-o", folder / "trace", worker()]
    with echoing(command, env={**os.environ, **THROUGH_SUDO}, extra_groups=[0, 4]) as recorder:
        status = status_of(recorder.worker_pid)
        assert status["Uid"].split() == status["Gid"].split() == [str(NOBODY)] * 4
        assert status["Groups"].split() == [str(NOBODY)]
        assert not has_capabilities(recorder.worker_pid)
        take(recorder, 1111)
        recorder.communicate()
    assert (folder / "trace").stat().st_uid == NOBODY and 1111 in sizes(folder / "trace")


def test_under_sudo_files_are_opened_as_the_user_unless_root_is_kept(folder):
    (folder / "roots").write_text("precious")
    command, environment = [MEMTRACK, "record", "-o", folder / "roots"], os.environ | THROUGH_SUDO
    assert "Permission denied" in run(*command, "true", env=environment, status=125).stderr
    assert (folder / "roots").read_text() == "precious"
    assert run(*command, "--keep-root", "id", "-u", env=environment).stdout == "0\n"


def test_a_member_records_and_the_command_gets_nothing(folder, privileged):
    command = [privileged, "record", "--engine", "bpf", "--rss", "--mmap", "-o", folder / "trace"]
    variables = {"LD_LIBRARY_PATH": "/opt/libraries", "LD_PRELOAD": "libm.so.6", "TMPDIR": "/opt"}
    with echoing([*command, worker()], env=variables, **MEMBER) as recorder:
        assert has_capabilities(recorder.pid) and not has_capabilities(recorder.worker_pid)
        environment = Path(f"/proc/{recorder.worker_pid}/environ").read_text()
        assert dict(entry.split("=") for entry in environment.split("\0")[:-1]) == variables
        take(recorder, 2222)
        recorder.communicate()
    assert recorder.returncode == 0 and 2222 in sizes(folder / "trace")


def test_an_outsider_gets_nothing(folder, privileged):
    command = [privileged, "record", "-o", folder / "trace"]
    assert "sudo" in run(*command, "--engine", "bpf", "true", status=125, **OUTSIDER).stderr
    with echoing([*command, worker()], **OUTSIDER) as recorder:
        assert not has_capabilities(recorder.pid)


def test_a_member_attaches_only_to_what_they_could_trace(folder, privileged):
    command = [privileged, "record", "-o", folder / "trace", "--duration", 0.1, "--pid"]
    with echoing([worker()]) as roots:
        assert "cannot trace" in run(*command, roots.pid, status=125, **MEMBER).stderr
    yama = Path("/proc/sys/kernel/yama/ptrace_scope")
    with echoing([worker()], **MEMBER) as own:
        run(
            *command,
            own.pid,
            status=125 if yama.exists() and int(yama.read_text()) else 0,
            **MEMBER,
        )


def test_a_member_has_only_their_own_rights_to_files(folder, privileged):
    run(MEMTRACK, "record", "-o", folder / "roots", "ls")
    (folder / "roots").chmod(0o600)
    for arguments, status in [(["record", "-o"], 125), (["report"], 2)]:
        words = [*arguments, folder / "roots", *["true"] * (status == 125)]
        assert "Permission denied" in run(privileged, *words, status=status, **MEMBER).stderr
    assert "sudo" in run(privileged, "doctor", "--object", "a.o", status=2, **MEMBER).stderr


def test_readers_drop_everything_before_opening_a_file(folder, privileged):
    os.mkfifo(folder / "pipe", 0o644)
    with subprocess.Popen([privileged, "report", folder / "pipe"], **MEMBER) as reader:
        with open(folder / "pipe", "w"):
            assert not has_capabilities(reader.pid)


def test_a_setuid_child_keeps_its_privileges_and_is_not_traced(folder, privileged):
    setuid = shutil.copy(worker(), folder / "setuid")
    os.chmod(setuid, 0o4755)
    command = [privileged, "record", "--engine", "bpf", "-o", folder / "trace", "sh", "-c"]
    with echoing([*command, f"{setuid}; true"], **MEMBER) as recorder:
        status = status_of(recorder.worker_pid)
        assert status["Uid"].split()[1] == "0" and status["TracerPid"] == "0"
        take(recorder, 3333)
        assert "setuid" in recorder.communicate()[1]
    assert 3333 not in sizes(folder / "trace")
    assert [process["unseen"] for process in report(folder / "trace")["processes"]] == [False, True]


def test_setup_refuses_clearly_and_can_be_undone(folder):
    path = install(folder)
    assert "sudo" in run(path, "setup", "--no-perf", status=2, **OUTSIDER).stderr
    assert "groupadd" in run(path, "setup", "--no-perf", "--group", "no such", status=2).stderr
    run(path, "setup", "--no-perf", "--group", GROUP)
    assert "security.capability" in os.listxattr(path)
    run(path, "setup", "--undo")
    assert "security.capability" not in os.listxattr(path) and os.stat(path).st_gid == 0


def test_a_delegated_token_is_used(folder):
    command = [program("delegate"), MEMTRACK, "record", "--engine", "bpf", "-o", folder / "trace"]
    if subprocess.run([program("delegate"), "true"]).returncode == 77:
        pytest.skip("this kernel has no BPF tokens")
    run(*command, "true", env={**os.environ, "WITHOUT_TOKEN": "1"}, status=125)
    run(*command, worker(), 50)
    assert sizes(folder / "trace").count(77) == 150
