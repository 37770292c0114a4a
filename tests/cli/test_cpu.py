"""`memtrack cpu`, with the real perf."""

import math
import os
import re
import shutil
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from profiling import (
    NOBODY,
    needs_root,
    program,
    public_folder,
    public_memtrack,
    puppet,
    recorder_words,
)
from recording import compiled
from support import MEMTRACK, MIB, assert_has, events, folded, memtrack, refusal, report, run


def profile(trace, *words, **options):
    return memtrack(*recorder_words("cpu"), "-o", trace, *words, **options)


def self_samples(*arguments):
    counts = Counter()
    for stack, count in folded(*arguments).items():
        counts[stack.split(";")[-1]] += count
    return counts


def assert_three_to_one(counts):
    """Within five standard errors, which chance exceeds once in a million runs."""
    both = counts["heavy"] + counts["light"]
    assert both >= 100
    assert abs(counts["heavy"] / both - 0.75) < 5 * math.sqrt(0.75 * 0.25 / both)


def perf_of(session):
    children = run("pgrep", "-P", session.process.pid, "-f", " record --output=-").stdout
    return int(children)


@pytest.fixture(scope="module")
def spun(tmp_path_factory):
    """A profile of a program without frame pointers, which is then deleted."""
    folder = tmp_path_factory.mktemp("spun")
    copy = shutil.copy(program("spin"), folder)
    flags = ["--freq", 1999, "--stack-size", 8192, "--perf-data", folder / "data"]
    log = profile(folder / "trace", *flags, copy, 500, env={**os.environ, "MEMTRACK_DEBUG": "1"})
    perf = re.search("perf is (.*)", log.stderr)[1]
    flags = "--stdio --no-children -g none --sort symbol -F sample,symbol".split()
    table = run(perf, "report", "-i", folder / "data", *flags).stdout
    os.unlink(copy)
    return folder / "trace", table


def test_three_to_one_is_reported_so_with_whole_stacks(spun):
    trace, _ = spun
    assert_three_to_one(self_samples(trace))
    for stack in folded(trace):
        if stack.endswith(("heavy", "light")):
            assert re.fullmatch(r"_start;.*;main;work;(heavy|light)", stack)


def test_the_top_table_agrees_with_perf_report(spun):
    trace, table = spun
    rows = [(int(n), *rest) for n, *rest in re.findall(r"^ *(\d+) +\[(.)\] (\S+)", table, re.M)]
    ours = re.findall(
        r"^ +([\d,]+) +\S+% +\S+ +\S+% +(\S+)$", memtrack("report", trace).stdout, re.M
    )
    ours = [(int(count.replace(",", "")), name) for count, name in ours if name != "[kernel]"]
    assert (
        ours[:2] == sorted(((n, name) for n, mode, name in rows if mode == "."), reverse=True)[:2]
    )
    assert [name for _, name in ours[:2]] == ["heavy", "light"]
    assert report(trace)["samples"] == sum(count for count, _, _ in rows)


def test_the_report_opens_with_times_and_memory(spun):
    trace, _ = spun
    labels = [line.split("  ")[1] for line in memtrack("report", trace).stdout.splitlines()[1:5]]
    assert labels == ["Wall time", "User time", "System time", "Peak RSS"]
    summary = report(trace)
    cpu_ns = summary["user_ns"] + summary["system_ns"]
    assert 0.5 < summary["samples"] / 1999 / (cpu_ns / 1e9) < 2
    assert summary["user_ns"] <= summary["wall_ns"] * 1.05
    assert_has(summary, complete=True, lost_events=0)


@pytest.mark.parametrize("view", ["svg", "html", "pprof"])
def test_the_views_work_on_it(spun, view):
    output = memtrack("export", spun[0], "--format", view, binary=True).stdout
    assert b"heavy" in (
        run("zcat", input=output, binary=True).stdout if view == "pprof" else output
    )


def test_frame_pointers_give_the_callers(tmp_path):
    spin = program("spin", "-fno-omit-frame-pointer", "-O0")
    profile(tmp_path / "trace", "--call-graph", "fp", "--software-clock", "--", spin, 200)
    assert_three_to_one(self_samples(tmp_path / "trace"))
    stacks = folded(tmp_path / "trace")
    assert max(stacks, key=stacks.get).endswith(";main;work;heavy")


def test_peak_rss_is_not_memtracks(tmp_path):
    source = "#include <unistd.h>\nint main() { _exit(0); }"
    profile(tmp_path / "trace", compiled(tmp_path, source, "-static"))
    assert report(tmp_path / "trace")["peak_rss_bytes"] < MIB


def test_the_whole_tree_is_followed_to_its_last_orphan(tmp_path):
    trace, spin = tmp_path / "trace", program("spin")
    script = '"$0" 100 1 0; dd if=/dev/zero of=/dev/null bs=64M count=1; "$0" 200 0 3 & exit 7'
    profile(trace, "--", "sh", "-c", script, spin, status=7)
    counts, summary = self_samples(trace), report(trace)
    assert 0 < counts["heavy"] < counts["light"]
    assert summary["user_ns"] / 1e6 > (counts["heavy"] + counts["light"]) / 2
    assert 64 * MIB < summary["peak_rss_bytes"] < 96 * MIB
    root, *children = summary["processes"]
    assert_has(root, argv=["sh", "-c", script, str(spin)], status=7)
    assert root["peak_rss_bytes"] < 8 * MIB
    assert [Path(child["argv"][0]).name for child in children] == ["spin", "dd", "spin"]
    assert {child["parent_pid"] for child in children} == {root["pid"]}


def test_processes_that_are_gone_before_they_are_read_have_whole_stacks(tmp_path):
    script = "for i in $(seq 100); do /bin/true; done"
    profile(
        tmp_path / "trace", "--freq", 9973, "--stack-size", 8192, "--user-only", "sh", "-c", script
    )
    stacks = folded(tmp_path / "trace")
    cut = sum(count for stack, count in stacks.items() if stack.startswith("[truncated]"))
    assert cut < sum(stacks.values()) / 10


def test_a_child_that_memtrack_inherits_is_not_waited_for(tmp_path):
    script = 'exec 2> >(cat >/dev/null); exec "$@"'
    run("bash", "-c", script, "-", MEMTRACK, *recorder_words("cpu"), "true", cwd=tmp_path)
    assert len(report(tmp_path / "memtrack.trace")["processes"]) == 1


def test_regions_leave_the_set_up_out(tmp_path):
    # The program is mapped between two regions, while perf is not sampling.
    script = '"$0" region start warm-up; "$0" region stop warm-up; "$1" 10 90 30 regions'
    trace, data = tmp_path / "trace", tmp_path / "data"
    profile(trace, "--regions", "--perf-data", data, "sh", "-c", script, MEMTRACK, program("spin"))
    assert "set_up" not in self_samples(trace)
    assert_three_to_one(self_samples(trace, "--region", "both"))
    inner = self_samples(trace, "--region", "heavy")
    assert inner["heavy"] == self_samples(trace)["heavy"] and "light" not in inner
    # Each sample takes 32 KiB there, so perf itself took none in set_up().
    assert data.stat().st_size // 32768 < report(trace)["samples"] * 1.3


@pytest.mark.parametrize("flag", ["--perf-basic-prof", "--perf-prof"])
def test_javascript_functions_are_named(tmp_path, flag):
    trace, script = tmp_path / "trace", Path(__file__).parent / "programs/hot.js"
    command = ["node", flag, "--interpreted-frames-native-stack", script]
    pid = profile(trace, *command, cwd=tmp_path).stdout
    for names in (Path(f"/tmp/perf-{int(pid)}.map"), tmp_path / f"jit-{int(pid)}.dump"):
        names.unlink(missing_ok=True)
    stacks = folded(trace)
    assert re.search(r"node::Start;.*runRounds.*;[^;]*mixNumbers", max(stacks, key=stacks.get))
    assert "mixNumbers" in memtrack("export", trace, "--format", "svg").stdout


def test_the_gate_trips_on_a_planted_slowdown_and_not_on_noise(tmp_path):
    def spin(name, *parts):
        profile(tmp_path / name, "--user-only", "--", program("spin"), 200, *parts)
        return tmp_path / name

    runs = [spin(f"run{number}") for number in range(11)]
    for base, head in zip(runs, runs[1:]):
        memtrack("diff", base, head, "--fail-on", "self>=3pp")
    done = memtrack("diff", runs[0], spin("slower", 3, 6), "--fail-on", "self>=3pp", status=1)
    assert "light" in done.stdout


def test_lost_samples_are_reported(tmp_path):
    flags = ["--freq", "4999", "--stack-size", "65528"]
    with puppet(tmp_path, "cpu", *flags, status=125) as session:
        perf = perf_of(session)
        os.kill(perf, signal.SIGSTOP)
        session("spin", 300)
        os.kill(perf, signal.SIGCONT)
        session("spin", 50)
    summary = report(session.trace)
    assert "lost samples; lower --freq" in session.errors
    assert summary["lost_events"] > summary["samples"] / 4 > 0 and not summary["complete"]
    assert 0.5 < (summary["lost_events"] + summary["samples"]) / (0.35 * 4999) < 1.5


def test_if_perf_dies_the_command_goes_on_and_the_profile_is_kept(tmp_path):
    with puppet(tmp_path, "cpu", "--regions", status=125) as session:
        session.region("before", "spin", 50)
        os.kill(perf_of(session), signal.SIGKILL)
        session.region("after", "spin", 1)
    assert "perf was ended by signal 9" in session.errors
    assert self_samples(session.trace)["spin"] > 0 and not report(session.trace)["complete"]


def test_the_command_keeps_its_streams_environment_and_signals(tmp_path):
    trace, environment = tmp_path / "trace", {"PATH": os.environ["PATH"], "A": "b"}
    command = ["sh", "-c", "cat; env; ls /proc/self/fd"]
    options = {"input": "text\n", "env": environment}
    assert profile(trace, "--", *command, **options).stdout == run(*command, **options).stdout
    with puppet(tmp_path, "cpu", status=128 + signal.SIGTERM) as session:
        session.process.terminate()
        session.process.wait(timeout=60)
    assert [e["status"] for e in events(session.trace) if e["type"] == "exit"] == [143]
    assert "not found" in refusal("cpu", "-o", trace, "--", tmp_path / "absent", status=127)
    assert report(trace)["complete"]


@needs_root
def test_an_ordinary_user_gets_a_profile_or_the_sysctl_to_run():
    with public_folder() as folder:
        command = [public_memtrack(), "cpu", "--", program("spin"), "300"]
        done = subprocess.run(command, cwd=folder, user=NOBODY, capture_output=True, text=True)
        if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2 and done.returncode:
            assert "sudo sysctl kernel.perf_event_paranoid=2" in done.stderr
        else:
            assert done.returncode == 0, done.stderr
            assert_three_to_one(self_samples(folder / "memtrack.trace"))


def test_no_permission_is_one_line_with_the_fix(tmp_path):
    command = [program("without_perf"), MEMTRACK, "cpu", "--", "touch", "ran"]
    (line,) = run(*command, status=125, cwd=tmp_path).stderr.splitlines()
    assert "not permitted" in line and "sudo sysctl kernel.perf_event_paranoid=" in line
    assert not list(tmp_path.iterdir())


def test_no_working_perf_is_one_line_with_the_fix(tmp_path):
    def refused(**variables):
        return refusal("cpu", "--", "/bin/true", status=125, cwd=tmp_path, env=variables)

    assert "MEMTRACK_PERF is /bin/false" in refused(MEMTRACK_PERF="/bin/false")
    broken = tmp_path / "broken"
    broken.write_text('#!/bin/sh\necho perf version 6.1\necho "No such event" >&2\nexit 1\n')
    broken.chmod(0o755)
    assert "perf did not start: No such event" in refused(MEMTRACK_PERF=str(broken))
    if not [*Path("/usr/lib").glob("linux*-tools*"), *Path("/usr/bin").glob("perf_*")]:
        assert re.search("no working perf.*install", refused(PATH=str(tmp_path)))


@pytest.mark.parametrize(
    "flags, says",
    [
        ("--freq 0", "--freq is 0"),
        ("--freq 2000000000", "sudo sysctl kernel.perf_event_max_sample_rate=2000000000"),
        ("--call-graph lbr", "use dwarf or fp"),
        ("--stack-size 70000", "up to 65528"),
        ("--perf-data /dev/null", "not a regular file"),
        ("--perf-data memtrack.trace", "names the trace itself"),
    ],
)
def test_bad_flags_are_refused(tmp_path, flags, says):
    assert says in refusal("cpu", *flags.split(), "--", "true", status=125, cwd=tmp_path)
    assert not list(tmp_path.iterdir())
