"""The shapes and operations that the benchmark times."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Pooling:
    ws: int | tuple[int, int]
    stride: int | tuple[int, int]
    padding: int
    mode: str = "max"

    def pair(self, name: str) -> list[int]:
        return list(np.broadcast_to(getattr(self, name), 2).tolist())


@dataclass(frozen=True)
class Resizing:
    scale: float | tuple[float, float]
    mode: str

    def size(self, shape: tuple[int, ...]) -> list[int]:
        """The output's height and width for an NCHW input."""
        return list(np.multiply(shape[2:], self.scale).round().astype(int).tolist())


@dataclass(frozen=True)
class Case:
    name: str
    shape: tuple[int, int, int, int]
    op: Pooling | Resizing
    #: Peers that cannot run it, or not in reasonable time or memory
    without: tuple[str, ...] = ()

    def data(self) -> np.ndarray:
        """Distinct values in each plane, so that every tie rule gives the same answer."""
        area = self.shape[2] * self.shape[3]
        planes = np.tile(
            np.linspace(-2, 2, area, dtype="float32"), (*self.shape[:2], 1)
        )
        return np.random.default_rng(0).permuted(planes, axis=-1).reshape(self.shape)

    def filling_a_gpu(self) -> "Case":
        """With a batch for which input and output hold 2**27 numbers, or 512 MB."""
        growth = (
            np.broadcast_to(self.op.scale, 2).prod()
            if isinstance(self.op, Resizing)
            else 1 / np.prod(self.op.pair("stride"))
        )
        batch = int(2**27 / (np.prod(self.shape[1:]) * (1 + growth)))
        return replace(
            self, name=f"{self.name} x{batch}", shape=(batch, *self.shape[1:])
        )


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

ALL_PEERS = ("plain JAX", "PyTorch", "PyTorch, last", "ONNX Runtime")
NO_AREA = ("plain JAX", "ONNX Runtime")

# Outside the means: whether the cost follows the arrays, and not the window or the scale
EXTRAS = [
    Case("global-7", (32, 512, 7, 7), Pooling(7, 7, 0)),
    Case("global-56", (8, 64, 56, 56), Pooling(56, 56, 0)),
    Case("global-mean", (8, 64, 56, 56), Pooling(56, 56, 0, "average")),
    Case("keep-3", (8, 64, 28, 28), Pooling(3, 1, 1)),
    Case("dilate-31", (1, 1, 512, 512), Pooling(31, 1, 15)),
    Case("dilate-201", (1, 1, 512, 512), Pooling(201, 1, 100), ALL_PEERS),
    Case("up-8", (2, 19, 64, 64), Resizing(8, "linear")),
    Case("average", (8, 64, 112, 112), Pooling(2, 2, 0, "average")),
    Case("box-5", (1, 1, 512, 512), Pooling(5, 1, 2, "average")),
    Case("box-31", (1, 1, 512, 512), Pooling(31, 1, 15, "average")),
    Case("box-201", (1, 1, 512, 512), Pooling(201, 1, 100, "average"), ALL_PEERS),
    Case("pyramid", (8, 512, 60, 60), Resizing(0.1, "area"), NO_AREA),
    Case("regrid-area", (8, 64, 100, 100), Resizing(0.37, "area"), NO_AREA),
    Case("regrid", (8, 64, 100, 100), Resizing(0.37, "conservative"), ALL_PEERS),
    Case("head", (8, 512, 14, 14), Resizing(0.5, "area"), NO_AREA),
    Case("signal-10", (1, 1, 1, 10**6), Pooling((1, 10), (1, 10), 0)),
    Case("signal-10000", (1, 1, 1, 10**6), Pooling((1, 10**4), (1, 10**4), 0)),
    Case("long-row", (1, 1, 1, 4 * 10**6), Resizing((1, 2), "linear"), ("plain JAX",)),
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
