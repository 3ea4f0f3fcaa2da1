"""Compiling a kernel once, for all the nodes and graphs that call it.

Numba copies a callee into each of its callers and optimises it again there, and PyTensor
nests a node's function four calls deep. That multiplies a kernel's compile time. Here it is
compiled and cached by itself, and the callers refer to it by a symbol.

The symbol is the kernel's `cache_key`, and a part of each caller's. So a cached caller is
only ever loaded after `linked` has defined the very symbol that it refers to.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite.binding import add_symbol
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.extending import intrinsic

from pytensor.configdefaults import config
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS, compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_njit
from pytensor.link.numba.dispatch.spatial import njit
from pytensor.link.numba.dispatch.spatial.cache_key import cache_key
from pytensor.tensor.spatial.windows import Windows


def flat(dtype: str) -> np.ndarray:
    """An example of a kernel's array."""
    return np.empty(0, dtype)


def example_of(kind: type, **fields: object) -> Any:
    """An example of a named tuple, whose fields are integers unless they are given."""
    return kind(**(dict.fromkeys(kind._fields, 0) | fields))  # type: ignore[attr-defined]


WINDOWS = example_of(Windows, transposed=False)


def linked(kernel: Callable, *examples: object) -> Callable:
    """A jitable function that runs ``kernel``, on arguments typed like ``examples``.

    The kernel must return nothing, and write to no array that may be read-only.
    """
    arguments = tuple(map(numba.typeof, examples))
    return _link(kernel, arguments, f"pytensor_{cache_key(kernel, arguments)}")


def _writable(kind: types.Type) -> types.Type:
    """The type with writable arrays, which lie in memory as read-only ones do."""
    if isinstance(kind, types.BaseTuple):
        name = getattr(kind, "instance_class", None)
        return types.BaseTuple.from_types([*map(_writable, kind)], name)  # type: ignore[call-overload, no-any-return]
    return kind.copy(readonly=False) if isinstance(kind, types.Array) else kind


def _without_closure(kernel: FunctionType, count: int) -> FunctionType:
    """A new function that runs a kernel of ``count`` arguments, since each needs its own key.

    Numba adds a closure's pickle to that key, and a jitted function's differs in each process.
    """
    if kernel.__closure__:
        names = ", ".join(f"argument{i}" for i in range(count))
        source, scope = f"def entry({names}): kernel({names})", {"kernel": njit(kernel)}
        kernel = compile_numba_function_src(source, "entry", globals() | scope)  # type: ignore[assignment]
    return FunctionType(kernel.__code__, kernel.__globals__)


@cache
def _link(kernel: FunctionType, arguments: tuple, symbol: str) -> Callable:
    entry = _without_closure(kernel, len(arguments))
    CACHED_SRC_FUNCTIONS[entry] = symbol
    dispatcher = numba_njit(entry, error_model="numpy", cache=config.numba__cache)
    dispatcher.compile(arguments)  # type: ignore[attr-defined]
    compiled = dispatcher.overloads[arguments]  # type: ignore[attr-defined]
    name = compiled.fndesc.llvm_func_name
    add_symbol(symbol, compiled.library.get_pointer_to_function(name))
    # The code is never freed, since its callers outlive a reload of this module
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(compiled))

    def emit(context: BaseContext, builder: IRBuilder, _: object, args: list) -> Value:
        convention = context.call_conv  # type: ignore[attr-defined]
        function_type = convention.get_function_type(types.none, arguments)
        function = cgutils.get_or_insert_function(builder.module, function_type, symbol)
        values = cgutils.unpack_tuple(builder, args[0])
        status, _ = convention.call_function(
            builder, function, types.none, arguments, values
        )
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    @intrinsic
    def call(_: object, *given: types.Type) -> tuple | None:
        matches = tuple(map(_writable, given)) == arguments
        return (types.none(types.StarArgTuple(given)), emit) if matches else None

    return call


def one_of(kernels: dict[int, Callable], choice: Callable) -> Callable:
    """A function that runs kernel 0, 1 or 2, as ``choice`` says given the same arguments.

    One that is left out must never be chosen.
    """
    any_kernel = kernels[min(kernels)]
    if len(kernels) == 1:
        return any_kernel
    # Numba cannot index a tuple of functions, and each branch must call something
    first, second, third = (kernels.get(i, any_kernel) for i in range(3))

    @njit
    def chosen(*arguments: object) -> None:
        i = choice(*arguments)
        if i == 0:
            first(*arguments)
        elif i == 1:
            second(*arguments)
        else:
            third(*arguments)

    return chosen
