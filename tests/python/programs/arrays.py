"""numpy's arrays, and a workspace that it takes while the GIL is released."""

import numpy


def make():
    return numpy.eye(500)  # EXPECT: 2_000_000 < make


def sort(values):
    # An array with gaps is sorted in a copy.
    values[::2].sort()  # EXPECT: 1_000_000 < sort


matrix = make()  # LINE: make
sort(matrix.ravel())  # LINE: sort
