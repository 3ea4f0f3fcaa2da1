"""Generated images of a few shapes, and the training targets for them."""

import numpy as np
from PIL import Image, ImageDraw

from examples.yolo11n.boxes import Detection, iou
from examples.yolo11n.model import BINS, anchors


NAMES = ["ellipse", "rectangle", "triangle"]


def scene(rng: np.random.Generator, size: int) -> tuple[np.ndarray, list[Detection]]:
    """One to four shapes, of any colour that stands out, on a noisy ground."""
    ground = rng.integers(0, 256, 3)
    picture = Image.new("RGB", (size, size), tuple(ground.tolist()))
    pen = ImageDraw.Draw(picture)
    objects: list[Detection] = []
    for _ in range(rng.integers(1, 5)):
        extent = (size * rng.uniform(0.15, 0.45) * rng.uniform(0.8, 1.2, 2)).astype(int)
        corner = rng.integers(0, size - extent)
        box = np.append(corner, corner + extent)
        if any(iou(box, other.box) > 0 for other in objects):
            continue
        label = int(rng.integers(len(NAMES)))
        fill = tuple(((ground + rng.integers(48, 208, 3)) % 256).tolist())
        x1, y1, x2, y2 = (box - [0, 0, 1, 1]).tolist()
        if NAMES[label] == "triangle":
            pen.polygon([(x1, y2), (x2, y2), (rng.uniform(x1, x2), y1)], fill)
        else:
            getattr(pen, NAMES[label])((x1, y1, x2, y2), fill)
        objects.append(Detection(box, label))
    image = np.asarray(picture).transpose(2, 0, 1) / 255 + rng.normal(
        0, 0.04, (3, size, size)
    )
    return image.clip(0, 1).astype("float32"), objects


def targets(objects: list[Detection], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Distributions over the bins of each side, and one-hot classes, for each anchor.

    An object takes the anchors in the middle half of its box, and always the nearest.
    """
    centres, strides = anchors(size, size)
    sides = np.zeros((4, BINS, len(strides)), "float32")
    classes = np.zeros((len(NAMES), len(strides)), "float32")
    for box, label, _ in objects:
        low, high = box[:2, None], box[2:, None]
        away = (abs(centres - (low + high) / 2) / (high - low)).max(0)
        taken = away <= max(0.25, away.min())
        distance = (np.vstack([centres - low, high - centres]) / strides).clip(
            0, BINS - 1
        )
        spread = 1 - abs(distance[:, None, taken] - np.arange(BINS)[:, None])
        sides[..., taken] = spread.clip(0)
        classes[label, taken] = 1
    return sides, classes


def batch(rng: np.random.Generator, count: int, size: int) -> list[np.ndarray]:
    """Images, side targets and class targets."""
    scenes = [scene(rng, size) for _ in range(count)]
    rows = [(image, *targets(objects, size)) for image, objects in scenes]
    return [np.stack(column) for column in zip(*rows, strict=True)]
