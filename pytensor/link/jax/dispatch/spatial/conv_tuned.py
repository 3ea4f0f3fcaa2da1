"""A convolution as a `Kernel`, and which platform's kernel runs it.

Every transformation gives another `Convolution`. So when that is lowered, all the axes that
`jax.vmap` has added are known, and XLA gets none that would let a NaN out of its image.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from pytensor.graph.basic import Apply
from pytensor.link.jax.dispatch import conv
from pytensor.link.jax.dispatch.spatial.conv_sharing import convolve_sharing
from pytensor.link.jax.dispatch.spatial.cpu import conv as cpu
from pytensor.link.jax.dispatch.spatial.cpu.conv_choice import kernel_name
from pytensor.link.jax.dispatch.spatial.gpu import conv as gpu
from pytensor.link.jax.dispatch.spatial.platform import Platform
from pytensor.link.jax.dispatch.spatial.primitive import (
    run,
    run_multilinear,
    traced_type,
)
from pytensor.link.jax.dispatch.spatial.slicing import reshape_axis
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


class Convolution(NamedTuple):
    """The `Kernel` for one of a layer's three arrays, which are each other's transposes."""

    result: int
    layer: Layer
    #: As for `BaseConv`
    is_bank: bool = False
    #: Whether a weight that is not finite must meet the padding, as in SciPy's "full" mode
    meets_padding: bool = False
    #: How many axes of `jax.vmap` all three arrays begin with
    maps: int = 0
    #: For each further axis of `jax.vmap`, the array that lacks it
    sharers: tuple[int, ...] = ()

    @property
    def linear(self) -> slice:
        return slice(None)

    def _sharing(self, convolve: Callable, merged: tuple = (IMAGE, OUTPUT)) -> Callable:
        return partial(convolve_sharing, convolve, merged, self.sharers)

    def _on_cpu(self, platform: Platform, is_double: bool) -> Callable:
        result, layer = self.result, self.layer
        # In float64, XLA leaves out the products with any padding that is not written out
        must_pad = self.meets_padding and result == OUTPUT and is_double
        if result == KERNEL and layer.groups > 1:
            is_plain = False  # XLA would spread a NaN of the cotangent over the groups
        elif self.sharers:
            is_plain = True  # Many kernels make one wider layer, which XLA is good at
        elif self.maps and is_dilated(layer):
            is_plain = True  # Its padded copy can halve the time of such a map
        else:
            is_plain = must_pad and kernel_name(result, layer) == "lax"
        if not is_plain:
            return self._sharing(partial(cpu.convolve, platform), merged=())
        # For the image's gradient that would spread and pad a cotangent for each member
        pads_first = must_pad or (is_dilated(layer) and result != IMAGE)
        plain = partial(conv.convolve, pads_first=pads_first)
        return partial(cpu.in_turn, self._sharing(plain))

    def compute(self, platform: Platform, *arrays: Array) -> Array:
        if any(0 in x.shape for x in arrays):  # From a map with no member
            convolve = self._sharing(conv.all_zeros, merged=())
        elif platform.is_cpu:
            convolve = self._on_cpu(platform, conv.is_double(arrays[0]))
        elif platform is Platform.GPU and gpu.suits(self.layer, self.is_bank):
            convolve = self._sharing(gpu.convolve, merged=(IMAGE,))
        else:
            convolve = self._sharing(conv.convolve)
        function: Callable[..., Array] = partial(convolve, self.result, self.layer)
        for _ in range(self.maps):
            function = jax.vmap(function)
        return function(*arrays)

    def result_type(self, *types: Any) -> Any:
        if self.sharers:
            return traced_type(self, *types)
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
        if None not in dims:
            return self._pair_by_pair(arrays, dims)
        sharer = OPERANDS[self.result][dims.index(None)]
        if sharer == KERNEL:
            return self._as_one_batch(arrays, dims[0])
        return self._shared_by(sharer, arrays, dims)

    def _pair_by_pair(self, arrays: tuple, dims: tuple) -> Array:
        mapped = (jnp.moveaxis(x, dim, 0) for x, dim in zip(arrays, dims, strict=True))
        return run(self._replace(maps=self.maps + 1), *mapped)

    def _as_one_batch(self, arrays: tuple, dim: int) -> Array:
        """Under one kernel, the axis joins the batch, which a gradient then sums over."""
        x, kernel = jnp.moveaxis(arrays[0], dim, -5), arrays[1]
        out = run(self, lax.collapse(x, x.ndim - 5, x.ndim - 3), kernel)
        return jnp.moveaxis(reshape_axis(out, -4, -4, x.shape[-5:-3]), -5, 0)

    def _shared_by(self, sharer: int, arrays: tuple, dims: tuple) -> Array:
        operands = (
            x if dim is None else jnp.moveaxis(x, dim, self.maps)
            for x, dim in zip(arrays, dims, strict=True)
        )
        out = run(self._replace(sharers=(sharer, *self.sharers)), *operands)
        return jnp.moveaxis(out, self.maps, 0)


@register_tuning(BaseConv)
def _tuned_kernel(op: BaseConv, node: Apply) -> Callable:
    def convolve(layer: Layer, *operands: Array) -> Array:
        return run_multilinear(Convolution(op.result, layer, op.is_bank), *operands)

    return convolve
