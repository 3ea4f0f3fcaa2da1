"""A JAX primitive that runs a kernel, and knows the kernel that is its transpose.

Samplers differentiate a compiled function with `jax.grad`. Left to itself, JAX would turn
the kernels' gathers into scatters, which are slow and on a GPU not deterministic. The
primitive also picks the `Fusion` when it is lowered, which is when the platform is known.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from pytensor.link.jax.dispatch.spatial.fusion import CPUFusion, Fusion, OneCPUFusion
from pytensor.tensor.spatial.windows import Windows


class Kernel(NamedTuple):
    """``function(fusion, windows, dtype, *arrays)``.

    The result has the last array's batch axes, and ``size`` on the axes of the windows.
    """

    function: Callable[..., Array]
    windows: tuple[Windows, ...]
    dtype: str
    size: tuple[int, ...]


def run(kernel: Kernel, transpose: Kernel | None, *arrays: Array) -> Array:
    """Run a kernel. Given a transpose, it is differentiated as linear in its last array."""
    return _primitive().bind(*arrays, kernel=kernel, transpose=transpose)  # type: ignore[no-any-return, unused-ignore]


# JAX has no public types for what these rules take and give


def _result_type(*arrays: Any, kernel: Kernel, transpose: Kernel | None) -> Any:
    shape = list(arrays[-1].shape)
    shape[kernel.windows[0].axis], shape[kernel.windows[1].axis] = kernel.size
    dtype = np.dtype(kernel.dtype)
    return arrays[-1].update(shape=tuple(shape), dtype=dtype, weak_type=False)


def _lower(fusion: Fusion, context: Any, *args: Any, kernel: Kernel, **_: Any) -> Any:
    function = partial(kernel.function, fusion, kernel.windows, kernel.dtype)
    return mlir.lower_fun(function, multiple_results=False)(context, *args)


def _lower_for_cpu(context: Any, *args: Any, **params: Any) -> Any:
    alone = getattr(context.module_context.axis_context, "num_devices", None) == 1
    return _lower(OneCPUFusion() if alone else CPUFusion(), context, *args, **params)


@partial(jax.jit, static_argnames=("kernel", "transpose"))
def _jitted(*arrays: Array, kernel: Kernel, transpose: Kernel | None) -> Array:
    return run(kernel, transpose, *arrays)


def _eagerly(*arrays: Array, kernel: Kernel, transpose: Kernel | None) -> Array:
    with jax.disable_jit(False):
        return _jitted(*arrays, kernel=kernel, transpose=transpose)  # type: ignore[no-any-return, unused-ignore]


def _jvp(primals: tuple, tangents: tuple, kernel: Kernel, transpose: Kernel) -> tuple:
    out = run(kernel, transpose, *primals)
    if isinstance(tangents[-1], ad.Zero):
        return out, ad.Zero(jax.typeof(out).to_tangent_aval())
    return out, run(kernel, transpose, *primals[:-1], tangents[-1])


def _transpose(g: Array, *arrays: Array, kernel: Kernel, transpose: Kernel) -> list:
    result = run(transpose, kernel, *arrays[:-1], ad.instantiate_zeros(g))
    return [*(None for _ in arrays[:-1]), result]


def _batch(axis: Any, arrays: tuple, dims: tuple, **params: Kernel) -> tuple:
    if all(dim is None for dim in dims):
        return _primitive().bind(*arrays, **params), None
    batched = (
        batching.bdim_at_front(x, dim, axis.size, mesh_axis=axis.explicit_mesh_axis)
        for x, dim in zip(arrays, dims, strict=True)
    )
    return _primitive().bind(*batched, **params), 0


@cache
def _primitive() -> Primitive:
    """Made at first use, so that a JAX whose internals differ can run every other graph."""
    primitive = Primitive("pytensor_spatial_kernel")
    primitive.def_impl(_eagerly)
    primitive.def_abstract_eval(_result_type)
    ad.primitive_jvps[primitive] = _jvp
    ad.primitive_transposes[primitive] = _transpose
    batching.fancy_primitive_batchers[primitive] = _batch
    mlir.register_lowering(primitive, partial(_lower, Fusion()))
    mlir.register_lowering(primitive, _lower_for_cpu, "cpu")
    return primitive
