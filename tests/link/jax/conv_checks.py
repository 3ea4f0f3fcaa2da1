"""Checks of a layer under nested maps, with every derivative, against brute force."""

from functools import partial
from random import Random
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import pytensor
import pytensor.tensor as pt
from pytensor.gradient import pullback
from tests.tensor.spatial.conv import (
    FIRST,
    LAST,
    assert_confined,
    brute_force,
    from_layout,
    geometry,
    normal,
    to_layout,
    with_nans,
)


# Which of the image, the kernel and the cotangent have a mapped axis, by their lengths
ALL, IMAGES, KERNELS, INPUTS = (2, 2, 2), (2, 1, 2), (1, 2, 2), (2, 2, 1)


def sum_to(array, shape):
    return array.sum(tuple(i for i, n in enumerate(shape) if n == 1), keepdims=True)


class MappedLayer(NamedTuple):
    """The shapes have channels first, and the ``maps`` are from the outermost."""

    shape: tuple
    kernel_shape: tuple
    maps: tuple = ()
    arguments: dict = {}
    dtype: str = "float64"
    axes: tuple = FIRST

    @property
    def groups(self):
        return self.shape[1] // self.kernel_shape[1]

    def arrays(self):
        """An image, a kernel and a cotangent. One that lacks a mapped axis has a length of 1."""
        size, _ = geometry(self.shape[-2:], self.kernel_shape[2:], **self.arguments)
        cores = (
            self.shape,
            self.kernel_shape,
            (self.shape[0], self.kernel_shape[0], *size),
        )
        shapes = ((*(m[i] for m in self.maps), *core) for i, core in enumerate(cores))
        return normal(*shapes, dtype=self.dtype)

    def expected(self, x, kernel, g):
        """The gradients of ``sum(g * layer(x, kernel))`` for ``g``, ``x`` and ``kernel``."""
        one = partial(brute_force, groups=self.groups, **self.arguments)
        cores = "(n,c,h,w),(o,t,a,b),(n,o,i,j)->(n,o,i,j),(n,c,h,w),(o,t,a,b)"
        with np.errstate(invalid="ignore"):
            members = np.vectorize(one, signature=cores)(x, kernel, g)
        return [sum_to(m, a.shape[:-4]) for m, a in zip(members, (g, x, kernel))]

    def function(self):
        """From the three arrays to the ways of getting `expected`: ours, and JAX's gradients."""
        x, kernel, g = inputs = [pt.tensor4(dtype=self.dtype) for _ in range(3)]
        out = pt.conv_2d(
            x, kernel, groups=self.groups, axes=self.axes, **self.arguments
        )
        outputs = [out, *pullback(out, [x, kernel], g)]
        fn = pytensor.function(inputs, outputs, mode="JAX").vm.jit_fn
        cores = "(n,c,h,w),(o,t,a,b),(n,p,i,j)->(n,p,i,j),(n,c,h,w),(o,t,a,b)"

        def gradient(i, g, x, kernel):
            members = jnp.vectorize(fn, signature=cores)(x, kernel, g)[i]
            return sum_to(members, (g, x, kernel)[i].shape[:-4])

        def every_way(x, kernel, g):
            ways = []
            for i, cotangent in enumerate([g, x, kernel]):
                value, vjp = jax.vjp(partial(gradient, i), g, x, kernel)
                ways.append(
                    [value if j == i else v for j, v in enumerate(vjp(cotangent))]
                )
            return ways

        return every_way

    def check(self):
        """Each way is right, and lets no NaN into another group or another member."""
        fn = jax.jit(self.function())
        for (x, kernel, g), free in with_nans(*self.arrays(), self.groups):
            expected = self.expected(x, kernel, g)
            for way in fn(to_layout(x, self.axes), kernel, to_layout(g, self.axes)):
                results = *(from_layout(r, self.axes) for r in way[:2]), way[2]
                for each in zip(results, expected, free, strict=True):
                    assert_confined(*each, self.dtype)


def random_mapped_layer(seed, channels, outputs):
    """With one of these numbers of channels in a group, and of outputs."""
    rng = Random(seed)

    def draw(*choices):
        return rng.choice(choices), rng.choice(choices)

    size, taps = draw(1, 3, 6, 9, 12), draw(1, 2, 3, 6, 11)
    arguments = dict(
        stride=draw(1, 1, 2, 3, 5),
        padding=(draw(0, 0, 1, 5), draw(0, 0, 1, 5)),
        dilation=draw(1, 1, 1, 2),
    )
    if not all(next(geometry(size, taps, **arguments))):
        arguments["padding"] = "same"
    groups, taken, made = map(rng.choice, [(1, 1, 2, 3, 17), channels, outputs])
    return MappedLayer(
        (rng.choice([1, 2]), groups * taken, *size),
        (groups * made, taken, *taps),
        tuple(rng.choices([ALL, IMAGES, KERNELS, INPUTS], k=rng.choice([0, 1, 2, 2]))),
        arguments,
        rng.choice(["float64", "float64", "float32"]),
        rng.choice([FIRST, LAST]),
    )
