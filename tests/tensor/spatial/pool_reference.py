"""Pooling by brute force, one window at a time."""

from math import ceil

import numpy as np


def axis_windows(n, ws, stride, padding, ceil_mode):
    """Each window's real pixels as a range, with its length within the padded axis."""
    ws = ws or n
    stride = stride or ws
    if padding == "same":
        total = max((ceil(n / stride) - 1) * stride + ws - n, 0)
        padding, ceil_mode = (total // 2, total - total // 2), False
    before, after = np.broadcast_to(0 if padding == "valid" else padding, 2).tolist()
    overhang = stride - 1 if ceil_mode else 0
    starts = list(range(-before, n + after + overhang - ws + 1, stride))
    if ceil_mode and starts and starts[-1] >= n:
        starts.pop()
    return [
        (range(max(start, 0), max(min(start + ws, n), 0)), min(ws, n + after - start))
        for start in starts
    ]


def windows(size, ws, stride=None, padding=0, ceil_mode=False):
    """`axis_windows` for the height and for the width."""
    pairs = [v if isinstance(v, tuple) else (v, v) for v in (ws, stride, padding)]
    return [axis_windows(*axis, ceil_mode) for axis in zip(size, *pairs)]


def max_pool(x, cotangent, tangent, rows, cols):
    """Return the maxima, the pullback of ``cotangent`` and the pushforward of ``tangent``."""
    out = np.zeros(cotangent.shape, x.dtype)
    if x.dtype != bool:
        out[...] = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    pulled, pushed = np.zeros(x.shape), np.zeros(out.shape)
    for i, (row, _) in enumerate(rows):
        for j, (col, _) in enumerate(cols):
            if not (row and col):
                continue
            window = np.s_[..., row.start : row.stop, col.start : col.stop]
            output = np.s_[..., i : i + 1, j : j + 1]
            out[output] = x[window].max((-2, -1), keepdims=True)
            ties = (x[window] == out[output]) | np.isnan(x[window])
            count = ties.sum((-2, -1), keepdims=True)
            pulled[window] += np.where(ties, cotangent[output] / count, 0)
            pushed[..., i, j] = (tangent[window] * (ties / count)).sum((-2, -1))
    return out, pulled, pushed


def averaging_matrix(n, windows, count_include_pad):
    """The matrix that averages the windows of one axis."""
    matrix = np.zeros((len(windows), n))
    for row, (pixels, padded_length) in zip(matrix, windows):
        if pixels:
            row[pixels] = 1 / (padded_length if count_include_pad else len(pixels))
    return matrix
