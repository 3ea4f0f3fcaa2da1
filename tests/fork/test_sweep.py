"""The tuned convolutions on layers that nobody chose. `bench.sweep` also times them."""

from contextlib import nullcontext
from math import inf

import pytest

import pytensor
from bench import sweep
from bench.nestings import Nesting, Step
from bench.random_layers import Blur, Layer, random_layer


pytestmark = pytest.mark.slow

# A learned blur, ConvNeXt, an FCN's enlarging, and a vision transformer's patches
KNOWN = [
    Layer((1, 1, 256, 256), (1, 1, 31, 31)),
    Layer((8, 64, 56, 56), (64, 1, 7, 7), groups=64),
    Layer((1, 21, 32, 32), (21, 1, 16, 16), (8, 8), groups=21, transposed=True),
    Layer((1, 3, 64, 64), (768, 3, 16, 16), (16, 16)),
    # Its cotangent would grow fourfold if the padding were written out
    Layer((2, 16, 33, 33), (256, 1, 9, 9), dilation=(4, 4), groups=16),
]


@pytest.fixture
def cpu():
    with pytest.importorskip("tests.link.jax.platforms").on_cpu():
        yield


@pytest.mark.parametrize("layer", [*KNOWN, *map(random_layer, range(40, 52))], ids=str)
def test_scratch_memory_under_jax(cpu, layer):
    """By XLA's accounting, for the value and for both ways of taking the gradients."""
    tuned = sweep.jax_programs(layer)
    if max(p.scratch for p in tuned.values()) <= sweep.allowed_scratch(layer, 0):
        return  # Which spares compiling the plain kernels
    with pytensor.config.change_flags(spatial__tuned=False):
        plain = sweep.jax_programs(layer)
    for way, program in tuned.items():
        assert program.scratch <= sweep.allowed_scratch(layer, plain[way].scratch), way


@pytest.mark.parametrize("backend", ["jax", "numba"])
def test_row_reaches_the_table(backend):
    """The tuned and the plain kernels agree, and are timed."""
    pytest.importorskip(backend)
    layer = Layer((1, 4, 9, 9), (4, 2, 3, 3), (2, 2), groups=4, transposed=True)
    row = sweep.measure(layer, backend, 1)
    assert all(ratios.time > 0 for ratios in row.values())
    assert f"| {layer} | " in sweep.summary({str(layer): row}, 1)


def test_nesting_of_every_step():
    """The tuned and the plain kernels agree under PyTensor's transformations and JAX's."""
    pytest.importorskip("jax")
    steps = (
        Step("vectorize_graph", "both", 2),
        Step("pt.grad"),
        Step("scan", "kernels", 2),
    )
    transposed = Step("vmap", "images", 3), Step("linear_transpose")
    for nesting in (
        Nesting(Layer((1, 2, 6, 6), (2, 1, 3, 3), groups=2), steps),
        Nesting(Blur((8, 8), (3, 2)), transposed),
    ):
        [ratios] = sweep.measure(nesting, "jax-nested", 1).values()
        assert all(0 <= ratio < inf for ratio in ratios)


@pytest.mark.parametrize(
    "ratios, is_kept",
    [
        ((1.5, 1, 1), True),
        ((1.6, 1, 1), False),
        ((1, 1.1, 1), False),
        ((1, 1, 1.1), False),
    ],
)
def test_exit_status(ratios, is_kept, monkeypatch):
    """It fails if time, memory or compiling breaks the rule, and names the layer."""
    monkeypatch.setattr(sweep, "measure", lambda *_: {"value": sweep.Ratios(*ratios)})
    monkeypatch.setattr("sys.argv", "sweep --backend numba --layers 1 --seed 7".split())
    outcome = (
        nullcontext() if is_kept else pytest.raises(SystemExit, match="rule:\n7: ")
    )
    with pytensor.config.change_flags(floatX="float32"), outcome:
        sweep.main()


def test_tuned_kernel_that_raises_breaks_the_rule(monkeypatch):
    """JAX must be able to do with it what it can with the plain one."""

    def programs(layer):
        assert not pytensor.config.spatial__tuned
        return {"value": sweep.Program(list, 0)}

    monkeypatch.setitem(sweep.PROGRAMS, "jax", programs)
    assert not sweep.measure(KNOWN[0], "jax", 1)["value"].keep_the_rule()
