"""A long-running child whose output is passed on line by line, and which has a deadline."""

import contextlib
import subprocess
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Optional

from .host import Word


class Watched:
    running: "weakref.WeakSet[Watched]" = weakref.WeakSet()

    def __init__(
        self, command: Sequence[Word], show: Callable[[str], None], cwd: Optional[Path] = None
    ) -> None:
        self._process = subprocess.Popen(
            command,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        self._reader = threading.Thread(target=self._pass_on, args=[show], daemon=True)
        self._reader.start()
        Watched.running.add(self)

    def _pass_on(self, show: Callable[[str], None]) -> None:
        for line in self._process.stdout or ():
            show(line)

    def wait(self, deadline: int) -> Optional[int]:
        """Returns its status, or None if it had to be stopped."""
        try:
            return self._process.wait(deadline)
        except subprocess.TimeoutExpired:
            return None
        finally:
            self.stop()
            self._reader.join(5)

    def stop(self) -> None:
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._process.kill()

    @classmethod
    def stop_all(cls) -> None:
        for child in list(cls.running):
            child.stop()
