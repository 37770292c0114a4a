"""Reads JUnit XML. The format has no standard, so this follows what memtrack-conform, pytest,
GoogleTest, nextest and CTest write. What it does not understand is a failure, never a pass."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from .verdicts import Red

ROOTS = ("testsuites", "testsuite")
# nextest's flaky* are the earlier tries of a test that passed in the end.
REMARKS = ("system-out", "system-err", "properties", "flakyFailure", "flakyError")
# GoogleTest and CTest say in an attribute that a test is disabled.
NOT_RUN = ("notrun", "disabled")
# memtrack-conform tells these kinds of failure apart.
OWN_FAILURES = ("xpass", "broken")


class Case(NamedTuple):
    """A line of cases.tsv."""

    suite: str
    name: str
    outcome: str
    message: str


def one_line(text: str) -> str:
    return " ".join(text.split())


def outcome_of(test: Element) -> tuple[str, str]:
    """With the message that explains it. A failure counts wherever it stands among the children."""
    children = [child for child in test if child.tag not in REMARKS]
    if children:
        child = next((child for child in children if child.tag != "skipped"), children[0])
        kind = child.get("type", "")
        message = child.get("message") or (child.text or "").strip().partition("\n")[0]
        if child.tag == "skipped":
            return "xfail" if kind.endswith("xfail") else "skip", message
        return kind if kind in OWN_FAILURES else "fail", message
    if test.get("status") in NOT_RUN:
        return "skip", "disabled"
    return "fail" if test.get("status") in ("fail", "failed") else "pass", ""


def cases_in(suite: Element, suite_name: str) -> Iterator[Case]:
    """A suite can fail outside any of its tests, or only by the count in its attributes."""
    suite_name, cases = one_line(suite.get("name") or suite_name), []
    for child in suite:
        if child.tag == "testcase":
            outcome, message = outcome_of(child)
            group, name = (one_line(child.get(key, "")) for key in ("classname", "name"))
            cases.append(Case(group or suite_name, name or suite_name, outcome, one_line(message)))
        elif child.tag in ("failure", "error"):
            cases.append(Case(suite_name, suite_name, "fail", one_line(child.get("message", ""))))
        else:
            cases += cases_in(child, suite_name)
    counted = any(suite.get(key, "").strip("0 ") for key in ("failures", "errors"))
    if counted and all(case.outcome in ("pass", "skip", "xfail") for case in cases):
        cases.append(Case(suite_name, suite_name, "fail", "the suite counts a failure"))
    yield from cases


def read(path: Path) -> list[Case]:
    try:
        return list(cases_in(ElementTree.parse(path).getroot(), path.stem))
    except (ElementTree.ParseError, ValueError, LookupError, RecursionError) as error:
        raise Red("test-failure", f"{path.name} is cut short or damaged; see output.log") from error


def is_report(path: Path) -> bool:
    """A file that ends before its first tag counts: a runner may crash while it writes."""
    if path.name.startswith("junit") or not path.stat().st_size:
        return True
    with path.open("rb") as file:
        try:
            _, root = next(ElementTree.iterparse(file, events=["start"]))
        except (ElementTree.ParseError, ValueError, LookupError):
            file.seek(0)
            return file.read(1) == b"<"
    return root.tag in ROOTS


def reports_in(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.rglob("*.xml")) if path.is_file() and is_report(path)]
