"""Train YOLO11n from scratch on generated images of shapes."""

import argparse
from pathlib import Path
from time import perf_counter

import numpy as np
from PIL import Image
from tqdm import trange

from examples.images import InputError, prepare_output
from examples.yolo11n import shapes
from examples.yolo11n.boxes import draw, precision_and_recall, select
from examples.yolo11n.detect import compile_detector
from examples.yolo11n.precision import single_precision
from examples.yolo11n.trainer import Trainer
from examples.yolo11n.weights import Weights


HELD_OUT = 256


def evaluate(weights: Weights, rng: np.random.Generator, folder: Path) -> None:
    images, truth = zip(*(shapes.scene(rng, weights.size) for _ in range(HELD_OUT)))
    outputs = compile_detector(weights)(np.stack(images))
    # These shapes never overlap, so suppression can be stricter than for photographs
    found = [
        select(corners, scores, 0.5, overlap=0.5)
        for corners, scores in zip(*map(np.asarray, outputs))
    ]
    precision, recall = precision_and_recall(found, truth)
    print(
        f"{HELD_OUT} held-out images, IoU 0.5: precision {precision:.3f}, recall {recall:.3f}"
    )

    tiles = [np.asarray(draw(images[i], found[i], weights.names)) for i in range(8)]
    sheet = np.vstack([np.hstack(tiles[:4]), np.hstack(tiles[4:])])
    Image.fromarray(sheet).save(folder / "predictions.png")
    draw(images[0], [], weights.names).save(folder / "sample.png")


@single_precision()
def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m examples.yolo11n.train", description=__doc__
    )
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--size", type=int, default=128, help="side of the images")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--output", type=Path, default=Path("output/yolo11n"), metavar="FOLDER"
    )
    args = parser.parse_args(argv)
    if args.size < 32 or args.size % 32:
        parser.error(f"--size must be a positive multiple of 32, got {args.size}")
    if min(args.steps, args.batch) < 1:
        parser.error("--steps and --batch must be at least 1")
    try:
        for name in ("weights.npz", "predictions.png", "sample.png"):
            prepare_output(args.output / name)
    except InputError as error:
        parser.error(str(error))

    start = perf_counter()
    training, held_out = np.random.default_rng(args.seed).spawn(2)
    print("Compiling the training step, which takes about a minute", flush=True)
    trainer = Trainer(args.batch, args.size, training)
    for step in (progress := trange(args.steps, unit="step")):
        rate = 3e-3 * min((step + 1) / 30, 1) * (1 - step / args.steps)
        loss = trainer.step(shapes.batch(training, args.batch, args.size), rate)
        progress.set_postfix(loss=f"{loss:.3f}", refresh=False)

    weights = trainer.weights()
    weights.save(args.output / "weights.npz")
    evaluate(weights, held_out, args.output)
    print(f"Saved weights.npz, predictions.png and sample.png in {args.output}")
    print(f"Took {perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
