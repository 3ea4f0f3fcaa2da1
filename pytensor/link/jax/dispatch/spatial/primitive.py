"""A JAX primitive that runs a kernel, and knows the kernels that are its transposes.

Samplers differentiate a compiled function with `jax.grad`. Left to itself, JAX would turn
the kernels' gathers into scatters, and keep an image for each step of their loops. The
primitive also hands the kernel the `Platform`, which is known only when it is lowered.
"""

from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from pytensor.link.jax.dispatch.spatial.platform import Platform


GPUS = "cuda", "rocm"

# JAX has no public types for what its rules take and give, so here they are `Any`


class Kernel(Protocol):
    """A hashable function of some arrays, and what JAX must know to transform it."""

    @property
    def linear(self) -> slice:
        """The arrays in each of which it is linear. It has no derivative for the others."""

    def compute(self, platform: Platform, *arrays: Array) -> Array: ...

    def result_type(self, *types: Any) -> Any: ...

    def pull_back(self, position: int, cotangent: Array, *arrays: Array) -> Array:
        """The gradient for one of the arrays, which itself is only a placeholder."""

    def map(self, axis: Any, arrays: tuple, dims: tuple) -> Array:
        """Run on a batch, which is on these ``dims`` of the arrays and first in the result."""


def run(kernel: Kernel, *arrays: Array) -> Array:
    precision = jax.default_matmul_precision.value
    result: Array = _primitive().bind(*arrays, kernel=kernel, precision=precision)
    return result


# A network repeats its layers, and `jit` lowers each kind once
_jitted = jax.jit(run, static_argnums=0)


def run_multilinear(kernel: Kernel, *arrays: Array) -> Array:
    """`run` a kernel that is linear in each of its arrays.

    Under `jax.shard_map`, JAX sums a gradient over the devices at the place where its array
    begins to vary by device. That cannot be in the primitive, so here each varies as all do.
    """
    # Made from their types, since an array that is being transposed cannot be read
    zeros = (ad.zeros_like_aval(jax.typeof(x)).sum() for x in arrays)
    varying_zero = reduce(jnp.add, zeros)
    # Each keeps its values, and now varies wherever that zero does
    varying = (jnp.where(np.False_, varying_zero, x) for x in arrays)
    result: Array = _jitted(kernel, *varying)
    return result


def traced_type(kernel: Kernel, *types: Any) -> Any:
    """A `result_type` from tracing the kernel, which also tells how the result is sharded."""
    [result] = jax.make_jaxpr(partial(kernel.compute, Platform.UNKNOWN))(
        *types
    ).out_avals
    return result


def _eagerly(*arrays: Array, kernel: Kernel) -> Any:
    with jax.disable_jit(False):
        return _jitted(kernel, *arrays)


def _platform(name: str | None, context: Any) -> Platform:
    if name != "cpu":
        return Platform.GPU if name in GPUS else Platform.OTHER
    alone = getattr(context.module_context.axis_context, "num_devices", None) == 1
    return Platform.ONE_CPU if alone else Platform.CPUS


def _lower(name: str | None, context: Any, *args: Any, kernel: Kernel) -> Any:
    function = partial(kernel.compute, _platform(name, context))
    return mlir.lower_fun(function, multiple_results=False)(context, *args)


def _jvp(primals: tuple, tangents: tuple, kernel: Kernel) -> tuple:
    out = run(kernel, *primals)
    terms = [
        run(kernel, *primals[:i], tangents[i], *primals[i + 1 :])
        for i in range(len(primals))[kernel.linear]
        if not isinstance(tangents[i], ad.Zero)
    ]
    if not terms:
        return out, ad.Zero(jax.typeof(out).to_tangent_aval())
    return out, reduce(jnp.add, terms)


def _transpose(cotangent: Array, *arrays: Array, kernel: Kernel) -> list:
    g = ad.instantiate_zeros(cotangent)
    return [
        kernel.pull_back(i, g, *arrays) if ad.is_undefined_primal(array) else None
        for i, array in enumerate(arrays)
    ]


def _batch(axis: Any, arrays: tuple, dims: tuple, kernel: Kernel) -> tuple:
    if all(dim is None for dim in dims):
        return run(kernel, *arrays), None
    return kernel.map(axis, arrays, dims), 0


def _as_traced(rule: Callable) -> Callable:
    """A rule may run after the caller's `jax.default_matmul_precision` has ended."""

    def with_precision(*args: Any, kernel: Kernel, precision: str | None) -> Any:
        with jax.default_matmul_precision(precision):
            return rule(*args, kernel=kernel)

    return with_precision


@cache
def _primitive() -> Primitive:
    """Made at first use, so that a JAX whose internals differ can run every other graph."""
    primitive = Primitive("pytensor_spatial_kernel")
    primitive.def_impl(_as_traced(_eagerly))
    primitive.def_abstract_eval(lambda *types, kernel, **_: kernel.result_type(*types))
    ad.primitive_jvps[primitive] = _as_traced(_jvp)
    ad.primitive_transposes[primitive] = _as_traced(_transpose)
    batching.fancy_primitive_batchers[primitive] = _as_traced(_batch)
    for name in "cpu", *GPUS, None:
        mlir.register_lowering(primitive, _as_traced(partial(_lower, name)), name)
    return primitive
