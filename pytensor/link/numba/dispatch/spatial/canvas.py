"""Max pooling with small windows, a strip of output rows at a time.

The rows of an image are too short, or too strided, for vector loops. So a strip's keys
are copied to a flat canvas that holds the padding too, with one sheet for each phase of
the row and of the column within the stride. Each offset in the window is then a fixed
offset in the canvas, and a pass is one long loop with unit stride. A pass also computes a
few positions between the rows, which are no windows and are not copied out.

The number of taps and of phases are lengths of tuples, so the compiler unrolls them.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem

from pytensor.link.numba.dispatch.spatial import at, fill, jitable, leaf
from pytensor.link.numba.dispatch.spatial.keys import from_key, to_key
from pytensor.tensor.spatial.windows import Windows


# The longest side of a window. The work per pixel, and the compile time, grow with it.
MAX_WINDOW = 16
# The elements in a strip's canvas, so that it and the arrays beside it stay in the cache
STRIP = 2**12


class Layout(NamedTuple):
    """Where a strip lies in the canvas.

    A row of pixels is dealt out to the sheets in two parts. ``dense_count`` times, one
    element goes to each sheet in turn. Then each row of ``runs`` gives the place, in the
    row and in the canvas, of the channels of one more pixel.
    """

    rows: Windows
    cols: Windows
    channels: int
    strip: int  # Rows of windows
    depth: int  # Rows of a sheet
    pitch: int  # Elements in a row of a sheet
    row_phases: int
    dense_pixel: int
    dense_position: int
    dense_count: int
    runs: np.ndarray


def unrolled(ws: tuple, stride: tuple) -> tuple:
    """Tuples with an item for each tap of a column and of a row, and each column phase."""
    return (0,) * ws[0], (0,) * ws[1], (0,) * min(ws[1], stride[1])


@jitable
def _layout(rows: Windows, cols: Windows, channels: int) -> Layout:
    phases, row_phases = min(cols.size, cols.stride), min(rows.size, rows.stride)
    blocks = cols.output_length + (cols.size - 1) // cols.stride
    halo, pitch = (rows.size - 1) // rows.stride, blocks * channels
    # The halo is loaded again for the next strip, so it must not be most of the canvas
    strip = max(STRIP // (pitch * phases * row_phases), 4 * halo, 1)
    strip = min(strip, rows.output_length)

    first = stop = 0
    if cols.stride == 1 or (channels == 1 and cols.stride == phases):
        first = -(-cols.before // cols.stride)
        stop = max(min((cols.before + cols.input_length) // cols.stride, blocks), first)
    runs, count = (
        np.empty((cols.input_length - (stop - first) * phases, 2), np.int64),
        0,
    )
    for pixel in range(cols.input_length):
        block, phase = divmod(pixel + cols.before, cols.stride)
        if phase < phases and block < blocks and not first <= block < stop:
            runs[count, 0] = pixel * channels
            runs[count, 1] = phase * (strip + halo) * pitch + block * channels
            count += 1
    return Layout(
        rows,
        cols,
        channels,
        strip,
        strip + halo,
        pitch,
        row_phases,
        (first * cols.stride - cols.before) * channels,
        first * channels,
        (stop - first) * channels,
        runs[:count],
    )


@leaf
def _offsets(taps: tuple, stride: int, phase_step: int, block_step: int) -> tuple:
    for tap in range(len(taps)):
        offset = tap % stride * phase_step + tap // stride * block_step
        taps = tuple_setitem(taps, tap, offset)  # type: ignore[call-arg]
    return taps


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
    phases: tuple,
    padding: Any,
    canvas: np.ndarray,
) -> None:
    """Copy in the strip that starts at window ``top``, of the image at ``origin``."""
    rows, channels, pitch = layout.rows, layout.channels, layout.pitch
    sheet, width = layout.depth * pitch, layout.cols.input_length * channels
    for row_phase in range(layout.row_phases):
        for block in range(layout.depth):
            row = (top + block) * rows.stride + row_phase - rows.before
            target = row_phase * len(phases) * sheet + block * pitch
            if not 0 <= row < rows.input_length:
                for phase in range(len(phases)):
                    start = target + phase * sheet
                    fill(canvas, start, start + pitch, padding)
                continue
            source = origin + row * width
            pixel, position = (
                source + layout.dense_pixel,
                target + layout.dense_position,
            )
            for i in range(layout.dense_count):
                for phase in range(len(phases)):
                    value = image[at(pixel + i * len(phases) + phase)]
                    canvas[at(position + phase * sheet + i)] = convert(
                        value, merge_zeros
                    )
            for run in range(len(layout.runs)):
                pixel = source + layout.runs[run, 0]
                position = target + layout.runs[run, 1]
                for i in range(channels):
                    canvas[at(position + i)] = convert(
                        image[at(pixel + i)], merge_zeros
                    )


@leaf
def _add_to_image(
    canvas: np.ndarray,
    origin: int,
    top: int,
    layout: Layout,
    phases: tuple,
    image: np.ndarray,
) -> None:
    """The transpose of `_load`."""
    rows, channels, pitch = layout.rows, layout.channels, layout.pitch
    sheet, width = layout.depth * pitch, layout.cols.input_length * channels
    for row_phase in range(layout.row_phases):
        for block in range(layout.depth):
            row = (top + block) * rows.stride + row_phase - rows.before
            if not 0 <= row < rows.input_length:
                continue
            source = row_phase * len(phases) * sheet + block * pitch
            target = origin + row * width
            pixel, position = (
                target + layout.dense_pixel,
                source + layout.dense_position,
            )
            for i in range(layout.dense_count):
                for phase in range(len(phases)):
                    value = canvas[at(position + phase * sheet + i)]
                    image[at(pixel + i * len(phases) + phase)] += value
            for run in range(len(layout.runs)):
                pixel = target + layout.runs[run, 0]
                position = source + layout.runs[run, 1]
                for i in range(channels):
                    image[at(pixel + i)] += canvas[at(position + i)]


@leaf
def _maxima(
    keys: np.ndarray, taps: tuple, start: int, stop: int, best: np.ndarray
) -> None:
    for i in range(start, stop):
        greatest = keys[at(i)]
        for tap in range(1, len(taps)):
            greatest = max(greatest, keys[at(i + taps[tap])])
        best[at(i)] = greatest


@leaf
def _sum_ties(
    keys: np.ndarray,
    values: np.ndarray | None,
    taps: tuple,
    start: int,
    stop: int,
    best: np.ndarray,
    total: np.ndarray,
) -> None:
    """Sum ``values`` over each window's ties, or count them."""
    zero, one = total.dtype.type(0), total.dtype.type(1)
    for i in range(start, stop):
        subtotal = zero
        for tap in range(len(taps)):
            value = one if values is None else values[at(i + taps[tap])]
            subtotal += value if keys[at(i + taps[tap])] == best[at(i)] else zero
        total[at(i)] = subtotal


@leaf
def _spread(
    keys: np.ndarray,
    shares: np.ndarray,
    taps: tuple,
    start: int,
    stop: int,
    best: np.ndarray,
    total: np.ndarray,
) -> None:
    """The transpose of `_sum_ties`: add each window's share to its ties."""
    zero = total.dtype.type(0)
    for offset in taps:
        for i in range(start, stop):
            share = shares[at(i)]
            # Skipping the addition would make this a masked store, slow on AMD
            total[at(i + offset)] += (
                share if keys[at(i + offset)] == best[at(i)] else zero
            )


@jitable
def _full(length: int, value: Any) -> np.ndarray:
    array = np.empty(length, type(value))
    fill(array, 0, length, value)
    return array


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
    layout, phases = _layout(rows, cols, channels), unroll[2]
    pitch, sheet = layout.pitch, layout.depth * layout.pitch
    down = _offsets(unroll[0], rows.stride, len(phases) * sheet, pitch)
    across = _offsets(unroll[1], cols.stride, sheet, channels)
    keys = _full(layout.row_phases * len(phases) * sheet, padding)
    line_best = _full(len(phases) * sheet + pitch, padding)
    best = _full(sheet, padding)

    area, width = rows.input_length * cols.input_length, cols.output_length * channels
    target = 0
    for origin in range(0, len(x), area * channels):
        for top in range(0, rows.output_length, layout.strip):
            strip = min(layout.strip, rows.output_length - top)
            _load(to_key, False, x, origin, top, layout, phases, padding, keys)
            for start in range(0, len(phases) * sheet, sheet):
                _maxima(keys, down, start, start + strip * pitch, line_best)
            _maxima(line_best, across, 0, strip * pitch, best)
            for row in range(strip):
                for i in range(width):
                    out[at(target + i)] = from_key(best[at(row * pitch + i)], out)
                target += width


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
    layout, phases = _layout(rows, cols, channels), unroll[2]
    pitch, sheet = layout.pitch, layout.depth * layout.pitch
    down = _offsets(unroll[0], rows.stride, len(phases) * sheet, pitch)
    across = _offsets(unroll[1], cols.stride, sheet, channels)
    lines, zero = len(phases) * sheet, out.dtype.type(0)
    keys = _full(layout.row_phases * lines, padding)
    line_best, best = _full(lines + pitch, padding), _full(sheet, padding)
    values, line_values = _full(len(keys), zero), _full(lines + pitch, zero)
    counts, totals = _full(sheet, zero), _full(sheet, zero)

    row_length, width = cols.input_length * channels, cols.output_length * channels
    window = cleared = 0
    for origin in range(0, len(x), rows.input_length * row_length):
        for top in range(0, rows.output_length, layout.strip):
            strip = min(layout.strip, rows.output_length - top)
            length = strip * pitch
            _load(to_key, True, x, origin, top, layout, phases, padding, keys)
            for start in range(0, lines, sheet):
                stop = start + length
                _maxima(keys, down, start, stop, line_best)
                _sum_ties(keys, None, down, start, stop, line_best, line_values)
            _maxima(line_best, across, 0, length, best)
            _sum_ties(line_best, line_values, across, 0, length, best, counts)

            if tangent is not None:
                _load(_same, True, tangent, origin, top, layout, phases, zero, values)
                for start in range(0, lines, sheet):
                    stop = start + length
                    _sum_ties(keys, values, down, start, stop, line_best, line_values)
                _sum_ties(line_best, line_values, across, 0, length, best, totals)
                for start in range(0, length, pitch):
                    for i in range(width):
                        out[at(window + i)] = (
                            totals[at(start + i)] / counts[at(start + i)]
                        )
                    window += width

            if cotangent is not None:
                for start in range(0, length, pitch):
                    for i in range(width):
                        totals[at(start + i)] = (
                            cotangent[at(window + i)] / counts[at(start + i)]
                        )
                    window += width
                fill(line_values, 0, len(line_values), zero)
                fill(values, 0, len(values), zero)
                _spread(line_best, totals, across, 0, length, best, line_values)
                for start in range(0, lines, sheet):
                    stop = start + length
                    _spread(keys, line_values, down, start, stop, line_best, values)
                # The output is cleared just ahead of the strip, while that is in the cache
                reach = (top + layout.depth) * rows.stride - rows.before
                if top + strip == rows.output_length:
                    reach = rows.input_length
                reach = origin + min(max(reach, 0), rows.input_length) * row_length
                fill(out, cleared, reach, zero)
                cleared = reach
                _add_to_image(values, origin, top, layout, phases, out)
