"""Max pooling with small windows, whose taps are unrolled."""

from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array

from pytensor.link.jax.dispatch.spatial import slicing
from pytensor.link.jax.dispatch.spatial.platform import Platform
from pytensor.link.jax.dispatch.spatial.slicing import section, take
from pytensor.tensor.spatial.kernels.max_pool import lowest
from pytensor.tensor.spatial.windows import Windows, ceil_div


# The most taps that are unrolled on one axis
MAX_TAPS = 16


def tap_pixels(windows: Windows, tap: int) -> np.ndarray:
    return np.arange(windows.output_length) * windows.stride + tap - windows.before


def padding_reached(windows: Windows) -> int:
    """How much padding the windows reach, on both sides together."""
    end = (windows.output_length - 1) * windows.stride + windows.extent
    return max(end - windows.input_length, windows.before)


def taps(windows: Windows, x: Array) -> list[Array]:
    """For each offset, the pixel of every window. Padding is some value that cannot win."""
    length, count, axis = windows.input_length, windows.output_length, windows.axis
    size, stride, before = windows.extent, windows.stride, windows.before
    if axis != -1 and stride > 1 and padding_reached(windows):
        # The nearest pixel is in the same window, and a gather moves whole rows quickly
        return [
            take(x, tap_pixels(windows, t).clip(0, length - 1), axis)
            for t in range(size)
        ]
    taps = []
    for shift in range(-before, size - before):
        # The windows in which this tap is a real pixel
        first = max(ceil_div(-shift, stride), 0)
        stop = min(ceil_div(length - shift, stride), count)
        inside = slicing.index(x, axis, slice(0))
        if first < stop:
            inside = slicing.strided(
                x, axis, first * stride + shift, stride, stop - first
            )
        taps.append(section(inside, axis, -first, count, lowest(x.dtype)))
    return taps


def max_pool(platform: Platform, windows: tuple, dtype: str, x: Array) -> Array:
    rows, cols = windows

    def down(x: Array) -> Array:
        return reduce(jnp.maximum, taps(rows, x))

    def across(x: Array) -> Array:
        return reduce(jnp.maximum, taps(cols, x))

    if cols.extent <= 2 * cols.stride:
        # Merging a column's rows twice is faster than storing the result
        return platform.row_major(lambda x: across(down(x)), cols.axis, x)
    return platform.one_pass(across, platform.one_pass(down, x))
