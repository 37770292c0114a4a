"""memtrack-matrix as `cmake --install` leaves it, away from the clone."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from memtrack_matrix.host import ARCH, REPO, output_of

sys.path.append(str(REPO / "tests/cli"))
import transcripts  # noqa: E402

CELL = f"6.12-{ARCH}"


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """It is moved afterwards, as a tarball's folder may be."""
    top = tmp_path_factory.mktemp("installed")
    build = Path(os.environ.get("MEMTRACK_BUILD", REPO / "build"))
    output_of("cmake", "--install", build, "--prefix", top / "first")
    return (top / "first").rename(top / "a prefix") / "bin"


def run(programs, folder, *words, **options):
    command = [programs / "memtrack-matrix", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, **options)


@pytest.mark.skipif(ARCH != "x86_64", reason="the page builds for x86-64 cells on the host")
def test_the_how_to_page(programs, tmp_path):
    docs = programs.parent / "share/doc/memtrack/docs"
    before = sorted(programs.parent.rglob("*"))
    page = docs / "how-to/test-on-many-kernels.md"
    transcripts.follow(page, docs / "examples", tmp_path, programs, deadline=850)
    assert sorted(programs.parent.rglob("*")) == before


def test_help_names_the_installed_command(programs, tmp_path):
    for command in ("run", "verify", "grid", "packages"):
        done = run(programs, tmp_path, command, "--help")
        assert done.stdout.startswith(f"usage: memtrack-matrix {command} ")


def test_memtrack_for_another_architecture_needs_a_clone(programs):
    code = "from memtrack_matrix import programs; programs.folder_for('other')"
    folder = programs.parent / "share/memtrack/matrix"
    done = subprocess.run([sys.executable, "-Bc", code], cwd=folder, capture_output=True, text=True)
    assert "a clone can build one for other" in done.stderr


def test_a_missing_tool_comes_with_the_command_that_installs_it(programs, tmp_path):
    (tmp_path / "apt-get").symlink_to("/usr/bin/apt-get")
    done = run(
        programs,
        tmp_path,
        "run",
        CELL,
        "--exec",
        "true",
        env={"PATH": str(tmp_path), "HOME": str(tmp_path)},
    )
    packages = run(programs, tmp_path, "packages").stdout.strip()
    assert done.returncode == 1 and "qemu-system-x86" in packages
    assert f"sudo apt-get install --no-install-recommends {packages}" in done.stdout


@pytest.mark.thorough
def test_the_suite_runs_on_the_installed_memtrack(programs, tmp_path):
    done = run(programs, tmp_path, "run", CELL, "--quick", "--suite", "c")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "\tpass\t" in (tmp_path / "matrix-results" / CELL / "cases.tsv").read_text()
