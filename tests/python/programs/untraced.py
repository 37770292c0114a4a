"""Runs tracemalloc until its input ends, and then makes small objects."""

import os
import tracemalloc

tracemalloc.start()
os.write(1, b".")
os.read(0, 1)
tracemalloc.stop()
text, kept = b"x", [None] * 20_000
for index in range(20_000):
    kept[index] = text * 400  # LINE: small
os._exit(0)
