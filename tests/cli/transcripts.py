"""Runs the commands that a page of the docs shows.

A page's `console` blocks run in order, in one shell, in a folder that has docs/examples. A line
that starts with `$ ` is a command, and the lines below it are what it must print. A command must
succeed, unless the next one is `echo $?`. If the page shows no output, none is compared.

`...` stands for any number of lines. Spacing, pids and times are not compared. All other figures
must be equal, unless a comment just above the block says otherwise:

    <!-- test: figures vary on REGEX -->    not compared on the lines that match
    <!-- test: figures within 5% -->        compared with this tolerance

A page that has `<!-- test: boots VMs -->` is run by the matrix's tests.
"""

import contextlib
import os
import re
import shutil
import signal
import subprocess
from dataclasses import dataclass

import pytest

BLOCK = re.compile(r"((?:<!-- test: .* -->\n)*)```console\n((?s:.*?))```")
FIGURE = re.compile(r"(\d[\d,]*(?:\.\d+)?)(?: (B|KiB|MiB|GiB)\b)?")
UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
BOOTS_VMS = "<!-- test: boots VMs -->"
END = "@end-of-command"


@dataclass
class Step:
    command: str
    shown: list
    settings: str


def steps_of(text):
    for settings, block in BLOCK.findall(text):
        for part in re.split(r"^\$ ", block, flags=re.M)[1:]:
            command, *shown = part.replace("\\\n", "").splitlines()
            yield Step(command, shown, settings)


def run_steps(steps, folder, programs, deadline):
    """Returns the output and the exit status of each."""
    script = 'sudo() { "$@"; }\n' + "".join(
        f'{step.command}\nstatus=$?; echo "{END} $status"; (exit $status)\n' for step in steps
    )
    environment = {**os.environ, "PATH": f"{programs}:{os.environ['PATH']}"}
    with open(folder / "transcript", "w") as transcript:
        shell = subprocess.Popen(
            ["bash", "-c", script],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=transcript,
            stderr=transcript,
            start_new_session=True,
        )
    try:
        shell.wait(timeout=deadline)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    return re.findall(rf"(.*?){END} (\d+)\n", (folder / "transcript").read_text(), re.S)


def split_figures(line):
    """Returns the line's words, and the values of the figures that were among them."""
    line = re.sub(r"\b[\d.]+ m?s\b|(?<=process )\d+", "", line)
    values = [float(n.replace(",", "")) * UNITS.get(unit, 1) for n, unit in FIGURE.findall(line)]
    return FIGURE.sub("#", line).split(), values


def line_matches(shown, actual, settings):
    (words, values), (actual_words, actual_values) = split_figures(shown), split_figures(actual)
    varying = re.search(r"figures vary on (.*) -->", settings)
    within = re.search(r"figures within (\d+)%", settings)
    if words != actual_words:
        return False
    if varying and re.search(varying[1], shown):
        return True
    return actual_values == pytest.approx(values, rel=int(within[1]) / 100 if within else 0)


def matches(shown, actual, settings=""):
    if not shown:
        return not actual
    if shown[0].strip() == "...":
        return any(matches(shown[1:], actual[at:], settings) for at in range(len(actual) + 1))
    return (
        bool(actual)
        and line_matches(shown[0], actual[0], settings)
        and matches(shown[1:], actual[1:], settings)
    )


def follow(page, examples, folder, programs, deadline=120):
    """`programs` is the folder that goes first on PATH."""
    steps = list(steps_of(page.read_text()))
    shutil.copytree(examples, folder / "docs/examples")
    results = run_steps(steps, folder, programs, deadline)
    assert len(results) == len(steps) > 0
    for step, following, (output, status) in zip(steps, [*steps[1:], None], results):
        said = f"$ {step.command}\n{output}"
        assert status == "0" or (following and following.command == "echo $?"), said
        assert not step.shown or matches(step.shown, output.splitlines(), step.settings), said
