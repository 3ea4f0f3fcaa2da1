"""Seeded random convolutions, of the kinds that nobody tuned a kernel for."""

from functools import partial
from math import pow, prod
from random import Random
from typing import Any, NamedTuple

import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from pytensor.tensor.signal.conv2d_methods import fft_pays


# The numbers in a layer's image and output, and the products that the plain kernels may take
MIN_SIZE, MAX_SIZE, MAX_PRODUCTS = 2**10, 2**21, 2**30


class Layer(NamedTuple):
    """The arguments of `conv_2d` or its transpose. ``shape`` has the channels first."""

    shape: tuple[int, ...]
    kernel: tuple[int, ...]
    stride: tuple[int, int] = (1, 1)
    padding: str = "same"
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1
    channels_last: bool = False
    transposed: bool = False

    def graph(self) -> list[TensorVariable]:
        """The input, the kernel and the output, in float32 and with static shapes."""
        batch, channels, *size = self.shape
        shape = (batch, *size, channels) if self.channels_last else self.shape
        x, kernel = (pt.tensor(dtype="float32", shape=s) for s in (shape, self.kernel))
        layer: Any = pt.conv_transpose_2d if self.transposed else pt.conv_2d
        axes = (-3, -2) if self.channels_last else (-2, -1)
        options = dict(dilation=self.dilation, groups=self.groups, axes=axes)
        return [x, kernel, layer(x, kernel, self.stride, self.padding, **options)]

    def __str__(self) -> str:
        changed = [
            name if value is True else f"{name}={value}"
            for name, value in zip(self._fields[2:], self[2:], strict=True)
            if value != self._field_defaults[name]
        ]
        return ", ".join([str(self.shape), str(self.kernel), *changed])


class Blur(NamedTuple):
    """The arguments of `signal.convolve2d`."""

    shape: tuple[int, ...]
    kernel: tuple[int, ...]
    mode: Any = "same"
    dtype: str = "float32"

    def graph(self) -> list[TensorVariable]:
        x, kernel = (pt.tensor(dtype=self.dtype, shape=s) for s in self[:2])
        with pytensor.config.change_flags(floatX=self.dtype):
            out = pt.signal.convolve2d(x, kernel, self.mode)
        sign = {"full": 1, "same": 0, "valid": -1}[self.mode]
        size = [n + sign * (k - 1) for n, k in zip(self.shape, self.kernel)]
        return [x, kernel, pt.specify_shape(out, tuple(size))]

    def may_take_fft(self) -> bool:
        size: Any = self.graph()[2].type.shape
        return fft_pays(self.shape, self.kernel, size)

    def __str__(self) -> str:
        return "convolve2d, " + ", ".join(map(str, self))


def _between(rng: Random, low: int, high: int) -> int:
    return round(low * pow(high / low, rng.random()))


def _draw(rng: Random) -> Layer:
    between = partial(_between, rng)
    step = rng.choice([1, 1, 2, between(2, 32), between(2, 32)])
    side = rng.choice([1, 3, between(2, 7), between(7, 31), step, 2 * step])
    gap = rng.choice([1, 1, 1, between(2, 8)])
    length = between(7, 256)
    axes = [(length, side, step, gap)] * 2
    if rng.random() < 0.25:  # A filter along one axis
        axes = [
            (between(1, 64), 1, 1, 1),
            (between(64, 16384), between(3, 257), step, gap),
        ]
        rng.shuffle(axes)
    size, taps, stride, dilation = zip(*axes, strict=True)

    groups, taken, made = rng.choice(
        [
            (1, between(1, 256), between(1, 256)),
            (1, between(1, 4), between(1, 64)),
            (between(1, 256), 1, 1),
            (between(2, 128), 1, between(2, 16)),
            (between(2, 64), between(2, 32), between(1, 32)),
        ]
    )
    layer = Layer(
        (rng.choice([1, 1, 2, 8]), groups * taken, *size),
        (groups * made, taken, *taps),
        stride,
        rng.choice(["same", "valid"]),
        dilation,
        groups,
        channels_last=rng.random() < 0.5,
    )
    if rng.random() < 0.6:
        return layer
    coarse = (-(-n // s) for n, s in zip(size, stride, strict=True))
    return layer._replace(
        shape=(layer.shape[0], groups * made, *coarse), transposed=True
    )


def random_layer(seed: int, copies: int = 1) -> Layer:
    """One of which so many ``copies`` keep within the bounds."""
    rng = Random(seed)
    while True:
        layer = _draw(rng)
        try:
            x, kernel, out = (prod(v.type.shape) for v in layer.graph())
        except ValueError:  # The kernel does not fit
            continue
        # XLA multiplies the zeros between the strides, and those between the groups
        products = (x if layer.transposed else out) * prod(layer.kernel[1:])
        wasted = max(prod(layer.stride), layer.groups) ** 0.5
        if (
            MIN_SIZE <= copies * (x + out) <= MAX_SIZE >= copies * kernel
            and copies * products * wasted <= MAX_PRODUCTS
        ):
            return layer


def random_blur(seed: int, copies: int = 1) -> Blur:
    rng = Random(seed)
    while True:
        length = _between(rng, 8, 512)
        side = _between(rng, 2, min(length, 63))
        kernel = rng.choice([(side, side), (side, side), (1, side), (side, 1)])
        pixels = copies * length**2
        if MIN_SIZE <= pixels <= MAX_SIZE and pixels * prod(kernel) <= MAX_PRODUCTS / 4:
            mode = rng.choice(["full", "same", "valid"])
            return Blur(
                (length, length), kernel, mode, rng.choice(["float32", "float64"])
            )
