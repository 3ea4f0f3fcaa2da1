"""Our Ops and each peer's, as calls that take no arguments and return when done.

A contender is given a cotangent ``g`` if it is to compute the gradient too.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import pytensor
import pytensor.tensor as pt
from bench.cases import Pooling, Resizing
from pytensor.gradient import pullback
from pytensor.tensor.pool import pool_2d
from pytensor.tensor.resize import resize


Call = Callable[[], Sequence[Any]]
Operation = Pooling | Resizing


class Peer(NamedTuple):
    build: Callable[..., Call]
    modules: list[str]
    has_gradient: bool = True
    backends: tuple[str, ...] = ("jax", "numba")


def threads(backend: str) -> int:
    """How many our back end uses, and so every peer."""
    if backend == "numba":
        return 1
    cores = getattr(os, "sched_getaffinity", None)
    return len(cores(0)) if cores else os.cpu_count() or 1


def layer(op: Operation, x: Any) -> Any:
    if isinstance(op, Pooling):
        return pool_2d(x, op.ws, op.stride, op.padding)
    return resize(x, op.scale, op.mode)


def compiled(
    build: Callable,
    backend: str,
    x: np.ndarray,
    g: np.ndarray | None,
    static: bool = False,
) -> Call:
    """``build``'s graph on a PyTensor back end."""
    inputs = [pt.tensor4(dtype="float32", shape=x.shape if static else (None,) * 4)]
    outputs = [build(inputs[0])]
    arrays = [x]
    if g is not None:
        inputs.append(outputs[0].type())
        outputs.append(pullback(outputs[0], inputs[0], inputs[1]))
        arrays.append(g)
    fn = pytensor.function(inputs, outputs, mode=backend.upper(), trust_input=True)
    if backend == "numba":
        return lambda: fn(*arrays)
    import jax

    on_device = jax.device_put(arrays)
    return lambda: [out.block_until_ready() for out in fn(*on_device)]


def plain_jax(op: Operation, x: np.ndarray, g: np.ndarray | None, backend: str) -> Call:
    import jax

    def value(x: Any) -> Any:
        if isinstance(op, Resizing):
            size = [round(n * op.scale) for n in x.shape[2:]]
            return jax.image.resize(x, (*x.shape[:2], *size), op.mode, antialias=False)
        window, stride = (1, 1, op.ws, op.ws), (1, 1, op.stride, op.stride)
        padding = [(0, 0)] * 2 + [(op.padding, op.padding)] * 2
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, window, stride, padding)

    @jax.jit
    def fn(x: Any, g: Any) -> list:
        if g is None:
            return [value(x)]
        out, vjp = jax.vjp(value, x)
        return [out, *vjp(g)]

    on_device = jax.device_put((x, g))
    return lambda: [out.block_until_ready() for out in fn(*on_device)]


def pytorch(op: Operation, x: np.ndarray, g: np.ndarray | None, backend: str) -> Call:
    import torch
    from torch.nn.functional import interpolate, max_pool2d

    torch.set_num_threads(threads(backend))
    image = torch.from_numpy(x).requires_grad_(g is not None)
    cotangent = None if g is None else torch.from_numpy(g)

    def fn() -> list:
        if isinstance(op, Pooling):
            out = max_pool2d(image, op.ws, op.stride, op.padding)
        else:
            mode = "bilinear" if op.mode == "linear" else op.mode
            out = interpolate(image, scale_factor=op.scale, mode=mode)
        if cotangent is None:
            return [out]
        return [out.detach(), *torch.autograd.grad(out, image, cotangent)]

    return fn


def onnx_runtime(op: Operation, x: np.ndarray, g: None, backend: str) -> Call:
    import onnxruntime
    from onnx import TensorProto, helper

    constants = []
    if isinstance(op, Pooling):
        node = helper.make_node(
            "MaxPool",
            ["x"],
            ["y"],
            kernel_shape=[op.ws] * 2,
            strides=[op.stride] * 2,
            pads=[op.padding] * 4,
        )
    else:
        scales = [1, 1, op.scale, op.scale]
        constants = [helper.make_tensor("scales", TensorProto.FLOAT, [4], scales)]
        rule = "asymmetric" if op.mode == "nearest" else "half_pixel"
        node = helper.make_node(
            "Resize",
            ["x", "", "scales"],
            ["y"],
            mode=op.mode,
            nearest_mode="floor",
            coordinate_transformation_mode=rule,
        )
    graph = helper.make_graph(
        [node],
        "case",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        constants,
    )
    model = helper.make_model_gen_version(
        graph, opset_imports=[helper.make_opsetid("", 19)]
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads(backend)
    # Its threads otherwise keep spinning through the next contender's turn
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return lambda: session.run(None, {"x": x})


PEERS = {
    # It has no setting for one thread
    "plain JAX": Peer(plain_jax, ["jax"], backends=("jax",)),
    "PyTorch": Peer(pytorch, ["torch"]),
    "ONNX Runtime": Peer(onnx_runtime, ["onnx", "onnxruntime"], has_gradient=False),
}
