"""`convolve2d` on NumPy, against SciPy."""

import numpy as np
import pytest
import scipy.signal

from pytensor.tensor.signal.conv import convolve2d
from tests.tensor.spatial.convolve2d import *  # noqa: F403
from tests.tensor.spatial.convolve2d import (
    assert_like,
    check_dtypes,
    check_vectorize,
    normal,
)


@pytest.fixture
def mode():
    return "FAST_COMPILE"


@pytest.mark.parametrize("name", ["mode", "method"])
def test_unknown_word_is_refused(name):
    with pytest.raises(ValueError, match=f"{name} must be .* got 'SAME'"):
        convolve2d(np.ones((8, 8)), np.ones((3, 3)), **{name: "SAME"})


def test_float16(mode):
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
    image, kernels = normal(4, 5), normal(2, 3, 2)
    expected = np.array([scipy.signal.convolve2d(image, k, "same") for k in kernels])
    assert_like(convolve2d(image, kernels, "same").eval(mode=mode), expected)


@pytest.mark.parametrize("batched", [0, 1], ids=["images", "kernels"])
def test_vectorize(mode, batched):
    check_vectorize(mode, batched)
