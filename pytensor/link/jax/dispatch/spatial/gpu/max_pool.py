"""Max pooling on a GPU: the gradient of small windows by gathers, and long windows in 32 bits."""

from collections.abc import Iterable, Iterator
from functools import reduce
from math import prod

import jax.numpy as jnp
import numpy as np
from jax import Array

from pytensor.link.jax.dispatch.spatial import max_pool_large, tables
from pytensor.link.jax.dispatch.spatial.gpu import stored
from pytensor.link.jax.dispatch.spatial.platform import Platform
from pytensor.link.jax.dispatch.spatial.slicing import take
from pytensor.tensor.spatial.kernels.max_pool import lowest
from pytensor.tensor.spatial.windows import Windows, along, ceil_div, passes, transpose


#: For each output, whether this tap is inside its window, and what it reads of some arrays
Tap = tuple[Array, list[Array]]

# Both axes go at once if a window has at most so many pixels, and a pixel so many windows
MAX_AREA, MAX_OVERLAP = 49, 9


def _taps(windows: Windows, *arrays: Array) -> Iterator[Tap]:
    """Those of pooling's windows, or of their transposes."""
    # Each table that the device computes is a launch of its own, so NumPy makes the short ones
    xp = np if windows.output_length <= tables.LONG_TABLE else jnp
    outputs = xp.arange(windows.output_length, dtype="int32")
    start = outputs * windows.stride - windows.before
    for tap in range(ceil_div(windows.extent, windows.spacing)):
        pixels = ceil_div(start, windows.spacing) + tap
        in_image = (pixels >= 0) & (pixels < windows.input_length)
        inside = in_image & (pixels * windows.spacing < start + windows.extent)
        values = [take(array, pixels, windows.axis) for array in arrays]
        yield along(windows.axis, inside, arrays[0].ndim), values


def _area_taps(windows: Iterable[Windows], *arrays: Array) -> Iterator[Tap]:
    rows, cols = windows
    for in_rows, lines in _taps(rows, *arrays):
        for in_cols, values in _taps(cols, *lines):
            yield in_rows & in_cols, values


def _greatest(taps: Iterator[Tap]) -> Array:
    pixels = (jnp.where(inside, x, lowest(x.dtype)) for inside, [x] in taps)
    return reduce(jnp.maximum, pixels)


def _sum_ties(own: Array, taps: Iterator[Tap]) -> Array:
    """Each tap reads a candidate and a value. Sum the values whose candidates tie with ``own``."""

    def if_tied(inside: Array, candidate: Array, value: Array) -> Array:
        tied = (candidate == own) | (jnp.isnan(candidate) & jnp.isnan(own))
        return jnp.where(inside & tied, value, 0)

    return reduce(jnp.add, (if_tied(inside, *read) for inside, read in taps))


def _operands(x: Array, g: Array) -> tuple[Array, Array, Array]:
    """The image, a one to count each of its pixels by, and the cotangent in 32 bits or more."""
    wide = np.promote_types(g.dtype, "float32")
    return stored(x), jnp.ones(x.shape, wide), g.astype(wide)


def suits_at_once(rows: Windows, cols: Windows) -> bool:
    overlap = prod(ceil_div(w.extent, w.stride) for w in (rows, cols))
    return overlap <= MAX_OVERLAP and rows.extent * cols.extent <= MAX_AREA


def pullback_at_once(
    platform: Platform, windows: tuple, dtype: str, x: Array, g: Array
) -> Array:
    """In two passes: each window's maximum and share, and then each pixel's windows."""
    x, ones, g = _operands(x, g)
    best = _greatest(_area_taps(windows, x))
    count = _sum_ties(best, _area_taps(windows, x, ones))
    best, shares = stored((best, g / jnp.maximum(count, 1)))
    return _sum_ties(x, _area_taps(map(transpose, windows), best, shares)).astype(dtype)


def pullback_by_axes(
    platform: Platform, windows: tuple, dtype: str, x: Array, g: Array
) -> Array:
    """The plain kernel's four passes, unrolled."""
    first, second = passes(windows)
    x, ones, g = _operands(x, g)
    lines = _greatest(_taps(first, x))
    lines, line_counts = stored((lines, _sum_ties(lines, _taps(first, x, ones))))
    best = _greatest(_taps(second, lines))
    count = _sum_ties(best, _taps(second, lines, line_counts))
    best, shares = stored((best, g / jnp.maximum(count, 1)))
    line_shares = stored(_sum_ties(lines, _taps(transpose(second), best, shares)))
    return _sum_ties(x, _taps(transpose(first), lines, line_shares)).astype(dtype)


def _widened(x: Array) -> Array:
    """In 32 bits or more, which keeps the order and the ties.

    On an H100, XLA (0.11) seems to miscompile keys of 16 bits: whole windows of float16 lost
    their gradient. So every narrower dtype runs the program that is right. It is stored
    first, or XLA could skip its rounding to float16, and with that some ties.
    """
    if x.dtype.itemsize >= 4:
        return x
    return jnp.astype(stored(x), "float32" if x.dtype.kind == "f" else "int32")


def widened_maximum(platform: Platform, windows: tuple, dtype: str, x: Array) -> Array:
    wide = _widened(x)
    maxima = max_pool_large.max_pool(platform, windows, wide.dtype.name, wide)
    return maxima.astype(dtype)


def widened_pullback(
    platform: Platform, windows: tuple, dtype: str, x: Array, g: Array
) -> Array:
    return max_pool_large.pullback(platform, windows, dtype, _widened(x), g)
