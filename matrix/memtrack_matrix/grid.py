"""Merges the cells' results in FOLDER into grid.md and grid.html there, and prints the first.

Exits 1 unless every cell of matrix/cells.txt, the untried ones apart, is there and has passed.
With --partial, the cells that were not run are left out and do not count.
"""

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import cells
from .command_line import Parser
from .host import INSTALLED, REPO, RESULTS, Failure
from .junit import Case
from .results import GOOD_OUTCOMES, NOT_OFFERED, Load, full_name, read_cases, read_loads
from .tables import Entry, Judged, Table, as_html, as_markdown


@dataclass
class Result:
    facts: dict[str, Any]  # cell.json
    cases: list[Case] = field(default_factory=list)
    loads: list[Load] = field(default_factory=list)
    counts: bool = True  # towards the exit status

    def ran_own_tests(self) -> bool:
        return bool(self.facts.get("command"))

    def column_of(self, case: Case) -> str:
        """A project may have hundreds of test classes, so they share one column."""
        return "tests" if self.ran_own_tests() else case.suite


def tally(cases: list[Case]) -> Entry:
    if not cases:
        return ""
    counts = Counter(case.outcome if case.outcome in GOOD_OUTCOMES else "FAILED" for case in cases)
    others = [f"{counts[name]} {name}" for name in ("FAILED", *GOOD_OUTCOMES[1:]) if counts[name]]
    return Judged(", ".join([str(counts["pass"]), *others]), not counts["FAILED"])


def verdict(result: Result) -> Entry:
    text, scope = str(result.facts["verdict"]), result.facts.get("scope", "full")
    if not result.counts:
        return text
    is_whole = scope == "full" or result.ran_own_tests()
    return Judged(text if is_whole else f"{text} ({scope})", text == "passed")


def suites_table(results: dict[str, Result]) -> Table:
    suites = sorted(
        {result.column_of(case) for result in results.values() for case in result.cases}
    )
    rows = []
    for name, result in results.items():
        kernel, libc, seconds = (
            str(result.facts.get(k, "")) for k in ("kernel", "libc", "seconds")
        )
        tallies = [
            tally([x for x in result.cases if result.column_of(x) == suite]) for suite in suites
        ]
        rows.append([name, kernel, libc, verdict(result), *tallies, seconds])
    return Table("Tests passed", ["cell", "kernel", "libc", "result", *suites, "seconds"], rows)


def verifier_table(results: dict[str, Result]) -> Table:
    rows = []
    for name, result in results.items():
        if accepted := [load for load in result.loads if load.verdict == "ok"]:
            missing = sum(load.verdict == "unavailable" for load in result.loads)
            costliest = max(accepted, key=lambda load: load.costs[0]).program
            most = [f"{max(costs):g}" for costs in zip(*(load.costs for load in accepted))]
            rows.append([name, str(len(accepted)), str(missing), costliest, *most])
    head = "cell,loaded,not offered,costliest program,instructions,states,stack bytes,load ms"
    return Table("Verifier cost: the most that any program takes", head.split(","), rows)


def exceptions_table(results: dict[str, Result]) -> Table:
    rows = []
    fixtures: dict[tuple[str, str], set[str]] = defaultdict(set)
    places: dict[tuple[str, str], set[str]] = defaultdict(set)
    for name, result in results.items():
        if result.facts.get("detail"):
            rows.append([result.facts["verdict"], "", name, result.facts["detail"]])
        for case in result.cases:
            if case.outcome not in ("pass", NOT_OFFERED):
                own = result.ran_own_tests()
                test = full_name(case) if own else case.name.partition(":")[0]
                fixtures[case.outcome, case.message].add(test)
                places[case.outcome, case.message].add(name)
    for (outcome, message), names in sorted(fixtures.items()):
        own = any(results[name].ran_own_tests() for name in places[outcome, message])
        unit = "tests" if own else "fixtures"
        tests = f"{len(names)} {unit}" if len(names) > 6 else ", ".join(sorted(names))
        rows.append([outcome, tests, ", ".join(sorted(places[outcome, message])), message])
    return Table(
        "Failures, skips and expected failures", ["outcome", "tests", "cells", "reason"], rows
    )


def read_results(folder: Path, partial: bool) -> dict[str, Result]:
    files = sorted(folder.glob("*/cell.json"))
    if not files:
        raise Failure(f"{folder} holds no results; give the --output folder of a run")
    known = cells.load()
    results = {
        name: Result({"verdict": "not run"}, counts=not known[name].untried) for name in known
    }
    for file in files:
        try:
            facts = json.loads(file.read_text())
            results[facts["name"]] = Result(facts, read_cases(file.parent), read_loads(file.parent))
        except (ValueError, KeyError) as error:
            raise Failure(
                f"the results in {file.parent} are damaged; run that cell again"
            ) from error
    return {name: each for name, each in results.items() if "name" in each.facts or not partial}


def summary_of(results: dict[str, Result]) -> str:
    """The first columns of the first table, for the cells that were run, without its heading."""
    table = suites_table({name: each for name, each in results.items() if "name" in each.facts})
    markdown = as_markdown(Table("", table.head[:4], [row[:4] for row in table.rows]))
    return markdown[markdown.index("|") :].rstrip() + "\n"


def rewrite_grid(page: Path, markdown: str) -> None:
    section = re.compile("(?<=<!-- grid -->\n).*(?=<!-- /grid -->)", re.DOTALL)
    page.write_text(section.sub(lambda _: markdown, page.read_text()))


def main() -> int:
    parser = Parser("grid", __doc__)
    parser.add_argument("folder", metavar="FOLDER", nargs="?", type=Path, default=RESULTS)
    parser.add_argument("--partial", action="store_true", help="only the cells that were run")
    parser.add_argument("--update-docs", action="store_true", help="rewrite the grid in the docs")
    options = parser.parse_args()
    if options.update_docs and INSTALLED:
        raise Failure("--update-docs rewrites a page of memtrack's sources; use it in a clone")
    results = read_results(options.folder, options.partial)
    tables = [make(results) for make in (suites_table, verifier_table, exceptions_table)]
    tables = [table for table in tables if table.rows]
    markdown = "".join(map(as_markdown, tables))
    (options.folder / "grid.md").write_text(markdown)
    (options.folder / "grid.html").write_text(as_html("memtrack's matrix", tables))
    print(markdown, end="")
    if options.update_docs:
        rewrite_grid(REPO / "matrix/results.md", markdown)
        rewrite_grid(REPO / "docs/reference/matrix.md", summary_of(results))
    return int(any(each.counts and each.facts["verdict"] != "passed" for each in results.values()))
