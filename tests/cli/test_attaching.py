"""Attaching to several processes, what the trace says of them, and ending a recording early."""

import glob
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from profiling import NOBODY, public_folder
from recording import (
    attached,
    both_engines,
    compiled,
    echoing,
    record_command,
    sizes,
    status_of,
    take,
    wait_until,
    worker,
)
from support import events, report, run


def of_type(trace, kind):
    return [event for event in events(trace) if event["type"] == kind]


@pytest.mark.parametrize("form", ["--pid {0} --pid {1} --pid {0}", "--pid {0},{1}"])
@both_engines
def test_each_pid_is_recorded(tmp_path, engine, form):
    with echoing([worker()]) as first, echoing([worker()]) as second:
        with attached(
            engine, tmp_path / "trace", *form.format(first.pid, second.pid).split()
        ) as recorder:
            take(first, 111)
            take(second, 222)
    allocations = of_type(tmp_path / "trace", "alloc")
    assert [(a["pid"], a["size"]) for a in allocations] == [(first.pid, 111), (second.pid, 222)]
    assert "attached to process" in recorder.said


def test_ctrl_z_does_not_suspend_a_recorder_that_processes_wait_for(tmp_path):
    with echoing([worker()]) as target:
        with attached("bpf", tmp_path / "trace", "--pid", target.pid) as recorder:
            recorder.send_signal(signal.SIGTSTP)
            assert "keeps running" in recorder.stderr.readline()
            take(target, 111)


@both_engines
def test_one_bad_pid_leaves_the_others_alone(tmp_path, engine):
    with echoing([worker()]) as target:
        flags = ["--pid", target.pid, "--pid", 2**22 + 1]
        done = run(*record_command(engine, tmp_path / "trace", *flags), status=125)
        assert "there is no process" in done.stderr and not (tmp_path / "trace").exists()
        assert status_of(target.pid)["TracerPid"] == "0"
        take(target, 1)


@both_engines
def test_descendants_are_recorded_or_named(tmp_path, engine):
    with echoing(["sh", "-c", f"sh -c '{worker()}; :'; :"]) as top:
        with attached(engine, tmp_path / "without", "--pid", top.pid) as recorder:
            take(top, 111)
        with attached(engine, tmp_path / "with", "--pid", top.pid, "--children"):
            take(top, 222)
        middle = status_of(top.worker_pid)["PPid"]
    assert f"{middle} (sh); add --children" in recorder.said
    assert sizes(tmp_path / "without") == [] and sizes(tmp_path / "with") == [222]
    assert len(report(tmp_path / "with")["processes"]) == 3


def postgres_tool(name):
    folders = sorted(glob.glob("/usr/lib/postgresql/*/bin"))
    path = shutil.which(name, path=os.pathsep.join([*folders, os.environ["PATH"]]))
    return path or pytest.skip("PostgreSQL is not installed")


@contextmanager
def postgres(folder):
    """Yields the postmaster, and how to start one of its clients."""
    # It refuses to run as root.
    user = {"user": NOBODY, "group": NOBODY, "cwd": folder} if os.geteuid() == 0 else {}

    def client(name, *arguments):
        command = [postgres_tool(name), "-h", folder, "-U", "test", *arguments]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    run(postgres_tool("initdb"), "-NU", "test", "-A", "trust", folder / "data", **user)
    command = [postgres_tool("postgres"), "-FD", folder / "data", "-k", folder, "-h", ""]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, **user) as server:
        try:
            wait_until(lambda: client("pg_isready").wait() == 0)
            yield server, client
        finally:
            server.send_signal(signal.SIGQUIT)


def backends_of(pid):
    children = run("ps", "-o", "pid=,args=", "--ppid", pid).stdout.splitlines()
    return {int(line.split()[0]) for line in children if "test postgres [local]" in line}


@both_engines
def test_the_backends_of_a_busy_postgresql_are_recorded(tmp_path, engine):
    trace = tmp_path / "trace"
    with public_folder() as folder, postgres(folder) as (server, client):
        assert client("pgbench", "-i", "postgres").wait() == 0
        wait_until(lambda: not backends_of(server.pid))
        with client("pgbench", "-c", "3", "-R", "300", "-T", "120", "postgres") as load:
            try:
                wait_until(lambda: len(backends_of(server.pid)) == 3)
                with attached(engine, trace, "--pid", server.pid, "--children"):
                    wait_until(lambda: len({a["pid"] for a in of_type(trace, "alloc")}) >= 3)
                    backends = backends_of(server.pid)
                    wait_until(lambda: backends <= {a["pid"] for a in of_type(trace, "alloc")})
                assert load.poll() is None and backends_of(server.pid) == backends
            finally:
                load.kill()
    summary = report(trace)
    titles = {process["pid"]: process["argv"][0] for process in summary["processes"]}
    assert summary["complete"] and all("[local]" in titles[pid] for pid in backends)


def test_titles_thread_names_and_the_killing_signal_reach_the_trace(tmp_path):
    source = """#include <pthread.h>
        #include <signal.h>
        #include <string.h>
        #include <thread>
        int main(int, char **argv) {
            std::thread([] { pthread_setname_np(pthread_self(), "cache filler"); }).join();
            memset(argv[0], 0, strlen(argv[0]));
            strcpy(argv[0], "app: idle");
            raise(SIGTERM);
        }"""
    trace = tmp_path / "trace"
    run(*record_command("bpf", trace, compiled(tmp_path, source)), status=143)
    assert "cache filler" in [event["name"] for event in of_type(trace, "thread_name")]
    assert of_type(trace, "title")[-1]["argv"] == ["app: idle"]
    assert of_type(trace, "exit")[0]["signal"] == signal.SIGTERM
    assert of_type(trace, "footprint")[-1]["anon"] > 0


@both_engines
@pytest.mark.parametrize("flags", [[], ["--fallback", "perf-links"], ["--sample", "1M"]])
def test_each_failed_call_is_listed_once_with_its_caller(tmp_path, engine, flags):
    source = """#include <stdlib.h>
        #include <new>
        volatile size_t big = 1UL << 60;
        void *volatile kept;
        int main() {
            kept = malloc(big + 1);
            kept = malloc(-big);
            kept = calloc(big + 2, 1);
            kept = realloc(malloc(1), big + 3);
            kept = realloc(malloc(1), 0);
            try { kept = new char[big + 4]; } catch (std::bad_alloc &) {}
            kept = new (std::nothrow) char[big + 5];
        }"""
    run(*record_command(engine, tmp_path / "trace", *flags, compiled(tmp_path, source)))
    failed = of_type(tmp_path / "trace", "failed")
    assert [event["size"] - 2**60 for event in failed] == [1, 2**64 - 2**61, 2, 3, 4, 5]
    assert {event["stack"][0]["function"] for event in failed} == {"main"}


@both_engines
def test_the_recording_ends_at_its_size_and_the_program_runs_on(tmp_path, engine):
    trace = tmp_path / "trace"
    script = (
        "import random; print(sum(len(bytes(random.randrange(9000))) >= 0 for _ in range(200000)))"
    )
    done = run(
        *record_command(engine, trace, "--max-size", "128K", "/usr/bin/python3", "-c", script)
    )
    assert done.stdout == "200000\n"
    assert 32 << 10 < Path(trace).stat().st_size <= 128 << 10 and report(trace)["complete"]


@both_engines
def test_a_stopped_recorder_that_may_not_block_loses_events_and_says_so(tmp_path, engine):
    source = """#include <stdio.h>
        #include <stdlib.h>
        int main() {
            setvbuf(stdout, NULL, _IONBF, 0);
            printf("started 0\\n");
            getchar();
            for (int i = 0; i < COUNT; i++) free(malloc(10));
            puts("done");
            getchar();
        }"""
    trace = tmp_path / "trace"
    count = f"-DCOUNT={100000 if engine == 'bpf' else 1000000}"  # more than its buffers hold
    command = record_command(
        engine, trace, "--never-block", compiled(tmp_path, source, "-fno-builtin", count)
    )
    with echoing(command) as recorder:
        recorder.send_signal(signal.SIGSTOP)
        print(end="x", file=recorder.stdin, flush=True)
        assert recorder.stdout.readline() == "done\n"
        recorder.send_signal(signal.SIGCONT)
        said = recorder.communicate("x", timeout=60)[1]
    summary = report(trace)
    assert recorder.returncode == 125 and "cannot keep up" in said
    assert summary["lost_events"] > 0 and not summary["complete"]
