"""The pytest plugin and the GoogleTest listener, as installed, with the real frameworks."""

import os
import re
import sys
from pathlib import Path

import pytest
from support import MEMTRACK, MIB, memtrack, report, run

PYTEST = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--strict-markers"]

SUITE = """import os

def test_big():
    assert len(bytearray(40 << 20))

def test_small():
    rows = bytearray(int(os.environ["SIZE"]))
    assert rows
"""

LIMITS = """import subprocess, sys
import pytest

limit = pytest.mark.memtrack_limit
pytestmark = limit("1MiB")
kept = []

@pytest.fixture
def table():
    return bytearray(30 << 20)

def test_over():
    assert bytearray(3 << 20)

def test_fixture_is_not_charged(table):
    assert bytearray(100_000)

@limit(peak="4 MiB", leaked=100_000)
def test_nearest_wins_and_cycles_are_no_leak():
    cycle = [bytearray(3 << 20)]
    cycle.append(cycle)

@limit(leaked="100KiB")
def test_leak():
    kept.append(bytearray(500_000))

def test_own_failure():
    assert not bytearray(3 << 20), "its own message"

def test_child():
    subprocess.run([sys.executable, "-S", "-c", "bytearray(9 << 20)"])

@pytest.mark.xfail(strict=True)
def test_known():
    assert bytearray(3 << 20)

@limit("lots")
def test_bad_amount(): pass

@limit(rss=1)
def test_bad_metric(): pass

@pytest.mark.parametrize("text", ["x" * 9000 + "a", "x" * 9000 + "b", "tab\\tand\\nline"])
def test_odd_names(text): pass

@limit("8MiB")
@pytest.mark.parametrize("size", [4, pytest.param(4, marks=limit("2MiB"), id="tighter")])
def test_parameter(size):
    assert bytearray(size << 20)

def test_late_marker(request):
    request.applymarker(limit(100))

@pytest.mark.parametrize("attempt", range(40))
@limit(leaked="100KiB")
def test_garbage(attempt):
    cycle = [bytearray(200_000)]
    cycle.append(cycle)

@limit(leaked=0, count=60, peak="4KiB")
def test_the_plugin_leaks_nothing(): pass

@limit("1GiB")
def test_nested(tmp_path):
    (tmp_path / "test_inner.py").write_text("def test_inner(): pass")
    subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, check=True)
"""

GTEST = """#include <memtrack_gtest.h>
#include <cstdlib>
#include <vector>

TEST(Cache, Big) { EXPECT_EQ(std::vector<char>(40 << 20).back(), 0); }
TEST(Cache, Small)
{
    std::vector<char> rows(std::atoi(std::getenv("SIZE")));
    EXPECT_EQ(rows.back(), 0);
}
TEST(CacheDeathTest, Aborts) { EXPECT_DEATH(std::abort(), ""); }
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run(
        "cmake",
        "--install",
        Path(MEMTRACK).parents[1] / "memtrack/sources/regions",
        "--prefix",
        folder,
    )
    return folder


def record(folder, name, *words, status=0, **variables):
    options = dict(cwd=folder, env={**os.environ, **variables}, timeout=280, status=status)
    done = memtrack("record", "-o", name, *words, **options)
    assert "warning" not in done.stderr
    return done.stdout


def peaks(trace):
    return {region["name"]: region["peak_bytes"] for region in report(trace)["regions"]}


def check_doubling(folder, words, name, line):
    """The small test's peak doubles, and the big one still owns the overall peak."""
    for trace, size in ("base", 2 * MIB), ("head", 4 * MIB):
        record(folder, trace, *words, SIZE=str(size))
        assert peaks(folder / trace)[name] == pytest.approx(size, rel=0.05)
    memtrack("diff", "base", "head", "--fail-on", "peak>=1MiB", cwd=folder)
    gate = ["--fail-on", "region:peak>=1MiB"]
    text = memtrack("diff", "base", "head", *gate, cwd=folder, status=1).stdout
    assert f"1 region grew that much: {name}.\n" in text and line in text
    assert "testing::" not in text and "_pytest/" not in text


def test_a_doubled_pytest_test_fails_by_name_also_under_xdist(tmp_path, recorder):
    (tmp_path / "test_app.py").write_text(SUITE)
    words = ["--pytest", "--", *PYTEST, "-n", "2"]
    check_doubling(tmp_path, words, "test_app.py::test_small", "test_app.py:7")
    assert len(report(tmp_path / "head")["processes"]) == 1


def test_a_limit_fails_its_own_test_and_shows_its_lines(tmp_path, recorder):
    (tmp_path / "test_app.py").write_text(LIMITS)
    text = record(tmp_path, "trace", "--pytest", "--", *PYTEST, status=1)
    parts = re.split(r"^_+ test_(\S+) _+$", text.split("short test summary")[0], flags=re.M)
    failures = dict(zip(parts[1::2], parts[2::2]))
    assert set(failures) == {
        *"over leak own_failure child bad_amount bad_metric".split(),
        "parameter[tighter]",
        "late_marker",
    }
    assert "8 failed, 48 passed, 1 xfailed" in text
    assert re.search(r"peak>1MiB: it is 3\.0\d MiB.*test_app.py:13\n", failures["over"], re.S)
    assert re.search(r"leaked>100KiB.*test_app.py:25\n", failures["leak"], re.S)
    assert "its own message" in failures["own_failure"] and "limit" not in failures["own_failure"]
    assert "'peak>lots' has no amount" in failures["bad_amount"]
    assert "no metric 'rss'" in failures["bad_metric"]
    assert "pluggy" not in failures["over"] and "±" not in text
    assert len(peaks(tmp_path / "trace")) == 57
    # Python frees the list as it shuts down, which must not hide the leak.
    budget = memtrack("report", tmp_path / "trace", "--fail-on", "region:leaked>400kB", status=1)
    assert "test_app.py::test_leak" in budget.stdout and "test_app.py:25" in budget.stdout
    assert "garbage" not in budget.stdout


def test_a_limit_that_cannot_be_checked_does_not_pass(tmp_path, recorder):
    (tmp_path / "test_app.py").write_text(LIMITS)
    text = record(tmp_path, os.devnull, "--pytest", "--", *PYTEST, "-k", "charged", status=1)
    assert "could not be checked: the trace is not in an ordinary file" in text
    words = ["--pytest", "--python", "--", *PYTEST, "-k", "charged"]
    assert "has only estimates" in record(tmp_path, "trace", *words, status=1)


def test_the_plugin_installs_with_pip_and_is_idle_without_memtrack(tmp_path, prefix, recorder):
    flags = "--no-index --no-deps --no-build-isolation --no-cache-dir --target".split()
    site = tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", *flags, site, prefix / "share/memtrack/pytest")
    (tmp_path / "test_app.py").write_text(LIMITS)
    command = [*PYTEST, "test_app.py::test_over"]
    bare = run(*command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(site)}).stdout
    assert "limits are not checked without" in bare
    text = record(tmp_path, "trace", "--pytest", "--", *command, status=1, PYTHONPATH=str(site))
    assert "over its memory limit" in text


def test_a_doubled_googletest_test_fails_by_name(tmp_path, prefix, recorder):
    (tmp_path / "cache_test.cc").write_text(GTEST)
    (tmp_path / "other.cc").write_text("#include <memtrack_gtest.h>\n")
    flags = f"-g -Wall -Wextra -Wpedantic -Werror -I{prefix}/include -lgtest_main -lgtest -pthread"
    run("c++", "cache_test.cc", "other.cc", *flags.split(), "-o", "tests", cwd=tmp_path)
    run("./tests", cwd=tmp_path, env={"SIZE": "1"})
    check_doubling(tmp_path, ["--regions", "--", "./tests"], "Cache.Small", "cache_test.cc:8")
    assert set(peaks(tmp_path / "head")) == {"Cache.Big", "Cache.Small", "CacheDeathTest.Aborts"}
