from fractions import Fraction
from functools import partial

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.tensor.resize import resize
from tests.link.jax.test_basic import compare_jax_and_py
from tests.tensor.spatial.graphs import (
    check_graphs,
    check_runtime_errors,
)
from tests.tensor.spatial.resize_cases import (
    HARD_CASES,
    LAYERS,
    RUNTIME_ERRORS,
    WORKED_EXAMPLES,
)
from tests.tensor.spatial.resize_checks import (
    check_flat_images,
    check_float16_gradient,
    check_mismatched_cotangent,
    check_resize,
    check_size_as_input,
    check_size_from_shape,
    check_worked_example,
)
from tests.tensor.spatial_utils import CHANNELS_LAST, assert_close, sample


pytest.importorskip("jax")
from tests.tensor.spatial.jax_checks import (
    check_autodiff,
    check_computed_input,
    check_symbolic_batch,
)


both_modes = pytest.mark.parametrize("mode", ["nearest", "linear"])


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
    _, result = compare_jax_and_py([x], out, [data])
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
    """Shrinking tenfold loses no output to the rounding of 0.1."""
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
def test_resize_dtypes(dtype, mode):
    """The output has the input's dtype."""
    assert resized(images(8, dtype=dtype), 2, mode).dtype == dtype


def test_yolo_fpn_upsample():
    """YOLO's feature pyramid doubles a coarse map and joins it to a finer one."""
    x, skip = pt.tensor4("x", dtype="float32"), pt.tensor4("skip", dtype="float32")
    out = pt.concatenate([resize(x, 2, "nearest"), skip], axis=1)
    grads = pt.grad((out**2).sum(), [x, skip])
    data = [images(10, channels=128)[:1], images(20, channels=64)[:1]]
    _, (result, *_) = compare_jax_and_py([x, skip], [out, *grads], data)
    assert result.shape == (1, 192, 20, 20)


# The cases that every back end shares


@pytest.mark.parametrize("name", WORKED_EXAMPLES)
def test_worked_examples(name):
    """Values that can be checked by eye."""
    check_worked_example("JAX", *WORKED_EXAMPLES[name])


@pytest.mark.parametrize("name", HARD_CASES)
def test_hard_cases(name):
    """Awkward scales, dtypes and data give brute force's value, range and gradient."""
    arrays, arguments = HARD_CASES[name]
    check_resize("JAX", arrays, **arguments)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_flat_images_stay_flat(dtype):
    """A flat image keeps its ties, white stays 255, and the greatest float stays finite."""
    check_flat_images("JAX", dtype)


@pytest.mark.parametrize("name", LAYERS)
def test_in_larger_graphs(name):
    """The layer works under shape inference, joins, loops, `vectorize` and derivatives."""
    check_graphs("JAX", *LAYERS[name])


def test_size_from_shape():
    """One function follows another array's size from call to call."""
    check_size_from_shape("JAX")


def test_size_as_input():
    """A length can be an input of the function, and is checked at the call."""
    check_size_as_input("JAX")


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_float16_gradient_accumulates_wider(mode):
    """A pixel's gradient counts more outputs than float16 can."""
    check_float16_gradient("JAX", mode)


@pytest.mark.parametrize("name", RUNTIME_ERRORS)
def test_runtime_errors(name):
    """A shape that is only known at the call gets the same error as a static one."""
    check_runtime_errors("JAX", *RUNTIME_ERRORS[name])


def test_mismatched_cotangent():
    """A cotangent of the wrong shape is refused, and not read out of bounds."""
    check_mismatched_cotangent("JAX")


# What is particular to JAX


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("scale", ["1/4", "2/3", "3/4", "4/3"])
def test_taps_that_repeat(scale, antialias):
    """A simple fraction is right on a whole number of its periods, and one pixel more."""
    arrays = [sample((2, 5, width), "float64", "special") for width in (24, 25)]
    scale = (1, Fraction(scale))
    check_resize("JAX", arrays, scale_factor=scale, mode="linear", antialias=antialias)


def test_join_of_odd_sizes():
    """``size`` joins feature maps where no scale would fit both."""
    x, skip = pt.tensor4("x"), pt.tensor4("skip")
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
    ids=["slice", "arithmetic", "cast", "stack"],
)
def test_size_from_shapes_in_scan(size):
    """A size computed from shapes is still known inside a loop and its gradient."""
    xs, y = pt.tensor3("xs"), pt.tensor3("y")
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
    """A size that depends on an array's values gets a message that says what JAX needs."""
    x = pt.matrix("x")
    fn = pytensor.function([x], resize(x, size=x.argmax() + 1), mode="JAX")
    with pytest.raises(NotImplementedError, match="JAX needs size"):
        fn(np.ones((2, 2), x.dtype))


ARGUMENTS = {
    "nearest-2": dict(scale_factor=2),
    "nearest-1.5": dict(scale_factor=1.5),
    "linear-2": dict(scale_factor=2, mode="linear"),
    "linear-1.5": dict(scale_factor=1.5, mode="linear"),
    "both-ways": dict(scale_factor=(9, 0.1), mode="linear", antialias=True),
    "many-taps": dict(scale_factor=1 / 64, mode="linear", antialias=True),
    "channels-last": dict(size=(57, 13), mode="nearest-exact", axes=CHANNELS_LAST),
}


def layer_and_shape(name):
    shape = (1, 40, 44, 3) if "axes" in ARGUMENTS[name] else (1, 2, 128, 128)
    return partial(resize, **ARGUMENTS[name]), shape


@pytest.mark.parametrize("name", ARGUMENTS)
def test_jax_autodiff_follows_our_rule(name):
    """`jax.grad` and `jax.jvp` use our transpose, to second order, with no scatter."""
    check_autodiff(*layer_and_shape(name))


@pytest.mark.parametrize("name", ARGUMENTS)
def test_export_with_a_symbolic_batch(name):
    """Only the spatial lengths need be known to `jax.export`."""
    check_symbolic_batch(*layer_and_shape(name))


@pytest.mark.parametrize("default_backend", ["cpu", "gpu"])
@pytest.mark.parametrize("name", ["nearest-2", "linear-1.5", "both-ways", "many-taps"])
def test_computed_input_loses_no_gradient(name, default_backend):
    """The gradient at an intermediate result is right whatever JAX's default device."""
    check_computed_input(
        *layer_and_shape(name), lambda a, b: a * b + a * a, default_backend
    )


@pytest.mark.parametrize("transposed", [False, True])
def test_equal_weights_do_not_overflow(transposed):
    """XLA must not add two huge pixels before it halves them."""
    x = pt.dmatrix("x")
    data = np.tile([1, 0.5], (2, 2)) * np.finfo("float64").max
    out = resize(x.T if transposed else x, 0.5, "linear").eval({x: data}, mode="JAX")
    np.testing.assert_allclose(out, 0.75 * np.finfo("float64").max, rtol=1e-15)
