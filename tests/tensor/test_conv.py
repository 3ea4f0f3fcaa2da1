import pickle

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor.conv import BaseConv, Conv, conv_2d
from tests.tensor.spatial.conv import (
    BAD_SHAPES,
    BATCHES,
    CASES,
    FIRST,
    LAST,
    LAYOUTS,
    assert_close,
    brute_force,
    check_higher_derivatives,
    check_non_finite_pixels,
    check_runtime_errors,
    check_scratch_memory,
    check_shapes,
    check_vectorize,
    normal,
    random_case,
    variables,
)


PYTHON = "FAST_COMPILE"


@pytest.mark.parametrize(
    "arguments, expected",
    [
        (dict(), [21, 32, 43, 54]),
        (dict(stride=(1, 2)), [21, 43]),
        (dict(padding=(0, 1)), [10, 21, 32, 43, 54, 5]),
        (dict(padding="same"), [21, 32, 43, 54, 5]),
        (dict(padding="same", dilation=2), [20, 31, 42, 53, 4]),
        (dict(padding=((0, 0), (2, 0)), stride=3), [0, 32]),
    ],
)
def test_worked_examples(arguments, expected):
    """Each digit shows one pixel, so the kernel is seen not to be flipped."""
    out = pt.conv_2d([[[1.0, 2, 3, 4, 5]]], [[[[1.0, 10]]]], **arguments)
    assert out.eval(mode=PYTHON).tolist() == [[expected]]


@pytest.mark.parametrize("axes", LAYOUTS)
@pytest.mark.parametrize("name", CASES)
def test_against_brute_force(name, axes):
    """Every kind of layer gives brute force's value and gradients."""
    check_shapes(PYTHON, axes, **CASES[name])


@pytest.mark.parametrize("seed", range(30))
def test_random_layers(seed):
    """So do layers that nobody chose."""
    check_shapes(PYTHON, (FIRST, LAST)[seed % 2], **random_case(seed))


@pytest.mark.parametrize("axes", LAYOUTS)
def test_non_finite_pixels(axes):
    """NaN and inf reach only the outputs that read them."""
    check_non_finite_pixels(PYTHON, axes)


def test_scratch_memory():
    """Scratch memory is bounded for a large image, a long row and a long batch."""
    check_scratch_memory(PYTHON, LAST)


@pytest.mark.parametrize("axes", LAYOUTS)
def test_higher_derivatives(axes):
    """Both arguments have exact derivatives of any order, in both directions."""
    check_higher_derivatives(PYTHON, axes)


@pytest.mark.parametrize("axes", LAYOUTS)
@pytest.mark.parametrize("name", BATCHES)
def test_vectorize(name, axes):
    """Any of the input, the kernel and the cotangent may have batch axes."""
    check_vectorize(PYTHON, axes, BATCHES[name])


def test_vectorize_keeps_static_shapes():
    """A batch of kernels loses no static length."""
    x, kernel = pt.tensor(shape=(4, 8, 9)), pt.tensor(shape=(6, 2, 3, 3))
    out = conv_2d(x, kernel, groups=2)
    outputs = [out, *pullback(out, [x, kernel], out)]
    batched = vectorize_graph(outputs, {kernel: pt.tensor(shape=(5, 6, 2, 3, 3))})
    assert [v.type.shape for v in batched] == [(5, *v.type.shape) for v in outputs]


@pytest.mark.parametrize(
    "input_dtype, kernel_dtype",
    [
        ("float16", "float16"),
        ("float32", "float64"),
        ("float64", "float32"),
        ("uint8", "float32"),
        ("int64", "float32"),
        ("float32", "bool"),
    ],
)
def test_dtypes(input_dtype, kernel_dtype):
    """The output and the gradients of floats have the dtype that `dot` gives."""
    x, kernel = normal((2, 5, 6), (3, 2, 2, 2))
    arrays = abs(9 * x).astype(input_dtype), kernel.astype(kernel_dtype)
    inputs = variables(*arrays)
    out = conv_2d(*inputs)
    dtype = pt.dot(*(v.ravel() for v in inputs)).dtype
    outputs = [out, *pullback(out, inputs, pt.ones_like(out))]
    results = pytensor.function(inputs, outputs, mode=PYTHON)(*arrays)
    expected = brute_force(*arrays, np.ones((3, 4, 5)))
    assert_close(results[0], expected[0], dtype)
    for array, result, value in zip(arrays, results[1:], expected[1:], strict=True):
        if array.dtype.kind == "f":
            assert_close(result, value, dtype)


def test_float16_is_summed_wider():
    """Adding a tap at a time in float16 would stop at 2048."""
    ones = np.ones((1, 1, 64, 64), "float16")
    assert conv_2d(ones, ones).eval(mode=PYTHON).item() == 4096


@pytest.mark.parametrize(
    "shape, kernel_shape, axes, expected",
    [
        ((2, 4, 9, 8), (6, 2, 3, 3), FIRST, (2, 6, 4, 3)),
        ((None, 9, 8, 4), (6, 2, 3, 1), LAST, (None, 4, 4, 6)),
        ((None, None, 8), (6, None, 3, 3), FIRST, (6, None, 3)),
        ((4, 9, 8), (None, 2, 3, None), FIRST, (None, 4, None)),
    ],
)
def test_static_shapes(shape, kernel_shape, axes, expected):
    """The output has each length that can be known, and a gradient its argument's size."""
    x, kernel = pt.tensor(shape=shape), pt.tensor(shape=kernel_shape)
    out = conv_2d(x, kernel, 2, groups=2, axes=axes)
    assert out.type.shape == expected
    for v, grad in zip(
        [x, kernel], pullback(out, [x, kernel], out.type()), strict=True
    ):
        assert grad.type.shape == v.type.shape


@pytest.mark.parametrize("axes", LAYOUTS)
def test_shapes_need_no_convolution(axes):
    """The shapes of the output and of the gradients come without running them."""
    arrays = normal((2, 4, 9, 4), (6, 2, 3, 2))
    inputs = variables(*arrays)
    out = conv_2d(*inputs, (2, 1), "same", dilation=2, groups=2, axes=axes)
    outputs = [out, *pullback(out, inputs, out)]
    mode = pytensor.compile.Mode("py", "fast_run")
    fn = pytensor.function(inputs, [v.shape for v in outputs], mode=mode)
    assert not any(
        isinstance(node.op, BaseConv) for node in fn.maker.fgraph.apply_nodes
    )
    results = pytensor.function(inputs, outputs, mode=PYTHON)(*arrays)
    assert [tuple(shape) for shape in fn(*arrays)] == [r.shape for r in results]


def test_equal_arguments_give_equal_ops():
    """However the arguments are spelled, equal layers can be merged."""
    op = Conv(2, 1, 1)
    assert op == Conv([2, 2], ((1, 1), 1), np.int8(1)) and op != Conv(2, 1, 2)
    assert str(op) == (
        "Conv{stride=(2, 2), padding=(1, 1), dilation=(1, 1), axes=(-2, -1), is_bank=False}"
    )
    x, kernel = pt.tensor4(), pt.tensor4()
    assert conv_2d(x, kernel, axes=(1, 2)).owner.op == Conv(padding="valid", axes=LAST)


@pytest.mark.parametrize(
    "arguments, error, message",
    [
        (dict(stride=0), ValueError, "stride must be between 1 and .* got 0"),
        (dict(stride=1.5), TypeError, "stride must hold integers, got 1.5"),
        (dict(stride=(1, 1, 1)), ValueError, "stride must be one value or a pair"),
        (dict(dilation=(1, 0)), ValueError, "dilation must be between 1 and .* got 0"),
        (
            dict(dilation=pt.lscalar("d")),
            TypeError,
            "dilation must be known .* got d, which is symbolic",
        ),
        (
            dict(groups=pt.tensor4().shape[1]),
            TypeError,
            r"groups .*symbolic.*type\.shape",
        ),
        (
            dict(padding=pt.tensor4().shape[-1] // 2),
            TypeError,
            "symbolic.*padding='same'",
        ),
        (dict(padding="reflect"), ValueError, r"pt\.pad"),
        (dict(stride=None, padding=2), TypeError, "there is no bias"),
        (dict(stride=pt.fvector("bias")), TypeError, "got bias.*there is no bias"),
        (dict(stride=np.ones(2)), TypeError, "there is no bias"),
        (
            dict(input=pt.matrix(), kernel=pt.matrix()),
            ValueError,
            r"signal\.convolve2d",
        ),
        (dict(stride="same"), TypeError, "stride .* Did you mean padding='same'"),
        (dict(padding=-1), ValueError, "padding must be between 0 and .* got -1"),
        (dict(padding="full"), ValueError, "padding must be .* got 'full'"),
        (dict(groups=0), ValueError, "groups must be between 1 and .* got 0"),
        (dict(groups=2.0), TypeError, "groups must hold integers, got 2.0"),
        (dict(axes=(0, 1)), ValueError, r"axes must be .* got \(0, 1\)"),
        (dict(axes=(-1, -2)), ValueError, r"axes must be .* got \(-1, -2\)"),
        (dict(axes=(3, 4)), ValueError, "out of range"),
        (
            dict(input=pt.matrix()),
            ValueError,
            "input must have at least three .* got 2",
        ),
        (dict(kernel=pt.tensor3()), ValueError, "kernel must have the four .* got 3"),
        (dict(input=pt.ztensor4()), TypeError, "floats, got complex128 and float32"),
        (dict(input=pt.btensor4(), kernel=pt.itensor4()), TypeError, "int8 and int32"),
    ],
)
def test_bad_arguments(arguments, error, message):
    """The error names the argument and its value."""
    with pytest.raises(error, match=message):
        conv_2d(**dict(input=pt.ftensor4(), kernel=pt.ftensor4()) | arguments)


@pytest.mark.parametrize("shape, kernel_shape, message", BAD_SHAPES)
def test_bad_static_shapes(shape, kernel_shape, message):
    """Static shapes are refused when the graph is built."""
    x, kernel = pt.tensor(shape=shape), pt.tensor(shape=kernel_shape)
    with pytest.raises(ValueError, match=message):
        conv_2d(x, kernel, dilation=2, groups=2)


@pytest.mark.parametrize(
    "layer, shape, kernel_shape, axes, advice",
    [
        (conv_2d, (1, 8, 8, 3), (4, 3, 5, 5), FIRST, ["axes=(-3, -2)"]),
        (conv_2d, (1, 3, 8, 8), (4, 3, 5, 5), LAST, ["axes=(-2, -1)"]),
        (conv_2d, (2, 3, 16, 16), (3, 1, 5, 5), FIRST, ["groups=3"]),
        (conv_2d, (2, 3, 16, 16), (5, 5, 3, 8), FIRST, ["transpose(3, 2, 0, 1)"]),
        (conv_2d, (None, 3, None, None), (4, 2, 5, 5), FIRST, []),
        (pt.conv_transpose_2d, (2, 3, 9, 9), (8, 3, 2, 2), FIRST, ["swapaxes(0, 1)"]),
        (pt.conv_transpose_2d, (2, 9, 9, 3), (3, 8, 2, 2), FIRST, ["axes=(-3, -2)"]),
        (
            pt.conv_transpose_2d,
            (9, 9, 3),
            (2, 2, 8, 3),
            LAST,
            ["transpose(3, 2, 0, 1)"],
        ),
    ],
)
def test_channel_mismatch(layer, shape, kernel_shape, axes, advice):
    """The message gives both shapes, the kernel's layout, and only advice that would work."""
    with pytest.raises(ValueError) as caught:
        layer(pt.tensor(shape=shape), pt.tensor(shape=kernel_shape), axes=axes)
    facts, *fixes = str(caught.value).split(" It would fit with ")
    layout = "(outputs, channels //" if layer is conv_2d else "(channels, outputs //"
    assert str(shape) in facts and str(kernel_shape) in facts and layout in facts
    assert len(fixes) == len(advice) and all(map(str.__contains__, fixes, advice))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_runtime_errors():
    """A shape that is only known at the call gets the same error as a static one."""
    check_runtime_errors(PYTHON)
