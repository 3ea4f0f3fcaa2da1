from fractions import Fraction

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback
from pytensor.tensor.resize import resize
from tests.link.jax.test_basic import compare_jax_and_py
from tests.tensor import test_resize
from tests.tensor.resize_contract import ResizeContract, check_resize
from tests.tensor.spatial_utils import assert_close, sample


pytest.importorskip("jax")
from tests.link.jax.kernel_contract import KernelContract


both_modes = pytest.mark.parametrize("mode", ["nearest", "linear"])


class TestResize(ResizeContract):
    mode = "JAX"


class TestResizeInGraphs(test_resize.TestResizeInGraphs):
    mode = "JAX"


class TestSymbolicSizeInGraphs(test_resize.TestSymbolicSizeInGraphs):
    mode = "JAX"


class TestKernels(KernelContract):
    @pytest.fixture(
        params=[
            (2, "nearest"),
            (1.5, "linear"),
            ((9, 0.1), "linear"),
            (1 / 64, "linear"),
        ],
        ids=str,
    )
    def layer(self, request):
        scale, mode = request.param
        return lambda x: resize(x, scale, mode, antialias=mode == "linear")


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("scale", ["1/4", "2/3", "3/4", "4/3"])
def test_taps_that_repeat(scale, antialias):
    # The first width is a whole number of periods, and the second is not
    arrays = [sample((2, 5, width), "float64", "special") for width in (24, 25)]
    scale = (1, Fraction(scale))
    check_resize("JAX", arrays, scale_factor=scale, mode="linear", antialias=antialias)


def images(h, channels=3, dtype="float32"):
    return sample((2, channels, h, h), dtype)


def compare(data, scale_factor, mode, gradient=False):
    x = pt.tensor4(dtype=data.dtype.name)
    out = resize(x, scale_factor, mode)
    out = pt.grad(out.sum(), x) if gradient else out
    _, result = compare_jax_and_py([x], out, [data])
    assert result.dtype == data.dtype
    return np.asarray(result)


def test_resize_nearest_2x_upsample():
    assert_close(compare(images(8), 2, "nearest"), images(8).repeat(2, 2).repeat(2, 3))


def test_resize_bilinear_2x_upsample():
    assert compare(images(8), 2, "linear").shape == (2, 3, 16, 16)


def test_resize_nearest_half_downsample():
    assert_close(compare(images(16), 0.5, "nearest"), images(16)[..., ::2, ::2])


def test_resize_bilinear_half_downsample():
    assert compare(images(16), 0.5, "linear").shape == (2, 3, 8, 8)


@both_modes
@pytest.mark.parametrize("scale", [2, 3, 4])
def test_resize_integer_scales(scale, mode):
    compare(images(8), scale, mode)


@both_modes
@pytest.mark.parametrize("scale", [1.5, 0.75, 0.25])
def test_resize_fractional_scales(scale, mode):
    compare(images(16), scale, mode)


@both_modes
@pytest.mark.parametrize("scale", [(2, 1.5), (0.5, 2), (3, 0.75)])
def test_resize_asymmetric_scales(scale, mode):
    compare(images(16), scale, mode)


@both_modes
def test_resize_very_small_scale(mode):
    assert compare(images(100), 0.1, mode).shape == (2, 3, 10, 10)


@both_modes
def test_resize_very_large_scale(mode):
    assert compare(images(10), 10, mode).shape == (2, 3, 100, 100)


@both_modes
def test_resize_scale_1x1(mode):
    assert_close(compare(images(8), 1, mode), images(8), exact=True)


@both_modes
def test_resize_to_1x1_output(mode):
    assert compare(images(16), 1 / 16, mode).shape == (2, 3, 1, 1)


@both_modes
def test_resize_single_pixel_input(mode):
    assert_close(compare(images(1), 8, mode), np.tile(images(1), (8, 8)))


@both_modes
def test_resize_single_channel(mode):
    compare(images(8, channels=1), 2, mode)


@both_modes
def test_resize_many_channels(mode):
    compare(images(8, channels=512), 2, mode)


def test_resize_nearest_gradient():
    assert (compare(images(8), 2, "nearest", gradient=True) == 4).all()


def test_resize_bilinear_gradient():
    assert (compare(images(8), 2, "linear", gradient=True) == 4).all()


@both_modes
def test_resize_gradient_with_downsample(mode):
    assert compare(images(16), 0.5, mode, gradient=True).mean() == 0.25


def test_resize_nearest_vs_bilinear():
    board = np.array([[[[0, 1], [1, 0]]]], "float32")
    assert np.unique(compare(board, 2, "nearest")).tolist() == [0, 1]
    between = [0.25, 0.375, 0.625, 0.75]
    assert np.unique(compare(board, 2, "linear")).tolist() == [0, *between, 1]


@both_modes
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_resize_dtypes(dtype, mode):
    compare(images(8, dtype=dtype), 2, mode)


def test_yolo_fpn_upsample():
    x, skip = pt.tensor4(dtype="float32"), pt.tensor4(dtype="float32")
    out = pt.concatenate([resize(x, 2), skip], axis=1)
    data = [sample((1, 128, 10, 10), "float32"), sample((1, 64, 20, 20), "float32")]
    grads = pt.grad((out**2).sum(), [x, skip])
    _, (result, *_) = compare_jax_and_py([x, skip], [out, *grads], data)
    assert result.shape == (1, 192, 20, 20)


def test_join_of_odd_sizes():
    x, skip = pt.tensor4(), pt.tensor4()
    out = pt.concatenate([resize(x, size=skip.shape[-2:]), skip], axis=1)
    data = [sample((1, 4, 13, 13), x.dtype), sample((1, 2, 25, 25), x.dtype)]
    _, (result, _) = compare_jax_and_py([x, skip], [out, pt.grad(out.sum(), x)], data)
    assert result.shape == (1, 6, 25, 25)


@pytest.mark.parametrize(
    "size",
    [
        lambda y: y.shape[-2:],
        lambda y: (y.shape * 2)[-2:] // 2,
        lambda y: y.shape.astype("int32")[1:],
        lambda y: pt.stack([y.shape[1], pt.minimum(y.shape[2], 9)]),
    ],
)
def test_size_from_shapes_in_scan(size):
    xs, y = pt.tensor3(), pt.tensor3()
    out = pytensor.scan(
        lambda x, y: resize(x, size=size(y)),
        [xs],
        non_sequences=[y],
        return_updates=False,
    )
    fn = pytensor.function([xs, y], [out, pt.grad(out.sum(), xs)], mode="JAX")
    value, grad = fn(np.ones((3, 2, 2), y.dtype), np.ones((1, 4, 6), y.dtype))
    assert_close(value, np.ones((3, 4, 6), y.dtype))
    assert_close(grad, np.full((3, 2, 2), 6, y.dtype))


def test_size_from_data_is_refused():
    x = pt.matrix()
    fn = pytensor.function([x], resize(x, size=x.argmax() + 1), mode="JAX")
    with pytest.raises(NotImplementedError, match="JAX needs size"):
        fn(np.ones((2, 2), x.dtype))


@both_modes
def test_float16_gradient_accumulates_wider(mode):
    x = pt.matrix(dtype="float16")
    out = resize(x, 128, mode)
    grad = pullback(out, x, pt.ones_like(out)).eval({x: [[1]]}, mode="JAX")
    assert_close(grad, np.full((1, 1), 16384, "float16"), exact=True)
