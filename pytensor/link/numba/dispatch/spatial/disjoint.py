"""Max pooling with large windows that do not overlap, straight from the image."""

from typing import Any

import numpy as np

from pytensor.link.numba.dispatch.spatial import at, fill, jitable
from pytensor.link.numba.dispatch.spatial.keys import from_key, is_tie, to_key
from pytensor.tensor.spatial.windows import Windows, pixel_range


@jitable
def _runs(rows: Windows, cols: Windows, channels: int, window: int) -> tuple:
    """A window as contiguous runs: the range of their starts, and their length."""
    row, j = divmod(window, cols.output_length)
    image, i = divmod(row, rows.output_length)
    (top, bottom), (left, right) = pixel_range(rows, i), pixel_range(cols, j)
    step = cols.input_length * channels
    start = (image * rows.input_length + top) * step + left * channels
    if right - left == cols.input_length or right == left:
        return start, start + 1, 1, (bottom - top) * (right - left) * channels
    return start, start + (bottom - top) * step, step, (right - left) * channels


# In each of these the vector lanes are the channels or, with one channel, the pixels


@jitable
def _greatest(
    x: np.ndarray,
    runs: tuple,
    padding: Any,
    best: np.ndarray,
    top: np.ndarray,
    pixel: int,
) -> None:
    """Write the maximum of each channel to a pixel of ``top``. ``best`` is scratch."""
    fill(best, 0, len(best), padding)
    for start in range(runs[0], runs[1], runs[2]):
        if len(best) == 1:
            greatest = best[0]
            for i in range(start, start + runs[3]):
                greatest = max(greatest, to_key(x[at(i)], False))
            best[0] = greatest
        else:
            for source in range(start, start + runs[3], len(best)):
                for i in range(len(best)):
                    best[i] = max(best[i], to_key(x[at(source + i)], False))
    for i in range(len(best)):
        top[at(pixel * len(best) + i)] = from_key(best[i], top)


@jitable
def _if_tied(pixel: Any, top: Any, value: Any) -> Any:
    return value if is_tie(pixel, top) else type(value)(0)


@jitable
def _sum_ties(
    x: np.ndarray,
    values: np.ndarray | None,
    runs: tuple,
    top: np.ndarray,
    total: np.ndarray,
) -> None:
    """Sum ``values`` over the ties, or count them."""
    fill(total, 0, len(total), 0)
    one = total.dtype.type(1)
    for start in range(runs[0], runs[1], runs[2]):
        if len(top) == 1:
            subtotal = total[0]
            for i in range(start, start + runs[3]):
                value = one if values is None else values[at(i)]
                subtotal += _if_tied(x[at(i)], top[0], value)
            total[0] = subtotal
        else:
            for pixel in range(start, start + runs[3], len(top)):
                for i in range(len(top)):
                    value = one if values is None else values[at(pixel + i)]
                    total[i] += _if_tied(x[at(pixel + i)], top[i], value)


@jitable
def _spread(
    x: np.ndarray, shares: np.ndarray, runs: tuple, top: np.ndarray, out: np.ndarray
) -> None:
    for start in range(runs[0], runs[1], runs[2]):
        if len(top) == 1:
            greatest, share = top[0], shares[0]
            for i in range(start, start + runs[3]):
                out[at(i)] = _if_tied(x[at(i)], greatest, share)
        else:
            for pixel in range(start, start + runs[3], len(top)):
                for i in range(len(top)):
                    out[at(pixel + i)] = _if_tied(x[at(pixel + i)], top[i], shares[i])


@jitable
def _tile(windows: Windows) -> bool:
    """Whether every pixel is in a window."""
    end = pixel_range(windows, windows.output_length - 1)[1]
    return windows.size >= windows.stride and end == windows.input_length


def max_pool(
    x: np.ndarray,
    rows: Windows,
    cols: Windows,
    channels: int,
    padding: Any,
    out: np.ndarray,
) -> None:
    best = np.empty(channels, type(padding))
    for window in range(len(out) // channels):
        _greatest(x, _runs(rows, cols, channels, window), padding, best, out, window)


def pushforward(
    x: np.ndarray,
    tangent: np.ndarray,
    rows: Windows,
    cols: Windows,
    channels: int,
    padding: Any,
    out: np.ndarray,
) -> None:
    best, top = np.empty(channels, type(padding)), np.empty(channels, x.dtype)
    counts, totals = np.empty(channels, np.int64), np.empty(channels, np.float64)
    for window in range(len(out) // channels):
        runs = _runs(rows, cols, channels, window)
        _greatest(x, runs, padding, best, top, 0)
        _sum_ties(x, None, runs, top, counts)
        _sum_ties(x, tangent, runs, top, totals)
        for i in range(channels):
            out[at(window * channels + i)] = totals[i] / max(counts[i], 1)


def pullback(
    x: np.ndarray,
    g: np.ndarray,
    rows: Windows,
    cols: Windows,
    channels: int,
    padding: Any,
    out: np.ndarray,
) -> None:
    best, top = np.empty(channels, type(padding)), np.empty(channels, x.dtype)
    counts, shares = np.empty(channels, np.int64), np.empty(channels, out.dtype)
    if not (_tile(rows) and _tile(cols)):
        fill(out, 0, len(out), 0)
    for window in range(len(g) // channels):
        runs = _runs(rows, cols, channels, window)
        _greatest(x, runs, padding, best, top, 0)
        _sum_ties(x, None, runs, top, counts)
        for i in range(channels):
            shares[i] = g[at(window * channels + i)] / counts[i]
        _spread(x, shares, runs, top, out)
