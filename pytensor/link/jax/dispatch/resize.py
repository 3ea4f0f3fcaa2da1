from collections.abc import Callable, Sequence
from functools import partial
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
    concrete,
    fold,
    own_pass,
)
from pytensor.tensor.resample import Sampling
from pytensor.tensor.resize import Resize, ResizeGrad


if TYPE_CHECKING:
    from scipy.sparse import csr_array


def _taps(matrix: "csr_array", dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    """Indices and weights of shape ``(taps, outputs)``. Spare taps weigh zero."""
    count = np.diff(matrix.indptr)
    tap = np.arange(count.max())[:, None]
    entry = np.minimum(matrix.indptr[:-1] + tap, matrix.nnz - 1)
    weight = np.where(tap < count, matrix.data[entry], 0)
    return matrix.indices[entry].astype("int32"), weight.astype(dtype)


def _weigh(index: np.ndarray, weight: np.ndarray, axis: int, x: Array) -> Array:
    def tap(i: Any) -> Array:
        w = along(jnp.asarray(weight)[i] if isinstance(i, Array) else weight[i], axis)
        j = jnp.asarray(index)[i] if isinstance(i, Array) else index[i]
        term = jnp.take(x, j, axis, mode="clip").astype(w.dtype) * w
        return term if weight.all() else jnp.where(w != 0, term, 0)

    return fold(jnp.add, tap, len(index))


def _multiply(x: Array, matrices: Sequence["csr_array"], dtype: Any) -> Array:
    """Apply one matrix to each spatial axis, the more shrinking one first."""
    first, second = sorted((-2, -1), key=lambda a: np.divide(*matrices[a].shape))
    tables = [_taps(matrix, dtype) for matrix in matrices]
    weigh = partial(_weigh, *tables[first], first)
    # With few taps, redoing the first axis for each is faster than storing it
    fuse = len(tables[0][0]) * len(tables[1][0]) <= MAX_UNROLL
    return _weigh(*tables[second], second, weigh(x) if fuse else own_pass(weigh, x))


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
    dtype = node.outputs[0].type.dtype

    def resize(x: Array, *size: Any) -> Array:
        samplings = op.samplings(x.shape[-2:], concrete(size))
        if op.mode == "nearest":
            return _nearest(x, samplings)
        widest = jax.dtypes.canonicalize_dtype("float64")
        out = _multiply(x, [axis.matrix() for axis in samplings], widest)
        return out.astype(jax.dtypes.canonicalize_dtype(dtype))

    return resize


@jax_funcify.register(ResizeGrad)
def jax_funcify_ResizeGrad(op: ResizeGrad, **kwargs: Any) -> Callable:
    def resize_grad(g: Array, *size: Any) -> Array:
        samplings = op.samplings_for(g.shape, concrete(size))
        matrices = [axis.matrix().T.tocsr() for axis in samplings]
        wide = jnp.promote_types(g.dtype, "float32")
        return _multiply(g, matrices, wide).astype(g.dtype)

    return resize_grad
