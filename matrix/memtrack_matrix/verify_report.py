"""Shows the rows of `verify` as a grid of programs against cells, and says why any is bad."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Optional

from .tables import Entry, Judged, Table, as_markdown, as_text, markdown_text, plain
from .verify_rows import Row, grouped

LEGEND = "Costs are the verifier's instructions / states / bytes of stack."
ADVICE = "Lines for the configuration (--config), where they are true of your loader"
SHORT_GRID = 20  # lines; a longer one gets a summary by object
ASSUMED = {
    "sizes": "the loader gives sizes like these",
    "constants": "these keep their initial values, so code that they turn off is not verified",
    "modules": "these modules are loaded",
    "target": "these are the targets",
    "hook": "the hooks that the loader chooses exist, for",
    "tail": "these lack the hook that they name, and are only reached by tail calls",
    "attach": "attaching was not tried, and the kernel allows it for",
    "arguments": "these use only the arguments and the writable bytes that their tracepoint has",
}


def listed(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(filter(None, names)))


def entry(row: Optional[Row], has_baseline: bool) -> Entry:
    if not row:
        return "-"
    text = row.outcome()
    if row.verdict == "ok":
        text += f" {row.instructions or 0:,} / {row.states or 0:,} / {row.stack or 0}"
        if row.baseline and row.baseline["instructions"] != row.instructions:
            text += f" ({(row.instructions or 0) / max(row.baseline['instructions'], 1) - 1:+.1%})"
        elif has_baseline and not row.baseline:
            text += " (new)"
    return Judged(text, not row.fails_the_run())


def grid(rows: Sequence[Row], cells: Sequence[str], has_baseline: bool) -> Table:
    head = ["object", "program", "clang", "mcpu"] + ["values"] * any(row.values for row in rows)
    body = []
    for of_object in grouped(rows, lambda row: row.object).values():
        for names, line in grouped(
            sorted(of_object, key=lambda row: row.program), Row.line
        ).items():
            by_cell = {row.cell: row for row in line}
            entries = (entry(by_cell.get(cell), has_baseline) for cell in cells)
            body.append([*(name or "-" for name in names[: len(head)]), *entries])
    return Table("The verifier's verdicts", [*head, *cells], body)


def counts(rows: Iterable[Row]) -> str:
    return ", ".join(f"{count} {name}" for name, count in Counter(map(Row.outcome, rows)).items())


def by_object(rows: Sequence[Row], cells: Sequence[str]) -> Table:
    body: list[list[Entry]] = []
    for name, of_object in grouped(rows, lambda row: row.object).items():
        by_cell = grouped(of_object, lambda row: row.cell)
        groups = (by_cell[cell] for cell in cells)
        entries = (Judged(counts(each), not any(map(Row.fails_the_run, each))) for each in groups)
        body.append([name, *entries])
    return Table("By object", ["object", *cells], body)


def cells_by_builds(rows: Sequence[Row]) -> dict[str, list[str]]:
    cells: dict[str, list[str]] = {}
    for cell, of_cell in grouped(rows, lambda row: row.cell).items():
        cells.setdefault("; ".join(filter(None, map(Row.build, of_cell))), []).append(cell)
    return cells


def places(rows: Sequence[Row]) -> list[str]:
    """Such as "a.bpf.c: first, second on 5.10-x86_64 (clang 19)"."""
    programs: dict[tuple[str, str], list[str]] = {}
    for (name, program), own in grouped(rows, lambda row: (row.object, row.program)).items():
        for first_ok, alike in grouped(own, lambda row: row.first_ok).items():
            for builds, cells in cells_by_builds(alike).items():
                where = f"on {listed(cells)}" + f" ({builds})" * bool(builds)
                where += f"; the first to take it is {first_ok}" if first_ok else ""
                programs.setdefault((name, where), []).append(program)
    return [
        f"{': '.join(filter(None, [name, listed(names)]))} {where}"
        for (name, where), names in programs.items()
    ]


def causes(rows: Sequence[Row]) -> list[tuple[str, str, list[str]]]:
    """Each once: the verdict with its reason, the source lines, and the programs."""
    bad = (row for row in rows if row.is_red() or row.over_baseline)
    return [
        (heading, source, places(same))
        for (heading, source), same in grouped(
            bad, lambda row: (f"{row.outcome()}: {row.message}", row.source)
        ).items()
    ]


def assumptions(rows: Sequence[Row]) -> Table:
    body = []
    for name, of_object in grouped(rows, lambda row: row.object).items():
        for kind, sentence in ASSUMED.items():
            if items := listed(item for row in of_object for item in row.assumed.get(kind, [])):
                body.append([name, f"{sentence}: {items}"])
    return Table("Assumed", ["object", "assumption"], body)


def advice(rows: Sequence[Row]) -> str:
    failing = filter(Row.fails_the_run, rows)
    return "\n".join(dict.fromkeys(text for row in failing for text in row.advice))


def overview(rows: Sequence[Row], has_baseline: bool) -> list[Table]:
    cells = list(dict.fromkeys(row.cell for row in rows))
    whole = grid(rows, cells, has_baseline)
    return [whole, by_object(rows, cells)] if len(whole.rows) > SHORT_GRID else [whole]


def text(rows: Sequence[Row], has_baseline: bool) -> str:
    whole, *summary = map(as_text, overview(rows, has_baseline))
    parts = [whole]
    if assumed := assumptions(rows).rows:
        lines = (f"    {plain(name)}: {plain(what)}\n" for name, what in assumed)
        parts.append("Assumed:\n" + "".join(lines))
    for heading, source, where in causes(rows):
        parts.append("\n    ".join(map(plain, filter(None, [heading, source, *where]))) + "\n")
    if settings := advice(rows):
        parts.append(f"{ADVICE}:\n\n{settings}")
    return "\n".join([*parts, *summary, f"{counts(rows)}. {LEGEND}\n"])


def markdown(rows: Sequence[Row], has_baseline: bool) -> str:
    reasons = [[heading, source, "; ".join(where)] for heading, source, where in causes(rows)]
    why = Table("Why", ["reason", "source line", "programs"], reasons)
    tables = [*reversed(overview(rows, has_baseline)), why, assumptions(rows)]
    result = "".join(as_markdown(table) for table in tables if table.rows)
    if settings := advice(rows):
        fence = "```" + max(re.findall("`*", settings), key=len)
        result += f"### {ADVICE}\n\n{fence}toml\n{settings}{fence}\n\n"
    return result + markdown_text(f"{counts(rows)}. {LEGEND}") + "\n"
