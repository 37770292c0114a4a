"""What only a project knows about its BPF programs: the meaning of the TOML file of `verify`.

Every table that matches a file applies to it, in order. So lines can always be added at the end.
"""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Optional

from . import compile_flags, verify_schema
from .bpf_objects import BpfObject
from .host import Failure
from .verify_schema import Table, kernel_version
from .verify_values import Values, variable_of

KINDS = ("object", "program", "one_of", "map")
INNER = ".inner"  # after the name of a map of maps, for the maps that it holds


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def level_name(level: str) -> str:
    return f"v{level}" if level.isdecimal() else level


@dataclass
class Settings:
    """Those of one file."""

    flags: list[str] = field(default_factory=list)
    mcpu: str = "default"
    takes_cell_header: bool = False
    link: list[Path] = field(default_factory=list)
    values: Values = field(default_factory=dict)
    tries: list[Values] = field(default_factory=list)
    programs: list[Table] = field(default_factory=list)
    one_of: list[list[list[str]]] = field(default_factory=list)
    maps: list[Table] = field(default_factory=list)

    def of_program(self, name: str) -> Table:
        tables = (table for table in self.programs if matches(name, table["name"]))
        return {key: value for table in tables for key, value in table.items()}

    def sizes_of(self, name: str) -> dict[str, int]:
        def is_about_it(table: Table) -> bool:
            alike = (each for each in table["name"] if each.endswith(INNER) == name.endswith(INNER))
            return matches(name, alike)

        tables = filter(is_about_it, self.maps)
        return {key: table[key] for table in tables for key in verify_schema.SIZES if key in table}

    def why_unwanted(self, program: str, cell: str, release: str) -> str:
        """Empty if it is wanted. The release is empty while it is not known."""
        rule, running = self.of_program(program), kernel_version(release)
        if rule.get("wanted") is False:
            return "the configuration leaves it out"
        if not matches(cell, rule.get("cells", ["*"])):
            return f"wanted only on {', '.join(rule['cells'])}"
        if running and running < rule.get("since", ()):
            return f"wanted since Linux {'.'.join(map(str, rule['since']))}"
        if running and "before" in rule and running >= rule["before"]:
            return f"wanted before Linux {'.'.join(map(str, rule['before']))}"
        return ""


class Config:
    def __init__(self, path: Optional[Path] = None) -> None:
        self.path, self._top = path, verify_schema.read(path) if path else {}
        folder = (path.parent if path else Path()) / self._top.get("folder", "")
        if not os.path.isdir(folder):
            raise Failure(f"{path}: {folder} is not a folder; correct the key folder")
        self.folder = folder.resolve()
        self.cells: list[str] = self._top.get("cells", [])
        self.clangs: list[str] = self._top.get("clang", [])
        database = self._top.get("compile_commands")
        self._commands = (
            compile_flags.read_compile_commands(self.folder / database) if database else {}
        )
        self._files: dict[Path, Path] = {}  # from where each really is to where it was found
        lists_objects = any("file" in table for table in self._top.get("object", []))
        for kind, table in ((name, each) for name in KINDS for each in self._top.get(name, [])):
            if "file" in table:
                found = {path.resolve(): path for path in self._expand(table["file"])}
                # A glob in another table only chooses among the files of the [[object]] tables.
                written = {self.folder / pattern for pattern in table["file"]}
                takes_all = kind == "object" or not lists_objects
                self._files |= {
                    real: path for real, path in found.items() if takes_all or path in written
                }
                table["file"] = set(found)
            if "link" in table:
                table["link"] = list(self._expand(table["link"]))

    def _expand(self, patterns: Sequence[str]) -> Iterator[Path]:
        for pattern in patterns:
            whole = os.path.join(glob.escape(str(self.folder)), pattern)
            paths = [self.folder / pattern]
            if not os.path.isfile(paths[0]):
                paths = sorted(filter(Path.is_file, map(Path, glob.glob(whole, recursive=True))))
            if not paths:
                raise Failure(f"{self.path}: no file matches {pattern} in {self.folder}")
            yield from paths

    def files(self) -> list[Path]:
        return list(self._files.values())

    def name_of(self, path: Path) -> str:
        """As the configuration would write it."""
        return os.path.relpath(path, self.folder)

    def _tables(self, kind: str, path: Path) -> list[Table]:
        tables = self._top.get(kind, [])
        return [table for table in tables if "file" not in table or path in table["file"]]

    def count_commands(self, path: Path) -> int:
        """In how many ways the project's build compiles the file."""
        return len(self._commands.get(path.resolve(), [[]]))

    def settings_of(self, path: Path, command: int = 0) -> Settings:
        path, settings = path.resolve(), Settings()
        commands = self._commands.get(path, [[]])
        flags = list(commands[command % len(commands)])
        for table in self._tables("object", path):
            flags += compile_flags.anchored(table.get("flags", []), self.folder)
            flags += [f"-mcpu={level_name(table['mcpu'])}"] if "mcpu" in table else []
            settings.link += table.get("link", [])
            settings.values |= table.get("set", {})
            settings.tries += table.get("try", [])
            if "vmlinux" in table:
                settings.takes_cell_header = table["vmlinux"] == "cell"
        for flag in flags:
            if flag.startswith("-mcpu="):
                settings.mcpu = flag.removeprefix("-mcpu=")
            else:
                settings.flags.append(flag)
        linked = {other.resolve(): other for other in settings.link}
        settings.link = [other for real, other in linked.items() if real != path]
        settings.programs, settings.maps = self._tables("program", path), self._tables("map", path)
        settings.one_of = [table["programs"] for table in self._tables("one_of", path)]
        return settings

    def check_cells(self, known: Sequence[str]) -> None:
        """A misspelt cell would leave its programs out everywhere."""
        for table in self._top.get("program", []):
            for pattern in table.get("cells", []):
                if not any(fnmatchcase(name, pattern) for name in known):
                    fix = f"choose from {', '.join(known)}"
                    raise Failure(f"{self.path}: no cell matches {pattern} of a [[program]]; {fix}")

    def check_names(self, built: Sequence[tuple[Path, Optional[BpfObject]]]) -> None:
        """A misspelt name must not pass unseen. A table is checked if all of its files were built,
        because any of them could have the name."""
        by_path: dict[Path, list[Optional[BpfObject]]] = {}
        for path, found in built:
            by_path.setdefault(path.resolve(), []).append(found)
        objects = self._top.get("object", [])
        linked = {path.resolve() for table in objects for path in table.get("link", [])}
        checked = (set(self._files) - linked) | set(by_path)
        for kind in KINDS:
            for table in self._top.get(kind, []):
                paths = checked & table.get("file", checked)
                builds = [found for path in paths for found in by_path.get(path, [None])]
                if builds and all(builds):
                    self._check_table(kind, table, [found for found in builds if found])

    def _check_table(self, kind: str, table: Table, objects: Sequence[BpfObject]) -> None:
        if kind == "object":
            sets = [table.get("set", {}), *table.get("try", [])]
            what, patterns = "global variable", [variable_of(to) for each in sets for to in each]
            names = {name for found in objects for name in found.variables}
        elif kind == "map":
            what, patterns = "map", [name.removesuffix(INNER) for name in table["name"]]
            names = {name for found in objects for name in found.maps}
        else:
            what = "program"
            patterns = table.get("name") or [name for each in table["programs"] for name in each]
            names = {program.name for found in objects for program in found.programs}
            names.add("")  # "*" also matches the row of a file that has no program
        for pattern in patterns:
            if not any(fnmatchcase(name, pattern) for name in names):
                raise Failure(f"{self.path}: the files of a [[{kind}]] have no {what} {pattern}")
