"""Resizing, an axis at a time: each output is a weighted mean of a window of pixels.

At a scale ``s``, nearest copies pixel ``floor(i / s)``, and linear blends the two around
``(i + 1/2) / s - 1/2``. `tensor/spatial/sampling.py` lays these as `Windows`.

`jax.image.resize` will not do. It samples elsewhere for nearest, places its samples in
floats, and multiplies by dense matrices, whose zeros spread one NaN over a whole axis.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pytensor.graph.basic import Apply
from pytensor.link.jax.dispatch.basic import jax_funcify
from pytensor.link.jax.dispatch.spatial import (
    as_declared,
    concrete,
    reduce_windows,
    tuned_kernel,
)
from pytensor.tensor.spatial.kernels.resample import integer_mean
from pytensor.tensor.spatial.op import TransposedWindowOp, WindowOp
from pytensor.tensor.spatial.windows import (
    Windows,
    along,
    divisor,
    has_equal_weights,
    has_zeros,
    is_mean,
    passes,
    span,
    transpose,
    weight,
)


def weighted_sum(windows: Windows, x: Array) -> Array:
    """``out[i] = sum(weight(i, j) * x[j] for j in window i)``"""
    outputs = np.arange(windows.output_length)
    first, count, _ = span(windows, outputs)

    def lined_up(weights: Array | np.ndarray) -> Array:
        return jnp.asarray(along(windows.axis, weights, x.ndim), x.dtype)

    def add_up(term: Callable, values: Array) -> Array:
        return reduce_windows(windows, jnp.add, 0, term, values)

    if not has_equal_weights(windows):
        pixels = first + np.arange(max(count.max(), 1))[:, None]  # (taps, outputs)
        table = weight(windows, outputs, pixels.clip(0, windows.input_length - 1))
        weights = jnp.asarray(table, x.dtype)
        return add_up(lambda tap, pixel: pixel * lined_up(weights[tap]), x)

    # A pooling window can be as long as the image, so its weights get no table by tap
    if windows.transposed:  # Each pixel has one weight, whichever output reads it
        weights = 1 / divisor(transpose(windows), np.arange(windows.input_length))
        return add_up(lambda _, pixel: pixel, x * lined_up(weights))
    weights = 1 / divisor(windows, outputs)  # Each output has one weight
    return add_up(lambda _, pixel: pixel * lined_up(weights), x)


@jax.custom_jvp
def _clip(total: Array, least: Array, greatest: Array) -> Array:
    return jnp.minimum(jnp.maximum(total, least), greatest)


@_clip.defjvp
def _clip_jvp(primals: tuple, tangents: tuple) -> tuple:
    """Clipping only undoes rounding, so it must not show in the derivative."""
    total_tangent, _, _ = tangents
    return _clip(*primals), total_tangent


def weighted_mean(windows: Windows, x: Array) -> Array:
    """`weighted_sum`, kept within the range of its pixels, so that flat regions stay flat."""
    zeros = has_zeros(windows, np.arange(windows.output_length))

    def extreme(merge: Callable, identity: float) -> Array:
        found = reduce_windows(windows, merge, identity, lambda _, pixel: pixel, x)
        with_zero: Array = merge(found, 0)
        return jnp.where(along(windows.axis, zeros, x.ndim), with_zero, found)

    least, greatest = extreme(jnp.minimum, np.inf), extreme(jnp.maximum, -np.inf)
    return _clip(weighted_sum(windows, x), least, greatest)


def widest_float() -> str:
    return str(jax.dtypes.canonicalize_dtype("float64"))


def summing_dtype(windows: Windows, dtype: str) -> str:
    """Back ends must agree on a value even where it cancels. A gradient need not be so wide."""
    if windows.transposed:
        return np.promote_types(dtype, "float32").name
    return widest_float()


def needs_clipping(windows: Windows, dtype: str) -> bool:
    """Whether rounding could take a mean out of range. Not if it is summed in a wider dtype."""
    summed_wider = widest_float() == "float64" and dtype != "float64"
    return is_mean(windows) and not summed_wider


def resample(windows: tuple[Windows, ...], dtype: str, x: Array) -> Array:
    """Sum each window's pixels by their weights, and round to ``dtype`` once."""
    for along_axis in passes(windows):
        weigh = weighted_mean if needs_clipping(along_axis, dtype) else weighted_sum
        x = weigh(along_axis, x.astype(summing_dtype(along_axis, dtype)))
    return x.astype(dtype)


def select(windows: tuple[Windows, ...], dtype: str, x: Array) -> Array:
    """Copy each window's only pixel."""
    if dtype == "float16":  # Or `jax.grad` would add up a pixel's copies in float16
        x = x.astype("float32")
    for along_axis in passes(windows):
        pixels, _, _ = span(along_axis, np.arange(along_axis.output_length))
        x = jnp.take(x, pixels.astype("int32"), along_axis.axis, mode="clip")
    return x.astype(dtype)


@jax_funcify.register(WindowOp)
def jax_funcify_resample(op: WindowOp, node: Apply, **kwargs: object) -> Callable:
    """Resizing, pooling by a mean or a sum, and their gradients, whose windows are transposed."""
    kernel = tuned_kernel(op, node) or (select if op.copies_pixels else resample)
    name = "the input's shape" if isinstance(op, TransposedWindowOp) else "size"

    def unrounded(windows: tuple[Windows, ...], x: Array) -> Array:
        return kernel(windows, widest_float(), x)

    def resize(x: Array, *size: int) -> Array:
        x = as_declared(x, node.inputs[0])
        windows = op.windows(x.shape, *concrete(size, name))
        dtype = jax.dtypes.canonicalize_dtype(node.out.type.dtype).name
        if op.averages_integers(node):
            means = integer_mean(jnp, unrounded, windows, x.dtype.name, x)
            return jnp.asarray(means, dtype)
        return kernel(windows, dtype, x)

    return resize
