"""Resizing, and pooling by a mean or a sum, an axis at a time."""

from collections.abc import Callable
from math import prod
from types import ModuleType

import numpy as np

from pytensor.tensor.spatial.kernels import gather
from pytensor.tensor.spatial.windows import (
    UNIT,
    Numbers,
    Windows,
    along,
    divisor,
    has_zeros,
    is_mean,
    most_taps,
    passes,
    span,
    weight,
)


def _weigh(xp: ModuleType, windows: Windows, clip: bool, x: np.ndarray) -> np.ndarray:
    """Sum by the weights and, with ``clip``, keep each sum within its pixels' range."""
    outputs, tap_axis = np.arange(windows.output_length), windows.axis - 1

    def table(values: np.ndarray) -> np.ndarray:
        return xp.asarray(along(windows.axis, values), xp.float64)  # type: ignore[no-any-return]

    total = xp.asarray(0, xp.float64)
    least = table(np.where(has_zeros(windows, outputs), 0, np.inf))
    greatest = table(np.where(has_zeros(windows, outputs), 0, -np.inf))
    for pixels, inside, [values] in gather(xp, windows, x):
        # Masked, and not weighed by zero, since zero times infinity is NaN
        terms = xp.where(inside, values, 0) * table(weight(windows, outputs, pixels))
        total = total + xp.sum(terms, tap_axis)
        if clip:
            least = xp.minimum(least, xp.min(values, tap_axis))
            greatest = xp.maximum(greatest, xp.max(values, tap_axis))
    if clip:
        total = xp.where(total < least, least, total)
        total = xp.where(total > greatest, greatest, total)
    return total  # type: ignore[no-any-return]


def resample(xp: ModuleType, windows: tuple, x: np.ndarray) -> np.ndarray:
    """Sum each window's pixels by their weights, in float64."""
    # Rounding can take a mean outside the range of its pixels. That vanishes by itself if
    # it is summed in a wider dtype than it is returned in.
    has_float64 = xp.float64 != xp.float32
    summed_wider = has_float64 and x.dtype == xp.float32
    for along_axis in passes(windows):
        x = _weigh(xp, along_axis, is_mean(along_axis) and not summed_wider, x)
    return x


def integer_mean(
    xp: ModuleType, resample: Callable, windows: tuple, dtype: str, x: Numbers
) -> Numbers:
    """Means of ``x``, of the discrete ``dtype``, that are exact where they are whole.

    Weights of ``1 / n`` are rounded, so this sums both axes, and divides once.
    ``resample(windows, x)`` is a back end's kernel, and gives its widest float.
    """
    sums = resample(tuple(w._replace(weighting=UNIT) for w in windows), x)
    row_counts, col_counts = (
        xp.asarray(
            along(w.axis, divisor(w, np.arange(w.output_length)), x.ndim), sums.dtype
        )
        for w in windows
    )
    counts = row_counts * col_counts
    # A compiler may divide by multiplying by a reciprocal. The remainder makes up for that.
    whole = xp.round(sums / counts)
    means = whole + (sums - whole * counts) / counts

    exact_up_to = 2 / float(xp.finfo(sums.dtype).eps)  # 2**53 for float64
    largest_pixel = 1 if dtype == "bool" else np.iinfo(dtype).max + 1
    if largest_pixel * prod(map(most_taps, windows)) <= exact_up_to:
        return means
    # A sum that was rounded could give a mean outside the range of its pixels
    return xp.where(xp.abs(sums) < exact_up_to, means, resample(windows, x))


def select(xp: ModuleType, windows: tuple, x: np.ndarray) -> np.ndarray:
    """Copy each window's only pixel."""
    for along_axis in passes(windows):
        pixels, _, _ = span(along_axis, np.arange(along_axis.output_length))
        x = xp.take(x, xp.asarray(pixels), along_axis.axis)
    return x
