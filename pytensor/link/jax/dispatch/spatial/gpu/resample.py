"""Resizing, means and sums on a GPU: a reduction in place of a loop, and the order of the passes."""

from functools import partial
from math import prod

import jax.numpy as jnp
import numpy as np
from jax import Array

from pytensor.link.jax.dispatch import resize as plain
from pytensor.link.jax.dispatch.spatial import resample as common
from pytensor.link.jax.dispatch.spatial.gpu import stored
from pytensor.link.jax.dispatch.spatial.platform import Platform
from pytensor.link.jax.dispatch.spatial.slicing import take
from pytensor.tensor.spatial.windows import Windows, along, most_taps, passes


def _by_reduction(
    platform: Platform, windows: Windows, dtype: str, clipped: bool, x: Array
) -> Array:
    """One gather, which XLA fuses into a reduction over the taps."""
    # As (outputs, taps), which take the place of the axis
    pixels, weights, used = (table.T for table in common.tap_tables(windows))
    axis, lined_up = windows.axis, partial(along, windows.axis, ndim=x.ndim + 1)
    values, inside = take(x, pixels, axis).astype(dtype), lined_up(used)
    terms: Array = jnp.where(inside, values * lined_up(weights.astype(dtype)), 0)
    total = terms.sum(axis)
    if not clipped:
        return total
    # Not one `lax.reduce` of three arrays, whose operands XLA would store
    least = jnp.where(inside, values, np.inf).min(axis)
    greatest = jnp.where(inside, values, -np.inf).max(axis)
    return common.clip_with_padding(windows, total, least, greatest)


ALGORITHMS = common.ALGORITHMS | {"reduction": _by_reduction}


def choose_algorithm(windows: Windows) -> str:
    name = common.choose_algorithm(windows)
    if name == "loop" and not common.has_long_tables(windows):
        return "reduction"
    # When shrinking, slices on both axes fuse into one pass
    period, advance = common.period_of(windows)
    shrinks_simply = period <= common.MAX_PERIOD and period < advance
    if name == "gathers" and common.is_short(windows) and shrinks_simply:
        return "slices"
    return name


def resample(platform: Platform, windows: tuple, dtype: str, x: Array) -> Array:
    """Unlike on a CPU, the columns never go first for their own sake."""
    first, second = passes(windows)
    wide, clipped = (
        plain.summing_dtype(first, dtype),
        plain.needs_clipping(first, dtype),
    )

    def along_axis(windows: Windows, x: Array) -> Array:
        algorithm = ALGORITHMS[choose_algorithm(windows)]
        return algorithm(platform, windows, wide, clipped, x)

    lines = along_axis(first, stored(x))
    if prod(map(most_taps, windows)) > common.MAX_UNROLL:
        lines = stored(lines)
    return stored(along_axis(second, lines).astype(dtype))
