"""What `convolve2d` must give on every back end. A module imports these and defines ``mode``."""

import numpy as np
import pytest
import scipy.signal

import pytensor
import pytensor.tensor as pt
from pytensor.compile import Function
from pytensor.gradient import pullback
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor.signal.conv import convolve2d


# Numba's kernel is for real floats, and for no FFT that is asked for
left_to_scipy = pytest.mark.filterwarnings("ignore:Numba will use object mode")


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


@left_to_scipy
def test_dtypes(mode):
    """Each pair of dtypes gives SciPy's sum, directly and by an FFT."""
    check_dtypes(mode, DTYPES)


@left_to_scipy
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


def test_integers_stay_whole_beside_a_fill(mode):
    """The fill makes floats, which an FFT would round. So would float32 on the way to a small sum."""
    cells = (normal(96, 96) > 0).astype("int64"), np.ones((15, 15), "int64")
    steps = 2**25 + (normal(5, 6) > 0).astype("int32"), np.int8([[3, -3]])
    inputs = [pt.matrix(dtype=x.dtype.name) for x in (*cells, *steps)]
    with pytensor.config.change_flags(floatX="float64"):
        outputs = [
            convolve2d(*inputs[:2], "same"),
            convolve2d(*inputs[:2], "full", fillvalue=1, method="fft"),
        ]
    with pytensor.config.change_flags(floatX="float32"):
        outputs.append(convolve2d(*inputs[2:], "same", fillvalue=2**25))
    expected = [
        scipy.signal.convolve2d(*cells, "same").astype("float64"),
        scipy.signal.convolve2d(*cells, "full", fillvalue=1).astype("float64"),
        scipy.signal.convolve2d(*steps, "same", fillvalue=2**25).astype("float32"),
    ]
    results = pytensor.function(inputs, outputs, mode=mode)(*cells, *steps)
    for result, value in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, value, strict=True)


def test_padding_keeps_the_precision_of_the_image(mode):
    """Neither floatX nor the kernel is as wide, and in float32 the image would be flat."""
    image = 1e9 + abs(normal(9, 9))
    laplacian = np.int8([[0, 1, 0], [1, -4, 1], [0, 1, 0]])
    x = pt.dmatrix()
    with pytensor.config.change_flags(floatX="float32"):
        out = convolve2d(x, laplacian, "same")
    expected = scipy.signal.convolve2d(image, laplacian, "same")
    assert_like(out.eval({x: image}, mode=mode), expected)


def gaussian(taps=15, width=2):
    bell = np.exp(-(((np.arange(taps) - taps // 2) / width) ** 2) / 2)
    return np.outer(bell, bell) / bell.sum() ** 2


def test_bright_pixel_in_float32(mode):
    """The noise of an FFT in float32 would swamp the rest of the image."""
    image, psf = np.ones((256, 256), "float32"), gaussian().astype("float32")
    image[20, 20] = 1e9
    x, k = pt.fmatrices("xk")
    result = convolve2d(x, k, "valid").eval({x: image, k: psf}, mode=mode)
    expected = scipy.signal.convolve2d(image.astype("float64"), psf, "valid")
    np.testing.assert_allclose(
        result, expected.astype("float32"), rtol=1e-5, strict=True
    )


def star(sky=0.0, length=48):
    image = np.full((length, length), sky, "float64")
    image[length // 2, length // 2] += 3000
    return image


def poisson_cotangent(rate):
    """The gradient of the log-likelihood, with a stray photon nine pixels from the centre."""
    counts = np.random.default_rng(0).poisson(rate)
    counts[len(rate) // 2, len(rate) // 2 + 9] += 1
    return counts / np.where(counts, rate, 1) - 1


def check_each_output(results, image, kernel, cotangent):
    """A "same" blur and its gradients, each output to a millionth of its own terms' magnitudes."""

    def by_scipy(x, k, g):
        return [
            scipy.signal.convolve2d(x, k, "same"),
            scipy.signal.correlate2d(g, k, "same"),
            scipy.signal.correlate2d(np.pad(g, len(k) // 2), x, "valid"),
        ]

    arrays = image, kernel, cotangent
    sums, magnitudes = by_scipy(*arrays), by_scipy(*map(abs, arrays))
    for result, expected, magnitude in zip(results, sums, magnitudes, strict=True):
        np.testing.assert_array_less(abs(result - expected), 1e-6 * magnitude + 1e-300)


def test_dark_image(mode):
    """A rate far below an FFT's noise is right, and so are the likelihood's gradients."""
    x, k, g = pt.dmatrices("xkg")
    out = convolve2d(x, k, "same")
    fn = pytensor.function([x, k, g], [out, *pullback(out, [x, k], g)], mode=mode)
    psf = gaussian(21, 1)
    for sky in 0, *10.0 ** np.arange(-14, 1):
        image = star(sky)
        cotangent = poisson_cotangent(scipy.signal.convolve2d(image, psf, "same"))
        check_each_output(fn(image, psf, cotangent), image, psf, cotangent)
    # No scale hides the noise, and an output of zero still passes its cotangent on
    for image in star() * 1e-170, star() * 1e170, star() * 0, -star(), star() - 1:
        cotangent = normal(48, 48)
        check_each_output(fn(image, psf, cotangent), image, psf, cotangent)
    # Beside an edge, just one column or one row of the kernel's gradient is dark
    beside_edge, psf = np.roll(star(1e-12), 14, axis=1), gaussian(21, 4)
    for image in beside_edge, beside_edge.T.copy():
        rate = scipy.signal.convolve2d(image, psf, "same")
        cotangent = np.random.default_rng(0).poisson(rate) / rate - 1
        check_each_output(fn(image, psf, cotangent), image, psf, cotangent)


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


@pytest.mark.slow
@pytest.mark.parametrize("size, boundary", [("full", "symm"), ("same", "wrap")])
def test_empty_image_has_no_edge(mode, size, boundary):
    """Each back end says so, even if it computes only the gradient."""
    (x, g), k = pt.dmatrices("xg"), pt.matrix(shape=(3, 2), dtype="float64")
    out = convolve2d(x, k, size, boundary)
    graph = out if size == "full" else pullback(out, x, g)
    fn = pytensor.function([x, k, g], graph, mode=mode, on_unused_input="ignore")
    for shape in (0, 5), (5, 0):
        with pytest.raises(ValueError, match=f"in1 has no pixels .*{boundary}"):
            fn(normal(*shape), normal(3, 2), normal(*shape))


def check_vectorize_over_wrapped_images(mode):
    """The check that they have pixels is vectorized with them."""
    images, kernel, x, xs = normal(2, 5, 6), normal(3, 4), pt.dmatrix(), pt.dtensor3()
    out = vectorize_graph(convolve2d(x, kernel, "same", "wrap"), {x: xs})
    fn = pytensor.function([xs], out, mode=mode)
    expected = [scipy.signal.convolve2d(i, kernel, "same", "wrap") for i in images]
    assert_like(fn(images), np.array(expected))
    with pytest.raises(ValueError, match="in1 has no pixels"):
        fn(images[:, :0])


def check_batch_of_blurs(mode, *options):
    """Two in a row, with both gradients. An empty batch gives empty results, and zeros."""
    x, k = pt.dtensor3(), pt.dmatrix()
    out = convolve2d(convolve2d(x, k, *options), k, *options)
    fn = pytensor.function([x, k], [out, *pullback(out, [x, k], out)], mode=mode)

    def twice(image, first, second):
        blurred = scipy.signal.convolve2d(image, first, *options)
        return scipy.signal.convolve2d(blurred, second, *options)

    (images, step), kernel, nudge = normal(2, 2, 7, 8), normal(3, 2), normal(2, 3).T
    value, for_images, for_kernel = map(np.asarray, fn(images, kernel))
    assert_like(value, np.array([twice(image, kernel, kernel) for image in images]))
    along_images = [twice(image, kernel, kernel) for image in step]
    along_kernel = [twice(i, nudge, kernel) + twice(i, kernel, nudge) for i in images]
    np.testing.assert_allclose(
        [np.vdot(for_images, step), np.vdot(for_kernel, nudge)],
        [np.vdot(value, along_images), np.vdot(value, along_kernel)],
    )
    expected = value[:0], images[:0], np.zeros_like(kernel)
    for result, empty in zip(fn(images[:0], kernel), expected, strict=True):
        assert_like(result, empty)


def check_one_image_under_a_bank(mode, size, boundary):
    """The padding keeps a batch axis's static length of 1, and so it broadcasts."""
    x, k = pt.dmatrix(), pt.dtensor3()
    out = convolve2d(x[None], k, size, boundary)
    fn = pytensor.function([x, k], [out, pullback(out, x, out)], mode=mode)

    def blur(image):
        return np.array(
            [scipy.signal.convolve2d(image, k, size, boundary) for k in bank]
        )

    (image, step), bank = normal(2, 5, 6), normal(4, 3, 3)
    value, gradient = fn(image, bank)
    assert_like(value, blur(image))
    np.testing.assert_allclose(np.vdot(gradient, step), np.vdot(value, blur(step)))


def blur_of_constant(mode, image, boundary, monkeypatch):
    """A function of the kernel. No other may be compiled, as that waits for g++ or Numba."""
    made, make = [], Function.__init__

    def record(self, *args, **kwargs):
        made.append(self)
        make(self, *args, **kwargs)

    monkeypatch.setattr(Function, "__init__", record)
    k = pt.matrix(shape=(4, 3))
    out = convolve2d(pt.exp(image), k, "same", boundary, fillvalue=2)
    fn = pytensor.function([k], out, mode=mode)
    assert made == [fn]
    return fn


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
