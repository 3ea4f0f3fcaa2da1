"""Reading the arguments of the public functions, and the errors for bad ones."""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from pytensor.graph.basic import Variable
from pytensor.tensor import TensorLike
from pytensor.tensor.basic import as_tensor_variable, moveaxis
from pytensor.tensor.spatial.windows import SAME
from pytensor.tensor.type import integer_dtypes
from pytensor.tensor.variable import TensorVariable


MAX_LENGTH = 2**31 - 1

# The positions of the height and the width that the Ops handle without a transpose
Axes = tuple[int, int]
CHANNELS_FIRST: Axes = (-2, -1)
CHANNELS_LAST: Axes = (-3, -2)

PaddingLike = int | str | Sequence[int | Sequence[int]]

# What to do instead of passing a symbolic value for an argument
_STATIC_LENGTH = "Pass a Python integer. Static lengths are in x.type.shape."
_INSTEAD_OF_SYMBOLIC = {
    "ws": "For a window as long as the axis, pass ws=None. For a given number of "
    "windows, use resize_2d(x, size=..., mode='area'). To keep a total, as a sum does, "
    "use mode='conservative' and multiply by the input's area over the output's.",
    "padding": f"{_STATIC_LENGTH} To keep the size for any window, pass padding='same'.",
}
_FORMS_OF_PADDING = ". Write (height, width), or ((top, bottom), (left, right))."
# The arguments that take a word, which is easily passed in another's place
_KEYWORDS = {
    "same": "padding",
    "valid": "padding",
    "max": "mode",
    "average": "mode",
    "sum": "mode",
}


def _did_you_mean(value: object) -> str:
    word = str(value).lower()
    return f" Did you mean {_KEYWORDS[word]}={word!r}?" if word in _KEYWORDS else ""


def as_pair(name: str, value: object) -> tuple:
    """Read an argument that holds one value for both axes, or one for each."""
    if isinstance(value, np.ndarray):
        value = list(value) if value.ndim else value[()]
    if not isinstance(value, Sequence) or isinstance(value, str):
        return value, value
    if len(value) != 2:
        forms = _FORMS_OF_PADDING if name == "padding" else ""
        raise ValueError(f"{name} must be one value or a pair, got {value!r}{forms}")
    return tuple(value)


def as_int(name: str, value: object, minimum: int) -> int:
    if isinstance(value, Variable):
        instead = _INSTEAD_OF_SYMBOLIC.get(name, _STATIC_LENGTH)
        raise TypeError(
            f"{name} must be known when the graph is built, got {value}, which is "
            f"symbolic. {instead}"
        )
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(
            f"{name} must hold integers, got {value!r}.{_did_you_mean(value)}"
        )
    if not minimum <= int(value) <= MAX_LENGTH:
        raise ValueError(f"{name} must be between {minimum} and 2**31 - 1, got {value}")
    return int(value)


def as_int_pair(name: str, value: object, minimum: int) -> tuple[int, int]:
    first, second = as_pair(name, value)
    return as_int(name, first, minimum), as_int(name, second, minimum)


def as_padding(padding: PaddingLike) -> str | tuple:
    """Return ``"same"``, ``(height, width)`` or ``((top, bottom), (left, right))``.

    The last form is kept only for uneven padding, so that equal Ops compare equal.
    """
    if isinstance(padding, str):
        if padding not in ("same", "valid"):
            advice = (
                " To fill the edges in another way, apply pt.pad to the input first."
            )
            raise ValueError(
                f"padding must be 'same', 'valid' or numbers of pixels, got {padding!r}."
                + (_did_you_mean(padding) or advice)
            )
        return "same" if padding == "same" else (0, 0)
    rows, cols = as_pair("padding", padding)
    top, bottom = as_int_pair("padding", rows, 0)
    left, right = as_int_pair("padding", cols, 0)
    if top == bottom and left == right:
        return top, left
    return (top, bottom), (left, right)


def padding_sides(padding: str | tuple) -> list[tuple]:
    """The padding before and after each axis, given the result of `as_padding`."""
    if padding == "same":
        return [(SAME, SAME), (SAME, SAME)]
    return [as_pair("padding", of_axis) for of_axis in padding]


def as_axes(axes: Sequence[int], ndim: int) -> Axes:
    """Count the axes from the end, where new batch axes do not move them."""
    if ndim < 2:
        raise ValueError(f"input must have at least two axes, got {ndim}")
    height, width = as_int_pair("axes", axes, -MAX_LENGTH)
    if not (-ndim <= height < ndim and -ndim <= width < ndim):
        raise ValueError(f"axes={axes!r} is out of range for an input with {ndim} axes")
    if height % ndim == width % ndim:
        raise ValueError(f"axes must be two different axes, got {axes!r}")
    return height % ndim - ndim, width % ndim - ndim


def as_layout(axes: Sequence[int]) -> Axes:
    """Read the ``axes`` of an Op, which are one of the two layouts."""
    if (pair := as_pair("axes", axes)) not in (CHANNELS_FIRST, CHANNELS_LAST):
        raise ValueError(f"axes must be (-2, -1) or (-3, -2), got {axes!r}")
    return int(pair[0]), int(pair[1])


def as_image(value: TensorLike, axes: Axes) -> TensorVariable:
    x = as_tensor_variable(value)
    as_axes(axes, x.type.ndim)  # Raises if x lacks them
    return x


def as_length(value: TensorLike) -> TensorVariable:
    length = as_tensor_variable(value)
    if length.type.dtype not in integer_dtypes:
        raise TypeError(f"size must hold integers, got {length.type.dtype}")
    if length.type.ndim:
        raise ValueError(f"size must hold one scalar per axis, got {length.type}")
    return length


def apply_on_axes(
    make_op: Callable, axes: Sequence[int], input: TensorLike, *size: TensorLike
) -> TensorVariable:
    """Apply ``make_op(layout)``, between transposes unless ``axes`` is a layout."""
    x = as_tensor_variable(input)
    axes = as_axes(axes, x.type.ndim)
    if axes in (CHANNELS_FIRST, CHANNELS_LAST):
        return cast(TensorVariable, make_op(axes)(x, *size))
    out = make_op(CHANNELS_FIRST)(moveaxis(x, axes, CHANNELS_FIRST), *size)
    return moveaxis(out, CHANNELS_FIRST, axes)
