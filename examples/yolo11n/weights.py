"""The weights file: a NumPy ``.npz`` of the state dict, the class names and the size."""

from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from examples.images import InputError
from examples.yolo11n.model import STRIDES, Network, weight_shapes


@dataclass
class Weights:
    arrays: dict[str, np.ndarray]
    names: list[str]
    size: int  # The side of the images that they were trained on
    sppf_silu: bool = True  # Whether the first layer of the SPPF block has one

    def __post_init__(self) -> None:
        if self.size < 1 or self.size % max(STRIDES):
            raise InputError(f"size must be a positive multiple of 32, got {self.size}")
        shapes = weight_shapes(len(self.names))
        for name, shape in shapes.items():
            if name not in self.arrays:
                raise InputError(f"not YOLO11n weights: {name} is missing")
            if (found := self.arrays[name].shape) != shape:
                raise InputError(
                    f"not YOLO11n weights for {len(self.names)} classes: "
                    f"{name} has shape {found}, expected {shape}"
                )
            if not np.isfinite(self.arrays[name]).all():
                raise InputError(f"{name} holds values that are not finite")
        self.arrays = {name: self.arrays[name].astype("float32") for name in shapes}

    def network(self) -> Network:
        return Network(
            lambda name, _: self.arrays[name], len(self.names), sppf_silu=self.sppf_silu
        )

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            settings = dict(names=self.names, size=self.size, sppf_silu=self.sppf_silu)
            np.savez(file, **settings, **self.arrays)  # type: ignore[arg-type]

    @classmethod
    def load(cls, path: Path) -> "Weights":
        try:
            with np.load(path) as file:
                arrays = dict(file)
            names, size = arrays["names"].tolist(), int(arrays["size"])
            sppf_silu = bool(arrays.get("sppf_silu", True))
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        except (BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} was not saved by examples.yolo11n.train or .convert. "
                "An Ultralytics .pt file must be converted first."
            ) from error
        return cls(arrays, names, size, sppf_silu)
