"""The default engine: each process gets the cheapest source that can record it, in one trace."""

import os
import re
import shutil
import subprocess

import pytest
from profiling import program, shared_folder
from recording import attached, echoing, installed, sizes, take, worker
from support import MEMTRACK, MIB, REPO, events, memtrack, report, run

pytestmark = pytest.mark.usefixtures("recorder")
needs_bpf = pytest.mark.skipif(
    "bpf engine: no" in subprocess.run([MEMTRACK, "doctor"], capture_output=True, text=True).stdout,
    reason="BPF is not permitted",
)
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="it needs root")


def dynamic():
    return program("tree", "-pthread")


def static():
    return program("tree", "-pthread", "-static")


def record(trace, steps, *flags):
    """In `steps`, D and S stand for the dynamic and the static program."""
    programs = {"D": dynamic, "S": static}
    words = [programs[word]() if word in programs else word for word in steps.split()]
    return memtrack("record", "-o", trace, *flags, "--", *words)


def sources(trace):
    return [process["source"] for process in report(trace)["processes"]]


def story(trace):
    """The events, without what differs from run to run."""
    numbers, told = {}, []
    for event in events(trace):
        if event["type"] in ("alloc", "realloc", "free", "fork", "exec", "exit", "unseen"):
            stack = [frame.get("function") for frame in event.get("stack") or []]
            facts = [event.get(key) for key in ("type", "fn", "size", "argv", "status")]
            told.append((numbers.setdefault(event["pid"], len(numbers)), *facts, stack))
    return told


TREES = {
    "static child": ("D take 7001 fork run S take 7002 fork run D take 7003", "preload " * 3),
    "harmless filter": ("D take 7001 allow take 7002 fork run D take 7003", "preload preload"),
    "sandbox": ("D take 7001 fork forbid take 7002 fork run D take 7003", "preload bpf bpf"),
    "static sandbox": ("S take 7001 fork forbid take 7002 run D take 7003", "preload bpf"),
    "other network": ("D take 7001 unshare fork take 7002 run D take 7003", "preload bpf"),
}


@needs_bpf
@as_root
@pytest.mark.parametrize("name", TREES)
def test_a_mixed_tree_gives_the_events_of_the_bpf_engine(tmp_path, name):
    steps, expected = TREES[name]
    assert record(tmp_path / "auto", steps).stderr == ""
    record(tmp_path / "bpf", steps, "--engine", "bpf")
    assert [size for size in sizes(tmp_path / "auto") if size // 10 == 700] == [7001, 7002, 7003]
    assert story(tmp_path / "auto") == story(tmp_path / "bpf")
    assert sources(tmp_path / "auto") == expected.split()
    assert set(sources(tmp_path / "bpf")) == {"bpf"}


@needs_bpf
@pytest.mark.parametrize("flags", [[], ["--mmap"]])
def test_no_event_is_lost_or_doubled_when_busy_threads_are_handed_over(tmp_path, flags):
    done = record(tmp_path / "trace", "D busy", *flags, "--no-stacks")
    rounds = dict(map(int, line.split()) for line in done.stdout.splitlines())
    taken, given_back, live = dict.fromkeys(rounds, 0), dict.fromkeys(rounds, 0), {}
    for event in events(tmp_path / "trace"):
        if event["type"] == "alloc":
            assert event["addr"] not in live
            live[event["addr"]] = event["size"]
            if event["size"] in rounds:
                taken[event["size"]] += 1
        elif event["type"] == "free" and (size := live.pop(event["addr"])) in rounds:
            given_back[size] += 1
    assert taken == given_back == rounds
    assert sources(tmp_path / "trace") == ["bpf"]


@needs_bpf
def test_a_sampled_block_is_seen_to_be_freed_after_a_handover(tmp_path):
    record(tmp_path / "trace", f"D keep {64 * MIB} forbid drop", "--sample", "512K")
    found = events(tmp_path / "trace")
    block = next(event["addr"] for event in found if event.get("size") == 64 * MIB)
    later = [(event["type"], event.get("addr")) for event in found]
    assert ("free", block) in later[later.index(("source", None)) :]


@needs_bpf
def test_a_process_stays_untraced_after_an_exec_that_fails(tmp_path):
    forbidden = shutil.copyfile(static(), tmp_path / "forbidden")
    done = record(tmp_path / "trace", f"D miss {forbidden} take 7001 debug")
    assert done.stderr == "" and 7001 in sizes(tmp_path / "trace")


def mappings(trace):
    """The sizes that main() maps, and the innermost function of every other mapping."""
    found = [event for event in events(trace) if event["type"] == "mmap"]
    return [(event["size"], [frame.get("function") for frame in event["stack"]]) for event in found]


@needs_bpf
@pytest.mark.parametrize("first", ["D", "S"])
def test_mappings_come_from_the_kernel_without_memtracks_own(tmp_path, first):
    steps = f"{first} map 12288 take 3000000 fork map 20480 run D map 28672"
    record(tmp_path / "auto", steps, "--mmap")
    record(tmp_path / "bpf", steps, "--mmap", "--engine", "bpf")
    assert sources(tmp_path / "auto") == ["preload", "preload"]
    own = [size for size, stack in mappings(tmp_path / "auto") if stack[:1] == ["map"]]
    assert own == [12288, 20480, 28672]
    assert mappings(tmp_path / "auto") == mappings(tmp_path / "bpf")


@needs_bpf
def test_python_and_mappings_are_recorded_together(tmp_path):
    script = "import mmap\ndef own(): return bytearray(7_000_001), mmap.mmap(-1, 12288)\nown()"
    command = ["/usr/bin/python3", "-c", script]
    memtrack("record", "-o", tmp_path / "trace", "--python", "--mmap", "--", *command)
    found = events(tmp_path / "trace")
    block = next(event for event in found if event.get("size") == 7_000_002)
    assert "own" in [frame.get("function") for frame in block["stack"]]
    assert any(event["type"] == "mmap" and event["size"] == 12288 for event in found)


@needs_bpf
def test_the_kernels_rss_is_the_programs_own(tmp_path):
    record(tmp_path / "trace", f"D {'take 100 ' * 20000} map {32 * MIB}", "--rss")
    readings = [event for event in events(tmp_path / "trace") if event["type"] == "rss"]
    assert sources(tmp_path / "trace") == ["preload"]
    assert 30 * MIB < max(reading["anon"] for reading in readings) < 34 * MIB
    assert {reading["shared"] for reading in readings} == {0}


@needs_bpf
def test_a_debugger_can_trace_a_process_that_is_followed_for_its_mappings(tmp_path):
    done = record(tmp_path / "trace", "D debug take 7001", "--mmap")
    assert "another program traces it" in done.stderr
    assert 7001 in sizes(tmp_path / "trace")


@needs_bpf
@as_root
def test_a_setuid_program_gets_probes_and_keeps_its_privileges(tmp_path):
    privileged = shutil.copy("/usr/bin/id", shared_folder().name)
    os.chown(privileged, 65534, 65534)
    os.chmod(privileged, 0o4755)
    done = record(tmp_path / "trace", f"D fork run {privileged} -u")
    assert (done.stdout, done.stderr) == ("65534\n", "")
    assert sources(tmp_path / "trace") == ["preload", "bpf"]


@as_root
def test_without_privileges_a_sandbox_is_named_and_a_static_program_is_recorded():
    trace = os.path.join(shared_folder().name, "unprivileged.trace")
    open(trace, "w").close()
    os.chmod(trace, 0o666)
    steps = [dynamic(), "fork", "run", static(), "take", 7001, "forbid", "run", dynamic()]
    done = run(installed(), "record", "-o", trace, "--", *steps, user=65534, group=65534, cwd="/")
    assert "seccomp" in done.stderr and "sudo" in done.stderr
    assert 7001 in sizes(trace)
    assert [process["unseen"] for process in report(trace)["processes"]] == [False, True]


@needs_bpf
@as_root
@pytest.mark.parametrize("steps, source", [([], "preload"), (["forbid"], "bpf")])
def test_an_attach_takes_the_cheapest_source(tmp_path, steps, source):
    with echoing([dynamic(), *steps, "run", worker()]) as process:
        with attached("auto", tmp_path / "trace", "--pid", process.worker_pid):
            take(process, 7001)
        take(process, 7002)
    assert 7001 in sizes(tmp_path / "trace")
    assert sources(tmp_path / "trace") == [source]


def test_filters_are_checked_against_every_system_call_of_the_library():
    folder = REPO / "memtrack/sources/preload"
    code = "".join(path.read_text() for path in [*folder.glob("library/*"), folder / "obstacle.c"])
    listed = re.findall(r"\bCALL\((\w+),", (folder / "inject/filters.c").read_text())
    only_without_filter = {"prctl"}  # see INJECTED_UNFILTERED
    assert set(re.findall(r"SYSTEM\(SYS_(\w+)", code)) <= set(listed) | only_without_filter
