"""Read a ResNet in the format of the transformers library, from the Hub or a folder."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError
from safetensors.numpy import load_file

from examples.images import InputError


# What model.py builds. A config that leaves one out means this value.
ARCHITECTURE = {
    "model_type": "resnet",
    "layer_type": "bottleneck",
    "hidden_act": "relu",
    "num_channels": 3,
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
}


@dataclass
class Checkpoint:
    arrays: dict[str, np.ndarray]
    depths: list[int]  # The number of blocks in each stage
    labels: list[str]
    mean: np.ndarray
    deviation: np.ndarray

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.arrays:
            raise InputError(f"the model's weights lack {name}")
        if not np.isfinite(self.arrays[name]).all():
            raise InputError(f"{name} holds values that are not finite")
        return self.arrays[name].astype("float32", copy=False)

    def blocks(self) -> list[tuple[str, int]]:
        """The name and stride of each. Every stage but the first starts by halving."""
        return [
            (f"encoder.stages.{stage}.layers.{layer}", 2 if stage and not layer else 1)
            for stage, depth in enumerate(self.depths)
            for layer in range(depth)
        ]


def locate(model: str, name: str) -> Path:
    """A file of the model. A download shows its progress, and is kept for next time."""
    if Path(model).is_dir():
        return Path(model, name)
    try:
        return Path(hf_hub_download(model, name))
    except Exception as error:  # The types depend on the client's HTTP library
        raise InputError(
            f"{model} is no folder, and its {name} could not be downloaded from the "
            "Hugging Face Hub. Check the name and the connection, or pass --model "
            f"a folder with the files.\n{error}"
        ) from error


def read_json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_text("utf-8")))


def read(model: str, name: str, reader: Callable[[Path], dict]) -> dict[str, Any]:
    path = locate(model, name)
    try:
        return reader(path)
    except (OSError, SafetensorError, TypeError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def load(model: str) -> Checkpoint:
    config = read(model, "config.json", read_json)
    for key, expected in ARCHITECTURE.items():
        if (found := config.get(key, expected)) != expected:
            raise InputError(f"{model} has {key} {found!r}, not {expected!r}")
    preprocessor = read(model, "preprocessor_config.json", read_json)
    try:
        labels = [config["id2label"][str(i)] for i in range(len(config["id2label"]))]
        depths = config["depths"]
        mean, deviation = (
            np.array(preprocessor[key], "float32")
            for key in ("image_mean", "image_std")
        )
    except KeyError as error:
        raise InputError(f"the configuration of {model} lacks {error}") from error

    arrays = read(model, "model.safetensors", load_file)
    checkpoint = Checkpoint(arrays, depths, labels, mean, deviation)
    if (classes := len(checkpoint["classifier.1.bias"])) != len(labels):
        raise InputError(f"{model} has {classes} classes but {len(labels)} labels")
    blocks = tuple(f"resnet.{name}." for name, _ in checkpoint.blocks())
    for name in arrays:
        if ".stages." in name and not name.startswith(blocks):
            raise InputError(f"{model} has depths {depths}, with no place for {name}")
    return checkpoint
