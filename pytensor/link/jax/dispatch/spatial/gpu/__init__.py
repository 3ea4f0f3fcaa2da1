"""Kernels that are shaped for XLA's GPU compiler, for CUDA and ROCm.

There a gather by a constant table fuses into what reads it, while the strided slices and the
padding that suit a CPU cost passes of their own. A barrier is enough to have a result stored.
"""

from jax.lax import optimization_barrier as stored
