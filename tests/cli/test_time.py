"""Windows, ages, threads, and what the header says happened."""

import json
import re

import pytest
from support import DATA, MIB, assert_has, events, folded, functions, memtrack, refusal, report
from tracefile import ATTACHED, HEAP, MMAP, RSS, STACKS, Trace


def day(version=2):
    """Ten seconds. A table stays, a buffer goes at 4 s, and 100 bytes leak each second."""
    trace = Trace(version=version)
    trace.alloc(5000, "main table")
    buffer = trace.alloc(3000, "main buffer")
    for second in range(10):
        trace.at(second + 0.5)
        trace.alloc(100, "main leak")
        trace.free(trace.alloc(7, "main scratch"))
        if second == 4:
            trace.free(buffer)
    trace.at(9.999999)
    trace.exit()
    return trace


@pytest.mark.parametrize("version", [1, 2])
def test_a_window_counts_what_happened_in_it(save, version):
    result = report(save(day(version)), "--from", "3s", "--to", "-4", "--metric", "growth")
    assert_has(result, allocations=6, allocated_bytes=321, temporary_allocations=3, frees=4)
    assert_has(result, peak_bytes=8507, live_bytes=5600, growth_bytes=-2700, leaked_bytes=300)
    assert_has(result, wall_ns=3_000_000_000)
    growth = [(functions(site)[0], site["growth_bytes"]) for site in result["sites"]]
    assert (growth[0], growth[-1]) == (("leak", 300), ("buffer", -3000))


@pytest.mark.parametrize("time", ["2", "2s", "2000ms", "0:02", "-8s", "\u22128", " 2 S ", "0m2s"])
def test_a_moment_gives_what_was_live(save, time):
    expected = {"main;table": 5000, "main;buffer": 3000, "main;leak": 200}
    assert folded(save(day()), "--at", time) == expected


def test_the_end_is_just_before_the_last_exits(save):
    trace = day()
    assert_has(report(save(trace), "--from", 5), live_bytes=6000, growth_bytes=500)
    trace = Trace()
    for child, second in (101, 1), (102, 9.9):
        trace.switch(100)
        trace.fork(child)
        trace.alloc(child, "main child")
        trace.at(second)
        trace.exit()
    trace.switch(100)
    trace.at(10)
    trace.exit()
    assert_has(report(save(trace)), live_bytes=102, leaked_bytes=203)


def test_exports_and_diff_take_windows(save):
    path, window = save(day()), ("--from", 4, "--to", 6)
    assert folded(path, *window, "--metric", "growth") == {"main;leak": 200}
    assert len(events(path, *window)) == 7
    assert "-2.93 KiB  shrank" in memtrack("report", path, *window).stdout
    trace = Trace()
    trace.at(5)
    trace.alloc(2 * MIB, "main hoard")
    trace.at(10)
    paths = path, save(trace)
    assert "hoard" in memtrack("diff", *paths, *window, "--fail-on", "growth>1MiB", status=1).stdout
    memtrack("diff", *paths, "--from", 6, "--fail-on", "growth>1MiB")


def test_windows_work_on_the_released_format():
    path = DATA / "format-1.trace"
    middle = f"{report(path)['wall_ns'] // 2}ns"
    halves = report(path, "--to", middle), report(path, "--from", middle)
    assert sum(half["allocations"] for half in halves) == report(path)["allocations"]
    assert all(half["allocations"] for half in halves)


@pytest.mark.parametrize("command", ["report", "export --format jsonl"])
@pytest.mark.parametrize(
    "flags, cause",
    [
        ("--at soon", "not a time"),
        ("--at 11s", "outside"),
        ("--from -1m", "outside"),
        ("--from 6 --to 5", "before it starts"),
        ("--from -1 --at -2", "before it starts"),
    ],
)
def test_a_bad_time_is_refused_with_the_length(save, command, flags, cause):
    message = refusal(*command.split(), save(day()), *flags.split())
    assert cause in message and "lasts 10.000 s" in message


@pytest.mark.parametrize(
    "flags, expected",
    [
        ("--min-size 1K", dict(table=5000, buffer=3000)),
        ("--min-size 100 --max-size 100", dict(leak=1000)),
        ("--max-age 1ms", dict(scratch=70)),
        ("--min-age 8s", dict(table=5000, leak=200)),
        ("--min-age 2s --to 3s", dict(table=5000, buffer=3000, leak=100)),
    ],
)
def test_blocks_can_be_chosen_by_size_and_age(save, flags, expected):
    found = folded(save(day()), "--metric", "allocated", *flags.split())
    assert found == {f"main;{name}": size for name, size in expected.items()}


def test_threads_are_listed_by_name(save):
    trace = Trace()
    trace.alloc(10)
    trace.switch(100, tid=101)
    trace.event("thread_name", text="unnamed yet")
    block = trace.alloc(2048, "work")
    trace.alloc(1024, "work")
    trace.event("thread_name", text="worker-1")
    trace.switch(100)
    trace.free(block)
    path = save(trace)
    assert_has(
        report(path)["threads"][1], tid=101, name="worker-1", peak_bytes=3072, live_bytes=1024
    )
    text = memtrack("report", path, "--full").stdout
    assert re.search(r"101 +100 +3.00 KiB +1.00 KiB +2 +worker-1", text)


def test_the_header_explains_a_death(save):
    trace = Trace(argv=["server", "--port", "80"])
    trace.alloc(MIB, "main load")
    trace.event("title", text="server: busy\0\0\0")
    trace.fail(64, "main retry")
    trace.fail(1 << 40, "main grow", fn="realloc")
    trace.event("footprint", 3 * MIB, MIB, 0)
    trace.event("partly_seen", text="its pool is private")
    trace.exit(134, signal=6)
    path = save(trace)
    text, result = memtrack("report", path).stdout, report(path)
    assert "Process 100 (server: busy) was killed by SIGABRT (signal 6)" in text
    assert "lacks some of the allocations of process 100" in text
    assert re.search(
        r"RSS at the end +4.00 MiB .* 1.00 MiB of heap", memtrack("report", path, "--full").stdout
    )
    assert re.search(r"Failed allocations.*\n +1.00 TiB +realloc .*\n +grow ", text)
    assert_has(result, failed_allocations=2, allocations=1, allocated_bytes=MIB)
    assert [(f["size"], functions(f)[0]) for f in result["failures"]] == [
        (1 << 40, "grow"),
        (64, "retry"),
    ]
    assert_has(result["processes"][0], signal=6, status=134, title="server: busy", partly_seen=True)
    assert len(result["sites"]) == 1


def test_the_padding_of_a_title_from_before_the_attach_is_not_shown(save):
    words = ["server *:80", "", ""]
    attached = save(Trace(HEAP | ATTACHED, argv=words))
    assert "\n'server *:80'\n" in memtrack("report", attached).stdout
    launched = save(Trace(HEAP, argv=words))
    assert "\n'server *:80' '' ''\n" in memtrack("report", launched).stdout


def hidden_growth(evidence, heap=MIB, mapped=0):
    trace = Trace(HEAP | STACKS | RSS | MMAP)
    trace.alloc(heap)
    trace.mmap(1 << 40, mapped)
    trace.event(evidence, *dict(usage=(310 * MIB, 0, 0)).get(evidence, (300 * MIB, 10 * MIB, 0)))
    return trace


@pytest.mark.parametrize("evidence", ["rss", "footprint", "usage"])
def test_rss_that_the_heap_does_not_explain_is_named(save, evidence):
    path, warning = save(hidden_growth(evidence)), "does not explain most of the memory"
    assert warning in memtrack("report", path).stdout
    assert report(path)["unexplained_rss_bytes"] >= 299 * MIB
    done = memtrack("diff", save(day()), path, "--fail-on", "peak>=2MiB", "--format", "json")
    assert warning in done.stderr and json.loads(done.stdout)["head"]["unexplained_rss_bytes"]
    assert warning in memtrack("diff", save(day()), path).stdout
    for explained in dict(heap=200 * MIB), dict(mapped=300 * MIB):
        assert warning not in memtrack("report", save(hidden_growth(evidence, **explained))).stdout


def test_memory_from_a_parent_or_before_an_attach_is_not_unexplained(save):
    forked = hidden_growth("footprint", heap=300 * MIB)
    forked.fork(101)
    forked.event("footprint", 300 * MIB, 0, 0)
    attached = Trace(HEAP | ATTACHED)
    for anon in 900, 910:
        attached.event("footprint", anon * MIB, 0, 0)
    attached.event("usage", 2000 * MIB, 0, 0)
    for trace in forked, attached:
        assert report(save(trace))["unexplained_rss_bytes"] == 0
