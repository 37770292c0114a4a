"""However the recorder dies, the program finishes, and nothing of memtrack's stays behind."""

import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import median

from recording import (
    both_engines,
    echoing,
    record_command,
    sizes,
    status_of,
    take,
    wait_until,
    worker,
)
from support import events, report

MOMENTS = 200
PAIRS = {"bpf": 3000, "preload": 60000}  # enough to fill the rings several times


def processes_marked(mark):
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            found += [path.parent.name] * (mark.encode() in path.read_bytes())
    return found


def is_held(pid, engine):
    with suppress(OSError):
        tasks = list(Path(f"/proc/{pid}/task").iterdir())
        states = {status_of(task.name)["State"][0] for task in tasks}
        return "R" not in states and ("t" in states if engine == "bpf" else len(tasks) > 1)


def kill_at_a_moment(folder, engine, seed, start_ups):
    """Returns the phase in which the recorder really died, and adds to the start-up times seen."""
    dice, plan = random.Random(seed), ["start-up", "running", "held"][seed % 3]
    command = record_command(engine, folder / f"{seed}.trace", worker(), PAIRS[engine])
    environment = {**os.environ, "TMPDIR": str(folder / "tmp")}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as recorder:
        if plan == "start-up":
            # Start-up follows the machine's load, so only the latest runs tell how long it takes.
            first, window = "", 1.5 * median(start_ups[-9:])
        else:
            launched = time.monotonic()
            first, window = recorder.stdout.readline(), 0.01
            start_ups.append(time.monotonic() - launched)
        time.sleep(dice.uniform(0, window))
        if plan == "held":
            recorder.send_signal(signal.SIGSTOP)
            deadline = time.monotonic() + 1
            while not (held := is_held(int(first.split()[1]), engine)):
                if time.monotonic() > deadline:
                    break
                time.sleep(0.005)
            plan = "held" if held else "running"
        recorder.kill()
        output = first + recorder.communicate(timeout=120)[0]
    assert output == "" or output.split()[::2] == ["started", "done"], f"seed {seed}"
    return plan if output else "before the start"


@both_engines
def test_the_program_survives_at_any_moment(tmp_path, engine):
    (tmp_path / "tmp").mkdir()
    began = time.monotonic()
    with echoing(record_command(engine, os.devnull, worker())):
        start_ups = [time.monotonic() - began]
    with ThreadPoolExecutor(4) as pool:
        seeds = range(MOMENTS)
        runs = [pool.submit(kill_at_a_moment, tmp_path, engine, s, start_ups) for s in seeds]
        phases = [run.result() for run in runs]
    for phase in "before the start", "running", "held":
        assert phases.count(phase) >= 5, phase
    # Nothing is pinned, so links go with the processes that hold them.
    wait_until(lambda: not processes_marked(f"TMPDIR={tmp_path}"))
    assert list((tmp_path / "tmp").iterdir()) == []


@both_engines
def test_the_trace_opens_with_its_symbols(tmp_path, engine):
    trace = tmp_path / "trace"
    with echoing(record_command(engine, trace, worker())) as recorder:
        take(recorder, 4444)
        wait_until(lambda: 4444 in sizes(trace))
        recorder.kill()
        take(recorder, 1)
    assert not report(trace)["complete"]
    (block,) = [event for event in events(trace) if event.get("size") == 4444]
    assert block["stack"][0]["function"] == "take"
