"""Which pixels a resized axis reads, and with what weights, in exact arithmetic.

Numba compiles the functions that take only integers too, so they keep to its subset of
Python. It passes one index at a time where NumPy passes an array of them.
"""

from fractions import Fraction
from math import floor
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np


if TYPE_CHECKING:
    from scipy.sparse import csr_array


def simplest_fraction(value: float | np.floating) -> Fraction:
    """The fraction of least denominator that rounds to ``value`` at its precision."""

    def between(low: Fraction, high: Fraction) -> Fraction:
        whole = floor(low)
        if whole + 1 < high:
            return Fraction(whole + 1)
        # low is never whole: value is simpler than either end, so we stop before that
        return whole + 1 / between(1 / (high - whole), 1 / (low - whole))

    exact = Fraction(*value.as_integer_ratio())
    if exact.denominator == 1:
        return exact
    below, above = (
        Fraction(*np.nextafter(value, type(value)(end)).as_integer_ratio())
        for end in (0, np.inf)
    )
    return between((below + exact) / 2, (exact + above) / 2)


def mul_divmod(a: Any, b: int, c: int) -> tuple[Any, Any]:
    """``divmod(a * b, c)`` within int64, for ``a < 2**36`` and ``c < 2**56``.

    The fraction for a float such as ``0.1 + 0.2`` has terms of some 50 bits.
    """
    if max(b, c) < 2**27:
        return a * b // c, a * b % c
    quotient = remainder = a * 0
    for shift in range(30, -1, -6):
        remainder = remainder * 64 + ((a >> shift) & 63) * (b % c)
        quotient = quotient * 64 + remainder // c
        remainder = remainder % c
    return a * (b // c) + quotient, remainder


def scaled_length(n: int, p: int, q: int) -> Any:
    return mul_divmod(n, p, q)[0]


class Sampling(NamedTuple):
    """An axis of ``n`` pixels resized to ``m`` at the scale ``p / q``.

    Distances are counted in steps of ``1 / (2 * p)`` input pixels, which makes them
    integers. ``radius`` is that of the triangle filter, or 0 for nearest.
    """

    n: int
    m: int
    p: int
    q: int
    radius: int

    def matrix(self) -> "csr_array":
        """The ``(m, n)`` matrix of the map. It stores no zero, so NaN stays local."""
        from scipy.sparse import csr_array

        first, count, distance = footprint(self, np.arange(self.m))
        bounds = np.append(0, np.cumsum(count))
        row = np.arange(self.m).repeat(count)
        tap = np.arange(bounds[-1]) - bounds[row]
        weights = tap_weight(self, distance[row], tap)
        weights /= np.add.reduceat(weights, bounds[:-1])[row]
        return csr_array((weights, first[row] + tap, bounds), shape=(self.m, self.n))


def footprint(axis: Sampling, i: Any) -> tuple[Any, Any, Any]:
    """The first pixel that output ``i`` weighs, their number, and the first's distance.

    Normalising the weights over just these pixels is what clamps at the borders.
    """
    n, _, p, q, radius = axis
    if radius == 0:
        return mul_divmod(i, q, p)[0], i * 0 + 1, i * 0
    pixel, offset = mul_divmod(2 * i + 1, q, 2 * p)
    offset = offset - p
    first = np.maximum(pixel + (offset - radius) // (2 * p) + 1, 0)
    last = np.minimum(pixel + (offset + radius - 1) // (2 * p), n - 1)
    return first, last - first + 1, (first - pixel) * 2 * p - offset


def tap_weight(axis: Sampling, distance: Any, tap: Any) -> Any:
    """The weight, not yet normalised, of the pixel ``tap`` past a footprint's first."""
    return np.maximum(axis.radius - abs(distance + 2 * axis.p * tap), 1.0)


def sampling(n: int, m: int, p: int, q: int, linear: bool, antialias: bool) -> Sampling:
    radius = 2 * (max(p, q) if antialias else p) if linear else 0
    return Sampling(n, m, p, q, radius)
