"""Behaviour that depends on how the process was started."""

import sys

import pytest

from tests.fork.utils import BACKENDS, run_python


linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

MEMORY = """
import re, resource, sys
from pathlib import Path

def kilobytes(field):
    return int(re.search(field + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1])
"""


@pytest.mark.parametrize("axis_type", ["Auto", "Explicit"])
def test_batch_stays_sharded(axis_type):
    code = """
    import re, sys, jax
    from jax.sharding import AxisType, NamedSharding, PartitionSpec

    mesh = jax.make_mesh((4,), ("batch",), axis_types=(AxisType[sys.argv[1]],))
    sharding = NamedSharding(mesh, PartitionSpec("batch"))
    x = pt.tensor4()
    data = np.random.default_rng(0).integers(0, 4, (8, 3, 20, 20)).astype(x.dtype)
    for out in [
        pool_2d(x, 2),
        pool_2d(x, 3, 3, 1, ceil_mode=True),
        pool_2d(x, 19, 1, 9),
        pt.concatenate([x, pool_2d(x, 5, 1, 2)], axis=1),
        resize(x, (2, 0.7)),
        resize(x, 1.5, "linear"),
        resize(x, size=(2, 33), mode="linear", antialias=True),
    ]:
        outputs = [out, pullback(out, x, out)]
        fn = pytensor.function([x], outputs, mode="JAX", trust_input=True)
        expected = pytensor.function([x], outputs, mode="FAST_COMPILE")(data)
        sharded = jax.device_put(data, sharding)
        with jax.set_mesh(mesh):
            results = fn(sharded)
            program = fn.vm.jit_fn.lower(sharded).compile().as_text()
        for result, value in zip(results, expected, strict=True):
            assert result.sharding.is_equivalent_to(sharding, 4), result.sharding
            np.testing.assert_allclose(result, value, rtol=1e-12)
        assert not re.search("all-gather|all-reduce|all-to-all|collective|reduce-scatter", program)
    """
    run_python(code, axis_type, JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu")


def test_jax_without_float64():
    code = """
    import warnings
    warnings.simplefilter("error", UserWarning)
    x, pixels = pt.tensor4(), pt.tensor4(dtype="uint8")
    out = resize(pool_2d(x, 3, 2, 1), 0.1 + 0.2, "linear")
    out = pt.concatenate([out, pool_2d(resize(x, size=out.shape[-2:]), 19, 1, 9)], axis=1)
    outputs = [out, pullback(out, x, out), resize(pixels, 1.5, "linear")]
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


@linux_only
@pytest.mark.parametrize("backend", BACKENDS)
def test_absurd_sizes_are_refused_under_a_memory_cap(backend):
    code = """
import pytest
x, n = pt.matrix(), pt.lscalar()
data = np.ones((8, 8))
functions = [
    pytensor.function([x, n], f, mode=sys.argv[1], on_unused_input="ignore")
    for out in (resize(x, 1e7, "linear"), resize(x, size=n), pool_2d(x, 2, padding=(10**9, 0)))
    for f in (out, pt.grad(out.sum(), x))
]
pool_2d(x, 2).eval({x: data}, mode=sys.argv[1])  # Starts the back end's threads
cap = (kilobytes("VmData") + 2**20) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
for fn in functions:
    with pytest.raises(ValueError, match="pixels, more than"):
        fn(np.ones((8, 200)), 10**9)
"""
    run_python(MEMORY + code, backend)


def test_numba_reuses_its_cache_across_processes(tmp_path):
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


@linux_only
def test_numba_past_two_billion_elements_without_copying_the_batch():
    code = """
planes = 2**31 // 4096**2 + 1
# The zeros are pages that are never written, so they take no memory
data = np.zeros((planes, 4096, 4097), "int8")[..., :4096]
data[-1, 2048, 2048] = 7
x = pt.tensor3(dtype="int8")
outputs = [pool_2d(x, 3, 2048, 1), resize(x, 1 / 2048)]
fn = pytensor.function([x], outputs, mode="NUMBA")
fn(data[:2])
before = kilobytes("VmHWM")
for result in fn(data):
    assert result[-1].tolist() == [[0, 0], [0, 7]] and result.sum() == 7
assert data.size > 2**31 and kilobytes("VmHWM") - before < 100_000
"""
    run_python(MEMORY + code)
