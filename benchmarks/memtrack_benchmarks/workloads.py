"""Runs one workload, under a wrapper if one is given:

workloads/run sqlite3 sudo build/bin/memtrack record -o sqlite3.memtrack --
"""

import argparse
import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory

from memtrack_matrix.host import ARCH, Failure, output_of

from . import PROGRAMS, REPO


@dataclass(frozen=True)
class Workload:
    """Commands are split as a shell would, and may use the $names that `load` gives."""

    description: str  # in Markdown
    command: str
    setup: str = ""  # runs once, and is not timed
    environment: str = ""  # words of the form NAME=VALUE
    processes: int = 1
    threads: int = 1
    only_pairs: bool = False  # it calls nothing but malloc and free, so the floors apply
    extra_tools: str = ""  # those that run on it by default, beside the usual ones
    watch_all: bool = False  # whether to measure the memory of the slow tools too
    runs: int = 0  # of every tool, if it is too noisy for the default
    cached_folder: str = ""  # a large folder, of which it leaves a copy in the page cache

    def load(self, scratch: Path) -> tuple[list[str], list[str]]:
        """Sets the workload up in a folder, and returns its command and its environment."""
        names = dict(programs=PROGRAMS, sources=REPO / "workloads", scratch=scratch, arch=ARCH)
        names["output"] = scratch / "output"
        (scratch / "output").write_text("")

        def words(text: str) -> list[str]:
            return [Template(word).safe_substitute(names) for word in shlex.split(text)]

        if self.setup:
            output_of("env", *words(self.environment), *words(self.setup), cwd=scratch)
        return words(self.command), words(self.environment)


VARIANTS = "bpf-no-stacks bpf-rss"
CONTAINERS = "of a file that uses the standard containers"
PYTHON = """/usr/bin/python3 -S -c "
import json
records = [{'id': i, 'name': f'item-{i}', 'tags': [str(i % 7), str(i % 11)]} for i in range(10000)]
assert json.loads(json.dumps(records)) == records" """
SQLITE = """sqlite3 :memory: "
    CREATE TABLE item(id INTEGER PRIMARY KEY, name TEXT, weight REAL);
    CREATE INDEX item_name ON item(name);
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200000)
    INSERT INTO item SELECT i, printf('item-%08x', i * 2654435761 % 4294967296), i / 7.0 FROM n;"
"""
REDIS = """sh -ec '
    redis-server --port 0 --unixsocket "$0" --save "" >/dev/null &
    trap "kill $!; wait" EXIT
    until [ -S "$0" ]; do kill -0 $! && sleep 0.01; done
    timeout 60 redis-benchmark -s "$0" -t set -n 100000 -r 100000 -P 16 -q' $scratch/redis"""
# Chromium refuses to start as root in its sandbox.
CHROMIUM = f"""chromium --headless --disable-gpu --disable-quic --no-first-run
    --disable-background-networking --disable-component-update --disable-sync
    --host-resolver-rules='MAP * ~NOTFOUND' --user-data-dir=$scratch/chromium
    --dump-dom file://$scratch/page.html {"" if os.geteuid() else "--no-sandbox"}"""

# fmt: off
WORKLOADS = {
    "ls": Workload("`ls -la /usr/bin`", "ls -la /usr/bin",
        extra_tools=f"{VARIANTS} memleak", watch_all=True),
    "dd": Workload("`dd` of 64 × 1 MiB from /dev/zero",
        "dd if=/dev/zero of=$output bs=1M count=64 status=none",
        extra_tools=f"{VARIANTS} memleak", watch_all=True),
    "tar": Workload("`tar -cf` of /usr/bin", "tar -cf $output -C /usr bin",
        runs=7, cached_folder="/usr/bin"),
    "sqlite3": Workload("sqlite3 inserting 200,000 rows into an indexed table in memory", SQLITE),
    "python": Workload(
        "Python building, encoding and decoding 10,000 records, with its own pool allocator off",
        PYTHON, environment="PYTHONMALLOC=malloc"),
    "perl": Workload("perl filling a hash with 300,000 records", "perl $sources/hash.pl",
        environment="PERL_HASH_SEED=1"),
    "git": Workload("`git log -p` of 2,000 commits", "git --no-pager --git-dir=$scratch/git log -p",
        setup="""sh -ec 'git init -q --bare -b main git
            perl "$0" | git --git-dir=git fast-import --quiet' $sources/history.pl""",
        environment="GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1"),
    "node": Workload("node making 200,000 buffers and strings", "node $sources/buffers.js"),
    "gdb": Workload("gdb searching glibc's debug symbols",
        """gdb -nx -batch -iex 'set debuginfod enabled off' -ex 'info functions alloc'
            /lib/$arch-linux-gnu/libc.so.6"""),
    "jvm": Workload("a JVM compiling and running one class",
        "java -XX:-UsePerfData $sources/Words.java"),
    "clang": Workload(f"`clang++ -O2 -c` {CONTAINERS}",
        "clang++ -O2 -c $sources/words.cc -o $output"),
    "rustc": Workload(f"`rustc -O` {CONTAINERS}", """/usr/bin/rustc -O -C codegen-units=1
        --crate-type lib --emit obj $sources/words.rs -o $output"""),
    "compile": Workload(f"`g++ -O2 -c` {CONTAINERS}", "g++ -O2 -c $sources/words.cc -o $output",
        processes=3),
    "redis": Workload("Redis answering 100,000 SETs on a Unix socket, recorded with its client",
        REDIS, processes=4),
    "chromium": Workload("headless Chromium loading a one-line local page", CHROMIUM,
        setup="""sh -c 'echo "<p>memtrack</p>" >page.html'""", processes=28, watch_all=True),
    "shell": Workload("a shell loop of 500 short processes",
        "sh -c 'i=0; while [ $i -lt 500 ]; do /bin/true; i=$((i + 1)); done'", processes=501),
    "churn": Workload(
        "a million malloc/free pairs of varied sizes, from 1,024 stacks 10 to 17 frames deep",
        "$programs/churn 1000000", only_pairs=True, extra_tools="floor"),
    "churn-threads": Workload("500,000 such pairs, shared between two threads",
        "$programs/churn 500000 2", only_pairs=True, threads=2),
    "seesaw": Workload("a million malloc/free pairs of 4,096 sizes, under 10 to 17 frames of two "
        "alternating functions", "$programs/seesaw 1000000"),
    "deep": Workload("150,000 pairs from under 100 frames that hold 32 KiB of stack",
        "$programs/deep 150000", only_pairs=True, extra_tools="floor-copy"),
}
# fmt: on


def find_workload(name: str) -> Workload:
    if name not in WORKLOADS:
        raise Failure(f"no workload is named '{name}'; choose from: {' '.join(WORKLOADS)}")
    return WORKLOADS[name]


def main() -> int:
    parser = argparse.ArgumentParser("workloads/run", description=__doc__)
    parser.add_argument("--shell", metavar="FOLDER", help="set it up there, and print it for bash")
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--list", action="store_true", help="print the workloads' names")
    choice.add_argument("workload", nargs="?")
    parser.add_argument("wrapper", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if options.list:
        print(*WORKLOADS, sep="\n")
        return 0
    with TemporaryDirectory(prefix="memtrack-workload.") as folder:
        scratch = Path(options.shell or folder)
        command, environment = find_workload(options.workload).load(scratch)
        if options.shell:
            print(f"command=({shlex.join(command)}) environment=({shlex.join(environment)})")
            print(f"output={shlex.quote(str(scratch / 'output'))}")
            return 0
        # After the wrapper, which may be sudo and reset the environment.
        settings = ["env", *environment] if environment else []
        status = subprocess.call([*options.wrapper, *settings, *command])
        return status if status >= 0 else 128 - status
