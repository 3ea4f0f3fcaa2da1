import sys
from typing import Any

import numpy as np

from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.link.numba.dispatch.spatial import (
    cache_key,
    compile_rule,
    jitable,
    njit,
    size_of,
    sums,
    with_size,
)
from pytensor.tensor.resize import Resize, ResizeGrad
from pytensor.tensor.spatial import scales
from pytensor.tensor.spatial.size import check_pair, check_shape
from pytensor.tensor.spatial.taps import transpose


for function in (
    check_pair,
    scales._sampling,
    scales.requested_size,
    scales.resize_samplings,
    scales.scaled_length,
    scales.scaled_size,
):
    jitable(function)


@register_funcify_and_cache_key(Resize)
def numba_funcify_Resize(op: Resize, node: Apply, **kwargs: Any) -> tuple:
    size_rule, sampling_rule = map(compile_rule, (op.size_rule, op.sampling_rule))
    linear, axis = op.mode == "linear", op.axes[0]
    kernel = sums.resample if linear else sums.select
    resample = sums.funcify_linear_map(node, kernel, linear)

    @njit
    def resize(x: np.ndarray, *given: np.ndarray) -> Any:
        size = size_of(x.shape, axis)
        if len(given) == 0:
            resized = size_rule(size)
        elif len(given) == 1:
            check_pair(len(given[0]))
            resized = size_rule((*size, np.int64(given[0][0]), np.int64(given[0][1])))
        else:
            height, width = np.int64(given[0].item()), np.int64(given[1].item())
            resized = size_rule((*size, height, width))
        return resample(x, sampling_rule(size, resized), resized)

    return resize, cache_key(op, node, sys.modules[__name__])


@register_funcify_and_cache_key(ResizeGrad)
def numba_funcify_ResizeGrad(op: ResizeGrad, node: Apply, **kwargs: Any) -> tuple:
    size_rule, sampling_rule = map(compile_rule, (op.size_rule, op.sampling_rule))
    spread, axis = sums.funcify_linear_map(node, sums.resample, False), op.axes[0]
    by_size = op.scale_factor is None

    @njit
    def resize_grad(g: np.ndarray, height: np.ndarray, width: np.ndarray) -> Any:
        size = (np.int64(height.item()), np.int64(width.item()))
        if by_size:
            resized = size_rule(size + size_of(g.shape, axis))
        else:
            resized = size_rule(size)
        check_shape(g.shape, with_size(g.shape, axis, resized))
        rows, cols = sampling_rule(size, resized)
        return spread(g, (transpose(rows), transpose(cols)), size)

    return resize_grad, cache_key(op, node, sys.modules[__name__])
