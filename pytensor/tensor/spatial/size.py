"""The height and width of an output: the checks, and the Op that computes them."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op, OutputStorageType
from pytensor.graph.replace import _vectorize_node
from pytensor.tensor.basic import Alloc, get_scalar_constant_value
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.exceptions import NotScalarConstantError
from pytensor.tensor.spatial.arguments import CHANNELS_FIRST, MAX_LENGTH, as_length
from pytensor.tensor.subtensor import Subtensor
from pytensor.tensor.type import lscalar
from pytensor.tensor.variable import TensorVariable


if TYPE_CHECKING:
    from pytensor.tensor import TensorLike

# Far beyond memory. Refusing such a plane spares building its index tables first.
MAX_PIXELS = 2**36


class SizeError(ValueError):
    """A `ValueError` that formats its own message, which Numba is slow to compile."""

    def __init__(self, message: str, *values: object):
        super().__init__(message.format(*values) if values else message)


def checked_length(subject: str, length: int) -> int:
    if not 1 <= length <= MAX_LENGTH:
        raise SizeError(
            "{} has a spatial length of {}, outside 1 to 2**31 - 1", subject, length
        )
    return length


def checked_area(subject: str, height: int, width: int) -> tuple[int, int]:
    if height * width > MAX_PIXELS:
        raise SizeError("{} has {}x{} pixels, more than 2**36", subject, height, width)
    return height, width


def check_pair(length: int) -> None:
    if length != 2:
        raise SizeError("size must be one value or a pair, got {} values", length)


def check_shape(shape: Sequence[Any], expected: Sequence[Any]) -> None:
    for axis in range(len(shape)):
        if shape[axis] != expected[axis]:
            raise SizeError(
                "Expected an array of length {} on axis {}, got {}",
                expected[axis],
                axis,
                shape[axis],
            )


def static_length(length: Variable) -> int | None:
    try:
        return int(get_scalar_constant_value(length))
    except NotScalarConstantError:
        return None


class SpatialOp(Op):
    """Base class of the Ops that give the two ``axes`` of an array a new size.

    A "size" is a height and a width, and a "shape" has the batch axes too.
    """

    __props__: tuple[str, ...]

    axes = CHANNELS_FIRST

    @property
    @abstractmethod
    def size_rule(self) -> partial:
        """A function from a tuple of lengths to the checked size of the output.

        The lengths are the input's height and width, then any others that the Op takes.
        It is a plain function of plain constants, so that Numba can compile it.
        """

    def output_size(self, lengths: Sequence[Any]) -> tuple[int, int]:
        height, width = self.size_rule(tuple(map(int, lengths)))
        return height, width

    def size_of(self, shape: Any) -> tuple[Any, Any]:
        return shape[self.axes[0]], shape[self.axes[1]]

    def with_size(self, shape: Sequence[Any], size: Sequence[Any]) -> tuple:
        resized = list(shape)
        resized[self.axes[0]], resized[self.axes[1]] = size
        return tuple(resized)

    def symbolic_size(self, x: Any) -> list[Any]:
        """The size of a variable, as numbers where it is static."""
        return [x.type.shape[axis] or x.shape[axis] for axis in self.axes]

    def __str__(self) -> str:
        # The props with a default on the class are shown only where they depart from it
        shown = (
            f"{name}={getattr(self, name)!r}"
            for name in self.__props__
            if getattr(self, name) != getattr(type(self), name, ...)
        )
        return f"{type(self).__name__}{{{', '.join(shown)}}}"


class OutputSize(Op):
    """An Op's `size_rule` as a node, which gives its output's shape without running it.

    Written out in tensor arithmetic, the rule could not raise.
    """

    __props__ = ("op",)

    static_inputs = slice(None)

    def __init__(self, op: SpatialOp):
        self.op = op

    def make_node(self, *lengths: "TensorLike") -> Apply:
        return Apply(self, [as_length(n) for n in lengths], [lscalar(), lscalar()])

    def perform(
        self, node: Apply, inputs: Sequence[Any], output_storage: OutputStorageType
    ) -> None:
        size = self.op.output_size(inputs)
        for storage, length in zip(output_storage, size, strict=True):
            storage[0] = np.asarray(length, dtype="int64")

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False, False] for _ in node.inputs]

    def pushforward(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        tangents: Sequence[Variable],
    ) -> list[Variable]:
        return [disconnected_type(), disconnected_type()]


def _unbatch(length: Any, batch_ndim: int) -> Any:
    if all(length.type.broadcastable[:batch_ndim]):
        return length.squeeze(tuple(range(batch_ndim)))
    match length.owner_op_and_inputs:
        case (Alloc(), core, *_) if core.ndim == length.ndim - batch_ndim:
            return core
        case (Elemwise() as op, *inputs):
            return op(*(_unbatch(v, batch_ndim) for v in inputs))
        case (Subtensor(idx_list=index), v, *rest) if (
            index[:batch_ndim] == (slice(None),) * batch_ndim
        ):
            return Subtensor(index[batch_ndim:])(_unbatch(v, batch_ndim), *rest)
    raise ValueError(
        "Vectorizing cannot tell that size is the same for the whole batch"
    )


def unbatch(lengths: Sequence[Variable], originals: Sequence[Variable]) -> list[Any]:
    """Undo the broadcast over the batch axes that vectorizing gives to a shape."""
    return [
        _unbatch(length, length.type.ndim - original.type.ndim)
        for length, original in zip(lengths, originals, strict=True)
    ]


def vectorize_image(op: Op, node: Apply, x: Variable, *lengths: Variable) -> Apply:
    """Vectorize an Op whose inputs are an image, which may have any batch, and lengths."""
    return op.make_node(x, *unbatch(lengths, node.inputs[1:]))


@_vectorize_node.register(OutputSize)
def _vectorize_output_size(
    op: OutputSize, node: Apply, *lengths: TensorVariable
) -> Apply:
    return op.make_node(*unbatch(lengths, node.inputs))
