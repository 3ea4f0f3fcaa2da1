"""How the back ends compute `Convolve2d`, whose values are `scipy.signal.convolve2d`'s.

That multiplies the first input, amid zeros, by each weight of the second. Two ways are faster,
and neither always agrees with it. Letting the inputs change places needs finite values. An FFT
needs outputs that stand clear of its noise. Otherwise the sum is taken as SciPy defines it.
"""

from collections.abc import Callable
from functools import partial
from math import log2
from types import ModuleType
from typing import Any

import numpy as np

from pytensor.tensor.spatial.size import SizeError
from pytensor.utils import lazy_scipy_module


scipy_fft, scipy_signal = lazy_scipy_module("fft"), lazy_scipy_module("signal")

# An array of NumPy or of JAX
Array = Any

# What an FFT costs, in compiled direct products: for the call, and for each `n * log2(n)` pixels.
# Alone, JAX would take it for somewhat smaller kernels than this, and Numba for larger ones.
FFT_CALL, FFT_FACTOR = 2**18, 6
# Up to this product of the inputs' norms, an FFT in float64 errs by far less than a half
EXACT_BY_FFT = 2**40
# An FFT's noise, over its largest output. In 1,500 random dark scenes it reached 6 roundings.
NOISE = 10 * np.finfo("float64").eps
# An output stands clear of the noise if it is so many times larger
CLEARANCE = 1e6
# The axes that are convolved
PLANE = (-2, -1)


def window(first: tuple, second: tuple, full: bool) -> tuple[tuple, tuple]:
    """Where the result starts within the full convolution of two shapes, and its size."""
    (h1, w1), (h2, w2) = first, second
    if full:
        return (0, 0), (max(h1 + h2 - 1, 0), max(w1 + w2 - 1, 0))
    if h1 >= h2 and w1 >= w2:
        return (h2 - 1, w2 - 1), (h1 - h2 + 1, w1 - w2 + 1)
    if h1 <= h2 and w1 <= w2:
        return (h1 - 1, w1 - 1), (h2 - h1 + 1, w2 - w1 + 1)
    raise SizeError(
        "In 'valid' mode one input must be at least as large as the other on both axes, "
        "got shapes {} and {}",
        first,
        second,
    )


def fft_pays(first: tuple, second: tuple, size: tuple) -> bool:
    """Whether an FFT beats a compiled direct sum, given the shapes of the inputs and the result."""
    products = pixels = 1.0
    for n, k, m in zip(first, second, size):
        # Two of the three lengths count the products, and the longest is the FFT's
        longest = max(n, k, m, 1)
        products, pixels = products * n * k * m / longest, pixels * longest
    return products > FFT_CALL + FFT_FACTOR * pixels * log2(pixels)


def _circular(fft: ModuleType, a: Array, b: Array, full: bool) -> tuple[Array, tuple]:
    """A circular convolution of the planes, and the index of the result within it."""
    start, size = window(a.shape[-2:], b.shape[-2:], full)
    # What wraps around may land anywhere before the window
    lengths = [
        scipy_fft.next_fast_len(max(first + m, n + k - 1 - first, n, k), real=True)
        for n, k, first, m in zip(a.shape[-2:], b.shape[-2:], start, size, strict=True)
    ]
    # An axis of one pixel is its own transform
    axes = [axis for axis in PLANE if lengths[axis] > 1] or [-1]
    over = {"s": [lengths[axis] for axis in axes], "axes": axes}
    is_complex = a.dtype.kind == "c"
    forward, back = (fft.fftn, fft.ifftn) if is_complex else (fft.rfftn, fft.irfftn)
    (top, left), (height, width) = start, size
    index = ..., slice(top, top + height), slice(left, left + width)
    return back(forward(a, **over) * forward(b, **over), **over), index


def by_fft(fft: ModuleType, a: Array, b: Array, full: bool) -> Array:
    """The convolution of the last two axes, by the module ``fft``."""
    circular, index = _circular(fft, a, b, full)
    return circular[index]


def _all_are_clear(out: Array, floor: Array) -> Array:
    return (out > floor[..., None, None]).all(PLANE)


def _signed_are_clear(out: Array, floor: Array, edge: list[int]) -> Array:
    """Whether no two neighbours are dark, in a result with negative values such as a gradient.

    Two kinds of output are small in the brightest scene. Those in the ``edge`` hold only the
    tails of a kernel. And the terms of one may happen to cancel, but not its neighbour's too.
    """
    (top, left), (height, width) = edge, out.shape[-2:]
    middle = out[..., top : height - top, left : width - left]
    is_clear = abs(middle) > floor[..., None, None]
    if 1 in is_clear.shape[-2:]:  # A single row or column is judged strictly
        return is_clear.all(PLANE)
    # Two dark neighbours lie on both diagonals of a 2x2 square. Testing the rows and the
    # columns apart would cost XLA (0.12) a fifth more time on a small image.
    falling = is_clear[..., :-1, :-1] & is_clear[..., 1:, 1:]
    rising = is_clear[..., 1:, :-1] & is_clear[..., :-1, 1:]
    return (falling | rising).all(PLANE)


def by_checked_fft(
    a: Array,
    b: Array,
    full: bool,
    xp: ModuleType = np,
    fft: ModuleType = scipy_fft,
    extremes: Callable = lambda plane: (plane.min(), plane.max()),
) -> tuple[Array, Array]:
    """The convolution in float64, and for each plane whether that stands clear of the noise.

    Every output must, unless some value is clearly negative, which takes a negative input.
    What is not finite never does. NumPy passes one plane, and JAX a batch with its own
    ``xp``, ``fft`` and ``extremes``.
    """
    wide = np.promote_types(a.dtype, "float64")
    circular, index = _circular(fft, xp.asarray(a, wide), xp.asarray(b, wide), full)
    values = abs(circular) if wide.kind == "c" else circular
    # The noise of a bright pixel is everywhere, even if that lies outside the result
    least, most = extremes(values)
    floor = CLEARANCE * NOISE * xp.maximum(most, -least)
    is_signed = least < -floor
    # What a full result has around the part that "same" would keep
    edge = [(min(a.shape[i], b.shape[i]) - 1) // 2 if full else 0 for i in PLANE]

    all_clear = partial(_all_are_clear, values[index], floor)
    signed_clear = partial(_signed_are_clear, values[index], floor, edge)
    if xp is np:  # One plane needs only one of the tests
        return circular[index], signed_clear() if is_signed else all_clear()
    return circular[index], xp.where(is_signed, signed_clear(), all_clear())


def _of_integers(a: np.ndarray, b: np.ndarray, mode: str, method: str) -> np.ndarray:
    """Exactly, in int64. That wraps around as any narrower dtype would."""
    a, b = a.astype("int64"), b.astype("int64")
    if np.linalg.norm(a) * np.linalg.norm(b) >= EXACT_BY_FFT:
        method = "direct"
    return np.asarray(scipy_signal.convolve(a, b, mode, method))


def by_scipy(
    a: np.ndarray, b: np.ndarray, full: bool, method: str, dtype: np.dtype
) -> np.ndarray:
    """What `perform` gives."""
    (_, size), mode = window(a.shape, b.shape, full), "full" if full else "valid"
    if not (a.size and b.size):
        return np.zeros(size, dtype)
    if dtype.kind in "biu":
        return _of_integers(a, b, mode, method).astype(dtype)

    wide = np.promote_types(dtype, "float32")  # SciPy lacks float16
    a, b = a.astype(wide, copy=False), b.astype(wide, copy=False)
    if method == "fft":
        return np.asarray(scipy_signal.convolve(a, b, mode, method), dtype)
    if np.isfinite(a).all() and np.isfinite(b).all():
        if method == "auto" and scipy_signal.choose_conv_method(a, b, mode) == "fft":
            with np.errstate(all="ignore"):
                out, is_clear = by_checked_fft(a, b, full)
            if is_clear:
                return np.ascontiguousarray(out, dtype)
        # Finite inputs may change places, and this order is faster
        if a.size < b.size:
            a, b = b, a
    return np.asarray(scipy_signal.convolve2d(a, b, mode), dtype)
