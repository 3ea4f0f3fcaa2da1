"""Nearest and linear resizing of the last two axes."""

from collections.abc import Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from pytensor.configdefaults import config
from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import OutputStorageType
from pytensor.graph.replace import _vectorize_node
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import (
    MakeVector,
    get_scalar_constant_value,
    zeros_like,
)
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.exceptions import NotScalarConstantError
from pytensor.tensor.math import eq
from pytensor.tensor.resample import (
    Sampling,
    sampling,
    scaled_length,
    simplest_fraction,
)
from pytensor.tensor.spatial import (
    MAX_LENGTH,
    OutputSize,
    SpatialOp,
    as_image,
    as_int,
    as_length,
    as_pair,
    check_shape,
    unbatch,
)
from pytensor.tensor.subtensor import Subtensor, get_constant_idx
from pytensor.tensor.type import complex_dtypes, discrete_dtypes, float_dtypes, tensor
from pytensor.tensor.variable import TensorVariable


if TYPE_CHECKING:
    from scipy.sparse import sparray

    from pytensor.tensor import TensorLike


def _as_scale(value: Any) -> float:
    numbers = int | float | Fraction | np.integer | np.floating
    if isinstance(value, bool) or not isinstance(value, numbers):
        raise TypeError(f"scale_factor must hold constant numbers, got {value!r}")
    if isinstance(value, np.float16 | np.float32) and 0 < value < np.inf:
        # The float64 nearest to this fraction stands for the same one
        value = simplest_fraction(value)
    if not 1 / MAX_LENGTH <= value <= MAX_LENGTH:
        raise ValueError(
            "scale_factor must be positive, finite and within a factor of 2**31 - 1 "
            f"of 1, got {value}"
        )
    return float(value)


def _size(x: TensorVariable) -> list[Any]:
    return [x.type.shape[axis] or x.shape[axis] for axis in (-2, -1)]


def _static_length(length: Variable) -> int | None:
    try:
        return int(get_scalar_constant_value(length))
    except NotScalarConstantError:
        return None


def _multiply(x: np.ndarray, matrices: Sequence["sparray"], dtype: str) -> np.ndarray:
    """Apply one matrix to each spatial axis in float64, the more shrinking one first."""
    for axis in sorted((-2, -1), key=lambda a: np.divide(*matrices[a].shape)):
        x = np.moveaxis(x, axis, 0)
        columns = np.ascontiguousarray(x, "float64").reshape(len(x), x.size // len(x))
        product = matrices[axis] @ columns
        x = np.moveaxis(product.reshape(len(product), *x.shape[1:]), 0, axis)
    return np.ascontiguousarray(x, dtype)


class BaseResize(SpatialOp):
    """The sampling rule that `Resize` shares with its transpose.

    Both are linear in their first input. Any further inputs are lengths.
    """

    __props__ = ("scale_factor", "mode", "antialias")

    length_rule = staticmethod(scaled_length)

    def __init__(
        self,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        antialias: bool = False,
    ):
        if mode not in ("nearest", "linear", "bilinear"):
            raise ValueError(f"mode must be 'nearest' or 'linear', got {mode!r}")
        if antialias and mode == "nearest":
            raise ValueError("antialias=True needs mode='linear', got mode='nearest'")
        self.scale_factor = (
            None
            if scale_factor is None
            else tuple(map(_as_scale, as_pair("scale_factor", scale_factor)))
        )
        self.mode = "nearest" if mode == "nearest" else "linear"
        self.antialias = bool(antialias)

    @property
    def parameters(self) -> tuple[tuple[int, ...], ...]:
        scales = self.scale_factor or ()
        return tuple(simplest_fraction(s).as_integer_ratio() for s in scales)

    @property
    def subject(self) -> str:
        if self.scale_factor is None:
            return "The output for size"
        return f"The output for scale_factor={self.scale_factor}"

    def samplings(self, size: Sequence[Any], target: Sequence[Any]) -> list[Sampling]:
        """The height's and the width's. ``target`` counts only without a scale factor."""
        size = [int(n) for n in size]
        target = self.output_size(size, () if self.scale_factor else target)
        scales = self.parameters or list(zip(target, size, strict=True))
        return [
            sampling(n, m, p, q, self.mode == "linear", self.antialias)
            for n, m, (p, q) in zip(size, target, scales, strict=True)
        ]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[i == 0] for i in range(len(node.inputs))]

    def pullback(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        cotangents: Sequence[Variable],
    ) -> list[Variable]:
        x, *lengths = cast(Sequence[TensorVariable], inputs)
        props = (self.scale_factor, self.mode, self.antialias)
        size = _size(x)
        if outputs[0].type.dtype in discrete_dtypes:
            grad = zeros_like(x, dtype=config.floatX)
        elif isinstance(self, Resize):
            grad = ResizeGrad(*props)(*cotangents, *size)
        else:
            grad = Resize(*props)(*cotangents, *(() if self.scale_factor else size))
        return [grad, *(disconnected_type() for _ in lengths)]

    def pushforward(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        tangents: Sequence[Variable],
    ) -> list[Variable]:
        if isinstance(tangents[0].type, DisconnectedType):
            return [tangents[0]]
        return self.make_node(tangents[0], *inputs[1:]).outputs


class Resize(BaseResize):
    """Resize ``x`` by ``scale_factor`` or, without one, to a height and width.

    See `resize`.
    """

    def make_node(self, x: "TensorLike", *size: "TensorLike") -> Apply:  # type: ignore[override]
        x = as_image(x)
        if len(size) != (0 if self.scale_factor else 2):
            raise ValueError("Resize takes a scale_factor, or a height and a width")
        dtype = x.type.dtype
        if self.mode == "linear" and dtype in complex_dtypes:
            raise TypeError(f"input must be real for mode='linear', got {dtype}")
        if self.mode == "linear" and dtype in discrete_dtypes:
            dtype = config.floatX
        lengths = [as_length(n) for n in size]
        static = self.output_size(x.type.shape[-2:], [*map(_static_length, lengths)])
        out = tensor(dtype=dtype, shape=(*x.type.shape[:-2], *static))
        return Apply(self, [x, *lengths], [out])

    def perform(
        self, node: Apply, inputs: Sequence[Any], output_storage: OutputStorageType
    ) -> None:
        x, *size = inputs
        rows, cols = (axis.matrix() for axis in self.samplings(x.shape[-2:], size))
        if self.mode == "nearest":
            out = np.ascontiguousarray(x[..., rows.indices[:, None], cols.indices])
        else:
            out = _multiply(x, (rows, cols), node.outputs[0].type.dtype)
        output_storage[0][0] = out

    def infer_shape(self, node: Apply, shapes: Sequence[tuple]) -> list[tuple]:
        size = node.inputs[1:] or OutputSize(self).make_node(*shapes[0][-2:]).outputs
        return [(*shapes[0][:-2], *(as_length(n).astype("int64") for n in size))]


class ResizeGrad(BaseResize):
    """The transpose of `Resize`: takes a cotangent and the input's height and width."""

    def make_node(  # type: ignore[override]
        self, cotangent: "TensorLike", height: "TensorLike", width: "TensorLike"
    ) -> Apply:
        g, lengths = as_image(cotangent), [as_length(height), as_length(width)]
        if g.type.dtype not in float_dtypes:
            raise TypeError(f"cotangent must hold floats, got {g.type.dtype}")
        shape = (*g.type.shape[:-2], *map(_static_length, lengths))
        return Apply(self, [g, *lengths], [tensor(dtype=g.type.dtype, shape=shape)])

    def samplings_for(
        self, shape: Sequence[int], size: Sequence[Any]
    ) -> list[Sampling]:
        """The samplings that took an input of this size to a cotangent of this shape."""
        rows, cols = self.samplings(size, shape[-2:])
        check_shape(shape, (*shape[:-2], rows.m, cols.m))
        return [rows, cols]

    def perform(
        self, node: Apply, inputs: Sequence[Any], output_storage: OutputStorageType
    ) -> None:
        g, *size = inputs
        matrices = [axis.matrix().T for axis in self.samplings_for(g.shape, size)]
        output_storage[0][0] = _multiply(g, matrices, g.dtype)

    def infer_shape(self, node: Apply, shapes: Sequence[tuple]) -> list[tuple]:
        size = (as_length(n).astype("int64") for n in node.inputs[1:])
        return [(*shapes[0][:-2], *size)]


@_vectorize_node.register(BaseResize)
def _vectorize_resize(
    op: BaseResize, node: Apply, x: TensorVariable, *lengths: TensorVariable
) -> Apply:
    return op.make_node(x, *(unbatch(n, n.ndim) for n in lengths))


def _entry(vector: Any, i: int) -> Any:
    """``vector[i]``, built from scalars, which stay concrete under JAX as vectors do not."""
    match vector.owner_op_and_inputs:
        case (MakeVector(), *entries):
            return entries[i]
        case (Elemwise() as op, *inputs):
            return op(*(_entry(v, i) for v in inputs))
        case (Subtensor() as op, whole, *_) if whole.ndim == 1 and whole.type.shape[0]:
            [index] = get_constant_idx(op.idx_list, vector.owner.inputs)
            return _entry(whole, range(whole.type.shape[0])[index][i])
    return vector[0 if vector.type.shape == (1,) else i]


def _checked_size(op: Resize, x: TensorVariable, size: Any) -> list[Any]:
    if isinstance(size, TensorVariable) and size.type.ndim == 1:
        message = "size must be one value or a pair"
        if size.type.shape == (None,):
            size = CheckAndRaise(ValueError, message)(size, eq(size.shape[0], 2))
        elif size.type.shape != (2,):
            raise ValueError(f"{message}, got {size.type}")
        size = [_entry(size, i) for i in range(2)]
    lengths = [
        as_length(n if isinstance(n, Variable) else as_int("size", n, 1))
        for n in as_pair("size", size)
    ]
    # Symbolic lengths are checked before anything, `zeros_like` say, allocates by them
    checked = OutputSize(op).make_node(*_size(x), *lengths).outputs
    static = map(_static_length, lengths)
    return [c if s is None else s for c, s in zip(checked, static, strict=True)]


def resize(
    input: "TensorLike",
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    *,
    size: "TensorLike | Sequence[TensorLike] | None" = None,
    antialias: bool = False,
) -> TensorVariable:
    """Resize the last two axes.

    Parameters
    ----------
    input : TensorLike
        Images of shape ``(..., height, width)``, for instance NCHW.
    scale_factor : float or pair of float, optional
        The scale ``s``. An axis of ``n`` pixels gets ``floor(n * s)``. A float stands
        for the simplest fraction that rounds to it, so 100 pixels at 0.29 give 29.
        Here and in ``size``, one number means both axes.
    mode : {"nearest", "linear"}
        With ``"nearest"``, output ``i`` copies input ``floor(i / s)``. With
        ``"linear"`` (or ``"bilinear"``), it interpolates at ``(i + 1/2) / s - 1/2``,
        clamped to the image.
    size : int or pair of int, optional
        The output's height and width, in place of ``scale_factor``. Then
        ``s = size / n``. May be symbolic, as in ``size=other.shape[-2:]``.
    antialias : bool
        When shrinking linearly, widen the filter by ``1 / s`` so that no pixel is
        skipped.

    Returns
    -------
    TensorVariable
        Of the input's dtype, except that linear resizing of integers and booleans
        gives ``config.floatX``. Linear output is computed in float64 and rounded once.
        NaN and infinities reach only the outputs that give them some weight.

    Examples
    --------
    >>> import numpy as np
    >>> import pytensor.tensor as pt
    >>> from pytensor.tensor.resize import resize
    >>> x = pt.dmatrix("x")
    >>> image = np.array([[0.0, 4.0]])
    >>> resize(x, 2).eval({x: image})
    array([[0., 0., 4., 4.],
           [0., 0., 4., 4.]])
    >>> resize(x, size=(1, 4), mode="linear").eval({x: image})
    array([[0., 1., 3., 4.]])
    """
    if (scale_factor is None) == (size is None):
        raise ValueError(
            "Give exactly one of scale_factor and size, "
            f"got scale_factor={scale_factor!r} and size={size!r}"
        )
    op, x = Resize(scale_factor, mode, antialias), as_image(input)
    lengths = [] if size is None else _checked_size(op, x, size)
    return cast(TensorVariable, op(x, *lengths))
