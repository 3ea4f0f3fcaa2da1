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


def weigh(x, rows, cols):
    """Return each output's weighted sum, and the least and greatest pixel in it.

    A pixel of weight zero is left out, so that its NaN does not reach the sum.
    """
    total, least, greatest = np.zeros((3, *x.shape[:-2], len(rows), len(cols)))
    x = x.astype("float64")
    for i, row in enumerate(rows):
        band = x[..., row > 0, :]
        for j, col in enumerate(cols):
            pixels = band[..., col > 0]
            weights = np.outer(row[row > 0], col[col > 0])
            # Where the weights fall short of one, padding counts as pixels of zero
            padded = weights.sum() < 1 - 1e-9
            with np.errstate(invalid="ignore", over="ignore"):
                total[..., i, j] = (pixels * weights).sum((-2, -1))
            least[..., i, j] = pixels.min((-2, -1), initial=0 if padded else np.inf)
            greatest[..., i, j] = pixels.max((-2, -1), initial=0 if padded else -np.inf)
    return total, least, greatest


def assert_weighed(result, x, rows, cols):
    """Require the weighted sums, rounded once, and none outside its pixels' range."""
    dtype = x.dtype if x.dtype.kind == "f" else pytensor.config.floatX
    total, least, greatest = weigh(x, rows, cols)
    # Where values cancel, only the rounding of the working precision may remain
    rounding = 1e-14 if pytensor.config.floatX == "float64" else 2e-6
    atol = rounding * np.abs(x[np.isfinite(x)].astype(float)).max(initial=0)
    with np.errstate(over="ignore"):
        assert_close(result, total.clip(least, greatest).astype(dtype), atol=atol)
    outside = (result < least.astype(dtype)) | (result > greatest.astype(dtype))
    assert np.argwhere(outside).tolist() == []


def assert_transposed(grad, cotangent, rows, cols):
    expected, _, _ = weigh(cotangent, rows.T, cols.T)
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
