"""Pooling and resizing run their plain kernels, on this namespace."""

from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx
import numpy as np

from pytensor.graph.basic import Apply
from pytensor.link.mlx.dispatch.basic import convert_dtype_to_mlx, mlx_funcify
from pytensor.tensor.pool import BasePool
from pytensor.tensor.resize import BaseResize
from pytensor.tensor.spatial import OutputSize
from pytensor.tensor.spatial.reference.namespace import Namespace, dtype_of


class MLXNamespace(Namespace):
    def dtype(self, name: str) -> Any:
        return convert_dtype_to_mlx(name)

    def constant(self, values: np.ndarray) -> mx.array:
        return mx.array(values, self.dtype(values.dtype.name))


def known(lengths: Sequence[Any]) -> list[Any]:
    """The values of arrays that hold lengths."""
    try:
        return [mx.array(length).tolist() for length in lengths]
    except ValueError as error:
        raise NotImplementedError(
            "MLX needs size before it runs. Compute it from constants and shapes."
        ) from error


@mlx_funcify.register(BasePool)
@mlx_funcify.register(BaseResize)
def mlx_funcify_SpatialOp(op: Any, node: Apply, **kwargs: Any) -> Callable:
    # Only the CPU has float64
    xp = MLXNamespace(mx, "float64" if mx.default_device() == mx.cpu else "float32")
    dtype = dtype_of(mx.zeros((), xp.dtype(node.out.type.dtype)))
    lengths = getattr(op, "static_inputs", slice(0))

    def spatial_op(*args: mx.array) -> Any:
        inputs = list(args)
        inputs[lengths] = known(inputs[lengths])
        return op.evaluate(xp, dtype, *inputs)

    return spatial_op


@mlx_funcify.register(OutputSize)
def mlx_funcify_OutputSize(op: OutputSize, **kwargs: Any) -> Callable:
    def output_size(*lengths: mx.array) -> tuple:
        size = op.op.output_size(known(lengths))
        return tuple(mx.array(length, mx.int64) for length in size)

    return output_size
