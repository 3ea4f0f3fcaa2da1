"""Direct convolution, for layers with too few outputs in a group to keep BLAS busy.

A strip of the image is copied to a flat buffer that holds the padding too, with a sheet for
each channel and each phase within the stride. A tap is then a fixed offset in the buffer, and
the vector lanes are consecutive outputs. Those between the rows are not copied out.
"""

from typing import NamedTuple

import numpy as np

from pytensor.link.numba.dispatch.spatial import Flat, jitable
from pytensor.link.numba.dispatch.spatial.loops import at, fill, inline
from pytensor.link.numba.dispatch.spatial.vectors import (
    BYTES,
    fma,
    load,
    store,
    total,
    zeros,
)
from pytensor.tensor.spatial.conv_geometry import IMAGE, KERNEL, ConvAxis, Layer
from pytensor.tensor.spatial.windows import ceil_div


MAX_OUTPUTS = 16
# The elements in a strip's buffer, so that it stays in the cache
STRIP = 2**15
# Four sums are kept at once, which hide each other's latency. So the last of them may run
# this many outputs, or this many elements, past the end, and the arrays have room for that.
SPARE_OUTPUTS, SPARE_ELEMENTS = 3, 64


@jitable
def _overhang(along: ConvAxis) -> int:
    """How many more rows or columns a sheet has than there are outputs."""
    return (along.taps - 1) * along.dilation // along.stride


@jitable
def suits(layer: Layer, result: int) -> bool:
    """Whether this beats the plain kernel. `bench.sweep` checks the thresholds."""
    rows, cols = layer.rows, layer.cols
    taps, area = rows.taps * cols.taps, rows.output_length * cols.output_length
    taken, made = layer.channels // layer.groups, layer.outputs // layer.groups
    height, width = rows.output_length, cols.output_length
    if result == IMAGE:
        taken, made, height, width = made, taken, rows.input_length, cols.input_length
    if made > MAX_OUTPUTS or max(rows.stride, cols.stride) > (
        1 if result == IMAGE else 2
    ):
        return False
    halo, pitch = _overhang(rows), width + _overhang(cols)
    # The lanes that are computed for each output, and the copying over the plain kernel's
    waste = height * pitch / area
    copying = rows.stride * cols.stride * (height + halo) * pitch / (area * taps)
    if waste > 4 or copying > 0.5:
        return False
    if result == IMAGE:
        shares_loads = made > 2 and taps > 4
        return taken * waste <= 20 and (
            taken <= 4 or layer.channels_last or shares_loads
        )
    if layer.channels_last and taken > 8:  # Its patches are then quick to copy
        return False
    if result == KERNEL:
        return made <= (4 if width >= 16 else 1) and width >= 4
    return made * waste <= 20 and made <= min(taken * taps, 4 * width)


class Strips(NamedTuple):
    """How one group's channels lie in the buffer, and its outputs in the sums."""

    height: int  # Rows of outputs in a strip
    halo: int  # The further rows that a sheet has
    pitch: int  # Elements in a row, of a sheet and of the sums
    sheets: int
    sheet_size: int
    sums_size: int  # For one output


@jitable
def _lay_strips(layer: Layer) -> Strips:
    rows, cols = layer.rows, layer.cols
    halo, pitch = _overhang(rows), cols.output_length + _overhang(cols)
    sheets = layer.channels // layer.groups * rows.stride * cols.stride
    # The halo is loaded again for the next strip, so it must not be most of the buffer
    height = min(max(STRIP // (sheets * pitch), 2 * halo + 1), rows.output_length)
    sheet_size, sums_size = (height + halo) * pitch, height * pitch + SPARE_ELEMENTS
    return Strips(height, halo, pitch, sheets, sheet_size, sums_size)


@jitable
def _scratch(layer: Layer, strips: Strips, like: Flat) -> tuple[Flat, Flat, Flat]:
    """The buffer, the sums, and each tap's offset in the buffer, in the kernel's order."""
    rows, cols = layer.rows, layer.cols
    buffer_size = strips.sheets * strips.sheet_size + strips.pitch + SPARE_ELEMENTS
    sums_size = (layer.outputs // layer.groups + SPARE_OUTPUTS) * strips.sums_size
    channels = layer.channels // layer.groups
    offsets = np.empty(channels * rows.taps * cols.taps, np.int64)
    for channel in range(channels):
        for i in range(rows.taps):
            down, row_phase = divmod(i * rows.dilation, rows.stride)
            for j in range(cols.taps):
                across, col_phase = divmod(j * cols.dilation, cols.stride)
                sheet = (channel * rows.stride + row_phase) * cols.stride + col_phase
                offset = sheet * strips.sheet_size + down * strips.pitch + across
                offsets[(channel * rows.taps + i) * cols.taps + j] = offset
    return np.zeros(buffer_size, like.dtype), np.zeros(sums_size, like.dtype), offsets


@inline
def _copy(source: Flat, run: tuple, target: Flat, place: tuple, count: int) -> None:
    """``run`` and ``place`` are each a start and a step."""
    (source_start, source_step), (target_start, target_step) = run, place
    # LLVM vectorises only what it sees to be contiguous
    if source_step == target_step == 1:
        for i in range(count):
            target[at(target_start + i)] = source[at(source_start + i)]
    else:
        for i in range(count):
            value = source[at(source_start + i * source_step)]
            target[at(target_start + i * target_step)] = value


@inline
def _plane(layer: Layer, channels: int, area: int, image: int, channel: int) -> tuple:
    """Where a channel starts in a batch of images, and the step between its pixels."""
    if layer.channels_last:
        return image * area * channels + channel, channels
    return (image * channels + channel) * area, 1


@inline
def _load(layer: Layer, strips: Strips, part: tuple, x: Flat, buffer: Flat) -> None:
    """Copy in what ``count`` rows of outputs read, from row ``top`` on."""
    rows, cols, (image, group, top, count) = layer.rows, layer.cols, part
    area, phases = rows.input_length * cols.input_length, rows.stride * cols.stride
    for sheet in range(strips.sheets):
        channel = group * (layer.channels // layer.groups) + sheet // phases
        origin, step = _plane(layer, layer.channels, area, image, channel)
        row_phase, col_phase = divmod(sheet % phases, cols.stride)
        # Element k of a row of the sheet is column `first + k * stride` of the image
        first = col_phase - cols.before
        left = min(max(ceil_div(-first, cols.stride), 0), strips.pitch)
        right = min(ceil_div(cols.input_length - first, cols.stride), strips.pitch)
        for line in range(count + strips.halo):
            row = (top + line) * rows.stride + row_phase - rows.before
            place = sheet * strips.sheet_size + line * strips.pitch
            if 0 <= row < rows.input_length:
                pixel = row * cols.input_length + first + left * cols.stride
                run = origin + pixel * step, cols.stride * step
                _copy(x, run, buffer, (place + left, 1), right - left)
            else:
                fill(buffer, place + left, place + right, 0)


@inline
def _output_row(layer: Layer, part: tuple, output: int, line: int) -> tuple:
    """Where a row of a strip starts, for one of a group's outputs, and its step."""
    image, group, top, _ = part
    width = layer.cols.output_length
    channel = group * (layer.outputs // layer.groups) + output
    area = layer.rows.output_length * width
    origin, step = _plane(layer, layer.outputs, area, image, channel)
    return origin + (top + line) * width * step, step


@inline
def _correlate_four(
    x: Flat, offsets: Flat, weights: Flat, length: int, out: tuple
) -> None:
    """``sums[o * room + p] = sum(weights[o, t] * x[p + offsets[t]] for t in taps)``

    This does four outputs ``o``, which share the loads of the pixels.
    """
    (sums, room), taps = out, len(offsets)
    zero, lanes = zeros(sums, None), BYTES // sums.itemsize
    for p in range(0, length, lanes):
        a = b = c = d = zero
        for t in range(taps):
            pixels = load(x, p + offsets[t], None, zero)
            a = fma(weights[at(t)], pixels, a)
            b = fma(weights[at(t + taps)], pixels, b)
            c = fma(weights[at(t + 2 * taps)], pixels, c)
            d = fma(weights[at(t + 3 * taps)], pixels, d)
        for k, vector in enumerate((a, b, c, d)):
            store(sums, k * room + p, None, vector)


@inline
def _correlate_one(
    x: Flat, offsets: Flat, weights: Flat, length: int, sums: Flat
) -> None:
    """The same for one output, four vectors at a time."""
    zero, lanes = zeros(sums, None), BYTES // sums.itemsize
    for p in range(0, length, 4 * lanes):
        a = b = c = d = zero
        for t in range(len(offsets)):
            weight, q = weights[at(t)], p + offsets[t]
            a = fma(weight, load(x, q, None, zero), a)
            b = fma(weight, load(x, q + lanes, None, zero), b)
            c = fma(weight, load(x, q + 2 * lanes, None, zero), c)
            d = fma(weight, load(x, q + 3 * lanes, None, zero), d)
        for k, vector in enumerate((a, b, c, d)):
            store(sums, p + k * lanes, None, vector)


@inline
def _reversed(along: ConvAxis) -> ConvAxis:
    reach = (along.taps - 1) * along.dilation
    return ConvAxis(
        input_length=along.output_length,
        output_length=along.input_length,
        taps=along.taps,
        stride=1,
        dilation=along.dilation,
        before=reach - along.before,
        after=reach - along.after,
    )


def convolve(
    layer: Layer, result: int, batch: int, image: Flat, kernel: Flat, output: Flat
) -> None:
    """Gives the output or the image.

    At a stride of 1, the image's gradient is a convolution too: from the outputs to the
    channels, by the flipped kernel.
    """
    if result == IMAGE:
        image, output = output, image
        rows, cols = _reversed(layer.rows), _reversed(layer.cols)
        layer = Layer(
            rows, cols, layer.groups, layer.outputs, layer.channels, layer.channels_last
        )
    height, width = layer.rows.output_length, layer.cols.output_length
    taken, made = layer.channels // layer.groups, layer.outputs // layer.groups
    taps = layer.rows.taps * layer.cols.taps
    strips = _lay_strips(layer)
    buffer, sums, offsets = _scratch(layer, strips, image)
    weights = np.zeros((made + SPARE_OUTPUTS) * taken * taps, image.dtype)
    by_fours = made > 2

    for job in range(batch * layer.groups):
        n, group = divmod(job, layer.groups)
        for o in range(made):
            for c in range(taken):
                if result == IMAGE:  # From the last tap back
                    run = ((group * taken + c) * made + o + 1) * taps - 1, -1
                else:
                    run = ((group * made + o) * taken + c) * taps, 1
                _copy(kernel, run, weights, ((o * taken + c) * taps, 1), taps)

        for top in range(0, height, strips.height):
            count = min(strips.height, height - top)
            part, length = (n, group, top, count), count * strips.pitch
            _load(layer, strips, part, image, buffer)
            for o in range(0, made, 4 if by_fours else 1):
                own_weights, own_sums = (
                    weights[o * len(offsets) :],
                    sums[o * strips.sums_size :],
                )
                if by_fours:
                    _correlate_four(
                        buffer,
                        offsets,
                        own_weights,
                        length,
                        (own_sums, strips.sums_size),
                    )
                else:
                    _correlate_one(buffer, offsets, own_weights, length, own_sums)
            for line in range(count):
                for o in range(made):
                    run = o * strips.sums_size + line * strips.pitch, 1
                    _copy(sums, run, output, _output_row(layer, part, o, line), width)


@inline
def _four_dots(x: Flat, start: int, y: Flat, starts: tuple, shape: tuple) -> tuple:
    """The dot products of a block of ``x`` with four of ``y``.

    The elements between the rows are left out, since even times zero a NaN would count.
    """
    length, width, pitch = shape
    zero, lanes = zeros(x, None), BYTES // x.itemsize
    in_vectors = width - width % lanes
    a = b = c = d = zero
    rest_a = rest_b = rest_c = rest_d = x.dtype.type(0)
    for line in range(0, length, pitch):
        for p in range(line, line + in_vectors, lanes):
            shared = load(x, start + p, None, zero)
            a = fma(load(y, starts[0] + p, None, zero), shared, a)
            b = fma(load(y, starts[1] + p, None, zero), shared, b)
            c = fma(load(y, starts[2] + p, None, zero), shared, c)
            d = fma(load(y, starts[3] + p, None, zero), shared, d)
        for p in range(line + in_vectors, line + width):
            value = x[at(start + p)]
            rest_a += y[at(starts[0] + p)] * value
            rest_b += y[at(starts[1] + p)] * value
            rest_c += y[at(starts[2] + p)] * value
            rest_d += y[at(starts[3] + p)] * value
    return total(a) + rest_a, total(b) + rest_b, total(c) + rest_c, total(d) + rest_d


@inline
def _four(first: int, stop: int) -> tuple:
    """Four indices in a row. The last is repeated if too few are left."""
    last = stop - 1
    return first, min(first + 1, last), min(first + 2, last), min(first + 3, last)


def kernel_gradient(
    layer: Layer, result: int, batch: int, image: Flat, kernel: Flat, output: Flat
) -> None:
    """Each weight gets the dot product of its output with what its tap reads."""
    height, width = layer.rows.output_length, layer.cols.output_length
    made, strips = layer.outputs // layer.groups, _lay_strips(layer)
    buffer, cotangents, offsets = _scratch(layer, strips, image)
    taps = len(offsets)

    for job in range(batch * layer.groups):
        n, group = divmod(job, layer.groups)
        for top in range(0, height, strips.height):
            count = min(strips.height, height - top)
            part, shape = (
                (n, group, top, count),
                (count * strips.pitch, width, strips.pitch),
            )
            _load(layer, strips, part, image, buffer)
            for o in range(made):
                for line in range(count):
                    place = o * strips.sums_size + line * strips.pitch, 1
                    _copy(
                        output,
                        _output_row(layer, part, o, line),
                        cotangents,
                        place,
                        width,
                    )
                for tap in range(0, taps, 4):
                    a, b, c, d = _four(tap, taps)
                    starts = offsets[a], offsets[b], offsets[c], offsets[d]
                    dots = _four_dots(
                        cotangents, o * strips.sums_size, buffer, starts, shape
                    )
                    for k in range(min(4, taps - tap)):
                        kernel[(group * made + o) * taps + tap + k] += dots[k]
