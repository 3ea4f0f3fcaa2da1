import pytest

from tests.tensor import test_pool
from tests.tensor.pool_contract import PoolContract


pytest.importorskip("numba")

pytestmark = pytest.mark.filterwarnings("error:Numba will use object mode")


class TestPool(PoolContract):
    mode = "NUMBA"


class TestPoolInGraphs(test_pool.TestPoolInGraphs):
    mode = "NUMBA"
