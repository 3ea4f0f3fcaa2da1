"""Convolution on a GPU as a direct sum of shifts, for layers whose groups have one channel.

cuDNN may take an FFT for those, which rounds by the largest output and spreads a NaN.

No array here has an axis of taps, since XLA may store one: gigabytes, for a large kernel.
Unlike in `conv_shifts.py`, the taps of a block form a rectangle and share one dynamic slice.
XLA splits a fusion of too many operands, and stores what crosses the cut.
"""

from functools import partial, reduce
from math import prod
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pytensor.link.jax.dispatch import conv
from pytensor.link.jax.dispatch.spatial import full_like
from pytensor.link.jax.dispatch.spatial.conv_sharing import merge, unmerge
from pytensor.link.jax.dispatch.spatial.conv_shifts import output_area, tap_count
from pytensor.link.jax.dispatch.spatial.gpu import stored
from pytensor.link.jax.dispatch.spatial.slicing import reshape_axis
from pytensor.tensor.spatial.conv_geometry import IMAGE, KERNEL, OUTPUT, ConvAxis, Layer
from pytensor.tensor.spatial.windows import ceil_div


# The most outputs in a group
MAX_OUTPUTS = 8
# Each output takes a copy of its channel, unless the copy has over so many times its bytes
MAX_COPY = 6
# The padded input is stored if it is at most so many times the input and the output together
MAX_PADDED = 1.5
# A kernel of up to so many taps is unrolled whole. A larger one is a loop over blocks.
MAX_UNROLL, MAX_BLOCK = 64, 32


def suits(layer: Layer, is_bank: bool) -> bool:
    """The outputs of a bank are those of many layers, and so do not count."""
    has_few_outputs = is_bank or layer.outputs <= MAX_OUTPUTS * layer.groups
    return layer.channels == layer.groups and has_few_outputs


class _Runs:
    """The taps of an axis, in equal runs of at ``most`` so many. The last may have an excess."""

    def __init__(self, geometry: ConvAxis, most: int):
        self.geometry = geometry
        self.count = ceil_div(geometry.taps, most)
        self.size = ceil_div(geometry.taps, self.count)
        self.excess = self.count * self.size - geometry.taps

    def shifts(self, x: Array, axis: int, run: Array | int) -> list[Array]:
        """What each tap of a run reads."""
        stride, dilation = self.geometry.stride, self.geometry.dilation
        reach = (self.geometry.output_length - 1) * stride + 1
        starts = range(0, self.size * dilation, dilation)
        first, length = run * self.size * dilation, starts[-1] + reach
        band = lax.dynamic_slice_in_dim(
            x, first, length, axis, allow_negative_indices=False
        )
        return [lax.slice_in_dim(band, i, i + reach, stride, axis) for i in starts]


class _Blocks:
    """A block is a run of the kernel's rows and a run of its columns, in reading order."""

    def __init__(self, layer: Layer, x: Array, widths: list[tuple[int, int, int]]):
        most = tap_count(layer) if tap_count(layer) <= MAX_UNROLL else MAX_BLOCK
        self.cols = _Runs(layer.cols, most)
        self.rows = _Runs(layer.rows, most // self.cols.size)
        self.count = self.rows.count * self.cols.count
        with_excess = [
            (before, after + runs.excess * runs.geometry.dilation, between)
            for (before, after, between), runs in zip(widths, (self.rows, self.cols))
        ]
        self.pad = partial(
            conv.pad, layer._replace(channels_last=False), x, with_excess
        )
        self.padded = self.pad()
        unpadded_area = prod(x.shape[2:]) + output_area(layer)
        self.is_vast = prod(self.padded.shape[2:]) > MAX_PADDED * unpadded_area

    def shifts(self, block: Array | int) -> list[Array]:
        i, j = divmod(block, self.cols.count)
        # XLA stores what is padded before the loop, and fuses what is padded in it
        lines = self.rows.shifts(self.pad() if self.is_vast else self.padded, 2, i)
        return [shift for line in lines for shift in self.cols.shifts(line, 3, j)]

    def split(self, xp: ModuleType, kernel: Array | np.ndarray) -> Array:
        """From (channels, height, width) to (blocks, taps in a block, channels)."""
        rows, cols = self.rows, self.cols
        padded: Array = xp.pad(kernel, [(0, 0), (0, rows.excess), (0, cols.excess)])
        runs = padded.reshape(-1, rows.count, rows.size, cols.count, cols.size)
        blocks = runs.transpose(1, 3, 2, 4, 0)
        return blocks.reshape(self.count, rows.size * cols.size, -1)

    def join(self, blocks: Array) -> Array:
        """The inverse of `split`, as (channels, 1, height, width)."""
        rows, cols = self.rows, self.cols
        runs = blocks.reshape(rows.count, cols.count, rows.size, cols.size, -1)
        size = rows.count * rows.size, cols.count * cols.size
        padded = runs.transpose(4, 0, 2, 1, 3).reshape(-1, 1, *size)
        return padded[..., : rows.geometry.taps, : cols.geometry.taps]


def _correlate(blocks: _Blocks, kernel: Array) -> Array:
    """Each channel under its own plane of ``kernel``, which is (channels, height, width)."""

    def of_block(block: Array | int, weights: Array, is_real: Array) -> Array:
        shifts = enumerate(blocks.shifts(block))
        terms = [shift * weights[tap, None, :, None, None] for tap, shift in shifts]
        # An excess tap is masked and not weighed by zero, since zero times NaN is NaN
        if blocks.rows.excess or blocks.cols.excess:
            terms = [jnp.where(is_real[tap, 0], t, 0) for tap, t in enumerate(terms)]
        return reduce(jnp.add, terms)

    def step(total: Array, block: tuple) -> tuple[Array, None]:
        return total + of_block(*block), None

    weights = blocks.split(jnp, kernel)
    is_real = blocks.split(np, np.ones((1, *kernel.shape[1:]), bool))
    first = of_block(0, weights[0], is_real[0])
    if blocks.count == 1:
        return first
    numbers = np.arange(blocks.count, dtype="int32")
    total, _ = lax.scan(step, full_like(first, 0), (numbers, weights, is_real))
    return total


def _kernel_gradient(blocks: _Blocks, g: Array) -> Array:
    def of_block(block: Array | int) -> Array:
        # XLA takes eight such sums in one pass. One `lax.reduce` of them all can fail to compile.
        by_image = [(shift * g).sum((2, 3)) for shift in blocks.shifts(block)]
        return jnp.stack(by_image).sum(1)

    if blocks.count == 1:
        return blocks.join(of_block(0))
    return blocks.join(lax.map(of_block, np.arange(blocks.count, dtype="int32")))


def _image_gradient(layer: Layer, g: Array, kernel: Array) -> Array:
    """The flipped kernel runs over the spread cotangent, and a group's outputs add up."""
    rows, cols = (
        along._replace(stride=1, output_length=along.input_length)
        for along in (layer.rows, layer.cols)
    )
    flipped = jnp.flip(kernel[:, 0], (1, 2))
    backward = layer._replace(rows=rows, cols=cols)
    by_output = _correlate(_Blocks(backward, g, conv.cotangent_padding(layer)), flipped)
    if layer.outputs == layer.groups:
        return by_output
    return reshape_axis(stored(by_output), -3, -3, (layer.groups, -1)).sum(2)


def _blocks_of_image(layer: Layer, x: Array) -> _Blocks:
    """Each output of a group gets its own copy of the channel, so the layer is depthwise."""
    if layer.outputs != layer.groups:
        x = stored(jnp.repeat(x, layer.outputs // layer.groups, 1))
    return _Blocks(layer, x, conv.image_padding(layer))


def _all_outputs(result: int, layer: Layer, first: Array, second: Array) -> Array:
    """The images and the cotangents have their channels first."""
    if result == IMAGE:
        return _image_gradient(layer, first, second)
    if result == KERNEL:
        return _kernel_gradient(_blocks_of_image(layer, first), second)
    return _correlate(_blocks_of_image(layer, first), second[:, 0])


def _output_by_output(result: int, layer: Layer, first: Array, second: Array) -> Array:
    """`_all_outputs` as a depthwise layer for each output of a group, and so with no copies."""
    groups, made = layer.groups, layer.outputs // layer.groups
    depthwise = partial(_all_outputs, result, layer._replace(outputs=groups))
    seconds = unmerge(second, -3 if result == KERNEL else -4, groups, made)
    if result != IMAGE:
        outs = jax.vmap(partial(depthwise, first))(seconds)
        return merge(outs, -3 if result == OUTPUT else -4, groups)

    def step(total: Array, operands: tuple) -> tuple[Array, None]:
        return total + depthwise(*operands), None

    firsts = unmerge(first, -3, groups, made)
    zeros = full_like(depthwise(firsts[0], seconds[0]), 0)
    total, _ = lax.scan(step, zeros, (firsts, seconds))
    return total


def convolve(result: int, layer: Layer, first: Array, second: Array) -> Array:
    """`conv.convolve`, summed with the channels first and in 32 bits or more."""
    conv.check_padded_area(layer)
    dtype, axis = first.dtype, conv.channel_axis(layer)
    wide = np.promote_types(dtype, "float32")
    first, second = (x.astype(wide) for x in stored((first, second)))
    first = jnp.moveaxis(first, axis, 1)
    if result == KERNEL:
        second = jnp.moveaxis(second, axis, 1)

    copy_bytes = prod(conv.padded_size(layer)) * wide.itemsize
    is_large = copy_bytes > MAX_COPY * output_area(layer) * dtype.itemsize
    if is_large and layer.outputs != layer.groups:
        out = _output_by_output(result, layer, first, second)
    else:
        out = _all_outputs(result, layer, first, second)
    return stored(
        (out if result == KERNEL else jnp.moveaxis(out, 1, axis)).astype(dtype)
    )
