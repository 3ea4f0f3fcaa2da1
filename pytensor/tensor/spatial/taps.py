"""Which pixels each output of a linear map weighs, and by how much, on one axis.

Resizing and average pooling are such maps, and so are their gradients. All positions are
exact integers. The functions take one index at a time under Numba, and arrays of indices
elsewhere.
"""

from typing import Any, NamedTuple

import numpy as np

from pytensor.tensor.spatial.windows import Windows, lay_windows


class Band(NamedTuple):
    """The entries of a matrix that are not zero.

    Row ``i`` lies at the position ``i * row_step``, and column ``j`` at
    ``j * column_step``. A row has an entry in the columns that are from ``low`` to
    ``high`` ahead of it.
    """

    rows: int
    columns: int
    row_step: int
    column_step: int
    low: int
    high: int


class Sampling(NamedTuple):
    """A linear map whose rows are weighted means, or the transpose of one.

    The weights are equal across the band or, if ``triangular``, rise towards its middle.
    Normalising them over the columns that exist is what clamps a sample at the borders.
    ``zeros_before`` and ``zeros_after`` are columns of padding that count in the mean.
    """

    band: Band
    triangular: bool
    zeros_before: int
    zeros_after: int
    transposed: bool


def mul_divmod(a: Any, b: int, c: int) -> tuple[Any, Any]:
    """``divmod(a * b, c)`` within int64, for ``a < 2**32`` and ``c < 2**56``.

    The fraction for a float such as ``0.1 + 0.2`` has terms of some 50 bits.
    """
    if b < 2**31:
        quotient = a * b // c
        return quotient, a * b - quotient * c
    # Long multiplication, six bits of `a` at a time
    quotient = remainder = a * 0
    for shift in range(30, -1, -6):
        remainder = remainder * 64 + ((a >> shift) & 63) * (b % c)
        quotient = quotient * 64 + remainder // c
        remainder = remainder % c
    return a * (b // c) + quotient, remainder


def transpose(sampling: Sampling) -> Sampling:
    band, triangular, zeros_before, zeros_after, transposed = sampling
    return Sampling(band, triangular, zeros_before, zeros_after, not transposed)


def matrix_band(sampling: Sampling) -> Band:
    """The band of the matrix that is applied: a row per output, a column per input."""
    rows, columns, row_step, column_step, low, high = sampling.band
    if sampling.transposed:
        return Band(columns, rows, column_step, row_step, -high, -low)
    return sampling.band


def most_taps(band: Band) -> int:
    """A bound on the number of entries in a row."""
    return min((band.high - band.low) // band.column_step + 1, band.columns)


def _span(band: Band, row: Any, start: int, stop: int) -> tuple[Any, Any, Any]:
    """A row's first entry among these columns, its count, and the first's position."""
    whole, part = mul_divmod(row, band.row_step, band.column_step)
    first = np.maximum(whole - (-part - band.low) // band.column_step, start)
    last = np.minimum(whole + (part + band.high) // band.column_step, stop - 1)
    ahead = (first - whole) * band.column_step - part
    return first, np.maximum(last - first + 1, 0), ahead


def footprint(band: Band, row: Any) -> tuple[Any, Any]:
    """The first column in which a row has an entry, and how many entries it has."""
    first, count, _ = _span(band, row, 0, band.columns)
    return first, count


def divisor(sampling: Sampling, row: Any) -> Any:
    """How many values a mean with equal weights is taken over, padding included."""
    stop = sampling.band.columns + sampling.zeros_after
    return np.maximum(_span(sampling.band, row, -sampling.zeros_before, stop)[1], 1)


def weight(sampling: Sampling, output: Any, pixel: Any) -> Any:
    """The weight that an output gives to a pixel, which must be in its footprint."""
    row, column = (pixel, output) if sampling.transposed else (output, pixel)
    if not sampling.triangular:
        return 1 / divisor(sampling, row)

    band = sampling.band
    first, count, ahead = _span(band, row, 0, band.columns)
    # The triangle is zero just outside the band, so an entry weighs its distance to the
    # nearer of those two points. The sum on each slope is an arithmetic series.
    base, step = band.high - band.low + 2, band.column_step
    left = ahead - band.low + 1
    right = base - left - (count - 1) * step
    rising = np.minimum(np.maximum((base // 2 - left) // step + 1, 0), count)
    falling = count - rising
    total = rising * (left + (rising - 1) * step / 2)
    total += falling * (right + (falling - 1) * step / 2)
    distance = left + (column - first) * step
    return np.minimum(distance, base - distance) / total


def _mean_of(windows: Windows, count_include_pad: bool) -> Sampling:
    length, count, size, stride, before, after = windows
    band = Band(count, length, stride, 1, -before, size - before - 1)
    if not count_include_pad:
        before = after = 0
    return Sampling(band, False, before, after, False)


def average_samplings(
    rules: tuple, count_include_pad: bool, size: tuple, output_size: tuple
) -> tuple[Sampling, Sampling]:
    return (
        _mean_of(lay_windows(rules[0], size[0]), count_include_pad),
        _mean_of(lay_windows(rules[1], size[1]), count_include_pad),
    )
