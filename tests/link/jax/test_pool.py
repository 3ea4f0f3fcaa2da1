import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.tensor.pool import pool_2d
from tests.link.jax.test_basic import compare_jax_and_py
from tests.tensor import test_pool
from tests.tensor.pool_contract import PoolContract, check_pool
from tests.tensor.spatial_utils import assert_close, sample


pytest.importorskip("jax")
from tests.link.jax.kernel_contract import KernelContract, check_computed_input


class TestPool(PoolContract):
    mode = "JAX"


class TestPoolInGraphs(test_pool.TestPoolInGraphs):
    mode = "JAX"


class TestKernels(KernelContract):
    @pytest.fixture(params=[(2,), (3, 2, 1), (16, 1, 8), (31, 1, 15), (128,)], ids=str)
    def layer(self, request):
        return lambda x: pool_2d(x, *request.param)

    def test_input_whose_copies_round_differently(self, layer):
        # Each copy may fuse either product into the sum, and then miss its own maximum
        x, y = pt.tensor4(dtype="float32"), pt.tensor4(dtype="float32")
        check_computed_input(layer, [x, y], x * y + x * x)


def images(h, channels=3, dtype="float32"):
    return sample((2, channels, h, h), dtype)


def compare(data, *args, gradient=False, **kwargs):
    x = pt.tensor4(dtype=data.dtype.name)
    out = pool_2d(x, *args, **kwargs)
    out = pt.grad(out.sum(), x) if gradient else out
    _, result = compare_jax_and_py([x], out, [data])
    assert result.dtype == data.dtype
    return np.asarray(result)


def compare_gradient_with_default_mode(data):
    x = pt.tensor4(dtype="float32")
    grad = pt.grad(pool_2d(x, 2).sum(), x)
    result = np.asarray(grad.eval({x: data}, mode="JAX"))
    assert_close(result, pytensor.function([x], grad)(data))
    assert_close(result, compare(data, 2, gradient=True))
    return result


def test_maxpool_2x2_no_padding():
    assert compare(images(8), 2).shape == (2, 3, 4, 4)


def test_maxpool_3x3_no_padding():
    assert compare(images(9), 3).shape == (2, 3, 3, 3)


@pytest.mark.parametrize("padding", [(1, 1), (2, 2), (1, 2)])
def test_maxpool_with_padding(padding):
    compare(images(8), 2, padding=padding)


@pytest.mark.parametrize("ws", [2, 3, 4])
def test_maxpool_stride_equals_window(ws):
    compare(images(4 * ws), ws, stride=ws)


@pytest.mark.parametrize("ws, stride", [(3, 1), (3, 2), (5, 2)])
def test_maxpool_stride_less_than_window(ws, stride):
    compare(images(16), ws, stride)


def test_maxpool_stride_greater_than_window():
    compare(images(16), 2, stride=3)


@pytest.mark.parametrize("ws", [(2, 3), (3, 2), (4, 2)])
def test_maxpool_asymmetric_window(ws):
    compare(images(12), ws)


@pytest.mark.parametrize("stride", [(1, 2), (2, 1)])
def test_maxpool_asymmetric_stride(stride):
    compare(images(16), 2, stride)


def test_maxpool_1x1_window():
    assert_close(compare(images(8), 1), images(8), exact=True)


def test_maxpool_large_window():
    assert_close(
        compare(images(8), 8), images(8).max((2, 3), keepdims=True), exact=True
    )


def test_maxpool_all_negative_values():
    assert (compare(-abs(images(8)) - 1, 2) < 0).all()


def test_maxpool_with_inf_values():
    data = images(8)
    data[0, 0, 0, 0], data[0, 0, :2, 2:4] = np.inf, -np.inf
    assert compare(data, 2)[0, 0, 0, :2].tolist() == [np.inf, -np.inf]


def test_maxpool_single_channel():
    compare(images(8, channels=1), 2)


def test_maxpool_many_channels():
    compare(images(8, channels=512), 2)


def test_maxpool_gradient_single_max():
    grad = compare_gradient_with_default_mode(images(8))
    assert np.unique(grad).tolist() == [0, 1]
    assert grad.mean() == 0.25


def test_maxpool_gradient_tied_values():
    blocks = images(4).repeat(2, axis=2).repeat(2, axis=3)
    assert (compare_gradient_with_default_mode(blocks) == 0.25).all()


def test_maxpool_gradient_with_padding():
    compare(images(8), 2, padding=1, gradient=True)


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_maxpool_gradient_with_stride(stride):
    compare(images(8), 2, stride, gradient=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_maxpool_dtypes(dtype):
    compare(images(8, dtype=dtype), 2)


def test_yolo_sppf_cascaded_pooling():
    x = pt.tensor4(dtype="float32")
    maps = [x]
    for _ in range(3):
        maps.append(pool_2d(maps[-1], 5, stride=1, padding=2))
    out = pt.concatenate(maps, axis=1)
    _, (result, _) = compare_jax_and_py(
        [x], [out, pt.grad(out.sum(), x)], [sample((1, 512, 20, 20), "float32")]
    )
    assert result.shape == (1, 2048, 20, 20)


def test_float16_counts_ties_exactly():
    check_pool("JAX", [np.ones((64, 65), "float16")], ws=(64, 65))
