import pytest

from tests.tensor.spatial.graphs import TRANSFORMS, check_graphs, check_runtime_errors
from tests.tensor.spatial.resize_cases import (
    HARD_CASES,
    LAYERS,
    RUNTIME_ERRORS,
    WORKED_EXAMPLES,
)
from tests.tensor.spatial.resize_checks import (
    check_flat_images,
    check_float16_gradient,
    check_mismatched_cotangent,
    check_resize,
    check_size_as_input,
    check_size_from_shape,
    check_worked_example,
)


torch = pytest.importorskip("torch")


@pytest.mark.parametrize("name", WORKED_EXAMPLES)
def test_worked_examples(name):
    """Values that can be checked by eye."""
    check_worked_example("PYTORCH", *WORKED_EXAMPLES[name])


# The linker takes no array with a negative stride
@pytest.mark.parametrize(
    "name", [name for name in HARD_CASES if "negative-stride" not in name]
)
def test_hard_cases(name):
    """Awkward scales, dtypes and data give brute force's value, range and gradient."""
    arrays, arguments = HARD_CASES[name]
    # The kernels are never traced, so compiling the calls to them would only take time
    with torch.compiler.set_stance("force_eager"):
        check_resize("PYTORCH", arrays, **arguments)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_flat_images_stay_flat(dtype):
    """A flat image keeps its ties, white stays 255, and the greatest float stays finite."""
    check_flat_images("PYTORCH", dtype)


@pytest.mark.parametrize("name", LAYERS)
def test_in_larger_graphs(name):
    """The layer works under `vectorize`, forward mode and higher derivatives."""
    check_graphs("PYTORCH", *LAYERS[name], TRANSFORMS)


def test_size_from_shape():
    """One function follows another array's size from call to call."""
    check_size_from_shape("PYTORCH")


def test_size_as_input():
    """A length can be an input of the function, and is checked at the call."""
    check_size_as_input("PYTORCH")


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_float16_gradient_accumulates_wider(mode):
    """A pixel's gradient counts more outputs than float16 can."""
    check_float16_gradient("PYTORCH", mode)


@pytest.mark.parametrize("name", RUNTIME_ERRORS)
def test_runtime_errors(name):
    """A shape that is only known at the call gets the same error as a static one."""
    check_runtime_errors("PYTORCH", *RUNTIME_ERRORS[name])


def test_mismatched_cotangent():
    """A cotangent of the wrong shape is refused, and not read out of bounds."""
    check_mismatched_cotangent("PYTORCH")
