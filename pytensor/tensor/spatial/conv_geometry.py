"""Which pixel each tap of a convolution's kernel reads."""

from typing import NamedTuple

from pytensor.tensor.spatial.size import SizeError, checked_length
from pytensor.tensor.spatial.windows import (
    EQUAL,
    WindowRule,
    Windows,
    ceil_div,
    lay_windows,
)


# The three arrays of a convolution. Each Op takes two of them and gives the third.
IMAGE = 0
KERNEL = 1
OUTPUT = 2
#: The arrays that each is made from
OPERANDS = {OUTPUT: (IMAGE, KERNEL), IMAGE: (OUTPUT, KERNEL), KERNEL: (IMAGE, OUTPUT)}


class ConvRule(NamedTuple):
    """How to place a kernel on an axis, before either's length is known."""

    stride: int
    padding_before: int
    padding_after: int
    dilation: int


class ConvAxis(NamedTuple):
    """The geometry of a convolution along its height or its width.

    Tap ``t`` of output ``i`` reads pixel ``i * stride + t * dilation - before``. The last
    read is ``after`` positions past the last pixel, which is negative if it falls short.
    """

    input_length: int
    output_length: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int


class Layer(NamedTuple):
    """All that a back end needs to know of a convolution, but the length of the batch."""

    rows: ConvAxis
    cols: ConvAxis
    groups: int
    channels: int
    outputs: int
    channels_last: bool


def kernel_windows(rule: ConvRule, n: int, taps: int) -> Windows:
    """Windows as long as the dilated kernel, on ``n`` pixels."""
    window_rule = WindowRule(
        extent=(checked_length("The kernel", taps) - 1) * rule.dilation + 1,
        stride=rule.stride,
        padding_before=rule.padding_before,
        padding_after=rule.padding_after,
        ceil_mode=False,
        weighting=EQUAL,  # Neither this nor the axis is used
        axis=-1,
    )
    return lay_windows(window_rule, checked_length("The input", n))


def lay_conv_axis(subject: str, rule: ConvRule, n: int, taps: int) -> ConvAxis:
    windows = kernel_windows(rule, n, taps)
    if windows.output_length < 1:
        raise SizeError(
            "The kernel spans {} pixels at dilation={}, more than the padded input length {}",
            windows.extent,
            rule.dilation,
            windows.before + n + windows.after,
        )
    count = checked_length(subject, windows.output_length)
    return ConvAxis(
        input_length=n,
        output_length=count,
        taps=taps,
        # A step that is never taken is 1, so that it costs no back end anything
        stride=rule.stride if count > 1 else 1,
        dilation=rule.dilation if taps > 1 else 1,
        before=windows.before,
        after=(count - 1) * rule.stride + windows.extent - windows.before - n,
    )


def first_pixel(axis: ConvAxis, tap: int) -> int:
    """The position that a tap of output 0 reads. Outside the image, it is padding."""
    return tap * axis.dilation - axis.before


def steps_inside(start: int, step: int, count: int, length: int) -> tuple[int, int]:
    """The start and the stop of the ``i < count`` with ``0 <= start + i * step < length``."""
    stop = min(max(ceil_div(length - start, step), 0), count)
    return min(max(ceil_div(-start, step), 0), stop), stop


def output_range(axis: ConvAxis, tap: int) -> tuple[int, int]:
    """The start and the stop of the outputs at which a tap reads a pixel, not padding."""
    start = first_pixel(axis, tap)
    return steps_inside(start, axis.stride, axis.output_length, axis.input_length)


class Margins(NamedTuple):
    """How many entries there are at the start of an axis, and at its end."""

    before: int
    after: int


class Trim(NamedTuple):
    """What is left of an axis, and the margins of each array that are in no product."""

    kept: ConvAxis
    #: For `IMAGE`, `KERNEL` and `OUTPUT`
    idle: dict[int, Margins]


def trim(axis: ConvAxis) -> Trim | None:
    """Drop the pixels, taps and outputs at either end that are in no product.

    Then no padding is negative, nor does it become so in any transpose. Gives `None` if
    nothing is left.
    """
    taps = [tap for tap in range(axis.taps) if range(*output_range(axis, tap))]
    if not taps:
        return None
    # The last tap is the first to reach the image, and the first is the last to leave it
    start, _ = output_range(axis, taps[-1])
    _, stop = output_range(axis, taps[0])
    idle_taps = Margins(taps[0], axis.taps - 1 - taps[-1])
    idle_outputs = Margins(start, axis.output_length - stop)
    # The padding that the rest reads. Where that is negative, it skips pixels.
    before = axis.before - idle_taps.before * axis.dilation
    before -= idle_outputs.before * axis.stride
    after = axis.after - idle_taps.after * axis.dilation
    after -= idle_outputs.after * axis.stride
    idle_pixels = Margins(max(-before, 0), max(-after, 0))
    kept = ConvAxis(
        input_length=axis.input_length - sum(idle_pixels),
        output_length=stop - start,
        taps=axis.taps - sum(idle_taps),
        stride=axis.stride if stop - start > 1 else 1,
        dilation=axis.dilation if len(taps) > 1 else 1,
        before=max(before, 0),
        after=max(after, 0),
    )
    return Trim(kept, {IMAGE: idle_pixels, KERNEL: idle_taps, OUTPUT: idle_outputs})


def is_identity(axis: ConvAxis) -> bool:
    """Whether output ``i`` reads pixel ``i`` and no other, for every pixel."""
    return axis.taps == axis.stride == 1 and axis.before == axis.after == 0


def is_dilated(layer: Layer) -> bool:
    return layer.rows.dilation > 1 or layer.cols.dilation > 1


def is_padded(layer: Layer) -> bool:
    """Whether any tap reads past an edge."""
    rows, cols = layer.rows, layer.cols
    return max(rows.before, rows.after, cols.before, cols.after) > 0


def is_depthwise(layer: Layer) -> bool:
    return layer.channels == layer.outputs == layer.groups


def transposed_padding(axis: ConvAxis) -> tuple[int, int]:
    """The padding with which a flipped kernel takes a cotangent back to the input's size.

    The cotangent's entries must first be spread ``stride`` apart. Negative padding crops.
    """
    reach = (axis.taps - 1) * axis.dilation
    return reach - axis.before, reach - axis.after


def shapes(layer: Layer, batch: int) -> tuple:
    """Those of the image, the kernel and the output."""
    rows, cols, channels, outputs = (
        layer.rows,
        layer.cols,
        layer.channels,
        layer.outputs,
    )
    kernel = outputs, channels // max(layer.groups, 1), rows.taps, cols.taps
    h, w = rows.input_length, cols.input_length
    out_h, out_w = rows.output_length, cols.output_length
    if layer.channels_last:
        return (batch, h, w, channels), kernel, (batch, out_h, out_w, outputs)
    return (batch, channels, h, w), kernel, (batch, outputs, out_h, out_w)
