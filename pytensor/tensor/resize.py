"""Nearest, linear, area and conservative resizing of two axes."""

import warnings
from collections.abc import Sequence
from fractions import Fraction
from functools import partial

import numpy as np

from pytensor.configdefaults import config
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorLike
from pytensor.tensor.basic import MakeVector, as_tensor_variable, zeros_like
from pytensor.tensor.math import eq
from pytensor.tensor.shape import Shape
from pytensor.tensor.spatial.arguments import (
    MAX_LENGTH,
    apply_on_axes,
    as_axes,
    as_image,
    as_int,
    as_layout,
    as_length,
    as_pair,
)
from pytensor.tensor.spatial.op import NO_LENGTH, TransposedWindowOp, WindowOp
from pytensor.tensor.spatial.sampling import (
    ANTIALIASED,
    METHODS,
    TO_SIZE,
    SamplingRule,
    sampling_windows,
    simplest_fraction,
)
from pytensor.tensor.spatial.size import (
    Variables,
    check_static_area,
    checked_length,
    static_length,
)
from pytensor.tensor.subtensor import Subtensor, get_constant_idx
from pytensor.tensor.type import complex_dtypes, discrete_dtypes, tensor
from pytensor.tensor.variable import TensorVariable


def _as_scale(value: object) -> float:
    numbers = int | float | Fraction | np.integer | np.floating
    if isinstance(value, bool) or not isinstance(value, numbers):
        raise TypeError(
            f"scale_factor must hold constant numbers, got {value!r}. "
            "For the output's height and width, which may be symbolic, pass size=."
        )
    if isinstance(value, np.float16 | np.float32) and 0 < value < np.inf:
        # np.float32(0.6) means 3/5, as 0.6 does. Merely widened, it would not.
        value = simplest_fraction(value)
    if not 1 / MAX_LENGTH <= value <= MAX_LENGTH:
        raise ValueError(
            "scale_factor must be positive, finite and within a factor of 2**31 - 1 "
            f"of 1, got {value}"
        )
    return float(value)


def _entries_of_pair(size: TensorVariable) -> list:
    """The two scalars in a vector, taken straight from their source if that is in sight.

    Indexing the vector would hide a static length, and JAX would trace the result.
    """
    match size.owner_op_and_inputs:
        case (MakeVector(), height, width):
            return [height, width]
        case (Subtensor() as op, shape, *_) if isinstance(shape.owner_op, Shape):
            # As in `x.shape[-2:]`
            [bounds] = get_constant_idx(op.idx_list, size.owner.inputs)
            all_axes = range(shape.type.shape[0])
            return [shape[axis] for axis in all_axes[bounds]]  # type: ignore[index]
    return [size[0], size[1]]


def as_size(size: object) -> list:
    """Read a size as two scalars or, if it is a vector of unknown length, as that."""
    if isinstance(size, TensorVariable) and size.type.ndim == 1:
        message = "size must be one value or a pair"
        if size.type.shape == (None,):
            return [CheckAndRaise(ValueError, message)(size, eq(size.shape[0], 2))]
        if size.type.shape != (2,):
            raise ValueError(f"{message}, got {size.type}")
        return _entries_of_pair(size)
    pair = as_pair("size", size)
    return [n if isinstance(n, Variable) else as_int("size", n, 1) for n in pair]


def size_entries(size: Sequence) -> list:
    """The height and the width, given the result of `as_size`."""
    if len(size) == 1:
        [vector] = size
        return [vector[0], vector[1]]
    return list(size)


class BaseResize(WindowOp):
    """The arguments and the geometry that `Resize` shares with its transpose."""

    __props__ = ("scale_factor", "mode", "antialias", "axes")

    lay_axis = staticmethod(sampling_windows)

    def __init__(
        self,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        antialias: bool = False,
        axes: Sequence[int] = (-2, -1),
    ):
        self.mode = "linear" if mode == "bilinear" else mode
        if self.mode not in list(METHODS):
            raise ValueError(f"mode must be one of {list(METHODS)}, got {mode!r}")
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
    def takes_size(self) -> bool:  # type: ignore[override]
        return self.scale_factor is None

    def rules(self) -> list[SamplingRule]:
        method = ANTIALIASED if self.antialias else METHODS[self.mode]
        scales = map(simplest_fraction, self.scale_factor or (TO_SIZE, TO_SIZE))
        return [
            SamplingRule(method, scale.numerator, scale.denominator, axis)
            for scale, axis in zip(scales, self.axes, strict=True)
        ]

    def subject(self) -> str:
        cause = "size" if self.takes_size else f"scale_factor={self.scale_factor}"
        return f"The output for {cause}"


class Resize(BaseResize):
    """Resize ``x`` by ``scale_factor`` or, without one, to a size. See `resize_2d`.

    The size is two scalars, or a vector of two integers.
    """

    @property
    def copies_pixels(self) -> bool:  # type: ignore[override]
        return self.mode in ("nearest", "nearest-exact")

    @property
    def averages(self) -> bool:  # type: ignore[override]
        return self.mode == "area"

    def make_node(self, x: TensorLike, *size: TensorLike) -> Apply:  # type: ignore[override]
        image = as_image(x, self.axes)
        lengths = [as_tensor_variable(length) for length in size]
        if self.takes_size:
            is_vector = len(lengths) == 1 and lengths[0].type.shape in ((2,), (None,))
            well_formed = is_vector or len(lengths) == 2
        else:
            well_formed = not lengths
        if not well_formed:
            raise ValueError("Resize takes a scale_factor, or a height and a width")

        dtype = image.type.dtype
        if not self.copies_pixels:
            if dtype in complex_dtypes:
                raise TypeError(
                    f"input must be real for mode={self.mode!r}, got {dtype}"
                )
            if dtype in discrete_dtypes:
                dtype = config.floatX

        static_size = self._static_size(image, size_entries(lengths))
        shape = self.with_size(image.type.shape, static_size)
        return Apply(self, [image, *lengths], [tensor(dtype=dtype, shape=shape)])

    def _static_size(self, image: Variable, requested: list) -> list[int | None]:
        """The output's size, as far as it is static. Checks every length that is."""
        input_size, subject = self.size_of(image.type.shape), self.subject()
        for n in input_size:
            if n is not None:
                checked_length("The input", n)

        if self.takes_size:
            size = [static_length(as_length(m)) for m in requested]
            for m in size:
                if m is not None:
                    checked_length(subject, m)
        else:
            size = [
                None
                if n is None
                else sampling_windows(subject, rule, n, NO_LENGTH).output_length
                for rule, n in zip(self.rules(), input_size, strict=True)
            ]
        check_static_area(subject, size)
        return size

    def windows(self, shape: Sequence[int], *size: int) -> tuple:
        # JAX skips the graph's own assertion that a vector is a pair
        if len(size) == 1:
            size = as_pair("size", size[0])
        return super().windows(shape, *size)

    def infer_shape(self, node: Apply, shapes: Sequence[tuple]) -> list[tuple]:
        return [self.inferred_shape(shapes[0], *size_entries(node.inputs[1:]))]

    def pullback(
        self, inputs: Variables, outputs: Variables, cotangents: Variables
    ) -> list[Variable]:
        x, *size = inputs
        if outputs[0].type.dtype in discrete_dtypes:
            grad = zeros_like(x, dtype=config.floatX)
        else:
            grad = self.related(ResizeGrad)(*cotangents, *self.symbolic_size(x))
        return [grad, *(disconnected_type() for _ in size)]


class ResizeGrad(BaseResize, TransposedWindowOp):
    """The transpose of `Resize`: takes a cotangent and the input's height and width."""

    forward = Resize


def _warn_if_size_was_meant(scale_factor: object) -> None:
    """PyTorch's second argument is the size, and here that asks for a vast image."""
    pair = as_pair("scale_factor", scale_factor)
    if not all(isinstance(scale, int | np.integer) for scale in pair):
        return
    # One number up to 32 is a network's usual scale. A pair is more likely a size.
    greatest_usual_scale = 32 if np.ndim(scale_factor) == 0 else 4  # type: ignore[arg-type]
    if min(pair) > greatest_usual_scale:
        warnings.warn(
            f"scale_factor={scale_factor!r} multiplies the height and the width. For an "
            f"output of that many pixels, pass size={scale_factor!r}. For such a scale, "
            "pass floats.",
            stacklevel=3,
        )


def resize_2d(
    input: TensorLike,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    *,
    size: TensorLike | Sequence[TensorLike | None] | None = None,
    antialias: bool = False,
    axes: Sequence[int] = (-2, -1),
) -> TensorVariable:
    """Resize two axes of an array.

    Parameters
    ----------
    input : TensorLike
        Images. Every axis but ``axes`` is a batch axis.
    scale_factor : float or pair of float, optional
        The scale ``s``. An axis of ``n`` pixels gets ``floor(n * s)``. A float stands
        for the simplest fraction that rounds to it, so 100 pixels at 0.29 give 29.
        Here and in ``size``, one number means both axes.
    mode : {"nearest", "nearest-exact", "linear", "area", "conservative"}
        What output ``i`` is, of ``m`` outputs from ``n`` pixels:

        - ``"nearest"`` copies input ``floor(i / s)``.
        - ``"nearest-exact"`` copies ``floor((i + 1/2) / s)``, under its centre, which
          keeps a mask in line with its image.
        - ``"linear"``, or ``"bilinear"``, interpolates at ``(i + 1/2) / s - 1/2``,
          clamped to the image.
        - ``"area"``, PyTorch's adaptive pooling, is the plain mean of the inputs from
          ``floor(i * n / m)`` to ``ceil((i + 1) * n / m) - 1``. A pixel on a boundary
          counts in full on both sides, so **this does not keep the image's mean**:
          ``[0, 9, 0]`` becomes ``[4.5, 4.5]``.
        - ``"conservative"`` weighs each pixel by its overlap with the interval from
          ``i * n / m`` to ``(i + 1) * n / m``, and so keeps the mean: ``[0, 9, 0]``
          becomes ``[3, 3]``. To keep the total, multiply by the input's number of pixels
          over the output's.
    size : int or pair of int, optional
        The output's height and width, in place of ``scale_factor``. Then
        ``s = size / n``. May be symbolic, as in ``size=other.shape[-2:]``. `None` in a
        pair keeps that axis's length.
    antialias : bool
        When shrinking linearly, widen the filter by ``1 / s`` so that no pixel is
        skipped.
    axes : pair of int
        The height and the width: ``(-2, -1)`` for NCHW, and ``(-3, -2)`` for
        channels-last data. Any other pair goes through transposes.

    Returns
    -------
    TensorVariable
        Of the input's dtype, except that a blend (any mode but the two nearest) of integers
        or booleans is ``config.floatX``. A blend lies between the least and the greatest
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
    >>> pt.resize_2d(x, size=(None, 2), mode="conservative").eval({x: [[0, 9, 0]]})
    array([[3., 3.]])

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
    make_op = partial(Resize, scale_factor, mode, antialias)
    if size is None:
        return apply_on_axes(make_op, axes, input)

    x = as_tensor_variable(input)
    if not isinstance(size, Variable):
        size = [
            x.shape[axis] if length is None else length
            for length, axis in zip(
                as_pair("size", size), as_axes(axes, x.ndim), strict=True
            )
        ]
    return apply_on_axes(make_op, axes, x, *as_size(size))


# The short name, for importing from this module. `pt.resize` is the module itself.
resize = resize_2d
