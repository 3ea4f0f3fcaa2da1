"""Pooling, one plane at a time.

Rows of an image are too short for vector loops, so a plane is copied to a padded, flat
canvas with its rows grouped by their phase within the stride. Each offset in the window
is then a fixed offset in the canvas, and a pass is one long, contiguous loop. It also
computes positions that are no window, between strides and rows, which are not copied out.
"""

from typing import Any, NamedTuple

import numpy as np

from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key
from pytensor.link.numba.dispatch.spatial import (
    CACHE_VERSION,
    funcify_output_size,
    jitable,
    njit,
)
from pytensor.tensor.pool import (
    Pool,
    PoolDerivative,
    lowest,
    place_windows,
    pooled_length,
)
from pytensor.tensor.spatial import check_shape


jitable(place_windows)
jitable(pooled_length)

# Passes run over a multiple of this, which spares their vector loops a scalar tail
BLOCK = 64


class Placement(NamedTuple):
    """Where the first ``width`` pixels of each row lie in a canvas. -1 is nowhere."""

    starts: np.ndarray
    step: int
    width: int


class Plan(NamedTuple):
    """A pass combines, at each of its ``positions``, the elements at some offsets."""

    down: np.ndarray
    across: np.ndarray
    positions: int
    extent: int
    source: Placement
    target: Placement


@jitable
def _plan(size: tuple, pooled: tuple, parameters: tuple) -> Plan:
    rows = place_windows(size[0], pooled[0], *parameters[0][:3])
    cols = place_windows(size[1], pooled[1], *parameters[1][:3])
    pitch = (cols.m - 1) * cols.stride + cols.size
    depth = rows.m + (rows.size - 1) // rows.stride

    def start(row: int) -> int:
        block, phase = divmod(row, rows.stride)
        return (
            (phase * depth + block) * pitch
            if phase < rows.size and block < depth
            else -1
        )

    down, across = np.empty(rows.size, np.int64), np.empty(cols.size, np.int64)
    source, target = np.empty(rows.n, np.int64), np.empty(rows.m, np.int64)
    for i in range(max(rows.size, cols.size, rows.n, rows.m)):
        if i < rows.size:
            down[i] = start(i)
        if i < cols.size:
            across[i] = i
        if i < rows.n:
            row = start(i + rows.before)
            source[i] = row + cols.before if row >= 0 else -1
        if i < rows.m:
            target[i] = i * pitch
    return Plan(
        down,
        across,
        -(-rows.m * pitch // BLOCK) * BLOCK,
        min(rows.size, rows.stride) * depth * pitch + cols.size + BLOCK,
        Placement(source, 1, max(min(cols.n, pitch - cols.before), 0)),
        Placement(target, cols.stride, cols.m),
    )


@jitable
def _load(plane: np.ndarray, place: Placement, canvas: np.ndarray) -> None:
    for row in range(len(plane)):
        start = place.starts[row]
        for i in range(place.width if start >= 0 else 0):
            canvas[np.uint64(start + i * place.step)] = plane[row, i]


@jitable
def _store(canvas: np.ndarray, place: Placement, plane: np.ndarray) -> None:
    for row in range(len(plane)):
        start = place.starts[row]
        width = place.width if start >= 0 else 0
        for i in range(width):
            plane[row, i] = canvas[np.uint64(start + i * place.step)]
        for i in range(width, plane.shape[1]):
            plane[row, np.uint64(i)] = 0


@jitable
def _larger(a: Any, b: Any) -> Any:
    return a if a > b else b


@jitable
def _max(
    x: np.ndarray, offsets: np.ndarray, count: int, nan: Any, top: np.ndarray
) -> None:
    last = len(offsets) - 1
    # Five taps to a sweep, since the sweeps cost more than the repeats of a last tap
    for tap in range(0, last + 1, 5):
        xa = x[offsets[tap] :]
        xb = x[offsets[min(tap + 1, last)] :]
        xc = x[offsets[min(tap + 2, last)] :]
        xd = x[offsets[min(tap + 3, last)] :]
        xe = x[offsets[min(tap + 4, last)] :]
        for i in range(count):
            a, b, c, d, e = xa[i], xb[i], xc[i], xd[i], xe[i]
            f = top[i] if tap else e
            best = _larger(_larger(_larger(a, b), _larger(c, d)), _larger(e, f))
            # One test for NaN is cheaper than propagating it through each comparison
            unordered = (
                ((a != a) | (b != b)) | ((c != c) | (d != d)) | ((e != e) | (f != f))
            )
            top[i] = nan if unordered else best


@jitable
def _sum_ties(
    x: np.ndarray,
    offsets: np.ndarray,
    count: int,
    top: np.ndarray,
    values: np.ndarray,
    total: np.ndarray,
    transpose: bool,
) -> None:
    """Sum ``values`` over each window's ties, or add each window's value to its ties."""
    for i in range(len(total) if transpose else count):
        total[i] = 0
    for offset in offsets:
        pixels = x[offset:]
        source = values[0 if transpose else offset :]
        target = total[offset if transpose else 0 :]
        for i in range(count):
            pixel, value = pixels[i], source[i]
            tied = (pixel == top[i]) | (pixel != pixel)
            # Skipping the addition would make this a masked store, slow on AMD
            target[i] += value if tied else np.float32(0)


@jitable
def _share(values: np.ndarray, ties: np.ndarray, count: int) -> None:
    for i in range(count):
        values[i] /= max(ties[i], np.float32(1))


@jitable
def _full(length: int, value: Any, dtype: Any) -> np.ndarray:
    array = np.empty(length, dtype)
    for i in range(length):
        array[i] = value
    return array


def _special_values(dtype: np.dtype) -> tuple[Any, Any]:
    """The padding, and NaN or a stand-in of the same type."""
    return lowest(dtype), dtype.type(np.nan if dtype.kind == "f" else 0)


@register_funcify_default_op_cache_key(Pool)
def numba_funcify_Pool(op: Pool, node: Apply, **kwargs: Any) -> tuple:
    output_size, parameters = funcify_output_size(op), op.parameters
    fill, nan = _special_values(node.inputs[0].type.numpy_dtype)

    @njit
    def pool(x: np.ndarray) -> np.ndarray:
        size = output_size(x.shape[-2:])
        out = np.empty(x.shape[:-2] + size, x.dtype)
        down, across, count, extent, source, target = _plan(
            x.shape[-2:], size, parameters
        )
        canvas = _full(extent, fill, x.dtype)
        row_top, top = np.zeros(extent, x.dtype), np.zeros(count, x.dtype)
        for index in np.ndindex(x.shape[:-2]):
            _load(x[index], source, canvas)
            _max(canvas, down, count, nan, row_top)
            _max(row_top, across, count, nan, top)
            _store(top, target, out[index])
        return out

    return pool, CACHE_VERSION


@register_funcify_default_op_cache_key(PoolDerivative)
def numba_funcify_PoolDerivative(
    op: PoolDerivative, node: Apply, **kwargs: Any
) -> tuple:
    output_size, parameters = funcify_output_size(op), op.parameters
    fill, nan = _special_values(node.inputs[0].type.numpy_dtype)
    transpose = op.transpose
    # Ties are counted in floats, and float32 counts exactly only so far
    exact = op.ws[0] * op.ws[1] <= 2**24
    wide = np.dtype(node.outputs[0].type.dtype if exact else "float64").type

    @njit
    def pool_derivative(x: np.ndarray, values: np.ndarray) -> np.ndarray:
        pooled = x.shape[:-2] + output_size(x.shape[-2:])
        check_shape(values.shape, pooled if transpose else x.shape)
        out = np.empty(x.shape if transpose else pooled, values.dtype)
        down, across, count, extent, source, target = _plan(
            x.shape[-2:], pooled[-2:], parameters
        )
        canvas = _full(extent, fill, x.dtype)
        row_top, top = np.zeros(extent, x.dtype), np.zeros(count, x.dtype)
        real, given = np.zeros(extent, wide), np.zeros(extent, wide)
        by_row, ties = np.zeros(count + len(across), wide), np.zeros(count, wide)
        result = np.zeros(extent, wide)
        for start in source.starts:
            for i in range(source.width if start >= 0 else 0):
                real[np.uint64(start + i)] = 1

        for index in np.ndindex(x.shape[:-2]):
            _load(x[index], source, canvas)
            _max(canvas, down, count, nan, row_top)
            _max(row_top, across, count, nan, top)
            _sum_ties(canvas, down, count, row_top, real, by_row, False)
            _sum_ties(row_top, across, count, top, by_row, ties, False)
            if transpose:
                _load(values[index], target, given)
                _share(given, ties, count)
                _sum_ties(row_top, across, count, top, given, by_row, True)
                _sum_ties(canvas, down, count, row_top, by_row, result, True)
                _store(result, source, out[index])
            else:
                _load(values[index], source, given)
                _sum_ties(canvas, down, count, row_top, given, by_row, False)
                _sum_ties(row_top, across, count, top, by_row, result, False)
                _share(result, ties, count)
                _store(result, target, out[index])
        return out

    return pool_derivative, CACHE_VERSION
