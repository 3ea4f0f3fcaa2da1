"""Convolution with a group for each channel, and the channels last, in vectors along those."""

import numpy as np

from pytensor.link.numba.dispatch.spatial import Flat
from pytensor.link.numba.dispatch.spatial.conv_im2col import transpose_each
from pytensor.link.numba.dispatch.spatial.loops import at, fill, inline
from pytensor.tensor.spatial import conv_geometry as geometry
from pytensor.tensor.spatial.conv_geometry import IMAGE, KERNEL, OUTPUT, Layer


@inline
def _run(result: int, arrays: tuple, starts: tuple, step: int, count: int) -> None:
    """Add the products for one pixel's channels, whose weights and outputs lie ``step`` apart."""
    (image, weights, output, totals), (i, w, o) = arrays, starts
    if result == OUTPUT:
        for k in range(count):
            output[at(o + k * step)] += image[at(i + k)] * weights[at(w + k * step)]
    elif result == IMAGE:
        for k in range(count):
            image[at(i + k)] += output[at(o + k * step)] * weights[at(w + k * step)]
    else:
        for k in range(count):
            totals[at(w + k * step)] += image[at(i + k)] * output[at(o + k * step)]


def convolve(
    layer: Layer, result: int, batch: int, image: Flat, kernel: Flat, output: Flat
) -> None:
    rows, cols = layer.rows, layer.cols
    channels, outputs = layer.channels, layer.outputs
    taps, copies = rows.taps * cols.taps, outputs // channels
    weights = np.empty(kernel.size, kernel.dtype)  # As (taps, outputs)
    transpose_each(kernel, outputs, taps, weights)
    # Added one by one, the many terms of a weight's gradient would be lost in float32
    totals = np.zeros(kernel.size, np.float64)
    arrays = image, weights, output, totals
    if result == OUTPUT:
        fill(output, 0, len(output), 0)

    for line in range(batch * rows.output_length):
        n, row = divmod(line, rows.output_length)
        for row_tap in range(rows.taps):
            y = row * rows.stride + geometry.first_pixel(rows, row_tap)
            if not 0 <= y < rows.input_length:
                continue
            for tap in range(cols.taps):
                left, right = geometry.output_range(cols, tap)
                # The pixel, weight and output of this tap for column 0
                i = (n * rows.input_length + y) * cols.input_length
                i += geometry.first_pixel(cols, tap)
                w, o = (row_tap * cols.taps + tap) * outputs, line * cols.output_length
                for copy in range(copies):
                    for col in range(left, right):
                        pixel = (i + col * cols.stride) * channels
                        starts = pixel, w + copy, (o + col) * outputs + copy
                        _run(result, arrays, starts, copies, channels)
    if result == KERNEL:
        transpose_each(totals, taps, outputs, kernel)
