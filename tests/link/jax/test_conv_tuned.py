"""Which kernel convolves under JAX on a CPU, each against brute force, and their memory."""

import re
import tracemalloc
from collections import Counter
from functools import partial
from itertools import cycle
from math import prod

import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback
from pytensor.tensor.spatial.conv_geometry import IMAGE, KERNEL, OUTPUT, trim
from tests.tensor.spatial.conv import (
    CASES,
    FIRST,
    LAST,
    LAYOUTS,
    assert_close,
    check_non_finite_pixels,
    check_shapes,
    normal,
    static_nodes,
)


jax = pytest.importorskip("jax")
from pytensor.link.jax.dispatch.spatial.cpu.conv_choice import KERNEL_NAMES, kernel_name
from tests.link.jax.platforms import on_cpu, program_for
from tests.link.jax.test_conv import KINDS, example, jitted


SAME, SLOW = dict(padding="same"), pytest.mark.slow
DEPTHWISE = "elementwise phases elementwise"
FEW, PRODUCTS = "elementwise phases products", "products phases products"
GROUPED_LAX, DENSE_LAX = "lax phases products", "lax phases lax"


@pytest.fixture(autouse=True)
def cpu():
    with on_cpu():
        yield


def case(shape, kernel_shape, axes, kernels, **arguments):
    return shape, kernel_shape, axes, arguments, kernels


# The input's shape, the kernel's, the layout, what gives the output and the two gradients,
# and the other arguments. Each kernel is here, and either side of each of its thresholds.
LAYERS = {
    "8 channels": case((2, 8, 17, 7), (8, 1, 3, 3), LAST, DEPTHWISE, **SAME),
    "7 channels": case((2, 7, 5, 17), (7, 1, 2, 3), LAST, DEPTHWISE, stride=2),
    "67 taps": case(
        (2, 1, 6, 80), (1, 1, 1, 67), FIRST, DEPTHWISE, padding=((0, 3), (2, 1))
    ),
    "wide padding": case((2, 2, 4, 5), (2, 1, 7, 7), FIRST, DEPTHWISE, **SAME),
    "little read": case(
        (1, 2, 20, 21), (2, 1, 2, 2), FIRST, DEPTHWISE, stride=6, padding=1
    ),
    "little read, last": case(
        (1, 2, 20, 21), (2, 1, 2, 2), LAST, "lax phases elementwise", stride=6
    ),
    "129 strided taps": case(
        (1, 2, 4, 60), (2, 1, 3, 43), FIRST, "lax phases elementwise", stride=(1, 8)
    ),
    "16 dilated phases": case(
        (1, 2, 17, 15), (2, 1, 5, 5), FIRST, DEPTHWISE, stride=4, dilation=(3, 1)
    ),
    "20 dilated phases": case(
        (1, 2, 17, 15),
        (2, 1, 5, 5),
        LAST,
        "elementwise lax elementwise",
        stride=(5, 4),
        dilation=(2, 1),
    ),
    "three runs of phases": case(
        (1, 4, 11, 15), (2, 2, 7, 5), LAST, FEW, stride=(5, 4), padding=1
    ),
    "8 outputs in a group": case((2, 8, 6, 8), (16, 4, 3, 3), LAST, FEW, **SAME),
    "9 outputs in a group": case((2, 8, 6, 8), (18, 4, 2, 2), FIRST, PRODUCTS, **SAME),
    "16 channels in a group": case((1, 32, 4, 9), (8, 16, 2, 3), FIRST, FEW, **SAME),
    "17 channels in a group": case(
        (1, 34, 4, 9), (6, 17, 2, 3), FIRST, GROUPED_LAX, **SAME
    ),
    "32 channels in a group": case(
        (1, 64, 4, 5), (64, 32, 2, 3), LAST, GROUPED_LAX, **SAME
    ),
    "11 groups": case((2, 55, 7, 6), (55, 5, 2, 2), LAST, PRODUCTS, **SAME),
    "small planes": case(
        (2, 4, 3, 3), (12, 2, 3, 2), FIRST, GROUPED_LAX, stride=(1, 2), padding=2
    ),
    "1x1, depthwise": case((2, 5, 4, 3), (5, 1, 1, 1), FIRST, "lax phases elementwise"),
    "1x1": case((2, 5, 4, 3), (16, 5, 1, 1), FIRST, PRODUCTS),
    "1x1, last": case((2, 5, 4, 17), (16, 5, 1, 1), LAST, GROUPED_LAX),
    "no overlap": case((2, 5, 12, 13), (3, 5, 2, 2), LAST, PRODUCTS, stride=2),
    "no overlap, 6 taps": case(
        (2, 5, 12, 13), (3, 5, 2, 3), FIRST, DENSE_LAX, stride=(3, 4)
    ),
    "15 phases in a row": case(
        (1, 5, 3, 40), (3, 5, 2, 3), FIRST, "lax lax lax", stride=(1, 15)
    ),
    "17 phases in a row": case(
        (1, 5, 3, 40), (3, 5, 2, 3), FIRST, DENSE_LAX, stride=(1, 17)
    ),
    "overlap": case(
        (2, 5, 8, 9), (3, 5, 2, 3), FIRST, "lax lax lax", stride=2, padding=1
    ),
    "dilated": case((2, 5, 8, 9), (3, 5, 2, 3), LAST, DENSE_LAX, dilation=2, padding=1),
    "dilated, 10 taps": case(
        (2, 5, 8, 9), (3, 5, 2, 5), LAST, DENSE_LAX, dilation=2, **SAME
    ),
    "thin, 32 outputs": case(
        (1, 4, 7, 9), (32, 4, 3, 3), LAST, "lax lax lax", stride=(3, 2)
    ),
    "thin, 33 outputs": case(
        (1, 4, 7, 9), (33, 4, 3, 3), LAST, DENSE_LAX, stride=(3, 2)
    ),
    "one output": case((2, 5, 4, 3), (3, 5, 4, 3), LAST, "lax lax lax"),
    "4 channels, 16 taps": case((1, 4, 12, 16), (60, 4, 4, 4), FIRST, PRODUCTS, **SAME),
    "4 channels, 49 taps": case((2, 4, 9, 8), (9, 4, 7, 7), FIRST, GROUPED_LAX, **SAME),
    "4 channels, 50 taps": case((2, 4, 9, 8), (9, 4, 10, 5), FIRST, DENSE_LAX, **SAME),
}


def trimmed_layer(shape, kernel_shape, axes, arguments):
    node, *_ = static_nodes(shape, kernel_shape, axes, **arguments)
    (x, kernel, _), groups = node.inputs, shape[1] // kernel_shape[1]
    shapes = node.op.checked_shapes(x.type.shape, kernel.type.shape, groups)
    layer = node.op.layer(shapes, groups)
    return layer._replace(rows=trim(layer.rows).kept, cols=trim(layer.cols).kept)


@pytest.mark.parametrize("name", LAYERS)
def test_choice_of_kernels(name):
    """Each layer reaches the kernels that it is there for."""
    *description, expected = LAYERS[name]
    layer = trimmed_layer(*description)
    assert [kernel_name(r, layer) for r in (OUTPUT, IMAGE, KERNEL)] == expected.split()


def test_float64_keeps_a_depthwise_layer_from_xla():
    """With the channels last, XLA would then have to take its groups in a loop."""
    shape, kernel_shape = (1, 8, 20, 21), (8, 1, 2, 2)
    layer = trimmed_layer(shape, kernel_shape, LAST, dict(stride=6))
    assert kernel_name(OUTPUT, layer) == "lax"
    assert kernel_name(OUTPUT, layer, is_double=True) == "elementwise"


def test_every_kernel_is_reached():
    """A new kernel needs a layer above."""
    reached = {name for *_, names in LAYERS.values() for name in names.split()}
    assert reached == KERNEL_NAMES


@pytest.mark.parametrize("name", LAYERS)
def test_kernels(name):
    """Each gives brute force's value and gradients."""
    shape, kernel_shape, axes, arguments, _ = LAYERS[name]
    check_shapes("JAX", axes, [(shape, kernel_shape)], **arguments)


def both_gradients(kind):
    """The output and both gradients, by PyTensor and by JAX."""
    fn = jitted(kind, FIRST)

    def by_jax(x, kernel, g):
        out, vjp = jax.vjp(lambda x, kernel: fn(x, kernel, g)[0], x, kernel)
        return out, *vjp(g)

    return fn, by_jax


@pytest.mark.parametrize("kind", KINDS)
def test_jax_grad_runs_the_same_kernels(kind):
    """Differentiating their loops instead would keep an image for each tap."""
    arrays, _ = example(kind, FIRST)
    ours, theirs = (
        Counter(
            re.findall(r"stablehlo\.(while|case|conv\w+n|dot_general|scatter)\b", text)
        )
        for text in (jax.jit(f).lower(*arrays).as_text() for f in both_gradients(kind))
    )
    assert ours and theirs == ours


def test_jax_transforms_nest():
    """Derivatives to second order, of maps over either argument, are those of `lax`'s own."""
    x, kernel = normal((2, 3, 1, 2, 5, 6), (3, 4, 1, 3, 3), dtype="float64")
    inputs = pt.dtensor4(), pt.dtensor4()
    out = pt.conv_2d(*inputs, 2, "same", groups=2)
    fn = pytensor.function(inputs, out, mode="JAX").vm.jit_fn

    def derivatives(layer):
        over_both = jax.vmap(jax.vmap(layer), (0, None))
        over_kernels = jax.vmap(layer, (None, 0))

        def cost(x, kernel):
            return (over_both(x, kernel) ** 2).sum() + (
                over_kernels(x[0, 0], kernel) ** 3
            ).sum()

        return jax.jit(lambda *a: jax.jvp(jax.grad(cost, (0, 1)), a, a))(x, kernel)

    ours = derivatives(lambda *arrays: fn(*arrays)[0])
    theirs = derivatives(
        partial(
            jax.lax.conv_general_dilated,
            window_strides=(2, 2),
            padding="SAME",
            feature_group_count=2,
        )
    )
    jax.tree.map(partial(assert_close, dtype="float64"), ours, theirs)


def test_vmap_leaves_a_shared_kernel_shared():
    """A copy for each image would make the layer a grouped one, which XLA runs slowly."""
    inputs = pt.dtensor4(), pt.dtensor4()
    fn = pytensor.function(inputs, pt.conv_2d(*inputs), mode="JAX").vm.jit_fn
    arrays = normal((3, 1, 8, 5, 6), (8, 8, 3, 3), dtype="float64")
    text = jax.jit(jax.vmap(fn, (0, None))).lower(*arrays).as_text()
    assert "feature_group_count = 1" in text and "feature_group_count = 3" not in text


def test_host_builds_no_table_by_tap():
    """Lowering a long filter at a long stride takes megabytes."""
    x, kernel = pt.ftensor4(), pt.ftensor4()
    out = pt.conv_2d(x, kernel, (1, 32), "same")
    fn = pytensor.function([x, kernel], pullback(out, [x, kernel], out), mode="JAX")
    arrays = normal((1, 1, 1, 200_000), (1, 1, 1, 257))
    tracemalloc.start()
    fn.vm.jit_fn.lower(*arrays)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 50e6


def test_kernels_confine_nan():
    """NaN and inf reach only the outputs that read them, in the other layout too."""
    check_non_finite_pixels("JAX", FIRST)


def executable(inputs, outputs):
    fn = pytensor.function(inputs, outputs, mode="JAX")
    specs = (jax.ShapeDtypeStruct(v.type.shape, v.dtype) for v in inputs)
    return fn.vm.jit_fn.lower(*specs).compile()


def scratch_bytes(inputs, outputs):
    return executable(inputs, outputs).memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize("axes", LAYOUTS)
@pytest.mark.parametrize(
    "shape, kernel_shape, arguments",
    [
        ((320, 64, 80, 80), (64, 1, 7, 7), {}),
        ((320, 64, 80, 80), (64, 16, 3, 3), {}),
        ((1, 1, 8000, 8000), (1, 1, 7, 7), {}),
        pytest.param((8, 16, 40, 40), (64, 1, 5, 5), {}, marks=SLOW),
        pytest.param((8, 64, 40, 40), (8, 8, 5, 5), {}, marks=SLOW),
        pytest.param((8, 64, 40, 40), (64, 8, 3, 3), dict(stride=2), marks=SLOW),
        pytest.param((32, 64, 8, 8), (64, 1, 7, 7), {}, marks=SLOW),
        pytest.param((32, 64, 8, 8), (64, 8, 7, 7), {}, marks=SLOW),
        pytest.param((32, 64, 16, 16), (64, 1, 31, 31), {}, marks=SLOW),
        pytest.param((8, 3, 64, 64), (16, 3, 7, 7), {}, marks=SLOW),
        pytest.param((8, 64, 40, 40), (4, 64, 3, 3), dict(dilation=12), marks=SLOW),
        pytest.param(
            (8, 64, 40, 40), (64, 64, 3, 3), dict(stride=3, dilation=2), marks=SLOW
        ),
    ],
)
def test_scratch_memory(shape, kernel_shape, arguments, axes):
    """By XLA's accounting, value and gradients take at most four times input plus output."""
    x, kernel, _ = static_nodes(shape, kernel_shape, axes, **SAME, **arguments)[
        0
    ].inputs
    out = pt.conv_2d(
        x, kernel, groups=shape[1] // kernel_shape[1], axes=axes, **SAME, **arguments
    )
    inputs = [x, kernel, out.type()]
    scratch = scratch_bytes(inputs, [out, *pullback(out, [x, kernel], inputs[2])])
    assert scratch <= 4 * 4 * (prod(shape) + prod(out.type.shape))


@pytest.mark.parametrize(
    "shape, kernel_shape, axes, arguments",
    [
        ((8, 3, 224, 224), (64, 3, 11, 11), FIRST, dict(stride=4, padding=2)),
        ((4, 3, 224, 224), (64, 3, 3, 3), LAST, dict(stride=3, dilation=2, **SAME)),
    ],
)
def test_phases_share_the_cotangent(shape, kernel_shape, axes, arguments):
    """These have nine runs of phases or more, and none of them gets a copy of its own."""
    node, *_ = static_nodes(shape, kernel_shape, axes, **arguments)
    (x, kernel, _), g = node.inputs, node.out.type()
    scratch = scratch_bytes([kernel, g], pullback(node.out, x, g))
    assert scratch <= 4 * 4 * prod(g.type.shape)


def test_a_wide_phase_is_not_copied():
    """The padding exceeds the kernel. The crop goes to the cotangent, which has fewer channels."""
    node, *_ = static_nodes((2, 64, 32, 32), (4, 64, 2, 2), LAST, padding=2)
    (x, kernel, _), g = node.inputs, node.out.type()
    scratch = scratch_bytes([kernel, g], pullback(node.out, x, g))
    assert scratch < 4 * prod(x.type.shape)


@pytest.mark.parametrize("padding", [1, "same"])
@pytest.mark.parametrize("stride", [2, 3])
def test_a_depthwise_phase_of_one_tap_is_a_product(stride, padding):
    """With any padding beside it, XLA would keep its own slow grouped convolution."""
    node, *_ = static_nodes(
        (2, 16, 12, 12), (16, 1, 3, 3), LAST, stride=stride, padding=padding
    )
    (x, kernel, _), g = node.inputs, node.out.type()
    program = executable([kernel, g], pullback(node.out, x, g)).as_text()
    assert " convolution(" not in program


@pytest.mark.parametrize("kind", ["grouped", "depthwise"])
def test_a_cpu_gets_no_slow_convolution(kind):
    """There XLA's own is very slow for small groups."""
    text = program_for("cpu", jitted(kind, LAST), *example(kind, LAST)[0])
    assert "stablehlo.convolution" not in text


@pytest.mark.parametrize("name, axes", [*zip(CASES, cycle([FIRST, LAST]))])
def test_against_brute_force_on_the_plain_path(name, axes):
    """Other platforms get this path. It has no special layers, so a few of each case will do."""
    with pytensor.config.change_flags(spatial__tuned=False):
        check_shapes(
            "JAX", axes, **CASES[name] | dict(shapes=CASES[name]["shapes"][::4])
        )
