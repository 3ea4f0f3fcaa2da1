"""The gradient for the image, as convolutions of the cotangent with a stride of 1.

Spreading the cotangent a stride apart would multiply mostly zeros. But the pixels of one
phase within the stride all meet the same taps, and so are a convolution of their own.
Neighbouring phases that meet them alike are one convolution, with outputs for each phase.
"""

from collections.abc import Callable
from itertools import groupby
from math import gcd
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pytensor.link.jax.dispatch import conv
from pytensor.link.jax.dispatch.spatial.conv_shifts import spatial_axes
from pytensor.link.jax.dispatch.spatial.slicing import reshape_axis, section, take
from pytensor.tensor.spatial.conv_geometry import (
    ConvAxis,
    Layer,
    is_dilated,
    is_padded,
    transposed_padding,
)
from pytensor.tensor.spatial.windows import ceil_div


class Phases(NamedTuple):
    """Neighbours with the same geometry, or with none if they meet no tap."""

    geometry: ConvAxis | None
    taps: np.ndarray  # Of the flipped kernel, with a row for each phase


def phases(forward: ConvAxis) -> list[Phases]:
    """Phase ``p`` is the pixels ``p``, ``p + stride`` and so on."""
    stride, (before, _) = forward.stride, transposed_padding(forward)
    length = ceil_div(forward.input_length, stride)
    # Where each tap reads the spread cotangent, for pixel 0
    reads = np.arange(forward.taps) * forward.dilation - before

    def meets(phase: int) -> tuple[ConvAxis | None, np.ndarray]:
        [taps] = np.nonzero((reads + phase) % stride == 0)
        if not len(taps):
            return None, taps
        first, last = ((reads[taps[[0, -1]]] + phase) // stride).tolist()
        geometry = ConvAxis(
            input_length=forward.output_length,
            output_length=length,
            taps=len(taps),
            stride=1,
            dilation=forward.dilation // gcd(stride, forward.dilation)
            if len(taps) > 1
            else 1,
            before=-first,
            after=last + length - forward.output_length,
        )
        return geometry, taps

    each = map(meets, range(min(stride, forward.input_length)))
    return [
        Phases(geometry, np.array([taps for _, taps in alike]))
        for geometry, alike in groupby(each, key=lambda met: met[0])
    ]


def _share_padding(runs: list[Phases]) -> tuple[list[Phases], tuple[int, int, int]]:
    """The padding that serves them all, and their geometry within it. Or each pads a copy."""
    geometries = [run.geometry for run in runs if run.geometry]
    if len(geometries) < 2:
        return runs, (0, 0, 0)
    before = max(0, *(geometry.before for geometry in geometries))
    after = max(0, *(geometry.after for geometry in geometries))

    def within(geometry: ConvAxis) -> ConvAxis:
        return geometry._replace(
            input_length=before + geometry.input_length + after,
            before=geometry.before - before,
            after=geometry.after - after,
        )

    return [Phases(geometry and within(geometry), taps) for geometry, taps in runs], (
        before,
        after,
        0,
    )


def _select(kernel: Array, taps: np.ndarray, axis: int) -> Array:
    """Replace an axis by the two of ``taps``. XLA would not see that a gather takes them all."""
    if taps.shape == (1, kernel.shape[axis]):
        return jnp.expand_dims(kernel, axis - 1)
    return take(kernel, taps, axis)


def convolve_then_crop(
    convolve: Callable, layer: Layer, g: Array, kernel: Array
) -> Array:
    """A phase by ``convolve`` of the whole cotangent, with no negative padding.

    That gives a few outputs too many. Cropping ``g`` instead would copy it for each phase.
    """
    # With no padding at all, XLA 0.10 takes up to five times as long over a few channels.
    # But a dilated layer would write that padding out.
    least_after = 0 if is_padded(layer) or is_dilated(layer) else 1

    def whole(along: ConvAxis) -> ConvAxis:
        before, after = max(along.before, 0), max(along.after, least_after)
        surplus = (before - along.before) + (after - along.after)
        return along._replace(
            output_length=along.output_length + surplus, before=before, after=after
        )

    out: Array = convolve(
        layer._replace(rows=whole(layer.rows), cols=whole(layer.cols)), g, kernel
    )
    for axis, along in zip(spatial_axes(layer), (layer.rows, layer.cols), strict=True):
        out = section(out, axis, max(-along.before, 0), along.output_length)
    return out


def input_gradient(convolve: Callable, layer: Layer, g: Array, kernel: Array) -> Array:
    """By ``convolve(layer, x, kernel)``."""
    flipped = conv.transposed_kernel(layer, kernel)
    (down, rows), (across, cols) = (
        _share_padding(phases(a)) for a in (layer.rows, layer.cols)
    )
    g = conv.pad(layer, g, [rows, cols])
    size = [ceil_div(a.input_length, a.stride) for a in (layer.rows, layer.cols)]
    channel_axis = conv.channel_axis(layer)

    def of_phases(rows: Phases, cols: Phases) -> Array:
        """With the height and the width each followed by its phases."""
        counts = len(rows.taps), len(cols.taps)
        outputs = layer.channels * counts[0] * counts[1]
        if rows.geometry and cols.geometry:
            part = Layer(
                rows.geometry,
                cols.geometry,
                layer.groups,
                layer.outputs,
                outputs,
                layer.channels_last,
            )
            # As (channels, row phases, column phases, outputs in a group, height, width)
            weights = _select(_select(flipped, rows.taps, -2), cols.taps, -1)
            weights = weights.transpose(0, 2, 4, 1, 3, 5)
            out = convolve(part, g, lax.collapse(weights, 0, 3))
        else:
            shape = (*size, outputs) if layer.channels_last else (outputs, *size)
            out = jnp.broadcast_to(
                jnp.zeros_like(g[:, :1, :1, :1]), (g.shape[0], *shape)
            )
        out = reshape_axis(out, channel_axis, channel_axis, (layer.channels, *counts))
        return jnp.einsum(
            "nhwcij->nhiwjc" if layer.channels_last else "ncijhw->nchiwj", out
        )

    def interleave(parts: list[Array], axis: int, length: int) -> Array:
        joined = jnp.concatenate(parts, axis)
        total = joined.shape[axis - 1] * joined.shape[axis]
        return section(reshape_axis(joined, axis - 1, axis, (total,)), axis, 0, length)

    height, width = spatial_axes(layer)
    lines = [
        interleave(
            [of_phases(rows, cols) for cols in across], width, layer.cols.input_length
        )
        for rows in down
    ]
    return interleave(lines, height, layer.rows.input_length)
