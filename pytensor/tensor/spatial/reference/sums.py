"""Applying a `Sampling` to each of two axes: weighted sums, or plain copies."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import numpy as np

from pytensor.tensor.spatial.reference.namespace import (
    Array,
    Namespace,
    along,
    dtype_of,
)
from pytensor.tensor.spatial.taps import (
    Sampling,
    divisor,
    footprint,
    matrix_band,
    weight,
)


# Work is done in pieces of about this many elements, which bounds the scratch memory
PIECE = 2**18


def passes(samplings: Sequence[Sampling], axes: Sequence[int]) -> list[tuple]:
    """The axis that shrinks more goes first, which keeps the array in between small."""

    def growth(step: tuple[Sampling, int]) -> float:
        band = matrix_band(step[0])
        return band.rows / band.columns

    return sorted(zip(samplings, axes, strict=True), key=growth)


def output_shape(samplings: Sequence[Sampling], axes: Sequence[int], x: Array) -> list:
    shape = list(x.shape)
    for sampling, axis in zip(samplings, axes, strict=True):
        shape[axis] = matrix_band(sampling).rows
    return shape


def needs_clamp(sampling: Sampling, sum_dtype: str, dtype: str) -> bool:
    """Whether rounding could take a mean outside the range of its pixels.

    It cannot where the errors of float64 vanish in a last rounding to a narrower dtype.
    """
    return not sampling.transposed and (sum_dtype != "float64" or dtype == "float64")


def clamp(
    xp: Namespace, total: Array, least: Array, greatest: Array, padded: Array
) -> Array:
    """Keep a mean within its pixels, or towards zero from them where it is ``padded``."""
    least = xp.where(padded & ~(least <= 0), 0, least)
    greatest = xp.where(padded & ~(greatest >= 0), 0, greatest)
    # The total is read once: XLA may compute it for each read, and round it differently
    return xp.minimum(xp.maximum(total, least), greatest)


def is_padded(sampling: Sampling, outputs: np.ndarray) -> np.ndarray:
    """Which means are taken over zeros too."""
    return np.asarray(divisor(sampling, outputs) > footprint(sampling.band, outputs)[1])


def _weigh(
    xp: Namespace,
    sampling: Sampling,
    axis: int,
    dtype: str,
    x: Array,
    outputs: np.ndarray,
) -> Array:
    def lined_up(table: np.ndarray) -> Array:
        return xp.constant(along(table, axis))

    band, wide = matrix_band(sampling), xp.sum_dtype(dtype, dtype_of(x))
    first, count = footprint(band, outputs)
    most = max(int(count.max()), 1)
    at_once = max(PIECE * band.columns // (prod(x.shape) * len(outputs)), 1)
    clamped = needs_clamp(sampling, wide, dtype)

    total = least = greatest = None
    for start in range(0, most, at_once):
        tap = np.arange(start, min(start + at_once, most))[:, None]
        # An output with fewer taps repeats its last, and leaves it out of the sum
        pixel = np.clip(first + np.minimum(tap, count - 1), 0, band.columns - 1)
        values = xp.cast(xp.take(x, xp.constant(pixel), axis=axis), wide)
        terms = values * lined_up(weight(sampling, outputs, pixel).astype(wide))
        part = xp.sum(xp.where(lined_up(tap < count), terms, 0), axis=axis - 1)
        total = part if total is None else total + part
        if clamped:
            low, high = xp.min(values, axis=axis - 1), xp.max(values, axis=axis - 1)
            least = low if least is None else xp.minimum(least, low)
            greatest = high if greatest is None else xp.maximum(greatest, high)
    if clamped:
        return clamp(xp, total, least, greatest, lined_up(is_padded(sampling, outputs)))
    return total


def _in_pieces(
    xp: Namespace, kernel: Callable, length: int, axis: int, step: int = PIECE
) -> Array:
    """Join ``kernel(outputs)`` over the outputs of an axis, to keep its tables short."""
    pieces = [
        kernel(np.arange(start, min(start + step, length)))
        for start in range(0, length, step)
    ]
    return pieces[0] if len(pieces) == 1 else xp.concatenate(pieces, axis=axis)


def resample(
    xp: Namespace,
    samplings: Sequence[Sampling],
    axes: Sequence[int],
    dtype: str,
    x: Array,
) -> Array:
    """Sum each output's pixels by their weights, and round to ``dtype`` once."""
    if 0 in x.shape:
        return xp.cast(x, dtype).reshape(output_shape(samplings, axes, x))
    # Infinities of both signs give NaN, and the clamp undoes an overflow
    with np.errstate(invalid="ignore", over="ignore"):
        for sampling, axis in passes(samplings, axes):
            kernel = partial(_weigh, xp, sampling, axis, dtype, x)
            step = max(PIECE * x.shape[axis] // prod(x.shape), 1)
            x = _in_pieces(xp, kernel, matrix_band(sampling).rows, axis, step)
        return xp.cast(x, dtype)


def _take(
    xp: Namespace, sampling: Sampling, axis: int, x: Array, outputs: np.ndarray
) -> Array:
    return xp.take(x, xp.constant(footprint(sampling.band, outputs)[0]), axis=axis)


def select(
    xp: Namespace, samplings: Sequence[Sampling], axes: Sequence[int], x: Array
) -> Array:
    """Copy each output's only pixel."""
    if 0 in x.shape:
        return x.reshape(output_shape(samplings, axes, x))
    for sampling, axis in passes(samplings, axes):
        kernel = partial(_take, xp, sampling, axis, x)
        x = _in_pieces(xp, kernel, sampling.band.rows, axis)
    return x
