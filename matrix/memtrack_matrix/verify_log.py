"""Reads the verifier's log: the costs, the reason for a rejection, and the line that it is on."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Optional

from .compilers import Helper
from .host import read_text

INSTRUCTION = re.compile(r"\d+: (\([0-9a-f]{2}\) |<invalid )")
# Statistics, the verifier's states, and the notes that it makes on its way.
NOT_A_REASON = re.compile(
    r"""processed\ \d+\ insns | verification\ time | stack\ depth | insns\ processed
    | ; | \s*(frame\d+:\ )?R\d+(_\w+)?= | \d+: | from\ \d+\ to\ \d+ | (cur|old)\ state:
    | last_idx | regs= | parent\ (didn't|already) | mark_precise | propagating | func\#\d+\ @
    | Validating\ | Func\#\d+\ .*(is\ safe|assumed\ valid) | Live\ regs | returning\ from\ callee
    | subprog\ \d+\s | to\ caller\ at | calle[re]: | \s*$""",
    re.VERBOSE,
)
# From Linux 7, pages of advice follow the reason. The row's log keeps their end.
LONG_EXPLANATION = "\nVerification failed: "
# What a verifier says of a callback's address, if it is older than callbacks.
NO_CALLBACKS = re.compile("number of funcs in func_info doesn't match|unrecognized bpf_ld_imm64")
# These are found after the last instruction has been verified.
OF_THE_WHOLE = re.compile("combined stack size|call stack of|tail_calls are not allowed")
NO_INSTRUCTION = re.compile(r"unknown opcode|BPF_\w+ uses reserved fields")


def number_after(label: str, log: str) -> Optional[int]:
    found = re.findall(rf"\b{label} (\d+)", log)
    return int(found[-1]) if found else None


def stack_depth(log: str) -> Optional[int]:
    """The log has each function's, as in "96+24", or from Linux 7 the deepest chain of calls."""
    each = re.findall(r"^stack depth (\d[\d+]*)", log, re.MULTILINE)
    deepest = number_after(r"stack depth (?:[\d+]+ )?max", log)
    return sum(map(int, each[-1].split("+"))) if each and deepest is None else deepest


def complaint(log: str) -> str:
    """All that the verifier says after the last instruction that it reached."""
    lines = log.partition(LONG_EXPLANATION)[0].splitlines()
    last = max((n for n, line in enumerate(lines) if INSTRUCTION.match(line)), default=-1)
    said = (line.strip() for line in lines[last + 1 :] if not NOT_A_REASON.match(line))
    return "; ".join(dict.fromkeys(said))


def missing_helpers(reason: str, called: Iterable[int], helpers: Mapping[int, Helper]) -> list[str]:
    """Only those that the verifier stopped at. Others may be in code that is never reached."""
    if number := re.search(r"invalid func unknown#(\d+)", reason):
        return [helpers[int(number[1])].name] if int(number[1]) in helpers else []
    if NO_CALLBACKS.search(reason):
        known = (helpers[number] for number in sorted(called) if number in helpers)
        return [helper.name for helper in known if helper.takes_callback]
    return []


def locate(text: str, sources: Iterable[Path]) -> str:
    """The one line of the sources with this text, as FILE:LINE: CODE. Empty if there is none."""
    found = [
        f"{path.name}:{number}: {line.strip()}"
        for path in sources
        for number, line in enumerate(read_text(path).split("\n"), 1)
        if text in line.split("//")[0]
    ]
    return found[0] if len(found) == 1 else ""


def rejected_line(log: str, sources: Iterable[Path]) -> str:
    """The log shows source lines as "; CODE", and from Linux 6.9 as "; CODE @ FILE:LINE"."""
    shown = re.findall(r"^; (.*?)(?: @ (\S+:\d+))?$", log, re.MULTILINE)
    if not shown or OF_THE_WHOLE.search(complaint(log)):
        return ""
    code, place = shown[-1]
    return f"{place}: {code}" if place else code and (locate(code, sources) or str(code))
