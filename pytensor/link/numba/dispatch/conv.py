"""Convolution as BLAS products with the image's patches, a strip of outputs at a time.

The kernels take flat, writable arrays, and their geometry at run time. So a network
compiles each once, however many kinds of layer it has.
"""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic

from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch import conv_loops
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.link.numba.dispatch.conv_loops import depthwise, patch_mover
from pytensor.link.numba.dispatch.spatial import at, cache_key, fill, jitable
from pytensor.tensor.conv import IMAGE, KERNEL, OUTPUT, BaseConv
from pytensor.tensor.spatial import sweeps
from pytensor.tensor.spatial.arguments import CHANNELS_LAST, MAX_LENGTH
from pytensor.tensor.spatial.size import check_shape, static_length
from pytensor.tensor.spatial.sweeps import (
    Layer,
    check_channels,
    check_divisible,
    image_shape,
    is_identity,
    kernel_shape,
    lay_sweeps,
    output_shape,
)


# A strip's patches should stay in the cache. But BLAS repacks the weights for each strip,
# so one with long patches has MIN_STRIP_PIXELS of them, up to MAX_STRIP_SIZE numbers.
STRIP_SIZE = 2**16
MIN_STRIP_PIXELS = 512
MAX_STRIP_SIZE = 2**21

for function in (
    check_channels,
    check_divisible,
    image_shape,
    is_identity,
    kernel_shape,
    lay_sweeps,
    output_shape,
    sweeps.convolved_size,
    sweeps.lay_sweep,
):
    jitable(function)

# The letters by which BLAS names a dtype, and how to read a matrix
SINGLE, DOUBLE, PLAIN, TRANSPOSED = b"sdnt"
# What Numba's `np.dot` calls. Unlike `np.dot`, it can add to a block of a larger matrix.
_gemm: Callable = types.ExternalFunction(
    "numba_xxgemm",
    types.intc(
        *[types.int8] * 3,  # The dtype, and whether to transpose A and B
        *[types.intp] * 3,  # m, n and k
        *(types.voidptr, types.voidptr, types.intp),  # alpha, A and its stride
        *(types.voidptr, types.intp),  # B and its stride
        *(types.voidptr, types.voidptr, types.intp),  # beta, C and its stride
    ),
)


@jitable
def _multiply(
    left: np.ndarray,
    transpose_left: bool,
    right: np.ndarray,
    transpose_right: bool,
    out: np.ndarray,
    add: bool,
) -> None:
    """Write or add ``left @ right`` to ``out``. All three have contiguous rows."""
    size = out.itemsize
    if max(left.strides[0], right.strides[0], out.strides[0]) // size > MAX_LENGTH:
        raise ValueError("BLAS cannot convolve a plane of more than 2**31 - 1 pixels")
    factors = np.empty(2, out.dtype)
    factors[0], factors[1] = 1, add
    # BLAS reads each matrix by columns, so it is asked for the transposed product
    status = _gemm(
        SINGLE if size == 4 else DOUBLE,
        TRANSPOSED if transpose_right else PLAIN,
        TRANSPOSED if transpose_left else PLAIN,
        out.shape[1],
        out.shape[0],
        left.shape[0] if transpose_left else left.shape[1],
        factors.ctypes,
        right.ctypes,
        right.strides[0] // size,
        left.ctypes,
        left.strides[0] // size,
        factors[1:].ctypes,
        out.ctypes,
        out.strides[0] // size,
    )
    if status:
        raise RuntimeError("Numba could not load BLAS from SciPy")


@jitable
def _block(
    matrix: np.ndarray, top: int, height: int, left: int, width: int
) -> np.ndarray:
    return matrix[top : top + height, left : left + width]


@cache
def _products(channels_last: bool, result: int) -> Callable:
    """Work out ``result``'s array of one image from the other two, through patches.

    The weights are a matrix with a row for each output, in the order of a patch.
    """
    move_patches = patch_mover(channels_last, result == IMAGE)

    @jitable
    def strip(
        array: np.ndarray,
        pixels: int,
        start: int,
        count: int,
        first: int,
        channels: int,
    ) -> np.ndarray:
        """Some of the pixels and some of the channels, in the data's layout."""
        others = array.size // pixels
        if channels_last:
            return _block(array.reshape(pixels, others), start, count, first, channels)
        return _block(array.reshape(others, pixels), first, channels, start, count)

    @jitable
    def multiply(patches: np.ndarray, weights: np.ndarray, output: np.ndarray) -> None:
        if result == OUTPUT and channels_last:
            _multiply(patches, False, weights, True, output, False)
        elif result == OUTPUT:
            _multiply(weights, False, patches, False, output, False)
        elif result == IMAGE and channels_last:
            _multiply(output, False, weights, False, patches, False)
        elif result == IMAGE:
            _multiply(weights, True, output, False, patches, False)
        else:
            _multiply(output, channels_last, patches, not channels_last, weights, True)

    @jitable
    def products(
        layer: Layer, image: np.ndarray, weights: np.ndarray, output: np.ndarray
    ) -> None:
        pixels = layer.rows.output_length * layer.cols.output_length
        outputs, depth = layer.outputs // layer.groups, weights.size // layer.outputs
        # The patches of a 1x1 kernel are the image itself
        in_place = is_identity(layer.rows) and is_identity(layer.cols)
        step = max(
            STRIP_SIZE // depth, min(MIN_STRIP_PIXELS, MAX_STRIP_SIZE // depth), 1
        )
        step = min(step, pixels) if not in_place else min(pixels, MAX_LENGTH)
        scratch = np.empty(0 if in_place else step * depth, image.dtype)
        matrix = weights.reshape(layer.outputs, depth)
        for start in range(0, pixels, step):
            count = min(step, pixels - start)
            for group in range(layer.groups):
                if in_place:
                    patches = strip(image, pixels, start, count, group * depth, depth)
                else:
                    patches = strip(scratch[: count * depth], count, 0, count, 0, depth)
                if result != IMAGE and not in_place:
                    move_patches(layer, image, group, start, start + count, scratch)
                multiply(
                    patches,
                    _block(matrix, group * outputs, outputs, 0, depth),
                    strip(output, pixels, start, count, group * outputs, outputs),
                )
                if result == IMAGE and not in_place:
                    move_patches(layer, image, group, start, start + count, scratch)

    return products


@jitable
def _transpose(source: np.ndarray, height: int, width: int, out: np.ndarray) -> None:
    """Copy a flat stack of matrices to ``out``, each transposed."""
    for start in range(0, source.size, height * width):
        for col in range(width):
            for row in range(height):
                entry = at(start + col * height + row)
                out[entry] = source[at(start + row * width + col)]


@cache
def _kernel(channels_last: bool, result: int, grouped: bool) -> Callable:
    """Work out ``result``'s flat array from the other two. A gradient starts as zeros."""
    products, loops = _products(channels_last, result), depthwise(channels_last, result)

    @jitable
    def sum_depthwise(
        layer: Layer, images: np.ndarray, weights: np.ndarray, outputs: np.ndarray
    ) -> None:
        if result == KERNEL:
            # Added one by one, the many terms of a weight would be lost in float32
            totals = np.zeros(weights.size, np.float64)
            for n in range(len(images)):
                loops(layer, images[n], totals, outputs[n])
            for i in range(weights.size):
                weights[i] = totals[i]
        else:
            for n in range(len(images)):
                if result == OUTPUT:
                    fill(outputs[n], 0, outputs.shape[1], 0)
                loops(layer, images[n], weights, outputs[n])

    @jitable
    def run(
        layer: Layer,
        batch: int,
        image: np.ndarray,
        kernel: np.ndarray,
        output: np.ndarray,
    ) -> None:
        taps = layer.rows.taps * layer.cols.taps
        is_depthwise = grouped and layer.groups == layer.channels
        # For channels-last data, the channels of a tap must be adjacent in the weights
        lanes = layer.outputs if is_depthwise else layer.channels // layer.groups
        reorder = channels_last and taps > 1 and lanes > 1
        weights = np.zeros(kernel.size, kernel.dtype) if reorder else kernel
        if result != KERNEL and reorder:
            _transpose(kernel, lanes, taps, weights)

        images, outputs = image.reshape(batch, -1), output.reshape(batch, -1)
        # Numba drops a branch that the constant `grouped` rules out
        if grouped and is_depthwise:
            sum_depthwise(layer, images, weights, outputs)
        else:
            for n in range(batch):
                products(layer, images[n], weights, outputs[n])

        if result == KERNEL and reorder:
            _transpose(weights, taps, lanes, kernel)

    return run


@intrinsic
def _as_writable(typing_context: Any, array: types.Array) -> tuple:
    """Drop an array's read-only type, for which Numba would compile each kernel again."""
    writable = array.copy(readonly=False)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return impl_ret_borrowed(context, builder, writable, args[0])

    return writable(array), codegen


@jitable
def _flat(array: np.ndarray) -> np.ndarray:
    return _as_writable(np.ascontiguousarray(array)).reshape(array.size)  # type: ignore[call-arg]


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


@cache
def _compile(op: BaseConv, grouped: bool) -> Callable:
    """All the nodes of one Op share this function."""
    channels_last, result = op.axes == CHANNELS_LAST, op.roles[2]
    rule = op.subject, op.rules, op.dilation, channels_last
    (row_axis, col_axis), channel_axis = op.axes, op.channel_axis
    run = _kernel(channels_last, result, grouped)

    def conv(x: np.ndarray, kernel: np.ndarray, groups: np.ndarray) -> np.ndarray:
        lengths = x.shape[row_axis], x.shape[col_axis], kernel.shape[2], kernel.shape[3]
        channels, outputs = x.shape[channel_axis], kernel.shape[0]
        layer = _lay(rule, lengths, channels, outputs, kernel.shape[1], groups.item())
        shape = x.shape[:-3] + output_shape(layer, 1)[1:]
        if x.size == 0 or kernel.size == 0:
            return np.zeros(shape, x.dtype)
        out = np.empty(shape, x.dtype)
        run(layer, _batch_length(shape), _flat(x), _flat(kernel), _flat(out))
        return out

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
            run(layer, _batch_length(g.shape), _flat(out), _flat(kernel), _flat(g))
        return out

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
            run(layer, _batch_length(x.shape), _flat(x), _flat(out), _flat(g))
        return out

    functions: dict[int, Callable] = {
        OUTPUT: conv,
        IMAGE: conv_input_grad,
        KERNEL: conv_kernel_grad,
    }
    return jitable(functions[result])


@register_funcify_and_cache_key(BaseConv)
def numba_funcify_Conv(op: BaseConv, node: Apply, **kwargs: Any) -> tuple:
    # Without groups, the depthwise loops need not be compiled
    grouped = static_length(node.inputs[2]) != 1
    key = cache_key(op, node, sys.modules[__name__], conv_loops)
    return _compile(op, grouped), f"{key}_{grouped}"
