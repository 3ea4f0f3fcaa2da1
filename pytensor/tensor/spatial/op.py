"""The base classes of the spatial Ops."""

from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import TypeVar

import numpy as np

from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op, OutputStorageType
from pytensor.tensor import TensorLike
from pytensor.tensor.basic import zeros_like
from pytensor.tensor.spatial.arguments import CHANNELS_FIRST, as_image, as_length
from pytensor.tensor.spatial.kernels.resample import integer_mean, resample, select
from pytensor.tensor.spatial.size import (
    OutputSize,
    Variables,
    check_area,
    check_shape,
    static_length,
)
from pytensor.tensor.spatial.windows import transpose
from pytensor.tensor.type import discrete_dtypes, float_dtypes, tensor


Related = TypeVar("Related", bound="SpatialOp")

#: Passed as the requested length if the Op takes none
NO_LENGTH = 0


class SpatialOp(Op):
    """Gives the two ``axes`` of an array a new size. Every other axis is batch.

    A subclass says how by a rule for each axis, and a function that lays a rule on a length.
    """

    __props__: tuple[str, ...]
    axes = CHANNELS_FIRST
    #: Which inputs are lengths. They may be symbolic, but JAX must know them as it traces.
    static_inputs = slice(1, None)
    #: The rules for the height and for the width
    rules: Callable[[], list]
    #: ``lay_axis(subject, rule, input_length, requested_length)`` gives checked windows
    lay_axis: Callable
    #: How an error message refers to the output
    subject: Callable[[], str]

    @staticmethod
    def check_argument(value: object) -> None:
        if isinstance(value, np.ma.MaskedArray):
            raise TypeError(
                "A masked array would lose its mask. Fill it first, as in x.filled(np.nan)."
            )

    def lay_axes(
        self, input_size: Sequence[int], requested_size: Sequence[int]
    ) -> tuple:
        """The windows on both axes. ``requested_size`` is empty if the Op takes none."""
        height, width = map(int, input_size)
        new_height, new_width = map(int, requested_size or (NO_LENGTH, NO_LENGTH))
        subject, (row_rule, col_rule) = self.subject(), self.rules()
        rows = self.lay_axis(subject, row_rule, height, new_height)
        cols = self.lay_axis(subject, col_rule, width, new_width)
        check_area(subject, rows.output_length, cols.output_length)
        return rows, cols

    def output_size(self, lengths: Sequence[int]) -> tuple[int, ...]:
        """Given the inputs of `OutputSize`."""
        rows, cols = self.lay_axes(lengths[:2], lengths[2:])
        return rows.output_length, cols.output_length

    def related(self, op_type: type[Related]) -> Related:
        """An Op of another type with the same arguments."""
        return op_type(*(getattr(self, name) for name in self.__props__))

    def size_of(self, shape: Sequence) -> tuple:
        return shape[self.axes[0]], shape[self.axes[1]]

    def with_size(self, shape: Sequence, size: Sequence) -> tuple:
        resized = list(shape)
        resized[self.axes[0]], resized[self.axes[1]] = size
        return tuple(resized)

    def symbolic_size(self, x: Variable) -> list:
        """The size of a variable, as numbers where it is static."""
        return [x.type.shape[axis] or x.shape[axis] for axis in self.axes]  # type: ignore[attr-defined]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        lengths = node.inputs[self.static_inputs]
        arrays = node.inputs[: self.static_inputs.start]
        return [[True] for _ in arrays] + [[False] for _ in lengths]


class WindowOp(SpatialOp):
    """Reduces the windows of an image, by default to their weighted sums."""

    #: Whether a size follows the image among the inputs
    takes_size = False
    #: Whether each window holds one pixel, so that no arithmetic is needed
    copies_pixels = False
    #: Whether each output is a plain mean, with equal weights
    averages = False

    def averages_integers(self, node: Apply) -> bool:
        return self.averages and node.inputs[0].type.dtype in discrete_dtypes

    def windows(self, shape: Sequence[int], *size: int) -> tuple:
        """The checked windows, given the first input's shape and the lengths among the rest."""
        return self.lay_axes(self.size_of(shape), size)

    def output_shape(self, shape: Sequence[int], *size: int) -> tuple:
        rows, cols = self.windows(shape, *size)
        return self.with_size(shape, (rows.output_length, cols.output_length))

    def inferred_shape(self, shape: Sequence, *size: Variable) -> tuple:
        lengths = self.size_of(shape)
        node = OutputSize(self).make_node(*lengths, *size)
        return self.with_size(shape, node.outputs)

    def evaluate(
        self, xp: ModuleType, node: Apply, x: np.ndarray, *size: int
    ) -> np.ndarray:
        """The output, computed by ``xp``, before it is rounded to its dtype."""
        windows = self.windows(x.shape, *size)
        if self.copies_pixels:
            return select(xp, windows, x)
        if self.averages_integers(node):
            dtype = node.inputs[0].type.dtype
            return integer_mean(xp, partial(resample, xp), windows, dtype, x)  # type: ignore[no-any-return]
        return resample(xp, windows, x)

    def perform(self, node: Apply, inputs: Sequence, out: OutputStorageType) -> None:
        for value in inputs:
            self.check_argument(value)
        # An output too large for memory fails here, before any table is built for it
        shape = self.output_shape(inputs[0].shape, *inputs[self.static_inputs])
        result = np.empty(shape, node.out.type.dtype)
        with np.errstate(invalid="ignore", over="ignore"):
            result[...] = self.evaluate(np, node, *inputs)
        out[0][0] = result

    def pushforward(
        self, inputs: Variables, outputs: Variables, tangents: Variables
    ) -> list[Variable]:
        if isinstance(tangents[0].type, DisconnectedType):
            return [tangents[0]]
        if outputs[0].type.dtype in discrete_dtypes:
            return [zeros_like(outputs[0])]
        return self.make_node(tangents[0], *inputs[1:]).outputs


class TransposedWindowOp(WindowOp):
    """The gradient of weighted sums. Takes a cotangent and the input's height and width."""

    #: The Op of which this is the transpose
    forward: type[WindowOp]

    def make_node(  # type: ignore[override]
        self, cotangent: TensorLike, height: TensorLike, width: TensorLike
    ) -> Apply:
        g, size = as_image(cotangent, self.axes), [as_length(height), as_length(width)]
        if g.type.dtype not in float_dtypes:
            raise TypeError(f"cotangent must hold floats, got {g.type.dtype}")
        shape = self.with_size(g.type.shape, [static_length(n) for n in size])
        return Apply(self, [g, *size], [tensor(dtype=g.type.dtype, shape=shape)])

    def windows(self, shape: Sequence[int], *size: int) -> tuple:
        # The forward Op went from `size` to the size of the cotangent
        rows, cols = self.lay_axes(input_size=size, requested_size=self.size_of(shape))
        expected = self.with_size(shape, (rows.output_length, cols.output_length))
        check_shape(shape, expected)
        check_area("The gradient", rows.input_length, cols.input_length)
        return transpose(rows), transpose(cols)

    def infer_shape(self, node: Apply, shapes: Sequence[tuple]) -> list[tuple]:
        size = [as_length(n).astype("int64") for n in node.inputs[1:]]
        return [self.with_size(shapes[0], size)]

    def pullback(
        self, inputs: Variables, outputs: Variables, cotangents: Variables
    ) -> list[Variable]:
        op = self.related(self.forward)
        size = self.symbolic_size(inputs[0]) if op.takes_size else []
        transposed = op.make_node(cotangents[0], *size)
        return [transposed.out, disconnected_type(), disconnected_type()]
