"""Brute-force convolution, and the checks that every back end must pass against it."""

import tracemalloc
from functools import partial
from itertools import product

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback, pushforward
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor.conv import Conv, ConvInputGrad, ConvKernelGrad, conv_2d


FIRST, LAST = (-2, -1), (-3, -2)
LAYOUTS = [pytest.param(FIRST, id="first"), pytest.param(LAST, id="last")]


def pair(value):
    return value if isinstance(value, tuple) else (value, value)


def reads(length, taps, stride, padding, dilation):
    """The number of outputs, and each (output, tap, pixel) that is not in the padding."""
    span = (taps - 1) * dilation + 1
    if padding == "same":
        total = max(range(0, length, stride)[-1] + span - length, 0)
        padding = total // 2, total - total // 2
    before, after = pair(0 if padding == "valid" else padding)
    starts = range(-before, length + after - span + 1, stride)
    return len(starts), [
        (output, tap, start + tap * dilation)
        for output, start in enumerate(starts)
        for tap in range(taps)
        if 0 <= start + tap * dilation < length
    ]


def geometry(size, kernel_size, stride=1, padding=0, dilation=1):
    arguments = map(pair, (stride, padding, dilation))
    return zip(*map(reads, size, kernel_size, *arguments), strict=True)


def brute_force(x, kernel, g=None, groups=1, **arguments):
    """The output and both gradients in float64, a product at a time. Channels are first."""
    size, (rows, cols) = geometry(x.shape[-2:], kernel.shape[2:], **arguments)
    out = np.zeros((*x.shape[:-3], len(kernel), *size))
    g = out.copy() if g is None else g
    x, kernel, g = (np.asarray(array, "float64") for array in (x, kernel, g))
    dx, dkernel = np.zeros(x.shape), np.zeros(kernel.shape)
    outputs, channels = len(kernel) // groups, kernel.shape[1]
    batch = [*range(x.ndim - 3)]
    for group, (i, a, y), (j, b, z) in product(range(groups), rows, cols):
        pixel = (..., slice(group * channels, (group + 1) * channels), y, z)
        output = (..., slice(group * outputs, (group + 1) * outputs), i, j)
        weights = (output[1], slice(None), a, b)
        out[output] += x[pixel] @ kernel[weights].T
        dx[pixel] += g[output] @ kernel[weights]
        dkernel[weights] += np.tensordot(g[output], x[pixel], (batch, batch))
    return out, dx, dkernel


def to_layout(x, axes):
    return np.moveaxis(x, -3, -1).copy() if axes == LAST else x


def from_layout(x, axes):
    return np.moveaxis(np.asarray(x), -1, -3) if axes == LAST else np.asarray(x)


def normal(*shapes, dtype="float32"):
    rng = np.random.default_rng([length for shape in shapes for length in shape])
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


def variables(*arrays):
    """Variables with no static shape."""
    return [pt.tensor(dtype=a.dtype.name, shape=(None,) * a.ndim) for a in arrays]


def assert_close(result, expected, dtype="float32"):
    """Require this dtype, the same shape, and a few roundings of the largest value."""
    result, expected = np.asarray(result), np.asarray(expected)
    assert (result.dtype, result.shape) == (dtype, expected.shape)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    tolerance = 30 * np.finfo(dtype).eps * scale
    np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance)


def compile_conv(mode, axes, dtype="float32", ndim=4, groups=None, **arguments):
    """A function from channels-first (x, kernel, cotangent) to what `brute_force` gives.

    Without ``groups`` they follow from the shapes, so that one function serves any layer.
    """
    x, g = (pt.tensor(dtype=dtype, shape=(None,) * ndim) for _ in range(2))
    kernel = pt.tensor4(dtype=dtype)
    if groups is None:
        groups = x.shape[-1 if axes == LAST else -3] // kernel.shape[1]
        out = Conv(axes=axes, **arguments)(x, kernel, groups)
    else:
        out = conv_2d(x, kernel, groups=groups, axes=axes, **arguments)
    outputs = [out, *pullback(out, [x, kernel], g)]
    fn = pytensor.function([x, kernel, g], outputs, mode=mode)

    def run(x, kernel, g):
        out, dx, dkernel = fn(to_layout(x, axes), kernel, to_layout(g, axes))
        return from_layout(out, axes), from_layout(dx, axes), np.asarray(dkernel)

    return run


def static_nodes(shape, kernel_shape, axes, **arguments):
    """The nodes of a layer's output and of its two gradients. The shapes have channels first."""
    batch, channels, *size = shape
    x = pt.tensor(
        dtype="float32", shape=(batch, *size, channels) if axes == LAST else shape
    )
    kernel = pt.tensor(dtype="float32", shape=kernel_shape)
    out = conv_2d(x, kernel, groups=channels // kernel_shape[1], axes=axes, **arguments)
    return [v.owner for v in (out, *pullback(out, [x, kernel], out))]


def check_shapes(mode, axes, shapes, dtype="float32", groups=None, **arguments):
    """Compile once, and compare with brute force on each (input shape, kernel shape)."""
    run = compile_conv(mode, axes, dtype, len(shapes[0][0]), groups, **arguments)
    for shape, kernel_shape in shapes:
        size, _ = geometry(shape[-2:], kernel_shape[2:], **arguments)
        out_shape = (*shape[:-3], kernel_shape[0], *size)
        arrays = normal(shape, kernel_shape, out_shape, dtype=dtype)
        count = groups or shape[-3] // kernel_shape[1]
        expected = brute_force(*arrays, count, **arguments)
        originals = [array.copy() for array in arrays]
        for result, value in zip(run(*arrays), expected, strict=True):
            assert_close(result, value, dtype)
            assert not any(np.shares_memory(result, array) for array in arrays)
        assert all(map(np.array_equal, arrays, originals))


# Dense, 1x1, grouped, grouped 1x1, depthwise, depthwise with two outputs for each channel
LAYERS = [
    ((2, 3, 7, 9), (4, 3, 3, 2)),
    ((2, 3, 7, 9), (5, 3, 1, 1)),
    ((2, 6, 8, 7), (4, 3, 2, 3)),
    ((1, 4, 5, 6), (6, 2, 1, 1)),
    ((2, 5, 8, 9), (5, 1, 3, 3)),
    ((3, 2, 6, 7), (4, 1, 2, 3)),
]
# No batch, no outputs, and no channels, for which the output is zeros
EMPTY = [
    ((0, 2, 4, 4), (2, 1, 3, 3)),
    ((1, 2, 4, 4), (0, 1, 3, 3)),
    ((1, 0, 4, 4), (2, 0, 3, 3)),
]
ONE_PIXEL = [((2, 2, 1, 1), (3, 2, 2, 2)), ((2, 2, 1, 1), (2, 1, 2, 1))]

#: The arguments of `check_shapes`
CASES = {
    "plain": dict(shapes=[*LAYERS, ((1, 2, 9, 8), (2, 1, 8, 8))]),
    "uneven": dict(
        shapes=LAYERS, stride=(2, 3), padding=((1, 0), (0, 2)), dilation=(2, 1)
    ),
    "same": dict(shapes=LAYERS + ONE_PIXEL, stride=(1, 2), padding="same", dilation=2),
    # Some windows, and for one pixel all, hold nothing but padding
    "wide-padding": dict(
        shapes=LAYERS[::2] + ONE_PIXEL, stride=(7, 4), padding=(3, 6), dtype="float64"
    ),
    "no-batch": dict(shapes=[((2, 5, 6), (3, 2, 3, 3))], groups=1, stride=2, padding=1),
    "two-batches": dict(
        shapes=[((2, 3, 2, 4, 5), (4, 1, 3, 3))]
        + [((2, *shape), kernel) for shape, kernel in EMPTY],
        groups=2,
    ),
    "steps-never-taken": dict(
        shapes=[((1, 2, 3, 4), (2, 2, 2, 1)), ((1, 2, 3, 4), (2, 1, 2, 1))],
        stride=(2**31 - 1, 1),
        dilation=(1, 2**31 - 1),
    ),
}


def random_case(seed, layers=4):
    """Arguments for `check_shapes`."""
    rng = np.random.default_rng(seed)

    def draw(low, high, count=2):
        return tuple(rng.integers(low, high + 1, count).tolist())

    padding = "same" if seed % 3 == 0 else (draw(0, 4), draw(0, 4))
    arguments = dict(stride=draw(1, 3), padding=padding, dilation=draw(1, 3))
    shapes = []
    while len(shapes) < layers:
        batch, groups, outputs, channels = *draw(1, 3, 3), *draw(1, 2, 1)
        size, kernel_size = draw(1, 9), draw(1, 4)
        counts, _ = geometry(size, kernel_size, **arguments)
        if all(counts):
            shape = (batch, groups * channels, *size)
            shapes.append((shape, (groups * outputs, channels, *kernel_size)))
    return dict(shapes=shapes, **arguments)


def check_non_finite_pixels(mode, axes, stride=(2, 3), dilation=(2, 1)):
    """NaN and inf reach the outputs that read them, and stay out of the gradient for them."""
    arguments = dict(stride=stride, padding=((1, 0), (0, 2)), dilation=dilation)
    run = compile_conv(mode, axes, **arguments)
    for shape, kernel_shape in LAYERS[::2]:
        size, _ = geometry(shape[-2:], kernel_shape[2:], **arguments)
        x, kernel, g = normal(shape, kernel_shape, (shape[0], kernel_shape[0], *size))
        x[0, 0, 1, 1], x[1, 1, 3, 3], x[0, -1, -1, -1] = np.nan, np.inf, np.nan
        if stride == (2, 3):  # No window reads an even row
            x[:, :, 2] = np.nan
        groups = shape[1] // kernel_shape[1]
        with np.errstate(invalid="ignore"):
            expected = brute_force(x, kernel, g, groups, **arguments)
            results = run(x, kernel, g)
        assert 0 < np.isnan(expected[0]).mean() < 0.5
        for result, value in zip(results, expected, strict=True):
            assert_close(result, value)


def with_nans(x, kernel, g, groups):
    """The arrays with a NaN in one pixel, and then in one cotangent, of the first group and image.

    With each comes where the output and the two gradients are free to be NaN or not. That is in
    a cotangent's own group and image, since it may meet the padding or the stride's gaps.
    """
    free = [np.zeros(array.shape, bool) for array in (g, x, kernel)]
    spoilt = x.copy()
    spoilt[(0,) * (x.ndim - 2)][x.shape[-2] // 2, x.shape[-1] // 2] = np.nan
    yield (spoilt, kernel, g), [np.False_] * 3

    spoilt = g.copy()
    spoilt.flat[0] = np.nan
    # The cotangent reaches all the members of a map that it lacks
    members = tuple(slice(None) if n == 1 else 0 for n in g.shape[:-4])
    free[1][members][..., 0, : x.shape[-3] // groups, :, :] = True
    free[2][members][..., 0, :, :, :] = True
    yield (x, kernel, spoilt), free


def assert_confined(result, expected, is_free, dtype):
    """`assert_close`, but for NaNs where it ``is_free`` to have them."""
    assert_close(result, np.where(is_free & np.isnan(result), np.nan, expected), dtype)


def check_nans_stay_apart(mode, axes, shape, kernel_shape, dtype, **arguments):
    """Neither a pixel nor a cotangent reaches another group or another image."""
    size, _ = geometry(shape[-2:], kernel_shape[2:], **arguments)
    arrays = normal(
        shape, kernel_shape, (shape[0], kernel_shape[0], *size), dtype=dtype
    )
    run, groups = (
        compile_conv(mode, axes, dtype, **arguments),
        shape[1] // kernel_shape[1],
    )
    for spoilt, free in with_nans(*arrays, groups):
        expected = brute_force(*spoilt, groups, **arguments)
        for each in zip(run(*spoilt), expected, free, strict=True):
            assert_confined(*each, dtype)


def check_scratch_memory(mode, axes):
    """The patches of these layers would take over 50 MB, and may take a fifth of that."""
    run = compile_conv(mode, axes, padding="same")
    run(*normal((1, 1, 1, 1), (1, 1, 1, 1), (1, 1, 1, 1)))
    for shape, kernel_shape in [
        ((1, 2, 200, 150), (2, 2, 15, 15)),
        ((1, 2, 1, 25000), (2, 2, 1, 301)),
        ((120, 2, 16, 16), (2, 1, 15, 15)),
    ]:
        x, kernel = np.ones(shape, "float32"), np.ones(kernel_shape, "float32")
        tracemalloc.start()
        results = run(x, kernel, x)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert x.nbytes < peak < 10e6
        # Each of the three counts every product once
        count = shape[0] * 2 * kernel_shape[1]
        for length, taps in zip(shape[2:], kernel_shape[2:], strict=True):
            count *= length * taps - (taps // 2) * (taps // 2 + 1)
        assert [result.sum(dtype="float64") for result in results] == [count] * 3


def check_higher_derivatives(mode, axes):
    """Compare three orders of derivative along a line with those of an exact polynomial."""
    arguments = dict(stride=(2, 1), padding=((1, 0), (1, 1)), groups=2)
    shapes = (2, 4, 5, 4), (2, 2, 2, 3)
    x0, kernel0, dx0, dkernel0 = normal(*shapes, *shapes, dtype="float64")

    def layer(x, kernel):
        return brute_force(x, kernel, **arguments)[0]

    # A convolution is bilinear, so along the line each output is a quadratic
    terms = [layer(x0, kernel0), layer(dx0, kernel0) + layer(x0, dkernel0)]
    terms.append(layer(dx0, dkernel0))
    cost = sum(np.polynomial.Polynomial(c) ** 2 for c in np.reshape(terms, (3, -1)).T)
    expected = [cost.deriv(order)(0) for order in (1, 2, 3)]

    arrays = [to_layout(x0, axes), kernel0, to_layout(dx0, axes), dkernel0]
    x, kernel, dx, dkernel = inputs = variables(*arrays)
    out = conv_2d(x, kernel, axes=axes, **arguments)
    orders = [(out**2).sum()]
    for _ in range(3):
        for_x, for_kernel = pt.grad(orders[-1], [x, kernel])
        orders.append((for_x * dx).sum() + (for_kernel * dkernel).sum())
    forward = partial(pushforward, use_op_pushforward=True)
    outputs = [
        *orders[1:],
        forward(orders[1], [x, kernel], [dx, dkernel]),
        forward(out, x, dx),
        forward(out, kernel, dkernel),
    ]
    *results, along_x, along_kernel = pytensor.function(inputs, outputs, mode=mode)(
        *arrays
    )
    np.testing.assert_allclose(np.array(results), [*expected, expected[1]], rtol=1e-11)
    assert_close(from_layout(along_x, axes), layer(dx0, kernel0), "float64")
    assert_close(from_layout(along_kernel, axes), layer(x0, dkernel0), "float64")


#: The batch axes of the input, the kernel and the cotangent
BATCHES = {
    "input": [(3,), (), (3,)],
    "kernel": [(), (3,), ()],
    "cotangent": [(), (), (3,)],
    "broadcast": [(2, 1), (3,), (2, 3)],
    "empty": [(0,), (0,), (0,)],
}


def check_vectorize(mode, axes, batches):
    """Each member of a batch gets its own output and its own two gradients."""
    arguments = dict(stride=(2, 1), padding=((1, 0), (1, 1)), groups=2)
    cores = (2, 4, 5, 4), (6, 2, 2, 3), (2, 6, 3, 4)
    arrays = normal(*(batch + core for batch, core in zip(batches, cores, strict=True)))
    x, kernel, g = inputs = [pt.ftensor4() for _ in cores]
    out = conv_2d(x, kernel, axes=axes, **arguments)
    batched = [
        pt.ftensor4()
        if not batch
        else pt.tensor(
            dtype="float32", shape=[1 if n == 1 else None for n in batch] + [None] * 4
        )
        for batch in batches
    ]
    outputs = vectorize_graph(
        [out, *pullback(out, [x, kernel], g)], dict(zip(inputs, batched, strict=True))
    )
    fn = pytensor.function(batched, outputs, mode=mode)
    out, dx, dkernel = fn(
        to_layout(arrays[0], axes), arrays[1], to_layout(arrays[2], axes)
    )
    results = from_layout(out, axes), from_layout(dx, axes), np.asarray(dkernel)

    batch = np.broadcast_shapes(*batches)
    arrays = [np.broadcast_to(array, batch + array.shape[-4:]) for array in arrays]
    expected = [np.zeros(batch + cores[i]) for i in (2, 0, 1)]
    for member in np.ndindex(batch):
        values = brute_force(*(array[member] for array in arrays), **arguments)
        for total, value in zip(expected, values, strict=True):
            total[member] = value
    for result, value, used in zip(
        results, expected, [(0, 1), (1, 2), (0, 2)], strict=True
    ):
        assert result.shape[:-4] == np.broadcast_shapes(*(batches[i] for i in used))
        assert_close(np.broadcast_to(result, value.shape), value)


#: An input's shape, a kernel's, and what is wrong with them at groups=2 and dilation=2
BAD_SHAPES = [
    ((1, 3, 5, 5), (2, 1, 2, 2), "channels number 3, which groups=2 does not divide"),
    (
        (1, 4, 5, 5),
        (2, 1, 2, 2),
        "has 4 channels, but the kernel takes 1 for each of groups=2",
    ),
    ((1, 2, 5, 5), (3, 1, 2, 2), "outputs number 3, which groups=2 does not divide"),
    ((1, 2, 5, 4), (2, 1, 3, 3), "spans 5 pixels at dilation=2, more than .* length 4"),
    ((1, 2, 0, 5), (2, 1, 1, 1), "The input has a spatial length of 0"),
    ((1, 2, 5, 5), (2, 1, 1, 0), "The kernel has a spatial length of 0"),
    ((0, 2, 2**19, 2**19), (2, 1, 1, 1), r"pixels, more than 2\*\*36"),
]


def check_runtime_errors(mode):
    """Shapes that are known only at the call are refused there, cotangents included."""
    x, kernel, g = (pt.ftensor4() for _ in range(3))
    out = conv_2d(x, kernel, dilation=2, groups=2)
    fn = pytensor.function([x, kernel], out, mode=mode)
    for shape, kernel_shape, message in BAD_SHAPES:
        with pytest.raises(ValueError, match=message):
            fn(np.zeros(shape, "float32"), np.zeros(kernel_shape, "float32"))

    for op, inputs, operand, size, bad in [
        (ConvInputGrad, [g, kernel], (2, 1, 2, 2), 5, [(1, 2, 3, 2), (1, 4, 3, 3)]),
        (ConvKernelGrad, [x, g], (1, 2, 5, 5), 2, [(1, 2, 4, 3), (2, 2, 3, 3)]),
    ]:
        fn = pytensor.function(
            inputs, op(dilation=2)(*inputs, 2, size, size), mode=mode
        )
        for shape in bad:
            shapes = (shape if v is g else operand for v in inputs)
            with pytest.raises(ValueError, match="Expected an array of length"):
                fn(*normal(*shapes))

    # A gradient can be vast, though its operands are one pixel each
    vast = 2**19 + 1
    for op, inputs in [
        (ConvInputGrad(stride=vast), [g, kernel]),
        (ConvKernelGrad(padding=vast // 2), [x, g]),
    ]:
        size = vast * inputs[0].shape[-2:]
        fn = pytensor.function(inputs, op(*inputs, 1, *size), mode=mode)
        with pytest.raises(ValueError, match=r"pixels, more than 2\*\*36"):
            fn(*normal((1, 1, 1, 1), (1, 1, 1, 1)))
