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


def precision() -> lax.Precision:
    """Full float32 unless the user asks for less. GPUs and TPUs would multiply in 11 or 8 bits."""
    setting = jax.default_matmul_precision.value or "highest"
    if setting not in lax.DotAlgorithmPreset.__members__:
        return lax.Precision(setting)
    # JAX would convolve under any preset by DEFAULT, which allows TF32. These ask for more.
    is_finer = setting.startswith(("F32", "F64", "BF16_BF16_F32_X", "TF32_TF32_F32_X"))
    return lax.Precision.HIGHEST if is_finer else lax.Precision.DEFAULT


def layout(layer: Layer) -> str:
    return "NHWC" if layer.channels_last else "NCHW"


def channel_axis(layer: Layer) -> int:
    return -1 if layer.channels_last else -3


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


def padded_size(layer: Layer) -> list[int]:
    return [a.before + a.input_length + a.after for a in (layer.rows, layer.cols)]


def check_padded_area(layer: Layer) -> None:
    check_area(
        "Under JAX a dilated layer writes out its padding. With it the input",
        *padded_size(layer),
    )


def _padded_conv(
    layer: Layer, x: Array, kernel: Array, strides: tuple[int, int], widths: list
) -> Array:
    """`_lax_conv`, with the padding written out first. The barrier keeps XLA from undoing that."""
    check_padded_area(layer)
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
    result: int,
    layer: Layer,
    first: Array,
    second: Array,
    *,
    pads_first: bool | None = None,
) -> Array:
    """One of the image, the kernel and the output, from the operands of its Op.

    By default a dilated layer ``pads_first``. Beside uneven padding, XLA's GPU compiler would
    dilate the kernel with zeros, which spread a NaN.
    """
    if pads_first is None:
        pads_first = geometry.is_dilated(layer)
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


def is_double(x: Array) -> bool:
    """Whether XLA convolves it in float64, as it does the parts of complex128."""
    return bool(jnp.finfo(x.dtype).bits == 64)


def may_leak(result: int, layer: Layer, first: Array) -> bool:
    """Whether XLA could let a NaN into other groups, or into other members of a `jax.vmap`.

    On a CPU in float64, XLA (0.6 to 0.12) makes groups of one channel a dense layer with zeros
    between them. It also makes groups of a map's members. And it takes a group's outputs as
    the channels of the image's gradient, and the batch as those of the kernel's.
    """
    summed = {
        OUTPUT: layer.channels // layer.groups,
        IMAGE: layer.outputs // layer.groups,
        KERNEL: first.shape[-4],
    }
    return is_double(first) and summed[result] == 1


def confined(result: int, layer: Layer, first: Array, second: Array) -> Array:
    """`convolve`, with a second channel of zeros in each group where that `may_leak`."""
    if not may_leak(result, layer, first):
        return convolve(result, layer, first, second)

    def doubled(x: Array, axis: int) -> Array:
        widths = [(0, 0, 0)] * x.ndim
        widths[axis] = (0, 1, 1)
        return lax.pad(x, np.zeros((), x.dtype), widths)

    if result == KERNEL:
        return convolve(result, layer, doubled(first, 0), doubled(second, 0))
    if result == IMAGE:
        wider, kernel = layer._replace(outputs=2 * layer.outputs), doubled(second, 0)
    else:
        wider, kernel = layer._replace(channels=2 * layer.channels), doubled(second, 1)
    return convolve(result, wider, doubled(first, channel_axis(layer)), kernel)


def all_zeros(result: int, layer: Layer, first: Array, second: Array) -> Array:
    """The result of a layer that reads no pixel, with the batch of its first operand."""
    zeros = jnp.zeros(geometry.shapes(layer, 1)[result], first.dtype)
    if result == KERNEL:
        return zeros
    # A zero for each image is sharded as the batch is, if it seems to depend on it.
    # The barrier hides from XLA that it does not.
    never = lax.optimization_barrier(False)
    return zeros + jnp.where(never, first[:, :1, :1, :1], 0)


def trimmed(result: int, convolve: Callable, layer: Layer, *operands: Array) -> Array:
    """``convolve`` only what `geometry.trim` leaves, amid zeros.

    On a CPU, XLA (0.10 to 0.12) gives wrong values for negative padding, or crashes.
    """
    rows, cols = geometry.trim(layer.rows), geometry.trim(layer.cols)
    if rows is None or cols is None:
        return all_zeros(result, layer, *operands)

    def margins(role: int) -> dict[int, geometry.Margins]:
        """What is idle in one of the three arrays, by the axes of its height and width."""
        names = "OIHW" if role == KERNEL else layout(layer)
        return {names.index("H"): rows.idle[role], names.index("W"): cols.idle[role]}

    def crop(role: int, x: Array) -> Array:
        index = [slice(None)] * x.ndim
        for axis, idle in margins(role).items():
            index[axis] = slice(idle.before, x.shape[axis] - idle.after)
        return x[tuple(index)]

    cropped = map(crop, OPERANDS[result], operands)
    inner = convolve(layer._replace(rows=rows.kept, cols=cols.kept), *cropped)
    widths = [margins(result).get(axis, (0, 0)) for axis in range(inner.ndim)]
    return jnp.pad(inner, widths)


@jax_funcify.register(BaseConv)
def jax_funcify_Conv(op: BaseConv, node: Apply, **kwargs: object) -> Callable:
    kernel = tuned_kernel(op, node) or partial(confined, op.result)
    run = partial(trimmed, op.result, kernel)

    def conv(first: Array, second: Array, *lengths: int) -> Array:
        first, second = (as_declared(x, node.out) for x in (first, second))
        zeros = partial(jnp.zeros, dtype=first.dtype)
        return op.evaluate(run, zeros, first, second, *concrete(lengths))  # type: ignore[no-any-return, unused-ignore]

    return conv
