"""What `convolve2d` must give on every back end. A module imports these and defines ``mode``."""

import numpy as np
import pytest
import scipy.signal

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor.signal.conv import convolve2d


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def assert_like(result, expected):
    """Require the dtype and the NaNs, and floats within some roundings of the largest."""
    if expected.dtype.kind in "fc":
        largest = abs(expected[np.isfinite(expected)]).max(initial=0)
        atol = 20 * np.finfo(expected.dtype).eps * largest
        np.testing.assert_allclose(result, expected, rtol=0, atol=atol, strict=True)
    else:
        np.testing.assert_array_equal(result, expected, strict=True)


def test_what_is_not_finite_stays_local(mode):
    """It reaches the outputs that it does in SciPy, where an FFT pays too, and in either input."""
    x, k = pt.dmatrices("xk")
    outputs = {name: convolve2d(x, k, name) for name in ("valid", "full")}
    fn = pytensor.function([x, k], [*outputs.values()], mode=mode)
    for shapes in [(80, 80), (5, 5)], [(128, 128), (41, 41)], [(3, 4), (20, 18)]:
        for spoilt, value in (0, np.nan), (0, np.inf), (1, np.nan):
            arrays = [normal(*shape) for shape in shapes]
            arrays[spoilt][1, 2] = value
            for name, result in zip(outputs, fn(*arrays), strict=True):
                assert_like(result, scipy.signal.convolve2d(*arrays, name))


# The two dtypes, and a scale for the first input
DTYPES = [
    ("int64", "int32", 2**55),  # More digits than a float64 has
    ("uint8", "uint8", 50),  # Wraps around
    ("bool", "bool", 1),
    ("int32", "float32", 2**25),
    ("float32", "float64", 0.1),
    ("complex128", "float64", 1j),
]


def check_dtypes(mode, cases):
    """Both inputs are converted to the result's dtype first, and integers are exact."""
    inputs, outputs, arrays, expected = [], [], [], []
    for first, second, scale in cases:
        a = (np.eye(5, 6) * np.arange(1, 7)).astype("int64") * (scale + 1)
        pair = a.astype(first), np.array([[3, 1, 1], [1, 0, 2]]).astype(second)
        variables = [pt.matrix(dtype=dtype) for dtype in (first, second)]
        exact = scipy.signal.convolve2d(
            *(x.astype(np.result_type(*pair, "int64")) for x in pair)
        )
        for method in "direct", "fft":
            outputs.append(convolve2d(*variables, method=method))
            expected.append(exact.astype(outputs[-1].dtype))
        inputs += variables
        arrays += pair
    results = pytensor.function(inputs, outputs, mode=mode)(*arrays)
    for result, value in zip(results, expected, strict=True):
        assert_like(result, value)


def test_dtypes(mode):
    check_dtypes(mode, DTYPES)


def test_padding_is_in_the_dtype_of_the_result(mode):
    """Neither the image nor ``fillvalue`` is truncated, rounded or made real on the way."""
    images = [np.array([[value]]) for value in (np.int32(2), 1 + 2**-40, 2 + 1j)]
    inputs, kernel = [pt.matrix(dtype=x.dtype.name) for x in images], np.ones((1, 3))
    with pytensor.config.change_flags(floatX="float32"):
        outputs = [convolve2d(x, kernel, "same", fillvalue=0.1) for x in inputs]
    results = pytensor.function(inputs, outputs, mode=mode)(*images)
    for result, image in zip(results, images, strict=True):
        assert_like(
            result, scipy.signal.convolve2d(image, kernel, "same", fillvalue=0.1)
        )


def test_rows_and_columns(mode):
    """An FFT pays for the long ones, along one axis. A NaN in an outer product keeps its row."""
    x, k = pt.dmatrices("xk")
    fn = pytensor.function([x, k], convolve2d(x, k), mode=mode)
    a, b = normal(1, 2000), normal(1, 500)
    for pair in (a, b), (a.T, b.T), (np.array([[1], [np.nan], [2]]), normal(1, 4)):
        assert_like(fn(*pair), scipy.signal.convolve2d(*pair))


def test_odd_shapes(mode):
    """An empty input gives zeros, and "valid" needs one input to hold the other."""
    x, k = pt.dmatrices("xk")
    outputs = {name: convolve2d(x, k, name) for name in ("valid", "full")}
    fn = pytensor.function([x, k], [*outputs.values()], mode=mode)
    assert_like(fn(normal(0, 2), normal(3, 4))[1], np.zeros((2, 5)))
    with pytest.raises(ValueError, match=r"at least as large .* \(5, 2\) and \(3, 4\)"):
        fn(normal(5, 2), normal(3, 4))


def check_vectorize(mode, batched):
    """Over images or kernels, with the gradients taken before vectorizing and after."""
    x, k = cores = pt.dmatrices("xk")
    arrays, out = [normal(5, 6), normal(3, 4)], convolve2d(x, k, "same")
    outputs = [out, *pullback(out, cores, out)]
    one = pytensor.function(cores, outputs, mode="FAST_COMPILE")

    inputs = [pt.dtensor3() if i == batched else core for i, core in enumerate(cores)]
    outputs = vectorize_graph(outputs, {cores[batched]: inputs[batched]})
    outputs.append(pullback(outputs[0], inputs[batched], outputs[0]))
    values = [normal(2, *a.shape) if i == batched else a for i, a in enumerate(arrays)]
    results = pytensor.function(inputs, outputs, mode=mode)(*values)
    for member, arrays[batched] in enumerate(values[batched]):
        _, *gradients = one(*arrays)
        expected = (
            scipy.signal.convolve2d(*arrays, "same"),
            *gradients,
            gradients[batched],
        )
        for result, value in zip(results, expected, strict=True):
            assert_like(result[member], value)


__all__ = [name for name in dir() if name.startswith("test_")]
