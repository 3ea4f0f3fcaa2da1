"""Convert an Ultralytics YOLO11n checkpoint to the weights file that detect reads."""

import argparse
import os
from pathlib import Path
from typing import Any

from examples.images import InputError
from examples.yolo11n.weights import Weights


def ultralytics_model(checkpoint: Path | None) -> Any:
    """The torch module in a checkpoint, or a newly initialised YOLO11n."""
    if checkpoint and not checkpoint.is_file():
        raise InputError(f"cannot read {checkpoint}: no such file")
    # Otherwise its import looks up hosts and may install packages
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
    try:
        from ultralytics import YOLO
    except ImportError as error:
        raise InputError(f"this needs `pip install ultralytics`: {error}") from error
    try:
        return YOLO(checkpoint or "yolo11n.yaml").model.float().eval()
    except Exception as error:
        raise InputError(f"Ultralytics cannot load {checkpoint}: {error}") from error


def from_ultralytics(model: Any, size: int = 640) -> Weights:
    arrays = {name: value.numpy() for name, value in model.state_dict().items()}
    return Weights(arrays, list(model.names.values()), size)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m examples.yolo11n.convert", description=__doc__
    )
    parser.add_argument("checkpoint", type=Path, help="a .pt file that you trust")
    parser.add_argument("output", type=Path, help="the .npz file to write")
    args = parser.parse_args(argv)
    try:
        from_ultralytics(ultralytics_model(args.checkpoint)).save(args.output)
    except InputError as error:
        parser.error(str(error))
    print(f"Saved {args.output}")


if __name__ == "__main__":
    main()
