"""Runs the porting guide: both calls of each row, and the differences that it lists."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from pytest import importorskip
from scipy import ndimage, signal

import pytensor.tensor as pt
from pytensor.gradient import pullback
from tests.fork.utils import ROOT


GUIDE = (ROOT / "doc/fork/porting.md").read_text()
SHORTHANDS = re.findall(r"`(\w+ = .+?)`", GUIDE.split("\n## ")[0])
ROWS = [
    [cell.strip() for cell in line.split("|")[1:4]]
    for line in GUIDE.splitlines()
    if line.startswith("| ") and not line.startswith("| Library")
]
OURS = dict(
    pt=pt,
    pool_2d=pt.pool_2d,
    resize_2d=pt.resize_2d,
    conv_2d=pt.conv_2d,
    conv_transpose_2d=pt.conv_transpose_2d,
)
NHWC = dict(axes=(-3, -2))

# Values for the guide's names. No pair is square, and windows are odd and even. The rows
# with numbers in them need a height that 2 divides and a width that 3 does.
SETTINGS = [
    dict(zip("shape k s p d f size g a c top left bottom right".split(), values))
    for values in [
        [(14, 15), (3, 2), (2, 1), (1, 0), (1, 1), (2, 0.5), (8, 32), 1, 0, 0, 0, 1, 2, 0],
        [(10, 21), (4, 5), (3, 2), (2, 1), (1, 2), (0.5, 1.25), (4, 8), 2, 1, 1, 2, 0, 1, 3],
        [(18, 9), (2, 3), (4, 3), (0, 1), (2, 1), (4, 0.75), (32, 2), 4, 0, 1, 1, 2, 0, 1],
    ]
]  # fmt: skip
CHANNELS = 4


class Library(NamedTuple):
    """``run(call, names)`` gives the result, then any gradient of half its squared norm."""

    run: Callable[[str, dict], list]
    #: How the library orders the axes of NCHW images and OIHW kernels
    images: str = "nchw"
    kernels: str = "oihw"
    dtype: str = "float64"


def running_in(*namespaces):
    """The ``run`` of a library that takes NumPy's arrays and has no gradients."""
    scope = {name: value for space in namespaces for name, value in space.items()}
    return lambda call, names: [eval(call, scope | names)]


def load_pytorch():
    torch = importorskip("torch")

    def run(call, names):
        tensors = {
            name: torch.tensor(names[name], requires_grad=True) for name in "xwb"
        }
        out = eval(call, vars(torch.nn.functional) | names | tensors)
        return [out.detach(), *torch.autograd.grad(out, tensors["x"], out)]

    return Library(run)


def load_jax():
    jax = importorskip("jax")

    def run(call, names):
        @jax.jit
        def value_and_gradient(x):
            out, vjp = jax.vjp(lambda x: eval(call, vars(jax) | names | {"x": x}), x)
            return [out, *vjp(out)]

        with jax.enable_x64(True):
            return value_and_gradient(names["x"])

    return Library(run)


def in_full_float32():
    """On a GPU, JAX would multiply in TF32."""
    return importorskip("jax").default_matmul_precision("highest")


def load_flax():
    linen = importorskip("flax.linen")

    def run(call, names):
        weights = {"params": {"kernel": names["w"], "bias": names["b"]}}
        layers = {
            name: lambda *args, name=name: getattr(linen, name)(*args).bind(weights)
            for name in ("Conv", "ConvTranspose")
        }
        with in_full_float32():
            return running_in(vars(linen), layers)(call, names)

    return Library(run, "nhwc", "hwio", "float32")


def load_keras():
    keras = importorskip("keras")

    def run(call, names):
        weights = dict(
            kernel_initializer=lambda shape, dtype: names["w"],
            bias_initializer=lambda shape, dtype: names["b"],
        )
        layers = {
            name: partial(getattr(keras.layers, name), **weights)
            for name in ("Conv2D", "Conv2DTranspose")
        }
        with in_full_float32():
            return running_in(vars(keras.layers), layers)(call, names)

    return Library(run, "nhwc", "hwio", "float32")


def load_tensorflow():
    return Library(
        running_in(vars(importorskip("tensorflow"))), "nhwc", dtype="float32"
    )


def load_onnx(module="onnx.reference", session="ReferenceEvaluator"):
    helper, session = (
        importorskip("onnx").helper,
        getattr(importorskip(module), session),
    )

    def operator(op_type, *inputs, **attributes):
        """Run a model of one node. An input of `None` is left out."""
        names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
        feed = {n: np.asarray(v, "float32") for n, v in zip(names, inputs) if n}
        [*given, out] = (
            helper.make_tensor_value_info(n, 1, None) for n in [*feed, "y"]
        )
        node = helper.make_node(op_type, names, ["y"], **attributes)
        model = helper.make_model_gen_version(
            helper.make_graph([node], op_type, given, [out]),
            opset_imports=[helper.make_opsetid("", 22)],
        )
        return session(model.SerializeToString()).run(None, feed)[0]

    types = "MaxPool AveragePool GlobalAveragePool Resize Conv ConvTranspose".split()
    operators = {name: partial(operator, name) for name in types}
    return Library(running_in(operators), dtype="float32")


def load_pillow():
    Image = importorskip("PIL.Image")

    def run(call, names):
        # Only an image of one channel can hold floats
        planes = map(Image.fromarray, np.moveaxis(names["x"], -1, 0))
        return [np.dstack([eval(call, vars(Image) | names | {"x": x}) for x in planes])]

    return Library(run, "hwc", dtype="float32")


def load_opencv():
    return Library(running_in(vars(importorskip("cv2"))), "hwc", dtype="float32")


LOADERS = {
    "PyTorch": [load_pytorch],
    "JAX": [load_jax],
    "Flax": [load_flax],
    "Keras": [load_keras],
    "TensorFlow": [load_tensorflow],
    "ONNX": [load_onnx, partial(load_onnx, "onnxruntime", "InferenceSession")],
    "Pillow": [load_pillow],
    "OpenCV": [load_opencv],
    "SciPy": [lambda: Library(running_in(dict(ndimage=ndimage, signal=signal)))],
    # It and Aesara need NumPy 1, so neither can be installed beside PyTensor
    "Theano": [],
}


def vocabulary(library, setting):
    """The names that the guide's calls may use, with arrays in the library's layout."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, CHANNELS, *setting["shape"]))
    w = rng.normal(size=(CHANNELS, CHANNELS // setting["g"], *setting["k"]))
    arrays = dict(
        x=np.einsum(f"nchw->{library.images}", x),
        w=np.einsum(f"oihw->{library.kernels}", w),
        b=rng.normal(size=CHANNELS),
    )
    names = dict(setting, n=CHANNELS, np=np, inf=np.inf)
    names |= {flag: bool(setting[flag]) for flag in "ac"}
    names |= {name: a.astype(library.dtype, order="C") for name, a in arrays.items()}
    exec("\n".join(SHORTHANDS), names)
    return names


def value(variable):
    return variable.eval(mode="FAST_COMPILE")


def compare(library, theirs, ours):
    """Run both cells of a row on each setting."""
    theirs, ours = (re.fullmatch("`([^`]+)`", cell)[1] for cell in (theirs, ours))
    for setting in SETTINGS:
        grouped = re.search(r"\bg\b", theirs)
        names = vocabulary(library, setting if grouped else dict(setting, g=1))
        x = pt.constant(names["x"])
        out = eval(ours, OURS | names | {"x": x})
        tolerance = 1e-12 if library.dtype == "float64" else 1e-5
        expected = library.run(theirs, names)
        for result, reference in zip([out, pullback(out, x, out)], expected):
            np.testing.assert_allclose(
                value(result),
                np.asarray(reference),
                rtol=tolerance,
                atol=tolerance,
                strict=True,
                err_msg=str(setting),
            )


@pytest.mark.parametrize(
    "load, theirs, ours",
    [
        pytest.param(load, theirs, ours, id=f"{name}-{theirs.split('(')[0][1:]}")
        for name, theirs, ours in ROWS
        for load in LOADERS[name]
    ],
)
def test_row(load, theirs, ours):
    compare(load(), theirs, ours)


def test_rows_are_found():
    """A change to the guide's layout must not quietly drop rows."""
    assert {name for name, *_ in ROWS} == set(LOADERS)
    assert len(ROWS) == sum("` | `" in line for line in GUIDE.splitlines())


def photo(channels=3):
    return np.random.default_rng(0).integers(0, 256, (28, 32, channels), "uint8")


def to_uint8(y):
    """Round as the guide says to."""
    [rounding] = re.findall(r"\*\*uint8\.\*\*.*?`(pt\..+?)`", GUIDE)
    return value(eval(rounding, dict(pt=pt, y=y))).astype(int)


def test_uint8_in_opencv():
    cv2, x = importorskip("cv2"), photo()
    halved = cv2.resize(x, (16, 14), interpolation=cv2.INTER_AREA)
    mean = pt.pool_2d(x, 2, mode="average", **NHWC)
    assert (to_uint8(mean) == halved).all()
    assert (value(mean.round()) != halved).any()
    linear = pt.resize_2d(x, size=(50, 13), mode="linear", **NHWC)
    assert abs(to_uint8(linear) - cv2.resize(x, (13, 50))).max() <= 1


def test_uint8_in_pillow():
    Image, x = importorskip("PIL.Image"), photo()
    image, mean = Image.fromarray(x), pt.pool_2d(x, 2, mode="average", **NHWC)
    assert (to_uint8(mean) == image.reduce(2)).all()
    assert (value(mean.round()) != image.reduce(2)).any()
    linear = pt.resize_2d(x, size=(50, 13), mode="linear", antialias=True, **NHWC)
    assert abs(to_uint8(linear) - image.resize((13, 50), Image.BILINEAR)).max() <= 1


def test_pillow_premultiplies_alpha():
    """Transparent blue beside opaque red leaves no blue there, and half of it here."""
    Image = importorskip("PIL.Image")
    x = np.array([[[255, 0, 0, 255], [0, 0, 255, 0]]], "uint8")
    blend = partial(pt.resize_2d, size=1, mode="linear", antialias=True, **NHWC)
    assert to_uint8(blend(x)).tolist() == [[[128, 0, 128, 128]]]
    colours, alpha = x[..., :3], x[..., 3:] / 255
    expected = to_uint8(blend(colours * alpha) / blend(alpha))
    image = Image.fromarray(x)
    for theirs in (image.resize((1, 1), Image.BILINEAR), image.reduce((2, 1))):
        assert (np.asarray(theirs)[..., :3] == expected).all()


def test_opencv_weighs_part_pixels():
    cv2, x = importorskip("cv2"), np.array([[0.0, 6, 0]])
    theirs = cv2.resize(x, (2, 1), interpolation=cv2.INTER_AREA)
    np.testing.assert_allclose(theirs, [[2, 2]], rtol=1e-6)
    assert value(pt.resize_2d(x, size=(1, 2), mode="area")).tolist() == [[3, 3]]


@pytest.mark.parametrize("size", [(9, 13), (27, 5), (1, 31)])
def test_opencv_area_is_conservative_when_shrinking(size):
    cv2, x = importorskip("cv2"), photo().astype("float64")
    theirs = cv2.resize(x, size[::-1], interpolation=cv2.INTER_AREA)
    ours = pt.resize_2d(x, size=size, mode="conservative", **NHWC)
    # OpenCV's weights are float32
    np.testing.assert_allclose(value(ours), theirs, rtol=1e-6)


def test_scipy_flips_and_centres_an_even_kernel_earlier():
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(7, 8)), rng.normal(size=(2, 4))
    plain, flipped = (
        value(pt.conv_2d(x[None], kernel[None, None], padding="same")[0])
        for kernel in (w, w[::-1, ::-1])
    )
    theirs = signal.convolve2d(x, w, "same")
    np.testing.assert_allclose(plain, signal.correlate2d(x, w, "same"))
    np.testing.assert_allclose(flipped[:-1, :-1], theirs[1:, 1:])
    assert not np.allclose(plain[:-1, :-1], theirs[1:, 1:])


def test_pytorch_has_float_lengths():
    torch = importorskip("torch")
    x = np.ones((1, 1, 100, 100))
    theirs = torch.nn.functional.interpolate(torch.tensor(x), scale_factor=0.29)
    assert (theirs.shape[-1], pt.resize_2d(x, 0.29).type.shape[-1]) == (28, 29)
