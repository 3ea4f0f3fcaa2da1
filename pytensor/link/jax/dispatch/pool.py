from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from pytensor.graph.basic import Apply
from pytensor.link.jax.dispatch.basic import jax_funcify
from pytensor.link.jax.dispatch.spatial import (
    as_declared,
    concrete,
    declared_dtype,
    maxima,
)
from pytensor.link.jax.dispatch.spatial.primitive import Kernel, run
from pytensor.link.jax.dispatch.spatial.sums import resample
from pytensor.tensor.pool import (
    AveragePoolGrad,
    BasePool,
    MaxPoolGrad,
    MaxPoolPushforward,
    Pool,
)
from pytensor.tensor.spatial.reference.maxima import pushforward
from pytensor.tensor.spatial.reference.namespace import Array
from pytensor.tensor.spatial.size import check_shape


def _kernels(op: BasePool, x: Array, dtype: str) -> tuple[Kernel, Kernel, Kernel]:
    """Max pooling, its pushforward and its pullback."""
    rows, cols = windows = op.windows(x.shape)
    settings, pooled = (windows, op.axes), (rows.output_length, cols.output_length)
    max_pool, pullback = maxima.kernels(windows, x.dtype.name)
    return (
        Kernel(max_pool, settings, op.axes, pooled, dtype),
        Kernel(pushforward, settings, op.axes, pooled, dtype),
        Kernel(pullback, settings, op.axes, op.size_of(x.shape), dtype),
    )


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _max_pool(kernels: tuple[Kernel, ...], x: Array) -> Array:
    return run(kernels[0], None, x)


@_max_pool.defjvp
def _max_pool_jvp(
    kernels: tuple[Kernel, ...], primals: tuple, tangents: tuple
) -> tuple:
    _, forward, backward = kernels
    return _max_pool(kernels, *primals), run(forward, backward, *primals, *tangents)


@jax_funcify.register(AveragePoolGrad)
def jax_funcify_average(
    op: Pool | AveragePoolGrad, node: Apply, **kwargs: Any
) -> Callable:
    def average(x: Array, *size: Any) -> Array:
        samplings = op.samplings(x.shape, *concrete(size))
        x, dtype = as_declared(x, node.inputs[0]), declared_dtype(node.out)
        return resample(samplings, op.axes, dtype, x)

    return average


@jax_funcify.register(Pool)
def jax_funcify_Pool(op: Pool, node: Apply, **kwargs: Any) -> Callable:
    if op.mode == "average":
        return jax_funcify_average(op, node)

    def max_pool(x: Array) -> Array:
        x = as_declared(x, node.inputs[0])
        return _max_pool(_kernels(op, x, x.dtype.name), x)

    return max_pool


@jax_funcify.register(MaxPoolGrad)
@jax_funcify.register(MaxPoolPushforward)
def jax_funcify_MaxPoolDerivative(
    op: MaxPoolGrad | MaxPoolPushforward, node: Apply, **kwargs: Any
) -> Callable:
    def max_pool_derivative(x: Array, values: Array) -> Array:
        x, values = map(as_declared, (x, values), node.inputs)
        check_shape(values.shape, op.pooled_shape(x.shape) if op.transpose else x.shape)
        # The result is sharded like `values`, so let that take on the image's sharding
        corner = x[(..., slice(1), slice(1), *[slice(None)] * (-1 - op.axes[1]))]
        values = jnp.where(corner == 0, values, values)
        _, forward, backward = _kernels(op, x, values.dtype.name)
        if op.transpose:
            return run(backward, forward, x, values)
        return run(forward, backward, x, values)

    return max_pool_derivative
