"""Compare pooling, compiled in a given mode, with the references."""

from functools import partial

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback, pushforward
from pytensor.tensor.pool import AveragePoolGrad, MaxPoolGrad, pool_2d
from tests.tensor.spatial.linear import check_linear_map
from tests.tensor.spatial.pool_reference import averaging_matrix, max_pool, windows
from tests.tensor.spatial_utils import (
    assert_close,
    cotangent_for,
    from_axes,
    sample,
    to_axes,
    variable_like,
)


def check_max_pool(compile_mode, arrays, axes, **geometry):
    """`check_pool` for the maximum, which has a forward derivative of its own."""
    x = variable_like(arrays[0])
    out = pool_2d(x, axes=axes, **geometry)
    dtype = x.dtype if arrays[0].dtype.kind == "f" else "float32"
    g, v = (pt.tensor(dtype=dtype, shape=x.type.shape) for _ in range(2))
    outputs = [out]
    if dtype == x.dtype:
        outputs += [
            pullback(out, x, g),
            pushforward(out, x, v, use_op_pushforward=True),
        ]
    fn = pytensor.function(
        [x, g, v], outputs, mode=compile_mode, on_unused_input="ignore"
    )
    runs = []
    for data in arrays:
        planes = from_axes(data, axes).copy()
        rows, cols = windows(planes.shape[-2:], **geometry)
        shape = (*planes.shape[:-2], len(rows), len(cols))
        cotangent = cotangent_for(data, shape, dtype)
        tangent = sample(planes.shape, dtype, "positive")
        results = fn(data, to_axes(cotangent, axes), to_axes(tangent, axes))
        result, *derivatives = (from_axes(r, axes) for r in results)

        maxima, pulled, pushed = max_pool(planes, cotangent, tangent, rows, cols)
        assert_close(result, maxima, exact=True)
        if derivatives:
            assert_close(derivatives[0], pulled.astype(dtype))
            assert_close(derivatives[1], pushed.astype(dtype))
            runs.append((planes, cotangent, result, derivatives[0]))
        assert_close(from_axes(data, axes), planes, exact=True)
        assert not np.shares_memory(result, data)
    return runs


def check_pool(
    compile_mode, arrays, mode="max", count_include_pad=False, axes=(-2, -1), **geometry
):
    """Compile `pool_2d` and its derivatives once, and check them on each of ``arrays``.

    Returns the input, cotangent, output and gradient for each array of floats, with the
    spatial axes last.
    """
    if mode == "max":
        return check_max_pool(compile_mode, arrays, axes, **geometry)

    def matrices(size):
        return [
            averaging_matrix(n, along_axis, count_include_pad)
            for n, along_axis in zip(size, windows(size, **geometry))
        ]

    layer = partial(
        pool_2d, mode=mode, count_include_pad=count_include_pad, axes=axes, **geometry
    )
    return check_linear_map(compile_mode, layer, matrices, arrays, axes)


def check_worked_example(mode, data, arguments, value, grad):
    """Require ``value``, and ``grad`` as the gradient of its sum."""
    x, g = pt.matrices("xg")
    out = pool_2d(x, **arguments)
    fn = pytensor.function([x, g], [out, pullback(out, x, g)], mode=mode)
    results = fn(np.array(data, x.dtype), np.ones(np.shape(value), x.dtype))
    assert_close(results[0], np.array(value, x.dtype))
    assert_close(results[1], np.array(grad, x.dtype))


def check_mismatched_cotangent(mode):
    """Both gradient Ops must refuse a cotangent that is not of the output's shape."""
    x, g = pt.ftensor3("x"), pt.ftensor3("g")
    fn = pytensor.function([x, g], MaxPoolGrad(2)(x, g), mode=mode)
    for shape in [(2, 3, 2), (1, 2, 2)]:
        with pytest.raises(ValueError, match="Expected an array of length 2"):
            fn(np.zeros((2, 4, 4), "float32"), np.zeros(shape, "float32"))

    fn = pytensor.function([g], AveragePoolGrad(2, mode="average")(g, 4, 4), mode=mode)
    with pytest.raises(ValueError, match="Expected an array of length 2"):
        fn(np.zeros((2, 3, 2), "float32"))
