"""What the programs that JAX compiles are like: portable, short and frugal."""

import re
from functools import partial

import pytest

from pytensor.tensor.pool import pool_2d
from pytensor.tensor.resize import resize
from tests.tensor.spatial.utils import CHANNELS_LAST


jax = pytest.importorskip("jax")
from tests.link.jax.platforms import on_cpu, program_for
from tests.link.jax.spatial_checks import image_and_cotangent, value_and_gradient


antialias = partial(resize, mode="linear", antialias=True)

LAYERS = {
    "max-2": partial(pool_2d, ws=2),
    "max-3": partial(pool_2d, ws=3, stride=2, padding=1),
    "max-16": partial(pool_2d, ws=16, stride=1, padding=8),
    "max-31": partial(pool_2d, ws=31, stride=1, padding=15),
    "max-128": partial(pool_2d, ws=128),
    "max-channels-last": partial(
        pool_2d, ws=3, stride=2, padding="same", axes=CHANNELS_LAST
    ),
    "average-2": partial(pool_2d, ws=2, mode="average"),
    "average-plane": partial(pool_2d, ws=None, mode="average"),
    "average-channels-last": partial(
        pool_2d, ws=3, stride=1, padding=1, mode="average", axes=CHANNELS_LAST
    ),
    "nearest-2": partial(resize, scale_factor=2),
    "nearest-exact-channels-last": partial(
        resize, scale_factor=1.5, mode="nearest-exact", axes=CHANNELS_LAST
    ),
    "linear-1.5": partial(antialias, scale_factor=1.5),
    "linear-both-ways": partial(antialias, scale_factor=(9, 0.1)),
    "linear-many-taps": partial(antialias, scale_factor=1 / 64),
    "linear-channels-last": partial(antialias, size=(200, 75), axes=CHANNELS_LAST),
}


def arguments(name, batch):
    shape = (128, 128, 2) if "channels-last" in name else (2, 128, 128)
    return image_and_cotangent(LAYERS[name], (batch, *shape))


def found(pattern, text):
    return sorted(set(re.findall(pattern, text)))


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
@on_cpu()
def test_portable_and_bounded(name):
    """The program is plain XLA, short, and takes at most four times its arrays' memory."""
    fn = value_and_gradient(LAYERS[name]).vm.jit_fn
    for batch in (2, 20):
        arrays = arguments(name, batch)
        program = fn.lower(*arrays)
        assert found("scatter|callback|custom_call", program.as_text()) == []
        # Unrolling a large window would show here, and in the compile time
        assert len(program.as_text().splitlines()) < 1500
        temporary = program.compile().memory_analysis().temp_size_in_bytes
        assert temporary <= 4 * sum(array.nbytes for array in arrays)


@pytest.mark.parametrize("name", LAYERS)
def test_programs_for_accelerators(name):
    """For a GPU or TPU there is no scatter, and none of the conditionals that CPUs need."""
    fn = value_and_gradient(LAYERS[name]).vm.jit_fn

    def with_jax_gradient(x, g):
        return fn(x, g), jax.vjp(lambda x: fn(x, g)[0], x)[1](g)

    for platform in ("cuda", "tpu"):
        text = program_for(platform, with_jax_gradient, *arguments(name, 2))
        assert found(r"stablehlo\.(?:scatter|select_and_scatter|case|if)\b", text) == []


@pytest.mark.parametrize("name", [name for name in LAYERS if "channels-last" in name])
def test_channels_last_needs_no_transpose(name):
    """Channels-last data is read where it lies."""
    program = value_and_gradient(LAYERS[name]).vm.jit_fn.lower(*arguments(name, 2))
    assert found(r"stablehlo\.transpose", program.as_text()) == []
