"""Max pooling with large windows that overlap, at a cost that is the same for any size.

This is van Herk's algorithm. Cut an axis into blocks as long as a window, and merge the
pixels cumulatively from each end of each block. Any window is then the tail of one block
and the head of the next. As in the plain kernels, what is merged is a greatest key and a
sum over its ties, and a pixel finds its gradient by merging the windows that hold it.
"""

from typing import Any

import numpy as np

from pytensor.link.numba.dispatch.spatial import at, fill, jitable, leaf
from pytensor.link.numba.dispatch.spatial.keys import from_key, to_key
from pytensor.tensor.spatial.windows import Windows, pixel_range, window_range


@leaf
def _merge(group: tuple, i: int, other: tuple, j: int, out: tuple, k: int) -> None:
    """Each tuple holds an array of keys, and perhaps one of sums."""
    key, other_key = group[0][at(i)], other[0][at(j)]
    out[0][at(k)] = max(key, other_key)
    if len(group) > 1:
        total, other_total = group[-1][at(i)], other[-1][at(j)]
        total = total if key >= other_key else 0.0
        out[-1][at(k)] = total + (other_total if other_key >= key else 0.0)


@jitable
def _empty_groups(like: tuple, length: int, padding: Any) -> tuple:
    keys = np.empty(length, type(padding))
    fill(keys, 0, length, padding)
    if len(like) > 1:
        return keys, np.zeros(length)
    return (keys,)


@jitable
def _parts(windows: Windows, backward: bool) -> tuple[np.ndarray, int, int]:
    """For each result, the tail and the head that make it up; the block; the length.

    An index one past the end stands for no tail, or no head.
    """
    length, results, block = windows.input_length, windows.output_length, windows.size
    if backward:
        length, results, block = results, length, -(-block // windows.stride)
    parts = np.empty((results, 2), np.int64)
    for i in range(results):
        start, stop = window_range(windows, i) if backward else pixel_range(windows, i)
        has_tail = start < stop and start % block != 0
        has_head = start < stop and not (
            has_tail and start // block == (stop - 1) // block
        )
        parts[i, 0] = start if has_tail else length
        parts[i, 1] = stop - 1 if has_head else length
    return parts, block, length


@jitable
def _slide(group: tuple, plan: tuple, lanes: int, padding: Any) -> tuple:
    """Merge along the middle axis of a group of shape ``(lines, length, lanes)``."""
    parts, block, length = plan
    end = length * lanes
    lines = len(group[0]) // end
    heads = _empty_groups(group, end + lanes, padding)
    tails = _empty_groups(group, end + lanes, padding)
    out, k = _empty_groups(group, lines * len(parts) * lanes, padding), 0
    for line in range(0, lines * end, end):
        for start in range(0, end, block * lanes):
            stop = min(start + block * lanes, end)
            for i in range(lanes):
                _merge(group, line + start + i, heads, end, heads, start + i)
                _merge(group, line + stop - 1 - i, tails, end, tails, stop - 1 - i)
            for i in range(start + lanes, stop):
                _merge(group, line + i, heads, i - lanes, heads, i)
            for i in range(stop - lanes - 1, start - 1, -1):
                _merge(group, line + i, tails, i + lanes, tails, i)
        for result in range(len(parts)):
            tail, head = parts[result, 0] * lanes, parts[result, 1] * lanes
            for i in range(lanes):
                _merge(tails, tail + i, heads, head + i, out, k + i)
            k += lanes
    return out


@leaf
def _passes(rows: Windows, cols: Windows, channels: int) -> tuple:
    """Each axis with its lanes. The one that shrinks more goes first."""
    if rows.output_length * cols.input_length <= cols.output_length * rows.input_length:
        return rows, cols.input_length * channels, cols, channels
    return cols, channels, rows, cols.output_length * channels


@jitable
def _keys(x: np.ndarray, merge_zeros: bool, padding: Any) -> np.ndarray:
    keys = np.empty(len(x), type(padding))
    for i in range(len(x)):
        keys[i] = to_key(x[i], merge_zeros)
    return keys


@jitable
def _spread(
    keys: np.ndarray, windows: tuple, plan: tuple, lanes: int, padding: Any
) -> np.ndarray:
    """Give each pixel the shares of the windows for whose maximum it ties."""
    best, shares = windows
    inverted = np.empty(len(best), best.dtype)
    for i in range(len(best)):
        inverted[i] = ~best[i]
    least, totals = _slide((inverted, shares), plan, lanes, padding)
    for i in range(len(keys)):
        totals[i] = totals[i] if keys[i] == ~least[i] else 0.0
    return totals  # type: ignore[no-any-return]


@jitable
def max_pool(
    x: np.ndarray,
    rows: Windows,
    cols: Windows,
    channels: int,
    padding: Any,
    unroll: tuple,
    out: np.ndarray,
) -> None:
    first, first_lanes, second, second_lanes = _passes(rows, cols, channels)
    first_plan, second_plan = _parts(first, False), _parts(second, False)
    area = rows.input_length * cols.input_length * channels
    for image in range(len(x) // area):
        keys = _keys(x[image * area : (image + 1) * area], False, padding)
        lines = _slide((keys,), first_plan, first_lanes, padding)
        best = _slide(lines, second_plan, second_lanes, padding)[0]
        for i in range(len(best)):
            out[at(image * len(best) + i)] = from_key(best[i], out)


@jitable
def derivative(
    x: np.ndarray,
    cotangent: np.ndarray | None,
    tangent: np.ndarray | None,
    rows: Windows,
    cols: Windows,
    channels: int,
    padding: Any,
    unroll: tuple,
    out: np.ndarray,
) -> None:
    """The pullback of a cotangent or the pushforward of a tangent, whichever is given."""
    first, first_lanes, second, second_lanes = _passes(rows, cols, channels)
    first_plan, second_plan = _parts(first, False), _parts(second, False)
    first_back, second_back = _parts(first, True), _parts(second, True)
    area = rows.input_length * cols.input_length * channels
    values = np.empty(area)
    for image in range(len(x) // area):
        keys = _keys(x[image * area : (image + 1) * area], True, padding)
        fill(values, 0, area, 1.0)
        lines = _slide((keys, values), first_plan, first_lanes, padding)
        best, counts = _slide(lines, second_plan, second_lanes, padding)
        window = image * len(best)

        if tangent is not None:
            for i in range(area):
                values[i] = tangent[at(image * area + i)]
            lines = _slide((keys, values), first_plan, first_lanes, padding)
            totals = _slide(lines, second_plan, second_lanes, padding)[1]
            for i in range(len(best)):
                out[at(window + i)] = totals[i] / max(counts[i], 1.0)

        if cotangent is not None:
            shares = counts
            for i in range(len(best)):
                shares[i] = cotangent[at(window + i)] / max(counts[i], 1.0)
            shares = _spread(
                lines[0], (best, shares), second_back, second_lanes, padding
            )
            shares = _spread(keys, (lines[0], shares), first_back, first_lanes, padding)
            for i in range(area):
                out[at(image * area + i)] = shares[i]
