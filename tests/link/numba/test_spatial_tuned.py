"""Which tuned kernel Numba runs, each of them against brute force, and the plain ones."""

from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from tests.tensor.spatial.suite import COMPILED_CASES, Layer, check_hard_case
from tests.tensor.spatial.utils import CHANNELS_LAST, PLAIN, assert_close, sample


numba = pytest.importorskip("numba")
from pytensor.link.numba.dispatch import numba_funcify
from pytensor.link.numba.dispatch.spatial import (
    max_pool_disjoint,
    recent_taps,
    resample,
    tuned,
    tuned_kernel,
)
from tests.link.numba.shared_kernels import SHARED_KERNELS


IMAGE, LAST = (2, 19, 32), dict(axes=CHANNELS_LAST)
# Vectors have 4 to 16 lanes, and LLVM's own loops take up to four of them at once
WIDTHS = [3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 129]


def maximum(
    family, ws, stride=None, padding=0, shape=IMAGE, dtype="float32", **arguments
):
    pushforward = "sliding" if family == "sliding" else "plain"
    kernels = f"{family} maximum, {family} pullback, {pushforward} pushforward"
    return Layer(
        dict(ws=ws, stride=stride, padding=padding, **arguments), shape, kernels, dtype
    )


def average(ws, **arguments):
    return dict(ws=ws, stride=1, padding=4, mode="average", **arguments)


def linear(scale, **arguments):
    return dict(scale_factor=scale, mode="linear", **arguments)


# Each kernel, and either side of each threshold between two of them
LAYERS = {
    "3x3 by 2": maximum("stride-2", 3, 2, 1),
    "2x2 by 2, last": maximum("stride-2", 2, shape=(17, 4, 32), **LAST),
    "2x2 by 2, padded": maximum("stride-2", 2, padding=1),
    "4x3 by 2": maximum("small", (4, 3), 2, 1),
    "16 taps": maximum("small", (5, 16), 1, (2, 8)),
    "17 taps": maximum("sliding", (5, 17), 1, (2, 8)),
    "tiles of 3": maximum("bands", 3, dtype="float64"),
    "tiles of 4": maximum("small", 4, padding=1),
    "tiles with gaps": maximum("bands", (2, 5), (3, 6), (4, 7), ceil_mode=True),
    "tiles of 16": maximum("bands", (5, 16), padding=(0, 7)),
    "tiles of 17": maximum("disjoint", (5, 17), padding=(0, 7)),
    "tiles of 4, last": maximum("small", 4, padding=1, shape=(9, 8, 32), **LAST),
    "tiles of 5, last": maximum("disjoint", 5, padding=1, shape=(17, 8, 32), **LAST),
    "overlap 8": Layer(average(8), IMAGE, "height first, width first"),
    "overlap 9": Layer(average(9, count_include_pad=True), IMAGE, "sliding sums"),
    "enlarging": Layer(linear(2), IMAGE, "width first, height first"),
    "enlarging float64": Layer(
        linear(Fraction(3, 2)), IMAGE, "width first, height first", "float64"
    ),
    "7 channels": Layer(linear(2, **LAST), (7, 5, 32), "width first, height first"),
    "8 channels, 4 taps": Layer(linear(2, **LAST), (8, 5, 32), "both at once"),
    "9 channels, 6 taps": Layer(
        linear(3, **LAST), (9, 5, 32), "both at once, height first"
    ),
    "doubling": Layer(dict(scale_factor=2), IMAGE, "select, height first"),
    "booleans": Layer(linear(2), IMAGE, "plain sums, height first", "bool"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_choice_of_kernels(name):
    """Each layer reaches the kernels that it is there for."""
    chosen = set().union(*map(tuned.kernel_names, LAYERS[name].nodes()))
    assert chosen == set(LAYERS[name].kernels.split(", "))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_scale_alone_bounds_the_taps(mode):
    """With no static size, the gradient of doubling still gets the unrolled kernel."""
    x = pt.tensor(shape=(None, None, 8))
    out = pt.resize_2d(x, 2, mode, **LAST)
    assert tuned.kernel_names(pt.grad(out.sum(), x).owner) == {"both at once"}


def test_every_kernel_is_reached():
    """A new kernel needs a layer above."""
    reached = {name for layer in LAYERS.values() for name in layer.kernels.split(", ")}
    assert reached == tuned.KERNEL_NAMES


@pytest.mark.parametrize("name", LAYERS)
def test_kernels(name):
    """Each is right on rows that fill vectors, or leave some pixels over."""
    LAYERS[name].check(SHARED_KERNELS, WIDTHS)


@pytest.mark.parametrize("name", ["enlarging", "overlap 8", "8 channels, 4 taps"])
def test_tiles(name, monkeypatch):
    """An axis that is too long for one table is done in parts, which must join up."""
    monkeypatch.setattr(resample, "TILE", 7)
    monkeypatch.setattr(resample, "funcify", resample.funcify.__wrapped__)  # Uncached
    LAYERS[name].check(SHARED_KERNELS, [16])


@pytest.mark.parametrize("height, runs", [(2**15 - 1, 1), (2**15, 2**15)])
def test_a_run_of_ties_fits_in_int32(height, runs):
    """A whole plane is one run, unless it has 2**31 pixels. That is too large to pool here."""
    windows = pt.pool_2d(pt.matrix(), None).owner.op.windows((height, 2**16))
    start, stop, step, length = max_pool_disjoint._runs(*windows, 1, (0, 0, 0))
    assert len(range(start, stop, step)) == runs and runs * length == height * 2**16


def test_remembered_tables_under_threads():
    """Threads without the GIL resize to more sizes than there are slots, again and again."""
    x, height, width = pt.dmatrix(), pt.lscalar(), pt.lscalar()
    out = pt.resize_2d(x, size=(height, width), mode="linear")
    node_function = numba_funcify(out.owner.op, node=out.owner)

    @numba.njit(nogil=True)
    def count_errors(image, sizes, expected, rounds):
        errors = 0
        for i in range(rounds * len(sizes)):
            k = i % len(sizes)
            result = node_function(image, np.array(sizes[k, 0]), np.array(sizes[k, 1]))
            for row in range(result.shape[0]):
                for col in range(result.shape[1]):
                    errors += not abs(result[row, col] - expected[k, row, col]) < 1e-12
        return errors

    image, sizes = sample((5, 6), "float64"), np.argwhere(np.ones((20, 20))) + 1
    assert len(sizes) > 3 * recent_taps.SLOTS
    reference = pytensor.function([x, height, width], out, mode=PLAIN)
    expected = np.zeros((len(sizes), 20, 20))
    for result, (rows, cols) in zip(expected, sizes, strict=True):
        result[:rows, :cols] = reference(image, rows, cols)

    orders = [np.random.default_rng(i).integers(len(sizes), size=500) for i in range(4)]
    with ThreadPoolExecutor(len(orders)) as pool:
        errors = pool.map(
            lambda o: count_errors(image, sizes[o], expected[o], 200), orders
        )
        assert list(errors) == [0] * len(orders)


def test_remembered_tables_tell_layers_apart():
    """These lay the same windows, and differ only in their weights."""
    data = sample((2, 9, 8), "float32")
    x = pt.ftensor3()
    outputs = [
        *(
            pt.pool_2d(x, 3, 1, 1, "average", count_include_pad=c)
            for c in (False, True)
        ),
        pt.pool_2d(x, 3, 1, 1, "sum"),
    ]
    fn = pytensor.function([x], outputs, mode=SHARED_KERNELS)
    expected = pytensor.function([x], outputs, mode=PLAIN)(data)
    for results in fn(data), fn(data):
        for result, value in zip(results, expected, strict=True):
            assert_close(result, value)


@pytest.fixture
def plain():
    with pytensor.config.change_flags(spatial__tuned=False):
        yield


def test_one_switch_turns_tuning_off(plain):
    """Then each dispatch keeps its plain kernel."""
    nodes = [*LAYERS["3x3 by 2"].nodes(), *LAYERS["enlarging"].nodes()]
    assert not any(tuned_kernel(node.op, node) for node in nodes)


@pytest.mark.parametrize("name", COMPILED_CASES)
def test_hard_cases_on_the_plain_path(plain, name):
    """Awkward windows, dtypes and data give brute force's value, range and derivatives."""
    check_hard_case(SHARED_KERNELS, name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pool-int8-long", "resize-cancellation"])
def test_plain_path_compiled_whole(plain, name):
    """The closures compile around the plain kernels too."""
    check_hard_case("NUMBA", name)
