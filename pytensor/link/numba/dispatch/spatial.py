"""The shape Op and the size checks that the pool and resize kernels share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import register_jitable

from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch import basic as numba_basic
from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key
from pytensor.tensor.spatial import (
    OutputSize,
    SpatialOp,
    check_area,
    check_length,
    check_shape,
)


# Numba's cache does not see the source. Raise this with any edit to the pool or resize
# kernels, or to the geometry that they compile.
CACHE_VERSION = 2

# No divisor here can be zero, and checking for it keeps loops from being vectorised
jitable = register_jitable(error_model="numpy")


def njit(function: Callable) -> Callable:
    # Numba compiles a jitable function anew for each set of options that calls it
    return numba_basic.numba_njit(function, error_model="numpy")


for function in (check_area, check_length, check_shape):
    jitable(function)


@jitable
def checked_size(subject: str, size: tuple, target: tuple) -> tuple:
    check_length("The input", size[0])
    check_length("The input", size[1])
    check_length(subject, target[0])
    check_length(subject, target[1])
    check_area(subject, target[0], target[1])
    return target


def funcify_output_size(op: SpatialOp) -> Callable:
    """`SpatialOp.output_size`, for an ``op`` with a rule and a size that is known."""
    rule, subject = op.length_rule, op.subject
    rows, cols = op.parameters

    @njit
    def output_size(size: tuple) -> tuple:
        check_length("The input", size[0])
        check_length("The input", size[1])
        return checked_size(subject, size, (rule(size[0], *rows), rule(size[1], *cols)))

    return output_size


@jitable
def as_size(height: np.ndarray, width: np.ndarray) -> tuple:
    return np.int64(height.item()), np.int64(width.item())


@register_funcify_default_op_cache_key(OutputSize)
def numba_funcify_OutputSize(op: OutputSize, node: Apply, **kwargs: Any) -> tuple:
    subject = op.op.subject
    if op.op.parameters:
        output_size = funcify_output_size(op.op)

        @njit
        def lengths(*size: np.ndarray) -> tuple:
            height, width = output_size(as_size(size[0], size[1]))
            return np.array(height), np.array(width)

    else:

        @njit
        def lengths(*size: np.ndarray) -> tuple:
            height, width = checked_size(
                subject, as_size(size[0], size[1]), as_size(size[2], size[3])
            )
            return np.array(height), np.array(width)

    return lengths, CACHE_VERSION
