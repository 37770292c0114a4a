"""Old, new, growing, damaged and oversized traces."""

import json
import re
import struct
import subprocess

import pytest
import zstandard
from support import (
    DATA,
    MEMTRACK,
    MIB,
    assert_has,
    capped,
    events,
    functions,
    memtrack,
    refusal,
    report,
    run,
    server,
)
from tracefile import (
    DEFINITIONS,
    DETAILS,
    EVENTS_CHUNK,
    HEADS,
    HEAP,
    SKIPPABLE_CHUNK,
    Trace,
    counted,
    packed,
    varints,
)


def test_the_version_names_the_release_and_the_format():
    assert re.fullmatch(
        r"memtrack \d+\.\d+\.\d+ \(trace format 3\)\n", memtrack("--version").stdout
    )


@pytest.mark.parametrize(
    "number, printed", [(1, 0x451ACDF212EA161C), (2, 0x2F1A3E6884C6E61C), (3, 0xD8A90A6039E6561C)]
)
def test_a_trace_of_each_format_opens_whole(number, printed):
    path, digest, live = DATA / f"format-{number}.trace", 0, set()
    for event in events(path):
        if event["type"] == "alloc" and functions(event)[0] == "replace":
            live.add(event["addr"])
            digest = (digest * 1000003 + int(event["addr"], 16)) * 1000003 + event["size"]
        elif event["type"] == "free" and event["addr"] in live:
            live.remove(event["addr"])
            digest = digest * 1000003 + int(event["addr"], 16)
        digest %= 1 << 64
    assert digest == printed  # what format-1.c printed in that run
    result = report(path, "--function", "replace", "--metric", "count")
    assert_has(result, complete=True, allocations=3 * 500 + 33000, leaked_allocations=64)
    assert functions(result["sites"][0])[:2] == ["replace", "main"]
    assert [process["status"] for process in result["processes"]] == [0, 7]


def test_a_newer_format_is_refused_by_name(save):
    assert "has trace format 7" in refusal("report", save(Trace(version=7)))


def test_only_what_is_marked_as_optional_is_passed_over(save):
    assert report(save(Trace(HEAP | 1 << 15)))["complete"]
    assert "flag 20" in refusal("report", save(Trace(HEAP | 1 << 20)))
    for kind, complete in (SKIPPABLE_CHUNK | 999, True), (999, False):
        trace = Trace()
        trace.chunk(kind, b"from a later release")
        trace.alloc(8)
        assert_has(report(save(trace)), complete=complete, allocations=complete)


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"\x1f\x8b\x08", "gunzip"),
        (b"v 10400 3\n", "heaptrack_print"),
        (b"", "is empty"),
        (b"#!/bin/sh\n", "not a memtrack trace"),
        (b"MEMTRACK\1\0", "cut short"),
    ],
)
def test_what_is_no_trace_is_refused(tmp_path, content, cause):
    (tmp_path / "file").write_bytes(content)
    assert cause in refusal("report", tmp_path / "file")


def test_a_folder_without_a_recording_is_refused(tmp_path):
    assert "has no files of `memtrack watch`" in refusal("report", tmp_path)


def test_a_trace_can_be_read_while_it_grows(tmp_path):
    path, trace = tmp_path / "growing.trace", Trace()
    for count in range(1, 4):
        trace.alloc(10)
        trace.save(path, ending=None)
        with path.open("ab") as file:
            file.write(struct.pack("<IIQ", EVENTS_CHUNK, 500, 0) + b"half a chunk")
        assert_has(report(path), allocations=count, complete=False)
    assert_has(report(trace.save(path)), allocations=3, complete=True)


def test_a_trace_can_be_piped(save):
    with subprocess.Popen(["cat", save(server())], stdout=subprocess.PIPE) as cat:
        assert_has(report("/dev/stdin", stdin=cat.stdout), allocations=8, complete=True)


def huge_chunk(trace):
    trace.data += struct.pack("<IIQ", EVENTS_CHUNK, 0xFFFFFFFF, 0)


def compression_bomb(trace):
    trace.chunk(EVENTS_CHUNK, varints(1 << 40) + zstandard.compress(bytes(64 * MIB)))


def understated_column(trace):
    trace.chunk(EVENTS_CHUNK, varints(10) + zstandard.compress(bytes(64 * MIB)))


def too_many_events(trace):
    trace.columns[HEADS] += bytes(65537)


def long_name(trace):
    trace.string("x" * (65536 + 1))


def long_command(trace):
    trace.event("exec")
    trace.columns[DETAILS] += counted("x" * (MIB + 1))


def many_inlined_frames(trace):
    trace.columns[DEFINITIONS] += varints(1, 0, 0, 1 << 40)


def deep_stack(trace):
    trace.stack(["f"] * 65537)


def undefined_stack(trace):
    trace.event("sample", 1000)


@pytest.mark.parametrize(
    "spoil, cause",
    [
        (huge_chunk, "limit of 16 MiB"),
        (compression_bomb, "limit of 16 MiB"),
        (understated_column, "does not unpack"),
        (too_many_events, "limit of 65,536 events"),
        (long_name, "limit of 64 KiB"),
        (long_command, "malformed"),
        (many_inlined_frames, "limit of 1,024 inlined"),
        (deep_stack, "limit of 65,536 frames"),
        (undefined_stack, "malformed"),
    ],
)
def test_input_past_a_limit_is_refused_within_caps(save, spoil, cause):
    trace = server()
    trace.flush()
    spoil(trace)
    result = report(save(trace), **capped(megabytes=128, seconds=2))
    assert_has(result, complete=False, allocations=8)
    assert cause in result["incomplete_reason"]


@pytest.mark.parametrize("format_name", ["folded", "svg", "html", "pprof", "heaptrack", "jsonl"])
def test_the_deepest_stack_and_longest_name_fit_within_caps(save, format_name):
    trace = Trace()
    trace.alloc(8, ["f"] * 65535 + ["x" * 65536])
    done = memtrack("export", save(trace), "--format", format_name, binary=True, **capped(128, 5))
    assert done.stdout and not done.stderr


def repeat_chunk(trace, times):
    payload = b"".join(map(packed, trace.columns))
    for _ in range(times - 1):
        trace.chunk(EVENTS_CHUNK, payload)


@pytest.mark.parametrize(
    "definition, count",
    [(varints(0) + counted("x" * 65536), 200), (varints(2, 2048, 1), 1 << 21)],
    ids=["strings", "stack nodes"],
)
def test_too_many_definitions_are_refused_within_caps(save, definition, count):
    trace = Trace()
    trace.alloc(8, "main")
    # Nodes name a caller 2,048 back, so that no stack gets too deep first.
    for number in range(2048):
        trace.stack(f"f{number}")
    trace.flush()
    trace.columns[DEFINITIONS] += definition * count
    repeat_chunk(trace, 100)
    result = report(save(trace), **capped(megabytes=3072, seconds=60))
    assert_has(result, complete=False, allocations=1)
    assert "more names or stacks than the limit" in result["incomplete_reason"]


def test_too_many_processes_are_refused_within_caps(save):
    trace = Trace()
    trace.flush()
    for _ in range(65536):
        trace.event("fork", 1, False)
    repeat_chunk(trace, 1000)
    done = memtrack("export", save(trace), "--format", "folded", **capped(1024, 60))
    assert "limit of 1,048,576 processes" in done.stderr


def test_memory_does_not_grow_with_events(save):
    trace = Trace()
    for _ in range(32768):
        if len(trace.columns[HEADS]) == 3 and trace.columns[DEFINITIONS]:
            trace.flush()
        trace.next_addr = 0x10000
        trace.free(trace.alloc(8))
    repeat_chunk(trace, 300)
    result = report(save(trace), **capped(megabytes=64, seconds=60))
    assert_has(result, allocations=300 * 32767 + 1, peak_bytes=8, complete=True)


def test_a_live_block_takes_at_most_40_bytes(save):
    def peak_rss(chunks):
        trace = Trace()
        trace.stack("main")
        trace.string("malloc")
        trace.flush()
        # Each address is stored as a distance from the last, so a repeated chunk makes new blocks.
        trace.next_addr = 0
        for _ in range(65536):
            trace.last_pid = 100
            trace.alloc(8)
        repeat_chunk(trace, chunks)
        path = save(trace)
        done = run("/usr/bin/time", "-f", "%M", MEMTRACK, "report", "--json", path)
        assert json.loads(done.stdout)["leaked_allocations"] == chunks * 65536
        return int(done.stderr) * 1024

    # Just past a power of two, the table of buckets is at its emptiest.
    assert (peak_rss(33) - peak_rss(1)) / (32 * 65536) <= 40
