"""Decides how each program is loaded: with which maps, values, hook and target."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Optional

from .bpf_objects import BpfObject, Program
from .subjects import Build, Subject
from .verify_config import INNER
from .verify_values import Values, variable_of, words_of

ON_A_FUNCTION = re.compile(r"k(ret)?probe(\..*)?|(fentry|fexit|fmod_ret|fsession)(\.s)?")
ON_A_TRACEPOINT = re.compile(r"(raw_)?(tp|tracepoint)(\.w)?|tp_btf")
ON_A_KPROBE = re.compile("k(ret)?probe")
LOADS_WITHOUT_ITS_HOOK = re.compile(r"k(ret)?(probe|syscall).*|(raw_)?(tp|tracepoint)(\.w)?")


@dataclass
class Task:
    """One program, with one set of values."""

    subject: Subject
    found: BpfObject
    program: Program
    tried: str  # the set of the configuration's `try`, as words
    values: Values
    hooks: list[str]  # the first that exists is taken
    target: Optional["Task"] = None
    problem: str = ""  # why it cannot be loaded at all

    def options(self) -> list[str]:
        """For matrix/loader/loader.c."""
        options = [word for value in words_of(self.values) for word in ("set", value)]
        settings = self.subject.origin.settings
        rule = settings.of_program(self.program.name)
        for callee in self.program.callees:
            its_rule = settings.of_program(callee)
            if "section" not in its_rule and its_rule.get("wanted") is not False:
                options += ["callee", callee]
        options += ["section", self.program.section] if "section" in rule else []
        options += [word for path in rule.get("needs", []) for word in ("needs", path)]
        for name in sorted(self.program.uses.maps):
            options += ["map", name]
            for sized in [name, name + INNER] * (name in self.found.maps):
                for key, size in settings.sizes_of(sized).items():
                    options += ["size", f"{sized}.{key}={size}"]
        return options

    def symbol_of(self, hook: str) -> str:
        """The kernel's symbol for the hook; empty if it has none."""
        if ON_A_TRACEPOINT.fullmatch(self.program.kind):
            return "__tracepoint_" + hook.rpartition("/")[2]
        if ON_A_FUNCTION.fullmatch(self.program.kind) and not self.target:
            return hook.rpartition(":")[2].partition("+")[0]
        return ""

    def kernel_symbols(self) -> set[str]:
        needed = {*map(self.symbol_of, self.hooks), *self.program.uses.externs}
        return needed | (self.target.kernel_symbols() if self.target else set())


def hooks_by_section(program: Program) -> list[str]:
    # libbpf reads a kprobe's section only up to a colon.
    hook = program.hook.partition(":")[0] if ON_A_KPROBE.fullmatch(program.kind) else program.hook
    # A tail call reaches a program that is attached to nothing.
    is_optional = hook and program.is_callee and LOADS_WITHOUT_ITS_HOOK.fullmatch(program.kind)
    return [hook, ""] if is_optional else [hook]


def tasks_of(build: Build) -> Iterator[Task]:
    found, settings = build.found, build.subject.origin.settings
    if not found:
        return
    variables = found.variables

    def its_own(values: Values) -> Values:
        return {to: value for to, value in values.items() if variable_of(to) in variables}

    tries = {" ".join(words_of(each)): each for each in map(its_own, settings.tries or [{}])}
    for program in found.programs:
        rule = settings.of_program(program.name)
        program = replace(program, section=rule.get("section", program.section))
        hooks = rule.get("attach") or hooks_by_section(program)
        for label, tried in tries.items():
            values = its_own(settings.values) | tried
            yield Task(build.subject, found, program, label, values, hooks)


def find_target(task: Task, name: Optional[str], tasks: Sequence[Task]) -> Optional[Task]:
    """A program that has the function, from the same object or else the same compiler if it can."""

    def fits(other: Task) -> bool:
        if name:
            return other.program.name == name and other.program is not task.program
        functions = {function.name for function in other.program.uses.functions}
        return other.program.kind != "freplace" and not functions.isdisjoint(task.hooks)

    def distance(other: Task) -> tuple[bool, ...]:
        ours, theirs = task.subject, other.subject
        same_build = (ours.clang, ours.mcpu) == (theirs.clang, theirs.mcpu)
        return ours.origin != theirs.origin, not same_build, task.tried != other.tried

    candidates = [other for other in tasks if fits(other)]
    return min(candidates, key=distance) if candidates else None


def plan(builds: Sequence[Build]) -> list[Task]:
    tasks = [task for build in builds for task in tasks_of(build)]
    for task in tasks:
        name = task.subject.origin.settings.of_program(task.program.name).get("target")
        if name or task.program.kind == "freplace":
            task.target = find_target(task, name, tasks)
            if task.target:
                task.hooks = [hook or task.target.program.name for hook in task.hooks]
            elif name:
                task.problem = f"its target, {name}, is in none of these files"
            elif task.hooks[0]:
                task.problem = f"no program in these files has a function {task.hooks[0]}"
            else:
                task.problem = "its section does not name the function that it replaces"
    return tasks
