"""Data and assertions for the tests of the Ops that work on the last two axes."""

import numpy as np

import pytensor.tensor as pt


DTYPES = ["float32", "float64", "bool"]
DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def transposed(x):
    return x.swapaxes(-1, -2).copy().swapaxes(-1, -2)


def strided(x):
    return x.repeat(2, axis=-1)[..., ::2]


def reversed_rows(x):
    return x[..., ::-1, :].copy()[..., ::-1, :]


# Each keeps the values and changes how they lie in memory
LAYOUTS = [read_only, np.asfortranarray, transposed, strided, reversed_rows]


def sample(shape, dtype, kind="normal"):
    """Seeded data: "normal", "positive", "ties", or "special" for the dtype's extremes."""
    rng = np.random.default_rng([*shape, len(kind)])
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.3
    if kind == "normal":
        return rng.normal(size=shape).astype(dtype)
    if kind == "positive":
        return rng.uniform(1, 2, shape).astype(dtype)
    if kind == "ties":
        return rng.integers(-2, 2, shape).astype(dtype)
    if dtype.kind == "f":
        values = [np.nan, np.inf, *[-np.inf] * 3, *[-1.5, -0.0, 0.0, 2.25] * 5]
    else:
        info = np.iinfo(dtype)
        values = [info.min, info.min, info.min + 1, 0, 1, info.max - 1, info.max]
    return rng.choice(np.array(values, dtype), shape)


def variable_like(data):
    """A variable with no static shape."""
    return pt.tensor(dtype=data.dtype.name, shape=(None,) * data.ndim)


def assert_close(result, expected, exact=False, atol=0):
    """Require the same shape and dtype, and values within a few roundings."""
    result = np.asarray(result)
    if exact:
        np.testing.assert_array_equal(result, expected, strict=True)
    else:
        rtol = {2: 1e-3, 4: 2e-6, 8: 1e-13}[expected.itemsize]
        np.testing.assert_allclose(result, expected, rtol=rtol, atol=atol, strict=True)
