"""Applying a `Sampling` to the height and one to the width, a row at a time.

Mixing whole rows is a contiguous loop, and mixing along a row gathers, which costs more.
So an enlarged image has its width resampled first. Lines are held in float64.
"""

from collections.abc import Callable
from functools import cache
from math import gcd
from typing import Any, NamedTuple

import numpy as np
from numba import typeof, types

from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch.spatial import (
    at,
    channels_of,
    fill,
    full,
    jitable,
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


# With up to this many taps and channels, a row is resampled through a table of elements
TABLE_TAPS = 4
TABLE_CHANNELS = 7
# Longer rows are resampled in tiles of this many outputs, which keeps the tables short
TILE = 2**16
# The columns of `Taps.spans`
FIRST, COUNT, START, PADDED = 0, 1, 2, 3


class Taps(NamedTuple):
    """Output ``i`` weighs ``spans[i, COUNT]`` pixels from ``spans[i, FIRST]`` on.

    Its weights are ``step`` apart from ``weights[spans[i, START]]`` on. Equal weights are
    stored once, so a table is never much longer than its axis. An output that is
    ``PADDED`` has zeros in its mean too. ``most`` is the greatest count, with two more for
    the zeros.
    """

    skipped: int
    pixels: int
    most: int
    step: int
    spans: np.ndarray
    weights: np.ndarray


@jitable
def _repetition(sampling: Sampling) -> tuple[int, int, int]:
    """After how many outputs the weights repeat, and how many pixels further on.

    The third number is how many outputs at each end may differ. Only a triangle's weights
    are slow enough to work out for this to matter.
    """
    band = matrix_band(sampling)
    common = gcd(band.row_step, band.column_step)
    period = band.column_step // common
    if not sampling.triangular or period >= band.rows:
        return band.rows, 0, 0
    periods = min(most_taps(band) + most_taps(sampling.band) + 1, band.rows)
    return period, band.row_step // common, periods * period


@jitable
def _taps(sampling: Sampling, start: int, stop: int) -> Taps:
    """The taps of some outputs. Unless that is all, pixels count from the first they use."""
    band, transposed = matrix_band(sampling), sampling.transposed
    skipped, pixels = 0, band.columns
    if stop - start < band.rows:
        skipped = min(footprint(band, start)[0], band.columns - 1)
        first, count = footprint(band, stop - 1)
        pixels = min(max(first + count, skipped + 1), band.columns) - skipped

    room, most = most_taps(band), 0
    has_zeros = sampling.zeros_before + sampling.zeros_after > 0 and not transposed
    means = pixels if transposed else stop - start
    spans = np.empty((stop - start, 4), np.int64)
    weights = np.empty(len(spans) * room if sampling.triangular else means)
    period, advance, margin = _repetition(sampling)
    for i in range(len(spans)):
        if i >= period and margin + period <= start + i < band.rows - margin:
            for column in range(4):
                spans[i, column] = spans[i - period, column]
            spans[i, FIRST] += advance
            continue
        first, count = footprint(band, start + i)
        slot = first - skipped if transposed else i
        if sampling.triangular:
            slot = i * room
            for tap in range(count):
                weights[slot + tap] = weight(sampling, start + i, first + tap)
        padded = has_zeros and divisor(sampling, start + i) > count
        spans[i, FIRST], spans[i, COUNT] = first - skipped, count
        spans[i, START], spans[i, PADDED] = slot, padded
        most = max(most, count + 2 * padded)
    for i in range(0 if sampling.triangular else means):
        weights[i] = 1 / divisor(sampling, i + (skipped if transposed else start))
    step = 1 if sampling.triangular or transposed else 0
    return Taps(skipped, pixels, most, step, spans, weights)


@jitable
def _pair(taps: Taps, i: int, tap: int) -> tuple[int, int, float, float]:
    """Two pixels of an output, and their weights.

    A last, odd pixel is given twice at half its weight, since zero times infinity is NaN.
    """
    pixel = taps.spans[at(i), FIRST] + tap
    slot = taps.spans[at(i), START] + tap * taps.step
    u = taps.weights[at(slot)]
    if tap + 1 < taps.spans[at(i), COUNT]:
        return pixel, pixel + 1, u, taps.weights[at(slot + taps.step)]
    return pixel, pixel, u / 2, u / 2


@jitable
def _between(total: Any, a: Any, b: Any) -> Any:
    least, greatest = (a, b) if a < b else (b, a)
    return least if total < least else greatest if total > greatest else total


@jitable
def _mix_pair(
    source: np.ndarray,
    origin: int,
    pair: tuple,
    length: int,
    clamp: bool | None,
    target: np.ndarray,
    position: int,
) -> None:
    """Write a weighted sum of two runs of ``source`` to ``target``."""
    first, second = origin + pair[0] * length, origin + pair[1] * length
    for i in range(length):
        a, b = np.float64(source[at(first + i)]), np.float64(source[at(second + i)])
        total = pair[2] * a + pair[3] * b
        target[at(position + i)] = total if clamp is None else _between(total, a, b)


@jitable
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
    """Compute output ``i`` in float64, where each pixel is a run of ``length`` elements."""
    count, padded = taps.spans[at(i), COUNT], taps.spans[at(i), PADDED]
    if count == 0:
        fill(target, position, position + length, 0.0)
        return
    if count <= 2 and not padded:
        _mix_pair(source, origin, _pair(taps, i, 0), length, clamp, target, position)
        return
    for tap in range(0, count, 2):
        a, b, u, v = _pair(taps, i, tap)
        first, second = origin + a * length, origin + b * length
        for j in range(length):
            total = u * source[at(first + j)] + v * source[at(second + j)]
            target[at(position + j)] = (
                total + target[at(position + j)] if tap else total
            )
    if clamp is not None:
        for j in range(length):
            pixel = origin + taps.spans[at(i), FIRST] * length + j
            least = greatest = 0.0 if padded else np.float64(source[at(pixel)])
            for tap in range(count):
                value = np.float64(source[at(pixel + tap * length)])
                least, greatest = min(least, value), max(greatest, value)
            target[at(position + j)] = _between(
                target[at(position + j)], least, greatest
            )


@jitable
def _element_table(cols: Taps, channels: int, clamp: bool | None) -> tuple:
    """For each element of an output row: 2 or 4 elements of the line, and their weights.

    An output that has run out of taps reads the zero that follows the line. The table is
    empty where it does not pay, or the range of an output would take more than a pair.
    """
    suits = (
        cols.most <= (TABLE_TAPS if clamp is None else 2) and channels <= TABLE_CHANNELS
    )
    suits &= (cols.pixels + 1) * channels < 2**32
    taps = 2 if cols.most <= 2 else TABLE_TAPS
    length = len(cols.spans) * channels * taps if suits else 0
    elements, weights = np.empty(length, np.uint32), np.empty(length)
    i = channel = tap = 0
    for entry in range(0, length, 2):
        a, b, u, v = cols.pixels, cols.pixels, 0.0, 0.0
        if tap < cols.spans[i, COUNT]:
            a, b, u, v = _pair(cols, i, tap)
        elements[entry], weights[entry] = a * channels + channel, u
        elements[entry + 1], weights[entry + 1] = b * channels + channel, v
        tap, channel = (tap + 2, channel) if tap + 2 < taps else (0, channel + 1)
        channel, i = (channel, i) if channel < channels else (0, i + 1)
    return elements, weights


@jitable
def _gather(
    line: np.ndarray,
    elements: np.ndarray,
    weights: np.ndarray,
    length: int,
    clamp: bool | None,
    target: np.ndarray,
    position: int,
) -> None:
    if len(elements) == 2 * length:
        for i in range(length):
            a, b = line[elements[at(2 * i)]], line[elements[at(2 * i + 1)]]
            total = weights[at(2 * i)] * a + weights[at(2 * i + 1)] * b
            target[at(position + i)] = total if clamp is None else _between(total, a, b)
    else:
        for i in range(length):
            total = 0.0
            for tap in range(TABLE_TAPS):
                entry = at(TABLE_TAPS * i + tap)
                total += weights[entry] * line[elements[entry]]
            target[at(position + i)] = total


@jitable
def _square(
    x: np.ndarray, i: int, rows: tuple, cols: tuple, clamp: bool | None
) -> float:
    """The weighted sum of 2x2 elements. The pairs hold their offsets from ``i``."""
    (top, bottom, s, t), (left, right, u, v) = rows, cols
    a, b = np.float64(x[at(i + top + left)]), np.float64(x[at(i + top + right)])
    c, d = np.float64(x[at(i + bottom + left)]), np.float64(x[at(i + bottom + right)])
    above, below = u * a + v * b, u * c + v * d
    if clamp is None:
        return s * above + t * below  # type: ignore[no-any-return]
    above, below = _between(above, a, b), _between(below, c, d)
    return _between(s * above + t * below, above, below)  # type: ignore[no-any-return]


@jitable
def _halves(taps: Taps) -> bool:
    """Whether each output ``i`` weighs pixels ``2 * i`` and ``2 * i + 1``, and all alike."""
    for i in range(len(taps.spans)):
        if taps.spans[i, COUNT] != 2 or taps.spans[i, FIRST] != 2 * i:
            return False
        if _pair(taps, i, 0)[2:] != (taps.weights[0], taps.weights[0]):
            return False
    return True


@jitable
def _by_squares(
    x: np.ndarray,
    rows: Taps,
    cols: Taps,
    halves: bool,
    channels: int,
    clamp: bool | None,
    out: np.ndarray,
) -> None:
    """For outputs that weigh 2x2 pixels at most.

    The vector lanes are the channels or, where a single channel is halved, the outputs.
    """
    row_length, width = cols.pixels * channels, len(cols.spans) * channels
    position = -width
    for origin in range(0, len(x), rows.pixels * row_length):
        for i in range(len(rows.spans)):
            position += width
            if rows.spans[i, COUNT] == 0:
                fill(out, position, position + width, 0.0)
                continue
            a, b, u, v = _pair(rows, i, 0)
            down = origin + a * row_length, origin + b * row_length, u, v
            if halves:
                across = 0, 1, cols.weights[0], cols.weights[0]
                for j in range(width):
                    out[at(position + j)] = _square(x, 2 * j, down, across, clamp)
                continue
            for j in range(len(cols.spans)):
                place = position + j * channels
                if cols.spans[j, COUNT] == 0:
                    fill(out, place, place + channels, 0.0)
                    continue
                a, b, u, v = _pair(cols, j, 0)
                across = a * channels, b * channels, u, v
                for k in range(channels):
                    out[at(place + k)] = _square(x, k, down, across, clamp)


@jitable
def _width_first(
    x: np.ndarray,
    rows: Taps,
    cols: Taps,
    table: tuple,
    channels: int,
    clamp: bool | None,
    out: np.ndarray,
) -> None:
    """For outputs that weigh two rows at most. Each row is kept in the half of its parity."""
    elements, weights = table
    row_length, width = cols.pixels * channels, len(cols.spans) * channels
    line, halves = full(row_length + channels, 0.0), full(2 * width, 0.0)
    position = -width
    for origin in range(0, len(x), rows.pixels * row_length):
        done = 0  # The input rows before this one have been resampled, or skipped
        for i in range(len(rows.spans)):
            position += width
            if rows.spans[i, COUNT] == 0:
                fill(out, position, position + width, 0.0)
                continue
            a, b, u, v = _pair(rows, i, 0)
            for row in range(max(a, done), b + 1):
                start, half = origin + row * row_length, (row & 1) * width
                for j in range(row_length):
                    line[j] = x[at(start + j)]
                if len(elements):
                    _gather(line, elements, weights, width, clamp, halves, half)
                else:
                    for j in range(len(cols.spans)):
                        place = half + j * channels
                        _mix(line, 0, cols, j, channels, clamp, halves, place)
            done = b + 1
            _mix_pair(halves, 0, (a & 1, b & 1, u, v), width, clamp, out, position)


@jitable
def _height_first(
    x: np.ndarray,
    rows: Taps,
    cols: Taps,
    table: tuple,
    channels: int,
    clamp: bool | None,
    out: np.ndarray,
) -> None:
    elements, weights = table
    row_length, width = cols.pixels * channels, len(cols.spans) * channels
    line, pixel = full(row_length + channels, 0.0), full(channels, 0.0)
    position = 0
    for origin in range(0, len(x), rows.pixels * row_length):
        for i in range(len(rows.spans)):
            if rows.spans[i, COUNT] == 0:
                fill(out, position, position + width, 0.0)
            else:
                _mix(x, origin, rows, i, row_length, clamp, line, 0)
                if len(elements):
                    _gather(line, elements, weights, width, clamp, out, position)
                else:
                    for j in range(len(cols.spans)):
                        _mix(line, 0, cols, j, channels, clamp, pixel, 0)
                        for k in range(channels):
                            out[at(position + j * channels + k)] = pixel[k]
            position += width


@jitable
def _copy_runs(
    source: np.ndarray,
    start: int,
    step: int,
    target: np.ndarray,
    place: int,
    pitch: int,
    length: int,
) -> None:
    for run in range(len(source) // step):
        for i in range(length):
            target[at(place + run * pitch + i)] = source[at(start + run * step + i)]


def resample(
    x: np.ndarray, samplings: tuple, channels: int, clamp: bool | None, out: np.ndarray
) -> None:
    """``clamp`` is `True` to keep means within their pixels, or `None` to compile none."""
    rows = _taps(samplings[0], 0, matrix_band(samplings[0]).rows)
    band = matrix_band(samplings[1])
    row_length, width = band.columns * channels, band.rows * channels
    for start in range(0, band.rows, TILE):
        cols = _taps(samplings[1], start, min(start + TILE, band.rows))
        taken, made = cols.pixels * channels, len(cols.spans) * channels
        source, target = x, out
        if made < width:
            source = np.empty(len(x) // row_length * taken, x.dtype)
            target = np.empty(len(out) // width * made, out.dtype)
            _copy_runs(x, cols.skipped * channels, row_length, source, 0, taken, taken)

        table = _element_table(cols, channels, clamp)
        halves = channels == 1 and _halves(cols)
        if rows.most <= 2 and cols.most <= 2 and (halves or len(table[0]) == 0):
            _by_squares(source, rows, cols, halves, channels, clamp, target)
        elif rows.most <= 2 and len(rows.spans) > rows.pixels:
            _width_first(source, rows, cols, table, channels, clamp, target)
        else:
            _height_first(source, rows, cols, table, channels, clamp, target)
        if made < width:
            _copy_runs(target, 0, made, out, start * channels, width, made)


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
                    pixel = x[at(start + j)]
                    out[at(position + 2 * j)] = out[at(position + 2 * j + 1)] = pixel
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
    return _linear_map(call, axis, dtype, clamp)


@cache
def _linear_map(
    call: Callable, axis: int, dtype: np.dtype, clamp: bool | None
) -> Callable:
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
