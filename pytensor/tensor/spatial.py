"""What the Ops that map the last two axes of an array to a new size have in common.

Numba compiles the ``check_`` functions too, so they keep to its subset of Python.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op, OutputStorageType
from pytensor.graph.replace import _vectorize_node
from pytensor.tensor.basic import Alloc, as_tensor_variable
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.subtensor import Subtensor
from pytensor.tensor.type import integer_dtypes, lscalar
from pytensor.tensor.variable import TensorVariable


if TYPE_CHECKING:
    from pytensor.tensor import TensorLike

MAX_LENGTH = 2**31 - 1
# Far beyond memory. Refusing such a plane spares building its index tables first.
MAX_PIXELS = 2**36


class SizeError(ValueError):
    """A `ValueError` that formats its own message, which Numba is slow to compile."""

    def __init__(self, message: str, *values: object):
        super().__init__(message.format(*values) if values else message)


def check_length(source: str, length: int) -> None:
    if not 1 <= length <= MAX_LENGTH:
        raise SizeError(
            "{} has a spatial length of {}, outside 1 to 2**31 - 1", source, length
        )


def check_area(source: str, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise SizeError("{} has {}x{} pixels, more than 2**36", source, height, width)


def check_shape(shape: Sequence[Any], expected: Sequence[Any]) -> None:
    for axis in range(len(shape)):
        if shape[axis] != expected[axis]:
            raise SizeError(
                "Expected an array of length {} on axis {}, got {}",
                expected[axis],
                axis,
                shape[axis],
            )


def as_pair(name: str, value: Any) -> tuple[Any, Any]:
    """Read an argument that holds one value for both axes, or one for each."""
    if isinstance(value, np.ndarray):
        value = list(value) if value.ndim else value[()]
    if not isinstance(value, Sequence) or isinstance(value, str):
        return value, value
    if len(value) != 2:
        raise ValueError(f"{name} must be one value or a pair, got {value!r}")
    return value[0], value[1]


def as_int(name: str, value: Any, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must hold integers, got {value!r}")
    if not minimum <= int(value) <= MAX_LENGTH:
        raise ValueError(f"{name} must be between {minimum} and 2**31 - 1, got {value}")
    return int(value)


def as_image(value: "TensorLike") -> TensorVariable:
    x = as_tensor_variable(value)
    if x.type.ndim < 2:
        raise ValueError(f"input must have at least two axes, got {x.type.ndim}")
    return x


def as_length(value: "TensorLike") -> TensorVariable:
    length = as_tensor_variable(value)
    if length.type.dtype not in integer_dtypes:
        raise TypeError(f"size must hold integers, got {length.type.dtype}")
    if length.type.ndim:
        raise ValueError(f"size must hold one scalar per axis, got {length.type}")
    return length


class SpatialOp(Op):
    """Base class of the Ops whose output length on each axis follows from the input's.

    The rule is a plain function with plain parameters, so that the static shape, the
    symbolic shape and every back end use the same one.
    """

    __props__: tuple[str, ...]

    #: ``length_rule(n, *parameters)``, which raises if no output exists.
    length_rule: Callable[..., int]

    @property
    @abstractmethod
    def parameters(self) -> tuple[tuple[int, ...], ...]:
        """The parameters of `length_rule` for the height and for the width."""

    @property
    @abstractmethod
    def subject(self) -> str:
        """How an error message refers to the output."""

    def output_size(self, size: Sequence[Any], target: Sequence[Any] = ()) -> tuple:
        """Check and return the output's height and width, `None` where not known.

        ``target``, if given, stands in for the rule.
        """
        lengths = []
        for axis, n in enumerate(size):
            if n is not None:
                check_length("The input", n)
            if target:
                length = target[axis]
            elif n is not None:
                length = self.length_rule(int(n), *self.parameters[axis])
            else:
                length = None
            if length is not None:
                check_length(self.subject, length := int(length))
            lengths.append(length)
        check_area(self.subject, lengths[0] or 1, lengths[1] or 1)
        return tuple(lengths)


class OutputSize(Op):
    """`SpatialOp.output_size` as a node, with one scalar input per length.

    Written out in tensor arithmetic, the rule could neither raise nor keep lengths as
    the Python integers that JAX needs.
    """

    __props__ = ("op",)

    def __init__(self, op: SpatialOp):
        self.op = op

    def make_node(self, *lengths: "TensorLike") -> Apply:
        return Apply(self, [as_length(n) for n in lengths], [lscalar(), lscalar()])

    def perform(
        self, node: Apply, inputs: Sequence[Any], output_storage: OutputStorageType
    ) -> None:
        size = self.op.output_size(inputs[:2], inputs[2:])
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


def unbatch(length: Any, ndim: int) -> Any:
    """Undo the broadcast over ``ndim`` batch axes that vectorizing gives a shape."""
    if all(length.type.broadcastable[:ndim]):
        return length.squeeze(tuple(range(ndim)))
    match length.owner_op_and_inputs:
        case (Alloc(), core, *_) if core.ndim == length.ndim - ndim:
            return core
        case (Elemwise() as op, *inputs):
            return op(*(unbatch(v, ndim) for v in inputs))
        case (Subtensor(idx_list=index), v, *rest) if (
            index[:ndim] == (slice(None),) * ndim
        ):
            return Subtensor(index[ndim:])(unbatch(v, ndim), *rest)
    raise ValueError(
        "Vectorizing cannot tell that size is the same for the whole batch"
    )


@_vectorize_node.register(OutputSize)
def _vectorize_output_size(
    op: OutputSize, node: Apply, *lengths: TensorVariable
) -> Apply:
    return op.make_node(*(unbatch(n, n.ndim) for n in lengths))
