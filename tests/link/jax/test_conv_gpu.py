"""The direct sum that convolves on a GPU, which any device can run, and CUDA's programs."""

from functools import partial

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor.signal.conv import convolve2d
from tests.tensor.spatial import convolve2d as blurs
from tests.tensor.spatial.conv import LAST, assert_close, brute_force, normal


jax = pytest.importorskip("jax")
from tests.link.jax.conv_checks import (
    ALL,
    IMAGES,
    INPUTS,
    KERNELS,
    MappedLayer,
    random_mapped_layer,
)
from tests.link.jax.platforms import as_gpu, operations, program_for
from tests.link.jax.test_conv import check_shard_map
from tests.link.jax.test_conv_transforms import (
    NESTINGS,
    compiled,
    gradients,
    over_kernels,
)


SAME = dict(padding="same")
STRIDED = dict(stride=(2, 3), padding=((1, 0), (2, 5)), dilation=(2, 1))

# Each kernel, and either side of each threshold
LAYERS = {
    "depthwise": MappedLayer((2, 3, 7, 9), (3, 1, 2, 3), (), STRIDED, "float32", LAST),
    "8 outputs": MappedLayer((2, 2, 5, 6), (16, 1, 2, 2), (), SAME),
    "a block with an excess": MappedLayer((1, 1, 9, 40), (1, 1, 2, 37)),
    "rows with an excess": MappedLayer((1, 2, 36, 3), (2, 1, 35, 2), (), SAME),
    "mostly padding": MappedLayer(
        (1, 2, 3, 4), (2, 1, 5, 7), (), SAME | dict(stride=2)
    ),
    "output by output": MappedLayer((1, 2, 9, 9), (4, 1, 2, 2), (), dict(stride=4)),
    "float16": MappedLayer((1, 2, 5, 6), (2, 1, 2, 2), dtype="float16"),
    "kernels": MappedLayer((2, 2, 5, 4), (4, 1, 2, 2), (ALL, KERNELS)),
    "one cotangent": MappedLayer((1, 2, 5, 4), (2, 1, 2, 2), (IMAGES, INPUTS)),
}


@pytest.fixture
def gpu():
    with as_gpu():
        yield


def convolutions(function, *arrays):
    return operations(program_for("cuda", function, *arrays))["convolution"]


@pytest.mark.parametrize("name", LAYERS)
def test_layers(gpu, name):
    """The value and every gradient are brute force's, and confine a NaN."""
    LAYERS[name].check()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_random_layers(gpu, seed):
    """So they are for layers and maps that nobody chose."""
    random_mapped_layer(seed, channels=(1,), outputs=(1, 1, 2, 8)).check()


def test_float16_is_summed_in_float32(gpu):
    """In float16, a sum of ones stops at 2048."""
    x = pt.tensor4(dtype="float16")
    ones = np.ones((1, 1, 60, 60), "float16")
    assert pt.conv_2d(x, ones).eval({x: ones}, mode="JAX") == 3600


def test_star_in_the_dark(gpu):
    """Where an FFT would leave noise, there is an exact zero."""
    x, k = pt.fmatrices("xk")
    image, psf = blurs.star(length=64), blurs.gaussian(31, 4)
    result = convolve2d(x, k, "valid", method="direct").eval(
        {x: image.astype("float32"), k: psf.astype("float32")}, mode="JAX"
    )
    expected = np.pad(3000 * psf, (2, 1)).astype("float32")
    np.testing.assert_allclose(result, expected, rtol=1e-6, atol=0, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "test", [blurs.test_what_is_not_finite_stays_local, blurs.test_dark_image]
)
def test_behind_the_shortcuts_of_convolve2d(gpu, test):
    """An FFT and an exchange of the inputs both fall back on the sum."""
    test("JAX")


def test_shard_map(gpu):
    """Each device gets the gradient for the kernel from its own images."""
    check_shard_map("depthwise", LAST)


def test_shard_map_of_a_loop(gpu):
    """The total that it carries varies by device, as the images do."""
    x, kernel = normal((2, 1, 10, 10), (1, 1, 9, 9))
    inputs, spec = pt.ftensor4s("xk"), jax.sharding.PartitionSpec
    fn = jax.shard_map(
        compiled(inputs, pt.conv_2d(*inputs)),
        mesh=jax.sharding.Mesh(jax.devices()[:1], ("batch",)),
        in_specs=(spec("batch"), spec()),
        out_specs=spec("batch"),
    )
    expected, *_ = brute_force(x, kernel, np.ones((2, 1, 2, 2)))
    assert_close(jax.jit(fn)(x, kernel), expected)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.slow
def test_cudnn_gets_no_such_layer(name):
    """Nor any of its gradients."""
    layer = LAYERS[name]._replace(axes=(-2, -1))
    assert not convolutions(layer.function(), *layer.arrays())


@pytest.mark.parametrize("kernel_shape", [(18, 1, 2, 2), (2, 2, 2, 2)], ids=str)
def test_cudnn_gets_the_others(kernel_shape):
    """They have nine outputs in a group, or two channels."""
    layer = MappedLayer((1, 2, 5, 5), kernel_shape)
    assert convolutions(layer.function(), *layer.arrays())


# A direct sum, more taps than outputs, a small first input, and an FFT
BLURS = [
    ((6, 9), (3, 2), "full"),
    ((6, 6), (5, 5), "valid"),
    ((2, 3), (5, 4), "full"),
    ((48, 48), (27, 27), "full"),
]


@pytest.mark.parametrize(
    "name, blur",
    [
        *((name, BLURS[0]) for name in NESTINGS),
        *(("grad, kernels, both", blur) for blur in BLURS[1:]),
    ],
    ids=str,
)
def test_cudnn_gets_no_blur(name, blur):
    """Under JAX's transformations, and whatever a shortcut falls back on."""
    (shape, kernel_shape, size), (steps, of_x, of_kernel) = blur, NESTINGS[name]
    inputs = pt.dmatrices("xk")
    f = compiled(inputs, convolve2d(*inputs, size))
    for step in reversed(steps):
        f = step(f)
    shapes = (*of_x, *shape), (*of_kernel, *kernel_shape)
    assert not convolutions(f, *normal(*shapes, dtype="float64"))


@pytest.mark.parametrize("batched", [(0,), (1,), (0, 1)], ids=str)
@pytest.mark.parametrize(
    "layer, shapes",
    [
        (partial(convolve2d, mode="same"), [(6, 7), (3, 2)]),
        (partial(pt.conv_2d, groups=2), [(1, 2, 6, 7), (4, 1, 3, 2)]),
        (partial(pt.conv_transpose_2d, groups=2), [(1, 2, 6, 7), (2, 1, 3, 2)]),
    ],
    ids=["convolve2d", "conv_2d", "conv_transpose_2d"],
)
@pytest.mark.slow
def test_cudnn_gets_no_vectorized_layer(layer, shapes, batched):
    """Nine kernels at once have more outputs than any one such layer may."""
    cores = [pt.tensor(shape=shape, dtype="float32") for shape in shapes]
    out = layer(*cores)
    inputs = [
        pt.tensor(shape=(9, *shapes[i]), dtype="float32") if i in batched else core
        for i, core in enumerate(cores)
    ]
    outputs = vectorize_graph(
        [out, *pullback(out, cores, out)], dict(zip(cores, inputs))
    )
    outputs += pullback(outputs[0], inputs, outputs[0])
    fn = pytensor.function(inputs, outputs, mode="JAX").vm.jit_fn
    assert not convolutions(fn, *normal(*(x.type.shape for x in inputs)))


def test_program_does_not_grow():
    """Neither with a kernel beyond 64 taps, nor with the number of kernels."""
    inputs = pt.fmatrices("xk")
    blur = compiled(inputs, convolve2d(*inputs, "valid", method="direct"))

    def size(count, taps):
        arrays = normal((256, 256), (count, *taps))
        text = program_for("cuda", gradients(over_kernels(blur)), *arrays)
        return operations(text).total()

    larger = [
        size(2, (9, 9)),
        size(2, (101, 101)),
        size(2, (1, 200)),
        size(50, (31, 31)),
    ]
    assert max(larger) < 2 * size(2, (8, 8))
