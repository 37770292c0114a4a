"""`memtrack watch` and its folder. matrix/tests/test_watch.py has cgroups and kills for memory."""

import os
import re
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from profiling import NOBODY, THROUGH_SUDO, needs_root, public_folder
from recording import installed, status_of, traces_siblings, wait_until
from support import MEMTRACK, MIB, events, folded, functions, memtrack, refusal, report, run
from tracefile import ATTACHED, HEAP, STACKS, Trace
from watching import (
    LEAK_LINE,
    SESSION,
    SURE,
    by_function,
    end,
    files,
    hear,
    last_number,
    started,
    tell,
    tenant,
    wait_for_sessions,
    watching,
)

SEEDED = (*SURE, "--sample-seed", 7)
ROUNDS = 10


def live_a_while(process, path):
    """Each round fits in the library's buffer, so no sample depends on the recorder's speed."""
    tell(process, "settings 8")
    for number in range(1, ROUNDS + 1):
        tell(process, "work 1500", *["spike 50"] * (number == 2), "leak 5")
        wait_for_sessions(path, number * 5)
    return end(process)


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """The same run as a rotated folder and as one trace."""
    base = tmp_path_factory.mktemp("twins")
    with watching(base / "folder", "--keep", "1M", *SEEDED, "--", tenant()) as process:
        assert live_a_while(process, base / "folder") == ""
    with started(MEMTRACK, "record", "-o", base / "trace", *SEEDED, "--", tenant()) as process:
        tell(process, "work 0")
        live_a_while(process, base / "trace")
    return base / "folder", base / "trace"


@pytest.mark.parametrize("metric", ["live", "peak", "leaked", "allocated"])
def test_rotation_changes_no_figure(twins, metric):
    folder, trace = twins
    expected = by_function(trace, metric)
    assert last_number(folder) >= 4
    assert expected["load_settings"] == 8 * MIB
    assert by_function(folder, metric) == expected
    assert by_function(files(folder)[-1], metric) == expected


def test_the_last_file_has_the_first_block_with_its_age(twins):
    def settings(path):
        return [event for event in events(path) if event.get("size") == 8 * MIB]

    first, last = files(twins[0])[0], files(twins[0])[-1]
    assert len(settings(last)) == 1 and settings(last) == settings(first)
    assert by_function(last, "peak")["build_index"] == 50 * MIB


def test_the_history_reaches_back_to_the_start(twins):
    last = files(twins[0])[-1]
    moment = ("--at", f"{report(last)['summarized_ns'] / 2e9:.6f}")
    then, in_detail = by_function(last, "live", *moment), by_function(twins[0], "live", *moment)
    assert then["load_settings"] == 8 * MIB
    assert then["remember_session"] == in_detail["remember_session"] < ROUNDS * 5 * SESSION
    # Every entry that the cache had then has been replaced since.
    assert then["cache_reply"] > 256 * 1000


def test_a_summary_says_when_it_may_lack_the_peak(twins):
    def text(*flags):
        return " ".join(memtrack("report", files(twins[0])[-1], *flags).stdout.split())

    assert "the peak is whole" in text()
    assert "may miss a spike" in text("--function", "parse_request")


def test_every_view_reads_a_folder(twins, tmp_path):
    folder, trace = twins
    assert f"tenant.c:{LEAK_LINE}" in memtrack("report", folder, "--metric", "live").stdout
    assert report(folder)["complete"]
    for name in ("a.html", "a.svg", "a.pb.gz", "a.heaptrack", "a.msgpack"):
        memtrack("export", folder, "-o", tmp_path / name)
        assert (tmp_path / name).stat().st_size
    memtrack("diff", trace, folder, "--fail-on", "leaked>=1MiB")
    memtrack("diff", folder, trace, "--fail-on", "leaked>=1MiB")
    assert "load_settings" in memtrack("top", folder).stdout


def test_a_damaged_file_is_named_and_its_deletion_mends_the_folder(twins, tmp_path):
    run("cp", "-r", twins[0], tmp_path / "copy")
    damaged = files(tmp_path / "copy")[-2]
    os.truncate(damaged, damaged.stat().st_size // 2)
    assert damaged.name in report(tmp_path / "copy")["incomplete_reason"]
    damaged.unlink()
    assert by_function(tmp_path / "copy") == by_function(twins[1])


def test_the_folder_stays_within_its_limit_and_is_read_meanwhile(tmp_path):
    folder = tmp_path / "folder"
    with watching(folder, "--keep", "1M", *SURE, "--", tenant()) as process:
        tell(process, "settings 8")
        with started(MEMTRACK, "top", "--interval", "50ms", "--top", 0, folder) as top:
            while (folder / "watch-00000002.trace").exists() or last_number(folder) < 2:
                tell(process, *["work 1000", "children 1"] * 5, "leak 1")
                done = subprocess.run(["du", "-sk", folder], capture_output=True, text=True)
                assert int(done.stdout.split()[0]) <= 1024
                assert report(folder)["complete"]
            tell(process, "spike 300")
            end(process)
            last_table = top.communicate(timeout=60)[0].strip().split("\n\n")[-1]
    assert "ended" in last_table and "peak 3" in last_table and "load_settings" in last_table
    assert by_function(folder, "leaked")["load_settings"] == 8 * MIB


def anonymous_kib(pid):
    return int(status_of(pid)["RssAnon"].split()[0])


def test_dead_stacks_take_no_memory_and_live_ones_keep_their_names(tmp_path):
    """Each batch makes about 60,000 definitions, which would take over 3 MiB if they stayed."""
    folder, sizes = tmp_path / "folder", []
    with watching(folder, "--keep", "1M", *SURE, "--", tenant()) as process:
        for batch in range(1, 17):
            tell(process, *["stacks 500", "children 1"] * 5, "leak 1")
            if batch % 4 == 0:
                wait_for_sessions(folder, batch, "live")
                sizes.append(anonymous_kib(process.pid))
        end(process)
    assert sizes[-1] - sizes[1] < 8 << 10, sizes
    leak = [site for site in report(folder)["sites"] if site["leaked_bytes"] == 16 * SESSION]
    assert functions(leak[0])[:3] == ["remember_session", "obey", "main"]
    assert sum(by_function(folder, "allocated").values()) >= 16 * 2500 * SESSION


@traces_siblings
def test_a_killed_watch_harms_nothing_and_is_carried_on(tmp_path):
    folder = tmp_path / "folder"
    with started(tenant()) as service:
        tell(service, "work 1")
        with watching(folder, *SURE, "--pid", service.pid) as first:
            hear(first, "attached")
            tell(service, "leak 3", "spike 20")
            wait_until(lambda: "build_index" in by_function(folder, "peak"))
        tell(service, "leak 100", "work 100")
        with watching(folder, *SURE, "--pid", service.pid) as second:
            hear(second, "attached")
            tell(service, "leak 4")
            end(second, by_signal=True)
        tell(service, "work 100")
    for path in folder, files(folder)[-1]:
        assert report(path)["complete"]
        assert by_function(path, "allocated")["remember_session"] == 7 * SESSION
        assert by_function(path, "live")["remember_session"] == 4 * SESSION
        assert by_function(path, "peak")["build_index"] == 20 * MIB


@traces_siblings
@pytest.mark.parametrize("obstacle", ["static", pytest.param("network", marks=needs_root)])
def test_a_program_that_cannot_reach_memtrack_is_attached_to(tmp_path, obstacle):
    command = [tenant("-static")] if obstacle == "static" else ["unshare", "--net", tenant()]
    with watching(tmp_path / "folder", *SURE, "--", *command) as process:
        hear(process, "attached")
        tell(process, "leak 3", "children 20")
        end(process)
    first, *children = report(tmp_path / "folder")["processes"]
    assert first["partly_seen"] and not first["unseen"]
    assert len(children) == 20 and not any(child["unseen"] for child in children)
    assert by_function(tmp_path / "folder")["remember_session"] == 3 * SESSION


def test_a_file_that_a_crash_left_full_of_zeros_is_passed_over(twins, tmp_path):
    run("cp", "-r", twins[0], tmp_path / "copy")
    newest = files(tmp_path / "copy")[-1]
    newest.write_bytes(bytes(newest.stat().st_size))
    memtrack("watch", "-o", tmp_path / "copy", *SURE, "--", tenant(), "settings 1")
    assert by_function(tmp_path / "copy", "allocated")["load_settings"] == 9 * MIB


def test_a_window_may_be_given_as_dates(twins):
    def date(seconds):
        return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds))

    last_write = files(twins[0])[-1].stat().st_mtime
    assert by_function(twins[0], "live", "--at", date(last_write - 1))["load_settings"] == 8 * MIB
    assert "which starts at 2" in refusal("report", twins[0], "--from", date(last_write - 86400))


def test_the_clock_of_an_idle_recording_runs_on_until_its_watch_dies(tmp_path):
    with watching(tmp_path, "--", tenant()) as process:
        tell(process, "settings 8")
        wait_until(lambda: files(tmp_path) and report(tmp_path)["wall_ns"] > 3e9)
        assert "so far" in memtrack("report", tmp_path).stdout
    assert "no `memtrack watch` is running" in memtrack("top", tmp_path, "--count", 1).stdout


def test_a_stopped_watch_is_soon_no_longer_waited_for(tmp_path):
    """A program that is started without the library has no recorder to wait for."""
    script = "while read -r _; do grep -c libmemtrack /proc/self/maps; done"
    with watching(tmp_path, "--", "bash", "-c", script) as process:

        def has_library():
            print(file=process.stdin, flush=True)
            return process.stdout.readline() != "0\n"

        wait_until(has_library)
        process.send_signal(signal.SIGSTOP)
        wait_until(lambda: not has_library())
        process.send_signal(signal.SIGCONT)
        wait_until(has_library)
        end(process, status=0)


NEW_CODE = """
import os, sys
def keep():
    return bytes(4 << 20)
kept = []
for line in sys.stdin:
    for _ in range(20):
        for _ in range(100):
            name = os.urandom(500).hex()
            exec(compile(f"def f{name}(): bytes(1 << 20)\\nf{name}()", name, "exec"), {})
        os.fork() or os._exit(0)  # this waits for the recorder
        os.wait()
    kept.append(keep())
    print("done", flush=True)
"""


def test_python_code_that_has_gone_takes_no_memory(tmp_path):
    """Each batch has 2,000 functions, whose names would take over 10 MiB if they stayed."""
    flags = ["--python", "--keep", "1M", "--sample", "128K"]
    with watching(tmp_path, *flags, "--", sys.executable, "-c", NEW_CODE) as process:
        tell(process, *"abcd")
        before = anonymous_kib(process.pid)
        tell(process, *"efgh")
        assert anonymous_kib(process.pid) - before < 20 << 10
        end(process)
    stacks = folded(tmp_path, "--metric", "peak")
    assert sum(size for stack, size in stacks.items() if "keep" in stack) >= 7 * 4 * MIB


def test_it_exits_as_the_command_does(tmp_path):
    memtrack("watch", "--", "sh", "-c", "exit 7", status=7, cwd=tmp_path)
    memtrack("watch", "--", "sh", "-c", "kill -9 $$", status=137, cwd=tmp_path)
    assert report(tmp_path / "memtrack.watch")["memory_kills"] == []
    assert "not found" in refusal("watch", "-o", tmp_path / "new", "--", "nowhere", status=127)
    assert not (tmp_path / "new").exists()


def test_a_deleted_folder_is_made_again_with_its_totals(tmp_path):
    folder = tmp_path / "folder"
    with watching(folder, *SURE, "--", tenant()) as process:
        tell(process, "leak 3")
        wait_for_sessions(folder, 3)
        folder.rename(tmp_path / "old")
        subprocess.run(["rm", "-rf", tmp_path / "old"], capture_output=True)
        tell(process, "leak 1")
        wait_until(lambda: files(folder) or files(tmp_path / "old"))
        end(process)
    kept = folder if files(folder) else tmp_path / "old"
    assert by_function(kept)["remember_session"] == 4 * SESSION


def test_a_file_that_cannot_grow_costs_only_detail(tmp_path):
    folder = tmp_path / "folder"
    with watching(folder, *SURE, "--", tenant()) as process:
        tell(process, "leak 3")
        wait_for_sessions(folder, 3)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (10, resource.RLIM_INFINITY))
        tell(process, "leak 4")
        hear(process, "cannot write in .*: File too large")
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        hear(process, r"lacks the detail of \d+ events")
        end(process)
    assert by_function(folder)["remember_session"] == 7 * SESSION


@needs_root
def test_under_sudo_the_folder_is_the_users():
    with public_folder() as base:
        command = [installed(), "watch", "-o", base / "folder", "--", tenant(), "leak 100"]
        run(*command, env={**os.environ, **THROUGH_SUDO})
        assert {path.stat().st_uid for path in base.rglob("*")} == {NOBODY}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--keep", "1000K"], "at least 1MiB"),
        (["--sample", "0"], "--sample is out of range"),
        (["--pid", "1"], "exclude each other"),
        (["--listen", "port"], "--listen is 'port'"),
        (["--listen", "127.0.0.1:70000"], "--listen is"),
        (["-o", "/dev/null/folder"], "Not a directory"),
        (["--debug-dir", "nowhere"], "cannot read --debug-dir"),
        (["-o", "-"], "name one with -o"),
    ],
)
def test_bad_flags_are_refused_before_the_command_runs(tmp_path, words, cause):
    assert cause in refusal("watch", *words, "--", "touch", "ran", status=125, cwd=tmp_path)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "nothing to watch"),
        (["--cgroup", "no/such/group"], "there is no cgroup no/such/group"),
        (["--cgroup", "/etc"], "there is no cgroup /etc"),
        (["--unit", "no-such-unit"], "unit no-such-unit"),
        (["--unit", "app@*"], "name one unit"),
    ],
)
def test_a_missing_target_is_refused(tmp_path, words, cause):
    assert cause in refusal("watch", *words, status=125, cwd=tmp_path)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("name", ["notes.txt", "watch-00000001.trace", "watch-next.tmp"])
def test_a_folder_with_other_files_is_refused_and_left_alone(tmp_path, name):
    (tmp_path / name).write_text("my notes")
    assert f"has {name}" in refusal("watch", "-o", tmp_path, "--", "true", status=125)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "my notes"}


def test_a_folder_that_is_in_use_is_refused(tmp_path):
    with watching(tmp_path, "--", tenant()) as process:
        tell(process, "work 1")
        assert "another `memtrack watch`" in refusal(
            "watch", "-o", tmp_path, "--", "true", status=125
        )
        end(process)


def test_top_keeps_nothing_of_ended_children(save):
    def largest_kib(children):
        trace = Trace()
        for pid in range(1000, 1000 + children):
            trace.switch(100)
            trace.fork(pid)
            trace.exec("job", pid)
            trace.alloc(100, "main run_job")
            trace.event("exit", 0)
        done = run("time", "-f", "%M", MEMTRACK, "top", save(trace))
        assert f"{children:,} allocations" in done.stdout
        return int(done.stderr)

    assert largest_kib(12_000) - largest_kib(4000) < 2048  # each would take about 600 bytes


def test_a_sampled_top_moves_to_new_files_and_keeps_its_totals():
    """It reads only the newest, and so lets go of the stacks that are no longer live."""

    def open_files(pid):
        with suppress(FileNotFoundError):
            links = Path(f"/proc/{pid}/fd").iterdir()
            return {link.stat().st_ino for link in links if "memtrack trace" in os.readlink(link)}

    with started(MEMTRACK, "top", *SURE, "--interval", "50ms", "--", tenant()) as top:

        def order(*lines):
            for line in lines:
                print(line, file=top.stdin, flush=True)
                while "done" not in (shown := top.stdout.readline()):
                    assert shown

        order("leak 160")
        first = wait_until(lambda: open_files(top.pid))
        while (open_files(top.pid) or first) & first:
            order("stacks 500", "children 1")
        order("leak 160")
        last_table = top.communicate(timeout=60)[0].strip().split("\n\n")[-1]
    assert "ended" in last_table and re.search(r"20.0 MiB .* remember_session", last_table)


def test_a_kill_after_an_attach_says_what_the_heap_does_not_explain(save):
    trace = Trace(HEAP | STACKS | ATTACHED)
    trace.alloc(4 * MIB, "main:3 remember:8")
    trace.event("pressure", 2, 100 * MIB, 0, 50 * MIB, MIB, 2 * MIB, 0, 0, 1_500_000_000)
    trace.event("exit", 137 + (9 << 32))
    opening = " ".join(memtrack("report", save(trace)).stdout.splitlines()[:4])
    assert "was killed for memory" in opening and "cgroup limit of 100 MiB" in opening
    assert "Its heap since the attach was then 4.00 MiB" in opening and "remember" in opening
    assert "1.50 s before, it had 50.0 MiB resident" in opening and "taken after that" in opening
    assert "46.0 MiB of its memory is not explained: it is older than the attach" in opening
