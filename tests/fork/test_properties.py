"""Seeded property tests. A back end inherits them by joining `COMPILERS`."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.fork.utils import SLOW_IF_COMPILED, quick_mode, run_python
from tests.tensor.spatial.arrays import DTYPES, LAYOUTS, reversed_rows
from tests.tensor.spatial.conv import FIRST, LAST, check_nans_stay_apart
from tests.tensor.spatial.conv import geometry as conv_geometry
from tests.tensor.spatial.pool import check_pool, windows
from tests.tensor.spatial.pool_cases import REDUCTIONS
from tests.tensor.spatial.resize import check_resize
from tests.tensor.spatial.resize_cases import METHODS
from tests.tensor.spatial.utils import (
    CHANNELS_LAST,
    sample,
    to_axes,
)


on_each_backend = pytest.mark.parametrize("backend", SLOW_IF_COMPILED)

# Every example is a compilation, so the slow compilers get few, each on several arrays
EXAMPLES = {"FAST_COMPILE": 120, "JAX": 12, "NUMBA": 10, "PYTORCH": 24, "MLX": 24}
MEANS = ["average", "padded-average"]


def holds(backend, strategy, check, examples):
    seeded = settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
    )
    with quick_mode(backend) as mode:
        seeded(given(strategy)(lambda case: check(mode, *case)))()


def pairs(values):
    return st.tuples(values, values)


def dtypes(backend):
    # Numba has no float16. Floats come up more often since only they have gradients.
    float16 = ["float16"] * 2 * (backend != "NUMBA")
    return [*["float32", "float64"] * 8, *DTYPES, *float16]


@st.composite
def images(draw, backend, smallest, dtypes, kinds):
    """Arrays of one dtype, rank and layout, and which two of their axes are spatial."""
    dtype, ndim = draw(st.sampled_from(dtypes)), draw(st.sampled_from([3, 4, 2]))
    usual = [(-2, -1), CHANNELS_LAST][: ndim - 1]
    any_two = st.permutations(range(ndim)).map(lambda order: tuple(order[:2]))
    axes = draw(st.sampled_from(usual) | any_two)
    # The linkers of PyTorch and MLX refuse some arrays with a negative stride
    refused = reversed_rows if backend in ("PYTORCH", "MLX") else None
    layouts = [f for f in LAYOUTS if f is not refused]
    layout = draw(st.sampled_from([np.copy, *layouts]))
    arrays = []
    for kind in kinds if np.dtype(dtype).kind == "f" else ["special"] * 3:
        batch = [draw(st.sampled_from([2, 1, 3, 9])) for _ in range(ndim - 2)]
        size = [max(n, 1) + draw(st.integers(0, 9)) for n in smallest]
        arrays.append(layout(to_axes(sample((*batch, *size), dtype, kind), axes)))
    return arrays, axes


@st.composite
def poolings(draw, backend, dtypes, reductions, kinds):
    amount = st.integers(0, 3) | st.integers(0, 12)
    geometry = dict(
        ws=draw(pairs(st.integers(2, 5) | st.integers(1, 19) | st.none())),
        stride=draw(pairs(st.integers(1, 4) | st.integers(1, 20)) | st.none()),
        padding=draw(
            pairs(pairs(amount)) | pairs(amount) | st.sampled_from(["same", "valid"])
        ),
        ceil_mode=draw(st.booleans()),
    )
    placed = [windows((n, n), **geometry) for n in range(1, 20)]
    smallest = [1 + sum(not both[axis] for both in placed) for axis in (0, 1)]
    arrays, axes = draw(images(backend, smallest, dtypes, kinds))
    return (
        arrays,
        geometry,
        dict(REDUCTIONS[draw(st.sampled_from(reductions))], axes=axes),
    )


@st.composite
def resizings(draw, backend, dtypes, methods, kinds):
    arguments = dict(METHODS[draw(st.sampled_from(methods))])
    if draw(st.booleans()):
        arguments["size"], smallest = draw(pairs(st.integers(1, 20))), (1, 1)
    else:
        terms = st.integers(1, 4) | st.integers(3, 11)
        arguments["scale_factor"] = draw(pairs(st.builds(Fraction, terms, terms)))
        smallest = [-(-1 // scale) for scale in arguments["scale_factor"]]
    arrays, axes = draw(images(backend, smallest, dtypes, kinds))
    return arrays, dict(arguments, axes=axes)


def assert_transposes(runs):
    """The gradient is the transpose if ``<layer(x), g>`` equals ``<x, gradient(g)>``."""
    for run in runs:
        x, cotangent, out, grad = (array.astype("float64") for array in run)
        if np.abs(x).max() < 100:  # Neither NaN nor near overflow
            scale = np.vdot(np.abs(x), grad)
            error = np.vdot(out, cotangent) - np.vdot(x, grad)
            assert abs(error) <= 100 * np.finfo(run[0].dtype).eps * scale


@on_each_backend
def test_max_pool(backend):
    """Max pooling is brute force's, and hands on all the cotangent of its real windows."""

    def check(mode, arrays, geometry, options):
        for x, cotangent, _, grad in check_pool(mode, arrays, **geometry, **options):
            rows, cols = (
                [len(pixels) > 0 for pixels, _ in axis]
                for axis in windows(x.shape[-2:], **geometry)
            )
            np.testing.assert_allclose(
                grad.sum((-2, -1), "float64"),
                cotangent.sum((-2, -1), "float64", where=np.outer(rows, cols)),
                rtol=100 * np.finfo(x.dtype).eps,
            )

    kinds = ["ties", "special", "normal"]
    holds(
        backend,
        poolings(backend, dtypes(backend), ["max"], kinds),
        check,
        EXAMPLES[backend],
    )


def check_averages(backend, dtypes, reductions, kinds, examples):
    def check(mode, arrays, geometry, options):
        assert_transposes(check_pool(mode, arrays, **geometry, **options))

    holds(backend, poolings(backend, dtypes, reductions, kinds), check, examples)


def check_resizings(backend, dtypes, methods, kinds, examples):
    def check(mode, arrays, arguments):
        assert_transposes(check_resize(mode, arrays, **arguments))

    holds(backend, resizings(backend, dtypes, methods, kinds), check, examples)


@on_each_backend
def test_average_pool(backend):
    """A mean or a sum is brute force's, and its gradient is its transpose."""
    kinds = ["normal", "special", "flat"]
    check_averages(backend, dtypes(backend), [*MEANS, "sum"], kinds, EXAMPLES[backend])


@on_each_backend
def test_resize(backend):
    """Resizing is brute force's, and its gradient is its transpose."""
    kinds = ["ties", "special", "normal"]
    check_resizings(backend, dtypes(backend), list(METHODS), kinds, EXAMPLES[backend])


@st.composite
def convolutions(draw):
    """Most have groups of one channel or of one output."""
    size, taps = draw(pairs(st.integers(1, 9))), draw(pairs(st.integers(1, 6)))
    arguments = dict(
        stride=draw(pairs(st.integers(1, 3))),
        padding=draw(pairs(pairs(st.integers(0, 2)))),
        dilation=draw(pairs(st.sampled_from([1, 1, 2]))),
    )
    if not all(next(conv_geometry(size, taps, **arguments))):
        arguments["padding"] = "same"
    batch, groups = draw(st.integers(1, 2)), draw(st.sampled_from([2, 1, 3, 17]))
    taken, made = draw(pairs(st.sampled_from([1, 1, 2, 9])))
    shapes = (batch, groups * taken, *size), (groups * made, taken, *taps)
    dtype = draw(st.sampled_from(["float64", "float64", "float32"]))
    return draw(st.sampled_from([FIRST, LAST])), shapes, dtype, arguments


@pytest.mark.slow
@on_each_backend
def test_convolution_confines_nan(backend):
    """A pixel reaches the outputs that read it, and a cotangent no other group or image."""

    def check(mode, axes, shapes, dtype, arguments):
        check_nans_stay_apart(mode, axes, *shapes, dtype, **arguments)

    holds(backend, convolutions(), check, 2 * EXAMPLES[backend])


def check_range(backend, dtypes):
    # Flat patches leave no room for rounding, and vast ones none for overflow
    kinds, examples = ["flat", "vast"], EXAMPLES[backend] // 2
    check_resizings(
        backend,
        dtypes,
        ["linear", "antialias", "area", "conservative"],
        kinds,
        examples,
    )
    check_averages(backend, dtypes, MEANS, kinds, examples)


@on_each_backend
def test_range(backend):
    """No linear output lies outside the range of the pixels that it weighs."""
    check_range(backend, ["float64", "float32"])


@pytest.mark.slow
@pytest.mark.parametrize("backend, module", [("JAX", "jax"), ("PYTORCH", "torch")])
def test_range_under_float32(backend, module):
    """The range holds under ``floatX=float32``, where JAX and PyTorch have no float64."""
    pytest.importorskip(module)
    code = """
    import sys
    from tests.fork.test_properties import check_range
    from tests.fork.utils import quick_mode
    from tests.tensor.spatial.suite import test_flat_images_stay_flat

    with quick_mode(sys.argv[1]) as mode:
        test_flat_images_stay_flat(mode, "float32")
    check_range(sys.argv[1], ["float32"])
    """
    run_python(code, backend, flags="floatX=float32")
