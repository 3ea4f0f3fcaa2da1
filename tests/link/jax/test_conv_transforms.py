"""The tuned convolutions under JAX's transformations, beside `lax`'s own convolution."""

from functools import partial

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph
from tests.tensor.spatial.conv import FIRST, LAST, LAYOUTS, assert_close, normal


jax = pytest.importorskip("jax")
from pytensor.link.jax.dispatch.spatial.conv_tuned import Convolution
from pytensor.link.jax.dispatch.spatial.platform import Platform
from pytensor.tensor.spatial.conv_geometry import OUTPUT, ConvAxis, Layer
from tests.link.jax.platforms import as_gpu, on_cpu, program_for


def gradients(f):
    return jax.grad(lambda *arrays: (f(*arrays) ** 2).sum(), (0, 1))


def over_images(f):
    return jax.vmap(f, (0, None))


def over_kernels(f):
    return jax.vmap(f, (None, 0))


def scanned(f):
    return lambda xs, kernel: jax.lax.map(lambda x: f(x, kernel), xs)


def transposes(f):
    def both(x, kernel):
        out = f(x, kernel)
        for_x = jax.linear_transpose(lambda x: f(x, kernel), x)
        return for_x(out), jax.linear_transpose(partial(f, x), kernel)(out)

    return both


#: From the outermost, with the axes that they add to the image and to the kernel
NESTINGS = {
    "grad, images": ([gradients, over_images], (3,), ()),
    "grad, kernels": ([gradients, over_kernels], (), (3,)),
    "images, grad": ([over_images, gradients], (3,), ()),
    "grad, images, both": ([gradients, over_images, jax.vmap], (2, 3), (3,)),
    "grad, kernels, both": ([gradients, over_kernels, jax.vmap], (3,), (2, 3)),
    "grad, scan, images": ([gradients, scanned, over_images], (2, 3), ()),
    "transposes": ([transposes], (), ()),
    "transposes, images": ([transposes, over_images], (3,), ()),
}


def check_nesting(name, ours, theirs, shape, kernel_shape):
    steps, of_x, of_kernel = NESTINGS[name]
    for step in reversed(steps):
        ours, theirs = step(ours), step(theirs)
    arrays = normal((*of_x, *shape), (*of_kernel, *kernel_shape), dtype="float64")
    results, expected = (jax.jit(f)(*arrays) for f in (ours, theirs))
    jax.tree.map(partial(assert_close, dtype="float64"), results, expected)


def compiled(inputs, out):
    fn = pytensor.function(inputs, out, mode="JAX").vm.jit_fn
    return lambda *arrays: fn(*arrays)[0]


@pytest.mark.parametrize("name", NESTINGS)
def test_nestings_of_conv(name):
    """Each gives what it gives for `lax`'s convolution."""
    inputs = pt.dtensor4s("xk")
    ours = compiled(inputs, pt.conv_2d(*inputs, (2, 1), "same", groups=2))
    theirs = partial(
        jax.lax.conv_general_dilated,
        window_strides=(2, 1),
        padding="SAME",
        feature_group_count=2,
    )
    check_nesting(name, ours, theirs, (2, 2, 5, 8), (4, 1, 2, 3))


@pytest.mark.parametrize("name", NESTINGS)
def test_nestings_of_the_transpose(name):
    """Likewise, and with the channels last."""
    inputs = pt.dtensor4s("xk")
    ours = compiled(inputs, pt.conv_transpose_2d(*inputs, 2, axes=LAST))
    theirs = partial(
        jax.lax.conv_transpose,
        strides=(2, 2),
        padding="VALID",
        dimension_numbers=("NHWC", "OIHW", "NHWC"),
        transpose_kernel=True,
    )
    check_nesting(name, ours, theirs, (2, 3, 4, 5), (5, 3, 2, 2))


@pytest.mark.parametrize("axes", LAYOUTS)
@pytest.mark.parametrize("layer", [pt.conv_2d, pt.conv_transpose_2d])
@on_cpu()
def test_map_makes_no_gradient_for_each_sample(layer, axes):
    """Here those would take 150 MB."""
    inputs = pt.ftensor3(), pt.ftensor4()
    f = compiled(inputs, layer(*inputs, padding="same", axes=axes))
    shapes = (64, 256, 7, 7) if axes == FIRST else (64, 7, 7, 256), (256, 256, 3, 3)
    specs = (jax.ShapeDtypeStruct(shape, "float32") for shape in shapes)
    program = jax.jit(gradients(over_images(f))).lower(*specs).compile()
    assert program.memory_analysis().temp_size_in_bytes < 35e6


@on_cpu()
def test_dilated_map_writes_out_no_cotangent():
    """Spread by the stride, the cotangents would take many times the images' memory."""
    inputs = pt.ftensor4s("xk")
    f = compiled(inputs, pt.conv_2d(*inputs, (1, 18), "same", dilation=(1, 2)))
    x, kernel = normal((4, 2, 1, 2, 9000), (4, 8, 1, 1, 36))
    program = jax.jit(gradients(jax.vmap(f))).lower(x, kernel).compile()
    assert program.memory_analysis().temp_size_in_bytes < 6 * x.nbytes


@pytest.mark.parametrize("kernels", [on_cpu, as_gpu])
@pytest.mark.parametrize("dims", [(0, None), (None, 0), (0, 0)], ids=str)
@pytest.mark.parametrize("kernel_shape", [(4, 1, 2, 2), (4, 2, 2, 2)], ids=str)
def test_map_with_no_member(kernels, dims, kernel_shape):
    """The result is empty, and the gradient of what was not mapped is zero."""
    inputs = pt.dtensor4s("xk")
    f = compiled(inputs, pt.conv_2d(*inputs, 2, groups=2 // kernel_shape[1]))
    arrays = [
        np.ones(shape if dim is None else (0, *shape))
        for shape, dim in zip([(1, 2, 5, 5), kernel_shape], dims, strict=True)
    ]
    with kernels():
        assert jax.jit(jax.vmap(f, dims))(*arrays).shape == (0, 1, 4, 2, 2)
        results = jax.jit(gradients(jax.vmap(f, dims)))(*arrays)
    for result, array in zip(results, arrays, strict=True):
        np.testing.assert_array_equal(result, 0 * array, strict=True)


def test_program_does_not_grow_with_the_draws():
    """Vectorizing over kernels makes a group of each."""
    x, kernel, draws = pt.ftensor4(), pt.ftensor4(), pt.ftensor5()
    out = pt.conv_2d(pt.conv_2d(x, kernel, 1, "same"), kernel, 1, "same")
    f = compiled([x, draws], vectorize_graph(out, {kernel: draws}))
    text = jax.jit(f).lower(*normal((2, 32, 7, 7), (200, 32, 32, 3, 3))).as_text()
    assert text.count("stablehlo.convolution") == 2


def test_program_does_not_grow_with_the_groups():
    """Nor does it for several devices, where a few groups are convolved one by one."""
    axis = ConvAxis(7, 7, 13, stride=1, dilation=1, before=6, after=6)

    def convolutions(groups):
        kernel = Convolution(OUTPUT, Layer(axis, axis, groups, groups, groups, False))
        arrays = normal((4, groups, 7, 7), (groups, 1, 13, 13))
        program = jax.make_jaxpr(partial(kernel.compute, Platform.CPUS))(*arrays)
        return str(program).count("conv_general_dilated")

    assert [convolutions(groups) for groups in (4, 960)] == [4, 1]


def check_precision(platform, f, shape, kernel_shape):
    """Within a `jax.jit`, the setting has ended before the gradient is made or anything is lowered."""

    def in_bfloat16(x, kernel):
        with jax.default_matmul_precision("bfloat16"):
            return f(x, kernel)

    for layer, is_highest in (f, True), (in_bfloat16, False):
        for each, batch in (over_kernels(layer), (2,)), (layer, ()):
            arrays = normal(shape, (*batch, *kernel_shape))
            text = program_for(platform, gradients(each), *arrays)
            lines = [line for line in text.splitlines() if "stablehlo.convol" in line]
            assert {"HIGHEST" in line for line in lines} == {is_highest}


@pytest.mark.parametrize("layer", [pt.conv_2d, pt.conv_transpose_2d])
def test_precision_is_read_when_tracing(layer):
    """As it is for `lax`'s own convolution."""
    inputs = pt.ftensor4s("xk")
    check_precision(
        "cuda", compiled(inputs, layer(*inputs)), (2, 3, 6, 6), (3, 3, 3, 3)
    )
