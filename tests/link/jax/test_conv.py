import re
from itertools import cycle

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
    from_layout,
    normal,
    random_case,
    to_layout,
)


jax = pytest.importorskip("jax")
from tests.link.jax.platforms import program_for


# Each shape is a compilation, so each case runs in one layout
@pytest.mark.parametrize("name, axes", [*zip(CASES, cycle([LAST, FIRST]))])
def test_against_brute_force(name, axes):
    """Every kind of layer gives brute force's value and gradients."""
    check_shapes("JAX", axes, **CASES[name])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_random_layers(seed):
    """So do layers that nobody chose."""
    check_shapes("JAX", (FIRST, LAST)[seed % 2], **random_case(seed, 4))


def test_non_finite_pixels():
    """NaN and inf reach only the outputs that read them."""
    check_non_finite_pixels("JAX", LAST)


def test_dilated_kernel_meets_no_padding():
    """Given both, XLA's GPU compiler would fill the kernel with zeros, which spread a NaN."""
    x, kernel = pt.ftensor4(), pt.ftensor4()
    out = pt.conv_2d(x, kernel, 2, ((0, 3), (1, 0)), dilation=2)
    outputs = [out, *pullback(out, [x, kernel], out)]
    fn = pytensor.function([x, kernel], outputs, mode="JAX").vm.jit_fn
    text = program_for("cuda", fn, *normal((2, 3, 9, 8), (4, 3, 3, 2)))
    windows = re.findall(r"stablehlo\.convolution.*window = (\{.*?\})", text)
    assert len(windows) == 3
    for window in windows:
        assert not re.search(r"pad = [^a-z]*[1-9]|lhs_dilate = [^a-z]*[2-9]", window)


@pytest.mark.parametrize("kind", ["dense", "1x1", "grouped", "depthwise"])
def test_no_implicit_promotion(kind):
    """Users may tell JAX to refuse operands of different ranks or dtypes."""
    arrays, check = example(kind, FIRST)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        check(*jitted(kind, FIRST)(*arrays))


def test_higher_derivatives():
    """Both arguments have exact derivatives of any order, in both directions."""
    check_higher_derivatives("JAX", LAST)


@pytest.mark.parametrize("name, axes", [("kernel", FIRST), ("broadcast", LAST)])
def test_vectorize(name, axes):
    """The lengths that a batch of kernels computes reach the back end."""
    check_vectorize("JAX", axes, BATCHES[name])


def test_runtime_errors():
    """A shape that is only known at the call gets the same error as a static one."""
    check_runtime_errors("JAX")


# The kernel's shape and the groups, for an input of four channels
KINDS = {
    "dense": ((4, 4, 3, 3), 1),
    "1x1": ((4, 4, 1, 1), 1),
    "grouped": ((4, 2, 3, 3), 2),
    "depthwise": ((8, 1, 3, 3), 4),
}


def jitted(kind, axes):
    """JAX's function of (x, kernel, cotangent) for the output and both gradients."""
    x, kernel, g = (pt.ftensor4() for _ in range(3))
    out = pt.conv_2d(x, kernel, 1, "same", groups=KINDS[kind][1], axes=axes)
    outputs = [out, *pullback(out, [x, kernel], g)]
    return pytensor.function([x, kernel, g], outputs, mode="JAX").vm.jit_fn


def example(kind, axes, batch=2):
    """Arguments for `jitted`, and a function that checks its results."""
    kernel_shape, groups = KINDS[kind]
    x, kernel, g = normal(
        (batch, 4, 5, 6), kernel_shape, (batch, kernel_shape[0], 5, 6)
    )
    expected = brute_force(x, kernel, g, groups, padding="same")

    def check(out, dx, dkernel):
        results = from_layout(out, axes), from_layout(dx, axes), dkernel
        for result, value in zip(results, expected, strict=True):
            assert_close(result, value)

    return (to_layout(x, axes), kernel, to_layout(g, axes)), check


@pytest.mark.parametrize("kind, axes", [*zip(KINDS, cycle([LAST, FIRST]))])
def test_jax_transforms(kind, axes):
    """A sampler can take JAX's own gradient of a compiled function, and map it."""
    fn = jitted(kind, axes)
    arrays, check = example(kind, axes)

    def theirs(x, kernel, g):
        out, vjp = jax.vjp(lambda x, kernel: fn(x, kernel, g)[0], x, kernel)
        return out, *vjp(g)

    results = jax.jit(jax.vmap(theirs))(*(np.stack([0 * a, a]) for a in arrays))
    check(*(result[1] for result in results))


def check_shard_map(kind, axes):
    arrays, check = example(kind, axes)
    mesh, spec = (
        jax.sharding.Mesh(jax.devices()[:1], ("batch",)),
        jax.sharding.PartitionSpec,
    )
    fn = jax.shard_map(
        jitted(kind, axes),
        mesh=mesh,
        in_specs=(spec("batch"), spec(), spec("batch")),
        out_specs=spec("batch"),
    )
    assert "psum" not in str(jax.make_jaxpr(fn)(*arrays))
    check(*jax.jit(fn)(*arrays))


@pytest.mark.parametrize("kind, axes", [*zip(KINDS, cycle([FIRST, LAST]))])
def test_shard_map(kind, axes):
    """Each device gets the gradient for the kernel from its own images, not yet summed."""
    check_shard_map(kind, axes)


@pytest.mark.parametrize("axes", LAYOUTS)
@pytest.mark.parametrize("dilation", [(10**4, 5), 10**9])
def test_taps_that_read_only_padding_cost_nothing(dilation, axes):
    """Written out, that padding would take gigabytes, or overflow."""
    shapes = [((2, 3, 8, 8), (2, 3, 3, 3)), ((2, 3, 8, 8), (3, 1, 4, 3))]
    check_shapes("JAX", axes, shapes, padding="same", dilation=dilation)


def test_vast_padding_between_real_taps_is_refused():
    """Each tap reads the image for one output, so none can be dropped."""
    x, step = pt.ftensor4(), 10**6
    out = pt.conv_2d(x, np.ones((2, 2, 3, 3), "float32"), step, 2 * step, dilation=step)
    with pytest.raises(ValueError, match="dilated layer writes out its padding"):
        out.eval({x: np.ones((1, 2, 8, 8), "float32")}, mode="JAX")


@pytest.mark.slow
@pytest.mark.parametrize("kind, axes", [*zip(KINDS, cycle([FIRST, LAST]))])
def test_symbolic_batch(kind, axes):
    """One exported program serves every length of the batch."""
    [batch] = jax.export.symbolic_shape("batch")
    (x, kernel, g), _ = example(kind, axes)
    x, g = (jax.ShapeDtypeStruct((batch, *a.shape[1:]), a.dtype) for a in (x, g))
    exported = jax.export.export(jitted(kind, axes))(x, kernel, g)
    for length in (1, 3):
        arrays, check = example(kind, axes, length)
        check(*exported.call(*arrays))


def are_highest(kind, platform):
    """For each of XLA's convolutions, whether it is in full float32."""
    fn, (arrays, _) = jitted(kind, LAST), example(kind, LAST)
    text = program_for(platform, fn, *arrays)
    return ["HIGHEST" in line for line in re.findall(r"stablehlo\.convolution.*", text)]


@pytest.mark.parametrize("kind", KINDS)
def test_accelerators_get_full_float32(kind):
    """They get three plain convolutions, but for a GPU's depthwise layer."""
    assert are_highest(kind, "tpu") == [True] * 3
    if kind != "depthwise":
        assert are_highest(kind, "cuda") == [True] * 3


@pytest.mark.parametrize(
    "setting, is_highest",
    [
        ("default", False),
        ("tensorfloat32", False),
        ("TF32_TF32_F32", False),
        ("float32", True),
        ("F32_F32_F32", True),
        ("BF16_BF16_F32_X6", True),
    ],
)
def test_only_a_lower_setting_allows_tf32(setting, is_highest):
    """JAX itself would allow it under any preset."""
    with jax.default_matmul_precision(setting):
        assert are_highest("dense", "cuda") == [is_highest] * 3
