"""Signals and terminals act on a recorded command as on the bare one."""

import os
import pty
import select
import shlex
import signal
import subprocess

import pytest
from recording import (
    both_engines,
    echoing,
    record_command,
    sizes,
    status_of,
    take,
    wait_until,
    worker,
)
from support import report


class Terminal:
    """An interactive shell."""

    def __init__(self):
        self.pid, self.fd = pty.fork()
        if not self.pid:
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            variables = {"PS1": "ready> ", "TERM": "dumb", "PATH": os.environ["PATH"]}
            os.execvpe("bash", ["bash", "--norc", "--noprofile", "+o", "history"], variables)
        self.unread = b""
        self.expect("ready> ")

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def expect(self, text):
        while text.encode() not in self.unread:
            assert select.select([self.fd], [], [], 60)[0], self.unread
            self.unread += os.read(self.fd, 4096)
        before, self.unread = self.unread.split(text.encode(), 1)
        return before.decode()

    def start(self, command):
        self.type(shlex.join(command) + "\n")
        self.expect("started ")
        return int(self.expect("\n"))

    def take(self, size):
        self.type(f"{size}\n")
        self.expect(f"took {size}")

    def last_status(self):
        self.expect("ready> ")
        self.type("echo sta''tus $?\n")
        self.expect("status ")
        return int(self.expect("\n"))


@pytest.fixture
def terminal():
    shell = Terminal()
    yield shell
    os.close(shell.fd)
    os.kill(shell.pid, signal.SIGKILL)
    os.waitpid(shell.pid, 0)


@both_engines
def test_ctrl_c_ends_the_command_and_finishes_the_trace(tmp_path, terminal, engine):
    terminal.start(record_command(engine, tmp_path / "trace", worker()))
    terminal.take(1111)
    terminal.type("\x03")
    assert terminal.last_status() == 130
    assert 1111 in sizes(tmp_path / "trace") and report(tmp_path / "trace")["complete"]


@both_engines
def test_ctrl_z_and_fg(tmp_path, terminal, engine):
    pid = terminal.start(record_command(engine, tmp_path / "trace", worker()))
    for size in 2222, 3333:
        terminal.type("\x1a")
        terminal.expect("Stopped")
        assert terminal.last_status() == 128 + signal.SIGTSTP
        assert status_of(pid)["State"][0] in "Tt"
        terminal.expect("ready> ")
        terminal.type("fg\n")
        wait_until(lambda: status_of(pid)["State"][0] == "S")
        terminal.take(size)
    terminal.type("\x04")
    assert terminal.last_status() == 0
    assert sizes(tmp_path / "trace")[-2:] == [2222, 3333] and report(tmp_path / "trace")["complete"]


@both_engines
@pytest.mark.parametrize("whole_group", [False, True])
def test_sigterm_reaches_the_command(tmp_path, engine, whole_group):
    command = record_command(engine, tmp_path / "trace", worker())
    with echoing(command, start_new_session=True) as recorder:
        take(recorder, 4444)
        (os.killpg if whole_group else os.kill)(recorder.pid, signal.SIGTERM)
        assert recorder.wait(timeout=60) == 143
    assert 4444 in sizes(tmp_path / "trace") and report(tmp_path / "trace")["complete"]


@both_engines
def test_a_closed_pipe_ends_the_command(tmp_path, engine):
    command = record_command(engine, tmp_path / "trace", "yes")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as recorder:
        assert recorder.stdout.readline() == b"y\n"
        recorder.stdout.close()
        assert recorder.wait(timeout=60) == 141
    assert report(tmp_path / "trace")["complete"]


@both_engines
def test_ctrl_c_leaves_a_straggler_running(tmp_path, engine):
    script = f"exec 3<&0; setsid {worker()} <&3 & exit 3"
    with echoing(record_command(engine, tmp_path / "trace", "sh", "-c", script)) as recorder:
        assert "still run" in recorder.stderr.readline()
        take(recorder, 5555)
        recorder.send_signal(signal.SIGINT)
        assert recorder.wait(timeout=60) == 3
        take(recorder, 1)
    assert 5555 in sizes(tmp_path / "trace") and report(tmp_path / "trace")["complete"]
