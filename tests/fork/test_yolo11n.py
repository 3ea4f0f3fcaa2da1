"""The YOLO11n example, as far as it can be checked without Ultralytics."""

import re
from math import prod
from zlib import crc32

import numpy as np
import pytest
from PIL import Image

import pytensor
import pytensor.tensor as pt
from examples.yolo11n import detect, shapes, train
from examples.yolo11n.boxes import Detection, precision_and_recall, select
from examples.yolo11n.letterbox import letterbox
from examples.yolo11n.model import (
    BINS,
    CHANNELS_FIRST,
    Network,
    anchors,
    decode,
    weight_shapes,
)
from examples.yolo11n.precision import single_precision
from examples.yolo11n.trainer import Trainer, loss
from examples.yolo11n.weights import Weights
from tests.fork.utils import ROOT
from tests.link.jax.platforms import as_gpu, on_cpu, program_for


# What commit 4fa2773, with its own convolution, gave for `seeded_arrays` and `noise`
STORED = ROOT / "tests/fork/stored_yolo11n.npz"
SHAPES = [(1, 3, 64, 96), (2, 3, 128, 32)]


def seeded_arrays():
    """Weights under which the image still matters at the last layer."""
    arrays = {}
    for name, shape in weight_shapes(3).items():
        values = np.random.RandomState(crc32(name.encode())).uniform(-1, 1, shape)
        if len(shape) == 4:
            arrays[name] = values * (6.7 / prod(shape[1:])) ** 0.5
        else:
            arrays[name] = values / 5 + name.endswith(("bn.weight", "running_var"))
    return {name: array.astype("float32") for name, array in arrays.items()}


def noise(shape):
    return np.random.RandomState(0).uniform(size=shape).astype("float32")


@pytest.fixture(scope="module")
def released_file(tmp_path_factory):
    """A weights file with the keys that commit 4fa2773 wrote."""
    path = tmp_path_factory.mktemp("released") / "weights.npz"
    np.savez(path, names=["a", "b", "c"], size=64, **seeded_arrays())
    return path


def assert_as_stored(detector, shape):
    corners, scores = detector(noise(shape))
    with np.load(STORED) as stored:
        np.testing.assert_allclose(corners, stored[f"corners {shape}"], atol=1e-2)
        np.testing.assert_allclose(scores, stored[f"scores {shape}"], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["JAX", None])
def test_one_detector_serves_several_sizes(released_file, mode):
    """From an old weights file, with the old results, and no special settings."""
    detector = detect.compile_detector(Weights.load(released_file), mode=mode)
    for shape in SHAPES:
        assert_as_stored(detector, shape)


@pytest.mark.slow
def test_channels_first(released_file, monkeypatch):
    """The other layout gives the same, and a side need not be a multiple of 32."""
    monkeypatch.setattr(Network, "axes", CHANNELS_FIRST)
    detector = detect.compile_detector(Weights.load(released_file), mode="FAST_COMPILE")
    assert_as_stored(detector, SHAPES[0])
    corners, scores = detector(noise((1, 3, 33, 50)))
    count = 5 * 7 + 3 * 4 + 2 * 2
    assert (corners.shape, scores.shape) == ((1, 4, count), (1, 3, count))
    with pytest.raises(AssertionError, match="3"):
        detector(noise((1, 4, 32, 32)))


def test_the_graph_holds_only_installed_ops(released_file):
    """The example is what any user of the package could write."""
    images = pt.tensor4(dtype="float32")
    outputs = decode(*Weights.load(released_file).network()(images), *images.shape[2:])
    nodes = pytensor.graph.FunctionGraph([images], outputs).apply_nodes
    assert {type(node.op).__module__.split(".")[0] for node in nodes} == {"pytensor"}


def test_anchors():
    """Row by row, finest level first, at the centre of each cell."""
    centres, strides = anchors(16, 24)
    np.testing.assert_array_equal(
        [*centres, strides],
        [
            [4, 12, 20, 4, 12, 20, 8, 24, 16],
            [4, 4, 4, 12, 12, 12, 8, 8, 16],
            [8, 8, 8, 8, 8, 8, 16, 16, 32],
        ],
    )


def test_batch_moments():
    """Training's sums give each channel's mean and variance."""
    x = noise((2, 5, 6, 3)) * np.float32([1, 2, 3]) + 4
    mean, variance = Network(None, 3).moments(pt.constant(x))
    np.testing.assert_allclose(mean.eval(mode="FAST_COMPILE"), x.mean((0, 1, 2)), 1e-5)
    np.testing.assert_allclose(
        variance.eval(mode="FAST_COMPILE"), x.var((0, 1, 2)), atol=1e-4
    )


def test_parameter_count():
    """As published for YOLO11n."""
    learned = [s for name, s in weight_shapes(80).items() if "running" not in name]
    # Ultralytics also counts the fixed values of the bins
    assert sum(map(prod, learned)) + BINS == 2_624_080


@pytest.mark.slow
@single_precision()
def test_loss_and_gradients_by_a_gpus_kernels():
    """They are a CPU's, and lower for CUDA with no depthwise layer left to cuDNN."""
    images, *targets = shapes.batch(np.random.default_rng(0), 2, 128)
    arrays = {n: x for n, x in seeded_arrays().items() if "running" not in n}
    weights = {n: pt.tensor(shape=x.shape) for n, x in arrays.items()}
    network = Network(lambda name, _: weights[name], 3, training=True)
    x, inputs = pt.tensor(shape=images.shape), list(weights.values())
    cost = loss(*network(x), *map(pt.constant, targets))
    outputs, values = [cost, *pt.grad(cost, inputs)], [images, *arrays.values()]

    def compiled():
        mode = pytensor.Mode("jax", optimizer="None")
        return pytensor.function([x, *inputs], outputs, mode=mode).vm.jit_fn

    text = program_for("cuda", compiled(), *values)
    assert set(re.findall(r"_group_count = (\d+)", text)) == {"1"}
    assert not re.search(r"stablehlo\.(while|case|select_and_scatter)\b", text)
    with on_cpu():
        expected_cost, *expected = compiled()(*values)
    with as_gpu():
        cost, *gradients = compiled()(*values)
    np.testing.assert_allclose(cost, expected_cost, rtol=1e-5)
    # A bias before a normalisation has a gradient of zero, but for rounding
    noise_floor = 1e-6 * max(map(np.linalg.norm, expected))
    for name, result, value in zip(weights, gradients, expected, strict=True):
        error = np.linalg.norm(result - value)
        assert error < 1e-3 * np.linalg.norm(value) + noise_floor, name


@pytest.mark.slow
@single_precision()
def test_train_save_and_detect(tmp_path, capsys):
    """The loss falls, gradients pass the pools, and the command reads the result."""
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


def test_command_on_several_images(released_file, tmp_path, capsys, monkeypatch):
    """It compiles once, in the mode asked for, and numbers the pictures."""
    modes, batches = [], []

    def compile_detector(weights, mode):
        modes.append(mode)
        return lambda images: (
            batches.append(images.shape) or one_class([[8, 8, 24, 24]])
        )

    monkeypatch.setattr(detect, "compile_detector", compile_detector)
    sizes = {tmp_path / "wide.png": (640, 320), tmp_path / "tall.png": (400, 400)}
    for path, size in sizes.items():
        Image.new("RGB", size).save(path)
    options = ["--weights", released_file, "--output", tmp_path / "found.png"]
    detect.main([*map(str, [*sizes, *options]), "--mode", "NUMBA"])
    assert (modes, batches) == (["NUMBA"], [(1, 3, 32, 64), (1, 3, 64, 64)])
    assert "a 0.90 80.0 80.0 240.0 240.0" in " ".join(capsys.readouterr().out.split())
    for number, size in enumerate(sizes.values(), 1):
        assert Image.open(tmp_path / f"found-{number}.png").size == size


@pytest.mark.slow
def test_targets_decode_to_their_boxes():
    """The training targets and the decoder agree on what a side's bins mean."""
    _, objects = shapes.scene(np.random.default_rng(1), 128)
    sides, classes = shapes.targets(objects, 128)
    logits = pt.constant(np.log(sides + 1e-30).reshape(1, 4 * BINS, -1))
    corners, _ = decode(logits, logits, 128, 128)
    found = select(corners.eval(mode="FAST_COMPILE")[0], classes, 0.5)
    expected = sorted((o.label, *o.box) for o in objects)
    np.testing.assert_array_equal(
        sorted((d.label, *d.box.round(2)) for d in found), expected
    )


@pytest.mark.parametrize(
    "size, side, fitted, before, padded",
    [
        ((100, 400), 64, (16, 64), (8, 0), (32, 64)),
        ((427, 640), 640, (427, 640), (10, 0), (448, 640)),
        ((30, 11), 96, (96, 35), (0, 14), (96, 64)),
        ((1, 500), 64, (1, 64), (15, 0), (32, 64)),
    ],
)
def test_letterbox(size, side, fitted, before, padded):
    """Grey up to a multiple of 32, with an odd pixel last, and never no rows at all."""
    image, scale, shift = letterbox(np.ones((3, *size), "float32"), side)
    expected = np.full((3, *padded), np.float32(114) / 255)
    expected[:, before[0] :, before[1] :][:, : fitted[0], : fitted[1]] = 1
    np.testing.assert_array_equal(image, expected, strict=True)
    np.testing.assert_array_equal(scale[::-1], np.divide(fitted, size))
    np.testing.assert_array_equal(shift[::-1], before)


def test_letterbox_does_not_antialias():
    """At a quarter, OpenCV reads the middle two of four pixels, and rounds to 8 bits."""
    image = np.tile(np.float32([255, 10.2, 12.2, 255]) / 255, (3, 128, 32))
    np.testing.assert_allclose(letterbox(image, 32)[0] * 255, 11, rtol=1e-6)


def one_class(boxes):
    """A detector's output for these boxes, with scores that fall from 0.9."""
    scores = 0.9 - np.arange(len(boxes)) / 1000
    return np.transpose(boxes)[None].astype(float), scores[None, None]


@pytest.mark.parametrize("width, kept", [(60, 2), (70, 2), (71, 1)])
def test_suppression_starts_above_an_iou_of_seven_tenths(width, kept):
    """As in Ultralytics. A box of another class is never suppressed."""
    [corners], [scores] = one_class([[0, 0, 100, 10], [0, 0, width, 10]])
    assert len(select(corners, scores, 0.25)) == kept
    assert len(select(corners, np.diag(scores[0]), 0.25)) == 2


def test_selection():
    """Best first, above the threshold, 300 at most, and only kept boxes suppress."""
    [corners], [scores] = one_class([[i, 0, i + 10, 10] for i in range(700)])
    kept = select(corners[:, ::-1], scores[:, ::-1], 0)
    assert [d.box[0] for d in kept] == [*range(0, 600, 2)]
    assert len(select(corners, scores, scores[0, 4])) == 2
    assert select(corners, scores, 1) == []


def test_boxes_are_clipped_after_suppression(released_file):
    """These two differ only outside the image, and Ultralytics reports both."""
    output = one_class([[-100, 8, 16, 24], [0, 8, 16, 24]])
    image = np.zeros((3, 64, 128), "float32")
    found = detect.detect(
        Weights.load(released_file), image, 0.25, 0.7, lambda _: output
    )
    assert [d.box.tolist() for d in found] == [[0, 16, 32, 48]] * 2


def test_sppf_without_silu_survives_saving(released_file, tmp_path):
    """Such a checkpoint's network has one SiLU fewer, and an old file's has them all."""
    old = Weights.load(released_file)
    Weights(old.arrays, old.names, old.size, sppf_silu=False).save(tmp_path / "new.npz")
    x = pt.tensor4(dtype="float32", shape=(1, 2, 2, 256))
    counts = [
        pytensor.dprint(weights.network().sppf("9", x), file="str").count("Sigmoid")
        for weights in (old, Weights.load(tmp_path / "new.npz"))
    ]
    assert counts == [2, 1]


def test_precision_and_recall():
    """An object is found once, by a box of its class that overlaps enough."""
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
        ("size.npz", "multiple of 32, got 50"),
        ("partial.npz", "model.0.conv.weight is missing"),
        (
            "classes.npz",
            "for 2 classes: model.23.cv3.0.2.weight has shape (3, 64, 1, 1)",
        ),
    ],
)
def test_unusable_weights(name, message, tmp_path, capsys):
    """The message says what is wrong with the file."""
    np.savez(tmp_path / "size.npz", names=["a"], size=50)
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


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--output", "found.xyz"], "suffix '.xyz'"),
        (["--threshold", "25"], "--threshold: must be from 0 to 1, got 25"),
        (["--iou", "nan"], "--iou: must be from 0 to 1, got nan"),
        (["missing.png"], "cannot read missing.png"),
    ],
)
def test_detect_refuses_before_compiling(
    arguments, message, released_file, tmp_path, capsys, monkeypatch
):
    """A slip in any argument is reported at once."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(detect, "compile_detector")
    Image.new("RGB", (8, 8)).save("image.png")
    with pytest.raises(SystemExit, match="2"):
        detect.main(["--weights", str(released_file), "image.png", *arguments])
    assert message in capsys.readouterr().err


def test_train_refuses_an_unusable_folder_before_training(
    tmp_path, capsys, monkeypatch
):
    """Otherwise minutes of training would be lost."""
    monkeypatch.delattr(train, "Trainer")
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit, match="2"):
        train.main(["--output", str(tmp_path / "file")])
    assert "cannot write" in capsys.readouterr().err
