"""Times workloads under each tool, in turns, and writes results.json, results.md and results.svg.
With no names it runs everything; docs/reference/benchmarks.md has the method.

Exits 1 if a run failed or lost events. A missed target is reported and is not an error.
"""

import argparse
import os
import platform
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from memtrack_matrix.command_line import Parser, word_list
from memtrack_matrix.host import CACHE, Failure, as_root, output_of, require, say
from memtrack_matrix.tables import markdown_text

from . import BUILD, MEMTRACK, REPO, pages
from .measure import Bench, measure_workload
from .results import Part, Results, as_json, load
from .studies import OWN_STUDIES, PARTS, STUDIES
from .targets import MAIN_TARGETS, OTHER_TARGETS, judge
from .tools import TOOLS, Tool, adapter
from .workloads import WORKLOADS


def run_count(text: str) -> int:
    if not re.fullmatch("[2-9]|[1-9][0-9]+", text):
        raise argparse.ArgumentTypeError("it takes a whole number, 2 or more")
    return int(text)


def parse() -> argparse.Namespace:
    parser = Parser("run", __doc__)
    parser.prog, add = "benchmarks/run", parser.add_argument
    add("names", nargs="*", metavar="WORKLOAD|STUDY")
    add("--list", action="store_true", help="print the workloads, studies and tools")
    parser.repeatable("--tools", "A,B", "only these tools, beside untraced", word_list)
    parser.repeatable("--tracker", "NAME", "also time this adapter, or one in tests/adapters")
    add("--runs", metavar="N", type=run_count, default=0, help="exactly N timed runs of each")
    add("--output", metavar="DIR", type=Path, default=BUILD / "benchmarks/results")
    parser.repeatable("--merge", "DIR", "start from these results; run only what is named", Path)
    add("--update-docs", action="store_true", help="also write the tables and the chart in docs/")
    add("--small", action="store_true", help="shrink the studies, only to see that they work")
    add("--no-build", action="store_true", help="use the build as it is; install nothing")
    options = parser.parse()
    for names, known in (options.names, PARTS), (options.tools, list(TOOLS)):
        for name in set(names).difference(known):
            raise Failure(f"nothing is named '{name}'; choose from: {' '.join(known)}")
    return options


def install_and_build() -> None:
    for words in ["install", "benchmarks"], ["build"]:
        if subprocess.call([str(REPO / "dev"), *words]):
            raise Failure(f"./dev {words[0]} failed")


def tools_for(name: str, options: argparse.Namespace) -> list[str]:
    if STUDIES.get(name) in OWN_STUDIES:
        return []
    extra = WORKLOADS[name].extra_tools.split() if name in WORKLOADS else []
    usual = [name for name, tool in TOOLS.items() if tool.usual or name in extra]
    return [tool for tool in TOOLS if tool in ("untraced", *(options.tools or usual))]


def describe_run(versions: list[str]) -> str:
    cpu = re.search("^Model name: *(.*)", output_of("lscpu"), re.MULTILINE)
    machine = f"{len(os.sched_getaffinity(0))} × {cpu[1] if cpu else platform.machine()}"
    memtrack = output_of(MEMTRACK, "--version").partition("\n")[0]
    facts = [machine, f"Linux {platform.release()}", memtrack, *filter(None, versions)]
    facts.append(" ".join(platform.libc_ver()))
    return markdown_text(f"Measured on {time.strftime('%F', time.gmtime())}: {', '.join(facts)}.")


def measure(
    names: list[str], trackers: dict[str, Tool], options: argparse.Namespace
) -> Iterator[tuple[str, Part]]:
    # memtrack would run the workload as the invoking user, and the other tools as root.
    for variable in "SUDO_UID", "SUDO_GID", "SUDO_USER":
        os.environ.pop(variable, None)
    tools, versions, omitted = {**TOOLS, **trackers}, [], {}
    for tool in [*dict.fromkeys(t for name in names for t in tools_for(name, options)), *trackers]:
        try:
            versions.append(tools[tool].version())
        except Failure as error:
            say(f"leaving out {tool}: {error}")
            omitted[tool] = str(error)
    run = describe_run(versions)
    for name in names:
        chosen = {t: tools[t] for t in (*tools_for(name, options), *trackers) if t not in omitted}
        with TemporaryDirectory(prefix="memtrack-workload.") as scratch:
            part = Part(run, options.small, omitted=dict(omitted))
            bench = Bench(part, Path(scratch), chosen, options.runs)
            try:
                if name in STUDIES:
                    STUDIES[name](bench)
                else:
                    measure_workload(bench, name, WORKLOADS[name])
            except (Failure, OSError) as error:
                bench.fail(name, error)
        yield name, part


def save(results: Results, folder: Path) -> None:
    texts = {"json": as_json(results, judge(results, MAIN_TARGETS + OTHER_TARGETS))}
    texts.update(md=pages.markdown(results), svg=pages.chart(results))
    for extension, text in texts.items():
        (folder / f"results.{extension}").write_text(text)
        shutil.chown(folder / f"results.{extension}", folder.stat().st_uid, folder.stat().st_gid)


def main() -> int:
    options = parse()
    if options.list:
        print("workloads:", *WORKLOADS)
        print("studies:", *STUDIES)
        print("tools:", *TOOLS)
        return 0
    trackers = dict(map(adapter, dict.fromkeys(options.tracker)))
    if len(trackers) < len({os.path.realpath(word) for word in options.tracker}):
        raise Failure("two trackers have the same name; rename one")
    results = {name: part for path in options.merge for name, part in load(path).items()}
    names = list(dict.fromkeys(options.names or ([] if options.merge else PARTS)))
    if names and not options.no_build:
        install_and_build()
    options.output.mkdir(parents=True, exist_ok=True)
    if names:
        require("benchmarks", "hyperfine")
        if os.geteuid():
            again = ["env", f"MEMTRACK_CACHE={CACHE}", sys.argv[0], "--no-build", *sys.argv[1:]]
            return subprocess.call(as_root(*again))
        for name, part in measure(names, trackers, options):
            results[name] = part
            save(results, options.output)  # so that an interrupted run keeps what it has done
    results = {name: results[name] for name in PARTS if name in results}
    save(results, options.output)
    print(pages.markdown(results), end="")
    say(f"wrote results.json, results.md and results.svg in {options.output}")
    if any(part.failures for part in results.values()):
        return 1
    if options.update_docs:
        pages.publish(results)
    return 0
