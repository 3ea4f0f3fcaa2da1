"""In which order a CPU resamples the two axes, and in how many passes."""

from functools import partial
from math import prod

from jax import Array

from pytensor.link.jax.dispatch import resize as plain
from pytensor.link.jax.dispatch.spatial.platform import Platform
from pytensor.link.jax.dispatch.spatial.resample import (
    ALGORITHMS,
    MAX_UNROLL,
    choose_algorithm,
)
from pytensor.tensor.spatial.windows import Windows, most_taps, passes


# Up to this scale of the height, both axes of an NCHW image are resampled in one pass
MAX_GROWTH = 4
# The most elements in an array that counts as small
SMALL = 2**12


def resample(platform: Platform, windows: tuple, dtype: str, x: Array) -> Array:
    rows, cols = windows
    wide, clipped = plain.summing_dtype(rows, dtype), plain.needs_clipping(rows, dtype)

    # Redoing one axis for each tap of the other is faster than storing it. But the last
    # axis is the slow one, so it goes first if it would be redone often, or with clipping.
    first, second = passes(windows)
    fused = prod(map(most_taps, windows)) <= MAX_UNROLL
    growth = rows.output_length / rows.input_length
    if fused and cols.axis == -1 and growth > (1 if clipped else MAX_GROWTH):
        first, second, fused = cols, rows, False

    def along_axis(windows: Windows, x: Array) -> Array:
        algorithm = ALGORITHMS[choose_algorithm(windows)]
        run = partial(algorithm, platform, windows, wide, clipped)
        return platform.on_lines(run, x) if windows.axis == -1 else run(x)

    def both_passes(x: Array) -> Array:
        return second_pass(along_axis(first, x))

    def second_pass(lines: Array) -> Array:
        return along_axis(second, lines).astype(dtype)

    if fused:
        return platform.row_major(both_passes, cols.axis, x)
    lines = platform.row_major(partial(along_axis, first), cols.axis, x)
    # A pass of its own would cost a small image more than fusing into its users can
    if isinstance(lines.size, int) and lines.size <= SMALL:
        return second_pass(lines)
    return platform.row_major(second_pass, cols.axis, lines)
