"""Allocates while the innermost frame points at things that are not there."""

import ctypes
import mmap
import sys

native = ctypes.PyDLL(sys.argv[1])
native.take_damaged.argtypes = [ctypes.c_size_t] * 3


def word_at(address):
    return ctypes.c_size_t.from_address(address).value


def place_of(value, structure):
    """From 3.14 the lowest bits of a reference are flags."""
    return next(at for at in range(structure, structure + 200, 8) if word_at(at) & ~7 == value)


def address_of(frame):
    """From 3.11 the frame is apart from its object, whose fourth word points at it."""
    return word_at(id(frame) + 24) if sys.version_info >= (3, 11) else id(frame)


def unmapped_address():
    with mmap.mmap(-1, 8 << 20) as memory:
        return ctypes.addressof(ctypes.c_char.from_buffer(memory)) + 4096


def with_code(size, wrong):
    frame = sys._getframe()
    native.take_damaged(size, place_of(id(frame.f_code), address_of(frame)), wrong)


def with_code_that_has_gone(size):
    """memtrack has seen this code object before it is freed."""
    code = compile("bytearray(1000)\n", "<gone>", "exec")
    exec(code, {})
    address = id(code)
    del code
    with_code(size, address)  # EXPECT: 1_040_000 in native.so!take_damaged < gone


def with_caller(size, wrong):
    frame = sys._getframe()
    word = place_of(address_of(frame.f_back), address_of(frame))
    native.take_damaged(size, word, wrong)  # EXPECT: 1_050_000 in native.so!take_damaged


with_code(1_010_000, 0)  # EXPECT: 1_010_000 in native.so!take_damaged
with_code(1_020_000, unmapped_address())  # EXPECT: 1_020_000 in native.so!take_damaged
with_code(1_030_000, id("no code"))  # EXPECT: 1_030_000 in native.so!take_damaged
with_code_that_has_gone(1_040_000)  # LINE: gone
with_caller(1_050_000, unmapped_address())
