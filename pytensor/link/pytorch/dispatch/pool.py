from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pytensor.link.pytorch.dispatch.basic import pytorch_funcify
from pytensor.link.pytorch.dispatch.spatial import as_signed, eager
from pytensor.tensor.pool import Pool, PoolDerivative, Windows, lowest
from pytensor.tensor.spatial import check_shape


def _keep_order(x: Tensor, original: torch.dtype) -> Tensor:
    """Flip the sign bit of a signed view of unsigned integers. It is its own inverse."""
    return x if x.dtype == original else x ^ torch.iinfo(x.dtype).min


def _max(x: Tensor, windows: Windows, axis: int) -> Tensor:
    shape = list(x.shape)
    shape[axis] = windows.m
    top = x.new_full(shape, lowest(str(x.dtype).removeprefix("torch.")).item())
    for window, pixel in windows.indices(axis):
        top[window] = torch.maximum(top[window], x[pixel])
    return top


def _sum_ties(
    x: Tensor,
    windows: Windows,
    axis: int,
    top: Tensor,
    values: Tensor,
    transpose: bool = False,
) -> Tensor:
    """Sum ``values`` over each window's ties, or add each window's value to its ties."""
    total = values.new_zeros(x.shape if transpose else top.shape)
    for window, pixel in windows.indices(axis):
        source, target = (window, pixel) if transpose else (pixel, window)
        ties = (x[pixel] == top[window]) | x[pixel].isnan()
        total[target] += torch.where(ties, values[source], 0)
    return total


@pytorch_funcify.register(Pool)
def pytorch_funcify_Pool(op: Pool, **kwargs: Any) -> Callable:
    @eager
    def pool(x: Tensor) -> Tensor:
        rows, cols = op.windows(x.shape)
        top = _max(_max(_keep_order(as_signed(x), x.dtype), rows, -2), cols, -1)
        return _keep_order(top, x.dtype).view(x.dtype)

    return pool


@pytorch_funcify.register(PoolDerivative)
def pytorch_funcify_PoolDerivative(op: PoolDerivative, **kwargs: Any) -> Callable:
    @eager
    def pool_derivative(x: Tensor, values: Tensor) -> Tensor:
        check_shape(values.shape, op.shapes(x.shape)[0])
        row_windows, col_windows = op.windows(x.shape)
        row_top = _max(x, row_windows, -2)
        rows = partial(_sum_ties, x, row_windows, -2, row_top)
        cols = partial(
            _sum_ties, row_top, col_windows, -1, _max(row_top, col_windows, -1)
        )
        count = cols(rows(torch.ones_like(x, dtype=torch.int64))).clamp(min=1)
        wide = values.to(torch.promote_types(values.dtype, torch.float32))
        if op.transpose:
            out = rows(cols(wide / count, transpose=True), transpose=True)
        else:
            out = cols(rows(wide)) / count
        return out.to(values.dtype)

    return pool_derivative
