"""Resizing, and pooling by a mean or a sum, by unrolled slices and gathers that XLA fuses.

An algorithm does one axis: ``algorithm(platform, windows, dtype, clipped, x)`` sums in
``dtype`` and, if ``clipped``, keeps each result within the range of its pixels.
"""

from collections.abc import Callable
from functools import partial, reduce
from math import gcd

import jax.numpy as jnp
import numpy as np
from jax import Array

from pytensor.link.jax.dispatch import resize as plain
from pytensor.link.jax.dispatch.spatial import slicing, sliding, tables
from pytensor.link.jax.dispatch.spatial.platform import Platform
from pytensor.link.jax.dispatch.spatial.slicing import reshape_axis, section, take
from pytensor.link.jax.dispatch.spatial.tables import is_pooling
from pytensor.tensor.spatial.windows import (
    UNIT,
    Windows,
    along,
    ceil_div,
    divisor,
    has_zeros,
    most_taps,
    passes,
    span,
    transpose,
    weight,
)


# Unrolled taps fuse into one pass over memory, but each adds to the compile time
MAX_UNROLL = 16
# Where the taps repeat after this many outputs or fewer, slices beat gathers
MAX_PERIOD = 4


def period_of(windows: Windows) -> tuple[int, int]:
    """After how many outputs the taps repeat, and how many pixels further on."""
    common = gcd(windows.stride, windows.spacing)
    return windows.spacing // common, windows.stride // common


def _sign(tap: int) -> int:
    """Every term after the first is negated, and then subtracted.

    XLA (0.10 to 0.12) would turn ``a * 0.5 + b * 0.5`` into ``(a + b) * 0.5``, which can overflow.
    """
    return -1 if tap else 1


def _clip(total: Array, least: Array, greatest: Array) -> Array:
    # The total is read once: XLA may compute it for each read, and round it differently
    return jnp.minimum(jnp.maximum(total, least), greatest)


def clip_with_padding(
    windows: Windows, total: Array, least: Array, greatest: Array
) -> Array:
    """`_clip`, to a range that takes in zero where a mean counts padding or has no pixel."""
    zeros = tables.per_window(has_zeros, windows) if is_pooling(windows) else np.False_
    if zeros.ndim or zeros:
        zeros = along(windows.axis, zeros, total.ndim)
        # Negated, so that the comparisons also hold for the NaN next to an empty window
        least = jnp.where(zeros & ~(least <= 0), 0, least)
        greatest = jnp.where(zeros & ~(greatest >= 0), 0, greatest)
    return _clip(total, least, greatest)


def tap_tables(windows: Windows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pixels, their weights, and which of them are used, each of shape (taps, outputs)."""
    outputs = np.arange(windows.output_length)
    first, count, _ = span(windows, outputs)
    taps = np.arange(max(count.max(), 1))[:, None]
    # An output with fewer taps repeats its last, since zero times infinity is NaN
    pixels = np.clip(first + np.minimum(taps, count - 1), 0, windows.input_length - 1)
    weights = np.broadcast_to(weight(windows, outputs, pixels), pixels.shape)
    return pixels, weights, taps < count


def _by_gathers(
    platform: Platform, windows: Windows, dtype: str, clipped: bool, x: Array
) -> Array:
    """One gather for each tap."""
    lined_up = partial(along, windows.axis, ndim=x.ndim)
    pixels, weights, used = tap_tables(windows)
    # Adding a lone tap as two halves is cheaper than masking its repeat
    if len(pixels) == 2 and windows.weighting != UNIT:
        count = used.sum(0)
        weights = weights * np.where(count == 1, 0.5, 1)
        used = np.broadcast_to(count > 0, used.shape)

    values = [take(x, index, windows.axis).astype(dtype) for index in pixels]
    terms = [
        value * lined_up(_sign(tap) * weights[tap].astype(dtype))
        for tap, value in enumerate(values)
    ]
    if not used.all():
        terms = [jnp.where(lined_up(u), term, 0) for term, u in zip(terms, used)]
    total: Array = reduce(jnp.subtract, terms)
    if not clipped:
        return total
    least, greatest = reduce(jnp.minimum, values), reduce(jnp.maximum, values)
    return clip_with_padding(windows, total, least, greatest)


def _by_slices(
    platform: Platform, windows: Windows, dtype: str, clipped: bool, x: Array
) -> Array:
    """One strided slice for each tap of each output in a period."""
    n, m, axis = windows.input_length, windows.output_length, windows.axis
    period, advance = period_of(windows)
    periods = ceil_div(m, period)
    # Only an output this near to an end can lack some of its taps
    edge = most_taps(windows) + most_taps(transpose(windows)) + 1

    def phase(output: int) -> Array:
        """The outputs ``output + k * period``, which read ``pixel + k * advance``."""
        start = output * windows.stride - windows.before
        first = ceil_div(start, windows.spacing)
        stop = ceil_div(start + windows.extent, windows.spacing)
        # For each tap, the first k at which it is in the image, and from there on its values
        begins: list[int] = []
        values: list[Array] = []
        terms: list[Array] = []
        for pixel in range(first, stop):
            begin = max(ceil_div(-pixel, advance), 0)
            end = min(ceil_div(n - pixel, advance), ceil_div(m - output, period))
            if begin >= end:
                continue
            weights = tables.near_ends(
                lambda k: weight(windows, output + k * period, pixel + k * advance),
                begin,
                end,
                edge,
            )
            part = slicing.strided(
                x, axis, pixel + begin * advance, advance, end - begin
            )
            factor = _sign(len(terms)) * weights.astype(dtype)
            begins.append(begin)
            values.append(part.astype(dtype))
            terms.append(values[-1] * along(axis, factor, x.ndim))
        if not terms:  # Zeros, taken from past the end so that they are sharded like x
            return section(x.astype(dtype), axis, n, periods)

        def merged(merge: Callable, parts: list[Array], fill: float) -> Array:
            padded = (
                section(part, axis, -begin, periods, fill)
                for part, begin in zip(parts, begins, strict=True)
            )
            return reduce(merge, padded)

        total = merged(jnp.subtract, terms, 0)
        if not clipped:
            return total
        least = merged(jnp.minimum, values, np.inf)
        greatest = merged(jnp.maximum, values, -np.inf)
        # Only pooling has padding, and its period is 1, so this is all of its outputs
        return clip_with_padding(windows, total, least, greatest)

    phases = jnp.stack([phase(output) for output in range(period)], axis)
    interleaved = reshape_axis(phases, axis - 1, axis, (periods * period,))
    return section(interleaved, axis, 0, m)


def _by_loop(
    platform: Platform, windows: Windows, dtype: str, clipped: bool, x: Array
) -> Array:
    weigh = plain.weighted_mean if clipped else plain.weighted_sum
    return weigh(windows, x.astype(dtype))


def _by_sliding(
    platform: Platform, windows: Windows, dtype: str, clipped: bool, x: Array
) -> Array:
    total, *extremes = sliding.sums(platform, windows, clipped, x.astype(dtype))
    return clip_with_padding(windows, total, *extremes) if clipped else total


def _long_weights(windows: Windows, taps: tables.Taps) -> Array:
    """Divide the heights by their total over each window of the forward Op."""
    if windows.weighting == UNIT:
        return taps.heights
    if not windows.transposed:
        return taps.heights / taps.heights.sum(0, keepdims=True)
    forward, dtype = transpose(windows), taps.heights.dtype.name
    if most_taps(forward) <= MAX_UNROLL:
        totals = tables.taps(forward, dtype).heights.sum(0)
    else:  # Then its outputs are few beside its pixels
        totals = jnp.asarray(divisor(forward, np.arange(forward.output_length)), dtype)
    return taps.heights / take(totals, taps.pixels, -1)


def _by_long_gathers(
    platform: Platform, windows: Windows, dtype: str, clipped: bool, x: Array
) -> Array:
    """`_by_gathers` with tables that the device computes."""
    lined_up = partial(along, windows.axis, ndim=x.ndim)
    taps = tables.taps(windows, dtype)
    weights = _long_weights(windows, taps)
    values = [take(x, pixels, windows.axis).astype(dtype) for pixels in taps.pixels]

    def merged(merge: Callable, parts: list[Array], fill: float) -> Array:
        masked = (
            jnp.where(lined_up(i), part, fill) for i, part in zip(taps.inside, parts)
        )
        return reduce(merge, masked)

    total = merged(jnp.add, [v * lined_up(w) for v, w in zip(values, weights)], 0)
    if not clipped:
        return total
    least = merged(jnp.minimum, values, np.inf)
    return _clip(total, least, merged(jnp.maximum, values, -np.inf))


def _by_long_scatters(
    platform: Platform, windows: Windows, dtype: str, clipped: bool, x: Array
) -> Array:
    """For windows of many pixels on a long axis. Each pixel goes to its few outputs."""
    x, readers = x.astype(dtype), transpose(windows)
    taps = tables.taps(readers, dtype)
    weights = _long_weights(readers, taps)
    # What is sent past the end is dropped
    outputs = jnp.where(taps.inside, taps.pixels, windows.output_length)
    shape = list(x.shape)
    shape[windows.axis] = windows.output_length

    total, least, greatest = (jnp.full(shape, v, dtype) for v in (0, np.inf, -np.inf))
    for tap_outputs, tap_weights in zip(outputs, weights, strict=True):
        index = slicing.along_axis(windows.axis, tap_outputs)
        terms = x * along(windows.axis, tap_weights, x.ndim)
        total = total.at[index].add(terms, mode="drop")
        least = least.at[index].min(x, mode="drop")
        greatest = greatest.at[index].max(x, mode="drop")
    return _clip(total, least, greatest) if clipped else total


ALGORITHMS: dict[str, Callable[..., Array]] = {
    "gathers": _by_gathers,
    "slices": _by_slices,
    "loop": _by_loop,
    "sliding": _by_sliding,
    "long gathers": _by_long_gathers,
    "long scatters": _by_long_scatters,
}


def is_short(windows: Windows) -> bool:
    """Whether a window's taps can be unrolled, those in the padding too."""
    return windows.extent <= MAX_UNROLL * windows.spacing


def has_long_tables(windows: Windows) -> bool:
    return windows.output_length * most_taps(windows) > 4 * tables.LONG_TABLE


def choose_algorithm(windows: Windows) -> str:
    if sliding.suits(windows):
        return "sliding"
    is_long = has_long_tables(windows) and not is_pooling(windows)
    if most_taps(windows) > MAX_UNROLL:
        has_few_readers = most_taps(transpose(windows)) <= MAX_UNROLL
        return "long scatters" if is_long and has_few_readers else "loop"

    if is_short(windows):
        period, _ = period_of(windows)
        # A gather is fast if it moves whole rows, which it cannot on the last axis
        if windows.axis == -1 and period <= MAX_PERIOD:
            return "slices"
        if windows.output_length > tables.LONG_TABLE and period <= MAX_UNROLL:
            return "slices"
    return "long gathers" if is_long else "gathers"


def _repeat(windows: Windows, x: Array) -> Array:
    blocks = jnp.expand_dims(x, windows.axis)
    shape = list(blocks.shape)
    shape[windows.axis], _ = period_of(windows)
    repeated = jnp.broadcast_to(blocks, shape)
    return reshape_axis(
        repeated, windows.axis - 1, windows.axis, (windows.output_length,)
    )


def _take(windows: Windows, x: Array) -> Array:
    pixels, _, _ = span(windows, np.arange(windows.output_length))
    return take(x, pixels, windows.axis)


def _long_take(windows: Windows, x: Array) -> Array:
    pixels, _ = tables.last_pixels(windows)
    return take(x, pixels, windows.axis)


SELECTIONS = {"repeat": _repeat, "take": _take, "long take": _long_take}


def choose_selection(windows: Windows) -> str:
    _, advance = period_of(windows)
    if advance == 1:  # A whole scale
        return "repeat"
    return "take" if windows.output_length <= tables.LONG_TABLE else "long take"


def select(platform: Platform, windows: tuple, dtype: str, x: Array) -> Array:
    for along_axis in passes(windows):
        x = SELECTIONS[choose_selection(along_axis)](along_axis, x)
    return x
