"""`Convolve2d`: plainly by `lax`, or tuned by the kernels of `conv_2d` or an FFT."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from pytensor.graph.basic import Apply
from pytensor.link.jax.dispatch import conv
from pytensor.link.jax.dispatch.basic import jax_funcify
from pytensor.link.jax.dispatch.lengths import is_known
from pytensor.link.jax.dispatch.resize import widest_float
from pytensor.link.jax.dispatch.spatial import (
    as_declared,
    conv_elementwise,
    tuned_kernel,
)
from pytensor.link.jax.dispatch.spatial.conv_tuned import Convolution
from pytensor.link.jax.dispatch.spatial.platform import Platform
from pytensor.link.jax.dispatch.spatial.primitive import run_multilinear, traced_type
from pytensor.link.jax.dispatch.spatial.switch import register_tuning
from pytensor.tensor.signal.conv import Convolve2d, HasPixels, Surround
from pytensor.tensor.signal.conv2d_methods import (
    by_checked_fft,
    by_fft,
    fft_pays,
    window,
)
from pytensor.tensor.spatial.conv_geometry import (
    KERNEL,
    OUTPUT,
    ConvAxis,
    Layer,
    is_padded,
)


# Under many small kernels, one image is a matrix product. That takes more than
# `FEW_KERNELS` of them, each of fewer than `LARGE_KERNEL_AREA` taps.
FEW_KERNELS = 8
LARGE_KERNEL_AREA = 32 * 32


def _area(x: Array) -> int:
    return prod(x.shape[-2:])


def _directly(convolve: Callable, full: bool, image: Array, weights: Array) -> Array:
    """The sum as SciPy defines it, by ``convolve(layer, image, flipped weights)``."""
    rows, cols = (
        ConvAxis(n, n + k - 1, k, 1, 1, before=k - 1, after=k - 1)
        if full
        else ConvAxis(n, n - k + 1, k, 1, 1, before=0, after=0)
        for n, k in zip(image.shape[-2:], weights.shape[-2:], strict=True)
    )
    layer = Layer(rows, cols, groups=1, channels=1, outputs=1, channels_last=False)

    @partial(jnp.vectorize, signature="(a,b),(c,d)->(e,f)")
    def planes(image: Array, weights: Array) -> Array:
        return convolve(layer, image[None, None], jnp.flip(weights)[None, None])[0, 0]  # type: ignore[no-any-return, unused-ignore]

    return jnp.asarray(planes(image, weights))


def _plain(convolve: Callable, full: bool, a: Array, b: Array) -> Array:
    if full:  # Or XLA could let a small image and its kernel change places
        widths = [(0, 0)] * (a.ndim - 2) + [(k - 1, k - 1) for k in b.shape[-2:]]
        a = lax.optimization_barrier(jnp.pad(a, widths))
    return _directly(partial(convolve, OUTPUT), False, a, b)


def _tuned_layer(layer: Layer, *operands: Array) -> Array:
    """With more taps than outputs, those are better taken as the gradient of a kernel."""
    axes = layer.rows, layer.cols
    if prod(a.taps for a in axes) <= prod(a.output_length for a in axes):
        kernel = Convolution(OUTPUT, layer, meets_padding=is_padded(layer))
        return run_multilinear(kernel, *operands)
    rows, cols = (a._replace(output_length=a.taps, taps=a.output_length) for a in axes)
    exchanged = layer._replace(rows=rows, cols=cols)
    return run_multilinear(Convolution(KERNEL, exchanged), *operands)


_tuned = partial(_directly, _tuned_layer)


def _extremes(x: Array) -> Any:
    """The least and the greatest of each plane.

    XLA (0.10 to 0.12) would share `min` and `max` among threads, which costs a small image's
    FFT a fifth more time.
    """

    def merge(first: tuple, second: tuple) -> tuple:
        return jnp.minimum(first[0], second[0]), jnp.maximum(first[1], second[1])

    return lax.reduce((x, x), (jnp.inf, -jnp.inf), merge, (x.ndim - 2, x.ndim - 1))


class Shortcut(NamedTuple):
    """The `Kernel` that takes an FFT, or lets a small ``a`` and a large ``b`` change places.

    It keeps an FFT only if that stands clear of its noise, and the exchange only if the result
    is finite. In the primitive, `jax.grad` and `jax.vmap` never see that test. Batch axes of
    length 1 broadcast.
    """

    full: bool
    fft: bool

    @property
    def linear(self) -> slice:
        return slice(None)

    def apply(self, a: Array, b: Array) -> Array:
        if not self.full and _area(a) < _area(b):
            a, b = b, a
        if self.fft or _area(a) < _area(b):
            return run_multilinear(self, a, b)
        return _tuned(self.full, a, b)

    def compute(self, platform: Platform, *arrays: Array) -> Array:
        a, b = arrays
        if self.fft:
            out, are_clear = by_checked_fft(a, b, self.full, jnp, jnp.fft, _extremes)
            is_right = are_clear.all()
            otherwise = partial(self._replace(fft=False).apply, a, b)
        else:
            out = _tuned(self.full, b, a)
            is_right = jnp.isfinite(out).all()
            # XLA's own sum compiles sooner, but on a GPU that may be an FFT
            plain = partial(_plain, conv.confined if a.ndim > 2 else conv.convolve)
            direct = _tuned if platform is Platform.GPU else plain
            otherwise = partial(direct, self.full, a, b)
        return jnp.asarray(lax.cond(is_right, lambda: out.astype(a.dtype), otherwise))

    def result_type(self, *types: Any) -> Any:
        return traced_type(self, *types)

    def pull_back(self, position: int, cotangent: Array, *arrays: Any) -> Array:
        shape, other = arrays[position].aval.shape, arrays[1 - position]
        # Only the image of a "valid" convolution is larger than the cotangent
        is_full = not self.full and position == 0
        gradients = self._replace(full=is_full).apply(
            cotangent, jnp.flip(other, (-2, -1))
        )
        broadcast = [axis for axis, n in enumerate(shape[:-2]) if n == 1]
        return gradients.sum(broadcast, keepdims=True)

    def map(self, axis: Any, arrays: tuple, dims: tuple) -> Array:
        a, b = (
            x[None] if dim is None else jnp.moveaxis(x, dim, 0)
            for x, dim in zip(arrays, dims, strict=True)
        )
        # One image under many small kernels is a matrix product, which beats their FFTs
        a_dim, b_dim = dims
        image_dim = b_dim if _area(a) < _area(b) else a_dim
        # A length that `jax.export` leaves symbolic counts as many
        are_many = not is_known(axis.size) or axis.size > FEW_KERNELS
        are_small = min(_area(a), _area(b)) < LARGE_KERNEL_AREA
        is_product = image_dim is None and are_many and are_small
        return self._replace(fft=self.fft and not is_product).apply(a, b)


@register_tuning(Convolve2d)
def _tuned_kernel(op: Convolve2d, node: Apply) -> Callable:
    def convolve(full: bool, size: tuple, a: Array, b: Array) -> Array:
        may_fft = op.method == "auto" and widest_float() == "float64"
        return Shortcut(full, may_fft and fft_pays(a.shape, b.shape, size)).apply(a, b)

    return convolve


@jax_funcify.register(Convolve2d)
def jax_funcify_Convolve2d(op: Convolve2d, node: Apply, **kwargs: object) -> Callable:
    dtype, tuned = node.out.type.numpy_dtype, tuned_kernel(op, node)  # type: ignore[arg-type, unused-ignore]
    # Booleans cannot be added, and an FFT takes no float16
    work = {"bool": "int32", "float16": "float32"}.get(dtype.name, dtype)

    def convolve2d(in1: Array, in2: Array, full_mode: Array) -> Array:
        if not is_known(full_mode):
            raise NotImplementedError(
                "JAX needs the full_mode of Convolve2d to be computed from shapes and "
                "constants, and to be the same for a whole batch"
            )
        full = bool(full_mode)
        _, size = window(in1.shape, in2.shape, full)
        declared, wide = map(jax.dtypes.canonicalize_dtype, (dtype, work))
        if not (in1.size and in2.size):
            return jnp.zeros(size, declared)
        a, b = in1.astype(wide), in2.astype(wide)
        is_integer = wide.kind in "iu"
        if (is_integer or not full) and a.size < b.size:
            a, b = b, a

        if is_integer:  # On a GPU, XLA convolves no integer but int8
            shifts = partial(conv_elementwise.convolve, Platform.UNKNOWN)
            out = _directly(shifts, full, a, b)
        elif op.method == "fft":
            out = by_fft(jnp.fft, a, b, full)
        # The choice of a kernel takes numbers, and not the lengths of `jax.export`
        elif tuned and is_known((a.shape, b.shape)):
            out = tuned(full, size, a, b)
        else:
            out = _plain(conv.confined, full, a, b)
        return out.astype(declared)

    return convolve2d


@jax_funcify.register(Surround)
def jax_funcify_Surround(op: Surround, node: Apply, **kwargs: object) -> Callable:
    def surround(x: Array, widths: Any, fill: Array) -> Array:
        return jnp.pad(as_declared(x, node.out), widths, constant_values=fill)

    return surround


@jax_funcify.register(HasPixels)
def jax_funcify_HasPixels(op: HasPixels, **kwargs: object) -> Callable:
    """The check is made by this node's static copy, from which the padding gets its widths."""
    return lambda widths, condition: widths
