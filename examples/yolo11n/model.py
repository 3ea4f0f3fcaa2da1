"""YOLO11n as a PyTensor graph. Weights go by the names in an Ultralytics state dict."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import pytensor.tensor as pt
from examples.yolo11n.conv import Conv
from pytensor.tensor.pool import pool_2d
from pytensor.tensor.resize import resize


STRIDES = (8, 16, 32)
BINS = 16  # A box side is a distribution over this many distances, in strides
EPSILON = np.float32(1e-3)

Tensor = Any
Shape = tuple[int, ...]


def channels(x: Tensor) -> int:
    return int(x.type.shape[1])


def split(x: Tensor, sizes: list[int], axis: int = 1) -> Any:
    return pt.split(x, sizes, n_splits=len(sizes), axis=axis)


class Network:
    """Builds the graph, asking ``weight(name, shape)`` for each array it needs.

    For inference these must be NumPy arrays, and batch norm is folded into the kernels.
    For training they are variables, and ``statistics`` collects those of the batch.
    """

    sppf_window = 5
    upsampling = "nearest"

    def __init__(
        self,
        weight: Callable[[str, Shape], Tensor],
        classes: int,
        training: bool = False,
    ):
        self.weight = lambda name, *shape: weight(f"model.{name}", shape)
        self.classes, self.training = classes, training
        self.statistics: dict[str, Tensor] = {}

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
        inputs = 1 if depthwise else channels(x)
        kernel = self.weight(f"{name}.conv.weight", width, inputs, size, size)
        gain, bias = (
            self.weight(f"{name}.bn.{part}", width) for part in ("weight", "bias")
        )
        if self.training:
            y: Tensor = Conv(stride)(x, kernel)
            mean = y.mean((0, 2, 3), acc_dtype="float32")
            y = y - mean[:, None, None]
            variance = pt.square(y).mean((0, 2, 3), acc_dtype="float32")
            self.statistics[f"model.{name}.bn.running_mean"] = mean
            self.statistics[f"model.{name}.bn.running_var"] = variance
            y = y * (gain / pt.sqrt(variance + EPSILON))[:, None, None]
        else:
            gain = gain / np.sqrt(
                self.weight(f"{name}.bn.running_var", width) + EPSILON
            )
            bias = bias - gain * self.weight(f"{name}.bn.running_mean", width)
            y = Conv(stride)(x, pt.constant(kernel * gain[:, None, None, None]))
        y = y + bias[:, None, None]
        return y if linear else y * pt.sigmoid(y)

    def bottleneck(self, name: str, x: Tensor, hidden: int) -> Tensor:
        y = self.conv(f"{name}.cv1", x, hidden, 3)
        return x + self.conv(f"{name}.cv2", y, channels(x), 3)

    def c3k(self, name: str, x: Tensor) -> Tensor:
        half = channels(x) // 2
        y = self.conv(f"{name}.cv1", x, half)
        for i in range(2):
            y = self.bottleneck(f"{name}.m.{i}", y, half)
        both = pt.concatenate([y, self.conv(f"{name}.cv2", x, half)], axis=1)
        return self.conv(f"{name}.cv3", both, channels(x))

    def c3k2(
        self, name: str, x: Tensor, width: int, hidden: int, deep: bool = False
    ) -> Tensor:
        both = self.conv(f"{name}.cv1", x, 2 * hidden)
        _, y = split(both, [hidden, hidden])
        inner = f"{name}.m.0"
        y = self.c3k(inner, y) if deep else self.bottleneck(inner, y, hidden // 2)
        return self.conv(f"{name}.cv2", pt.concatenate([both, y], axis=1), width)

    def sppf(self, name: str, x: Tensor) -> Tensor:
        maps = [self.conv(f"{name}.cv1", x, channels(x) // 2)]
        for _ in range(3):
            maps.append(pool_2d(maps[-1], self.sppf_window, 1, self.sppf_window // 2))
        return self.conv(f"{name}.cv2", pt.concatenate(maps, axis=1), channels(x))

    def attention(self, name: str, x: Tensor) -> Tensor:
        batch, width, rows, cols = x.type.shape
        qkv = self.conv(f"{name}.qkv", x, 2 * width, linear=True)
        heads = qkv.reshape((batch, width // 64, 128, rows * cols))
        query, key, value = split(heads, [32, 32, 64], axis=2)
        scores = pt.special.softmax(query.mT @ key * np.float32(32**-0.5), axis=-1)
        mixed, value = (v.reshape(x.type.shape) for v in (value @ scores.mT, value))
        position = self.conv(f"{name}.pe", value, width, 3, depthwise=True, linear=True)
        return self.conv(f"{name}.proj", mixed + position, width, linear=True)

    def c2psa(self, name: str, x: Tensor) -> Tensor:
        width = channels(x)
        kept, y = split(self.conv(f"{name}.cv1", x, width), [width // 2] * 2)
        y = y + self.attention(f"{name}.m.0.attn", y)
        hidden = self.conv(f"{name}.m.0.ffn.0", y, width)
        y = y + self.conv(f"{name}.m.0.ffn.1", hidden, width // 2, linear=True)
        return self.conv(f"{name}.cv2", pt.concatenate([kept, y], axis=1), width)

    def logits(self, name: str, x: Tensor, width: int) -> Tensor:
        kernel = pt.as_tensor(self.weight(f"{name}.weight", width, channels(x), 1, 1))
        y = Conv()(x, kernel) + self.weight(f"{name}.bias", width)[:, None, None]
        return y.reshape((x.type.shape[0], width, x.type.shape[2] * x.type.shape[3]))

    def detect(self, name: str, levels: list[Tensor]) -> tuple[Tensor, Tensor]:
        boxes, scores = [], []
        width = max(channels(levels[0]), min(self.classes, 100))
        for level, x in enumerate(levels):
            box, score = f"{name}.cv2.{level}", f"{name}.cv3.{level}"
            y = x
            for i in range(2):
                x = self.conv(f"{box}.{i}", x, 4 * BINS, 3)
                y = self.conv(f"{score}.{i}.0", y, channels(y), 3, depthwise=True)
                y = self.conv(f"{score}.{i}.1", y, width)
            boxes.append(self.logits(f"{box}.2", x, 4 * BINS))
            scores.append(self.logits(f"{score}.2", y, self.classes))
        return pt.concatenate(boxes, axis=2), pt.concatenate(scores, axis=2)

    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Box and class logits, ``(batch, 4 * BINS or classes, anchors)``."""
        if any(n is None for n in images.type.shape) or any(
            n % 32 for n in images.type.shape[2:]
        ):
            raise ValueError(
                f"Images need a static shape, with sides divisible by 32: {images.type}"
            )

        def up(x: Tensor, skip: Tensor) -> Tensor:
            return pt.concatenate([resize(x, 2, self.upsampling), skip], axis=1)

        def down(name: str, x: Tensor, skip: Tensor) -> Tensor:
            return pt.concatenate([self.conv(name, x, channels(x), 3, 2), skip], axis=1)

        x = self.conv("1", self.conv("0", images, 16, 3, 2), 32, 3, 2)
        x = self.c3k2("2", x, 64, 16)
        p3 = self.c3k2("4", self.conv("3", x, 64, 3, 2), 128, 32)
        p4 = self.c3k2("6", self.conv("5", p3, 128, 3, 2), 128, 64, deep=True)
        p5 = self.c3k2("8", self.conv("7", p4, 256, 3, 2), 256, 128, deep=True)
        p5 = self.c2psa("10", self.sppf("9", p5))

        p4 = self.c3k2("13", up(p5, p4), 128, 64)
        p3 = self.c3k2("16", up(p4, p3), 64, 32)
        p4 = self.c3k2("19", down("17", p3, p4), 128, 64)
        p5 = self.c3k2("22", down("20", p4, p5), 256, 128, deep=True)
        return self.detect("23", [p3, p4, p5])


def anchors(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The centres ``(2, anchors)``, as x and y in pixels, and the stride of each."""
    grids = [
        (np.indices((height // s, width // s))[::-1].reshape(2, -1) + 0.5) * s
        for s in STRIDES
    ]
    strides = np.repeat(STRIDES, [grid.shape[1] for grid in grids])
    return np.hstack(grids).astype("float32"), strides.astype("float32")


def by_side(boxes: Tensor) -> Tensor:
    """Box logits as ``(batch, 4, BINS, anchors)``: left, top, right, bottom."""
    return boxes.reshape((boxes.type.shape[0], 4, BINS, boxes.type.shape[2]))


def decode(
    boxes: Tensor, scores: Tensor, height: int, width: int
) -> tuple[Tensor, Tensor]:
    """Corners ``(batch, 4, anchors)`` as x1, y1, x2, y2, and class probabilities."""
    centres, strides = anchors(height, width)
    bins = np.arange(BINS, dtype="float32")[:, None]
    distance = (pt.special.softmax(by_side(boxes), axis=2) * bins).sum(
        2, acc_dtype="float32"
    )
    outward = np.array([[-1], [-1], [1], [1]], "float32") * strides
    return np.tile(centres, (2, 1)) + distance * outward, pt.sigmoid(scores)


def weight_shapes(classes: int) -> Mapping[str, Shape]:
    """Every array that the network needs, the batch-norm statistics included."""
    shapes = {}

    def record(name: str, shape: Shape) -> np.ndarray:
        shapes[name] = shape
        return np.ones(shape, "float32")

    Network(record, classes)(pt.tensor(dtype="float32", shape=(1, 3, 32, 32)))
    return shapes
