"""Starts a child in each of multiprocessing's ways, and prints their pids."""

import multiprocessing
import sys


def make_objects():
    text = b"x"
    for _ in range(50_000):
        _ = text * 400  # LINE: small


def fork():
    make_objects()
    bytearray(1_010_000)  # EXPECT: 1_010_000 < start < main


def spawn():
    make_objects()
    bytearray(1_020_000)  # EXPECT: 1_020_000


def forkserver():
    make_objects()
    bytearray(1_030_000)  # EXPECT: 1_030_000


def main():
    multiprocessing.set_executable(sys.argv[1])
    children = []
    for way in (fork, spawn, forkserver):
        children.append(multiprocessing.get_context(way.__name__).Process(target=way))
        children[-1].start()  # LINE: start
        children[-1].join()
    print([child.pid for child in children])


if __name__ == "__main__":
    main()  # LINE: main
