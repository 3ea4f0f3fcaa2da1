import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from numba import typeof, types

from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.link.numba.dispatch.spatial import (
    cache_key,
    canvas,
    channels_of,
    compile_rule,
    disjoint,
    halving,
    njit,
    piece,
    piece_length,
    size_of,
    sliding,
    sums,
    with_size,
)
from pytensor.link.numba.dispatch.spatial.keys import key_range
from pytensor.link.numba.dispatch.spatial.linking import flat, separately
from pytensor.tensor.pool import (
    AveragePoolGrad,
    BasePool,
    MaxPoolGrad,
    MaxPoolPushforward,
    Pool,
)
from pytensor.tensor.spatial.size import check_shape
from pytensor.tensor.spatial.taps import transpose
from pytensor.tensor.spatial.windows import lay_windows


# Where windows do not overlap, those wider than this are read in place
NARROW = 4


def _algorithms(op: BasePool) -> tuple[ModuleType, ModuleType]:
    """The kernels that suit the window, and those for an image that has only one."""
    height, width = (size or np.inf for size in op.ws)
    small = max(height, width, op.stride[1] or 0) <= canvas.MAX_WINDOW
    # The pushforward is rare, so it has only the two general algorithms
    small &= not isinstance(op, MaxPoolPushforward)
    apart = height <= (op.stride[0] or np.inf) and width <= (op.stride[1] or np.inf)
    if small and halving.suits(op.ws, op.stride):
        return halving, halving
    if small and not (apart and width > NARROW):
        return canvas, canvas
    return disjoint if apart else sliding, disjoint


def _funcify_kernel(op: BasePool, node: Apply, name: str) -> Callable:
    """A function of a tuple of flat inputs, the image's shape, and the flat output."""
    rules, axis, dtype = op.rules, op.axes[0], node.inputs[0].type.numpy_dtype
    padding = key_range(dtype).dtype.type(key_range(dtype).min)
    windows = typeof(lay_windows(rules[0], 1))
    signature = (
        *(flat(x.type.numpy_dtype, readonly=True) for x in node.inputs),
        *(windows, windows, types.int64, typeof(padding)),
        flat(node.out.type.numpy_dtype),
    )
    for_many, for_one = (
        separately(getattr(module, name), *signature) for module in _algorithms(op)
    )

    @njit
    def kernel(inputs: tuple, shape: tuple, out: np.ndarray) -> None:
        rows = lay_windows(rules[0], shape[axis])
        cols = lay_windows(rules[1], shape[axis + 1])
        args = (*inputs, rows, cols, channels_of(shape, axis), padding, out)
        if rows.output_length == cols.output_length == 1:
            for_one(args)
        else:
            for_many(args)

    return kernel


def _funcify_max_pool(op: Pool, node: Apply) -> Callable:
    size_rule, axis = compile_rule(op.size_rule), op.axes[0]
    kernel = _funcify_kernel(op, node, "max_pool")

    @njit
    def max_pool(x: np.ndarray) -> np.ndarray:
        pooled = size_rule(size_of(x.shape, axis))
        out = np.empty(with_size(x.shape, axis, pooled), x.dtype)
        if out.size:
            step = piece_length(x, axis)
            for i in range(0, len(x), step):
                kernel((piece(x, i, step),), x.shape, piece(out, i, step))
        return out

    return max_pool


@register_funcify_and_cache_key(Pool)
def numba_funcify_Pool(op: Pool, node: Apply, **kwargs: Any) -> tuple:
    key = cache_key(op, node, sys.modules[__name__])
    if op.mode == "max":
        return _funcify_max_pool(op, node), key

    size_rule, sampling_rule = map(compile_rule, (op.size_rule, op.sampling_rule))
    average, axis = sums.funcify_linear_map(node, sums.resample, True), op.axes[0]

    @njit
    def average_pool(x: np.ndarray) -> Any:
        size = size_of(x.shape, axis)
        pooled = size_rule(size)
        return average(x, sampling_rule(size, pooled), pooled)

    return average_pool, key


@register_funcify_and_cache_key(MaxPoolGrad)
@register_funcify_and_cache_key(MaxPoolPushforward)
def numba_funcify_MaxPoolDerivative(
    op: MaxPoolGrad | MaxPoolPushforward, node: Apply, **kwargs: Any
) -> tuple:
    size_rule, axis, backward = compile_rule(op.size_rule), op.axes[0], op.transpose
    kernel = _funcify_kernel(op, node, "pullback" if backward else "pushforward")

    @njit
    def max_pool_derivative(x: np.ndarray, values: np.ndarray) -> np.ndarray:
        pooled = with_size(x.shape, axis, size_rule(size_of(x.shape, axis)))
        check_shape(values.shape, pooled if backward else x.shape)
        out = np.empty(x.shape if backward else pooled, values.dtype)
        if out.size:
            step = min(piece_length(x, axis), piece_length(values, axis))
            for i in range(0, len(x), step):
                inputs = piece(x, i, step), piece(values, i, step)
                kernel(inputs, x.shape, piece(out, i, step))
        return out

    return max_pool_derivative, cache_key(op, node, sys.modules[__name__])


@register_funcify_and_cache_key(AveragePoolGrad)
def numba_funcify_AveragePoolGrad(
    op: AveragePoolGrad, node: Apply, **kwargs: Any
) -> tuple:
    size_rule, sampling_rule = map(compile_rule, (op.size_rule, op.sampling_rule))
    spread, axis = sums.funcify_linear_map(node, sums.resample, False), op.axes[0]

    @njit
    def average_pool_grad(g: np.ndarray, height: np.ndarray, width: np.ndarray) -> Any:
        size = (np.int64(height.item()), np.int64(width.item()))
        pooled = size_rule(size)
        check_shape(g.shape, with_size(g.shape, axis, pooled))
        rows, cols = sampling_rule(size, pooled)
        return spread(g, (transpose(rows), transpose(cols)), size)

    return average_pool_grad, cache_key(op, node, sys.modules[__name__])
