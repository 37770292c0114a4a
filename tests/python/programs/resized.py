"""Resizes blocks within the pool, out of it, outside it, and back to a size that it could hold."""

import ctypes
import os

resize = ctypes.pythonapi.PyMem_Realloc
resize.restype, resize.argtypes = ctypes.c_void_p, [ctypes.c_void_p, ctypes.c_size_t]
resize(None, 1)


def resize_all():
    a, b, c, d = map(resize, [None] * 4, [400, 400, 600, 600])  # LINE: start
    resize(a, 410)  # LINE: within
    resize(b, 3000)  # LINE: outwards
    resize(c, 4000)  # LINE: outside
    resize(d, 420)  # LINE: back


resize_all()
os._exit(0)
