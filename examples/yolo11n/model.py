"""YOLO11n as a PyTensor graph. Weights go by the names in an Ultralytics state dict."""

from collections.abc import Callable, Mapping
from functools import cache
from math import prod
from typing import Any

import numpy as np

import pytensor.tensor as pt


CHANNELS_FIRST, CHANNELS_LAST = (-2, -1), (-3, -2)
STRIDES = (8, 16, 32)
BINS = 16  # A box side is a distribution over this many distances, in strides
EPSILON = np.float32(1e-3)

Tensor = Any
Shape = tuple[int, ...]


def lengths(x: Tensor) -> list[Tensor]:
    """The shape, in plain numbers where they are known, which keeps the graph small."""
    return [x.shape[i] if n is None else n for i, n in enumerate(x.type.shape)]


def split(x: Tensor, sizes: list[int], axis: int) -> Any:
    return pt.split(x, sizes, n_splits=len(sizes), axis=axis)


class Network:
    """Builds the graph, asking ``weight(name, shape)`` for each array it needs.

    For inference these must be NumPy arrays, and batch norm is folded into the kernels.
    For training they are variables, and ``statistics`` collects those of the batch.
    """

    # The layout between the layers. The input and the outputs are the same in both.
    axes = CHANNELS_LAST
    sppf_window = 5
    upsampling = "nearest"

    def __init__(
        self,
        weight: Callable[[str, Shape], Tensor],
        classes: int,
        training: bool = False,
        sppf_silu: bool = True,
    ):
        self.weight = lambda name, *shape: weight(f"model.{name}", shape)
        self.classes, self.training, self.sppf_silu = classes, training, sppf_silu
        self.statistics: dict[str, Tensor] = {}

    @property
    def channel_axis(self) -> int:
        return 3 if self.axes == CHANNELS_LAST else 1

    def channels(self, x: Tensor) -> int:
        return int(x.type.shape[self.channel_axis])

    def per_channel(self, vector: Tensor) -> Tensor:
        """One number for each channel, shaped to broadcast over a map."""
        return vector if self.axes == CHANNELS_LAST else vector[:, None, None]

    def join(self, *maps: Tensor) -> Tensor:
        return pt.concatenate(maps, axis=self.channel_axis)

    def flatten(self, x: Tensor) -> Tensor:
        """A map as ``(batch, channels, pixels)``."""
        planes = pt.moveaxis(x, self.channel_axis, 1)
        batch, width, rows, columns = lengths(planes)
        return planes.reshape((batch, width, rows * columns))

    def unflatten(self, x: Tensor, like: Tensor) -> Tensor:
        planes = x.reshape(lengths(pt.moveaxis(like, self.channel_axis, 1)))
        return pt.moveaxis(planes, 1, self.channel_axis)

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance of each channel, over the batch.

        Both come from plain sums, which have a smaller gradient than a centred square.
        Rounding in their difference is far below ``EPSILON``.
        """
        others = [axis for axis in range(4) if axis != self.channel_axis]
        share = pt.cast(1 / prod(lengths(x)[axis] for axis in others), "float32")
        mean, square = (v.sum(others, acc_dtype="float32") * share for v in (x, x * x))
        return mean, square - mean * mean

    def conv(
        self,
        name: str,
        x: Tensor,
        width: int,
        size: int = 1,
        stride: int = 1,
        *,
        depthwise: bool = False,
        linear: bool = False,
    ) -> Tensor:
        """Convolution, batch norm and, unless ``linear``, SiLU."""
        groups = width if depthwise else 1
        inputs = self.channels(x) // groups
        kernel = self.weight(f"{name}.conv.weight", width, inputs, size, size)
        gain = self.weight(f"{name}.bn.weight", width)
        bias = self.weight(f"{name}.bn.bias", width)
        statistics = f"{name}.bn.running_mean", f"{name}.bn.running_var"

        def convolve(kernel: Tensor) -> Tensor:
            return pt.conv_2d(
                x, kernel, stride, size // 2, groups=groups, axes=self.axes
            )

        if self.training:
            y = convolve(kernel)
            mean, variance = moments = self.moments(y)
            self.statistics.update(zip((f"model.{s}" for s in statistics), moments))
            scale = gain * (variance + EPSILON) ** np.float32(-0.5)
            y = y * self.per_channel(scale)
        else:
            mean, variance = (self.weight(s, width) for s in statistics)
            scale = gain / np.sqrt(variance + EPSILON)
            y = convolve(kernel * scale[:, None, None, None])
        y = y + self.per_channel(bias - scale * mean)
        return y if linear else y * pt.sigmoid(y)

    def bottleneck(self, name: str, x: Tensor, hidden: int) -> Tensor:
        y = self.conv(f"{name}.cv1", x, hidden, 3)
        return x + self.conv(f"{name}.cv2", y, self.channels(x), 3)

    def c3k(self, name: str, x: Tensor) -> Tensor:
        half = self.channels(x) // 2
        y = self.conv(f"{name}.cv1", x, half)
        for i in range(2):
            y = self.bottleneck(f"{name}.m.{i}", y, half)
        both = self.join(y, self.conv(f"{name}.cv2", x, half))
        return self.conv(f"{name}.cv3", both, self.channels(x))

    def c3k2(
        self, name: str, x: Tensor, width: int, hidden: int, deep: bool = False
    ) -> Tensor:
        both = self.conv(f"{name}.cv1", x, 2 * hidden)
        _, y = split(both, [hidden, hidden], self.channel_axis)
        inner = f"{name}.m.0"
        y = self.c3k(inner, y) if deep else self.bottleneck(inner, y, hidden // 2)
        return self.conv(f"{name}.cv2", self.join(both, y), width)

    def sppf(self, name: str, x: Tensor) -> Tensor:
        width, window = self.channels(x), self.sppf_window
        maps = [self.conv(f"{name}.cv1", x, width // 2, linear=not self.sppf_silu)]
        for _ in range(3):
            maps.append(pt.pool_2d(maps[-1], window, 1, window // 2, axes=self.axes))
        return self.conv(f"{name}.cv2", self.join(*maps), width)

    def attention(self, name: str, x: Tensor) -> Tensor:
        width = self.channels(x)
        qkv = self.flatten(self.conv(f"{name}.qkv", x, 2 * width, linear=True))
        batch, _, pixels = lengths(qkv)
        heads = qkv.reshape((batch, width // 64, 128, pixels))
        query, key, value = split(heads, [32, 32, 64], axis=2)
        scores = pt.special.softmax(query.mT @ key * np.float32(32**-0.5), axis=-1)
        mixed, value = (self.unflatten(v, x) for v in (value @ scores.mT, value))
        position = self.conv(f"{name}.pe", value, width, 3, depthwise=True, linear=True)
        return self.conv(f"{name}.proj", mixed + position, width, linear=True)

    def c2psa(self, name: str, x: Tensor) -> Tensor:
        width = self.channels(x)
        both = self.conv(f"{name}.cv1", x, width)
        kept, y = split(both, [width // 2] * 2, self.channel_axis)
        y = y + self.attention(f"{name}.m.0.attn", y)
        hidden = self.conv(f"{name}.m.0.ffn.0", y, width)
        y = y + self.conv(f"{name}.m.0.ffn.1", hidden, width // 2, linear=True)
        return self.conv(f"{name}.cv2", self.join(kept, y), width)

    def logits(self, name: str, x: Tensor, width: int) -> Tensor:
        kernel = self.weight(f"{name}.weight", width, self.channels(x), 1, 1)
        bias = self.per_channel(self.weight(f"{name}.bias", width))
        return self.flatten(pt.conv_2d(x, kernel, axes=self.axes) + bias)

    def detect(self, name: str, levels: list[Tensor]) -> tuple[Tensor, Tensor]:
        boxes, scores = [], []
        width = max(self.channels(levels[0]), min(self.classes, 100))
        for level, x in enumerate(levels):
            box, score = f"{name}.cv2.{level}", f"{name}.cv3.{level}"
            y = x
            for i in range(2):
                x = self.conv(f"{box}.{i}", x, 4 * BINS, 3)
                y = self.conv(f"{score}.{i}.0", y, self.channels(y), 3, depthwise=True)
                y = self.conv(f"{score}.{i}.1", y, width)
            boxes.append(self.logits(f"{box}.2", x, 4 * BINS))
            scores.append(self.logits(f"{score}.2", y, self.classes))
        return pt.concatenate(boxes, axis=2), pt.concatenate(scores, axis=2)

    def up(self, x: Tensor, skip: Tensor) -> Tensor:
        size = [lengths(skip)[axis] for axis in self.axes]
        larger = pt.resize_2d(x, size=size, mode=self.upsampling, axes=self.axes)
        return self.join(larger, skip)

    def down(self, name: str, x: Tensor, skip: Tensor) -> Tensor:
        return self.join(self.conv(name, x, self.channels(x), 3, 2), skip)

    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Box and class logits, ``(batch, 4 * BINS or classes, anchors)``.

        The images are float32 ``(batch, 3, height, width)``. No length need be static.
        """
        x = pt.specify_shape(images, (None, 3, None, None))
        x = pt.moveaxis(x, 1, self.channel_axis)

        x = self.conv("1", self.conv("0", x, 16, 3, 2), 32, 3, 2)
        x = self.c3k2("2", x, 64, 16)
        p3 = self.c3k2("4", self.conv("3", x, 64, 3, 2), 128, 32)
        p4 = self.c3k2("6", self.conv("5", p3, 128, 3, 2), 128, 64, deep=True)
        p5 = self.c3k2("8", self.conv("7", p4, 256, 3, 2), 256, 128, deep=True)
        p5 = self.c2psa("10", self.sppf("9", p5))

        p4 = self.c3k2("13", self.up(p5, p4), 128, 64)
        p3 = self.c3k2("16", self.up(p4, p3), 64, 32)
        p4 = self.c3k2("19", self.down("17", p3, p4), 128, 64)
        p5 = self.c3k2("22", self.down("20", p4, p5), 256, 128, deep=True)
        return self.detect("23", [p3, p4, p5])


def anchor_grid(height: Tensor, width: Tensor) -> tuple[Tensor, Tensor]:
    """The centres ``(2, anchors)``, as x and y in pixels, and the stride of each."""
    levels = []
    for stride in STRIDES:
        rows, columns = ((n + stride - 1) // stride for n in (height, width))
        cell = pt.arange(rows * columns)
        x, y = (i * stride + stride // 2 for i in (cell % columns, cell // columns))
        levels.append(pt.stack([x, y, pt.full_like(cell, stride)]))
    grid = pt.concatenate(levels, axis=1).astype("float32")
    return grid[:2], grid[2]


@cache
def anchors(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The values of `anchor_grid` for one size."""
    centres, strides = (v.eval(mode="FAST_COMPILE") for v in anchor_grid(height, width))
    return centres, strides


def by_side(boxes: Tensor) -> Tensor:
    """Box logits as ``(batch, 4, BINS, anchors)``: left, top, right, bottom."""
    batch, _, count = lengths(boxes)
    return boxes.reshape((batch, 4, BINS, count))


def decode(
    boxes: Tensor, scores: Tensor, height: Tensor, width: Tensor
) -> tuple[Tensor, Tensor]:
    """Corners ``(batch, 4, anchors)`` as x1, y1, x2, y2, and class probabilities."""
    centres, strides = anchor_grid(height, width)
    bins = np.arange(BINS, dtype="float32")[:, None]
    weighted = pt.special.softmax(by_side(boxes), axis=2) * bins
    distance = weighted.sum(2, acc_dtype="float32") * strides
    outward = np.array([[-1], [-1], [1], [1]], "float32")
    return pt.concatenate([centres, centres]) + distance * outward, pt.sigmoid(scores)


@cache
def weight_shapes(classes: int) -> Mapping[str, Shape]:
    """Every array that the network needs, the batch-norm statistics included."""
    shapes = {}

    def record(name: str, shape: Shape) -> np.ndarray:
        shapes[name] = shape
        return np.ones(shape, "float32")

    Network(record, classes)(pt.tensor4(dtype="float32"))
    return shapes
