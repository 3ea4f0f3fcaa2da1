"""Seeded random convolutions, of the kinds that nobody tuned a kernel for."""

from math import pow, prod
from random import Random
from typing import Any, NamedTuple

import pytensor.tensor as pt
from pytensor.tensor import TensorVariable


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


def _draw(rng: Random) -> Layer:
    def between(low: int, high: int) -> int:
        return round(low * pow(high / low, rng.random()))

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


def random_layer(seed: int) -> Layer:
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
            MIN_SIZE <= x + out <= MAX_SIZE >= kernel
            and products * wasted <= MAX_PRODUCTS
        ):
            return layer
