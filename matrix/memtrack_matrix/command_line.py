"""What the commands share: one-line errors, options that may be given once, and signals."""

import argparse
import os
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from .host import Failure, say

INSTALLED_NAME = "memtrack-matrix"


class StoreOnce(argparse.Action):
    """A repeated option must not silently replace the earlier one."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        given = vars(namespace).setdefault("given", set())
        if self.dest in given:
            parser.error(f"{option or self.dest} is given twice; give it once")
        given.add(self.dest)
        setattr(namespace, self.dest, values)


class Parser(argparse.ArgumentParser):
    def __init__(self, name: str, description: Any, epilog: Any = None) -> None:
        super().__init__(
            sys.argv[0] if sys.argv[0].startswith(INSTALLED_NAME) else f"matrix/{name}",
            description=description,
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self.register("action", None, StoreOnce)

    def repeatable(self, option: str, metavar: str, text: str, kind: Any = str) -> None:
        action = "extend" if kind is word_list else "append"
        self.add_argument(option, metavar=metavar, help=text, type=kind, action=action, default=[])

    def error(self, message: str) -> NoReturn:
        raise Failure(f"{message}; see --help")

    def parse(self, *passed_on: str) -> argparse.Namespace:
        """The value of an option in `passed_on` may itself look like an option."""
        words, rest = [], iter(sys.argv[1:])
        for word in rest:
            value = next(rest, None) if word in passed_on else None
            words.append(word if value is None else f"{word}={value}")
        return self.parse_intermixed_args(words)


def word_list(text: str) -> list[str]:
    words = [word for word in re.split(r"[,\s]+", text) if word]
    if not words:
        raise argparse.ArgumentTypeError("the list is empty")
    return words


def existing_path(text: str) -> Path:
    if not os.access(text, os.R_OK):
        raise argparse.ArgumentTypeError(f"cannot read '{text}'")
    return Path(text)


def seconds(text: str) -> int:
    if not re.fullmatch("[1-9][0-9]*", text):
        raise argparse.ArgumentTypeError("it takes a whole number of seconds")
    return int(text)


def launch(main: Callable[[], int]) -> NoReturn:
    os.environ["PATH"] = os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except (Failure, OSError) as error:
        say(str(error))
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
