"""A JAX primitive that runs a kernel, and knows the kernel that is its transpose.

Samplers differentiate a compiled function with `jax.grad`. Left to itself, JAX would turn
the kernels' gathers into scatters, which are slow and on a GPU not deterministic. The
primitive also picks the namespace when it is lowered, which is when the platform is known.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from pytensor.tensor.spatial.reference.namespace import (
    Array,
    Namespace,
    reshape_axis,
    section,
)


class JAXNamespace(Namespace):
    """Left alone, XLA computes an operand again for each tap that reads it.

    That is slow, and a copy that rounds differently is no longer equal to its own maximum.
    So `one_pass` holds the arguments and the result in memory.
    """

    def take(self, x: Array, indices: Any, axis: int) -> Array:
        return jnp.take(x, indices.astype(np.int32), axis, mode="clip")

    def pad(self, x: Array, widths: list[tuple], constant_values: Any) -> Array:
        fill = np.array(constant_values, x.dtype)
        return lax.pad(x, fill, [(before, after, 0) for before, after in widths])

    def strided(self, x: Array, axis: int, start: int, step: int, count: int) -> Array:
        """``count`` entries of an axis, all inside the array."""
        if step == 1 or x.shape[axis] % step:
            stop = start + (count - 1) * step + 1
            return lax.slice_in_dim(x, start, stop, step, x.ndim + axis)
        # XLA makes better loops of an index into blocks than of a strided slice
        blocks = reshape_axis(x, axis, axis, (x.shape[axis] // step, step))
        phase = lax.index_in_dim(blocks, start % step, blocks.ndim + axis, False)
        return section(self, phase, axis, start // step, count)

    def on_lines(self, function: Callable, x: Array) -> Array:
        """Call a function that works along the last axis."""
        return function(x)

    def row_major(
        self, function: Callable, axes: Sequence[int], *arrays: Array
    ) -> Array:
        """`one_pass` for a function that gathers rows of channels."""
        return self.one_pass(function, *arrays)

    def one_pass(self, function: Callable, *arrays: Any) -> Any:
        return lax.optimization_barrier(function(*lax.optimization_barrier(arrays)))


class CPUNamespace(JAXNamespace):
    def one_pass(self, function: Callable, *arrays: Any) -> Any:
        # Here JAX up to 0.10 drops barriers before it fuses, but keeps a conditional
        always = lax.optimization_barrier(jnp.array(True))
        function = jax.jit(function)  # So that both branches share one copy

        def never(*arrays: Any) -> Any:
            return jax.tree.map(jnp.zeros_like, function(*arrays))

        return lax.cond(always, function, never, *arrays)

    def row_major(
        self, function: Callable, axes: Sequence[int], *arrays: Array
    ) -> Array:
        if axes[1] == -1:
            return self.one_pass(function, *arrays)
        # XLA would store the gathered axis outermost, and transpose it in a second pass.
        # It cannot if the result has its height and width merged.
        function = jax.jit(function, inline=True)
        shape = jax.eval_shape(function, *arrays).shape
        area = (shape[axes[0]] * shape[axes[1]],)
        flat = self.one_pass(
            lambda *a: reshape_axis(function(*a), axes[0], axes[1], area), *arrays
        )
        return flat.reshape(shape)


class OneCPUNamespace(CPUNamespace):
    """For a program on one device, where merging batch axes can undo no sharding."""

    def on_lines(self, function: Callable, x: Array) -> Array:
        # With more than two axes, XLA transposes around a gather along the last
        lines = function(x.reshape(prod(x.shape[:-1]), x.shape[-1]))
        return lines.reshape(*x.shape[:-1], lines.shape[-1])


class Kernel(NamedTuple):
    """``function(xp, *settings, *arrays)``, and what its result is like.

    The result has the last array's batch axes, and the ``size`` on ``axes``. ``precision``
    is that of the namespace ``xp``.
    """

    function: Callable
    settings: tuple
    axes: tuple[int, int]
    size: tuple[int, int]
    dtype: str
    precision: str = "float32"


def run(kernel: Kernel, transpose: Kernel | None, *arrays: Array) -> Array:
    """Run a kernel. Given a transpose, it is differentiated as linear in its last array."""
    return _kernel_p.bind(*arrays, kernel=kernel, transpose=transpose)


def _result_type(*arrays: Any, kernel: Kernel, transpose: Kernel | None) -> Any:
    shape = list(arrays[-1].shape)
    shape[kernel.axes[0]], shape[kernel.axes[1]] = kernel.size
    dtype = np.dtype(kernel.dtype)
    return arrays[-1].update(shape=tuple(shape), dtype=dtype, weak_type=False)


def _lower(
    namespace: type, context: Any, *args: Any, kernel: Kernel, transpose: Kernel | None
) -> Any:
    function = partial(
        kernel.function, namespace(jnp, kernel.precision), *kernel.settings
    )
    return mlir.lower_fun(function, multiple_results=False)(context, *args)


def _lower_for_cpu(context: Any, *args: Any, **params: Any) -> Any:
    alone = getattr(context.module_context.axis_context, "num_devices", None) == 1
    return _lower(OneCPUNamespace if alone else CPUNamespace, context, *args, **params)


@partial(jax.jit, static_argnames=("kernel", "transpose"))
def _eagerly(*arrays: Array, kernel: Kernel, transpose: Kernel | None) -> Array:
    return run(kernel, transpose, *arrays)


def _jvp(primals: tuple, tangents: tuple, **params: Any) -> tuple:
    out = _kernel_p.bind(*primals, **params)
    if isinstance(tangents[-1], ad.Zero):
        return out, ad.Zero(jax.typeof(out).to_tangent_aval())
    return out, _kernel_p.bind(*primals[:-1], tangents[-1], **params)


def _transpose(cotangent: Any, *arrays: Any, kernel: Kernel, transpose: Kernel) -> list:
    cotangent = ad.instantiate_zeros(cotangent)
    return [
        *(None for _ in arrays[:-1]),
        run(transpose, kernel, *arrays[:-1], cotangent),
    ]


def _batch(axis: Any, arrays: tuple, dims: tuple, **params: Any) -> tuple:
    if all(dim is None for dim in dims):
        return _kernel_p.bind(*arrays, **params), None
    batched = (
        batching.bdim_at_front(x, dim, axis.size, mesh_axis=axis.explicit_mesh_axis)
        for x, dim in zip(arrays, dims, strict=True)
    )
    return _kernel_p.bind(*batched, **params), 0


_kernel_p = Primitive("pytensor_spatial_kernel")
_kernel_p.def_abstract_eval(_result_type)
ad.primitive_jvps[_kernel_p] = _jvp
ad.primitive_transposes[_kernel_p] = _transpose
batching.fancy_primitive_batchers[_kernel_p] = _batch
mlir.register_lowering(_kernel_p, partial(_lower, JAXNamespace))
mlir.register_lowering(_kernel_p, _lower_for_cpu, "cpu")


@_kernel_p.def_impl
def _call(*arrays: Array, **params: Any) -> Array:
    with jax.disable_jit(False):
        return _eagerly(*arrays, **params)
