"""All of `verify` on one kernel: the objects that are its own, the boot, and the rows."""

import contextlib
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Optional

from . import compilers, subjects, verify_plan, verify_verdicts
from .host import say
from .subjects import Build, Subject
from .verdicts import Red
from .verify_job import Job
from .verify_kernels import Kernel
from .verify_rows import Row, grouped

BASE_DEADLINE, SECONDS_PER_PROGRAM = 900, 10


def without_files(red: Red) -> str:
    """`verify` keeps none of the files that such a message points to."""
    return str(red).partition("; see ")[0]


def build_for(kernel: Kernel, subject: Subject, with_newest: Optional[Build]) -> Build:
    """`with_newest` is None if the configuration asks for each cell's own vmlinux.h."""
    if with_newest and not with_newest.may_be_the_header:
        return with_newest
    try:
        with_own = subjects.build(subject, kernel.cell.arch, kernel.header_folder())
    except Red as red:
        return with_newest or Build(subject, problem=without_files(red), cause="vm")
    if with_newest and with_own.found:
        why = "it compiles against this kernel's own vmlinux.h, but not against the newest"
        return replace(with_newest, problem=f"{why}: {with_newest.problem}", cause="header")
    return with_newest or with_own


def run_job(kernel: Kernel, job: Job, loader: Path, scratch: Path, deadline: Optional[int]) -> str:
    """Returns what went wrong with the VM, if anything did."""
    payload = scratch / "payload"
    payload.mkdir(parents=True)
    shutil.copy(loader, payload)
    try:
        job.write(payload, kernel.module_symbols())
        say(f"booting {kernel.cell.name} for {len(job.tasks)} programs")
        deadline = deadline or BASE_DEADLINE + SECONDS_PER_PROGRAM * len(job.tasks)
        kernel.run(payload, deadline, job.read_line)
    except Red as red:
        return without_files(red) + job.whereabouts()
    finally:
        shutil.rmtree(scratch)
    return ""


def verify_on(
    kernel: Kernel,
    builds: Sequence[Build],
    loaders: Mapping[str, Path],
    scratch: Path,
    deadline: Optional[int],
) -> list[Row]:
    cell, tasks, helpers = kernel.cell.name, verify_plan.plan(builds), compilers.helpers()
    release = ""
    with contextlib.suppress(Red):  # run_job meets it again
        release = kernel.release()
    # An old kernel may warn or panic over a program that was never meant for it.
    to_load = [
        task
        for task in tasks
        if not task.problem
        and not task.subject.origin.settings.why_unwanted(task.program.name, cell, release)
    ]
    job = Job(cell, to_load)
    fault = run_job(kernel, job, loaders[kernel.cell.arch], scratch, deadline)
    results = {id(to_load[number]): result for number, result in job.results.items()}

    never_reached = {id(task) for task in to_load[len(job.results) + 1 :] if fault and job.release}

    rows = []
    for task in tasks:
        row = replace(Row.of(task.subject, task.program.name, cell), values=task.tried)
        if id(task) in results:
            verify_verdicts.judge(row, task, results[id(task)], job, helpers)
        elif task.problem:
            row.cause, row.message = "target", task.problem
        elif id(task) in never_reached:
            row.cause, row.message = "vm", "it was not tried, because the guest had failed before"
        else:
            row.cause, row.message = "vm", fault or "the guest gave no result for it"
        rows.append(row)
    for build in builds:
        whole = Row.of(build.subject, "", cell)
        if build.problem:
            rows.append(replace(whole, cause=build.cause, message=build.problem))

    settings = {build.subject.origin.name: build.subject.origin.settings for build in builds}
    for name, of_file in grouped(rows, lambda row: row.object).items():
        for row in of_file:
            row.kernel = job.release or release
        verify_verdicts.apply_wishes(of_file, settings[name])
    # If no program's row shows that the guest failed, each file gets a row that does.
    if fault and not any(row.message == fault for row in rows):
        wholes = (Row.of(build.subject, "", cell) for build in builds if not build.problem)
        rows += [
            replace(whole, cause="vm", message=fault, kernel=job.release or release)
            for whole in wholes
        ]
    return rows
