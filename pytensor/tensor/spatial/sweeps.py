"""Which pixel each tap of a convolution's kernel reads, and how channels are grouped."""

from typing import NamedTuple

from pytensor.tensor.spatial.size import SizeError, checked_area, checked_length
from pytensor.tensor.spatial.windows import WindowRule, lay_windows


# The three arrays of a convolution. Each Op takes two of them and gives the third.
IMAGE = 0
KERNEL = 1
OUTPUT = 2


class Sweep(NamedTuple):
    """The kernel's path along one axis.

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

    rows: Sweep
    cols: Sweep
    groups: int
    channels: int
    outputs: int
    channels_last: bool


def lay_sweep(
    subject: str, rule: WindowRule, dilation: int, input_length: int, taps: int
) -> Sweep:
    """Lay windows by ``rule``, but as long as the dilated kernel."""
    span = (checked_length("The kernel", taps) - 1) * dilation + 1
    windows = lay_windows(
        WindowRule(span, rule.stride, rule.before, rule.after, False),
        checked_length("The input", input_length),
    )
    if windows.output_length < 1:
        raise SizeError(
            "The kernel spans {} pixels at dilation={}, more than the padded input length {}",
            span,
            dilation,
            windows.before + input_length + windows.after,
        )
    count = checked_length(subject, windows.output_length)
    # A step that is never taken is 1, so that it costs no back end anything
    stride = rule.stride if count > 1 else 1
    dilation = dilation if taps > 1 else 1
    after = (count - 1) * stride + span - windows.before - input_length
    return Sweep(input_length, count, taps, stride, dilation, windows.before, after)


def lay_sweeps(
    subject: str, rules: tuple, dilation: tuple, lengths: tuple
) -> tuple[Sweep, Sweep]:
    """``lengths`` are the input's height and width, then the kernel's."""
    rows = lay_sweep(subject, rules[0], dilation[0], lengths[0], lengths[2])
    cols = lay_sweep(subject, rules[1], dilation[1], lengths[1], lengths[3])
    checked_area(subject, rows.output_length, cols.output_length)
    return rows, cols


def convolved_size(
    subject: str, rules: tuple, dilation: tuple, lengths: tuple
) -> tuple[int, int]:
    rows, cols = lay_sweeps(subject, rules, dilation, lengths)
    return rows.output_length, cols.output_length


def check_divisible(subject: str, count: int, groups: int) -> None:
    # Vectorizing over an empty batch of kernels leaves no groups, and nothing in them
    if groups < 0 or (count % groups if groups else count):
        raise SizeError(
            "{} number {}, which groups={} does not divide", subject, count, groups
        )


def check_channels(channels: int, group_channels: int, groups: int) -> None:
    if channels != group_channels * groups:
        raise SizeError(
            "The input has {} channels, but the kernel takes {} for each of groups={}",
            channels,
            group_channels,
            groups,
        )


def first_pixel(sweep: Sweep, tap: int) -> int:
    """The position that a tap of output 0 reads. Outside the image, it is padding."""
    return tap * sweep.dilation - sweep.before


def steps_inside(start: int, step: int, count: int, length: int) -> tuple[int, int]:
    """The start and the stop of the ``i < count`` with ``0 <= start + i * step < length``."""
    stop = min(max((length - start + step - 1) // step, 0), count)
    return min(max((step - 1 - start) // step, 0), stop), stop


def output_range(sweep: Sweep, tap: int) -> tuple[int, int]:
    """The start and the stop of the outputs at which a tap reads a pixel, not padding."""
    start = first_pixel(sweep, tap)
    return steps_inside(start, sweep.stride, sweep.output_length, sweep.input_length)


def is_identity(sweep: Sweep) -> bool:
    """Whether output ``i`` reads pixel ``i`` and no other, for every pixel."""
    return sweep.taps == sweep.stride == 1 and sweep.before == sweep.after == 0


def transposed_padding(sweep: Sweep) -> tuple[int, int]:
    """The padding with which a flipped kernel takes a cotangent back to the input's size.

    The cotangent's entries must first be spread ``stride`` apart. Negative padding crops.
    """
    reach = (sweep.taps - 1) * sweep.dilation
    return reach - sweep.before, reach - sweep.after


def image_shape(layer: Layer, batch: int) -> tuple[int, int, int, int]:
    height, width = layer.rows.input_length, layer.cols.input_length
    if layer.channels_last:
        return batch, height, width, layer.channels
    return batch, layer.channels, height, width


def output_shape(layer: Layer, batch: int) -> tuple[int, int, int, int]:
    height, width = layer.rows.output_length, layer.cols.output_length
    if layer.channels_last:
        return batch, height, width, layer.outputs
    return batch, layer.outputs, height, width


def kernel_shape(layer: Layer) -> tuple[int, int, int, int]:
    group_channels = layer.channels // max(layer.groups, 1)
    return layer.outputs, group_channels, layer.rows.taps, layer.cols.taps
