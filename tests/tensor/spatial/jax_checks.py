"""Checks of a compiled layer under JAX's own transforms."""

from unittest import mock

import jax
import numpy as np

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback, pushforward
from tests.tensor.spatial_utils import PLAIN, assert_close, sample


def value_and_gradient(layer, mode="JAX"):
    """A function of an image and a cotangent."""
    x = pt.ftensor4("x")
    out = layer(x)
    g = out.type()
    return pytensor.function([x, g], [out, pullback(out, x, g)], mode=mode)


def image_and_cotangent(layer, shape):
    out_shape = layer(pt.tensor(shape=shape)).type.shape
    return sample(shape, "float32", "ties"), sample(out_shape, "float32", "positive")


def check_autodiff(layer, shape):
    """JAX's forward, reverse and second derivatives must be ours, with no scatter."""
    data, cotangent = image_and_cotangent(layer, shape)
    tangent = sample(shape, "float32", "positive")

    x = pt.ftensor4("x")
    out = layer(x)
    grad = pullback(out, x, out * cotangent)
    second = pullback(grad, x, pt.constant(tangent))
    ours = [
        pullback(out, x, pt.constant(cotangent)),
        pushforward(out, x, pt.constant(tangent), use_op_pushforward=True),
        *[second] * 3,
    ]
    expected = pytensor.function([x], ours, mode=PLAIN)(data)

    jax_layer = pytensor.function([x], out, mode="JAX").vm.jit_fn
    our_gradient = value_and_gradient(layer).vm.jit_fn

    def theirs(x, g, v):
        def value(x):
            return jax_layer(x)[0]

        jax_grad = jax.grad(lambda x: (value(x) ** 2 * g).sum() / 2)
        return [
            *jax.vjp(value, x)[1](g),
            jax.jvp(value, [x], [v])[1],
            jax.jvp(jax_grad, [x], [v])[1],
            *jax.vjp(jax_grad, x)[1](v),
            *jax.vjp(lambda x: our_gradient(x, value(x) * g)[1], x)[1](v),
        ]

    program = jax.jit(theirs).lower(data, cotangent, tangent)
    assert program.as_text().count("scatter") == 0
    results = program.compile()(data, cotangent, tangent)
    for result, value in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, value, rtol=1e-5, strict=True)


def check_symbolic_batch(layer, shape):
    """One exported program must serve every length of the first axis."""
    [batch] = jax.export.symbolic_shape("batch")
    specs = [
        jax.ShapeDtypeStruct((batch, *array.shape[1:]), array.dtype)
        for array in image_and_cotangent(layer, shape)
    ]
    exported = jax.export.export(value_and_gradient(layer).vm.jit_fn)(*specs)
    reference = value_and_gradient(layer, PLAIN)
    for length in (1, 3):
        arrays = image_and_cotangent(layer, (length, *shape[1:]))
        results = exported.call(*arrays)
        for result, value in zip(results, reference(*arrays), strict=True):
            assert_close(result, value, atol=1e-14)


def check_computed_input(layer, shape, compute, default_backend):
    """Check the gradient at ``compute(a, b)``, which XLA may work out once per use.

    The program runs on the CPU, whatever JAX reports as its default back end.
    """
    a, b = pt.ftensor4("a"), pt.ftensor4("b")
    inner = compute(a, b)
    data = sample((2, *shape), "float32")
    _, cotangent = image_and_cotangent(layer, shape)
    grad = pullback(layer(inner), inner, pt.constant(cotangent))
    with (
        jax.default_device(jax.devices("cpu")[0]),
        mock.patch("jax.default_backend", return_value=default_backend),
    ):
        options = dict(mode="JAX", on_unused_input="ignore")
        fn = pytensor.function([a, b], grad, **options)
        # XLA does not copy every input that it could, so look for what forbids it too
        assert "stablehlo.case" in fn.vm.jit_fn.lower(*data).as_text()
        alone = fn(*data)
        computed, beside = pytensor.function([a, b], [inner, grad], **options)(*data)
    np.testing.assert_allclose(np.sum(alone), cotangent.sum(), rtol=1e-5)
    _, expected = value_and_gradient(layer, PLAIN)(np.asarray(computed), cotangent)
    assert_close(beside, expected)
