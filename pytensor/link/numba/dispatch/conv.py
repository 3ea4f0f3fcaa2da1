import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import typeof, types

from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.link.numba.dispatch.spatial import (
    cache_key,
    depthwise,
    jitable,
    njit,
    patches,
)
from pytensor.link.numba.dispatch.spatial.linking import flat, separately
from pytensor.tensor.conv import BaseConv, Conv, ConvInputGrad, ConvKernelGrad
from pytensor.tensor.spatial import sweeps
from pytensor.tensor.spatial.arguments import CHANNELS_LAST
from pytensor.tensor.spatial.size import check_shape, static_length
from pytensor.tensor.spatial.sweeps import (
    Layer,
    Sweep,
    check_channels,
    check_divisible,
    image_shape,
    kernel_shape,
    lay_sweeps,
    output_shape,
)


for function in (
    check_channels,
    check_divisible,
    image_shape,
    kernel_shape,
    lay_sweeps,
    output_shape,
    sweeps.convolved_size,
    sweeps.first_pixel,
    sweeps.is_identity,
    sweeps.lay_sweep,
    sweeps.output_range,
    sweeps.steps_inside,
):
    jitable(function)


@jitable
def _flat(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).ravel()


@jitable
def _batch_length(shape: tuple) -> int:
    length = 1
    for axis in range(len(shape) - 3):
        length *= shape[axis]
    return length


@jitable
def _lay(
    rule: tuple,
    lengths: tuple,
    channels: int,
    outputs: int,
    group_channels: int,
    groups: int,
) -> Layer:
    subject, rules, dilation, channels_last = rule
    check_divisible("The input's channels", channels, groups)
    check_channels(channels, group_channels, groups)
    check_divisible("The kernel's outputs", outputs, groups)
    rows, cols = lay_sweeps(subject, rules, dilation, lengths)
    return Layer(rows, cols, groups, channels, outputs, channels_last)


def _rule(op: BaseConv) -> tuple:
    return op.subject, op.rules, op.dilation, op.axes == CHANNELS_LAST


def _is_grouped(node: Apply) -> bool:
    return static_length(node.inputs[2]) != 1


def _key(op: BaseConv, node: Apply) -> str:
    return f"{cache_key(op, node, sys.modules[__name__])}_{_is_grouped(node)}"


def _funcify_kernel(op: BaseConv, node: Apply) -> Callable:
    """A function of the layer, the length of the batch, and the three flat arrays."""
    result, sweep = op.roles[2], Sweep(*[1] * len(Sweep._fields))
    signature = (
        *(typeof(Layer(sweep, sweep, 1, 1, 1, True)), types.int64, types.int64),
        *[flat(node.out.type.numpy_dtype, readonly=True)] * 3,
    )
    general = separately(patches.convolve, *signature)
    # Without groups, the depthwise loops need not be compiled
    by_channel = (
        separately(depthwise.convolve, *signature) if _is_grouped(node) else general
    )
    return _either(general, by_channel, result)


@cache
def _either(general: Callable, by_channel: Callable, result: int) -> Callable:
    @njit
    def kernel(layer: Layer, batch: int, arrays: tuple) -> None:
        if layer.groups == layer.channels:
            by_channel((layer, result, batch, *arrays))
        else:
            general((layer, result, batch, *arrays))

    return kernel


@register_funcify_and_cache_key(Conv)
def numba_funcify_Conv(op: Conv, node: Apply, **kwargs: Any) -> tuple:
    rule, run = _rule(op), _funcify_kernel(op, node)
    (row_axis, col_axis), channel_axis = op.axes, op.channel_axis

    @njit
    def conv(x: np.ndarray, kernel: np.ndarray, groups: np.ndarray) -> np.ndarray:
        lengths = x.shape[row_axis], x.shape[col_axis], kernel.shape[2], kernel.shape[3]
        channels, outputs = x.shape[channel_axis], kernel.shape[0]
        layer = _lay(rule, lengths, channels, outputs, kernel.shape[1], groups.item())
        shape = x.shape[:-3] + output_shape(layer, 1)[1:]
        if x.size == 0 or kernel.size == 0:
            return np.zeros(shape, x.dtype)
        out = np.empty(shape, x.dtype)
        run(layer, _batch_length(shape), (_flat(x), _flat(kernel), _flat(out)))
        return out

    return conv, _key(op, node)


@register_funcify_and_cache_key(ConvInputGrad)
def numba_funcify_ConvInputGrad(op: ConvInputGrad, node: Apply, **kwargs: Any) -> tuple:
    rule, run = _rule(op), _funcify_kernel(op, node)

    @njit
    def conv_input_grad(
        g: np.ndarray,
        kernel: np.ndarray,
        groups: np.ndarray,
        height: np.ndarray,
        width: np.ndarray,
    ) -> np.ndarray:
        lengths = height.item(), width.item(), kernel.shape[2], kernel.shape[3]
        channels, outputs = kernel.shape[1] * groups.item(), kernel.shape[0]
        layer = _lay(rule, lengths, channels, outputs, kernel.shape[1], groups.item())
        check_shape(g.shape, g.shape[:-3] + output_shape(layer, 1)[1:])
        out = np.zeros(g.shape[:-3] + image_shape(layer, 1)[1:], g.dtype)
        if g.size and out.size:
            run(layer, _batch_length(g.shape), (_flat(out), _flat(kernel), _flat(g)))
        return out

    return conv_input_grad, _key(op, node)


@register_funcify_and_cache_key(ConvKernelGrad)
def numba_funcify_ConvKernelGrad(
    op: ConvKernelGrad, node: Apply, **kwargs: Any
) -> tuple:
    rule, run = _rule(op), _funcify_kernel(op, node)
    (row_axis, col_axis), channel_axis = op.axes, op.channel_axis

    @njit
    def conv_kernel_grad(
        x: np.ndarray,
        g: np.ndarray,
        groups: np.ndarray,
        height: np.ndarray,
        width: np.ndarray,
    ) -> np.ndarray:
        lengths = x.shape[row_axis], x.shape[col_axis], height.item(), width.item()
        channels, outputs = x.shape[channel_axis], g.shape[channel_axis]
        group_channels = channels // max(groups.item(), 1)
        layer = _lay(rule, lengths, channels, outputs, group_channels, groups.item())
        check_shape(g.shape, x.shape[:-3] + output_shape(layer, 1)[1:])
        out = np.zeros(kernel_shape(layer), x.dtype)
        if x.size and g.size:
            run(layer, _batch_length(x.shape), (_flat(x), _flat(out), _flat(g)))
        return out

    return conv_kernel_grad, _key(op, node)
