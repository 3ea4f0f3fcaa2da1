"""Max pooling and its derivatives, at a cost that hardly depends on the window.

A "group" of pixels is summed up by a tuple of arrays: its greatest key, and then any
number of sums over the pixels that tie for it. Disjoint groups merge into one of the
same form. So a window can be put together from parts that its neighbours share, and
one axis at a time.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add

import numpy as np

from pytensor.tensor.spatial.reference.namespace import (
    Array,
    Namespace,
    along,
    dtype_of,
    index,
    reshape_axis,
    section,
)
from pytensor.tensor.spatial.windows import Windows


Group = tuple[Array, ...]

# How many groups are merged one by one. More of them take a reduction, or several passes.
MAX_PARTS = 7
# The factor by which sliding groups grow in each pass
GROWTH = 4


def _key_range(dtype: str) -> np.iinfo:
    return np.iinfo(f"int{8 * np.dtype(dtype).itemsize}")


def least_key(dtype: str) -> np.ndarray:
    """The key that stands for padding."""
    return np.array(_key_range(dtype).min, _key_range(dtype).dtype)


def to_keys(xp: Namespace, x: Array) -> Array:
    """Signed integers in the order of ``x``, with NaN as the greatest.

    Libraries differ in which dtypes they can reduce and in what they do with a NaN, but
    all agree on these.
    """
    kind, keys = np.dtype(dtype_of(x)).kind, _key_range(dtype_of(x))
    if kind in "bi":
        return xp.cast(x, keys.dtype.name)
    bits = x.view(xp.dtype(keys.dtype.name))
    if kind == "u":
        return bits ^ keys.min
    # The bits of a negative float grow with its magnitude, so they are flipped
    return xp.where(x != x, keys.max, xp.where(bits < 0, bits ^ keys.max, bits))


def from_keys(xp: Namespace, keys: Array, dtype: str) -> Array:
    """The inverse of `to_keys`. The least key gives the dtype's lowest value."""
    kind, limits = np.dtype(dtype).kind, _key_range(dtype)
    if kind == "b":
        return keys > 0
    if kind == "f":
        lowest = int(np.array(-np.inf, dtype).view(limits.dtype))
        bits = xp.where(keys < 0, keys ^ limits.max, keys)
        return xp.where(keys == limits.min, lowest, bits).view(xp.dtype(dtype))
    return (keys ^ (limits.min if kind == "u" else 0)).view(xp.dtype(dtype))


def tie_keys(xp: Namespace, x: Array) -> Array:
    """Keys that are equal wherever the pixels are, as ``-0.0`` and ``0.0`` are."""
    keys = to_keys(xp, x)
    return xp.where(keys == -1, 0, keys) if "float" in dtype_of(x) else keys


def _section(xp: Namespace, group: Group, axis: int, start: int, length: int) -> Group:
    """Some groups along an axis. Those outside the array are empty."""
    keys, *sums = group
    return (
        section(xp, keys, axis, start, length, _key_range(dtype_of(keys)).min),
        *(section(xp, total, axis, start, length) for total in sums),
    )


def _merge(xp: Namespace, parts: Sequence[Group]) -> Group:
    if len(parts) == 1:
        return parts[0]
    keys, *sums = zip(*parts, strict=True)
    best = reduce(xp.maximum, keys)
    ties = [key == best for key in keys] if sums else []
    return best, *(
        reduce(add, (xp.where(tie, term, 0) for tie, term in zip(ties, terms)))
        for terms in sums
    )


def _merge_leading(xp: Namespace, axis: int, count: int, group: Group) -> Group:
    """Merge the first ``count`` groups along an axis, which is removed."""
    if count <= MAX_PARTS:
        return _merge(
            xp, [tuple(index(a, axis, i) for a in group) for i in range(count)]
        )
    keys, *sums = (index(a, axis, slice(count)) for a in group)
    best = xp.max(keys, axis=axis)
    tied = keys == xp.expand_dims(best, axis) if sums else None
    return best, *(xp.sum(xp.where(tied, term, 0), axis=axis) for term in sums)


def _slide(xp: Namespace, group: Group, axis: int, size: int) -> Group:
    """Merge every run of ``size`` groups along an axis, in ``log(size)`` passes."""
    # A long run is `GROWTH` shorter runs end to end, and a few single groups
    span = size // GROWTH if size > MAX_PARTS else 1
    spans = group
    if span > 1:
        spans = xp.one_pass(lambda group: _slide(xp, group, axis, span), group)
    spanned, length = min(GROWTH * span, size), group[0].shape[axis] - size + 1
    parts = [(spans, start) for start in range(0, spanned, span)]
    parts += [(group, start) for start in range(spanned, size)]
    return _merge(xp, [_section(xp, g, axis, start, length) for g, start in parts])


class _Blocks:
    """An axis cut into blocks of one stride, so that each window starts a block.

    Window ``i`` is the ``whole`` blocks from ``i - skipped`` on, and the first ``rest``
    pixels of the next. The first block has ``lead`` positions of padding.
    """

    def __init__(self, windows: Windows, axis: int):
        self.windows, self.axis = windows, axis
        self.whole, self.rest = divmod(windows.size, windows.stride)
        self.skipped, self.lead = divmod(windows.before, windows.stride)
        self.count = -(-(self.lead + windows.input_length) // windows.stride)

    def split(self, xp: Namespace, pixels: Group) -> Group:
        axis, lengths = self.axis, (self.count, self.windows.stride)
        padded = _section(xp, pixels, axis, -self.lead, lengths[0] * lengths[1])
        return tuple(reshape_axis(a, axis, axis, lengths) for a in padded)

    def pool(self, xp: Namespace, read: Callable[..., Group], *arrays: Array) -> Group:
        """The group of each window, where ``read(*arrays)`` gives that of each pixel.

        Each pass reads them anew, so that a compiler need not store them.
        """
        axis, outputs = self.axis, self.windows.output_length

        def merged(count: int, start: int, length: int, *arrays: Array) -> Group:
            blocks = _merge_leading(xp, axis, count, self.split(xp, read(*arrays)))
            return _section(xp, blocks, axis, start - self.skipped, length)

        def with_rest(parts: list[Group], *arrays: Array) -> Group:
            return _merge(xp, [*parts, merged(self.rest, self.whole, outputs, *arrays)])

        parts = []
        if self.whole:
            whole = partial(merged, self.windows.stride, 0, outputs + self.whole - 1)
            blocks = xp.one_pass(whole, *arrays)
            parts.append(_slide(xp, blocks, axis, self.whole))
        return xp.one_pass(with_rest, parts, *arrays) if self.rest else parts[0]

    def spread(self, xp: Namespace, keys: Array, best: Array, shares: Array) -> Array:
        """Give each pixel the shares of the windows for whose maximum it ties.

        No pixel exceeds the maximum of a window that holds it, so it can tie only with
        the least of those maxima. Inverting the keys makes that one the greatest.
        """
        axis, windows = self.axis, (~best, shares)
        [blocks] = self.split(xp, (keys,))
        first = self.skipped - self.whole

        def received(covering: Group, among: Array) -> Array:
            inverted, share = (xp.expand_dims(a, axis) for a in covering)
            return xp.where((blocks == ~inverted) & among, share, 0)

        terms = []
        if self.whole:
            run = _section(xp, windows, axis, first + 1, self.count + self.whole - 1)
            terms.append(received(_slide(xp, run, axis, self.whole), True))
        if self.rest:
            leading = along(np.arange(self.windows.stride) < self.rest, axis)
            last = _section(xp, windows, axis, first, self.count)
            terms.append(received(last, xp.constant(leading)))
        padded = (self.count * self.windows.stride,)
        total = reshape_axis(reduce(add, terms), axis - 1, axis, padded)
        return section(xp, total, axis, self.lead, self.windows.input_length)


def _passes(windows: Sequence[Windows], axes: Sequence[int]) -> list[_Blocks]:
    """The axis that shrinks more goes first, which keeps the array in between small."""
    return sorted(
        map(_Blocks, windows, axes),
        key=lambda blocks: blocks.windows.output_length / blocks.windows.input_length,
    )


def _as_group(*arrays: Array) -> Group:
    return arrays


def _counted(
    xp: Namespace, windows: Sequence[Windows], x: Array, *values: Array
) -> Group:
    """Each pixel as a group of one, with its count first among the sums."""
    keys, area = tie_keys(xp, x), windows[0].size * windows[1].size
    dtype = "int16" if area < 2**15 else "int32" if area < 2**31 else "int64"
    sums = (xp.cast(v, xp.sum_dtype(dtype_of(v))) for v in values)
    return keys, xp.cast(xp.ones_like(keys), dtype), *sums


def _per_tie(xp: Namespace, values: Array, count: Array) -> Array:
    dtype = xp.sum_dtype(dtype_of(values))
    return xp.cast(values, dtype) / xp.cast(xp.where(count > 0, count, 1), dtype)


def max_pool(
    xp: Namespace, windows: Sequence[Windows], axes: Sequence[int], x: Array
) -> Array:
    first, second = _passes(windows, axes)
    lines = first.pool(xp, lambda x: (to_keys(xp, x),), x)
    [best] = second.pool(xp, _as_group, *lines)
    return from_keys(xp, best, dtype_of(x))


def pushforward(
    xp: Namespace, windows: Sequence[Windows], axes: Sequence[int], x: Array, v: Array
) -> Array:
    first, second = _passes(windows, axes)
    lines = first.pool(xp, partial(_counted, xp, windows), x, v)
    _, count, total = second.pool(xp, _as_group, *lines)
    return xp.cast(_per_tie(xp, total, count), dtype_of(v))


def pullback(
    xp: Namespace, windows: Sequence[Windows], axes: Sequence[int], x: Array, g: Array
) -> Array:
    first, second = _passes(windows, axes)
    lines = first.pool(xp, partial(_counted, xp, windows), x)
    best, count = second.pool(xp, _as_group, *lines)
    shares = xp.one_pass(partial(_per_tie, xp), g, count)
    shares = xp.one_pass(partial(second.spread, xp), lines[0], best, shares)

    def to_pixels(x: Array, best: Array, shares: Array) -> Array:
        return xp.cast(first.spread(xp, tie_keys(xp, x), best, shares), dtype_of(g))

    return xp.one_pass(to_pixels, x, lines[0], shares)
