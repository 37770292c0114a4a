"""For the tests of `memtrack watch`."""

import re
import signal
import subprocess
from contextlib import contextmanager

from profiling import program
from recording import wait_until
from support import MEMTRACK, REPO, folded

SESSION = 64 << 10
SOURCE = (REPO / "tests/cli/programs/tenant.c").read_text().splitlines()
LEAK_LINE = next(number for number, line in enumerate(SOURCE, 1) if "// the leak" in line)
# A block of 64 KiB is then as sure to be sampled as makes no difference, and stands for itself.
SURE = ("--sample", "1K")


def tenant(*flags):
    return program("tenant", "-O1", "-fno-optimize-sibling-calls", *flags)


@contextmanager
def started(*command, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(list(map(str, command)), text=True, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def watching(folder, *words, **options):
    return started(MEMTRACK, "watch", "-o", folder, *words, **options)


def tell(process, *lines):
    for line in lines:
        print(line, file=process.stdin, flush=True)
        assert process.stdout.readline() == "done\n"


def hear(process, pattern):
    """Reads its messages up to the first that matches."""
    said = ""
    while not (found := re.search(pattern, line := process.stderr.readline())):
        assert line, f"it ended without saying {pattern!r}: {said}"
        said += line
    return found


def end(process, status=0, by_signal=False):
    """Returns the rest of its messages."""
    if by_signal:
        process.send_signal(signal.SIGINT)
    said = process.communicate(timeout=60)[1]
    assert process.returncode == status, said
    return said


def by_function(path, metric="live", *flags):
    totals = {}
    for stack, value in folded(path, "--metric", metric, *flags).items():
        function = stack.rsplit(";", 1)[-1]
        totals[function] = totals.get(function, 0) + value
    return totals


def wait_for_sessions(path, count, metric="allocated"):
    wait_until(lambda: path.is_file() or any(path.glob("*.trace")))
    wait_until(lambda: by_function(path, metric).get("remember_session") == count * SESSION)


def files(folder):
    return sorted(folder.glob("watch-*.trace"))


def last_number(folder):
    return int(files(folder)[-1].stem.removeprefix("watch-"))
