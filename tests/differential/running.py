"""Running one command, bare or recorded, and comparing the two."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

REPO = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("MEMTRACK_BUILD") or REPO / "build").resolve()
MEMTRACK_FAILED = 125


@dataclass
class Finding:
    subject: str  # the options that select it again
    engine: str
    text: str

    def __str__(self) -> str:
        detail = self.text.strip().replace("\n", "\n    ")
        engine = "" if self.engine == "bare" else f" --engine {self.engine}"
        repeat = f"tests/differential/run {self.subject}{engine}"
        return f"DIFFERS {self.subject} ({self.engine})\n    {detail}\n    repeat: {repeat}"


@dataclass
class Outcome:
    status: Optional[int]  # None if it was killed at the deadline
    output: bytes
    errors: list[str]  # the program's own lines on stderr
    messages: list[str]  # memtrack's


def run(command: list[str], folder: Path, environment: dict[str, str], deadline: int) -> Outcome:
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        with subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            start_new_session=True,
        ) as process:
            status = None
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    code = process.wait(deadline)
                    status = 128 - code if code < 0 else code
            finally:
                if status is None:
                    os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        errors.seek(0)
        lines = errors.read().decode(errors="replace").splitlines()
        messages = [line for line in lines if line.startswith("memtrack: ")]
        return Outcome(status, output.read(), [x for x in lines if x not in messages], messages)


def behaviour_difference(bare: Outcome, recorded: Outcome) -> Optional[str]:
    if recorded.status is None:
        what = "it hangs"
    elif recorded.errors != bare.errors:
        what = "its stderr differs"
    elif recorded.output != bare.output:
        pairs = zip([*bare.output.splitlines(), b""], [*recorded.output.splitlines(), b""])
        expected, actual = next((pair for pair in pairs if pair[0] != pair[1]), (b"", b""))
        what = f"its output differs\nbare      {expected[:200]!r}\nrecorded  {actual[:200]!r}"
    elif recorded.status != bare.status:
        what = f"its status is {recorded.status}, not {bare.status}"
    else:
        return None
    return "\n".join([what, *recorded.errors[:5], *recorded.messages[:5]])


@dataclass
class Recorder:
    memtrack: Path
    engine: str

    def command(self, trace: Path, command: list[str], *flags: str) -> list[str]:
        options = ["--engine", self.engine, *flags, "-o", str(trace)]
        return [str(self.memtrack), "record", *options, "--", *command]

    def attach_command(self, trace: Path, pid: int) -> list[str]:
        options = ["--engine", self.engine, "--pid", str(pid), "-o", str(trace)]
        return [str(self.memtrack), "record", *options]

    def _read(self, *words: str) -> bytes:
        return subprocess.run([self.memtrack, *words], capture_output=True).stdout

    def report(self, trace: Path) -> dict[str, Any]:
        unreadable = b'{"complete": false, "incomplete_reason": "unreadable", "processes": []}'
        report: dict[str, Any] = json.loads(
            self._read("report", "--json", str(trace)) or unreadable
        )
        return report

    def events(self, trace: Path) -> list[dict[str, Any]]:
        lines = self._read("export", str(trace), "--format", "jsonl").splitlines()
        return [json.loads(line) for line in lines]
