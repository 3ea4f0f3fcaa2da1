"""The loops of a convolution: between pixels and patches, and the depthwise ones.

They work on flat arrays, and skip the padding.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from pytensor.link.numba.dispatch.spatial import at, fill, jitable
from pytensor.tensor.conv import IMAGE, KERNEL, OUTPUT
from pytensor.tensor.spatial import sweeps
from pytensor.tensor.spatial.sweeps import (
    Layer,
    first_pixel,
    output_range,
    steps_inside,
)


for function in (sweeps.first_pixel, sweeps.steps_inside, sweeps.output_range):
    jitable(function)


@jitable
def _gather(
    image: np.ndarray,
    pixel: int,
    step: int,
    patches: np.ndarray,
    entry: int,
    count: int,
) -> None:
    for i in range(count):
        patches[at(entry + i)] = image[at(pixel + i * step)]


@jitable
def _scatter(
    image: np.ndarray,
    pixel: int,
    step: int,
    patches: np.ndarray,
    entry: int,
    count: int,
) -> None:
    for i in range(count):
        image[at(pixel + i * step)] += patches[at(entry + i)]


@cache
def patch_mover(channels_last: bool, scatter: bool) -> Callable:
    """Copy one image's pixels to patches, or with ``scatter`` add patches to the pixels.

    The patches are those of one ``group``, for the output pixels ``start`` to ``stop`` in
    reading order. They lie as (channels, taps, outputs), or as (outputs, taps, channels)
    for channels-last data, so that what is contiguous in the image stays so.
    """
    move = _scatter if scatter else _gather

    def by_plane(
        layer: Layer,
        image: np.ndarray,
        group: int,
        start: int,
        stop: int,
        patches: np.ndarray,
    ) -> None:
        rows, cols = layer.rows, layer.cols
        channels, width = layer.channels // layer.groups, cols.output_length
        first_row, stop_row = start // width, (stop - 1) // width + 1
        for col_tap in range(cols.taps):
            left, right = output_range(cols, col_tap)
            for channel in range(channels):
                plane = (group * channels + channel) * rows.input_length
                for row_tap in range(rows.taps):
                    line = (channel * rows.taps + row_tap) * cols.taps + col_tap
                    line *= stop - start
                    if not scatter:
                        fill(patches, line, line + stop - start, 0)
                    for row in range(first_row, stop_row):
                        y = row * rows.stride + first_pixel(rows, row_tap)
                        if 0 <= y < rows.input_length:
                            col = max(left, start - row * width)
                            count = min(right, stop - row * width) - col
                            x = col * cols.stride + first_pixel(cols, col_tap)
                            pixel = (plane + y) * cols.input_length + x
                            entry = line + row * width + col - start
                            move(image, pixel, cols.stride, patches, entry, count)

    def by_pixel(
        layer: Layer,
        image: np.ndarray,
        group: int,
        start: int,
        stop: int,
        patches: np.ndarray,
    ) -> None:
        rows, cols = layer.rows, layer.cols
        channels, width = layer.channels // layer.groups, cols.output_length
        line = cols.taps * channels
        adjacent = layer.groups == 1 and cols.dilation == 1
        row, col = divmod(start, width)
        for output in range(stop - start):
            x = col * cols.stride - cols.before
            left, right = 0, cols.taps
            if x < 0 or x + (cols.taps - 1) * cols.dilation >= cols.input_length:
                left, right = steps_inside(
                    x, cols.dilation, cols.taps, cols.input_length
                )
            # Taps whose channels are adjacent in the image move as one run
            run = right - left if adjacent else 1
            for row_tap in range(rows.taps):
                y = row * rows.stride + first_pixel(rows, row_tap)
                inside = 0 <= y < rows.input_length
                entry = (output * rows.taps + row_tap) * line
                if not scatter and (right - left < cols.taps or not inside):
                    fill(patches, entry, entry + line, 0)
                tap = left
                while inside and tap < right:
                    pixel = y * cols.input_length + x + tap * cols.dilation
                    pixel = pixel * layer.channels + group * channels
                    move(
                        image, pixel, 1, patches, entry + tap * channels, run * channels
                    )
                    tap += run
            row, col = (row, col + 1) if col + 1 < width else (row + 1, 0)

    return jitable(by_pixel if channels_last else by_plane)


@cache
def depthwise(channels_last: bool, result: int) -> Callable:
    """Add the products of two of a depthwise convolution's arrays to ``result``'s.

    It takes one image. The weights lie as (outputs, taps), or as (taps, outputs) for
    channels-last data. The innermost loop runs along a row, or along the channels.
    """

    def by_plane(
        layer: Layer, image: np.ndarray, weights: np.ndarray, output: np.ndarray
    ) -> None:
        rows, cols, step = layer.rows, layer.cols, layer.cols.stride
        for plane in range(layer.outputs):
            channel = plane // (layer.outputs // layer.channels)
            for tap in range(rows.taps * cols.taps):
                row_tap, col_tap = divmod(tap, cols.taps)
                top, bottom = output_range(rows, row_tap)
                left, right = output_range(cols, col_tap)
                x = left * step + first_pixel(cols, col_tap)
                index = plane * rows.taps * cols.taps + tap
                weight = weights[index]
                for row in range(top, bottom):
                    y = row * rows.stride + first_pixel(rows, row_tap)
                    pixel = (channel * rows.input_length + y) * cols.input_length + x
                    entry = (
                        plane * rows.output_length + row
                    ) * cols.output_length + left
                    total = image.dtype.type(0)
                    for i in range(right - left):
                        p, e = at(pixel + i * step), at(entry + i)
                        if result == OUTPUT:
                            output[e] += image[p] * weight
                        elif result == IMAGE:
                            image[p] += output[e] * weight
                        else:
                            total += image[p] * output[e]
                    if result == KERNEL:
                        weights[index] += total

    def by_pixel(
        layer: Layer, image: np.ndarray, weights: np.ndarray, output: np.ndarray
    ) -> None:
        rows, cols = layer.rows, layer.cols
        copies = layer.outputs // layer.channels
        for row in range(rows.output_length):
            for tap in range(rows.taps * cols.taps):
                row_tap, col_tap = divmod(tap, cols.taps)
                y = row * rows.stride + first_pixel(rows, row_tap)
                if not 0 <= y < rows.input_length:
                    continue
                left, right = output_range(cols, col_tap)
                for copy in range(copies):
                    index = tap * layer.outputs + copy
                    for col in range(left, right):
                        x = col * cols.stride + first_pixel(cols, col_tap)
                        pixel = (y * cols.input_length + x) * layer.channels
                        entry = (row * cols.output_length + col) * layer.outputs + copy
                        for i in range(layer.channels):
                            p = at(pixel + i)
                            w, e = at(index + i * copies), at(entry + i * copies)
                            if result == OUTPUT:
                                output[e] += image[p] * weights[w]
                            elif result == IMAGE:
                                image[p] += output[e] * weights[w]
                            else:
                                weights[w] += image[p] * output[e]

    return jitable(by_pixel if channels_last else by_plane)
