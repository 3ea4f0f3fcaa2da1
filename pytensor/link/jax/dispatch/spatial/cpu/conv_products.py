"""Convolution as matrix products of the kernel with patches, which are shifts of the image.

A loop takes a few groups at a time, so that their patches stay in the cache. With the
channels last there is one group. The shapes in the comments are for channels first.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pytensor.link.jax.dispatch import conv
from pytensor.link.jax.dispatch.spatial import full_like
from pytensor.link.jax.dispatch.spatial.conv_shifts import (
    Shifts,
    Taps,
    join_blocks,
    output_area,
    plane_numbers,
    tap_count,
)
from pytensor.link.jax.dispatch.spatial.platform import Platform
from pytensor.link.jax.dispatch.spatial.slicing import reshape_axis
from pytensor.tensor.spatial.conv_geometry import Layer
from pytensor.tensor.spatial.windows import ceil_div


# The numbers in one image's patches that should stay in the cache
CACHED = 2**16
# The most that the patches, and the padded image, may hold over `plane_numbers`
MAX_PATCHES, MAX_GROWTH = 1, 1.25


def prefers_channels_last(layer: Layer) -> bool:
    """A group's channels must lie together, and with them last they would have to be copied."""
    return layer.channels_last and layer.groups == 1


def taps_at_once(layer: Layer) -> int:
    """How many of one group's shifts there is memory for."""
    one_shift = layer.channels // layer.groups * output_area(layer)
    return int(MAX_PATCHES * plane_numbers(layer) / one_shift)


def _taps_in_a_step(layer: Layer) -> int:
    """A loop also holds slices of its operands, and so takes fewer, but all of a group's if it can."""
    most = taps_at_once(layer)
    return max(most // 2, tap_count(layer)) if tap_count(layer) <= most else most // 2


def _by_groups(
    layer: Layer, step: Callable[..., Array], axis: int, *arrays: Array
) -> Array:
    """Apply ``step`` to runs of the groups, and join the results on ``axis``.

    The arrays have the groups on their second axis. The last run may overlap the one before.
    """
    patches = layer.channels // layer.groups * output_area(layer) * tap_count(layer)
    most = min(CACHED // patches, _taps_in_a_step(layer) // tap_count(layer))
    count = ceil_div(layer.groups, max(most, 1))
    length = ceil_div(layer.groups, count)

    def of_run(i: Array | int) -> Array:
        return step(
            *(lax.dynamic_slice_in_dim(a, i * length, length, 1) for a in arrays)
        )

    def write(i: Array, out: Array) -> Array:
        return lax.dynamic_update_slice_in_dim(out, of_run(i), i * length, axis)

    if count == 1:
        return step(*arrays)
    zeros = jnp.repeat(
        lax.slice_in_dim(full_like(of_run(0), 0), 0, 1, 1, axis), layer.groups, axis
    )
    return jnp.asarray(lax.fori_loop(0, count, write, zeros))


def _patches(platform: Platform, shifts: Shifts, source: Array, taps: Taps) -> Array:
    """Of shape (batch, groups, taps * channels in a group, pixels).

    XLA (0.10 to 0.12) gathers the shifts three times as fast as it concatenates them, unless
    the gather is fused with the merging of its height and width.
    """
    layer = shifts.layer
    axis = 3 if layer.channels_last else 2

    def gather(source: Array, taps: Taps) -> Array:
        shifted = jax.vmap(partial(shifts.read, source), out_axes=axis)(taps)
        return lax.collapse(shifted, *((3, 5) if layer.channels_last else (1, 4)))

    if len(taps) == 1:
        patches = shifts.read(source, taps[0])
        return patches if layer.channels_last else lax.collapse(patches, 3)
    patches = platform.one_pass(gather, source, taps)
    if layer.channels_last:
        return patches
    return reshape_axis(
        lax.collapse(patches, 2), -2, -2, (source.shape[1], len(taps) * source.shape[2])
    )


def _takes_each_image(layer: Layer) -> bool:
    """Whether a matrix of weights for each image is small beside the image's patches.

    With the batch as a batch axis of both operands, XLA (0.10 to 0.12) transposes neither.
    """
    return layer.outputs // layer.groups <= output_area(layer) // 2


def _multiply(formula: str, *operands: Array) -> Array:
    return jnp.einsum(formula, *operands, precision=conv.precision())


def _source(shifts: Shifts, x: Array) -> Array:
    """With the channels first, as (batch, groups, channels in a group, height, width)."""
    layer, source = shifts.layer, shifts.source(x)
    lengths = layer.groups, layer.channels // layer.groups
    return source if layer.channels_last else reshape_axis(source, -3, -3, lengths)


def convolve(platform: Platform, layer: Layer, x: Array, kernel: Array) -> Array:
    """There must be memory for all the taps at once."""
    shifts, taps = Shifts(layer, MAX_GROWTH), np.arange(tap_count(layer), dtype="int32")

    def step(source: Array, matrices: Array) -> Array:
        patches = _patches(platform, shifts, source, taps)
        if layer.channels_last:
            return _multiply("nhwc,oc->nhwo", patches, matrices[0, 0])
        if not _takes_each_image(layer):
            return _multiply("goc,ngcp->ngop", matrices[0], patches)
        # Unlike `broadcast_to`, this shards them as the patches are
        repeated = matrices + jnp.zeros_like(patches[..., :1, :1])
        return jnp.matmul(repeated, patches, precision=conv.precision())

    # As (1, groups, outputs in a group, taps * channels in a group)
    matrices = jnp.moveaxis(kernel, 1, -1).reshape(
        1, layer.groups, layer.outputs // layer.groups, -1
    )
    out = _by_groups(layer, step, 1, _source(shifts, x), matrices)
    if layer.channels_last:
        return out
    size = layer.rows.output_length, layer.cols.output_length
    return reshape_axis(lax.collapse(out, 1, 3), -1, -1, size)


def _sum_over_pixels(a: Array, b: Array) -> Array:
    """``einsum("nhwa,nhwb->ab", a, b)``. XLA transposes ``a``, so that should be the smaller."""
    if a.shape[-1] > b.shape[-1]:
        return _sum_over_pixels(b, a).T
    apply = partial(_multiply, "nhwb,ab->nhwa")
    return conv.weights_gradient(apply, (a.shape[-1], b.shape[-1]), b, a)


def kernel_gradient(platform: Platform, layer: Layer, x: Array, g: Array) -> Array:
    shifts, made = Shifts(layer, MAX_GROWTH), layer.outputs // layer.groups

    def of_block(source: Array, g: Array, taps: Taps) -> Array:
        patches = _patches(platform, shifts, source, taps)
        if layer.channels_last:
            matrix = _sum_over_pixels(g, patches)
        elif not _takes_each_image(layer):
            shape = g.shape[1], made, patches.shape[2]
            apply = partial(_multiply, "ngcp,goc->ngop")
            matrix = conv.weights_gradient(apply, shape, patches, g)
        elif made < patches.shape[2]:  # XLA transposes the second operand
            # Fused with the sum, the product would take XLA 0.12 three times as long
            each = lax.optimization_barrier(_multiply("ngcp,ngop->ngco", patches, g))
            matrix = each.sum(0).swapaxes(1, 2)
        else:
            matrix = _multiply("ngop,ngcp->ngoc", g, patches).sum(0)
        return matrix.reshape(-1, len(taps), layer.channels // layer.groups).swapaxes(
            0, 1
        )

    def step(source: Array, g: Array) -> Array:
        kernel = join_blocks(
            layer, _taps_in_a_step(layer), partial(of_block, source, g)
        )
        return reshape_axis(kernel, -4, -4, (len(kernel) // made, made))

    if not layer.channels_last:  # As (batch, groups, outputs in a group, pixels)
        g = reshape_axis(lax.collapse(g, 2), -2, -2, (layer.groups, made))
    return lax.collapse(_by_groups(layer, step, 0, _source(shifts, x), g), 0, 2)
