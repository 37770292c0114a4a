"""Runs programs bare and under each engine, and reports every difference.

With nothing chosen it makes the long run: every program, the census, 2,000 seeds, 2,000
graphs and a storm of 500 seeds.
Exits 0 when nothing differs, 1 when something does, and 2 on bad usage.
"""

import argparse
import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import census
import graphs
import programs
import seeds
import storm
from running import BUILD, REPO, Finding, Recorder
from subjects import SUBJECTS


def seed_range(text: str) -> range:
    bounds = re.fullmatch(r"(\d+)(?:-(\d+))?", text)
    if not bounds or int(bounds[2] or bounds[1]) < int(bounds[1]):
        raise argparse.ArgumentTypeError("write a seed or a range, such as 7 or 1-2000")
    return range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/differential/run", description=__doc__)
    add = parser.add_argument
    add("--seeds", type=seed_range, action="append", default=[], help="a seed or a range: 1-2000")
    add("--graphs", type=seed_range, action="append", default=[], help="the same, for leak checks")
    add("--storm", type=seed_range, action="append", default=[], help="the same, for attaching")
    add("--programs", nargs="*", action="extend", help="these of programs.txt, or all of them")
    add("--census", nargs="*", action="extend", help="these of subjects.py, or all of them")
    add("--engine", choices=["bpf", "preload"], action="append", help="only this engine")
    add("--batch", type=int, default=10, help="seeds in one recording (default: 10)")
    add("--memtrack", type=Path, help="test this binary, and install and build nothing")
    options = parser.parse_args()
    has_seeds = options.seeds or options.graphs or options.storm
    if not has_seeds and options.programs is None and options.census is None:
        options.seeds, options.graphs, options.programs = [range(1, 2001)], [range(1, 2001)], []
        options.storm, options.census = [range(1, 501)], []
    known = programs.load()
    for chosen, names in (options.programs, list(known)), (options.census, list(SUBJECTS)):
        for name in chosen or []:
            if name not in names:
                parser.error(f"no program is named '{name}'; choose from: {' '.join(names)}")
    if options.census == []:
        options.census = list(SUBJECTS)
    if options.batch < 1:
        parser.error("--batch takes a number from 1 up")
    if options.programs is not None:
        options.programs = [known[name] for name in options.programs or known]
    return options


def findings(options: argparse.Namespace, tally: Counter[str]) -> Iterator[Finding]:
    memtrack = (options.memtrack or BUILD / "bin/memtrack").resolve()
    recorders = [Recorder(memtrack, engine) for engine in options.engine or ("bpf", "preload")]
    for program in options.programs or []:
        yield from programs.compare(program, recorders, tally)
    for name in options.census or []:
        yield from census.compare(name, SUBJECTS[name], recorders, tally)
    for chosen in options.seeds:
        for start in range(0, len(chosen), options.batch):
            yield from seeds.compare(chosen[start : start + options.batch], recorders, tally)
    for chosen in options.graphs:
        yield from graphs.compare(chosen, options.batch, recorders, tally)
    for chosen in options.storm:
        yield from storm.compare(chosen, memtrack, tally)


def main() -> int:
    options = parse_options()
    if not options.memtrack:
        for words in (["install", "differential"], ["build"]):
            if subprocess.run([REPO / "dev", *words]).returncode:
                return 2
    if os.geteuid() and "bpf" in (options.engine or ["bpf"]):
        print("the BPF engine needs root; use sudo, or pass --engine preload", file=sys.stderr)
        return 2
    # Under sudo, memtrack would run the program as another user than the bare run's.
    for name in ("SUDO_UID", "SUDO_GID", "SUDO_USER"):
        os.environ.pop(name, None)

    tally: Counter[str] = Counter()
    count = 0
    for finding in findings(options, tally):
        count += 1
        print(finding, flush=True)
    for what, number in tally.items():
        print(f"{number:>9,} {what}")
    print(f"{count:>9,} differences")
    return int(count > 0)
