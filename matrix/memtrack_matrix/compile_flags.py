"""A project's own words for clang, made to work from any folder and with any version of clang."""

import json
import shlex
from collections.abc import Iterable
from pathlib import Path

from .host import Failure, read_user_file

TAKE_A_PATH = ("-I", "-isystem", "-iquote", "-idirafter", "-include", "-imacros")
# `verify` chooses the output and the target itself.
DROPPED_WITH_VALUE = ("-o", "-target", "-MF", "-MT", "-MQ", "-MJ")
DROPPED = ("-c", "-S", "-emit-llvm", "-MD", "-MMD", "-MP", "--")
DROPPED_PREFIXES = ("--target=", "-D__TARGET_ARCH_", "-Wp,-M", "-MF", "-MT", "-MQ", "-MJ")


def anchored(flags: Iterable[str], folder: Path) -> list[str]:
    """Makes the paths in the flags start from the folder."""
    result, words = [], iter(flags)
    for word in words:
        option = next((option for option in TAKE_A_PATH if word.startswith(option)), None)
        if option:
            path = word.removeprefix(option).strip() or next(words, "")
            # clang looks for a missing -include along the other paths.
            is_searched = option in ("-include", "-imacros") and not (folder / path).exists()
            result += [option, path if is_searched else str(folder / path)]
        else:
            result.append(word)
    return result


def flags_of_command(command: list[str], source: Path, folder: Path) -> list[str]:
    flags: list[str] = []
    words = iter(command)
    for word in words:
        is_option = word.startswith("-")
        if word in DROPPED_WITH_VALUE:
            next(words, None)
        elif word in DROPPED or word.startswith(DROPPED_PREFIXES):
            continue
        # The words before the first option are the compiler, and a launcher such as ccache.
        elif is_option or (flags and (folder / word).resolve() != source):
            flags.append(word)
    return anchored(flags, folder)


def read_compile_commands(path: Path) -> dict[Path, list[str]]:
    """The flags of each source that is compiled for BPF, or else of its first command."""
    found: dict[Path, list[str]] = {}
    try:
        for entry in json.loads(read_user_file(path)):
            folder = (path.parent / entry["directory"]).resolve()
            source = (folder / entry["file"]).resolve()
            command = entry.get("arguments") or shlex.split(entry["command"])
            is_for_bpf = any(word.removeprefix("--target=") in ("bpf", "bpfel") for word in command)
            if is_for_bpf or source not in found:
                found[source] = flags_of_command(command, source, folder)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise Failure(f"{path} is not a compilation database; make it again") from error
    return found
