from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor.resize import resize
from tests.link.jax.test_basic import compare_jax_and_py
from tests.tensor.spatial.resize import CASES, check_resize
from tests.tensor.spatial.utils import awkward_images, sample


jax = pytest.importorskip("jax")
pytest.importorskip("pytensor.link.jax.dispatch")  # Sets JAX's precision by floatX

both_modes = pytest.mark.parametrize("mode", ["nearest", "linear"])
# Under floatX=float32, JAX blends in float32, so an output near zero is mostly rounding
ATOL = 0 if pytensor.config.floatX == "float64" else 1e-6
assert_allclose = partial(np.testing.assert_allclose, rtol=1e-4, atol=ATOL, strict=True)


@contextmanager
def with_64_bits():
    """Give JAX the dtypes that it lacks under ``floatX=float32``."""
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    try:
        yield
    finally:
        jax.config.update("jax_enable_x64", before)


def images(h, channels=3, dtype="float32"):
    """A batch of two standard normal images, ``h`` pixels square."""
    return np.random.default_rng(42).normal(size=(2, channels, h, h)).astype(dtype)


def resized(data, scale_factor, mode, gradient=False):
    """Resize on JAX with no static shape, compare with Python, and return the result.

    With ``gradient``, the result is the gradient of the output's sum.
    """
    x = pt.tensor4("x", dtype=data.dtype.name)
    out = resize(x, scale_factor, mode)
    if gradient:
        out = pt.grad(out.sum(), x)
    _, result = compare_jax_and_py([x], out, [data], assert_fn=assert_allclose)
    assert result.dtype == data.dtype
    return np.asarray(result)


def test_resize_nearest_2x_upsample():
    """Doubling by nearest turns each pixel into a 2x2 block."""
    expected = images(8).repeat(2, axis=2).repeat(2, axis=3)
    np.testing.assert_array_equal(resized(images(8), 2, "nearest"), expected)


def test_resize_bilinear_2x_upsample():
    """Doubling linearly clamps at the border, so the corners keep their values."""
    result = resized(images(8), 2, "linear")
    assert result.shape == (2, 3, 16, 16)
    np.testing.assert_array_equal(result[..., ::15, ::15], images(8)[..., ::7, ::7])


def test_resize_nearest_half_downsample():
    """Halving by nearest keeps the first pixel of each pair, unlike `jax.image.resize`."""
    expected = images(16)[..., ::2, ::2]
    np.testing.assert_array_equal(resized(images(16), 0.5, "nearest"), expected)


def test_resize_bilinear_half_downsample():
    """Halving linearly averages each 2x2 block, with no antialiasing unless asked."""
    expected = images(16).reshape(2, 3, 8, 2, 8, 2).mean((3, 5), dtype="float64")
    np.testing.assert_allclose(resized(images(16), 0.5, "linear"), expected, rtol=1e-6)


@both_modes
@pytest.mark.parametrize("scale", [2, 3, 4])
def test_resize_integer_scales(scale, mode):
    """A whole-number scale multiplies both lengths."""
    assert resized(images(8), scale, mode).shape == (2, 3, 8 * scale, 8 * scale)


@both_modes
@pytest.mark.parametrize("scale, length", [(1.5, 24), (0.75, 12), (0.25, 4)])
def test_resize_fractional_scales(scale, length, mode):
    """Outputs that fall between pixels are sampled as on the Python linker."""
    assert resized(images(16), scale, mode).shape == (2, 3, length, length)


@both_modes
@pytest.mark.parametrize("scale", [(2, 1.5), (0.5, 2), (3, 0.75)])
def test_resize_asymmetric_scales(scale, mode):
    """Each axis has its own scale, and one may shrink while the other grows."""
    result = resized(images(16), scale, mode)
    assert result.shape == (2, 3, 16 * scale[0], 16 * scale[1])


@both_modes
def test_resize_very_small_scale(mode):
    """Shrinking tenfold skips most pixels, and leaves a tenth of each length."""
    assert resized(images(100), 0.1, mode).shape == (2, 3, 10, 10)


@both_modes
def test_resize_very_large_scale(mode):
    """Enlarging tenfold puts many outputs between two pixels, and beyond the last."""
    assert resized(images(10), 10, mode).shape == (2, 3, 100, 100)


@both_modes
def test_resize_scale_1x1(mode):
    """A scale of one returns the image exactly."""
    np.testing.assert_array_equal(resized(images(8), 1, mode), images(8))


@both_modes
def test_resize_to_1x1_output(mode):
    """An image can shrink to one pixel, and keeps its axes."""
    assert resized(images(16), 1 / 16, mode).shape == (2, 3, 1, 1)


@both_modes
def test_resize_single_pixel_input(mode):
    """One pixel, which has no neighbour to blend with, fills the output."""
    expected = np.tile(images(1), (8, 8))
    np.testing.assert_array_equal(resized(images(1), 8, mode), expected)


@both_modes
def test_resize_single_channel(mode):
    """The one channel of a grey image is kept as an axis."""
    assert resized(images(8, channels=1), 2, mode).shape == (2, 1, 16, 16)


@both_modes
def test_resize_many_channels(mode):
    """The channels of a deep feature map are resized apart."""
    assert resized(images(8, channels=512), 2, mode).shape == (2, 512, 16, 16)


def test_resize_nearest_gradient():
    """A pixel that is copied four times gets the sum of four gradients."""
    np.testing.assert_array_equal(resized(images(8), 2, "nearest", gradient=True), 4)


def test_resize_bilinear_gradient():
    """Each pixel's weights add up to four when doubling, at the border too."""
    np.testing.assert_array_equal(resized(images(8), 2, "linear", gradient=True), 4)


@both_modes
def test_resize_gradient_with_downsample(mode):
    """Halving spreads each output's gradient over four pixels, and loses none."""
    assert resized(images(16), 0.5, mode, gradient=True).mean() == 0.25


def test_resize_nearest_vs_bilinear():
    """On a checkerboard, nearest keeps the two values and linear blends them."""
    board = np.array([[[[0, 1], [1, 0]]]], "float32")
    assert np.unique(resized(board, 2, "nearest")).tolist() == [0, 1]
    between = [0.25, 0.375, 0.625, 0.75]
    assert np.unique(resized(board, 2, "linear")).tolist() == [0, *between, 1]


@both_modes
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@with_64_bits()
def test_resize_dtypes(dtype, mode):
    """The output has the input's dtype."""
    assert resized(images(8, dtype=dtype), 2, mode).dtype == dtype


def test_yolo_fpn_upsample():
    """YOLO's feature pyramid doubles a coarse map and joins it to a finer one."""
    x, skip = pt.tensor4("x", dtype="float32"), pt.tensor4("skip", dtype="float32")
    # JAX mode can differentiate a join only if the joined lengths are static
    doubled = resize(pt.specify_shape(x, (1, 128, 10, 10)), 2, "nearest")
    out = pt.concatenate([doubled, pt.specify_shape(skip, (1, 64, 20, 20))], axis=1)
    grad = pt.grad((out**2).sum(), x)
    data = [images(10, channels=128)[:1], images(20, channels=64)[:1]]
    _, (result, _) = compare_jax_and_py([x, skip], [out, grad], data)
    assert result.shape == (1, 192, 20, 20)


@pytest.mark.parametrize("arguments", CASES)
def test_against_brute_force(arguments):
    """NaN stays local, flat regions stay flat, and the gradient is the transpose."""
    check_resize("JAX", awkward_images(), **arguments)


@pytest.mark.parametrize("dtype", ["uint8", "float16"])
def test_narrow_input(dtype):
    """Nearest keeps the dtype, and a blend of integers is a float."""
    for mode in ("nearest", "linear"):
        check_resize("JAX", [sample((4, 5), dtype, "special")], size=7, mode=mode)


def test_vectorize():
    """A constant size stays static, for the gradient too."""
    x, batch = pt.matrix("x"), pt.tensor3("batch")
    out = vectorize_graph(resize(x, size=(3, 4), mode="linear"), {x: batch})
    outputs = [out, pt.grad((out**2).sum(), batch)]
    compare_jax_and_py([batch], outputs, [sample((2, 5, 6), x.dtype, "positive")])


def test_size_from_values():
    """A size that is not known when tracing gets an error that says so."""
    x = pt.matrix("x")
    with pytest.raises(NotImplementedError, match="JAX needs size"):
        resize(x, size=x.sum().astype(int)).eval({x: [[2]]}, mode="JAX")


def test_input_of_computed_shape():
    """A mean needs the output's lengths."""
    x = pt.matrix("x")
    out = resize(x[1:], 2, "linear").mean() + resize(pt.repeat(x, 2, 0), 2).mean()
    compare_jax_and_py([x], out, [sample((5, 6), x.dtype, "positive")])


@with_64_bits()
def test_size_of_another_array():
    """A size can follow an array's, and `jax.grad` is not misled by a flat image."""
    x, skip = pt.dmatrix("x"), pt.dmatrix("skip")
    out = resize(x, size=skip.shape[-2:], mode="linear")
    fn = pytensor.function([x, skip], out.sum(), mode="JAX").vm.jit_fn
    grad = jax.grad(lambda x: fn(x, np.ones((6, 4)))[0])(np.ones((2, 2)))
    np.testing.assert_allclose(grad, np.full((2, 2), 6))
