from functools import cache

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.tensor.conv import Conv, ConvInputGrad, ConvKernelGrad
from pytensor.tensor.spatial.sweeps import image_shape, kernel_shape, output_shape
from tests.tensor.conv_checks import (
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


numba = pytest.importorskip("numba")
from pytensor.link.numba.dispatch import conv


pytestmark = pytest.mark.filterwarnings("error:Numba will use object mode")


@cache
def compiled_kernel(channels_last, result):
    return numba.njit(conv._kernel(channels_last, result, True), error_model="numpy")


@pytest.fixture
def kernels(monkeypatch):
    """A mode in which the Ops run Numba's kernels from Python.

    Numba takes seconds for each graph, but the kernels take their geometry at run time.
    """

    def run(op, layer, *operands):
        batch = len(operands[0])
        shapes = (
            image_shape(layer, batch),
            kernel_shape(layer),
            output_shape(layer, batch),
        )
        arrays = [np.zeros(shape, operands[0].dtype) for shape in shapes]
        for role, operand in zip(op.roles, operands, strict=False):
            arrays[role][...] = operand
        kernel = compiled_kernel(layer.channels_last, op.roles[2])
        kernel(layer, batch, *(array.ravel() for array in arrays))
        return arrays[op.roles[2]]

    for op_type in (Conv, ConvInputGrad, ConvKernelGrad):
        monkeypatch.setattr(op_type, "reference", run)
    return "FAST_COMPILE"


@pytest.mark.parametrize("axes", LAYOUTS)
@pytest.mark.parametrize("name", CASES)
def test_against_brute_force(kernels, name, axes):
    """Every kind of layer gives brute force's value and gradients."""
    check_shapes(kernels, axes, **CASES[name] | dict(dtype="float32"))


@pytest.mark.parametrize("seed", range(40))
def test_random_layers(kernels, seed):
    """So do layers that nobody chose."""
    check_shapes(kernels, (FIRST, LAST)[seed % 2], **random_case(seed, 6))


@pytest.mark.parametrize("axes", LAYOUTS)
def test_several_strips(kernels, axes):
    """Strips that end in the middle of a row join up."""
    shapes = [((2, 64, 25, 47), (4, 32, 2, 2))]
    assert 25 * 23 > max(conv.STRIP_SIZE // (32 * 2 * 2), conv.MIN_STRIP_PIXELS)
    check_shapes(kernels, axes, shapes, stride=(1, 2), padding=((0, 1), (1, 0)))


@pytest.mark.parametrize("axes", LAYOUTS)
def test_non_finite_pixels(kernels, axes):
    """NaN and inf reach only the outputs that read them."""
    check_non_finite_pixels(kernels, axes)


@pytest.mark.parametrize("axes", LAYOUTS)
def test_scratch_memory(kernels, axes):
    """Scratch memory is bounded for a large image, a long row and a long batch."""
    check_scratch_memory(kernels, axes)


def test_whole_graph():
    """The three Ops compile, with batch axes that are many or empty."""
    check_shapes("NUMBA", LAST, **CASES["two-batches"])


def test_float64_in_any_memory_order():
    """A read-only kernel and a strided input with no batch are read as they lie."""
    x, kernel = normal((3, 6, 10), (2, 3, 2, 2), dtype="float64")
    x = x[:, ::-1, ::2]
    variable = pt.dtensor3()
    out = pt.conv_2d(variable, kernel, padding=1)
    result = pytensor.function([variable], out, mode="NUMBA")(x)
    assert_close(result, brute_force(x, kernel, padding=1)[0], "float64")


def test_runtime_errors():
    """A shape that is only known at the call gets the same error as a static one."""
    check_runtime_errors("NUMBA")
