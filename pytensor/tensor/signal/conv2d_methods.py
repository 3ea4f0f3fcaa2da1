"""How the back ends compute `Convolve2d`, whose values are `scipy.signal.convolve2d`'s.

That multiplies the first input, amid zeros, by each weight of the second. The faster ways
are an FFT, and letting the inputs change places. They agree with it only on finite values,
so where one is not finite the sum is taken as SciPy defines it.
"""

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


def by_fft(fft: ModuleType, a: Array, b: Array, full: bool) -> Array:
    """The convolution of the last two axes, by the module ``fft``."""
    start, size = window(a.shape[-2:], b.shape[-2:], full)
    # What wraps around may land anywhere before the window
    lengths = [
        scipy_fft.next_fast_len(max(first + m, n + k - 1 - first, n, k), real=True)
        for n, k, first, m in zip(a.shape[-2:], b.shape[-2:], start, size, strict=True)
    ]
    # An axis of one pixel is its own transform
    axes = [axis for axis in (-2, -1) if lengths[axis] > 1] or [-1]
    over = {"s": [lengths[axis] for axis in axes], "axes": axes}
    is_complex = a.dtype.kind == "c"
    forward, back = (fft.fftn, fft.ifftn) if is_complex else (fft.rfftn, fft.irfftn)
    wrapped = back(forward(a, **over) * forward(b, **over), **over)
    (top, left), (height, width) = start, size
    return wrapped[..., top : top + height, left : left + width]


def by_careful_fft(
    xp: ModuleType, fft: ModuleType, a: Array, b: Array, full: bool
) -> Array:
    """As "auto" takes it: in float64, and not negative unless an input is."""
    wide = np.promote_types(a.dtype, "float64")
    out = by_fft(fft, xp.asarray(a, wide), xp.asarray(b, wide), full)
    if wide.kind == "c":
        return out
    if xp is np:  # Of matrices, for which each call counts
        return out if a.min() < 0 or b.min() < 0 else np.maximum(out, 0)
    least = xp.minimum(*(x.min((-2, -1), keepdims=True) for x in (a, b)))
    return xp.where(least < 0, out, xp.maximum(out, 0))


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
                out = by_careful_fft(np, scipy_fft, a, b, full)
            if np.isfinite(out).all():  # A transform can overflow
                return np.ascontiguousarray(out, dtype)
        if a.size < b.size:
            a, b = b, a
    return np.asarray(scipy_signal.convolve2d(a, b, mode), dtype)
