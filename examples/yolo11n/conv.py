"""Just enough convolution for this example: JAX only, static shapes, "same" padding."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.jax.dispatch import jax_funcify
from pytensor.tensor.type import tensor


def convolve(stride: int, x: Array, kernel: Array) -> Array:
    """A kernel with one input channel is applied to each channel by itself."""
    _, inputs, size, _ = kernel.shape
    padding = [(size // 2, size // 2)] * 2
    if size == 1:
        out = kernel[:, :, 0, 0] @ x.reshape(len(x), inputs, -1)
        return out.reshape(len(x), -1, *x.shape[2:])
    if inputs > 1:
        return lax.conv_general_dilated(x, kernel, (stride, stride), padding)
    # XLA's grouped convolution is far slower on CPU, its gradient above all
    height, width = x.shape[2:]
    x = jnp.pad(x, [(0, 0), (0, 0), *padding])
    return sum(  # type: ignore[return-value]
        x[..., i : i + height, j : j + width] * kernel[:, 0, i, j, None, None]
        for i in range(size)
        for j in range(size)
    )


class ConvOp(Op):
    __props__: tuple[str, ...] = ("stride",)

    def __init__(self, stride: int = 1):
        self.stride = stride

    def perform(self, node: Apply, inputs: Sequence, output_storage: list) -> None:
        raise NotImplementedError('This convolution runs only in mode "JAX"')


class Conv(ConvOp):
    def make_node(self, x: Any, kernel: Any) -> Apply:  # type: ignore[override]
        batch, _, *size = x.type.shape
        shape = (batch, kernel.type.shape[0], *(-(-n // self.stride) for n in size))
        return Apply(self, [x, kernel], [tensor(dtype=x.dtype, shape=shape)])

    def pullback(
        self, inputs: Sequence, outputs: Sequence, cotangents: Sequence
    ) -> list:
        return list(ConvGrad(self.stride).make_node(*inputs, *cotangents).outputs)


class ConvGrad(ConvOp):
    def make_node(self, x: Any, kernel: Any, cotangent: Any) -> Apply:  # type: ignore[override]
        return Apply(self, [x, kernel, cotangent], [x.type(), kernel.type()])


@jax_funcify.register(Conv)
def jax_funcify_Conv(op: Conv, **kwargs: Any) -> Callable:
    return lambda x, kernel: convolve(op.stride, x, kernel)


@jax_funcify.register(ConvGrad)
def jax_funcify_ConvGrad(op: ConvGrad, **kwargs: Any) -> Callable:
    return lambda x, kernel, g: jax.vjp(partial(convolve, op.stride), x, kernel)[1](g)
