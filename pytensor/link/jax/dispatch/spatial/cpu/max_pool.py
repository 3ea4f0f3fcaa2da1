"""The gradient of max pooling with small windows, in loops that XLA vectorises.

XLA turns padding into a test at each read, which is slow in an innermost loop. So a pass
pads what it writes, for the next pass to read by plain slices, or reads by gathers.
"""

from functools import partial, reduce
from itertools import product

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from pytensor.link.jax.dispatch.spatial.max_pool_small import (
    padding_reached,
    tap_pixels,
    taps,
)
from pytensor.link.jax.dispatch.spatial.ordering import least_key, tie_keys
from pytensor.link.jax.dispatch.spatial.platform import Platform
from pytensor.link.jax.dispatch.spatial.slicing import reshape_axis, section
from pytensor.tensor.spatial.kernels.max_pool import lowest
from pytensor.tensor.spatial.windows import Windows, along, ceil_div


# The most pixels that a mask has bits for
MAX_AREA = 32
# The most pieces that are interleaved on the last axis by stacking them
MAX_STACK = 4


class _Covering:
    """The windows that hold the pixels of an axis, for an axis cut into blocks of a stride.

    Block ``i`` lies in some of the windows from ``i + first`` to ``i + first + reach - 1``.
    """

    def __init__(self, windows: Windows):
        self.windows = windows
        self.blocks = ceil_div(windows.input_length, windows.stride)
        self.first = ceil_div(windows.before + 1 - windows.extent, windows.stride)
        last = ceil_div(windows.before, windows.stride)
        self.reach = last + 1 - self.first

    def offsets(self, window: int) -> np.ndarray:
        """Where each pixel of a block is in one of those windows, or -1 if it is not."""
        stride = self.windows.stride
        start = (self.first + window) * stride - self.windows.before
        offsets = np.arange(stride) - start
        return np.where((offsets >= 0) & (offsets < self.windows.extent), offsets, -1)


def _unmask(rows: _Covering, cols: _Covering, masks: Array, shares: Array) -> Array:
    """Give each pixel the share of each window in whose mask its bit is set.

    The result has whole blocks, and so may be larger than the image.
    """
    height, width = rows.windows.axis, cols.windows.axis

    def per_block(a: Array, i: int, j: int) -> Array:
        a = section(a, height, i, rows.blocks)
        a = section(a, width, j, cols.blocks)
        return jnp.expand_dims(a, (height - 1, width))

    def in_blocks(phases: slice) -> Array:
        """The result, of shape (blocks, stride, blocks, phases), for some column phases."""
        terms: list[Array] = []
        for i, j in product(range(rows.reach), range(cols.reach)):
            row, col = rows.offsets(i)[:, None, None], cols.offsets(j)[phases]
            inside = (row >= 0) & (col >= 0)
            if inside.any() or not terms:
                place = np.maximum(row * cols.windows.extent + col, 0)
                bits = np.where(inside, 1 << place, 0).astype("uint32")
                tied = per_block(masks, i, j) & along(width, bits, masks.ndim + 2)
                terms.append(jnp.where(tied != 0, per_block(shares, i, j), 0))
        return reduce(jnp.add, terms)

    stride = cols.windows.stride
    if width == -1 and stride <= MAX_STACK:
        # Broadcasting along so short a last axis would leave XLA nothing to vectorise
        out = jnp.concatenate([in_blocks(slice(k, k + 1)) for k in range(stride)], -1)
    else:
        out = in_blocks(slice(None))
    for axis, covering in (width, cols), (height, rows):
        length = covering.blocks * covering.windows.stride
        out = reshape_axis(out, axis - 1, axis, (length,))
    return out


def pullback_by_masks(
    platform: Platform, windows: tuple, dtype: str, x: Array, g: Array
) -> Array:
    """Store each window's ties as the bits of an integer, so the image is not read again."""
    rows, cols = windows
    height, width = rows.axis, cols.axis
    coverings = _Covering(rows), _Covering(cols)

    def is_real(windows: Windows, tap: int) -> ArrayLike:
        pixels = tap_pixels(windows, tap)
        real = (pixels >= 0) & (pixels < windows.input_length)
        return np.True_ if real.all() else along(windows.axis, real, x.ndim)

    def with_margins(a: Array) -> Array:
        for covering in coverings:
            length = covering.blocks + covering.reach - 1
            a = section(a, covering.windows.axis, covering.first, length)
        return a

    def find_ties(x: Array) -> Array:
        lines = taps(rows, x)
        pixels = [pixel for line in lines for pixel in taps(stored, line)]
        top, bits = reduce(jnp.maximum, pixels), []
        for bit, (i, j) in enumerate(product(range(rows.extent), range(cols.extent))):
            tied = (pixels[bit] == top) | (pixels[bit] != pixels[bit])
            tied = tied & is_real(rows, i) & is_real(cols, j)
            bits.append(jnp.where(tied, np.uint32(1 << bit), np.uint32(0)))
        return with_margins(reduce(jnp.bitwise_or, bits))

    def divide(g: Array, masks: Array) -> Array:
        wide = np.promote_types(dtype, "float32")
        count = jnp.maximum(lax.population_count(masks), 1).astype("int32")
        return with_margins(g.astype(wide)) / count.astype(wide)

    # The last axis cannot be gathered quickly, so its padding is written out
    stored = cols
    if width == -1 and padding_reached(cols):
        length = cols.input_length + padding_reached(cols)
        length += -length % cols.stride
        stored = cols._replace(input_length=length, before=0)
        x = platform.one_pass(
            lambda x: section(x, -1, -cols.before, length, lowest(x.dtype)), x
        )
    masks = platform.row_major(find_ties, width, x)
    shares = platform.one_pass(divide, g, masks)
    unmask = partial(_unmask, *coverings)
    # Cropping the last axis in the same pass would keep it from being vectorised
    if width == -1 and cols.input_length % cols.stride:
        unmask = partial(platform.one_pass, unmask)
    out = section(unmask(masks, shares), height, 0, rows.input_length)
    return section(out, width, 0, cols.input_length).astype(g.dtype)


class _Sliding:
    """Windows with a stride of 1 along an axis of arrays that hold their own margins."""

    def __init__(self, windows: Windows):
        self.axis, self.size, self.before = windows.axis, windows.extent, windows.before
        self.pixels, self.windows = windows.input_length, windows.output_length

    def section(self, a: Array, start: int, length: int, fill: ArrayLike = 0) -> Array:
        return section(a, self.axis, start, length, fill)

    def pad_pixels(self, a: Array, fill: ArrayLike) -> Array:
        """Make room for every window's taps."""
        return self.section(a, -self.before, self.windows + self.size - 1, fill)

    def crop_pixels(self, a: Array) -> Array:
        return self.section(a, self.before, self.pixels)

    def pad_windows(self, a: Array) -> Array:
        """Make room for all the windows that could hold each pixel."""
        return self.section(a, self.before + 1 - self.size, self.pixels + self.size - 1)

    def crop_windows(self, a: Array) -> Array:
        return self.section(a, self.size - 1 - self.before, self.windows)

    def shifts(self, a: Array) -> list[Array]:
        length = a.shape[self.axis] - self.size + 1
        return [self.section(a, tap, length) for tap in range(self.size)]

    def best(self, keys: Array) -> Array:
        return reduce(jnp.maximum, self.shifts(keys))

    def count_ties(self, dtype: np.dtype, keys: Array, others: Array) -> Array:
        ties = [(other == keys).astype(dtype) for other in self.shifts(others)]
        return reduce(jnp.add, ties)

    def sum_ties(self, keys: Array, others: Array, values: Array) -> Array:
        """Sum the shifts of ``values`` at which those of ``others`` equal ``keys``."""
        pairs = zip(self.shifts(others), self.shifts(values), strict=True)
        return reduce(jnp.add, [jnp.where(a == keys, value, 0) for a, value in pairs])


def pullback_by_axes(
    platform: Platform, windows: tuple, dtype: str, x: Array, g: Array
) -> Array:
    """For a stride of 1. A pixel ties in its window if it does in its column and its row."""
    rows, cols = map(_Sliding, windows)
    wide, padding = np.promote_types(dtype, "float32"), least_key(x)

    def padded_keys(x: Array) -> Array:
        return cols.pad_pixels(rows.pad_pixels(tie_keys(x), padding), padding)

    def divide(g: Array, best: Array, lines: Array, line_counts: Array) -> Array:
        counts = cols.sum_ties(cols.crop_windows(best), lines, line_counts)
        return cols.pad_windows(g.astype(wide) / counts)

    def to_lines(lines: Array, best: Array, shares: Array) -> tuple[Array, Array]:
        lines = cols.crop_pixels(lines)
        shares = cols.sum_ties(lines, best, shares)
        return rows.pad_windows(lines), rows.pad_windows(shares)

    keys = platform.one_pass(padded_keys, x)
    lines = platform.one_pass(rows.best, keys)
    line_counts = platform.one_pass(partial(rows.count_ties, wide), lines, keys)
    best = platform.one_pass(lambda lines: cols.pad_windows(cols.best(lines)), lines)
    shares = platform.one_pass(divide, g, best, lines, line_counts)
    lines, shares = platform.one_pass(to_lines, lines, best, shares)
    pixels = cols.crop_pixels(rows.crop_pixels(keys))
    return rows.sum_ties(pixels, lines, shares).astype(g.dtype)
