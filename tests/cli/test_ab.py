import json
import signal
import subprocess
import sys

import pytest
from support import MEMTRACK, MIB, memtrack, refusal

SMALL = f"{sys.executable} -S -c pass"
LARGE = f"{sys.executable} -S -c 'b = bytes([1]) * (64 << 20)'"


def test_sides_alternate_after_a_warm_up(tmp_path):
    flags = "--rounds", 3, "--prepare", "printf . >>log", "--format", "tsv"
    done = memtrack("ab", *flags, "printf A >>log", "printf B >>log; echo noise", cwd=tmp_path)
    assert (tmp_path / "log").read_text() == ".A.B" + ".A.B.B.A.A.B"
    header, *rows = (line.split("\t") for line in done.stdout.splitlines())
    assert header == "round side wall_ns user_ns system_ns peak_rss_bytes".split()
    assert " ".join(row[0] + row[1] for row in rows) == "1base 1head 2head 2base 3base 3head"


def test_a_clear_change_trips_its_rule_only(tmp_path):
    saved = tmp_path / "result.json"
    rules = "--fail-on", "rss>=50MiB", "--fail-on", "rss>=1GiB"
    done = memtrack("ab", "--rounds", 6, *rules, "--save-json", saved, SMALL, LARGE, status=1)
    assert "FAILED rss>=50MiB" in done.stdout and "Passed rss>=1GiB" in done.stdout
    rss = json.loads(saved.read_text())["peak_rss_bytes"]
    assert 60 * MIB < rss["change"] < 70 * MIB
    assert (rss["base"]["rounds_won"], len(rss["head"]["values"])) == (6, 6)
    assert rss["stands_out"]


def test_a_change_within_noise_passes(tmp_path):
    large_but_twice = f"echo >>runs; [ $(wc -l <runs) -le 2 ] || {LARGE}"
    flags = "--rounds", 6, "--warmup", 0, "--fail-on", "rss>=1MiB", "--format", "markdown"
    done = memtrack("ab", *flags, SMALL, large_but_twice, cwd=tmp_path)
    assert "**Passed** `rss>=1MiB`: the change is +6" in done.stdout
    assert "| 2 of 6 |" in done.stdout


def test_wall_time_includes_waiting():
    done = memtrack("ab", "--rounds", 1, "--format", "json", "true", "sleep 0.1")
    assert json.loads(done.stdout)["wall_ns"]["head"]["median"] >= 100_000_000


def test_a_failing_command_is_an_error_with_its_message():
    done = memtrack("ab", "true", "echo no input >&2; exit 3", status=2)
    assert done.stdout == ""
    assert done.stderr.startswith("no input\n") and "status 3" in done.stderr


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["true", "kill -9 $$"], "signal 9"),
        (["--prepare", "false", "true", "true"], "'false' exited"),
        (["--rounds", 0, "true", "true"], "from 1"),
        (["--rounds", 5, "--fail-on", "wall>5%", "true", "true"], "--rounds 6"),
        (["--fail-on", "peak>5%", "true", "true"], "wall, user, system or rss"),
        (["--save-tsv", "/absent/a.tsv", "false", "false"], "cannot write"),
        (["true", ""], "empty"),
        (["true"], "takes 2 arguments"),
    ],
)
def test_mistakes_are_refused(arguments, cause):
    assert cause in refusal("ab", *arguments)


def test_an_interrupted_run_leaves_no_file(tmp_path):
    command = [MEMTRACK, "ab", "-o", "result", "kill -TERM $PPID", "true"]
    assert subprocess.run(command, cwd=tmp_path).returncode == -signal.SIGTERM
    assert list(tmp_path.iterdir()) == []
