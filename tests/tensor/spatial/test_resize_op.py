import itertools
from fractions import Fraction

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import disconnected_type, pullback, pushforward, verify_grad
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor.resize import Resize, ResizeGrad, resize
from pytensor.tensor.spatial.sampling import simplest_fraction
from pytensor.tensor.spatial.windows import mul_divmod
from tests.tensor.spatial.resize import check_resize
from tests.tensor.spatial.resize_cases import LAYERS, METHODS, SCALES, case
from tests.tensor.spatial.utils import (
    CHANNELS_LAST,
    PLAIN,
    assert_close,
    sample,
)


@pytest.mark.parametrize("axes", [(-2, -1), CHANNELS_LAST], ids=["nchw", "nhwc"])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", SCALES)
def test_every_scale(scale, method, axes):
    """Every scale works with every method, in both layouts."""
    arrays, arguments = case(scale, method, axes, "float64")
    check_resize(PLAIN, arrays, **arguments)


@pytest.mark.parametrize("target", [dict(size=(7, 2)), dict(scale_factor=(2, 1))])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_every_pair_of_axes(mode, target):
    """Any two axes, in either order and counted from either end, can be the image's."""
    data = sample((3, 4, 5, 6), "float64")
    for height, width in itertools.permutations(range(4), 2):
        check_resize(PLAIN, [data], axes=(height, width - 4), mode=mode, **target)


@pytest.mark.parametrize("mode", ["FAST_COMPILE", "CVM", "DebugMode"])
@pytest.mark.parametrize("method", METHODS)
def test_modes(mode, method):
    """The Ops run in the modes that call `perform`, and pass `DebugMode`'s checks."""
    check_resize(mode, [sample((2, 5, 6), "float32")], size=(3, 7), **METHODS[method])


def test_nearest_keeps_complex():
    """Nearest only copies, so it needs no order or arithmetic of its dtype."""
    data = np.array([[1j, 2]])
    assert_close(resize(data, (1, 2)).eval(mode=PLAIN), data.repeat(2, 1), exact=True)


def test_static_shape_of_a_photograph():
    """With ``axes``, a channels-last image keeps its three colours."""
    photo = pt.tensor("photo", shape=(300, 451, 3))
    for target, size in [
        (dict(size=224), (224, 224)),
        (dict(scale_factor=0.5), (150, 225)),
    ]:
        out = resize(photo, axes=CHANNELS_LAST, **target)
        assert out.type.shape == (*size, 3)
        assert pullback(out, photo, out).type.shape == photo.type.shape


def test_simplest_fraction():
    """A float stands for the small fraction that it came from, at either precision."""
    for p, q in np.random.default_rng(0).integers(1, 1000, (300, 2)).tolist():
        for dtype in (float, np.float32):
            assert simplest_fraction(dtype(p / q)) == Fraction(p, q)


def test_awkward_scales_do_not_overflow():
    """Indices stay exact next to simple fractions, where the terms are longest."""
    simple = [k * 2.0**e for e in range(-30, 30) for k in (1, 4 / 3, 1.5)]
    lengths = [0, 1, 12345, 2**32 - 1]
    for scale in np.nextafter(simple, [[0], [np.inf]]).ravel().tolist():
        p, q = simplest_fraction(scale).as_integer_ratio()
        assert p / q == scale
        assert max(p, q) < 2**55
        result = np.transpose(mul_divmod(np.array(lengths), q, 2 * p)).tolist()
        assert result == [list(divmod(n * q, 2 * p)) for n in lengths]


@pytest.mark.parametrize("axes", [(-2, -1), CHANNELS_LAST], ids=["nchw", "nhwc"])
@pytest.mark.parametrize("method", METHODS)
def test_verify_grad(method, axes):
    """Resizing and its transpose have the gradients that finite differences give."""
    rng = np.random.default_rng(0)
    x, g = (
        np.moveaxis(rng.normal(size=s), (1, 2), axes) for s in [(2, 4, 7), (2, 6, 2)]
    )
    arguments = dict(METHODS[method], axes=axes)
    for op, data in [
        (lambda x: resize(x, (1.5, 0.4), **arguments), x),
        (lambda g: ResizeGrad((1.5, 0.4), **arguments)(g, 4, 7), g),
        (lambda g: ResizeGrad(**arguments)(g, 4, 7), g),
    ]:
        verify_grad(op, [data], rng=rng, mode=PLAIN)


@pytest.mark.parametrize(
    "mode, slope", [("nearest", 0), ("nearest-exact", 0), ("linear", 1)]
)
def test_derivatives_of_integer_input(mode, slope):
    """Copies of integers are a step function and their blend is not, in both directions."""
    x = pt.lmatrix("x")
    out = resize(x, 2, mode)
    grad = pt.grad(out.sum() * 1.0, x)
    tangent = pushforward(out, x, pt.ones_like(x), use_op_pushforward=True)
    assert grad.eval({x: [[3]]}, mode=PLAIN).tolist() == [[4 * slope]]
    assert tangent.eval({x: [[3]]}, mode=PLAIN).tolist() == [[slope] * 2] * 2


@pytest.mark.parametrize("name", LAYERS)
def test_pushforward_of_no_tangent(name):
    """An input that does not vary gives an output that does not."""
    node = LAYERS[name][0](pt.tensor4("x")).owner
    tangents = [disconnected_type() for _ in node.inputs]
    [result] = node.op.pushforward(node.inputs, node.outputs, tangents)
    assert result.type == disconnected_type


@pytest.mark.parametrize(
    "size, static",
    [
        ([3, np.int8(4)], (3, 4)),
        (np.array([3, 4]), (3, 4)),
        (pt.constant([3, 4]), (3, 4)),
        (pt.tensor(shape=(None, 3, 4)).shape[-2:], (3, 4)),
        ((3, pt.iscalar()), (3, None)),
        (pt.iscalar(), (None, None)),
        (pt.lvector(), (None, None)),
    ],
)
def test_forms_of_size(size, static):
    """Every spelling of a size is taken, and its constant lengths become static."""
    assert resize(pt.matrix(), size=size).type.shape == static


@pytest.mark.parametrize("values", [[3], [1, 3, 8, 8]])
def test_size_vector_of_wrong_length(values):
    """A vector whose length is only known at the call must be a pair then."""
    size = pt.lvector("size")
    with pytest.raises(ValueError, match="size must be one value or a pair"):
        resize(np.eye(2), size=size).eval({size: values}, mode="CVM")


def test_vectorize_stacked_size():
    """A size stacked from a constant and a length is the same for the whole batch."""
    x, xs = pt.matrix("x"), pt.tensor3("xs")
    out = vectorize_graph(resize(x, size=pt.stack([5, 2 * x.shape[1]])), {x: xs})
    assert out.eval({xs: np.ones((4, 2, 3), x.dtype)}, mode=PLAIN).shape == (4, 5, 6)


@pytest.mark.parametrize("target", [dict(size=(5, 3)), dict(scale_factor=(2, 0.5))])
@pytest.mark.parametrize("axes", [(0, 1), (2, 0)])
def test_vectorize_keeps_axes_counted_from_the_front(axes, target):
    """New batch axes go in front, and must not shift which axes are resized."""
    x, xs = pt.dtensor3("x"), pt.dtensor4("xs")
    out = resize(x, mode="linear", axes=axes, **target)
    outputs = [out, pullback(out, x, out)]
    data = sample((2, 4, 6, 7), "float64")
    one = pytensor.function([x], outputs, mode=PLAIN)
    batched = pytensor.function([xs], vectorize_graph(outputs, {x: xs}), mode=PLAIN)
    for result, expected in zip(batched(data), zip(*map(one, data)), strict=True):
        assert_close(result, np.stack(expected), atol=1e-14)


def test_equivalent_arguments():
    """Spellings of one resize give equal Ops, so that their nodes merge."""
    op = Resize((0.6, 2), "linear")
    assert op == Resize([np.float32(0.6), 2.0], "bilinear", axes=[-2, -1])
    assert op == resize(pt.tensor4(), (0.6, 2), "linear", axes=(2, 3)).owner.op


def test_different_arguments():
    """Every argument tells Ops apart, so that unlike nodes never merge."""
    ops = [Resize(2, **method) for method in METHODS.values()]
    ops += [Resize(), Resize((2, 3)), Resize(2, axes=CHANNELS_LAST)]
    assert len(set(ops)) == len(ops)


def test_printing():
    """`dprint` shows the arguments, and a size from a shape without its plumbing."""
    x, skip = pt.tensor4("x"), pt.tensor4("skip")
    assert pytensor.dprint(resize(x, (0.6, 2), "linear"), file="str").startswith(
        "Resize{scale_factor=(0.6, 2.0), mode='linear', antialias=False"
    )
    lines = pytensor.dprint(resize(x, size=skip.shape[-2:]), file="str").splitlines()
    assert lines[0].startswith("Resize{")
    assert "x" in lines[1].split()
    assert len(lines) <= 10


def test_exported_from_tensor():
    """`pt.resize_2d` is there to be found, and `pt.resize` stays the module."""
    assert pt.resize_2d is resize is pt.resize.resize
    assert pt.resize_2d.__name__ == "resize_2d"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [(224.0, 224.0), (4, 224), (5, 4), (40, 40.0), 32])
def test_large_scale_that_is_meant_does_not_warn(scale):
    """Floats, or a small factor, are taken as a scale without a word."""
    assert resize(pt.matrix(shape=(1, 1)), scale).type.shape == tuple(
        np.broadcast_to(scale, 2)
    )


@pytest.mark.parametrize(
    "arguments, error, message",
    [
        *(
            (dict(scale_factor=s), ValueError, f"scale_factor must be .* got {s}")
            for s in (0, -1, np.inf, np.nan, np.float32("inf"), 1e-300, 10**400)
        ),
        (dict(scale_factor=0.1), ValueError, "scale_factor=.* length of 0"),
        (dict(scale_factor=1e9), ValueError, "scale_factor=.* length of 4000000000"),
        (dict(scale_factor=1e6), ValueError, "scale_factor=.* 4000000x4000000 pixels"),
        (dict(scale_factor=[2]), ValueError, r"scale_factor .* pair, got \[2\]"),
        (dict(scale_factor=pt.scalar("s")), TypeError, "scale_factor .* got s.*size="),
        (dict(scale_factor=pt.tensor4().shape[-2:]), TypeError, "scale_factor .*size="),
        (dict(), ValueError, "exactly one of scale_factor and size"),
        (dict(scale_factor=2, size=2), ValueError, "scale_factor=2 and size=2"),
        (dict(size=0), ValueError, "size must be between 1 .* got 0"),
        (dict(size=2**31), ValueError, "size must be between 1 .* got 2147483648"),
        (dict(size=2.0), TypeError, "size must hold integers, got 2.0"),
        (dict(size=pt.dscalar()), TypeError, "size must hold integers, got float64"),
        (dict(size=pt.tensor3().shape), ValueError, "size must be one value or a pair"),
        (dict(size=2, mode="cubic"), ValueError, "mode must be .* got 'cubic'"),
        (dict(size=2, antialias=True), ValueError, "antialias=True needs"),
        (
            dict(size=2, mode="nearest-exact", antialias=True),
            ValueError,
            "antialias=True needs .* got mode='nearest-exact'",
        ),
        (dict(size=2, axes=(1, -1)), ValueError, r"axes .*\(1, -1\)"),
        (dict(size=2, axes=CHANNELS_LAST), ValueError, r"axes.*\(-3, -2\)"),
        (dict(size=2, input=pt.vector()), ValueError, "input .* two axes, got 1"),
        (dict(size=2, input=np.zeros((0, 1))), ValueError, "input .* length of 0"),
        (dict(size=2, input=pt.zmatrix(), mode="linear"), TypeError, "complex128"),
    ],
)
def test_bad_arguments(arguments, error, message):
    """A bad argument is refused when the graph is built, by name and with its value."""
    with pytest.raises(error, match=message):
        resize(**{"input": pt.matrix(shape=(4, 4)), **arguments})


def test_bad_nodes():
    """The Ops check their own inputs, and a size may not vary over a batch."""
    with pytest.raises(ValueError, match="a scale_factor, or a height and a width"):
        Resize(2)(pt.matrix(), 3, 3)
    with pytest.raises(TypeError, match="cotangent must hold floats, got int32"):
        ResizeGrad(2)(pt.imatrix(), 3, 3)
    with pytest.raises(ValueError, match="size must hold one scalar per axis"):
        resize(pt.matrix(), size=pt.imatrix())
    n = pt.iscalar()
    with pytest.raises(ValueError, match="cannot tell that size is the same"):
        vectorize_graph(resize(pt.matrix(), size=n), {n: pt.ivector()})


@pytest.mark.parametrize("size", [(3, 11), (40, 7), (13, 1)])
def test_conservative_keeps_the_mean(size):
    """The mean is kept at any ratio. With "area" it is only where the ratio is whole."""
    data = sample((13, 17), "float64", "positive")
    kept, plain = (
        resize(data, size=size, mode=mode).eval(mode=PLAIN).mean()
        for mode in ("conservative", "area")
    )
    assert kept == pytest.approx(data.mean(), rel=1e-14)
    assert (plain == pytest.approx(data.mean(), rel=1e-9)) == (size == (13, 1))


@pytest.mark.parametrize("b", [2**31 - 1, 2**31, 2**32 - 1])
def test_products_beside_the_limit_of_int64(b):
    """Below 2**31 a factor is multiplied at once, and from there on by digits."""
    a, c = 2**32 - 1, 2**31 + 11
    assert np.ravel(mul_divmod(np.array([a]), b, c)).tolist() == [*divmod(a * b, c)]
