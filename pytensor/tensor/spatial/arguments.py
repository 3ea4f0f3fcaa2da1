"""Reading the arguments of the public functions, and the errors for bad ones."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from pytensor.graph.basic import Variable
from pytensor.tensor.basic import as_tensor_variable, moveaxis
from pytensor.tensor.type import integer_dtypes
from pytensor.tensor.variable import TensorVariable


if TYPE_CHECKING:
    from pytensor.tensor import TensorLike

MAX_LENGTH = 2**31 - 1

# The positions of the height and the width that the Ops handle without a transpose
CHANNELS_FIRST: tuple[int, int] = (-2, -1)
CHANNELS_LAST: tuple[int, int] = (-3, -2)

PaddingLike = int | str | Sequence[int | Sequence[int]]


def as_pair(name: str, value: Any) -> tuple[Any, Any]:
    """Read an argument that holds one value for both axes, or one for each."""
    if isinstance(value, np.ndarray):
        value = list(value) if value.ndim else value[()]
    if not isinstance(value, Sequence) or isinstance(value, str):
        return value, value
    if len(value) != 2:
        raise ValueError(f"{name} must be one value or a pair, got {value!r}")
    return value[0], value[1]


def as_int(name: str, value: Any, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must hold integers, got {value!r}")
    if not minimum <= int(value) <= MAX_LENGTH:
        raise ValueError(f"{name} must be between {minimum} and 2**31 - 1, got {value}")
    return int(value)


def as_int_pair(name: str, value: Any, minimum: int) -> tuple[int, int]:
    first, second = as_pair(name, value)
    return as_int(name, first, minimum), as_int(name, second, minimum)


def as_padding(padding: PaddingLike) -> str | tuple:
    """Return ``"same"``, ``(height, width)`` or ``((top, bottom), (left, right))``.

    The last form is kept only for uneven padding, so that equal Ops compare equal.
    """
    if isinstance(padding, str):
        if padding not in ("same", "valid"):
            raise ValueError(
                f"padding must be 'same', 'valid' or integers, got {padding!r}"
            )
        return "same" if padding == "same" else (0, 0)
    rows, cols = (as_int_pair("padding", p, 0) for p in as_pair("padding", padding))
    if rows[0] == rows[1] and cols[0] == cols[1]:
        return rows[0], cols[0]
    return rows, cols


def as_axes(axes: Sequence[int], ndim: int) -> tuple[int, int]:
    """Count the axes from the end, where new batch axes do not move them."""
    pair = as_pair("axes", axes)
    if any(isinstance(a, bool) or not isinstance(a, int | np.integer) for a in pair):
        raise TypeError(f"axes must hold integers, got {axes!r}")
    if not all(-ndim <= axis < ndim for axis in pair):
        raise ValueError(f"axes={axes!r} is out of range for an input with {ndim} axes")
    height, width = (int(axis) % ndim - ndim for axis in pair)
    if height == width:
        raise ValueError(f"axes must be two different axes, got {axes!r}")
    return height, width


def as_layout(axes: Sequence[int]) -> tuple[int, int]:
    """Read the ``axes`` of an Op, which are one of the two layouts."""
    if (pair := as_pair("axes", axes)) not in (CHANNELS_FIRST, CHANNELS_LAST):
        raise ValueError(f"axes must be (-2, -1) or (-3, -2), got {axes!r}")
    return int(pair[0]), int(pair[1])


def as_image(
    value: "TensorLike", axes: tuple[int, int] = CHANNELS_FIRST
) -> TensorVariable:
    x = as_tensor_variable(value)
    if x.type.ndim < 2:
        raise ValueError(f"input must have at least two axes, got {x.type.ndim}")
    as_axes(axes, x.type.ndim)
    return x


def as_length(value: "TensorLike") -> TensorVariable:
    length = as_tensor_variable(value)
    if length.type.dtype not in integer_dtypes:
        raise TypeError(f"size must hold integers, got {length.type.dtype}")
    if length.type.ndim:
        raise ValueError(f"size must hold one scalar per axis, got {length.type}")
    return length


def apply_on_axes(
    layer: Callable[[TensorVariable, tuple[int, int]], Variable | list[Variable]],
    input: "TensorLike",
    axes: Sequence[int],
) -> TensorVariable:
    """Call ``layer(x, layout)``, between transposes unless ``axes`` is a layout."""
    x = as_image(input)
    axes = as_axes(axes, x.type.ndim)
    if axes in (CHANNELS_FIRST, CHANNELS_LAST):
        return cast(TensorVariable, layer(x, axes))
    out = layer(moveaxis(x, axes, CHANNELS_FIRST), CHANNELS_FIRST)
    return moveaxis(cast(TensorVariable, out), CHANNELS_FIRST, axes)
