"""conv_transpose_2d in the Python mode, against a scatter written out pixel by pixel."""

from functools import partial
from itertools import product

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback, verify_grad
from pytensor.graph.replace import vectorize_graph
from tests.tensor.spatial.conv import (
    LAST,
    LAYOUTS,
    assert_close,
    from_layout,
    normal,
    pair,
    to_layout,
    variables,
)


MODE = "FAST_COMPILE"

# Each takes an input of shape (2, 4, 3, 5), and the kernel's shape comes first
LAYERS = [
    ((4, 3, 2, 2), dict(stride=2)),
    ((4, 3, 3, 3), dict(stride=2, padding=1, output_padding=1)),
    ((4, 1, 1, 2), dict(stride=(3, 4), output_padding=(2, 0), groups=4)),
    ((4, 3, 3, 2), dict(padding=((2, 0), (1, 4)), dilation=(1, 3), groups=2)),
    ((4, 2, 3, 4), dict(stride=(2, 3), padding="same", dilation=(2, 1))),
    ((4, 2, 1, 2), dict(stride=3, padding="same")),
    ((4, 2, 3, 3), dict(stride=2, padding="same", size=(5, 9))),
    ((4, 2, 2, 3), dict(stride=(2, 3), padding="valid", size=(7, 16))),
]


def landings(n, taps, stride, padding, dilation, extra, size):
    """An axis's output length, and each (pixel, tap, output) that is not cropped."""
    full = (n - 1) * stride + (taps - 1) * dilation + 1
    if padding == "same":
        size = size or n * stride
        before = max(full - size, 0) // 2
    else:
        before, after = pair(0 if padding == "valid" else padding)
        size = size or full - before - after + extra
    return size, [
        (pixel, tap, output)
        for pixel, tap in product(range(n), range(taps))
        if 0 <= (output := pixel * stride + tap * dilation - before) < size
    ]


def scatter(
    x,
    kernel,
    g=None,
    stride=1,
    padding=0,
    dilation=1,
    output_padding=0,
    size=None,
    groups=1,
):
    """Each pixel adds its multiple of the kernel. Gives that, and both gradients."""
    arguments = map(pair, (stride, padding, dilation, output_padding, size))
    size, (rows, cols) = zip(*map(landings, x.shape[2:], kernel.shape[2:], *arguments))
    channels, outputs = kernel.shape[:2]
    out = np.zeros((len(x), outputs * groups, *size))
    g = out.copy() if g is None else g
    dx, dkernel = np.zeros(x.shape), np.zeros(kernel.shape)
    for c, (i, a, y), (j, b, z) in product(range(channels), rows, cols):
        first = c // (channels // groups) * outputs
        target = np.s_[:, first : first + outputs, y, z]
        out[target] += np.outer(x[:, c, i, j], kernel[c, :, a, b])
        dx[:, c, i, j] += g[target] @ kernel[c, :, a, b]
        dkernel[c, :, a, b] += x[:, c, i, j] @ g[target]
    return out, dx, dkernel


def check_layer(mode, axes, kernel_shape, arguments, shapes=((2, 4, 3, 5),)):
    """Compile with no static shape, and compare the value and both gradients."""
    x, kernel, g = (pt.ftensor4() for _ in range(3))
    symbolic = dict(arguments)
    if "size" in arguments:
        symbolic["size"] = g.shape[-3:-1] if axes == LAST else g.shape[-2:]
    out = pt.conv_transpose_2d(x, kernel, axes=axes, **symbolic)
    fn = pytensor.function(
        [x, kernel, g], [out, *pullback(out, [x, kernel], g)], mode=mode
    )
    for shape in shapes:
        data, weights = normal(shape, kernel_shape)
        [cotangent] = normal(scatter(data, weights, **arguments)[0].shape)
        value, dx, dkernel = fn(
            to_layout(data, axes), weights, to_layout(cotangent, axes)
        )
        results = from_layout(value, axes), from_layout(dx, axes), dkernel
        expected = scatter(data, weights, cotangent, **arguments)
        for result, reference in zip(results, expected, strict=True):
            assert_close(result, reference)


def test_worked_example():
    """Each digit shows one pixel's copy of the kernel, and where two overlap they add."""
    out = pt.conv_transpose_2d([[[1.0, 2]]], [[[[1.0, 10, 100]]]], (1, 2))
    assert out.eval(mode=MODE).tolist() == [[[1, 10, 102, 20, 200]]]


@pytest.mark.parametrize("axes", LAYOUTS)
@pytest.mark.parametrize("kernel_shape, arguments", LAYERS)
def test_value_and_gradients(kernel_shape, arguments, axes):
    """Each kind of layer gives the value and both gradients of the scatter."""
    check_layer(MODE, axes, kernel_shape, arguments)


@pytest.mark.parametrize("kernel_shape, arguments", LAYERS)
def test_static_shape(kernel_shape, arguments):
    """With static inputs, the whole shape of the output is static."""
    x, kernel = normal((2, 4, 3, 5), kernel_shape)
    out = pt.conv_transpose_2d(x, kernel, **arguments)
    assert out.type.shape == scatter(x, kernel, **arguments)[0].shape


def test_partly_static_shape():
    """Each length is static if those that it comes from are, a given size's too."""
    x = pt.tensor(shape=(None, None, 3, None))
    kernel, skip = pt.tensor(shape=(4, 3, 2, 2)), pt.tensor(shape=(None, 1, 7, None))
    up = partial(pt.conv_transpose_2d, x, kernel, 2, groups=2)
    assert up().type.shape == (None, 6, 6, None)
    assert up(size=skip.shape[-2:]).type.shape == (None, 6, 7, None)
    assert up(size=(skip.shape[2], 9)).type.shape == (None, 6, 7, 9)


def test_forms_of_size():
    """One scalar means both axes, and a vector's length need not be static."""
    x, kernel = normal((1, 1, 2, 2), (1, 1, 2, 2))
    expected, *_ = scatter(x, kernel, stride=2, size=5)
    for size, value in [(pt.bscalar(), 5), (pt.lvector(), [5, 5])]:
        out = pt.conv_transpose_2d(x, kernel, 2, size=size)
        assert_close(out.eval({size: value}, mode=MODE), expected)
    with pytest.raises(ValueError, match="size must be one value or a pair"):
        out.eval({size: [5, 5, 5]}, mode=MODE)


@pytensor.config.change_flags(mode=MODE)
def test_second_derivatives():
    """The gradients of both gradients agree with finite differences."""

    def gradients(x, kernel):
        out = pt.conv_transpose_2d(x, kernel, 2, 1, output_padding=(1, 0), groups=2)
        return pt.concatenate([g.ravel() for g in pt.grad((out**2).sum(), [x, kernel])])

    arrays = normal((1, 2, 2, 3), (2, 1, 3, 2), dtype="float64")
    verify_grad(gradients, arrays, rng=np.random.default_rng(0))


@pytest.mark.parametrize("joined", [False, True])
def test_vectorize(joined):
    """The lengths that come from shapes are the same for the whole batch."""
    arrays = normal((3, 2, 4, 3, 5), (3, 4, 2, 2, 2), (3, 2, 1, 6, 10))
    batched, (x, kernel, skip) = variables(*arrays), variables(*(a[0] for a in arrays))
    out = pt.conv_transpose_2d(x, kernel, 2, size=skip.shape[-2:] if joined else None)
    out = vectorize_graph(out, dict(zip((x, kernel, skip), batched)))
    fn = pytensor.function(batched, out, mode=MODE, on_unused_input="ignore")
    expected = [scatter(*member, stride=2)[0] for member in zip(*arrays[:2])]
    assert_close(fn(*arrays), expected)


@pytest.mark.parametrize(
    "arguments, error, message",
    [
        (dict(output_padding=(0, 2)), ValueError, r"below stride=2, got \(0, 2\)"),
        (dict(output_padding=-1), ValueError, "output_padding must be between"),
        (dict(output_padding=0.5), TypeError, "output_padding must hold integers"),
        (dict(output_padding=1, padding="same"), ValueError, "output_padding=1 can"),
        (dict(output_padding=1, size=7), ValueError, "output_padding=1 can"),
        (dict(size=0), ValueError, "size must be between"),
        (dict(size=6.0), TypeError, "size must hold integers"),
        (dict(size=pt.dvector()), TypeError, "size must hold integers"),
        (dict(size=(6, 6, 6)), ValueError, "size must be one value or a pair"),
        (dict(size=pt.tensor3().shape), ValueError, "size must be one value or a pair"),
        (dict(stride=pt.vector()), TypeError, "there is no bias"),
        (dict(groups=0), ValueError, "groups must be between"),
        (dict(axes=(0, 1)), ValueError, r"axes must be .* got \(0, 1\)"),
        (dict(kernel=pt.tensor3()), ValueError, r"\(channels, outputs // groups, h"),
        (dict(input=pt.matrix()), ValueError, "input must have at least three axes"),
    ],
)
def test_bad_arguments(arguments, error, message):
    """A bad argument is refused when the graph is built, by name."""
    defaults = dict(input=pt.tensor4(), kernel=pt.tensor4(), stride=2)
    with pytest.raises(error, match=message):
        pt.conv_transpose_2d(**defaults | arguments)


@pytest.mark.parametrize(
    "shape, kernel_shape, arguments, message",
    [
        ((3, 3, 3), (4, 1, 2, 2), {}, "4 on the input's channel axis.* kernel.* got 3"),
        ((3, 3, 3), (3, 1, 2, 2), dict(groups=2), "input's channels number 3, which"),
        ((1, 3, 3), (1, 1, 2, 2), dict(size=(6, 8)), "4, .* size=8.* has 3.* 6 to 7"),
        ((1, 3, 3), (1, 1, 2, 2), dict(size=1), "size=1 is too small .* 6 to 7"),
        ((1, 3, 3), (1, 1, 2, 2), dict(size=4, padding="same"), "from 5 to 6"),
        ((1, 3, 3), (1, 1, 2, 2), dict(size=4, padding=3), "only size .* is 1"),
        ((1, 3, 3), (1, 1, 2, 2), dict(size=4, padding=4), "No size works"),
        ((1, 1, 1), (1, 1, 2, 2), dict(dilation=2**19), r"more than 2\*\*36"),
        ((1, 3, 3), (1, 1, 2, 2), dict(padding=4), r"padding=\(4, 4\) has .* of -2"),
        ((1, 0, 3), (1, 1, 3, 3), {}, "The input has a spatial length of 0"),
        ((1, 3, 3), (1, 1, 0, 3), {}, "The kernel has a spatial length of 0"),
    ],
)
def test_bad_shapes(shape, kernel_shape, arguments, message):
    """They are refused as the graph is built if they are static, or else at the call."""
    arrays = normal(shape, kernel_shape)
    with pytest.raises(ValueError, match=message):
        pt.conv_transpose_2d(*arrays, 2, **arguments)
    inputs = variables(*arrays)
    with pytest.raises(ValueError, match=message):
        out = pt.conv_transpose_2d(*inputs, 2, **arguments)
        pytensor.function(inputs, out, mode=MODE)(*arrays)
