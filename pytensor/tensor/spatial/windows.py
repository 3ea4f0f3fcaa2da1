"""Where windows lie along an axis, for pooling and convolution."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pytensor.tensor.spatial.size import SizeError, checked_area, checked_length


# In a `WindowRule`, these stand for numbers that depend on the length of the axis
WHOLE_AXIS = 0
SAME = -1


class WindowRule(NamedTuple):
    """How to lay windows on an axis of any length.

    ``size`` and ``stride`` may be `WHOLE_AXIS`, and the padding on both sides `SAME`.
    """

    size: int
    stride: int
    before: int
    after: int
    ceil_mode: bool


class Windows(NamedTuple):
    """Window ``i`` holds the ``size`` positions from ``i * stride - before`` on.

    The last window may end short of the padding ``after`` the pixels, or beyond it.
    """

    input_length: int
    output_length: int
    size: int
    stride: int
    before: int
    after: int


def window_rules(
    size: Sequence[int | None],
    stride: Sequence[int | None],
    padding: str | tuple,
    ceil_mode: bool = False,
) -> tuple[WindowRule, WindowRule]:
    """The rules for the height and the width, given a result of `as_padding`."""

    def rule(axis: int) -> WindowRule:
        sides: Any = SAME if padding == "same" else padding[axis]
        before, after = sides if isinstance(sides, tuple) else (sides, sides)
        lengths = size[axis] or WHOLE_AXIS, stride[axis] or WHOLE_AXIS
        return WindowRule(*lengths, before, after, ceil_mode and padding != "same")

    return rule(0), rule(1)


def lay_windows(rule: WindowRule, input_length: int) -> Windows:
    """Apply a rule to a length. The ``output_length`` is below 1 if no window fits."""
    size, stride, before, after, ceil_mode = rule
    size = input_length if size == WHOLE_AXIS else size
    stride = input_length if stride == WHOLE_AXIS else stride
    if before == SAME:
        last_start = (input_length - 1) // stride * stride
        padding = max(last_start + size - input_length, 0)
        before, after = padding // 2, padding - padding // 2

    slack = before + input_length + after - size
    count = slack // stride + 1
    if ceil_mode:
        count = -(-slack // stride) + 1
        if (count - 1) * stride >= before + input_length:
            count -= 1  # It would start in the trailing padding
    return Windows(input_length, count, size, stride, before, after)


def pooled_length(subject: str, rule: WindowRule, input_length: int) -> int:
    windows = lay_windows(rule, checked_length("The input", input_length))
    if windows.output_length < 1:
        raise SizeError(
            "ws={} is larger than the padded input length {}",
            windows.size,
            windows.before + input_length + windows.after,
        )
    return checked_length(subject, windows.output_length)


def pooled_size(subject: str, rules: tuple, size: tuple) -> tuple[int, int]:
    height = pooled_length(subject, rules[0], size[0])
    return checked_area(subject, height, pooled_length(subject, rules[1], size[1]))


def pixel_range(windows: Windows, index: int) -> tuple[int, int]:
    """The start and the stop of the pixels in a window. They are equal if it has none."""
    start = index * windows.stride - windows.before
    stop = min(max(start + windows.size, 0), windows.input_length)
    return min(max(start, 0), stop), stop


def window_range(windows: Windows, pixel: int) -> tuple[int, int]:
    """The start and the stop of the windows that hold a pixel."""
    position = pixel + windows.before
    stop = min(position // windows.stride + 1, windows.output_length)
    return min(max((position - windows.size) // windows.stride + 1, 0), stop), stop


def trim(windows: Windows) -> Windows:
    """Describe windows that hold the same pixels with less padding around them.

    This bounds a kernel's work by the arrays it handles, however large the arguments.
    """
    length, count, size, stride, before, _ = windows
    # Past the length of the image, a longer stride only skips more padding
    step = min(stride, length + 2)
    start = -before // stride * step + min(-before % stride, length)
    stop = (size - before) // stride * step + min((size - before) % stride, length + 1)
    # Drop the offsets at which no window has a pixel
    stop = min(stop, length)
    start = max(start, min((1 - count) * step, stop - 1))
    if count == 1:
        step = stop - start
    after = max((count - 1) * step + stop - length, 0)
    return Windows(length, count, stop - start, step, -start, after)
