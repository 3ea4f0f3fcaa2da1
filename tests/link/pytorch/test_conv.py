from unittest.mock import patch

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback
from tests.tensor.spatial.conv import (
    BATCHES,
    CASES,
    FIRST,
    LAST,
    LAYOUTS,
    assert_close,
    brute_force,
    check_higher_derivatives,
    check_non_finite_pixels,
    check_runtime_errors,
    check_shapes,
    check_vectorize,
    normal,
    random_case,
)


torch = pytest.importorskip("torch")
from pytensor.link.pytorch.dispatch import conv


@pytest.fixture
def eager():
    """The kernels are never traced, so compiling the calls to them would only take time."""
    with torch.compiler.set_stance("force_eager"):
        yield


@pytest.mark.parametrize("axes", LAYOUTS)
@pytest.mark.parametrize("name", CASES)
def test_against_brute_force(eager, name, axes):
    """Every kind of layer gives brute force's value and gradients."""
    check_shapes("PYTORCH", axes, **CASES[name])


@pytest.mark.parametrize("seed", range(20))
def test_random_layers(eager, seed):
    """So do layers that nobody chose."""
    check_shapes("PYTORCH", (FIRST, LAST)[seed % 2], **random_case(seed, 4))


@pytest.mark.parametrize("axes", LAYOUTS)
def test_non_finite_pixels(eager, axes):
    """NaN and inf reach only the outputs that read them."""
    check_non_finite_pixels("PYTORCH", axes)


def test_nan_stays_local_without_onednn(eager):
    """For a batch of 16, torch would then pick NNPACK."""
    x, kernel = np.ones((16, 4, 20, 20), "float32"), np.ones((4, 4, 3, 3), "float32")
    x[0, 0, 9, 9] = np.nan
    variable = pt.ftensor4()
    with torch.backends.mkldnn.flags(enabled=False):
        out = pt.conv_2d(variable, kernel).eval({variable: x}, mode="PYTORCH")
    assert np.isnan(out).sum() == 4 * 3 * 3


def check_layer():
    """The output and both gradients are float32, and right to its precision."""
    x, kernel, g = inputs = pt.ftensor4s("xkg")
    out = pt.conv_2d(x, kernel)
    fn = pytensor.function(inputs, [out, *pullback(out, [x, kernel], g)], "PYTORCH")
    arrays = normal((2, 3, 6, 6), (4, 3, 3, 3), (2, 4, 4, 4))
    for result, expected in zip(fn(*arrays), brute_force(*arrays), strict=True):
        assert_close(result, expected)


def test_autocast_changes_nothing(eager):
    """A variable has the dtype that it declares."""
    with torch.autocast("cpu", torch.float16):
        check_layer()


@pytest.fixture
def cudnn():
    """The settings are the process's, so they return to PyTorch's defaults."""
    if not hasattr(torch.backends.cudnn, "conv"):
        pytest.skip("needs the settings of PyTorch 2.9")
    yield torch.backends.cudnn
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = True


def precisions_during_a_call(cudnn):
    """What cuDNN would have been allowed in each of the three kernels."""
    seen = []

    def spy(kernel):
        return lambda *args: seen.append(cudnn.conv.fp32_precision) or kernel(*args)

    with patch.dict(conv.KERNELS, {key: spy(k) for key, k in conv.KERNELS.items()}):
        check_layer()
    return seen


@pytest.mark.parametrize("own", [None, "tf32", "ieee"])
def test_cudnn_gets_full_float32(eager, cudnn, own):
    """That is for the call alone, and whatever its own setting was."""
    if own:
        cudnn.conv.fp32_precision = own
    before = [part.fp32_precision for part in (cudnn, cudnn.conv, cudnn.rnn)]
    assert precisions_during_a_call(cudnn) == ["ieee"] * 3
    assert [part.fp32_precision for part in (cudnn, cudnn.conv, cudnn.rnn)] == before


def test_lowered_precision_allows_tf32(eager, cudnn):
    """One setting then serves matrix products and convolutions."""
    torch.set_float32_matmul_precision("high")
    assert precisions_during_a_call(cudnn) == ["tf32"] * 3


def test_higher_derivatives(eager):
    """Both arguments have exact derivatives of any order, in both directions."""
    check_higher_derivatives("PYTORCH", FIRST)


@pytest.mark.parametrize("name, axes", [("kernel", FIRST), ("broadcast", LAST)])
def test_vectorize(eager, name, axes):
    """The lengths that a batch of kernels computes reach the back end."""
    check_vectorize("PYTORCH", axes, BATCHES[name])


def test_runtime_errors(eager):
    """A shape that is only known at the call gets the same error as a static one."""
    check_runtime_errors("PYTORCH")


@pytest.mark.slow
def test_compiled():
    """The three Ops run under `torch.compile`."""
    check_shapes("PYTORCH", LAST, **CASES["no-batch"])
