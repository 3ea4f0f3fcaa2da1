from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import mlx.core as mx

from pytensor.graph.basic import Apply
from pytensor.link.mlx.dispatch.basic import convert_dtype_to_mlx, mlx_funcify
from pytensor.link.mlx.dispatch.spatial import known
from pytensor.tensor.conv import BaseConv
from pytensor.tensor.spatial import conv_geometry as geometry
from pytensor.tensor.spatial.conv_geometry import IMAGE, KERNEL, ConvAxis, Layer


class Steps(NamedTuple):
    """What `mx.conv_general` takes for one axis, and the length that it should give."""

    length: int
    stride: int
    before: int
    after: int
    kernel_dilation: int
    input_dilation: int


def _forward_steps(along: ConvAxis) -> Steps:
    return Steps(
        length=along.output_length,
        stride=along.stride,
        before=along.before,
        after=along.after,
        kernel_dilation=along.dilation,
        input_dilation=1,
    )


def _input_gradient_steps(along: ConvAxis) -> Steps:
    before, after = geometry.transposed_padding(along)
    return Steps(
        length=along.input_length,
        stride=1,
        before=before,
        after=after,
        kernel_dilation=along.dilation,
        input_dilation=along.stride,
    )


def _kernel_gradient_steps(along: ConvAxis) -> Steps:
    """The cotangent is the kernel, so the stride and the dilation change places."""
    return _forward_steps(along)._replace(
        length=along.taps, stride=along.dilation, kernel_dilation=along.stride
    )


def _by_taps(x: mx.array, weights: mx.array, groups: int, axes: list) -> mx.array:
    """A matrix product for each tap, since `mx.conv_general` has no float64."""
    inside, lengths, reads = [], [], []
    for axis, steps in enumerate(axes, start=1):
        end = steps.before + (x.shape[axis] - 1) * steps.input_dilation + 1
        inside.append(slice(steps.before, end, steps.input_dilation))
        lengths.append(end + steps.after)
        starts = [tap * steps.kernel_dilation for tap in range(weights.shape[axis])]
        reach = (steps.length - 1) * steps.stride + 1
        reads.append([slice(start, start + reach, steps.stride) for start in starts])

    padded = mx.zeros((x.shape[0], *lengths, x.shape[3]), x.dtype)
    padded[:, inside[0], inside[1]] = x
    padded, out = mx.unflatten(padded, 3, (groups, -1)), mx.zeros((), x.dtype)
    for (i, rows), (j, cols) in product(enumerate(reads[0]), enumerate(reads[1])):
        matrices = mx.unflatten(weights[:, i, j], 0, (groups, -1))
        out = out + mx.einsum("nhwgc,goc->nhwgo", padded[:, rows, cols], matrices)
    return out.flatten(3)


def _conv(x: mx.array, weights: mx.array, groups: int, axes: list[Steps]) -> mx.array:
    """Negative padding is taken off the result. Before the image, it needs a stride of 1."""
    rows, cols = (slice(max(-a.before, 0), max(-a.before, 0) + a.length) for a in axes)
    axes = [
        a._replace(length=kept.stop, before=max(a.before, 0), after=max(a.after, 0))
        for a, kept in zip(axes, (rows, cols), strict=True)
    ]
    if x.dtype == mx.float64:
        return _by_taps(x, weights, groups, axes)[:, rows, cols]
    out = mx.conv_general(
        x,
        weights,
        stride=[a.stride for a in axes],
        padding=([a.before for a in axes], [a.after for a in axes]),
        kernel_dilation=[a.kernel_dilation for a in axes],
        input_dilation=[a.input_dilation for a in axes],
        groups=groups,
    )
    return out[:, rows, cols]


def _convolve(result: int, layer: Layer, x: mx.array, y: mx.array) -> mx.array:
    """MLX has the channels last, in the kernel too."""
    x = x if layer.channels_last else x.transpose(0, 2, 3, 1)
    y = y if layer.channels_last and result == KERNEL else y.transpose(0, 2, 3, 1)
    both, groups = (layer.rows, layer.cols), layer.groups
    if result == KERNEL:
        # The batch and a group's channels change places
        x = mx.unflatten(x, 3, (groups, -1)).swapaxes(0, 4).flatten(3)
        axes = [_kernel_gradient_steps(along) for along in both]
        return _conv(x, y.swapaxes(0, 3), groups, axes).transpose(3, 0, 1, 2)
    if result == IMAGE:
        # The kernel is flipped, and in each group the outputs and channels change places
        y = mx.unflatten(y, 0, (groups, -1)).swapaxes(1, 4).flatten(0, 1)[:, ::-1, ::-1]
        axes = [_input_gradient_steps(along) for along in both]
    else:
        axes = [_forward_steps(along) for along in both]
    out = _conv(x, y, groups, axes)
    return out if layer.channels_last else out.transpose(0, 3, 1, 2)


@mlx_funcify.register(BaseConv)
def mlx_funcify_Conv(op: BaseConv, node: Apply, **kwargs: object) -> Callable:
    dtype = convert_dtype_to_mlx(node.out.type.dtype)
    kernel, zeros = partial(_convolve, op.result), partial(mx.zeros, dtype=dtype)

    def conv(x: mx.array, y: mx.array, *lengths: mx.array) -> mx.array:
        operands = x.astype(dtype), y.astype(dtype)
        return op.evaluate(kernel, zeros, *operands, *known(lengths))  # type: ignore[no-any-return, unused-ignore]

    return conv
