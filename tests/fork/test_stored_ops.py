"""Pickles from earlier releases must keep opening. Never regenerate the files."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback, pushforward
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.pool import (
    AveragePoolGrad,
    MaxPoolGrad,
    MaxPoolPushforward,
    Pool,
    pool_2d,
)
from pytensor.tensor.resize import Resize, ResizeGrad, resize
from pytensor.tensor.spatial import OutputSize
from tests.fork.utils import BACKENDS, quick_mode
from tests.tensor.spatial.utils import PLAIN, assert_close, sample


WINDOW = dict(ws=(1, 2), stride=(1, 3), padding=(0, 1), ceil_mode=True)
AVERAGE = dict(
    ws=(None, 2),
    padding=((0, 0), (1, 0)),
    mode="average",
    count_include_pad=True,
    axes=(-3, -2),
)
SAME = dict(ws=(1, 2), stride=1, padding="same")
X = np.array([[4.0, 9.0, 2.0, 2.0]])
GREY = X[..., None]

# For each file, its Ops, each with its node's inputs and first output
STORED = {
    "stored_ops.pickle": [
        (Pool(**WINDOW), [X], [[4, 2]]),
        (MaxPoolGrad(**WINDOW), [X, X[:, :2]], [[4, 0, 4.5, 4.5]]),
        (MaxPoolPushforward(**WINDOW), [X, X + 1], [[5, 3]]),
        (Resize((1, 0.5), "linear", True), [X], [[41 / 7, 3]]),
        (Resize(), [X, 1, 2], [[4, 2]]),
        (ResizeGrad(), [X, 1, 2], [[13, 4]]),
        (OutputSize(Pool(2)), [6, 4], 3),
        (OutputSize(Resize()), [6, 4, 5, 7], 5),
    ],
    "stored_ops_with_axes.pickle": [
        (Pool(**SAME), [X], [[9, 9, 2, 2]]),
        (MaxPoolGrad(**SAME), [X, X], [[0, 13, 1, 3]]),
        (MaxPoolPushforward(**SAME), [X, X + 1], [[10, 10, 3, 3]]),
        (Pool(**AVERAGE), [GREY], [[[2], [5.5]]]),
        (AveragePoolGrad(**AVERAGE), [GREY[:, :2], 1, 4], [[[2], [4.5], [4.5], [0]]]),
        (Resize((1, 0.5), "nearest-exact", axes=(-3, -2)), [GREY], [[[9], [2]]]),
        (
            ResizeGrad(mode="nearest-exact", axes=(-3, -2)),
            [GREY, 1, 3],
            [[[4], [11], [2]]],
        ),
        (OutputSize(Pool(None)), [6, 4], 1),
    ],
    "stored_area_ops.pickle": [
        (Resize(mode="area"), [X, 1, 3], [[6.5, 5.5, 2]]),
        (ResizeGrad((1, 0.5), "area"), [X[:, :2], 1, 4], [[2, 2, 4.5, 4.5]]),
        (OutputSize(Resize(0.5, "area")), [6, 4], 3),
    ],
    "stored_sum_and_conservative_ops.pickle": [
        (Pool(**SAME, mode="sum"), [X], [[13, 11, 4, 2]]),
        (AveragePoolGrad(**SAME, mode="sum"), [X, 1, 4], [[4, 13, 11, 4]]),
        (Resize(mode="conservative"), [X, 1, 3], [[5.25, 5.5, 2]]),
        (ResizeGrad((1, 0.75), "conservative"), [X[:, :3], 1, 4], [[3, 5.5, 5, 1.5]]),
        (OutputSize(Resize(0.5, "conservative")), [6, 4], 3),
    ],
}


def load(name):
    return pickle.loads(Path(__file__).with_name(name).read_bytes())


@pytest.mark.parametrize("name", STORED)
def test_stored_ops_open(name):
    """A stored Op equals today's with the same arguments, and computes the same."""
    for op, (fresh, inputs, expected) in zip(load(name), STORED[name], strict=True):
        assert op == fresh and hash(op) == hash(fresh)
        out = op.make_node(*map(pt.constant, inputs)).outputs[0]
        np.testing.assert_allclose(out.eval(mode="FAST_COMPILE"), expected)


def same_graph_today(x, skip):
    """The outputs that the first release wrote to stored_graph.pickle."""
    pooled = pool_2d(x, (2, 3), (2, 1), (0, 1), ceil_mode=True)
    joined = resize(pooled, size=skip.shape[-2:], mode="linear", antialias=True)
    scaled = resize(x, (2, 0.6))
    return [
        joined,
        pullback(joined, x, skip),
        pushforward(pooled, x, x, use_op_pushforward=True),
        scaled,
        pullback(scaled, x, scaled),
        *pooled.shape[1:],
        *scaled.shape[1:],
    ]


def assert_same(mode, inputs, outputs, expected_outputs):
    data = [
        sample((2,) * (v.ndim - 2) + size, "float64", "ties")
        for v, size in zip(inputs, [(7, 10), (9, 4)], strict=True)
    ]
    results = pytensor.function(inputs, outputs, mode=mode)(*data)
    expected = pytensor.function(inputs, expected_outputs, mode=PLAIN)(*data)
    for result, value in zip(results, expected, strict=True):
        assert_close(result, value, atol=1e-13)


@pytest.mark.parametrize("backend", BACKENDS)
def test_stored_graph_runs(backend):
    """A whole stored graph runs, with its shape nodes of two and of four inputs."""
    inputs, outputs = load("stored_graph.pickle")
    nodes = {v.owner for v in ancestors(outputs) if v.owner}
    assert {len(n.inputs) for n in nodes if isinstance(n.op, OutputSize)} == {2, 4}
    with quick_mode(backend) as mode:
        assert_same(mode, inputs, outputs, same_graph_today(*inputs))


@pytest.mark.parametrize("backend", BACKENDS)
def test_stored_size_vector_runs(backend):
    """The second release gave `Resize` a shape's last lengths as one vector."""
    (x, skip), outputs = load("stored_size_vector.pickle")
    assert len(outputs[0].owner.inputs) == 2
    out = resize(x, size=skip.shape[-2:], mode="linear")
    today = [out, pullback(out, x, skip), out.shape]
    with quick_mode(backend) as mode:
        assert_same(mode, [x, skip], [*outputs, outputs[0].shape], today)


def test_stored_graph_can_be_built_on():
    """A stored graph can be differentiated and vectorized, and gives its shapes."""
    (x, skip), outputs = load("stored_graph.pickle")
    xs = pt.dtensor4("xs")

    def build_on(outputs):
        arrays = outputs[:5]
        cost = sum((out**2).sum() for out in arrays)
        return [pt.grad(cost, x), *(out.shape for out in arrays)]

    today = same_graph_today(x, skip)
    assert_same("FAST_COMPILE", [x, skip], build_on(outputs), build_on(today))
    batched = (vectorize_graph(graph[:5], {x: xs}) for graph in (outputs, today))
    assert_same("FAST_COMPILE", [xs, skip], *batched)


@pytest.mark.parametrize("mode", ["FAST_COMPILE", "JAX"])
def test_stored_padding_of_convolve2d_runs(mode):
    """`Surround` holds an inner graph, which upstream's releases store differently."""
    inputs, out = load(f"stored_surround_{pytensor.__version__}.pickle")
    fn = pytensor.function(inputs, [out, pt.grad(out.sum(), inputs[0])], mode=mode)
    value, gradient = fn(X, [[1, 10, 100]])
    assert value.tolist() == [[149, 492, 922, 221]]
    assert gradient.tolist() == [[110, 111, 111, 11]]
