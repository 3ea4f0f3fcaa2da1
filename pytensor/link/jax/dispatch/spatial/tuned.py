"""Which tuned kernel pools or resizes a node. The plain ones take what no other suits."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters import batching

from pytensor.graph.basic import Apply
from pytensor.link.jax.dispatch import pool, resize
from pytensor.link.jax.dispatch.spatial import max_pool_large as large
from pytensor.link.jax.dispatch.spatial import max_pool_small as small
from pytensor.link.jax.dispatch.spatial import resample, slicing
from pytensor.link.jax.dispatch.spatial.cpu import max_pool as cpu_max_pool
from pytensor.link.jax.dispatch.spatial.cpu import resample as cpu_resample
from pytensor.link.jax.dispatch.spatial.gpu import max_pool as gpu_max_pool
from pytensor.link.jax.dispatch.spatial.gpu import resample as gpu_resample
from pytensor.link.jax.dispatch.spatial.platform import Platform
from pytensor.link.jax.dispatch.spatial.primitive import run
from pytensor.link.jax.dispatch.spatial.switch import register_tuning
from pytensor.tensor.pool import (
    MaxPoolDerivative,
    MaxPoolGrad,
    MaxPoolPushforward,
    Pool,
)
from pytensor.tensor.spatial.op import WindowOp
from pytensor.tensor.spatial.windows import Windows, span, transpose


def _plain_value(platform: Platform, windows: tuple, dtype: str, x: Array) -> Array:
    return pool.max_pool(windows, x)


def _plain_pushforward(
    platform: Platform, windows: tuple, dtype: str, *xs: Array
) -> Array:
    return pool.max_pool_pushforward(windows, *xs)


def _plain_pullback(
    platform: Platform, windows: tuple, dtype: str, *xs: Array
) -> Array:
    return pool.max_pool_pullback(windows, *xs)


MAX_POOL_KERNELS: dict[str, Callable[..., Array]] = {
    "plain maximum": _plain_value,
    "small maximum": small.max_pool,
    "large maximum": large.max_pool,
    "plain pushforward": _plain_pushforward,
    "plain pullback": _plain_pullback,
    "pullback by axes": cpu_max_pool.pullback_by_axes,
    "pullback by masks": cpu_max_pool.pullback_by_masks,
    "large pullback": large.pullback,
    "widened maximum": gpu_max_pool.widened_maximum,
    "gathered at once": gpu_max_pool.pullback_at_once,
    "gathered by axes": gpu_max_pool.pullback_by_axes,
    "widened pullback": gpu_max_pool.widened_pullback,
}
KERNEL_NAMES = {*MAX_POOL_KERNELS, *gpu_resample.ALGORITHMS, *resample.SELECTIONS}


def _is_compact(windows: Windows) -> bool:
    """Whether writing the padding out leaves the image about as large as it was."""
    _, in_first, _ = span(windows, 0)
    _, in_last, _ = span(windows, windows.output_length - 1)
    longest = 2 * windows.input_length + small.MAX_TAPS
    return bool(in_first and in_last) and max(windows.extent, windows.stride) <= longest


def _choose_maximum(platform: Platform, rows: Windows, cols: Windows) -> str:
    if not (_is_compact(rows) and _is_compact(cols)):
        return "plain maximum"
    if max(rows.extent, cols.extent) > small.MAX_TAPS:
        return "widened maximum" if platform is Platform.GPU else "large maximum"
    return "small maximum"


def _choose_pullback(
    platform: Platform, dtype: str, rows: Windows, cols: Windows
) -> str:
    maximum = _choose_maximum(platform, rows, cols)
    if maximum == "plain maximum":
        return "plain pullback"
    if maximum == "widened maximum":
        return "widened pullback"
    if platform is Platform.GPU:
        at_once = gpu_max_pool.suits_at_once(rows, cols)
        return "gathered at once" if at_once else "gathered by axes"
    if maximum == "small maximum":
        # Not for integers, whose lowest value the padding would tie with
        if rows.stride == cols.stride == 1 and dtype.startswith("float"):
            return "pullback by axes"
        if (
            max(rows.extent * cols.extent, rows.stride, cols.stride)
            <= cpu_max_pool.MAX_AREA
        ):
            return "pullback by masks"
    return "large pullback"


def _is_max_pool(op: WindowOp) -> bool:
    return isinstance(op, Pool) and op.mode == "max"


def kernel_names(
    platform: Platform, node: Apply, windows: tuple[Windows, Windows]
) -> set[str]:
    """Which of `KERNEL_NAMES` a node runs. JAX learns the windows when it traces."""
    if _is_max_pool(node.op):
        return {_choose_maximum(platform, *windows)}
    if isinstance(node.op, MaxPoolGrad):
        return {_choose_pullback(platform, node.inputs[0].type.dtype, *windows)}
    if isinstance(node.op, MaxPoolPushforward):
        return {"plain pushforward"}
    if node.op.copies_pixels:
        return set(map(resample.choose_selection, windows))
    algorithms = gpu_resample if platform is Platform.GPU else resample
    return set(map(algorithms.choose_algorithm, windows))


def _maximum(platform: Platform, windows: tuple, dtype: str, x: Array) -> Array:
    kernel = MAX_POOL_KERNELS[_choose_maximum(platform, *windows)]
    return kernel(platform, windows, dtype, x)


def _pullback(
    platform: Platform, windows: tuple, dtype: str, x: Array, g: Array
) -> Array:
    kernel = MAX_POOL_KERNELS[_choose_pullback(platform, x.dtype.name, *windows)]
    return kernel(platform, windows, dtype, x, g)


def _resample(platform: Platform, windows: tuple, dtype: str, x: Array) -> Array:
    if 0 in x.shape:
        return resize.resample(windows, dtype, x)
    if platform is Platform.GPU:
        return gpu_resample.resample(platform, windows, dtype, x)
    return cpu_resample.resample(platform, windows, dtype, x)


class WindowKernel(NamedTuple):
    """The `Kernel` for ``function(platform, windows, dtype, *arrays)``.

    The result has the last array's batch axes, and ``size`` on the axes of the windows. Given
    a ``transposed`` one, it is linear in that array.
    """

    function: Callable[..., Array]
    windows: tuple[Windows, ...]
    dtype: str
    size: tuple[int, ...]
    transposed: Any = None

    @property
    def linear(self) -> slice:
        return slice(-1, None)

    def compute(self, platform: Platform, *arrays: Array) -> Array:
        return self.function(platform, self.windows, self.dtype, *arrays)

    def result_type(self, *types: Any) -> Any:
        shape = list(types[-1].shape)
        shape[self.windows[0].axis], shape[self.windows[1].axis] = self.size
        dtype = np.dtype(self.dtype)
        return types[-1].update(shape=tuple(shape), dtype=dtype, weak_type=False)

    def pull_back(self, position: int, cotangent: Array, *arrays: Array) -> Array:
        kernel = self.transposed._replace(transposed=self._replace(transposed=None))
        return run(kernel, *arrays[:-1], cotangent)

    def map(self, axis: Any, arrays: tuple, dims: tuple) -> Array:
        batched = (
            batching.bdim_at_front(x, dim, axis.size, mesh_axis=axis.explicit_mesh_axis)
            for x, dim in zip(arrays, dims, strict=True)
        )
        return run(self, *batched)


def _output_size(windows: tuple) -> tuple[int, ...]:
    return tuple(along_axis.output_length for along_axis in windows)


def _derivative(backward: bool, windows: tuple, x: Array, values: Array) -> Array:
    """The pushforward of max pooling ``x`` or, ``backward``, its pullback."""
    (rows, cols), dtype = windows, values.dtype.name
    pullback = WindowKernel(
        _pullback, windows, dtype, (rows.input_length, cols.input_length)
    )
    pushforward = WindowKernel(
        _plain_pushforward, windows, dtype, _output_size(windows)
    )
    kernel, other = (pullback, pushforward) if backward else (pushforward, pullback)
    return run(kernel._replace(transposed=other), x, values)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _max_pool(windows: tuple, x: Array) -> Array:
    return run(WindowKernel(_maximum, windows, x.dtype.name, _output_size(windows)), x)


@_max_pool.defjvp
def _max_pool_jvp(windows: tuple, primals: tuple, tangents: tuple) -> tuple:
    [x], [tangent] = primals, tangents
    return _max_pool(windows, x), _derivative(False, windows, x, tangent)


def _max_pool_derivative(
    backward: bool, windows: tuple, x: Array, values: Array
) -> Array:
    # The result is sharded like `values`. Making those depend on a pixel of each plane, in a
    # way that XLA removes, gives them the image's sharding too.
    corner = x
    for along_axis in windows:
        corner = slicing.index(corner, along_axis.axis, slice(1))
    return _derivative(
        backward, windows, x, jnp.where(corner == corner, values, values)
    )


def _linear_map(function: Callable, windows: tuple, dtype: str, x: Array) -> Array:
    transposed = tuple(map(transpose, windows))
    backward = WindowKernel(
        _resample, transposed, x.dtype.name, _output_size(transposed)
    )
    return run(
        WindowKernel(function, windows, dtype, _output_size(windows), backward), x
    )


@register_tuning(WindowOp)
def _tuned_kernel(op: WindowOp, node: Apply) -> Callable:
    if _is_max_pool(op):
        return _max_pool  # type: ignore[no-any-return, unused-ignore]
    if isinstance(op, MaxPoolDerivative):
        return partial(_max_pool_derivative, op.transpose)
    return partial(_linear_map, resample.select if op.copies_pixels else _resample)
