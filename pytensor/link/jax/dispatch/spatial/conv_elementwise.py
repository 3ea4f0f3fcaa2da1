"""Convolution as elementwise products, for groups too small for matrix products.

XLA fuses those with the shifts that they read, and vectorises them along the last axis.
With the channels last, and for the kernel's gradient, a group is one channel and one output.
"""

from functools import reduce

import jax.numpy as jnp
from jax import Array, lax

from pytensor.link.jax.dispatch.spatial import slicing
from pytensor.link.jax.dispatch.spatial.conv_shifts import (
    Shifts,
    Taps,
    join_blocks,
    spatial_axes,
    sum_over_blocks,
)
from pytensor.link.jax.dispatch.spatial.platform import Platform
from pytensor.tensor.spatial.conv_geometry import Layer, is_depthwise


# The most products that are unrolled in one pass
MAX_TERMS = 64
# They are added in this many sums, which hide each other's latency
CHAINS = 4
# How many parts of a product are added elementwise, before the rest is reduced
FOLDS = 8
# With fewer channels than this, vectors run along the rows instead
MIN_CHANNELS = 8
# The padded image and the padded cotangent are nearly all the scratch
MAX_GROWTH = 1.75


def prefers_channels_last(layer: Layer) -> bool:
    return (
        layer.channels_last and is_depthwise(layer) and layer.channels >= MIN_CHANNELS
    )


def convolve(platform: Platform, layer: Layer, x: Array, kernel: Array) -> Array:
    shifts, taken = Shifts(layer, MAX_GROWTH), layer.channels // layer.groups

    def term(source: Array, weights: Array, tap: Taps, channel: int) -> Array:
        if layer.channels_last:
            return shifts.read(source, tap) * weights[tap, 0].reshape(1, 1, 1, -1)
        # As (batch, groups, outputs in a group, height, width)
        by_group = slicing.reshape_axis(source, -3, -3, (layer.groups, taken))
        pixels = shifts.read(by_group, tap, channel=channel)
        return pixels * weights[tap, channel].reshape(1, layer.groups, -1, 1, 1)

    def whole(source: Array, weights: Array) -> Array:
        def of_block(taps: Taps) -> Array:
            terms = [term(source, weights, t, c) for c in range(taken) for t in taps]
            chains = (terms[i::CHAINS] for i in range(min(CHAINS, len(terms))))
            total: Array = reduce(jnp.add, (reduce(jnp.add, c) for c in chains))
            return total if layer.channels_last else lax.collapse(total, 1, 3)

        return sum_over_blocks(layer, MAX_TERMS // taken, of_block)

    return platform.one_pass(whole, shifts.source(x), lax.collapse(kernel, 2).T)


def kernel_gradient(platform: Platform, layer: Layer, x: Array, g: Array) -> Array:
    """A tap at a time, the sum of its shift times the cotangent.

    XLA (0.10 to 0.12) stores what it reduces, or else reduces it slowly. So the rows of the
    product are first folded onto each other, in a pass that stores only the result.

    A sharded batch is summed last, or the devices would wait for each other at each tap.
    Until then each image has a gradient of its own. On one CPU, ``images`` below is 1.
    """
    shifts = Shifts(layer, MAX_GROWTH)
    source = shifts.source(x)
    (height, width), length = spatial_axes(layer), layer.rows.output_length
    fold = max(length // FOLDS, 1)
    folded_length = length - length % fold
    may_be_sharded = platform is not Platform.ONE_CPU
    summed = (height, width) if may_be_sharded else (0, height, width)

    def of_tap(taps: Taps) -> Array:
        def products(source: Array, g: Array, start: int, stop: int) -> Array:
            cotangent = slicing.index(g, height, slice(start, stop))
            return shifts.read(source, taps[0], range(start, stop)) * cotangent

        def folded(source: Array, g: Array) -> Array:
            starts = range(0, folded_length, fold)
            return reduce(jnp.add, (products(source, g, i, i + fold) for i in starts))

        total = platform.one_pass(folded, source, g).sum(summed)
        if folded_length < length:
            total += products(source, g, folded_length, length).sum(summed)
        by_image = jnp.atleast_2d(total)  # (images, channels)
        # As (1 tap, channels, images). A group has one channel, so the images take that axis.
        return by_image.T[None]

    gradients = join_blocks(layer, 1, of_tap)  # (channels, images, height, width)
    return gradients.sum(1, keepdims=True)
