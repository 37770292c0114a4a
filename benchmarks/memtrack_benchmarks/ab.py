"""Builds memtrack at the git revision REF, and compares its overhead (BASE) with the working tree's
(HEAD) on each workload. Options after -- go to `memtrack ab`:

  benchmarks/ab main churn -- --rounds 10 --format markdown
"""

import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from memtrack_matrix.command_line import Parser
from memtrack_matrix.host import as_root

from . import MEMTRACK
from .run import install_and_build
from .tools import built_revision
from .workloads import find_workload


def main() -> int:
    words, status = [*sys.argv[1:], "--"], 0
    parser = Parser("ab", __doc__)
    parser.prog = "benchmarks/ab"
    parser.add_argument("revision", metavar="REF")
    parser.add_argument("names", metavar="WORKLOAD", nargs="*", default=["ls", "churn", "sqlite3"])
    options = parser.parse_args(words[: words.index("--")])
    workloads = {name: find_workload(name) for name in options.names}
    install_and_build()
    sides = str(built_revision(options.revision)), MEMTRACK
    for name, workload in workloads.items():
        print(f"\n### {name}\n", flush=True)
        with TemporaryDirectory(prefix="memtrack-workload.") as scratch:
            command, environment = workload.load(Path(scratch))
            record = ["record", "-o", f"{scratch}/trace", "--", *command]
            compare = ["ab", "--prepare", shlex.join(["truncate", "-s", "0", f"{scratch}/output"])]
            compare += words[words.index("--") + 1 : -1]
            compare += [shlex.join([side, *record]) for side in sides]
            status = max(status, subprocess.call(as_root("env", *environment, MEMTRACK, *compare)))
    return status
