"""Max, average and sum pooling over two axes."""

from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from pytensor.configdefaults import config
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import _vectorize_node
from pytensor.tensor import TensorLike
from pytensor.tensor.basic import alloc, as_tensor_variable, zeros_like
from pytensor.tensor.shape import shape_padleft
from pytensor.tensor.spatial.arguments import (
    PaddingLike,
    apply_on_axes,
    as_image,
    as_int,
    as_layout,
    as_padding,
    as_pair,
    padding_sides,
)
from pytensor.tensor.spatial.kernels.max_pool import max_pool, max_pool_derivative
from pytensor.tensor.spatial.op import NO_LENGTH, TransposedWindowOp, WindowOp
from pytensor.tensor.spatial.size import (
    SizeError,
    Variables,
    check_shape,
    check_static_area,
    checked_length,
)
from pytensor.tensor.spatial.windows import (
    EQUAL,
    PADDED,
    SAME,
    UNIT,
    WHOLE_AXIS,
    WindowRule,
    Windows,
    lay_windows,
)
from pytensor.tensor.type import complex_dtypes, float_dtypes, tensor
from pytensor.tensor.variable import TensorVariable


WindowLike = int | Sequence[int | None] | None


def _as_window(name: str, window: WindowLike) -> tuple[int | None, ...]:
    pair = as_pair(name, window)
    return tuple(None if value is None else as_int(name, value, 1) for value in pair)


def _gives_one_output(rule: WindowRule) -> bool:
    """Whether it does so for any length."""
    whole = rule.extent == WHOLE_AXIS and rule.stride == WHOLE_AXIS
    return whole and (rule.padding_before, rule.padding_after) in ((0, 0), (SAME, SAME))


def pooling_windows(subject: str, rule: WindowRule, n: int, _: int) -> Windows:
    """`SpatialOp.lay_axis` for pooling, which requests no length."""
    windows = lay_windows(rule, checked_length("The input", n))
    if windows.output_length < 1:
        message = "ws={} is larger than the padded input length {}"
        raise SizeError(message, windows.extent, windows.before + n + windows.after)
    checked_length(subject, windows.output_length)
    return windows


class BasePool(WindowOp):
    """The arguments and the geometry that `Pool` shares with its derivatives."""

    __props__ = (
        "ws",
        "stride",
        "padding",
        "mode",
        "ceil_mode",
        "count_include_pad",
        "axes",
    )

    lay_axis = staticmethod(pooling_windows)
    count_include_pad = False
    #: The modes that a subclass implements
    modes: tuple[str, ...] = ("max",)

    def __init__(
        self,
        ws: WindowLike,
        stride: WindowLike = None,
        padding: PaddingLike = (0, 0),
        mode: str = "max",
        ceil_mode: bool = False,
        count_include_pad: bool = False,
        axes: Sequence[int] = (-2, -1),
    ):
        if mode not in self.modes:
            choices = " or ".join(map(repr, self.modes))
            raise NotImplementedError(f"mode must be {choices}, got {mode!r}")
        if count_include_pad and mode != "average":
            raise ValueError(
                f"count_include_pad=True needs mode='average', got {mode!r}"
            )
        self.ws = _as_window("ws", ws)
        self.stride = tuple(
            window if step is None else step
            for window, step in zip(self.ws, _as_window("stride", stride), strict=True)
        )
        self.padding = as_padding(padding)
        self.mode = mode
        self.ceil_mode = bool(ceil_mode)
        self.count_include_pad = bool(count_include_pad)
        self.axes = as_layout(axes)

    def rules(self) -> list[WindowRule]:
        if self.mode == "sum":
            weighting = UNIT
        else:
            weighting = PADDED if self.count_include_pad else EQUAL
        return [
            WindowRule(
                extent=WHOLE_AXIS if ws is None else ws,
                stride=WHOLE_AXIS if stride is None else stride,
                padding_before=before,
                padding_after=after,
                ceil_mode=self.ceil_mode,
                weighting=weighting,
                axis=axis,
            )
            for ws, stride, (before, after), axis in zip(
                self.ws,
                self.stride,
                padding_sides(self.padding),
                self.axes,
                strict=True,
            )
        ]

    def subject(self) -> str:
        return f"The output for padding={self.padding!r}"

    def pooled_shape(self, shape: Sequence[int | None]) -> tuple:
        """The output's shape for an input's, with `None` for a length that is unknown."""
        size: list[int | None] = []
        for rule, n in zip(self.rules(), self.size_of(shape), strict=True):
            if n is None:
                size.append(1 if _gives_one_output(rule) else None)
            else:
                windows = pooling_windows(self.subject(), rule, n, NO_LENGTH)
                size.append(windows.output_length)
        check_static_area(self.subject(), size)
        return self.with_size(shape, size)

    def infer_shape(self, node: Apply, shapes: Sequence[tuple]) -> list[tuple]:
        return [self.related(Pool).inferred_shape(shapes[0])]


class Pool(BasePool):
    """The maximum, the mean or the sum of each window. See `pool_2d`."""

    modes = ("max", "average", "sum")

    @property
    def averages(self) -> bool:  # type: ignore[override]
        return self.mode == "average"

    def make_node(self, x: TensorLike) -> Apply:  # type: ignore[override]
        image = as_image(x, self.axes)
        dtype = image.type.dtype
        if dtype in complex_dtypes:
            raise TypeError(f"input must have an ordered dtype, got {dtype}")
        if self.mode != "max" and dtype not in float_dtypes:
            dtype = config.floatX
        out = tensor(dtype=dtype, shape=self.pooled_shape(image.type.shape))
        return Apply(self, [image], [out])

    def evaluate(self, xp: ModuleType, node: Apply, x: np.ndarray) -> np.ndarray:  # type: ignore[override]
        if self.mode == "max":
            return max_pool(xp, self.windows(x.shape), x)
        return super().evaluate(xp, node, x)

    def pullback(
        self, inputs: Variables, outputs: Variables, cotangents: Variables
    ) -> list[Variable]:
        [x], [cotangent] = inputs, cotangents
        if outputs[0].type.dtype not in float_dtypes:
            return [zeros_like(x, dtype=config.floatX)]
        if self.mode == "max":
            return self.related(MaxPoolGrad).make_node(x, cotangent).outputs
        size = self.symbolic_size(x)
        return self.related(AveragePoolGrad).make_node(cotangent, *size).outputs

    def pushforward(
        self, inputs: Variables, outputs: Variables, tangents: Variables
    ) -> list[Variable]:
        varies = not isinstance(tangents[0].type, DisconnectedType)
        if self.mode == "max" and varies and outputs[0].type.dtype in float_dtypes:
            return [self.related(MaxPoolPushforward).make_node(*inputs, *tangents).out]
        return super().pushforward(inputs, outputs, tangents)


class AveragePoolGrad(TransposedWindowOp, BasePool):
    """The transpose of average or sum pooling: takes a cotangent and the input's size."""

    forward = Pool
    modes = ("average", "sum")

    def __init__(
        self,
        ws: WindowLike,
        stride: WindowLike = None,
        padding: PaddingLike = (0, 0),
        mode: str = "average",
        *args: Any,
        **kwargs: Any,
    ):
        # Only changes the default mode
        super().__init__(ws, stride, padding, mode, *args, **kwargs)


class MaxPoolDerivative(BasePool):
    """Takes the image, and values in which the result is linear.

    The result is piecewise constant in the image, and the two derivatives are each other's
    transpose, which gives every higher order. They find the maxima anew, so no rewrite can
    leave them with a stale output.
    """

    static_inputs = slice(2, None)
    #: True for the pullback, which is the transpose, and False for the pushforward
    transpose: bool

    def make_node(self, x: TensorLike, values: TensorLike) -> Apply:  # type: ignore[override]
        x, values = as_image(x, self.axes), as_tensor_variable(values)
        if values.type.dtype not in float_dtypes or values.ndim != x.ndim:
            raise TypeError(f"Expected floats with {x.ndim} axes, got {values.type}")
        shape = x.type.shape if self.transpose else self.pooled_shape(x.type.shape)
        return Apply(self, [x, values], [tensor(dtype=values.dtype, shape=shape)])

    def check_values(self, image: Sequence[int], values: Sequence[int]) -> None:
        """Check the shape of the values against that of the image."""
        check_shape(values, self.pooled_shape(image) if self.transpose else image)

    def evaluate(  # type: ignore[override]
        self, xp: ModuleType, node: Apply, x: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        self.check_values(x.shape, values.shape)
        return max_pool_derivative(xp, self.windows(x.shape), self.transpose, x, values)

    def pullback(
        self, inputs: Variables, outputs: Variables, cotangents: Variables
    ) -> list[Variable]:
        op = self.related(MaxPoolPushforward if self.transpose else MaxPoolGrad)
        transposed = op.make_node(inputs[0], *cotangents).out
        return [zeros_like(inputs[0], dtype=transposed.dtype), transposed]

    def pushforward(
        self, inputs: Variables, outputs: Variables, tangents: Variables
    ) -> list[Variable]:
        if isinstance(tangents[1].type, DisconnectedType):
            return [zeros_like(outputs[0])]
        return self.make_node(inputs[0], tangents[1]).outputs


class MaxPoolGrad(MaxPoolDerivative):
    """Split each window's cotangent equally among the pixels that tie for its maximum."""

    transpose = True

    def output_shape(self, shape: Sequence[int], *size: int) -> tuple:
        return tuple(shape)

    def infer_shape(self, node: Apply, shapes: Sequence[tuple]) -> list[tuple]:
        return [shapes[0]]


class MaxPoolPushforward(MaxPoolDerivative):
    """Average a tangent over the pixels that tie for each window's maximum."""

    transpose = False


@_vectorize_node.register(MaxPoolDerivative)
def _vectorize_max_pool_derivative(
    op: MaxPoolDerivative, node: Apply, x: TensorVariable, values: TensorVariable
) -> Apply:
    """Broadcast the batch axes of the image and of the values against each other."""
    ndim = max(x.ndim, values.ndim)
    x = shape_padleft(x, ndim - x.ndim)
    values = shape_padleft(values, ndim - values.ndim)
    shape = [
        values.shape[axis] if x.type.broadcastable[axis] else x.shape[axis]
        for axis in range(ndim)
    ]
    return op.make_node(
        alloc(x, *op.with_size(shape, op.symbolic_size(x))),
        alloc(values, *op.with_size(shape, op.symbolic_size(values))),
    )


def pool_2d(
    input: TensorLike,
    ws: WindowLike,
    stride: WindowLike = None,
    padding: PaddingLike = (0, 0),
    mode: str = "max",
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    axes: Sequence[int] = (-2, -1),
) -> TensorVariable:
    """Take the maximum, the mean or the sum of each window over two axes.

    Parameters
    ----------
    input : TensorLike
        Images of any real or boolean dtype. Every axis but ``axes`` is a batch axis.
    ws : int, None or a pair of them
        Height and width of the window. `None` is the whole axis, whatever its length.
        Here and below, one value means both axes.
    stride : int or pair of int, optional
        Step between windows. Defaults to ``ws``.
    padding : int, pair of int, pair of pairs, "valid" or "same"
        ``(height, width)`` is added on both sides of each axis, and
        ``((top, bottom), (left, right))`` side by side. ``"valid"`` is none. ``"same"``
        gives ``ceil(n / stride)`` outputs for ``n`` pixels. If that takes odd padding, the
        end gets the extra pixel.
    mode : {"max", "average", "sum"}
        The maximum, the mean or the sum of a window's real pixels. A window that has none
        gives the dtype's lowest value (``-inf`` for floats) for ``"max"``, and otherwise 0.
    ceil_mode : bool
        Round the division under Returns up, to keep a last, partial window. But as in
        PyTorch, a last window that starts in the trailing padding is then dropped, even a
        whole one.
    count_include_pad : bool
        Count the padding as zeros in the mean. What ``ceil_mode`` adds never counts.
    axes : pair of int
        The height and the width: ``(-2, -1)`` for NCHW, and ``(-3, -2)`` for
        channels-last data. Any other pair goes through transposes.

    Returns
    -------
    TensorVariable
        With ``(n + before + after - ws) // stride + 1`` pixels along an axis that had
        ``n``. It has the input's dtype, except that a mean or a sum of integers or booleans
        is ``config.floatX``. A window that holds a NaN gives NaN.

    Notes
    -----
    The gradient of a maximum is split equally among the pixels that equal it, or among
    the window's NaNs if it has any.

    Examples
    --------
    >>> import numpy as np
    >>> import pytensor.tensor as pt
    >>> x = pt.dmatrix("x")
    >>> image = np.array([[1.0, 2.0, 5.0, 0.0], [2.0, 0.0, 3.0, 4.0]])
    >>> pt.pool_2d(x, 2).eval({x: image})
    array([[2., 5.]])
    >>> pt.grad(pt.pool_2d(x, 2).sum(), x).eval({x: image})
    array([[0. , 0.5, 1. , 0. ],
           [0.5, 0. , 0. , 0. ]])
    >>> pt.pool_2d(x, 2, mode="sum").eval({x: image})
    array([[ 5., 12.]])

    Pixels past the last whole window are left out. To bin counts and lose none:

    >>> ones = {x: np.ones((10, 10))}
    >>> pt.pool_2d(x, 4, mode="sum").sum().eval(ones)
    array(64.)
    >>> pt.pool_2d(x, 4, mode="sum", ceil_mode=True).sum().eval(ones)
    array(100.)

    A photograph from Pillow has its channels last:

    >>> photo = pt.tensor("photo", dtype="uint8", shape=(300, 451, 3))
    >>> pt.pool_2d(photo, 2, padding="same", axes=(-3, -2)).type.shape
    (150, 226, 3)
    >>> pt.pool_2d(photo, None, mode="average", axes=(-3, -2)).type.shape
    (1, 1, 3)
    """
    make_op = partial(Pool, ws, stride, padding, mode, ceil_mode, count_include_pad)
    return apply_on_axes(make_op, axes, input)
