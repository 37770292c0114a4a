"""Being a tracee of the BPF engine changes nothing for a program, on attach and detach either."""

import os
import signal
import struct
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from profiling import program
from recording import (
    both_engines,
    compiled,
    echoing,
    record_command,
    sizes,
    status_of,
    wait_until,
    worker,
)
from support import events, report, run

PIPES = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)


def awkward():
    return program("awkward", "-pthread", "-fno-builtin")


def wait_until_asleep(pid):
    wait_until(lambda: status_of(pid)["State"].startswith("S"))


def wake_with_ignored_signal(pid):
    """Returns once the tracer has let the process go back to sleep."""
    wait_until_asleep(pid)
    before = status_of(pid)["voluntary_ctxt_switches"]
    os.kill(pid, signal.SIGWINCH)
    wait_until(lambda: status_of(pid)["voluntary_ctxt_switches"] != before)
    wait_until_asleep(pid)


@contextmanager
def started(*command):
    with subprocess.Popen(list(map(str, command)), **PIPES) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("is_woken", [False, True])
def test_a_write_is_whole_although_the_recorder_leaves_during_it(tmp_path, ending, is_woken):
    with started(awkward(), "write") as writer:
        wait_until_asleep(int(writer.stderr.readline()))
        with started(*record_command("bpf", tmp_path / "trace", "--pid", writer.pid)) as recorder:
            assert b"attached" in recorder.stderr.readline()
            if is_woken:
                wake_with_ignored_signal(writer.pid)
            recorder.send_signal(ending)
            recorder.wait(timeout=60)
        wait_until(lambda: status_of(writer.pid)["TracerPid"] == "0")
        written, count = writer.communicate(timeout=60)
    assert written == (bytes(range(251)) * 17000)[: int(count)]
    # A killed recorder leaves a SIGCONT, which may cut the write short, but not falsify its count.
    assert int(count) == 4 << 20 or ending == signal.SIGKILL


def test_a_wait_keeps_what_is_left_of_its_timeout(tmp_path):
    with started(*record_command("bpf", tmp_path / "trace", awkward(), "wait")) as recorder:
        pid = int(recorder.stderr.readline())
        time.sleep(3)
        os.kill(pid, signal.SIGWINCH)
        result, waited_ms = map(int, recorder.stderr.readline().split())
    # Started afresh, it would take 7 s.
    assert result == 0 and 4000 <= waited_ms < 6900


def test_attaching_and_detaching_do_not_wake_the_process(tmp_path):
    with started("sleep", 600) as sleeper:
        wait_until(lambda: "nanosleep" in Path(f"/proc/{sleeper.pid}/wchan").read_text())
        before = status_of(sleeper.pid)["voluntary_ctxt_switches"]
        run(*record_command("bpf", tmp_path / "trace", "--pid", sleeper.pid, "--duration", "50ms"))
        assert status_of(sleeper.pid)["voluntary_ctxt_switches"] == before


@pytest.mark.parametrize("mode", ["fast-timer", "flood"])
def test_a_thread_with_too_many_signals_is_let_go_and_still_recorded(tmp_path, mode):
    done = run(*record_command("bpf", tmp_path / "trace", awkward(), mode))
    assert "too often for a tracer" in done.stderr
    assert sizes(tmp_path / "trace").count(4321) == 1000


def test_signals_that_leave_a_thread_time_to_run_are_no_flood(tmp_path):
    done = run(*record_command("bpf", tmp_path / "trace", awkward(), "own-pace"))
    assert "too often for a tracer" not in done.stderr


def test_a_handler_on_a_high_signal_stack_may_allocate(tmp_path):
    run(*record_command("bpf", tmp_path / "trace", awkward(), "high-stack"))
    assert sizes(tmp_path / "trace").count(500) == 300


def test_a_thread_born_during_exit_does_not_delay_it(tmp_path):
    # Waiting for word from the thread's dead creator would take 5 s.
    assert int(run(*record_command("bpf", tmp_path / "trace", awkward(), "exit")).stdout) < 4900


@both_engines
def test_a_c_library_without_section_headers_is_recorded(tmp_path, engine):
    image = bytearray(Path(run("cc", "-print-file-name=libc.so.6").stdout.strip()).read_bytes())
    struct.pack_into("<Q", image, 40, 0)
    struct.pack_into("<HH", image, 60, 0, 0)
    (tmp_path / "libc.so.6").write_bytes(image)
    command = ["env", f"LD_LIBRARY_PATH={tmp_path}", worker()]
    run(*record_command(engine, tmp_path / "trace", *command), input="1234\n")
    assert 1234 in sizes(tmp_path / "trace")


def test_a_go_function_is_refused_as_an_allocator(tmp_path):
    (tmp_path / "go.c").write_text(
        '__attribute__((section(".go.buildinfo"), used)) static char info[32] = "x";\n'
        '__attribute__((noinline)) char *take(long size) __asm__("runtime.mallocgc");\n'
        "char *take(long size) { return info + size; }\n"
        "int main(void) { return *take(7); }\n"
    )
    run("cc", tmp_path / "go.c", "-o", tmp_path / "go")
    flags = ["--allocator", "runtime.mallocgc:alloc(size)"]
    done = run(*record_command("bpf", tmp_path / "trace", *flags, tmp_path / "go"))
    assert "Go's own heap" in done.stderr and 7 not in sizes(tmp_path / "trace")


def test_nesting_past_the_limit_is_counted_as_lost(tmp_path):
    (tmp_path / "nest.c").write_text(
        "#include <signal.h>\n"
        "static char pool[64]; static int depth;\n"
        "char *take(long size) { int at = ++depth;\n"
        "  if (at < 5) raise(SIGUSR1); return pool + at; }\n"
        "static void again(int signal) { take(1); }\n"
        "int main(void) {\n"
        "  struct sigaction action = {.sa_handler = again, .sa_flags = SA_NODEFER};\n"
        "  sigaction(SIGUSR1, &action, 0); take(1); }\n"
    )
    run("cc", tmp_path / "nest.c", "-o", tmp_path / "nest")
    flags = ["--allocator", "take:alloc(size)"]
    done = run(*record_command("bpf", tmp_path / "trace", *flags, tmp_path / "nest"), status=125)
    assert "nested" in done.stderr and not report(tmp_path / "trace")["complete"]
    assert sum(event.get("fn") == "take" for event in events(tmp_path / "trace")) == 3


# reallocarray ends with a tail call to realloc.
@pytest.mark.parametrize("call", ["realloc(malloc(10), 1234)", "reallocarray(malloc(10), 2, 617)"])
def test_return_probes_for_another_process_do_not_cut_stacks(tmp_path, call):
    source = f"#include <stdlib.h>\nint main() {{ return !{call}; }}"
    flags = ["--fallback", "exit-probes", compiled(tmp_path, source, "-fno-builtin")]
    with echoing(record_command("bpf", tmp_path / "other", worker())) as other:
        run(*record_command("bpf", tmp_path / "trace", *flags))
        other.communicate("", timeout=60)
    (grown,) = [event for event in events(tmp_path / "trace") if event["type"] == "realloc"]
    assert [grown["stack"][end]["function"] for end in (0, -1)] == ["main", "_start"]
