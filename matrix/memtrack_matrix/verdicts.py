"""How a cell ends. help_texts.py lists the verdicts, and matrix/tests/red-cell provokes them."""

import contextlib
from collections.abc import Iterator
from subprocess import SubprocessError

from .host import Failure


class Red(Exception):
    """Ends a cell with any verdict but `passed`."""

    def __init__(self, verdict: str, detail: str) -> None:
        super().__init__(f"{verdict}: {detail}")
        self.verdict, self.detail = verdict, detail


@contextlib.contextmanager
def failing_as(verdict: str, detail: str) -> Iterator[None]:
    try:
        yield
    except (Failure, OSError, SubprocessError) as error:
        raise Red(verdict, f"{detail}: {error}") from error
