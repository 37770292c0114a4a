"""For each failure that a setting could explain, the lines to add to the configuration.

The lines are valid TOML as they stand. One that needs a value which only the project knows is a
comment.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Optional

from .bpf_objects import BpfObject
from .subjects import Build, Input
from .verify_rows import Row, grouped
from .verify_schema import IF_HOOK_EXISTS, kernel_version

WRONG_SIZE = re.compile(r"the kernel takes the map '(.*)' only with (.*)")


def toml(value: object) -> str:
    """JSON's strings and arrays are also TOML's."""
    return json.dumps(value, ensure_ascii=False)


class Advice(NamedTuple):
    comment: str
    table: str
    lines: tuple[str, ...]

    def text(self, file: str, programs: Sequence[str]) -> str:
        head = [f"# {self.comment}", f"[[{self.table}]]", f"file = {toml(file)}"]
        if self.table == "program":
            head.append(f"name = {toml(programs[0] if len(programs) == 1 else programs)}")
        return "\n".join([*head, *self.lines]) + "\n"


def release_of(row: Row) -> tuple[int, ...]:
    return kernel_version(row.kernel)[:2]


def split(line: Sequence[Row]) -> tuple[list[Row], list[Row]]:
    """The rows that are ok, and those that the kernel turned down, from old to new."""
    rows = sorted((row for row in line if row.cause != "vm"), key=release_of)
    return [row for row in rows if row.verdict == "ok"], [row for row in rows if row.is_red()]


def note_first_ok(line: Sequence[Row]) -> None:
    good, bad = split(line)
    if good and bad and release_of(bad[-1]) < release_of(good[0]):
        for row in bad:
            row.first_ok = good[0].cell


def on_kernels(good: Sequence[Row], bad: Sequence[Row]) -> Advice:
    def quoted(row: Row) -> str:
        return toml(".".join(map(str, release_of(row))))

    if release_of(bad[-1]) < release_of(good[0]):
        line = f"since = {quoted(good[0])}"
    elif release_of(good[-1]) < release_of(bad[0]):
        line = f"before = {quoted(bad[0])}"
    else:
        line = f"cells = {toml([row.cell for row in good])}"
    comment = "If the loader leaves it out on the other kernels. Those between were not checked."
    return Advice(comment, "program", (line,))


def alternatives(lines: Sequence[Sequence[Row]]) -> Optional[list[str]]:
    """Two programs of one build, if they alone fail, each just where the other loads."""
    mixed = [(good, bad) for good, bad in map(split, lines) if good and bad]
    cells = [[{row.cell for row in rows} for rows in pair] for pair in mixed]
    if len(mixed) == 2 and cells[0] == cells[1][::-1]:
        return [good[0].program for good, _ in mixed]
    return None


def for_missing_values(row: Row, found: BpfObject) -> Iterator[Advice]:
    if wrong := WRONG_SIZE.fullmatch(row.message):
        lines = f"name = {toml(wrong[1])}", wrong[2]
        yield Advice("If the loader corrects it, as cilium/ebpf does.", "map", lines)
        return
    guessed = [size.partition("=")[0].rpartition(".") for size in row.assumed.get("sizes", [])]
    for name, _, key in guessed:
        if key != "max_entries" or row.cause == "map":
            lines = f"name = {toml(name)}", f"# {key} = NUMBER"
            yield Advice("If the loader gives the map another size.", "map", lines)
    if row.cause == "verifier" and "constants" in row.assumed:
        values = ", ".join(
            f"{name} = {found.pattern_of(name)}" for name in row.assumed["constants"]
        )
        yield Advice("If the loader sets constants.", "object", (f"# set = {{ {values} }}",))


def for_program(
    line: Sequence[Row], pair: Optional[list[str]], found: BpfObject
) -> Iterator[Advice]:
    good, bad = split(line)
    if not bad:
        return
    section = next(each.section for each in found.programs if each.name == bad[0].program)
    if pair and bad[0].program in pair:
        yield Advice(
            "If the loader takes whichever loads.", "one_of", (f"programs = {toml(pair)}",)
        )
    elif good:
        yield on_kernels(good, bad)
    elif bad[0].cause == "hook":
        lines = '# attach = "HOOK"', f'# wanted = "{IF_HOOK_EXISTS}"'
        yield Advice("If the loader chooses the hook, or does without it.", "program", lines)
        if re.match(r"\??(fentry|fexit)", section):
            lines = '# target = "PROGRAM"', '# attach = "FUNCTION"'
            yield Advice("If it traces a BPF program. Check that file too.", "program", lines)
    elif bad[0].cause == "attach":
        yield Advice("If the loader chooses another hook.", "program", ('# attach = "HOOK"',))
    elif bad[0].cause == "target":
        lines = '# target = "PROGRAM"', '# attach = "FUNCTION"'
        yield Advice("What it replaces. Check that program's file too.", "program", lines)
    elif bad[0].cause == "section":
        yield Advice("The type that the loader gives it.", "program", ('# section = "SECTION"',))
    elif section.startswith("?"):
        yield Advice("If the loader never turns it on.", "program", ("wanted = false",))
    for row in bad:
        yield from for_missing_values(row, found)


def for_file(row: Row) -> Iterator[Advice]:
    if row.cause == "header":
        yield Advice("Compile it against each kernel's own types.", "object", ('vmlinux = "cell"',))
    elif row.cause == "file" and "file not found" in row.message:
        yield Advice("Where its headers are.", "object", ('# flags = ["-IFOLDER"]',))


def files_to_link(build: Build, builds: Sequence[Build]) -> list[str]:
    """Those that define what its programs lack."""
    programs = build.found.programs if build.found else []
    lacking = {name for program in programs for name in program.uses.externs}
    others = (other for other in builds if other.found and other.found.exports & lacking)
    return list(dict.fromkeys(other.subject.origin.name_in_config for other in others))


def for_object(
    builds: Sequence[Build], rows: Sequence[Row], links: list[str]
) -> Iterator[tuple[Row, Advice]]:
    def object_with(name: str) -> Optional[BpfObject]:
        objects = (build.found for build in builds if build.found)
        return next((each for each in objects if any(p.name == name for p in each.programs)), None)

    for same_build in grouped(rows, Row.build).values():
        lines = list(grouped(same_build, lambda row: row.program).values())
        pair = alternatives([line for line in lines if line[0].program])
        for line in lines:
            holder = object_with(line[0].program)
            of_program = list(for_program(line, pair, holder)) if holder else []
            for row in (row for row in line if row.is_red() and row.cause != "vm"):
                found = of_program if row.program else list(for_file(row))
                if row.cause == "symbol" and links:
                    found = [
                        Advice("These define what it lacks.", "object", (f"link = {toml(links)}",))
                    ]
                yield from ((row, advice) for advice in found)


def advise(rows: Sequence[Row], builds: Sequence[Build], arch_of: Mapping[str, str]) -> None:
    """Fills in each row's `first_ok` and `advice`. Programs that need the same lines share them."""
    for line in grouped(rows, lambda row: (row.line(), arch_of[row.cell])).values():
        note_first_ok(line)
    rows_of = grouped(rows, lambda row: row.object)
    best: dict[Input, Build] = {}
    for build in sorted(builds, key=lambda build: bool(build.found)):
        best[build.subject.origin] = build
    for origin, build in best.items():
        needing: dict[Advice, list[Row]] = defaultdict(list)
        links = files_to_link(build, list(best.values()))
        its_builds = [each for each in builds if each.subject.origin is origin]
        for row, advice in for_object(its_builds, rows_of[origin.name], links):
            needing[advice].append(row)
        for advice, its_rows in needing.items():
            programs = list(dict.fromkeys(row.program for row in its_rows))
            text = advice.text(origin.name_in_config, programs)
            for row in its_rows:
                row.advice = list(dict.fromkeys([*row.advice, text]))
