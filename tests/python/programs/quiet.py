"""After a byte of input, makes 20,000 objects of 433 bytes and never calls malloc."""

import ctypes
import os

PR_SET_PTRACER, ANY = 0x59616D61, ctypes.c_long(-1)
ctypes.CDLL(None).prctl(PR_SET_PTRACER, ANY)


def churn(text):
    os.write(1, b"r")
    os.read(0, 1)
    for _ in range(20_000):
        len(text * 400)  # LINE: small
    os._exit(0)


churn(b"x")
