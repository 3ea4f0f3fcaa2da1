"""Telling XLA, on each platform, which results to store and not to fuse."""

from collections.abc import Callable
from math import prod
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from pytensor.link.jax.dispatch.spatial import full_like
from pytensor.link.jax.dispatch.spatial.slicing import reshape_axis


Result = TypeVar("Result")


class Fusion:
    """Left alone, XLA computes an operand again for each tap that reads it.

    That is slow, and a copy that rounds differently is no longer equal to its own maximum.
    """

    def one_pass(self, function: Callable[..., Result], *arrays: object) -> Result:
        """Call ``function``, holding its arguments and its result in memory."""
        return lax.optimization_barrier(function(*lax.optimization_barrier(arrays)))  # type: ignore[no-any-return, unused-ignore]

    def row_major(self, function: Callable[..., Array], width: int, x: Array) -> Array:
        """`one_pass` for a function that gathers. ``width`` is the axis of the width."""
        return self.one_pass(function, x)

    def on_lines(self, function: Callable[[Array], Array], x: Array) -> Array:
        """Call a function that works along the last axis."""
        return function(x)


class CPUFusion(Fusion):
    def one_pass(self, function: Callable[..., Result], *arrays: object) -> Result:
        # Here JAX up to 0.10 drops barriers before it fuses, but keeps a conditional.
        # That is no slower on 0.12, and for some gradients faster.
        always = lax.optimization_barrier(jnp.array(True))
        shared = jax.jit(function)  # So that both branches share one copy

        def never(*arrays: object) -> object:
            return jax.tree.map(lambda x: full_like(x, 0), shared(*arrays))

        return lax.cond(always, shared, never, *arrays)  # type: ignore[no-any-return, unused-ignore]

    def row_major(self, function: Callable[..., Array], width: int, x: Array) -> Array:
        if width == -1:
            return self.one_pass(function, x)
        # XLA (0.10 to 0.12) would store the gathered axis outermost, and transpose it in a
        # second pass. It cannot if the result has its height and width merged.
        inlined = jax.jit(function, inline=True)
        shape = jax.eval_shape(inlined, x).shape
        area = (shape[-3] * shape[-2],)
        flat = self.one_pass(lambda x: reshape_axis(inlined(x), -3, -2, area), x)
        return flat.reshape(shape)


class OneCPUFusion(CPUFusion):
    """For a program on one device, where merging batch axes can undo no sharding."""

    def on_lines(self, function: Callable[[Array], Array], x: Array) -> Array:
        # With more than two axes, XLA (0.10 to 0.12) transposes around such a gather
        lines = function(x.reshape(prod(x.shape[:-1]), x.shape[-1]))
        return lines.reshape(*x.shape[:-1], lines.shape[-1])
