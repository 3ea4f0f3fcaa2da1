"""The example runs with JAX's float64 switched off."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import jax

import pytensor
import pytensor.link.jax.dispatch  # Its first import sets the JAX option, so it goes first


@contextmanager
def single_precision() -> Iterator[None]:
    """Otherwise a sum of float32 comes out of PyTensor's JAX back end as float64."""
    with (
        pytensor.config.change_flags(floatX="float32"),
        jax.enable_x64(False),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Explicitly requested dtype (float|int)64")
        yield
