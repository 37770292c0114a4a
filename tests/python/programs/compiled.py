"""Runs a loop for long enough that Python's JIT, if it is on, compiles it."""

import os


def make_objects(count):
    text, kept = b"x", [None] * count
    for index in range(count):
        kept[index] = text * 100  # LINE: small
    os._exit(0)


make_objects(20_000)  # LINE: call
