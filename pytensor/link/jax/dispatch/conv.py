"""Convolution and its two gradients, as calls to `lax.conv_general_dilated`."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pytensor.graph.basic import Apply
from pytensor.link.jax.dispatch.basic import jax_funcify
from pytensor.link.jax.dispatch.spatial import (
    as_declared,
    concrete,
    full_like,
    tuned_kernel,
)
from pytensor.tensor.conv import BaseConv
from pytensor.tensor.spatial import conv_geometry as geometry
from pytensor.tensor.spatial.conv_geometry import IMAGE, KERNEL, OPERANDS, OUTPUT, Layer
from pytensor.tensor.spatial.size import check_area


def precision() -> lax.Precision | None:
    """Unless told otherwise, GPUs and TPUs multiply float32 in 11 or 8 bits."""
    return None if jax.default_matmul_precision.value else lax.Precision.HIGHEST


def layout(layer: Layer) -> str:
    return "NHWC" if layer.channels_last else "NCHW"


def pad(layer: Layer, x: Array, widths: list[tuple[int, int, int]]) -> Array:
    """Put zeros before, after and between the rows, and likewise the columns."""
    by_name = dict(N=(0, 0, 0), C=(0, 0, 0), H=widths[0], W=widths[1])
    return lax.pad(x, np.zeros((), x.dtype), [by_name[name] for name in layout(layer)])


def image_padding(layer: Layer) -> list[tuple[int, int, int]]:
    return [(along.before, along.after, 0) for along in (layer.rows, layer.cols)]


def cotangent_padding(layer: Layer) -> list[tuple[int, int, int]]:
    axes = layer.rows, layer.cols
    return [(*geometry.transposed_padding(along), along.stride - 1) for along in axes]


def transposed_kernel(layer: Layer, kernel: Array) -> Array:
    """Flipped, and with the outputs and the channels of each group in each other's place."""
    kernel = kernel.reshape(layer.groups, -1, *kernel.shape[1:]).swapaxes(1, 2)
    return jnp.flip(kernel.reshape(layer.channels, *kernel.shape[2:]), (2, 3))


def _lax_conv(
    layer: Layer, x: Array, kernel: Array, strides: tuple[int, int], widths: list
) -> Array:
    return lax.conv_general_dilated(
        x,
        kernel,
        strides,
        padding=[(before, after) for before, after, _ in widths],
        lhs_dilation=[between + 1 for *_, between in widths],
        rhs_dilation=(layer.rows.dilation, layer.cols.dilation),
        dimension_numbers=(layout(layer), "OIHW", layout(layer)),
        feature_group_count=layer.groups,
        precision=precision(),
    )


def _padded_conv(
    layer: Layer, x: Array, kernel: Array, strides: tuple[int, int], widths: list
) -> Array:
    """`_lax_conv`, with the padding of a dilated layer written out first.

    Beside uneven padding, XLA's GPU compiler would dilate the kernel with zeros, which spread
    a NaN. Without the barrier it would take the padding back in.
    """
    if not geometry.is_dilated(layer):
        return _lax_conv(layer, x, kernel, strides, widths)
    height, width = (
        a.before + a.input_length + a.after for a in (layer.rows, layer.cols)
    )
    check_area(
        "Under JAX a dilated layer writes out its padding. With it the input",
        height,
        width,
    )
    padded = lax.optimization_barrier(pad(layer, x, widths))
    return _lax_conv(layer, padded, kernel, strides, [(0, 0, 0), (0, 0, 0)])


def weights_gradient(
    apply: Callable, shape: tuple, x: Array, cotangent: Array
) -> Array:
    """The gradient of ``apply(x, weights)`` for weights of some shape, in which it is linear.

    JAX's own rule knows how to sum over a sharded batch. Under `jax.shard_map` it would also
    sum over the devices, unless the weights vary by device as the operands do.
    """
    zero = full_like(x.sum() + cotangent.sum(), 0)
    _, pullback = jax.vjp(partial(apply, x), jnp.broadcast_to(zero, shape))
    [gradient] = pullback(cotangent)
    return gradient  # type: ignore[no-any-return, unused-ignore]


def convolve(
    result: int, layer: Layer, first: Array, second: Array, *, pads_first: bool = True
) -> Array:
    """One of the image, the kernel and the output, from the operands of its Op."""
    run = _padded_conv if pads_first else _lax_conv
    if result == IMAGE:
        flipped = transposed_kernel(layer, second)
        return run(layer, first, flipped, (1, 1), cotangent_padding(layer))

    def output(x: Array, kernel: Array) -> Array:
        strides = layer.rows.stride, layer.cols.stride
        return run(layer, x, kernel, strides, image_padding(layer))

    if result == OUTPUT:
        return output(first, second)
    return weights_gradient(output, geometry.shapes(layer, 1)[KERNEL], first, second)


def trimmed(result: int, convolve: Callable, layer: Layer, *operands: Array) -> Array:
    """``convolve`` only what `geometry.trim` leaves, amid zeros.

    On a CPU, XLA (0.10 to 0.12) gives wrong values for negative padding, or crashes.
    """
    rows, cols = geometry.trim(layer.rows), geometry.trim(layer.cols)
    if rows is None or cols is None:
        zeros = jnp.zeros(geometry.shapes(layer, 1)[result], operands[0].dtype)
        never = lax.optimization_barrier(False)  # To stay sharded
        batch = jnp.where(never, operands[0][:, :1, :1, :1], 0)
        return zeros if result == KERNEL else zeros + batch

    def idle(role: int) -> list[tuple[int, int]]:
        size = [dropped[role] for _, dropped in (rows, cols)]
        is_last = layer.channels_last and role != KERNEL
        return [(0, 0), *size, (0, 0)] if is_last else [(0, 0), (0, 0), *size]

    def crop(role: int, x: Array) -> Array:
        return x[tuple(slice(i or None, -j or None) for i, j in idle(role))]

    cropped = map(crop, OPERANDS[result], operands)
    inner = convolve(layer._replace(rows=rows[0], cols=cols[0]), *cropped)
    return jnp.pad(inner, idle(result))


@jax_funcify.register(BaseConv)
def jax_funcify_Conv(op: BaseConv, node: Apply, **kwargs: object) -> Callable:
    kernel = tuned_kernel(op, node) or partial(convolve, op.result)
    run = partial(trimmed, op.result, kernel)

    def conv(first: Array, second: Array, *lengths: int) -> Array:
        first, second = (as_declared(x, node.out) for x in (first, second))
        zeros = partial(jnp.zeros, dtype=first.dtype)
        return op.evaluate(run, zeros, first, second, *concrete(lengths))  # type: ignore[no-any-return, unused-ignore]

    return conv
