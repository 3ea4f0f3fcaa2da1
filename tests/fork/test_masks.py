"""Every linker drops the mask of a masked array, so a function must refuse one first."""

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from tests.fork.utils import BACKENDS, quick_mode


MASKED = np.ma.masked_equal([[3.0, -99]], -99)
KERNEL = np.ones((1, 1, 1, 2))

LAYERS = {
    "pool": lambda x: pt.pool_2d(x, None, mode="sum"),
    "resize": lambda x: pt.resize_2d(x, 2),
    "conv": lambda x: pt.conv_2d(x[None], KERNEL),
    "kernel": lambda x: pt.conv_transpose_2d(KERNEL, x[None, None]),
    "computed input": lambda x: pt.pool_2d(2 * x, 1),
    "gradient": lambda x: pt.grad((pt.pool_2d(x, 1) ** 2).sum(), x),
    "scan": lambda x: pytensor.scan(
        lambda y: pt.pool_2d(y, 1), outputs_info=x, n_steps=2, return_updates=False
    ),
}


@pytest.mark.parametrize("backend", BACKENDS)
def test_refused_by_a_function_that_has_run(backend):
    """JAX and Numba look at an array's class only when they compile."""
    x = pt.dmatrix("x")
    with quick_mode(backend):
        fn = pytensor.function([x], LAYERS["pool"](x), mode=backend)
        assert fn(MASKED.data).item() == -96
        with pytest.raises(TypeError, match="masked array"):
            fn(MASKED)


@pytest.mark.parametrize("backend", BACKENDS)
def test_refused_in_a_shared_variable(backend):
    """`shared` refuses one itself, but `set_value` does not."""
    x = pytensor.shared(MASKED.data)
    with quick_mode(backend):
        fn = pytensor.function([], LAYERS["computed input"](x), mode=backend)
        assert fn().tolist() == [[6, -198]]
        for masked in MASKED, MASKED.astype("int32"):
            x.set_value(masked)
            with pytest.raises(TypeError, match="masked array"):
                fn()
        x.set_value(MASKED.filled(0))
        assert fn().tolist() == [[6, 0]]


@pytest.mark.parametrize("name", LAYERS)
def test_refused_however_it_reaches_an_op(name):
    """By position or by name, and where a change of dtype would drop the mask at once."""
    x = pt.dmatrix("x")
    fn = pytensor.function(
        [x], LAYERS[name](x), mode="FAST_COMPILE", allow_input_downcast=True
    )
    for call in (
        lambda: fn(MASKED),
        lambda: fn(x=MASKED),
        lambda: fn(MASKED.astype(int)),
    ):
        with pytest.raises(TypeError, match="masked array"):
            call()


@pytest.mark.parametrize("name", ["pool", "conv"])
def test_refused_by_perform(name):
    """With `trust_input`, the function does not look."""
    x = pt.dtensor3("x")
    out = pt.pool_2d(x, 1) if name == "pool" else pt.conv_2d(x, KERNEL)
    fn = pytensor.function([x], out, mode="FAST_COMPILE", trust_input=True)
    with pytest.raises(TypeError, match="masked array"):
        fn(MASKED[None])


def test_other_inputs_take_one_as_on_stock():
    """That is any input that our Ops do not read, though they may take its shape."""
    x, other = pt.dmatrices("x", "other")
    outputs = [pt.resize_2d(x, size=other.shape), other + 1]
    fn = pytensor.function([x, other], outputs, mode="FAST_COMPILE")
    assert fn(np.ones((1, 1)), MASKED)[1][0, 0] == 4
