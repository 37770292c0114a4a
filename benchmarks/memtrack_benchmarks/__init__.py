"""The benchmarks; docs/reference/benchmarks.md has the method.

They use the matrix's helpers for the host.
"""

import os
import sys
from pathlib import Path

REPO = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("MEMTRACK_BUILD") or REPO / "build").resolve()
MEMTRACK = os.environ.get("MEMTRACK_BINARY") or str(BUILD / "bin/memtrack")
PROGRAMS = BUILD / "workloads"

sys.path.append(str(REPO / "matrix"))
