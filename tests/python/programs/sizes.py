"""Makes objects of known sizes: a bytes object takes 33 bytes more than its length."""

import os


def make_objects():
    text = b"x"
    small, largest_pooled, smallest_unpooled, large = ([None] * 200 for _ in range(4))
    for index in range(200):
        small[index] = text * 100  # LINE: small
        largest_pooled[index] = text * 479  # LINE: largest_pooled
        smallest_unpooled[index] = text * 480  # LINE: smallest_unpooled
        large[index] = text * 5000  # LINE: large
        len(text * 100)  # LINE: freed
    os._exit(0)


make_objects()
