"""What pooling does on every back end: a brute-force reference and the hard cases.

A back end takes these tests by subclassing `PoolContract` and setting ``mode``.
"""

import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback, pushforward
from pytensor.tensor.pool import MaxPoolGrad, pool_2d
from tests.tensor.spatial_utils import (
    DTYPES,
    LAYOUTS,
    assert_close,
    sample,
    variable_like,
)


def windows(n, ws, stride, padding, ceil_mode):
    """The real pixels of each window along one axis."""
    starts = list(range(-padding, n + padding - ws + 1, stride))
    if ceil_mode:
        if starts[-1] + ws < n + padding:
            starts.append(starts[-1] + stride)
        if starts[-1] >= n:
            starts.pop()
    return [[i for i in range(n) if start <= i < start + ws] for start in starts]


def reference(x, ws, stride=None, padding=0, ceil_mode=False):
    """Return the pooled array, and each output's position with those of its ties."""
    pairs = [np.broadcast_to(v, 2).tolist() for v in (ws, stride or ws, padding)]
    rows, cols = (windows(*axis, ceil_mode) for axis in zip(x.shape[-2:], *pairs))
    out = np.zeros((*x.shape[:-2], len(rows), len(cols)), x.dtype)
    if x.dtype != bool:
        out[...] = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    ties = {}
    for index in np.ndindex(out.shape):
        *batch, i, j = index
        if pixels := [(*batch, r, c) for r in rows[i] for c in cols[j]]:
            nans = [p for p in pixels if x[p] != x[p]]
            out[index] = top = np.nan if nans else max(x[p] for p in pixels)
            ties[index] = nans or [p for p in pixels if x[p] == top]
    return out, ties


def check_pool(mode, arrays, **kwargs):
    """Compare one compiled function with the reference on each of ``arrays``."""
    x = variable_like(arrays[0])
    out = pool_2d(x, **kwargs)
    if arrays[0].dtype.kind != "f":
        fn = pytensor.function([x], out, mode=mode)
        for data in arrays:
            assert_close(fn(data), reference(data, **kwargs)[0], exact=True)
        return

    g, v = out.type(), x.type()
    tangent = pushforward(out, x, v, use_op_pushforward=True)
    fn = pytensor.function([x, g, v], [out, pullback(out, x, g), tangent], mode=mode)
    for data in arrays:
        expected, ties = reference(data, **kwargs)
        g_val, v_val = (sample(a.shape, a.dtype, "positive") for a in (expected, data))
        grad, tangent = np.zeros(data.shape), np.zeros(expected.shape)
        for index, pixels in ties.items():
            for pixel in pixels:
                grad[pixel] += float(g_val[index]) / len(pixels)
                tangent[index] += float(v_val[pixel]) / len(pixels)
        before = data.copy()
        results = fn(data, g_val, v_val)
        assert_close(results[0], expected, exact=True)
        assert_close(results[1], grad.astype(data.dtype))
        assert_close(results[2], tangent.astype(data.dtype))
        assert_close(data, before, exact=True)
        assert not np.shares_memory(results[0], data)


WORKED_EXAMPLES = [
    ([[1, 2], [2, 2]], dict(ws=2), [[2]], [[0, 1 / 3], [1 / 3, 1 / 3]]),
    ([[0, np.nan], [5, 1]], dict(ws=2), [[np.nan]], [[0, 1], [0, 0]]),
    ([[-0.0, 0], [-1, -0.0]], dict(ws=2), [[0]], [[1 / 3, 1 / 3], [0, 1 / 3]]),
    ([[-1, -2]], dict(ws=(1, 2), padding=(0, 1)), [[-1, -2]], [[1, 1]]),
    ([[-np.inf]], dict(ws=3, stride=1, padding=1), [[-np.inf]], [[1]]),
]

HARD_CASES = {
    "identity": dict(ws=1),
    "disjoint": dict(ws=2),
    "overlapping": dict(ws=5, stride=1, padding=2),
    "strided": dict(ws=3, stride=2, padding=1),
    "gaps": dict(ws=(2, 1), stride=(3, 4)),
    "uneven": dict(ws=(4, 3), stride=(3, 1), padding=(0, 2)),
    "wide-padding": dict(ws=2, stride=(1, 2), padding=(3, 5)),
    "only-padding": dict(ws=1, stride=50, padding=(1, 30)),
    "ceil": dict(ws=3, stride=2, ceil_mode=True),
    "ceil-drops-a-window": dict(ws=2, stride=(2, 3), padding=1, ceil_mode=True),
    "long": dict(ws=(19, 37), stride=(1, 2), padding=(9, 20)),
    "long-stride": dict(ws=(18, 21), stride=(18, 10), padding=(11, 9)),
    "one-window": dict(ws=(37, 50), stride=60, padding=(16, 22)),
    "vast-window": dict(ws=10**9 + 1, stride=1, padding=5 * 10**8),
    "vast-stride": dict(ws=10**9, padding=10**9 - 2),
}


class PoolContract:
    mode: object
    layouts = LAYOUTS

    @pytest.mark.parametrize("data, kwargs, value, grad", WORKED_EXAMPLES)
    def test_worked_examples(self, data, kwargs, value, grad):
        x = pt.matrix()
        out = pool_2d(x, **kwargs)
        fn = pytensor.function([x], [out, pt.grad(out.sum(), x)], mode=self.mode)
        for result, expected in zip(fn(np.array(data, x.dtype)), (value, grad)):
            assert_close(result, np.array(expected, x.dtype))

    @pytest.mark.parametrize("case", HARD_CASES)
    def test_hard_cases(self, case):
        shapes = [(2, 5, 6), (1, 23, 40), (0, 5, 6)]
        arrays = [sample(s, "float32", k) for s in shapes for k in ("ties", "special")]
        check_pool(self.mode, arrays, **HARD_CASES[case])

    @pytest.mark.parametrize("dtype", DTYPES)
    def test_dtypes(self, dtype):
        data = sample((2, 1, 5, 6), dtype, "special")
        check_pool(self.mode, [data], ws=2, stride=(1, 2), padding=2)

    @pytest.mark.parametrize("kwargs", [dict(ws=96), dict(ws=2), dict(ws=(3, 48))])
    def test_nan_in_a_large_array(self, kwargs):
        # Compilers switch to other reductions, with other NaN rules, for large arrays
        data = np.zeros((96, 96, 96), "float32")
        data[range(96), range(96), range(95, -1, -1)] = np.nan
        x = variable_like(data)
        result = pytensor.function([x], pool_2d(x, **kwargs), mode=self.mode)(data)
        assert (np.isnan(result).sum((1, 2)) == 1).all()

    def test_layouts(self):
        data = sample((2, 3, 6, 7), "float32", "ties")
        arrays = [layout(data) for layout in self.layouts]
        check_pool(self.mode, arrays, ws=3, stride=2, padding=1)

    def test_infinite_cotangent_reaches_only_the_maximum(self):
        x, g = pt.matrices("xg")
        fn = pytensor.function([x, g], MaxPoolGrad(2)(x, g), mode=self.mode)
        result = fn(
            np.array([[1, 2], [3, 0]], x.dtype), np.full((1, 1), np.inf, x.dtype)
        )
        assert_close(result, np.array([[0, 0], [np.inf, 0]], x.dtype))

    def test_higher_order(self):
        x = pt.dmatrix()
        cost, results = pt.exp(2 * pool_2d(x, 2)).sum(), []
        for _ in range(3):
            results.append(pt.grad(cost, x))
            cost = results[-1].sum()
        data = np.array([[2.0, 2.0], [1.0, 0.0]])
        fn = pytensor.function([x], results, mode=self.mode)
        # The derivatives of exp(2 * m) at 2, each shared by the two ties
        for order, result in enumerate(fn(data), start=1):
            assert_close(result, (data == 2) * 2**order * np.exp(4) / 2)

    @pytest.mark.parametrize("output", ["value", "gradient", "shape"])
    def test_runtime_errors(self, output):
        x = pt.tensor3()
        out = pool_2d(x, 5, stride=1, padding=(1, 10**6))
        out = dict(value=out, gradient=pt.grad(out.sum(), x), shape=out.shape)[output]
        fn = pytensor.function([x], out, mode=self.mode)
        for shape, message in [
            ((1, 2, 9), "ws=5 is larger than the padded input length 4"),
            ((1, 9, 0), "input has a spatial length of 0"),
            ((1, 10**5, 1), r"padding=\(1, 1000000\).* 99998x1999997 pixels"),
        ]:
            with pytest.raises(ValueError, match=message):
                fn(np.zeros(shape, x.dtype))

    def test_mismatched_cotangent(self):
        x, g = pt.tensor3(), pt.tensor3()
        fn = pytensor.function([x, g], MaxPoolGrad(2)(x, g), mode=self.mode)
        for shape in [(2, 3, 2), (1, 2, 2)]:
            with pytest.raises(ValueError, match="Expected an array of length 2"):
                fn(np.zeros((2, 4, 4), x.dtype), np.zeros(shape, x.dtype))
