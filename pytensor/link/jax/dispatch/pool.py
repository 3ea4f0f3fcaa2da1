from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pytensor.graph.basic import Apply
from pytensor.link.jax.dispatch.basic import jax_funcify
from pytensor.link.jax.dispatch.spatial import (
    MAX_UNROLL,
    along,
    as_declared,
    cut,
    fold,
    own_pass,
    pad,
)
from pytensor.tensor.pool import Pool, PoolDerivative, Windows, lowest
from pytensor.tensor.spatial import check_shape


def _ties(x: Array, top: Array) -> Array:
    return (x == top) | (x != x)


def _reduce(
    combine: Callable, fill: Any, term: Callable, windows: Windows, axis: int
) -> Array:
    """Combine ``term(pixel, window)`` over each window, ``fill`` standing for padding.

    ``pixel`` and ``window`` read an array laid out like the input or like the output.
    """
    n, m, size, stride, before = windows
    if size <= MAX_UNROLL and (taps := windows.taps()):
        # Padding each term, and not the operands, leaves XLA nothing to copy
        terms = []
        for window, pixel in taps:
            value = term(partial(cut, axis, pixel), partial(cut, axis, window))
            terms.append(pad(value, axis, window.start, m, fill))
        return reduce(combine, terms)

    def tap(offset: Any) -> Array:
        index = jnp.arange(m) * stride + offset - before
        value = term(lambda x: jnp.take(x, index, axis, mode="clip"), lambda x: x)
        return jnp.where(along((index >= 0) & (index < n), axis), value, fill)

    return fold(combine, tap, size)


def _max(windows: Windows, axis: int, x: Array) -> Array:
    fill = lowest(x.dtype)
    return _reduce(jnp.maximum, fill, lambda pixel, _: pixel(x), windows, axis)


def _gather(
    windows: Windows, axis: int, dtype: Any, x: Array, top: Array, *values: Array
) -> Array:
    """Sum ``values`` over each window's ties, or count the ties."""

    def term(pixel: Callable, window: Callable) -> Array:
        value = pixel(*values).astype(dtype) if values else np.array(1, dtype)
        return jnp.where(_ties(pixel(x), window(top)), value, 0)

    return _reduce(jnp.add, 0, term, windows, axis)


def _spread(windows: Windows, axis: int, x: Array, top: Array, values: Array) -> Array:
    """The transpose of `_gather`, written as a gather so that it needs no scatter."""
    n, m, size, stride, before = windows
    if n % stride or size > MAX_UNROLL:
        last, phase = np.divmod(np.arange(n) + before, stride)

        def tap(back: Any) -> Array:
            index = last - back
            covers = (index >= 0) & (index < m) & (phase + back * stride < size)
            best, value = (jnp.take(a, index, axis, mode="clip") for a in (top, values))
            return jnp.where(_ties(x, best) & along(covers, axis), value, 0)

        return fold(jnp.add, tap, -(-size // stride))

    # Blocks of one stride line up with the windows, so broadcasting replaces indexing
    count = n // stride
    blocks = x.reshape(*x.shape[:axis], count, stride, *x.shape[x.ndim + axis + 1 :])
    total = jnp.zeros_like(blocks, values.dtype)
    for shift in range(-before // stride, (size - before - 1) // stride + 1):
        first, stop = max(shift, 0), min(m + shift, count)
        if first < stop:
            offset = shift * stride + np.arange(stride) + before
            best, value = (
                jnp.expand_dims(cut(axis, slice(first - shift, stop - shift), a), axis)
                for a in (top, values)
            )
            ties = _ties(cut(axis - 1, slice(first, stop), blocks), best)
            ties &= along((offset >= 0) & (offset < size), axis)
            total += pad(jnp.where(ties, value, 0), axis - 1, first, count)
    return total.reshape(x.shape)


def _maxima(rows: Windows, cols: Windows, x: Array) -> tuple[Array, Array]:
    row_top = own_pass(partial(_max, rows, -2), x)
    return row_top, own_pass(partial(_max, cols, -1), row_top)


def _derivative(
    transpose: bool, rows: Windows, cols: Windows, x: Array, values: Array
) -> Array:
    wide = jnp.promote_types(values.dtype, "float32")
    row_top, top = _maxima(rows, cols, x)
    # These counts are stored, so the narrowest type that holds them is the fastest
    narrow = "int16" if rows.size < 2**15 else "int32"
    row_count = own_pass(partial(_gather, rows, -2, narrow), x, row_top)

    def share(values: Array, *args: Array) -> Array:
        count = jnp.maximum(_gather(cols, -1, "int32", *args), 1)
        return values.astype(wide) / count.astype(wide)

    if transpose:
        out = own_pass(share, values, row_top, top, row_count)
        out = own_pass(partial(_spread, cols, -1), row_top, top, out)
        out = own_pass(partial(_spread, rows, -2), x, row_top, out)
    else:
        out = own_pass(partial(_gather, rows, -2, wide), x, row_top, values)
        out = own_pass(partial(_gather, cols, -1, wide), row_top, top, out)
        out = own_pass(share, out, row_top, top, row_count)
    return out.astype(values.dtype)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _pool(rows: Windows, cols: Windows, x: Array) -> Array:
    disjoint = rows.size <= rows.stride and cols.size <= cols.stride
    if disjoint and rows.size * cols.size <= MAX_UNROLL:
        # Each pixel is read once, so fusing the axes repeats no work
        return _max(cols, -1, _max(rows, -2, x))
    return _maxima(rows, cols, x)[1]


# Samplers differentiate the compiled function with JAX, which has another tie rule
@_pool.defjvp
def _pool_jvp(
    rows: Windows, cols: Windows, primals: tuple, tangents: tuple
) -> tuple[Array, Array]:
    # The jvp of a linear map is the map, in a form whose loops JAX 0.8 can transpose
    linear = partial(_derivative, False, rows, cols, *primals)
    return _pool(rows, cols, *primals), jax.jvp(linear, primals, tangents)[1]


@jax_funcify.register(Pool)
def jax_funcify_Pool(op: Pool, node: Apply, **kwargs: Any) -> Callable:
    def pool(x: Array) -> Array:
        return _pool(*op.windows(x.shape), as_declared(x, node.inputs[0]))

    return pool


@jax_funcify.register(PoolDerivative)
def jax_funcify_PoolDerivative(
    op: PoolDerivative, node: Apply, **kwargs: Any
) -> Callable:
    def pool_derivative(x: Array, values: Array) -> Array:
        x, values = map(as_declared, (x, values), node.inputs)
        check_shape(values.shape, op.shapes(x.shape)[0])
        return _derivative(op.transpose, *op.windows(x.shape), x, values)

    return pool_derivative
