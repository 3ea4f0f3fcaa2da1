"""A brute-force check of any map that weighs the pixels with one matrix per axis."""

import numpy as np

import pytensor
from pytensor.gradient import pullback
from tests.tensor.spatial_utils import (
    assert_close,
    cotangent_for,
    from_axes,
    to_axes,
    variable_like,
)


def along_width(reduce, x, matrix):
    """``reduce(pixels, weights)`` for each row of ``matrix``, with the axes then swapped.

    A pixel of weight zero is left out, so that its NaN reaches nothing.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        outputs = [reduce(x[..., row > 0], row[row > 0]) for row in matrix]
    return np.stack(outputs, axis=-2)


def along_both(reduce, x, rows, cols):
    return along_width(reduce, along_width(reduce, x.astype("float64"), cols), rows)


def total(pixels, weights):
    return (pixels * weights).sum(-1)


def least(pixels, weights):
    # Where the weights fall short of one, padding counts as pixels of zero
    return pixels.min(-1, initial=0 if weights.sum() < 1 - 1e-9 else np.inf)


def greatest(pixels, weights):
    return -least(-pixels, weights)


def mean(pixels, weights):
    # Unclipped, the reference itself would round the greatest float up to infinity
    return total(pixels, weights).clip(
        least(pixels, weights), greatest(pixels, weights)
    )


def assert_weighed(result, x, rows, cols):
    """Require the weighted sums, rounded once, and none outside its pixels' range."""
    dtype = x.dtype if x.dtype.kind == "f" else pytensor.config.floatX
    expected, low, high = (
        along_both(reduce, x, rows, cols).astype(dtype)
        for reduce in (mean, least, greatest)
    )
    # Where values cancel, only the rounding of the working precision may remain
    rounding = 1e-14 if pytensor.config.floatX == "float64" else 2e-6
    atol = rounding * np.abs(x[np.isfinite(x)].astype(float)).max(initial=0)
    with np.errstate(over="ignore"):
        assert_close(result, expected, atol=atol)
    assert np.argwhere((result < low) | (result > high)).tolist() == []


def assert_transposed(grad, cotangent, rows, cols):
    """Require the transposed map of ``cotangent``."""
    expected = along_both(total, cotangent, rows.T, cols.T)
    assert_close(grad, expected.astype(cotangent.dtype))


def check_linear_map(mode, layer, matrices, arrays, axes, assert_value=assert_weighed):
    """Compare ``layer`` and its gradient, compiled once, with ``matrices(size)``.

    Returns the input, cotangent, output and gradient for each array of floats, with the
    spatial axes last.
    """
    x = variable_like(arrays[0])
    out = layer(x)
    g = out.type()
    outputs = [out, pullback(out, x, g)] if arrays[0].dtype.kind == "f" else [out]
    fn = pytensor.function([x, g], outputs, mode=mode, on_unused_input="ignore")
    runs = []
    for data in arrays:
        planes = from_axes(data, axes).copy()
        rows, cols = matrices(planes.shape[-2:])
        shape = (*planes.shape[:-2], len(rows), len(cols))
        cotangent = cotangent_for(data, shape, g.dtype)
        result, *grads = (
            from_axes(r, axes) for r in fn(data, to_axes(cotangent, axes))
        )
        assert_value(result, planes, rows, cols)
        for grad in grads:
            assert_transposed(grad, cotangent, rows, cols)
            runs.append((planes, cotangent, result, grad))
        assert_close(from_axes(data, axes), planes, exact=True)
        assert not np.shares_memory(result, data)
    return runs
