"""A convolution as a `Kernel`: tuned on a CPU, and plain on every other platform."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from pytensor.graph.basic import Apply
from pytensor.link.jax.dispatch import conv
from pytensor.link.jax.dispatch.spatial.cpu import conv as cpu
from pytensor.link.jax.dispatch.spatial.platform import Platform
from pytensor.link.jax.dispatch.spatial.primitive import run, run_multilinear
from pytensor.link.jax.dispatch.spatial.switch import register_tuning
from pytensor.tensor.conv import BaseConv
from pytensor.tensor.spatial.conv_geometry import (
    KERNEL,
    OPERANDS,
    Layer,
    is_dilated,
    shapes,
)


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

    def compute(self, platform: Platform, *arrays: Array) -> Array:
        convolve = partial(cpu.convolve, platform) if platform.is_cpu else conv.convolve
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
