from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from pytensor.graph.basic import Apply
from pytensor.link.pytorch.dispatch.basic import pytorch_funcify
from pytensor.link.pytorch.dispatch.spatial import as_signed, eager
from pytensor.tensor.resize import Resize, ResizeGrad


if TYPE_CHECKING:
    from scipy.sparse import sparray


def _multiply(x: Tensor, matrices: Sequence["sparray"]) -> Tensor:
    """Apply one matrix to each spatial axis in float64, the more shrinking one first."""
    for axis in sorted((-2, -1), key=lambda a: matrices[a].shape[0] / x.shape[a]):
        entries = matrices[axis].tocoo()
        row, col, weight = (
            torch.as_tensor(a, device=x.device)
            for a in (entries.row, entries.col, entries.data)
        )
        terms = x.movedim(axis, -1).double()[..., col] * weight
        total = terms.new_zeros((*terms.shape[:-1], entries.shape[0]))
        x = total.index_add_(-1, row, terms).movedim(-1, axis)
    return x


@pytorch_funcify.register(Resize)
def pytorch_funcify_Resize(op: Resize, node: Apply, **kwargs: Any) -> Callable:
    dtype = getattr(torch, node.outputs[0].type.dtype)

    @eager
    def resize(x: Tensor, *size: Tensor) -> Tensor:
        samplings = op.samplings(x.shape[-2:], [int(n) for n in size])
        rows, cols = (axis.matrix() for axis in samplings)
        if op.mode == "nearest":
            return as_signed(x)[..., rows.indices[:, None], cols.indices].view(dtype)
        return _multiply(x, (rows, cols)).to(dtype)

    return resize


@pytorch_funcify.register(ResizeGrad)
def pytorch_funcify_ResizeGrad(op: ResizeGrad, **kwargs: Any) -> Callable:
    @eager
    def resize_grad(g: Tensor, *size: Tensor) -> Tensor:
        samplings = op.samplings_for(g.shape, size)
        return _multiply(g, [axis.matrix().T for axis in samplings]).to(g.dtype)

    return resize_grad
