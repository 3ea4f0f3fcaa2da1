"""conv_2d beside PyTorch's, on several devices, and from a stored pickle."""

import pickle
from math import prod
from pathlib import Path

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback
from pytensor.graph import FunctionGraph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.conv import Conv, ConvInputGrad, ConvKernelGrad
from pytensor.tensor.rewriting.shape import ShapeFeature
from pytensor.tensor.signal.conv import HasPixels
from pytensor.tensor.spatial import OutputSize
from tests.fork.utils import KERNELS_OF, run_on_four_devices
from tests.tensor.spatial.conv import (
    FIRST,
    LAST,
    assert_close,
    compile_conv,
    normal,
)


@pytest.mark.parametrize("axes", [FIRST, LAST])
@pytest.mark.parametrize(
    "kernel_shape, arguments",
    [
        ((16, 12, 7, 7), dict(stride=2, padding=3)),
        ((16, 12, 1, 1), dict(stride=2)),
        ((8, 3, 3, 5), dict(stride=(3, 1), padding=(0, 4), dilation=(1, 2), groups=4)),
        ((24, 1, 3, 3), dict(stride=2, padding=1, groups=12)),
        ((6, 12, 3, 5), dict(padding="same", dilation=3)),
    ],
)
def test_against_pytorch(kernel_shape, arguments, axes):
    """The same arguments give PyTorch's value and gradients."""
    torch = pytest.importorskip("torch")
    arrays = normal((3, 12, 37, 50), kernel_shape, dtype="float64")
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    out = torch.nn.functional.conv2d(*tensors, **arguments)
    [g] = normal(out.shape, dtype="float64")
    expected = [out.detach(), *torch.autograd.grad(out, tensors, torch.tensor(g))]
    run = compile_conv("FAST_COMPILE", axes, "float64", **arguments)
    for result, value in zip(run(*arrays, g), expected, strict=True):
        assert_close(result, value, "float64")


@pytest.mark.slow
@pytest.mark.parametrize("axis_type", ["Auto", "Explicit"])
@pytest.mark.parametrize("kernels", KERNELS_OF)
def test_batch_stays_sharded(axis_type, kernels):
    """Each device convolves its own images. Only the kernel's gradient is summed, by JAX's own too."""
    code = """
    import re, sys, jax
    from jax.sharding import AxisType, NamedSharding, PartitionSpec

    mesh = jax.make_mesh((4,), ("batch",), axis_types=(AxisType[sys.argv[1]],))
    sharding = NamedSharding(mesh, PartitionSpec("batch"))
    x, kernel = pt.dtensor4(), pt.dtensor4()
    rng = np.random.default_rng(0)
    data = rng.normal(size=(8, 4, 6, 4))
    for shape, arguments in [
        ((3, 4, 3, 3), dict(stride=2, padding=1)),
        ((3, 4, 1, 1), dict()),
        ((3, 4, 1, 1), dict(stride=9, padding=1)),  # It reads only padding
        ((3, 4, 1, 1), dict(axes=(-3, -2))),
        ((6, 2, 2, 2), dict(groups=2, axes=(-3, -2))),
        ((8, 1, 3, 3), dict(stride=2, padding=1, groups=4)),
        ((4, 1, 3, 3), dict(padding=1, groups=4, axes=(-3, -2))),
        ((4, 1, 9, 7), dict(stride=(2, 1), padding="same", groups=4)),
        ((40, 2, 3, 3), dict(groups=2)),
        ((20, 2, 2, 2), dict(padding=((2, 1), (1, 2)), groups=2)),
        ((3, 4, 2, 2), dict(dilation=2, axes=(-3, -2))),
    ]:
        if sys.argv[2] == "gpu" and shape[1] > 1:
            continue  # That is XLA's convolution
        weights = rng.normal(size=shape)
        out = pt.conv_2d(x, kernel, **arguments)
        outputs = [out, *pullback(out, [x, kernel], out)]
        fn = pytensor.function([x, kernel], outputs, mode="JAX").vm.jit_fn
        expected = pytensor.function([x, kernel], outputs, mode="FAST_COMPILE")(data, weights)
        sharded = jax.device_put(data, sharding)
        with jax.set_mesh(mesh):
            program = fn.lower(sharded, weights).compile()
            results = program(sharded, weights)
        for result, value in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, value, atol=1e-10)
        assert all(r.sharding.is_equivalent_to(sharding, 4) for r in results[:2])
        assert not re.search("all-gather|all-to-all|collective-", program.as_text()), shape

        def cost(x, kernel):
            return (fn(x, kernel)[0] ** 2).sum() / 2

        def total(x, kernel):
            return jax.lax.psum(cost(x, kernel), "batch")

        specs = dict(in_specs=(sharding.spec, PartitionSpec()), out_specs=PartitionSpec())
        with jax.set_mesh(mesh):
            f = cost if sys.argv[1] == "Explicit" else jax.shard_map(total, **specs)
            results = jax.jit(jax.grad(f, (0, 1)))(sharded, weights)
        for result, value in zip(results, expected[1:], strict=True):
            np.testing.assert_allclose(result, value, atol=1e-10)
    """
    run_on_four_devices(code, axis_type, kernels, kernels=kernels)


@pytest.mark.slow
@pytest.mark.parametrize("kernels", KERNELS_OF)
def test_blurred_batch_stays_sharded(kernels):
    """In each mode of `convolve2d`, on the mesh of the manual's recipe."""
    code = """
    import re, jax

    mesh = jax.make_mesh((4,), ("batch",))
    sharding = jax.NamedSharding(mesh, jax.P("batch"))
    x, kernel = pt.dtensor3(), pt.dmatrix()
    rng = np.random.default_rng(0)
    small, large = [(8, 32, 32), (3, 4)], [(8, 64, 64), (17, 17)]
    for mode, fill, shapes in [
        ("same", 0, small), ("valid", 0, small), ("full", 1.5, small), ("same", 0, large)
    ]:
        data, weights = (rng.normal(size=shape) for shape in shapes)
        out = pt.signal.convolve2d(x, kernel, mode, fillvalue=fill)
        outputs = [out, *pullback(out, [x, kernel], out)]
        fn = pytensor.function([x, kernel], outputs, mode="JAX").vm.jit_fn
        expected = pytensor.function([x, kernel], outputs, mode="FAST_COMPILE")(data, weights)
        with jax.set_mesh(mesh):
            sharded = jax.device_put(data, sharding)
            program = fn.lower(sharded, weights).compile()
            results = program(sharded, weights)
        for result, value in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, value, atol=1e-9)
        assert all(r.sharding.is_equivalent_to(sharding, 3) for r in results[:2])
        if shapes is small:  # JAX 0.10 gathers for an FFT
            assert not re.search("all-gather|all-to-all|collective-", program.as_text()), mode
    """
    run_on_four_devices(code, kernels=kernels)


@pytest.mark.parametrize("mode", ["wrap", "symmetric", "reflect"])
@pytensor.config.change_flags(mode="FAST_COMPILE")  # For the inner graph too
def test_padding_that_repeats_the_image(mode):
    """The backport replaces these. Each is NumPy's, however wide, and has its exact gradient."""
    x, widths = pt.dtensor3(), pt.lmatrix()
    out = pt.pad(x, widths, mode=mode)
    g = out.type()
    fn = pytensor.function([x, widths, g], [out, pullback(out, x, g)])
    for shape in (1, 2, 5), (3, 1, 4):
        data = np.arange(prod(shape)).reshape(shape)
        for pairs in [(0, 0), (1, 0), (2, 3)], [(2, 1), (0, 7), (11, 4)]:
            expected = np.pad(data, pairs, mode)
            [cotangent] = normal(expected.shape, dtype="float64")
            value, gradient = fn(data, pairs, cotangent)
            np.testing.assert_array_equal(value, expected)
            sums = np.bincount(expected.ravel(), cotangent.ravel())
            np.testing.assert_allclose(gradient.ravel(), sums)


@pytest.mark.parametrize("mode", ["wrap", "symmetric", "reflect"])
@pytest.mark.parametrize("width", [1.5, 1.0, [(1, 0.5)], pt.dscalar("width")], ids=str)
def test_width_of_padding_must_be_an_integer(mode, width):
    """As on stock, it is refused and not rounded."""
    with pytest.raises(TypeError):
        pt.pad(pt.dvector(), width, mode)


@pytest.mark.parametrize("mode", ["wrap", "symmetric", "reflect"])
def test_chain_of_padded_layers(mode):
    """The graph of its shape grows by the same for each layer, or `pt.grad` would stall."""
    out, kernel = pt.dtensor4s("xk")
    sizes = []
    for _ in range(3):
        out = pt.conv_2d(pt.pad(out, [(0, 0), (0, 0), (1, 1), (1, 1)], mode), kernel)
        graph = FunctionGraph(outputs=[out], features=[ShapeFeature()])
        shape = [graph.shape_feature.get_shape(graph.outputs[0], i) for i in range(4)]
        sizes.append(len(set(ancestors(shape))))
    assert sizes[2] - sizes[1] <= sizes[1] - sizes[0] + 10 < 300


SWEEP = dict(stride=(1, 2), padding=((0, 0), (1, 0)), dilation=(1, 2))
X, KERNEL, G = [[[1.0, 2, 3, 4]]], [[[[1.0, 10]]]], [[[1.0, 100]]]
# For each file, its Ops, each with its node's inputs and first output
STORED = {
    "stored_conv_ops.pickle": [
        (Conv(**SWEEP), [X, KERNEL, 1], [[[20, 42]]]),
        (ConvInputGrad(**SWEEP), [G, KERNEL, 1, 1, 4], [[[0, 110, 0, 1000]]]),
        (ConvKernelGrad(**SWEEP), [X, G, 1, 1, 2], [[[[200, 402]]]]),
        (Conv(padding="same", axes=LAST), [[[[1.0], [2]]], KERNEL, 1], [[[21], [2]]]),
        (OutputSize(Conv(2)), [9, 9, 3, 3], 4),
    ],
    "stored_bank_and_check_ops.pickle": [
        (Conv(**SWEEP, is_bank=True), [X, KERNEL, 1], [[[20, 42]]]),
        (HasPixels(ValueError, "in1 has no pixels"), [[1, 2], True], [1, 2]),
    ],
}


@pytest.mark.parametrize("name", STORED)
def test_stored_ops_open(name):
    """A stored Op equals today's and computes the same. Never regenerate the files."""
    loaded = pickle.loads(Path(__file__).with_name(name).read_bytes())
    for op, (fresh, inputs, expected) in zip(loaded, STORED[name], strict=True):
        assert op == fresh and hash(op) == hash(fresh)
        out = op.make_node(*map(pt.constant, inputs)).outputs[0]
        np.testing.assert_array_equal(out.eval(mode="FAST_COMPILE"), expected)
