"""Max and average pooling over two axes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

from pytensor.configdefaults import config
from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import OutputStorageType
from pytensor.graph.replace import _vectorize_node
from pytensor.tensor.basic import alloc, zeros_like
from pytensor.tensor.shape import shape_padleft
from pytensor.tensor.spatial.arguments import (
    CHANNELS_FIRST,
    PaddingLike,
    apply_on_axes,
    as_image,
    as_int,
    as_layout,
    as_length,
    as_padding,
    as_pair,
)
from pytensor.tensor.spatial.reference import maxima, sums
from pytensor.tensor.spatial.reference.namespace import NUMPY, Array, Namespace
from pytensor.tensor.spatial.size import (
    OutputSize,
    SpatialOp,
    check_shape,
    checked_area,
    static_length,
    vectorize_image,
)
from pytensor.tensor.spatial.taps import Sampling, average_samplings, transpose
from pytensor.tensor.spatial.windows import (
    WHOLE_AXIS,
    WindowRule,
    Windows,
    lay_windows,
    pooled_length,
    pooled_size,
    trim,
    window_rules,
)
from pytensor.tensor.type import complex_dtypes, float_dtypes, tensor
from pytensor.tensor.variable import TensorVariable


if TYPE_CHECKING:
    from pytensor.tensor import TensorLike

WindowLike = int | Sequence[int | None] | None
Related = TypeVar("Related", bound="BasePool")


def _as_window(name: str, value: Any) -> int | None:
    if name == "ws" and isinstance(value, Variable):
        raise TypeError(
            f"{name} must hold integers, got {value!r}. It cannot be symbolic: "
            "for a window as long as the axis, pass ws=None."
        )
    return None if value is None else as_int(name, value, 1)


class BasePool(SpatialOp):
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
    __str__ = SpatialOp.__str__

    #: ``evaluate(xp, dtype, *inputs)`` runs the plain kernels on any array namespace.
    evaluate: Callable[..., Array]

    count_include_pad = False
    #: The modes that a subclass implements.
    modes: tuple[str, ...] = ("max",)

    def __init__(
        self,
        ws: WindowLike,
        stride: WindowLike = None,
        padding: PaddingLike = (0, 0),
        mode: str = "max",
        ceil_mode: bool = False,
        count_include_pad: bool = False,
        axes: Sequence[int] = CHANNELS_FIRST,
    ):
        if mode not in self.modes:
            choices = " or ".join(map(repr, self.modes))
            raise NotImplementedError(f"mode must be {choices}, got {mode!r}")
        if count_include_pad and mode == "max":
            raise ValueError(
                "count_include_pad=True needs mode='average', got mode='max'"
            )
        self.ws = tuple(_as_window("ws", value) for value in as_pair("ws", ws))
        self.stride = tuple(
            _as_window("stride", value) or default
            for value, default in zip(as_pair("stride", stride), self.ws, strict=True)
        )
        self.padding = as_padding(padding)
        self.mode = mode
        self.ceil_mode = bool(ceil_mode)
        self.count_include_pad = bool(count_include_pad)
        self.axes = as_layout(axes)

    def related(self, op_type: type[Related]) -> Related:
        """An Op of another type with the same arguments."""
        return op_type(*(getattr(self, name) for name in self.__props__))

    @property
    def rules(self) -> tuple[WindowRule, WindowRule]:
        return window_rules(self.ws, self.stride, self.padding, self.ceil_mode)

    @property
    def subject(self) -> str:
        """How an error message refers to the output."""
        return f"The output for padding={self.padding!r}"

    @property
    def size_rule(self) -> partial:
        return partial(pooled_size, self.subject, self.rules)

    @property
    def sampling_rule(self) -> partial:
        """A function from the input's and the output's size to the averaging's taps."""
        return partial(average_samplings, self.rules, self.count_include_pad)

    def pooled_shape(self, shape: Sequence[Any]) -> tuple:
        """The output's shape for an input's, with `None` for a length that is unknown."""
        size: list[int | None] = []
        for rule, length in zip(self.rules, self.size_of(shape), strict=True):
            whole = rule.size == rule.stride == WHOLE_AXIS
            if length is not None:
                size.append(pooled_length(self.subject, rule, int(length)))
            else:
                size.append(1 if whole and rule.before + rule.after <= 0 else None)
        checked_area(self.subject, size[0] or 1, size[1] or 1)
        return self.with_size(shape, size)

    def infer_pooled_shape(self, shape: Sequence[Any]) -> tuple:
        size = OutputSize(self.related(Pool)).make_node(*self.size_of(shape)).outputs
        return self.with_size(shape, size)

    def windows(self, shape: Sequence[Any]) -> tuple[Windows, Windows]:
        """The windows along the height and the width of an input of this shape."""
        size = [int(length) for length in self.size_of(shape)]
        self.output_size(size)
        rows, cols = map(trim, map(lay_windows, self.rules, size))
        return rows, cols

    def perform(
        self, node: Apply, inputs: Sequence[Any], output_storage: OutputStorageType
    ) -> None:
        output_storage[0][0] = self.evaluate(NUMPY, node.out.type.dtype, *inputs)

    def make_derivative_node(
        self, x: "TensorLike", values: "TensorLike", pooled: bool
    ) -> Apply:
        image, values = as_image(x, self.axes), as_image(values)
        if values.type.dtype not in float_dtypes or values.ndim != image.ndim:
            raise TypeError(
                f"Expected floats with {image.ndim} axes, got {values.type}"
            )
        pooled_shape = self.pooled_shape(image.type.shape)
        shape = pooled_shape if pooled else image.type.shape
        return Apply(self, [image, values], [tensor(dtype=values.dtype, shape=shape)])


class Pool(BasePool):
    """The maximum or the mean of each window. See `pool_2d`."""

    modes = ("max", "average")

    def make_node(self, x: "TensorLike") -> Apply:  # type: ignore[override]
        image = as_image(x, self.axes)
        dtype = image.type.dtype
        if dtype in complex_dtypes:
            raise TypeError(f"input must have an ordered dtype, got {dtype}")
        if self.mode == "average" and dtype not in float_dtypes:
            dtype = config.floatX
        out = tensor(dtype=dtype, shape=self.pooled_shape(image.type.shape))
        return Apply(self, [image], [out])

    def samplings(self, shape: Sequence[Any]) -> tuple[Sampling, ...]:
        size = [int(length) for length in self.size_of(shape)]
        return tuple(self.sampling_rule(size, self.output_size(size)))

    def evaluate(self, xp: Namespace, dtype: str, x: Array) -> Array:
        if self.mode == "max":
            return maxima.max_pool(xp, self.windows(x.shape), self.axes, x)
        return sums.resample(xp, self.samplings(x.shape), self.axes, dtype, x)

    def infer_shape(self, node: Apply, shapes: Sequence[tuple]) -> list[tuple]:
        return [self.infer_pooled_shape(shapes[0])]

    def pullback(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        cotangents: Sequence[Variable],
    ) -> list[Variable]:
        [x], [cotangent] = inputs, cotangents
        if outputs[0].type.dtype not in float_dtypes:
            return [zeros_like(x, dtype=config.floatX)]
        if self.mode == "max":
            return self.related(MaxPoolGrad).make_node(x, cotangent).outputs
        size = self.symbolic_size(x)
        return self.related(AveragePoolGrad).make_node(cotangent, *size).outputs

    def pushforward(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        tangents: Sequence[Variable],
    ) -> list[Variable]:
        [x], [tangent] = inputs, tangents
        if isinstance(tangent.type, DisconnectedType):
            return [tangent]
        if outputs[0].type.dtype not in float_dtypes:
            return [zeros_like(outputs[0])]
        if self.mode == "max":
            return self.related(MaxPoolPushforward).make_node(x, tangent).outputs
        return self.make_node(tangent).outputs


# The two derivatives of max pooling are linear in their second input and piecewise
# constant in the image. Each is the other's transpose, which gives every higher order.
# They find the maxima anew, so no rewrite can leave them with a stale output.


class MaxPoolGrad(BasePool):
    """Split each window's cotangent equally among the pixels that tie for its maximum."""

    #: Whether the second input belongs to the windows, and the output to the pixels.
    transpose = True

    def make_node(self, x: "TensorLike", values: "TensorLike") -> Apply:  # type: ignore[override]
        return self.make_derivative_node(x, values, pooled=False)

    def evaluate(self, xp: Namespace, dtype: str, x: Array, values: Array) -> Array:
        check_shape(values.shape, self.pooled_shape(x.shape))
        return maxima.pullback(xp, self.windows(x.shape), self.axes, x, values)

    def infer_shape(self, node: Apply, shapes: Sequence[tuple]) -> list[tuple]:
        return [shapes[0]]

    def pullback(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        cotangents: Sequence[Variable],
    ) -> list[Variable]:
        x, values = inputs
        transposed = self.related(MaxPoolPushforward).make_node(x, cotangents[0])
        return [zeros_like(x, dtype=values.type.dtype), transposed.out]

    def pushforward(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        tangents: Sequence[Variable],
    ) -> list[Variable]:
        if isinstance(tangents[1].type, DisconnectedType):
            return [zeros_like(outputs[0])]
        return self.make_node(inputs[0], tangents[1]).outputs


class MaxPoolPushforward(BasePool):
    """Average a tangent over the pixels that tie for each window's maximum."""

    transpose = False

    def make_node(self, x: "TensorLike", values: "TensorLike") -> Apply:  # type: ignore[override]
        return self.make_derivative_node(x, values, pooled=True)

    def evaluate(self, xp: Namespace, dtype: str, x: Array, values: Array) -> Array:
        check_shape(values.shape, x.shape)
        return maxima.pushforward(xp, self.windows(x.shape), self.axes, x, values)

    def infer_shape(self, node: Apply, shapes: Sequence[tuple]) -> list[tuple]:
        return [self.infer_pooled_shape(shapes[0])]

    def pullback(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        cotangents: Sequence[Variable],
    ) -> list[Variable]:
        x, values = inputs
        transposed = self.related(MaxPoolGrad).make_node(x, cotangents[0])
        return [zeros_like(x, dtype=values.type.dtype), transposed.out]

    pushforward = MaxPoolGrad.pushforward


class AveragePoolGrad(BasePool):
    """The transpose of average pooling: takes a cotangent and the input's size."""

    modes = ("average",)
    static_inputs = slice(1, None)

    def __init__(
        self,
        ws: WindowLike,
        stride: WindowLike = None,
        padding: PaddingLike = (0, 0),
        mode: str = "average",
        *args: Any,
        **kwargs: Any,
    ):
        super().__init__(ws, stride, padding, mode, *args, **kwargs)

    def make_node(  # type: ignore[override]
        self, cotangent: "TensorLike", height: "TensorLike", width: "TensorLike"
    ) -> Apply:
        g, size = as_image(cotangent, self.axes), [as_length(height), as_length(width)]
        if g.type.dtype not in float_dtypes:
            raise TypeError(f"cotangent must hold floats, got {g.type.dtype}")
        shape = self.with_size(g.type.shape, [*map(static_length, size)])
        return Apply(self, [g, *size], [tensor(dtype=g.type.dtype, shape=shape)])

    def samplings(self, shape: Sequence[Any], *size: Any) -> tuple[Sampling, ...]:
        pooled = self.output_size(size)
        check_shape(shape, self.with_size(shape, pooled))
        return tuple(map(transpose, self.sampling_rule([*map(int, size)], pooled)))

    def evaluate(self, xp: Namespace, dtype: str, g: Array, *size: Any) -> Array:
        return sums.resample(xp, self.samplings(g.shape, *size), self.axes, dtype, g)

    def infer_shape(self, node: Apply, shapes: Sequence[tuple]) -> list[tuple]:
        size = [as_length(n).astype("int64") for n in node.inputs[1:]]
        return [self.with_size(shapes[0], size)]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False], [False]]

    def pullback(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        cotangents: Sequence[Variable],
    ) -> list[Variable]:
        transposed = self.related(Pool).make_node(cotangents[0])
        return [transposed.out, disconnected_type(), disconnected_type()]

    def pushforward(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        tangents: Sequence[Variable],
    ) -> list[Variable]:
        if isinstance(tangents[0].type, DisconnectedType):
            return [tangents[0]]
        return self.make_node(tangents[0], *inputs[1:]).outputs


_vectorize_node.register(Pool, vectorize_image)
_vectorize_node.register(AveragePoolGrad, vectorize_image)


@_vectorize_node.register(MaxPoolGrad)
@_vectorize_node.register(MaxPoolPushforward)
def _vectorize_max_pool_derivative(
    op: BasePool, node: Apply, *inputs: TensorVariable
) -> Apply:
    ndim = max(v.type.ndim for v in inputs)
    x, values = (shape_padleft(v, ndim - v.type.ndim) for v in inputs)
    shape = [
        (values if x.type.shape[axis] == 1 else x).shape[axis] for axis in range(ndim)
    ]
    broadcast: list[Any] = [
        alloc(v, *op.with_size(shape, op.symbolic_size(v))) for v in (x, values)
    ]
    return op.make_node(*broadcast)


def pool_2d(
    input: "TensorLike",
    ws: WindowLike,
    stride: WindowLike = None,
    padding: PaddingLike = (0, 0),
    mode: str = "max",
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    axes: Sequence[int] = (-2, -1),
) -> TensorVariable:
    """Take the maximum or the mean of each window over two axes.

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
        gives ``ceil(n / stride)`` outputs for ``n`` pixels, and pads an odd pixel at the
        end.
    mode : {"max", "average"}
        The maximum or the mean of a window's real pixels. A window that has none gives
        the dtype's lowest value (``-inf`` for floats), or a mean of 0.
    ceil_mode : bool
        Round the output length up, to keep a last, partial window. A last window that
        would start in the trailing padding is dropped.
    count_include_pad : bool
        Count the padding as zeros in the mean. What ``ceil_mode`` adds never counts.
    axes : pair of int
        The height and the width: ``(-2, -1)`` for NCHW, and ``(-3, -2)`` for
        channels-last data. Any other pair goes through transposes.

    Returns
    -------
    TensorVariable
        With ``(n + before + after - ws) // stride + 1`` pixels along an axis that had
        ``n``. It has the input's dtype, except that the mean of integers and booleans is
        ``config.floatX``. A window that holds a NaN gives NaN.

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

    A photograph from Pillow has its channels last:

    >>> photo = pt.tensor("photo", dtype="uint8", shape=(300, 451, 3))
    >>> pt.pool_2d(photo, 2, padding="same", axes=(-3, -2)).type.shape
    (150, 226, 3)
    >>> pt.pool_2d(photo, None, mode="average", axes=(-3, -2)).type.shape
    (1, 1, 3)
    """

    def layer(x: TensorVariable, layout: tuple[int, int]) -> Variable:
        op = Pool(ws, stride, padding, mode, ceil_mode, count_include_pad, layout)
        return cast(Variable, op(x))

    return apply_on_axes(layer, input, axes)
