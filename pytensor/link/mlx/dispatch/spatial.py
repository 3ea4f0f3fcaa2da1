"""Pooling and resizing run the kernels of `perform`, on MLX under NumPy's names."""

from collections.abc import Callable, Sequence
from types import ModuleType

import mlx.core as mx
import numpy as np

from pytensor.graph.basic import Apply
from pytensor.link.mlx.dispatch.basic import convert_dtype_to_mlx, mlx_funcify
from pytensor.tensor.spatial import OutputSize
from pytensor.tensor.spatial.op import WindowOp


def numpy_names() -> ModuleType:
    def asarray(values: np.ndarray, dtype: mx.Dtype | None = None) -> mx.array:
        return mx.array(np.asarray(values), dtype)

    # Only the CPU has float64
    float64 = mx.float64 if mx.default_device() == mx.cpu else mx.float32
    xp = ModuleType("mlx_as_numpy")
    vars(xp).update(
        vars(mx),
        asarray=asarray,
        astype=mx.array.astype,
        float64=float64,
        ones_like=lambda x, dtype: mx.ones(x.shape, dtype),
    )
    return xp


def known(lengths: Sequence[mx.array]) -> list:
    """The values of arrays that hold lengths."""
    try:
        return [mx.array(length).tolist() for length in lengths]
    except ValueError as error:
        raise NotImplementedError(
            "MLX needs size before it runs. Compute it from constants and shapes."
        ) from error


@mlx_funcify.register(WindowOp)
def mlx_funcify_WindowOp(op: WindowOp, node: Apply, **kwargs: object) -> Callable:
    xp, dtype = numpy_names(), convert_dtype_to_mlx(node.out.type.dtype)

    def window_op(*args: mx.array) -> mx.array:
        inputs = list(args)
        inputs[op.static_inputs] = known(inputs[op.static_inputs])
        return op.evaluate(xp, node, *inputs).astype(dtype)  # type: ignore[arg-type, return-value, unused-ignore]

    return window_op


@mlx_funcify.register(OutputSize)
def mlx_funcify_OutputSize(op: OutputSize, **kwargs: object) -> Callable:
    def output_size(*lengths: mx.array) -> tuple:
        size = op.op.output_size(known(lengths))
        return tuple(mx.array(length, mx.int64) for length in size)

    return output_size
