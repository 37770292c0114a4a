"""The script that a guest of `verify` runs, and what comes back from it.

Each result leaves the guest at once, as a line of its output. That shows progress, and a program
that brings the kernel down does not take the earlier results with it.
"""

import hashlib
import json
import shlex
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Optional

from .host import say
from .verify_plan import Task
from .vm import TAINTED_BY_FAULT

Result = dict[str, Any]
PROGRESS_SECONDS = 10
START = r"""echo "release $(uname -r)"
# check TASK HOOK WORD...: fails if the hook is missing, so that the next can be tried.
check() {
	task=$1 hook=$2
	shift 2
	line=$(/payload/loader "$@")
	status=$?
	read -r taint </proc/sys/kernel/tainted
	echo "taint $task $taint"
	printf '%s\n' "result $task $hook $status $line"
	[ $status != 3 ]
}
# Modules are loaded first, so that no verdict depends on the order of the programs.
if [ -s /payload/modules ]; then
	awk 'NR == FNR { module[$1] = $2; next } { delete module[$3] }
		END { for (name in module) print name, module[name] }' /payload/modules /proc/kallsyms |
		while read -r symbol module; do
			error=$(/usr/sbin/modprobe "$module" 2>&1 </dev/null)
			echo "module $symbol $module $? $error" | head -n 1
		done
fi
"""


class Job:
    def __init__(self, cell: str, tasks: Sequence[Task]) -> None:
        self.cell, self.tasks = cell, tasks
        self.release = ""
        self.results: dict[int, Result] = {}  # by the task's place in the list
        self.modules: dict[str, str] = {}  # by the symbol that each was loaded for
        self.module_errors: dict[str, str] = {}
        self._first_tainted: Optional[int] = None
        self._last_progress = time.monotonic()

    def write(self, payload: Path, module_symbols: Mapping[str, str]) -> None:
        def words_for(task: Task, hook: str) -> list[str]:
            image = task.found.image_for(task.program)
            name = f"{hashlib.sha256(image).hexdigest()[:16]}.o"
            if not (payload / name).exists():
                (payload / name).write_bytes(image)
            return [f"/payload/{name}", task.program.name, task.program.kind, hook, *task.options()]

        lines = []
        for number, task in enumerate(self.tasks):
            target = ["--", *words_for(task.target, task.target.hooks[0])] if task.target else []
            calls = (
                shlex.join(["check", str(number), str(index), *words_for(task, hook), *target])
                for index, hook in enumerate(task.hooks)
            )
            lines.append(" || ".join(calls) + "\n")
        (payload / "job").write_text(START + "".join(lines))
        needed = {name for task in self.tasks for name in task.kernel_symbols()}
        in_modules = sorted(needed & module_symbols.keys())
        (payload / "modules").write_text("".join(f"{n} {module_symbols[n]}\n" for n in in_modules))

    def read_line(self, line: str) -> None:
        kind, _, rest = line.rstrip("\n").partition(" ")
        if not line.endswith("\n"):
            return  # the guest was stopped in the middle of it
        if kind == "release":
            self.release, self._last_progress = rest, time.monotonic()
        elif kind == "module":
            symbol, module, status, error = rest.split(" ", 3)
            self.modules[symbol] = module
            if status != "0":
                self.module_errors[module] = error
        elif kind == "taint":
            task, taint = map(int, rest.split())
            if taint & TAINTED_BY_FAULT and self._first_tainted is None:
                self._first_tainted = task
        elif kind == "result":
            self._read_result(*rest.split(" ", 3))
        else:
            say(line.rstrip())

    def whereabouts(self) -> str:
        """For a guest that went wrong: the program that it was at, as the end of a sentence."""
        number = len(self.results) if self._first_tainted is None else self._first_tainted
        if not self.release or number >= len(self.tasks):
            return ""
        task = self.tasks[number]
        return f", first seen at {task.program.name} of {task.subject.origin.name}"

    def _read_result(self, task: str, hook: str, status: str, text: str) -> None:
        try:
            result = json.loads(text)
        except ValueError:
            result = {"stage": "crash", "status": status}
        self.results[int(task)] = result | {"hook": self.tasks[int(task)].hooks[int(hook)]}
        if time.monotonic() - self._last_progress > PROGRESS_SECONDS:
            self._last_progress = time.monotonic()
            say(f"{self.cell}: {len(self.results)} of {len(self.tasks)} programs")
