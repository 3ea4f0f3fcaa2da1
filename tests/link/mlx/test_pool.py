import pytest

from pytensor.compile.mode import MLX, Mode
from pytensor.link.mlx import MLXLinker
from tests.tensor.spatial.graphs import TRANSFORMS, check_graphs, check_runtime_errors
from tests.tensor.spatial.pool_cases import (
    HARD_CASES,
    LAYERS,
    RUNTIME_ERRORS,
    WORKED_EXAMPLES,
)
from tests.tensor.spatial.pool_checks import (
    check_mismatched_cotangent,
    check_pool,
    check_worked_example,
)


pytest.importorskip("mlx.core")

# On a CPU, `mx.compile` runs a C++ compiler for each fused kernel, so few tests use it
EAGER = Mode(MLXLinker(use_compile=False), MLX.provided_optimizer)


@pytest.mark.parametrize("name", ["strided", "average-float64"])
def test_compiled(name):
    """The kernels can be traced by `mx.compile`, and lose nothing to its fusion."""
    arrays, arguments = HARD_CASES[name]
    same_shape = [array for array in arrays if array.shape == arrays[0].shape]
    check_pool("MLX", same_shape, **arguments)


@pytest.mark.parametrize("name", WORKED_EXAMPLES)
def test_worked_examples(name):
    """Values and gradients that can be checked by eye."""
    check_worked_example(EAGER, *WORKED_EXAMPLES[name])


@pytest.mark.parametrize("name", HARD_CASES)
def test_hard_cases(name):
    """Awkward windows, dtypes and data give brute force's value and derivatives."""
    arrays, arguments = HARD_CASES[name]
    check_pool(EAGER, arrays, **arguments)


@pytest.mark.parametrize("name", LAYERS)
def test_in_larger_graphs(name):
    """The layer works under `vectorize`, forward mode and higher derivatives."""
    check_graphs(EAGER, *LAYERS[name], TRANSFORMS)


@pytest.mark.parametrize("name", RUNTIME_ERRORS)
def test_runtime_errors(name):
    """A shape that is only known at the call gets the same error as a static one."""
    check_runtime_errors("MLX", *RUNTIME_ERRORS[name])


def test_mismatched_cotangent():
    """A cotangent of the wrong shape is refused, and not read out of bounds."""
    check_mismatched_cotangent(EAGER)
