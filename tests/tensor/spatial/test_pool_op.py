import itertools

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import disconnected_type, pullback, pushforward, verify_grad
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor.pool import (
    AveragePoolGrad,
    MaxPoolGrad,
    MaxPoolPushforward,
    Pool,
    pool_2d,
)
from tests.tensor.spatial.pool import averaging_matrix, axis_windows, check_pool
from tests.tensor.spatial.pool_cases import GEOMETRIES, REDUCTIONS, case
from tests.tensor.spatial.utils import (
    CHANNELS_LAST,
    PLAIN,
    assert_close,
    sample,
)


@pytest.mark.parametrize("axes", [(-2, -1), CHANNELS_LAST], ids=["nchw", "nhwc"])
@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_every_geometry(geometry, reduction, axes):
    """Every placing of the windows works with every reduction, in both layouts."""
    arrays, arguments = case(geometry, reduction, axes, "float64")
    check_pool(PLAIN, arrays, **arguments)


@pytest.mark.parametrize("mode", ["max", "average"])
def test_every_pair_of_axes(mode):
    """Any two axes, in either order and counted from either end, can be the image's."""
    data = sample((3, 4, 5, 6), "float64", "ties")
    for height, width in itertools.permutations(range(4), 2):
        arguments = dict(ws=(2, 3), stride=(2, 1), padding=((0, 1), (2, 0)), mode=mode)
        check_pool(PLAIN, [data], axes=(height, width - 4), **arguments)


@pytest.mark.parametrize("mode", ["FAST_COMPILE", "CVM", "DebugMode"])
@pytest.mark.parametrize("reduction", ["max", "average"])
def test_modes(mode, reduction):
    """The Ops run in the modes that call `perform`, and pass `DebugMode`'s checks."""
    data = sample((2, 5, 6), "float32", "ties")
    check_pool(mode, [data], ws=3, stride=2, padding=1, mode=reduction)


@pytest.mark.parametrize("ceil_mode", [False, True])
def test_window_placement(ceil_mode):
    """On short axes, every window holds the right pixels, or the call is refused."""
    x = pt.tensor3("x", dtype="bool")
    paddings = [*range(9), (0, 1), (3, 0), (2, 7), "same"]
    for ws, stride, padding in itertools.product(range(1, 12), range(1, 10), paddings):
        both = padding if isinstance(padding, int | str) else (padding, padding)
        node = pool_2d(x, ws, stride, both, ceil_mode=ceil_mode).owner
        for n in range(1, 5):
            # Plane `i` has its one true pixel at row and column `i`
            planes, storage = (
                np.eye(n, dtype=bool)[:, None] & np.eye(n, dtype=bool)[..., None],
                [[None]],
            )
            if windows := axis_windows(n, ws, stride, padding, ceil_mode):
                node.op.perform(node, [planes], storage)
                holds = averaging_matrix(n, windows, False).T > 0
                assert (
                    storage[0][0].tolist()
                    == (holds[:, None] & holds[..., None]).tolist()
                )
            else:
                with pytest.raises(ValueError, match=f"ws={ws} is larger"):
                    node.op.perform(node, [planes], storage)


@pytest.mark.parametrize("args", [(2,), (3, 1, 1), ((2, 3), (3, 2), 1, "max", True)])
def test_verify_grad(args):
    """Each Op of max pooling has the gradient that finite differences give."""
    rng = np.random.default_rng(0)
    x = rng.permutation(60).reshape(2, 5, 6).astype(float)
    g = rng.normal(size=Pool(*args)(x).type.shape)
    verify_grad(Pool(*args), [x], rng=rng, mode=PLAIN)
    verify_grad(MaxPoolGrad(*args), [x, g], rng=rng, mode=PLAIN)
    verify_grad(MaxPoolPushforward(*args), [x, x / 7], rng=rng, mode=PLAIN)


@pytest.mark.parametrize("axes", [(-2, -1), CHANNELS_LAST], ids=["nchw", "nhwc"])
@pytest.mark.parametrize("count_include_pad", [False, True])
def test_verify_grad_of_average(count_include_pad, axes):
    """Average pooling and its transpose have the gradients that finite differences give."""
    rng = np.random.default_rng(0)
    args = (3, None), 2, ((0, 2), (1, 1)), "average", True, count_include_pad, axes
    x = rng.normal(size=(4, 5, 6))
    g = rng.normal(size=Pool(*args)(x).type.shape)
    size = [x.shape[axis] for axis in axes]
    verify_grad(Pool(*args), [x], rng=rng, mode=PLAIN)
    verify_grad(lambda g: AveragePoolGrad(*args)(g, *size), [g], rng=rng, mode=PLAIN)


def test_infinite_cotangent_reaches_only_the_maximum():
    """The other pixels get zero, and not the NaN of zero times infinity."""
    grad = MaxPoolGrad(2)(np.array([[1.0, 2], [3, 0]]), np.full((1, 1), np.inf))
    assert grad.eval(mode=PLAIN).tolist() == [[0, 0], [np.inf, 0]]


def test_integer_input_has_zero_derivatives():
    """The maximum of integers is a step function, in forward and reverse mode."""
    x = pt.lmatrix("x")
    out = pool_2d(x, 2)
    tangent = pushforward(out, x, x, use_op_pushforward=True)
    for derivative in pt.grad(out.sum() * 0.5, x), tangent:
        assert not derivative.eval({x: [[1, 2], [3, 4]]}, mode=PLAIN).any()


def test_average_of_integers_has_a_gradient():
    """A mean of integers is a float, and so has the linear map's gradient."""
    x = pt.lmatrix("x")
    grad = pt.grad(pool_2d(x, 2, mode="average").sum(), x)
    assert grad.eval({x: [[1, 2], [3, 4]]}, mode=PLAIN).tolist() == [[0.25] * 2] * 2


def test_gradient_does_not_vary_with_the_image():
    """A tangent of the image alone leaves the gradient as it is."""
    x = pt.dmatrix("x")
    node = MaxPoolGrad(2)(x, np.ones((1, 1))).owner
    [tangent] = node.op.pushforward(node.inputs, node.outputs, [x, disconnected_type()])
    assert tangent.eval({x: np.eye(2)}, mode="FAST_COMPILE").tolist() == [[0, 0]] * 2


@pytest.mark.parametrize("mode", ["max", "average"])
def test_pushforward_of_no_tangent(mode):
    """An input that does not vary gives an output that does not."""
    node = pool_2d(pt.matrix("x"), 2, mode=mode).owner
    [result] = node.op.pushforward(node.inputs, node.outputs, [disconnected_type()])
    assert result.type == disconnected_type


@pytest.mark.parametrize("mode", ["max", "average"])
@pytest.mark.parametrize("axes", [(0, 1), (2, 0)])
def test_vectorize_keeps_axes_counted_from_the_front(axes, mode):
    """New batch axes go in front, and must not shift which axes are pooled."""
    x, xs = pt.dtensor3("x"), pt.dtensor4("xs")
    out = pool_2d(x, (2, 3), mode=mode, axes=axes)
    outputs = [out, pullback(out, x, out)]
    data = sample((2, 4, 6, 7), "float64")
    one = pytensor.function([x], outputs, mode=PLAIN)
    batched = pytensor.function([xs], vectorize_graph(outputs, {x: xs}), mode=PLAIN)
    for result, expected in zip(batched(data), zip(*map(one, data)), strict=True):
        assert_close(result, np.stack(expected))


@pytest.mark.parametrize(
    "arguments, shape",
    [
        (dict(ws=2, ceil_mode=True), (2, None, 4, None)),
        (dict(ws=2, stride=1, padding="same"), (2, None, 7, None)),
        (dict(ws=2, stride=1, padding=((0, 3), (1, 1))), (2, None, 9, None)),
        (dict(ws=None), (2, None, 1, 1)),
        (dict(ws=3, axes=CHANNELS_LAST), (2, None, 2, None)),
        (dict(ws=(3, 2), mode="average", axes=(2, 0)), (1, None, 2, None)),
    ],
)
def test_static_shape(arguments, shape):
    """Every length that can be known when the graph is built is, the gradient's too."""
    x = pt.tensor("x", shape=(2, None, 7, None))
    out = pool_2d(x, **arguments)
    assert out.type.shape == shape
    assert pullback(out, x, out).type.shape == x.type.shape


def test_equivalent_arguments():
    """Spellings of one pool give equal Ops, so that their nodes merge."""
    op = Pool((2, 2), (2, 2), (0, 0))
    assert op == Pool(2) == Pool([2, 2], np.int8(2))
    assert op == Pool(np.array([2, 2]), padding=0) == Pool(2, padding="valid")
    assert op == Pool(2, padding=[[0, 0], [0, 0]], axes=[-2, -1])
    assert op == pool_2d(pt.tensor4(), 2, axes=(2, 3)).owner.op
    assert Pool(2, padding=((1, 1), (2, 2))).padding == (1, 2)


def test_different_arguments():
    """Every argument tells Ops apart, so that unlike nodes never merge."""
    ops = [
        Pool(2),
        Pool(3, 2),
        Pool((2, None), 2),
        Pool(2, 1),
        Pool(2, padding="same"),
        Pool(2, padding=(0, 1)),
        Pool(2, padding=((0, 1), (0, 1))),
        Pool(2, ceil_mode=True),
        Pool(2, mode="average"),
        Pool(2, mode="average", count_include_pad=True),
        Pool(2, axes=CHANNELS_LAST),
    ]
    assert len(set(ops)) == len(ops)


def test_printing():
    """`dprint` shows the arguments."""
    assert pytensor.dprint(pool_2d(pt.matrix(), 2), file="str").startswith(
        "Pool{ws=(2, 2), stride=(2, 2), padding=(0, 0), mode='max', ceil_mode=False"
    )


def test_exported_from_tensor():
    """`pt.pool_2d` is there to be found."""
    assert pt.pool_2d is pool_2d


@pytest.mark.parametrize(
    "arguments, error, message",
    [
        (dict(ws=0), ValueError, "ws must be between 1 .* got 0"),
        (dict(stride=(1, 0)), ValueError, "stride must be between 1 .* got 0"),
        (dict(padding=-1), ValueError, "padding must be between 0 .* got -1"),
        (dict(padding=10**12), ValueError, "padding .* got 1000000000000"),
        (dict(padding=10**9), ValueError, "padding=.* more than 2"),
        (dict(padding=((0, 0), (0, -1))), ValueError, "padding .* got -1"),
        (dict(padding=((0, 0), (1, 2, 3))), ValueError, r"padding .*\(1, 2, 3\)"),
        (dict(padding=(0, 1, 0, 1)), ValueError, r"padding .*\(0, 1, 0, 1\)"),
        (dict(padding=((0, 0), (0, 0.5))), TypeError, "padding .* got 0.5"),
        (dict(padding="full"), (TypeError, ValueError), "padding .* got 'full'"),
        (dict(ws=(1, 2, 3)), ValueError, r"ws must be .* pair, got \(1, 2, 3\)"),
        (dict(mode=None), NotImplementedError, "mode .* got None"),
        (dict(ws=2.0), TypeError, "ws must hold integers, got 2.0"),
        (dict(stride="2"), TypeError, "stride must hold integers, got '2'"),
        (dict(padding=(0, True)), TypeError, "padding must hold integers, got True"),
        (dict(ws=pt.iscalar("k")), TypeError, "ws must .* got k.*ws=None"),
        (dict(ws=pt.tensor4().shape[-2:]), TypeError, "ws=None"),
        (dict(ws=(2, pt.iscalar("k"))), TypeError, "ws=None"),
        (dict(ws=pt.iscalar("k"), mode="sum"), TypeError, "total.*'conservative'"),
        (dict(ws=7, padding=1), ValueError, "ws=7 is larger .* length 6"),
        (dict(ws=6, stride=2, ceil_mode=True), ValueError, "ws=6 .* length 4"),
        (dict(mode="min"), NotImplementedError, "mode .* got 'min'"),
        (dict(count_include_pad=True), ValueError, "count_include_pad"),
        (dict(axes=(0, 0)), ValueError, r"axes .*\(0, 0\)"),
        (dict(axes=(1, -1)), ValueError, r"axes .*\(1, -1\)"),
        (dict(axes=(0, 2)), ValueError, r"axes.*\(0, 2\)"),
        (dict(axes=CHANNELS_LAST), ValueError, r"axes.*\(-3, -2\)"),
        (dict(axes=(0, 1, 2)), ValueError, r"axes .*\(0, 1, 2\)"),
        (dict(input=pt.vector()), ValueError, "input .* two axes, got 1"),
        (dict(input=pt.zmatrix()), TypeError, "input .* got complex128"),
        (dict(input=pt.zmatrix(), mode="average"), TypeError, "input .* complex128"),
        (dict(input=np.zeros((0, 4))), ValueError, "input has a spatial length of 0"),
    ],
)
def test_bad_arguments(arguments, error, message):
    """A bad argument is refused when the graph is built, by name and with its value."""
    with pytest.raises(error, match=message):
        pool_2d(**{"input": pt.matrix(shape=(4, 4)), "ws": 2, **arguments})


def test_bad_cotangent():
    """The gradient Ops take only floats."""
    with pytest.raises(TypeError, match="Expected floats with 2 axes"):
        MaxPoolGrad(2)(pt.matrix(), pt.imatrix())
    with pytest.raises(TypeError, match="cotangent must hold floats, got int32"):
        AveragePoolGrad(2, mode="average")(pt.imatrix(), 4, 4)
