"""Runs the commands that the README and the how-to pages show, and checks the links in all docs.

A page's `console` blocks run in order, in one shell, in a folder that has docs/examples. A line
that starts with `$ ` is a command, and the lines below it are what it must print. A command must
succeed, unless the next one is `echo $?`. If the page shows no output, none is compared.

`...` stands for any number of lines. Spacing, pids and times are not compared. All other figures
must be equal, unless a comment just above the block says otherwise:

    <!-- test: figures vary on REGEX -->    not compared on the lines that match
    <!-- test: figures within 5% -->        compared with this tolerance
"""

import contextlib
import os
import re
import shutil
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import MEMTRACK, REPO

PAGES = [REPO / "README.md", *sorted((REPO / "docs").rglob("*.md"))]
BLOCK = re.compile(r"((?:<!-- test: .* -->\n)*)```console\n((?s:.*?))```")
FIGURE = re.compile(r"(\d[\d,]*(?:\.\d+)?)(?: (B|KiB|MiB|GiB)\b)?")
UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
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


def run_steps(steps, folder):
    """Returns the output and the exit status of each."""
    script = 'sudo() { "$@"; }\n' + "".join(
        f'{step.command}\nstatus=$?; echo "{END} $status"; (exit $status)\n' for step in steps
    )
    environment = {**os.environ, "PATH": f"{Path(MEMTRACK).parent}:{os.environ['PATH']}"}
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
        shell.wait(timeout=120)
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


def name_of(page):
    return str(page.relative_to(REPO))


@pytest.mark.parametrize("page", [p for p in PAGES if "```console" in p.read_text()], ids=name_of)
def test_the_commands_print_what_the_page_shows(page, tmp_path, recorder):
    steps = list(steps_of(page.read_text()))
    if os.geteuid() != 0 and any(step.command.startswith("sudo ") for step in steps):
        pytest.skip("the page uses sudo")
    shutil.copytree(REPO / "docs/examples", tmp_path / "docs/examples")
    results = run_steps(steps, tmp_path)
    assert len(results) == len(steps) > 0
    for step, following, (output, status) in zip(steps, [*steps[1:], None], results):
        said = f"$ {step.command}\n{output}"
        assert status == "0" or (following and following.command == "echo $?"), said
        assert not step.shown or matches(step.shown, output.splitlines(), step.settings), said


def test_a_wrong_figure_line_or_name_does_not_match():
    actual = ["Leaks", "  160 B  at 3 ms", "    add  a.c:15"]
    assert matches(["...", "160 B at 1.5 s", "add a.c:15"], actual)
    for wrong in ["...", "161 B at 3 ms", "..."], ["...", "add a.c:16"], ["...", "sub a.c:15"]:
        assert not matches(wrong, actual)
    assert not matches(["Leaks"], actual)
    assert matches(["...", "165 B at 3 ms", "..."], actual, "figures within 5%")
    assert not matches(["...", "160 KiB at 3 ms", "..."], actual, "figures within 5%")


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose_of(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_somewhere():
    broken = [
        f"{name_of(page)}: {target}#{anchor}"
        for page in PAGES
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) - {target for target, _ in links_of(PAGES[0])} == set()
