"""Data and assertions for the tests of the Ops that work on two spatial axes."""

import numpy as np

import pytensor.tensor as pt
from pytensor.compile.mode import Mode


PLAIN = Mode(linker="py", optimizer=None)

CHANNELS_LAST = (-3, -2)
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
    """Seeded data of one kind.

    The kinds are "normal", "positive", "ties", "special" for NaN and the dtype's
    extremes, "flat" for patches of one value, and "vast" for patches of the greatest
    and least finite floats.
    """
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
    if kind in ("flat", "vast"):
        values = rng.uniform(-1, 2, shape)
        if kind == "vast":
            values = np.sign(values) * np.finfo(dtype).max
        rows, cols = (np.arange(n) // 7 for n in shape[-2:])
        return np.ascontiguousarray(values[..., rows[:, None], cols], dtype)
    if dtype.kind == "f":
        values = [np.nan, np.inf, *[-np.inf] * 3, *[-1.5, -0.0, 0.0, 2.25] * 5]
    else:
        info = np.iinfo(dtype)
        values = [info.min, info.min, info.min + 1, 0, 1, info.max - 1, info.max]
    return rng.choice(np.array(values, dtype), shape)


def to_axes(x, axes):
    """Move the last two axes to ``axes``."""
    return np.ascontiguousarray(np.moveaxis(x, (-2, -1), axes))


def from_axes(x, axes):
    """Move ``axes`` to the end."""
    return np.moveaxis(np.asarray(x), axes, (-2, -1))


def images(sizes, kinds, axes=(-2, -1), dtype="float32"):
    """An array of each kind for each height and width, and last an empty one."""
    first, *others = sizes
    if axes == (-2, -1):
        shapes = [(2, *first), *((1, *size) for size in others), (0, *first)]
    else:
        # Kernels may treat a few channels otherwise than enough to fill a vector
        shapes = [(2, 3, *first), *((1, 35, *size) for size in others or sizes)]
        shapes.append((2, 0, *first))
    return [to_axes(sample(s, dtype, kind), axes) for s in shapes for kind in kinds]


def cotangent_for(data, shape, dtype):
    """Positive values, so that sums do not cancel. One is infinite if ``data`` has any."""
    cotangent = sample(shape, dtype, "positive")
    if not np.isfinite(data).all():
        cotangent.flat[cotangent.size // 2] = np.inf
    return cotangent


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
