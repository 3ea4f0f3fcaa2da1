"""What a program is lowered for, and how XLA is told there to store a result and not fuse it."""

from collections.abc import Callable
from enum import Enum, auto
from math import prod
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from pytensor.link.jax.dispatch.spatial import full_like
from pytensor.link.jax.dispatch.spatial.slicing import reshape_axis


Result = TypeVar("Result")


class Platform(Enum):
    """The primitive finds this when it is lowered, and the kernels are chosen by it."""

    #: A program on one device, where merging batch axes can undo no sharding
    ONE_CPU = auto()
    #: A program that may be sharded
    CPUS = auto()
    #: CUDA or ROCm
    GPU = auto()
    #: Such as a TPU
    OTHER = auto()
    #: For code that is traced before anything is lowered, and must suit them all
    UNKNOWN = auto()

    @property
    def is_cpu(self) -> bool:
        return self in (Platform.ONE_CPU, Platform.CPUS)

    def one_pass(self, function: Callable[..., Result], *arrays: object) -> Result:
        """Call ``function``, holding its arguments and its result in memory.

        Left alone, XLA computes an operand again for each tap that reads it. That is slow,
        and a copy that rounds differently is no longer equal to its own maximum.
        """
        if not self.is_cpu:
            return lax.optimization_barrier(function(*lax.optimization_barrier(arrays)))  # type: ignore[no-any-return, unused-ignore]
        # Here JAX up to 0.10 drops barriers before it fuses, but keeps a conditional.
        # That is no slower on 0.12, and for some gradients faster.
        always = lax.optimization_barrier(jnp.array(True))
        shared = jax.jit(function)  # So that both branches share one copy

        def never(*arrays: object) -> object:
            return jax.tree.map(lambda x: full_like(x, 0), shared(*arrays))

        return lax.cond(always, shared, never, *arrays)  # type: ignore[no-any-return, unused-ignore]

    def row_major(self, function: Callable[..., Array], width: int, x: Array) -> Array:
        """`one_pass` for a function that gathers. ``width`` is the axis of the width."""
        if not self.is_cpu or width == -1:
            return self.one_pass(function, x)
        # XLA (0.10 to 0.12) would store the gathered axis outermost, and transpose it in a
        # second pass. It cannot if the result has its height and width merged.
        inlined = jax.jit(function, inline=True)
        shape = jax.eval_shape(inlined, x).shape
        area = (shape[-3] * shape[-2],)
        flat = self.one_pass(lambda x: reshape_axis(inlined(x), -3, -2, area), x)
        return flat.reshape(shape)

    def on_lines(self, function: Callable[[Array], Array], x: Array) -> Array:
        """Call a function that works along the last axis."""
        if self is not Platform.ONE_CPU:
            return function(x)
        # With more than two axes, XLA (0.10 to 0.12) transposes around such a gather
        lines = function(x.reshape(prod(x.shape[:-1]), x.shape[-1]))
        return lines.reshape(*x.shape[:-1], lines.shape[-1])
