"""Regions through memtrack.h and `memtrack region`, and their socket under bad input."""

import os
import socket
import stat
import subprocess
from pathlib import Path

import pytest
from profiling import (
    NOBODY,
    THROUGH_SUDO,
    needs_root,
    program,
    public_folder,
    public_memtrack,
    puppet,
    recorder_words,
)
from support import MEMTRACK, REPO, assert_has, events, folded, memtrack, refusal, report, run


def connect(session):
    client = socket.socket(socket.AF_UNIX)
    client.settimeout(30)
    client.connect(session.socket)
    return client


def ask(client, message):
    client.sendall(message)
    return client.recv(1000)


@pytest.mark.parametrize("engine", ["bpf", "preload"])
def test_each_view_shows_exactly_one_region(tmp_path, engine):
    with puppet(tmp_path, engine, "--regions") as session:
        early = session("alloc", 1)
        freed_later = session.region("load", "alloc", 100)
        session("alloc", 2)
        session("free", freed_later)
        session.region("query", "alloc", 300)
        session.region("query", "realloc", early)
        session("alloc", 3)
    trace = session.trace
    assert session.errors == ""
    assert_has(report(trace), allocations=3, allocated_bytes=5400, complete=True)
    assert_has(report(trace, "--region", "load"), allocations=1, peak_bytes=100, leaked_bytes=0)
    assert_has(report(trace, "--region", "query"), allocations=2, leaked_bytes=5300)
    assert sum(folded(trace, "--region", "query", "--metric", "allocated").values()) == 5300
    marks = [(e["name"], e["edge"]) for e in events(trace) if e["type"] == "region"]
    assert marks == [(n, e) for n in ("load", "query", "query") for e in ("start", "stop")]
    assert not Path(session.socket).parent.exists()

    base = trace.rename(tmp_path / "base.trace")
    with puppet(tmp_path, engine, "--regions") as session:
        session.region("load", "alloc", 101)
        session.region("query", "alloc", 5300)
    memtrack("diff", base, trace, "--region", "query", "--fail-on", "allocated>0")
    memtrack("diff", base, trace, "--region", "load", "--fail-on", "allocated>0", status=1)


@pytest.mark.parametrize("engine", ["bpf", "preload"])
def test_a_script_marks_one_of_its_commands(tmp_path, engine):
    script = """set -e
        echo alloc 11111 | "$1"
        "$0" region start "the step"; echo alloc 22222 | "$1"; "$0" region stop "the step"
        echo alloc 33333 | "$1"
    """
    trace = tmp_path / "trace"
    command = ["sh", "-c", script, MEMTRACK, program("puppet")]
    memtrack(*recorder_words(engine), "--regions", "-o", trace, "--", *command)
    sizes = [event.get("size") for event in events(trace, "--region", "the step")]
    assert [sizes.count(size) for size in (11111, 22222, 33333)] == [0, 1, 0]


@pytest.mark.parametrize("recorder", ["bpf", "preload", "cpu"])
def test_the_commands_own_start_up_is_left_out(tmp_path, recorder):
    script = 'for i in 1 2 3 4 5; do "$0" region start a; "$0" region stop a; done'
    flags = ["--regions", "-o", tmp_path / "trace"]
    done = memtrack(*recorder_words(recorder), *flags, "sh", "-c", script, MEMTRACK)
    assert "warning" not in done.stderr
    markers = set()
    for event in events(tmp_path / "trace"):
        if event["type"] == "exec" and event["argv"][1:2] == ["region"]:
            markers.add(event["pid"])
        assert "stack" not in event or event["pid"] not in markers
    assert len(markers) == 10


def test_without_memtrack_nothing_happens():
    assert run(program("puppet"), input="start a\nstop b\n").stdout.split() == ["0", "0"]
    assert memtrack("region", "stop", "a").stderr == ""


@pytest.mark.parametrize(
    "compiler", ["cc -xc -std=c89", "cc -xc -std=c11 -DMEMTRACK_DISABLE", "c++ -xc++ -std=c++98"]
)
def test_the_header_compiles_cleanly_by_itself(compiler):
    source = '#include <memtrack.h>\nint main(void) { return memtrack_region_start("a"); }\n'
    strict = "-O2 -Wall -Wextra -Wpedantic -Wconversion -Wshadow -Werror -c -o /dev/null -"
    run(*compiler.split(), f"-I{REPO}/include", *strict.split(), input=source)


@pytest.mark.parametrize("recorder", ["auto", "cpu"])
def test_unbalanced_marks_are_refused_and_change_nothing(tmp_path, recorder):
    work, metric = (("spin", 30), "samples") if recorder == "cpu" else (("alloc", 8), "allocations")
    with puppet(tmp_path, recorder, "--regions") as session:
        assert session("stop", "stray") == -1
        assert session("start", "twice") == 0
        assert session("start", "twice") == -1
        session(*work)
        assert session("stop", "twice") == 0
        assert session("stop", "twice") == -1
        assert session("start", "left open") == 0
        session(*work)
    for warning in (
        "cannot stop 'stray'",
        "cannot start 'twice'",
        "cannot stop 'twice'",
        "'left open' was never stopped",
    ):
        assert session.errors.count(warning) == 1
    regions = report(session.trace)["regions"]
    assert [(r["name"], r["visits"]) for r in regions] == [("twice", 1), ("left open", 1)]
    assert all(region[metric] > 0 for region in regions)


def test_bad_messages_get_errors_and_the_profile_is_kept(tmp_path):
    longest = "n" * 4096
    with puppet(tmp_path, "auto", "--regions") as session:
        session.region("before", "alloc", 10)
        with connect(session) as client:
            for bad in (b"", b"start", b"start ", b"begin a", b"start a\0b", b"\xff\xfe"):
                assert ask(client, bad + b"\n").startswith(b"error: ")
            client.sendall(b"sta")
            assert ask(client, b"rt crlf\r\n") == ask(client, b"stop crlf\n") == b"ok\n"
        with connect(session) as client:
            assert b"too long" in ask(client, b"start " + b"x" * 10000)
        for name in ("", longest + "n", "n" * 900000):
            assert session("start", name) == -1
        with connect(session) as client:
            client.sendall(b"start half a na")
        with connect(session) as silent:
            silent.sendall(b"sto")
            session("alloc", 1)
            session.region(longest, "alloc", 20)
    assert session.errors.count("is refused") == 10
    assert session.errors.count("in the middle of a region message") == 2
    summary = report(session.trace)
    assert_has(summary, allocations=2, allocated_bytes=30, complete=True)
    assert [region["name"] for region in summary["regions"]] == ["before", "crlf", longest]


def test_no_client_can_hold_up_the_others(tmp_path):
    with puppet(tmp_path, "auto", "--regions") as session:
        idle = [connect(session) for _ in range(300)]
        with connect(session) as deaf, pytest.raises(ConnectionError):
            for _ in range(1000):
                deaf.sendall(b"stop nothing\n" * 10000)
        session.region("works", "alloc", 10)
        for client in idle:
            client.close()
    assert session.errors.count("\n") == 21 and "further warnings" in session.errors
    assert report(session.trace)["allocations"] == 1


def test_a_client_outlives_its_recorder(tmp_path):
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with puppet(tmp_path, "cpu", "--regions", status=-9, env=environment) as session:
        assert session("start", "a") == 0
        session.process.kill()
        session.process.wait()
        assert session("stop", "a") == -1
        environment["MEMTRACK_REGIONS"] = session.socket
        assert "no recorder answers" in refusal("region", "stop", "a", env=environment)


def test_the_command_explains_its_refusals(tmp_path):
    assert "neither start nor stop" in refusal("region", "begin", "a")
    assert "takes 2 arguments" in refusal("region", "start")
    assert "one line" in refusal("region", "start", "a\nstop a")
    assert "--pid" in refusal("record", "--regions", "--pid", os.getpid(), status=125)
    stray = [MEMTRACK, "region", "stop", "a"]
    errors = memtrack("record", "--regions", "-o", tmp_path / "t", "--", *stray, status=2).stderr
    assert "error: cannot stop 'a': the region has not started" in errors
    assert "no region was started" in errors


@needs_root
@pytest.mark.parametrize("recorder", ["bpf", "preload", "cpu"])
def test_under_sudo_the_socket_is_the_invoking_users_alone(recorder):
    environment = {**os.environ, **THROUGH_SUDO, "TMPDIR": "/" + "too-long-for-a-socket" * 9}
    with public_folder() as folder:
        with puppet(folder, recorder, "--regions", env=environment) as session:
            private = Path(session.socket).parent.stat()
            assert (private.st_uid, stat.S_IMODE(private.st_mode)) == (NOBODY, 0o700)
            session.region("mine", "alloc", 10)
            other = [public_memtrack(), "region", "start", "theirs"]
            done = subprocess.run(other, env={"MEMTRACK_REGIONS": session.socket}, user=NOBODY - 1)
            assert done.returncode == 2
        assert [region["name"] for region in report(session.trace)["regions"]] == ["mine"]
        assert not Path(session.socket).parent.exists()
