import pytest

import pytensor.tensor as pt
from pytensor.tensor.pool import pool_2d
from tests.link.numba.test_basic import compare_numba_and_py
from tests.tensor.spatial.graphs import (
    GRAPHS,
    TRANSFORMS,
    check_graphs,
    check_runtime_errors,
)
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
from tests.tensor.spatial_utils import sample


pytest.importorskip("numba")
from tests.link.numba.shared_kernels import SHARED_KERNELS


pytestmark = pytest.mark.filterwarnings("error:Numba will use object mode")


@pytest.mark.parametrize("name", WORKED_EXAMPLES)
def test_worked_examples(name):
    """Values and gradients that can be checked by eye."""
    check_worked_example(SHARED_KERNELS, *WORKED_EXAMPLES[name])


# Numba has no float16
@pytest.mark.parametrize("name", [name for name in HARD_CASES if "float16" not in name])
def test_hard_cases(name):
    """Awkward windows, dtypes and data give brute force's value and derivatives."""
    arrays, arguments = HARD_CASES[name]
    check_pool(SHARED_KERNELS, arrays, **arguments)


@pytest.mark.parametrize(
    "name", ["channels-last-long", "average-whole-plane-uint8", "bool"]
)
def test_compiled_whole(name):
    """The closures around the kernels compile too, for each kind of Op and input."""
    arrays, arguments = HARD_CASES[name]
    check_pool("NUMBA", arrays, **arguments)


@pytest.mark.parametrize("name", LAYERS)
def test_in_larger_graphs(name):
    """The layer works under shape inference, joins, loops, `vectorize` and derivatives."""
    mode = "NUMBA" if name == "max" else SHARED_KERNELS
    check_graphs(mode, *LAYERS[name], GRAPHS if mode == "NUMBA" else TRANSFORMS)


@pytest.mark.parametrize("name", RUNTIME_ERRORS)
def test_runtime_errors(name):
    """A shape that is only known at the call gets the same error as a static one."""
    check_runtime_errors("NUMBA", *RUNTIME_ERRORS[name])


def test_mismatched_cotangent():
    """A cotangent of the wrong shape is refused, and not read out of bounds."""
    check_mismatched_cotangent(SHARED_KERNELS)


@pytest.mark.parametrize(
    "arguments", [dict(ws=(6, 2), padding=1), dict(ws=2, stride=3, ceil_mode=True)]
)
def test_against_python(arguments):
    """The value and two orders of derivative equal the Python linker's."""
    x = pt.tensor3("x")
    out = pool_2d(x, **arguments)
    grad = pt.grad((out**2).sum(), x)
    data = sample((2, 7, 8), x.dtype, "ties")
    # The kernels are linked by symbol, so they cannot be run as plain Python
    compare_numba_and_py(
        [x], [out, grad, pt.grad(grad.sum(), x)], [data], eval_obj_mode=False
    )
