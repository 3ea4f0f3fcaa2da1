import pytest

from tests.tensor import test_resize
from tests.tensor.resize_contract import ResizeContract


pytest.importorskip("numba")

pytestmark = pytest.mark.filterwarnings("error:Numba will use object mode")


class TestResize(ResizeContract):
    mode = "NUMBA"


class TestResizeInGraphs(test_resize.TestResizeInGraphs):
    mode = "NUMBA"
