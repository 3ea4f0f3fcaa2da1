"""Data, assertions, and a brute-force check of any map with one matrix per axis."""

import numpy as np

import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.gradient import pullback


PLAIN = Mode(linker="py", optimizer=None)
CHANNELS_LAST = (-3, -2)


def sample(shape, dtype, kind="normal"):
    """Seeded data of one kind.

    The kinds are "normal", "positive", "ties", "special" for NaN and the dtype's
    extremes, "flat" for patches of one value, and "vast" for patches of the greatest
    and least finite floats. "counts" are integers from 0 to 99.
    """
    rng = np.random.default_rng([*shape, len(kind)])
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.3
    if kind == "normal":
        return rng.normal(size=shape).astype(dtype)
    if kind == "positive":
        return rng.uniform(1, 2, shape).astype(dtype)
    if kind == "ties":
        return rng.integers(-2, 2, shape).astype(dtype)
    if kind == "counts":
        return rng.integers(0, 100, shape).astype(dtype)
    if kind in ("flat", "vast"):
        values = rng.uniform(-1, 2, shape)
        if kind == "vast":
            values = np.sign(values) * np.finfo(dtype).max
        rows, cols = (np.arange(n) // 7 for n in shape[-2:])
        return np.ascontiguousarray(values[..., rows[:, None], cols], dtype)
    if dtype.kind == "f":
        values = [np.nan, np.inf, *[-np.inf] * 3, *[-1.5, -0.0, 0.0, 2.25] * 5]
    else:
        info = np.iinfo(dtype)
        values = [info.min, info.min, info.min + 1, 0, 1, info.max - 1, info.max]
    return rng.choice(np.array(values, dtype), shape)


def awkward_images():
    kinds = "ties", "special", "flat", "vast"
    return [sample((3, 8, 15), pytensor.config.floatX, kind) for kind in kinds]


def to_axes(x, axes):
    """Move the last two axes to ``axes``."""
    return np.ascontiguousarray(np.moveaxis(x, (-2, -1), axes))


def from_axes(x, axes):
    """Move ``axes`` to the end."""
    return np.moveaxis(np.asarray(x), axes, (-2, -1))


def cotangent_for(data, shape, dtype):
    """Positive values, so that sums do not cancel. One is infinite if ``data`` has any."""
    cotangent = sample(shape, dtype, "positive")
    if not np.isfinite(data).all():
        cotangent.flat[cotangent.size // 2] = np.inf
    return cotangent


def assert_close(result, expected, exact=False, atol=0):
    """Require the same shape and dtype, and values within a few roundings."""
    result = np.asarray(result)
    if exact:
        np.testing.assert_array_equal(result, expected, strict=True)
    else:
        rtol = {2: 1e-3, 4: 2e-6, 8: 1e-13}[expected.itemsize]
        np.testing.assert_allclose(result, expected, rtol=rtol, atol=atol, strict=True)


def variable_like(data, static):
    return pt.tensor(
        dtype=data.dtype.name, shape=data.shape if static else (None,) * data.ndim
    )


def reduce_last_and_swap(reduce, x, matrix):
    """``reduce(pixels, weights)`` for each row of ``matrix``, with the axes then swapped.

    A pixel of weight zero is left out, so that its NaN reaches nothing.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        outputs = [reduce(x[..., row > 0], row[row > 0]) for row in matrix]
    return np.stack(outputs, axis=-2)


def along_both(reduce, x, rows, cols):
    return reduce_last_and_swap(
        reduce, reduce_last_and_swap(reduce, x.astype("float64"), cols), rows
    )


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


def assert_whole_means(result, x, rows, cols):
    """`assert_weighed`, and where a plain mean of small integers is whole, exactly that."""
    assert_weighed(result, x, rows, cols)
    if x.dtype.kind != "f" and np.abs(x.astype(float)).sum() < 2**24:
        means = along_both(total, x, rows, cols)
        is_whole = np.abs(means - means.round()) < 1e-8
        np.testing.assert_array_equal(result[is_whole], means.round()[is_whole])


def assert_summed(result, x, rows, cols):
    """Require the sums, and those of integers exactly while their dtype holds them."""
    dtype = x.dtype if x.dtype.kind == "f" else np.dtype(pytensor.config.floatX)
    magnitude = np.abs(x[np.isfinite(x)].astype(float)).sum()
    is_exact = x.dtype.kind != "f" and magnitude < 2**24
    with np.errstate(over="ignore"):
        expected = along_both(total, x, rows, cols).astype(dtype)
    assert_close(result, expected, exact=is_exact, atol=1e-15 * magnitude)


def assert_transposed(grad, cotangent, rows, cols):
    """Require the transposed map of ``cotangent``."""
    expected = along_both(total, cotangent, rows.T, cols.T)
    assert_close(grad, expected.astype(cotangent.dtype))


def check_linear_map(
    mode, layer, matrices, arrays, axes, static, assert_value=assert_weighed
):
    """Compare ``layer`` and its gradient, compiled once, with ``matrices(size)``.

    Returns the input, cotangent, output and gradient for each array of floats, with the
    spatial axes last.
    """
    x = variable_like(arrays[0], static)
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
