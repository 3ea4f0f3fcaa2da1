"""What the dispatches of the spatial Ops share."""

from collections.abc import Callable, Sequence
from functools import singledispatch

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pytensor.graph.basic import Apply, Variable
from pytensor.link.jax.dispatch.basic import jax_funcify
from pytensor.tensor.spatial import OutputSize, SpatialOp
from pytensor.tensor.spatial.windows import Windows, along, span


@singledispatch
def tuned_kernel(op: SpatialOp, node: Apply) -> Callable | None:
    """The hook by which faster kernels can be added without editing a dispatch."""
    return None


def as_declared(x: Array, variable: Variable) -> Array:
    """Under JAX, a float32 variable made from a scalar or a sum can hold float64."""
    return x.astype(jax.dtypes.canonicalize_dtype(variable.type.dtype))


def concrete(lengths: Sequence, name: str = "size") -> list:
    """The lengths as Python's integers."""
    try:
        return [np.asarray(length).tolist() for length in lengths]
    except jax.errors.TracerArrayConversionError as error:
        raise NotImplementedError(
            f"JAX needs {name} before it runs, so it cannot depend on the values in an "
            "array, even a shared one. Use two integer scalars or another array's shape. "
            "If it is a shape already, make that static with specify_shape."
        ) from error


def full_like(x: Array, value: float) -> Array:
    """`jnp.full_like`, which in JAX 0.6 forgets that ``x`` varies under `jax.shard_map`."""
    return lax.select(np.False_, x, jnp.full_like(x, value))


def reduce_windows(
    windows: Windows, merge: Callable, identity: float, term: Callable, *arrays: Array
) -> Array:
    """Merge ``term(tap, *pixels)`` over each window's pixels in ``arrays``.

    Tap ``k`` is the ``k``-th pixel of a window, and a step of the loop takes that of all the
    windows. Unlike `lax.reduce_window`, this takes fractional strides and never visits
    padding. The program does not grow with the window, nor its memory except under `jax.grad`.
    """
    first, count, _ = span(windows, np.arange(windows.output_length))
    first, count = first.astype("int32"), count.astype("int32")

    def at_tap(tap: Array | int) -> Array:
        pixels = (jnp.take(a, first + tap, windows.axis, mode="clip") for a in arrays)
        inside = tap < along(windows.axis, count, arrays[0].ndim)
        terms: Array = term(tap, *pixels)
        return jnp.where(inside, terms, identity)

    def step(so_far: Array, tap: Array) -> tuple[Array, None]:
        return merge(so_far, at_tap(tap)), None

    # At least two steps: XLA inlines a loop of one, and may then compute its input again with
    # other rounding. That would break the test for ties in max pooling, which is `==`.
    taps = jnp.arange(max(count.max(), 2), dtype="int32")
    merged, _ = lax.scan(step, full_like(at_tap(0), identity), taps)
    return merged


@jax_funcify.register(OutputSize)
def jax_funcify_OutputSize(op: OutputSize, **kwargs: object) -> Callable:
    def output_size(*lengths: int) -> tuple:
        return op.op.output_size(concrete(lengths))

    return output_size
