"""Max pooling over the last two axes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from pytensor.configdefaults import config
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import OutputStorageType
from pytensor.graph.replace import _vectorize_node, _vectorize_not_needed
from pytensor.tensor.basic import alloc, zeros_like
from pytensor.tensor.shape import shape_padleft
from pytensor.tensor.spatial import (
    OutputSize,
    SizeError,
    SpatialOp,
    as_image,
    as_int,
    as_pair,
    check_shape,
)
from pytensor.tensor.type import complex_dtypes, float_dtypes, tensor
from pytensor.tensor.variable import TensorVariable


if TYPE_CHECKING:
    from pytensor.tensor import TensorLike


class Windows(NamedTuple):
    """``m`` windows on an axis of ``n`` pixels. Window ``i`` starts at ``i * stride - before``."""

    n: int
    m: int
    size: int
    stride: int
    before: int

    def taps(self) -> list[tuple[slice, slice]]:
        """For each offset in a window: the windows with a pixel there, and those pixels."""
        n, m, size, stride, before = self
        taps = []
        for shift in range(-before, size - before):
            first = max(-(shift // stride), 0)
            last = min((n - 1 - shift) // stride, m - 1)
            if first <= last:
                pixels = slice(
                    first * stride + shift, last * stride + shift + 1, stride
                )
                taps.append((slice(first, last + 1), pixels))
        return taps

    def indices(self, axis: int) -> list[tuple[tuple, tuple]]:
        """`taps` as indices into a (negative) axis."""
        rest = (slice(None),) * (-1 - axis)
        return [((..., w, *rest), (..., p, *rest)) for w, p in self.taps()]


def pooled_length(n: int, ws: int, stride: int, padding: int, ceil_mode: int) -> int:
    slack = n + 2 * padding - ws
    if slack < 0:
        raise SizeError(
            "ws={} is larger than the padded input length {}", ws, n + 2 * padding
        )
    if not ceil_mode:
        return slack // stride + 1
    last = -(-slack // stride)
    return last + 1 if last * stride < n + padding else last


def place_windows(n: int, m: int, ws: int, stride: int, padding: int) -> Windows:
    """Describe windows that hold the same pixels with less padding around them.

    This bounds a kernel's work by the arrays it handles, however large the arguments.
    """
    # Past the length of the image, a longer stride only skips more padding
    step = min(stride, n + 2)
    start = -padding // stride * step + min(-padding % stride, n)
    stop = (ws - padding) // stride * step + min((ws - padding) % stride, n + 1)
    # Drop the offsets at which no window has a pixel
    stop = min(stop, n)
    start = max(start, min((1 - m) * step, stop - 1))
    return Windows(n, m, stop - start, step, -start)


def lowest(dtype: Any) -> Any:
    """The value of a window that holds no pixel."""
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min)
    return dtype.type(-np.inf if dtype.kind == "f" else False)


# Every back end pools the rows and then the columns. A pixel ties for its window's
# maximum exactly if it ties in both passes, so the derivatives go an axis at a time too.


def _max(x: np.ndarray, windows: Windows, axis: int) -> np.ndarray:
    shape = list(x.shape)
    shape[axis] = windows.m
    top = np.full(shape, lowest(x.dtype))
    for window, pixel in windows.indices(axis):
        np.maximum(top[window], x[pixel], out=top[window])
    return top


class _Ties:
    """The pixels of ``x`` that equal the maximum of their window along one axis."""

    def __init__(self, x: np.ndarray, windows: Windows, axis: int):
        self.x, self.top = x, _max(x, windows, axis)
        self.taps = windows.indices(axis)

    def _select(self, values: np.ndarray, window: tuple, pixel: tuple) -> np.ndarray:
        x = self.x[pixel]
        return np.where((x == self.top[window]) | (x != x), values, 0)

    def gather(self, values: np.ndarray) -> np.ndarray:
        """Sum ``values`` over each window's ties."""
        total = np.zeros(self.top.shape)
        for window, pixel in self.taps:
            total[window] += self._select(values[pixel], window, pixel)
        return total

    def spread(self, values: np.ndarray) -> np.ndarray:
        """The transpose of `gather`: add each window's value to its ties."""
        total = np.zeros(self.x.shape)
        for window, pixel in self.taps:
            total[pixel] += self._select(values[window], window, pixel)
        return total


class BasePool(SpatialOp):
    """The window geometry that `Pool` shares with its derivatives."""

    __props__ = ("ws", "stride", "padding", "mode", "ceil_mode")

    length_rule = staticmethod(pooled_length)

    def __init__(
        self,
        ws: int | Sequence[int],
        stride: int | Sequence[int] | None = None,
        padding: int | Sequence[int] = (0, 0),
        mode: str = "max",
        ceil_mode: bool = False,
    ):
        if mode != "max":
            raise NotImplementedError(f"mode must be 'max', got {mode!r}")
        stride = ws if stride is None else stride
        self.ws = tuple(as_int("ws", v, 1) for v in as_pair("ws", ws))
        self.stride = tuple(as_int("stride", v, 1) for v in as_pair("stride", stride))
        self.padding = tuple(
            as_int("padding", v, 0) for v in as_pair("padding", padding)
        )
        self.mode = mode
        self.ceil_mode = bool(ceil_mode)

    @property
    def arguments(self) -> tuple:
        return self.ws, self.stride, self.padding, self.mode, self.ceil_mode

    @property
    def parameters(self) -> tuple[tuple[int, ...], ...]:
        axes = zip(self.ws, self.stride, self.padding, strict=True)
        return tuple((*axis, int(self.ceil_mode)) for axis in axes)

    @property
    def subject(self) -> str:
        return f"The output for padding={self.padding}"

    def windows(self, shape: Sequence[int]) -> tuple[Windows, Windows]:
        """The windows along the height and the width of an input of this shape."""
        lengths = shape[-2:], self.output_size(shape[-2:])
        rows, cols = map(place_windows, *lengths, self.ws, self.stride, self.padding)
        return rows, cols

    def pooled_shape(self, shape: Sequence[Any]) -> tuple:
        return (*shape[:-2], *self.output_size(shape[-2:]))

    def symbolic_pooled_shape(self, shape: Sequence[Any]) -> tuple:
        size = OutputSize(Pool(*self.arguments)).make_node(*shape[-2:]).outputs
        return (*shape[:-2], *size)

    def linearized(
        self, op_type: type["PoolDerivative"], *inputs: Variable
    ) -> Variable:
        """Apply a derivative with this geometry to ``(x, values)``."""
        return cast(Variable, op_type(*self.arguments)(*inputs))


class Pool(BasePool):
    """The maximum of each window. See `pool_2d`."""

    def make_node(self, x: "TensorLike") -> Apply:  # type: ignore[override]
        x = as_image(x)
        if x.type.dtype in complex_dtypes:
            raise TypeError(f"input must have an ordered dtype, got {x.type.dtype}")
        out = tensor(dtype=x.type.dtype, shape=self.pooled_shape(x.type.shape))
        return Apply(self, [x], [out])

    def perform(
        self, node: Apply, inputs: Sequence[Any], output_storage: OutputStorageType
    ) -> None:
        [x] = inputs
        rows, cols = self.windows(x.shape)
        output_storage[0][0] = _max(_max(x, rows, -2), cols, -1)

    def infer_shape(self, node: Apply, shapes: Sequence[tuple]) -> list[tuple]:
        return [self.symbolic_pooled_shape(shapes[0])]

    def pullback(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        cotangents: Sequence[Variable],
    ) -> list[Variable]:
        if inputs[0].type.dtype not in float_dtypes:
            return [zeros_like(inputs[0], dtype=config.floatX)]
        return [self.linearized(MaxPoolGrad, *inputs, *cotangents)]

    def pushforward(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        tangents: Sequence[Variable],
    ) -> list[Variable]:
        if isinstance(tangents[0].type, DisconnectedType):
            return list(tangents)
        if inputs[0].type.dtype not in float_dtypes:
            return [zeros_like(outputs[0])]
        return [self.linearized(MaxPoolPushforward, *inputs, *tangents)]


class PoolDerivative(BasePool):
    """A derivative of `Pool` at ``x``, applied to ``values``.

    It is linear in ``values`` and piecewise constant in ``x``, and the two subclasses
    are each other's transpose, which gives derivatives of every order. They find the
    maxima anew, so no rewrite can leave them comparing ``x`` with a stale output.
    """

    #: Whether ``values`` belong to the windows and the output to the pixels.
    transpose: bool

    def shapes(self, shape: Sequence[Any]) -> tuple[tuple, tuple]:
        """The shapes of ``values`` and of the output, given that of ``x``."""
        pooled = self.pooled_shape(shape)
        return (pooled, tuple(shape)) if self.transpose else (tuple(shape), pooled)

    def make_node(self, x: "TensorLike", values: "TensorLike") -> Apply:  # type: ignore[override]
        x, values = as_image(x), as_image(values)
        if values.type.dtype not in float_dtypes or values.type.ndim != x.type.ndim:
            raise TypeError(f"Expected floats with {x.ndim} axes, got {values.type}")
        out = tensor(dtype=values.type.dtype, shape=self.shapes(x.type.shape)[1])
        return Apply(self, [x, values], [out])

    def perform(
        self, node: Apply, inputs: Sequence[Any], output_storage: OutputStorageType
    ) -> None:
        x, values = inputs
        check_shape(values.shape, self.shapes(x.shape)[0])
        row_windows, col_windows = self.windows(x.shape)
        rows = _Ties(x, row_windows, -2)
        cols = _Ties(rows.top, col_windows, -1)
        count = np.maximum(cols.gather(rows.gather(np.broadcast_to(1, x.shape))), 1)
        if self.transpose:
            out = rows.spread(cols.spread(values / count))
        else:
            out = cols.gather(rows.gather(values)) / count
        output_storage[0][0] = out.astype(values.dtype, copy=False)

    def infer_shape(self, node: Apply, shapes: Sequence[tuple]) -> list[tuple]:
        return [shapes[0] if self.transpose else self.symbolic_pooled_shape(shapes[0])]

    def pullback(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        cotangents: Sequence[Variable],
    ) -> list[Variable]:
        x, values = inputs
        other = MaxPoolPushforward if self.transpose else MaxPoolGrad
        return [
            zeros_like(x, dtype=values.type.dtype),
            self.linearized(other, x, *cotangents),
        ]

    def pushforward(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        tangents: Sequence[Variable],
    ) -> list[Variable]:
        if isinstance(tangents[1].type, DisconnectedType):
            return [zeros_like(outputs[0])]
        return [self.linearized(type(self), inputs[0], tangents[1])]


class MaxPoolGrad(PoolDerivative):
    """Split each window's cotangent equally among the pixels that tie for its maximum."""

    transpose = True


class MaxPoolPushforward(PoolDerivative):
    """Average a tangent over the pixels that tie for each window's maximum."""

    transpose = False


_vectorize_node.register(Pool, _vectorize_not_needed)


@_vectorize_node.register(PoolDerivative)
def _vectorize_pool_derivative(
    op: PoolDerivative, node: Apply, *inputs: TensorVariable
) -> Apply:
    ndim = max(v.type.ndim for v in inputs)
    x, values = (shape_padleft(v, ndim - v.type.ndim) for v in inputs)
    batch = [
        (values if x.type.shape[axis] == 1 else x).shape[axis]
        for axis in range(ndim - 2)
    ]
    return op.make_node(
        *(alloc(v, *batch, v.shape[-2], v.shape[-1]) for v in (x, values))
    )


def pool_2d(
    input: "TensorLike",
    ws: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = (0, 0),
    mode: str = "max",
    *,
    ceil_mode: bool = False,
) -> TensorVariable:
    """Take the maximum of each window over the last two axes.

    Parameters
    ----------
    input : TensorLike
        Images of shape ``(..., height, width)``, for instance NCHW, of any real or
        boolean dtype.
    ws : int or pair of int
        Height and width of the window. Here and below, one number means both axes.
    stride : int or pair of int, optional
        Step between windows. Defaults to ``ws``.
    padding : int or pair of int
        Length added on both sides of each axis. Padding never wins: a window that
        holds no pixel gives ``-inf``, or the lowest value of an integer or bool dtype.
    mode : {"max"}
        The reduction.
    ceil_mode : bool
        Round the output length up, to keep a last, partial window. A last window that
        would start in the trailing padding is dropped.

    Returns
    -------
    TensorVariable
        Of the input's dtype, with ``(n + 2 * padding - ws) // stride + 1`` pixels
        along an axis that had ``n``. A window that holds a NaN gives NaN.

    Notes
    -----
    The gradient of a window is split equally among the pixels that equal its maximum,
    or among its NaNs if it has any.

    Examples
    --------
    >>> import numpy as np
    >>> import pytensor.tensor as pt
    >>> from pytensor.tensor.pool import pool_2d
    >>> x = pt.dmatrix("x")
    >>> image = np.array([[1.0, 2.0, 5.0, 0.0], [2.0, 0.0, 3.0, 4.0]])
    >>> pool_2d(x, 2).eval({x: image})
    array([[2., 5.]])
    >>> pt.grad(pool_2d(x, 2).sum(), x).eval({x: image})
    array([[0. , 0.5, 1. , 0. ],
           [0.5, 0. , 0. , 0. ]])
    """
    return cast(TensorVariable, Pool(ws, stride, padding, mode, ceil_mode)(input))
