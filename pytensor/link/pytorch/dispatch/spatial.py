"""The spatial Ops run their plain kernels, on this namespace."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from pytensor.configdefaults import config
from pytensor.graph.basic import Apply
from pytensor.link.pytorch.dispatch.basic import pytorch_funcify
from pytensor.tensor.spatial import OutputSize
from pytensor.tensor.spatial.reference.namespace import Namespace, index


# Torch has few kernels for these, but copying the bits of the signed dtype does as well
SIGNED = {
    torch.uint16: torch.int16,
    torch.uint32: torch.int32,
    torch.uint64: torch.int64,
}


class TorchNamespace(Namespace):
    max, min = staticmethod(torch.amax), staticmethod(torch.amin)
    expand_dims = staticmethod(torch.unsqueeze)

    def __init__(self, precision: str, device: torch.device):
        super().__init__(torch, precision)
        self.device = device

    def dtype(self, name: str) -> torch.dtype:
        return cast(torch.dtype, getattr(torch, name))

    def cast(self, x: Tensor, name: str) -> Tensor:
        return x.to(self.dtype(name))

    def constant(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self.device)

    def take(self, x: Tensor, indices: Tensor, axis: int) -> Any:
        if x.dtype in SIGNED:
            return index(x.view(SIGNED[x.dtype]), axis, indices).view(x.dtype)
        return index(x, axis, indices)

    def pad(self, x: Tensor, widths: Sequence[tuple], constant_values: Any) -> Tensor:
        # Torch's own takes the value as a float, which not every int64 is
        for axis, (before, after) in enumerate(widths):
            if before or after:
                sides = [
                    (*x.shape[:axis], n, *x.shape[axis + 1 :]) for n in (before, after)
                ]
                first, last = (x.new_full(shape, constant_values) for shape in sides)
                x = torch.cat([first, x, last], axis)
        return x


def eager(kernel: Callable) -> Callable:
    """The kernels' geometry is NumPy, which Dynamo should not trace."""
    return cast(Callable, torch.compiler.disable(kernel))


def plain_kernel(op: Any, node: Apply, **kwargs: Any) -> Callable:
    """The dispatch of an Op that can `evaluate` itself on a namespace."""
    # Under float32 no float64 is used, since some devices have none
    precision = "float64" if config.floatX == "float64" else "float32"
    dtype = node.out.type.dtype

    def kernel(x: Tensor, *others: Tensor) -> Any:
        return op.evaluate(TorchNamespace(precision, x.device), dtype, x, *others)

    return eager(kernel)


@pytorch_funcify.register(OutputSize)
def pytorch_funcify_OutputSize(op: OutputSize, **kwargs: Any) -> Callable:
    def output_size(*lengths: Tensor) -> tuple:
        return tuple(map(torch.tensor, op.op.output_size(lengths)))

    return eager(output_size)
