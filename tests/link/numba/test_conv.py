import re

import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback
from tests.tensor.spatial.conv import (
    CASES,
    FIRST,
    LAST,
    LAYOUTS,
    assert_close,
    brute_force,
    check_non_finite_pixels,
    check_runtime_errors,
    check_scratch_memory,
    check_shapes,
    normal,
    random_case,
)


pytest.importorskip("numba")
from pytensor.link.numba.dispatch.spatial.conv_im2col import (
    MIN_STRIP_PIXELS,
    STRIP_SIZE,
)
from tests.link.numba.shared_kernels import SHARED_KERNELS


pytestmark = pytest.mark.filterwarnings("error:Numba will use object mode")


@pytest.mark.parametrize("axes", LAYOUTS)
@pytest.mark.parametrize("name", CASES)
def test_against_brute_force(name, axes):
    """Every kind of layer gives brute force's value and gradients."""
    check_shapes(SHARED_KERNELS, axes, **CASES[name] | dict(dtype="float32"))


@pytest.mark.parametrize("seed", range(40))
def test_random_layers(seed):
    """So do layers that nobody chose."""
    check_shapes(SHARED_KERNELS, (FIRST, LAST)[seed % 2], **random_case(seed, 6))


@pytest.mark.parametrize("axes", LAYOUTS)
def test_several_strips(axes):
    """Strips that end in the middle of a row join up."""
    shapes = [((2, 64, 25, 47), (34, 32, 2, 2))]
    assert 25 * 23 > max(STRIP_SIZE // (32 * 2 * 2), MIN_STRIP_PIXELS)
    check_shapes(SHARED_KERNELS, axes, shapes, stride=(1, 2), padding=((0, 1), (1, 0)))


@pytest.mark.parametrize("axes", LAYOUTS)
def test_non_finite_pixels(axes):
    """NaN and inf reach only the outputs that read them."""
    check_non_finite_pixels(SHARED_KERNELS, axes)


@pytest.mark.parametrize("axes", LAYOUTS)
def test_scratch_memory(axes):
    """Scratch memory is bounded for a large image, a long row and a long batch."""
    check_scratch_memory(SHARED_KERNELS, axes)


@pytest.mark.parametrize("axes", LAYOUTS)
@pytest.mark.parametrize("outputs", [1, 2, 4, 7])
def test_few_outputs_in_several_strips(outputs, axes):
    """Rows that fill vectors and leave a remainder, on an image of several strips."""
    shapes = [((1, 5, 140, 70), (outputs, 5, 3, 2))]
    check_shapes(
        SHARED_KERNELS, axes, shapes, padding=((0, 3), (1, 0)), dilation=(1, 2)
    )


def test_static_shapes():
    """A point-spread function, whose layer is laid before compiling."""
    x, kernel, g = normal((1, 20, 23), (1, 1, 7, 9), (1, 14, 15), dtype="float64")
    variable = pt.tensor(dtype="float64", shape=x.shape)
    out = pt.conv_2d(variable, kernel)
    outputs = [out, pullback(out, variable, pt.constant(g))]
    results = pytensor.function([variable], outputs, mode="NUMBA")(x)
    for result, value in zip(results, brute_force(x, kernel, g), strict=False):
        assert_close(result, value, "float64")


@pytest.mark.slow
def test_whole_graph():
    """The three Ops compile, with batch axes that are many or empty."""
    check_shapes("NUMBA", LAST, **CASES["two-batches"])


@pytest.mark.slow
def test_float64_in_any_memory_order():
    """A read-only kernel and a strided input with no batch are read as they lie."""
    x, kernel = normal((3, 6, 10), (2, 3, 2, 2), dtype="float64")
    x = x[:, ::-1, ::2]
    variable = pt.dtensor3()
    out = pt.conv_2d(variable, kernel, padding=1)
    result = pytensor.function([variable], out, mode="NUMBA")(x)
    assert_close(result, brute_force(x, kernel, padding=1)[0], "float64")


def test_each_message_keeps_its_own_text():
    """Before 0.68, Numba can give one `raise` the text of another that has like values."""
    x, kernel, skip = inputs = pt.ftensor3(), pt.ftensor4(), pt.fmatrix()
    out = pt.conv_transpose_2d(x, kernel, 2, size=skip.shape, groups=2)
    ours, python = (
        pytensor.function(inputs, out, m) for m in ("NUMBA", "FAST_COMPILE")
    )
    messages = set()
    for shapes in [
        [(2, 3, 3), (2, 1, 3, 3), (7, 2)],
        [(2, 3, 3), (2, 1, 3, 3), (7, 9)],
        [(2, 3, 3), (2, 1, 3, 3), (0, 7)],
        [(2, 0, 3), (2, 1, 3, 3), (7, 7)],
        [(2, 3, 3), (2, 1, 0, 3), (7, 7)],
        [(4, 3, 3), (2, 1, 3, 3), (7, 7)],
        [(3, 3, 3), (3, 1, 3, 3), (7, 7)],
    ]:
        with pytest.raises(ValueError) as expected:
            python(*normal(*shapes))
        message = str(expected.value).splitlines()[0]
        with pytest.raises(ValueError, match=re.escape(message)):
            ours(*normal(*shapes))
        messages.add(message)
    assert len(messages) == 7


@pytest.mark.slow
def test_runtime_errors():
    """A shape that is only known at the call gets the same error as a static one."""
    check_runtime_errors("NUMBA")
