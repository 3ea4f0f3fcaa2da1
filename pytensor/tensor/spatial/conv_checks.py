"""Whether a convolution's input and kernel fit each other, and what to say if they do not.

Numba compiles the checks. The explanations are plain Python, and run only on a failure.
A length is `None` while it is unknown, and then fits anything.
"""

from collections.abc import Callable, Iterator
from typing import Any

from pytensor.tensor.spatial.conv_geometry import ConvRule, kernel_windows
from pytensor.tensor.spatial.size import SizeError, checked_length
from pytensor.tensor.spatial.windows import SAME


class LayerError(SizeError):
    """Its message is ``explain(*values)``. PyTensor and pickle rebuild it from that text."""

    def __init__(self, explain: Callable[..., str], *values: object):
        super().__init__(explain(*values) if values else str(explain))


def _divides(groups: int, count: int | None) -> bool:
    if count is None:
        return True
    # Vectorizing over an empty batch of kernels leaves no groups, and nothing in them
    if groups == 0:
        return count == 0
    return groups > 0 and count % groups == 0


def _fits(channels: int | None, kernel: tuple, groups: int, transposed: bool) -> bool:
    if not (_divides(groups, channels) and _divides(groups, kernel[0])):
        return False
    length, times = (kernel[0], 1) if transposed else (kernel[1], groups)
    return channels is None or length is None or channels == length * times


def _cause(channels: Any, kernel: tuple, groups: int, transposed: bool) -> str:
    if transposed and not _fits(channels, kernel, 1, transposed):
        return (
            f"Expected an array of length {kernel[0]} on the input's channel axis, as on "
            f"the kernel's first axis, got {channels}"
        )
    if transposed or not _divides(groups, channels):
        count = kernel[0] if channels is None else channels
        return f"The input's channels number {count}, which groups={groups} does not divide"
    if not _fits(channels, (None, kernel[1]), groups, transposed):
        return (
            f"The input has {channels} channels, but the kernel takes {kernel[1]} for "
            f"each of groups={groups}"
        )
    return f"The kernel's outputs number {kernel[0]}, which groups={groups} does not divide"


def _fixes(
    shape: tuple, kernel: tuple, groups: int, channel_axis: int, transposed: bool
) -> Iterator[str]:
    """Each usual mistake that would account for these lengths."""

    def mends(channels: int | None, kernel: tuple, groups: int = groups) -> bool:
        known = None not in (channels, kernel[0 if transposed else 1])
        return known and _fits(channels, kernel, groups, transposed)

    channels = shape[channel_axis]
    if channel_axis == -3 and mends(shape[-1], kernel):
        yield "axes=(-3, -2), if the channels are last"
    if channel_axis == -1 and mends(shape[-3], kernel):
        yield "axes=(-2, -1), if the channels are first"
    if channels and kernel[1] and mends(channels, kernel, channels // kernel[1]):
        yield f"groups={channels // kernel[1]}"
    elif groups == 1 and mends(channels, (kernel[1], kernel[0])):
        yield "kernel.swapaxes(0, 1)"
    if mends(channels, (kernel[3], kernel[2])):
        yield "kernel.transpose(3, 2, 0, 1), if the kernel is from Keras"


def _explain_channels(
    shape: tuple, kernel: tuple, groups: int, channel_axis: int, transposed: bool
) -> str:
    layout = "channels, outputs" if transposed else "outputs, channels"
    fixes = _fixes(shape, kernel, groups, channel_axis, transposed)
    return (
        f"{_cause(shape[channel_axis], kernel, groups, transposed)}. The input has the "
        f"shape {shape}, with the channels on axis {channel_axis}. The kernel has {kernel}, "
        f"and must be ({layout} // groups, height, width)."
        + "".join(f" It would fit with {fix}." for fix in fixes)
    )


def check_channels(
    shape: tuple, kernel: tuple, groups: int, channel_axis: int, transposed: bool
) -> None:
    """Given the shapes of the input and the kernel of `conv_2d` or, if ``transposed``, its transpose."""
    if not _fits(shape[channel_axis], kernel, groups, transposed):
        raise LayerError(
            _explain_channels, shape, kernel, groups, channel_axis, transposed
        )


def _explain_size(rule: ConvRule, n: int, taps: int, size: int) -> str:
    windows = kernel_windows(rule, size, taps)
    if windows.output_length < 1:
        cause = f"size={size} is too small for the kernel, which spans {windows.extent} pixels"
    else:
        cause = (
            f"Expected an array of length {windows.output_length}, to which conv_2d maps "
            f"size={size}, but the input has {n}"
        )
    is_same = rule.padding_before == SAME
    overhang = 1 if is_same else windows.extent - windows.before - windows.after
    least, most = (
        max((n - 1) * rule.stride + overhang, 1),
        n * rule.stride + overhang - 1,
    )
    if most < least:
        return f"{cause}. No size works with so much padding."
    if most == least:
        return f"{cause}. The only size that works is {least}."
    return f"{cause}. The sizes that work are from {least} to {most}."


def check_transposed_axis(
    subject: str, rule: ConvRule, n: int, taps: int, size: int
) -> None:
    """Whether `conv_transpose_2d` can take ``n`` pixels to ``size``."""
    checked_length("The input", n)
    if kernel_windows(rule, checked_length(subject, size), taps).output_length != n:
        raise LayerError(_explain_size, rule, n, taps, size)
