"""Nearest and linear resizing of two axes."""

import warnings
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from pytensor.configdefaults import config
from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import OutputStorageType
from pytensor.graph.replace import _vectorize_node
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import MakeVector, as_tensor_variable, zeros_like
from pytensor.tensor.math import eq
from pytensor.tensor.rewriting.basic import register_canonicalize, register_specialize
from pytensor.tensor.spatial import scales
from pytensor.tensor.spatial.arguments import (
    CHANNELS_FIRST,
    MAX_LENGTH,
    apply_on_axes,
    as_image,
    as_int,
    as_layout,
    as_length,
    as_pair,
)
from pytensor.tensor.spatial.reference import sums
from pytensor.tensor.spatial.reference.namespace import NUMPY, Array, Namespace
from pytensor.tensor.spatial.size import (
    OutputSize,
    SpatialOp,
    check_pair,
    check_shape,
    checked_area,
    checked_length,
    static_length,
    vectorize_image,
)
from pytensor.tensor.spatial.taps import Sampling, transpose
from pytensor.tensor.subtensor import Subtensor, get_constant_idx
from pytensor.tensor.type import complex_dtypes, discrete_dtypes, float_dtypes, tensor
from pytensor.tensor.variable import TensorVariable


if TYPE_CHECKING:
    from pytensor.tensor import TensorLike

METHODS = {
    "nearest": scales.NEAREST,
    "nearest-exact": scales.NEAREST_EXACT,
    "linear": scales.LINEAR,
}


def _as_scale(value: Any) -> float:
    numbers = int | float | Fraction | np.integer | np.floating
    if isinstance(value, bool) or not isinstance(value, numbers):
        raise TypeError(
            f"scale_factor must hold constant numbers, got {value!r}. "
            "For the output's height and width, which may be symbolic, pass size=."
        )
    if isinstance(value, np.float16 | np.float32) and 0 < value < np.inf:
        # The float64 nearest to this fraction stands for the same one
        value = scales.simplest_fraction(value)
    if not 1 / MAX_LENGTH <= value <= MAX_LENGTH:
        raise ValueError(
            "scale_factor must be positive, finite and within a factor of 2**31 - 1 "
            f"of 1, got {value}"
        )
    return float(value)


def size_entries(size: Sequence[Any]) -> list[Any]:
    """The lengths in the inputs of `Resize` after the image: a vector, or its entries."""
    return [size[0][0], size[0][1]] if len(size) == 1 else list(size)


def _static_entries(size: Sequence[Any]) -> list[int | None]:
    entries = size_entries(size)
    match size[0].owner_op_and_inputs:
        # Constant folding does not see through a slice, as in ``x.shape[-2:]``
        case (Subtensor() as op, whole, *_) if (
            size[0].type.shape == (2,) and whole.ndim == 1 and whole.type.shape[0]
        ):
            [kept] = get_constant_idx(op.idx_list, size[0].owner.inputs)
            entries = [whole[i] for i in range(whole.type.shape[0])[kept]]
    return [static_length(as_length(entry)) for entry in entries]


class BaseResize(SpatialOp):
    """The arguments and the geometry that `Resize` shares with its transpose."""

    __props__ = ("scale_factor", "mode", "antialias", "axes")
    __str__ = SpatialOp.__str__

    #: ``evaluate(xp, dtype, *inputs)`` runs the plain kernels on any array namespace.
    evaluate: Callable[..., Array]

    static_inputs = slice(1, None)

    def __init__(
        self,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        antialias: bool = False,
        axes: Sequence[int] = CHANNELS_FIRST,
    ):
        self.mode = "linear" if mode == "bilinear" else mode
        if not isinstance(mode, str) or self.mode not in METHODS:
            raise ValueError(
                f"mode must be 'nearest', 'nearest-exact' or 'linear', got {mode!r}"
            )
        if antialias and self.mode != "linear":
            raise ValueError(f"antialias=True needs mode='linear', got mode={mode!r}")
        self.scale_factor = (
            None
            if scale_factor is None
            else tuple(map(_as_scale, as_pair("scale_factor", scale_factor)))
        )
        self.antialias = bool(antialias)
        self.axes = as_layout(axes)

    @property
    def fractions(self) -> tuple[tuple[int, int], ...]:
        """The numerator and the denominator for each axis."""
        if self.scale_factor is None:
            return scales.BY_SIZE, scales.BY_SIZE
        fractions = map(scales.simplest_fraction, self.scale_factor)
        return tuple(fraction.as_integer_ratio() for fraction in fractions)

    @property
    def subject(self) -> str:
        """How an error message refers to the output."""
        if self.scale_factor is None:
            return "The output for size"
        return f"The output for scale_factor={self.scale_factor}"

    @property
    def size_rule(self) -> partial:
        if self.scale_factor is None:
            return partial(scales.requested_size, self.subject)
        return partial(scales.scaled_size, self.subject, self.fractions)

    @property
    def sampling_rule(self) -> partial:
        """A function from the input's and the output's size to the taps."""
        method = scales.ANTIALIASED if self.antialias else METHODS[self.mode]
        return partial(scales.resize_samplings, method, self.fractions)

    def perform(
        self, node: Apply, inputs: Sequence[Any], output_storage: OutputStorageType
    ) -> None:
        output_storage[0][0] = self.evaluate(NUMPY, node.out.type.dtype, *inputs)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[i == 0] for i in range(len(node.inputs))]


class Resize(BaseResize):
    """Resize ``x`` by ``scale_factor`` or, without one, to a size. See `resize`.

    The size is a vector of two integers, or two scalars.
    """

    def make_node(self, x: "TensorLike", *size: "TensorLike") -> Apply:  # type: ignore[override]
        image = as_image(x, self.axes)
        inputs = [as_tensor_variable(length) for length in size]
        forms = [[]] if self.scale_factor else [[(2,)], [(None,)], [(), ()]]
        if [length.type.shape for length in inputs] not in forms:
            raise ValueError("Resize takes a scale_factor, or a height and a width")
        dtype = image.type.dtype
        if self.mode == "linear" and dtype in complex_dtypes:
            raise TypeError(f"input must be real for mode='linear', got {dtype}")
        if self.mode == "linear" and dtype in discrete_dtypes:
            dtype = config.floatX
        shape = self.resized_shape(image.type.shape, inputs and _static_entries(inputs))
        return Apply(self, [image, *inputs], [tensor(dtype=dtype, shape=shape)])

    def resized_shape(self, shape: Sequence[Any], requested: Sequence[Any]) -> tuple:
        """The output's static shape, with all the checks that it allows."""
        size: list[int | None] = []
        for axis, length in enumerate(self.size_of(shape)):
            if length is not None:
                checked_length("The input", length)
            if requested:
                length = requested[axis]
            elif length is not None:
                length = scales.scaled_length(
                    self.subject, self.fractions[axis], length
                )
            size.append(
                None if length is None else checked_length(self.subject, length)
            )
        checked_area(self.subject, size[0] or 1, size[1] or 1)
        return self.with_size(shape, size)

    def samplings(self, shape: Sequence[Any], *size: Any) -> tuple[Sampling, ...]:
        if len(size) == 1:  # JAX skips the graph's own assertion
            check_pair(len(size[0]))
        input_size = [int(length) for length in self.size_of(shape)]
        output_size = self.output_size([*input_size, *size_entries(size)])
        return tuple(self.sampling_rule(input_size, output_size))

    def evaluate(self, xp: Namespace, dtype: str, x: Array, *size: Any) -> Array:
        samplings = self.samplings(x.shape, *size)
        if self.mode == "linear":
            return sums.resample(xp, samplings, self.axes, dtype, x)
        return sums.select(xp, samplings, self.axes, x)

    def infer_shape(self, node: Apply, shapes: Sequence[tuple]) -> list[tuple]:
        lengths = [*self.size_of(shapes[0]), *size_entries(node.inputs[1:])]
        return [self.with_size(shapes[0], OutputSize(self).make_node(*lengths).outputs)]

    def pullback(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        cotangents: Sequence[Variable],
    ) -> list[Variable]:
        x, *size = inputs
        if outputs[0].type.dtype in discrete_dtypes:
            grad = zeros_like(x, dtype=config.floatX)
        else:
            op = ResizeGrad(self.scale_factor, self.mode, self.antialias, self.axes)
            grad = op(*cotangents, *self.symbolic_size(x))
        return [grad, *(disconnected_type() for _ in size)]

    def pushforward(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        tangents: Sequence[Variable],
    ) -> list[Variable]:
        if isinstance(tangents[0].type, DisconnectedType):
            return [tangents[0]]
        if outputs[0].type.dtype in discrete_dtypes:
            return [zeros_like(outputs[0])]
        return self.make_node(tangents[0], *inputs[1:]).outputs


class ResizeGrad(BaseResize):
    """The transpose of `Resize`: takes a cotangent and the input's height and width."""

    def make_node(  # type: ignore[override]
        self, cotangent: "TensorLike", height: "TensorLike", width: "TensorLike"
    ) -> Apply:
        g, size = as_image(cotangent, self.axes), [as_length(height), as_length(width)]
        if g.type.dtype not in float_dtypes:
            raise TypeError(f"cotangent must hold floats, got {g.type.dtype}")
        shape = self.with_size(g.type.shape, [*map(static_length, size)])
        return Apply(self, [g, *size], [tensor(dtype=g.type.dtype, shape=shape)])

    def samplings(self, shape: Sequence[Any], *size: Any) -> tuple[Sampling, ...]:
        requested = () if self.scale_factor else self.size_of(shape)
        resized = self.output_size([*size, *requested])
        check_shape(shape, self.with_size(shape, resized))
        return tuple(map(transpose, self.sampling_rule([*map(int, size)], resized)))

    def evaluate(self, xp: Namespace, dtype: str, g: Array, *size: Any) -> Array:
        return sums.resample(xp, self.samplings(g.shape, *size), self.axes, dtype, g)

    def infer_shape(self, node: Apply, shapes: Sequence[tuple]) -> list[tuple]:
        size = [as_length(n).astype("int64") for n in node.inputs[1:]]
        return [self.with_size(shapes[0], size)]

    def pullback(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        cotangents: Sequence[Variable],
    ) -> list[Variable]:
        op = Resize(self.scale_factor, self.mode, self.antialias, self.axes)
        size = [] if self.scale_factor else self.symbolic_size(inputs[0])
        transposed = op.make_node(cotangents[0], *size)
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


_vectorize_node.register(BaseResize, vectorize_image)


@register_canonicalize
@register_specialize
@node_rewriter([OutputSize])
def local_size_checked_twice(fgraph: FunctionGraph, node: Apply) -> list | None:
    """A requested size needs no second check, which would hide that two shapes are equal."""
    if not isinstance(node.op.op, Resize) or node.op.op.scale_factor:
        return None
    size = node.inputs[2:]
    source = size[0].owner
    if source and isinstance(source.op, OutputSize) and size == source.outputs:
        return size
    return None


def _as_size(size: Any) -> list[Any]:
    if not (isinstance(size, TensorVariable) and size.type.ndim == 1):
        return [
            as_length(n if isinstance(n, Variable) else as_int("size", n, 1))
            for n in as_pair("size", size)
        ]
    message = "size must be one value or a pair"
    if size.type.shape == (2,):
        # Vectorizing can tell that separate entries are the same for the whole batch
        stacked = size.owner and isinstance(size.owner.op, MakeVector)
        return list(size.owner.inputs) if stacked else [size]
    if size.type.shape != (None,):
        raise ValueError(f"{message}, got {size.type}")
    return [CheckAndRaise(ValueError, message)(size, eq(size.shape[0], 2))]


def _warn_if_size_was_meant(scale_factor: Any) -> None:
    pair = as_pair("scale_factor", scale_factor)
    if all(isinstance(scale, int | np.integer) and scale > 32 for scale in pair):
        warnings.warn(
            f"scale_factor={scale_factor!r} multiplies the height and the width. For an "
            f"output of that many pixels, pass size={scale_factor!r}. For such a scale, "
            "pass floats.",
            stacklevel=3,
        )


def resize(
    input: "TensorLike",
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    *,
    size: "TensorLike | Sequence[TensorLike] | None" = None,
    antialias: bool = False,
    axes: Sequence[int] = (-2, -1),
) -> TensorVariable:
    """Resize two axes. This is also ``pytensor.tensor.resize_2d``.

    Parameters
    ----------
    input : TensorLike
        Images. Every axis but ``axes`` is a batch axis.
    scale_factor : float or pair of float, optional
        The scale ``s``. An axis of ``n`` pixels gets ``floor(n * s)``. A float stands
        for the simplest fraction that rounds to it, so 100 pixels at 0.29 give 29.
        Here and in ``size``, one number means both axes.
    mode : {"nearest", "nearest-exact", "linear"}
        With ``"nearest"``, output ``i`` copies input ``floor(i / s)``. With
        ``"nearest-exact"`` it copies ``floor((i + 1/2) / s)``, under its centre, which
        keeps a mask in line with its image. With ``"linear"`` (or ``"bilinear"``), it
        interpolates at ``(i + 1/2) / s - 1/2``, clamped to the image.
    size : int or pair of int, optional
        The output's height and width, in place of ``scale_factor``. Then
        ``s = size / n``. May be symbolic, as in ``size=other.shape[-2:]``.
    antialias : bool
        When shrinking linearly, widen the filter by ``1 / s`` so that no pixel is
        skipped.
    axes : pair of int
        The height and the width: ``(-2, -1)`` for NCHW, and ``(-3, -2)`` for
        channels-last data. Any other pair goes through transposes.

    Returns
    -------
    TensorVariable
        Of the input's dtype, except that linear resizing of integers and booleans
        gives ``config.floatX``. A linear output lies between the least and the greatest
        pixel that it weighs. NaN and infinities reach only the outputs that weigh them.

    Examples
    --------
    >>> import numpy as np
    >>> import pytensor.tensor as pt
    >>> x = pt.dmatrix("x")
    >>> image = np.array([[0.0, 4.0]])
    >>> pt.resize_2d(x, 2).eval({x: image})
    array([[0., 0., 4., 4.],
           [0., 0., 4., 4.]])
    >>> pt.resize_2d(x, size=(1, 4), mode="linear").eval({x: image})
    array([[0., 1., 3., 4.]])

    A photograph from Pillow has its channels last:

    >>> photo = pt.tensor("photo", dtype="uint8", shape=(300, 451, 3))
    >>> pt.resize_2d(photo, size=(224, 224), axes=(-3, -2)).type.shape
    (224, 224, 3)
    """
    if (scale_factor is None) == (size is None):
        raise ValueError(
            "Give exactly one of scale_factor and size, "
            f"got scale_factor={scale_factor!r} and size={size!r}"
        )
    _warn_if_size_was_meant(scale_factor)

    def layer(x: TensorVariable, layout: tuple[int, int]) -> Variable:
        op = Resize(scale_factor, mode, antialias, layout)
        return cast(Variable, op(x, *([] if size is None else _as_size(size))))

    return apply_on_axes(layer, input, axes)
