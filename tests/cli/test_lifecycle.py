"""When a recording ends, and with what status: the same under every engine."""

import os
import subprocess

import pytest
from profiling import public_folder
from recording import echoing, record_command, wait_until, worker
from support import events, run

pytestmark = pytest.mark.parametrize("engine", ["bpf", "preload", "cpu"])


def test_a_child_that_memtrack_inherited_is_not_waited_for(tmp_path, engine):
    command = record_command(engine, tmp_path / "trace", "sh", "-c", "exit 3")
    run("bash", "-c", '"$@" 2> >(cat >&2)', "bash", *command, status=3, timeout=60)


@pytest.mark.parametrize("redirection", ["", "2> >(cat >&2)"])
def test_an_orphan_is_waited_for(tmp_path, engine, redirection):
    script = f"(sleep 0.3; touch {tmp_path}/late) >/dev/null 2>&1 & exit 4"
    command = record_command(engine, tmp_path / "trace", "sh", "-c", script)
    run("bash", "-c", f'"$@" {redirection}', "bash", *command, status=4)
    assert (tmp_path / "late").exists()
    seen = events(tmp_path / "trace")
    born, ended = ({e["pid"] for e in seen if e["type"] == kind} for kind in ("fork", "exit"))
    assert born and born < ended


def test_a_killed_command_gives_its_signal(tmp_path, engine):
    run(*record_command(engine, tmp_path / "trace", "sh", "-c", "kill -TERM $$"), status=143)
    exits = [event for event in events(tmp_path / "trace") if event["type"] == "exit"]
    assert [(event["status"], event["signal"]) for event in exits] == [(143, 15)]


def test_a_command_that_cannot_start_leaves_no_trace(tmp_path, engine):
    run(*record_command(engine, tmp_path / "trace", tmp_path / "absent"), status=127)
    run(*record_command(engine, tmp_path / "trace", tmp_path), status=126, stdin=subprocess.DEVNULL)
    assert not (tmp_path / "trace").exists()


def test_a_killed_recorder_leaves_no_folder_for_regions(tmp_path, engine):
    with public_folder() as temporary:
        command = record_command(engine, tmp_path / "trace", "--regions", worker())
        with echoing(command, env={**os.environ, "TMPDIR": str(temporary)}) as recorder:
            assert list(temporary.iterdir())
            recorder.kill()
            wait_until(lambda: not list(temporary.iterdir()))
