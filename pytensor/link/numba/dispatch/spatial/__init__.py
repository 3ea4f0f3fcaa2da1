"""What the dispatches of the spatial Ops share. Their kernels are in this package.

A kernel takes flat, contiguous arrays of shape ``(images, height, width, channels)``, with
one channel for NCHW. So it is compiled once for a dtype, whatever the rank and the layout.
"""

from collections.abc import Callable
from functools import cache, partial
from hashlib import sha256
from inspect import getmodule, getsource
from types import ModuleType
from typing import Any

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.extending import register_jitable

from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch import basic as numba_basic
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.link.numba.dispatch.spatial.linking import SHARED_SOURCE
from pytensor.tensor.spatial import OutputSize, size, taps, windows


# No divisor here can be zero, and checking for it keeps loops from being vectorised
jitable = register_jitable(error_model="numpy", no_cfunc_wrapper=True)

# Numba wraps a signed index around if it is negative, which also prevents vectorising
at = np.uint64

# A batch that is not contiguous is copied in pieces of about this many elements
PIECE = 2**20
ALL = 2**62


def cache_key(op: Op, node: Apply, *modules: ModuleType | None) -> str:
    """A key that changes with the shared source, the Op's module and ``modules``."""
    sources = [getsource(m) for m in (getmodule(op), *modules) if m is not None]
    dtypes = [variable.type.dtype for variable in (*node.inputs, *node.outputs)]
    return sha256(repr((str(op), dtypes, SHARED_SOURCE, sources)).encode()).hexdigest()


def njit(function: Callable) -> Callable:
    # Numba compiles a jitable function anew for each set of options that calls it
    return numba_basic.numba_njit(function, error_model="numpy")


for function in (
    size.checked_area,
    size.checked_length,
    size.check_shape,
    windows.lay_windows,
    windows.pixel_range,
    windows.pooled_length,
    windows.pooled_size,
    windows.window_range,
    taps._mean_of,
    taps._span,
    taps.average_samplings,
    taps.divisor,
    taps.footprint,
    taps.matrix_band,
    taps.most_taps,
    taps.mul_divmod,
    taps.transpose,
    taps.weight,
):
    jitable(function)


def compile_rule(rule: partial) -> Callable:
    """Compile an Op's rule, whose function must be jitable, with its constants."""
    return _bind(rule.func, rule.args)


@cache
def _bind(function: Callable, constants: tuple) -> Callable:
    @njit
    def bound_rule(*args: Any) -> Any:
        return function(*(constants + args))

    return bound_rule


@jitable
def size_of(shape: tuple, axis: int) -> tuple:
    """The height and the width, given the (negative) axis of the height."""
    return shape[axis], shape[axis + 1]


@jitable
def with_size(shape: tuple, axis: int, size: tuple) -> Any:
    height = len(shape) + axis
    return tuple_setitem(tuple_setitem(shape, height, size[0]), height + 1, size[1])  # type: ignore[call-arg]


@jitable
def channels_of(shape: tuple, axis: int) -> int:
    return shape[-1] if axis == -3 else 1


@jitable
def piece_length(x: np.ndarray, axis: int) -> int:
    """How much of the first axis a kernel gets at once. ``x`` must not be empty."""
    if x.flags.c_contiguous or x.ndim == -axis:
        return ALL
    return max(PIECE * len(x) // x.size, 1)


@jitable
def piece(x: np.ndarray, start: int, length: int) -> np.ndarray:
    """Flat and contiguous. It is a view if ``x`` is contiguous."""
    return np.ascontiguousarray(x[start : start + length]).ravel()


@jitable
def fill(array: np.ndarray, start: int, stop: int, value: Any) -> None:
    # Slice assignment and `np.full` take far longer to compile
    for i in range(start, stop):
        array[at(i)] = value


@jitable
def full(length: int, value: Any) -> np.ndarray:
    array = np.empty(length, type(value))
    fill(array, 0, length, value)
    return array


@register_funcify_and_cache_key(OutputSize)
def numba_funcify_OutputSize(op: OutputSize, node: Apply, **kwargs: Any) -> tuple:
    size_rule, count = compile_rule(op.op.size_rule), len(node.inputs)
    # The inputs may differ in dtype, and only a generated function can convert each
    names = [f"length{i}" for i in range(count)]
    source = (
        f"def output_size({', '.join(names)}):\n"
        f"    height, width = size_rule(({', '.join(f'np.int64({n}.item())' for n in names)}))\n"
        "    return np.array(height), np.array(width)"
    )
    namespace = globals() | {"size_rule": size_rule}
    function = compile_numba_function_src(source, "output_size", namespace)
    return njit(function), cache_key(op, node, getmodule(op.op))
