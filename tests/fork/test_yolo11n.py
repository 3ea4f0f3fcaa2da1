from math import prod

import numpy as np
import pytest
from PIL import Image

import pytensor.tensor as pt
from examples.yolo11n import detect, shapes
from examples.yolo11n.boxes import Detection, precision_and_recall, select
from examples.yolo11n.model import BINS, decode, weight_shapes
from examples.yolo11n.precision import single_precision
from examples.yolo11n.trainer import Trainer
from examples.yolo11n.weights import Weights


def test_parameter_count():
    learned = [s for name, s in weight_shapes(80).items() if "running" not in name]
    # Ultralytics also counts the fixed values of the bins
    assert sum(map(prod, learned)) + BINS == 2_624_080


@single_precision()
def test_train_save_and_detect(tmp_path, capsys):
    rng = np.random.default_rng(0)
    trainer, data = Trainer(4, 64, rng), shapes.batch(rng, 4, 64)
    before = trainer.weights().arrays
    losses = [trainer.step(data, 2e-3) for _ in range(25)]
    assert losses[-1] < losses[0] / 2
    # Adam has no decay here, so only a gradient moves a weight
    weights = trainer.weights()
    for layer in ("0", "8.cv2", "9.cv1"):
        name = f"model.{layer}.conv.weight"
        assert abs(weights.arrays[name] - before[name]).max() > 1e-3

    weights.save(tmp_path / "weights.npz")
    Image.new("RGB", (500, 300), "teal").save(tmp_path / "image.png")
    files = ["--weights", tmp_path / "weights.npz", "--output", tmp_path / "found.png"]
    detect.main([*map(str, files), "--threshold", "0", str(tmp_path / "image.png")])
    lines = capsys.readouterr().out.splitlines()[1:-1]
    boxes = np.array([line.split()[2:] for line in lines], float)
    assert len(boxes) and (boxes >= 0).all() and (boxes <= [500, 300] * 2).all()
    assert Image.open(tmp_path / "found.png").size == (500, 300)


def test_targets_decode_to_their_boxes():
    _, objects = shapes.scene(np.random.default_rng(1), 128)
    sides, classes = shapes.targets(objects, 128)
    logits = pt.constant(np.log(sides + 1e-30).reshape(1, 4 * BINS, -1))
    corners, _ = decode(logits, logits, 128, 128)
    found = select(corners.eval(mode="FAST_COMPILE")[0], classes, 0.5)
    expected = sorted((o.label, *o.box) for o in objects)
    np.testing.assert_array_equal(
        sorted((d.label, *d.box.round(2)) for d in found), expected
    )


def test_letterbox():
    square, scale, shift = detect.letterbox(np.ones((3, 100, 400), "float32"), 64)
    assert (scale.tolist(), shift.tolist()) == ([0.16, 0.16], [0, 24])
    np.testing.assert_allclose(
        square[0, :, 0], np.repeat([114 / 255, 1, 114 / 255], [24, 16, 24]), 1e-6
    )


def test_precision_and_recall():
    box = np.array([0, 0, 10, 10])
    truth = [Detection(box, 0), Detection(box + 20, 1)]
    # A hit, its duplicate, the wrong class, and too little overlap
    found = [
        Detection(box + 1, 0),
        Detection(box, 0),
        Detection(box + 20, 0),
        Detection(box + 23, 1),
    ]
    assert precision_and_recall([found], [truth]) == (0.25, 0.5)


@pytest.mark.parametrize(
    "name, message",
    [
        ("missing.npz", "cannot read"),
        ("checkpoint.pt", "must be converted first"),
        ("partial.npz", "model.0.conv.weight is missing"),
        (
            "classes.npz",
            "for 2 classes: model.23.cv3.0.2.weight has shape (3, 64, 1, 1)",
        ),
    ],
)
def test_unusable_weights(name, message, tmp_path, capsys):
    (tmp_path / "checkpoint.pt").write_text("something else")
    np.savez(tmp_path / "partial.npz", names=["a"], size=64)
    weights = Weights(
        {n: np.ones(s) for n, s in weight_shapes(3).items()}, list("abc"), 64
    )
    weights.names.pop()
    weights.save(tmp_path / "classes.npz")
    with pytest.raises(SystemExit, match="2"):
        detect.main(["--weights", str(tmp_path / name), "image.png"])
    assert message in capsys.readouterr().err
