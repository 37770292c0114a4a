"""Keeps as many entries of 433 bytes as its argument says, or else as each line of its input."""

import ctypes
import os
import sys
import time

PR_SET_PTRACER, ANY = 0x59616D61, ctypes.c_long(-1)
kept = []


def remember(count):
    text, entries = b"x", [None] * count
    for index in range(count):
        entries[index] = text * 400  # LINE: entry
    kept.append(entries)
    print("done", flush=True)


table = bytearray(5_000_000)  # LINE: table
if sys.argv[1:]:
    time.sleep(0.5 * (sys.argv[1] != "0"))
    end_of_pause = bytearray(2_000_000)
    remember(int(sys.argv[1]))
    os._exit(0)
ctypes.CDLL(None).prctl(PR_SET_PTRACER, ANY)
for line in sys.stdin:
    remember(int(line))
