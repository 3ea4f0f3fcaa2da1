"""Max pooling with small windows, a strip of output rows at a time.

The rows of an image are too short, or too strided, for vector loops. So a strip's keys
are copied to a flat canvas that holds the padding too, with one sheet for each phase of
the row and of the column within the stride. Each offset in the window is then a fixed
offset in the canvas, and a pass is one long loop with unit stride. A pass also computes a
few positions between the rows, which are no windows and are not copied out.
"""

from typing import Any, NamedTuple

import numpy as np

from pytensor.link.numba.dispatch.spatial import at, fill, jitable, leaf
from pytensor.link.numba.dispatch.spatial.keys import from_key, to_key
from pytensor.tensor.spatial.windows import Windows


# The longest side of a window. The work per pixel grows with it.
MAX_WINDOW = 16
# The elements in a strip's canvas, so that it and the arrays beside it stay in the cache
STRIP = 2**12


class Layout(NamedTuple):
    """Where a strip lies in the canvas.

    A row of pixels is dealt out in two parts. With a stride of 1 or 2, a dense stretch
    of it gives ``dense_count`` elements to each sheet. Then each pair in ``runs`` gives
    the place, in the image's row and in the canvas's, of the channels of one more pixel.
    """

    rows: Windows
    cols: Windows
    channels: int
    strip: int  # Rows of windows
    depth: int  # Rows of a sheet
    pitch: int  # Elements in a row of a sheet
    row_phases: int
    phases: int
    dense_pixel: int
    dense_position: int
    dense_count: int
    runs: np.ndarray
    down: np.ndarray  # The offsets of a window's rows, and of its columns
    across: np.ndarray


@jitable
def _layout(rows: Windows, cols: Windows, channels: int) -> Layout:
    phases, row_phases = min(cols.size, cols.stride), min(rows.size, rows.stride)
    blocks = cols.output_length + (cols.size - 1) // cols.stride
    halo, pitch = (rows.size - 1) // rows.stride, blocks * channels
    # The halo is loaded again for the next strip, so it must not be most of the canvas
    strip = max(max(STRIP // (pitch * phases * row_phases), 4 * halo), 1)
    strip = min(strip, rows.output_length)
    sheet = (strip + halo) * pitch

    down, across = np.empty(rows.size, np.int64), np.empty(cols.size, np.int64)
    for tap in range(rows.size):
        down[tap] = tap % rows.stride * phases * sheet + tap // rows.stride * pitch
    for tap in range(cols.size):
        across[tap] = tap % cols.stride * sheet + tap // cols.stride * channels

    first = stop = 0
    if cols.stride == 1 or (cols.stride == phases == 2 and channels == 1):
        first = -(-cols.before // cols.stride)
        stop = max(min((cols.before + cols.input_length) // cols.stride, blocks), first)
    runs = np.empty(2 * (cols.input_length - (stop - first) * phases), np.int64)
    used = 0
    for pixel in range(cols.input_length):
        block, phase = divmod(pixel + cols.before, cols.stride)
        if phase < phases and block < blocks and not first <= block < stop:
            runs[used] = pixel * channels
            runs[used + 1] = phase * sheet + block * channels
            used += 2
    return Layout(
        rows,
        cols,
        channels,
        strip,
        strip + halo,
        pitch,
        row_phases,
        phases,
        (first * cols.stride - cols.before) * channels,
        first * channels,
        (stop - first) * channels,
        runs[:used],
        down,
        across,
    )


@leaf
def _same(value: Any, merge_zeros: bool) -> Any:
    return value


@leaf
def _load(
    convert: Any,
    merge_zeros: bool,
    image: np.ndarray,
    origin: int,
    top: int,
    layout: Layout,
    padding: Any,
    canvas: np.ndarray,
) -> None:
    """Copy in the strip that starts at window ``top``, of the image at ``origin``."""
    rows, channels, pitch = layout.rows, layout.channels, layout.pitch
    sheet, width = layout.depth * pitch, layout.cols.input_length * channels
    for row_phase in range(layout.row_phases):
        for block in range(layout.depth):
            row = (top + block) * rows.stride + row_phase - rows.before
            target = row_phase * layout.phases * sheet + block * pitch
            if not 0 <= row < rows.input_length:
                for phase in range(layout.phases):
                    start = target + phase * sheet
                    fill(canvas, start, start + pitch, padding)
                continue
            source = origin + row * width
            pixel, even = source + layout.dense_pixel, target + layout.dense_position
            if layout.phases == 1:
                for i in range(layout.dense_count):
                    canvas[at(even + i)] = convert(image[at(pixel + i)], merge_zeros)
            else:
                for i in range(layout.dense_count):
                    a, b = image[at(pixel + 2 * i)], image[at(pixel + 2 * i + 1)]
                    canvas[at(even + i)] = convert(a, merge_zeros)
                    canvas[at(even + sheet + i)] = convert(b, merge_zeros)
            for run in range(0, len(layout.runs), 2):
                pixel = source + layout.runs[at(run)]
                place = target + layout.runs[at(run + 1)]
                for i in range(channels):
                    canvas[at(place + i)] = convert(image[at(pixel + i)], merge_zeros)


@leaf
def _add_to_image(
    canvas: np.ndarray, origin: int, top: int, layout: Layout, image: np.ndarray
) -> None:
    """The transpose of `_load`."""
    rows, channels, pitch = layout.rows, layout.channels, layout.pitch
    sheet, width = layout.depth * pitch, layout.cols.input_length * channels
    for row_phase in range(layout.row_phases):
        for block in range(layout.depth):
            row = (top + block) * rows.stride + row_phase - rows.before
            if not 0 <= row < rows.input_length:
                continue
            source = row_phase * layout.phases * sheet + block * pitch
            target = origin + row * width
            pixel, even = target + layout.dense_pixel, source + layout.dense_position
            if layout.phases == 1:
                for i in range(layout.dense_count):
                    image[at(pixel + i)] += canvas[at(even + i)]
            else:
                for i in range(layout.dense_count):
                    a, b = canvas[at(even + i)], canvas[at(even + sheet + i)]
                    image[at(pixel + 2 * i)] += a
                    image[at(pixel + 2 * i + 1)] += b
            for run in range(0, len(layout.runs), 2):
                pixel = target + layout.runs[at(run)]
                place = source + layout.runs[at(run + 1)]
                for i in range(channels):
                    image[at(pixel + i)] += canvas[at(place + i)]


# A sweep over the canvas costs more than a tap does, so each takes three taps


@leaf
def _maxima(keys: np.ndarray, taps: np.ndarray, length: int, best: np.ndarray) -> None:
    last = len(taps) - 1
    for tap in range(0, len(taps), 3):
        a, b, c = taps[tap], taps[min(tap + 1, last)], taps[min(tap + 2, last)]
        for i in range(length):
            greatest = max(max(keys[at(i + a)], keys[at(i + b)]), keys[at(i + c)])
            best[i] = max(greatest, best[i]) if tap else greatest


@leaf
def _sum_ties(
    keys: np.ndarray,
    values: np.ndarray | None,
    taps: np.ndarray,
    length: int,
    best: np.ndarray,
    total: np.ndarray,
) -> None:
    """Sum ``values`` over each window's ties, or count them."""
    zero, one, last = total.dtype.type(0), total.dtype.type(1), len(taps) - 1
    for tap in range(0, len(taps), 3):
        a, b, c = taps[tap], taps[min(tap + 1, last)], taps[min(tap + 2, last)]
        for i in range(length):
            u = one if values is None else values[at(i + a)]
            v = one if values is None else values[at(i + b)]
            w = one if values is None else values[at(i + c)]
            u = u if keys[at(i + a)] == best[i] else zero
            v = v if (keys[at(i + b)] == best[i]) & (b != a) else zero
            w = w if (keys[at(i + c)] == best[i]) & (c != b) else zero
            total[i] = u + v + w + total[i] if tap else u + v + w


@leaf
def _spread(
    keys: np.ndarray,
    shares: np.ndarray,
    taps: np.ndarray,
    length: int,
    best: np.ndarray,
    total: np.ndarray,
) -> None:
    """The transpose of `_sum_ties`: give each window's share to its ties."""
    zero = total.dtype.type(0)
    fill(total, 0, len(total), zero)
    for offset in taps:
        for i in range(length):
            share = shares[i]
            # Skipping the addition would make this a masked store, slow on AMD
            total[at(i + offset)] += share if keys[at(i + offset)] == best[i] else zero


@jitable
def _canvases(layout: Layout, value: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For the pixels, for the lines that result from merging rows, and for the windows."""
    sheet = layout.depth * layout.pitch
    pixels = layout.row_phases * layout.phases * sheet
    lines = pixels + layout.phases * sheet + layout.pitch
    memory = np.empty(lines + sheet, type(value))
    fill(memory, 0, len(memory), value)
    return memory[:pixels], memory[pixels:lines], memory[lines:]


@leaf
def _extents(layout: Layout, top: int) -> tuple[int, int]:
    """How far a strip's lines, and its windows, reach in their canvases."""
    length = min(layout.strip, layout.rows.output_length - top) * layout.pitch
    return (layout.phases - 1) * layout.depth * layout.pitch + length, length


def max_pool(
    x: np.ndarray,
    rows: Windows,
    cols: Windows,
    channels: int,
    padding: Any,
    out: np.ndarray,
) -> None:
    layout = _layout(rows, cols, channels)
    keys, line_best, best = _canvases(layout, padding)
    window, width = 0, cols.output_length * channels
    for origin in range(0, len(x), rows.input_length * cols.input_length * channels):
        for top in range(0, rows.output_length, layout.strip):
            lines, length = _extents(layout, top)
            _load(to_key, False, x, origin, top, layout, padding, keys)
            _maxima(keys, layout.down, lines, line_best)
            _maxima(line_best, layout.across, length, best)
            for start in range(0, length, layout.pitch):
                for i in range(width):
                    out[at(window + i)] = from_key(best[at(start + i)], out)
                window += width


def pushforward(
    x: np.ndarray,
    tangent: np.ndarray,
    rows: Windows,
    cols: Windows,
    channels: int,
    padding: Any,
    out: np.ndarray,
) -> None:
    layout, zero = _layout(rows, cols, channels), out.dtype.type(0)
    keys, line_best, best = _canvases(layout, padding)
    values, line_totals, totals = _canvases(layout, zero)
    _, line_counts, counts = _canvases(layout, zero)
    window, width = 0, cols.output_length * channels
    for origin in range(0, len(x), rows.input_length * cols.input_length * channels):
        for top in range(0, rows.output_length, layout.strip):
            lines, length = _extents(layout, top)
            _load(to_key, True, x, origin, top, layout, padding, keys)
            _load(_same, True, tangent, origin, top, layout, zero, values)
            _maxima(keys, layout.down, lines, line_best)
            _sum_ties(keys, None, layout.down, lines, line_best, line_counts)
            _sum_ties(keys, values, layout.down, lines, line_best, line_totals)
            _maxima(line_best, layout.across, length, best)
            _sum_ties(line_best, line_counts, layout.across, length, best, counts)
            _sum_ties(line_best, line_totals, layout.across, length, best, totals)
            for start in range(0, length, layout.pitch):
                for i in range(width):
                    out[at(window + i)] = totals[at(start + i)] / counts[at(start + i)]
                window += width


def pullback(
    x: np.ndarray,
    g: np.ndarray,
    rows: Windows,
    cols: Windows,
    channels: int,
    padding: Any,
    out: np.ndarray,
) -> None:
    layout, zero = _layout(rows, cols, channels), out.dtype.type(0)
    keys, line_best, best = _canvases(layout, padding)
    gradient, line_shares, shares = _canvases(layout, zero)
    _, line_counts, counts = _canvases(layout, zero)
    row_length, width = cols.input_length * channels, cols.output_length * channels
    window = cleared = 0
    for origin in range(0, len(x), rows.input_length * row_length):
        for top in range(0, rows.output_length, layout.strip):
            lines, length = _extents(layout, top)
            _load(to_key, True, x, origin, top, layout, padding, keys)
            _maxima(keys, layout.down, lines, line_best)
            _sum_ties(keys, None, layout.down, lines, line_best, line_counts)
            _maxima(line_best, layout.across, length, best)
            _sum_ties(line_best, line_counts, layout.across, length, best, counts)
            for start in range(0, length, layout.pitch):
                for i in range(width):
                    shares[at(start + i)] = g[at(window + i)] / counts[at(start + i)]
                window += width
            _spread(line_best, shares, layout.across, length, best, line_shares)
            _spread(keys, line_shares, layout.down, lines, line_best, gradient)

            # The output is cleared just ahead of the strip, so it is still in the cache
            reach = (top + layout.depth) * rows.stride - rows.before
            if top + layout.strip >= rows.output_length:
                reach = rows.input_length
            reach = origin + min(max(reach, 0), rows.input_length) * row_length
            fill(out, cleared, reach, zero)
            cleared = reach
            _add_to_image(gradient, origin, top, layout, out)
