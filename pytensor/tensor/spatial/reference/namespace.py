"""The few array functions that the plain kernels need, under NumPy's names."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np


Array = Any


class Namespace:
    """Passes each name on to ``module``. A subclass supplies what its library lacks.

    Sums are taken in the dtype ``precision``, unless the data are wider floats.
    """

    def __init__(self, module: ModuleType, precision: str = "float64"):
        self.module = module
        self.precision = precision

    def __getattr__(self, name: str) -> Any:
        return getattr(self.module, name)

    def dtype(self, name: str) -> Any:
        return np.dtype(name)

    def sum_dtype(self, *names: str) -> str:
        return "float64" if "float64" in names else self.precision

    def cast(self, x: Array, name: str) -> Array:
        return x if dtype_of(x) == name else x.astype(self.dtype(name))

    def constant(self, values: np.ndarray) -> Array:
        return values

    def one_pass(self, function: Callable, *arrays: Any) -> Any:
        """Call ``function``. Under a compiler that fuses, also store what it returns."""
        return function(*arrays)


NUMPY = Namespace(np)


def dtype_of(x: Array) -> str:
    return str(x.dtype).rpartition(".")[2]


def index(x: Array, axis: int, key: Any) -> Array:
    """Index one axis. Here and in all the kernels, an axis is negative."""
    return x[(..., key, *[slice(None)] * (-1 - axis))]


def along(x: Array, axis: int) -> Array:
    """Line the last axis of ``x`` up with ``axis``, for broadcasting."""
    return x.reshape((*x.shape, *[1] * (-1 - axis)))


def reshape_axis(x: Array, first: int, last: int, lengths: tuple[int, ...]) -> Array:
    """Replace the axes from ``first`` to ``last`` by axes of these lengths."""
    return x.reshape((*x.shape[:first], *lengths, *x.shape[x.ndim + last + 1 :]))


def section(
    xp: Namespace, x: Array, axis: int, start: int, length: int, fill: Any = 0
) -> Array:
    """``length`` entries of an axis from ``start`` on, with ``fill`` outside the array."""
    before = min(max(-start, 0), length)
    inside = index(x, axis, slice(max(start, 0), max(start + length, 0)))
    if inside.shape[axis] == length:
        return inside
    widths = [(0, 0)] * x.ndim
    widths[axis] = (before, length - before - inside.shape[axis])
    return xp.pad(inside, widths, constant_values=fill)
