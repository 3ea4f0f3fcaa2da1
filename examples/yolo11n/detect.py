"""Find objects in images, print their boxes and save the images with them drawn."""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np

import pytensor
import pytensor.tensor as pt
from examples.images import InputError, prepare_picture, read_image
from examples.yolo11n.boxes import OVERLAP, Detection, draw, select
from examples.yolo11n.letterbox import letterbox, restore
from examples.yolo11n.model import decode, lengths
from examples.yolo11n.precision import single_precision
from examples.yolo11n.weights import Weights


def compile_detector(
    weights: Weights,
    shape: tuple[int | None, ...] = (None,) * 4,
    mode: str | None = "JAX",
) -> Callable:
    """A function from images, of any shape by default, to corners and probabilities."""
    images = pt.tensor("images", dtype="float32", shape=shape)
    outputs = decode(*weights.network()(images), *lengths(images)[2:])
    detector: Callable = pytensor.function([images], outputs, mode=mode)
    return detector


def detect(
    weights: Weights,
    image: np.ndarray,
    threshold: float,
    overlap: float = OVERLAP,
    detector: Callable | None = None,
) -> list[Detection]:
    """The objects in one image. Pass a ``detector`` to compile once for many."""
    detector = detector or compile_detector(weights)
    padded, scale, shift = letterbox(image, weights.size)
    [corners], [scores] = map(np.asarray, detector(padded[None]))
    # Clipping changes how boxes overlap, and Ultralytics does it last
    return [
        found._replace(box=restore(found.box, scale, shift, image))
        for found in select(corners, scores, threshold, overlap=overlap)
    ]


def fraction(text: str) -> float:
    if not 0 <= (value := float(text)) <= 1:
        raise argparse.ArgumentTypeError(f"must be from 0 to 1, got {text}")
    return value


def numbered(path: Path, count: int) -> list[Path]:
    if count == 1:
        return [path]
    return [path.parent / f"{path.stem}-{i + 1}{path.suffix}" for i in range(count)]


@single_precision()
def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m examples.yolo11n.detect", description=__doc__
    )
    parser.add_argument("images", nargs="+", type=Path, metavar="image")
    parser.add_argument("--weights", type=Path, required=True, metavar="FILE")
    parser.add_argument(
        "--threshold", type=fraction, default=0.25, help="report scores above this"
    )
    parser.add_argument(
        "--iou",
        type=fraction,
        default=OVERLAP,
        help="drop a box that overlaps a better one of its class by more than this",
    )
    parser.add_argument("--mode", choices=["JAX", "NUMBA"], default="JAX")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("output/detections.png"),
        help="with several images, the pictures are numbered",
    )
    args = parser.parse_args(argv)
    outputs = numbered(args.output, len(args.images))
    try:
        weights = Weights.load(args.weights)
        for path, output in zip(args.images, outputs, strict=True):
            read_image(path)  # Not kept, as there may be many
            prepare_picture(output)
    except InputError as error:
        parser.error(str(error))

    detector = compile_detector(weights, mode=args.mode)
    for path, output in zip(args.images, outputs, strict=True):
        image = read_image(path)
        detections = detect(weights, image, args.threshold, args.iou, detector)
        print(f"{len(detections)} found in {path} (class, score, x1 y1 x2 y2)")
        for box, label, score in detections:
            print(f"{weights.names[label]:16} {score:.2f}", *(f"{v:7.1f}" for v in box))
        draw(image, detections, weights.names).save(output)
        print(f"Saved {output}")


if __name__ == "__main__":
    main()
