"""usage: memtrack-matrix COMMAND [OPTION...]

Checks BPF programs, and runs tests, on many kernels.

  verify     load BPF objects or sources on each kernel, and print a grid of verdicts
  run        run your own tests, a shell or the conformance suite on each kernel
  grid       merge the results of `run` into a Markdown and an HTML table
  packages   print the Debian packages that these need

`memtrack-matrix COMMAND --help` lists a command's options."""

import importlib
import sys

from .command_line import INSTALLED_NAME
from .host import Failure

COMMANDS = ("verify", "run", "grid", "packages")


def main() -> int:
    command = sys.argv[1] if sys.argv[1:] else ""
    if command in ("", "-h", "--help", "help"):
        print(__doc__, file=sys.stdout if command else sys.stderr)
        return 0 if command else 2
    if command not in COMMANDS:
        raise Failure(f"no command is named '{command}'; choose from: {' '.join(COMMANDS)}")
    sys.argv[:2] = [f"{INSTALLED_NAME} {command}"]
    status: int = importlib.import_module(f".{command}", __package__).main()
    return status
