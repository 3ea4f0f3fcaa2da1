"""`convolve2d` on NumPy, against SciPy."""

from unittest.mock import Mock

import numpy as np
import pytest
import scipy.signal

import pytensor
import pytensor.tensor as pt
from pytensor.tensor.signal import conv2d_methods
from pytensor.tensor.signal.conv import convolve2d
from tests.tensor.spatial.convolve2d import *  # noqa: F403
from tests.tensor.spatial.convolve2d import (
    assert_like,
    check_dtypes,
    check_one_image_under_a_bank,
    check_vectorize,
    check_vectorize_over_wrapped_images,
    gaussian,
    normal,
    poisson_cotangent,
    star,
)


@pytest.fixture
def mode():
    return "FAST_COMPILE"


@pytest.mark.parametrize("name", ["mode", "boundary", "method"])
def test_unknown_word_is_refused(name):
    """That is when the graph is built, and even if "valid" has no use for the word."""
    arguments = {"mode": "valid", name: "SAME"}
    with pytest.raises(ValueError, match=f"{name} must be .* got 'SAME'"):
        convolve2d(np.ones((8, 8)), np.ones((3, 3)), **arguments)


@pytest.mark.parametrize("boundary", ["fill", "wrap"])
def test_vector_is_refused(boundary):
    """The message names the argument, whatever padding would have come first."""
    with pytest.raises(ValueError, match="in1 must have at least two axes, got 1"):
        convolve2d(pt.vector(), pt.matrix(), "same", boundary)
    with pytest.raises(ValueError, match="in2 must have at least two axes, got 1"):
        convolve2d(pt.matrix(), pt.vector(), "same", boundary)


@pytest.mark.parametrize("size", ["same", "full"])
@pytest.mark.parametrize("dtype", ["int32", "float64"])
def test_complex_fill_needs_a_complex_input(mode, size, dtype):
    """The result would lose its imaginary part."""
    image, kernel = np.ones((2, 2), dtype), np.ones((1, 3), dtype)
    for fill in 1j, pt.zscalar():
        with pytest.raises(ValueError, match="fillvalue is complex"):
            convolve2d(image, kernel, size, fillvalue=fill)
    kernel = kernel.astype("complex128")
    expected = scipy.signal.convolve2d(image, kernel, size, fillvalue=1j)
    assert_like(convolve2d(image, kernel, size, fillvalue=1j).eval(mode=mode), expected)


def test_image_known_to_be_empty_is_refused_at_once():
    """Its lengths are static, and so nothing is left to check at the call."""
    with pytest.raises(ValueError, match=r"in1 has no pixels .*symm"):
        convolve2d(np.ones((0, 5)), np.ones((3, 3)), "full", "symm")


def test_no_sum_is_thrown_away(monkeypatch):
    """A kernel of NaN costs one direct sum, and no other."""
    signal = Mock(wraps=scipy.signal)
    monkeypatch.setattr(conv2d_methods, "scipy_signal", signal)
    monkeypatch.setattr(conv2d_methods, "by_checked_fft", None)
    image, kernel = normal(64, 64), np.full((31, 31), np.nan)
    for method in "auto", "direct":
        assert np.isnan(
            conv2d_methods.by_scipy(image, kernel, True, method, image.dtype)
        ).all()
    assert [name for name, *_ in signal.method_calls] == ["convolve2d"] * 2


def test_fft_that_overflows(mode):
    """The inputs and the sum are finite, but their transforms are not."""
    image, kernel = np.full((64, 64), 1e306), np.full((21, 21), 1e-3)
    expected = scipy.signal.convolve2d(image, kernel)
    x = pt.dmatrix()
    assert_like(convolve2d(x, kernel).eval({x: image}, mode=mode), expected)


def keeps_fft(a, b, full):
    _, is_clear = conv2d_methods.by_checked_fft(a, b, full)
    return is_clear


@pytest.mark.parametrize(
    "sky, kept", [(0, False), (1e-12, False), (1e-3, True), (9, True)]
)
def test_a_sky_keeps_all_three_ffts(sky, kept):
    """The kernel's tails are dark, and so is the edge of the image's gradient."""
    image, psf = star(sky, 68), gaussian(21, 1)
    cotangent = poisson_cotangent(scipy.signal.convolve2d(image, psf, "valid"))
    assert keeps_fft(image, psf, False) == kept
    assert keeps_fft(cotangent, psf, True) == kept
    assert keeps_fft(image, cotangent, False) == kept


def test_cancelling_terms_keep_the_fft():
    """Of many outputs of either sign, some are near zero by chance. Two neighbours are dark."""
    image, identity = normal(64, 64), np.pad([[1.0]], 10)
    image[30, 30] = 0
    assert keeps_fft(image, identity, False)
    assert not keeps_fft(abs(image), identity, False)
    image[30, 31] = 0
    assert not keeps_fft(image, identity, False)
    assert not keeps_fft(image.T, identity, False)
    assert not keeps_fft(image[30:31].T, identity[:, 10:11], False)


def test_bright_pixel_outside_the_result(mode):
    """No output shows how large the noise is. In "full", the kernel's tails are outputs too."""
    image, psf = np.ones((128, 128)), gaussian(21, 1)
    for size, corner in ("valid", 1e15), ("full", 1):
        image[0, 0] = corner
        expected = scipy.signal.convolve2d(image, psf, size)
        result = convolve2d(image, psf, size).eval(mode=mode)
        np.testing.assert_allclose(result, expected, rtol=1e-6)


def test_float16(mode):
    """SciPy has no such dtype, so the sum is taken in float32."""
    check_dtypes(mode, [("float16", "float16", 1)])


@pytest.mark.parametrize("scale", [2**33, 2**34, 2**47])
def test_integers_beside_the_limit_of_an_exact_fft(mode, scale):
    """Only the first has norms that multiply to less than 2**40."""
    a, b = (np.sign(normal(*shape)).astype("int64") for shape in [(16, 16), (5, 5)])
    a = a * scale + b[0, 0]
    assert_like(
        convolve2d(a, b, method="fft").eval(mode=mode), scipy.signal.convolve2d(a, b)
    )


def test_kernel_with_more_batch_axes_than_the_image(mode):
    """The padding is for the image's own axes."""
    image, kernels = normal(4, 5), normal(2, 3, 2)
    expected = np.array([scipy.signal.convolve2d(image, k, "same") for k in kernels])
    assert_like(convolve2d(image, kernels, "same").eval(mode=mode), expected)


@pytest.mark.parametrize("size", ["same", "full"])
@pytest.mark.parametrize("boundary", ["fill", "wrap", "symm"])
@pytensor.config.change_flags(mode="FAST_COMPILE")  # For the padding's inner graph too
def test_one_image_under_a_bank(mode, size, boundary):
    """With every boundary, a batch of one image broadcasts against the kernels."""
    check_one_image_under_a_bank(mode, size, boundary)


@pytest.mark.parametrize("batched", [0, 1], ids=["images", "kernels"])
@pytensor.config.change_flags(mode="FAST_COMPILE")  # For the padding's inner graph too
def test_vectorize(mode, batched):
    """Each member of a batch gets its own value and gradients."""
    check_vectorize(mode, batched)


@pytensor.config.change_flags(mode="FAST_COMPILE")  # For the padding's inner graph too
def test_vectorize_over_wrapped_images(mode):
    """Each gets its own edges."""
    check_vectorize_over_wrapped_images(mode)
