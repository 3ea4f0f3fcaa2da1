"""Running one platform's kernels, or reading its program, whatever the machine has."""

import re
from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import jax
import jax.export  # Which JAX 0.6 does not import by itself

from pytensor.link.jax.dispatch.spatial import primitive
from pytensor.link.jax.dispatch.spatial.platform import Platform


@contextmanager
def on_cpu():
    """Compile for the CPU, even beside a GPU."""
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@contextmanager
def as_gpu():
    """Run a GPU's kernels on the default device."""
    with patch.object(primitive, "_platform", return_value=Platform.GPU):
        yield


def program_for(platform, function, *arrays):
    """The text of what is lowered for "cuda" or another of JAX's platforms."""
    export = jax.export.export(jax.jit(function), platforms=[platform])
    return export(*arrays).mlir_module()


def operations(text):
    """How often each occurs in a program."""
    return Counter(re.findall(r"stablehlo\.(\w+)", text))
