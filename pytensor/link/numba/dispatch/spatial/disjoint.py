"""Max pooling with large windows that do not overlap, straight from the image."""

from typing import Any

import numpy as np

from pytensor.link.numba.dispatch.spatial import at, fill, jitable, leaf
from pytensor.link.numba.dispatch.spatial.keys import from_key, to_key
from pytensor.tensor.spatial.windows import Windows, pixel_range


@leaf
def _runs(
    rows: Windows, cols: Windows, channels: int, image: int, i: int, j: int
) -> tuple[int, int, int, int]:
    """A window as contiguous runs: the range of their starts, and their length."""
    (top, bottom), (left, right) = pixel_range(rows, i), pixel_range(cols, j)
    step = cols.input_length * channels
    start = (image * rows.input_length + top) * step + left * channels
    if right - left == cols.input_length:
        return start, start + 1, 1, (bottom - top) * step
    return start, start + (bottom - top) * step, step, (right - left) * channels


# In each of these the vector lanes are the channels or, with one channel, the pixels


@leaf
def _greatest(x: np.ndarray, runs: tuple, padding: Any, best: np.ndarray) -> None:
    fill(best, 0, len(best), padding)
    for start in range(runs[0], runs[1], runs[2]):
        if len(best) == 1:
            greatest = best[0]
            for i in range(start, start + runs[3]):
                greatest = max(greatest, to_key(x[at(i)], False))
            best[0] = greatest
        else:
            for pixel in range(start, start + runs[3], len(best)):
                for i in range(len(best)):
                    best[i] = max(best[i], to_key(x[at(pixel + i)], False))


@leaf
def _if_tied(pixel: Any, top: Any, value: Any) -> Any:
    return value if (pixel == top) | (pixel != pixel) else type(value)(0)


@leaf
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


@leaf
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
def max_pool(
    x: np.ndarray,
    rows: Windows,
    cols: Windows,
    channels: int,
    padding: Any,
    unroll: tuple,
    out: np.ndarray,
) -> None:
    best, window = np.empty(channels, type(padding)), 0
    for image in range(len(x) // (rows.input_length * cols.input_length * channels)):
        for i in range(rows.output_length):
            for j in range(cols.output_length):
                _greatest(x, _runs(rows, cols, channels, image, i, j), padding, best)
                for channel in range(channels):
                    out[at(window + channel)] = from_key(best[channel], out)
                window += channels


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
    best, top = np.empty(channels, type(padding)), np.empty(channels, x.dtype)
    counts, totals = np.empty(channels, np.int64), np.empty(channels)
    shares, window = np.empty(channels, out.dtype), 0
    if cotangent is not None and not (_tile(rows) and _tile(cols)):
        fill(out, 0, len(out), 0)

    for image in range(len(x) // (rows.input_length * cols.input_length * channels)):
        for i in range(rows.output_length):
            for j in range(cols.output_length):
                runs = _runs(rows, cols, channels, image, i, j)
                _greatest(x, runs, padding, best)
                for channel in range(channels):
                    top[channel] = from_key(best[channel], top)
                _sum_ties(x, None, runs, top, counts)
                if tangent is not None:
                    _sum_ties(x, tangent, runs, top, totals)
                    for channel in range(channels):
                        count = max(counts[channel], 1)
                        out[at(window + channel)] = totals[channel] / count
                if cotangent is not None:
                    for channel in range(channels):
                        shares[channel] = (
                            cotangent[at(window + channel)] / counts[channel]
                        )
                    _spread(x, shares, runs, top, out)
                window += channels


@leaf
def _tile(windows: Windows) -> bool:
    """Whether every pixel is in a window."""
    end = pixel_range(windows, windows.output_length - 1)[1]
    return windows.size >= windows.stride and end == windows.input_length
