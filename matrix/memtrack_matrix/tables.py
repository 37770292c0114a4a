"""Tables as text, Markdown and HTML. Names and messages are escaped for each format."""

import html
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Union


class Judged(NamedTuple):
    """An entry that is shown as good or bad."""

    text: str
    good: bool


Entry = Union[str, Judged]


@dataclass
class Table:
    title: str
    head: Sequence[str]
    rows: Sequence[Sequence[Entry]]


def plain(entry: Entry) -> str:
    return re.sub(r"[\x00-\x1f\x7f]", " ", entry if isinstance(entry, str) else entry.text)


def as_text(table: Table) -> str:
    rows = [[plain(entry) for entry in row] for row in [table.head, *table.rows]]
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in rows)


def markdown_text(text: str) -> str:
    """An underscore inside a word has no meaning in Markdown, so it is left alone."""
    return re.sub(r"[|`<>*\[\]\\&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", plain(text))


def as_markdown(table: Table) -> str:
    def shown(entry: Entry) -> str:
        text = markdown_text(plain(entry))
        return f"**{text}**" if isinstance(entry, Judged) and not entry.good else text

    rows: list[Sequence[Entry]] = [table.head, ["---"] * len(table.head), *table.rows]
    lines = "".join(f"| {' | '.join(map(shown, row))} |\n" for row in rows)
    return f"### {table.title}\n\n{lines}\n"


STYLE = """body{font:14px sans-serif;margin:2em}table{border-collapse:collapse}
td,th{border:1px solid #ccc;padding:.3em .7em;text-align:left}
.good{background:#d9f2dd}.bad{background:#f9d4d4;font-weight:bold}"""


def as_html(title: str, tables: Iterable[Table]) -> str:
    def shown(entry: Entry) -> str:
        state = "" if isinstance(entry, str) else f' class="{"good" if entry.good else "bad"}"'
        return f"<td{state}>{html.escape(plain(entry))}</td>"

    lines = [f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>']
    lines.append(f"<style>{STYLE}</style><h1>{title}</h1>")
    for table in tables:
        lines.append(f"<h2>{html.escape(table.title)}</h2><table>")
        lines.append(f"<tr>{''.join(f'<th>{html.escape(name)}</th>' for name in table.head)}</tr>")
        lines += [f"<tr>{''.join(map(shown, row))}</tr>" for row in table.rows]
        lines.append("</table>")
    return "\n".join(lines) + "\n"
