"""Each format is read back by the tool that it is for, or by an independent parser."""

import gzip
import io
import math
import re
from itertools import accumulate
from xml.etree import ElementTree

import msgpack
import pytest
import zstandard
from support import (
    HOSTILE_AS_JSON,
    HOSTILE_AS_SHOWN,
    MIB,
    assert_has,
    cpu_profile,
    events,
    folded,
    functions,
    hostile,
    memtrack,
    refusal,
    report,
    run,
    server,
)
from tracefile import START_NS, Trace


@pytest.fixture
def export(tmp_path):
    def to_file(trace_path, format_name, *flags):
        path = tmp_path / f"export.{format_name}"
        memtrack("export", trace_path, "--format", format_name, "-o", path, *flags)
        return path

    return to_file


def odd_stacks():
    trace = Trace()
    inlined = trace.location("/bin/app", ("push", "vec.h", 5), ("fill", "app.c", 9))
    trace.alloc(1, ["main:3", inlined])
    trace.alloc(2, "... deep")
    trace.alloc(4, "main /lib/libz.so!")
    trace.alloc(8, "")
    trace.event("rmap", 2, 5)
    return trace


def test_jsonl_has_the_documented_keys(save):
    start, inlined, cut, unnamed, bare, rmap = events(save(odd_stacks()))
    assert start == dict(type="exec", pid=100, tid=100, time_ns=START_NS + 1000, argv=["app"])
    assert_has(inlined, type="alloc", fn="malloc", addr="0x10040", size=1)
    assert inlined["stack"][:2] == [
        dict(function="push", file="vec.h", line=5, module="app", offset="0x1001", inlined=True),
        dict(function="fill", file="app.c", line=9, module="app", offset="0x1001", inlined=False),
    ]
    assert cut["truncated"] and "truncated" not in inlined
    assert functions(unnamed) == [None, "main"]
    assert bare["stack"] == []
    assert_has(rmap, member="shared", pages=-3)


def test_jsonl_has_every_kind_of_event(save):
    last = {event["type"]: event for event in events(save(server()))}
    assert_has(last["realloc"], size=3000, addr="0x101c0", old_addr="0x10180")
    assert_has(last["free"], fn="free", addr="0x101c0")
    assert_has(last["munmap"], addr="0x701000", size=4096)
    assert_has(last["rss"], anon=3 * MIB, file=MIB, shared=0)
    assert_has(last["exit"], status=3)
    assert functions(last["mmap"]) == ["map_file", "main"]


def test_folded_merges_lines_and_marks_odd_stacks(save):
    assert folded(save(server()), "--metric", "allocated")["main;serve;render"] == 3010
    assert folded(save(odd_stacks())) == {
        "main;fill;push": 1,
        "[truncated];deep": 2,
        "main;[libz.so]": 4,
        "[no stack]": 8,
    }
    assert folded(save(cpu_profile(hot=3, cold=1))) == {"main;hot": 3, "main;cold": 1}


def pprof_top(path, *flags):
    """Each function's flat and cumulative values."""
    text = run("go", "tool", "pprof", "-top", "-nodefraction=0", *flags, path).stdout
    rows = re.findall(r"^ *(\S+) +\S+% +\S+% +(\S+) +\S+% +(.*)$", text, re.M)
    return {name: (flat, cumulative) for flat, cumulative, name in rows}


def test_pprof_reads_every_metric(save, export):
    path = export(save(server()), "pprof", "--metric", "leaked")
    assert pprof_top(path, "-unit=B")["main"] == ("0", "1500B")
    assert pprof_top(path, "-unit=B", "-sample_index=peak")["serve"] == ("0", "7000B")
    assert pprof_top(path, "-sample_index=count", "-lines")["log_line app.c:50"] == ("3", "3")
    top = pprof_top(export(save(odd_stacks()), "pprof"), "-unit=B")
    assert [top[name][1] for name in ("push (inline)", "[truncated]", "[libz.so]")] == [
        "1B",
        "2B",
        "4B",
    ]
    path = export(save(cpu_profile(hot=300, cold=100)), "pprof")
    assert pprof_top(path, "-sample_index=cpu")["hot"] == ("300ms", "300ms")


def test_pprof_has_the_standard_sample_types_and_each_mapping_once(save, export):
    path = export(save(server()), "pprof")
    for flag, value in dict(inuse_space="1500B", alloc_space="8540B").items():
        assert pprof_top(path, "-unit=B", f"-{flag}")["main"][1] == value
    for flag, value in dict(inuse_objects="2", alloc_objects="8").items():
        assert pprof_top(path, f"-{flag}")["main"][1] == value

    trace = Trace(argv=["./app"])
    library = trace.location("/lib/libz.so", ("inflate", "z.c", 1), build_id="beef")
    trace.alloc(1, [trace.location("/bin/app", ("main", "a.c", 1), build_id="ab12"), library])
    raw = run("go", "tool", "pprof", "-raw", export(save(trace), "pprof")).stdout
    mappings = re.findall(r"^\d+: \S+ (\S+) (\S+)", raw.split("Mappings\n")[1], re.M)
    assert mappings == [("/bin/app", "ab12"), ("/lib/libz.so", "beef")]


def test_heaptrack_print_gives_the_same_totals(save, export):
    text = run("heaptrack_print", export(save(server()), "heaptrack")).stdout
    assert "calls to allocation functions: 8 " in text
    assert "peak heap memory consumption: 8.00K\n" in text
    assert "total memory leaked: 1.50K\n" in text
    assert "temporary memory allocations: 4 " in text
    assert "Debuggee command was: /bin/app --port 80" in text
    assert re.search(r"4.00K peak .*\nparse\n +at app.c:40\n +in /lib/libjson.so.1", text)


def test_heaptrack_sees_no_leak_in_what_exec_discards(save, export):
    trace = odd_stacks()
    trace.exec("other")
    trace.alloc(5)
    text = run("heaptrack_print", export(save(trace), "heaptrack")).stdout
    assert "peak heap memory consumption: 15B\n" in text and "total memory leaked: 5B\n" in text


def codspeed_frames(path):
    frames, data = [], path.read_bytes()
    while data:
        frame = zstandard.ZstdDecompressor().decompressobj()
        content = frame.decompress(data)
        frames.append(list(msgpack.Unpacker(io.BytesIO(content))))
        assert b"".join(map(msgpack.packb, frames[-1])) == content  # whole, and in shortest form
        data = frame.unused_data
    return frames


def test_codspeed_has_its_keys_in_order(save, export):
    path = save(server())
    (plain,) = codspeed_frames(export(path, "codspeed"))
    assert " ".join(event["type"] for event in plain) == (
        "Malloc Calloc Malloc Free Malloc Free Malloc Free AlignedAlloc Realloc Mmap Munmap "
        "Free Malloc Free"
    )
    assert list(plain[9].items()) == [
        ("pid", 100),
        ("tid", 100),
        ("timestamp", START_NS + 12000),
        ("addr", 0x101C0),
        ("type", "Realloc"),
        ("old_addr", 0x10180),
        ("size", 3000),
    ]
    (physical,) = codspeed_frames(export(path, "codspeed", "--physical"))
    added = [tuple(event.values())[4:] for event in physical if event not in plain]
    assert added == [("Exec",), ("Rss", 0, MIB), ("Rss", 1, 3 * MIB), ("Exit",)]


def test_codspeed_has_each_block_that_a_sample_stands_for(save, export):
    trace = Trace(sample_bytes=4096)
    trace.free(trace.alloc(10))
    trace.alloc(1000, old=trace.alloc(100))
    trace.alloc(200, old=trace.alloc(2000))
    path, live, sizes = save(trace), {}, []
    for event in codspeed_frames(export(path, "codspeed"))[0]:
        if event["type"] == "Free" or "old_addr" in event:
            del live[event.get("old_addr", event["addr"])]
        if "size" in event:
            assert event["addr"] not in live
            live[event["addr"]] = event["size"]
            sizes.append(event["size"])
    for size in 10, 100, 1000, 2000, 200:
        assert sizes.count(size) == pytest.approx(1 / (1 - math.exp(-size / 4096)), abs=1)
    assert sorted(live.values()) == sorted(size for size in sizes if size in (200, 1000))


@pytest.mark.parametrize(("seconds", "peak"), [(0.5, 4096), (2, MIB)])
def test_a_thinned_sample_has_the_reports_peak_and_count_in_lists_of_blocks(
    save, export, seconds, peak
):
    trace = Trace(sample_bytes=4096)
    block = trace.alloc(64, interval=MIB)
    trace.at(seconds)
    trace.free(block)
    path, live, codspeed = save(trace), set(), []
    for event in codspeed_frames(export(path, "codspeed"))[0]:
        assert (event["addr"] in live) == (event["type"] == "Free")
        live ^= {event["addr"]}
        codspeed.append(64 if "size" in event else -64)
    lines = export(path, "heaptrack").read_text().splitlines()
    heaptrack = [int(line[0] + "64") for line in lines if line[0] in "+-"]
    for changes in codspeed, heaptrack:
        assert changes.count(64) == changes.count(-64) == pytest.approx(MIB / 64, abs=1)
        assert peak <= max(accumulate(changes)) <= peak + 4096 + 256


def test_codspeed_gives_an_rmap_event_its_address(save, export):
    trace, has_address = Trace(), 4
    trace.event("rmap", has_address, 6, 0x7F0000)
    trace.event("rmap", 0, 1)
    (frame,) = codspeed_frames(export(save(trace), "codspeed", "--physical"))
    assert [(event["addr"], event["delta"]) for event in frame[1:]] == [(0x7F0000, 3), (0, -1)]


def test_codspeed_types_mimallocs_calls_as_its_own_tracker_does(save, export):
    types = dict(mi_malloc_aligned="Malloc", mi_zalloc_aligned="Calloc", memalign="AlignedAlloc")
    trace = Trace()
    for function in types:
        trace.alloc(8, fn=function)
    (frame,) = codspeed_frames(export(save(trace), "codspeed"))
    assert [event["type"] for event in frame] == list(types.values())


@pytest.mark.parametrize("count, sizes", [(0, [0]), (65536, [65536]), (65537, [65536, 1])])
def test_codspeed_frames_hold_at_most_65536_events(save, export, count, sizes):
    trace = Trace()
    for _ in range(count):
        trace.free(16)
    assert list(map(len, codspeed_frames(export(save(trace), "codspeed")))) == sizes


def test_users_text_stays_text(save, export):
    path = save(hostile())
    assert functions(events(path)[2])[0] == HOSTILE_AS_JSON
    assert report(path)["processes"][0]["argv"] == ["app", HOSTILE_AS_JSON]
    assert folded(path) == {"main;" + HOSTILE_AS_SHOWN.replace(";", ":"): 100}
    text = memtrack("report", path).stdout
    assert HOSTILE_AS_SHOWN in text and "\033" not in text
    svg = ElementTree.parse(export(path, "svg"))
    assert f"{HOSTILE_AS_SHOWN} (100 B, 100.0%)" in [t.text for t in svg.iterfind(".//{*}title")]
    assert pprof_top(export(path, "pprof"))[HOSTILE_AS_SHOWN] == ("100B", "100B")
    text = run("heaptrack_print", "--shorten-templates=0", export(path, "heaptrack")).stdout
    assert f"\n{HOSTILE_AS_SHOWN}\n" in text


@pytest.mark.parametrize("format_name", ["jsonl", "folded", "svg", "pprof", "heaptrack"])
def test_an_incomplete_trace_is_marked_in_the_output(save, format_name):
    done = memtrack("export", save(server(), ending=None), "--format", format_name, binary=True)
    output = gzip.decompress(done.stdout) if format_name == "pprof" else done.stdout
    assert b"incomplete" in output and b"incomplete" in done.stderr


def test_the_extension_chooses_the_format(save, tmp_path):
    memtrack("export", save(server()), "-o", tmp_path / "graph.SVG")
    assert ElementTree.parse(tmp_path / "graph.SVG").getroot().tag.endswith("svg")


def test_a_failed_export_destroys_nothing(save, tmp_path):
    path, old = save(server()), tmp_path / "old.svg"
    old.write_text("old")
    assert "no module" in refusal("export", path, "-o", old, "--module", "absent")
    assert "is the trace being read" in refusal("export", path, "--format", "svg", "-o", path)
    assert "No space" in refusal("export", path, "--format", "jsonl", "-o", "/dev/full")
    assert "No such file" in refusal("export", path, "-o", tmp_path / "absent/a.svg")
    assert "--format jsonl|folded" in refusal("export", path)
    assert "not a format" in refusal("export", path, "--format", "png")
    assert old.read_text() == "old" and report(path)["complete"]
    assert sorted(tmp_path.iterdir()) == [path, old]
