"""What the compiled JAX program of an Op on the last two axes must be like.

A subclass defines the fixture ``layer``, a function of an image.
"""

import re
from unittest import mock

import jax
import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback
from tests.tensor.spatial_utils import assert_close, sample


def value_and_gradient(layer, mode="JAX"):
    x = pt.tensor4(dtype="float32")
    out = layer(x)
    g = out.type()
    return pytensor.function([x, g], [out, pullback(out, x, g)], mode=mode)


def arguments(layer, shape):
    out_shape = layer(pt.tensor(shape=shape)).type.shape
    return sample(shape, "float32", "ties"), sample(out_shape, "float32", "positive")


def compiled(layer, batch):
    args = arguments(layer, (batch, 2, 128, 128))
    lowered = value_and_gradient(layer).vm.jit_fn.lower(*args)
    return lowered, sum(arg.nbytes for arg in args)


def check_computed_input(layer, inputs, inner):
    """Check the gradient at ``inner``, which XLA is free to compute once per use."""
    data = sample((len(inputs), 1, 2, 128, 128), "float32")
    _, g = arguments(layer, data.shape[1:])
    grad = pullback(layer(inner), inner, pt.constant(g))
    result = pytensor.function(inputs, grad, mode="JAX")(*data)
    np.testing.assert_allclose(result.sum(), g.sum(), rtol=1e-5)

    computed, beside = pytensor.function(inputs, [inner, grad], mode="JAX")(*data)
    _, expected = value_and_gradient(layer, "FAST_COMPILE")(np.asarray(computed), g)
    assert_close(beside, expected)


class KernelContract:
    def test_portable_and_bounded(self, layer):
        (small, nbytes), (large, _) = (compiled(layer, batch) for batch in (2, 20))
        text = small.as_text()
        assert not re.search("scatter|callback|custom_call", text)
        # Unrolling a large window would show here, and in the compile time
        assert text.count("\n") < 1500
        temporary = [
            p.compile().memory_analysis().temp_size_in_bytes for p in (small, large)
        ]
        assert temporary[0] <= 4 * nbytes
        assert temporary[1] <= 4 * 10 * nbytes

    def test_jax_autodiff_follows_our_rule(self, layer):
        x, g = arguments(layer, (1, 2, 128, 128))
        fn = value_and_gradient(layer).vm.jit_fn
        _, vjp = jax.vjp(lambda x: fn(x, g)[0], x)
        np.testing.assert_allclose(*vjp(g), fn(x, g)[1], rtol=1e-5)

    @pytest.mark.parametrize("platform", ["cpu", "gpu"])
    def test_computed_input_loses_no_gradient(self, layer, platform):
        x = pt.tensor4(dtype="float32")
        inner = x * x * np.float32(0.3) + x * np.float32(0.7)
        with mock.patch("jax.default_backend", return_value=platform):
            check_computed_input(layer, [x], inner)

    def test_program_for_other_platforms(self, layer):
        x = sample((1, 2, 128, 128), "float32")
        _, g = arguments(layer, x.shape)
        with mock.patch("jax.default_backend", return_value="gpu"):
            results = value_and_gradient(layer)(x, g)
        expected = value_and_gradient(layer, "FAST_COMPILE")(x, g)
        for result, value in zip(results, expected, strict=True):
            assert_close(result, value)
