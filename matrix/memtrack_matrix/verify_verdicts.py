"""Turns what the loader saw into a verdict and its reason, and applies the configuration's view of
which programs are wanted."""

import errno
import os
import re
from collections.abc import Mapping, Sequence

from . import verify_log
from .compilers import Helper
from .subjects import is_source
from .verify_config import Settings, matches
from .verify_job import Job, Result
from .verify_plan import ON_A_FUNCTION, ON_A_KPROBE, ON_A_TRACEPOINT, Task
from .verify_rows import Row, grouped
from .verify_schema import IF_HOOK_EXISTS
from .verify_values import variable_of

# libbpf goes on after these.
HARMLESS = re.compile(r"Retrying without BTF|BTF is optional|skipping|BTF loading error")
BTF_LOG = re.compile(r"-- BEGIN BTF LOAD LOG.*?-- END BTF LOAD LOG -*", re.DOTALL)
UNRESOLVED = re.compile(r"extern .*?'([^']+)'.*(not found|not resolved)|BTF for extern '([^']+)'")
UNTRACEABLE = {
    *((kind, errno.EINVAL) for kind in ("kprobe", "kretprobe")),
    *((kind, errno.EBUSY) for kind in ("fentry", "fexit")),
}
KERNELS_ENOTSUPP = 524
KERNELS_NAME = re.compile(r"[\w.]{15}|[\w.]*$", re.ASCII)  # libbpf passes only 15 bytes


def error_text(number: int) -> str:
    return os.strerror(errno.ENOTSUP if number == KERNELS_ENOTSUPP else number)


def why_wrong_for_hook(task: Task, result: Result) -> str:
    """A fault of the program or of how it names the hook, which does not show that the kernel
    lacks the hook. Empty if there is none."""
    kind, hook, number = task.program.kind, result["hook"], result["errno"]
    if "missing_path" in result:
        return ""
    if kind in ("tp", "tracepoint") and number == errno.EACCES:
        return f"it reads past the fields that '{hook}' has in this kernel"
    if kind in ("tp", "tracepoint") and hook and "/" not in hook:
        return f"'{hook}' is not CATEGORY/NAME, as in sched/sched_switch"
    if kind.startswith("raw_t") and "/" in hook:
        return f"a raw tracepoint has no category; write '{hook.rpartition('/')[2]}'"
    if ON_A_KPROBE.fullmatch(kind):
        function, _, offset = hook.partition("+")
        if task.program.hook.startswith(f"{hook}:"):
            return f"libbpf reads the section '{task.program.section}' only up to the colon"
        if offset and kind == "kretprobe" and number == errno.EINVAL:
            return f"a kretprobe takes no offset; write '{function}'"
        if offset and number in (errno.EINVAL, errno.EILSEQ):
            return f"no instruction that can be probed starts at '{hook}' in this kernel"
    return ""


def why_no_hook(task: Task, result: Result, job: Job) -> str:
    kind, hook, number = task.program.kind, result["hook"], result["errno"]
    module = job.modules.get(task.symbol_of(hook))
    names = " or ".join(f"'{name}'" for name in task.hooks)
    if "missing_path" in result:
        return f"this guest has no {result['missing_path']}, which its loader needs"
    if kind == "perf_event":
        return f"this guest cannot count the perf event {names}: {error_text(number)}"
    if result["stage"] == "find-hook" and not hook:
        return "its section names no hook, so its loader must choose one"
    if task.target:
        return f"{task.target.program.name} has no function {names}"
    if module in job.module_errors:
        return f"'{hook}' is in the module {module}, which fails: {job.module_errors[module]}"
    if result["stage"] == "find-hook" and "kernel BTF is missing" in result["warnings"]:
        return f"this kernel has no BTF, which a {kind} program needs"
    if result["stage"] == "find-hook" and module:
        return f"'{hook}' is in the module {module}, for which this kernel has no BTF"
    if kind.startswith("lsm") and number == errno.ENODEV:
        return "BPF is not among this kernel's active security modules; boot it with lsm=...,bpf"
    if hook and (result["stage"] == "find-hook" or number == errno.ENOENT):
        what = "function" if ON_A_FUNCTION.fullmatch(kind) else f"{kind} hook"
        what = "tracepoint" if ON_A_TRACEPOINT.fullmatch(kind) else what
        return f"this kernel has no {what} {names}"
    if number == errno.EADDRNOTAVAIL:
        return f"several of this kernel's functions are named '{hook}'"
    place = f" to '{hook}'" if task.symbol_of(hook) and hook else ""
    refusal = f"this kernel cannot attach a {kind} program{place}: {error_text(number)}"
    if hook and (kind, number) in UNTRACEABLE:
        return f"{refusal} (the symbol exists, but is not a function that may be traced)"
    return refusal


def why_not_loaded(task: Task, result: Result) -> tuple[str, str]:
    """The cause and the message. libbpf's first complaint is the fault, and the rest follow."""
    lines = BTF_LOG.sub("", result["warnings"]).replace("libbpf: ", "").splitlines()
    first = next((line for line in lines if line and not HARMLESS.search(line)), "")
    if unresolved := UNRESOLVED.search(first):
        name = unresolved[1] or unresolved[3]
        return "symbol", f"it needs '{name}', which is in neither the object nor this kernel"
    if result["stage"] == "callees":
        return "map", first
    if first.startswith("map '") and result.get("missing_map_type"):
        return "map", f"this kernel has no maps of the type {result['missing_map_type']}"
    if first.startswith("map '") and "wrong_size" in result:
        name, key, size = result["wrong_size"].rsplit(" ", 2)
        return "map", f"the kernel takes the map '{name}' only with {key} = {size}"
    if "missing BPF prog type" in first:
        return "section", f"libbpf knows no kind of program by the section {task.program.section}"
    if result.get("missing_program_type"):
        return "load", f"this kernel has no programs of the type {result['missing_program_type']}"
    if "BPF program load failed" in first and not KERNELS_NAME.match(task.program.name):
        return "load", "the kernel takes only ASCII letters, digits and _ in a program's name"
    if "BPF program load failed" in first:
        refusal = f"this kernel refuses a {task.program.kind} program before it verifies it"
        return "load", f"{refusal}: {error_text(result['errno'])}"
    return "map" if first.startswith("map '") else "load", first or error_text(result["errno"])


def explain_rejection(row: Row, task: Task, result: Result, helpers: Mapping[int, Helper]) -> None:
    origin, log = task.subject.origin, result.get("trace", result["log"])
    sources = [part.path for part in (origin, *origin.linked) if is_source(part.path)]
    row.log = "\n".join(log.splitlines()[-30:])
    row.message = verify_log.complaint(log)
    if row.message:
        row.source = verify_log.rejected_line(log, sources)
    else:
        row.message = f"the kernel refused it without a word: {error_text(result['errno'])}"
    if missing := verify_log.missing_helpers(row.message, task.program.uses.helpers, helpers):
        row.message = f"this kernel does not offer {' or '.join(missing)} ({row.message})"
        row.source = row.source or verify_log.locate(f"{missing[0]}(", sources)
    elif "BPF_CALL uses reserved fields" in row.message:
        row.message += " (this kernel cannot call kernel functions, which came with Linux 5.13)"
    elif verify_log.NO_INSTRUCTION.search(row.message):
        row.message += " (this kernel lacks the instruction; a lower -mcpu may avoid it)"


def assumptions(task: Task, result: Result, job: Job) -> dict[str, list[str]]:
    program, hook = task.program, result["hook"]
    guesses = (line.rsplit(" ", 2) for line in result.get("guesses", "").splitlines())
    symbols = [task.symbol_of(hook), *program.uses.externs]
    in_user_space = re.match("u(ret)?probe|usdt", program.kind)
    is_unchecked = in_user_space or (task.symbol_of("any") and not hook)
    is_only_called = program.is_callee and not hook and task.hooks[0]
    is_ok = result["stage"] == "attach" and not result["errno"]
    of_hook = {
        "hook": is_unchecked and not is_only_called,
        "tail": is_only_called,
        "attach": result.get("untried") and not is_unchecked,
        "arguments": hook and program.kind.startswith("raw_t"),
    }
    assumed = {
        "sizes": {f"{name}.{key}={size}" for name, key, size in guesses},
        "constants": program.uses.constants - set(map(variable_of, task.values)),
        "modules": {job.modules[name] for name in symbols if name in job.modules},
        "target": {f"{program.name} on {task.target.program.name}"} if task.target else set(),
        **{kind: {program.name} for kind, holds in of_hook.items() if holds and is_ok},
    }
    return {kind: sorted(items) for kind, items in assumed.items() if items}


def judge(row: Row, task: Task, result: Result, job: Job, helpers: Mapping[int, Helper]) -> None:
    """Reads a line of matrix/loader/loader.c. If the verifier has run at all, there is a log."""
    stage, log = result["stage"], result.get("log", "")
    row.instructions = verify_log.number_after("processed", log)
    row.states = verify_log.number_after("total_states", log)
    row.stack = verify_log.stack_depth(log)
    row.assumed = assumptions(task, result, job)
    if stage == "crash":
        row.cause, row.message = "vm", f"the loader ended with status {result['status']}"
    elif not result["errno"]:
        row.verdict = "ok"
    elif stage == "target" and task.target:
        row.cause = "target"
        row.message = f"its target, {task.target.program.name}, does not load"
    elif stage in ("attach", "find-hook"):
        row.verdict = "no-hook" if stage == "attach" else "not-loaded"
        wrong = why_wrong_for_hook(task, result)
        row.cause = "attach" if wrong else "hook"
        row.message = wrong or why_no_hook(task, result, job)
    elif log:
        row.verdict, row.cause = "rejected", "verifier"
        explain_rejection(row, task, result, helpers)
    else:
        row.cause, row.message = why_not_loaded(task, result)


def leave_out(row: Row, why: str) -> None:
    row.verdict, row.message = "not-wanted", why
    row.cause = row.source = row.log = ""
    row.instructions = row.states = row.stack = None
    row.assumed = {}


def apply_one_of(rows: Sequence[Row], alternatives: Sequence[Sequence[str]]) -> None:
    """Once an alternative loads whole, the others need not. The rows are of one build and cell."""
    members = [[row for row in rows if matches(row.program, names)] for names in alternatives]
    loading = (each for each in members if each and all(row.verdict == "ok" for row in each))
    if chosen := next(loading, None):
        for row in (row for each in members for row in each if row.is_red() and row.cause != "vm"):
            leave_out(row, f"{chosen[0].program} loads in its place ({row.message})")


def apply_wishes(rows: Sequence[Row], settings: Settings) -> None:
    """The rows are of one file and one cell."""
    for row in rows:
        if why := settings.why_unwanted(row.program, row.cell, row.kernel):
            if row.program or row.cause != "vm":
                leave_out(row, why)
    for same_build in grouped((row for row in rows if row.program), Row.build).values():
        for alternatives in settings.one_of:
            apply_one_of(same_build, alternatives)
    for row in rows:
        if row.cause == "hook" and settings.of_program(row.program).get("wanted") == IF_HOOK_EXISTS:
            leave_out(row, row.message)
