"""Check outputs, input gradients and final boxes against Ultralytics' YOLO11n on a photograph."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import pad, unfold

import pytensor
import pytensor.tensor as pt
from examples.images import InputError, read_image, sample_photograph
from examples.yolo11n.boxes import OVERLAP, Detection
from examples.yolo11n.convert import (
    from_ultralytics,
    import_ultralytics,
    ultralytics_model,
)
from examples.yolo11n.detect import compile_detector, detect
from examples.yolo11n.letterbox import letterbox
from examples.yolo11n.model import Network, decode
from examples.yolo11n.precision import single_precision
from pytensor.gradient import pullback


TOLERANCE = 1e-3
RAW = "raw outputs"
LEVELS = "letterboxed pixels, in levels of 255"
BOXES = "final boxes, in strides of 32, with their scores"


def photograph(size: tuple[int, int], seed: int = 0) -> np.ndarray:
    """With a little noise, so that flat regions give the pooling no ties."""
    image = pt.resize_2d(
        read_image(sample_photograph())[None], size=size, mode="linear"
    )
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
    # Scores start so low that all would agree within the tolerance
    for branch in model.model[-1].cv3:
        torch.nn.init.zeros_(branch[-1].bias)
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

    x = pt.tensor4(dtype="float32")
    heads = network(x)
    joined = pt.concatenate(heads, axis=1)
    outputs: list = [
        joined,
        *decode(*heads, x.shape[2], x.shape[3]),
        pullback(joined, x, pt.constant(cotangent.numpy())),
    ]
    results = pytensor.function([x], outputs, mode="JAX")(image)
    expected = {
        RAW: (logits, 1),
        "boxes, in strides of 32": (corners, 32),
        "probabilities": (decoded[:, 4:], 1),
        "input gradient": (gradient, float(gradient.abs().max())),
    }
    return {
        name: float(abs(ours - theirs.detach().numpy()).max()) / unit
        for ours, (name, (theirs, unit)) in zip(results, expected.items(), strict=True)
    }


def box_difference(ours: list[Detection], theirs: np.ndarray, unit: float) -> float:
    """From each of their rows (corners, score, class) to our nearest, in any order."""
    if len(ours) != len(theirs):
        return np.inf
    rows = np.array([[*box, score, label] for box, label, score in ours])
    distance = (abs(rows[:, None] - theirs) / ([unit] * 4 + [1, 1])).max(2)
    return float(max(distance.min(0).max(), distance.min(1).max()))


def detection_differences(
    model: Any, detector: Callable, size: tuple[int, int], overlap: float = OVERLAP
) -> dict[str, float]:
    """The differences from Ultralytics' ``predict``, at its defaults, on one image."""
    with Image.open(sample_photograph()) as file:
        pixels = np.asarray(file.resize(size[::-1]))
    image, bgr = pixels.transpose(2, 0, 1) / np.float32(255), pixels[..., ::-1]
    weights = from_ultralytics(model)
    padded, _, _ = letterbox(image, weights.size)
    # Some hundreds of candidates, whatever the weights
    best = np.sort(np.asarray(detector(padded[None])[1][0]).max(0))[-400:]
    gap = np.diff(best[:200]).argmax()
    threshold = float(best[gap : gap + 2].mean())

    with TemporaryDirectory() as folder:
        path = Path(folder, "model.pt")
        torch.save({"model": model, "train_args": model.args}, path)
        yolo = import_ultralytics().YOLO(path)
        [result] = yolo.predict(bgr, conf=threshold, device="cpu", verbose=False)
    theirs = yolo.predictor.preprocess([bgr]).numpy()
    same_shape = theirs.shape[1:] == padded.shape

    # OpenCV resizes in fixed point, so a pixel may be one level away. That could
    # reorder close scores, so the rest is compared from its pixels.
    found = detect(weights, image, threshold, overlap, lambda _: detector(theirs))
    stride = 32 * max(size) / weights.size  # In the pixels of the image
    return {
        LEVELS: round(abs(theirs - padded).max() * 255) if same_shape else np.inf,
        BOXES: box_difference(found, result.boxes.data.numpy(), stride),
    }


def report(title: str, found: dict[str, float], must_differ: str | None = None) -> bool:
    """Print the differences, and return whether they are as they should be."""
    if must_differ:
        passed = found[must_differ] > TOLERANCE
    else:
        passed = all(d <= (1 if n == LEVELS else TOLERANCE) for n, d in found.items())
    verdict = "differs, as it must" if must_differ else "agrees"
    print(f"{title}: {verdict if passed else 'FAILED'}")
    print(*(f"  {name}: {value:.2g}" for name, value in found.items()), sep="\n")
    return passed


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

    # The altered ones must differ, or agreement would show nothing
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
        passed &= report(
            f"Network at {size} {change or ''}".strip(), found, RAW if change else None
        )

    detector = compile_detector(from_ultralytics(model))
    for size in [(427, 640), (3000, 2001), (123, 211)]:
        found = detection_differences(model, detector, size)
        passed &= report(f"Detections at {size}", found)
    found = detection_differences(model, detector, size, overlap=0.5)
    passed &= report(f"Detections at {size}, suppressing at IoU 0.5", found, BOXES)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
