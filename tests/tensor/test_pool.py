import itertools

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import disconnected_type, pullback, pushforward, verify_grad
from pytensor.tensor.pool import MaxPoolGrad, MaxPoolPushforward, Pool, pool_2d
from tests.tensor.graph_contract import PLAIN, GraphContract
from tests.tensor.pool_contract import PoolContract, check_pool, windows
from tests.tensor.spatial_utils import sample


class TestPool(PoolContract):
    mode = "FAST_COMPILE"


class TestPoolInGraphs(GraphContract):
    mode = pytensor.Mode(linker="py", optimizer="fast_run")
    layer = staticmethod(lambda x: pool_2d(x, 3, 2, 1))


@pytest.mark.parametrize("mode", ["FAST_COMPILE", "CVM", "DebugMode"])
def test_modes(mode):
    check_pool(mode, [sample((2, 5, 6), "float32", "ties")], ws=3, stride=2, padding=1)


def test_float16_counts_ties_exactly():
    check_pool(PLAIN, [np.ones((64, 65), "float16")], ws=(64, 65))


def test_window_placement():
    for n, ws, stride, padding, ceil_mode in itertools.product(
        range(1, 5), range(1, 12), range(1, 10), range(9), (False, True)
    ):
        if ws <= n + 2 * padding:
            placed, _ = Pool(ws, stride, padding, "max", ceil_mode).windows((n, n))
            starts = [i * placed.stride - placed.before for i in range(placed.m)]
            pixels = [[i for i in range(n) if 0 <= i - s < placed.size] for s in starts]
            assert pixels == windows(n, ws, stride, padding, ceil_mode)
            assert placed.size >= 1 and placed.before >= 0


@pytest.mark.parametrize("args", [(2,), (3, 1, 1), ((2, 3), (3, 2), 1, "max", True)])
def test_verify_grad(args):
    rng = np.random.default_rng(0)
    x = rng.permutation(60).reshape(2, 5, 6).astype(float)
    g = rng.normal(size=Pool(*args).pooled_shape(x.shape))
    verify_grad(Pool(*args), [x], rng=rng, mode=PLAIN)
    verify_grad(MaxPoolGrad(*args), [x, g], rng=rng, mode=PLAIN)
    verify_grad(MaxPoolPushforward(*args), [x, x / 7], rng=rng, mode=PLAIN)


def test_integer_input_has_zero_derivatives():
    x = pt.lmatrix()
    out = pool_2d(x, 2)
    tangent = pushforward(out, x, x, use_op_pushforward=True)
    for derivative in pt.grad(out.sum() * 0.5, x), tangent:
        assert not derivative.eval({x: [[1, 2], [3, 4]]}, mode=PLAIN).any()


def test_static_shape():
    x = pt.tensor(shape=(2, None, 7, None))
    out = pool_2d(x, 2, ceil_mode=True)
    assert out.type.shape == (2, None, 4, None)
    assert pullback(out, x, out).type.shape == x.type.shape


def test_equivalent_arguments():
    op = Pool((2, 2), (2, 2), (0, 0))
    assert (
        op == Pool(2) == Pool([2, 2], np.int8(2)) == Pool(np.array([2, 2]), padding=0)
    )
    assert op != Pool(2, ceil_mode=True)
    assert pytensor.dprint(op(pt.matrix()), file="str").startswith(
        "Pool{ws=(2, 2), stride=(2, 2), padding=(0, 0), mode='max', ceil_mode=False}"
    )


@pytest.mark.parametrize(
    "kwargs, error, message",
    [
        (dict(ws=0), ValueError, "ws must be between 1 .* got 0"),
        (dict(stride=(1, 0)), ValueError, "stride must be between 1 .* got 0"),
        (dict(padding=-1), ValueError, "padding must be between 0 .* got -1"),
        (dict(padding=10**12), ValueError, "padding .* got 1000000000000"),
        (dict(padding=10**9), ValueError, "padding=.* more than 2"),
        (dict(ws=(1, 2, 3)), ValueError, r"ws must be .* pair, got \(1, 2, 3\)"),
        (dict(ws=2.0), TypeError, "ws must hold integers, got 2.0"),
        (dict(stride="2"), TypeError, "stride must hold integers, got '2'"),
        (dict(padding=(0, True)), TypeError, "padding must hold integers, got True"),
        (dict(ws=pt.iscalar("k")), TypeError, "ws must hold integers, got k"),
        (dict(ws=7, padding=1), ValueError, "ws=7 is larger .* length 6"),
        (dict(mode="average"), NotImplementedError, "mode .* got 'average'"),
        (dict(input=pt.vector()), ValueError, "input .* two axes, got 1"),
        (dict(input=pt.zmatrix()), TypeError, "input .* got complex128"),
        (dict(input=np.zeros((0, 4))), ValueError, "input has a spatial length of 0"),
    ],
)
def test_bad_arguments(kwargs, error, message):
    with pytest.raises(error, match=message):
        pool_2d(**{"input": pt.matrix(shape=(4, 4)), "ws": 2, **kwargs})


def test_bad_cotangent():
    with pytest.raises(TypeError, match="Expected floats with 2 axes"):
        MaxPoolGrad(2)(pt.matrix(), pt.imatrix())


def test_gradient_does_not_vary_with_the_image():
    x = pt.dmatrix()
    node = MaxPoolGrad(2)(x, np.ones((1, 1))).owner
    [tangent] = node.op.pushforward(node.inputs, node.outputs, [x, disconnected_type()])
    assert tangent.eval({x: np.eye(2)}, mode="FAST_COMPILE").tolist() == [[0, 0]] * 2
