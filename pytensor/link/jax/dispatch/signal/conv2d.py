"""`Convolve2d`, as a window of the full convolution. Its two transposes are such windows too."""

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
    conv_elementwise,
    conv_tuned,
    tuned_kernel,
)
from pytensor.link.jax.dispatch.spatial.fusion import Fusion
from pytensor.link.jax.dispatch.spatial.primitive import run_multilinear
from pytensor.link.jax.dispatch.spatial.switch import register_tuning
from pytensor.tensor.signal.conv import Convolve2d, Surround
from pytensor.tensor.signal.conv2d_methods import (
    by_careful_fft,
    by_fft,
    fft_pays,
    window,
)
from pytensor.tensor.spatial.conv_geometry import KERNEL, OUTPUT, ConvAxis, Layer


def _area(x: Array) -> int:
    return prod(x.shape[-2:])


def _directly(
    convolve: Callable, start: tuple, size: tuple, image: Array, weights: Array
) -> Array:
    """The sum as SciPy defines it, by ``convolve(layer, image, flipped weights)``."""
    rows, cols = (
        ConvAxis(
            n, m, k, stride=1, dilation=1, before=k - 1 - first, after=first + m - n
        )
        for n, k, first, m in zip(image.shape[-2:], weights.shape[-2:], start, size)
    )
    layer = Layer(rows, cols, groups=1, channels=1, outputs=1, channels_last=False)

    @partial(jnp.vectorize, signature="(a,b),(c,d)->(e,f)")
    def planes(image: Array, weights: Array) -> Array:
        return convolve(layer, image[None, None], jnp.flip(weights)[None, None])[0, 0]  # type: ignore[no-any-return, unused-ignore]

    return jnp.asarray(planes(image, weights))


def _plain(layer: Layer, x: Array, kernel: Array) -> Array:
    """The zeros are written out, or XLA could let a small image and its kernel change places."""
    rows, cols = (
        a._replace(input_length=a.before + a.input_length + a.after, before=0, after=0)
        for a in (layer.rows, layer.cols)
    )
    padded = lax.optimization_barrier(conv.pad(layer, x, conv.image_padding(layer)))
    return conv.convolve(OUTPUT, layer._replace(rows=rows, cols=cols), padded, kernel)


def _tuned(layer: Layer, x: Array, kernel: Array) -> Array:
    """With more taps than outputs, those are better taken as the gradient of a kernel."""
    if _area(kernel) <= layer.rows.output_length * layer.cols.output_length:
        return conv_tuned.convolve(OUTPUT, layer, x, kernel)
    rows, cols = (
        a._replace(output_length=a.taps, taps=a.output_length)
        for a in (layer.rows, layer.cols)
    )
    return conv_tuned.convolve(KERNEL, layer._replace(rows=rows, cols=cols), x, kernel)


class Window(NamedTuple):
    """The `Kernel` for ``size`` outputs from ``start`` on. Batch axes of length 1 broadcast.

    It takes an FFT, or lets a small ``a`` and a large ``b`` change places, and keeps the result
    if that is finite. In the primitive, `jax.grad` and `jax.vmap` never see that test.
    """

    start: tuple
    size: tuple
    fft: bool

    @property
    def linear(self) -> slice:
        return slice(None)

    def apply(self, a: Array, b: Array) -> Array:
        lengths = zip(a.shape[-2:], b.shape[-2:], self.size, strict=True)
        if all(m <= k - n + 1 for n, k, m in lengths):  # "valid" pads neither
            a, b = b, a
        if self.fft or _area(a) < _area(b):
            return run_multilinear(self, a, b)
        return _directly(_tuned, self.start, self.size, a, b)

    def compute(self, fusion: Fusion, *arrays: Array) -> Array:
        (a, b), where = arrays, (self.start, self.size)
        if self.fft:
            out = by_careful_fft(jnp, jnp.fft, a, b, *where).astype(a.dtype)
        else:
            out = _directly(_tuned, *where, b, a)
        convolve = _plain if _area(a) < _area(b) else _tuned
        as_defined = partial(_directly, convolve, *where, a, b)
        return jnp.asarray(lax.cond(jnp.isfinite(out).all(), lambda: out, as_defined))

    def result_type(self, *types: Any) -> Any:
        return jax.make_jaxpr(partial(self.compute, Fusion()))(*types).out_avals[0]

    def pull_back(self, position: int, cotangent: Array, *arrays: Any) -> Array:
        shape, other = arrays[position].aval.shape, arrays[1 - position]
        start = tuple(k - 1 - first for k, first in zip(other.shape[-2:], self.start))
        kernel = self._replace(start=start, size=shape[-2:])
        gradients = kernel.apply(cotangent, jnp.flip(other, (-2, -1)))
        broadcast = [axis for axis, n in enumerate(shape[:-2]) if n == 1]
        return gradients.sum(broadcast, keepdims=True)

    def map(self, axis: Any, arrays: tuple, dims: tuple) -> Array:
        a, b = (
            x[None] if dim is None else jnp.moveaxis(x, dim, 0)
            for x, dim in zip(arrays, dims, strict=True)
        )
        # One image under many kernels is a matrix product, which beats an FFT for each
        has_images = dims[_area(a) < _area(b)] is not None
        return self._replace(fft=self.fft and has_images).apply(a, b)


def _by_window(method: str, start: tuple, size: tuple, a: Array, b: Array) -> Array:
    may_fft = method == "auto" and widest_float() == "float64"
    return Window(start, size, may_fft and fft_pays(a.shape, b.shape, size)).apply(a, b)


@register_tuning(Convolve2d)
def _tuned_kernel(op: Convolve2d, node: Apply) -> Callable:
    return partial(_by_window, op.method)


@jax_funcify.register(Convolve2d)
def jax_funcify_Convolve2d(op: Convolve2d, node: Apply, **kwargs: object) -> Callable:
    dtype, tuned = node.outputs[0].type.numpy_dtype, tuned_kernel(op, node)
    # Booleans cannot be added, and an FFT takes no float16
    work = {"bool": "int32", "float16": "float32"}.get(dtype.name, dtype)

    def convolve2d(in1: Array, in2: Array, full_mode: Array) -> Array:
        if not is_known(full_mode):
            raise NotImplementedError(
                "JAX needs the full_mode of Convolve2d to be computed from shapes and "
                "constants, and to be the same for a whole batch"
            )
        start, size = window(in1.shape, in2.shape, bool(full_mode))
        declared, wide = map(jax.dtypes.canonicalize_dtype, (dtype, work))
        if not (in1.size and in2.size):
            return jnp.zeros(size, declared)
        a, b = in1.astype(wide), in2.astype(wide)
        is_integer = wide.kind in "iu"
        if (is_integer or not full_mode) and a.size < b.size:
            a, b = b, a

        if is_integer:  # On a GPU, XLA convolves no integer but int8
            shifts = partial(conv_elementwise.convolve, Fusion())
            out = _directly(shifts, start, size, a, b)
        elif op.method == "fft":
            out = by_fft(jnp.fft, a, b, start, size)
        # The choice of a kernel takes numbers, and not the lengths of `jax.export`
        elif tuned and is_known((a.shape, b.shape)):
            out = tuned(start, size, a, b)
        else:
            out = _directly(_plain, start, size, a, b)
        return out.astype(declared)

    return convolve2d


@jax_funcify.register(Surround)
def jax_funcify_Surround(op: Surround, **kwargs: object) -> Callable:
    return lambda x, widths, fill: jnp.pad(
        x.astype(jnp.result_type(fill)), widths, constant_values=fill
    )
