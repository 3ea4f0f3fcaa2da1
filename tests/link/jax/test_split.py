import numpy as np
import pytest

import pytensor
import pytensor.tensor as pt
from tests.link.jax.test_basic import compare_jax_and_py


jax = pytest.importorskip("jax")

pytestmark = pytest.mark.filterwarnings("error:Split node")


@pytest.mark.parametrize("axis", [0, -1])
def test_concatenate_gradient_without_static_shapes(axis):
    """It is a split by the lengths of the joined arrays, which change with the call."""
    x, y = pt.matrices("xy")
    out = pt.concatenate([x, 2 * pt.concatenate([y, x], axis)], axis)
    grads = pt.grad((out**2).sum(), [x, y])
    fn = pytensor.function([x, y], grads, mode="JAX")
    for lengths in [(1, 2), (4, 0)]:
        data = [np.arange(3.0 * n, dtype=x.dtype).reshape(n, 3) for n in lengths]
        data = [np.moveaxis(d, 0, axis) for d in data]
        compare_jax_and_py([x, y], grads, data)
        for grad, factor, value in zip(fn(*data), (10, 8), data, strict=True):
            np.testing.assert_allclose(grad, factor * value)


def test_concatenate_gradient_of_slices():
    """The length of a slice is computed with `minimum` and `switch`."""
    x = pt.matrix()
    out = pt.concatenate([x[:, 2:], 3 * x[:, :2]], axis=1)
    fn = pytensor.function([x], pt.grad((out**2).sum(), x), mode="JAX")
    np.testing.assert_allclose(fn(np.ones((1, 5), x.dtype)), [[18, 18, 2, 2, 2]])


def test_concatenate_gradient_in_scan():
    """The sizes reach the loop as a non-sequence."""
    xs, y = pt.matrix(), pt.vector()
    out = pytensor.scan(
        lambda x, y: pt.concatenate([x, y]) ** 2,
        [xs],
        non_sequences=[y],
        return_updates=False,
    )
    fn = pytensor.function([xs, y], pt.grad(out.sum(), y), mode="JAX")
    np.testing.assert_allclose(fn(np.ones((3, 4), y.dtype), [1, 2]), [6, 12])


@pytest.mark.parametrize("steps", [(3, 3), (2, 3), (3, 2)])
def test_concatenate_gradient_in_scan_over_two_sequences(steps):
    """The number of steps is the minimum of two lengths."""
    xs, ys = pt.matrices("xy")
    out = pytensor.scan(
        lambda x, y: pt.concatenate([x, y]).cumsum(), [xs, ys], return_updates=False
    )
    fn = pytensor.function([xs, ys], [out, *pt.grad(out.sum(), [xs, ys])], mode="JAX")
    value, x_grad, y_grad = fn(*(np.ones((n, 2), xs.dtype) for n in steps))
    x_used, y_used = (np.arange(n)[:, None] < min(steps) for n in steps)
    np.testing.assert_array_equal(value, [[1, 2, 3, 4]] * min(steps))
    np.testing.assert_array_equal(x_grad, x_used * [4, 3])
    np.testing.assert_array_equal(y_grad, y_used * [2, 1])


def test_concrete_scalar_keeps_its_dtype():
    """A length that is used as a number is not made a Python scalar."""
    x = pt.vector()
    length = pt.scalar_from_tensor(x.shape[0].astype("float32"))
    assert pytensor.function([x], length, mode="JAX")([1, 2]).dtype == "float32"


def test_computed_length_is_checked_by_specify_shape():
    """The comparison needs the length while tracing."""
    x, y = pt.vectors("xy")
    out = pt.specify_shape(x, pt.minimum(x.shape[0], y.shape[0]))
    fn = pytensor.function([x, y], out, mode="JAX")
    np.testing.assert_array_equal(fn([1, 2], [0, 0, 0]), [1, 2])
    with pytest.raises(ValueError, match="Invalid shape"):
        fn([1, 2], [0])


def test_sizes_from_shapes_are_checked():
    """Computed sizes get the errors that constant ones do."""
    x, y = pt.vectors("xy")
    fn = pytensor.function(
        [x, y], pt.split(x, [y.shape[0] - 2, 2], n_splits=2), mode="JAX"
    )
    with pytest.raises(ValueError, match="Split sizes do not sum up"):
        fn(np.ones(5, x.dtype), np.ones(4, x.dtype))
    with pytest.raises(ValueError, match="Split sizes cannot be negative"):
        fn(np.ones(1, x.dtype), np.ones(1, x.dtype))


def test_gradient_with_an_unused_part():
    """The unused part's zeros get their shape from a `set_subtensor` of lengths."""
    x = pt.tensor4()
    out = pt.split(x, [2, 2], n_splits=2, axis=1)[1]
    data = np.arange(24, dtype=x.dtype).reshape(1, 4, 2, 3)
    compare_jax_and_py([x], pt.grad((out**2).sum(), x), [data])


def test_sizes_are_a_shape():
    """A whole shape reaches the dispatch as a tuple."""
    x, y = pt.vector(), pt.matrix()
    data = [np.arange(5, dtype=x.dtype), np.ones((2, 3), y.dtype)]
    compare_jax_and_py([x, y], pt.split(x, y.shape, n_splits=2), data)
