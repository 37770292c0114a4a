"""Runs the commands that the README and the how-to pages show, and checks the links in all docs.

transcripts.py says how a page is run.
"""

import os
import re
from pathlib import Path

import pytest
from support import MEMTRACK, REPO
from transcripts import BOOTS_VMS, follow, matches, steps_of

PAGES = [REPO / "README.md", *sorted((REPO / "docs").rglob("*.md"))]
RUNNABLE = [p for p in PAGES if "```console" in p.read_text() and BOOTS_VMS not in p.read_text()]


def name_of(page):
    return str(page.relative_to(REPO))


@pytest.mark.parametrize("page", RUNNABLE, ids=name_of)
def test_the_commands_print_what_the_page_shows(page, tmp_path, recorder):
    steps = list(steps_of(page.read_text()))
    if os.geteuid() != 0 and any(step.command.startswith("sudo ") for step in steps):
        pytest.skip("the page uses sudo")
    follow(page, REPO / "docs/examples", tmp_path, Path(MEMTRACK).parent)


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


def test_the_index_links_to_every_page():
    index = REPO / "docs/README.md"
    assert set(PAGES[1:]) - {target for target, _ in links_of(index)} == {index}
