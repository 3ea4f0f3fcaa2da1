"""A convolution as a `Kernel`: tuned on a CPU, and plain on every other platform."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from pytensor.graph.basic import Apply
from pytensor.link.jax.dispatch import conv
from pytensor.link.jax.dispatch.spatial import conv_elementwise, conv_products
from pytensor.link.jax.dispatch.spatial.conv_choice import (
    has_wide_groups,
    kernel_name,
    writes_padding,
)
from pytensor.link.jax.dispatch.spatial.conv_phases import (
    convolve_then_crop,
    input_gradient,
)
from pytensor.link.jax.dispatch.spatial.fusion import CPUFusion, Fusion, OneCPUFusion
from pytensor.link.jax.dispatch.spatial.primitive import run, run_multilinear
from pytensor.link.jax.dispatch.spatial.switch import register_tuning
from pytensor.tensor.conv import BaseConv
from pytensor.tensor.spatial.conv_geometry import (
    IMAGE,
    KERNEL,
    OPERANDS,
    OUTPUT,
    Layer,
    is_dilated,
    shapes,
)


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
    fusion: Fusion, result: int, layer: Layer, first: Array, second: Array
) -> Array:
    """XLA's own convolution, in one call or in one for each group."""
    # For its grouped convolution, XLA would gather a sharded batch
    may_be_sharded = not isinstance(fusion, OneCPUFusion)
    are_few = 1 < layer.groups <= MAX_GROUPS
    if are_few and (may_be_sharded or has_wide_groups(layer)):
        return _group_by_group(result, layer, first, second)
    return _in_one_call(result, layer, first, second)


def _of_phase(fusion: Fusion, layer: Layer, g: Array, kernel: Array) -> Array:
    """Unlike a trimmed layer, a phase can have negative padding, which XLA must not get."""
    if kernel_name(OUTPUT, layer) != "lax":
        return _on_cpu(fusion, OUTPUT, layer, g, kernel)
    convolve = partial(conv.trimmed, OUTPUT, partial(_by_lax, fusion, OUTPUT))
    # A crop is a copy, so crop whichever has fewer channels. In a tie that must be the input,
    # or XLA takes the shared padding into a depthwise tap, which is then ten times slower.
    if layer.channels <= layer.outputs:
        return convolve(layer, g, kernel)
    return convolve_then_crop(convolve, layer, g, kernel)


def _on_cpu(
    fusion: Fusion, result: int, layer: Layer, first: Array, second: Array
) -> Array:
    name = kernel_name(result, layer)
    if name == "lax":
        return _by_lax(fusion, result, layer, first, second)
    if name == "phases":
        return input_gradient(partial(_of_phase, fusion), layer, first, second)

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
    #: How many axes of `jax.vmap` all three arrays begin with
    maps: int = 0

    @property
    def linear(self) -> slice:
        return slice(None)

    def _mapped(self, convolve: Callable) -> Callable:
        function: Callable = partial(convolve, self.result, self.layer)
        for _ in range(self.maps):
            function = jax.vmap(function)
        return function

    def compute(self, fusion: Fusion, *arrays: Array) -> Array:
        on_cpu = isinstance(fusion, CPUFusion)
        convolve = partial(_on_cpu, fusion) if on_cpu else conv.convolve
        return jnp.asarray(self._mapped(convolve)(*arrays))

    def result_type(self, *types: Any) -> Any:
        x = types[0]
        shape = shapes(self.layer, x.shape[self.maps])[self.result]
        if self.result == KERNEL:  # Which is not sharded as the batch is
            total = partial(jnp.sum, axis=(-4, -3, -2, -1), keepdims=True)
            [x] = jax.make_jaxpr(total)(x).out_avals
        return x.update(shape=(*x.shape[: self.maps], *shape), weak_type=False)

    def pull_back(self, position: int, cotangent: Array, *arrays: Array) -> Array:
        roles = OPERANDS[self.result]
        known = {roles[1 - position]: arrays[1 - position], self.result: cotangent}
        operands = (known[role] for role in OPERANDS[roles[position]])
        return run(self._replace(result=roles[position]), *operands)

    def map(self, axis: Any, arrays: tuple, dims: tuple) -> Array:
        """What is fastest depends on which of the two operands have the new axis."""
        first_is_mapped, second_is_mapped = (dim is not None for dim in dims)
        shares_kernel = self.result != KERNEL and not second_is_mapped
        if shares_kernel:
            return self._as_one_batch(arrays, dims[0])
        # Mapped, a dense layer becomes a grouped one. If that is dilated, XLA can take twice
        # as long unless its padding is written out, which only the plain kernel always does.
        if first_is_mapped and second_is_mapped and not is_dilated(self.layer):
            return self._pair_by_pair(arrays, dims)
        return self._plainly(arrays, dims)

    def _as_one_batch(self, arrays: tuple, dim: int) -> Array:
        """Under one kernel, the axis joins the batch, which a gradient then sums over."""
        at, (x, kernel) = self.maps, arrays
        x = jnp.moveaxis(x, dim, at)
        out = run(self, lax.collapse(x, at, at + 2), kernel)
        return jnp.moveaxis(out.reshape(*x.shape[: at + 2], *out.shape[-3:]), at, 0)

    def _pair_by_pair(self, arrays: tuple, dims: tuple) -> Array:
        """Map the tuned kernel over both operands."""
        mapped = (jnp.moveaxis(x, dim, 0) for x, dim in zip(arrays, dims, strict=True))
        return run(self._replace(maps=self.maps + 1), *mapped)

    def _plainly(self, arrays: tuple, dims: tuple) -> Array:
        """Map the plain kernel. JAX makes many kernels one wider one, which XLA is good at."""
        return jnp.asarray(jax.vmap(self._mapped(conv.convolve), dims)(*arrays))


def convolve(result: int, layer: Layer, *operands: Array) -> Array:
    return run_multilinear(Convolution(result, layer), *operands)


@register_tuning(BaseConv)
def _tuned_kernel(op: BaseConv, node: Apply) -> Callable:
    return partial(convolve, op.result)
