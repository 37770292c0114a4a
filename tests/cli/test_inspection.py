"""--leak-check and --resident on programs that run, exit and are killed; see fixtures/leaks too."""

import os
import signal
import subprocess
from contextlib import contextmanager

import pytest
from profiling import program
from recording import (
    both_engines,
    compiled,
    echoing,
    record_command,
    status_of,
    take,
    wait_until,
    worker,
)
from support import MIB, events, folded, memtrack, refusal, report, run


def resident():
    return program("resident", "-pthread", "-fno-builtin")


def advance(process):
    print(end="x", file=process.stdin, flush=True)
    assert process.stdout.readline()


def by_function(trace, metric):
    totals = {}
    for stack, value in folded(trace, "--metric", metric).items():
        for function in set(stack.split(";")):
            totals[function] = totals.get(function, 0) + value
    return totals


def parts_of(trace):
    """They must add up to the kernel's figure."""
    residency = report(trace)["residency"]
    assert sum(filter(None, residency["parts"].values())) == pytest.approx(
        residency["rss_bytes"], rel=0.02
    )
    return residency["parts"]


def record_to_the_end(engine, trace, mode, *flags):
    with echoing(record_command(engine, trace, "--resident", *flags, resident(), mode)) as recorder:
        advance(recorder)
        said = recorder.communicate("x", timeout=60)[1]
        assert recorder.returncode == 0, said


@contextmanager
def attached(trace, pid, *flags):
    command = record_command("bpf", trace, "--pid", pid, *flags)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as recorder:
        try:
            assert "attached" in recorder.stderr.readline()
            yield
            recorder.send_signal(signal.SIGINT)
            assert recorder.wait(timeout=60) == 0
        finally:
            recorder.kill()


@both_engines
@pytest.mark.parametrize("flags", [[], ["--sample", "512K"], ["--sample=512K", "--sample-seed=74"]])
def test_an_untouched_block_is_not_resident(tmp_path, engine, flags):
    """That seed picks stdio's buffer, whose estimate is more than the process has."""
    record_to_the_end(engine, tmp_path / "trace", "untouched", *flags)
    shares = by_function(tmp_path / "trace", "resident")
    # A huge page may come with the allocator's header.
    assert shares["fill"] == 40 * MIB and shares["reserve"] <= 2 * MIB
    assert 40 * MIB <= parts_of(tmp_path / "trace")["live"] <= 44 * MIB


@both_engines
def test_fragmentation_is_charged_to_the_small_blocks(tmp_path, engine):
    record_to_the_end(engine, tmp_path / "trace", "fragment")
    page, parts = os.sysconf("SC_PAGESIZE"), parts_of(tmp_path / "trace")
    # A few of the 4,096 blocks lie across two pages.
    pinned = by_function(tmp_path / "trace", "pinned")["pin"]
    assert pinned == pytest.approx(4096 * (page - 32), rel=0.02)
    assert parts["pinned"] + parts["free"] == pytest.approx(64 * MIB, rel=0.04)
    assert parts["live"] < MIB


@both_engines
def test_a_killed_program_has_a_recent_reading_and_no_scan(tmp_path, engine):
    trace = tmp_path / "trace"
    with echoing(
        record_command(engine, trace, "--resident", "--leak-check", resident())
    ) as recorder:
        advance(recorder)
        wait_until(
            lambda: any(e["type"] == "resident" and 40 * MIB in e.values() for e in events(trace))
        )
        os.kill(recorder.worker_pid, signal.SIGKILL)
        said = recorder.communicate(timeout=60)[1]
    assert recorder.returncode == 137 and "was not checked for leaks" in said
    assert by_function(trace, "resident")["fill"] == 40 * MIB
    assert parts_of(trace)["live"] < 44 * MIB
    memtrack("diff", trace, trace, "--fail-on", "unreachable>0", status=2)


def test_mappings_and_stacks_are_parts_of_their_own(tmp_path):
    record_to_the_end("bpf", tmp_path / "trace", "map", "--mmap")
    parts = parts_of(tmp_path / "trace")
    assert 30 * MIB <= parts["anonymous"] < 31 * MIB and 4 * MIB <= parts["stacks"] < 9 * MIB
    assert any(
        e["type"] == "resident" and 30 * MIB in e.values() for e in events(tmp_path / "trace")
    )


def test_an_attached_process_is_read_and_scanned_and_runs_on(tmp_path):
    trace = tmp_path / "trace"
    with echoing([worker()]) as target:
        take(target, 1111)
        with attached(trace, target.pid, "--leak-check", "--resident"):
            # Each takes the place of the one before, and the last stays held.
            for size in 2222, 3333, 4444:
                take(target, size)
        take(target, 1)
        assert status_of(target.pid)["TracerPid"] == "0"
    assert report(trace)["unreachable_bytes"] == 2222 + 3333
    assert parts_of(trace)["files"] > 0


def test_a_stopped_process_is_scanned_and_stays_stopped(tmp_path):
    with echoing([worker()]) as target:
        with attached(tmp_path / "trace", target.pid, "--leak-check"):
            take(target, 2222)
            take(target, 3333)
            target.send_signal(signal.SIGSTOP)
            assert os.WIFSTOPPED(os.waitpid(target.pid, os.WUNTRACED)[1])
        wait_until(lambda: status_of(target.pid)["State"].startswith("T"))
        target.send_signal(signal.SIGCONT)
        take(target, 1)
    assert report(tmp_path / "trace")["unreachable_bytes"] == 2222


@both_engines
def test_a_leak_check_needs_no_stacks_and_keeps_no_contents(tmp_path, engine):
    trace = tmp_path / "trace"
    run(*record_command(engine, trace, "--leak-check", "--no-stacks", worker()), input="777\n88\n")
    assert report(trace)["unreachable_bytes"] == 777
    (lost,) = [event for event in events(trace) if event["type"] == "unreachable"]
    assert set(lost) <= {"type", "pid", "tid", "time_ns", "addr", "indirect", "in_cycle"}


@both_engines
def test_a_program_that_runs_past_the_recording_is_scanned(tmp_path, engine):
    trace = tmp_path / "trace"
    with echoing(
        record_command(engine, trace, "--leak-check", "--duration", "3s", worker())
    ) as recorder:
        take(recorder, 2222)
        take(recorder, 3333)
        wait_until(lambda: status_of(recorder.worker_pid)["TracerPid"] == "0")
        wait_until(lambda: any(event["type"] == "scan" for event in events(trace)))
        take(recorder, 4444)
        recorder.communicate(timeout=60)
    assert recorder.returncode == 0 and report(trace)["unreachable_bytes"] == 2222


@both_engines
def test_a_freed_block_is_not_taken_for_spare_room_in_the_one_before(tmp_path, engine):
    source = """#include <cstdlib>
        void *volatile kept;
        __attribute__((noinline)) static void lose() {
            void *lost = malloc(7001);
            kept = malloc(5000);
            void *volatile *next = (void **)malloc(5000);
            *next = lost;
            free((void *)next);
        }
        int main() { lose(); }"""
    command = ["--leak-check", compiled(tmp_path, source, "-O1")]
    run(*record_command(engine, tmp_path / "trace", *command))
    assert report(tmp_path / "trace")["unreachable_bytes"] == 7001


def test_blocks_are_not_looked_for_in_the_program_that_replaces_theirs(tmp_path):
    """The new program is static, so the library never tells that the exec has succeeded."""
    source = """#include <cstdlib>
        #include <unistd.h>
        void *volatile kept;
        int main(int count, char **words) {
            kept = malloc(10);
            return count > 1 ? execl(words[1], words[1], nullptr) : sleep(2);
        }"""
    static = compiled(tmp_path, source, "-static").rename(tmp_path / "static")
    flags = ["--leak-check", "--duration", "700ms", compiled(tmp_path, source), static]
    run(*record_command("preload", tmp_path / "trace", *flags))
    assert "unreachable" not in {event["type"] for event in events(tmp_path / "trace")}


def test_a_program_that_is_still_being_loaded_is_not_called_stripped(tmp_path):
    """Its loader waits to open a pipe, in the place of its first library."""
    os.mkfifo(pipe := tmp_path / "library.so")
    script = f"(sleep 1.5; : > {pipe}) & sleep 0.85; LD_PRELOAD={pipe} exec /bin/true"
    flags = ["--duration", "1s", "sh", "-c", script]
    said = run(*record_command("bpf", tmp_path / "trace", *flags)).stderr
    assert "ended before it had loaded an allocator" in said and "stripped" not in said


def test_a_stripped_static_program_is_called_so_however_short_the_recording(tmp_path):
    app = compiled(tmp_path, "#include <unistd.h>\nint main() { sleep(1); }", "-static", "-s")
    command = record_command("bpf", tmp_path / "trace", "--duration", "300ms", app)
    said = run(*command, status=125).stderr
    assert "stripped static program" in said


def test_a_sampled_leak_check_is_refused_before_the_program_starts(tmp_path):
    flags = ["--leak-check", "--sample", "1M", "touch", "started"]
    assert "every block" in refusal("record", *flags, status=125, cwd=tmp_path)
    assert not list(tmp_path.iterdir())
