"""The convolution of neural networks."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, cast

import numpy as np

from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import OutputStorageType
from pytensor.graph.replace import _vectorize_node
from pytensor.scalar.basic import upcast
from pytensor.tensor import TensorLike
from pytensor.tensor.basic import alloc, as_tensor_variable, moveaxis
from pytensor.tensor.math import add, maximum
from pytensor.tensor.resize import as_size, size_entries
from pytensor.tensor.shape import shape_padleft
from pytensor.tensor.spatial.arguments import (
    CHANNELS_FIRST,
    CHANNELS_LAST,
    PaddingLike,
    as_axes,
    as_int,
    as_int_pair,
    as_layout,
    as_length,
    as_padding,
    padding_sides,
)
from pytensor.tensor.spatial.conv_checks import check_channels, check_transposed_axis
from pytensor.tensor.spatial.conv_geometry import (
    IMAGE,
    KERNEL,
    OUTPUT,
    ConvRule,
    Layer,
    lay_conv_axis,
)
from pytensor.tensor.spatial.kernels.conv import convolve
from pytensor.tensor.spatial.op import SpatialOp
from pytensor.tensor.spatial.size import (
    OutputSize,
    Variables,
    check_shape,
    check_static_area,
    static_length,
)
from pytensor.tensor.spatial.vectorize import unbatch
from pytensor.tensor.type import float_dtypes, tensor
from pytensor.tensor.variable import TensorVariable


# A number, a variable, or `None` if it is unknown
Length = Any
# An array of NumPy or of a back end
Array = Any


def _as_operand(role: int, value: TensorLike) -> TensorVariable:
    operand = as_tensor_variable(value)
    ndim = operand.type.ndim
    hint = " To convolve two matrices, use pt.signal.convolve2d." if ndim == 2 else ""
    if role == KERNEL and ndim != 4:
        raise ValueError(
            "kernel must have the four axes (outputs, channels // groups, height, width), "
            f"got {ndim}.{hint}"
        )
    if ndim < 3:
        raise ValueError(
            "input must have at least three axes (channels, height and width), "
            f"got {ndim}.{hint}"
        )
    return operand


def _refuse_bias(stride: object) -> None:
    """PyTorch's third argument is a bias or `None`, and ours the stride."""
    is_array = isinstance(stride, TensorVariable | np.ndarray) and stride.ndim > 0
    if stride is None or (is_array and str(stride.dtype) in float_dtypes):  # type: ignore[attr-defined]
        raise TypeError(
            f"stride must hold integers, got {stride!r}. The third argument is the stride, "
            "and there is no bias: add one to the result, as in `+ bias[:, None, None]`."
        )


def _as_conv_layout(axes: Sequence[int], ndim: int) -> tuple[int, int]:
    if (layout := as_axes(axes, ndim)) not in (CHANNELS_FIRST, CHANNELS_LAST):
        raise ValueError(f"axes must be (-2, -1) or (-3, -2), got {axes!r}")
    return layout


def _known(*lengths: Length) -> bool:
    return all(length is not None for length in lengths)


def _check_known_lengths(shape: Sequence, expected: Sequence) -> None:
    """`check_shape`, where a length that is unknown on either side agrees with any."""
    given = [m if n is None else n for n, m in zip(shape, expected, strict=True)]
    check_shape(given, [n if m is None else m for n, m in zip(given, expected)])


def _shape_of(x: Variable) -> tuple:
    """The shape of a variable, as numbers where it is static."""
    return tuple(x.shape[i] if n is None else n for i, n in enumerate(x.type.shape))  # type: ignore[attr-defined]


class BaseConv(SpatialOp):
    """The arguments and the geometry that `Conv` shares with its two transposes.

    ``sum(output * conv(image, kernel))`` is linear in each of its three arrays, and each Op
    is its gradient for one of them. So the three are closed under differentiation.

    The inputs are two arrays, the number of groups, and any size that the arrays leave
    open. The groups are an input because vectorizing over kernels multiplies them.
    """

    __props__ = ("stride", "padding", "dilation", "axes", "is_bank")

    #: Whether vectorizing has made a batch of kernels one kernel with more outputs. A GPU must
    #: still sum that as it would each of them.
    is_bank = False
    static_inputs = slice(2, None)
    #: The length that an axis requests is the kernel's
    lay_axis = staticmethod(lay_conv_axis)
    #: Which arrays the two operands and the result are
    roles: tuple[int, int, int]

    def __init__(
        self,
        stride: int | Sequence[int] = 1,
        padding: PaddingLike = 0,
        dilation: int | Sequence[int] = 1,
        axes: Sequence[int] = CHANNELS_FIRST,
        is_bank: bool = False,
    ):
        self.is_bank = is_bank
        self.stride = as_int_pair("stride", stride, 1)
        self.padding = as_padding(padding)
        self.dilation = as_int_pair("dilation", dilation, 1)
        self.axes = as_layout(axes)

    def rules(self) -> list[ConvRule]:
        return [
            ConvRule(stride, before, after, dilation)
            for stride, (before, after), dilation in zip(
                self.stride, padding_sides(self.padding), self.dilation, strict=True
            )
        ]

    @property
    def result(self) -> int:
        """Which of the three arrays this Op gives."""
        return self.roles[2]

    def subject(self) -> str:
        return f"The output for padding={self.padding!r}"

    @property
    def channel_axis(self) -> int:
        return -1 if self.axes == CHANNELS_LAST else -3

    def with_planes(self, shape: Sequence, channels: Length, size: Sequence) -> tuple:
        """The batch axes of ``shape``, then these channels and this size."""
        if self.axes == CHANNELS_LAST:
            return (*shape[:-3], *size, channels)
        return (*shape[:-3], channels, *size)

    @abstractmethod
    def image_and_kernel(self, first: tuple, second: tuple, *lengths: Length) -> tuple:
        """The shapes of those two, given the operands' shapes and the other inputs."""

    def checked_shapes(self, first: tuple, second: tuple, *lengths: Length) -> tuple:
        """The shapes of the three arrays. Checks all the lengths that are not `None`."""
        image, kernel = self.image_and_kernel(first, second, *lengths)
        groups, (outputs, _, *kernel_size) = lengths[0], kernel
        if _known(groups):
            transposed = self.result == IMAGE
            check_channels(first, kernel, groups, self.channel_axis, transposed)
        if self.result == IMAGE:
            axes = self.rules(), self.size_of(first), kernel_size, self.size_of(image)
            for rule, n, taps, m in zip(*axes, strict=True):
                if _known(n, taps, m):
                    check_transposed_axis(self.subject(), rule, n, taps, m)
        if self.result != OUTPUT:
            check_static_area("The result", lengths[1:])

        size = [
            lay_conv_axis(self.subject(), rule, n, taps).output_length
            if _known(n, taps)
            else None
            for rule, n, taps in zip(self.rules(), self.size_of(image), kernel_size)
        ]
        check_static_area(self.subject(), size)
        output = self.with_planes(image, outputs, size)
        if self.result != OUTPUT:
            cotangent = first if self.result == IMAGE else second
            _check_known_lengths(cotangent, output)
        return image, kernel, output

    def make_conv_node(
        self, first: TensorLike, second: TensorLike, *integers: TensorLike
    ) -> Apply:
        operands = [
            _as_operand(self.roles[0], first),
            _as_operand(self.roles[1], second),
        ]
        dtypes = [operand.type.dtype for operand in operands]
        if (dtype := upcast(*dtypes)) not in float_dtypes:
            raise TypeError(
                f"input and kernel must promote to floats, got {' and '.join(dtypes)}"
            )
        if self.result == KERNEL and operands[0].ndim != operands[1].ndim:
            raise ValueError(
                f"Expected a cotangent with {operands[0].ndim} axes, got {operands[1].ndim}"
            )
        lengths = [as_length(n).astype("int64") for n in integers]
        shapes = self.checked_shapes(
            operands[0].type.shape, operands[1].type.shape, *map(static_length, lengths)
        )
        inputs = [*(operand.astype(dtype) for operand in operands), *lengths]
        return Apply(self, inputs, [tensor(dtype=dtype, shape=shapes[self.result])])

    def layer(self, shapes: tuple, groups: int) -> Layer:
        """The geometry, given `checked_shapes`."""
        image, kernel, _ = shapes
        rows, cols = self.lay_axes(self.size_of(image), kernel[2:])
        return Layer(
            rows,
            cols,
            groups,
            channels=image[self.channel_axis],
            outputs=kernel[0],
            channels_last=self.axes == CHANNELS_LAST,
        )

    def evaluate(
        self,
        kernel: Callable,
        zeros: Callable,
        first: Array,
        second: Array,
        *sizes: int,
    ) -> Array:
        """Call a back end's ``kernel(layer, first, second)``, or its ``zeros(shape)``.

        The kernel gets operands that agree, have four axes and are not empty.
        """
        lengths = [int(n) for n in sizes]
        shapes = self.checked_shapes(tuple(first.shape), tuple(second.shape), *lengths)
        if any(0 in shape for shape in shapes):
            return zeros(shapes[self.result])
        layer = self.layer(shapes, lengths[0])
        operands = (
            x.reshape((prod(x.shape[:-3]), *x.shape[-3:])) for x in (first, second)
        )
        return kernel(layer, *operands).reshape(shapes[self.result])

    def perform(self, node: Apply, inputs: Sequence, out: OutputStorageType) -> None:
        for value in inputs:
            self.check_argument(value)
        zeros = partial(np.zeros, dtype=node.out.type.dtype)
        out[0][0] = self.evaluate(partial(convolve, self.result), zeros, *inputs)

    def symbolic_shape(self, first: tuple, second: tuple, *lengths: Length) -> tuple:
        """The result's shape, given the operands' shapes and the other inputs."""
        image, kernel = self.image_and_kernel(first, second, *lengths)
        size = OutputSize(self.related(Conv))(*self.size_of(image), *kernel[2:])
        shapes = image, kernel, self.with_planes(image, kernel[0], size)  # type: ignore[arg-type]
        return tuple(shapes[self.result])

    def infer_shape(self, node: Apply, shapes: Sequence[tuple]) -> list[tuple]:
        return [self.symbolic_shape(shapes[0], shapes[1], *node.inputs[2:])]

    def pushforward(
        self, inputs: Variables, outputs: Variables, tangents: Variables
    ) -> list[Variable]:
        first, second, *lengths = inputs
        terms = [
            self.make_conv_node(*pair, *lengths).out
            for pair in ((tangents[0], second), (first, tangents[1]))
            if not any(isinstance(v.type, DisconnectedType) for v in pair)
        ]
        return [add(*terms) if terms else disconnected_type()]

    def pullback(
        self, inputs: Variables, outputs: Variables, cotangents: Variables
    ) -> list[Variable]:
        first, second, groups, *_ = inputs
        # The cotangent stands in for the array that this Op gives
        arrays = dict(zip(self.roles, (first, second, *cotangents), strict=True))
        x, kernel, y = arrays[IMAGE], arrays[KERNEL], arrays[OUTPUT]

        def gradient(role: int) -> Apply:
            if role == IMAGE:
                size = self.symbolic_size(x)
                return self.related(ConvInputGrad).make_node(y, kernel, groups, *size)
            if role == KERNEL:
                taps = _shape_of(kernel)[2:]
                return self.related(ConvKernelGrad).make_node(x, y, groups, *taps)
            return self.related(Conv).make_node(x, kernel, groups)

        grads = [gradient(role).out for role in self.roles[:2]]
        return [*grads, *(disconnected_type() for _ in inputs[2:])]


class Conv(BaseConv):
    """Takes an image, a kernel and the number of groups. See `conv_2d`."""

    roles = (IMAGE, KERNEL, OUTPUT)

    def make_node(  # type: ignore[override]
        self, x: TensorLike, kernel: TensorLike, groups: TensorLike = 1
    ) -> Apply:
        return self.make_conv_node(x, kernel, groups)

    def image_and_kernel(self, first: tuple, second: tuple, *lengths: Length) -> tuple:
        return first, second


class ConvInputGrad(BaseConv):
    """Takes a cotangent, the kernel, the groups and the image's size. Gives an image.

    This is also `conv_transpose_2d`, whose input is the cotangent.
    """

    roles = (OUTPUT, KERNEL, IMAGE)

    def make_node(  # type: ignore[override]
        self,
        cotangent: TensorLike,
        kernel: TensorLike,
        groups: TensorLike,
        height: TensorLike,
        width: TensorLike,
    ) -> Apply:
        return self.make_conv_node(cotangent, kernel, groups, height, width)

    def image_and_kernel(self, first: tuple, second: tuple, *lengths: Length) -> tuple:
        groups, *size = lengths
        channels = second[1] * groups if _known(second[1], groups) else None
        return self.with_planes(first, channels, size), second


class ConvKernelGrad(BaseConv):
    """Takes the image, a cotangent, the groups and the kernel's size. Gives a kernel."""

    roles = (IMAGE, OUTPUT, KERNEL)

    def make_node(  # type: ignore[override]
        self,
        x: TensorLike,
        cotangent: TensorLike,
        groups: TensorLike,
        height: TensorLike,
        width: TensorLike,
    ) -> Apply:
        return self.make_conv_node(x, cotangent, groups, height, width)

    def image_and_kernel(self, first: tuple, second: tuple, *lengths: Length) -> tuple:
        groups, *size = lengths
        channels, group_channels = first[self.channel_axis], None
        if _known(channels, groups):
            at_least = maximum if isinstance(groups, Variable) else max
            group_channels = channels // at_least(groups, 1)
        return first, (second[self.channel_axis], group_channels, *size)


def _fold(
    x: TensorVariable, batch: Sequence, axis: int, groups: Variable
) -> TensorVariable:
    """Move the ``batch`` axes into a negative ``axis``, as (groups, batch, the rest)."""
    core = _shape_of(x)[len(batch) :]
    head, length, tail = core[:axis], core[axis], core[len(core) + axis + 1 :]
    rest = length // maximum(groups, 1)
    x = alloc(x, *batch, *core)  # type: ignore[assignment]
    x = x.reshape((prod(batch), *head, groups, rest, *tail))
    return moveaxis(x, 0, axis - 1).reshape((*head, prod(batch) * length, *tail))  # type: ignore[no-any-return]


def _unfold(
    x: TensorVariable, batch: Sequence, axis: int, groups: Variable, core: tuple
) -> TensorVariable:
    """The inverse of `_fold`, for an array whose shape after the batch is ``core``."""
    shape = [static or n for static, n in zip(x.type.shape, core, strict=True)]
    head, length, tail = shape[:axis], core[axis], shape[len(core) + axis + 1 :]
    x = x.reshape((*head, groups, prod(batch), length // maximum(groups, 1), *tail))
    return moveaxis(x, axis - 1, 0).reshape((*batch, *head, length, *tail))  # type: ignore[no-any-return]


@_vectorize_node.register(BaseConv)
def _vectorize_conv(op: BaseConv, node: Apply, *inputs: TensorVariable) -> Apply:
    """Images take any batch. A batch of kernels is one kernel with more outputs."""
    first, second = inputs[:2]
    groups, *size = unbatch(inputs[2:], node.inputs[2:])
    first_added = first.ndim - node.inputs[0].type.ndim
    second_added = second.ndim - node.inputs[1].type.ndim
    if op.roles[1] == KERNEL and not second_added:
        return op.make_conv_node(first, second, groups, *size)

    ndim = max(first_added, second_added)
    padded_first = shape_padleft(first, ndim - first_added)
    padded_second = shape_padleft(second, ndim - second_added)
    first_shape, second_shape = _shape_of(padded_first), _shape_of(padded_second)
    batch = [
        second_shape[axis]
        if padded_first.type.broadcastable[axis]
        else first_shape[axis]
        for axis in range(ndim)
    ]
    core = op.symbolic_shape(first_shape[ndim:], second_shape[ndim:], groups, *size)
    # The batch is folded into a kernel's outputs, and into the channels of the others
    first_axis, second_axis, result_axis = (
        -4 if role == KERNEL else op.channel_axis for role in op.roles
    )
    second, all_groups = _fold(padded_second, batch, second_axis, groups), groups
    if first_added or op.roles[0] != IMAGE:
        # Each member of the batch has channels of its own, and so groups of its own
        first = _fold(padded_first, batch, first_axis, groups)
        all_groups = groups * prod(batch)
    else:
        op = type(op)(op.stride, op.padding, op.dilation, op.axes, is_bank=True)
    folded = op.make_conv_node(first, second, all_groups, *size).out
    return cast(Apply, _unfold(folded, batch, result_axis, groups, core).owner)


def conv_2d(
    input: TensorLike,
    kernel: TensorLike,
    stride: int | Sequence[int] = 1,
    padding: PaddingLike = 0,
    *,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    axes: Sequence[int] = (-2, -1),
) -> TensorVariable:
    """Apply the convolution of neural networks, which does not flip the kernel.

    This is PyTorch's ``conv2d`` without the bias. No length need be static.

    Parameters
    ----------
    input : TensorLike
        Images of shape ``(..., channels, height, width)``, with any batch axes or none.
    kernel : TensorLike
        Of shape ``(outputs, channels // groups, height, width)``, whatever ``axes`` is.
    stride : int or pair of int
        Step between windows. Here and below, one value means both axes.
    padding : int, pair of int, pair of pairs, "valid" or "same"
        Zeros around the image. ``(height, width)`` is added on both sides of each axis,
        and ``((top, bottom), (left, right))`` side by side. ``"valid"`` is none.
        ``"same"`` gives ``ceil(n / stride)`` outputs for ``n`` pixels at any dilation, and
        if the padding is odd, the end gets the extra pixel.
    dilation : int or pair of int
        Step between the pixels of a window.
    groups : int
        Split the channels and the outputs into this many runs. Each run of outputs sees
        only its run of channels. As many groups as channels is a depthwise convolution.
    axes : pair of int
        The height and the width: ``(-2, -1)``, or ``(-3, -2)`` for an input of shape
        ``(..., height, width, channels)``.

    Returns
    -------
    TensorVariable
        In the input's layout, with ``outputs`` channels. An axis of ``n`` pixels, under
        ``k`` of the kernel, has ``(n + before + after - dilation * (k - 1) - 1) // stride
        + 1``. The dtype is the one that `dot` gives, which must be a float.

    Examples
    --------
    >>> import numpy as np
    >>> import pytensor.tensor as pt
    >>> x, kernel = pt.dtensor3("x"), pt.dtensor4("kernel")
    >>> values = {x: [[[1.0, 2.0, 4.0, 8.0]]], kernel: [[[[-1.0, 1.0]]]]}
    >>> pt.conv_2d(x, kernel).eval(values)
    array([[[1., 2., 4.]]])
    >>> pt.grad(pt.conv_2d(x, kernel).sum(), kernel).eval(values)
    array([[[[ 7., 14.]]]])

    A photograph from Pillow has its channels last. This blurs each and halves the size:

    >>> photo = pt.tensor("photo", dtype="uint8", shape=(300, 451, 3))
    >>> box = np.full((3, 1, 5, 5), 1 / 25, "float32")
    >>> pt.conv_2d(photo, box, 2, "same", groups=3, axes=(-3, -2)).type
    TensorType(float32, shape=(150, 226, 3))
    """
    _refuse_bias(stride)
    x = _as_operand(IMAGE, input)
    op = Conv(stride, padding, dilation, _as_conv_layout(axes, x.type.ndim))
    return cast(TensorVariable, op(x, kernel, as_int("groups", groups, 1)))


def conv_transpose_2d(
    input: TensorLike,
    kernel: TensorLike,
    stride: int | Sequence[int] = 1,
    padding: PaddingLike = 0,
    *,
    output_padding: int | Sequence[int] = 0,
    size: TensorLike | Sequence[TensorLike] | None = None,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    axes: Sequence[int] = (-2, -1),
) -> TensorVariable:
    """Apply the transpose of `conv_2d` with the same kernel and arguments.

    Each pixel adds its multiple of the kernel to the output, ``stride`` apart. This is
    PyTorch's ``conv_transpose2d`` without the bias. No length need be static.

    Parameters
    ----------
    input : TensorLike
        Images of shape ``(..., channels, height, width)``, with any batch axes or none.
    kernel : TensorLike
        Of shape ``(channels, outputs // groups, height, width)``, whatever ``axes`` is.
    stride, padding, dilation, groups, axes
        As for `conv_2d`. The padding is taken off the output.
    output_padding : int or pair of int
        Pixels to add at the bottom and the right, below ``stride``. It chooses among the
        sizes that `conv_2d` maps to the input's. Not with ``"same"`` or ``size``.
    size : int or pair of int, optional
        The output's height and width, which may be symbolic, as in ``skip.shape[-2:]``.
        `conv_2d` must map it to the input's.

    Returns
    -------
    TensorVariable
        In the input's layout, with ``outputs`` channels. Without ``size``, an axis of
        ``n`` pixels, under ``k`` of the kernel, has ``(n - 1) * stride - before - after
        + dilation * (k - 1) + 1 + output_padding``, or ``n * stride`` for ``"same"``.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> x, kernel = pt.dtensor3("x"), pt.dtensor4("kernel")
    >>> values = {x: [[[1.0, 2.0]]], kernel: [[[[1.0, 10.0, 100.0]]]]}
    >>> pt.conv_transpose_2d(x, kernel, stride=(1, 2)).eval(values)
    array([[[  1.,  10., 102.,  20., 200.]]])

    Pooling halves both 12 and 13 pixels to 6, so the way back needs the size:

    >>> skip, kernel = pt.tensor(shape=(8, 13, 12)), pt.tensor(shape=(8, 4, 2, 2))
    >>> coarse = pt.pool_2d(skip, 2)
    >>> pt.conv_transpose_2d(coarse, kernel, 2, size=skip.shape[-2:]).type.shape
    (4, 13, 12)
    """
    _refuse_bias(stride)
    x, kernel = _as_operand(OUTPUT, input), as_tensor_variable(kernel)
    if kernel.type.ndim != 4:
        raise ValueError(
            "kernel must have the four axes (channels, outputs // groups, height, width), "
            f"got {kernel.type.ndim}"
        )
    op = ConvInputGrad(stride, padding, dilation, _as_conv_layout(axes, x.type.ndim))
    extra = as_int_pair("output_padding", output_padding, 0)
    if any(extra) and (op.padding == "same" or size is not None):
        raise ValueError(
            f"output_padding={output_padding!r} cannot go with size or padding='same'"
        )
    if extra[0] >= op.stride[0] or extra[1] >= op.stride[1]:
        raise ValueError(
            f"output_padding must be below stride={stride!r}, got {output_padding!r}"
        )

    def length(axis: int) -> Length:
        n, taps = _shape_of(x)[op.axes[axis]], _shape_of(kernel)[2 + axis]
        rule = op.rules()[axis]
        if op.padding == "same":
            return n * rule.stride
        covered = (n - 1) * rule.stride + (taps - 1) * rule.dilation + 1
        return covered - rule.padding_before - rule.padding_after + extra[axis]

    lengths = [length(0), length(1)] if size is None else size_entries(as_size(size))
    return cast(TensorVariable, op(x, kernel, as_int("groups", groups, 1), *lengths))
