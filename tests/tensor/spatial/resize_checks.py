"""Compare resizing, compiled in a given mode, with the references."""

from functools import partial

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback
from pytensor.tensor.pool import pool_2d
from pytensor.tensor.resize import ResizeGrad, resize
from tests.tensor.spatial.linear import (
    assert_transposed,
    assert_weighed,
    check_linear_map,
)
from tests.tensor.spatial.resize_reference import matrices
from tests.tensor.spatial_utils import assert_close, sample


def assert_copied(result, x, rows, cols):
    """Require the very pixel that each row and column picks."""
    assert_close(result, x[..., rows.argmax(1), :][..., cols.argmax(1)], exact=True)


def check_resize(compile_mode, arrays, axes=(-2, -1), **arguments):
    """Compile `resize` and its gradient once, and check them on each of ``arrays``.

    Returns the input, cotangent, output and gradient for each array of floats, with the
    spatial axes last.
    """
    return check_linear_map(
        compile_mode,
        partial(resize, axes=axes, **arguments),
        partial(matrices, **arguments),
        arrays,
        axes,
        assert_weighed if arguments.get("mode") == "linear" else assert_copied,
    )


def check_worked_example(mode, data, arguments, expected):
    """Require ``expected``, within rounding."""
    x = pt.matrix("x")
    fn = pytensor.function([x], resize(x, **arguments), mode=mode)
    assert_close(fn(np.array(data, x.dtype)), np.array(expected, x.dtype))


def check_flat_images(mode, dtype):
    """The three ways in which leaving the input's range would show further on."""
    x, pixels = pt.matrix("x", dtype=dtype), pt.matrix("pixels", dtype="uint8")
    enlarged = resize(x, 1.5, "linear")
    white = resize(pixels, size=(50, 51), mode="linear").astype("uint8")
    outputs = [enlarged, pt.grad(pool_2d(enlarged, 2).sum(), x), white]
    fn = pytensor.function([x, pixels], outputs, mode=mode)
    for value in (0.7, 1, np.finfo(dtype).max, np.finfo(dtype).min):
        results = fn(np.full((8, 8), value, dtype), np.full((37, 41), 255, "uint8"))
        assert_close(results[0], np.full((12, 12), value, dtype), exact=True)
        # Every window is a four-way tie, and every pixel weighs 1.5**2 in all
        assert_close(results[1], np.full((8, 8), 1.5**2 / 4, dtype))
        assert_close(results[2], np.full((50, 51), 255, "uint8"), exact=True)


def check_size_from_shape(mode):
    """Enlarge and shrink to another array's size with one function."""
    x, skip = pt.tensor3("x"), pt.tensor3("skip")
    out = resize(x, size=skip.shape[-2:], mode="linear")
    fn = pytensor.function([x, skip], [out, pullback(out, x, skip)], mode=mode)
    data = sample((1, 13, 13), x.dtype, "positive")
    for size in [(25, 25), (7, 14)]:
        cotangent = sample((1, *size), x.dtype, "positive")
        rows, cols = matrices((13, 13), size=size, mode="linear")
        value, grad = map(np.asarray, fn(data, cotangent))
        assert_weighed(value, data, rows, cols)
        assert_transposed(grad, cotangent, rows, cols)


def check_size_as_input(mode):
    """Resize to a height that is given at the call."""
    x, height = pt.matrix("x"), pt.iscalar("height")
    out = resize(x, size=(height, 3))
    fn = pytensor.function([x, height], [out, pt.grad(out.sum(), x)], mode=mode)
    data = np.ones((2, 3), x.dtype)
    for repeats in (1, 3):
        value, grad = fn(data, 2 * repeats)
        assert_close(value, data.repeat(repeats, axis=0))
        assert_close(grad, data * repeats)
    with pytest.raises(ValueError, match="size has a spatial length of -1"):
        fn(data, -1)


def check_float16_gradient(mode, resize_mode):
    """Sum 16384 ones into one pixel. Counting in float16 would stop at 2048."""
    x, g = pt.matrix("x", dtype="float16"), pt.matrix("g", dtype="float16")
    grad = pullback(resize(x, 128.0, resize_mode), x, g)
    fn = pytensor.function([x, g], grad, mode=mode)
    result = fn(np.ones((1, 1), "float16"), np.ones((128, 128), "float16"))
    assert_close(result, np.full((1, 1), 128**2, "float16"), exact=True)


def check_mismatched_cotangent(mode):
    """The gradient Op must refuse a cotangent that is not of the output's shape."""
    g = pt.matrix("g")
    fn = pytensor.function([g], ResizeGrad(2)(g, 2, 2), mode=mode)
    with pytest.raises(ValueError, match="Expected an array of length 4"):
        fn(np.zeros((4, 5), g.dtype))
