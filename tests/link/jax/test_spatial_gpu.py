"""The kernels that pool and resize on a GPU, which any device can run, and CUDA's programs."""

import re
from fractions import Fraction
from functools import partial

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback
from tests.tensor.spatial.arrays import DTYPES
from tests.tensor.spatial.pool import check_pool
from tests.tensor.spatial.suite import (
    HARD_CASES,
    Layer,
    check_hard_case,
    largest_arrays,
)
from tests.tensor.spatial.utils import assert_close, sample


jax = pytest.importorskip("jax")
from pytensor.link.jax.dispatch.spatial import tables, tuned
from pytensor.link.jax.dispatch.spatial.platform import Platform
from tests.link.jax.platforms import as_gpu, operations, program_for
from tests.link.jax.spatial_checks import (
    LAYERS_AND_SHAPES,
    check_autodiff,
    check_shard_map,
    check_symbolic_batch,
    image_and_cotangent,
    value_and_gradient,
)
from tests.link.jax.test_spatial_tuned import (
    IMAGE,
    LAST,
    PLAIN,
    average,
    chosen_kernels,
    linear,
    reached_kernels,
)
from tests.link.jax.test_spatial_tuned import LAYERS as CPU_LAYERS


AT_ONCE = "small maximum, gathered at once, plain pushforward"
BY_AXES = "small maximum, gathered by axes, plain pushforward"
WIDENED = "widened maximum, widened pullback, plain pushforward"

# Each kernel that a CPU lacks, and either side of each threshold between two of them
LAYERS = {
    "in 9 windows": Layer(dict(ws=3, stride=1, padding=1), IMAGE, AT_ONCE),
    "in 10 windows": Layer(
        dict(ws=(2, 5), stride=1, padding=1, **LAST), IMAGE, BY_AXES
    ),
    "49 pixels": Layer(dict(ws=7, stride=(7, 9), padding=2, **LAST), IMAGE, AT_ONCE),
    "50 pixels": Layer(
        dict(ws=(5, 10), stride=5, padding=2), IMAGE, BY_AXES, "float64"
    ),
    "16 taps": Layer(dict(ws=(2, 16), stride=(1, 3), padding=(1, 8)), IMAGE, BY_AXES),
    "17 taps": Layer(dict(ws=(2, 17), stride=(1, 3), padding=(1, 8)), IMAGE, WIDENED),
    "an empty window": Layer(dict(ws=2, stride=1, padding=2), IMAGE, PLAIN),
    "mean of 16": Layer(average(16, 4, **LAST), IMAGE, "gathers, slices"),
    "mean of 17": Layer(average(17, 4, **LAST), IMAGE, "gathers, reduction", "float64"),
    "unequal weights": Layer(
        linear(Fraction(1, 9), antialias=True), IMAGE, "gathers, reduction"
    ),
    "period 4": Layer(linear(Fraction(4, 7), **LAST), IMAGE, "gathers, slices"),
    "period 5": Layer(linear(Fraction(5, 7), **LAST), IMAGE, "gathers"),
    "growing": Layer(linear(2), IMAGE, "gathers, slices", "float64"),
    # For these, the fixture makes a row of 32 pixels count as long
    "long at once": Layer(dict(ws=3, stride=2, padding=1), IMAGE, AT_ONCE),
    "long by axes": Layer(dict(ws=4, stride=1, padding=1), IMAGE, BY_AXES),
    "long mean": Layer(average((1, 17), 4), (1, 2, 65), "gathers, loop, slices"),
}


@pytest.fixture
def mode():
    with as_gpu():
        yield "JAX"


@pytest.fixture
def layer(request, monkeypatch):
    if request.param.startswith("long"):
        monkeypatch.setattr(tables, "LONG_TABLE", 8)
    return LAYERS[request.param]


@pytest.mark.parametrize("layer", LAYERS, indirect=True)
def test_choice_of_kernels(layer):
    """Each layer reaches the kernels that it is there for."""
    assert chosen_kernels(Platform.GPU, layer) == set(layer.kernels.split(", "))


def test_every_kernel_is_reached():
    """A new kernel needs a layer above, or among the CPU's."""
    assert reached_kernels(LAYERS) | reached_kernels(CPU_LAYERS) == tuned.KERNEL_NAMES


@pytest.mark.parametrize("layer", LAYERS, indirect=True)
def test_kernels(mode, layer):
    """Each is right on ties, NaN and flat patches."""
    layer.check(mode, [layer.shape[-1] + 1])


QUICK_CASES = [
    "pool-uneven-padding",
    "pool-gaps",
    "pool-float16-counts-ties-exactly",
    "pool-average-vast-window",
    "pool-padded-average-long",
    "pool-average-whole-plane-bool",
    "resize-antialias-many-taps",
]


@pytest.mark.parametrize(
    "name",
    [
        name if name in QUICK_CASES else pytest.param(name, marks=pytest.mark.slow)
        for name in dict.fromkeys([*QUICK_CASES, *HARD_CASES])
    ],
)
def test_hard_cases(mode, name):
    """Awkward windows, dtypes and data give brute force's value, range and derivatives."""
    check_hard_case(mode, name, largest_arrays(name))


@pytest.mark.parametrize("dtype", ["float16", *DTYPES])
@pytest.mark.slow
def test_long_window_of_every_dtype(mode, dtype):
    """Widening keeps the order, the extremes and the ties."""
    arrays = [sample((2, 3, 40), dtype, kind) for kind in ("ties", "special")]
    check_pool(mode, arrays, ws=(2, 17), stride=(1, 9), padding=(0, 3))


def test_long_mean_of_empty_windows(mode):
    """They give zero, and a NaN beside them stays out."""
    arrays = [sample((2, 3, 20), "float64", kind) for kind in ("flat", "special")]
    check_pool(mode, arrays, "average", ws=(1, 18), stride=(1, 9), padding=(0, 30))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "float16"])
def test_long_window_has_no_narrow_keys(dtype):
    """On an H100, XLA lost the gradient of whole windows of float16."""
    x, g = pt.matrix(dtype=dtype), pt.fmatrix()
    out = pt.pool_2d(x, 20)
    outputs = [out, out.owner.op.related(pt.pool.MaxPoolGrad)(x, g)]
    fn = pytensor.function([x, g], outputs, mode="JAX").vm.jit_fn
    text = program_for("cuda", fn, np.ones((40, 40), dtype), np.ones((2, 2), "float32"))
    merged = re.findall(r"stablehlo\.maximum .* tensor<(.*)x(\w+)>", text)
    # Only the count of each window's ties, which is no key, is narrower
    assert {dtype for shape, dtype in merged if shape != "2x2"} == {"i32"}


def test_long_window_of_computed_float16(mode):
    """With the value and the gradient in one function, every window hands its cotangent on."""
    x = pt.tensor4(dtype="float16")
    inner = pt.tanh(np.float16(0.7) * x + np.float16(0.1)) * x
    inner /= pt.sqrt((x**2).mean(1, keepdims=True)).astype(x.dtype)
    out = pt.pool_2d(inner, 20)
    fn = pytensor.function([x], [out, pullback(out, inner, pt.ones_like(out))], mode)
    _, gradient = fn(sample((16, 24, 40, 40), "float16"))
    totals = np.asarray(gradient, "float64").reshape(-1, 2, 20, 2, 20).sum((2, 4))
    np.testing.assert_allclose(totals, 1, rtol=1e-3)


TRANSFORMED = ["max-strided", "max-sliding-5", "max-disjoint-20", "average-20"]


@pytest.mark.parametrize("name", TRANSFORMED)
@pytest.mark.slow
def test_jax_transforms(mode, name):
    """JAX's derivatives are ours to second order, and it can shard the kernels."""
    check_autodiff(*LAYERS_AND_SHAPES[name])
    check_shard_map(*LAYERS_AND_SHAPES[name])


@pytest.mark.parametrize("name", TRANSFORMED)
@pytest.mark.slow
def test_vmap(mode, name):
    """Here over cotangents, which share one image."""
    layer, shape = LAYERS_AND_SHAPES[name]
    x, g = image_and_cotangent(layer, shape)
    fn = jax.vmap(value_and_gradient(layer).vm.jit_fn, (None, 0))
    _, gradients = jax.jit(fn)(x, np.stack([g, 2 * g]))
    _, expected = value_and_gradient(layer, "FAST_COMPILE")(x, g)
    assert_close(gradients, np.stack([expected, 2 * expected]))


@pytest.mark.slow
@pytest.mark.parametrize("name", TRANSFORMED)
def test_export_with_a_symbolic_batch(mode, name):
    """Only the spatial lengths need be known to `jax.export`."""
    check_symbolic_batch(*LAYERS_AND_SHAPES[name])


@pytest.mark.parametrize("name", TRANSFORMED)
def test_cuda_and_rocm_get_these_kernels(name):
    """They get what is tested above, which has no loop, and a TPU and a CPU do not."""
    layer, shape = LAYERS_AND_SHAPES[name]
    if name == "max-disjoint-20":  # Only a narrow dtype makes a difference
        layer = lambda x, layer=layer: layer(x.astype("float16")).astype("float32")  # noqa: E731
    arrays = image_and_cotangent(layer, shape)

    def lowered_for(platform):
        fn = value_and_gradient(layer).vm.jit_fn
        return operations(program_for(platform, fn, *arrays))

    with as_gpu():
        tested = lowered_for("cpu")
    assert lowered_for("cuda") == lowered_for("rocm") == tested
    assert tested not in (lowered_for("tpu"), lowered_for("cpu"))
    assert not tested.keys() & {"while", "case", "scatter"}


def test_rows_go_first_when_enlarging():
    """A CPU would take the columns first, and store them."""
    layer = partial(pt.resize_2d, scale_factor=8, mode="linear")
    x = pt.ftensor4()
    fn = pytensor.function([x], layer(x), mode="JAX").vm.jit_fn
    text = program_for("cuda", fn, np.ones((1, 1, 5, 7), "float32"))
    assert "<1x1x40x7x" in text and "<1x1x5x56x" not in text
