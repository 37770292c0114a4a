"""What `memtrack record` does with its arguments, its output and odd programs."""

import os
import random
import resource
import shutil
import signal
import struct
import subprocess
import time

import pytest
import zstandard
from profiling import NOBODY, needs_root, program, public_folder
from recording import (
    both_engines,
    compiled,
    echoing,
    installed,
    record_command,
    sizes,
    take,
    worker,
)
from support import MEMTRACK, events, memtrack, refusal, report, run

AS_NOBODY = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "cwd": "/"}


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ([], "nothing to record"),
        (["--pid", "1", "--", "true"], "exclude each other"),
        (["--engine", "magic", "true"], "not an engine"),
        (["--duration", "soon", "true"], "give a positive time"),
        (["--pid", "12x"], "give a process id"),
        (["--children", "true"], "--children is for --pid"),
        (["--sample", "0", "true"], "--sample is 0"),
        (["--max-size", "1K", "true"], "at least 4K"),
        (["--max-frames", "0", "true"], "from 1 to 65536"),
        (["--fallback", "none", "true"], "not a fallback"),
        (["--allocator", "take:alloc(ptr)", "true"], "alloc takes size"),
        (["--rsss", "true"], "--rsss"),
        (["-o", "/nowhere/trace", "true"], "/nowhere/trace"),
        (["--engine", "preload", "--mmap", "true"], "leave --engine out"),
    ],
)
def test_bad_arguments_get_one_line(tmp_path, arguments, cause):
    quiet = [] if "--engine" in arguments else ["--engine", "preload"]
    assert cause in refusal("record", *quiet, *arguments, status=125, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []


@both_engines
@pytest.mark.parametrize("command, status", [("no-such-command", 127), ("/etc/passwd", 126)])
def test_a_run_that_never_starts_leaves_the_output_alone(tmp_path, engine, command, status):
    old, new = tmp_path / "old", tmp_path / "new"
    old.write_text("precious")
    for trace in old, new:
        assert command in refusal(*record_command(engine, trace, command)[1:], status=status)
    assert old.read_text() == "precious" and not new.exists()


def test_attaching_to_nothing_is_refused(tmp_path):
    command = record_command("bpf", tmp_path / "trace", "--pid", 2**22 + 1)
    assert "there is no process" in refusal(*command[1:], status=125)


@needs_root
def test_without_privileges_bpf_is_refused_and_auto_preloads():
    with public_folder() as folder:
        command = [installed(), "record", "-o", folder / "trace"]
        done = run(*command, "--engine", "bpf", "true", status=125, **AS_NOBODY)
        assert "sudo" in done.stderr and done.stderr.count("\n") == 1
        done = run(*command, worker(), input="1234\n", **AS_NOBODY)
        assert done.stderr == ""
        assert 1234 in sizes(folder / "trace")


@both_engines
@pytest.mark.parametrize("script, status", [("exit 42", 42), ("kill -TERM $$", 143)])
def test_the_commands_status_is_passed_on(tmp_path, engine, script, status):
    run(*record_command(engine, tmp_path / "trace", "sh", "-c", script), status=status)
    summary = report(tmp_path / "trace")
    assert summary["complete"] and summary["processes"][0]["status"] == status
    assert summary["peak_rss_bytes"] > 0


@both_engines
def test_the_command_inherits_its_surroundings(tmp_path, engine):
    script = "ls /proc/self/fd; ulimit -n; grep -E '^Sig(Blk|Ign)' /proc/self/status; env | sort"

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 1000))

    bare = run("sh", "-c", script, preexec_fn=limit).stdout.splitlines()
    command = record_command(engine, tmp_path / "trace", "sh", "-c", script)
    added = ("LD_PRELOAD=", "MEMTRACK_PRELOAD=") if engine == "preload" else ()
    recorded = run(*command, preexec_fn=limit).stdout.splitlines()
    assert [line for line in recorded if not line.startswith(added)] == bare


@both_engines
def test_a_cleared_environment_loses_nothing(tmp_path, engine):
    script = f"env -i sh -c 'echo 4321 | {worker()}'"
    run(*record_command(engine, tmp_path / "trace", "sh", "-c", script))
    assert 4321 in sizes(tmp_path / "trace")


@both_engines
def test_a_program_with_no_allocator_in_sight_is_named(tmp_path, engine):
    hidden = worker("-static", "-s")
    done = run(*record_command(engine, tmp_path / "alone", hidden, 1), status=125)
    assert done.stdout.endswith("done\n") and str(hidden) in done.stderr
    assert not report(tmp_path / "alone")["complete"]

    done = run(*record_command(engine, tmp_path / "tree", "sh", "-c", f"{hidden}; true"), input="")
    summary = report(tmp_path / "tree")
    assert "warning" in done.stderr and summary["complete"]
    assert [process["unseen"] for process in summary["processes"]] == [False, True]


@both_engines
def test_no_stacks_keeps_the_totals(tmp_path, engine):
    run(*record_command(engine, tmp_path / "trace", "--no-stacks", worker(), 100))
    blocks = [event for event in events(tmp_path / "trace") if event.get("size") == 77]
    assert len(blocks) == 300 and not any(event.get("stack") for event in blocks)


def test_the_preload_engine_samples_rss(tmp_path):
    script = "import time; block = b'x' * (64 << 20); time.sleep(0.5)"
    run(*record_command("preload", tmp_path / "trace", "--rss", "/usr/bin/python3", "-c", script))
    anonymous = [event["anon"] for event in events(tmp_path / "trace") if event["type"] == "rss"]
    assert min(anonymous) < 32 << 20 and 64 << 20 < max(anonymous) < 96 << 20


@both_engines
def test_a_recording_in_progress_can_be_read(tmp_path, engine):
    with echoing(record_command(engine, tmp_path / "trace", worker())) as process:
        take(process, 5555)
        # The promise is one second; the rest is for a loaded machine.
        deadline = time.monotonic() + 5
        while 5555 not in sizes(tmp_path / "trace"):
            assert time.monotonic() < deadline
        assert not report(tmp_path / "trace")["complete"]


@both_engines
def test_a_full_disk_keeps_what_was_written(tmp_path, engine):
    if os.geteuid():
        pytest.skip("mounting a small disk needs root")
    (tmp_path / "disk").mkdir()
    recorder = " ".join(record_command(engine, "disk/trace", "sh", "job"))
    (tmp_path / "job").write_text(f"echo 6666 | {worker()}; sleep 1; {worker()} 100000")
    script = f"mount -t tmpfs -o size=64k none disk; {recorder}; s=$?; cp disk/trace .; exit $s"
    done = run("unshare", "--mount", "sh", "-c", script, cwd=tmp_path, status=125)
    assert done.stdout.endswith("done\n") and "No space left" in done.stderr
    assert not report(tmp_path / "trace")["complete"]
    (block,) = [event for event in events(tmp_path / "trace") if event.get("size") == 6666]
    assert block["stack"][0]["function"] == "take"


def unloaded_ranges(image):
    """The parts of an ELF file that the program does not need in order to run."""
    table, count = struct.unpack_from("<Q", image, 40)[0], struct.unpack_from("<H", image, 60)[0]
    sections = [struct.unpack_from("<QQQQ", image, table + i * 64 + 8) for i in range(count)]
    ranges = [(offset, size) for flags, _, offset, size in sections if size and not flags & 2]
    return [*ranges, (table, count * 64)]


@pytest.mark.parametrize("flags", [(), ("-gz",)])
def test_damaged_debug_information_costs_only_names(tmp_path, flags):
    whole = worker(*flags).read_bytes()
    for seed, (offset, size) in enumerate(unloaded_ranges(whole) * 2):
        image, dice = bytearray(whole), random.Random(seed)
        for _ in range(1 + size // 20):
            image[offset + dice.randrange(size)] = dice.randrange(256)
        damaged = shutil.copy(worker(), tmp_path / f"damaged{seed}")
        damaged.write_bytes(image)
        run(*record_command("bpf" if seed % 2 else "preload", tmp_path / "trace", damaged, 10))
        assert sizes(tmp_path / "trace").count(77) == 30


def test_the_stacks_bytes_stay_out_of_the_trace(tmp_path):
    secret = b"correct-horse-battery-staple"
    command = record_command("bpf", tmp_path / "trace", program("secret"))
    run(*command, input=secret, binary=True)
    assert 8888 in sizes(tmp_path / "trace")
    assert b"hold_secret" in (content := stored_bytes(tmp_path / "trace"))
    assert secret[:8] not in content and secret[8:16] not in content


def stored_bytes(trace):
    """The file, and everything that is compressed inside it."""
    raw, magic = trace.read_bytes(), zstandard.FRAME_HEADER
    inflater = zstandard.ZstdDecompressor().decompressobj
    frames = [magic + part for part in raw.split(magic)[1:]]
    return raw + b"".join(inflater().decompress(frame) for frame in frames)


def test_attaching_for_a_while_leaves_the_process_as_it_was(tmp_path):
    def code_of(pid):
        with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/mem", "rb") as memory:
            (line,) = [line for line in maps if "libc.so" in line and " r-xp " in line]
            start, end = (int(part, 16) for part in line.split()[0].split("-"))
            return os.pread(memory.fileno(), end - start, start)

    with echoing([worker()]) as target:
        before = code_of(target.pid)
        for ending in ["--duration", "2"], []:
            command = record_command("bpf", tmp_path / "trace", "--pid", target.pid, *ending)
            with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as recorder:
                assert "attached" in recorder.stderr.readline()
                take(target, 7777)
                assert code_of(target.pid) != before
                if not ending:
                    recorder.send_signal(signal.SIGINT)
                assert recorder.wait(timeout=60) == 0
            assert code_of(target.pid) == before
            assert sizes(tmp_path / "trace") == [7777] and report(tmp_path / "trace")["complete"]
            take(target, 1)


def test_doctor_names_the_path_and_the_fix():
    record_command("bpf", "")
    assert "bpf engine: yes\npreload engine: yes\nengine: preload\n" in memtrack("doctor").stdout
    forced = {**os.environ, "MEMTRACK_FALLBACK": "thread-filter"}
    assert "links: perf_event\n" in run(MEMTRACK, "doctor", env=forced).stdout
    if not os.geteuid():
        text = run(installed(), "doctor", **AS_NOBODY).stdout
        assert "engine: preload\n" in text and "sudo" in text


@both_engines
def test_each_of_thousands_of_threads_is_recorded(tmp_path, engine):
    trace = tmp_path / "trace"
    run(*record_command(engine, trace, program("crowd", "-pthread"), 5000))
    assert sorted(size for size in sizes(trace) if 100000 <= size < 105000) == list(
        range(100000, 105000)
    )


def test_no_call_counts_twice_while_links_move_to_another_thread(tmp_path):
    trace = tmp_path / "trace"
    run(*record_command("bpf", trace, program("relay", "-pthread"), 20000))
    assert sizes(trace).count(777) == 6 * 20000


def test_a_trace_of_nothing_but_a_sanitized_program_is_incomplete(tmp_path):
    program = compiled(tmp_path, "int main() { delete new int; }", "-fsanitize=address")
    done = run(*record_command("bpf", tmp_path / "trace", program), status=125)
    assert "--engine preload" in done.stderr
    assert not report(tmp_path / "trace")["complete"]


KILLED_AT_ITS_PEAK = """
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <unistd.h>
int main()
{
    usleep(600000); // so that its memory has been read once while it was small
    memset(malloc(64 << 20), 1, 64 << 20);
    raise(SIGKILL);
}
"""


@both_engines
def test_a_killed_program_keeps_its_peak_rss(tmp_path, engine):
    program = compiled(tmp_path, KILLED_AT_ITS_PEAK)
    run(*record_command(engine, tmp_path / "trace", program), status=137)
    assert report(tmp_path / "trace")["peak_rss_bytes"] >= 64 << 20
