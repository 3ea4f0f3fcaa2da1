import os
import subprocess
import sys
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from textwrap import dedent

import pytest


ROOT = Path(__file__).parents[2]

BACKENDS = [
    "FAST_COMPILE",
    "NUMBA",
    *(
        pytest.param(mode, marks=pytest.mark.skipif(not find_spec(m), reason=f"no {m}"))
        for mode, m in [("JAX", "jax"), ("PYTORCH", "torch"), ("MLX", "mlx")]
    ),
]

PRELUDE = """
import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback
from pytensor.tensor.pool import pool_2d
from pytensor.tensor.resize import resize
"""


@contextmanager
def uncompiled(backend):
    """Run PyTorch and MLX an operation at a time, sparing a C++ compile for each case."""
    if backend == "PYTORCH":
        import torch

        with torch.compiler.set_stance("force_eager"):
            yield
    elif backend == "MLX":
        import mlx.core as mx

        mx.disable_compile()
        try:
            yield
        finally:
            mx.enable_compile()
    else:
        yield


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
