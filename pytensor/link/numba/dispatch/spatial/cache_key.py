"""Cache keys that follow the code that is loaded, and not the files it came from."""

from collections.abc import Callable, Iterator
from hashlib import sha256
from types import CodeType, FunctionType, ModuleType

import numba
import numpy as np

from pytensor.configdefaults import config


#: Those that change the machine code, and that Numba's own key leaves out
NUMBA_SETTINGS = "BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE"


def _describe(value: object, scope: dict, seen: set[int]) -> Iterator[object]:
    """All that Numba would compile for a value: code, constants, and what those call."""
    # Numba compiles no such object, and its `repr` is an address that differs in each process
    if type(value).__repr__ is object.__repr__:
        value = type(value)
    # A jitted function and an intrinsic wrap a Python function
    value = getattr(value, "py_func", value)
    value = getattr(value, "_defn", value)
    parts: list = []
    if isinstance(value, FunctionType):
        yield value.__name__
        if id(value) not in seen:
            seen.add(id(value))
            cells = (cell.cell_contents for cell in value.__closure__ or ())
            scope = value.__globals__
            parts = [value.__code__, value.__defaults__, *cells]
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names
        # A name is a global, or else perhaps an attribute of one of our modules
        named = [scope.get(name) for name in value.co_names]
        parts = [*value.co_consts, *named]
        for module in named:
            if isinstance(module, ModuleType) and "pytensor" in module.__name__:
                parts += [getattr(module, name, None) for name in value.co_names]
    elif isinstance(value, tuple):
        yield len(value)
        parts = [type(value), *value]
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    elif isinstance(value, ModuleType):
        yield value.__name__
    else:
        yield value, getattr(value, "_fields", None)  # Those of a named tuple's class
    for part in parts:
        yield from _describe(part, scope, seen)


def cache_key(*values: Callable | tuple) -> str:
    """Numba's cache sees neither a callee's source nor a closure's constants. This does."""
    settings = [getattr(numba.config, name) for name in NUMBA_SETTINGS]
    settings.append(config.numba__fastmath)
    return sha256(repr([settings, *_describe(values, {}, set())]).encode()).hexdigest()
