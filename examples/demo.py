"""Pool and resize a photograph on JAX, take a gradient, and save a picture of it all."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import pytensor
import pytensor.tensor as pt
from examples.images import InputError, prepare_picture, read_image, sample_photograph
from pytensor.tensor.pool import pool_2d
from pytensor.tensor.resize import resize
from pytensor.tensor.variable import TensorVariable


QUARTER = "down to 1/4"
GRADIENT = "gradient of the SPPF's sum"
SMALLEST = 16
DRAWN = 1000  # The most pixels of a side that matplotlib is given


def resizing(x: TensorVariable) -> dict[str, TensorVariable]:
    quarter = resize(x, 1 / 4, "linear", antialias=True)
    sixteenth = resize(quarter, 1 / 4, "linear", antialias=True)
    return {
        QUARTER: quarter,
        "down to 1/16": sixteenth,
        "back up, nearest": resize(sixteenth, size=x.shape[-2:]),
        "back up, linear": resize(sixteenth, size=x.shape[-2:], mode="linear"),
    }


def pooling(x: TensorVariable) -> dict[str, TensorVariable]:
    sppf = [x]
    for _ in range(3):
        sppf.append(pool_2d(sppf[-1], 5, stride=1, padding=2))
    return {
        **{f"SPPF pool {i}": sppf[i] for i in (1, 2, 3)},
        "halved by 2x2 pooling": pool_2d(x, 2),
        GRADIENT: pt.grad(pt.concatenate(sppf, axis=1).sum(), x),  # type: ignore[dict-item]
    }


@dataclass
class Panel:
    """What is kept of one result: its size, a small copy, and the back ends' distance."""

    size: tuple[int, ...] = ()
    planes: list[np.ndarray] = field(default_factory=list)
    differences: list[float] = field(default_factory=list)

    def add(self, plane: np.ndarray) -> None:
        self.size = plane.shape
        step = -(-max(plane.shape) // DRAWN)
        self.planes.append(plane[::step, ::step].copy())

    @property
    def shape(self) -> tuple[int, ...]:
        return (1, len(self.planes), *self.size)


def comparison(stages: Callable, panels: dict[str, Panel]) -> Callable:
    """A function that runs a plane on JAX and Python, and adds the results to panels."""
    x = pt.tensor4("image", dtype="float32")
    graph = stages(x)
    on_jax, on_python = (
        pytensor.function([x], list(graph.values()), mode=mode)
        for mode in ("JAX", "FAST_COMPILE")
    )

    def run(plane: np.ndarray) -> dict[str, np.ndarray]:
        batch = plane[None, None]
        references = on_python(batch)
        results = dict(zip(graph, (np.asarray(y)[0, 0] for y in on_jax(batch))))
        for (name, result), reference in zip(results.items(), references, strict=True):
            panels.setdefault(name, Panel()).add(result)
            panels[name].differences.append(abs(result - reference).max())
        return results

    return run


def compare(image: np.ndarray) -> dict[str, Panel]:
    panels = {"input": Panel()}
    run_resizing, run_pooling = (comparison(s, panels) for s in (resizing, pooling))
    # One colour at a time, which takes a third of the memory
    for plane in image:
        panels["input"].add(plane)
        # Both back ends pool JAX's quarter. Their own may differ in the last bit, and
        # that is enough to move a near tie's gradient to another pixel.
        run_pooling(run_resizing(plane)[QUARTER])
    return panels


def draw(panels: dict[str, Panel], path: Path) -> None:
    figure = Figure(figsize=(15, 7.6), layout="constrained")
    for axes, (name, panel) in zip(figure.subplots(2, 5).flat, panels.items()):
        image = np.stack(panel.planes, axis=-1)
        if name == GRADIENT:
            axes.imshow(
                image.sum(-1), cmap="inferno", norm="log", interpolation="nearest"
            )
        else:
            axes.imshow(image.clip(0, 1), interpolation="nearest")
        axes.set_title(f"{name}\n{panel.size[0]} x {panel.size[1]}")
        axes.set_axis_off()
    figure.savefig(path, dpi=90)


def save_blank_figure(file: BytesIO, suffix: str) -> None:
    figure = Figure(figsize=(1, 1))
    figure.suptitle("Text, for which some formats need LaTeX")
    figure.savefig(file, format=suffix[1:])


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("image", nargs="?", type=Path, default=sample_photograph())
    parser.add_argument("--output", type=Path, default=Path("output/demo.png"))
    args = parser.parse_args(argv)
    output = args.output
    if not output.suffix and not output.is_dir():
        output = output.with_suffix(".png")
    try:
        image = read_image(args.image)
        if min(image.shape[1:]) < SMALLEST:
            parser.error(
                f"{args.image} must be at least {SMALLEST} pixels on each side"
            )
        prepare_picture(output, save_blank_figure)
    except InputError as error:
        parser.error(str(error))

    panels = compare(image)
    print(f"{'':28}{'shape':20}largest difference, JAX from Python")
    for name, panel in panels.items():
        difference = f"{np.max(panel.differences):.1e}" if panel.differences else ""
        print(f"{name:28}{panel.shape!s:20}{difference}".rstrip())
    draw(panels, output)
    print(f"Saved {output}")


if __name__ == "__main__":
    main()
