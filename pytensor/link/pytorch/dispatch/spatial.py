"""Pooling and resizing run the kernels of `perform`, on torch under NumPy's names."""

from collections.abc import Callable
from types import ModuleType
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from pytensor.configdefaults import config
from pytensor.graph.basic import Apply
from pytensor.link.pytorch.dispatch.basic import pytorch_funcify
from pytensor.tensor.pool import MaxPoolGrad, MaxPoolPushforward, Pool
from pytensor.tensor.spatial import OutputSize
from pytensor.tensor.spatial.op import WindowOp


# Torch can neither index nor compare these
WIDE_UNSIGNED = "uint16", "uint32", "uint64"
SAME_AS_NUMPY = (
    "abs",
    "finfo",
    "float32",
    "int64",
    "isnan",
    "maximum",
    "minimum",
    "ones_like",
    "round",
    "sum",
    "where",
)


def numpy_names(device: torch.device, floatX: str) -> ModuleType:
    # Apple's GPU has no float64, and other GPUs are slow with it
    has_float64 = device.type == "cpu" or (floatX == "float64" and device.type != "mps")

    def asarray(x: np.ndarray, dtype: torch.dtype | None = None) -> Tensor:
        if dtype == torch.float32:  # Rounded here, for a device that has no float64
            x = np.asarray(x, "float32")
        return torch.as_tensor(np.asarray(x), dtype=dtype, device=device)

    def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
        later_axes = (slice(None),) * (-1 - axis)
        return x[..., indices, *later_axes]

    xp = ModuleType("torch_as_numpy")
    vars(xp).update(
        {name: getattr(torch, name) for name in SAME_AS_NUMPY},
        float64=torch.float64 if has_float64 else torch.float32,
        min=torch.amin,
        max=torch.amax,
        astype=Tensor.to,
        expand_dims=torch.unsqueeze,
        asarray=asarray,
        take=take,
    )
    return xp


def eager(kernel: Callable) -> Callable:
    """The kernels' geometry is NumPy, which Dynamo should not trace."""
    return cast(Callable, torch.compiler.disable(kernel))


@pytorch_funcify.register(WindowOp)
def pytorch_funcify_WindowOp(op: WindowOp, node: Apply, **kwargs: object) -> Callable:
    given, dtype = node.inputs[0].type.dtype, getattr(torch, node.out.type.dtype)
    floatX = "float64" if dtype == torch.float64 else config.floatX

    def window_op(x: Tensor, *others: Tensor) -> Tensor:
        xp, inputs = numpy_names(x.device, floatX), [x, *others]
        inputs[op.static_inputs] = [n.tolist() for n in inputs[op.static_inputs]]
        if given in WIDE_UNSIGNED and x.dtype == dtype:
            # Flipping the top bit gives signed integers in the same order
            signed = getattr(torch, given[1:])
            top = torch.iinfo(signed).min
            out = op.evaluate(xp, node, x.view(signed) ^ top, *inputs[1:])
            return (out ^ top).view(dtype)
        x = x.to(xp.float64) if given in WIDE_UNSIGNED else x
        return op.evaluate(xp, node, x, *inputs[1:]).to(dtype)  # type: ignore[attr-defined]

    return eager(window_op)


@pytorch_funcify.register(Pool)
def pytorch_funcify_Pool(op: Pool, node: Apply, **kwargs: object) -> Callable:
    pool = pytorch_funcify_WindowOp(op, node)
    if op.mode != "max":
        return pool
    pullback = pytorch_funcify_WindowOp(op.related(MaxPoolGrad), node)
    pushforward = pytorch_funcify_WindowOp(op.related(MaxPoolPushforward), node)

    # Autograd would split ties an axis at a time, and so not equally
    class MaxPool(torch.autograd.Function):
        generate_vmap_rule = True
        forward = staticmethod(lambda x: pool(x))

        @staticmethod
        def setup_context(context: FunctionCtx, inputs: tuple, output: Tensor) -> None:
            context.save_for_backward(*inputs)
            context.save_for_forward(*inputs)

        @staticmethod
        def backward(context: FunctionCtx, cotangent: Tensor) -> Tensor:
            return pullback(*context.saved_tensors, cotangent)

        @staticmethod
        def jvp(context: FunctionCtx, tangent: Tensor) -> Tensor:
            return pushforward(*context.saved_tensors, tangent)

    def max_pool(x: Tensor) -> Tensor:
        return MaxPool.apply(x)

    return eager(max_pool)


@pytorch_funcify.register(OutputSize)
def pytorch_funcify_OutputSize(op: OutputSize, **kwargs: object) -> Callable:
    def output_size(*lengths: Tensor) -> tuple:
        return tuple(map(torch.tensor, op.op.output_size(lengths)))

    return eager(output_size)
