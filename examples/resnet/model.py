"""A ResNet as a PyTensor graph, on one channels-last image of any size."""

from typing import Any

import numpy as np

import pytensor
import pytensor.tensor as pt
from examples.resnet.checkpoint import Checkpoint


AXES = (-3, -2)
EPSILON = np.float32(1e-5)
# The shorter side is scaled to the first, unless the longer would then pass the second
SHORTER, LONGEST = 256, 1024

Tensor = Any


def prepare(checkpoint: Checkpoint, photograph: Tensor) -> Tensor:
    """Resize and normalise uint8 pixels. Nothing is cropped, so the map covers them all."""
    height, width = photograph.shape[0], photograph.shape[1]
    shorter, longer = pt.minimum(height, width), pt.maximum(height, width)
    size = [
        pt.maximum(pt.minimum(n * SHORTER // shorter, n * LONGEST // longer), 1)
        for n in (height, width)
    ]
    x = pt.resize_2d(photograph, size=size, mode="linear", antialias=True, axes=AXES)
    return (x.astype("float32") / 255 - checkpoint.mean) / checkpoint.deviation


def conv(checkpoint: Checkpoint, name: str, x: Tensor, stride: int = 1) -> Tensor:
    """A convolution with the batch norm after it folded in."""
    gain, bias, mean, variance = (
        checkpoint[f"resnet.{name}.normalization.{part}"]
        for part in ("weight", "bias", "running_mean", "running_var")
    )
    gain = gain / np.sqrt(variance + EPSILON)
    kernel = checkpoint[f"resnet.{name}.convolution.weight"] * gain[:, None, None, None]
    # As constants, 100 MB of kernels would be copied into the compiled program
    shared = pytensor.shared(kernel, shape=kernel.shape, borrow=True)
    y = pt.conv_2d(x, shared, stride, kernel.shape[-1] // 2, axes=AXES)
    return y + (bias - gain * mean)


def relu(x: Tensor) -> Tensor:
    return pt.maximum(x, 0)


def block(checkpoint: Checkpoint, name: str, x: Tensor, stride: int) -> Tensor:
    y = relu(conv(checkpoint, f"{name}.layer.0", x))
    y = relu(conv(checkpoint, f"{name}.layer.1", y, stride))
    y = conv(checkpoint, f"{name}.layer.2", y)
    if stride > 1 or y.type.shape[-1] != x.type.shape[-1]:
        x = conv(checkpoint, f"{name}.shortcut", x, stride)
    return relu(x + y)


def class_maps(checkpoint: Checkpoint, x: Tensor) -> Tensor:
    """Each class's logit at each place, as ``(rows, columns, classes)``."""
    x = relu(conv(checkpoint, "embedder.embedder", x, 2))
    x = pt.pool_2d(x, 3, stride=2, padding=1, axes=AXES)
    for name, stride in checkpoint.blocks():
        x = block(checkpoint, name, x, stride)
    # The classifier is linear, so it may come before the average over the places
    kernel = checkpoint["classifier.1.weight"][:, :, None, None]
    return pt.conv_2d(x, kernel, axes=AXES) + checkpoint["classifier.1.bias"]


def classify(checkpoint: Checkpoint, photograph: Tensor) -> tuple[Tensor, Tensor]:
    """The logits, and the best class's activation map at the photograph's size."""
    maps = class_maps(checkpoint, prepare(checkpoint, photograph))
    logits = pt.pool_2d(maps, None, mode="average", axes=AXES)[0, 0]
    best = maps[:, :, logits.argmax()]
    return logits, pt.resize_2d(best, size=photograph.shape[:2], mode="linear")
