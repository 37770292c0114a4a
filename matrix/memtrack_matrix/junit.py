"""Reads JUnit XML. The format has no standard, so this follows what memtrack-conform, pytest,
GoogleTest, nextest and CTest write. What it does not understand is a failure, never a pass.

It is tested on the real output of all but nextest, and on a sample in nextest's form.
"""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from .verdicts import Red

JUNIT_TAG = re.compile(r"<([\w.-]+:)?test(suites?|case)(?![\w.:-])")
DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)""")
MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (b"<\0", "utf-16-le"),
    (b"\0<", "utf-16-be"),
)
# nextest's flaky* are the earlier tries of a test that passed in the end.
REMARKS = ("system-out", "system-err", "properties", "flakyFailure", "flakyError")
# What a case's `status` and `result` may say. Any other word is a failure.
PASSED = ("", "run", "completed", "pass", "passed", "success", "successful", "ok")
NOT_RUN = ("notrun", "disabled", "suppressed", "skip", "skipped", "ignored", "pending", "untested")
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
    words = [test.get(key, "").strip().lower() for key in ("status", "result")]
    bad_word = next((word for word in words if word not in PASSED + NOT_RUN), "")
    if children:
        child = next((child for child in children if child.tag != "skipped"), children[0])
        kind = child.get("type", "")
        message = child.get("message") or (child.text or "").strip().partition("\n")[0]
        # CTest also writes <skipped> for a test that it could not start, and counts as failed.
        could_not_start = words == ["notrun", ""] and message and not message.startswith("SKIP_")
        if child.tag == "skipped" and not bad_word and not could_not_start:
            return "xfail" if kind.endswith("xfail") else "skip", message
        return kind if kind in OWN_FAILURES else "fail", message
    if bad_word:
        return "fail", f"it is marked as {bad_word}"
    return ("skip", "disabled") if any(word in NOT_RUN for word in words) else ("pass", "")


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


def text_of(path: Path) -> str:
    """A byte order mark outranks the declaration, which an editor leaves as it was."""
    data = path.read_bytes()
    encoding = next((name for mark, name in MARKS if data.startswith(mark)), None)
    declared = DECLARED_ENCODING.match(data)
    return data.decode(encoding or (declared[1].decode() if declared else "utf-8")).lstrip()


def read(path: Path) -> list[Case]:
    try:
        root = ElementTree.fromstring(text_of(path))
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]  # without its namespace
        if root.tag == "testcase":
            root, case = Element("testsuite"), root
            root.append(case)
        return list(cases_in(root, path.stem))
    except (ElementTree.ParseError, ValueError, LookupError, RecursionError) as error:
        why = f"{path.name} is cut short or damaged ({error}); see output.log"
        raise Red("test-failure", why) from error


def is_report(path: Path) -> bool:
    """A file counts unless it plainly is other XML: a runner may crash before its first tag."""
    try:
        text = text_of(path)
        parser: ElementTree.XMLPullParser = ElementTree.XMLPullParser(["start"])
        parser.feed(text)
        has_root = any(parser.read_events())
    except (ElementTree.ParseError, ValueError, LookupError):
        return True
    return not has_root or path.name.startswith("junit") or bool(JUNIT_TAG.search(text))


def reports_in(folder: Path) -> list[Path]:
    """The job has replaced the links that lead out of its results; see guest/job."""
    named = (path for path in sorted(folder.rglob("*.[xX][mM][lL]")) if not path.is_symlink())
    return [path for path in named if path.is_file() and is_report(path)]
