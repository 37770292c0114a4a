"""Holds three sorts of object of over 16 MiB each, and three of over 1 MiB.

With --tracemalloc it prints the bytes that tracemalloc finds for each line.
"""

import os
import sys


class Point:
    __slots__ = ("x", "y")


def fill(count):
    texts, records, buffers, points = ([None] * count for _ in range(4))
    for index in range(count):
        texts[index] = "text" * (80 + index % 30)
        records[index] = {"a": None, "b": None, "c": None, "d": None, "e": None, "f": [None] * 9}
        buffers[index] = b"x" * (index % 900)
        points[index] = Point()
        len(str(index))
    return texts, records, buffers, points, list(range(1000, 1000 + count))


if "--tracemalloc" in sys.argv:
    import json
    import tracemalloc

    tracemalloc.start()
kept = fill(60_000)
if "--tracemalloc" in sys.argv:
    snapshot = tracemalloc.take_snapshot()
    tracemalloc.stop()
    lines = [(entry.traceback[0], entry.size) for entry in snapshot.statistics("lineno")]
    print(
        json.dumps({at.lineno: size for at, size in lines if at.filename == __file__}), flush=True
    )
os._exit(0)
