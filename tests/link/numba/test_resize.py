import pytest

import pytensor.tensor as pt
from pytensor.tensor.resize import Resize, resize
from pytensor.tensor.spatial import OutputSize
from tests.link.numba.test_basic import compare_numba_and_py
from tests.tensor import test_resize
from tests.tensor.resize_contract import ResizeContract
from tests.tensor.spatial_utils import sample


pytest.importorskip("numba")

pytestmark = pytest.mark.filterwarnings("error:Numba will use object mode")


class TestResize(ResizeContract):
    mode = "NUMBA"


class TestResizeInGraphs(test_resize.TestResizeInGraphs):
    mode = "NUMBA"


def test_against_python():
    x = pt.tensor3()
    outputs = [
        resize(x, 2),
        resize(x, size=x.shape[-2:] + 3),
        resize(x, (0.4, 1.5), "linear", antialias=True),
    ]
    grad = pt.grad(sum(out.sum() for out in outputs), x)
    size = OutputSize(Resize(0.4))(x.shape[1], x.shape[2])
    compare_numba_and_py([x], [*outputs, grad, *size], [sample((2, 7, 8), x.dtype)])
