"""Compiling a kernel once, for all the nodes and graphs that call it.

Numba copies a callee into each of its callers and optimises it again there, and PyTensor
nests a node's function four calls deep. For a large kernel that takes many seconds a node.
Here it is compiled and cached by itself, and the callers refer to it by a symbol.
"""

from collections.abc import Callable
from functools import cache
from hashlib import sha256
from inspect import getmodule, getsource
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pytensor.configdefaults import config
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS
from pytensor.link.numba.dispatch.basic import numba_njit
from pytensor.tensor import spatial


# Numba's cache does not see the source, so every key holds that of the geometry and kernels
SHARED_SOURCE = sha256(
    b"".join(
        path.read_bytes()
        for module in (spatial.__file__, __file__)
        for path in sorted(Path(module).parent.glob("*.py"))
    )
).hexdigest()


def flat(dtype: np.dtype, readonly: bool = False) -> types.Array:
    return types.Array(numba.from_dtype(dtype), 1, "C", readonly=readonly)


def separately(kernel: Any, *arguments: types.Type) -> Callable:
    """Return a jitable ``call(args)`` that runs ``kernel(*args)``, which returns nothing."""
    return _compile(kernel, arguments, config.numba__fastmath)


@cache
def _compile(kernel: Any, arguments: tuple, fastmath: bool) -> Callable:
    source = SHARED_SOURCE, getsource(getmodule(kernel) or kernel)
    settings = fastmath, numba.config.BOUNDSCHECK  # type: ignore[attr-defined]
    identity = source, kernel.__name__, [*map(str, arguments)], settings
    symbol = f"pytensor_{sha256(repr(identity).encode()).hexdigest()}"

    # The cache knows a key for each function, so each signature needs a function
    copy = FunctionType(kernel.__code__, kernel.__globals__, kernel.__name__)
    CACHED_SRC_FUNCTIONS[copy] = symbol
    dispatcher: Any = numba_njit(copy, error_model="numpy", cache=config.numba__cache)
    # If inputs were read-only, a helper would be compiled for them and again for scratch
    writable = tuple(
        kind.copy(readonly=False) if isinstance(kind, types.Array) else kind
        for kind in arguments
    )
    dispatcher.compile(writable)
    compiled = dispatcher.overloads[writable]
    name = compiled.fndesc.llvm_func_name
    add_symbol(symbol, compiled.library.get_pointer_to_function(name))

    def emit_call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convention, result = context.call_conv, compiled.signature.return_type
        function_type = convention.get_function_type(result, arguments)
        function = cgutils.get_or_insert_function(builder.module, function_type, symbol)
        values = cgutils.unpack_tuple(builder, args[0])
        status, _ = convention.call_function(
            builder, function, result, arguments, values
        )
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    @intrinsic
    def call(typing_context: Any, args: Any) -> tuple:
        return types.none(types.Tuple(arguments)), emit_call

    return call
