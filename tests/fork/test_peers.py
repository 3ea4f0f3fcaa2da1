"""Agreement with other libraries, wherever the manual does not list a difference."""

import warnings

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback
from pytensor.tensor.pool import pool_2d
from pytensor.tensor.resize import resize
from tests.tensor.spatial_utils import sample


pytestmark = pytest.mark.parametrize("backend", ["FAST_COMPILE", "JAX", "NUMBA"])


def from_onnx(node, inputs):
    """The layer that an ONNX node amounts to, or `None` if our API has none."""
    from onnx.helper import get_attribute_value

    options = {a.name: get_attribute_value(a) for a in node.attribute}
    shape = inputs[0].shape
    if len(shape) != 4 or len(node.output) != 1:
        return None

    if node.op_type == "MaxPool":
        ws, stride = options.pop("kernel_shape"), options.pop("strides", [1, 1])
        pads, ceil_mode = options.pop("pads", [0] * 4), options.pop("ceil_mode", 0)
        if options.pop("auto_pad", b"").startswith(b"SAME"):
            total = [
                (-(-n // s) - 1) * s + k - n for n, k, s in zip(shape[2:], ws, stride)
            ]
            pads = [t // 2 for t in total] + [t - t // 2 for t in total]
        if options or pads[:2] != pads[2:]:
            return None
        return lambda x: pool_2d(x, ws, stride, pads[:2], ceil_mode=ceil_mode)

    named = dict(zip(filter(None, node.input), inputs))
    values = named.get("sizes", named.get("scales"))
    axes = options.pop("axes", range(4))
    target = [values[list(axes).index(axis)] for axis in (2, 3)]
    kwargs = {"size" if "sizes" in named else "scale_factor": target}
    kwargs["mode"] = options.pop("mode", b"nearest").decode()
    kwargs["antialias"] = options.pop("antialias", 0)
    if kwargs["antialias"] and not options.pop("exclude_outside", 0):
        return None  # The filter repeats the border, where ours leaves the outside out
    rule = options.pop("coordinate_transformation_mode", b"half_pixel")
    if kwargs["mode"] == "nearest":
        # Every rounding rule picks the same pixel when enlarging a whole number of times
        scales = np.divide(target, shape[2:]) if "sizes" in named else np.array(target)
        rounding = options.pop("nearest_mode", b"round_prefer_floor")
        whole = (scales % 1 == 0).all() and (rule, rounding) == (
            b"half_pixel",
            b"round_prefer_floor",
        )
        fits = whole or (rule, rounding) == (b"asymmetric", b"floor")
    else:
        # The two differ only for an output of one pixel
        fits = kwargs["mode"] == "linear" and (
            rule == b"half_pixel" or (rule == b"pytorch_half_pixel" and 1 not in target)
        )
    return (lambda x: resize(x, **kwargs)) if fits and not options else None


@pytest.fixture(scope="module")
def onnx_cases():
    pytest.importorskip("onnx")
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Other operators' cases overflow on purpose
        everything = collect_testcases(None)
    cases = []
    for case in everything:
        nodes = case.model.graph.node
        if len(nodes) == 1 and nodes[0].op_type in ("MaxPool", "Resize", "Upsample"):
            [(inputs, [expected, *_])] = case.data_sets
            if layer := from_onnx(nodes[0], inputs):
                cases.append((case.name, layer, inputs[0], expected))
    return cases


def test_onnx_conformance(onnx_cases, backend):
    assert len(onnx_cases) >= 14
    assert {name.split("_")[1] for name, *_ in onnx_cases} == {
        "maxpool",
        "resize",
        "upsample",
    }
    for name, layer, data, expected in onnx_cases:
        x = pt.tensor4(dtype=data.dtype.name)
        result = np.asarray(layer(x).eval({x: data}, mode=backend))
        np.testing.assert_allclose(
            result, expected, rtol=1e-6, err_msg=name, strict=True
        )


def compare(backend, layer, value_and_vjp):
    x = pt.dtensor4()
    out = layer(x)
    g = out.type()
    fn = pytensor.function([x, g], [out, pullback(out, x, g)], mode=backend)
    for shape in [(2, 3, 12, 17), (1, 1, 31, 8)]:
        data = sample(shape, "float64")
        expected, vjp = value_and_vjp(data)
        cotangent = sample(expected.shape, "float64")
        for result, theirs in zip(fn(data, cotangent), (expected, vjp(cotangent))):
            np.testing.assert_allclose(result, theirs, atol=1e-12, strict=True)


def in_torch(name, **kwargs):
    torch = pytest.importorskip("torch")

    def value_and_vjp(data):
        x = torch.tensor(data, requires_grad=True)
        out = getattr(torch.nn.functional, name)(x, **kwargs)
        return out.detach().numpy(), lambda g: torch.autograd.grad(
            out, x, torch.tensor(g)
        )[0].numpy()

    return value_and_vjp


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize(
    "ws, stride, padding", [(2, 2, 1), (5, 1, 2), ((3, 4), (2, 3), (1, 0))]
)
def test_torch_max_pool2d(ws, stride, padding, ceil_mode, backend):
    kwargs = dict(stride=stride, padding=padding, ceil_mode=ceil_mode)
    theirs = in_torch("max_pool2d", kernel_size=ws, **kwargs)
    compare(backend, lambda x: pool_2d(x, ws, **kwargs), theirs)


@pytest.mark.parametrize(
    "mode, antialias", [("nearest", False), ("bilinear", False), ("bilinear", True)]
)
@pytest.mark.parametrize(
    "target", [dict(scale_factor=(2, 0.5)), dict(scale_factor=1.25), dict(size=(7, 19))]
)
def test_torch_interpolate(target, mode, antialias, backend):
    kwargs = dict(target, mode=mode, antialias=antialias)
    compare(backend, lambda x: resize(x, **kwargs), in_torch("interpolate", **kwargs))


@pytest.mark.parametrize("size", [(5, 3), (1, 1), (7, 29)])
def test_jax_image_resize(size, backend):
    jax = pytest.importorskip("jax")

    def value_and_vjp(data):
        with jax.enable_x64(True):
            out, vjp = jax.vjp(
                lambda x: jax.image.resize(x, (*x.shape[:2], *size), "linear"), data
            )
        return np.asarray(out), lambda g: np.asarray(*vjp(g))

    compare(
        backend,
        lambda x: resize(x, size=size, mode="linear", antialias=True),
        value_and_vjp,
    )
