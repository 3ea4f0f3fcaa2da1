"""Resizing, one output row at a time: mix the input rows, then sample that line."""

from typing import Any

import numpy as np

from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch.basic import (
    default_hash_key_from_props,
    register_funcify_and_cache_key,
    register_funcify_default_op_cache_key,
)
from pytensor.link.numba.dispatch.spatial import (
    CACHE_VERSION,
    as_size,
    checked_size,
    funcify_output_size,
    jitable,
    njit,
)
from pytensor.tensor.resample import (
    Sampling,
    footprint,
    mul_divmod,
    sampling,
    scaled_length,
    tap_weight,
)
from pytensor.tensor.resize import BaseResize, Resize, ResizeGrad
from pytensor.tensor.spatial import check_shape


for function in (footprint, mul_divmod, sampling, scaled_length, tap_weight):
    jitable(function)


@jitable
def _table(axis: Sampling, transpose: bool) -> tuple[np.ndarray, np.ndarray]:
    """Indices and weights of shape ``(outputs, taps)``, for an even number of taps.

    A spare tap points one past the last pixel, so that it meets no NaN.
    """
    outputs, pixels = (axis.n, axis.m) if transpose else (axis.m, axis.n)
    used = np.zeros(outputs, np.int64)
    taps = 2
    for i in range(axis.m):
        first, count, _ = footprint(axis, i)
        for j in range(first, first + count):
            used[j if transpose else i] += 1
            taps = max(taps, used[j if transpose else i])
    taps += taps % 2

    index, weight = np.empty((outputs, taps), np.uint32), np.empty((outputs, taps))
    for row in range(outputs):
        for tap in range(used[row], taps):
            index[row, tap], weight[row, tap] = pixels, 0
        used[row] = 0
    for i in range(axis.m):
        first, count, distance = footprint(axis, i)
        total = 0.0
        for tap in range(count):
            total += tap_weight(axis, distance, tap)
        for tap in range(count):
            row, pixel = (first + tap, i) if transpose else (i, first + tap)
            index[row, used[row]] = pixel
            weight[row, used[row]] = tap_weight(axis, distance, tap) / total
            used[row] += 1
    return index, weight


@jitable
def _multiply(x: np.ndarray, rows: tuple, cols: tuple, out: np.ndarray) -> None:
    (row_index, row_weight), (index, weight) = rows, cols
    height, width = x.shape[-2:]
    line = np.zeros(width + 1)
    for batch in np.ndindex(x.shape[:-2]):
        plane, result = x[batch], out[batch]
        for i in range(len(row_index)):
            for j in range(width):
                line[j] = 0
            # Two rows at a time, so that memory delivers both at once
            for tap in range(0, row_index.shape[1], 2):
                a, b = row_index[i, tap], row_index[i, tap + 1]
                u, v = row_weight[i, tap], row_weight[i, tap + 1]
                if b < height:
                    for j in range(width):
                        line[j] += u * plane[a, j] + v * plane[b, j]
                elif a < height:
                    for j in range(width):
                        line[j] += u * plane[a, j]
            # Nearly always two taps, and a loop over them would halve the speed
            if index.shape[1] == 2:
                for j in range(len(index)):
                    result[i, j] = (
                        weight[j, 0] * line[index[j, 0]]
                        + weight[j, 1] * line[index[j, 1]]
                    )
            else:
                for j in range(len(index)):
                    total = 0.0
                    for tap in range(index.shape[1]):
                        total += weight[j, tap] * line[index[j, tap]]
                    result[i, j] = total


@jitable
def _nearest(
    x: np.ndarray, rows: tuple, cols: tuple, doubles: bool, out: np.ndarray
) -> None:
    row_index, index = rows[0], cols[0]
    for batch in np.ndindex(x.shape[:-2]):
        plane, result = x[batch], out[batch]
        for i in range(len(row_index)):
            row = row_index[i, 0]
            if doubles:
                for j in range(plane.shape[1]):
                    result[i, 2 * j] = result[i, 2 * j + 1] = plane[row, j]
            elif i and row == row_index[i - 1, 0]:
                for j in range(len(index)):
                    result[i, j] = result[i - 1, j]
            else:
                for j in range(len(index)):
                    result[i, j] = plane[row, index[j, 0]]


def _funcify_samplings(op: BaseResize) -> Any:
    """`BaseResize.samplings`."""
    linear, antialias, subject = op.mode == "linear", op.antialias, op.subject
    if op.scale_factor is None:

        @njit
        def samplings(size: tuple, target: tuple) -> tuple[Sampling, Sampling]:
            height, width = checked_size(subject, size, target)
            return (
                sampling(size[0], height, height, size[0], linear, antialias),
                sampling(size[1], width, width, size[1], linear, antialias),
            )

    else:
        output_size = funcify_output_size(op)
        (row_p, row_q), (col_p, col_q) = op.parameters

        @njit
        def samplings(size: tuple, target: tuple) -> tuple[Sampling, Sampling]:
            height, width = output_size(size)
            return (
                sampling(size[0], height, row_p, row_q, linear, antialias),
                sampling(size[1], width, col_p, col_q, linear, antialias),
            )

    return samplings


@register_funcify_and_cache_key(Resize)
def numba_funcify_Resize(op: Resize, node: Apply, **kwargs: Any) -> tuple:
    samplings = _funcify_samplings(op)
    dtype, linear = node.outputs[0].type.numpy_dtype, op.mode == "linear"

    @njit
    def resize(x: np.ndarray, *size: np.ndarray) -> np.ndarray:
        target = as_size(size[0], size[1]) if len(size) == 2 else (0, 0)
        rows, cols = samplings(x.shape[-2:], target)
        out = np.empty((*x.shape[:-2], rows.m, cols.m), dtype)
        if linear:
            _multiply(x, _table(rows, False), _table(cols, False), out)
        else:
            _nearest(
                x, _table(rows, False), _table(cols, False), cols.p == 2 * cols.q, out
            )
        return out

    # The output dtype of an integer input is floatX, which the default key leaves out
    return resize, default_hash_key_from_props(
        op, dtype=dtype.name, version=CACHE_VERSION
    )


@register_funcify_default_op_cache_key(ResizeGrad)
def numba_funcify_ResizeGrad(op: ResizeGrad, node: Apply, **kwargs: Any) -> tuple:
    samplings = _funcify_samplings(op)

    @njit
    def resize_grad(g: np.ndarray, height: np.ndarray, width: np.ndarray) -> np.ndarray:
        rows, cols = samplings(as_size(height, width), g.shape[-2:])
        check_shape(g.shape, (*g.shape[:-2], rows.m, cols.m))
        out = np.empty((*g.shape[:-2], rows.n, cols.n), g.dtype)
        _multiply(g, _table(rows, True), _table(cols, True), out)
        return out

    return resize_grad, CACHE_VERSION
