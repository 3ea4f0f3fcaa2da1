import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.tensor.pool import pool_2d
from tests.link.jax.test_basic import compare_jax_and_py
from tests.link.jax.test_resize import images, with_64_bits
from tests.tensor.spatial.pool import CASES, check_pool
from tests.tensor.spatial.utils import awkward_images, sample


jax = pytest.importorskip("jax")


def pool(data, gradient=False, **arguments):
    """Pool on JAX with no static shape, compare with Python, and return the result.

    With ``gradient``, the result is the gradient of the output's sum.
    """
    x = pt.tensor4("x", dtype=data.dtype.name)
    out = pool_2d(x, **arguments)
    if gradient:
        out = pt.grad(out.sum(), x)
    _, result = compare_jax_and_py([x], out, [data])
    assert result.dtype == data.dtype
    return np.asarray(result)


def gradient_in_mode(mode, data):
    """The gradient of the sum of a 2x2 pool. `None` is the default mode."""
    x = pt.tensor4("x", dtype="float32")
    fn = pytensor.function([x], pt.grad(pool_2d(x, ws=2).sum(), x), mode=mode)
    return np.asarray(fn(data))


def test_maxpool_2x2_no_padding():
    """The commonest pool halves each axis, and keeps the maximum of each block."""
    blocks = images(8).reshape(2, 3, 4, 2, 4, 2)
    np.testing.assert_array_equal(pool(images(8), ws=2), blocks.max((3, 5)))


def test_maxpool_3x3_no_padding():
    """An odd window tiles an image three times its size."""
    blocks = images(9).reshape(2, 3, 3, 3, 3, 3)
    np.testing.assert_array_equal(pool(images(9), ws=3), blocks.max((3, 5)))


@pytest.mark.parametrize("padding", [(1, 1), (2, 2), (1, 2)])
def test_maxpool_with_padding(padding):
    """Padding goes on both sides of each axis, and may be as wide as the window."""
    result = pool(images(8), ws=2, padding=padding)
    assert result.shape == (2, 3, 4 + padding[0], 4 + padding[1])


@pytest.mark.parametrize("ws", [2, 3, 4])
def test_maxpool_stride_equals_window(ws):
    """Windows that touch without overlapping read each pixel once."""
    assert pool(images(4 * ws), ws=ws, stride=ws).shape == (2, 3, 4, 4)


@pytest.mark.parametrize("ws, stride, length", [(3, 1, 14), (3, 2, 7), (5, 2, 6)])
def test_maxpool_stride_less_than_window(ws, stride, length):
    """Windows may overlap, and a last one that does not fit is dropped."""
    assert pool(images(16), ws=ws, stride=stride).shape == (2, 3, length, length)


def test_maxpool_stride_greater_than_window():
    """A stride longer than the window skips the pixels between windows."""
    assert pool(images(16), ws=2, stride=3).shape == (2, 3, 5, 5)


@pytest.mark.parametrize("ws", [(2, 3), (3, 2), (4, 2)])
def test_maxpool_asymmetric_window(ws):
    """A window is given as its height and then its width."""
    assert pool(images(12), ws=ws).shape == (2, 3, 12 // ws[0], 12 // ws[1])


@pytest.mark.parametrize("stride, size", [((1, 2), (15, 8)), ((2, 1), (8, 15))])
def test_maxpool_asymmetric_stride(stride, size):
    """Each axis has its own stride."""
    assert pool(images(16), ws=2, stride=stride).shape == (2, 3, *size)


def test_maxpool_1x1_window():
    """A window of one pixel returns the image."""
    np.testing.assert_array_equal(pool(images(8), ws=1), images(8))


def test_maxpool_large_window():
    """A window as large as the image is global pooling."""
    expected = images(8).max((2, 3), keepdims=True)
    np.testing.assert_array_equal(pool(images(8), ws=8), expected)


def test_maxpool_all_negative_values():
    """The running maximum does not start at zero."""
    assert (pool(-abs(images(8)) - 1, ws=2) < 0).all()


def test_maxpool_with_inf_values():
    """Infinity wins its window, and a window of minus infinity stays so."""
    data = images(8)
    data[0, 0, 0, 0], data[0, 0, :2, 2:4] = np.inf, -np.inf
    assert pool(data, ws=2)[0, 0, 0, :2].tolist() == [np.inf, -np.inf]


def test_maxpool_single_channel():
    """The one channel of a grey image is kept as an axis."""
    assert pool(images(8, channels=1), ws=2).shape == (2, 1, 4, 4)


def test_maxpool_many_channels():
    """The channels of a deep feature map are pooled apart."""
    assert pool(images(8, channels=512), ws=2).shape == (2, 512, 4, 4)


def test_maxpool_gradient_single_max():
    """Without ties, a window's whole gradient goes to its maximum."""
    data = images(8)
    is_maximum = data == pool(data, ws=2).repeat(2, axis=2).repeat(2, axis=3)
    grad = gradient_in_mode("JAX", data)
    np.testing.assert_array_equal(grad, is_maximum)
    np.testing.assert_array_equal(grad, gradient_in_mode(None, data))
    np.testing.assert_array_equal(grad, pool(data, ws=2, gradient=True))


def test_maxpool_gradient_tied_values():
    """Tied pixels share the gradient equally, where JAX's own pool would pick one."""
    constant_blocks = images(4).repeat(2, axis=2).repeat(2, axis=3)
    grad = gradient_in_mode("JAX", constant_blocks)
    np.testing.assert_array_equal(grad, 0.25)
    np.testing.assert_array_equal(grad, gradient_in_mode(None, constant_blocks))
    np.testing.assert_array_equal(grad, pool(constant_blocks, ws=2, gradient=True))


def test_maxpool_gradient_with_padding():
    """None of the gradient of a plane's 25 windows is lost to the padding."""
    grad = pool(images(8), ws=2, padding=1, gradient=True)
    np.testing.assert_array_equal(grad.sum((2, 3)), 25)


@pytest.mark.parametrize("stride, windows", [(1, 49), (2, 16), (3, 9)])
def test_maxpool_gradient_with_stride(stride, windows):
    """Each window passes on its gradient once, whether windows overlap or leave gaps."""
    grad = pool(images(8), ws=2, stride=stride, gradient=True)
    np.testing.assert_array_equal(grad.sum((2, 3)), windows)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@with_64_bits()
def test_maxpool_dtypes(dtype):
    """The output has the input's dtype."""
    assert pool(images(8, dtype=dtype), ws=2).dtype == dtype


def test_yolo_sppf_cascaded_pooling():
    """YOLO's SPPF block joins three cascaded pools, whose outputs are full of ties."""
    x = pt.tensor4("x", dtype="float32")
    # JAX mode can differentiate a join only if the joined lengths are static
    maps = [pt.specify_shape(x, (1, 512, 20, 20))]
    for _ in range(3):
        maps.append(pool_2d(maps[-1], ws=5, stride=1, padding=2))
    out = pt.concatenate(maps, axis=1)
    data = images(20, channels=512)[:1]
    grad = pt.grad(out.sum(), x)
    _, (result, _) = compare_jax_and_py([x], [out, grad], [data])
    assert result.shape == (1, 2048, 20, 20)


@pytest.mark.parametrize("arguments", CASES)
def test_against_brute_force(arguments):
    """Ties, NaN, infinities and flat regions give brute force's value and derivatives."""
    check_pool("JAX", awkward_images(), **arguments)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64"])
@with_64_bits()
def test_discrete_input(dtype):
    """A maximum keeps the dtype, with its lowest value for padding, and a mean is a float."""
    for mode in ("max", "average"):
        check_pool("JAX", [sample((4, 5), dtype, "special")], mode, ws=2, padding=2)


@pytest.mark.parametrize("mode", ["average", "sum"])
def test_whole_results_of_integers_are_exact(mode):
    """XLA would multiply by a rounded 1/49, even where it is told to divide by 49."""
    check_pool("JAX", [sample((50, 50), "uint8", "counts")], mode, ws=7, stride=1)


@pytest.mark.parametrize(
    "mode, expected",
    [("max", [[0, 1 / 3], [1 / 3, 1 / 3]]), ("average", 1 / 4), ("sum", 1.0)],
)
@with_64_bits()
def test_jax_grad_splits_ties(mode, expected):
    """A sampler that differentiates the compiled function gets our gradient, to any order."""
    x, data = pt.dmatrix("x"), np.array([[1.0, 2], [2, 2]])
    fn = pytensor.function([x], pool_2d(x, 2, mode=mode).sum(), mode="JAX").vm.jit_fn
    # The gradient of out**2 / 2 is out times that of out
    first = jax.grad(lambda x: fn(x)[0] ** 2 / 2)
    second = jax.grad(lambda x: first(x)[1, 1])
    expected = np.broadcast_to(expected, (2, 2))
    with jax.numpy_dtype_promotion("strict"):
        np.testing.assert_allclose(first(data), fn(data)[0] * expected)
        np.testing.assert_allclose(second(data), expected[1, 1] * expected)
