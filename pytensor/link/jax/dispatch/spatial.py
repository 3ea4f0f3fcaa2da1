"""The shape Op and the building blocks that the pool and resize kernels share."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pytensor.graph.basic import Variable
from pytensor.link.jax.dispatch.basic import jax_funcify
from pytensor.tensor.spatial import OutputSize


# Unrolled taps fuse into one pass over memory, but each adds to the compile time
MAX_UNROLL = 16


def fold(combine: Callable, term: Callable[[Any], Array], count: int) -> Array:
    """Combine ``term(0)`` to ``term(count - 1)``, in a loop if there are many."""
    if count <= MAX_UNROLL:
        return reduce(combine, map(term, range(count)))
    return lax.fori_loop(  # type: ignore[no-any-return]
        1, count, lambda i, acc: combine(acc, term(i)), term(0), unroll=3
    )


def own_pass(fn: Callable[..., Array], *args: Array) -> Array:
    """Call ``fn`` with its arguments and its result held in memory.

    Left alone, XLA recomputes an operand for each tap that reads it. That is slow, and
    a copy that rounds differently is no longer equal to its own maximum.
    """
    if jax.default_backend() != "cpu":
        return lax.optimization_barrier(fn(*lax.optimization_barrier(args)))  # type: ignore[no-any-return]
    # On CPU, JAX up to 0.10 drops barriers before it fuses, but keeps a conditional
    always = lax.optimization_barrier(jnp.array(True))
    return lax.cond(always, fn, lambda *args: jnp.zeros_like(fn(*args)), *args)  # type: ignore[no-any-return]


def along(vector: Any, axis: int) -> Any:
    """Line a vector up with a (negative) axis."""
    return vector.reshape(-1, *[1] * (-1 - axis))


def pad(x: Array, axis: int, before: int, length: int, fill: Any = 0) -> Array:
    """Place ``x`` at ``before`` on an axis of ``length``."""
    widths = [(0, 0, 0)] * x.ndim
    widths[axis] = (before, length - before - x.shape[axis], 0)
    return lax.pad(x, np.array(fill, x.dtype), widths)


def cut(axis: int, index: slice, x: Array) -> Array:
    """``x[index]`` on a (negative) axis, without the gather that `jax.numpy` may emit."""
    return lax.slice_in_dim(x, index.start, index.stop, index.step or 1, x.ndim + axis)


def as_declared(x: Array, variable: Variable) -> Array:
    """Under JAX, a float32 variable made from a scalar or a sum can hold float64."""
    return x.astype(jax.dtypes.canonicalize_dtype(variable.type.dtype))


def concrete(lengths: Sequence[Any]) -> list[int]:
    try:
        return [int(length) for length in lengths]
    except jax.errors.ConcretizationTypeError as error:
        raise NotImplementedError(
            "JAX needs size before it runs. Give a pair of scalars: constants, arithmetic "
            "on the lengths of arrays, or inputs that serve for nothing else."
        ) from error


@jax_funcify.register(OutputSize)
def jax_funcify_OutputSize(op: OutputSize, **kwargs: Any) -> Callable:
    def output_size(*lengths: Any) -> tuple:
        known = concrete(lengths)
        return op.op.output_size(known[:2], known[2:])

    return output_size
