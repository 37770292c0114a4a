"""A long-running child whose output is passed on line by line, and which has a deadline."""

import contextlib
import itertools
import subprocess
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Optional

from .host import Word

# It gets each line of output. Without one, the child has our terminal.
Show = Optional[Callable[[str], None]]


class Watched:
    running: "weakref.WeakSet[Watched]" = weakref.WeakSet()

    def __init__(self, command: Sequence[Word], show: Show, cwd: Optional[Path] = None) -> None:
        self._process = subprocess.Popen(
            command,
            cwd=cwd,
            stdin=subprocess.DEVNULL if show else None,
            stdout=subprocess.PIPE if show else None,
            stderr=subprocess.STDOUT if show else None,
            text=True,
            errors="replace",
        )
        self._reader = threading.Thread(target=self._pass_on, args=[show], daemon=True)
        self._reader.start()
        Watched.running.add(self)

    def _pass_on(self, show: Callable[[str], None]) -> None:
        for line in self._process.stdout or ():
            show(line)

    def wait(
        self, deadline: Optional[int], is_stuck: Callable[[], bool] = lambda: False
    ) -> Optional[int]:
        """Returns its status, or None if it had to be stopped."""
        seconds = itertools.count() if deadline is None else range(deadline)
        try:
            for _ in seconds:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    return self._process.wait(1)
                if is_stuck():
                    break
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
