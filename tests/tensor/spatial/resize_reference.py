"""The matrices of resizing, worked out in fractions."""

from fractions import Fraction
from functools import cache
from math import floor

import numpy as np


@cache
def axis_matrix(n, scale, mode, antialias):
    """The matrix that resizes an axis of ``n`` pixels."""
    matrix = np.zeros((floor(n * scale), n))
    for i, row in enumerate(matrix):
        centre = (i + Fraction(1, 2)) / scale - Fraction(1, 2)
        if mode == "nearest":
            row[floor(i / scale)] = 1
        elif mode == "nearest-exact":
            row[floor((i + Fraction(1, 2)) / scale)] = 1
        elif antialias and scale < 1:
            triangle = [max(1 - abs(j - centre) * scale, 0) for j in range(n)]
            total = sum(triangle)
            row[:] = [weight / total for weight in triangle]
        else:
            centre = min(max(centre, 0), n - 1)
            row[:] = [max(1 - abs(j - centre), 0) for j in range(n)]
    return matrix


def matrices(input_size, scale_factor=None, mode="nearest", size=None, antialias=False):
    """One matrix per axis. Scales are given as `Fraction` or `int`."""
    if size is None:
        scales = np.broadcast_to(np.array(scale_factor, object), 2)
    else:
        scales = map(Fraction, np.broadcast_to(size, 2).tolist(), input_size)
    return [
        axis_matrix(n, Fraction(scale), mode, antialias)
        for n, scale in zip(input_size, scales)
    ]
