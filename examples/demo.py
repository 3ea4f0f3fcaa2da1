"""Pool and resize a photograph on JAX, take a gradient, and save a picture of it all."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import pytensor
import pytensor.tensor as pt
from examples.images import InputError, read_image, sample_photograph
from pytensor.tensor.pool import pool_2d
from pytensor.tensor.resize import resize
from pytensor.tensor.variable import TensorVariable


GRADIENT = "gradient of the SPPF's sum"
SMALLEST = 16


def stages(x: TensorVariable) -> dict[str, TensorVariable]:
    quarter = resize(x, 1 / 4, "linear", antialias=True)
    sixteenth = resize(quarter, 1 / 4, "linear", antialias=True)
    sppf = [quarter]
    for _ in range(3):
        sppf.append(pool_2d(sppf[-1], 5, stride=1, padding=2))
    return {
        "down to 1/4": quarter,
        "down to 1/16": sixteenth,
        "back up, nearest": resize(sixteenth, size=x.shape[-2:]),
        "back up, linear": resize(sixteenth, size=x.shape[-2:], mode="linear"),
        **{f"SPPF pool {i}": sppf[i] for i in (1, 2, 3)},
        "halved by 2x2 pooling": pool_2d(quarter, 2),
        GRADIENT: pt.grad(pt.concatenate(sppf, axis=1).sum(), quarter),  # type: ignore[dict-item]
    }


def draw(panels: dict[str, np.ndarray], path: Path) -> None:
    figure = Figure(figsize=(15, 7.6), layout="constrained")
    for axes, (name, [image]) in zip(figure.subplots(2, 5).flat, panels.items()):
        if name == GRADIENT:
            axes.imshow(
                image.sum(0), cmap="inferno", norm="log", interpolation="nearest"
            )
        else:
            axes.imshow(image.transpose(1, 2, 0).clip(0, 1), interpolation="nearest")
        axes.set_title(f"{name}\n{image.shape[1]} x {image.shape[2]}")
        axes.set_axis_off()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("image", nargs="?", type=Path, default=sample_photograph())
    parser.add_argument("--output", type=Path, default=Path("output/demo.png"))
    args = parser.parse_args(argv)
    try:
        image = read_image(args.image)[None]
    except InputError as error:
        parser.error(str(error))
    if min(image.shape[2:]) < SMALLEST:
        parser.error(f"{args.image} must be at least {SMALLEST} pixels on each side")

    x = pt.tensor4("image", dtype="float32")
    graph = stages(x)
    on_jax, on_python = (
        pytensor.function([x], list(graph.values()), mode=mode)(image)
        for mode in ("JAX", "FAST_COMPILE")
    )
    print(f"{'':28}{'shape':20}largest difference, JAX from Python")
    print(f"{'input':28}{image.shape}")
    for name, ours, reference in zip(graph, on_jax, on_python, strict=True):
        print(f"{name:28}{ours.shape!s:20}{abs(ours - reference).max():.1e}")
    draw({"input": image, **dict(zip(graph, map(np.asarray, on_jax)))}, args.output)
    print(f"Saved {args.output}")


if __name__ == "__main__":
    main()
