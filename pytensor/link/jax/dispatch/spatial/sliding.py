"""Merging every run of entries along an axis in ``log(size)`` passes, and sliding means by that."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pytensor.link.jax.dispatch.spatial.platform import Platform
from pytensor.link.jax.dispatch.spatial.slicing import section, strided
from pytensor.link.jax.dispatch.spatial.tables import is_pooling, per_window
from pytensor.tensor.spatial.windows import (
    Windows,
    along,
    divisor,
    is_mean,
    most_taps,
    transpose,
)


# Some arrays that together sum up a set of pixels
Group = tuple[Array, ...]

# How many groups are merged one by one. More of them take several passes.
MAX_PARTS = 7
# The factor by which runs grow in each pass
GROWTH = 4


def slide(
    platform: Platform,
    merge: Callable[[Sequence[Group]], Group],
    axis: int,
    size: int,
    group: Group,
) -> Group:
    """A long run is `GROWTH` shorter runs end to end, and a few single groups."""
    short, runs = 1, group
    if size > MAX_PARTS:
        short = size // GROWTH
        runs = platform.one_pass(partial(slide, platform, merge, axis, short), group)
    covered, length = min(GROWTH * short, size), group[0].shape[axis] - size + 1
    parts = [(runs, start) for start in range(0, covered, short)]
    parts += [(group, start) for start in range(covered, size)]
    return merge(
        [tuple(section(a, axis, i, length) for a in part) for part, i in parts]
    )


def suits(windows: Windows) -> bool:
    """Whether these are pooling's windows, overlap much, and have little padding."""
    overlap = windows.extent / max(windows.stride, windows.spacing)
    padded_length = windows.extent + windows.output_length * windows.stride
    little_padding = padded_length <= 4 * windows.input_length * windows.spacing + 16
    return is_pooling(windows) and overlap > MAX_PARTS and little_padding


def _merge(parts: Sequence[Group]) -> Group:
    """A group is a sum and perhaps its least and its greatest pixel."""
    fields = zip(*parts, strict=True)
    merges = jnp.add, jnp.minimum, jnp.maximum
    return tuple(reduce(merge, field) for merge, field in zip(merges, fields))


def _spread_out(windows: Windows, x: Array, fill: float) -> Array:
    """Put each pixel at its position, with ``fill`` at all others that a window covers."""
    covered = (windows.output_length - 1) * windows.stride + windows.extent
    occupied = (windows.input_length - 1) * windows.spacing + 1
    after = covered - windows.before - occupied
    widths = [(0, 0, 0)] * x.ndim
    widths[windows.axis] = windows.before, after, windows.spacing - 1
    return lax.pad(x, np.array(fill, x.dtype), widths)


def sums(platform: Platform, windows: Windows, clipped: bool, x: Array) -> Group:
    """The weighted sums and, if ``clipped``, the least and the greatest pixels.

    Nothing is subtracted, so sums do not drift, and a NaN stays in its windows.
    """
    forward = transpose(windows) if windows.transposed else windows

    def times(a: Array, numerator: int) -> Array:
        """Multiply by ``numerator`` over the divisor of each forward window."""
        factors = per_window(lambda w, i: numerator / divisor(w, i), forward)
        return a * along(windows.axis, factors.astype(a.dtype), a.ndim)  # type: ignore[no-any-return, unused-ignore]

    # The pixels of a mean are scaled down before they are added, so that no sum overflows
    scale = most_taps(windows) if is_mean(windows) else 1
    terms = times(x, 1) if windows.transposed else x * (1 / scale)
    pixels: Group = (_spread_out(windows, terms, 0),)
    if clipped:
        pixels += _spread_out(windows, x, np.inf), _spread_out(windows, x, -np.inf)

    runs = slide(platform, _merge, windows.axis, windows.extent, pixels)
    total, *extremes = (
        strided(run, windows.axis, 0, windows.stride, windows.output_length)
        for run in runs
    )
    if is_mean(windows):
        total = times(total, scale)
    return total, *extremes
