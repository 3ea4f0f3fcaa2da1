"""The direct convolution of two matrices, in vectors along their rows.

Each row of the result sums the convolutions of some pairs of rows. So only the width is ever
padded, and only that of the wider matrix.
"""

import numpy as np

from pytensor.link.numba.dispatch.spatial import Flat, jitable
from pytensor.link.numba.dispatch.spatial.loops import at, inline
from pytensor.link.numba.dispatch.spatial.vectors import (
    BYTES,
    fma,
    load,
    store,
    total,
    zeros,
)


# Four vectors are summed at once, so a row may be read and written this far past its end
SPARE = 4 * BYTES // 4


@inline
def _along_outputs(x: Flat, weights: Flat, part: tuple, width: int, sums: Flat) -> None:
    """``sums[p] = sum(weights[first + r, t] * x[r, p + t])``, over some rows ``r``."""
    origin, pitch, first, rows, taps = part
    zero, lanes = zeros(sums, None), BYTES // sums.itemsize
    for p in range(0, width, 4 * lanes):
        a = b = c = d = zero
        for row in range(rows):
            for t in range(taps):
                weight, q = (
                    weights[at((first + row) * taps + t)],
                    origin + row * pitch + p + t,
                )
                a = fma(weight, load(x, q, None, zero), a)
                b = fma(weight, load(x, q + lanes, None, zero), b)
                c = fma(weight, load(x, q + 2 * lanes, None, zero), c)
                d = fma(weight, load(x, q + 3 * lanes, None, zero), d)
        store(sums, p, None, a)
        store(sums, p + lanes, None, b)
        store(sums, p + 2 * lanes, None, c)
        store(sums, p + 3 * lanes, None, d)


@inline
def _along_taps(x: Flat, weights: Flat, part: tuple, width: int, sums: Flat) -> None:
    """The same where the outputs are too few to fill vectors, as in a kernel's gradient."""
    origin, pitch, first, rows, taps = part
    zero, lanes = zeros(sums, None), BYTES // sums.itemsize
    in_vectors = taps - taps % lanes
    for p in range(width):
        vector, rest = zero, sums.dtype.type(0)
        for row in range(rows):
            w, q = (first + row) * taps, origin + row * pitch + p
            for t in range(0, in_vectors, lanes):
                vector = fma(
                    load(weights, w + t, None, zero), load(x, q + t, None, zero), vector
                )
            for t in range(in_vectors, taps):
                rest += weights[at(w + t)] * x[at(q + t)]
        sums[p] = total(vector) + rest


@inline
def _copy(matrix: np.ndarray, flat: Flat, start: int, pitch: int, step: int) -> None:
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            flat[at(start + step * (i * pitch + j))] = matrix[at(i), at(j)]


@jitable
def convolve(wide: np.ndarray, narrow: np.ndarray, out: np.ndarray) -> None:
    """Write the middle of the full convolution to ``out``."""
    (wide_rows, length), (rows, taps), (height, width) = (
        wide.shape,
        narrow.shape,
        out.shape,
    )
    pitch, top = width + taps - 1, (wide_rows - rows + 1 - height) // 2
    x, weights = (
        np.zeros(wide_rows * pitch + SPARE, out.dtype),
        np.zeros(rows * taps, out.dtype),
    )
    sums = np.zeros(width + SPARE, out.dtype)
    _copy(wide, x, (pitch - length) // 2, pitch, 1)
    _copy(narrow, weights, rows * taps - 1, taps, -1)  # Flipped

    for i in range(height):
        # The rows of weights that meet a row of the wide matrix
        first, stop = max(-top - i, 0), min(wide_rows - top - i, rows)
        part = (top + i + first) * pitch, pitch, first, stop - first, taps
        if width < 16 <= taps:
            _along_taps(x, weights, part, width, sums)
        else:
            _along_outputs(x, weights, part, width, sums)
        for j in range(width):
            out[at(i), at(j)] = sums[at(j)]
