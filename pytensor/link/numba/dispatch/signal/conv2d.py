"""`Convolve2d` of floats: directly, or by SciPy's FFT where that is faster."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils

from pytensor.configdefaults import config
from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch.basic import (
    generate_fallback_impl,
    register_funcify_and_cache_key,
)
from pytensor.link.numba.dispatch.signal import conv2d_direct
from pytensor.link.numba.dispatch.spatial import jitable, njit
from pytensor.link.numba.dispatch.spatial.cache_key import cache_key
from pytensor.link.numba.dispatch.spatial.linking import linked
from pytensor.link.numba.dispatch.spatial.loops import at, inline, intrinsic
from pytensor.tensor.signal import conv2d_methods as methods
from pytensor.tensor.signal.conv import Convolve2d
from pytensor.tensor.signal.conv2d_methods import fft_pays, window


jitable(fft_pays)
jitable(window)


def _by_scipy(
    a: np.ndarray, b: np.ndarray, out: np.ndarray, full: bool, fft: bool
) -> bool:
    """Write an FFT or SciPy's sum to ``out``, and say whether that can be kept."""
    with np.errstate(all="ignore"):
        if fft:
            out[...], is_clear = methods.by_checked_fft(a, b, full)
            return bool(is_clear)
        out[...] = methods.by_scipy(a, b, full, "direct", out.dtype)
        return True


@intrinsic
def _in_python(_: object, arguments: types.BaseTuple) -> tuple:
    """Call `_by_scipy`. An `objmode` block would be compiled again in each process."""

    def emit(context: Any, builder: IRBuilder, _: object, args: list) -> Value:
        api = context.get_python_api(builder)
        gil = api.gil_ensure()
        context.nrt.incref(builder, arguments, args[0])  # Boxing takes a reference
        boxed = api.from_native_value(
            arguments, args[0], context.get_env_manager(builder)
        )
        function = api.unserialize(api.serialize_object(_by_scipy))
        result = api.call(function, boxed)
        is_true = builder.icmp_unsigned(
            "==", result, api.get_c_object("_Py_TrueStruct")
        )
        for reference in function, boxed, result:
            api.decref(reference)
        api.gil_release(gil)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
            context.call_conv.return_exc(builder)
        return is_true

    return types.boolean(arguments), emit


@inline
def _is_finite(x: np.ndarray) -> bool:
    is_finite = True
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            is_finite &= abs(x[at(i), at(j)]) < np.inf
    return is_finite


def _convolve(
    a: np.ndarray, b: np.ndarray, out: np.ndarray, full: bool, auto: bool
) -> None:
    if auto and fft_pays(a.shape, b.shape, out.shape):
        if _in_python((a, b, out, full, True)):
            return
    # Vectors run along the rows, so a matrix of short rows is better transposed
    if max(a.shape[1], b.shape[1]) < min(16, max(a.shape[0], b.shape[0])):
        a, b, out = a.T, b.T, out.T
    swaps = b.shape[1] > a.shape[1] or (not full and b.shape[0] > a.shape[0])
    # What is not finite would meet other zeros here than in SciPy's sum
    if full and not (_is_finite(b) and (not swaps or _is_finite(a))):
        _in_python((a, b, out, full, False))
    elif swaps:
        conv2d_direct.convolve(b, a, out)
    else:
        conv2d_direct.convolve(a, b, out)


@register_funcify_and_cache_key(Convolve2d)
def numba_funcify_Convolve2d(op: Convolve2d, node: Apply, **kwargs: object) -> tuple:
    dtype, auto = node.out.type.numpy_dtype, op.method == "auto"
    has_kernel = dtype in ("float32", "float64") and op.method in ("auto", "direct")
    if not (has_kernel and config.spatial__tuned):
        return generate_fallback_impl(op, node), None
    # One kernel takes matrices in any layout, which is what a slice with a step has
    examples = (
        np.empty((4, 4), x.type.dtype)[::2, ::2] for x in (*node.inputs[:2], node.out)
    )
    convolve: Callable = linked(_convolve, *examples, True, auto)

    @njit
    def convolve2d(in1: np.ndarray, in2: np.ndarray, full_mode: bool) -> np.ndarray:
        # In a batch it comes as an array, whose truth takes Numba a second to compile
        full = bool(np.asarray(full_mode)[()])
        _, size = window(in1.shape, in2.shape, full)
        if in1.size == 0 or in2.size == 0:
            return np.zeros(size, dtype)
        out = np.empty(size, dtype)
        convolve(in1[::1, ::1], in2[::1, ::1], out[::1, ::1], full, auto)
        return out

    return convolve2d, cache_key(convolve2d)
