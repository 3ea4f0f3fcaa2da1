"""`convolve2d` on Numba's kernel, against SciPy."""

import tracemalloc
from itertools import product
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.fft
import scipy.signal

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback
from pytensor.graph.basic import Constant
from pytensor.tensor.signal.conv import Convolve2d, convolve2d
from tests.tensor.spatial.convolve2d import *  # noqa: F403
from tests.tensor.spatial.convolve2d import (
    assert_like,
    blur_of_constant,
    check_batch_of_blurs,
    check_one_image_under_a_bank,
    check_vectorize,
)


pytest.importorskip("numba")


# Either may be the larger, and their rows fill vectors or leave some over
NESTED = [
    ((9, 33), (3, 2)),
    ((2, 3), (17, 16)),
    ((20, 19), (18, 17)),
    ((70, 600), (66, 597)),
    ((4, 5), (4, 5)),
    ((1, 1), (1, 1)),
    ((40, 8), (1, 7)),
]


def normal(shape, dtype="float64"):
    return (9 * np.random.default_rng(shape).normal(size=shape)).astype(dtype)


def check(inputs, outputs, cases):
    """Compile once on each side, and compare the results and their dtypes on each case."""
    ours, stock = (
        pytensor.function(inputs, outputs, mode=mode)
        for mode in ("NUMBA", "FAST_COMPILE")
    )
    for values in cases:
        originals = [np.copy(value) for value in values]
        for result, expected in zip(ours(*values), stock(*values), strict=True):
            eps = np.finfo(expected.dtype).eps if expected.dtype.kind in "fc" else 0
            atol = 100 * eps * abs(expected).max(initial=0)
            np.testing.assert_allclose(result, expected, rtol=0, atol=atol, strict=True)
        assert all(map(np.array_equal, values, originals))


def with_gradients(out, inputs):
    return [out, *pullback(out, inputs, out)]


@pytest.fixture
def mode():
    return "NUMBA"


@pytest.fixture(scope="module")
def any_mode():
    """One compiled function of two matrices and the flag for "full"."""
    x, k, full = pt.dmatrix(), pt.dmatrix(), pt.scalar(dtype="bool")
    return pytensor.function([x, k, full], Convolve2d()(x, k, full), mode="NUMBA")


def test_value_and_gradients():
    """The gradients take the other mode, and the kernel's has a small output."""
    x, k, full = pt.dmatrix(), pt.dmatrix(), pt.scalar(dtype="bool")
    cases = [(normal(a), normal(b), mode) for a, b in NESTED for mode in (False, True)]
    cases.append((normal((5, 2)), normal((3, 4)), True))
    check([x, k, full], with_gradients(Convolve2d()(x, k, full), [x, k]), cases)


@pytest.mark.slow
@pytest.mark.parametrize("size", ["same", "valid"])
def test_batch_of_blurs(size):
    """The gradients of a batch stay on the kernel."""
    check_batch_of_blurs("NUMBA", size)


def test_rows_of_any_length(any_mode):
    """Rows that fill vectors or leave some over, along the outputs or the taps, or transposed."""
    for width, taps in product([1, 7, 15, 16, 31, 32, 33, 65], [1, 8, 15, 16, 17, 25]):
        a, b = normal((20, width + taps - 1)), normal((3, taps))
        for pair, full in product([(a, b), (b, a), (a.T, b.T)], [False, True]):
            expected = scipy.signal.convolve2d(*pair, "full" if full else "valid")
            assert_like(any_mode(*pair, full), expected)


def test_auto_takes_an_fft_only_where_that_is_faster(any_mode):
    """An FFT shows by its rounding errors, where the sum of whole numbers is exact."""
    for size, taps, by_fft in (64, 13, False), (256, 10, False), (256, 11, True):
        image, kernel = (abs(normal((n, n))).round() for n in (size, taps))
        assert (any_mode(image, kernel, False) % 1).any() == by_fft


def test_scratch_memory_of_an_outer_product(any_mode):
    """Neither a row nor a column is padded to the size of the result."""
    row, column = normal((1, 20_000)), normal((100, 1))
    any_mode(row[:, :9], column, True)
    for pair in (row, column), (column, row), (row.T, column.T):
        tracemalloc.start()
        out = any_mode(*pair, True)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert out.nbytes < peak < 1.1 * out.nbytes


def test_scipys_errors_come_through(any_mode, monkeypatch):
    """Such as running out of memory, or an interrupt."""
    monkeypatch.setattr(scipy.fft, "rfftn", Mock(side_effect=MemoryError("FFT")))
    with pytest.raises(MemoryError, match="FFT"):
        any_mode(normal((256, 256)), normal((31, 31)), False)


@pytest.mark.slow
def test_batches_and_edges():
    """The batch axes broadcast, and float32 stays so."""
    x, k = pt.ftensor4(), pt.ftensor3()
    out = convolve2d(x, k, "same", method="direct")
    values = normal((2, 3, 9, 20), "float32"), normal((3, 4, 3), "float32")
    check([x, k], with_gradients(out, [x, k]), [values])


@pytest.mark.parametrize("boundary", ["wrap", "symm"])
def test_constant_image(boundary, monkeypatch):
    """Its padding is folded, so that Numba compiles nothing for it."""
    fn = blur_of_constant("NUMBA", normal((6, 7)), boundary, monkeypatch)
    constants = (v for v in fn.maker.fgraph.variables if isinstance(v, Constant))
    assert (9, 9) in [np.shape(v.data) for v in constants]


@pytest.mark.slow
def test_one_image_under_a_bank():
    """A batch of one image broadcasts against the kernels."""
    check_one_image_under_a_bank("NUMBA", "same", "symm")


@pytest.mark.slow
def test_mixed_dtypes():
    """Integers are promoted, whichever side they are on."""
    x, k = pt.matrix(dtype="uint8"), pt.dmatrix()
    values = abs(normal((6, 9))).astype("uint8"), normal((3, 2))
    check([x, k], [convolve2d(x, k), convolve2d(k, x, "valid")], [values])


@pytest.mark.slow
@pytest.mark.parametrize(
    "dtype, method", [("int64", "auto"), ("complex128", "direct"), ("float64", "fft")]
)
def test_the_rest_is_left_to_scipy(dtype, method):
    """Other dtypes and an FFT that is asked for run as they do on stock."""
    x, k = pt.matrix(dtype=dtype), pt.matrix(dtype=dtype)
    values = normal((6, 9), dtype), normal((3, 2), dtype)
    with pytest.warns(UserWarning, match="object mode"):
        check([x, k], [convolve2d(x, k, method=method)], [values])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Numba will use object mode (?!.*Convolve2d)")
def test_vectorize():
    """Each kernel of a batch pads the image by its own size, which alone is object mode."""
    check_vectorize("NUMBA", 1)
