"""Shows the rows of matrix/verify as a grid of programs against cells, and says why any is bad."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Optional

from .tables import Entry, Judged, Table, as_markdown, as_text, markdown_text, plain
from .verify_rows import Row

LEGEND = "Costs are the verifier's instructions / states."


def entry(row: Optional[Row], has_baseline: bool) -> Entry:
    if not row:
        return "-"
    if row.verdict != "ok":
        return Judged(row.verdict, False)
    word = "over baseline" if row.over_baseline else "ok"
    text = f"{word} {row.instructions or 0:,} / {row.states or 0:,}"
    if row.baseline and row.baseline["instructions"] != row.instructions:
        text += f" ({(row.instructions or 0) / max(row.baseline['instructions'], 1) - 1:+.1%})"
    elif has_baseline and not row.baseline:
        text += " (new)"
    return Judged(text, not row.over_baseline)


def grid(rows: Sequence[Row], has_baseline: bool) -> Table:
    cells = list(dict.fromkeys(row.cell for row in rows))
    objects = list(dict.fromkeys(row.object for row in rows))
    lines: dict[tuple[str, ...], dict[str, Row]] = defaultdict(dict)
    for row in sorted(rows, key=lambda row: (objects.index(row.object), row.program)):
        lines[row.object, row.program or "-", row.clang or "-", row.mcpu or "-"][row.cell] = row
    body = [
        [*names, *(entry(by_cell.get(cell), has_baseline) for cell in cells)]
        for names, by_cell in lines.items()
    ]
    return Table("The verifier's verdicts", ["object", "program", "clang", "mcpu", *cells], body)


def problems(rows: Sequence[Row]) -> Table:
    """One line for each cause, with every compiler that it holds for."""
    builds: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for row in rows:
        if not row.is_good():
            verdict = "over baseline" if row.over_baseline else row.verdict
            subject = f"{row.object}: {row.program}" if row.program else row.object
            level = f" {row.mcpu}" if row.mcpu != "default" else ""
            cause = subject, verdict, row.cell, row.message, row.source
            builds[cause].append(f"clang {row.clang}{level}" if row.clang else "")
    body = [[*cause[:3], ", ".join(names), *cause[3:]] for cause, names in builds.items()]
    return Table("Why", ["program", "verdict", "cell", "compilers", "reason", "source line"], body)


def summary(rows: Sequence[Row]) -> str:
    counts = Counter("over baseline" if row.over_baseline else row.verdict for row in rows)
    return ", ".join(f"{count} {verdict}" for verdict, count in counts.items()) + f". {LEGEND}"


def text(rows: Sequence[Row], has_baseline: bool) -> str:
    parts = [as_text(grid(rows, has_baseline))]
    for line in problems(rows).rows:
        subject, verdict, cell, compilers, reason, source = map(plain, line)
        heading = f"{subject}: {verdict} on {cell}" + f" ({compilers})" * bool(compilers)
        parts.append("\n    ".join(filter(None, [heading, source, reason])) + "\n")
    return "\n".join([*parts, summary(rows) + "\n"])


def markdown(rows: Sequence[Row], has_baseline: bool) -> str:
    tables = [table for table in (grid(rows, has_baseline), problems(rows)) if table.rows]
    return "".join(map(as_markdown, tables)) + markdown_text(summary(rows)) + "\n"
