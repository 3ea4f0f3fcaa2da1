"""Pickles from the first release must keep opening. Never regenerate the file."""

import pickle
from pathlib import Path

import numpy as np

import pytensor.tensor as pt
from pytensor.tensor.pool import MaxPoolGrad, MaxPoolPushforward, Pool
from pytensor.tensor.resize import Resize, ResizeGrad
from pytensor.tensor.spatial import OutputSize


WINDOW = dict(ws=(1, 2), stride=(1, 3), padding=(0, 1), ceil_mode=True)
X = np.array([[4.0, 9.0, 2.0, 2.0]])

# Each Op with its node's inputs and first output
STORED = [
    (Pool(**WINDOW), [X], [[4, 2]]),
    (MaxPoolGrad(**WINDOW), [X, X[:, :2]], [[4, 0, 4.5, 4.5]]),
    (MaxPoolPushforward(**WINDOW), [X, X + 1], [[5, 3]]),
    (Resize((1, 0.5), "linear", True), [X], [[41 / 7, 3]]),
    (Resize(), [X, 1, 2], [[4, 2]]),
    (ResizeGrad(), [X, 1, 2], [[13, 4]]),
    (OutputSize(Pool(2)), [6, 4], 3),
    (OutputSize(Resize()), [6, 4, 5, 7], 5),
]


def test_stored_ops_open():
    loaded = pickle.loads(Path(__file__).with_name("stored_ops.pickle").read_bytes())
    for op, (fresh, inputs, expected) in zip(loaded, STORED, strict=True):
        assert op == fresh
        out = op.make_node(*map(pt.constant, inputs)).outputs[0]
        np.testing.assert_allclose(out.eval(mode="FAST_COMPILE"), expected)
