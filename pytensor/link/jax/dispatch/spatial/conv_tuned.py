"""A convolution as a `Kernel`: tuned on a CPU, and plain on every other platform."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pytensor.graph.basic import Apply
from pytensor.link.jax.dispatch import conv
from pytensor.link.jax.dispatch.spatial import (
    conv_elementwise,
    conv_products,
)
from pytensor.link.jax.dispatch.spatial.conv_choice import (
    has_wide_groups,
    kernel_name,
    writes_padding,
)
from pytensor.link.jax.dispatch.spatial.conv_phases import input_gradient
from pytensor.link.jax.dispatch.spatial.fusion import CPUFusion, Fusion, OneCPUFusion
from pytensor.link.jax.dispatch.spatial.primitive import run, run_multilinear
from pytensor.link.jax.dispatch.spatial.switch import register_tuning
from pytensor.tensor.conv import BaseConv
from pytensor.tensor.spatial.conv_geometry import IMAGE, OPERANDS, OUTPUT, Layer


BY_SHIFTS = {"elementwise": conv_elementwise, "products": conv_products}


def _by_lax(result: int, layer: Layer, first: Array, second: Array) -> Array:
    pads_first = result != IMAGE and writes_padding(layer)
    convolve = partial(conv.convolve, result, pads_first=pads_first)
    return conv.trimmed(result, convolve, layer, first, second)  # A phase may crop


def _group_by_group(result: int, layer: Layer, x: Array, kernel: Array) -> Array:
    """XLA's dense convolution for each group.

    This is unrolled, since within a loop XLA (0.12) takes ten times as long to convolve.
    """
    groups, axis = layer.groups, conv.layout(layer).index("C")
    one = layer._replace(
        groups=1, channels=layer.channels // groups, outputs=layer.outputs // groups
    )
    pairs = zip(jnp.split(x, groups, axis), jnp.split(kernel, groups), strict=True)
    return jnp.concatenate([_by_lax(result, one, *pair) for pair in pairs], axis)


def _on_cpu(
    fusion: Fusion, result: int, layer: Layer, first: Array, second: Array
) -> Array:
    name = kernel_name(result, layer)
    if name == "lax":
        # For its grouped convolution, XLA would gather a sharded batch
        may_be_sharded = not isinstance(fusion, OneCPUFusion)
        if layer.groups > 1 and (may_be_sharded or has_wide_groups(layer)):
            return _group_by_group(result, layer, first, second)
        return _by_lax(result, layer, first, second)
    if name == "phases":
        return input_gradient(partial(_on_cpu, fusion, OUTPUT), layer, first, second)

    # Transposing costs less than running a kernel in the layout that it does not prefer
    kernels: Any = BY_SHIFTS[name]
    inner = layer._replace(channels_last=kernels.prefers_channels_last(layer))
    given, preferred = (conv.layout(each).index("C") for each in (layer, inner))
    x = jnp.moveaxis(first, given, preferred)
    if result == OUTPUT:
        return jnp.moveaxis(
            kernels.convolve(fusion, inner, x, second), preferred, given
        )
    g = jnp.moveaxis(second, given, preferred)
    return jnp.asarray(kernels.kernel_gradient(fusion, inner, x, g))


class Convolution(NamedTuple):
    """The `Kernel` for one of a layer's three arrays, which are each other's transposes."""

    result: int
    layer: Layer
    #: For each `jax.vmap` around it, from the innermost, the arrays that have its axis
    batches: tuple[frozenset[int], ...] = ()

    @property
    def linear(self) -> slice:
        return slice(None)

    def compute(self, fusion: Fusion, *arrays: Array) -> Array:
        if not self.batches:
            on_cpu = isinstance(fusion, CPUFusion)
            convolve = partial(_on_cpu, fusion) if on_cpu else conv.convolve
            return convolve(self.result, self.layer, *arrays)
        *inner, batched = self.batches
        one = partial(self._replace(batches=tuple(inner)).compute, fusion)
        axes = [0 if role in batched else None for role in OPERANDS[self.result]]
        results: Array = jax.vmap(one, axes)(*arrays)
        return results if self.result in batched else results.sum(0)

    def result_type(self, *types: Any) -> Any:
        return jax.make_jaxpr(partial(self.compute, Fusion()))(*types).out_avals[0]

    def pull_back(self, position: int, cotangent: Array, *arrays: Array) -> Array:
        roles = OPERANDS[self.result]
        known = {roles[1 - position]: arrays[1 - position], self.result: cotangent}
        operands = (known[role] for role in OPERANDS[roles[position]])
        return run(self._replace(result=roles[position]), *operands)

    def map(self, axis: Any, arrays: tuple, dims: tuple) -> Array:
        roles = OPERANDS[self.result]
        batched = {
            role for role, dim in zip(roles, dims, strict=True) if dim is not None
        }
        kernel = self._replace(
            batches=(*self.batches, frozenset({*batched, self.result}))
        )
        return run(
            kernel,
            *(
                x if dim is None else jnp.moveaxis(x, dim, 0)
                for x, dim in zip(arrays, dims, strict=True)
            ),
        )


def _convolve(result: int, layer: Layer, *operands: Array) -> Array:
    return run_multilinear(Convolution(result, layer), *operands)


@register_tuning(BaseConv)
def _tuned_kernel(op: BaseConv, node: Apply) -> Callable:
    return partial(_convolve, op.result)
