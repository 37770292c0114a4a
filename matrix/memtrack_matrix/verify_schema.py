"""Reads the TOML file of `verify`, and refuses any key or value that has no meaning there."""

import difflib
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from . import compile_flags, verify_values
from .host import Failure, read_user_file
from .verify_values import Values

Version = tuple[int, ...]
Table = dict[str, Any]
Reader = Callable[[Any], Any]
IF_HOOK_EXISTS = "if-hook-exists"


def kernel_version(release: str) -> Version:
    found = re.match(r"\d+(\.\d+){0,2}", release)
    return tuple(map(int, found[0].split("."))) if found else ()


def text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip() or re.search(r"[\x00-\x1f]", value):
        raise Failure("write some text in quotes, on one line")
    return value.strip()


def one_or_more(read: Reader) -> Reader:
    def read_all(value: Any) -> list[Any]:
        if value == []:
            raise Failure("the list is empty")
        return [read(each) for each in (value if isinstance(value, list) else [value])]

    return read_all


def words(value: Any) -> list[str]:
    if not isinstance(value, list):
        raise Failure('write a list, such as ["-Iinclude", "-DDEBUG"]')
    return [compile_flags.require_one_word(text(word)) for word in value]


def number_or_text(value: Any) -> str:
    return str(value) if type(value) is int else text(value)


def version(value: Any) -> Version:
    # As a number, 5.10 would be 5.1.
    if not isinstance(value, str) or not re.fullmatch(r"\d{1,4}(\.\d{1,4}){0,2}", value.strip()):
        raise Failure('write a version of Linux in quotes, such as "5.10"')
    return kernel_version(value.strip())


def size(value: Any) -> int:
    if type(value) is not int or not 0 <= value < 1 << 32:
        raise Failure("write a whole number from 0 to 4294967295")
    return value


def values(value: Any) -> Values:
    if not isinstance(value, dict):
        raise Failure("write a table, such as { limit = 8 }")
    return verify_values.parse(verify_values.flatten(value))


def choice(*allowed: object) -> Reader:
    def read(value: Any) -> object:
        if not any(value == each and type(value) is type(each) for each in allowed):
            shown = (f'"{each}"' if isinstance(each, str) else str(each) for each in allowed)
            raise Failure(f"write one of {', '.join(shown).lower()}")
        return value

    return read


def read_table(table: Any, readers: Mapping[str, Reader], required: str = "") -> Table:
    if not isinstance(table, dict):
        raise Failure("start each with its name in double brackets")
    if required and required not in table:
        raise Failure(f"{required} is missing")
    result = {}
    for key, value in table.items():
        if key not in readers:
            close = difflib.get_close_matches(key, readers, 1)
            fix = f"did you mean {close[0]}?" if close else f"use {', '.join(readers)}"
            raise Failure(f"no key here is named {key!r}; {fix}")
        try:
            result[key] = readers[key](value)
        except Failure as error:
            raise Failure(f"{key}: {error}") from error
    return result


texts = one_or_more(text)


def tables(readers: Mapping[str, Reader], required: str = "") -> Reader:
    return one_or_more(lambda table: read_table(table, {"file": texts, **readers}, required))


OBJECT = {
    "flags": words,
    "mcpu": number_or_text,
    "vmlinux": choice("newest", "cell"),
    "link": texts,
    "set": values,
    "try": one_or_more(values),
}
PROGRAM = {
    "name": texts,
    "attach": texts,
    "section": text,
    "target": text,
    "needs": texts,
    "since": version,
    "before": version,
    "cells": texts,
    "wanted": choice(True, False, IF_HOOK_EXISTS),
}
SIZES = {"max_entries": size, "key_size": size, "value_size": size}
TOP = {
    "folder": text,
    "cells": texts,
    "clang": one_or_more(number_or_text),
    "compile_commands": text,
    "object": tables(OBJECT),
    "program": tables(PROGRAM, "name"),
    "one_of": tables({"programs": one_or_more(texts)}, "programs"),
    "map": tables({"name": texts, **SIZES}, "name"),
}


def read(path: Path) -> Table:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib  # packages/verify.txt has it

    source = read_user_file(path)
    try:
        return read_table(tomllib.loads(source), TOP)
    except (ValueError, RecursionError) as error:
        raise Failure(f"{path} is not valid TOML: {error}") from error
    except Failure as error:
        raise Failure(f"{path}: {error}") from error
