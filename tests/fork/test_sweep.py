"""The tuned convolutions on layers that nobody chose. `bench.sweep` also times them."""

import pytest

import pytensor
from bench import sweep
from bench.random_layers import Layer, random_layer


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


@pytest.mark.parametrize("layer", [*KNOWN, *map(random_layer, range(40, 52))], ids=str)
def test_scratch_memory_under_jax(layer):
    """By XLA's accounting, for the value and for both ways of taking the gradients."""
    pytest.importorskip("jax")
    tuned = sweep.jax_programs(layer)
    if max(p.scratch for p in tuned.values()) <= sweep.allowed_scratch(layer, 0):
        return  # Which spares compiling the plain kernels
    with pytensor.config.change_flags(spatial__tuned=False):
        plain = sweep.jax_programs(layer)
    for way, program in tuned.items():
        assert program.scratch <= sweep.allowed_scratch(layer, plain[way].scratch), way


@pytest.mark.parametrize("backend", sweep.PROGRAMS)
def test_row_reaches_the_table(backend):
    """The tuned and the plain kernels agree, and are timed."""
    pytest.importorskip(backend)
    layer = Layer((1, 4, 9, 9), (4, 2, 3, 3), (2, 2), groups=4, transposed=True)
    row = sweep.measure(layer, backend, 1)
    assert all(ratios.time > 0 for ratios in row.values())
    assert f"| {layer} | " in sweep.summary({str(layer): row}, 1)
