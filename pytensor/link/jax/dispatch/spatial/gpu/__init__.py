"""Kernels that are shaped for XLA's GPU compiler, for CUDA and ROCm.

There a gather by a constant table fuses into what reads it, while the strided slices and the
padding that suit a CPU cost passes of their own.
"""

from typing import TypeVar

from jax import lax


Arrays = TypeVar("Arrays")


def stored(arrays: Arrays) -> Arrays:
    """Hold an array or several in memory, so that XLA fuses nothing across them."""
    return lax.optimization_barrier(arrays)  # type: ignore[no-any-return, unused-ignore]
