"""Generated programs: the trace must hold exactly the calls in the player's own log.

One compiled program, the player, acts out the program for any seed, and checks for itself that each
system call behaves as it should. Only a process under a lowered resource limit may be missing from
the trace, and then the trace must mark it as unseen.
"""

import os
import struct
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile, zip_longest
from pathlib import Path
from typing import Any, Optional

from running import BUILD, MEMTRACK_FAILED, Finding, Outcome, Recorder, behaviour_difference, run

PLAYER = BUILD / "tests/differential/player"
LOG_BYTES_PER_SEED = 1 << 20
# struct entry in player/log.c, and the enums in player/player.h.
ENTRY = struct.Struct("=7I4x3Q")
KINDS = ("", "alloc", "realloc", "free")
SITES = ("", "site_malloc", "site_calloc", "site_realloc", "site_aligned", "site_plugin")


@dataclass(frozen=True)
class Call:
    kind: str
    address: int
    size: int = 0
    old_address: int = 0
    stack: tuple[str, ...] = ()  # from the site to the outermost hop

    def __str__(self) -> str:
        old = f" from {self.old_address:#x}" if self.old_address else ""
        return f"{self.kind} {self.address:#x} {self.size}{old} {' < '.join(self.stack)}"


Thread = tuple[int, int]  # pid and tid


@dataclass
class Log:
    calls: dict[Thread, list[Call]]
    seed_of: dict[int, int]  # by pid
    limited: set[int]  # the pids under a lowered resource limit


def stack_of(site: int, route: int) -> tuple[str, ...]:
    frames = [SITES[site], "call_allocator"] if site else []
    while route:
        route, digit = divmod(route, 4)
        frames.append(f"hop_{digit}")
    return tuple(frames)


def read_log(path: Path) -> Log:
    log = Log(defaultdict(list), {}, set())
    with path.open("rb") as file:
        (count,) = struct.unpack("=Q", file.read(8))
        entries = ENTRY.iter_unpack(file.read(count * ENTRY.size))
    for seed, pid, tid, kind, site, route, limited, address, old_address, size in entries:
        call = Call(KINDS[kind], address, size, old_address, stack_of(site, route))
        log.calls[pid, tid].append(call)
        log.seed_of[pid] = seed
        if limited:
            log.limited.add(pid)
    return log


def players_calls(events: list[dict[str, Any]]) -> dict[Thread, list[Call]]:
    """Leaves out the C library's own blocks: those from no site, and their frees."""
    calls: dict[Thread, list[Call]] = defaultdict(list)
    live: dict[int, set[int]] = defaultdict(set)
    for event in events:
        kind, pid = event["type"], event.get("pid", 0)
        if kind in ("fork", "exec"):
            live[pid] = set(live[event["parent_pid"]]) if kind == "fork" else set()
        if kind not in KINDS:
            continue
        address = int(event["addr"], 16)
        names = [frame.get("function") or "?" for frame in event.get("stack", [])]
        if kind == "free" and address in live[pid]:
            live[pid].remove(address)
            calls[pid, event["tid"]].append(Call(kind, address))
        elif names and names[0] in SITES:
            old_address = int(event.get("old_addr", "0"), 16)
            live[pid].discard(old_address)
            live[pid].add(address)
            stack = (*names[:2], *takewhile(lambda name: name.startswith("hop_"), names[2:]))
            if event.get("truncated"):
                stack += ("[truncated]",)
            calls[pid, event["tid"]].append(Call(kind, address, event["size"], old_address, stack))
        elif kind != "free":
            # Another thread may have freed the player's block here just as this process forked.
            live[pid].discard(address)
    return calls


def first_difference(logged: list[Call], traced: list[Call]) -> Optional[str]:
    for number, (expected, actual) in enumerate(zip_longest(logged, traced), 1):
        if expected != actual:
            return f"call {number} of {len(logged)}\nlogged  {expected}\ntraced  {actual}"
    return None


def play(seeds: range, recorder: Optional[Recorder], folder: Path) -> Outcome:
    with (folder / "log").open("wb") as log:
        log.truncate(LOG_BYTES_PER_SEED * len(seeds))
    command = [str(PLAYER), str(folder / "log"), str(seeds[0])]
    if len(seeds) > 1:
        command.append(str(len(seeds)))
    if recorder:
        command = recorder.command(folder / "trace", command)
    return run(command, folder, dict(os.environ), 20 + 5 * len(seeds))


def selector(seeds: range) -> str:
    return f"--seeds {seeds[0]}" + (f"-{seeds[-1]} --batch {len(seeds)}" if len(seeds) > 1 else "")


def judge(
    seeds: range, bare: Outcome, recorder: Recorder, folder: Path, tally: Counter[str]
) -> Iterator[Finding]:
    recorded = play(seeds, recorder, folder)
    log, report = read_log(folder / "log"), recorder.report(folder / "trace")
    # Only a lowered limit is a reason to give up on a process, and the trace must then say so.
    unseen = {process["pid"] for process in report["processes"] if process["unseen"]}
    excused = unseen & log.limited
    if excused and not recorded.messages:
        yield Finding(selector(seeds), recorder.engine, "a process is unseen, without a warning")
    if recorded.status == MEMTRACK_FAILED and not report["complete"]:
        recorded = replace(recorded, status=bare.status)
        why = f"the trace is incomplete: {report['incomplete_reason']}"
        yield Finding(selector(seeds), recorder.engine, "\n".join([why, *recorded.messages[:5]]))
    if difference := behaviour_difference(bare, recorded):
        yield Finding(selector(seeds), recorder.engine, difference)
        return

    traced = players_calls(recorder.events(folder / "trace"))
    reported = set()
    for thread in {**log.calls, **traced}:
        pid, logged = thread[0], log.calls[thread]
        seed = log.seed_of.get(pid, seeds[0])
        if pid in excused or seed in reported:
            continue
        tally[f"calls compared under {recorder.engine}"] += len(logged)
        if difference := first_difference(logged, traced[thread]):
            reported.add(seed)
            notes = ["under a limit"] * (pid in log.limited) + ["unseen"] * (pid in unseen)
            place = ", ".join([f"pid {pid}", f"tid {thread[1]}", *notes, difference])
            yield Finding(f"--seeds {seed}", recorder.engine, place)
    tally[f"seeds under {recorder.engine}"] += len(seeds)
    tally[f"limited processes marked unseen by {recorder.engine}"] += len(excused)


def compare(seeds: range, recorders: list[Recorder], tally: Counter[str]) -> Iterator[Finding]:
    with tempfile.TemporaryDirectory(prefix="differential-") as name:
        bare = play(seeds, None, Path(name))
        if bare.errors or bare.output.count(b"\n") != len(seeds):
            why = f"the player fails without a tracker, with status {bare.status}"
            yield Finding(selector(seeds), "bare", "\n".join([why, *bare.errors]))
            return
        for recorder in recorders:
            yield from judge(seeds, bare, recorder, Path(name), tally)
