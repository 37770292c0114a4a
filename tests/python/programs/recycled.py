"""Keeps objects that are made just after one of the same kind was dropped."""

import gc
import os


def keep(count, half=0.5, large=1000):
    floats, tuples, lists, dicts, keyed, numbers = ([None] * count for _ in range(6))
    for index in range(count):
        if index == count // 2:
            gc.collect()  # which empties the free lists
        bool(half * half > half)
        floats[index] = half * half  # LINE: float
        len((index, half))
        tuples[index] = (None, half)  # LINE: tuple
        len([])
        lists[index] = []  # LINE: list
        len({})
        dicts[index] = {}  # LINE: dict
        len({"key": index})
        keyed[index] = {"key": half}  # LINE: keyed
        bool(large + large > large)
        numbers[index] = large + large  # LINE: int
    os._exit(0)


keep(5000)
