"""What the PyTorch kernels do with torch's own tensors, below the linker."""

from functools import partial

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback, pushforward
from pytensor.graph.fg import FunctionGraph
from pytensor.tensor.pool import pool_2d
from pytensor.tensor.resize import resize
from tests.tensor.spatial.utils import CHANNELS_LAST, PLAIN, assert_close, sample


torch = pytest.importorskip("torch")
from torch.utils._python_dispatch import TorchDispatchMode

from pytensor.link.pytorch.dispatch import pytorch_funcify
from pytensor.link.pytorch.dispatch.spatial import numpy_names


LAYERS = {
    "max": partial(pool_2d, ws=3, stride=2, padding=1),
    "max-long": partial(pool_2d, ws=(2, 33), stride=1, padding="same"),
    "max-channels-last": partial(pool_2d, ws=None, axes=CHANNELS_LAST),
    "average": partial(pool_2d, ws=3, stride=2, padding=1, mode="average"),
    "nearest": partial(resize, scale_factor=(2, 1.3)),
    "nearest-exact": partial(resize, size=(3, 7), mode="nearest-exact"),
    "linear": partial(resize, scale_factor=1.5, mode="linear"),
    "antialias": partial(resize, size=2, mode="linear", antialias=True),
}
SHAPE = (2, 3, 9, 40)


class Recorder(TorchDispatchMode):
    """Notes each torch operation that runs, and the dtypes that it returns."""

    def __init__(self):
        super().__init__()
        self.operations, self.dtypes = set(), set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        self.operations.add(str(operation))
        self.dtypes.add(getattr(result, "dtype", None))
        return result


def on_tensors(inputs, outputs):
    """The graph as a function of torch tensors."""
    graph = FunctionGraph(inputs, outputs)
    pytensor.compile.get_mode("PYTORCH").optimizer.rewrite(graph)
    return pytorch_funcify(graph, storage_map={})


@pytest.mark.parametrize("name", LAYERS)
def test_kernels_suit_a_gpu(name):
    """No kernel adds by index, which CUDA does in any order, or uses float64 unasked."""
    with pytensor.config.change_flags(floatX="float32"):
        x = pt.tensor4("x", shape=SHAPE)
        out = LAYERS[name](x)
        tangent = pushforward(out, x, x, use_op_pushforward=True)
        fn = on_tensors([x], [out, pullback(out, x, out), tangent])
        data = torch.empty(SHAPE, device="meta")  # Stands for any device but a CPU
        with Recorder() as recorder:
            fn(data)
    adding = ("index_add", "scatter_add", "scatter_reduce", "index_put", "index_reduce")
    assert [op for op in recorder.operations if any(a in op for a in adding)] == []
    assert torch.float32 in recorder.dtypes
    assert torch.float64 not in recorder.dtypes


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", LAYERS)
def test_autograd_stays_attached(name, dtype):
    """Away from ties, torch's own gradient through a kernel is ours."""
    x = pt.tensor4("x", dtype=dtype, shape=SHAPE)
    out = LAYERS[name](x)
    data, cotangent = sample(SHAPE, dtype), sample(out.type.shape, dtype, "positive")
    leaf = torch.tensor(data, requires_grad=True)
    [result] = on_tensors([x], [out])(leaf)
    result.backward(torch.tensor(cotangent))
    grad = pullback(out, x, pt.constant(cotangent))
    expected = grad.eval({x: data}, mode=PLAIN, on_unused_input="ignore")
    assert np.any(expected)
    assert_close(leaf.grad, expected)


@pytest.mark.parametrize(
    "device, floatX, dtype",
    [
        ("cpu", "float32", torch.float64),
        ("cuda", "float32", torch.float32),
        ("cuda", "float64", torch.float64),
        ("mps", "float64", torch.float32),
    ],
)
def test_sums_in_a_dtype_that_the_device_has(device, floatX, dtype):
    """A CPU always has float64 and Apple's GPU never. On other GPUs ``floatX`` decides."""
    assert numpy_names(torch.device(device), floatX).float64 == dtype


def test_max_pooling_under_function_transforms():
    """`Blockwise` runs its core under ``torch.vmap``, and ties are split in both modes."""
    x = pt.dmatrix("x")
    fn = on_tensors([x], [pt.pool_2d(x, 2)])
    data = torch.tensor([[[1.0, 2], [2, 0]], [[5, 0], [0, 0]]], dtype=torch.float64)

    def top(image):
        return fn(image)[0].sum()

    assert torch.vmap(top)(data).tolist() == [2, 5]
    gradients = torch.vmap(torch.func.grad(top))(data)
    assert gradients.tolist() == [[[0, 0.5], [0.5, 0]], [[1, 0], [0, 0]]]
    assert torch.func.jvp(top, (data[0],), (data[0] ** 2,))[1] == 4
