"""Which tuned kernel convolves a node. The plain one takes what no other suits."""

from collections.abc import Callable

from pytensor.configdefaults import config
from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch.conv import static_layer
from pytensor.link.numba.dispatch.spatial import (
    conv_depthwise,
    conv_direct,
    conv_im2col,
    jitable,
    tuned_kernel,
)
from pytensor.link.numba.dispatch.spatial.linking import (
    example_of,
    flat,
    linked,
    one_of,
)
from pytensor.tensor.conv import BaseConv
from pytensor.tensor.spatial.arguments import CHANNELS_LAST
from pytensor.tensor.spatial.conv_geometry import KERNEL, ConvAxis, Layer
from pytensor.tensor.spatial.size import static_length


# With fewer channels than this, loops along them are too short for vectors
MIN_CHANNELS = 8

KERNELS = {
    "im2col": conv_im2col.convolve,
    "depthwise": conv_depthwise.convolve,
    "direct": conv_direct.convolve,
    "direct kernel gradient": conv_direct.kernel_gradient,
}
KERNEL_NAMES = set(KERNELS)

# The choice is made in compiled code unless the shapes are static, and so is a number
IM2COL, DEPTHWISE, DIRECT = range(3)


@jitable
def _choice(layer: Layer, result: int, *_: object) -> int:
    is_depthwise = layer.groups == layer.channels and layer.outputs <= 2 * layer.groups
    if is_depthwise and layer.channels_last and layer.channels >= MIN_CHANNELS:
        return DEPTHWISE
    return DIRECT if conv_direct.suits(layer, result) else IM2COL


def _candidates(node: Apply) -> dict[int, str]:
    """The choices that can come up for a node, each with its kernel's name."""
    op = node.op
    direct = "direct kernel gradient" if op.result == KERNEL else "direct"
    names = {IM2COL: "im2col", DEPTHWISE: "depthwise", DIRECT: direct}
    if layer := static_layer(op, node):
        chosen = _choice(layer, op.result)
        return {chosen: names[chosen]}
    _, _, groups, *_ = node.inputs
    if static_length(groups) == 1 or op.axes != CHANNELS_LAST:
        del names[DEPTHWISE]
    return names


def kernel_names(node: Apply) -> set[str]:
    """Which of `KERNEL_NAMES` a node may run. With static shapes, that is one."""
    return set(_candidates(node).values())


def linked_kernel(name: str, dtype: str) -> Callable:
    axis = example_of(ConvAxis)
    layer = example_of(Layer, rows=axis, cols=axis, channels_last=False)
    result = batch = 0
    return linked(
        KERNELS[name], layer, result, batch, flat(dtype), flat(dtype), flat(dtype)
    )


@tuned_kernel.register(BaseConv)
def _tuned_kernel(op: BaseConv, node: Apply) -> Callable | None:
    if not config.spatial__tuned:
        return None
    kernels = {
        choice: linked_kernel(name, node.out.type.dtype)
        for choice, name in _candidates(node).items()
    }
    return one_of(kernels, _choice)
