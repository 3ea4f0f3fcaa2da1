"""Which tuned kernel JAX runs on a CPU, each of them against brute force, and the plain ones."""

import tracemalloc
from fractions import Fraction
from functools import partial

import pytest

import pytensor
import pytensor.tensor as pt
from tests.tensor.spatial.suite import (
    Layer,
    check_hard_case,
    largest_arrays,
)
from tests.tensor.spatial.utils import CHANNELS_LAST


jax = pytest.importorskip("jax")
from pytensor.link.jax.dispatch.spatial import tables, tuned, tuned_kernel
from pytensor.link.jax.dispatch.spatial.platform import Platform
from tests.link.jax.platforms import on_cpu, program_for
from tests.link.jax.spatial_checks import (
    LAYERS_AND_SHAPES,
    check_autodiff,
    check_computed_input,
    check_shard_map,
    image_and_cotangent,
    value_and_gradient,
)


IMAGE, LAST = (2, 20, 32), dict(axes=CHANNELS_LAST)
SMALL_BY_MASKS = "small maximum, pullback by masks, plain pushforward"
SMALL_BY_AXES = "small maximum, pullback by axes, plain pushforward"
SMALL_THEN_LARGE = "small maximum, large pullback, plain pushforward"
LARGE = "large maximum, large pullback, plain pushforward"
PLAIN = "plain maximum, plain pullback, plain pushforward"
AWKWARD = Fraction(415716888680356, 1385722962267853)  # 0.1 + 0.2


def average(ws, stride, **arguments):
    return dict(ws=ws, stride=stride, padding=1, mode="average", **arguments)


def linear(scale, **arguments):
    return dict(scale_factor=scale, mode="linear", **arguments)


# Each kernel, and either side of each threshold between two of them
LAYERS = {
    "halving": Layer(dict(ws=3, stride=2, padding=1), IMAGE, SMALL_BY_MASKS),
    "halving, last": Layer(dict(ws=2, **LAST), (17, 6, 32), SMALL_BY_MASKS, "float64"),
    "32 pixels": Layer(
        dict(ws=(4, 8), stride=(3, 5), padding=1), IMAGE, SMALL_BY_MASKS
    ),
    "33 pixels": Layer(dict(ws=(3, 11), stride=(2, 5)), IMAGE, SMALL_THEN_LARGE),
    "16 taps": Layer(dict(ws=(2, 16), stride=1, padding=(1, 8)), IMAGE, SMALL_BY_AXES),
    "17 taps": Layer(dict(ws=(2, 17), stride=1, padding=(1, 8)), IMAGE, LARGE),
    "no empty window": Layer(
        dict(ws=2, stride=1, padding=1, **LAST), IMAGE, SMALL_BY_AXES
    ),
    "an empty window": Layer(dict(ws=2, stride=1, padding=2), IMAGE, PLAIN),
    "overlap 7": Layer(average(7, 1), IMAGE, "gathers, slices", "float64"),
    "overlap 8": Layer(
        average(8, 1, count_include_pad=True), IMAGE, "sliding", "float64"
    ),
    "mean of 16": Layer(average(16, 4, **LAST), IMAGE, "gathers"),
    "mean of 17": Layer(average(17, 4, **LAST), IMAGE, "gathers, loop"),
    "period 4": Layer(linear((1, Fraction(4, 3))), IMAGE, "gathers, slices"),
    "period 5": Layer(linear((5, Fraction(5, 6))), IMAGE, "gathers", "float64"),
    "whole scale": Layer(dict(scale_factor=(3, 2)), IMAGE, "repeat, gathers, slices"),
    "other scale": Layer(dict(scale_factor=Fraction(5, 7)), IMAGE, "take, gathers"),
    # For these, the fixture makes a row of 32 pixels count as long
    "long nearest": Layer(
        dict(scale_factor=(1, 9 * AWKWARD)),
        IMAGE,
        "repeat, long take, long gathers, slices",
    ),
    "long linear": Layer(
        linear((1, 9 * AWKWARD)), IMAGE, "long gathers, slices", "float64"
    ),
    "long enlarging": Layer(
        dict(size=(2, 641), mode="conservative"),
        (1, 2, 32),
        "gathers, long gathers, long scatters",
    ),
    "long shrinking": Layer(
        dict(size=(2, 3), mode="linear", antialias=True),
        (1, 2, 65),
        "gathers, long gathers, long scatters",
        "float64",
    ),
    "long area": Layer(
        dict(size=(2, 19), mode="area"), (1, 2, 65), "gathers, long gathers", "float64"
    ),
    "long sliding": Layer(
        average((1, 9), 1, count_include_pad=True),
        (1, 2, 65),
        "gathers, sliding",
        "float64",
    ),
}


@pytest.fixture
def layer(request, monkeypatch):
    if request.param.startswith("long"):
        monkeypatch.setattr(tables, "LONG_TABLE", 8)
    return LAYERS[request.param]


def chosen_kernels(platform, layer):
    chosen = set()
    for node in layer.nodes():
        lengths = [
            n.eval(mode="FAST_COMPILE") for n in node.inputs[node.op.static_inputs]
        ]
        windows = node.op.windows(node.inputs[0].type.shape, *lengths)
        chosen |= tuned.kernel_names(platform, node, windows)
    return chosen


def reached_kernels(layers):
    return {name for layer in layers.values() for name in layer.kernels.split(", ")}


@pytest.mark.parametrize("layer", LAYERS, indirect=True)
def test_choice_of_kernels(layer):
    """Each layer reaches the kernels that it is there for, on a TPU too."""
    for platform in Platform.ONE_CPU, Platform.OTHER:
        assert chosen_kernels(platform, layer) == set(layer.kernels.split(", "))


@pytest.mark.parametrize("layer", LAYERS, indirect=True)
@on_cpu()
def test_kernels(layer):
    """Each is right on rows of whole vectors, and with one pixel more."""
    width = layer.shape[-1]
    layer.check("JAX", [width, width + 1])


@pytest.mark.parametrize(
    "shape, arguments",
    [
        ((8, 8), dict(size=(10**9, 8), mode="linear")),
        ((8, 8), dict(size=(8, 10**9 + 1), mode="conservative")),
        ((8, 8), dict(size=(10**9 + 1, 8))),
        ((1, 10**8), dict(size=(1, 7), mode="linear", antialias=True)),
        ((1, 10**8), dict(scale_factor=(1, 0.1 + 0.2), mode="area")),
    ],
)
def test_host_builds_no_long_table(shape, arguments):
    """Lowering the value and the gradient takes megabytes, for arrays of gigabytes."""
    layer = partial(pt.resize_2d, **arguments)
    shapes = (1, 1, *shape), layer(pt.tensor(shape=(1, 1, *shape))).type.shape
    fn = value_and_gradient(layer).vm.jit_fn
    tracemalloc.start()
    fn.lower(*(jax.ShapeDtypeStruct(each, "float32") for each in shapes))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 50e6


@pytest.fixture
def plain():
    with pytensor.config.change_flags(spatial__tuned=False):
        yield "JAX"


def test_one_switch_turns_tuning_off():
    """Then each dispatch keeps its plain kernel."""
    nodes = [*LAYERS["halving"].nodes(), *LAYERS["period 4"].nodes()]
    assert all(tuned_kernel(node.op, node) for node in nodes)
    with pytensor.config.change_flags(spatial__tuned=False):
        assert not any(tuned_kernel(node.op, node) for node in nodes)


@pytest.mark.parametrize(
    "name",
    [
        "pool-uneven-padding",
        "pool-channels-last-long",
        "pool-large-whole-plane",
        "pool-float16-counts-ties-exactly",
        "pool-int8-long",
        "pool-average-wide-padding",
        "pool-padded-average-long",
        "pool-sum-wide-padding",
        "pool-average-of-int64",
        "pool-average-of-vast-integers",
        "resize-nearest-awkward",
        "resize-linear-same",
        "resize-cancellation",
        "resize-antialias-third",
        "resize-float64-linear-odd-size",
        "resize-float64-conservative",
        "resize-area-of-uint8",
    ],
)
def test_hard_cases_on_the_plain_path(plain, name):
    """The plain kernels have no special sizes, so one case of each weighting is enough."""
    check_hard_case(plain, name, largest_arrays(name))


@pytest.mark.parametrize(
    "name", ["max-strided", "average", "channels-last", "both-ways"]
)
def test_jax_transforms_on_the_plain_path(plain, name):
    """JAX's own derivatives of the plain kernels are ours too, and it can shard them."""
    check_autodiff(*LAYERS_AND_SHAPES[name])
    check_shard_map(*LAYERS_AND_SHAPES[name])


@pytest.mark.parametrize("ws, stride", [(1, 1), (2, 1), ((1, 2), None)])
def test_computed_input_on_the_plain_path(plain, ws, stride):
    """Its loops keep XLA from computing the input anew, even for a single tap."""
    check_computed_input(partial(pt.pool_2d, ws=ws, stride=stride), (1, 2, 64, 64))


@pytest.mark.parametrize("name", LAYERS_AND_SHAPES)
def test_jax_autodiff_makes_no_scatter(name):
    """JAX uses our transposes, to second order."""
    layer, shape = LAYERS_AND_SHAPES[name]
    fn, (x, g) = value_and_gradient(layer).vm.jit_fn, image_and_cotangent(layer, shape)

    def cost(x):
        return sum((out**2).sum() for out in fn(x, x.mean() * g))

    program = jax.jit(jax.grad(lambda x: jax.grad(cost)(x).sum())).lower(x)
    assert "scatter" not in program.as_text()


@pytest.mark.parametrize(
    "platform, marker", [("cpu", "case"), ("cuda", "optimization_barrier")]
)
def test_fusion_follows_the_platform(platform, marker):
    """XLA does not copy every input that it could, so look for what forbids it."""
    layer, shape = LAYERS_AND_SHAPES["max-strided"]
    fn, arrays = value_and_gradient(layer).vm.jit_fn, image_and_cotangent(layer, shape)
    assert f"stablehlo.{marker}" in program_for(platform, fn, *arrays)
