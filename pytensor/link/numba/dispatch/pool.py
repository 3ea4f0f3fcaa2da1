import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.link.numba.dispatch.spatial import (
    cache_key,
    canvas,
    channels_of,
    compile_rule,
    disjoint,
    njit,
    piece,
    piece_length,
    size_of,
    sliding,
    sums,
    with_size,
)
from pytensor.link.numba.dispatch.spatial.keys import key_range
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


def _choose_kernels(op: BasePool, node: Apply) -> tuple[Any, Any, tuple]:
    """The module whose algorithm suits the window, the key of padding, and unrolling."""
    dtype = node.inputs[0].type.numpy_dtype
    limits = key_range(dtype)
    padding = limits.dtype.type(limits.min)
    small = all(size is not None and size <= canvas.MAX_WINDOW for size in op.ws)
    # On a canvas, padding would tie with an integer's lowest value
    if small and (dtype.kind == "f" or isinstance(op, Pool)):
        return canvas, padding, canvas.unrolled(op.ws, op.stride)
    apart = all(
        (size or np.inf) <= (stride or np.inf)
        for size, stride in zip(op.ws, op.stride, strict=True)
    )
    return disjoint if apart else sliding, padding, ()


def _funcify_max_pool(op: Pool, node: Apply) -> Callable:
    size_rule, rules, axis = compile_rule(op.size_rule), op.rules, op.axes[0]
    kernels, padding, unroll = _choose_kernels(op, node)
    kernel, one_window = kernels.max_pool, disjoint.max_pool

    @njit
    def max_pool(x: np.ndarray) -> np.ndarray:
        size, channels = size_of(x.shape, axis), channels_of(x.shape, axis)
        pooled = size_rule(size)
        out = np.empty(with_size(x.shape, axis, pooled), x.dtype)
        if out.size == 0:
            return out
        rows, cols = lay_windows(rules[0], size[0]), lay_windows(rules[1], size[1])
        step = piece_length(x, axis)
        for i in range(0, len(x), step):
            result = piece(out, i, step)
            args = (piece(x, i, step), rows, cols, channels, padding, unroll, result)
            if pooled == (1, 1):
                one_window(*args)
            else:
                kernel(*args)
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
    size_rule, rules, axis = compile_rule(op.size_rule), op.rules, op.axes[0]
    kernels, padding, unroll = _choose_kernels(op, node)
    kernel, one_window = kernels.derivative, disjoint.derivative
    backward = op.transpose

    @njit
    def max_pool_derivative(x: np.ndarray, values: np.ndarray) -> np.ndarray:
        size, channels = size_of(x.shape, axis), channels_of(x.shape, axis)
        pooled = size_rule(size)
        pooled_shape = with_size(x.shape, axis, pooled)
        check_shape(values.shape, pooled_shape if backward else x.shape)
        out = np.empty(x.shape if backward else pooled_shape, values.dtype)
        if out.size == 0:
            return out
        rows, cols = lay_windows(rules[0], size[0]), lay_windows(rules[1], size[1])
        step = min(piece_length(x, axis), piece_length(values, axis))
        for i in range(0, len(x), step):
            given = piece(values, i, step)
            arrays: tuple
            if backward:
                arrays = (piece(x, i, step), given, None)
            else:
                arrays = (piece(x, i, step), None, given)
            args = (*arrays, rows, cols, channels, padding, unroll, piece(out, i, step))
            if pooled == (1, 1):
                one_window(*args)
            else:
                kernel(*args)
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
