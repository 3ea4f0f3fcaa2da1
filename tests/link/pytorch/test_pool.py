import pytest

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


torch = pytest.importorskip("torch")


@pytest.mark.parametrize("name", WORKED_EXAMPLES)
def test_worked_examples(name):
    """Values and gradients that can be checked by eye."""
    check_worked_example("PYTORCH", *WORKED_EXAMPLES[name])


# The linker takes no array with a negative stride
@pytest.mark.parametrize(
    "name", [name for name in HARD_CASES if "negative-stride" not in name]
)
def test_hard_cases(name):
    """Awkward windows, dtypes and data give brute force's value and derivatives."""
    arrays, arguments = HARD_CASES[name]
    # The kernels are never traced, so compiling the calls to them would only take time
    with torch.compiler.set_stance("force_eager"):
        check_pool("PYTORCH", arrays, **arguments)


@pytest.mark.parametrize("name", LAYERS)
def test_in_larger_graphs(name):
    """The layer works under `vectorize`, forward mode and higher derivatives."""
    check_graphs("PYTORCH", *LAYERS[name], TRANSFORMS)


@pytest.mark.parametrize("name", RUNTIME_ERRORS)
def test_runtime_errors(name):
    """A shape that is only known at the call gets the same error as a static one."""
    check_runtime_errors("PYTORCH", *RUNTIME_ERRORS[name])


def test_mismatched_cotangent():
    """A cotangent of the wrong shape is refused, and not read out of bounds."""
    check_mismatched_cotangent("PYTORCH")
