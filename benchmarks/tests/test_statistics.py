"""The statistics, the verdicts and the tables, from made-up times whose answers are known."""

import shutil

import pytest
from memtrack_benchmarks import REPO, pages
from memtrack_benchmarks.results import Figure, Part, Row, as_json, load, mean_share
from memtrack_benchmarks.targets import MAIN_TARGETS, OTHER_TARGETS, PROGRAMS, judge
from memtrack_matrix.host import Failure
from pytest import approx


def part(name, **walls):
    """Each command's three runs take its time, half of that and twice it."""
    rows = [Row(name, tool) for tool in walls]
    for row, wall in zip(rows, walls.values()):
        row.set_times([wall, wall / 2, wall * 2], [wall] * 3)
        row.compare_with(rows[0])
    return Part("A run.", rows=rows)


def verdicts(results):
    judged = judge(results, MAIN_TARGETS + OTHER_TARGETS)
    return {verdict.what: (verdict.measured, verdict.met) for verdict in judged}


def test_summary_and_comparison():
    base, row = Row("a", "untraced"), Row("a", "tool", events=1000)
    base.set_times([9, 10, 11], [1, 1, 1])
    row.set_times([60, 10, 30, 20], [4, 2, 9, 5])
    row.compare_with(base)
    summary = {"median": 25, "mean": 30, "stddev": 21.6025, "min": 10, "max": 60, "runs": 4}
    assert row.wall == approx(summary, rel=1e-4)
    assert (row.cpu, row.least_cpu, row.ratio, row.seconds_per_event) == (5, 2, 2.5, 0.015)
    assert row.ratio_stddev == approx(1.8175, rel=1e-4)


def test_a_share_of_nothing_does_not_decide_the_mean():
    assert mean_share([0.5, 0.125]) == approx(0.25)
    assert mean_share([-0.2, 1]) == approx(0.1)


def test_the_default_is_judged_by_the_time_that_it_adds():
    results = {name: part(name, untraced=2, memtrack=2.5, heaptrack=10) for name in PROGRAMS}
    results["node"] = part("node", untraced=2, memtrack=6, preload=2, heaptrack=10)
    results["tar"] = part("tar", untraced=2, memtrack=2.1, heaptrack=1.9)
    found, mean = verdicts(results), "their geometric mean, without ls, dd and tar"
    assert found["perl: time added, against what heaptrack adds"] == (1 / 16, True)
    assert found["node: time added, against what heaptrack adds"] == (1 / 2, False)
    assert found["tar: time added, against what heaptrack adds"] == (None, None)
    assert found[mean] == (approx(2 ** (-33 / 9)), True)
    del results["node"]
    assert mean not in verdicts(results)


def test_whole_commands_and_withdrawn_targets():
    python = {"untraced": 2, "memtrack --python": 3, "memray --native": 6}
    results = {
        "chromium": part("chromium", untraced=2, memtrack=5, bpf=18),
        "shell": part("shell", untraced=1, memtrack=1.501, bpf=1.501),
        "memray": part("k-means", **python),
        "sampling": part("sampled sqlite3", untraced=1, memtrack=1.08),
    }
    results["chromium"].rows[1].recorder_bytes = 201 << 20
    results["sampling"].rows += part("sampled start-up", untraced=0.01, memtrack=0.06).rows
    assert verdicts(results) == {
        "chromium: against untraced": (2.5, True),
        "chromium: the recorder's memory": (201 << 20, False),
        "memtrack: the recorder's memory at its worst": (201 << 20, False),
        "chromium: bpf against untraced": (9, None),
        "500 short processes: against untraced": (1.501, False),
        "shell: time added to each process under bpf": (approx(0.001), True),
        "Python, k-means: time added, against what `memray run --native` adds": (0.25, True),
        "sampled sqlite3 against untraced": (1.08, False),
    }


def test_three_digits_in_a_unit_that_suits():
    times = [pages.shown(value, "s") for value in (0.9997, 0.01284, -4.14e-8, None)]
    assert times == ["1 s", "12.8 ms", "-0.0414 µs", ""]
    assert [pages.shown(value, "B") for value in (2.654, 3 << 19)] == ["2.65 B", "1.5 MiB"]
    assert pages.shown(1234.5, "×") == "1230×"


def test_results_are_read_back_as_they_were_written(tmp_path):
    results = {"ls": part("ls", untraced=1, memtrack=2)}
    results["ls"].figures["a size"] = Figure(3, "B")
    (tmp_path / "results.json").write_text(as_json(results, []))
    assert load(tmp_path) == results
    (tmp_path / "results.json").write_text('{"workloads": []}')
    with pytest.raises(Failure, match="holds no results"):
        load(tmp_path)


def test_publishing(tmp_path, monkeypatch):
    page_name = "docs/reference/benchmarks.md"
    for name in "README.md", page_name, "scripts/common.sh", "benchmarks/results.md":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPO / name, tmp_path / name)
    monkeypatch.setattr(pages, "REPO", tmp_path)
    results = {
        "ls": part("ls", untraced=1, memtrack=3, heaptrack=5),
        "startup": part("start-up and teardown", untraced=0.001, memtrack=0.03),
    }
    pages.publish(results)
    page = (tmp_path / page_name).read_text()
    assert "| ls | 1 s | 3 s (3×) | 5 s (5×) |\n| start-up alone | 1 ms | 30 ms |  |\n" in page
    assert "| ls: time added, against what heaptrack adds | 0.25× | 0.5× | **missed** |" in page
    assert "Not measured: dd, tar," in page
    assert "| `ls -la /usr/bin` | 1 s | 3 s (3×) |" in (tmp_path / "README.md").read_text()
    results["ls"].small = True
    with pytest.raises(Failure, match="--small"):
        pages.publish(results)
