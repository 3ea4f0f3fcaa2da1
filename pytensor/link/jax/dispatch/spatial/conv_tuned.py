"""Which tuned kernel convolves a layer on a CPU. Every other platform gets the plain one.

XLA's own convolution (0.10 to 0.12) is good there at dense layers of overlapping windows. It
is very slow with groups or a lone channel, and transposes what a matrix product need not.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from pytensor.graph.basic import Apply
from pytensor.link.jax.dispatch import conv
from pytensor.link.jax.dispatch.spatial import conv_depthwise, conv_products
from pytensor.link.jax.dispatch.spatial.conv_shifts import input_gradient
from pytensor.link.jax.dispatch.spatial.switch import register_tuning
from pytensor.tensor.conv import BaseConv
from pytensor.tensor.spatial.conv_geometry import KERNEL, OUTPUT, Layer


# A network's first layer has so few. Its shifts cost less than XLA's transposes of its output.
FEW_CHANNELS = 4

BY_SHIFTS = {"depthwise": conv_depthwise, "products": conv_products}
KERNEL_NAMES = {*BY_SHIFTS, "lax"}


def kernel_name(result: int, layer: Layer) -> str:
    """Which of `KERNEL_NAMES` gives ``result`` on a CPU. JAX learns the layer when it traces."""
    if layer.channels == layer.outputs == layer.groups:
        return "depthwise"
    axes = layer.rows, layer.cols
    if layer.groups > 1 or all(along.taps <= along.stride for along in axes):
        return "products"
    if layer.channels <= FEW_CHANNELS and not layer.channels_last:
        is_small = layer.rows.taps * layer.cols.taps <= conv_products.MAX_TAPS
        if result == KERNEL or (result == OUTPUT and is_small):
            return "products"
    return "lax"


def _by_shifts(result: int, layer: Layer, first: Array, second: Array) -> Array:
    """Run a kernel in the layout that it prefers. Transposing costs less than the other."""
    kernels = BY_SHIFTS[kernel_name(result, layer)]
    inner = layer._replace(channels_last=kernels.prefers_channels_last(layer))
    given, preferred = (conv.layout(each).index("C") for each in (layer, inner))

    first = jnp.moveaxis(first, given, preferred)
    if result == KERNEL:
        g = jnp.moveaxis(second, given, preferred)
        return kernels.kernel_gradient(inner, first, g)  # type: ignore[no-any-return, unused-ignore]
    if result == OUTPUT:
        out = kernels.convolve(inner, first, second)
    else:
        out = input_gradient(kernels.convolve, inner, first, second)
    return jnp.moveaxis(out, preferred, given)


# A network repeats its layers, and `jit` traces and lowers each kind once
@partial(jax.jit, static_argnums=(0, 1))
def _run(result: int, layer: Layer, first: Array, second: Array) -> Array:
    plain = partial(conv.convolve, result, layer)
    if kernel_name(result, layer) == "lax":  # Only a GPU needs its padding written out
        on_cpu = partial(plain, pads_first=False)
    else:
        on_cpu = partial(_by_shifts, result, layer)
    return lax.platform_dependent(first, second, cpu=on_cpu, default=plain)  # type: ignore[no-any-return, unused-ignore]


@register_tuning(BaseConv)
def _tuned_kernel(op: BaseConv, node: Apply) -> Callable:
    return partial(_run, op.result)
