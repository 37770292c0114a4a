import os
import pty
import re

import pytest
from support import (
    MEMTRACK,
    MIB,
    assert_has,
    cpu_profile,
    events,
    folded,
    functions,
    memtrack,
    refusal,
    report,
    server,
)
from tracefile import HEAP, REGIONS, SAMPLES, STACKS, Trace


def test_totals_follow_the_counting_rules(save):
    totals = dict(
        allocations=8,
        frees=6,
        allocated_bytes=8540,
        peak_bytes=8000,
        leaked_bytes=1500,
        leaked_allocations=2,
        temporary_allocations=4,
        peak_rss_bytes=5 * MIB,
        peak_mapped_bytes=3 * 4096,
    )
    result = report(save(server()))
    assert_has(result, **totals, lost_events=0, complete=True)
    (process,) = result["processes"]
    assert_has(process, **totals, pid=100, argv=["/bin/app", "--port", "80"], status=3)
    assert_has(process["at_highest_rss"], anon=3 * MIB, file=MIB, heap=5000)
    assert [(s["up_to_bytes"], s["allocations"]) for s in result["sizes"]] == [
        (16, 4),
        (512, 1),
        (1024, 1),
        (4096, 2),
    ]


@pytest.mark.parametrize(
    "metric, function, key, value",
    [
        ("peak", "parse", "peak_bytes", 4000),
        ("leaked", "load_config", "leaked_bytes", 1000),
        ("count", "log_line", "allocations", 3),
        ("temporary", "log_line", "temporary_allocations", 3),
        ("mapped", "map_file", "peak_mapped_bytes", 3 * 4096),
    ],
)
def test_the_metric_ranks_the_sites(save, metric, function, key, value):
    (site,) = report(save(server()), "--metric", metric, "--top", 1)["sites"]
    assert (functions(site)[0], site[key]) == (function, value)


def test_the_full_text_has_the_totals_then_stacks_with_lines(save):
    text = memtrack("report", save(server()), "--full").stdout
    assert re.match(
        r"(.+\n)+\n/bin/app --port 80\n +Peak heap +7.81 KiB.*\n"
        r" +Live at exit +1.46 KiB +in 2 allocations\n"
        r" +Allocations +8 .*\n +Temporary +4 ",
        text,
    )
    assert re.search(r"Peak RSS +5.00 MiB +3.00 MiB anonymous.* 4.88 KiB of heap", text)
    assert "    parse  app.c:40\n    serve  app.c:30\n    main  app.c:11\n" in text
    assert "\033" not in text


def test_depth_does_not_count_inlined_frames(save):
    trace = Trace()
    inlined = trace.location("/bin/app", ("push", "vec.h", 5), ("fill", "app.c", 9))
    trace.alloc(1, ["start", "main", inlined])
    text = memtrack("report", save(trace), "--depth", 1).stdout
    assert "    push  vec.h:5 (inlined)\n    fill  app.c:9\n    ... 2 more frames\n" in text


@pytest.mark.parametrize("no_color, coloured", [("", True), ("1", False)])
def test_a_terminal_gets_colour(save, no_color, coloured):
    ours, theirs = pty.openpty()
    child = os.posix_spawn(
        MEMTRACK,
        [MEMTRACK, "report", save(Trace())],
        {"NO_COLOR": no_color},
        file_actions=[(os.POSIX_SPAWN_DUP2, theirs, 1)],
    )
    assert os.waitpid(child, 0)[1] == 0
    assert (b"\033[1m" in os.read(ours, 4096)) == coloured


def test_recursion_counts_once_towards_inclusive_cost(save):
    trace = Trace()
    trace.alloc(100, "main walk walk walk")
    trace.alloc(10, "main walk visit")
    assert [tuple(row.values()) for row in report(save(trace))["functions"]] == [
        ("walk", 100, 110),
        ("visit", 10, 10),
        ("main", 0, 110),
    ]


def family():
    trace = Trace(argv=("make",))
    inherited = trace.alloc(100, "main")
    trace.fork(101)
    trace.free(inherited)
    trace.alloc(7, "main before_exec")
    trace.exec("/usr/bin/cc", "a b.c")
    trace.alloc(2000, "main compile")
    trace.switch(101, tid=102)
    trace.alloc(300, "worker")
    trace.switch(101)
    trace.event("exit", 0)
    trace.switch(100)
    trace.fork(101)
    trace.event("unseen", text="it is static")
    return trace


def test_each_process_has_its_command_and_totals(save):
    path = save(family())
    result = report(path)
    assert_has(result, peak_bytes=2400, leaked_bytes=2400, frees=0, complete=True)
    make, compiler, unseen = result["processes"]
    assert_has(make, argv=["make"], leaked_bytes=100, status=None, unseen=False)
    assert_has(compiler, argv=["/usr/bin/cc", "a b.c"], allocated_bytes=2307, leaked_bytes=2300)
    assert_has(unseen, pid=101, parent_pid=100, unseen=True, unseen_reason="it is static")
    text = memtrack("report", path).stdout
    assert re.search(r"101 +2.25 KiB .* /usr/bin/cc 'a b.c'", text)
    assert "lacks the allocations of process 101 (make): it is static" in text


@pytest.mark.parametrize(
    "flags, peak",
    [(["--pid", 100], 100), (["--process", "cc"], 2300), (["--tid", 102], 300)],
)
def test_processes_and_threads_can_be_selected(save, flags, peak):
    assert report(save(family()), *flags)["peak_bytes"] == peak


@pytest.mark.parametrize("module", ["libjson", "libjson.so.1", "/lib/libjson.so.1"])
def test_a_module_can_be_selected(save, module):
    assert_has(report(save(server()), "--module", module), allocations=1, peak_bytes=4000)


def test_a_function_selects_what_it_calls_too(save):
    assert_has(report(save(server()), "--function", "serv"), peak_bytes=7000, leaked_bytes=500)


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--module", "libjs"], "no module 'libjs'; it has app, libjson.so.1"),
        (["--function", "absent"], "no function"),
        (["--region", "absent"], "no region 'absent'"),
        (["--pid", 5], "no such process"),
        (["--tid", 5], "thread 5"),
        (["--module", ""], "is empty"),
        (["--metric", "samples"], "record with `memtrack cpu`"),
        (["--metric", "size"], "use peak, leaked"),
        (["--top", "-1"], "whole number"),
        (["--top"], "needs a value"),
        (["--colour"], "--colour is not an option"),
        (["second.trace"], "usage: memtrack report"),
        (["--suppressions", "/absent"], "cannot read /absent"),
    ],
)
def test_mistakes_are_refused(save, flags, message):
    assert message in refusal("report", save(server()), *flags)


def test_suppressions_hide_leaks_and_count_them(save, tmp_path):
    known = tmp_path / "known.supp"
    known.write_bytes(b"\xef\xbb\xbf# known\r\n  leak:^load_*g$ \r\n\r\nleak:libjson\r\n")
    path = save(server())
    result = report(path, "--suppressions", known)
    assert_has(result, leaked_bytes=500, leaked_allocations=1, suppressed_bytes=1000)
    assert_has(result, peak_bytes=8000)
    assert [tuple(row.values()) for row in result["suppressions"]] == [
        ("^load_*g$", 1, 1000),
        ("libjson", 0, 0),
    ]
    assert re.search(
        r"Suppressed +1000 B +in 1 leaked", memtrack("report", path, "--suppressions", known).stdout
    )
    known.write_text("leak:a\r\n\r\nload_config\r\n")
    assert "known.supp:3: 'load_config'" in refusal("report", path, "--suppressions", known)


def benchmark():
    trace = Trace(HEAP | STACKS | REGIONS)
    trace.start("parse")
    tree = trace.alloc(100, "main parse")
    trace.start("inner")
    trace.alloc(20, "main parse intern")
    trace.stop("inner")
    trace.stop("parse")
    trace.start("")
    trace.free(tree)
    page = trace.alloc(3000, "main render")
    trace.stop("render")
    trace.free(page)
    trace.start("")
    trace.alloc(5, "main parse")
    trace.stop("parse")
    return trace


def test_a_region_holds_the_allocations_between_its_edges(save):
    path = save(benchmark())
    assert_has(report(path, "--region", "parse"), allocated_bytes=125, leaked_bytes=25)
    assert_has(report(path, "--region", "inner"), allocated_bytes=20, wall_ns=2000)
    assert_has(
        report(path, "--region", "render"), peak_bytes=3000, leaked_bytes=0, temporary_allocations=0
    )
    assert [(r["name"], r["visits"], r["allocations"]) for r in report(path)["regions"]] == [
        ("parse", 2, 3),
        ("inner", 1, 1),
        ("render", 1, 1),
    ]
    assert folded(path, "--region", "render") == {"main;render": 3000}
    calls = [event["type"] for event in events(path, "--region", "render") if "addr" in event]
    assert calls == ["alloc", "free"]


def test_unbalanced_edges_keep_the_profile(save):
    trace = Trace(SAMPLES | STACKS | REGIONS)
    trace.stop("stray")
    trace.start("hot")
    trace.start("hot")
    trace.samples(3, "main")
    trace.stop("hot")
    trace.samples(1, "main")
    trace.start("hot")
    trace.samples(2, "main")
    assert report(save(trace), "--region", "hot")["samples"] == 5


def test_a_cpu_report_opens_with_times(save):
    text = memtrack("report", save(cpu_profile(hot=300, cold=100))).stdout
    assert re.match(
        r"app\n +Wall time .*\n +User time +390 ms\n +System time +10.0 ms\n +Peak RSS +8.00 MiB\n"
        r" +Samples +400 +at 1000 Hz\n\nTop functions by CPU samples, self\n.*\n +300 +75.0% .*hot",
        text,
    )


@pytest.mark.parametrize(
    "lost, ending, reason",
    [(4, 0, "4 events were lost"), (0, 1, "allocator"), (0, 2, "failed"), (0, None, "cut short")],
)
def test_an_incomplete_trace_says_why(save, lost, ending, reason):
    trace = server()
    trace.event("lost", lost)
    path = save(trace, ending=ending)
    assert_has(report(path), complete=False, lost_events=lost, allocations=8)
    assert re.search(f"incomplete: .*{reason}", memtrack("report", path).stdout)
