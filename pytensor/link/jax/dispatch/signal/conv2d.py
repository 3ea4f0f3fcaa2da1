"""`Convolve2d`, as a window of the full convolution. Its two transposes are such windows too."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from pytensor.configdefaults import config
from pytensor.graph.basic import Apply
from pytensor.link.jax.dispatch import conv
from pytensor.link.jax.dispatch.basic import jax_funcify
from pytensor.link.jax.dispatch.lengths import is_known
from pytensor.link.jax.dispatch.spatial import conv_elementwise
from pytensor.link.jax.dispatch.spatial.conv_tuned import Convolution
from pytensor.link.jax.dispatch.spatial.fusion import Fusion
from pytensor.link.jax.dispatch.spatial.primitive import run, run_multilinear
from pytensor.tensor.signal.conv import Convolve2d
from pytensor.tensor.signal.conv2d_methods import by_fft, fft_pays, window
from pytensor.tensor.spatial.conv_geometry import KERNEL, OUTPUT, ConvAxis, Layer


def _layer(image: tuple, kernel: tuple, start: tuple, size: tuple) -> Layer:
    """The one that gives a window of a convolution, from the image and the flipped kernel."""
    rows, cols = (
        ConvAxis(
            n, m, k, stride=1, dilation=1, before=k - 1 - first, after=first + m - n
        )
        for n, k, first, m in zip(image, kernel, start, size, strict=True)
    )
    return Layer(rows, cols, groups=1, channels=1, outputs=1, channels_last=False)


class Window(NamedTuple):
    """The `Kernel` for ``size`` outputs from ``start`` on. Batch axes of length 1 broadcast."""

    start: tuple
    size: tuple
    method: str
    tuned: bool

    @property
    def linear(self) -> slice:
        return slice(None)

    def _directly(self, fusion: Fusion, image: Array, weights: Array) -> Array:
        layer = _layer(image.shape[-2:], weights.shape[-2:], self.start, self.size)
        result, convolve = OUTPUT, partial(conv.convolve, OUTPUT, layer)
        if image.dtype.kind in "iu":  # On a GPU, XLA convolves no integer but int8
            convolve = partial(conv_elementwise.convolve, fusion, layer)
        elif self.tuned:
            # With more taps than outputs, those are better taken as the gradient of a kernel
            if prod(self.size) < prod(weights.shape[-2:]):
                rows, cols = (
                    along._replace(output_length=along.taps, taps=along.output_length)
                    for along in (layer.rows, layer.cols)
                )
                result, layer = KERNEL, layer._replace(rows=rows, cols=cols)
            convolve = partial(Convolution(result, layer).compute, fusion)

        @partial(jnp.vectorize, signature="(a,b),(c,d)->(e,f)")
        def planes(image: Array, weights: Array) -> Array:
            return convolve(image[None, None], jnp.flip(weights)[None, None])[0, 0]

        return jnp.asarray(planes(image, weights))

    def compute(self, fusion: Fusion, *arrays: Array) -> Array:
        a, b = arrays
        shapes, is_float = (a.shape[-2:], b.shape[-2:]), a.dtype.kind in "fc"
        larger, smaller = (b, a) if prod(shapes[0]) < prod(shapes[1]) else (a, b)
        directly = partial(self._directly, fusion, larger, smaller)
        # SciPy pads the first input, unless the window needs no padding
        lengths = zip(larger.shape[-2:], smaller.shape[-2:], self.size, strict=True)
        is_valid = all(m <= n - k + 1 for n, k, m in lengths)
        as_defined = partial(
            self._directly, fusion, *((larger, smaller) if is_valid else (a, b))
        )

        pays = self.method == "auto" and fft_pays(*shapes, self.size)
        if is_float and (self.method == "fft" or pays):
            out: Array = by_fft(jnp.fft, a, b, self.start, self.size)
            is_final = self.method == "fft"
        else:
            out = directly()
            is_final = larger is a or is_valid or not is_float
        if is_final:
            return out
        # Any `jax.vmap` is within this, so only one branch runs
        return jnp.asarray(lax.cond(jnp.isfinite(out).all(), lambda: out, as_defined))

    def result_type(self, *types: Any) -> Any:
        return jax.make_jaxpr(partial(self.compute, Fusion()))(*types).out_avals[0]

    def pull_back(self, position: int, cotangent: Array, *arrays: Any) -> Array:
        shape, other = arrays[position].aval.shape, arrays[1 - position]
        start = tuple(k - 1 - first for k, first in zip(other.shape[-2:], self.start))
        kernel = self._replace(start=start, size=shape[-2:])
        gradients = run(kernel, cotangent, jnp.flip(other, (-2, -1)))
        broadcast = [axis for axis, n in enumerate(shape[:-2]) if n == 1]
        return gradients.sum(broadcast, keepdims=True)

    def map(self, axis: Any, arrays: tuple, dims: tuple) -> Array:
        batched = (
            x[None] if dim is None else jnp.moveaxis(x, dim, 0)
            for x, dim in zip(arrays, dims, strict=True)
        )
        return run(self, *batched)


@jax_funcify.register(Convolve2d)
def jax_funcify_Convolve2d(op: Convolve2d, node: Apply, **kwargs: object) -> Callable:
    dtype, tuned = node.outputs[0].type.numpy_dtype, config.spatial__tuned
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
        # The choice of a kernel takes numbers, and not the lengths of `jax.export`
        has_numbers = is_known((in1.shape, in2.shape))
        method = "direct" if op.method == "auto" and not has_numbers else op.method
        kernel = Window(start, size, method, tuned and has_numbers)
        return run_multilinear(kernel, in1.astype(wide), in2.astype(wide)).astype(
            declared
        )

    return convolve2d
