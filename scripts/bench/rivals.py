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
            span = n + 2 * op.padding - op.ws + 1
            taps = [x[(*lead, slice(t, t + span, op.stride))] for t in range(op.ws)]
            x = reduce(pt.maximum, taps)
            continue
        outputs = np.arange(round(n * op.scale))
        if op.mode == "nearest":
            x = x[(*lead, (outputs / op.scale).astype(int))]
        else:
            position = ((outputs + 0.5) / op.scale - 0.5).clip(0, n - 1)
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
    """On channels-last data, which is its layout. Only views are transposed back."""
    from pytensor_ml.layers import MaxPool2D, Upsample2D

    if isinstance(op, Pooling):
        layer = MaxPool2D(kernel_size=op.ws, stride=op.stride, padding=op.padding)
    else:
        size = [round(n * op.scale) for n in x.shape[2:]]
        layer = Upsample2D(
            size=size, mode="bilinear" if op.mode == "linear" else op.mode
        )

    def last(a: np.ndarray) -> np.ndarray:
        return np.moveaxis(a, 1, -1).copy()

    call = compiled(
        layer, backend, last(x), None if g is None else last(g), static=True
    )
    return lambda: [np.asarray(out).transpose(0, 3, 1, 2) for out in call()]


RIVALS = {
    "symbolic graph": Peer(symbolic, ["pytensor"]),
    "pytensor-ml": Peer(pytensor_ml, ["pytensor_ml"]),
}
