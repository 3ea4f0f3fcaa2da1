"""What resizing does on every back end: a brute-force reference and the hard cases.

A back end takes these tests by subclassing `ResizeContract` and setting ``mode``.
"""

from fractions import Fraction
from math import floor

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback
from pytensor.tensor.resize import ResizeGrad, resize
from tests.tensor.spatial_utils import (
    DTYPES,
    LAYOUTS,
    assert_close,
    sample,
    variable_like,
)


def weights(n, scale, mode, antialias):
    """The matrix that resizes one axis, worked out in fractions."""
    matrix = np.zeros((floor(n * scale), n))
    for i, row in enumerate(matrix):
        centre = (i + Fraction(1, 2)) / scale - Fraction(1, 2)
        if mode == "nearest":
            row[floor(i / scale)] = 1
        elif antialias and scale < 1:
            triangle = [max(1 - abs(j - centre) * scale, 0) for j in range(n)]
            total = sum(triangle)
            row[:] = [weight / total for weight in triangle]
        else:
            centre = min(max(centre, 0), n - 1)
            row[:] = [max(1 - abs(j - centre), 0) for j in range(n)]
    return matrix


def matrices(shape, scale_factor=None, mode="nearest", size=None, antialias=False):
    """One matrix per axis. Scales are given as `Fraction` or `int`."""
    if size is None:
        scales = np.broadcast_to(np.array(scale_factor, object), 2)
    else:
        scales = map(Fraction, np.broadcast_to(size, 2).tolist(), shape[-2:])
    return [
        weights(n, Fraction(s), mode, antialias) for n, s in zip(shape[-2:], scales)
    ]


def apply(x, rows, cols):
    """Weigh the pixels of each output, leaving out those of weight zero."""
    out = np.zeros((*x.shape[:-2], len(rows), len(cols)))
    for i, j in np.ndindex(out.shape[-2:]):
        weight = np.outer(rows[i], cols[j])
        with np.errstate(invalid="ignore"):
            out[..., i, j] = (x[..., weight > 0] * weight[weight > 0]).sum(-1)
    return out


def check_resize(compile_mode, arrays, **kwargs):
    """Compare one compiled function with the reference on each of ``arrays``."""
    x = variable_like(arrays[0])
    out = resize(x, **kwargs)
    g = out.type()
    outputs = [out, pullback(out, x, g)] if arrays[0].dtype.kind == "f" else [out]
    fn = pytensor.function([x, g], outputs, mode=compile_mode, on_unused_input="ignore")
    for data in arrays:
        rows, cols = matrices(data.shape, **kwargs)
        g_val = sample((*data.shape[:-2], len(rows), len(cols)), g.dtype, "positive")
        before = data.copy()
        result, *grads = fn(data, g_val)
        if kwargs.get("mode", "nearest") == "nearest":
            expected = data[..., rows.argmax(1), :][..., cols.argmax(1)]
            assert_close(result, expected, exact=True)
        else:
            dtype = data.dtype if grads else pytensor.config.floatX
            # Where values cancel, only float64's own rounding may remain
            atol = 1e-14 * np.abs(data[np.isfinite(data)].astype(float)).max(initial=0)
            assert_close(result, apply(data, rows, cols).astype(dtype), atol=atol)
        for grad in grads:
            assert_close(grad, apply(g_val, rows.T, cols.T).astype(data.dtype))
        assert_close(data, before, exact=True)
        assert not np.shares_memory(result, data)


WORKED_EXAMPLES = [
    ([[0, 1, 2, 3, 4]], dict(size=(1, 3)), [[0, 1, 3]]),
    ([range(10)], dict(size=(1, 1), mode="linear"), [[4.5]]),
    (
        [[1, 2, 3, 4]],
        dict(scale_factor=(1, 1.3), mode="linear"),
        [[1, 43 / 26, 63 / 26, 83 / 26, 103 / 26]],
    ),
    ([[0, 7, 0, 0]], dict(size=(1, 2), mode="linear", antialias=True), [[3, 1]]),
    ([[1, np.inf, 2]], dict(scale_factor=1, mode="linear"), [[1, np.inf, 2]]),
]

SCALES = {
    "same": dict(scale_factor=1),
    "double": dict(scale_factor=2),
    "triple": dict(scale_factor=(1, 3)),
    "half": dict(scale_factor=Fraction(1, 2)),
    "third": dict(scale_factor=(Fraction(1, 3), Fraction(2, 5))),
    "mixed": dict(scale_factor=(Fraction(13, 10), Fraction(29, 100))),
    "awkward": dict(scale_factor=Fraction(415716888680356, 1385722962267853)),
    "odd-size": dict(size=(25, 7)),
    "one-pixel": dict(size=1),
    "long": dict(size=(2, 130)),
}
METHODS = {
    "nearest": dict(mode="nearest"),
    "linear": dict(mode="linear"),
    "antialias": dict(mode="linear", antialias=True),
}


class ResizeContract:
    mode: object
    layouts = LAYOUTS

    @pytest.mark.parametrize("data, kwargs, expected", WORKED_EXAMPLES)
    def test_worked_examples(self, data, kwargs, expected):
        x = pt.matrix()
        fn = pytensor.function([x], resize(x, **kwargs), mode=self.mode)
        assert_close(fn(np.array(data, x.dtype)), np.array(expected, x.dtype))

    def test_nan_stays_local(self):
        x = pt.dmatrix()
        fn = pytensor.function([x], resize(x, size=5, mode="linear"), mode=self.mode)
        result = np.asarray(fn(np.array([[0, 1, 2], [3, np.nan, 5], [6, 7, 8]])))
        np.testing.assert_array_equal(np.isnan(result), np.pad(np.ones((3, 3)), 1))
        assert np.nansum(result) == pytest.approx(64)

    @pytest.mark.parametrize("method", METHODS)
    @pytest.mark.parametrize("scale", SCALES)
    def test_hard_cases(self, scale, method):
        shapes = [(2, 4, 5), (1, 13, 40), (0, 4, 5)]
        kinds = ("normal", "special")
        arrays = [sample(shape, "float32", kind) for shape in shapes for kind in kinds]
        check_resize(self.mode, arrays, **SCALES[scale], **METHODS[method])

    def test_cancellation(self):
        # Rounding to float32 between the two axes would lose every digit
        data = np.array([[1e7 + 1, -1e7], [1e7 + 2, -1e7]], "float32")
        arrays = [data, data.T.copy()]
        check_resize(self.mode, arrays, size=(3, 5), mode="linear")

    @pytest.mark.parametrize("mode", ["nearest", "linear"])
    @pytest.mark.parametrize("dtype", DTYPES)
    def test_dtypes(self, dtype, mode):
        data = sample((2, 1, 4, 5), dtype, "special")
        check_resize(self.mode, [data], size=(7, 3), mode=mode)

    @pytest.mark.parametrize("mode", ["nearest", "linear"])
    def test_layouts(self, mode):
        data = sample((2, 3, 6, 7), "float32")
        arrays = [layout(data) for layout in self.layouts]
        check_resize(self.mode, arrays, scale_factor=2, mode=mode)

    def test_symbolic_size(self):
        x, skip = pt.tensor3(), pt.tensor3()
        out = resize(x, size=skip.shape[-2:], mode="linear")
        fn = pytensor.function([x, skip], [out, pullback(out, x, skip)], mode=self.mode)
        data = sample((1, 13, 13), x.dtype, "positive")
        for size in [(25, 25), (7, 14)]:
            g = sample((1, *size), x.dtype, "positive")
            rows, cols = matrices(data.shape, size=size, mode="linear")
            value, grad = fn(data, g)
            assert_close(value, apply(data, rows, cols).astype(x.dtype))
            assert_close(grad, apply(g, rows.T, cols.T).astype(x.dtype))

    def test_higher_order(self):
        x = pt.dmatrix()
        cost, results = pt.exp(2 * resize(x, (2, 3))).sum(), []
        for _ in range(3):
            results.append(pt.grad(cost, x))
            cost = results[-1].sum()
        data = sample((2, 3), "float64")
        fn = pytensor.function([x], results, mode=self.mode)
        for order, result in enumerate(fn(data), start=1):
            assert_close(result, 6 * 2**order * np.exp(2 * data))

    @pytest.mark.parametrize("output", ["value", "gradient", "shape"])
    def test_runtime_errors(self, output):
        x = pt.tensor3()
        out = resize(x, (0.25, 10**9), mode="linear")
        out = dict(value=out, gradient=pt.grad(out.sum(), x), shape=out.shape)[output]
        fn = pytensor.function([x], out, mode=self.mode)
        for shape, message in [
            ((1, 3, 1), r"scale_factor=\(0.25, 1000000000.0\) .* length of 0"),
            ((1, 4, 3), "scale_factor=.* length of 3000000000"),
            ((1, 0, 1), "input has a spatial length of 0"),
            ((1, 4000, 2), "scale_factor=.* 1000x2000000000 pixels"),
        ]:
            with pytest.raises(ValueError, match=message):
                fn(np.zeros(shape, x.dtype))

    def test_size_as_input(self):
        x, height = pt.matrix(), pt.iscalar()
        out = resize(x, size=(height, 3))
        fn = pytensor.function(
            [x, height], [out, pt.grad(out.sum(), x)], mode=self.mode
        )
        data = np.ones((2, 3), x.dtype)
        for repeats in (1, 3):
            value, grad = fn(data, 2 * repeats)
            assert_close(value, data.repeat(repeats, axis=0))
            assert_close(grad, data * repeats)
        with pytest.raises(ValueError, match="size has a spatial length of -1"):
            fn(data, -1)

    def test_mismatched_cotangent(self):
        g = pt.matrix()
        fn = pytensor.function([g], ResizeGrad(2)(g, 2, 2), mode=self.mode)
        with pytest.raises(ValueError, match="Expected an array of length 4"):
            fn(np.zeros((4, 5), g.dtype))
