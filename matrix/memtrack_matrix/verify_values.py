"""Values for a BPF object's global variables, from --set and from the configuration."""

import re
from collections.abc import Iterable, Iterator

from .host import Failure

Values = dict[str, str]  # from a target, such as settings.limit, to its number
ASSIGNMENT = re.compile(r"(\w+)((?:\.\w+|\[\d+\])*)=(-?(?:0x[0-9a-fA-F]+|[1-9]\d*|0))")


def parse(words: Iterable[str]) -> Values:
    values: Values = {}
    for word in words:
        target, _, value = (part.strip() for part in word.partition("="))
        value = {"true": "1", "false": "0"}.get(value.lower(), value)
        if not ASSIGNMENT.fullmatch(f"{target}={value}"):
            raise Failure(f"cannot set {word}; write NAME=NUMBER, as in limits.sizes[2]=8")
        if target in values:
            raise Failure(f"{target} is set twice; set it once")
        values[target] = value
    return values


def flatten(value: object, target: str = "") -> Iterator[str]:
    """TOML reads `limits.sizes = [1, 2]` as an array in a table."""
    if isinstance(value, dict):
        for name, member in value.items():
            yield from flatten(member, f"{target}.{name}" if target else name)
    elif isinstance(value, list):
        for index, element in enumerate(value):
            yield from flatten(element, f"{target}[{index}]")
    else:
        yield f"{target}={value}"


def variable_of(target: str) -> str:
    return re.split(r"[.\[]", target)[0]


def words_of(values: Values) -> list[str]:
    return [f"{target}={value}" for target, value in values.items()]
