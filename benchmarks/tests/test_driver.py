"""What benchmarks/run counts, and what it refuses to take as a result. No time is judged."""

import json
import os
import shutil
import subprocess

import pytest
from memtrack_benchmarks import REPO

pytestmark = pytest.mark.skipif(
    (os.geteuid() or not shutil.which("hyperfine")) and os.getenv("MEMTRACK_REQUIRE_BPF") != "1",
    reason="this needs root and hyperfine",
)
LOSSY = """case $1 in
record) echo trace >"$3" ;;
report) echo '{"complete": false, "lost_events": 1, "allocations": 1, "frees": 1}' ;;
esac"""
ADAPTER = r"""case $1 in
describe) printf 'offers: totals\nversion: 7\n' ;;
record) echo data >"$2/out" && shift 2 && exec "$@" ;;
events) [ -n "${SILENT-}" ] || echo '{"type":"site"}' ;;
esac"""


def run(folder, *words, status=0, **environment):
    command = [REPO / "benchmarks/run", "--no-build", "--runs=2", "--output", folder, *words]
    done = subprocess.run(command, env={**os.environ, **environment}, capture_output=True)
    assert done.returncode == status, done.stderr.decode()
    return json.loads((folder / "results.json").read_text())["parts"]


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def test_events_and_sizes_are_counted(tmp_path):
    rows = run(tmp_path, "--tools", "bpf,floor", "deep")["deep"]["rows"]
    assert [(row["tool"], row["wall"]["runs"], row["events"]) for row in rows] == [
        (tool, 2, 300_000) for tool in ("untraced", "bpf", "floor")
    ]
    assert rows[1]["trace_bytes"] > 0
    assert (tmp_path / "results.svg").read_text().count("<rect x=") == 3


def test_a_run_that_lost_an_event_is_no_result(tmp_path):
    lossy = script(tmp_path / "lossy", LOSSY)
    part = run(tmp_path, "--tools", "memtrack", "ls", status=1, MEMTRACK_BINARY=lossy)["ls"]
    assert [row["tool"] for row in part["rows"]] == ["untraced"]
    assert part["failures"] == {"ls under memtrack": "the trace is incomplete"}


def test_another_tracker_is_timed_unless_it_reports_nothing(tmp_path):
    words = ["--tools", "untraced", "--tracker", script(tmp_path / "mine", ADAPTER), "ls"]
    part = run(tmp_path, *words)["ls"]
    assert (part["rows"][1]["tool"], part["rows"][1]["trace_bytes"]) == ("mine", 5)
    assert "mine 7" in part["run"]
    failures = run(tmp_path, *words, status=1, SILENT="1")["ls"]["failures"]
    assert failures == {"ls under mine": "the tracker reported nothing"}


def test_separate_runs_are_merged(tmp_path):
    first = run(tmp_path / "a", "--tools", "preload", "churn")
    assert first["churn"]["rows"][1]["recorder_bytes"] > 0
    second = run(tmp_path / "b", "--tools", "untraced", "deep")
    merged = run(tmp_path / "c", "--merge", tmp_path / "a", "--merge", tmp_path / "b")
    assert merged == {**first, **second}
