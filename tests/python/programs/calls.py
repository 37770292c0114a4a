"""Allocates one large block through each way in which Python can be called."""

import asyncio
import ctypes
import sys
import threading

# A function of a CDLL runs with the GIL released, and one of a PyDLL with it held.
native, native_with_gil = ctypes.CDLL(sys.argv[1]), ctypes.PyDLL(sys.argv[1])
callback = ctypes.CFUNCTYPE(None)


def leaf():
    return bytearray(1_010_000)  # EXPECT: 1_010_000 < branch < plain


def branch():
    return leaf()  # LINE: branch


class Store:  # LINE: store
    table = bytearray(1_020_000)  # EXPECT: 1_020_000 < store

    def __init__(self):
        self.rows = [
            None,
            bytearray(1_030_000),  # EXPECT: 1_030_000 < instance
        ]

    def __del__(self):
        bytearray(1_040_000)  # EXPECT: 1_040_000 < instance


def produce():
    yield None
    yield bytearray(1_050_000)  # EXPECT: 1_050_000 < relay < consume


def relay():
    yield from produce()  # LINE: relay


async def fetch():
    await asyncio.sleep(0)
    return bytearray(1_060_000)  # EXPECT: 1_060_000 < handle < loop


async def handle():
    await fetch()  # LINE: handle


def in_thread():
    bytearray(1_070_000)  # EXPECT: 1_070_000


def sort_key(item):
    return bytearray(1_080_000)  # EXPECT: 1_080_000 < sort


def inner():
    bytearray(1_090_000)  # EXPECT: 1_090_000 < native.so!call_back < in < native.so!call_back < c


def outer():
    native_with_gil.call_back(callback(inner))  # LINE: in


def in_thread_of_c():
    bytearray(1_100_000)  # EXPECT: 1_100_000 < native.so!run_thread


def without_the_gil():
    native.take(90_000_000)  # EXPECT: 90_000_000 in native.so!take < released  # LINE: gil


def recover():
    try:
        raise KeyError
    except KeyError:
        bytearray(1_110_000)  # EXPECT: 1_110_000 < recover


def größe():
    bytearray(1_120_000)  # EXPECT: 1_120_000 < latin


def 大小():
    bytearray(1_130_000)  # EXPECT: 1_130_000 < wide


def hot(size):
    return bytearray(size)  # EXPECT: 1_140_000 < hot


branch()  # LINE: plain
Store()  # LINE: instance
list(relay())  # LINE: consume
asyncio.run(handle())  # LINE: loop
thread = threading.Thread(target=in_thread)
thread.start()
thread.join()
sorted([1], key=sort_key)  # LINE: sort
native.call_back(callback(outer))  # LINE: c
native.call_back_in_thread(callback(in_thread_of_c))
without_the_gil()  # LINE: released
recover()  # LINE: recover
größe()  # LINE: latin
大小()  # LINE: wide
# By the last call, Python has rewritten the instructions as faster ones.
for size in [1] * 10_000 + [1_140_000]:
    hot(size)  # LINE: hot
