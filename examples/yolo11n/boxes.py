"""Detections: choosing them, scoring them and drawing them. A box is x1, y1, x2, y2."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw


class Detection(NamedTuple):
    box: np.ndarray
    label: int
    score: float = 1.0


def iou(a: np.ndarray, b: np.ndarray) -> float:
    overlap = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
    union = (a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - overlap
    return float(overlap / union) if overlap else 0.0


def select(
    corners: np.ndarray, scores: np.ndarray, threshold: float, limit: int = 300
) -> list[Detection]:
    """Non-maximum suppression within each class, for one image's decoded output."""
    labels, best = scores.argmax(0), scores.max(0)
    kept: list[Detection] = []
    for i in np.argsort(-best):
        if best[i] < threshold or len(kept) == limit:
            break
        if all(d.label != labels[i] or iou(d.box, corners[:, i]) < 0.5 for d in kept):
            kept.append(Detection(corners[:, i], int(labels[i]), float(best[i])))
    return kept


def precision_and_recall(
    found: Sequence[list[Detection]], truth: Sequence[list[Detection]]
) -> tuple[float, float]:
    """At IoU 0.5, over several images. An object matches one detection of its class."""
    hits = 0
    for detections, objects in zip(found, truth, strict=True):
        left = list(objects)
        for d in detections:
            overlaps = [iou(d.box, o.box) * (d.label == o.label) for o in left]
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
