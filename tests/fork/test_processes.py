"""Behaviour that depends on how the process was started."""

import shutil
from pathlib import Path

import pytest

import pytensor
from tests.fork.utils import run_python


@pytest.mark.parametrize("axis_type", ["Auto", "Explicit"])
def test_batch_and_channels_stay_sharded(axis_type):
    """Arrays split over the batch, or over channels alone, stay on their devices."""
    pytest.importorskip("jax")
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
    run_python(code, axis_type, JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu")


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
    outputs += [pool_2d(pixels, (3, None), mode="average"), pool_2d(x, None)]
    data = np.random.default_rng(0).uniform(1, 200, (2, 3, 40, 30)).astype("float32")
    results, expected = (
        pytensor.function([x, pixels], outputs, mode=mode)(data, data.astype("uint8"))
        for mode in ("JAX", "FAST_COMPILE")
    )
    for result, value in zip(results, expected, strict=True):
        assert result.dtype == value.dtype == "float32"
        np.testing.assert_allclose(result, value, rtol=1e-5)
    """
    run_python(code, flags="floatX=float32")


def test_numba_reuses_its_cache_across_processes(tmp_path):
    """A second process compiles nothing."""
    code = """
    from numba.core import event

    x = pt.tensor3()
    out = resize(pool_2d(x, 2), size=x.shape[-2:], mode="linear")
    fn = pytensor.function([x], [out, pt.grad(out.sum(), x)], mode="NUMBA")
    with event.install_recorder("numba:compile") as compilations:
        grad = fn(np.ones((1, 4, 4)))[1]
    print(bool(compilations.buffer), grad.sum())
    """
    flags = f"base_compiledir={tmp_path}"
    assert run_python(code, flags=flags).split() == ["True", "16.0"]
    assert run_python(code, flags=flags).split() == ["False", "16.0"]


def test_an_edit_changes_numbas_cache_key(tmp_path):
    """No kernel compiled before an edit to its source or geometry is used after it."""
    code = """
    from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key
    from pytensor.link.numba.dispatch.spatial import linking
    from pytensor.tensor.spatial import OutputSize

    linking._compile = lambda *args: None  # Only the keys are wanted
    x = pt.tensor3()
    pooled, averaged, resized = pool_2d(x, 2), pool_2d(x, 2, mode="average"), resize(x, 2)
    for name, out in [("max", pooled), ("average", averaged), ("resize", resized)]:
        size, _ = OutputSize(out.owner.op)(x.shape[1], x.shape[2])
        for role, v in [("value", out), ("grad", pullback(out, x, out)), ("size", size)]:
            print(f"{name}-{role}", numba_funcify_and_cache_key(v.owner.op, node=v.owner)[1])
    """
    package = tmp_path / "pytensor"
    shutil.copytree(Path(pytensor.__file__).parent, package)

    def keys():
        lines = run_python(code, PYTHONPATH=str(tmp_path)).splitlines()
        return dict(line.split() for line in lines)

    before = keys()
    for source, users in [
        ("link/numba/dispatch/pool.py", ["max-value", "max-grad"]),
        ("link/numba/dispatch/resize.py", ["resize-value", "resize-grad"]),
        ("link/numba/dispatch/spatial/__init__.py", list(before)),
        ("link/numba/dispatch/spatial/canvas.py", ["max-value", "max-grad"]),
        ("tensor/spatial/size.py", list(before)),
        ("tensor/spatial/windows.py", [k for k in before if "resize" not in k]),
        ("tensor/spatial/taps.py", ["resize-value", "average-value", "average-grad"]),
        ("tensor/spatial/scales.py", [k for k in before if "resize" in k]),
    ]:
        path = package / source
        path.write_text(path.read_text() + "\nEDITED = True\n")
        after = keys()
        assert [user for user in users if after[user] == before[user]] == [], source
        before = after
