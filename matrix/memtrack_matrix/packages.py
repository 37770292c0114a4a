"""Prints the Debian packages that the VMs need on the host, for `apt-get install`."""

from .command_line import Parser
from .host import packages_in


def main() -> int:
    parser = Parser("packages", __doc__)
    parser.add_argument("--suite", action="store_true", help="also the conformance suite's")
    suite = ["test-suite"] * parser.parse_args().suite
    print(*map(packages_in, ["verify", *suite]))
    return 0
