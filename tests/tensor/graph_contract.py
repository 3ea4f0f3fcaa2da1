"""What an Op on the last two axes must do inside larger graphs.

A subclass sets ``mode`` and ``layer``, a function that gives an image a new size. Each
test compares with that layer and its gradient, run plainly on the Python linker.
"""

import pickle

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.gradient import (
    disconnected_type,
    hessian_vector_product,
    pullback,
    pushforward,
)
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.spatial import SpatialOp
from tests.tensor.spatial_utils import sample


PLAIN = Mode(linker="py", optimizer=None)


def kernels(fn):
    ops = [node.op for node in fn.maker.fgraph.apply_nodes]
    assert not any(isinstance(op, Blockwise) for op in ops)
    return [op for op in ops if isinstance(op, SpatialOp)]


class GraphContract:
    mode: object

    def setup_method(self):
        self.x = pt.dtensor4("x")
        self.data = sample((2, 3, 7, 6), "float64")
        out = self.layer(self.x)
        g = out.type()
        self.value = pytensor.function([self.x], out, mode=PLAIN)
        self.vjp = pytensor.function([self.x, g], pullback(out, self.x, g), mode=PLAIN)
        self.out = self.value(self.data)

    def check(self, outputs, expected):
        fn = pytensor.function([self.x], outputs, mode=self.mode)
        for result, value in zip(fn(self.data), expected, strict=True):
            np.testing.assert_allclose(result, value, atol=1e-12, strict=True)
        return fn

    def check_with_gradient(self, out, expected, expected_grad):
        """``expected_grad`` is that of half the sum of squares."""
        grad = pt.grad((out**2).sum() / 2, self.x)
        return self.check([out, grad], [expected, expected_grad])

    def test_shape_runs_no_kernel(self):
        out = self.layer(self.x)
        shapes = [out.shape, pt.grad(out.sum(), self.x).shape, pt.zeros_like(out)]
        fn = self.check(shapes, [self.out.shape, self.data.shape, 0 * self.out])
        assert not kernels(fn)

    @pytest.mark.parametrize(
        "reshape",
        [
            lambda a: a.flatten(),
            lambda a: a.reshape((a.shape[0], -1)),
            lambda a: a.reshape((a.shape[0], a.shape[1], a.shape[2] * a.shape[3])),
        ],
    )
    def test_reshape(self, reshape):
        self.check_with_gradient(
            reshape(self.layer(self.x)),
            reshape(self.out),
            self.vjp(self.data, self.out),
        )

    @pytest.mark.parametrize("axis", [None, (2, 3)])
    def test_mean(self, axis):
        mean = self.out.mean(axis, keepdims=True)
        g = np.broadcast_to(mean * mean.size / self.out.size, self.out.shape)
        self.check_with_gradient(
            self.layer(self.x).mean(axis), self.out.mean(axis), self.vjp(self.data, g)
        )

    @pytest.mark.parametrize("axis", [1, 3])
    def test_concatenate(self, axis):
        out = self.layer(self.x)
        self.check_with_gradient(
            pt.concatenate([out, self.layer(2 * self.x)], axis),
            np.concatenate([self.out, 2 * self.out], axis),
            self.vjp(self.data, 5 * self.out),
        )

    @pytest.mark.parametrize("use_op", [False, True])
    def test_pushforward(self, use_op):
        out, v = self.layer(self.x), sample(self.data.shape, "float64", "positive")
        tangents = [
            pushforward(f, self.x, pt.constant(v), use_op_pushforward=use_op)
            for f in (out, pullback(out, self.x, out))
        ]
        # The layers are linear near a point without ties
        jvp = (self.value(self.data + v * 2**-10) - self.out) * 2**10
        self.check(tangents, [jvp, self.vjp(self.data, jvp)])

    def test_pushforward_of_a_constant_gradient(self):
        grad = pullback(self.layer(self.x), self.x, pt.constant(self.out))
        tangent = pushforward(grad * self.x, self.x, self.x, use_op_pushforward=True)
        self.check([tangent], [self.vjp(self.data, self.out) * self.data])

    def test_pushforward_of_no_tangent(self):
        node = self.layer(self.x).owner
        tangents = [disconnected_type() for _ in node.inputs]
        [result] = node.op.pushforward(node.inputs, node.outputs, tangents)
        assert result.type == disconnected_type

    def test_hessian_vector_product(self):
        cost = (self.layer(self.x) ** 3).sum()
        product = hessian_vector_product(cost, self.x, pt.constant(self.data))
        self.check([product], [self.vjp(self.data, 6 * self.out**2)])

    def test_vectorize(self):
        def value_and_grad(x):
            out = self.layer(x)
            return [out, pullback(out, x, out)]

        expected = [self.out, self.vjp(self.data, self.out)]
        core = pt.dmatrix()
        for outputs in (
            vectorize_graph(value_and_grad(core), {core: self.x}),
            pt.vectorize(value_and_grad, "(h,w)->(i,j),(h,w)")(self.x),
        ):
            assert len(kernels(self.check(outputs, expected))) == 2

    def test_vectorize_cotangent_alone(self):
        image = self.x[0, 0]
        out = self.layer(image)
        g = out.type()
        grads = vectorize_graph(pullback(out, image, g), {g: self.layer(self.x)})
        images = np.broadcast_to(self.data[0, 0], self.data.shape)
        self.check([grads], [self.vjp(images, self.out)])

    def test_scan(self):
        out = pytensor.scan(self.layer, sequences=[self.x], return_updates=False)
        self.check_with_gradient(out, self.out, self.vjp(self.data, self.out))

    def test_op_from_graph(self):
        inner = self.x.type()
        out = OpFromGraph([inner], [self.layer(inner)])(self.x)
        self.check_with_gradient(out, self.out, self.vjp(self.data, self.out))

    def test_merging_and_constant_folding(self):
        folded = self.layer(pt.constant(self.data))
        out = self.layer(self.x) * self.layer(self.x) + folded
        assert len(kernels(self.check([out], [self.out**2 + self.out]))) == 1

    def test_pickle(self):
        out = self.layer(self.x)
        graph = [self.x, out, pullback(out, self.x, out)]
        self.x, *outputs = pickle.loads(pickle.dumps(graph))
        self.check(outputs, [self.out, self.vjp(self.data, self.out)])
