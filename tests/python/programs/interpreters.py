"""Allocates in a second interpreter, from the main thread and then from another."""

import threading

try:
    import _interpreters as interpreters
except ImportError:
    import _xxsubinterpreters as interpreters


def run(size):
    other = interpreters.create()
    interpreters.run_string(other, f"def inner():\n    return bytearray({size})\nkept = inner()\n")
    interpreters.destroy(other)


run(1_000_000)
thread = threading.Thread(target=run, args=(2_000_000,))
thread.start()
thread.join()
after = bytearray(3_000_000)  # EXPECT: 3_000_000
