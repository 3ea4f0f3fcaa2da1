import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.tensor.resize import Resize, resize
from pytensor.tensor.spatial import OutputSize
from tests.link.numba.test_basic import compare_numba_and_py
from tests.tensor.spatial.graphs import (
    GRAPHS,
    TRANSFORMS,
    check_graphs,
    check_runtime_errors,
)
from tests.tensor.spatial.resize_cases import (
    HARD_CASES,
    LAYERS,
    RUNTIME_ERRORS,
    WORKED_EXAMPLES,
)
from tests.tensor.spatial.resize_checks import (
    check_flat_images,
    check_mismatched_cotangent,
    check_resize,
    check_size_as_input,
    check_size_from_shape,
    check_worked_example,
)
from tests.tensor.spatial_utils import sample


pytest.importorskip("numba")
from tests.link.numba.shared_kernels import SHARED_KERNELS


pytestmark = pytest.mark.filterwarnings("error:Numba will use object mode")


@pytest.mark.parametrize("name", WORKED_EXAMPLES)
def test_worked_examples(name):
    """Values that can be checked by eye."""
    check_worked_example(SHARED_KERNELS, *WORKED_EXAMPLES[name])


# Numba has no float16
@pytest.mark.parametrize("name", [name for name in HARD_CASES if "float16" not in name])
def test_hard_cases(name):
    """Awkward scales, dtypes and data give brute force's value, range and gradient."""
    arrays, arguments = HARD_CASES[name]
    check_resize(SHARED_KERNELS, arrays, **arguments)


@pytest.mark.parametrize(
    "name", ["channels-last-nearest-double", "antialias-awkward", "linear-uint8"]
)
def test_compiled_whole(name):
    """The closures around the kernels compile too, for each kind of Op and input."""
    arrays, arguments = HARD_CASES[name]
    check_resize("NUMBA", arrays, **arguments)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_flat_images_stay_flat(dtype):
    """A flat image keeps its ties, white stays 255, and the greatest float stays finite."""
    check_flat_images(SHARED_KERNELS, dtype)


@pytest.mark.parametrize("name", LAYERS)
def test_in_larger_graphs(name):
    """The layer works under shape inference, joins, loops, `vectorize` and derivatives."""
    mode = "NUMBA" if name == "linear" else SHARED_KERNELS
    check_graphs(mode, *LAYERS[name], GRAPHS if mode == "NUMBA" else TRANSFORMS)


def test_size_from_shape():
    """One function follows another array's size from call to call."""
    check_size_from_shape("NUMBA")


def test_size_as_input():
    """A length can be an input of the function, and is checked at the call."""
    check_size_as_input("NUMBA")


@pytest.mark.parametrize("name", RUNTIME_ERRORS)
def test_runtime_errors(name):
    """A shape that is only known at the call gets the same error as a static one."""
    check_runtime_errors("NUMBA", *RUNTIME_ERRORS[name])


def test_mismatched_cotangent():
    """A cotangent of the wrong shape is refused, and not read out of bounds."""
    check_mismatched_cotangent(SHARED_KERNELS)


def test_against_python():
    """Each way of giving the size, and the shape Op alone, equal the Python linker's."""
    x = pt.tensor3("x")
    outputs = [
        resize(x, 2),
        resize(x, size=x.shape[-2:] + 3),
        resize(x, (0.4, 1.5), "linear", antialias=True),
    ]
    grad = pt.grad(sum(out.sum() for out in outputs), x)
    size = OutputSize(Resize(0.4))(x.shape[1], x.shape[2])
    # The kernels are linked by symbol, so they cannot be run as plain Python
    compare_numba_and_py(
        [x], [*outputs, grad, *size], [sample((2, 7, 8), x.dtype)], eval_obj_mode=False
    )


def test_size_vector_is_not_read_past_its_end():
    """The Op itself takes a vector of unknown length, and Numba checks no bounds."""
    x, size = pt.dmatrix("x"), pt.lvector("size")
    fn = pytensor.function([x, size], Resize()(x, size), mode="NUMBA")
    assert fn(np.ones((2, 2)), [3, 9]).shape == (3, 9)
    for values in [3], [3, 5, 7]:
        with pytest.raises(ValueError, match="size must be one value or a pair"):
            fn(np.ones((2, 2)), values)
