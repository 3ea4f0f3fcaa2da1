"""Applying a `Sampling` to each of two axes, with slices and gathers but no scatter."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import gcd, isqrt, prod

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from pytensor.link.jax.dispatch.spatial.primitive import JAXNamespace, Kernel, run
from pytensor.tensor.spatial.reference.namespace import (
    Array,
    along,
    reshape_axis,
    section,
)
from pytensor.tensor.spatial.reference.sums import (
    clamp,
    is_padded,
    needs_clamp,
    output_shape,
    passes,
)
from pytensor.tensor.spatial.taps import (
    Band,
    Sampling,
    footprint,
    matrix_band,
    most_taps,
    mul_divmod,
    transpose,
    weight,
)


# Unrolled taps fuse into one pass over memory, but each adds to the compile time
MAX_UNROLL = 16
# Where the taps repeat after this many outputs or fewer, slices beat gathers
MAX_PERIOD = 4
# Up to this scale of the height, both axes of an NCHW image are resampled in one pass
MAX_GROWTH = 4
# A table of more entries than this is slow to compile into the program
LONG_TABLE = 2**16


def _sign(tap: int) -> int:
    """Every term after the first is negated, and then subtracted.

    XLA would turn ``a * 0.5 + b * 0.5`` into ``(a + b) * 0.5``, which can overflow.
    """
    return -1 if tap else 1


def _by_gathers(
    xp: JAXNamespace, sampling: Sampling, axis: int, dtype: str, clamped: bool, x: Array
) -> Array:
    """One gather for each tap."""
    band = matrix_band(sampling)
    outputs = np.arange(band.rows)
    first, count = footprint(band, outputs)
    tap = np.arange(max(count.max(), 1))[:, None]
    # An output with fewer taps repeats its last, since zero times infinity is NaN
    pixels = np.clip(first + np.minimum(tap, count - 1), 0, band.columns - 1)
    weights = np.broadcast_to(weight(sampling, outputs, pixels), pixels.shape)
    used = tap < count
    # Halving a lone tap is exact, and cheaper than masking its repeat
    if len(tap) == 2:
        weights, used = weights * np.where(count == 1, 0.5, 1), used[[0, 0]]

    values = [xp.take(x, index, axis).astype(dtype) for index in pixels]
    factors = [along(_sign(t) * w.astype(dtype), axis) for t, w in enumerate(weights)]
    terms = [v * factor for v, factor in zip(values, factors)]
    if not used.all():
        terms = [jnp.where(along(u, axis), term, 0) for term, u in zip(terms, used)]
    total = reduce(jnp.subtract, terms)
    if not clamped:
        return total
    least, greatest = reduce(jnp.minimum, values), reduce(jnp.maximum, values)
    return clamp(xp, total, least, greatest, along(is_padded(sampling, outputs), axis))


def _period(band: Band) -> tuple[int, int]:
    """After how many outputs the taps repeat, and how many pixels further on."""
    common = gcd(band.row_step, band.column_step)
    return band.column_step // common, band.row_step // common


def _per_period(function: Callable, start: int, stop: int, edge: int) -> Array:
    """Tabulate a function that varies only near the ends. If not even there, a scalar."""
    periods = np.arange(start, min(start + 2 * edge + 1, stop))
    periods[edge + 1 :] += stop - start - len(periods)
    table = np.broadcast_to(function(periods), periods.shape)
    if (table == table[0]).all():
        return np.asarray(table[0])
    if stop - start <= LONG_TABLE:
        return table.repeat(np.diff(periods, append=stop))
    # The barrier keeps XLA from folding this into a long constant after all
    short, i = (
        lax.optimization_barrier(jnp.asarray(table)),
        jnp.arange(stop - start, dtype="int32"),
    )
    return short[jnp.minimum(i, edge) + jnp.maximum(i - (stop - start - edge - 1), 0)]


def _by_slices(
    xp: JAXNamespace, sampling: Sampling, axis: int, dtype: str, clamped: bool, x: Array
) -> Array:
    """One strided slice for each tap of each output in a period."""
    band = matrix_band(sampling)
    period, advance = _period(band)
    periods = -(-band.rows // period)
    # Only an output this near to an end can lack some of its taps
    edge = most_taps(band) + most_taps(sampling.band) + 1

    def phase(output: int) -> Array:
        position, stop = output * band.row_step, -((output - band.rows) // period)
        first = -(-(position + band.low) // band.column_step)
        last = (position + band.high) // band.column_step
        taps: list[tuple[int, Array, Array]] = []
        for pixel in range(first, last + 1):
            begin = max(-(pixel // advance), 0)
            end = min(-((pixel - band.columns) // advance), stop)
            if begin < end:
                start = pixel + begin * advance
                values = xp.strided(x, axis, start, advance, end - begin).astype(dtype)
                weights = _per_period(
                    lambda i: weight(
                        sampling, output + i * period, pixel + i * advance
                    ),
                    begin,
                    end,
                    edge,
                )
                factor = along(_sign(len(taps)) * weights.astype(dtype), axis)
                taps.append((begin, values, factor))
        if not taps:
            return section(xp, x.astype(dtype), axis, band.columns, periods)

        def merged(merge: Callable, parts: list[Array], fill: float) -> Array:
            return reduce(
                merge,
                (
                    section(xp, part, axis, -begin, periods, fill)
                    for (begin, *_), part in zip(taps, parts)
                ),
            )

        total = merged(jnp.subtract, [values * factor for _, values, factor in taps], 0)
        if not clamped:
            return total
        pixels = [values for _, values, _ in taps]
        least = merged(jnp.minimum, pixels, np.inf)
        greatest = merged(jnp.maximum, pixels, -np.inf)
        padded = np.False_
        if not sampling.triangular:
            padded = along(is_padded(sampling, np.arange(periods)), axis)
        return clamp(xp, total, least, greatest, padded)

    phases = jnp.stack([phase(output) for output in range(period)], axis)
    out = reshape_axis(phases, axis - 1, axis, (periods * period,))
    return section(xp, out, axis, 0, band.rows)


def _by_loop(
    xp: JAXNamespace, sampling: Sampling, axis: int, dtype: str, clamped: bool, x: Array
) -> Array:
    """A loop over batches of taps, each gathering a fraction of the input."""
    band = matrix_band(sampling)
    outputs = np.arange(band.rows)
    first, count = footprint(band, outputs)
    most = max(int(count.max()), 1)
    steps = -(-most // max(band.columns // (4 * band.rows), 1))
    at_once = -(-most // steps)
    if sampling.triangular:
        pixels = first + np.minimum(np.arange(steps * at_once)[:, None], count - 1)
        table = weight(sampling, outputs, pixels.clip(0, band.columns - 1))
    else:  # Equal weights need one entry for each mean, however long its window
        means = np.arange(sampling.band.rows)
        table = weight(sampling, means, means)
    weights = jnp.asarray(table, dtype)
    first, count = first.astype("int32"), count.astype("int32")

    def taps_from(start: Array | int) -> tuple[Array, ...]:
        tap = start + jnp.arange(at_once, dtype="int32")[:, None]
        pixel = first + jnp.minimum(tap, count - 1)
        if sampling.triangular:
            factor = lax.dynamic_slice_in_dim(weights, start, at_once)
        else:
            factor = xp.take(weights, pixel, 0) if sampling.transposed else weights
        values = xp.take(x, pixel, axis).astype(dtype)
        terms = jnp.where(along(tap < count, axis), values * along(factor, axis), 0)
        extremes = (values.min(axis - 1), values.max(axis - 1)) if clamped else ()
        return terms.sum(axis - 1), *extremes

    def step(i: Array, so_far: tuple) -> tuple:
        merges = (jnp.add, jnp.minimum, jnp.maximum)
        return tuple(f(a, b) for f, a, b in zip(merges, so_far, taps_from(i * at_once)))

    total, *extremes = lax.fori_loop(np.int32(1), np.int32(steps), step, taps_from(0))
    if clamped:
        return clamp(xp, total, *extremes, along(is_padded(sampling, outputs), axis))  # type: ignore[call-arg]
    return total


def _algorithm(sampling: Sampling, axis: int) -> Callable:
    band = matrix_band(sampling)
    if most_taps(band) > MAX_UNROLL:
        return _by_loop
    span = (band.high - band.low) // band.column_step + 1
    period = _period(band)[0] if span <= MAX_UNROLL else np.inf
    # A gather is fast if it moves whole rows, which it cannot on the last axis
    if (axis == -1 and period <= MAX_PERIOD) or (
        band.rows > LONG_TABLE and period <= MAX_UNROLL
    ):
        return _by_slices
    return _by_gathers


def _resample(
    xp: JAXNamespace,
    samplings: Sequence[Sampling],
    axes: Sequence[int],
    dtype: str,
    x: Array,
) -> Array:
    if 0 in x.shape:
        return x.astype(dtype).reshape(output_shape(samplings, axes, x))
    wide = jnp.promote_types(dtype, xp.precision).name
    clamped = needs_clamp(samplings[0], wide, dtype)
    steps = passes(samplings, axes)
    taps = prod(most_taps(matrix_band(sampling)) for sampling in samplings)
    rows = matrix_band(samplings[0])
    # Redoing one axis for each tap of the other is faster than storing it. But the last
    # axis is the slow one, so it goes first if it would be redone for many rows.
    fused = taps <= MAX_UNROLL
    if fused and axes[1] == -1 and rows.rows > MAX_GROWTH * rows.columns:
        steps, fused = sorted(steps, key=lambda step: -step[1]), False

    def along_axis(sampling: Sampling, axis: int, x: Array) -> Array:
        algorithm = partial(
            _algorithm(sampling, axis), xp, sampling, axis, wide, clamped
        )
        return xp.on_lines(algorithm, x) if axis == -1 else algorithm(x)

    first, second = (partial(along_axis, sampling, axis) for sampling, axis in steps)
    if not fused:
        x = xp.row_major(first, axes, x)
    return xp.row_major(
        lambda x: second(first(x) if fused else x).astype(dtype), axes, x
    )


def _only_pixels(band: Band) -> Array:
    """The pixel of each output, which is ``(i * row_step + high) // column_step``."""
    if band.rows <= LONG_TABLE:
        return footprint(band, np.arange(band.rows))[0]
    # Write i as coarse + fine, and divide each part here, in two short tables. The two
    # remainders carry if one reaches what the other lacks. Their ranks tell that too, and
    # unlike the remainders they fit in the int32 that JAX always has.
    step, side = band.column_step, isqrt(band.rows) + 1
    fine, remainder = mul_divmod(np.arange(side), band.row_step, step)
    coarse, offset = mul_divmod(np.arange(0, band.rows, side), band.row_step, step)
    carry, offset = np.divmod(offset + band.high, step)
    rank, needed = (
        np.searchsorted(np.sort(remainder), r) for r in (remainder, step - offset)
    )
    coarse, fine, rank, needed = lax.optimization_barrier(
        [jnp.asarray(table, "int32") for table in (coarse + carry, fine, rank, needed)]
    )
    return (coarse[:, None] + fine + (rank >= needed[:, None])).ravel()[: band.rows]


def _select(
    xp: JAXNamespace,
    samplings: Sequence[Sampling],
    axes: Sequence[int],
    dtype: str,
    x: Array,
) -> Array:
    if 0 in x.shape:
        return x.reshape(output_shape(samplings, axes, x))
    for sampling, axis in passes(samplings, axes):
        repeats, advance = _period(sampling.band)
        if advance == 1:
            blocks = jnp.expand_dims(x, axis)
            shape = list(blocks.shape)
            shape[axis] = repeats
            lengths = (sampling.band.rows,)
            x = reshape_axis(jnp.broadcast_to(blocks, shape), axis - 1, axis, lengths)
        else:
            x = xp.take(x, _only_pixels(sampling.band), axis)
    return x


def _kernel(
    samplings: tuple, axes: tuple[int, int], dtype: str, copies: bool
) -> Kernel:
    rows, cols = (matrix_band(sampling).rows for sampling in samplings)
    settings = (samplings, axes, dtype)
    if samplings[0].transposed:
        return Kernel(_resample, settings, axes, (rows, cols), dtype)
    widest = jax.dtypes.canonicalize_dtype("float64").name
    function = _select if copies else _resample
    return Kernel(function, settings, axes, (rows, cols), dtype, widest)


def resample(
    samplings: tuple, axes: tuple[int, int], dtype: str, x: Array, copies: bool = False
) -> Array:
    """Apply the samplings, giving ``dtype``. ``copies`` tells that they are nearest."""
    backward = tuple(map(transpose, samplings))
    return run(
        _kernel(samplings, axes, dtype, copies),
        _kernel(backward, axes, x.dtype.name, copies),
        x,
    )
