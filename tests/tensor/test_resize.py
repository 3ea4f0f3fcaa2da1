from fractions import Fraction

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback, verify_grad
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor.resample import mul_divmod, simplest_fraction
from pytensor.tensor.resize import Resize, ResizeGrad, resize
from tests.tensor.graph_contract import PLAIN, GraphContract
from tests.tensor.resize_contract import METHODS, ResizeContract, check_resize
from tests.tensor.spatial_utils import assert_close, sample


class TestResize(ResizeContract):
    mode = "FAST_COMPILE"


class TestResizeInGraphs(GraphContract):
    mode = pytensor.Mode(linker="py", optimizer="fast_run")
    layer = staticmethod(lambda x: resize(x, (1.5, 0.7), "linear"))


class TestSymbolicSizeInGraphs(TestResizeInGraphs):
    layer = staticmethod(lambda x: resize(x, size=2 * x.shape[-2:] - 1))


@pytest.mark.parametrize("mode", ["FAST_COMPILE", "CVM", "DebugMode"])
@pytest.mark.parametrize("method", METHODS)
def test_modes(mode, method):
    check_resize(mode, [sample((2, 5, 6), "float32")], size=(3, 7), **METHODS[method])


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_float16_gradient_accumulates_wider(mode):
    x = pt.matrix(dtype="float16")
    out = resize(x, 128, mode)
    grad = pullback(out, x, pt.ones_like(out)).eval({x: [[1]]}, mode=PLAIN)
    assert_close(grad, np.full((1, 1), 16384, "float16"), exact=True)


def test_nearest_keeps_complex():
    data = np.array([[1j, 2]])
    assert_close(resize(data, (1, 2)).eval(mode=PLAIN), data.repeat(2, 1), exact=True)


@pytest.mark.parametrize(
    "n, scale, expected",
    [
        (100, 0.29, 29),
        (49, 1 / 49, 1),
        (88, 120 / 88, 120),
        (10, np.float32(0.7), 7),
        (10, np.array(0.1, "float16"), 1),
        (2 * 10**9, 0.1 + 0.2, 6 * 10**8),
        (10, np.nextafter(1, 0), 9),
    ],
)
def test_output_length(n, scale, expected):
    x = pt.tensor(shape=(2, None, n, None))
    out = resize(x, scale)
    assert out.type.shape == (2, None, expected, None)
    assert pullback(out, x, out).type.shape == x.type.shape


def test_simplest_fraction():
    for p, q in np.random.default_rng(0).integers(1, 1000, (300, 2)).tolist():
        for dtype in (float, np.float32):
            assert simplest_fraction(dtype(p / q)) == Fraction(p, q)


def test_awkward_scales_do_not_overflow():
    # The neighbours of simple fractions have the longest terms
    simple = [k * 2.0**e for e in range(-30, 30) for k in (1, 4 / 3, 1.5)]
    lengths = [0, 1, 12345, 2**32 - 1]
    for scale in np.nextafter(simple, [[0], [np.inf]]).ravel().tolist():
        p, q = simplest_fraction(scale).as_integer_ratio()
        assert p / q == scale
        assert max(p, q) < 2**55
        result = np.transpose(mul_divmod(np.array(lengths), q, 2 * p)).tolist()
        assert result == [list(divmod(n * q, 2 * p)) for n in lengths]


@pytest.mark.parametrize("method", METHODS)
def test_verify_grad(method):
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=(2, 4, 7)), rng.normal(size=(2, 6, 2))
    for op, data in [
        (lambda x: resize(x, (1.5, 0.4), **METHODS[method]), x),
        (lambda g: ResizeGrad((1.5, 0.4), **METHODS[method])(g, 4, 7), g),
        (lambda g: ResizeGrad(**METHODS[method])(g, 4, 7), g),
    ]:
        verify_grad(op, [data], rng=rng, mode=PLAIN)


@pytest.mark.parametrize("mode, expected", [("nearest", 0), ("linear", 4)])
def test_gradient_of_integer_input(mode, expected):
    x = pt.lmatrix()
    grad = pt.grad(resize(x, 2, mode).sum() * 1.0, x)
    assert grad.eval({x: [[3]]}, mode=PLAIN) == expected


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
    assert resize(pt.matrix(), size=size).type.shape == static


@pytest.mark.parametrize("values", [[3], [1, 3, 8, 8]])
def test_size_vector_of_wrong_length(values):
    size = pt.lvector()
    with pytest.raises(ValueError, match="size must be one value or a pair"):
        resize(np.eye(2), size=size).eval({size: values}, mode="CVM")


def test_vectorize_stacked_size():
    x, xs = pt.matrix(), pt.tensor3()
    out = vectorize_graph(resize(x, size=pt.stack([5, 2 * x.shape[1]])), {x: xs})
    assert out.eval({xs: np.ones((4, 2, 3), x.dtype)}, mode=PLAIN).shape == (4, 5, 6)


def test_equivalent_arguments():
    op = Resize((0.6, 2), "linear")
    assert op == Resize([np.float32(0.6), 2.0], "bilinear") != Resize((0.6, 2))
    assert pytensor.dprint(op(pt.matrix()), file="str").startswith(
        "Resize{scale_factor=(0.6, 2.0), mode='linear', antialias=False}"
    )


@pytest.mark.parametrize(
    "kwargs, error, message",
    [
        *(
            (dict(scale_factor=s), ValueError, f"scale_factor must be .* got {s}")
            for s in (0, -1, np.inf, np.nan, np.float32("inf"), 1e-300, 10**400)
        ),
        (dict(scale_factor=0.1), ValueError, "scale_factor=.* length of 0"),
        (dict(scale_factor=1e9), ValueError, "scale_factor=.* length of 4000000000"),
        (dict(scale_factor=1e6), ValueError, "scale_factor=.* 4000000x4000000 pixels"),
        (dict(scale_factor=[2]), ValueError, r"scale_factor .* pair, got \[2\]"),
        (dict(scale_factor=pt.scalar("s")), TypeError, "scale_factor .* got s"),
        (dict(), ValueError, "exactly one of scale_factor and size"),
        (dict(scale_factor=2, size=2), ValueError, "scale_factor=2 and size=2"),
        (dict(size=0), ValueError, "size must be between 1 .* got 0"),
        (dict(size=2**31), ValueError, "size must be between 1 .* got 2147483648"),
        (dict(size=2.0), TypeError, "size must hold integers, got 2.0"),
        (dict(size=pt.dscalar()), TypeError, "size must hold integers, got float64"),
        (dict(size=pt.tensor3().shape), ValueError, "size must be one value or a pair"),
        (dict(size=2, mode="cubic"), ValueError, "mode must be .* got 'cubic'"),
        (dict(size=2, antialias=True), ValueError, "antialias=True needs"),
        (dict(size=2, input=pt.vector()), ValueError, "input .* two axes, got 1"),
        (dict(size=2, input=np.zeros((0, 1))), ValueError, "input .* length of 0"),
        (dict(size=2, input=pt.zmatrix(), mode="linear"), TypeError, "complex128"),
    ],
)
def test_bad_arguments(kwargs, error, message):
    with pytest.raises(error, match=message):
        resize(**{"input": pt.matrix(shape=(4, 4)), **kwargs})


def test_bad_nodes():
    with pytest.raises(ValueError, match="a scale_factor, or a height and a width"):
        Resize(2)(pt.matrix(), 3, 3)
    with pytest.raises(TypeError, match="cotangent must hold floats, got int32"):
        ResizeGrad(2)(pt.imatrix(), 3, 3)
    with pytest.raises(ValueError, match="size must hold one scalar per axis"):
        resize(pt.matrix(), size=pt.imatrix())
    n = pt.iscalar()
    with pytest.raises(ValueError, match="cannot tell that size is the same"):
        vectorize_graph(resize(pt.matrix(), size=n), {n: pt.ivector()})
