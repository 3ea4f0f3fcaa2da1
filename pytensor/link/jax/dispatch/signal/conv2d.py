from collections.abc import Callable
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pytensor.graph.basic import Apply
from pytensor.link.jax.dispatch.basic import jax_funcify
from pytensor.link.jax.dispatch.lengths import is_known
from pytensor.tensor.signal.conv import Convolve2d


Mode = Literal["full", "valid"]


def _by_taps(image: Array, kernel: Array) -> Array:
    """The valid correlation, as a sum of shifts. On a GPU, XLA convolves no integer but int8."""
    shape = [n - k + 1 for n, k in zip(image.shape, kernel.shape, strict=True)]

    def term(tap: Array | int) -> Array:
        row, col = divmod(tap, kernel.shape[1])
        return lax.dynamic_slice(image, (row, col), shape) * kernel[row, col]

    return lax.fori_loop(1, kernel.size, lambda t, total: total + term(t), term(0))  # type: ignore[no-any-return, unused-ignore]


def _direct(in1: Array, in2: Array, mode: Mode) -> Array:
    """Unlike `jax.scipy.signal.convolve`, this does not turn integers into floats."""
    if all(n <= k for n, k in zip(in1.shape, in2.shape, strict=True)):
        in1, in2 = in2, in1
    if mode == "valid" and any(
        n < k for n, k in zip(in1.shape, in2.shape, strict=True)
    ):
        raise ValueError(
            "In 'valid' mode one input must be at least as large as the other on both "
            f"axes, got shapes {in1.shape} and {in2.shape}"
        )
    padding = [(k - 1, k - 1) if mode == "full" else (0, 0) for k in in2.shape]
    if in1.dtype.kind in "iu":
        return _by_taps(jnp.pad(in1, padding), jnp.flip(in2))
    # Unless told otherwise, GPUs and TPUs multiply float32 in 11 or 8 bits
    precision = None if jax.default_matmul_precision.value else "highest"
    image, kernel = in1[None, None], jnp.flip(in2)[None, None]
    out = lax.conv_general_dilated(image, kernel, (1, 1), padding, precision=precision)
    return out[0, 0]


def _method(method: str, in1: Array, in2: Array, mode: Mode) -> str:
    """Resolve "auto" as `perform` does, which for floats takes only the shapes."""
    if method != "auto" or not is_known((in1.shape, in2.shape)):
        return method
    from scipy.signal import choose_conv_method  # Slow to import

    blanks = (np.broadcast_to(0.0, x.shape) for x in (in1, in2))
    return str(choose_conv_method(*blanks, mode))


@jax_funcify.register(Convolve2d)
def jax_funcify_Convolve2d(op: Convolve2d, node: Apply, **kwargs: object) -> Callable:
    dtype = jax.dtypes.canonicalize_dtype(node.outputs[0].type.dtype)

    def convolve(mode: Mode, in1: Array, in2: Array, _: Array) -> Array:
        from jax.scipy.signal import fftconvolve  # Slow to import

        # An FFT would round integers. It takes no float16, and booleans cannot be added.
        if dtype.kind in "fc" and _method(op.method, in1, in2, mode) == "fft":
            work = np.promote_types(dtype, "float32")
            return fftconvolve(in1.astype(work), in2.astype(work), mode).astype(dtype)
        work = np.dtype("int32") if dtype.kind == "b" else dtype
        return _direct(in1.astype(work), in2.astype(work), mode).astype(dtype)

    def convolve2d(in1: Array, in2: Array, full_mode: Array) -> object:
        if not is_known(full_mode) or np.unique(full_mode).size != 1:
            raise NotImplementedError(
                "JAX needs the full_mode of Convolve2d to be computed from shapes and "
                "constants, and to be the same for a whole batch"
            )
        core = partial(convolve, "full" if np.asarray(full_mode).all() else "valid")
        return jnp.vectorize(core, signature=op.gufunc_signature)(in1, in2, full_mode)

    # Vectorized by `Blockwise`, it would get a traced full_mode
    convolve2d.takes_batches = True  # type: ignore[attr-defined, unused-ignore]
    return convolve2d
