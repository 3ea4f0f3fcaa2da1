"""The tests that every back end runs. A module imports them, and defines two fixtures.

``mode`` runs the back end's kernels, as cheaply as it can. ``full_mode`` is the one that users get.
"""

from typing import NamedTuple

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback, pushforward
from pytensor.tensor.pool import AveragePoolGrad, MaxPoolGrad, pool_2d
from pytensor.tensor.resize import ResizeGrad, resize
from tests.tensor.spatial import pool_cases, resize_cases
from tests.tensor.spatial.graphs import check_runtime_errors
from tests.tensor.spatial.pool import check_pool
from tests.tensor.spatial.resize import check_resize, matrices
from tests.tensor.spatial.utils import (
    assert_close,
    assert_transposed,
    assert_weighed,
    sample,
    to_axes,
    variable_like,
)


def merged(table):
    """One of the tables, with pooling's entries and resizing's."""
    return {
        f"{op}-{name}": entry
        for op, cases in (("pool", pool_cases), ("resize", resize_cases))
        for name, entry in getattr(cases, table).items()
    }


HARD_CASES, LAYERS = merged("HARD_CASES"), merged("LAYERS")

# NumPy runs all the hard cases. A compiler takes seconds for each, and so gets one of each kind.
COMPILED_CASES = [
    *(
        f"pool-{name}"
        for name in """
        identity gaps wide-padding only-padding ceil-drops-a-window uneven-padding same
        whole-plane whole-rows-same long-stride vast-window vast-stride axes-apart
        channels-last-long layouts negative-stride large-whole-plane large-strided
        bool int8-long uint64 max-whole-plane-float64
        average-wide-padding average-vast-window padded-average-uneven-padding
        average-float64 padded-average-long average-whole-plane-bool
        sum-wide-padding sum-long-float64 sum-of-uint8
        average-of-uint8 average-of-int64 padded-average-of-uint8 average-of-vast-integers
        """.split()
    ),
    *(
        f"resize-{name}"
        for name in """
        nearest-awkward nearest-exact-odd-size nearest-uint8 channels-last-nearest-double
        linear-same linear-mixed linear-awkward linear-one-pixel linear-uint8 cancellation
        antialias-third antialias-many-taps float64-linear-odd-size
        area-odd-size area-of-uint8 conservative-mixed float64-conservative
        """.split()
    ),
]


def largest_arrays(name):
    """Those of a hard case that have its largest shape."""
    arrays, _ = HARD_CASES[name]
    shape = max((array.shape for array in arrays), key=np.prod)
    return [array for array in arrays if array.shape == shape]


class Layer(NamedTuple):
    """Pooling or resizing, the shape of a (batch, height, width) to try it on, and its kernels."""

    arguments: dict
    shape: tuple
    kernels: str
    dtype: str = "float32"

    def array(self, kind, shape=None):
        data = sample(shape or self.shape, self.dtype, kind)
        return to_axes(data, self.arguments.get("axes", (-2, -1)))

    def nodes(self):
        """Those of the value and its derivatives, for the static shape."""
        x = variable_like(self.array("normal"), static=True)
        out = (pool_2d if "ws" in self.arguments else resize)(x, **self.arguments)
        tangent = pushforward(out, x, x, use_op_pushforward=True)
        return [out.owner, pullback(out, x, out).owner, tangent.owner]

    def check(self, mode, widths, static=False):
        """Compare with brute force at some widths, on ties, NaN and flat patches."""
        is_max = "ws" in self.arguments and self.arguments.get("mode", "max") == "max"
        kinds = ["ties", "special"] if is_max else ["normal", "special", "flat", "vast"]
        arrays = [self.array(k, (*self.shape[:-1], w)) for w in widths for k in kinds]
        check = check_pool if "ws" in self.arguments else check_resize
        check(mode, arrays, static=static, **self.arguments)


def check_hard_case(mode, name, arrays=None, **options):
    """Awkward windows, dtypes and data give brute force's value, range and derivatives."""
    own_arrays, arguments = HARD_CASES[name]
    check = check_pool if name.startswith("pool") else check_resize
    check(mode, arrays or own_arrays, **arguments, **options)


@pytest.mark.parametrize("name", merged("RUNTIME_ERRORS"))
def test_runtime_errors(mode, name):
    """A shape that is only known at the call gets the same error as a static one."""
    check_runtime_errors(mode, *merged("RUNTIME_ERRORS")[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pool-max", "resize-linear"])
def test_runtime_errors_compiled(full_mode, name):
    """The errors come through the code that is compiled around the kernels."""
    check_runtime_errors(full_mode, *merged("RUNTIME_ERRORS")[name])


def test_mismatched_cotangent(mode):
    """The gradient Ops refuse a cotangent that is not of the output's shape."""
    x, g = pt.ftensor3("x"), pt.ftensor3("g")
    fn = pytensor.function([x, g], MaxPoolGrad(2)(x, g), mode=mode)
    for shape in [(2, 3, 2), (1, 2, 2)]:
        with pytest.raises(ValueError, match="Expected an array of length 2"):
            fn(np.zeros((2, 4, 4), "float32"), np.zeros(shape, "float32"))

    fn = pytensor.function([g], AveragePoolGrad(2, mode="average")(g, 4, 4), mode=mode)
    with pytest.raises(ValueError, match="Expected an array of length 2"):
        fn(np.zeros((2, 3, 2), "float32"))

    fn = pytensor.function([g], ResizeGrad()(g, *g.shape[1:] * 2**19), mode=mode)
    with pytest.raises(ValueError, match=r"1048576x1048576 pixels, more than 2\*\*36"):
        fn(np.zeros((1, 2, 2), "float32"))

    fn = pytensor.function([g], ResizeGrad(2)(g, 2, 2), mode=mode)
    with pytest.raises(ValueError, match="Expected an array of length 4"):
        fn(np.zeros((1, 4, 5), "float32"))


@pytest.mark.parametrize(
    "dtype", [pytest.param("float32", marks=pytest.mark.slow), "float64"]
)
def test_flat_images_stay_flat(mode, dtype):
    """A flat image keeps its ties, white stays 255, and the greatest float stays finite."""
    x, pixels = pt.matrix("x", dtype=dtype), pt.matrix("pixels", dtype="uint8")
    enlarged = resize(x, 1.5, "linear")
    white = resize(pixels, size=(50, 51), mode="linear").astype("uint8")
    outputs = [enlarged, pt.grad(pool_2d(enlarged, 2).sum(), x), white]
    fn = pytensor.function([x, pixels], outputs, mode=mode)
    for value in (0.7, 1, np.finfo(dtype).max, np.finfo(dtype).min):
        results = fn(np.full((8, 8), value, dtype), np.full((37, 41), 255, "uint8"))
        assert_close(results[0], np.full((12, 12), value, dtype), exact=True)
        # Every window is a four-way tie, and every pixel weighs 1.5**2 in all
        assert_close(results[1], np.full((8, 8), 1.5**2 / 4, dtype))
        assert_close(results[2], np.full((50, 51), 255, "uint8"), exact=True)


def test_ties_are_counted_in_enough_bits(mode):
    """A flat window of 2**15 - 1 pixels can be counted in int16, and these others cannot."""
    flat = [np.ones(size, "float32") for size in [(151, 217), (128, 256), (256, 257)]]
    check_pool(mode, flat, ws=None)


def test_means_of_integers_beside_the_limit_of_exact_sums(mode):
    """Below 2**53 a whole mean is exact. From there on it must still stay within range."""
    x = pt.lmatrix("x")
    fn = pytensor.function([x], pool_2d(x, None, mode="average"), mode=mode)
    last_exact = (2**53 - 1) // 49
    uneven = last_exact + np.arange(-24, 25).reshape(7, 7) * 3**19
    assert fn(uneven).item() == last_exact
    for value in range(last_exact + 1, 16 * last_exact, last_exact + 1):
        assert fn(np.full((7, 7), value)).item() == value


def test_sums_in_float64_whatever_floatX_is(mode):
    """In float32, each 1 would vanish beside 1e8."""
    x, data = pt.fmatrix("x"), np.array([[1e8, 1, -1e8, 1]], "float32")
    with pytensor.config.change_flags(floatX="float32"):
        outputs = [
            pool_2d(x, None, mode="sum"),
            pool_2d(x, None, mode="average"),
            resize(x, size=1, mode="conservative"),
        ]
        results = pytensor.function([x], outputs, mode=mode)(data)
    assert [result.item() for result in results] == [2, 0.5, 0.5]


def test_size_from_shape(full_mode):
    """Enlarge and shrink to another array's size with one function."""
    x, skip = pt.tensor3("x"), pt.tensor3("skip")
    out = resize(x, size=skip.shape[-2:], mode="linear")
    fn = pytensor.function([x, skip], [out, pullback(out, x, skip)], mode=full_mode)
    data = sample((1, 13, 13), x.dtype, "positive")
    for size in [(25, 25), (7, 14)]:
        cotangent = sample((1, *size), x.dtype, "positive")
        rows, cols = matrices((13, 13), size=size, mode="linear")
        value, grad = map(np.asarray, fn(data, cotangent))
        assert_weighed(value, data, rows, cols)
        assert_transposed(grad, cotangent, rows, cols)


def check_size_as_input(mode):
    """Resize to a height that is given at the call."""
    x, height = pt.matrix("x"), pt.iscalar("height")
    out = resize(x, size=(height, 3))
    fn = pytensor.function([x, height], [out, pt.grad(out.sum(), x)], mode=mode)
    data = np.ones((2, 3), x.dtype)
    for repeats in (1, 3):
        value, grad = fn(data, 2 * repeats)
        assert_close(value, data.repeat(repeats, axis=0))
        assert_close(grad, data * repeats)
    with pytest.raises(ValueError, match="size has a spatial length of -1"):
        fn(data, -1)


def check_float16_gradient(mode, resize_mode):
    """Sum 16384 ones into one pixel. Counting in float16 would stop at 2048."""
    x, g = pt.matrix("x", dtype="float16"), pt.matrix("g", dtype="float16")
    grad = pullback(resize(x, 128.0, resize_mode), x, g)
    fn = pytensor.function([x, g], grad, mode=mode)
    result = fn(np.ones((1, 1), "float16"), np.ones((128, 128), "float16"))
    assert_close(result, np.full((1, 1), 128**2, "float16"), exact=True)


__all__ = [name for name in dir() if name.startswith("test_")]
