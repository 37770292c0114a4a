"""A project's own words for clang, made to work from any folder and with any version of clang."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from .host import Failure, read_user_file

# A name comes before any that it starts with.
TAKE_A_PATH = (
    *("-I", "-isystem-after", "-isystem", "-iquote", "-idirafter"),
    *("-include-pch", "-include", "-imacros", "-isysroot", "--sysroot"),
)
SHORT_NAMES = {
    "--include-directory": "-I",
    "--include-directory-after": "-idirafter",
    "--include": "-include",
    "--imacros": "-imacros",
    "--sysroot": "--sysroot",
}
BPF_TARGET = re.compile(r"(^| )(-target |--target[= ])bpf(el|eb)?(-\S*)?( |$)")
DEEPEST_RESPONSE_FILE = 8
# `verify` chooses the output and the target itself.
DROPPED_WITH_VALUE = ("-o", "-target", "--target", "-MF", "-MT", "-MQ", "-MJ")
DROPPED = ("-c", "-S", "-emit-llvm", "-MD", "-MMD", "-MP", "--")
DROPPED_PREFIXES = ("--target=", "-D__TARGET_ARCH_", "-Wp,-M", "-MF", "-MT", "-MQ", "-MJ")


def require_one_word(flag: str) -> str:
    """clang would take "-DA=1 -DB=2" as one definition of A."""
    if re.search(r"\s--?[A-Za-z]", re.sub(r""""[^"]*"|'[^']*'""", "", flag)):
        raise Failure(f"'{flag}' is several words for clang; give each by itself")
    return flag


def expanded(words: Iterable[str], folder: Path, depth: int = 0) -> Iterator[str]:
    """Puts the words of each @FILE in its place. clang reports a file that is missing."""
    for word in words:
        path = folder / word[1:]
        if not word.startswith("@"):
            yield word
        elif depth == DEEPEST_RESPONSE_FILE:
            raise Failure(f"{path} is among response files that include each other; mend them")
        elif not path.is_file():
            yield f"@{path}"
        else:
            try:
                inner = shlex.split(read_user_file(path))
            except ValueError as error:
                raise Failure(f"{path} has a quotation that does not end; mend it") from error
            yield from expanded(inner, folder, depth + 1)


def anchored(flags: Iterable[str], folder: Path) -> list[str]:
    """Makes the paths in the flags start from the folder."""
    result, words = [], expanded(flags, folder)
    for word in words:
        name, _, value = word.partition("=")
        word = SHORT_NAMES[name] + value if name in SHORT_NAMES else word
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


def read_compile_commands(path: Path) -> dict[Path, list[list[str]]]:
    """For each source, each set of flags with which it is compiled for BPF, or else its first."""
    for_bpf: dict[Path, list[list[str]]] = {}
    first: dict[Path, list[list[str]]] = {}
    try:
        for entry in json.loads(read_user_file(path)):
            folder = (path.parent / entry["directory"]).resolve()
            source = (folder / entry["file"]).resolve()
            words = entry.get("arguments") or shlex.split(entry["command"])
            command = list(expanded(words, folder))
            flags = flags_of_command(command, source, folder)
            first.setdefault(source, [flags])
            if BPF_TARGET.search(" ".join(command)) and flags not in for_bpf.get(source, []):
                for_bpf.setdefault(source, []).append(flags)
    except (ValueError, TypeError, KeyError, AttributeError, RuntimeError) as error:
        raise Failure(f"{path} is not a compilation database; make it again") from error
    return first | for_bpf
