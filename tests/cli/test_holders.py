"""`record --holders` and its views. fixtures/holders has the sizes of each kind of container."""

import functools
import json
import os
import re
import signal
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from profiling import shared_folder
from recording import (
    attached,
    both_engines,
    compiled,
    record_command,
    status_of,
    traces_siblings,
    wait_until,
)
from support import (
    HOSTILE,
    HOSTILE_AS_JSON,
    MEMTRACK,
    events,
    folded,
    memtrack,
    refusal,
    report,
    run,
)
from test_export import pprof_top
from tracefile import HEAP, HOLDERS, STACKS, Trace

pytest_plugins = ["browsing"]

# With its vtable, and the counts that make_shared puts before it.
MESSAGE = 992 + 8 + 16
AUDIT = "audit;fill;Message"


@functools.cache
def service(stripped=False):
    folder = Path(shared_folder().name)
    path = folder / ("stripped" if stripped else "holders")
    if stripped:
        run("strip", service(), "-o", path)
        return path
    library = folder / "libholders.so"
    keeper = "static __thread void *volatile in_library; void keep(void *p) { in_library = p; }"
    run("cc", *"-shared -fPIC -xc - -o".split(), library, input=keeper)
    source = Path(__file__).parent / "programs/holders.cc"
    run("c++", "-O2", "-g", "-pthread", source, library, "-o", path)
    return path


@functools.cache
def recorded(mode, count=3000, engine="auto", *flags, stripped=False, status=0):
    trace = Path(shared_folder().name, f"{mode}{count}{engine}{len(flags)}{stripped}.trace")
    command = record_command(engine, trace, "--holders", *flags, service(stripped), mode, count)
    run(*command, status=status, env={**os.environ, "SECRET": "hunter2-" * 4})
    return trace


def held(trace, *flags):
    return folded(trace, "--metric", "held", *flags)


def test_a_global_is_seen_whole_before_its_destructor():
    trace = recorded("exit")
    assert held(trace)[AUDIT] == pytest.approx(3000 * MESSAGE, rel=0.002)
    assert held(trace)["audit;fill"] == 4096 * 16
    data = report(trace)
    assert sum(held(trace).values()) == data["held_bytes"]
    assert data["held_bytes"] == pytest.approx(data["peak_bytes"], rel=0.002)
    assert data["holders"][0]["path"] == AUDIT.split(";")
    assert data["sites"][0]["held_by"][0]["path"] == AUDIT.split(";")
    assert AUDIT not in held(trace, "--at=-0s")


def test_the_report_opens_with_the_holder():
    text = memtrack("report", recorded("exit")).stdout
    assert text.startswith("audit holds 2.97 MiB of the ")
    path = (
        r"audit → std::vector's buffer \(holders.cc:38\) → [\d,]+ × Message \(make, holders.cc:29\)"
    )
    assert re.search(path, text)
    assert "; held by audit" in text and ", audit grew most, by " in text


def test_every_live_block_is_in_each_scan_and_no_contents_are():
    trace = recorded("exit")
    sizes, scans = {}, []
    for event in events(trace):
        if event["type"] == "alloc":
            sizes[event["addr"]] = event["size"]
        elif event["type"] == "free":
            del sizes[event["addr"]]
        elif event["type"] == "holder_scan":
            scans.append(event["size"])
    assert scans[-1] == sum(sizes.values()) and len(scans) > 3
    assert "hunter2" not in memtrack("export", trace, "--format", "jsonl").stdout


def test_the_size_of_a_scan_does_not_depend_on_the_number_of_blocks():
    def largest_scan(trace):
        times = [e["time_ns"] for e in events(trace) if e["type"] in ("holder", "held", "shared")]
        return max(map(times.count, times))

    assert largest_scan(recorded("exit", 30000)) < 40


def test_a_container_that_is_moved_away_to_be_destroyed_keeps_its_name():
    assert held(recorded("swap"))[AUDIT] == pytest.approx(3000 * MESSAGE, rel=0.005)


@pytest.mark.parametrize("words", [("bpf",), ("auto", "--rss", "--leak-check")])
def test_a_traced_process_is_scanned_in_passing(words):
    scans = [e for e in events(recorded("exit", 30000, *words)) if e["type"] == "holder_scan"]
    assert len(scans) > 1 and all(scan["scanned"] for scan in scans)
    assert report(recorded("exit", 30000, *words))["holders"][0]["path"][0] == "audit"


def test_a_local_is_named_by_thread_and_function():
    assert report(recorded("thread"))["holders"][0]["path"] == [
        "[stack of worker, in serve]",
        "fill",
        "Message",
    ]


def test_a_thread_local_variable_of_a_library_is_named():
    assert held(recorded("library"))["in_library;main"] == 123456


def test_a_stripped_program_has_offsets_and_still_its_classes():
    address = re.search(r"^0*(\w+) B audit$", run("nm", service()).stdout, re.M)[1]
    root, line, kind = report(recorded("exit", stripped=True))["holders"][0]["path"]
    assert (root, kind) == (f"[stripped+0x{address}]", "Message")
    assert line.startswith("[stripped+0x")


def test_a_long_list_of_parameters_does_not_hide_a_static_variable(tmp_path):
    source = """#include <cstdlib>
        struct a_type_with_a_long_name {};
        using type = a_type_with_a_long_name;
        void get(type, type, type, type, type) { static void *volatile seen; seen = malloc(99999); }
        int main() { get({}, {}, {}, {}, {}); }"""
    run(*record_command("preload", tmp_path / "t", "--holders", compiled(tmp_path, source)))
    assert "get(…)::seen →" in memtrack("report", tmp_path / "t").stdout


def test_a_child_counts_only_its_own_blocks():
    trace = recorded("fork")
    parent, child = (process["pid"] for process in report(trace)["processes"])
    assert held(trace)[AUDIT] == pytest.approx(3000 * MESSAGE, rel=0.005)
    assert held(trace)["later;fill;Message"] == pytest.approx(6000 * MESSAGE, rel=0.005)
    assert AUDIT in held(trace, "--pid", parent) and AUDIT not in held(trace, "--pid", child)
    text = memtrack("report", trace).stdout
    assert "live in 2 processes, each at its own moment" in text
    assert "Between the scans at" not in text


def test_at_chooses_among_the_scans():
    trace = recorded("phases")
    assert report(trace)["holders"][0]["path"][0] == "later"
    scans = [event for event in events(trace) if event["type"] == "holder_scan"]
    first_peak = next(scan for scan in scans if scan["size"] > 2990 * MESSAGE)
    highest = max(scans, key=lambda scan: scan["size"])
    at = report(trace)["holder_scan"]["time_ns"] - (highest["time_ns"] - first_peak["time_ns"])
    assert held(trace, "--at", f"{at / 1e9:.9f}s")[AUDIT] > 2990 * MESSAGE


def await_scan(trace, count):
    command = [MEMTRACK, "export", trace, "--format=folded", "--metric=held"]
    line = f"{AUDIT} {count * MESSAGE}\n".encode()
    wait_until(lambda: line in subprocess.run(command, capture_output=True).stdout)


@contextmanager
def obeying(*wrapper):
    command = [*map(str, wrapper), service(), "obey", "0"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def fill(count):
            os.write(process.stdin.fileno(), b"%d\n" % count)
            assert process.stdout.readline() == b"ready\n"

        assert process.stdout.readline() == b"ready\n"
        yield process, fill
        process.stdin.close()
        assert process.wait(timeout=60) == 0


@both_engines
def test_a_program_that_waits_at_a_new_high_is_scanned_and_does_not_notice(tmp_path, engine):
    trace = tmp_path / "trace"

    with obeying(*record_command(engine, trace, "--holders", "--")) as (_, fill):
        fill(3000)
        await_scan(trace, 3000)
        fill(1)


@both_engines
def test_a_scan_does_not_continue_a_stopped_program(tmp_path, engine):
    trace = tmp_path / "trace"
    command = record_command(engine, trace, "--holders", service(), "stop", 3000)

    with subprocess.Popen(command, stdout=subprocess.PIPE) as recorder:
        pid = int(recorder.stdout.readline())
        try:
            await_scan(trace, 3000)
            wait_until(lambda: status_of(pid)["State"][0] in "Tt")
        finally:
            os.kill(pid, signal.SIGCONT)
            os.kill(recorder.pid, signal.SIGCONT)
        assert recorder.wait(timeout=60) == 0


@traces_siblings
@both_engines
def test_after_an_attach_older_memory_is_a_root(tmp_path, engine):
    with obeying() as (process, fill):
        fill(1100)
        with attached(engine, tmp_path / "old", "--holders", "--pid", process.pid):
            fill(500)
        with attached(engine, tmp_path / "new", "--holders", "--pid", process.pid):
            fill(1000)
    # Only the second time does the log get a new buffer.
    assert held(tmp_path / "old")["[before the attach];Message"] >= 500 * MESSAGE
    assert held(tmp_path / "new")[AUDIT] == 1000 * MESSAGE


@pytest.mark.parametrize("flag", ["--sample=512K", "--never-block"])
def test_sampling_is_refused_before_the_program_starts(tmp_path, flag):
    said = refusal("record", "--holders", flag, "touch", tmp_path / "ran", status=125, cwd=tmp_path)
    assert "--holders has to know every block" in said and not os.listdir(tmp_path)


def test_a_program_is_scanned_before_it_starts_another():
    assert held(recorded("exec"))[AUDIT] == pytest.approx(3000 * MESSAGE, rel=0.005)


def test_a_stripped_array_is_one_root():
    assert report(recorded("array", 1, stripped=True))["holders"][0]["retained_bytes"] == 100 * 5000


def test_a_killed_program_has_its_last_scan():
    assert report(recorded("kill", status=137))["holders"][0]["path"][0] == "audit"


def scanned(name="audit", size=1000, problem=None, other=0):
    """A root keeps `size` bytes, and shares `other` more with `cache`."""
    trace = Trace(HEAP | STACKS | HOLDERS)
    trace.alloc(size + other, "main:1 make:2")
    stack = trace.stack("main:1 make:2")
    if not problem:
        trace.event("holder", trace.string(name), 0, 0, 0, 0, 0)
        trace.event("holder", 0, stack, 1, 0, 0, 0)
        trace.event("holder", trace.string("cache"), 0, 0, 0, 0, 0)
        trace.event("held", 0, stack, 2, 0b11, size, 1)
        trace.event("held", 0, stack, 2, 0b10, other, 1)
        trace.event("shared", 0, 0, 2, 3, other, 1)
    trace.event("holder_scan", trace.string(problem), 0, 3, 0, size + other, 0)
    return trace


def test_shared_bytes_are_marked_and_their_other_holders_listed(save):
    trace = save(scanned(other=24))
    assert "24 B of it is shared with cache" in memtrack("report", trace).stdout
    (holder,) = report(trace)["holders"]
    assert (holder["retained_bytes"], holder["shared_bytes"]) == (1000, 24)
    assert holder["shared_with"] == ["cache"]
    assert holder["steps"][0]["retained_bytes"] == 1024


def test_each_large_branch_has_a_row_with_its_own_size(save):
    trace = Trace(HEAP | STACKS | HOLDERS)
    trace.event("holder", trace.string("service"), 0, 0, 0, 0, 0)
    for step, (name, size) in enumerate((("keys", 300), ("scripts", 700)), 2):
        trace.event("holder", 0, trace.stack(f"main:1 {name}:2"), 1, 0, 0, 0)
        trace.event("held", 0, trace.stack(f"main:1 {name}:2"), step, 0b11, size, 1)
    trace.event("holder_scan", 0, 0, 3, 0, 1000, 0)
    text = memtrack("report", save(trace)).stdout
    assert "; 700 B of that is through scripts (app.c:2)." in text
    assert re.search(r"1000 B .* service\n +700 B .* → scripts .*\n +300 B .* → keys ", text)


def test_stacks_that_are_added_up_name_the_holders_of_them_all(save):
    trace = Trace(HEAP | STACKS | HOLDERS)
    sizes = (("cache", 400), ("audit", 300), ("audit", 300))
    for line, (_, size) in enumerate(sizes):
        trace.alloc(size, f"main:{line + 1} serve:5 make:7")
    for line, (name, size) in enumerate(sizes):
        trace.event("holder", trace.string(name), 0, 0, 0, 0, 0)
        trace.event("held", 0, trace.stack(f"main:{line + 1} serve:5 make:7"), line + 1, 1, size, 1)
    trace.event("holder_scan", 0, 0, 3, 0, 1000, 0)
    assert "held by audit (60.0%) and cache" in memtrack("report", save(trace)).stdout


def test_growth_is_from_the_scan_nearest_to_from(save):
    trace = Trace(HEAP | STACKS | HOLDERS)
    stack = trace.stack("main:1")
    for sizes in (100, 0), (500, 0), (600, 300):
        trace.now += 1_000_000_000
        for number, (name, size) in enumerate(zip(("audit", "cache"), sizes), 1):
            trace.event("holder", trace.string(name), 0, 0, 0, 0, 0)
            trace.event("held", 0, stack, number, 1, size, 1)
        trace.event("holder_scan", 0, 0, 0, 0, sum(sizes), 0)
    path = save(trace)
    assert "audit grew most, by 500 B" in memtrack("report", path, "--from", "1s").stdout
    assert "cache grew most, by 300 B" in memtrack("report", path, "--from", "2s").stdout
    assert held(path, "--at", "2.1s") == {"audit": 500}


def test_a_process_that_was_not_scanned_is_marked(save):
    trace = save(scanned(problem="another program traces it"))
    assert (
        "not scanned near its peak: another program traces it" in memtrack("report", trace).stdout
    )
    assert report(trace)["holder_scan"]["unscanned"][0]["pid"] == 100
    assert "cannot be judged" in memtrack("report", trace, "--fail-on=held>1MiB", status=2).stderr


@pytest.mark.parametrize(("burst", "status"), [(900_000, 0), (1_100_000, 2)])
def test_a_peak_of_over_twice_the_highest_scan_is_marked(save, burst, status):
    trace = scanned(size=1_000_000)
    trace.free(trace.alloc(burst, "main:3"))
    done = memtrack("report", save(trace), "--fail-on=held>1MiB", status=status)
    assert ("between two scans" in done.stderr) == bool(status)


def test_a_scan_whose_steps_are_out_of_order_is_marked(save):
    trace = Trace(HEAP | STACKS | HOLDERS)
    trace.alloc(100, "main:1")
    trace.event("holder", 0, 0, 7, 0, 0, 0)
    trace.event("held", 0, 0, 9, 1, 100, 1)
    trace.event("holder_scan", 0, 0, 3, 0, 100, 0)
    assert "malformed" in report(save(trace))["holder_scan"]["unscanned"][0]["reason"]


def test_the_gate_sees_blocks_move_to_another_holder(save):
    base, head = save(scanned("audit")), save(scanned("later"))
    memtrack("diff", base, head, "--fail-on", "held>0")
    text = memtrack("diff", base, head, "--fail-on", "stack:held>900B", status=1).stdout
    assert re.search(r"Holders to blame.*\n.*\n.*\+1000 B +later → 2 × make \(app.c:2\)\n", text)
    changes = json.loads(memtrack("diff", base, head, "--format", "json").stdout)["holders"]
    assert {item["root"]: item["change_bytes"] for item in changes} == dict(later=1000, audit=-1000)
    assert ">later<" in memtrack("diff", base, head, "--format=svg", "--metric=held").stdout
    memtrack("report", head, "--fail-on", "stack:held>1000B")
    assert "later" in memtrack("report", head, "--fail-on", "held>=1000B", status=1).stdout


def test_pprof_has_the_paths_beside_the_stacks(save, tmp_path):
    memtrack("export", save(scanned()), "-o", path := tmp_path / "profile.pb.gz")
    top = pprof_top(path, "-unit=B", "-sample_index=held")
    assert top == {"make": ("1000B", "1000B"), "audit": ("0", "1000B")}
    assert "audit" not in pprof_top(path, "-sample_index=peak")


def test_the_page_draws_holders_and_links_stacks_to_them(show):
    page = show(scanned(HOSTILE, other=24), ".html")
    assert page.each("#holders .frame") == ["all", HOSTILE_AS_JSON, "2 × make (app.c:2)"]
    page["#stacks .holder-link"].click()
    assert page["#holder-details"].text.startswith("2 × make (app.c:2): 1.00 KiB")
    assert page.each("#held td:first-child") == ["1.00 KiB"]
    page["#holders-reset"].click()
    assert not page["#held"].is_displayed()


@contextmanager
def redis(folder):
    """Yields a function that connects to it."""
    path = str(folder / "socket")
    server = ["redis-server", "--port", "0", "--unixsocket", path, "--save", ""]

    def connect():
        client = socket.socket(socket.AF_UNIX)
        return None if client.connect_ex(path) else client.makefile("rwb", 0)

    command = record_command("auto", folder / "trace", "--holders", "--", *server)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as recorder:
        try:
            control = wait_until(connect)
            yield connect
            control.write(b"SHUTDOWN NOSAVE\r\n")
            assert recorder.wait(timeout=120) == 0
        finally:
            recorder.terminate()


def first_holder_row(trace):
    return re.search(r"Who holds.*\n(.*(\n.*% +→ .*)*)", memtrack("report", trace).stdout)[1]


def test_redis_with_ever_new_scripts(tmp_path):
    with redis(tmp_path) as connect:
        client = connect()
        for number in range(3000):
            client.write(b'EVAL "return %d --%s" 0\r\n' % (number, b"c" * 1000))
            client.readline()
    row = first_holder_row(tmp_path / "trace")
    assert re.search(r"% +lctx\b.*luaCreateFunction", row, re.S)


def test_redis_with_a_stalled_client(tmp_path):
    with redis(tmp_path) as connect:
        client, stalled = connect(), connect()
        client.write(b"SET big %s\r\n" % (b"v" * 10000))
        client.readline()
        for _ in range(1000):
            stalled.write(b"GET big\r\n")
            client.write(b"PING\r\n")
            client.readline()
    row = first_holder_row(tmp_path / "trace")
    assert re.search(r"% +server\b.*createClient.*_addReplyProtoToList", row, re.S)
