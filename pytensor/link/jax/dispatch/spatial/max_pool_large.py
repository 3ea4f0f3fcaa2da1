"""Max pooling and its gradient, at a cost that hardly depends on the window.

A "group" of pixels is summed up by a tuple of arrays: its greatest key, and then any
number of sums over the pixels that tie for it. Disjoint groups merge into one of the
same form. So a window can be put together from parts that its neighbours share, and
one axis at a time.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import jax.numpy as jnp
import numpy as np
from jax import Array

from pytensor.link.jax.dispatch.spatial import ordering
from pytensor.link.jax.dispatch.spatial.ordering import least_key, tie_keys, to_keys
from pytensor.link.jax.dispatch.spatial.platform import Platform
from pytensor.link.jax.dispatch.spatial.slicing import index, reshape_axis, section
from pytensor.link.jax.dispatch.spatial.sliding import MAX_PARTS, Group, slide
from pytensor.tensor.spatial.windows import Windows, along, ceil_div, passes


def _section(group: Group, axis: int, start: int, length: int) -> Group:
    """Some groups along an axis. Those outside the array are empty."""
    keys, *sums = group
    return (
        section(keys, axis, start, length, least_key(keys)),
        *(section(total, axis, start, length) for total in sums),
    )


def _merge(parts: Sequence[Group]) -> Group:
    if len(parts) == 1:
        return parts[0]
    keys, *sums = zip(*parts, strict=True)
    best = reduce(jnp.maximum, keys)
    return best, *(
        reduce(jnp.add, (jnp.where(k == best, term, 0) for k, term in zip(keys, terms)))
        for terms in sums
    )


def _as_stored(*group: Array) -> Group:
    """Read a group that is already in memory."""
    return group


def _merge_leading(
    platform: Platform, axis: int, count: int, read: Callable, *arrays: Array
) -> Group:
    """Merge the first ``count`` groups of ``read(*arrays)`` along an axis, which is removed.

    XLA vectorises the merging of slices, but not a reduction. So a long axis is folded.
    """
    if count <= MAX_PARTS + 1:
        group = read(*arrays)
        return _merge([tuple(index(a, axis, i) for a in group) for i in range(count)])
    part = ceil_div(count, MAX_PARTS + 1)

    def folded(*arrays: Array) -> Group:
        group = _section(read(*arrays), axis, 0, count)
        return _merge([_section(group, axis, i, part) for i in range(0, count, part)])

    return _merge_leading(
        platform, axis, part, _as_stored, *platform.one_pass(folded, *arrays)
    )


class _Blocks:
    """An axis cut into blocks of one stride, so that each window starts a block.

    Window ``i`` is the ``whole`` blocks from ``i - skipped`` on, and the first ``rest``
    pixels of the next. The first block has ``lead`` positions of padding.
    """

    def __init__(self, platform: Platform, windows: Windows):
        self.platform, self.windows, self.axis = platform, windows, windows.axis
        self.whole, self.rest = divmod(windows.extent, windows.stride)
        self.skipped, self.lead = divmod(windows.before, windows.stride)
        self.count = ceil_div(self.lead + windows.input_length, windows.stride)

    def split(self, pixels: Group) -> Group:
        axis, lengths = self.axis, (self.count, self.windows.stride)
        padded = _section(pixels, axis, -self.lead, lengths[0] * lengths[1])
        return tuple(reshape_axis(a, axis, axis, lengths) for a in padded)

    def pool(self, read: Callable[..., Group], *arrays: Array) -> Group:
        """The group of each window, where ``read(*arrays)`` gives that of each pixel.

        Each pass reads them anew, so that XLA need not store them.
        """
        axis, outputs = self.axis, self.windows.output_length

        def merged(count: int, start: int, length: int, *arrays: Array) -> Group:
            blocks = _merge_leading(
                self.platform, axis, count, lambda *a: self.split(read(*a)), *arrays
            )
            return _section(blocks, axis, start - self.skipped, length)

        def with_rest(parts: list[Group], *arrays: Array) -> Group:
            return _merge([*parts, merged(self.rest, self.whole, outputs, *arrays)])

        parts = []
        if self.whole:
            whole = partial(merged, self.windows.stride, 0, outputs + self.whole - 1)
            blocks = self.platform.one_pass(whole, *arrays)
            parts.append(slide(self.platform, _merge, axis, self.whole, blocks))
        return (
            self.platform.one_pass(with_rest, parts, *arrays) if self.rest else parts[0]
        )

    def pull_back(self, keys: Array, best: Array, shares: Array) -> Array:
        """Give each pixel the shares of the windows for whose maximum it ties.

        No pixel exceeds the maximum of a window that holds it, so it can tie only with
        the least of those maxima. Inverting the keys makes that one the greatest.
        """
        axis, windows = self.axis, (~best, shares)
        [blocks] = self.split((keys,))
        first = self.skipped - self.whole

        def received(covering: Group, among: np.ndarray | bool) -> Array:
            inverted, share = (jnp.expand_dims(a, axis) for a in covering)
            return jnp.where((blocks == ~inverted) & among, share, 0)

        terms = []
        if self.whole:
            run = _section(windows, axis, first + 1, self.count + self.whole - 1)
            terms.append(
                received(slide(self.platform, _merge, axis, self.whole, run), True)
            )
        if self.rest:
            leading = along(
                axis, np.arange(self.windows.stride) < self.rest, blocks.ndim
            )
            terms.append(received(_section(windows, axis, first, self.count), leading))
        padded = (self.count * self.windows.stride,)
        total = reshape_axis(reduce(jnp.add, terms), axis - 1, axis, padded)
        return section(total, axis, self.lead, self.windows.input_length)


def max_pool(platform: Platform, windows: tuple, dtype: str, x: Array) -> Array:
    first, second = (_Blocks(platform, along_axis) for along_axis in passes(windows))
    lines = first.pool(lambda x: (to_keys(x),), x)
    [best] = second.pool(_as_stored, *lines)
    return ordering.from_keys(best, dtype)


def pullback(
    platform: Platform, windows: tuple, dtype: str, x: Array, g: Array
) -> Array:
    first, second = (_Blocks(platform, along_axis) for along_axis in passes(windows))
    area = first.windows.extent * second.windows.extent
    counter = "int16" if area < 2**15 else int
    wide = np.promote_types(dtype, "float32")

    def divide(g: Array, count: Array) -> Array:
        return g.astype(wide) / jnp.maximum(count, 1).astype(wide)

    def to_pixels(x: Array, best: Array, shares: Array) -> Array:
        return first.pull_back(tie_keys(x), best, shares).astype(dtype)

    lines, line_counts = first.pool(
        lambda x: (tie_keys(x), jnp.ones_like(x, counter)), x
    )
    best, count = second.pool(_as_stored, lines, line_counts)
    shares = platform.one_pass(divide, g, count)
    shares = platform.one_pass(second.pull_back, lines, best, shares)
    return platform.one_pass(to_pixels, x, lines, shares)
