"""Detections: choosing them, scoring them and drawing them. A box is x1, y1, x2, y2."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw


OVERLAP = 0.7  # Ultralytics' default


class Detection(NamedTuple):
    box: np.ndarray
    label: int
    score: float = 1.0


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union. Axes before the last broadcast."""
    low, high = np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])
    shared = (high - low).clip(0).prod(-1)
    union = sum((box[..., 2:] - box[..., :2]).prod(-1) for box in (a, b)) - shared
    return np.asarray(shared / np.where(shared > 0, union, 1))


def select(
    corners: np.ndarray,
    scores: np.ndarray,
    threshold: float,
    limit: int = 300,
    overlap: float = OVERLAP,
) -> list[Detection]:
    """Non-maximum suppression within each class, for one image's decoded output."""
    boxes, labels, best = corners.T, scores.argmax(0), scores.max(0)
    left = np.argsort(-best, kind="stable")[: np.count_nonzero(best > threshold)]
    kept: list[Detection] = []
    while len(left) and len(kept) < limit:
        first, rest = left[0], left[1:]
        kept.append(Detection(boxes[first], int(labels[first]), float(best[first])))
        apart = iou(boxes[first], boxes[rest]) <= overlap
        left = rest[apart | (labels[rest] != labels[first])]
    return kept


def precision_and_recall(
    found: Sequence[list[Detection]], truth: Sequence[list[Detection]]
) -> tuple[float, float]:
    """At IoU 0.5, over several images. An object matches one detection of its class."""
    hits = 0
    for detections, objects in zip(found, truth, strict=True):
        left = list(objects)
        for d in detections:
            overlaps = [float(iou(d.box, o.box)) * (d.label == o.label) for o in left]
            if max(overlaps, default=0) >= 0.5:
                hits += 1
                del left[int(np.argmax(overlaps))]
    return hits / max(sum(map(len, found)), 1), hits / max(sum(map(len, truth)), 1)


def draw(
    image: np.ndarray, detections: list[Detection], names: list[str]
) -> Image.Image:
    """The image with its boxes, enlarged if it is too small for their labels."""
    picture = Image.fromarray((image.transpose(1, 2, 0) * 255).round().astype("uint8"))
    zoom = max(1, 384 // max(picture.size))
    picture = picture.resize((picture.width * zoom, picture.height * zoom))
    pen = ImageDraw.Draw(picture)
    for box, label, score in detections:
        colour = tuple(map(int, colormaps["tab10"](label % 10, bytes=True)))
        x1, y1, x2, y2 = (box * zoom).tolist()
        pen.rectangle((x1, y1, x2, y2), outline=colour, width=2)
        text, corner = f"{names[label]} {score:.2f}", (max(x1, 0), max(y1 - 12, 0))
        pen.rectangle(pen.textbbox(corner, text), fill=colour)
        pen.text(corner, text, fill="white")
    return picture
