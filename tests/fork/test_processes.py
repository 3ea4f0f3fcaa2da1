"""Behaviour that depends on how the process was started."""

import pytest

from tests.fork.utils import KERNELS_OF, run_on_four_devices, run_python


pytestmark = pytest.mark.slow


@pytest.mark.parametrize("axis_type", ["Auto", "Explicit"])
@pytest.mark.parametrize("kernels", KERNELS_OF)
def test_batch_and_channels_stay_sharded(axis_type, kernels):
    """Arrays split over the batch, or over channels alone, stay on their devices."""
    code = """
    import re, sys, jax
    from jax.sharding import AxisType, NamedSharding, PartitionSpec

    mesh = jax.make_mesh((4,), ("devices",), axis_types=(AxisType[sys.argv[1]],))
    x = pt.tensor4()
    last = dict(axes=(-3, -2))
    channels_first = [
        pool_2d(x, 2),
        pool_2d(x, 3, 3, 1, ceil_mode=True),
        pool_2d(x, 19, 1, 9),
        pool_2d(x, None),
        pool_2d(x, 3, 2, ((0, 2), (1, 0)), "average"),
        resize(x, (2, 0.7)),
        resize(x, 1.5, "linear"),
        resize(x, size=(2, 33), mode="linear", antialias=True),
    ]
    channels_last = [
        pool_2d(x, 2, 1, "same", **last),
        pool_2d(x, None, mode="average", **last),
        resize(x, 0.7, "nearest-exact", **last),
        resize(x, 2, "linear", **last),
    ]
    join = pt.concatenate([x, pool_2d(x, 5, 1, 2)], axis=1)
    for layers, shape, split_axis in [
        ([*channels_first, join], (8, 3, 20, 20), 0),
        (channels_first, (3, 8, 20, 20), 1),
        (channels_last, (8, 20, 20, 3), 0),
        (channels_last, (3, 20, 20, 8), 3),
    ]:
        sharding = NamedSharding(mesh, PartitionSpec(*[None] * split_axis, "devices"))
        data = np.random.default_rng(0).integers(0, 4, shape).astype(x.dtype)
        outputs = [*layers, *(pullback(out, x, out) for out in layers)]
        fn = pytensor.function([x], outputs, mode="JAX", trust_input=True)
        expected = pytensor.function([x], outputs, mode="FAST_COMPILE")(data)
        sharded = jax.device_put(data, sharding)
        with jax.set_mesh(mesh):
            results = fn(sharded)
            program = fn.vm.jit_fn.lower(sharded).compile().as_text()
        for out, result, value in zip(outputs, results, expected, strict=True):
            assert result.sharding.is_equivalent_to(sharding, 4), (out, result.sharding)
            np.testing.assert_allclose(result, value, rtol=1e-12, err_msg=str(out))
        moves = "all-gather|all-reduce|all-to-all|collective|reduce-scatter"
        assert not re.search(moves, program), (shape, split_axis)
    """
    run_on_four_devices(code, axis_type, kernels=kernels)


def test_jax_without_float64():
    """Under ``floatX=float32`` nothing asks JAX for the float64 that it then lacks."""
    pytest.importorskip("jax")
    code = """
    import warnings
    warnings.simplefilter("error", UserWarning)
    x, pixels = pt.tensor4(), pt.tensor4(dtype="uint8")
    out = resize(pool_2d(x, 3, 2, 1), 0.1 + 0.2, "linear")
    out = pt.concatenate([out, pool_2d(resize(x, size=out.shape[-2:]), 19, 1, 9)], axis=1)
    outputs = [out, pullback(out, x, out), resize(pixels, 1.5, "linear")]
    outputs += [resize(x, size=(2, 150001), mode="conservative")]
    outputs += [pool_2d(pixels, (3, None), mode="average"), pool_2d(x, None)]
    data = np.random.default_rng(0).uniform(1, 200, (2, 3, 40, 30)).astype("float32")
    results, expected = (
        pytensor.function([x, pixels], outputs, mode=mode)(data, data.astype("uint8"))
        for mode in ("JAX", "FAST_COMPILE")
    )
    for result, value in zip(results, expected, strict=True):
        assert result.dtype == value.dtype == "float32"
        np.testing.assert_allclose(result, value, rtol=1e-5)

    # With no float64 for an FFT, "auto" sums directly
    image, box = np.ones((1, 1, 256, 256), "float32"), np.ones((15, 15), "int8")
    image[0, 0, 0, 0] = 1e9
    outputs = [pt.signal.convolve2d(v, box, "same") for v in (x, pixels)]
    fn = pytensor.function([x, pixels], outputs, mode="JAX")
    for result in fn(image, (image > 0).astype("uint8")):
        assert result.dtype == "float32" and (result[..., 8:-7, 8:-7] == 225).all()

    from tests.tensor.spatial.suite import check_hard_case
    for name in "average-of-uint8", "padded-average-of-uint8", "sum-of-uint8":
        check_hard_case("JAX", f"pool-{name}")
    """
    run_python(code, flags="floatX=float32")


def test_an_old_jax_keeps_the_plain_dispatch():
    """Nothing is registered with JAX at import, and before 0.6.2 our Ops warn and need no primitive."""
    pytest.importorskip("jax")
    code = """
    import warnings
    import jax
    import pytest
    jax.__version_info__ = (0, 4, 35)
    from pytensor.link.jax.dispatch.spatial.primitive import _primitive

    x = pt.matrix()
    out = pool_2d(resize(x, 2), 2, mode="average") + pool_2d(x, 1)
    with warnings.catch_warnings(action="error"):
        x.sum().eval({x: [[1]]}, mode="JAX")
    with pytest.warns(UserWarning, match="need JAX 0.6.2"):
        pt.conv_2d(x[None], x[None, None]).eval({x: [[1]]}, mode="JAX")
    with pytest.warns(UserWarning, match="need JAX 0.6.2"):
        print(pt.grad(out.sum(), x).eval({x: [[1]]}, mode="JAX"))
    print(_primitive.cache_info().currsize)
    """
    assert run_python(code).split() == ["[[2.]]", "0"]
