import pytest

from tests.tensor.pool_contract import PoolContract
from tests.tensor.spatial_utils import LAYOUTS, reversed_rows


pytest.importorskip("torch")


class TestPool(PoolContract):
    mode = "PYTORCH"
    # The linker takes no array with a negative stride
    layouts = [layout for layout in LAYOUTS if layout is not reversed_rows]
