from collections.abc import Callable, Sequence
from functools import partial
from math import gcd
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pytensor.graph.basic import Apply
from pytensor.link.jax.dispatch.basic import jax_funcify
from pytensor.link.jax.dispatch.spatial import (
    MAX_UNROLL,
    along,
    as_declared,
    concrete,
    cut,
    fold,
    own_pass,
    pad,
)
from pytensor.tensor.resample import Sampling
from pytensor.tensor.resize import Resize, ResizeGrad


if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Where the taps repeat after this many outputs or fewer, slices beat gathers
MAX_PERIOD = 4


def _taps(matrix: "csr_array") -> int:
    return int(np.diff(matrix.indptr).max())


def _by_gathers(matrix: "csr_array", axis: int, dtype: Any, x: Array) -> Array:
    """Apply ``matrix`` to an axis as a sum of gathers. Spare taps weigh zero."""
    entry = matrix.indptr[:-1] + np.arange(_taps(matrix))[:, None]
    used = entry < matrix.indptr[1:]
    entry = np.minimum(entry, matrix.nnz - 1)
    index = jnp.asarray(matrix.indices[entry], "int32")
    weight = jnp.asarray(np.where(used, matrix.data[entry], 0), dtype)

    def tap(i: Any) -> Array:
        w = along(weight[i], axis)
        term = jnp.take(x, index[i], axis, mode="clip").astype(dtype) * w
        return term if used.all() else jnp.where(w != 0, term, 0)

    return fold(jnp.add, tap, len(entry))


def _by_slices(matrix: "csr_array", count: int, dtype: Any, x: Array) -> Array:
    """Apply to each row of ``x`` a ``matrix`` whose taps repeat in ``count`` blocks."""
    p, q = (length // count for length in matrix.shape)
    blocks = x.reshape(len(x), count, q)
    entries = matrix.tocoo()
    block, phase = np.divmod(entries.row, p)
    offset = entries.col - block * q
    phases = [jnp.zeros_like(blocks[..., 0], dtype)] * p
    for k, shift in np.unique([phase, offset], axis=1).T.tolist():
        run = (phase == k) & (offset == shift)
        first, last = (entries.col[run][[0, -1]] // q).tolist()
        term = cut(-2, slice(first, last + 1), blocks)[..., shift % q].astype(dtype)
        weights = entries.data[run].astype(dtype)
        # They differ only at the borders, and a scalar spares a load per output
        term *= weights if np.ptp(weights) else weights[0]
        phases[k] += pad(term, -1, int(block[run][0]), count)
    return jnp.stack(phases, -1).reshape(len(x), count * p)


def _multiply(
    x: Array, samplings: Sequence[Sampling], dtype: Any, transpose: bool
) -> Array:
    rows, cols = (s.matrix().T.tocsr() if transpose else s.matrix() for s in samplings)
    n, m, p, q, _ = samplings[1]
    count = gcd(n, m)
    periodic = n * p == m * q and cols.shape[0] <= MAX_PERIOD * count

    def along_width(x: Array) -> Array:
        # XLA is slower on more than two axes: it transposes the gather, for one
        lines = x.reshape(-1, x.shape[-1])
        if periodic and _taps(cols) <= MAX_UNROLL:
            out = _by_slices(cols, count, dtype, lines)
        else:
            out = _by_gathers(cols, -1, dtype, lines)
        return out.reshape(*x.shape[:-1], cols.shape[0])

    along_height = partial(_by_gathers, rows, -2, dtype)
    if _taps(rows) * _taps(cols) < MAX_UNROLL:
        # Redoing the height for each tap of the width is faster than storing it
        return along_width(along_height(x))
    if rows.shape[0] * cols.shape[1] <= rows.shape[1] * cols.shape[0]:
        return along_width(own_pass(along_height, x))
    return along_height(own_pass(along_width, x))


def _nearest(x: Array, samplings: Sequence[Sampling]) -> Array:
    for axis in sorted((-2, -1), key=lambda a: samplings[a].m / samplings[a].n):
        _, _, p, q, _ = sampling = samplings[axis]
        if p % q == 0:
            x = jnp.repeat(x, p // q, axis)
        else:
            x = jnp.take(x, sampling.matrix().indices, axis, mode="clip")
    return x


@jax_funcify.register(Resize)
def jax_funcify_Resize(op: Resize, node: Apply, **kwargs: Any) -> Callable:
    def resize(x: Array, *size: Any) -> Array:
        samplings = op.samplings(x.shape[-2:], concrete(size))
        if op.mode == "nearest":
            out = _nearest(x, samplings)
        else:
            widest = jax.dtypes.canonicalize_dtype("float64")
            out = _multiply(x, samplings, widest, transpose=False)
        return as_declared(out, node.outputs[0])

    return resize


@jax_funcify.register(ResizeGrad)
def jax_funcify_ResizeGrad(op: ResizeGrad, node: Apply, **kwargs: Any) -> Callable:
    def resize_grad(g: Array, *size: Any) -> Array:
        samplings = op.samplings_for(g.shape, concrete(size))
        wide = jnp.promote_types(g.dtype, "float32")
        out = _multiply(g, samplings, wide, transpose=True)
        return as_declared(out, node.outputs[0])

    return resize_grad
