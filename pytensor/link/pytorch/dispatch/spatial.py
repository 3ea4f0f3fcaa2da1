"""The shape Op and the workarounds that the pool and resize kernels share."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor

from pytensor.link.pytorch.dispatch.basic import pytorch_funcify
from pytensor.tensor.spatial import OutputSize


def eager(kernel: Callable) -> Callable:
    """The kernels' geometry is NumPy and SciPy, which Dynamo cannot trace."""
    return cast(Callable, torch.compiler.disable(kernel))


def as_signed(x: Tensor) -> Tensor:
    """View the wide unsigned dtypes, for which torch has few kernels, as signed."""
    signed = {
        torch.uint16: torch.int16,
        torch.uint32: torch.int32,
        torch.uint64: torch.int64,
    }
    return x.view(signed.get(x.dtype, x.dtype))


@pytorch_funcify.register(OutputSize)
def pytorch_funcify_OutputSize(op: OutputSize, **kwargs: Any) -> Callable:
    @eager
    def output_size(*lengths: Tensor) -> tuple:
        known = [int(length) for length in lengths]
        return tuple(map(torch.tensor, op.op.output_size(known[:2], known[2:])))

    return output_size
