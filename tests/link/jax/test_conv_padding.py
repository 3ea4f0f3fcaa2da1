"""XLA on a CPU (0.10 to 0.12) mishandles negative padding, and can crash on it.

Whether that shows depends on the channels, the batch and the axis, so these vary.
"""

import re
from random import Random

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback
from tests.tensor.spatial.conv import (
    FIRST,
    LAST,
    assert_close,
    brute_force,
    from_layout,
    geometry,
    normal,
    to_layout,
)


jax = pytest.importorskip("jax")
import pytensor.link.jax.dispatch  # Sets JAX's precision, before a test changes floatX


# The input's shape, the kernel's, the layout, and the other arguments
KNOWN = [
    ((2, 16, 16, 16), (16, 16, 2, 2), FIRST, dict(padding=((2, 0), (2, 0)))),
    ((2, 16, 16, 14), (16, 16, 1, 3), FIRST, dict(padding=((0, 0), (3, 1)))),
    ((1, 32, 1, 8), (32, 32, 1, 3), FIRST, dict(stride=(3, 1), padding=1)),
    ((1, 32, 1, 8), (32, 32, 2, 3), FIRST, dict(padding="same", dilation=(2, 1))),
    (
        (1, 32, 3, 17),
        (33, 32, 1, 9),
        FIRST,
        dict(stride=(5, 2), padding=((1, 0), (0, 0))),
    ),
    # XLA would let so large a kernel change places with the image
    ((2, 16, 2, 2), (16, 16, 7, 7), LAST, dict(padding=((5, 2), (5, 1)))),
]


def random_layer(seed):
    """Its padding may be wider than its kernel, and an axis may read nothing else."""
    rng = Random(seed)

    def draw(*choices):
        return rng.choice(choices), rng.choice(choices)

    size, taps = draw(1, 2, 3, 8, 17), draw(1, 2, 3, 5)
    arguments = dict(
        stride=draw(1, 1, 2, 3, 5),
        padding=(draw(0, 1, 2, 3, 6), draw(0, 1, 2, 3, 6)),
        dilation=draw(1, 1, 1, 2, 3),
    )
    if not all(next(geometry(size, taps, **arguments))):
        arguments["padding"] = "same"
    groups, (taken, made) = rng.choice([1, 1, 1, 2]), draw(1, 3, 16, 16, 32, 33)
    shape = rng.choice([1, 1, 2]), groups * taken, *size
    return shape, (groups * made, taken, *taps), rng.choice([FIRST, LAST]), arguments


def check_layer(shape, kernel_shape, axes, arguments):
    """The three arrays by `conv_2d` and by its transpose, from PyTensor's gradient and JAX's."""
    size, _ = geometry(shape[-2:], kernel_shape[2:], **arguments)
    arrays = normal(shape, kernel_shape, (shape[0], kernel_shape[0], *size))
    arguments = arguments | dict(groups=shape[1] // kernel_shape[1])
    expected = brute_force(*arrays, **arguments)

    x, kernel, g = inputs = [pt.ftensor4() for _ in arrays]
    out = pt.conv_2d(x, kernel, axes=axes, **arguments)
    back = pt.conv_transpose_2d(g, kernel, size=shape[-2:], axes=axes, **arguments)
    outputs = [out, back, pullback(out, kernel, g)]
    fn = pytensor.function(inputs, outputs, mode="JAX").vm.jit_fn

    def every_way(x, kernel, g):
        """Each output is the gradient for one array, and so its gradients are the other two."""
        ways = [dict(enumerate(fn(x, kernel, g)))]
        for i, cotangent in enumerate([g, x, kernel]):
            _, vjp = jax.vjp(lambda g, x, k: fn(x, k, g)[i], g, x, kernel)
            ways.append({j: v for j, v in enumerate(vjp(cotangent)) if j != i})
        return ways

    operands = to_layout(arrays[0], axes), arrays[1], to_layout(arrays[2], axes)
    lowered = jax.jit(every_way).lower(*operands)
    assert not re.findall(r"stablehlo\.convolution.*pad = [^a-z]*-", lowered.as_text())
    compiled = lowered.compile()
    assert not re.findall(r"convolution\(.*pad=\S*-", compiled.as_text())
    for way in compiled(*operands):
        for i, result in way.items():
            assert_close(result if i == 2 else from_layout(result, axes), expected[i])


def check_channels_last(out, arrays, cotangent, expected):
    """The value, and PyTensor's and JAX's gradients for the image and the kernel."""
    inputs, g = list(arrays), out.type()
    outputs = [out, *pullback(out, inputs, g)]
    fn = pytensor.function([*inputs, g], outputs, mode="JAX").vm.jit_fn

    def by_jax(x, kernel, g):
        value, vjp = jax.vjp(lambda x, kernel: fn(x, kernel, g)[0], x, kernel)
        return value, *vjp(g)

    for way in fn, jax.jit(by_jax):
        value, for_image, for_kernel = way(*arrays.values(), to_layout(cotangent, LAST))
        assert_close(from_layout(value, LAST), expected[0])
        assert_close(from_layout(for_image, LAST), expected[1])
        assert_close(for_kernel, expected[2])


@pytest.fixture(params=["tuned", "plain"])
def either_path(request):
    with pytensor.config.change_flags(spatial__tuned=request.param == "tuned"):
        yield


@pytest.mark.parametrize("layer", KNOWN, ids=str)
def test_known_padding(layer, either_path):
    """Each of these gave XLA a negative width, and with it wrong values or a crash."""
    check_layer(*layer)


@pytest.mark.parametrize("seed", range(16))
def test_random_padding(seed, either_path):
    """No layer gives XLA a negative width, and each has brute force's values."""
    check_layer(*random_layer(seed))


@pytensor.config.change_flags(floatX="float32")  # The dtype that `pad` declares
def test_pad_that_xla_folds_into_a_layer(either_path):
    """XLA then lets the kernel and the one pixel change places, and makes a negative width."""
    image, kernel, g = normal((2, 16, 1, 1), (16, 16, 3, 3), (2, 16, 1, 1))
    x, k = pt.ftensor4(), pt.ftensor4()
    padded = pt.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    out = pt.conv_2d(padded, k, axes=LAST)
    arrays = {x: to_layout(image, LAST), k: kernel}
    check_channels_last(out, arrays, g, brute_force(image, kernel, g, padding=1))


def test_crop_that_xla_folds_into_a_gradient(either_path):
    """The cotangent is one pixel amid zeros, from which XLA makes a negative width."""
    image, kernel, corner = normal((2, 16, 8, 8), (16, 16, 3, 3), (2, 16, 1, 1))
    x, k = pt.ftensor4(), pt.ftensor4()
    out = pt.conv_2d(x, k, padding="same", axes=LAST)[:, :1, :1]
    g = np.pad(corner, [(0, 0), (0, 0), (0, 7), (0, 7)])
    value, *gradients = brute_force(image, kernel, g, padding="same")
    arrays = {x: to_layout(image, LAST), k: kernel}
    check_channels_last(out, arrays, corner, [value[..., :1, :1], *gradients])
