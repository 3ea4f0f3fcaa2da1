"""Convert an Ultralytics YOLO11n checkpoint to the weights file that detect reads."""

import argparse
import os
from pathlib import Path
from typing import Any

import numpy as np

from examples.images import InputError, prepare_output, read_image, sample_photograph
from examples.yolo11n.detect import compile_detector
from examples.yolo11n.letterbox import letterbox
from examples.yolo11n.model import STRIDES
from examples.yolo11n.weights import Weights


def import_ultralytics() -> Any:
    # Otherwise its import looks up hosts and may install packages
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
    try:
        import ultralytics
    except ImportError as error:
        raise InputError(f"this needs `pip install ultralytics`: {error}") from error
    return ultralytics


def ultralytics_model(checkpoint: Path | None) -> Any:
    """The torch module in a checkpoint, or a newly initialised YOLO11n."""
    if checkpoint and not checkpoint.is_file():
        raise InputError(f"cannot read {checkpoint}: no such file")
    ultralytics = import_ultralytics()
    try:
        return ultralytics.YOLO(checkpoint or "yolo11n.yaml").model.float().eval()
    except Exception as error:
        raise InputError(f"Ultralytics cannot load {checkpoint}: {error}") from error


def from_ultralytics(model: Any, size: int | None = None) -> Weights:
    """The model's weights, for the size that it was trained at unless one is given."""
    if size is None:
        # Its training takes the larger of a pair, and rounds up to whole strides
        size = int(np.max(model.args["imgsz"]))
        size += -size % max(STRIDES)
    arrays = {name: value.numpy() for name, value in model.state_dict().items()}
    weights = Weights(arrays, list(model.names.values()), size)
    # Ultralytics 8.4.0 built this layer without its SiLU, and a checkpoint keeps that
    weights.sppf_silu = type(model.model[9].cv1.act).__name__ != "Identity"
    return weights


def check_same_network(model: Any, weights: Weights) -> None:
    """Run both, since arrays do not show another activation, window or kind of head."""
    import torch

    image = letterbox(read_image(sample_photograph()), 256)[0][None]
    corners, scores = compile_detector(weights, mode="FAST_COMPILE")(image)
    low, high = corners[:, :2], corners[:, 2:]
    ours = np.hstack([(low + high) / 2, high - low, scores])

    with torch.no_grad():
        theirs = model(torch.from_numpy(image))
    while isinstance(theirs, tuple):
        theirs = theirs[0]
    # A head for masks or poses gives further rows, after the same boxes and scores
    theirs = theirs.numpy()[:, : ours.shape[1]]
    # Boxes are in pixels
    tolerance = np.array([0.1] * 4 + [1e-3] * len(weights.names))[:, None]
    if ours.shape != theirs.shape or not (abs(ours - theirs) <= tolerance).all():
        raise InputError(
            "the checkpoint has YOLO11n's arrays but gives other boxes with them, so "
            "its activations, its blocks or its head are not YOLO11n's"
        )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m examples.yolo11n.convert", description=__doc__
    )
    parser.add_argument("checkpoint", type=Path, help="a .pt file that you trust")
    parser.add_argument("output", type=Path, help="the .npz file to write")
    args = parser.parse_args(argv)
    try:
        prepare_output(args.output)
        model = ultralytics_model(args.checkpoint)
        weights = from_ultralytics(model)
        check_same_network(model, weights)
    except InputError as error:
        parser.error(str(error))
    weights.save(args.output)
    print(f"Saved {args.output}, for images of {weights.size} pixels")


if __name__ == "__main__":
    main()
