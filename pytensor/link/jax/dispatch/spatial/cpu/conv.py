"""Convolution on a CPU, by the kernel that `conv_choice.py` names."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import sequential_vmap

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
from pytensor.link.jax.dispatch.spatial.slicing import reshape_axis
from pytensor.tensor.spatial.conv_geometry import IMAGE, KERNEL, OPERANDS, OUTPUT, Layer


BY_SHIFTS = {"elementwise": conv_elementwise, "products": conv_products}
# The most groups that are unrolled. Hundreds take minutes to compile.
MAX_GROUPS = 16


def _one_group(layer: Layer) -> Layer:
    groups = layer.groups
    return layer._replace(
        groups=1, channels=layer.channels // groups, outputs=layer.outputs // groups
    )


def _grouped_axes(result: int, layer: Layer) -> list[int]:
    """The axis along which the groups lie, in each operand and in the result."""
    roles = *OPERANDS[result], result
    return [-4 if role == KERNEL else conv.channel_axis(layer) for role in roles]


def in_turn(
    convolve: Callable[..., Array], result: int, layer: Layer, *operands: Array
) -> Array:
    """XLA's ``convolve``, but where that `may_leak`, in a loop over groups and any map's members."""
    if not conv.may_leak(result, layer, operands[0]):
        return convolve(result, layer, *operands)
    one_group: Callable[..., Array] = sequential_vmap(
        partial(convolve, result, _one_group(layer))
    )
    if layer.groups == 1:
        return one_group(*operands)
    *axes, axis = _grouped_axes(result, layer)
    by_group = (
        reshape_axis(x, a, a, (layer.groups, x.shape[a] // layer.groups))
        for x, a in zip(operands, axes, strict=True)
    )
    out = jax.vmap(one_group, [a - 1 for a in axes], axis - 1)(*by_group)
    return reshape_axis(out, axis - 1, axis, (layer.groups * out.shape[axis],))


def _in_one_call(result: int, layer: Layer, *operands: Array) -> Array:
    pads_first = result != IMAGE and writes_padding(layer)
    return in_turn(
        partial(conv.convolve, pads_first=pads_first), result, layer, *operands
    )


def _group_by_group(result: int, layer: Layer, *operands: Array) -> Array:
    """XLA's dense convolution for each group.

    This is unrolled, since within a loop XLA (0.12) takes ten times as long over float32.
    """
    *axes, axis = _grouped_axes(result, layer)
    first, second = (
        jnp.split(x, layer.groups, a) for x, a in zip(operands, axes, strict=True)
    )
    one_group = partial(_in_one_call, result, _one_group(layer))
    return jnp.concatenate([*map(one_group, first, second)], axis)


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
    """Convolve one phase of the image's gradient.

    A phase can have negative padding, which XLA must not get. Then either the cotangent is
    cropped beforehand, or the result afterwards.
    """
    if kernel_name(OUTPUT, layer, conv.is_double(g)) != "lax":
        return convolve(platform, OUTPUT, layer, g, kernel)
    trimmed = partial(conv.trimmed, OUTPUT, partial(_by_lax, platform, OUTPUT))
    # A crop is a copy, so crop the array that has fewer channels. On a tie crop the cotangent,
    # or a depthwise phase of one tap would keep some padding, and be ten times as slow.
    if layer.channels <= layer.outputs:
        return trimmed(layer, g, kernel)
    return convolve_then_crop(trimmed, layer, g, kernel)


def convolve(
    platform: Platform, result: int, layer: Layer, first: Array, second: Array
) -> Array:
    name = kernel_name(result, layer, conv.is_double(first))
    if name == "lax":
        return _by_lax(platform, result, layer, first, second)
    if name == "phases":
        return input_gradient(partial(_of_phase, platform), layer, first, second)

    # Transposing costs less than running a kernel in the layout that it does not prefer
    kernels: Any = BY_SHIFTS[name]
    inner = layer._replace(channels_last=kernels.prefers_channels_last(layer))
    given, preferred = conv.channel_axis(layer), conv.channel_axis(inner)
    x = jnp.moveaxis(first, given, preferred)
    if result == OUTPUT:
        return jnp.moveaxis(
            kernels.convolve(platform, inner, x, second), preferred, given
        )
    g = jnp.moveaxis(second, given, preferred)
    return jnp.asarray(kernels.kernel_gradient(platform, inner, x, g))
