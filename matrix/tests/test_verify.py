"""matrix/verify, in real VMs."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from memtrack_matrix import compilers
from memtrack_matrix.host import ARCH, REPO

OLD, NEW = f"5.10-{ARCH}", f"6.12-{ARCH}"


@pytest.fixture(autouse=True)
def sources(tmp_path):
    for source in Path(__file__).parent.glob("*.bpf.c"):
        shutil.copy(source, tmp_path)


def test_verdicts_on_two_kernels(matrix, tmp_path):
    clang = compilers.find_clang("19")
    clang.compile(tmp_path / "rejected.bpf.c", "v2", ARCH, [], tmp_path / "rejected.o")
    files = "uses_loop.bpf.c", "unloadable.bpf.c", "rejected.o", "settings.bpf.c"
    options = f"--cell {OLD} --cell {NEW} --clang 19 --mcpu v2,v3 --set reads_null=true"
    done = matrix("verify", *files, *options.split(), "--json", "rows.json", status=1)

    rows = json.loads((tmp_path / "rows.json").read_text())
    expected = {
        "add_up": ("rejected", "ok"),
        "nowhere": ("not-loaded", "not-loaded"),
        "modern": ("no-hook", "ok"),
        "unchecked_lookup": ("rejected", "rejected"),
        "repeat": ("rejected", "rejected"),
    }
    assert len(rows) == 2 * (4 * 2 + 1)
    for row in rows:
        assert row["verdict"] == expected[row["program"]][row["cell"] == NEW], row
        assert (row["clang"] is None) == (row["object"] == "rejected.o")
        assert row["verdict"] != "ok" or row["instructions"] >= 2
    assert {row["mcpu"] for row in rows} == {None, "v2", "v3"}
    for text in ("rejected.bpf.c:19: return *value;", "not offer bpf_loop", "'no_such_function'"):
        assert text in done.stdout
    assert done.stderr.count("booting") == 2


def run_action(folder, **inputs):
    """Runs the step of matrix/action.yml that checks, as GitHub would."""
    action = yaml.safe_load((REPO / "matrix/action.yml").read_text())
    (step,) = [step for step in action["runs"]["steps"] if step.get("id") == "verify"]
    values = {name: each.get("default", "") for name, each in action["inputs"].items()} | inputs
    environment = {name: values[text[11:-3]] for name, text in step["env"].items()}
    environment |= {"GITHUB_ACTION_PATH": str(REPO / "matrix"), "GITHUB_STEP_SUMMARY": "summary.md"}
    command = ["bash", "-eo", "pipefail", "-c", step["run"]]
    return subprocess.run(command, cwd=folder, env=os.environ | environment).returncode


def test_the_action_fails_a_program_that_grew(tmp_path):
    same = {"files": "sett*.c\n", "cells": NEW, "clang": "19"}
    assert run_action(tmp_path, **same, json="base.json") == 0
    more = {"baseline": "base.json", "tolerance": "50", "set": "limits.rounds[1]=100"}
    assert run_action(tmp_path, **same, **more) == 1

    (row,) = json.loads((tmp_path / "verify.json").read_text())
    assert row["verdict"] == "ok" and row["over_baseline"]
    # Each round is at least a call, an addition and a jump.
    assert row["instructions"] >= row["baseline"]["instructions"] + 3 * 99
    assert "**over baseline" in (tmp_path / "summary.md").read_text()
