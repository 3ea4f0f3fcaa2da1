import os
import subprocess
import sys
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from textwrap import dedent

import pytest

from pytensor.compile.mode import MLX, Mode
from pytensor.link.mlx import MLXLinker


ROOT = Path(__file__).parents[2]

COMPILERS = {"NUMBA": "numba", "JAX": "jax", "PYTORCH": "torch", "MLX": "mlx"}


def backends(*marks):
    """Each mode, as a parameter. Those that compile get ``marks``."""
    compiled = (
        pytest.param(
            mode, marks=[pytest.mark.skipif(not find_spec(m), reason=f"no {m}"), *marks]
        )
        for mode, m in COMPILERS.items()
    )
    return ["FAST_COMPILE", *compiled]


BACKENDS, SLOW_IF_COMPILED = backends(), backends(pytest.mark.slow)

PRELUDE = """
import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback
from pytensor.tensor.pool import pool_2d
from pytensor.tensor.resize import resize
"""

# What precedes a program, to have it run the kernels of each platform
KERNELS_OF = {
    "cpu": "",
    "gpu": "from tests.link.jax.platforms import as_gpu\n(gpu := as_gpu()).__enter__()\n",
}


def run_on_four_devices(code, *args, kernels="cpu"):
    """They are CPUs, whichever platform's ``kernels`` they run."""
    pytest.importorskip("jax")
    code = KERNELS_OF[kernels] + dedent(code)
    run_python(code, *args, JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu")


@contextmanager
def quick_mode(backend):
    """A mode that runs a back end's kernels without compiling the function around them.

    That takes Numba, PyTorch and MLX seconds, which is too long for many small cases.
    """
    if backend == "PYTORCH":
        import torch

        with torch.compiler.set_stance("force_eager"):
            yield backend
    elif backend == "MLX":
        yield Mode(MLXLinker(use_compile=False), MLX.provided_optimizer)
    elif backend == "NUMBA":
        from tests.link.numba.shared_kernels import SHARED_KERNELS

        yield SHARED_KERNELS
    else:
        yield backend


def run_python(code, *args, flags="", **environment):
    """Run code that needs a process of its own, and return what it printed."""
    environment["PYTENSOR_FLAGS"] = f"{os.environ['PYTENSOR_FLAGS']},{flags}"
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + dedent(code), *map(str, args)],
        env=os.environ | environment,
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
