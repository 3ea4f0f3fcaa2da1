"""Check outputs and input gradients against Ultralytics' YOLO11n on a photograph."""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import pad, unfold

import pytensor
import pytensor.tensor as pt
from examples.images import InputError, read_image, sample_photograph
from examples.yolo11n.convert import from_ultralytics, ultralytics_model
from examples.yolo11n.model import Network, decode
from examples.yolo11n.precision import single_precision
from pytensor.gradient import pullback
from pytensor.tensor.resize import resize


TOLERANCE = 1e-3


def photograph(size: tuple[int, int], seed: int = 0) -> np.ndarray:
    """With a little noise, so that flat regions give the pooling no ties."""
    image = resize(read_image(sample_photograph())[None], size=size, mode="linear")
    pixels = image.eval(mode="FAST_COMPILE")
    return np.float32(
        pixels + np.random.default_rng(seed).normal(0, 0.02, pixels.shape)
    )  # type: ignore[return-value]


def calibrate(model: Any, size: tuple[int, int]) -> None:
    """Give random weights batch-norm statistics under which the image matters.

    At their defaults the signal dies out with depth, and any graph would pass.
    """
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.2, 0.6)
            torch.nn.init.normal_(layer.bias, 0, 0.5)
    image = torch.from_numpy(photograph(size))
    with torch.no_grad():
        model.train()(torch.cat([image, image.flip(2), 1 - image.flip(3)]))
    model.eval()


def tie_free_photograph(model: Any, size: tuple[int, int]) -> np.ndarray:
    """One for which rounding cannot change the winner of any SPPF window."""
    for seed in range(100):
        image = photograph(size, seed)
        with torch.no_grad():
            maps = model.model[9].cv1(model.model[:9](torch.from_numpy(image)))
        gaps = []
        for window in (5, 9, 13):  # What the three cascaded pools see
            padded = pad(maps.transpose(0, 1), [window // 2] * 4, value=-torch.inf)
            first, second = unfold(padded, window).topk(2, dim=1).values.unbind(1)
            gaps.append((first - second).min())
        if min(gaps) > 2e-5 * maps.std():
            return image
    raise RuntimeError("Every noise that was tried left near ties in the SPPF block")


def differences(
    model: Any, network: Network, size: tuple[int, int]
) -> dict[str, float]:
    """The largest difference in each result. That of the gradient is relative."""
    image = tie_free_photograph(model, size)
    pixels = torch.from_numpy(image).requires_grad_()
    decoded, raw = model(pixels)
    logits = torch.cat([raw["boxes"], raw["scores"]], 1)
    cotangent = torch.randn_like(logits)
    [gradient] = torch.autograd.grad(logits, pixels, cotangent)
    centre, extent = decoded[:, :2], decoded[:, 2:4]
    corners = torch.cat([centre - extent / 2, centre + extent / 2], 1)

    x = pt.tensor(dtype="float32", shape=image.shape)
    heads = network(x)
    joined = pt.concatenate(heads, axis=1)
    outputs: list = [
        joined,
        *decode(*heads, *size),
        pullback(joined, x, pt.constant(cotangent.numpy())),
    ]
    results = pytensor.function([x], outputs, mode="JAX")(image)
    expected = {
        "raw outputs": (logits, 1),
        "boxes, in strides of 32": (corners, 32),
        "probabilities": (decoded[:, 4:], 1),
        "input gradient": (gradient, float(gradient.abs().max())),
    }
    return {
        name: float(abs(ours - theirs.detach().numpy()).max()) / unit
        for ours, (name, (theirs, unit)) in zip(results, expected.items(), strict=True)
    }


@single_precision()
def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m examples.yolo11n.parity", description=__doc__
    )
    parser.add_argument(
        "--checkpoint", type=Path, help="default: calibrated random weights"
    )
    args = parser.parse_args()
    torch.manual_seed(0)
    try:
        model = ultralytics_model(args.checkpoint)
        from_ultralytics(model)  # Refuses any other architecture
    except InputError as error:
        parser.error(str(error))
    print(f"Weights: {args.checkpoint or 'random, calibrated'}")

    # The altered networks must differ, or agreement would show nothing
    checks: list[tuple[tuple[int, int], dict]] = [
        ((640, 640), {}),
        ((384, 640), {}),
        ((384, 640), {"sppf_window": 3}),
        ((384, 640), {"upsampling": "linear"}),
    ]
    passed = True
    for size, change in checks:
        if args.checkpoint is None:
            calibrate(model, size)
        network = from_ultralytics(model).network()
        vars(network).update(change)
        found = differences(model, network, size)
        as_expected = (
            found["raw outputs"] > TOLERANCE
            if change
            else all(d <= TOLERANCE for d in found.values())
        )
        passed &= as_expected
        verdict = (
            "FAILED"
            if not as_expected
            else "differs, as it must"
            if change
            else "agrees"
        )
        print(f"{size[0]}x{size[1]} {change or ''} {verdict}")
        print(*(f"  {name}: {value:.1e}" for name, value in found.items()), sep="\n")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
