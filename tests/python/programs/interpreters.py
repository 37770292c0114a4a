"""Allocates in a second interpreter, from the main thread and then from another."""

import sys
import threading

try:
    import _interpreters as interpreters
except ImportError:
    import _xxsubinterpreters as interpreters


def run(size):
    other = interpreters.create()
    interpreters.run_string(other, f"def inner():\n    return bytearray({size})\nkept = inner()\n")
    if sys.version_info < (3, 12):  # later, ctypes refuses an interpreter with a GIL of its own
        call = f"ctypes.CDLL({sys.argv[1]!r}).take({size + 500_000})"
        interpreters.run_string(other, f"import ctypes\n{call}\n")
    interpreters.destroy(other)


run(1_000_000)
thread = threading.Thread(target=run, args=(2_000_000,))
thread.start()
thread.join()
after = bytearray(3_000_000)  # EXPECT: 3_000_000
