"""Convolution on a CPU, by the kernel that `conv_choice.py` names."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array

from pytensor.link.jax.dispatch import conv
from pytensor.link.jax.dispatch.spatial import conv_elementwise
from pytensor.link.jax.dispatch.spatial.cpu import conv_products
from pytensor.link.jax.dispatch.spatial.cpu.conv_choice import (
    has_wide_groups,
    kernel_name,
    writes_padding,
)
from pytensor.link.jax.dispatch.spatial.cpu.conv_phases import (
    convolve_then_crop,
    input_gradient,
)
from pytensor.link.jax.dispatch.spatial.platform import Platform
from pytensor.tensor.spatial.conv_geometry import IMAGE, OUTPUT, Layer


BY_SHIFTS = {"elementwise": conv_elementwise, "products": conv_products}
# The most groups that are unrolled. Hundreds take minutes to compile.
MAX_GROUPS = 16


def _in_one_call(result: int, layer: Layer, first: Array, second: Array) -> Array:
    pads_first = result != IMAGE and writes_padding(layer)
    return conv.convolve(result, layer, first, second, pads_first=pads_first)


def _group_by_group(result: int, layer: Layer, x: Array, kernel: Array) -> Array:
    """XLA's dense convolution for each group.

    This is unrolled, since within a loop XLA (0.12) takes ten times as long to convolve.
    """
    groups, axis = layer.groups, conv.layout(layer).index("C")
    one = layer._replace(
        groups=1, channels=layer.channels // groups, outputs=layer.outputs // groups
    )
    pairs = zip(jnp.split(x, groups, axis), jnp.split(kernel, groups), strict=True)
    return jnp.concatenate([_in_one_call(result, one, *pair) for pair in pairs], axis)


def _by_lax(
    platform: Platform, result: int, layer: Layer, first: Array, second: Array
) -> Array:
    """XLA's own convolution, in one call or in one for each group."""
    # For its grouped convolution, XLA would gather a sharded batch
    may_be_sharded = platform is Platform.CPUS
    are_few = 1 < layer.groups <= MAX_GROUPS
    if are_few and (may_be_sharded or has_wide_groups(layer)):
        return _group_by_group(result, layer, first, second)
    return _in_one_call(result, layer, first, second)


def _of_phase(platform: Platform, layer: Layer, g: Array, kernel: Array) -> Array:
    """Unlike a trimmed layer, a phase can have negative padding, which XLA must not get."""
    if kernel_name(OUTPUT, layer) != "lax":
        return convolve(platform, OUTPUT, layer, g, kernel)
    trimmed = partial(conv.trimmed, OUTPUT, partial(_by_lax, platform, OUTPUT))
    # A crop is a copy, so crop whichever has fewer channels. In a tie that must be the input,
    # or XLA takes the shared padding into a depthwise tap, which is then ten times slower.
    if layer.channels <= layer.outputs:
        return trimmed(layer, g, kernel)
    return convolve_then_crop(trimmed, layer, g, kernel)


def convolve(
    platform: Platform, result: int, layer: Layer, first: Array, second: Array
) -> Array:
    name = kernel_name(result, layer)
    if name == "lax":
        return _by_lax(platform, result, layer, first, second)
    if name == "phases":
        return input_gradient(partial(_of_phase, platform), layer, first, second)

    # Transposing costs less than running a kernel in the layout that it does not prefer
    kernels: Any = BY_SHIFTS[name]
    inner = layer._replace(channels_last=kernels.prefers_channels_last(layer))
    given, preferred = (conv.layout(each).index("C") for each in (layer, inner))
    x = jnp.moveaxis(first, given, preferred)
    if result == OUTPUT:
        return jnp.moveaxis(
            kernels.convolve(platform, inner, x, second), preferred, given
        )
    g = jnp.moveaxis(second, given, preferred)
    return jnp.asarray(kernels.kernel_gradient(platform, inner, x, g))
