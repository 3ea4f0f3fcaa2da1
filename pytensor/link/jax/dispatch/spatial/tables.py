"""Tables for an axis of any length, of which the host builds only a small part.

A long table takes many times its size to compute in NumPy, and is slow to compile into a
program. These are put together on the device, in the int32 that JAX always has.
"""

from collections.abc import Callable
from functools import partial
from math import isqrt
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pytensor.tensor.spatial.windows import (
    OVERLAP,
    Windows,
    ceil_div,
    has_equal_weights,
    most_taps,
    mul_divmod,
)


#: A table of more entries than this is not built on the host
LONG_TABLE = 2**16
#: A remainder has up to 56 bits, and so is two digits in this base
BASE = 2**28


def is_pooling(windows: Windows) -> bool:
    """Whether the positions are whole pixels. Resizing's are at most half of one."""
    return windows.spacing == 1 or windows.stride == 1


def _on_device(table: np.ndarray) -> Array:
    # Without the barrier, XLA would fold what is made of it into a long constant after all
    return lax.optimization_barrier(jnp.asarray(table))  # type: ignore[no-any-return, unused-ignore]


def near_ends(
    function: Callable, start: int, stop: int, edge: int
) -> Array | np.ndarray:
    """Tabulate a function that varies only within ``edge`` of either end of a range.

    If it does not even there, the result is a scalar.
    """
    length = stop - start
    # The first entries, one that stands for all those in the middle, and the last
    samples = np.arange(start, start + min(2 * edge + 1, length))
    skipped = length - len(samples)
    samples[edge + 1 :] += skipped
    values = np.broadcast_to(function(samples), samples.shape)
    if (values == values[0]).all():
        return np.asarray(values[0])
    if length <= LONG_TABLE:
        return values.repeat(np.diff(samples, append=stop))
    i = jnp.arange(length, dtype="int32")
    return _on_device(values)[i - jnp.clip(i - edge, 0, skipped)]


def per_window(function: Callable, windows: Windows) -> Array | np.ndarray:
    """Tabulate ``function(windows, i)``, which is the same for all windows free of padding."""
    reach = max(windows.before, windows.after) + windows.extent
    edge = ceil_div(reach, windows.stride)
    return near_ends(partial(function, windows), 0, windows.output_length, edge)


def _add(column: np.ndarray, row: np.ndarray) -> Array:
    """Each sum of an entry of one short table and an entry of another, in reading order."""
    first, second = (_on_device(a.astype("int32")) for a in (column, row))
    return (first[:, None] + second[None]).ravel()


def _add_digits(column: np.ndarray, row: np.ndarray) -> tuple[Array, Array]:
    """`_add` for remainders, as the high and the low digit."""
    low = _add(column % BASE, row % BASE)
    return _add(column // BASE, row // BASE) + low // BASE, low % BASE


def _divide(
    windows: Windows, sign: int, offset: int, dtype: str
) -> tuple[Array, Array]:
    """``divmod(sign * i * stride + offset, spacing)`` for each output, with a float remainder.

    Write ``i`` as a coarse part plus a fine one, and divide each on the host. The sum of the
    two remainders then carries at most once.
    """
    length, spacing = windows.output_length, windows.spacing
    side = isqrt(length) + 1

    def divided(i: np.ndarray, offset: int) -> tuple[np.ndarray, np.ndarray]:
        whole, rest = mul_divmod(i, windows.stride, spacing)
        carry, rest = np.divmod(sign * rest + offset, spacing)
        return sign * whole + carry, rest

    coarse, coarse_rest = divided(np.arange(0, length, side), offset)
    fine, fine_rest = divided(np.arange(side), 0)
    rest = _add_digits(coarse_rest, fine_rest)
    excess = _add_digits(coarse_rest - spacing, fine_rest)
    carries = excess[0] >= 0
    high, low = (jnp.where(carries, *pair).astype(dtype) for pair in zip(excess, rest))
    quotient = _add(coarse, fine) + carries.astype("int32")
    return quotient[:length], (high * BASE + low)[:length]


def last_pixels(windows: Windows, dtype: str = "float32") -> tuple[Array, Array]:
    """Each window's last pixel, were the image endless, and how many positions follow it."""
    return _divide(windows, 1, windows.extent - 1 - windows.before, dtype)


class Taps(NamedTuple):
    """Arrays of shape (taps, outputs). A tap that is not ``inside`` has a height of zero."""

    pixels: Array
    inside: Array
    heights: Array


def taps(windows: Windows, dtype: str) -> Taps:
    """What `span` and `raw_weight` give, for resizing's windows with few pixels."""
    # The first pixel is ceil(start / spacing), which is -floor(-start / spacing)
    minus_first, leading = _divide(windows, -1, windows.before, dtype)
    last, trailing = last_pixels(windows, dtype)
    tap = np.arange(most_taps(windows), dtype="int32")[:, None]
    first, last = -minus_first[None], last[None]
    pixels = jnp.maximum(first, 0) + tap
    inside = pixels <= jnp.minimum(last, windows.input_length - 1)

    spacing = float(windows.spacing)
    from_start = leading[None] + (pixels - first).astype(dtype) * spacing
    from_end = trailing[None] + (last - pixels).astype(dtype) * spacing
    heights = jnp.minimum(from_start, from_end) + 1
    if windows.weighting == OVERLAP:
        heights = jnp.minimum(heights, float(min(windows.spacing, windows.stride)))
    elif has_equal_weights(windows):
        heights = jnp.ones_like(heights)
    pixels = jnp.minimum(pixels, windows.input_length - 1)
    return Taps(pixels, inside, jnp.where(inside, heights, 0))
