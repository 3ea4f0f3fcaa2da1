"""Max pooling with one window that holds the whole plane.

XLA vectorises the merging of slices, but not a reduction. So the plane is flattened and
folded onto itself, a few parts at a time.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import jax.numpy as jnp
import numpy as np

from pytensor.link.jax.dispatch.spatial.primitive import JAXNamespace
from pytensor.tensor.spatial.reference.maxima import from_keys, least_key, to_keys
from pytensor.tensor.spatial.reference.namespace import Array, reshape_axis, section
from pytensor.tensor.spatial.windows import Windows, pixel_range


# How many parts of an axis are merged in one pass
PARTS = 8


def suits(rows: Windows, cols: Windows) -> bool:
    """Whether the window is the plane, and its ties can be counted in 32 bits."""
    return rows.input_length * cols.input_length < 2**31 and all(
        windows.output_length == 1
        and pixel_range(windows, 0) == (0, windows.input_length)
        for windows in (rows, cols)
    )


def _fold(
    xp: JAXNamespace,
    merge: Callable,
    neutral: Array,
    axis: int,
    read: Callable,
    *arrays: Array,
) -> Array:
    """Merge an axis of ``read(*arrays)`` down to length 1."""
    length = arrays[0].shape[axis]
    part = -(-length // PARTS)

    def merged(*arrays: Array) -> Array:
        x, starts = read(*arrays), range(0, length, part)
        return reduce(merge, (section(xp, x, axis, i, part, neutral) for i in starts))

    x = xp.one_pass(merged, *arrays)
    return x if part == 1 else _fold(xp, merge, neutral, axis, jnp.asarray, x)


def _flat(axes: Sequence[int], x: Array) -> Array:
    """With the height and the width as one axis, which is ``axes[1]``."""
    return reshape_axis(x, axes[0], axes[1], (x.shape[axes[0]] * x.shape[axes[1]],))


def max_pool(
    xp: JAXNamespace, windows: Sequence[Windows], axes: Sequence[int], x: Array
) -> Array:
    least = least_key(x.dtype.name)
    best = _fold(xp, jnp.maximum, least, axes[1], partial(to_keys, xp), _flat(axes, x))
    return jnp.expand_dims(from_keys(xp, best, x.dtype.name), axes[1])


def pullback(
    xp: JAXNamespace,
    windows: Sequence[Windows],
    axes: Sequence[int],
    x: Array,
    g: Array,
) -> Array:
    def where_tied(value: Array, pixels: Array, top: Array) -> Array:
        return jnp.where((pixels == top) | (pixels != pixels), value, 0)

    def divide(g: Array, count: Array) -> Array:
        wide = xp.sum_dtype(g.dtype.name)
        return (g.astype(wide) / count.astype(wide)).astype(g.dtype)

    pixels, top = _flat(axes, x), _flat(axes, max_pool(xp, windows, axes, x))
    ones = partial(where_tied, np.int32(1))
    count = _fold(xp, jnp.add, np.int32(0), axes[1], ones, pixels, top)
    shares = xp.one_pass(divide, _flat(axes, g), count)
    return xp.one_pass(where_tied, shares, pixels, top).reshape(x.shape)
