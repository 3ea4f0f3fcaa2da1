from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import cast

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad
from torch.nn.grad import conv2d_input, conv2d_weight

from pytensor.graph.basic import Apply
from pytensor.link.pytorch.dispatch.basic import pytorch_funcify
from pytensor.link.pytorch.dispatch.spatial import eager
from pytensor.tensor.conv import BaseConv
from pytensor.tensor.spatial import conv_geometry as geometry
from pytensor.tensor.spatial.conv_geometry import IMAGE, KERNEL, OUTPUT, ConvAxis, Layer


def _is_even(along: ConvAxis) -> bool:
    """Whether the same padding on both sides, which is all torch has, gives these outputs."""
    return along.after <= along.before < along.after + along.stride


def _margins(along: ConvAxis) -> tuple[int, int]:
    """The padding that must be written out."""
    return (0, 0) if _is_even(along) else (along.before, along.after)


def _pad(layer: Layer, x: Tensor, sign: int = 1) -> Tensor:
    """Write the margins out, or with a ``sign`` of -1 apply the transpose of that."""
    margins = [
        sign * margin
        for along in (layer.cols, layer.rows)
        for margin in _margins(along)
    ]
    # In one call torch would crop first, and perhaps by more than the image's length
    for part in [max(m, 0) for m in margins], [min(m, 0) for m in margins]:
        x = pad(x, part) if any(part) else x
    return x


def _options(layer: Layer) -> dict:
    axes = layer.rows, layer.cols
    return dict(
        stride=[along.stride for along in axes],
        padding=[along.before if _is_even(along) else 0 for along in axes],
        dilation=[along.dilation for along in axes],
        groups=layer.groups,
    )


def _to_torch(layer: Layer, x: Tensor) -> Tensor:
    """Of channels-last data, this is a view in torch's `channels_last` format."""
    return x.permute(0, 3, 1, 2) if layer.channels_last else x


def _from_torch(layer: Layer, x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1) if layer.channels_last else x


def _convolve(layer: Layer, x: Tensor, kernel: Tensor) -> Tensor:
    # Where it has no oneDNN, torch may use NNPACK, whose transforms spread a NaN
    with torch.backends.nnpack.flags(enabled=False):
        out = conv2d(_pad(layer, _to_torch(layer, x)), kernel, **_options(layer))
    return _from_torch(layer, out)


def _input_gradient(layer: Layer, g: Tensor, kernel: Tensor) -> Tensor:
    size = (
        along.input_length + sum(_margins(along)) for along in (layer.rows, layer.cols)
    )
    shape = len(g), layer.channels, *size
    padded = conv2d_input(shape, kernel, _to_torch(layer, g), **_options(layer))
    return _from_torch(layer, _pad(layer, padded, -1))


def _kernel_gradient(layer: Layer, x: Tensor, g: Tensor) -> Tensor:
    x, g = _pad(layer, _to_torch(layer, x)), _to_torch(layer, g)
    return cast(
        Tensor,
        conv2d_weight(x, geometry.shapes(layer, 1)[KERNEL], g, **_options(layer)),
    )


KERNELS = {OUTPUT: _convolve, IMAGE: _input_gradient, KERNEL: _kernel_gradient}


@contextmanager
def _full_float32() -> Iterator[None]:
    """Keep cuDNN from TF32, its default, unless the user has allowed that in matrix products."""
    cudnn = torch.backends.cudnn
    with ExitStack() as restore:

        def change(owner: object, name: str, value: object) -> None:
            restore.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        # From PyTorch 2.9 there are new settings, and reading an old one may then raise
        if not hasattr(cudnn, "conv"):
            if torch.get_float32_matmul_precision() == "highest":
                change(cudnn, "allow_tf32", False)
        elif torch.backends.cuda.matmul.fp32_precision != "tf32":
            # Try the setting of `cudnn` first: setting `cudnn.conv` stops it inheriting for good
            for owner in cudnn, cudnn.conv:
                if cudnn.conv.fp32_precision == "tf32":
                    change(owner, "fp32_precision", "ieee")
        yield


@pytorch_funcify.register(BaseConv)
def pytorch_funcify_Conv(op: BaseConv, node: Apply, **kwargs: object) -> Callable:
    kernel, dtype = KERNELS[op.result], getattr(torch, node.out.type.dtype)

    def conv(first: Tensor, second: Tensor, *lengths: Tensor) -> Tensor:
        zeros = partial(torch.zeros, dtype=dtype, device=first.device)
        operands = first.to(dtype), second.to(dtype)
        with _full_float32(), torch.autocast(first.device.type, enabled=False):
            return op.evaluate(kernel, zeros, *operands, *lengths)

    return eager(conv)
