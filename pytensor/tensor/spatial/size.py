"""The height and width of an output: the checks, and the Op that computes them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op, OutputStorageType
from pytensor.tensor import TensorLike
from pytensor.tensor.basic import get_scalar_constant_value
from pytensor.tensor.spatial.arguments import MAX_LENGTH, as_length
from pytensor.tensor.type import lscalar


if TYPE_CHECKING:
    from pytensor.tensor.spatial.op import SpatialOp

Variables = Sequence[Variable]

#: Far beyond memory. Refusing such a plane spares building its index tables first.
MAX_AREA = 2**36


class SizeError(ValueError):
    """Formats its message itself, so that a caller in Numba need not compile formatting.

    The message must be a constant, and no variable that is assigned twice. Before 0.68,
    Numba would take such a one's text from any other `raise` with values of the same types.
    """

    def __init__(self, message: str, *values: object):
        super().__init__(message.format(*values) if values else message)


def checked_length(subject: str, length: int) -> int:
    if not 1 <= length <= MAX_LENGTH:
        message = "{} has a spatial length of {}, outside 1 to 2**31 - 1"
        raise SizeError(message, subject, length)
    return length


def check_area(subject: str, height: int, width: int) -> None:
    if height * width > MAX_AREA:
        raise SizeError("{} has {}x{} pixels, more than 2**36", subject, height, width)


def check_static_area(subject: str, size: Sequence[int | None]) -> None:
    """`check_area` of the lengths that are known."""
    height, width = (1 if length is None else length for length in size)
    check_area(subject, height, width)


def check_shape(shape: Sequence[int], expected: Sequence[int]) -> None:
    for axis in range(len(shape)):
        if shape[axis] != expected[axis]:
            message = "Expected an array of length {} on axis {}, got {}"
            raise SizeError(message, expected[axis], axis, shape[axis])


def static_length(length: Variable) -> int | None:
    value = get_scalar_constant_value(length, raise_not_constant=False)
    return None if isinstance(value, Variable) else int(value)


class OutputSize(Op):
    """The size of an Op's output, given its input's size and any size that it requests.

    Written out in tensor arithmetic, a shape could not raise the Op's errors.
    """

    __props__ = ("op",)
    static_inputs = slice(None)  # All are lengths, as for `SpatialOp`

    def __init__(self, op: "SpatialOp"):
        self.op = op

    def make_node(self, *lengths: TensorLike) -> Apply:
        return Apply(self, [as_length(n) for n in lengths], [lscalar(), lscalar()])

    def perform(self, node: Apply, inputs: Sequence, out: OutputStorageType) -> None:
        height, width = self.op.output_size(inputs)
        out[0][0], out[1][0] = np.asarray(height), np.asarray(width)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False, False] for _ in node.inputs]

    def pushforward(
        self, inputs: Variables, outputs: Variables, tangents: Variables
    ) -> list[Variable]:
        return [disconnected_type(), disconnected_type()]
