import numpy as np
import pytest

import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.gradient import pullback, pushforward
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor.pool import (
    AveragePoolGrad,
    MaxPoolGrad,
    MaxPoolPushforward,
    Pool,
    pool_2d,
)
from tests import unittest_tools as utt
from tests.tensor.spatial.pool import CASES, check_pool
from tests.tensor.spatial.utils import PLAIN, assert_close, awkward_images, sample


@pytest.mark.parametrize(
    "data, arguments, value, grad",
    [
        ([[1, 2], [2, 2]], dict(ws=2), [[2]], [[0, 1 / 3], [1 / 3, 1 / 3]]),
        ([[0, np.nan], [5, 1]], dict(ws=2), [[np.nan]], [[0, 1], [0, 0]]),
        ([[-1, -2]], dict(ws=(1, 2), padding=(0, 1)), [[-1, -2]], [[1, 1]]),
        ([[-np.inf]], dict(ws=3, stride=1, padding=1), [[-np.inf]], [[1]]),
        ([[1, 3, 8]], dict(ws=(1, 2), mode="average"), [[2]], [[0.5, 0.5, 0]]),
        ([[1, 3, 8]], dict(ws=(1, 2), stride=1, mode="sum"), [[4, 11]], [[1, 2, 1]]),
    ],
)
def test_by_eye(data, arguments, value, grad):
    """Ties share the gradient, NaN wins, and padding neither wins nor ties."""
    x = pt.constant(np.array(data, "float64"))
    out = pool_2d(x, **arguments)
    for result, expected in (out, value), (pt.grad(out.sum(), x), grad):
        assert_close(result.eval(mode=PLAIN), np.array(expected, "float64"))


@pytest.mark.parametrize("arguments", CASES)
def test_against_brute_force(arguments):
    """Each kind of window gives brute force's value and derivatives."""
    check_pool(PLAIN, awkward_images(), **arguments)


def test_whole_mean_of_integers_is_exact():
    """Weights of 1/3 on each axis would give 115.99999999999999, which truncates to 115."""
    block = np.array([[69, 78, 10], [149, 125, 10], [184, 246, 173]], "uint8")
    assert pool_2d(block, 3, mode="average").eval(mode=PLAIN).tolist() == [[116]]


@pytest.mark.parametrize("mode", ["max", "average", "sum"])
def test_verify_grad(mode):
    """The gradient, and that of the gradient, agree with finite differences."""

    def layer(x):
        return pool_2d(x, (3, 2), stride=(2, 1), padding=1, mode=mode)

    def gradient(x):
        return pt.grad((layer(x) ** 2).sum(), x)

    no_ties = np.random.default_rng(0).permutation(40).reshape(2, 5, 4) / 10
    utt.verify_grad(layer, [no_ties], mode=PLAIN)
    utt.verify_grad(gradient, [no_ties], mode=PLAIN)


class TestInferShape(utt.InferShapeTester):
    mode = Mode("py", "fast_run")

    @pytest.mark.parametrize("axes", [(-2, -1), (-3, -2)])
    @pytest.mark.parametrize("mode", ["max", "average"])
    def test_infer_shape(self, mode, axes):
        """Each Op gives its output's shape without pooling."""
        x, data = pt.dtensor3("x"), sample((6, 9, 11), "float64")
        out = pool_2d(x, (3, 2), (2, 3), 1, mode, ceil_mode=True, axes=axes)
        self._compile_and_check([x], [out], [data], Pool)
        grad_op = MaxPoolGrad if mode == "max" else AveragePoolGrad
        self._compile_and_check([x], [pullback(out, x, out)], [data], grad_op)
        if mode == "max":
            tangent = pushforward(out, x, x, use_op_pushforward=True)
            self._compile_and_check([x], [tangent], [data], MaxPoolPushforward)


def test_higher_order():
    """The derivatives of ``exp(2 * m)`` at a maximum of 2 are shared by its two ties."""
    x, data = pt.dmatrix("x"), np.array([[2.0, 2.0], [1.0, 0.0]])
    cost = pt.exp(2 * pool_2d(x, 2)).sum()
    for order in (1, 2, 3):
        grad = pt.grad(cost, x)
        expected = (data == 2) * 2**order * np.exp(4) / 2
        assert_close(grad.eval({x: data}, mode=PLAIN), expected)
        pushed = pushforward(cost, x, pt.ones_like(x), use_op_pushforward=True)
        assert_close(pushed.eval({x: data}, mode=PLAIN), expected.sum())
        cost = grad.sum()


def test_vectorize_cotangent():
    """A batch of cotangents for one image, as in a Jacobian, needs no `Blockwise`."""
    image, g, batch = (
        np.array([[1.0, 2], [2, 0]]),
        pt.dmatrix("g"),
        pt.dtensor3("batch"),
    )
    grads = vectorize_graph(MaxPoolGrad(2)(image, g), {g: batch})
    assert isinstance(grads.owner.op, MaxPoolGrad)
    result = grads.eval({batch: [[[2]], [[6]]]}, mode=PLAIN)
    assert result.tolist() == [[[0, 1], [1, 0]], [[0, 3], [3, 0]]]


def test_mismatched_cotangent():
    """A cotangent of another shape is refused, and not broadcast."""
    with pytest.raises(ValueError, match="Expected an array of length 2"):
        MaxPoolGrad(2)(np.ones((4, 4)), np.ones((1, 2))).eval(mode=PLAIN)


def test_masked_array_is_refused():
    """The sum would count the pixel that is masked."""
    x, data = pt.dmatrix("x"), np.ma.masked_equal([[3.0, -99]], -99)
    with pytest.raises(TypeError, match="masked array"):
        pool_2d(x, None, mode="sum").eval({x: data}, mode=PLAIN)


def test_static_shape():
    """Every length that can be known when the graph is built is, the gradient's too."""
    x = pt.tensor("x", shape=(2, None, 7, None))
    out = pool_2d(x, (2, None), ceil_mode=True)
    assert out.type.shape == (2, None, 4, 1)
    assert pullback(out, x, out).type.shape == x.type.shape


@pytest.mark.parametrize(
    "arguments, error, message",
    [
        (dict(ws=0), ValueError, "ws must be between 1 .* got 0"),
        (dict(padding=-1), ValueError, "padding must be between 0 .* got -1"),
        (dict(ws=(1, 2, 3)), ValueError, r"ws must be .* pair, got \(1, 2, 3\)"),
        (
            dict(ws=pt.iscalar("k")),
            TypeError,
            "ws must .* got k.*symbolic.*ws=None.*area",
        ),
        (dict(padding="reflect"), ValueError, r"numbers of pixels.*'reflect'.*pt\.pad"),
        (dict(padding="SAME"), ValueError, r"'SAME'\. Did you mean padding='same'\?$"),
        (dict(padding=(1, 1, 2, 2)), ValueError, r"\(\(top, bottom\), \(left, right"),
        (dict(stride="average"), TypeError, "stride .* Did you mean mode='average'"),
        (dict(padding="sum"), ValueError, "Did you mean mode='sum'"),
        (dict(mode="sum", count_include_pad=True), ValueError, "got 'sum'"),
        (dict(ws=7, padding=1), ValueError, "ws=7 is larger .* length 6"),
        (dict(mode="min"), NotImplementedError, "mode .* got 'min'"),
        (dict(count_include_pad=True), ValueError, "count_include_pad"),
        (dict(axes=(1, -1)), ValueError, r"axes .*\(1, -1\)"),
        (dict(input=pt.zmatrix()), TypeError, "input .* got complex128"),
    ],
)
def test_bad_arguments(arguments, error, message):
    """A bad argument is refused when the graph is built, by name and with its value."""
    with pytest.raises(error, match=message):
        pool_2d(**{"input": pt.matrix(shape=(4, 4)), "ws": 2, **arguments})
