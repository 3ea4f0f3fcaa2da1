import re
from functools import partial
from itertools import product

import numpy as np
import pytest
import scipy.signal

import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import dfs_rewriter
from pytensor.tensor.pad import Pad
from pytensor.tensor.rewriting.convolve2d import inline_pad_of_constant
from pytensor.tensor.signal.conv import Convolve2d, convolve2d
from tests.tensor.spatial.convolve2d import *  # noqa: F403
from tests.tensor.spatial.convolve2d import (
    assert_like,
    blur_of_constant,
    check_batch_of_blurs,
    check_dtypes,
    check_each_output,
    check_one_image_under_a_bank,
    check_vectorize,
    check_vectorize_over_wrapped_images,
    gaussian,
    normal,
    poisson_cotangent,
    star,
    test_dark_image,
    test_what_is_not_finite_stays_local,
)


jax = pytest.importorskip("jax")
import pytensor.link.jax.dispatch  # Sets JAX's precision, before a test changes floatX
from tests.link.jax.platforms import program_for
from tests.link.jax.test_conv_transforms import (
    NESTINGS,
    check_nesting,
    check_precision,
    compiled,
)


MODES = ["full", "valid", "same"]
METHODS = ["direct", "fft"]


@pytest.fixture
def mode():
    return "JAX"


def numeric_gradient(linear, x):
    """Exact up to rounding, since each argument enters linearly."""
    basis = np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([linear(x + step) - linear(x) for step in basis], x.shape)


def check(a, b, method, compile_mode="JAX", static=False, **options):
    """Compare the value, and PyTensor's and JAX's gradients, with SciPy."""
    reference = np.vectorize(
        lambda a, b: scipy.signal.convolve2d(a, b, **options),
        signature="(a,b),(c,d)->(e,f)",
    )
    value = reference(a, b)
    g = normal(*value.shape)
    gradients = [
        numeric_gradient(lambda a: (reference(a, b) * g).sum(), a),
        numeric_gradient(lambda b: (reference(a, b) * g).sum(), b),
    ]

    shapes = [v.shape if static else (None,) * v.ndim for v in (a, b)]
    inputs = [pt.tensor(shape=shape, dtype="float64") for shape in shapes]
    out = convolve2d(*inputs, method=method, **options)
    outputs = [out, *pt.grad((out * g).sum(), inputs)]
    fn = pytensor.function(inputs, outputs, mode=compile_mode)
    by_jax = jax.grad(lambda *args: (fn.vm.jit_fn(*args)[0] * g).sum(), (0, 1))
    results = [*fn(a, b), *jax.jit(by_jax)(a, b)]
    for ours, theirs in zip(results, [value, *gradients, *gradients], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-10, strict=True)


def program(method, shape=(6, 7), kernel=(3, 2)):
    x, k = pt.fmatrices("xk")
    fn = pytensor.function([x, k], convolve2d(x, k, method=method), mode="JAX")
    args = np.ones(shape, "float32"), np.ones(kernel, "float32")
    return program_for("tpu", fn.vm.jit_fn, *args)


@pytest.mark.parametrize("mode, method", [*product(MODES, METHODS)])
@pytest.mark.parametrize("shapes", [((5, 6), (3, 2)), ((2, 3), (4, 3))], ids=str)
def test_modes(mode, method, shapes):
    """Either input may be the larger, which decides the mode of each gradient."""
    check(*(normal(*shape) for shape in shapes), method, mode=mode)


@pytest.mark.parametrize("method", METHODS)
def test_neither_input_is_larger_on_both_axes(method):
    """That has a full convolution, and no valid one."""
    a, b = normal(5, 2), normal(3, 4)
    check(a, b, method, mode="full")
    x, k = pt.dmatrices("xk")
    fn = pytensor.function([x, k], convolve2d(x, k, "valid", method=method), "JAX")
    with pytest.raises(ValueError, match="at least as large"):
        fn(a, b)


@pytest.mark.parametrize("mode", ["full", "same"])
@pytest.mark.parametrize("boundary, fill", [("fill", 1.5), ("wrap", 0), ("symm", 0)])
def test_boundaries(mode, boundary, fill):
    """The width of the padding comes from the kernel's shape."""
    options = dict(mode=mode, boundary=boundary, fillvalue=fill)
    check(normal(5, 6), normal(3, 4), "auto", **options)


@pytest.mark.parametrize(
    "mode, method, image, kernel",
    [
        ("valid", "direct", (2, 4, 5), (3, 2)),
        ("valid", "fft", (3, 2), (2, 4, 5)),
        ("same", "direct", (2, 3, 4, 4), (3, 2, 3)),
        ("full", "fft", (2, 4, 5), (2, 3, 2)),
    ],
)
def test_batches(mode, method, image, kernel):
    """`Blockwise` must not trace the mode along with the batch."""
    check(normal(*image), normal(*kernel), method, mode=mode)


@pytest.mark.parametrize("options", [["valid"], ["same"], ["same", "symm"]], ids=str)
def test_batch_of_blurs(options):
    """The mode of a gradient is known even for a batch with no member."""
    check_batch_of_blurs("JAX", *options)


@pytest.mark.parametrize("shapes", [((5, 5), (0, 2, 2)), ((2, 2), (0, 5, 5))], ids=str)
def test_bank_of_no_kernels(shapes):
    """The result is empty, and the image's gradient is zero."""
    x, k = pt.dmatrix(), pt.dtensor3()
    out = convolve2d(x, k)
    fn = pytensor.function([x, k], [out, *pt.grad(out.sum(), [x, k])], mode="JAX")
    for result, shape in zip(fn(*map(np.ones, shapes)), [(0, 6, 6), *shapes]):
        assert_like(result, np.zeros(shape))


@pytest.mark.parametrize("batched", [0, 1], ids=["images", "kernels"])
def test_vectorize(batched):
    """Nor the widths of the padding, which vectorizing repeats over the batch."""
    check_vectorize("JAX", batched)


@pytest.mark.parametrize("boundary", ["wrap", "symm"])
def test_vectorize_other_boundaries(boundary):
    """These go through `pad`, whose widths are repeated over the batch too."""
    image, kernels = normal(5, 6), normal(2, 3, 4)
    x, k = pt.dmatrix(), pt.dtensor3()
    blur = partial(convolve2d, mode="same", boundary=boundary)
    out = pt.vectorize(blur, signature="(a,b),(c,d)->(a,b)")(x, k)
    expected = [scipy.signal.convolve2d(image, k, "same", boundary) for k in kernels]
    assert_like(out.eval({x: image, k: kernels}, mode="JAX"), np.array(expected))


@pytest.mark.filterwarnings("error")
def test_vectorize_over_wrapped_images():
    """JAX skips no check of theirs."""
    check_vectorize_over_wrapped_images("JAX")


@pytest.mark.parametrize("size, boundary", [("same", "symm"), ("full", "wrap")])
def test_one_image_under_a_bank(size, boundary):
    """A batch of one image broadcasts against the kernels."""
    check_one_image_under_a_bank("JAX", size, boundary)


@pytest.mark.parametrize("boundary", ["fill", "wrap", "symm"])
def test_constant_image(boundary, monkeypatch):
    """Fitting a blur to a known image is the usual model."""
    image, kernel = normal(6, 7), normal(4, 3)
    fn = blur_of_constant("JAX", image, boundary, monkeypatch)
    expected = scipy.signal.convolve2d(np.exp(image), kernel, "same", boundary, 2)
    assert_like(fn(kernel), expected)


def test_pad_of_an_empty_constant():
    """It stays whole, so that JAX's error names the cause. Folding it would fail first."""
    mode = Mode("jax", None).including("inline_pad_of_constant")
    with pytest.raises(ValueError, match="empty axis"):
        pt.pad(np.zeros((0, 2)), 1, "wrap").eval(mode=mode)


def test_pad_that_cannot_fold_stays_whole():
    """The image is constant, but the widths are not."""
    widths = pt.lmatrix()
    fgraph = FunctionGraph([widths], [pt.pad(np.ones((3, 2)), widths, "wrap")])
    dfs_rewriter(inline_pad_of_constant).rewrite(fgraph)
    assert isinstance(fgraph.outputs[0].owner.op, Pad)


def test_float16():
    """An FFT takes no such dtype, so the sum is taken in float32."""
    check_dtypes("JAX", [("float16", "float16", 1)])


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("batch", [(), (2,)], ids=str)
def test_with_only_the_required_rewrites(static, batch):
    """No rewrite has then folded the mode, or removed a `Blockwise`."""
    a, b = normal(*batch, 4, 5), normal(3, 2)
    check(a, b, "direct", Mode("jax", None), static, mode="valid")


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64"])
def test_integers_need_no_convolution(dtype):
    """On a GPU, XLA's `CheckNoIllegalIntegerConvs` would refuse it."""
    x, k = pt.matrix(dtype=dtype), pt.matrix(dtype=dtype)
    fn = pytensor.function([x, k], convolve2d(x, k), mode="JAX").vm.jit_fn
    text = program_for("cuda", fn, np.ones((6, 7), dtype), np.ones((3, 2), dtype))
    assert "stablehlo.convolution" not in text


def test_method_decides_the_algorithm():
    """With "auto", a small kernel takes no FFT, and a large one has the direct sum behind it."""
    small, large = ((256, 256), (3, 3)), ((256, 256), (31, 31))
    for method, shapes, expected in [
        ("fft", small, ["fft"]),
        ("direct", large, ["convolution"]),
        ("auto", small, ["convolution"]),
        ("auto", large, ["fft", "convolution"]),
    ]:
        text = program(method, *shapes)
        assert [
            n for n in ("fft", "convolution") if f"stablehlo.{n}" in text
        ] == expected


@pytest.mark.parametrize(
    "count, taps, by_fft", [(8, 31, True), (9, 31, False), (9, 32, True)]
)
def test_one_image_under_many_kernels(count, taps, by_fft):
    """Many small ones are a matrix product, and take no FFT."""
    x, k = pt.dmatrix(), pt.dtensor3()
    fn = pytensor.function([x, k], convolve2d(x, k), mode="JAX").vm.jit_fn
    text = fn.lower(normal(99, 99), normal(count, taps, taps)).as_text()
    assert ("stablehlo.fft" in text) == by_fft


def test_missing_pixel_under_jax_transforms():
    """It stays local in one image of a batch, and the direct sum stays behind a branch."""
    x, k = pt.dmatrices("xk")
    fn = pytensor.function([x, k], convolve2d(x, k, "valid"), mode="JAX").vm.jit_fn
    images, kernel, g = normal(2, 128, 128), normal(41, 41), normal(2, 88, 88)
    images[1, 0, 3] = g[0, 80, 80] = np.nan

    def value_and_gradient(image, g):
        [out], vjp = jax.vjp(lambda image: fn(image, kernel), image)
        return out, *vjp((g,))

    lowered = jax.jit(jax.vmap(value_and_gradient)).lower(images, g)
    # Had `jax.vmap` seen a test, the images' would not be reduced to one
    of_batch = r"applies stablehlo\.and .* \(tensor<2xi1>, .* -> tensor<i1>"
    assert len(re.findall(of_batch, lowered.as_text())) == 2
    for image, cotangent, out, grad in zip(images, g, *lowered.compile()(images, g)):
        assert_like(out, scipy.signal.convolve2d(image, kernel, "valid"))
        assert_like(grad, scipy.signal.convolve2d(cotangent, kernel[::-1, ::-1]))


# A direct sum, a small first input, and an FFT
@pytest.mark.parametrize(
    "name, shapes",
    [
        *product(NESTINGS, [((6, 9), (3, 2))]),
        *product(["grad, images", "transposes"], [((2, 3), (5, 4))]),
        *product(
            ["grad, images", "grad, kernels", "transposes"], [((48, 48), (27, 27))]
        ),
    ],
    ids=str,
)
def test_nestings(name, shapes):
    """Each gives what it gives for JAX's own function."""
    x, k = pt.dmatrices("xk")
    ours = compiled([x, k], convolve2d(x, k))
    check_nesting(name, ours, jax.scipy.signal.fftconvolve, *shapes)


@pytest.mark.parametrize("tuned", [True, False])
def test_within_a_linear_solver(tuned):
    """The solver transposes the function that it is given."""
    x, k = pt.dmatrices("xk")
    with pytensor.config.change_flags(spatial__tuned=tuned):
        blur = compiled([x, k], convolve2d(x, k, "same"))
    image, kernel = normal(24, 24), normal(5, 5)
    seen = image + 0.01 * scipy.signal.convolve2d(image, kernel, "same")
    found, _ = jax.scipy.sparse.linalg.bicgstab(
        lambda v: v + 0.01 * blur(v, kernel), seen, tol=1e-12
    )
    np.testing.assert_allclose(found, image, atol=1e-9)


def test_dark_image_under_jax_grad():
    """Samplers differentiate the compiled function, here for a batch with a sky and without."""
    x, k = pt.dmatrices("xk")
    blur, psf = compiled([x, k], convolve2d(x, k, "same")), gaussian(21, 1)

    def with_gradients(image, cotangent):
        out, vjp = jax.vjp(blur, image, psf)
        return out, *vjp(cotangent)

    images = np.array([star(1), star(0)])
    rates = (scipy.signal.convolve2d(image, psf, "same") for image in images)
    cotangents = np.array([*map(poisson_cotangent, rates)])
    batch = jax.jit(jax.vmap(with_gradients))(images, cotangents)
    for image, cotangent, *results in zip(images, cotangents, *batch, strict=True):
        check_each_output(results, image, psf, cotangent)


def test_dark_image_falls_back_on_the_tuned_sum():
    """To the last bit it gets what "direct" gives. An image with a sky gets the FFT."""
    x, k = pt.dmatrices("xk")
    outputs = [convolve2d(x, k, "valid", method=m) for m in ("auto", "direct")]
    fn, psf = pytensor.function([x, k], outputs, mode="JAX"), gaussian(21, 1)
    dark = star(length=68) + 1e-20 * abs(normal(68, 68))
    assert np.array_equal(*fn(dark, psf))
    assert not np.array_equal(*fn(dark + 1e-3, psf))


def test_plain_path(mode):
    """With the tuning off it needs no primitive, and gives the same values."""
    x, k = pt.dmatrices("xk")
    with pytensor.config.change_flags(spatial__tuned=False):
        fn = pytensor.function([x, k], convolve2d(x, k), mode=mode).vm.jit_fn
        assert "pytensor" not in str(jax.make_jaxpr(fn)(star(), gaussian(21)))
        test_what_is_not_finite_stays_local(mode)
        test_dark_image(mode)
        check(normal(2, 4, 5), normal(3, 2), "auto", mode="same")


@pytest.mark.slow
def test_export_with_symbolic_lengths():
    """Neither the batch nor the image's size need be known."""
    x, k = pt.dtensor3(), pt.dmatrix()
    fn = pytensor.function([x, k], convolve2d(x, k, "valid"), mode="JAX").vm.jit_fn
    images = jax.ShapeDtypeStruct(
        jax.export.symbolic_shape("n, h + 3, w + 3"), "float64"
    )
    data, kernel = normal(2, 5, 6), normal(3, 2)
    [out] = jax.export.export(fn)(images, kernel).call(data, kernel)
    assert_like(out[1], scipy.signal.convolve2d(data[1], kernel, "valid"))


def test_full_precision_unless_told_otherwise():
    """By default a TPU would multiply float32 in fewer bits."""
    x, k = pt.fmatrices("xk")
    for shapes in [(6, 7), (3, 2)], [(3, 2), (6, 7)]:
        check_precision("tpu", compiled([x, k], convolve2d(x, k)), *shapes)


def test_runtime_broadcasting_is_still_refused():
    """The gradient would not sum over such a batch."""
    x, k = pt.dtensor3s("xk")
    fn = pytensor.function([x, k], convolve2d(x, k), mode="JAX")
    with pytest.raises(ValueError, match="Runtime broadcasting"):
        fn(normal(2, 3, 3), normal(1, 2, 2))


def test_mode_from_data_is_refused():
    """It would decide the shape of the result."""
    x = pt.dmatrix()
    fn = pytensor.function([x], Convolve2d()(x, x, x.sum() > 0), mode="JAX")
    with pytest.raises(NotImplementedError, match="full_mode"):
        fn(normal(2, 2))
