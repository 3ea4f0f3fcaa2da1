"""Applying a `Sampling` to the height and one to the width, a row at a time.

Mixing whole rows is a contiguous loop, and mixing along a row gathers, which costs more.
So the width is resampled on whichever side has fewer rows. Lines are held in float64.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import typeof, types

from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch.spatial import (
    at,
    channels_of,
    fill,
    jitable,
    leaf,
    njit,
    piece,
    piece_length,
    with_size,
)
from pytensor.link.numba.dispatch.spatial.linking import flat, separately
from pytensor.tensor.spatial.taps import (
    Band,
    Sampling,
    divisor,
    footprint,
    matrix_band,
    most_taps,
    weight,
)


# Up to this many taps and channels, a row is resampled by sweeps over tables of pairs
MAX_PAIRED_TAPS = 8
MAX_PAIRED_CHANNELS = 7


class Taps(NamedTuple):
    """Output ``i`` weighs ``counts[i]`` pixels from ``first[i]`` on.

    Its weights are ``step`` apart from ``weights[start[i]]`` on. Equal weights are stored
    once, so a table is never much longer than its axis. The outputs that are ``padded``
    have zeros in their mean too, and ``has_zeros`` is false if none can be.
    """

    pixels: int
    most: int
    first: np.ndarray
    counts: np.ndarray
    start: np.ndarray
    step: int
    weights: np.ndarray
    has_zeros: bool
    padded: np.ndarray


@jitable
def _taps(sampling: Sampling) -> Taps:
    band, means = matrix_band(sampling), sampling.band.rows
    room, most = most_taps(band), 0
    has_zeros = (
        sampling.zeros_before + sampling.zeros_after > 0 and not sampling.transposed
    )
    first, count = np.empty(band.rows, np.int64), np.empty(band.rows, np.int64)
    start, padded = np.empty(band.rows, np.int64), np.empty(band.rows, np.bool_)
    weights = np.empty(band.rows * room if sampling.triangular else means)
    for i in range(band.rows):
        first[i], count[i] = footprint(band, i)
        most = max(most, count[i])
        padded[i] = has_zeros and divisor(sampling, i) > count[i]
        if sampling.triangular:
            start[i] = i * room
            for tap in range(count[i]):
                weights[start[i] + tap] = weight(sampling, i, first[i] + tap)
        else:
            start[i] = first[i] if sampling.transposed else i
    for i in range(0 if sampling.triangular else means):
        weights[i] = 1 / divisor(sampling, i)
    step = 1 if sampling.triangular or sampling.transposed else 0
    return Taps(
        band.columns, most, first, count, start, step, weights, has_zeros, padded
    )


@leaf
def _pair(taps: Taps, i: int, tap: int) -> tuple[int, int, float, float]:
    """Two pixels of an output, and their weights.

    A last, odd pixel is given twice at half its weight, since zero times infinity is NaN.
    """
    pixel, slot = taps.first[at(i)] + tap, taps.start[at(i)] + tap * taps.step
    if tap + 1 < taps.counts[at(i)]:
        return (
            pixel,
            pixel + 1,
            taps.weights[at(slot)],
            taps.weights[at(slot + taps.step)],
        )
    return pixel, pixel, taps.weights[at(slot)] / 2, taps.weights[at(slot)] / 2


@leaf
def _between(total: float, a: float, b: float) -> float:
    least, greatest = (a, b) if a < b else (b, a)
    return least if total < least else greatest if total > greatest else total


@leaf
def _mix_pair(
    source: np.ndarray,
    origin: int,
    pair: tuple,
    length: int,
    add: bool,
    clamp: bool | None,
    target: np.ndarray,
    position: int,
) -> None:
    """Write a weighted sum of two runs of ``source`` to ``target``, or add it."""
    first, second = origin + pair[0] * length, origin + pair[1] * length
    for i in range(length):
        a, b = np.float64(source[at(first + i)]), np.float64(source[at(second + i)])
        total = pair[2] * a + pair[3] * b
        if add:
            total += target[at(position + i)]
        elif clamp is not None and clamp:
            total = _between(total, a, b)
        target[at(position + i)] = total


@leaf
def _mix(
    source: np.ndarray,
    origin: int,
    taps: Taps,
    i: int,
    length: int,
    clamp: bool | None,
    target: np.ndarray,
    position: int,
) -> None:
    """Compute output ``i``, where each pixel is a run of ``length`` elements."""
    count = taps.counts[at(i)]
    if count == 0:
        fill(target, position, position + length, 0.0)
    simple = count <= 2 and not taps.padded[at(i)]
    for tap in range(0, count, 2):
        pair = _pair(taps, i, tap)
        now = None if clamp is None else simple
        _mix_pair(source, origin, pair, length, tap > 0, now, target, position)
    if clamp is not None and count and not simple:
        for lane in range(length):
            pixel = origin + taps.first[at(i)] * length + lane
            least = greatest = 0.0 if taps.padded[at(i)] else float(source[at(pixel)])
            for tap in range(count):
                value = np.float64(source[at(pixel + tap * length)])
                least, greatest = min(least, value), max(greatest, value)
            total = target[at(position + lane)]
            target[at(position + lane)] = _between(total, least, greatest)


@jitable
def _pair_tables(cols: Taps, channels: int, sweeps: int) -> tuple:
    """For each sweep and element of a row: two elements of the line, and their weights.

    An output that has run out of taps reads the zero that follows the line.
    """
    shape = (sweeps, len(cols.first) * channels, 2)
    elements, weights = np.empty(shape, np.uint64), np.empty(shape)
    for sweep in range(sweeps):
        for i in range(len(cols.first)):
            pair = (cols.pixels, cols.pixels, 0.0, 0.0)
            if 2 * sweep < cols.counts[i]:
                pair = _pair(cols, i, 2 * sweep)
            for channel in range(channels):
                element = i * channels + channel
                elements[sweep, element, 0] = pair[0] * channels + channel
                elements[sweep, element, 1] = pair[1] * channels + channel
                weights[sweep, element, 0] = pair[2]
                weights[sweep, element, 1] = pair[3]
    return elements, weights


@leaf
def _along_row(
    line: np.ndarray,
    cols: Taps,
    tables: tuple,
    channels: int,
    clamp: bool | None,
    target: np.ndarray,
    position: int,
) -> None:
    elements, weights = tables
    for i in range(0 if len(elements) else len(cols.first)):
        _mix(line, 0, cols, i, channels, clamp, target, position + i * channels)
    for sweep in range(len(elements)):
        for i in range(elements.shape[1]):
            a, b = line[elements[sweep, i, 0]], line[elements[sweep, i, 1]]
            total = weights[sweep, i, 0] * a + weights[sweep, i, 1] * b
            if sweep:
                total += target[at(position + i)]
            target[at(position + i)] = total if clamp is None else _between(total, a, b)


def resample(
    x: np.ndarray,
    samplings: tuple,
    channels: int,
    clamp: bool | None,
    out: np.ndarray,
) -> None:
    """``clamp`` is `True` to keep means within their pixels, or `None` to compile none."""
    rows, cols = _taps(samplings[0]), _taps(samplings[1])
    height, width = len(rows.first), len(cols.first) * channels
    row_length = cols.pixels * channels
    # A pair of taps can be clamped as it is summed, unless zeros count in the mean too
    most_paired = MAX_PAIRED_TAPS if clamp is None else 0 if cols.has_zeros else 2
    paired = cols.most <= most_paired and channels <= MAX_PAIRED_CHANNELS
    tables = _pair_tables(cols, channels, (cols.most + 1) // 2 if paired else 0)
    width_first = height > rows.pixels and rows.most <= 2 and not rows.has_zeros

    line, lines = np.zeros(row_length + channels), np.zeros(2 * width)
    copy = (0, 0, 0.5, 0.5)
    position = 0
    for origin in range(0, len(x), rows.pixels * row_length):
        done = 0  # The input rows before this one have been resampled, or skipped
        for i in range(height):
            if rows.counts[i] == 0:
                fill(out, position, position + width, 0.0)
            elif width_first:
                # The last two resampled rows are kept, each in the half of its parity
                a, b, u, v = _pair(rows, i, 0)
                for row in range(max(a, done), b + 1):
                    start = origin + row * row_length
                    _mix_pair(x, start, copy, row_length, False, clamp, line, 0)
                    _along_row(
                        line, cols, tables, channels, clamp, lines, row % 2 * width
                    )
                done, pair = b + 1, (a % 2, b % 2, u, v)
                _mix_pair(lines, 0, pair, width, False, clamp, out, position)
            else:
                _mix(x, origin, rows, i, row_length, clamp, line, 0)
                _along_row(line, cols, tables, channels, clamp, lines, 0)
                _mix_pair(lines, 0, copy, width, False, clamp, out, position)
            position += width


@jitable
def _pixels(sampling: Sampling) -> np.ndarray:
    pixels = np.empty(sampling.band.rows, np.uint32)
    for i in range(len(pixels)):
        pixels[i] = footprint(sampling.band, i)[0]
    return pixels


def select(
    x: np.ndarray, samplings: tuple, channels: int, clamp: None, out: np.ndarray
) -> None:
    """Copy each output's only pixel."""
    rows, cols, band = _pixels(samplings[0]), _pixels(samplings[1]), samplings[1].band
    row_length, width = band.columns * channels, band.rows * channels
    doubles = channels == 1 and band.column_step == 2 * band.row_step
    position = 0
    for origin in range(0, len(x), samplings[0].band.columns * row_length):
        for i in range(len(rows)):
            start = origin + rows[i] * row_length
            if doubles:
                for j in range(row_length):
                    out[at(position + 2 * j)] = out[at(position + 2 * j + 1)] = x[
                        at(start + j)
                    ]
            elif i and rows[i] == rows[i - 1]:
                for j in range(position, position + width):
                    out[at(j)] = out[at(j - width)]
            elif channels == 1:
                for j in range(width):
                    out[at(position + j)] = x[at(start + cols[j])]
            else:
                for j in range(len(cols)):
                    source, target = start + cols[j] * channels, position + j * channels
                    for channel in range(channels):
                        out[at(target + channel)] = x[at(source + channel)]
            position += width


def funcify_linear_map(node: Apply, kernel: Callable, is_mean: bool) -> Callable:
    """A function of the node's first input, its samplings and the output's size."""
    axis, dtype = node.op.axes[0], node.out.type.numpy_dtype
    # The errors of float64 vanish when it is rounded to a narrower dtype
    clamp = True if is_mean and dtype == "float64" else None
    sampling = typeof(Sampling(Band(*[0] * 6), False, 0, 0, False))
    call = separately(
        kernel,
        flat(node.inputs[0].type.numpy_dtype, readonly=True),
        *(types.UniTuple(sampling, 2), types.int64, typeof(clamp), flat(dtype)),
    )

    @njit
    def linear_map(x: np.ndarray, samplings: tuple, size: tuple) -> Any:
        out = np.empty(with_size(x.shape, axis, size), dtype)
        if out.size:
            step, channels = piece_length(x, axis), channels_of(x.shape, axis)
            for i in range(0, len(x), step):
                call(
                    (piece(x, i, step), samplings, channels, clamp, piece(out, i, step))
                )
        return out

    return linear_map
