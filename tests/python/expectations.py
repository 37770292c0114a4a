"""Reads what a script in programs/ says of itself, and what a report says of the script.

# LINE: name            names a line
# EXPECT: SIZE          this line allocates one block of SIZE bytes, and is the only frame
# EXPECT: SIZE < a < b  the same, called from the line named a, and that from b
# EXPECT: SIZE in native.so!f < a   the block comes from that C function, which this line calls

A frame's function is the one whose body holds its line.
"""

import ast
import re
from pathlib import Path

# The most that Python adds to a buffer: a header, and a zero at its end.
HEADER = 64


class Script:
    def __init__(self, name):
        self.path = Path(__file__).resolve().parent / "programs" / name
        source = self.path.read_text(encoding="utf-8")
        self.lines = list(enumerate(source.splitlines(), 1))
        kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
        self.bodies = [node for node in ast.walk(ast.parse(source)) if isinstance(node, kinds)]

    def line(self, name):
        (number,) = (n for n, text in self.lines if re.search(rf"# LINE: {name}\b", text))
        return number

    def frame(self, line):
        around = [body.name for body in self.bodies if body.lineno < line <= body.end_lineno]
        return f"{around[-1] if around else '<module>'}:{line}"

    def expected_stacks(self):
        """By size, innermost first."""
        stacks = {}
        for number, text in self.lines:
            if match := re.search(r"# EXPECT: ([\d_]+)(?: in (\S+))?((?: < \S+)*)", text):
                callers = match[3].split(" < ")[1:]
                stacks[int(match[1])] = [
                    *filter(None, [match[2]]),
                    self.frame(number),
                    *(name if "!" in name else self.frame(self.line(name)) for name in callers),
                ]
        assert stacks
        return stacks

    def own_frames(self, stack):
        """Those of the script and of native.c. From 3.11 a name has its class before it."""
        return [
            f"{frame['function'].split('.')[-1]}:{frame['line']}"
            if frame["file"] == str(self.path)
            else f"native.so!{frame['function']}"
            for frame in stack
            if frame["file"] == str(self.path) or frame["module"] == "native.so"
        ]

    def by_line(self, report, key):
        """Adds up a key of a report's sites, by their innermost line of Python."""
        sums = {}
        for site in report["sites"]:
            frame = next((f for f in site["stack"] if f.get("kind") == "interpreted"), None)
            if frame and frame["file"] == str(self.path):
                sums[frame["line"]] = sums.get(frame["line"], 0) + site[key]
        return sums


def block_of(events, size):
    (event,) = (event for event in events if 0 <= event["size"] - size <= HEADER)
    return event
