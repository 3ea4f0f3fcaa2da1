"""Convolution. A kernel is ``kernel(layer, result, batch, image, weights, output)``.

It works out the flat array named by ``result`` from the other two. A gradient starts as zeros.
"""

from collections.abc import Callable

import numpy as np
from numba.np.linalg import ensure_blas

from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.link.numba.dispatch.spatial import (
    Flat,
    funcify_lay_axes,
    jitable,
    make_jitable,
    njit,
    tuned_kernel,
)
from pytensor.link.numba.dispatch.spatial.cache_key import cache_key
from pytensor.link.numba.dispatch.spatial.conv_im2col import convolve
from pytensor.link.numba.dispatch.spatial.loops import fill
from pytensor.tensor.conv import BaseConv
from pytensor.tensor.spatial import conv_checks
from pytensor.tensor.spatial import conv_geometry as geometry
from pytensor.tensor.spatial.conv_checks import check_channels, check_transposed_axis
from pytensor.tensor.spatial.conv_geometry import IMAGE, KERNEL, OUTPUT, Layer
from pytensor.tensor.spatial.size import check_area, check_shape, static_length


make_jitable(geometry)
make_jitable(conv_checks)


@jitable
def _flat(array: np.ndarray) -> Flat:
    return np.ascontiguousarray(array).ravel()


def static_layer(op: BaseConv, node: Apply) -> Layer | None:
    """The layer, if all but the batch is known before the call, and is not empty."""
    first, second = (x.type.shape for x in node.inputs[:2])
    lengths = [static_length(length) for length in node.inputs[2:]]
    of_second = second if op.roles[1] == KERNEL else second[-3:]
    if not all([*first[-3:], *of_second, *lengths]):
        return None
    return op.layer(op.checked_shapes(first, second, *lengths), lengths[0])  # type: ignore[arg-type]


def _funcify_layer(op: BaseConv, node: Apply) -> Callable:
    """The checked layer, given the operands' shapes, the groups and any size."""
    if static := static_layer(op, node):
        return njit(lambda *_: static)
    lay_axes, subject, rules = funcify_lay_axes(op), op.subject(), tuple(op.rules())
    axis, channel_axis, last = op.axes[0], op.channel_axis, op.channel_axis == -1
    for_image, for_kernel = op.result == IMAGE, op.result == KERNEL

    @njit
    def layer(first: tuple, second: tuple, groups: int, given: tuple) -> Layer:
        size, channels = (first[axis], first[axis + 1]), first[channel_axis]
        if for_kernel:
            outputs, taps = second[channel_axis], (given[0].item(), given[1].item())
            group_channels = channels // max(groups, 1)
        else:
            outputs, group_channels, taps = second[0], second[1], (second[2], second[3])
        kernel = outputs, group_channels, taps[0], taps[1]
        check_channels(first, kernel, groups, channel_axis, for_image)
        if for_image:
            wanted = given[0].item(), given[1].item()
            for rule, n, k, m in zip(rules, size, taps, wanted):
                check_transposed_axis(subject, rule, n, k, m)
            size, channels = wanted, group_channels * groups
        if for_image or for_kernel:
            check_area("The result", given[0].item(), given[1].item())
        rows, cols = lay_axes(size[0], size[1], taps[0], taps[1])
        return Layer(rows, cols, groups, channels, outputs, last)

    return layer


@register_funcify_and_cache_key(BaseConv)
def numba_funcify_Conv(op: BaseConv, node: Apply, **kwargs: object) -> tuple:
    ensure_blas()
    kernel = tuned_kernel(op, node) or convolve
    lay, result = _funcify_layer(op, node), op.result
    for_output, for_image = result == OUTPUT, result == IMAGE

    @njit
    def conv(a: np.ndarray, b: np.ndarray, *lengths: np.ndarray) -> np.ndarray:
        layer = lay(a.shape, b.shape, lengths[0].item(), lengths[1:])
        x, weights, y = geometry.shapes(layer, 1)
        image, output = a.shape[:-3] + x[1:], a.shape[:-3] + y[1:]
        if for_output:
            shapes, out = (image, weights), np.empty(output, a.dtype)
            arrays = _flat(a), _flat(b), _flat(out)
        elif for_image:
            shapes, out = (output, weights), np.zeros(image, a.dtype)
            arrays = _flat(out), _flat(b), _flat(a)
        else:
            shapes, out = (image, output), np.zeros(weights, a.dtype)
            arrays = _flat(a), _flat(out), _flat(b)
        check_shape(a.shape, shapes[0])
        check_shape(b.shape, shapes[1])
        if a.size and b.size and out.size:
            image_size = x[1] * x[2] * x[3]
            kernel(layer, result, len(arrays[0]) // image_size, *arrays)
        elif for_output:
            fill(arrays[2], 0, out.size, 0)
        return out

    return conv, cache_key(conv)
