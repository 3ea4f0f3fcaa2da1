"""Find objects in an image, print their boxes and save the image with them drawn."""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np

import pytensor
import pytensor.tensor as pt
from examples.images import InputError, read_image
from examples.yolo11n.boxes import Detection, draw, select
from examples.yolo11n.model import decode
from examples.yolo11n.precision import single_precision
from examples.yolo11n.weights import Weights
from pytensor.tensor.resize import resize


def compile_detector(weights: Weights, shape: tuple[int, ...]) -> Callable:
    """A function from images of this shape to their corners and class probabilities."""
    images = pt.tensor("images", dtype="float32", shape=shape)
    outputs = decode(*weights.network()(images), *shape[2:])
    detector: Callable = pytensor.function([images], outputs, mode="JAX")
    return detector


def letterbox(
    image: np.ndarray, side: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit the image in a grey square. Also return the scale and shift of x and y."""
    size = np.array(image.shape[1:])
    fitted = np.maximum(np.round(size * side / size.max()).astype(int), 1)
    x = pt.tensor3(dtype="float32")
    scaled = resize(x, size=fitted, mode="linear", antialias=True).eval(
        {x: image}, mode="JAX"
    )
    before = (side - fitted) // 2
    margins = [(0, 0), *zip(before, side - fitted - before, strict=True)]
    square = np.pad(scaled, margins, constant_values=114 / 255)
    return square, (fitted / size)[::-1], before[::-1]


def detect(weights: Weights, image: np.ndarray, threshold: float) -> list[Detection]:
    square, scale, shift = letterbox(image, weights.size)
    [corners], [scores] = compile_detector(weights, (1, *square.shape))(square[None])
    points = (np.asarray(corners).reshape(2, 2, -1) - shift[:, None]) / scale[:, None]
    points = points.clip(0, np.array(image.shape[:0:-1])[:, None])
    return select(points.reshape(4, -1), np.asarray(scores), threshold)


@single_precision()
def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m examples.yolo11n.detect", description=__doc__
    )
    parser.add_argument("image", type=Path)
    parser.add_argument("--weights", type=Path, required=True, metavar="FILE")
    parser.add_argument(
        "--threshold", type=float, default=0.25, help="least score to report"
    )
    parser.add_argument("--output", type=Path, default=Path("output/detections.png"))
    args = parser.parse_args(argv)
    try:
        weights, image = Weights.load(args.weights), read_image(args.image)
    except InputError as error:
        parser.error(str(error))

    detections = detect(weights, image, args.threshold)
    print(f"{len(detections)} found (class, score, x1 y1 x2 y2)")
    for box, label, score in detections:
        print(f"{weights.names[label]:16} {score:.2f}", *(f"{v:7.1f}" for v in box))
    args.output.parent.mkdir(parents=True, exist_ok=True)
    draw(image, detections, weights.names).save(args.output)
    print(f"Saved {args.output}")


if __name__ == "__main__":
    main()
