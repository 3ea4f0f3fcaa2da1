"""A convolution as a sum over its taps, each of which reads a shifted copy of the image.

Holding all the shifts would take the image's memory once for each tap. So a loop takes a
block of taps at a time, and scratch memory stays within four times input plus output.
"""

from collections.abc import Callable
from itertools import product
from math import gcd, prod
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pytensor.link.jax.dispatch import conv
from pytensor.link.jax.dispatch.spatial import full_like
from pytensor.link.jax.dispatch.spatial.slicing import reshape_axis, section, take
from pytensor.tensor.spatial import conv_geometry as geometry
from pytensor.tensor.spatial.conv_geometry import ConvAxis, Layer
from pytensor.tensor.spatial.windows import along, ceil_div


Tap: TypeAlias = int | Array

# The most phases of the stride that each get code of their own
MAX_PHASES = 16


def spatial_axes(layer: Layer) -> tuple[int, int]:
    return (-3, -2) if layer.channels_last else (-2, -1)


def padding_growth(layer: Layer) -> float:
    """The area of the padded image, over that of the image or of the output if larger."""
    axes = layer.rows, layer.cols
    padded = prod(a.before + a.input_length + a.after for a in axes)
    image, output = (
        prod(a.input_length for a in axes),
        prod(a.output_length for a in axes),
    )
    return padded / max(image, output)


class Shifts(NamedTuple):
    """How a layer's taps read an image whose pixels lie ``spread`` positions apart."""

    layer: Layer
    #: The `padding_growth` up to which the padding is written out
    max_growth: float
    spread: tuple[int, int] = (1, 1)

    @property
    def are_slices(self) -> bool:
        """Slices of a padded copy are fastest. Where that would be large, they are gathers."""
        return self.spread == (1, 1) and padding_growth(self.layer) <= self.max_growth

    def source(self, x: Array) -> Array:
        """What `read` takes."""
        if self.are_slices:
            return conv.pad(self.layer, x, conv.image_padding(self.layer))
        return x

    def read(self, source: Array, i: Tap, j: Tap, rows: range | None = None) -> Array:
        """The pixel of each output at tap ``(i, j)``, or of those in some rows."""
        layer, (height, width) = self.layer, spatial_axes(self.layer)
        rows = range(layer.rows.output_length) if rows is None else rows
        cols = range(layer.cols.output_length)
        if self.are_slices:
            lines = _slice(layer.rows, source, height, i, rows)
            return _slice(layer.cols, lines, width, j, cols)
        lines = _gather(layer.rows, self.spread[0], source, height, i, rows)
        return _gather(layer.cols, self.spread[1], lines, width, j, cols)


def _slice(
    geometry: ConvAxis, padded: Array, axis: int, tap: Tap, outputs: range
) -> Array:
    start = tap * geometry.dilation + outputs.start * geometry.stride
    length = (len(outputs) - 1) * geometry.stride + 1
    covered = lax.dynamic_slice_in_dim(padded, start, length, padded.ndim + axis)
    return lax.slice_in_dim(covered, 0, length, geometry.stride, padded.ndim + axis)


def _gather(
    geometry: ConvAxis, spread: int, x: Array, axis: int, tap: Tap, outputs: range
) -> Array:
    taps = np.arange(geometry.taps)[:, None]
    positions = np.array(outputs) * geometry.stride + taps * geometry.dilation
    pixels, between = np.divmod(positions - geometry.before, spread)
    is_real = (between == 0) & (pixels >= 0) & (pixels < x.shape[axis])
    pixels = jnp.asarray(np.where(is_real, pixels, -1), "int32")[tap]
    return jnp.where(along(axis, pixels >= 0, x.ndim), take(x, pixels, axis), 0)


class Blocks(NamedTuple):
    """A kernel cut into equal blocks of ``height`` by ``width`` taps."""

    layer: Layer
    height: int
    width: int

    @classmethod
    def of_at_most(cls, taps: int, layer: Layer) -> "Blocks":
        def largest_divisor(n: int, most: int) -> int:
            return max(d for d in range(1, max(min(n, most), 1) + 1) if n % d == 0)

        width = largest_divisor(layer.cols.taps, taps)
        return cls(layer, largest_divisor(layer.rows.taps, taps // width), width)

    @property
    def grid(self) -> tuple[int, int]:
        """How many blocks there are, down and across."""
        return self.layer.rows.taps // self.height, self.layer.cols.taps // self.width

    def taps(self, block: Tap) -> list[tuple[Tap, Tap]]:
        """Those of one block, in reading order."""
        _, across = self.grid
        # A number where there is no choice, so that XLA sees a static slice
        top, left = (block, 0) if across == 1 else divmod(block, across)
        return [
            (top * self.height + i, left * self.width + j)
            for i, j in product(range(self.height), range(self.width))
        ]

    def split(self, kernel: Array) -> Array:
        """The kernel as (blocks, taps in a block, outputs, channels in a group)."""
        (down, across), channels = self.grid, kernel.shape[:2]
        kernel = kernel.reshape(*channels, down, self.height, across, self.width)
        kernel = kernel.transpose(2, 4, 3, 5, 0, 1)
        return kernel.reshape(down * across, self.height * self.width, *channels)

    def join(self, blocks: Array) -> Array:
        """The inverse of `split`."""
        channels = blocks.shape[2:]
        blocks = blocks.reshape(*self.grid, self.height, self.width, *channels)
        blocks = blocks.transpose(4, 5, 0, 2, 1, 3)
        return blocks.reshape(*channels, self.layer.rows.taps, self.layer.cols.taps)

    def _indices(self) -> np.ndarray:
        return np.arange(prod(self.grid), dtype="int32")

    def sum(self, term: Callable[[Tap, Array], Array], kernel: Array) -> Array:
        """Add up ``term(block, weights)`` over the blocks."""
        weights = self.split(kernel)
        first = term(0, weights[0])
        if len(weights) == 1:
            return first

        def add(total: Array, block_and_weights: tuple) -> tuple[Array, None]:
            return total + term(*block_and_weights), None

        total, _ = lax.scan(add, full_like(first, 0), (self._indices(), weights))
        return total

    def map(self, weights: Callable[[Tap], Array]) -> Array:
        """The kernel whose blocks are ``weights(block)``."""
        if self.grid == (1, 1):
            return self.join(weights(0)[None])
        return self.join(lax.map(weights, self._indices()))


def _reversed(forward: ConvAxis) -> ConvAxis:
    """From the outputs, spread a stride apart, back to the pixels by the flipped kernel."""
    before, after = geometry.transposed_padding(forward)
    return forward._replace(
        input_length=forward.output_length,
        output_length=forward.input_length,
        stride=1,
        before=before,
        after=after,
    )


def _phase(
    backward: ConvAxis, stride: int, phase: int
) -> tuple[ConvAxis, slice] | None:
    """For the pixels ``phase + k * stride``: the taps that meet an output, and how they do."""
    positions = phase - backward.before + np.arange(backward.taps) * backward.dilation
    [taps] = np.nonzero(positions % stride == 0)
    if not len(taps):
        return None
    common = gcd(stride, backward.dilation)
    first, last = (int(positions[tap]) // stride for tap in (taps[0], taps[-1]))
    length = ceil_div(backward.output_length, stride)
    axis = backward._replace(
        output_length=length,
        taps=len(taps),
        dilation=backward.dilation // common,
        before=-first,
        after=last + length - backward.input_length,
    )
    return axis, slice(int(taps[0]), None, stride // common)


def input_gradient(convolve: Callable, layer: Layer, g: Array, kernel: Array) -> Array:
    """The gradient for the image, by ``convolve(layer, x, kernel, spread)``.

    Spreading the cotangent a stride apart would multiply mostly zeros. But the pixels of
    one phase within the stride all meet the same taps, and so are a convolution of their own.
    """
    flipped, strides = (
        conv.transposed_kernel(layer, kernel),
        (layer.rows.stride, layer.cols.stride),
    )
    backward = layer._replace(
        rows=_reversed(layer.rows),
        cols=_reversed(layer.cols),
        channels=layer.outputs,
        outputs=layer.channels,
    )
    if strides == (1, 1) or prod(strides) > MAX_PHASES:
        return convolve(backward, g, flipped, strides)  # type: ignore[no-any-return, unused-ignore]

    row_phases = [_phase(backward.rows, strides[0], i) for i in range(strides[0])]
    col_phases = [_phase(backward.cols, strides[1], j) for j in range(strides[1])]

    def of_phase(row_phase: tuple | None, col_phase: tuple | None) -> Array | None:
        if row_phase is None or col_phase is None:
            return None
        (rows, row_taps), (cols, col_taps) = row_phase, col_phase
        part = backward._replace(rows=rows, cols=cols)
        return convolve(part, g, flipped[:, :, row_taps, col_taps])  # type: ignore[no-any-return, unused-ignore]

    parts = [[of_phase(row, col) for col in col_phases] for row in row_phases]
    zeros = jnp.zeros_like(next(p for row in parts for p in row if p is not None))
    height, width = spatial_axes(layer)

    def interleave(phases: list, axis: int, length: int) -> Array:
        stacked = jnp.stack([zeros if p is None else p for p in phases], axis)
        total = stacked.shape[axis - 1] * len(phases)
        return section(reshape_axis(stacked, axis - 1, axis, (total,)), axis, 0, length)

    lines = [interleave(row, width, layer.cols.input_length) for row in parts]
    return interleave(lines, height, layer.rows.input_length)
