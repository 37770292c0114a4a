"""`memtrack watch` and kills for memory, in one VM with systemd and cgroup v2."""

import json
import re
import shutil
import subprocess

import pytest
from conftest import MATRIX
from memtrack_matrix.host import ARCH, output_of

pytestmark = pytest.mark.thorough
MIB = 1 << 20
TENANT = MATRIX.parent / "tests/cli/programs/tenant.c"
LEAK_LINE = TENANT.read_text().split("// the leak")[0].count("\n") + 1


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    share, output = tmp_path_factory.mktemp("share"), tmp_path_factory.mktemp("output")
    output_of("cc", "-g", "-O1", "-fno-optimize-sibling-calls", TENANT, "-o", share / "tenant")
    shutil.copy(MATRIX / "tests/watch-scenes", share)
    shutil.copy(MATRIX.parent / "share/systemd/memtrack-watch@.service", share)
    words = [MATRIX / "run", f"6.12-{ARCH}", "--with-memtrack", "--guest-packages", "systemd"]
    words += ["--share", share, "--output", output, "--exec", "bash /payload/files/watch-scenes"]
    done = subprocess.run([*words, "--timeout", "800"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return lambda name: next(output.rglob(name)).read_text()


def leaked_line(site):
    return site["stack"][0]["function"], site["stack"][0]["line"]


def sessions(report):
    sites = (site for site in report["sites"] if site["stack"])
    return sum(s["leaked_bytes"] for s in sites if leaked_line(s)[0] == "remember_session") >> 16


def test_each_kill_of_a_unit_is_said_and_reported_with_its_line(results):
    said = re.findall(r"\(pid (\d+)\) was killed for memory: .* 48.0 MiB", results("unit.said"))
    kills = json.loads(results("unit.json"))["memory_kills"]
    assert len(set(said)) == int(results("unit.kills")) >= 3
    assert [str(kill["pid"]) for kill in kills] == said
    for kill in kills:
        assert kill["certain"] and (kill["limit_of"], kill["limit_bytes"]) == ("cgroup", 48 * MIB)
        assert leaked_line(kill["sites"][0]) == ("remember_session", LEAK_LINE)
        assert 0 < kill["sites"][0]["growth_bytes"] <= kill["live_bytes"] <= 48 * MIB
        assert 0 < kill["anon_bytes"] + kill["page_cache_bytes"] <= 48 * MIB
        assert re.search(rf"^ .* {kill['pid']} .* 48.0 MiB", results("unit.txt"), re.M)
    first, second = results("unit.txt").splitlines()[:2]
    assert "killed for memory" in first and f"tenant.c:{LEAK_LINE}" in second
    assert f"memtrack_oom_kills_total {len(said)}\n" in results("unit.metrics")
    assert results("unit.status") == "0\n"


def test_other_processes_are_left_alone(results):
    assert "tenant" in results("bystander.maps") and "memtrack" not in results("bystander.maps")


def test_a_container_in_a_cgroup_is_taken_in(results):
    assert sessions(json.loads(results("container.json"))) == 10
    assert "warning" not in results("container.said")


def test_a_kill_before_the_attach_is_counted(results):
    assert "killed for memory before it could be attached to" in results("early.said")
    (kill,) = json.loads(results("early.json"))["memory_kills"]
    assert (kill["pid"], kill["limit_bytes"]) == (None, 8 * MIB)
    assert results("early.txt").startswith("A process that had not yet been attached to was")


def test_record_says_so_too(results):
    assert "killed for memory: its cgroup's limit is 96.0 MiB" in results("alone.said")
    (kill,) = json.loads(results("alone.json"))["memory_kills"]
    assert kill["certain"] and kill["other_processes_bytes"] > 0  # the recorder
    assert results("alone.status") == "137\n"


@pytest.mark.parametrize("name", ["together", "resumed"])
def test_the_evidence_outlives_a_recorder_that_is_killed_too(results, name):
    (kill,) = json.loads(results(f"{name}.json"))["memory_kills"]
    assert kill["limit_bytes"] == 96 * MIB
    assert leaked_line(kill["sites"][0]) == ("remember_session", LEAK_LINE)
    assert "killed for memory" in results(f"{name}.txt").splitlines()[0]


def test_a_full_disk_costs_only_detail(results):
    report = json.loads(results("disk.json"))
    assert "old detail is deleted" in results("disk.said")
    assert report["complete"] and sessions(report) == 10


def test_the_root_and_a_missing_unit_are_refused(results):
    *roots, missing = results("refusals.said").splitlines()
    assert len(roots) == 3 and all("is the root cgroup" in line for line in roots)
    assert "there is no unit missing" in missing
