"""A convolution as a sum over its taps, each of which reads a shifted copy of the image.

Holding all the shifts would take the image's memory once for each tap. So a loop takes a
block of taps at a time. Taps are numbered in the kernel's reading order.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pytensor.link.jax.dispatch import conv
from pytensor.link.jax.dispatch.spatial import full_like
from pytensor.link.jax.dispatch.spatial.slicing import take
from pytensor.tensor.spatial.conv_geometry import ConvAxis, Layer
from pytensor.tensor.spatial.windows import along


#: Traced within a loop, and otherwise NumPy's, so that XLA sees static slices
Taps: TypeAlias = Array | np.ndarray


def spatial_axes(layer: Layer) -> tuple[int, int]:
    return (-3, -2) if layer.channels_last else (-2, -1)


def tap_count(layer: Layer) -> int:
    return layer.rows.taps * layer.cols.taps


def input_area(layer: Layer) -> int:
    return layer.rows.input_length * layer.cols.input_length


def output_area(layer: Layer) -> int:
    return layer.rows.output_length * layer.cols.output_length


def plane_numbers(layer: Layer) -> int:
    """How many numbers one image and its output hold."""
    return layer.channels * input_area(layer) + layer.outputs * output_area(layer)


class Shifts(NamedTuple):
    """How a layer's taps read an image."""

    layer: Layer
    #: The most that a padded copy may hold, over `plane_numbers`
    max_growth: float

    @property
    def padding(self) -> list[tuple[int, int, int]]:
        axes = self.layer.rows, self.layer.cols
        return [(max(along.before, 0), max(along.after, 0), 0) for along in axes]

    @property
    def are_slices(self) -> bool:
        """Slices of a padded copy are fastest. Gathers spare one that is large or little read."""
        layer, (rows, cols) = self.layer, map(sum, self.padding)
        area = (layer.rows.input_length + rows) * (layer.cols.input_length + cols)
        is_small = layer.channels * area <= self.max_growth * plane_numbers(layer)
        is_read = area <= 4 * tap_count(layer) * output_area(layer)
        return rows == cols == 0 or (is_small and is_read)

    def source(self, x: Array) -> Array:
        """What `read` takes."""
        return conv.pad(self.layer, x, self.padding) if self.are_slices else x

    def read(
        self,
        source: Array,
        tap: Taps,
        rows: range | None = None,
        channel: int | None = None,
    ) -> Array:
        """The pixel of each output at one tap, or only of some rows, or one channel of slices.

        That is one slice, since XLA would store a first one that several others read.
        """
        layer, (height, width) = self.layer, spatial_axes(self.layer)
        rows = range(layer.rows.output_length) if rows is None else rows
        cols = range(layer.cols.output_length)
        i, j = divmod(tap, layer.cols.taps)
        if not self.are_slices:
            lines = _gather(layer.rows, source, height, i, rows)
            return _gather(layer.cols, lines, width, j, cols)

        starts: list = [np.int32(0)] * source.ndim
        lengths, steps = list(source.shape), [1] * source.ndim
        if channel is not None:
            starts[-3], lengths[-3] = np.int32(channel), 1
        for axis, geometry, k, outputs in (
            (height, layer.rows, i, rows),
            (width, layer.cols, j, cols),
        ):
            first = outputs.start * geometry.stride + max(-geometry.before, 0)
            starts[axis] = first + k * geometry.dilation
            lengths[axis] = (len(outputs) - 1) * geometry.stride + 1
            steps[axis] = geometry.stride
        covered = lax.dynamic_slice(
            source, starts, lengths, allow_negative_indices=False
        )
        return lax.slice(covered, [0] * source.ndim, lengths, steps)


def _gather(
    geometry: ConvAxis, x: Array, axis: int, tap: Taps, outputs: range
) -> Array:
    first = np.array(outputs, "int32") * geometry.stride - geometry.before
    pixels = first + tap * geometry.dilation
    is_real = along(axis, (pixels >= 0) & (pixels < x.shape[axis]), x.ndim)
    return jnp.where(is_real, take(x, pixels, axis), 0)


def _blocks(layer: Layer, most: int) -> list[np.ndarray]:
    """A matrix whose rows are equal blocks of taps, and perhaps another for the rest."""
    taps = np.arange(tap_count(layer), dtype="int32")
    most = min(max(most, 1), len(taps))
    # The rest is compiled too, so a block may be a quarter smaller if that leaves fewer over
    sizes = range(most, 3 * most // 4, -1)
    size = min(sizes, key=lambda size: len(taps) % size)
    equal, rest = np.split(taps, [len(taps) - len(taps) % size])
    return [blocks for blocks in (equal.reshape(-1, size), rest[None]) if blocks.size]


def sum_over_blocks(layer: Layer, most: int, term: Callable[[Taps], Array]) -> Array:
    """Add up ``term(taps)`` over blocks of at ``most`` so many taps."""
    equal, *rest = _blocks(layer, most)
    total = term(equal[0])
    if len(equal) > 1:
        total, _ = lax.scan(
            lambda t, taps: (t + term(taps), None), full_like(total, 0), equal
        )
    return total + term(rest[0][0]) if rest else total


def join_blocks(layer: Layer, most: int, weights: Callable[[Taps], Array]) -> Array:
    """A kernel, from ``weights(taps)`` of shape (taps, outputs, channels in a group)."""
    parts = [
        weights(blocks[0])
        if len(blocks) == 1
        else lax.collapse(lax.map(weights, blocks), 0, 2)
        for blocks in _blocks(layer, most)
    ]
    by_tap = jnp.moveaxis(jnp.concatenate(parts), 0, -1)
    return by_tap.reshape(*by_tap.shape[:2], layer.rows.taps, layer.cols.taps)
