"""Seeded property tests. A back end inherits them by joining `BACKENDS`."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import pytensor
from pytensor.gradient import pullback
from pytensor.tensor.pool import pool_2d
from pytensor.tensor.resize import resize
from tests.fork.utils import BACKENDS
from tests.tensor.pool_contract import check_pool, reference
from tests.tensor.resize_contract import METHODS, check_resize
from tests.tensor.spatial_utils import (
    DTYPES,
    LAYOUTS,
    reversed_rows,
    sample,
    variable_like,
)


pytestmark = pytest.mark.parametrize("backend", BACKENDS)

# Every example is a compilation, so the slow compilers get few, each on several arrays
EXAMPLES = {"FAST_COMPILE": 120, "JAX": 20, "NUMBA": 6, "PYTORCH": 12}


def holds(backend, strategy, check):
    seeded = settings(
        max_examples=EXAMPLES[backend],
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
    )
    seeded(given(strategy)(lambda case: check(*case)))()


def pairs(values):
    return st.tuples(values, values)


@st.composite
def images(draw, backend, smallest, dtypes):
    """Arrays of one dtype, rank and layout, and of different shapes and contents."""
    dtype, rank = draw(st.sampled_from(dtypes)), draw(st.integers(0, 2))
    # PyTorch's linker takes no negative stride
    layouts = [f for f in LAYOUTS if (backend, f) != ("PYTORCH", reversed_rows)]
    layout = draw(st.sampled_from([np.copy, *layouts]))
    arrays = []
    for kind in ("ties", "special", "normal"):
        batch = [draw(st.integers(1, 3)) for _ in range(rank)]
        size = [max(n, 1) + draw(st.integers(0, 9)) for n in smallest]
        kind = kind if np.dtype(dtype).kind == "f" else "special"
        arrays.append(layout(sample((*batch, *size), dtype, kind)))
    return arrays


@st.composite
def poolings(draw, backend, dtypes):
    kwargs = dict(
        ws=draw(pairs(st.integers(1, 7) | st.integers(15, 19))),
        stride=draw(pairs(st.integers(1, 4) | st.integers(1, 20))),
        padding=draw(pairs(st.integers(0, 3) | st.integers(0, 12))),
        ceil_mode=draw(st.booleans()),
    )
    smallest = [k - 2 * p for k, p in zip(kwargs["ws"], kwargs["padding"])]
    return draw(images(backend, smallest, dtypes)), kwargs


@st.composite
def resizings(draw, backend, dtypes):
    kwargs = dict(draw(st.sampled_from(list(METHODS.values()))))
    if draw(st.booleans()):
        kwargs["size"], smallest = draw(pairs(st.integers(1, 20))), (1, 1)
    else:
        terms = st.integers(1, 4) | st.integers(3, 11)
        kwargs["scale_factor"] = draw(pairs(st.builds(Fraction, terms, terms)))
        smallest = [-(-1 // s) for s in kwargs["scale_factor"]]
    return draw(images(backend, smallest, dtypes)), kwargs


def dtypes(backend):
    # Numba has no float16. Floats come up more often since only they have gradients.
    return [
        *["float32", "float64"] * 4,
        *DTYPES,
        *["float16"] * 2 * (backend != "NUMBA"),
    ]


def with_gradient(backend, layer, data):
    x = variable_like(data)
    out = layer(x)
    g = out.type()
    return pytensor.function([x, g], [out, pullback(out, x, g)], mode=backend)


def test_pool_matches_reference(backend):
    def check(arrays, kwargs):
        check_pool(backend, arrays, **kwargs)

    holds(backend, poolings(backend, dtypes(backend)), check)


def test_resize_matches_reference(backend):
    def check(arrays, kwargs):
        check_resize(backend, arrays, **kwargs)

    holds(backend, resizings(backend, dtypes(backend)), check)


def test_pool_gradient_keeps_the_cotangents_of_real_windows(backend):
    def check(arrays, kwargs):
        fn = with_gradient(backend, lambda x: pool_2d(x, **kwargs), arrays[0])
        for x in arrays:
            real = reference(np.ones(x.shape, bool), **kwargs)[0]
            g = sample(real.shape, "float64", "positive")
            total = np.asarray(fn(x, g)[1]).sum((-2, -1))
            np.testing.assert_allclose(total, (g * real).sum((-2, -1)), rtol=1e-12)

    holds(backend, poolings(backend, ["float64"]), check)


def test_resize_gradient_is_the_transpose(backend):
    def check(arrays, kwargs):
        fn = with_gradient(backend, lambda x: resize(x, **kwargs), arrays[0])
        for x in arrays[::2]:  # The finite ones
            g = sample(resize(x, **kwargs).type.shape, "float64", "positive")
            out, grad = fn(x, g)
            assert np.vdot(out, g) == pytest.approx(
                np.vdot(x, grad), rel=1e-12, abs=1e-10
            )

    holds(backend, resizings(backend, ["float64"]), check)
