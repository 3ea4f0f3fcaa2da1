"""What the dispatches of the spatial Ops share.

A kernel is ``kernel(*arrays, rows, cols, channels, out)``, where ``rows`` and ``cols`` are
windows. Its arrays are flat, and lie as (images, height, width, channels), with one channel
for NCHW. So it is compiled once for a dtype, whatever the rank and the layout.
"""

from collections.abc import Callable
from functools import singledispatch
from inspect import isfunction
from types import ModuleType

import numpy as np
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.extending import register_jitable

from pytensor.graph.basic import Apply
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch import basic as numba_basic
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.link.numba.dispatch.spatial.cache_key import cache_key
from pytensor.tensor.pool import pooling_windows
from pytensor.tensor.spatial import OutputSize, SpatialOp, size, windows
from pytensor.tensor.spatial.op import NO_LENGTH, TransposedWindowOp, WindowOp
from pytensor.tensor.spatial.sampling import sampling_windows
from pytensor.tensor.spatial.size import SizeError, check_area, check_shape
from pytensor.tensor.spatial.windows import Windows, transpose


Flat = np.ndarray  # Contiguous, and of one axis

#: How many elements of an array that is not contiguous are copied at once
PIECE_SIZE = 2**20
#: As the length of a piece: more than any array has
ALL = 2**62

# No divisor here can be zero, and checking for it keeps loops from being vectorised
jitable = register_jitable(error_model="numpy", no_cfunc_wrapper=True)


def make_jitable(module: ModuleType) -> None:
    """Let kernels call a module's functions. Only those that are called get compiled."""
    for function in vars(module).values():
        if isfunction(function) and function.__module__ == module.__name__:
            jitable(function)


make_jitable(size)
make_jitable(windows)
jitable(pooling_windows)
jitable(sampling_windows)


@singledispatch
def tuned_kernel(op: SpatialOp, node: Apply) -> Callable | None:
    """A faster kernel for a node than its plain one, if any is registered for the Op."""
    return None


def njit(function: Callable) -> Callable:
    # Numba compiles a jitable function anew for each set of options that calls it
    return numba_basic.numba_njit(function, error_model="numpy")


@jitable
def with_size(shape: tuple, axis: int, height: int, width: int) -> tuple:
    """Replace two lengths, given the (negative) axis of the height."""
    position = len(shape) + axis
    return tuple_setitem(tuple_setitem(shape, position, height), position + 1, width)  # type: ignore[call-arg]


@jitable
def piece_length(x: np.ndarray, axis: int) -> int:
    """How much of the first axis a kernel gets at once, so that copies stay small."""
    is_one_image = x.ndim == -axis
    if x.flags.c_contiguous or is_one_image:
        return ALL
    return max(PIECE_SIZE * len(x) // x.size, 1)


@jitable
def piece(x: np.ndarray, start: int, length: int) -> Flat:
    """A view if ``x`` is contiguous."""
    return np.ascontiguousarray(x[start : start + length]).ravel()


@jitable
def in_order(rows: Windows, cols: Windows, channels: int) -> tuple:
    """The windows of two passes, each with the number of elements in one of its pixels.

    The axis that shrinks more goes first, which keeps the array in between small.
    """
    if rows.output_length * cols.input_length <= cols.output_length * rows.input_length:
        return (rows, cols.input_length * channels), (cols, channels)
    return (cols, channels), (rows, cols.output_length * channels)


def funcify_lay_axes(op: SpatialOp) -> Callable:
    """`SpatialOp.lay_axes` of four lengths."""
    lay_axis, subject, (row_rule, col_rule) = op.lay_axis, op.subject(), op.rules()

    @njit
    def lay_axes(height: int, width: int, other_height: int, other_width: int) -> tuple:
        rows = lay_axis(subject, row_rule, height, other_height)
        cols = lay_axis(subject, col_rule, width, other_width)
        check_area(subject, rows.output_length, cols.output_length)
        return rows, cols

    return lay_axes


def static_windows(op: WindowOp, node: Apply) -> tuple[Windows, Windows] | None:
    """The windows, if the lengths that they depend on are known before the call."""
    shape, given = node.inputs[0].type.shape, node.inputs[op.static_inputs]
    lengths = [None if n.type.ndim else size.static_length(n) for n in given]
    if None in (*op.size_of(shape), *lengths):
        return None
    return op.windows(shape, *lengths)  # type: ignore[arg-type]


def funcify_windows(op: WindowOp, node: Apply) -> Callable:
    """`WindowOp.windows`, of a shape and a tuple. Static windows need no geometry compiled."""
    axis, lay_axes = op.axes[0], funcify_lay_axes(op)
    transposed, static = isinstance(op, TransposedWindowOp), static_windows(op, node)

    @njit
    def known_windows(shape: tuple, given: tuple) -> tuple:
        rows, cols = static  # type: ignore[misc]
        if shape[axis] != rows.input_length or shape[axis + 1] != cols.input_length:
            raise ValueError("The input does not have its static shape")
        return rows, cols

    @njit
    def laid_windows(shape: tuple, given: tuple) -> tuple:
        # Numba compiles only the branch for the length of the tuple
        if len(given) == 0:
            height = width = NO_LENGTH
        elif len(given) == 1:
            if len(given[0]) != 2:
                message = "size must be one value or a pair, got {} values"
                raise SizeError(message, len(given[0]))
            height, width = np.int64(given[0][0]), np.int64(given[0][1])  # type: ignore[assignment]
        else:
            height, width = np.int64(given[0].item()), np.int64(given[1].item())  # type: ignore[assignment]

        if not transposed:
            return lay_axes(shape[axis], shape[axis + 1], height, width)  # type: ignore[no-any-return]
        rows, cols = lay_axes(height, width, shape[axis], shape[axis + 1])
        expected = with_size(shape, axis, rows.output_length, cols.output_length)
        check_shape(shape, expected)
        check_area("The gradient", height, width)
        return transpose(rows), transpose(cols)

    return known_windows if static else laid_windows


def funcify_window_op(op: WindowOp, node: Apply, kernel: Callable) -> tuple:
    """The dispatch of an Op that takes one array, around its kernel."""
    axis, dtype, lay = op.axes[0], node.out.type.numpy_dtype, funcify_windows(op, node)

    @njit
    def window_op(x: np.ndarray, *given: np.ndarray) -> np.ndarray:
        rows, cols = lay(x.shape, given)
        shape = with_size(x.shape, axis, rows.output_length, cols.output_length)
        out, channels = np.empty(shape, dtype), x.shape[-1] if axis == -3 else 1
        if out.size:
            step = piece_length(x, axis)
            for i in range(0, len(x), step):
                kernel(piece(x, i, step), rows, cols, channels, piece(out, i, step))
        return out

    return window_op, cache_key(window_op)


@register_funcify_and_cache_key(OutputSize)
def numba_funcify_OutputSize(op: OutputSize, node: Apply, **kwargs: object) -> tuple:
    # The inputs may differ in dtype, and only a generated function can convert each
    names = [f"length{i}" for i in range(len(node.inputs))]
    lengths = [f"np.int64({name}.item())" for name in names]
    if len(lengths) == 2:
        lengths += ["NO_LENGTH", "NO_LENGTH"]
    source = (
        f"def output_size({', '.join(names)}):\n"
        f"    rows, cols = lay_axes({', '.join(lengths)})\n"
        "    return np.array(rows.output_length), np.array(cols.output_length)"
    )
    scope = globals() | {"lay_axes": funcify_lay_axes(op.op)}
    output_size = njit(compile_numba_function_src(source, "output_size", scope))
    return output_size, cache_key(output_size)
