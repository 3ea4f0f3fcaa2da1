import pytest

import pytensor.tensor as pt
from pytensor.tensor.pool import pool_2d
from tests.link.numba.test_basic import compare_numba_and_py
from tests.tensor import test_pool
from tests.tensor.pool_contract import PoolContract
from tests.tensor.spatial_utils import sample


pytest.importorskip("numba")

pytestmark = pytest.mark.filterwarnings("error:Numba will use object mode")


class TestPool(PoolContract):
    mode = "NUMBA"


class TestPoolInGraphs(test_pool.TestPoolInGraphs):
    mode = "NUMBA"


@pytest.mark.parametrize(
    "kwargs", [dict(ws=(6, 2), padding=1), dict(ws=2, stride=3, ceil_mode=True)]
)
def test_against_python(kwargs):
    x = pt.tensor3()
    out = pool_2d(x, **kwargs)
    grad = pt.grad((out**2).sum(), x)
    data = sample((2, 7, 8), x.dtype, "ties")
    compare_numba_and_py([x], [out, grad, pt.grad(grad.sum(), x)], [data])
