"""The geometry of resizing: scales as exact fractions, lengths, and where it samples."""

from fractions import Fraction
from math import floor

import numpy as np

from pytensor.tensor.spatial.size import checked_area, checked_length
from pytensor.tensor.spatial.taps import Band, Sampling, mul_divmod


NEAREST = 0
NEAREST_EXACT = 1
LINEAR = 2
ANTIALIASED = 3

# In place of a scale's numerator and denominator: the ratio of the two lengths
BY_SIZE = (0, 0)


def simplest_fraction(value: float | np.floating) -> Fraction:
    """The fraction of least denominator that rounds to ``value`` at its precision."""

    def between(low: Fraction, high: Fraction) -> Fraction:
        # Expand both ends as continued fractions until an integer lies between them.
        # Neither end becomes whole before that, since `value` is simpler than both.
        whole = floor(low)
        if whole + 1 < high:
            return Fraction(whole + 1)
        return whole + 1 / between(1 / (high - whole), 1 / (low - whole))

    exact = Fraction(*value.as_integer_ratio())
    if exact.denominator == 1:
        return exact
    below, above = (
        Fraction(*np.nextafter(value, type(value)(end)).as_integer_ratio())
        for end in (0, np.inf)
    )
    return between((below + exact) / 2, (exact + above) / 2)


def scaled_length(subject: str, scale: tuple, input_length: int) -> int:
    checked_length("The input", input_length)
    return checked_length(subject, mul_divmod(input_length, scale[0], scale[1])[0])


def scaled_size(subject: str, scales: tuple, size: tuple) -> tuple[int, int]:
    height = scaled_length(subject, scales[0], size[0])
    return checked_area(subject, height, scaled_length(subject, scales[1], size[1]))


def requested_size(subject: str, lengths: tuple) -> tuple[int, int]:
    input_height, input_width, height, width = lengths
    checked_length("The input", input_height)
    checked_length("The input", input_width)
    height, width = checked_length(subject, height), checked_length(subject, width)
    return checked_area(subject, height, width)


def _sampling(
    method: int, scale: tuple, input_length: int, output_length: int
) -> Sampling:
    # At the scale p / q, let an input pixel be 2 * p wide and an output pixel 2 * q.
    # The band then compares their left edges, and their centres are p and q further on.
    p, q = (output_length, input_length) if scale == BY_SIZE else scale
    if method == NEAREST:
        low, high = 1 - 2 * p, 0  # The input that holds the output's left edge
    elif method == NEAREST_EXACT:
        low, high = q + 1 - 2 * p, q  # The input that holds the output's centre
    else:
        radius = 2 * (max(p, q) if method == ANTIALIASED else p)
        low, high = q - p - radius + 1, q - p + radius - 1
    band = Band(output_length, input_length, 2 * q, 2 * p, low, high)
    return Sampling(band, method >= LINEAR, 0, 0, False)


def resize_samplings(
    method: int, scales: tuple, size: tuple, output_size: tuple
) -> tuple[Sampling, Sampling]:
    return (
        _sampling(method, scales[0], size[0], output_size[0]),
        _sampling(method, scales[1], size[1], output_size[1]),
    )
