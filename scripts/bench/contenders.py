"""Our Ops and each peer's, as calls that take no arguments and return when done.

A contender is given a cotangent ``g`` if it is to compute the gradient too.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import pytensor
import pytensor.tensor as pt
from bench.cases import Pooling, Resizing
from pytensor.gradient import pullback
from pytensor.tensor.pool import pool_2d
from pytensor.tensor.resize import resize


Call = Callable[[], Sequence[Any]]
Operation = Pooling | Resizing


def layer(op: Operation, x: Any) -> Any:
    if isinstance(op, Pooling):
        return pool_2d(x, op.ws, op.stride, op.padding)
    return resize(x, op.scale, op.mode)


def compiled(
    build: Callable, backend: str, x: np.ndarray, g: np.ndarray | None
) -> Call:
    """``build``'s graph on a PyTensor back end, with no static shape."""
    inputs = [pt.tensor4(dtype="float32")]
    outputs = [build(inputs[0])]
    arrays = [x]
    if g is not None:
        inputs.append(outputs[0].type())
        outputs.append(pullback(outputs[0], inputs[0], inputs[1]))  # type: ignore[arg-type]
        arrays.append(g)
    fn = pytensor.function(inputs, outputs, mode=backend.upper(), trust_input=True)
    if backend == "numba":
        return lambda: fn(*arrays)
    import jax

    on_device = jax.device_put(arrays)
    return lambda: [out.block_until_ready() for out in fn(*on_device)]


def plain_jax(op: Operation, x: np.ndarray, g: np.ndarray | None, threads: int) -> Call:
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


def pytorch(op: Operation, x: np.ndarray, g: np.ndarray | None, threads: int) -> Call:
    import torch
    from torch.nn.functional import interpolate, max_pool2d

    torch.set_num_threads(threads)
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


def onnx_runtime(op: Operation, x: np.ndarray, g: None, threads: int) -> Call:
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
    options.intra_op_num_threads = threads
    # Its threads otherwise keep spinning through the next contender's turn
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return lambda: session.run(None, {"x": x})


# Name: (contender, the modules it needs, whether it has a gradient)
PEERS: dict[str, tuple[Callable[..., Call], list[str], bool]] = {
    "plain JAX": (plain_jax, ["jax"], True),
    "PyTorch": (pytorch, ["torch"], True),
    "ONNX Runtime": (onnx_runtime, ["onnx", "onnxruntime"], False),
}
