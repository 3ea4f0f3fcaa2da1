"""The shapes and operations that the benchmark times."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Pooling:
    ws: int
    stride: int
    padding: int


@dataclass(frozen=True)
class Resizing:
    scale: float
    mode: str


@dataclass(frozen=True)
class Case:
    name: str
    shape: tuple[int, int, int, int]
    op: Pooling | Resizing

    def data(self) -> np.ndarray:
        """Distinct values in each plane, so that every tie rule gives the same answer."""
        area = self.shape[2] * self.shape[3]
        planes = np.tile(
            np.linspace(-2, 2, area, dtype="float32"), (*self.shape[:2], 1)
        )
        return np.random.default_rng(0).permuted(planes, axis=-1).reshape(self.shape)


CASES = [
    Case("sppf-1", (1, 128, 20, 20), Pooling(5, 1, 2)),
    Case("sppf-16", (16, 128, 20, 20), Pooling(5, 1, 2)),
    Case("spp-13", (16, 128, 20, 20), Pooling(13, 1, 6)),
    Case("halve", (8, 64, 112, 112), Pooling(2, 2, 0)),
    Case("stem", (8, 64, 112, 112), Pooling(3, 2, 1)),
    Case("fpn-1", (1, 128, 40, 40), Resizing(2, "nearest")),
    Case("fpn-8", (8, 128, 40, 40), Resizing(2, "nearest")),
    Case("up-2", (8, 64, 56, 56), Resizing(2, "linear")),
    Case("up-1.5", (8, 64, 56, 56), Resizing(1.5, "linear")),
    Case("frame", (1, 3, 1080, 1920), Resizing(0.4, "linear")),
]

# Other shapes of the same kinds, to show whether the speed carries over
NEIGHBOURS = [
    Case("sppf-odd", (16, 96, 19, 23), Pooling(5, 1, 2)),
    Case("spp-9", (16, 128, 13, 13), Pooling(9, 1, 4)),
    Case("wide-31", (4, 16, 64, 64), Pooling(31, 1, 15)),
    Case("halve-odd", (8, 64, 75, 75), Pooling(2, 2, 0)),
    Case("alexnet", (16, 96, 55, 55), Pooling(3, 2, 0)),
    Case("third", (8, 32, 96, 96), Pooling(3, 3, 0)),
    Case("global", (16, 64, 56, 56), Pooling(56, 56, 0)),
    Case("fpn-x3", (4, 128, 26, 26), Resizing(3, "nearest")),
    Case("up-4", (4, 21, 65, 65), Resizing(4, "linear")),
    Case("frame-720", (2, 3, 720, 1280), Resizing(0.5, "linear")),
]
