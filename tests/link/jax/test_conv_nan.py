"""A NaN stays in its own group and image, though in float64 XLA would merge those."""

from functools import partial

import numpy as np
import pytest
import scipy.signal

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback
from pytensor.tensor.signal.conv import convolve2d
from pytensor.tensor.spatial.conv_geometry import KERNEL, ConvAxis, Layer
from tests.tensor.spatial.conv import LAST, assert_close, brute_force, normal
from tests.tensor.spatial.convolve2d import assert_like


jax = pytest.importorskip("jax")
from pytensor.link.jax.dispatch.spatial.cpu.conv import _by_lax
from pytensor.link.jax.dispatch.spatial.platform import Platform
from tests.link.jax.conv_checks import (
    ALL,
    IMAGES,
    INPUTS,
    KERNELS,
    MappedLayer,
    random_mapped_layer,
)
from tests.link.jax.platforms import as_gpu, on_cpu


SLOW = pytest.mark.slow
scipy_planes = np.vectorize(
    scipy.signal.convolve2d, excluded=[2], signature="(a,b),(c,d)->(e,f)"
)


@pytest.fixture(params=["cpu", "gpu", "plain"])
def kernels(request):
    """The tuned ones of either platform, or the plain one."""
    with as_gpu() if request.param == "gpu" else on_cpu():
        with pytensor.config.change_flags(spatial__tuned=request.param != "plain"):
            yield


def ones_but_one(*shape):
    array = np.ones(shape)
    array.flat[0] = np.nan
    return array


def run(graph, *arrays):
    """With static shapes."""
    inputs = [pt.tensor(shape=x.shape, dtype="float64") for x in arrays]
    return np.asarray(pytensor.function(inputs, graph(*inputs), mode="JAX")(*arrays))


def test_channels_stay_apart(kernels):
    """Each group is one channel under one tap."""
    x, kernel = ones_but_one(1, 2, 4, 4), np.ones((2, 1, 1, 1))
    assert_like(run(partial(pt.conv_2d, groups=2), x, kernel), x)
    spread = run(partial(pt.conv_transpose_2d, stride=2, groups=2), x, kernel)
    assert_like(spread[..., ::2, ::2], x)
    assert not np.isnan(spread[:, 1]).any()


def test_images_stay_apart(kernels):
    """Each has a bank of its own."""
    x, banks = ones_but_one(2, 1, 8, 8), np.ones((2, 2, 3, 3))
    result = run(partial(convolve2d, mode="valid"), x, banks)
    assert_like(result, scipy_planes(x, banks, "valid"))


def test_cotangents_stay_apart(kernels):
    """The image's gradient is a "full" convolution of a small array with a larger one."""
    x = pt.as_tensor(np.ones((2, 8, 8)))
    k, g = np.ones((2, 6, 6)), ones_but_one(2, 3, 3)
    result = run(lambda k, g: pullback(convolve2d(x, k, "valid"), x, g), k, g)
    assert_like(result, scipy_planes(g, k, "full"))


@pytest.mark.parametrize("batch", [(), (2,), (9,)], ids=str)
def test_weight_meets_the_padding(kernels, batch):
    """As in SciPy, it fills its own plane of a "full" convolution."""
    x, k = np.ones((2, 2)), ones_but_one(*batch, 2, 2)
    result = run(convolve2d, x, k)
    assert np.isnan(result).sum() == 9
    assert_like(result, scipy_planes(x, k, "full"))


# Each is a way in which XLA could get groups of one channel
LAYERS = {
    "many outputs": MappedLayer((1, 2, 5, 5), (18, 1, 2, 2)),
    "many groups, one tap": MappedLayer((1, 17, 3, 3), (17, 1, 1, 1), axes=LAST),
    "one output": MappedLayer((2, 34, 4, 4), (2, 17, 2, 2)),
    "pairs": MappedLayer((1, 1, 5, 5), (9, 1, 2, 2), (ALL,)),
    "kernels of each image": MappedLayer((1, 1, 5, 5), (1, 1, 2, 2), (ALL, KERNELS)),
    "kernels in float32": MappedLayer(
        (2, 2, 5, 5), (2, 1, 2, 2), (KERNELS,), dtype="float32"
    ),
    "one cotangent": MappedLayer((1, 2, 4, 4), (2, 1, 2, 2), (INPUTS, IMAGES)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    """The value and every gradient, PyTensor's and JAX's."""
    with on_cpu():
        LAYERS[name].check()


@SLOW
@pytest.mark.parametrize("seed", range(24))
def test_random_layers(seed):
    """Likewise, under maps that nobody chose."""
    with on_cpu():
        random_mapped_layer(seed, channels=(1, 1, 2, 17), outputs=(1, 1, 2, 9)).check()


@pytest.mark.parametrize("platform", [Platform.ONE_CPU, Platform.CPUS])
def test_gradient_of_a_grouped_kernel_by_lax(platform):
    """Several devices take it group by group."""
    axis = ConvAxis(5, 4, 2, stride=1, dilation=1, before=0, after=0)
    layer = Layer(axis, axis, groups=2, channels=4, outputs=6, channels_last=False)
    x, kernel, g = normal((2, 4, 5, 5), (6, 2, 2, 2), (2, 6, 4, 4))
    *_, expected = brute_force(x, kernel, g, groups=2)
    assert_close(jax.jit(partial(_by_lax, platform, KERNEL, layer))(x, g), expected)
