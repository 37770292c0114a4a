"""Writes results as Markdown and as a chart, and puts them into the docs."""

import html
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Optional

from memtrack_matrix.host import Failure, output_of
from memtrack_matrix.tables import markdown_text

from . import REPO
from .modes import SCRIPTS
from .recording import START_UP
from .results import Part, Results, Row, Verdict
from .studies import PARTS
from .targets import MAIN_TARGETS, MISSION, OTHER_TARGETS, judge
from .tools import TOOLS, Tool
from .workloads import WORKLOADS

SCALES = {
    "s": ((1, "s"), (1e-3, "ms"), (1e-6, "µs")),
    "B": ((1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B")),
}
COMPARED = ("memtrack", "preload", "bpf", "heaptrack")
HEADLINES = {
    "ls": "`ls -la /usr/bin`",
    "git": "`git log -p`",
    "redis": "Redis under load",
    "clang": "a clang++ compile",
    "chromium": "headless Chromium",
    "churn": "a million malloc/free pairs",
}


def shown(value: Optional[float], unit: str) -> str:
    """With three significant digits, in a unit that suits its size."""
    if value is None:
        return ""
    if unit == "events":
        return f"{value:,.0f} events"
    value = float(f"{value:.3g}") if unit == "s" else value  # so that 999.7 ms becomes 1 s
    scales = SCALES.get(unit, ((1, unit),))
    scale, name = next((each for each in scales if abs(value) >= each[0]), scales[-1])
    return f"{float(f'{value / scale:.3g}'):g}{' ' if unit in SCALES else ''}{name}"


def table(head: Sequence[str], rows: Iterable[Sequence[str]], title: str = "") -> str:
    """Without the columns that are empty. Empty if there are no rows."""
    columns = [column for column in zip(head, *rows) if any(column[1:])]
    if not columns:
        return ""
    lines = list(zip(*columns))
    lines.insert(1, ("---", *["--:"] * (len(columns) - 1)))
    text = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"### {title}\n\n{text}\n" if title else f"{text}\n"


def races(part: Part) -> dict[str, list[Row]]:
    return {name: list(rows) for name, rows in groupby(part.rows, lambda row: row.name)}


def race_table(rows: list[Row]) -> str:
    def cells(row: Row) -> dict[str, str]:
        spread = "" if row.ratio_stddev is None else f" ± {shown(row.ratio_stddev, '')}"
        lingers = (row.background_seconds or 0) > 0.01
        return {
            "command": markdown_text(row.tool),
            "wall time": f"{shown(row.wall['median'], 's')} ± {shown(row.wall['stddev'], 's')}",
            "against the first": shown(row.ratio, "×") + spread,
            "fastest": "" if workload else shown(row.wall["min"], "s"),
            "CPU time": shown(row.cpu, "s"),
            "added for each event": shown(row.seconds_per_event, "s"),
            "recorder's memory": shown(row.recorder_bytes, "B"),
            "trace": shown(row.trace_bytes, "B"),
            "goes on after exit": shown(row.background_seconds, "s") if lingers else "",
            "runs": str(row.wall["runs"]),
        }

    name, events, workload = rows[0].name, rows[0].events, WORKLOADS.get(rows[0].name)
    title = f"{name}: {workload.description}" if workload else name
    title += f" ({shown(events, 'events')})" if events else ""
    return table(list(cells(rows[0])), [list(cells(row).values()) for row in rows], title)


def target_table(title: str, verdicts: Iterable[Verdict]) -> str:
    words = {True: "met", False: "**missed**", None: "lost in the noise"}
    rows = [
        [what, shown(limit, unit), shown(measured, unit), words[met] if limit else "withdrawn"]
        for what, limit, unit, measured, met in verdicts
    ]
    return table(["target", "at most", "measured", ""], rows, title)


def figure_table(name: str, part: Part) -> str:
    rows = [(markdown_text(what), shown(*figure)) for what, figure in part.figures.items()]
    return table(["figure", "measured"], rows, name)


def provenance(results: Results) -> str:
    runs = dict.fromkeys(part.run for part in results.values())
    text = ""
    for run in runs:
        names = ", ".join(name for name, part in results.items() if part.run == run)
        text += f"{run}{f' It measured {names}.' if len(runs) > 1 else ''}\n\n"
    omitted = {what: why for part in results.values() for what, why in part.omitted.items()}
    for what, why in omitted.items():
        text += markdown_text(f"Left out: {what}, because {why}.") + "\n\n"
    return text


def markdown(results: Results) -> str:
    failures = (failure for part in results.values() for failure in part.failures.items())
    rows = [[markdown_text(text) for text in failure] for failure in failures]
    text = provenance(results) + table(["run", "reason"], rows, "Failed runs, which are no results")
    text += target_table("Targets", judge(results, MAIN_TARGETS + OTHER_TARGETS))
    for name, part in results.items():
        text += "".join(map(race_table, races(part).values())) + figure_table(name, part)
    return text.rstrip() + "\n"


def overview(found: dict[str, list[Row]], titles: dict[str, str], tools: Sequence[str]) -> str:
    """Each whole command's time, and under them the start-up that is part of every one."""
    lines = []
    for name, title in {**titles, START_UP: "start-up alone"}.items():
        cells = {row.tool: shown(row.wall["median"], "s") for row in found.get(name, [])}
        for row in found[name][1:] if cells and name != START_UP else []:
            cells[row.tool] += f" ({shown(row.ratio, '×')})"
        if cells:
            lines.append([title, *(cells.get(tool, "") for tool in ("untraced", *tools))])
    return table(["wall time", "untraced", *tools], lines)


def side_by_side(title: str, found: dict[str, list[Row]], prefixes: tuple[str, ...]) -> str:
    """Races of the same commands, one in each column, with each command's fastest run."""
    names = [name for name in found if name.startswith(prefixes)]
    cells: dict[str, list[str]] = {}
    for name in names:
        for row in found[name]:
            cell = shown(row.wall["min"], "s")
            if found[name][0].tool == "untraced" != row.tool:
                cell += f" ({shown(row.wall['min'] / found[name][0].wall['min'], '×')})"
            cells.setdefault(row.tool, []).append(cell)
    return table(["fastest run", *names], [[tool, *line] for tool, line in cells.items()], title)


def doc_sections(results: Results) -> dict[tuple[str, str], str]:
    """The text between the markers of each name, in each page."""
    found = {name: rows for part in results.values() for name, rows in races(part).items()}
    others = judge(results, OTHER_TARGETS)
    page = provenance(results) + overview(found, {name: name for name in WORKLOADS}, COMPARED)
    if missing := [name for name in PARTS if name not in results]:
        page += f"Not measured: {', '.join(missing)}.\n\n"
    page += target_table("Targets for the default", judge(results, MAIN_TARGETS))
    met = sum(verdict.met is True for verdict in others)
    page += f"Of the other targets, {met} are met; the results file lists them. The rest are:\n\n"
    page += target_table("", (verdict for verdict in others if not verdict.met))
    page += "".join(race_table(found[name]) for name in MISSION if name in found)
    page += side_by_side("Python", found, tuple(SCRIPTS.values()))
    page += side_by_side("Sampling", found, ("sampled ",))
    page += side_by_side("Reading a trace", found, ("a small trace", "a large trace"))
    page += figure_table("", results["features"]) if "features" in results else ""
    summary = overview(found, HEADLINES, ("memtrack", "heaptrack"))
    return {("docs/reference/benchmarks.md", "results"): page, ("README.md", "summary"): summary}


def publish(results: Results) -> None:
    if any(part.small or part.failures for part in results.values()):
        raise Failure("the docs take no results with failed runs, or from --small; measure again")
    for (page, name), text in doc_sections(results).items():
        script = '. "$0"; replace_section "$1" "$2" <<<"$3"'
        output_of("bash", "-c", script, REPO / "scripts/common.sh", REPO / page, name, text.strip())
    (REPO / "benchmarks/results.md").write_text(f"# All results\n\n{markdown(results)}")
    (REPO / "docs/reference/benchmarks.svg").write_text(chart(results))


def chart(results: Results) -> str:
    """One panel for each workload, with a bar for each tool. Each panel has its own scale."""
    panels = [part.rows for name, part in results.items() if name in WORKLOADS and part.rows]
    shapes, top = "", 56
    for pair in (panels[index : index + 2] for index in range(0, len(panels), 2)):
        for x, rows in zip((16, 436), pair):
            longest = max(row.wall["median"] for row in rows)
            shapes += f'<text x="{x}" y="{top}" font-weight="bold">{rows[0].name}</text>\n'
            for line, row in enumerate(rows, 1):
                y, width = top + 18 * line, 1 + round(row.wall["median"] / longest * 199)
                colour = TOOLS.get(row.tool, Tool).colour
                label = f"{shown(row.wall['median'], 's')}, {shown(row.ratio, '×')}"
                shapes += (
                    f'<text x="{x + 92}" y="{y}" text-anchor="end">{html.escape(row.tool)}</text>'
                    f'<rect x="{x + 98}" y="{y - 11}" width="{width}" height="14" fill="{colour}"/>'
                    f'<text x="{x + 103 + width}" y="{y}">{label}</text>\n'
                )
        top += 18 * max(map(len, pair)) + 34
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="860" height="{top - 16}" font-size="12" '
        'font-family="sans-serif" fill="#1a202c">\n<rect width="100%" height="100%" fill="white"/>'
        '\n<text x="16" y="26" font-size="15">Wall time of the whole command, and its ratio to '
        f"untraced (shorter is better)</text>\n{shapes}</svg>\n"
    )
