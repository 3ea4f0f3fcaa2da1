"""The other ways to pool and resize within PyTensor. They are given static shapes."""

from functools import partial, reduce
from typing import Any

import numpy as np

import pytensor.tensor as pt
from bench.cases import Pooling
from bench.contenders import Call, Operation, Peer, compiled


def symbolic_layer(op: Operation, x: Any) -> Any:
    """What a user would write from existing Ops, an axis at a time."""
    for axis in (2, 3):
        n, lead = x.type.shape[axis], (slice(None),) * axis
        if isinstance(op, Pooling):
            if op.padding:
                shape = list(x.type.shape)
                shape[axis] = op.padding
                border = pt.full(shape, np.float32(-np.inf))
                x = pt.concatenate([border, x, border], axis)
            size, stride = op.pair("ws")[axis - 2], op.pair("stride")[axis - 2]
            span = n + 2 * op.padding - size + 1
            taps = [x[(*lead, slice(t, t + span, stride))] for t in range(size)]
            x = reduce(pt.maximum, taps) if op.mode == "max" else pt.add(*taps) / size
            continue
        scale = np.broadcast_to(op.scale, 2)[axis - 2]
        outputs = np.arange(round(n * scale))
        if op.mode == "nearest":
            x = x[(*lead, (outputs / scale).astype(int))]
        else:
            position = ((outputs + 0.5) / scale - 0.5).clip(0, n - 1)
            low, high = (
                x[(*lead, f(position).astype(int))] for f in (np.floor, np.ceil)
            )
            weight = (position % 1).astype("float32").reshape(-1, *[1] * (3 - axis))
            x = low + (high - low) * weight
    return x


def symbolic(op: Operation, x: np.ndarray, g: np.ndarray | None, backend: str) -> Call:
    return compiled(partial(symbolic_layer, op), backend, x, g, static=True)


def pytensor_ml(
    op: Operation, x: np.ndarray, g: np.ndarray | None, backend: str
) -> Call:
    from pytensor_ml.layers import MaxPool2D, Upsample2D

    if isinstance(op, Pooling):
        layer = MaxPool2D(kernel_size=op.ws, stride=op.stride, padding=op.padding)
    else:
        size = op.size(np.moveaxis(x, -1, 1).shape)
        layer = Upsample2D(
            size=size, mode="bilinear" if op.mode == "linear" else op.mode
        )
    return compiled(layer, backend, x, g, static=True)


RIVALS = {
    "symbolic graph": Peer(symbolic, ["pytensor"]),
    "pytensor-ml": Peer(pytensor_ml, ["pytensor_ml"], channels_last=True),
}
