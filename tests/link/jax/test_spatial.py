from fractions import Fraction

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback
from pytensor.tensor.resize import resize
from tests.tensor.spatial.resize import check_resize
from tests.tensor.spatial.suite import *  # noqa: F403
from tests.tensor.spatial.suite import (
    COMPILED_CASES,
    check_float16_gradient,
    check_hard_case,
    largest_arrays,
)
from tests.tensor.spatial.utils import sample


jax = pytest.importorskip("jax")
import pytensor.link.jax.dispatch  # Sets JAX's precision, before a test changes floatX
from tests.link.jax.spatial_checks import (
    LAYERS_AND_SHAPES,
    check_autodiff,
    check_computed_input,
    check_shard_map,
    check_symbolic_batch,
)


@pytest.fixture
def mode():
    return "JAX"


@pytest.fixture
def full_mode():
    return "JAX"


@pytest.mark.parametrize(
    "name",
    [*COMPILED_CASES, "pool-float16-counts-ties-exactly", "resize-linear-float16"],
)
def test_hard_cases(mode, name):
    """Awkward windows, dtypes and data give brute force's value, range and derivatives."""
    check_hard_case(mode, name, largest_arrays(name))  # Each shape is a compilation


@pytest.mark.parametrize(
    "name", ["pool-ceil", "pool-long", "pool-average-long", "resize-linear-odd-size"]
)
def test_small_and_empty_images(mode, name):
    """A window may be larger than the image, and a batch empty."""
    check_hard_case(mode, name)


@pytest.mark.parametrize("method", ["nearest", "linear"])
def test_float16_gradient_accumulates_wider(mode, method):
    """A pixel's gradient counts more outputs than float16 can."""
    check_float16_gradient(mode, method)


@pytest.mark.parametrize(
    "scale, antialias", [("1/4", True), ("2/3", False), ("4/3", True)]
)
def test_taps_that_repeat(scale, antialias):
    """A simple fraction is right on a whole number of its periods, and one pixel more."""
    arrays = [sample((2, 5, width), "float64", "special") for width in (24, 25)]
    scale = (1, Fraction(scale))
    check_resize("JAX", arrays, scale_factor=scale, mode="linear", antialias=antialias)


def test_size_from_data_is_refused():
    """A size that depends on an array's values gets a message that says what JAX needs."""
    x = pt.matrix("x")
    fn = pytensor.function([x], resize(x, size=x.argmax() + 1), mode="JAX")
    with pytest.raises(NotImplementedError, match="JAX needs size"):
        fn(np.ones((2, 2), x.dtype))


@pytest.mark.parametrize("transposed", [False, True])
def test_equal_weights_do_not_overflow(transposed):
    """XLA must not add two huge pixels before it halves them."""
    x = pt.dmatrix("x")
    data = np.tile([1, 0.5], (2, 2)) * np.finfo("float64").max
    out = resize(x.T if transposed else x, 0.5, "linear").eval({x: data}, mode="JAX")
    np.testing.assert_allclose(out, 0.75 * np.finfo("float64").max, rtol=1e-15)


@pytest.mark.parametrize("name", LAYERS_AND_SHAPES)
def test_jax_autodiff_follows_our_rule(name):
    """`jax.grad` and `jax.jvp` split ties and transpose as we do, to second order."""
    check_autodiff(*LAYERS_AND_SHAPES[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS_AND_SHAPES)
def test_export_with_a_symbolic_batch(name):
    """Only the spatial lengths need be known to `jax.export`."""
    check_symbolic_batch(*LAYERS_AND_SHAPES[name])


@pytest.mark.parametrize(
    "name", ["max-strided", "max-sliding-5", "max-sliding-31", "max-channels-last"]
)
def test_computed_input_loses_no_gradient(name):
    """Copies of an input that XLA rounds differently must not miss their own maximum."""
    check_computed_input(*LAYERS_AND_SHAPES[name])


@pytest.mark.parametrize("name", LAYERS_AND_SHAPES)
def test_no_implicit_promotion(name):
    """Users may tell JAX to refuse operands of different ranks or dtypes."""
    layer, shape = LAYERS_AND_SHAPES[name]
    x = pt.dtensor4()
    out = layer(x)
    fn = pytensor.function([x], [out, pullback(out, x, out)], mode="JAX").vm.jit_fn
    gradient = jax.jit(jax.grad(lambda x: sum(out.sum() for out in fn(x))))
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert gradient.lower(np.ones(shape)).out_info.shape == shape


@pytest.mark.parametrize("name", LAYERS_AND_SHAPES)
def test_shard_map(name):
    """Within `jax.shard_map`, a loop or a branch must keep track of what varies by device."""
    check_shard_map(*LAYERS_AND_SHAPES[name])
