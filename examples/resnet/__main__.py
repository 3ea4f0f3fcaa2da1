"""Classify a photograph with ResNet-50, and draw where it found the best class."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from PIL import Image
from scipy.special import softmax

import pytensor
import pytensor.tensor as pt
from examples.images import InputError, prepare_picture, read_pixels, sample_photograph
from examples.resnet.checkpoint import load
from examples.resnet.model import classify


def overlay(pixels: np.ndarray, activation: np.ndarray) -> Image.Image:
    """The photograph, tinted from dark for the least activation to yellow for the most."""
    levels = (activation - activation.min()) / (np.ptp(activation) or 1)
    tint = colormaps["inferno"](levels, bytes=True)[..., :3]
    return Image.blend(Image.fromarray(pixels), Image.fromarray(tint), 0.55)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="scripts/classify", description=__doc__)
    parser.add_argument("image", nargs="?", type=Path, default=sample_photograph())
    parser.add_argument(
        "--model",
        default="microsoft/resnet-50",
        help="a name on the Hugging Face Hub, or a folder (default: %(default)s)",
    )
    parser.add_argument("--mode", choices=["JAX", "NUMBA"], default="JAX")
    parser.add_argument("--output", type=Path, default=Path("output/activation.png"))
    args = parser.parse_args(argv)

    photograph = pt.tensor("photograph", dtype="uint8", shape=(None, None, 3))
    try:
        pixels = read_pixels(args.image)
        prepare_picture(args.output)
        checkpoint = load(args.model)
        outputs = classify(checkpoint, photograph)
    except InputError as error:
        parser.error(str(error))
    except ValueError as error:
        parser.error(f"the weights of {args.model} do not fit together: {error}")

    function = pytensor.function([photograph], outputs, mode=args.mode)
    logits, activation = map(np.asarray, function(pixels))
    probabilities = softmax(logits)
    for label in np.argsort(-logits)[:5]:
        print(f"{probabilities[label]:6.1%}  {checkpoint.labels[label]}")
    overlay(pixels, activation).save(args.output)
    print(f"Saved {args.output}")


if __name__ == "__main__":
    main()
