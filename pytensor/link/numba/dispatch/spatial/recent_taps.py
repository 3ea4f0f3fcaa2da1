"""Remembering short tables of taps from one call to the next.

On a small image of no static shape, working them out would take as long as using them.

The process has a fixed number of slots, and a table's key decides which it may replace.
Samplers run compiled code in several threads without the GIL, so each slot has a lock. It
is held only to copy a table in or out, and nobody waits for it: whoever finds it taken works
the table out instead.
"""

import ctypes
from collections.abc import Callable

import numba
import numpy as np
from llvmlite import ir
from llvmlite.binding import add_symbol
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext

from pytensor.link.numba.dispatch.spatial import Flat, jitable
from pytensor.link.numba.dispatch.spatial.loops import at, inline, intrinsic
from pytensor.link.numba.dispatch.spatial.taps import Taps, fill_taps
from pytensor.tensor.spatial.windows import Windows


SLOTS = 127  # A prime, so that any field of a key can change the slot
# A slot holds words of int64: its lock, and from these places on its key and its tables
KEY, TABLES, SLOT_SIZE = 1, 24, 2**13

# Pages that are never written take no memory. Cached code cannot hold an address, so it
# finds this by a symbol.
SYMBOL = "pytensor_recent_taps"
_MEMORY = np.zeros((SLOTS, SLOT_SIZE), np.int64)
add_symbol(SYMBOL, _MEMORY.ctypes.data)
# It is never freed, since code that points to it outlives a reload of this module
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_MEMORY))


@intrinsic
def _memory(_: object) -> tuple:
    def emit(context: BaseContext, builder: ir.IRBuilder, *_: object) -> ir.Value:
        module = builder.module
        return module.globals.get(SYMBOL) or ir.GlobalVariable(
            module, cgutils.int8_t, SYMBOL
        )

    return types.voidptr(), emit


def _exchange_lock(value: int, ordering: str) -> Callable:
    """An intrinsic that sets a slot's lock atomically, and gives what that held."""

    def typed(_: object, slot: types.Array) -> tuple:
        def emit(
            context: BaseContext, builder: ir.IRBuilder, _: object, args: list
        ) -> ir.Value:
            first = context.make_array(slot)(context, builder, args[0]).data
            return builder.atomic_rmw("xchg", first, ir.IntType(64)(value), ordering)

        return types.int64(slot), emit

    return intrinsic(typed)  # type: ignore[no-any-return]


_was_locked, _unlock = _exchange_lock(1, "acquire"), _exchange_lock(0, "release")


@inline
def _key(windows: Windows, taps: Taps) -> tuple:
    """All that a table depends on. No length is zero, so an unused slot matches no key."""
    return (
        windows.input_length,
        windows.output_length,
        windows.extent,
        windows.stride,
        windows.before,
        windows.after,
        windows.spacing,
        windows.weighting,
        np.int64(windows.transposed),
        len(taps.unrolled),
        taps.weights.itemsize,
    )


@jitable
def _slot(key: tuple) -> Flat:
    digest = 0
    for field in key:
        digest = digest * 31 + field  # It may wrap around
    return numba.carray(_memory(), (SLOTS, SLOT_SIZE), np.int64)[at(digest) % at(SLOTS)]  # type: ignore[no-any-return]


@inline
def _recall(slot: Flat, key: tuple, words: Flat) -> bool:
    if _was_locked(slot):
        return False
    found = True
    for i in range(len(key)):
        found &= slot[KEY + i] == key[i]
    if found:
        for i in range(len(words)):
            words[i] = slot[at(TABLES + i)]
    _unlock(slot)
    return found


@inline
def _remember(slot: Flat, key: tuple, words: Flat) -> None:
    if _was_locked(slot):
        return
    for i in range(len(key)):
        slot[KEY + i] = key[i]
    for i in range(len(words)):
        slot[at(TABLES + i)] = words[i]
    _unlock(slot)


def recall_or_fill(
    rows: Windows, cols: Windows, corner: tuple, down: Taps, across: Taps, words: Flat
) -> None:
    """`fill_taps` for both axes, from memory if it can be. The tables are views of ``words``."""
    key = _key(rows, down) + _key(cols, across)
    slot = _slot(key)
    is_whole = (
        len(down.spans) == rows.output_length
        and len(across.spans) == cols.output_length
    )
    fits = is_whole and TABLES + len(words) <= SLOT_SIZE
    if fits and _recall(slot, key, words):
        return
    for windows, start, taps in (rows, corner[0], down), (cols, corner[1], across):
        fill_taps(windows, start, len(taps.unrolled), taps.spans, taps.weights)
    if fits:
        _remember(slot, key, words)
