"""Comparing pixels: directly, or as keys.

As in the plain kernels, keys are signed integers in the order of the pixels.
Their maximum is one instruction, needs no test for NaN, and vectorises as a reduction.
The least integer stands for padding.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload
from numba.np.numpy_support import as_dtype

from pytensor.link.numba.dispatch.spatial import jitable


@jitable
def larger(a: Any, b: Any) -> Any:
    """One instruction, unlike `max` of floats. The caller must see to NaN."""
    return a if a > b else b


@jitable
def is_tie(pixel: Any, top: Any) -> Any:
    """Whether a pixel ties for the maximum ``top`` of a window that holds it."""
    return (pixel == top) | (pixel != pixel)


def key_range(dtype: np.dtype) -> np.iinfo:
    return np.iinfo(f"int{8 * dtype.itemsize}")


def to_key(pixel: Any, merge_zeros: bool) -> Any:
    """The key of a pixel. Unless ``merge_zeros``, that of ``-0.0`` is below zero's."""


def from_key(key: Any, like: Any) -> Any:
    """The pixel for a key, in the dtype of an array. Padding gives the lowest value."""


@overload(to_key)
def _to_key(pixel: Any, merge_zeros: bool) -> Callable:
    limits = key_range(as_dtype(pixel))
    key_type, pixel_type = limits.dtype.type, as_dtype(pixel).type
    greatest, sign_shift = key_type(limits.max), limits.bits - 1
    offset = key_type(limits.min if as_dtype(pixel).kind == "u" else 0)

    def of_integer(pixel: Any, merge_zeros: bool) -> Any:
        return key_type(key_type(pixel) ^ offset)

    def of_float(pixel: Any, merge_zeros: bool) -> Any:
        bits = pixel_type(pixel).view(key_type)
        negative = key_type(bits >> sign_shift)  # All ones, or zero
        key = key_type((bits ^ (negative & greatest)) + (negative & merge_zeros))
        return greatest if pixel != pixel else key

    return of_float if isinstance(pixel, types.Float) else of_integer


@overload(from_key)
def _from_key(key: Any, like: Any) -> Callable:
    dtype = as_dtype(like.dtype)
    limits = key_range(dtype)
    key_type, pixel_type = limits.dtype.type, dtype.type
    offset = key_type(limits.min if dtype.kind == "u" else 0)

    def to_bool(key: Any, like: Any) -> Any:
        return key > 0

    def to_integer(key: Any, like: Any) -> Any:
        return pixel_type(key ^ offset)

    if dtype.kind != "f":
        return to_bool if dtype.kind == "b" else to_integer

    greatest, sign_shift = key_type(limits.max), limits.bits - 1
    lowest = np.array(-np.inf, dtype).view(key_type)[()] ^ greatest

    def to_float(key: Any, like: Any) -> Any:
        key = max(key, lowest)
        return key_type(key ^ (key_type(key >> sign_shift) & greatest)).view(pixel_type)

    return to_float
