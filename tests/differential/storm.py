"""Attaches to generated programs again and again, and ends each recording at a seeded moment.

The programs check their own calls. Nothing that the recorder does or suffers may change them.
"""

import contextlib
import os
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from running import Finding, Recorder
from seeds import PLAYER

CYCLES_PER_SEED = 20
DEADLINE = 120


def await_tracing(recorder: "subprocess.Popen[bytes]", pid: int) -> None:
    """Returns once the recorder has borrowed one of the process's threads, or has ended."""
    while recorder.poll() is None:
        with contextlib.suppress(OSError):
            for tid in os.listdir(f"/proc/{pid}/task"):
                if b"TracerPid:\t0" not in Path(f"/proc/{pid}/task/{tid}/status").read_bytes():
                    return


def cycle(memtrack: Path, pid: int, trace: Path, chance: random.Random) -> str:
    """Returns how it went."""
    command = [str(memtrack), "record", "--engine", "preload", "-o", str(trace), "--pid", str(pid)]
    command += ["--duration", f"{chance.randrange(1, 30)}ms"]
    command += chance.choice([[], ["--sample", "4K"]])
    fate = chance.choice(["ended", "ended", "killed", "suspended"])
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True) as recorder:
        if fate != "ended":
            await_tracing(recorder, pid)
            time.sleep(chance.random() * chance.choice([0.002, 0.01, 0.05]))
        with contextlib.suppress(ProcessLookupError):
            if fate == "killed":
                chance.choice([os.kill, os.killpg])(recorder.pid, signal.SIGKILL)
            elif fate == "suspended":
                os.killpg(recorder.pid, signal.SIGSTOP)
                time.sleep(chance.random() * 0.03)
                os.killpg(recorder.pid, signal.SIGCONT)
        try:
            status = recorder.wait(DEADLINE)
        except subprocess.TimeoutExpired:
            recorder.kill()
            return "hung"
    if status < 0 and fate != "killed":
        return "crashed"
    return "incomplete or refused" if status > 0 else fate


def weather(seed: int, recorder: Recorder, tally: Counter[str]) -> Iterator[Finding]:
    chance, subject = random.Random(seed), f"--storm {seed}"
    with (
        tempfile.TemporaryDirectory(prefix="storm-") as folder,
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(
            [PLAYER, "-", str(seed)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
        ) as player,
    ):
        assert player.stdout
        player.stdout.readline()
        for _ in range(CYCLES_PER_SEED):
            if player.poll() is None:
                outcome = cycle(recorder.memtrack, player.pid, Path(folder) / "trace", chance)
                tally[f"attach cycles {outcome}"] += 1
                if outcome in ("hung", "crashed"):
                    yield Finding(subject, recorder.engine, f"the recorder {outcome}")
        with contextlib.suppress(subprocess.TimeoutExpired):
            player.communicate(timeout=DEADLINE)
        status = player.poll()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(player.pid, signal.SIGKILL)
        errors.seek(0)
        if (said := errors.read().decode(errors="replace")) or status != 0:
            what = "it hangs" if status is None else f"its status is {status}"
            yield Finding(subject, recorder.engine, f"{what}\n{said}")
    tally["seeds in a storm"] += 1


def compare(seeds: range, memtrack: Path, tally: Counter[str]) -> Iterator[Finding]:
    before = tally["attach cycles ended"]
    for seed in seeds:
        yield from weather(seed, Recorder(memtrack, "preload"), tally)
    if tally["attach cycles ended"] == before:
        yield Finding(f"--storm {seeds[0]}-{seeds[-1]}", "preload", "no attach succeeded")
