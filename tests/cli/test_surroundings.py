"""memtrack under a small stack limit, and with a reader of its trace that has stalled."""

import fcntl
import os
import resource
import signal
import struct
import subprocess
import termios

import pytest
from profiling import program
from recording import both_engines, record_command, wait_until
from support import memtrack, report, run


def small_stack():
    resource.setrlimit(resource.RLIMIT_STACK, (128 * 1024,) * 2)


@both_engines
def test_a_small_stack_limit_is_left_to_the_command(engine, tmp_path):
    trace = tmp_path / "trace"
    script = f"ulimit -s; {program('service')} 1"
    done = run(*record_command(engine, trace, "--", "bash", "-c", script), preexec_fn=small_stack)
    assert done.stdout == "128\nready\n"
    assert "load_table" in memtrack("report", trace, preexec_fn=small_stack).stdout
    for name in "html", "pprof":
        memtrack("export", trace, "--format", name, binary=True, preexec_fn=small_stack)
    memtrack("diff", trace, trace, preexec_fn=small_stack)


@both_engines
@pytest.mark.parametrize("stalls", [True, False])
def test_a_pipe_holds_memtrack_only_until_it_is_asked_to_end(engine, tmp_path, stalls):
    reading, writing = os.pipe()
    fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)
    ticks = 100000 if stalls else 1
    command = record_command(engine, f"/dev/fd/{writing}", "--", program("service"), ticks)
    options = dict(pass_fds=[writing], stderr=subprocess.PIPE, start_new_session=True)
    with os.fdopen(reading, "rb") as pipe, subprocess.Popen(command, **options) as recorder:
        os.close(writing)
        try:
            if stalls:
                wait_until(
                    lambda: struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, b"1234"))[0]
                )
                recorder.terminate()
                assert recorder.wait(60) == 125
            else:
                (tmp_path / "trace").write_bytes(pipe.read())
                assert recorder.wait(60) == 0 and report(tmp_path / "trace")["complete"]
        finally:
            if recorder.poll() is None:
                os.killpg(recorder.pid, signal.SIGKILL)
