"""RSS figures are the program's own, and are fresh or absent."""

import signal
import subprocess
from pathlib import Path

import pytest
from profiling import program
from recording import attached, both_engines, compiled, echoing, record_command
from support import LINUX, MEMTRACK, MIB, capped, memtrack, report, run
from tracefile import ATTACHED, HEAP, RSS, STACKS, Trace


def footprint(mode):
    return program("footprint", "-pthread"), mode


@pytest.mark.parametrize("flags", [(), ("--rss",)])
@pytest.mark.parametrize("mode", ["threads", "early"])
def test_memtracks_buffers_are_not_counted(tmp_path, mode, flags):
    printed = run(*record_command("preload", tmp_path / "t", *flags, "--", *footprint(mode))).stdout
    assert int(printed) > 4 * MIB, "the buffers are too small to matter"
    result = report(tmp_path / "t")
    # Beside the block, there are the C library and a few pages for each thread.
    assert 19 * MIB < result["peak_rss_bytes"] < 25 * MIB
    assert result["processes"][0]["at_end"]["shared"] < MIB / 8


@pytest.mark.parametrize("flags, most", [("", 16), ("--never-block", 16), ("--sample 1K", 4)])
def test_the_buffers_of_a_process_are_limited(tmp_path, flags, most):
    command = record_command("preload", tmp_path / "t", *flags.split(), "--", *footprint("threads"))
    # So many threads that may not wait can lose events, which changes the status.
    printed = subprocess.run(command, capture_output=True, timeout=120).stdout
    assert MIB < int(printed) <= most * MIB + 101 * (64 << 10)


@pytest.mark.parametrize("size, count", [(200, 1_000_000), (8000, 40_000)])
def test_a_full_buffer_costs_precision_and_no_events(tmp_path, size, count):
    source = """
        #include <stdio.h>
        #include <stdlib.h>
        #include <unistd.h>
        int main() {
            setbuf(stdout, NULL);
            printf("started %d\\n", getpid());
            getchar();
            for (int i = 0; i < COUNT; i++)
                free(malloc(SIZE));
            puts("done");
            getchar();
        }"""
    app = compiled(tmp_path, source, "-fno-builtin", f"-DSIZE={size}", f"-DCOUNT={count}")
    with echoing(record_command("preload", tmp_path / "t", "--sample", "1K", app)) as recorder:
        recorder.send_signal(signal.SIGSTOP)
        print(end="x", file=recorder.stdin, flush=True)
        assert recorder.stdout.readline() == "done\n"
        recorder.send_signal(signal.SIGCONT)
        recorder.communicate("x", timeout=60)
    result = report(tmp_path / "t", "--min-size", size, "--max-size", size)
    error = result["standard_errors"]["allocations"]
    assert result["complete"] and 0 < error < count / 30
    assert abs(result["allocations"] - count) < 5 * error


@both_engines
@pytest.mark.parametrize("flags", [(), ("--rss",)])
def test_a_child_does_not_get_its_parents_peak(tmp_path, engine, flags):
    run(*record_command(engine, tmp_path / "t", *flags, "--", *footprint("spawn")))
    result = report(tmp_path / "t")
    parent, *children = (process["peak_rss_bytes"] for process in result["processes"])
    assert parent > 63 * MIB
    assert len(children) == 3 and all(0 < child < 8 * MIB for child in children)
    assert result["unexplained_rss_bytes"] == 0


@both_engines
@pytest.mark.parametrize("flags", [(), ("--max-size", "6K")])
def test_rss_keeps_up_where_there_is_no_last_reading(tmp_path, engine, flags):
    with echoing(footprint("grow")) as process:
        with attached(engine, tmp_path / "t", *flags, "--pid", process.pid) as recorder:
            print(file=process.stdin, flush=True)
            recorder.wait(timeout=60)
    result = report(tmp_path / "t")
    heap, at_end = result["peak_bytes"], result["processes"][0].get("at_end")
    assert result["peak_rss_bytes"] > heap / 2 > 8 * MIB
    assert not at_end or at_end["anon"] > heap * 0.7


@both_engines
@pytest.mark.parametrize("before, during", [(64, 1), (40, 64)])
def test_an_attach_has_the_peak_of_the_recording(tmp_path, engine, before, during):
    with echoing((*footprint("spikes"), str(before), str(during))) as process:
        with attached(engine, tmp_path / "t", "--pid", process.pid):
            print(file=process.stdin, flush=True)
            process.stdout.readline()
    result, text = report(tmp_path / "t"), memtrack("report", tmp_path / "t").stdout
    assert during * MIB - MIB < result["peak_rss_bytes"] < during * MIB + 4 * MIB
    assert result.get("peak_rss_is_at_least", False) == ("brief spike" in text) == (before > during)


def test_rss_over_time_does_not_add_up_pages_that_processes_share(save):
    trace = Trace(HEAP | STACKS | RSS)
    trace.event("rss", 8 * MIB, 0, 0)
    for pid in range(101, 110):
        trace.switch(100)
        trace.fork(pid)
        trace.event("rss", 7 * MIB, 0, 0)
    trace.switch(100)
    trace.exit(0)
    trace.switch(101)
    trace.event("rss", MIB, 0, 0)
    path = save(trace)
    assert "largest RSS 7.00 MiB" in memtrack("top", path).stdout
    # This format has the same series as the page's chart, and then the peak.
    text = memtrack("export", path, "--format", "heaptrack").stdout
    series = [int(line[2:], 16) * 4096 // MIB for line in text.splitlines() if line[0] == "R"]
    assert series == [8] * 10 + [7, 8]


@pytest.mark.parametrize("growth, is_shown", [(MIB, True), (10 * MIB, False)])
def test_a_reading_that_the_heap_has_outgrown_is_left_out(save, growth, is_shown):
    trace = Trace(HEAP | STACKS | ATTACHED)
    trace.event("footprint", 8 * MIB, 0, 0)
    trace.alloc(growth)
    trace.exit(137, 9)
    assert ("at_end" in report(save(trace))["processes"][0]) == is_shown


def test_empty_address_space_costs_a_reading_nothing(tmp_path):
    if LINUX < (6, 7):
        pytest.skip("the kernel can pass over a hole only from Linux 6.7")
    if subprocess.run(footprint("sparse")).returncode:
        pytest.skip("this host does not overcommit")
    command = record_command("preload", tmp_path / "t", "--resident", "--", *footprint("sparse"))
    run(*command, **capped(1 << 30, 5))
    assert 2 * MIB <= report(tmp_path / "t")["residency"]["parts"]["anonymous"] < 6 * MIB


def test_bpf_counts_the_pages_that_each_cpu_has_yet_to_add():
    if LINUX < (6, 16):
        pytest.skip("before Linux 6.16, /proc may leave those pages out too")
    conform = Path(MEMTRACK).with_name("memtrack-conform")
    fixtures = ["rss/anonymous:glibc-dynamic", "rss/exec", "rss/main_thread_exits", "rss/spike"]
    run(conform, "--engine=bpf", "--strict", "--rss-tolerance=100K", *fixtures)
