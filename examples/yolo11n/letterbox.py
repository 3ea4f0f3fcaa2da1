"""Fit an image to the network's input as Ultralytics does, and take boxes back out."""

import numpy as np

import pytensor.tensor as pt
from examples.yolo11n.model import STRIDES


GREY = 114


def letterbox(
    image: np.ndarray, side: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Scale the longer side to ``side``, and pad the other to a multiple of 32.

    Also return the scale and the shift of x and y.
    """
    size = np.array(image.shape[1:])
    fitted = np.maximum(np.round(size * (side / size.max())).astype(int), 1)
    # As OpenCV resizes: no antialiasing, and 8 bits. NumPy has nothing to compile.
    x = pt.tensor3(dtype="float32")
    scaled = pt.resize_2d(x, size=fitted, mode="linear").eval(
        {x: image}, mode="FAST_COMPILE"
    )
    levels = np.floor(scaled * 255 + 0.5)

    padding = -fitted % max(STRIDES)
    before = padding // 2
    margins = [(0, 0), *zip(before, padding - before, strict=True)]
    padded = np.pad(levels, margins, constant_values=GREY)
    return padded / np.float32(255), (fitted / size)[::-1], before[::-1]


def restore(
    box: np.ndarray, scale: np.ndarray, shift: np.ndarray, image: np.ndarray
) -> np.ndarray:
    """A box of the letterboxed image in the pixels of ``image``, clipped to it."""
    points: np.ndarray = (box.reshape(2, 2) - shift) / scale
    return points.clip(0, image.shape[:0:-1]).ravel()
