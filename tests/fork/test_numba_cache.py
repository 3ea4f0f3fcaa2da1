"""No setting, edit or partly deleted cache gives a crash or an old kernel under Numba."""

import shutil
from pathlib import Path
from unittest import mock

import numba
import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.link.numba.cache import NUMBA_CACHE_PATH
from pytensor.link.numba.dispatch import conv
from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key
from pytensor.link.numba.dispatch.spatial import (
    linking,
    max_pool_disjoint,
    ordering,
    resample,
    taps,
    vectors,
)
from pytensor.tensor.spatial import OutputSize, sampling, size, windows
from tests.fork.utils import run_python


@pytest.mark.slow
def test_across_processes(tmp_path):
    """Each process gets its own code's result, and compiles only when it must."""
    package, cache = tmp_path / "pytensor", tmp_path / "cache"
    shutil.copytree(Path(pytensor.__file__).parent, package)
    code = """
    import sys
    from pathlib import Path
    from numba.core import event
    import pytensor.link.numba.dispatch.resize as module

    if sys.argv[1:]:  # An upgrade under a live process
        path = Path(module.__file__)
        path.write_text(path.read_text().replace("pixel = x[at(start + j)]", "pixel = 5"))
    x = pt.matrix(shape=(1, 1))
    with event.install_recorder("numba:compile") as compilations:
        result = pytensor.function([x], resize(x, 2), mode="NUMBA")(np.ones((1, 1)))
    print(result.sum(), "compiled" if compilations.buffer else "cached")
    """

    def run(*args, boundscheck="0"):
        settings = dict(PYTHONPATH=str(tmp_path), NUMBA_BOUNDSCHECK=boundscheck)
        return run_python(
            code, *args, flags=f"base_compiledir={cache}", **settings
        ).strip()

    assert run(boundscheck="1") == "4.0 compiled"
    assert run("upgrade") == "4.0 compiled"
    assert run() == "20.0 compiled"
    assert run() == "20.0 cached"
    kernels = list(cache.glob("numba/*select*.nbc"))
    assert kernels
    for path in kernels:
        path.unlink()
    assert run() == "20.0 compiled"


# Between them these reach every tuned kernel, which the test checks
SECOND_PROCESS = """
import gc, importlib, sys
from numba.core import event
from pytensor.gradient import pushforward
from pytensor.link.numba.dispatch.spatial import conv_tuned, linking, recent_taps, tuned
from pytensor.tensor.conv import BaseConv
from pytensor.tensor.spatial.op import WindowOp

data = np.random.default_rng(0).random((16, 16, 8))
x = pt.tensor(shape=data.shape if sys.argv[1] == "static" else (None,) * 3)
last, plane = dict(axes=(-3, -2)), x[:, :, 0]
kernel, planes = (pytensor.shared(np.ones((n, 1, 3, 3)), shape=(n, 1, 3, 3)) for n in (8, 1))
layers = [
    pool_2d(x, 2),
    pool_2d(x, 3),
    pool_2d(x, 3, 1),
    pool_2d(x, None),
    pool_2d(x, 17, 1, 8),
    pool_2d(x, 4, mode="average"),
    pool_2d(x, 9, 1, 4, "sum"),
    resize(x, 2),
    resize(x, 2, "linear", **last),
    pt.conv_2d(x, kernel, groups=8, **last),
    pt.conv_2d(plane[None], planes),
    pt.conv_2d(plane[None], planes, 3),
]
outputs = [*layers, *(pullback(out, x, out) for out in layers)]
outputs += [pullback(layers[-2], planes, layers[-2]), resize(x > 0.5, 2, "linear")]
outputs += [pushforward(layers[i], x, x, use_op_pushforward=True) for i in (0, 4)]
large = np.ones((512, 512)) * plane[0, 0]
outputs += [pt.signal.convolve2d(large, np.ones((n, n)), "valid") for n in (3, 101)]

names = set()
for node in pytensor.graph.traversal.applys_between([x], outputs):
    if isinstance(node.op, WindowOp | BaseConv):
        names |= (tuned if isinstance(node.op, WindowOp) else conv_tuned).kernel_names(node)
assert names == tuned.KERNEL_NAMES | conv_tuned.KERNEL_NAMES, names

with event.install_recorder("numba:compile") as compilations:
    fn = pytensor.function([x], outputs, mode="NUMBA")
    total = sum(result.sum() for result in fn(data))
print(len(compilations.buffer), total)

for module in recent_taps, linking:  # As a notebook's autoreload may
    importlib.reload(module)
gc.collect()
assert sum(result.sum() for result in fn(data)) == total
"""


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["static", "unknown"])
def test_second_process_compiles_nothing(shape, tmp_path):
    """Nor does it add a file. The first starts from a copy of the tests' own cache."""
    being_written = shutil.ignore_patterns("*.tmp.*")
    shutil.copytree(NUMBA_CACHE_PATH, tmp_path / "numba", ignore=being_written)

    def run():
        printed = run_python(SECOND_PROCESS, shape, flags=f"base_compiledir={tmp_path}")
        return *printed.split(), sorted((tmp_path / "numba").iterdir())

    _, total, files = run()
    assert run() == ("0", total, files)


def clear_kernels():
    resample.funcify.cache_clear()
    resample.funcify_static.cache_clear()


def key(variable):
    # Only the symbols are wanted, and not the kernels
    with mock.patch.object(linking, "_link", lambda kernel, arguments, symbol: symbol):
        clear_kernels()
        _, found = numba_funcify_and_cache_key(variable.owner.op, node=variable.owner)
    clear_kernels()
    return found


X = pt.dmatrix()
LINEAR, MAXIMUM = pt.resize_2d(X, 2, "linear"), pt.pool_2d(X, None)
SIZE, _ = OutputSize(LINEAR.owner.op)(X.shape[0], X.shape[1])


@pytest.mark.parametrize(
    "variable, owner, name",
    [
        (LINEAR, windows, "mul_divmod"),
        (LINEAR, windows, "divisor"),
        (LINEAR, sampling, "AREA"),
        (LINEAR, taps, "FIRST"),
        (LINEAR, resample, "WIDE"),
        (LINEAR, vectors, "_convert"),
        (SIZE, size, "MAX_LENGTH"),
        (MAXIMUM, ordering, "_limits"),
        (MAXIMUM, max_pool_disjoint, "pixel_range"),
    ],
)
def test_key_follows_the_loaded_code(variable, owner, name):
    """A change to any function or constant that a kernel reaches changes the node's key."""
    before = key(variable)
    changed = (lambda: None) if callable(getattr(owner, name)) else 7
    with mock.patch.object(owner, name, changed):
        assert key(variable) != before
    assert key(variable) == before


@pytest.mark.parametrize("setting", ["OPT", "BOUNDSCHECK", "SLP_VECTORIZE"])
def test_key_follows_the_compilers_settings(setting):
    """Code from a run at ``NUMBA_OPT=0``, say, must not come back to slow a later one."""
    before = key(LINEAR)
    with mock.patch.object(numba.config, setting, 2):
        assert key(LINEAR) != before


def test_key_follows_the_static_shape():
    """Numba's own key holds no shape, and the windows for a static one are compiled in."""
    nodes = [
        pt.resize_2d(pt.matrix(shape=(n, 3)), size=6, mode="area") for n in (4, 5, None)
    ]
    assert len({key(node) for node in nodes}) == 3


def test_blas_is_checked_before_it_is_called():
    """Without SciPy's BLAS, the C function that the kernel calls would abort the process."""
    out = pt.conv_2d(pt.dtensor3(), np.ones((20, 1, 1, 1)))
    with mock.patch.object(conv, "ensure_blas", side_effect=ImportError("no BLAS")):
        with pytest.raises(ImportError, match="no BLAS"):
            key(out)
