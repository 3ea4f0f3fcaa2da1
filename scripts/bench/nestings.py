"""Seeded random nestings of PyTensor's and JAX's transformations around one layer.

Each step takes a function of an image and a kernel, and gives another, whose arguments may
have a leading axis more.
"""

from collections.abc import Callable
from math import prod
from random import Random
from typing import Any, NamedTuple

import numpy as np

import pytensor
import pytensor.tensor as pt
from bench.random_layers import Blur, Layer, random_blur, random_layer
from pytensor.gradient import pullback
from pytensor.graph.replace import vectorize_graph


DEVICES = 2
#: Which of the image and the kernel a step maps over
OVER = {"images": (True, False), "kernels": (False, True), "both": (True, True)}
OF_GRAPH = "pt.grad", "vectorize_graph"
MAPS = "vectorize_graph", "vmap", "vmap", "scan"
GRADIENTS = "pt.grad", "grad", "grad", "linear_transpose"


class Step(NamedTuple):
    name: str
    over: str = ""
    length: int = 1

    def __str__(self) -> str:
        return f"{self.name} of {self.length} {self.over}" if self.over else self.name

    def leading(self) -> list[tuple[int, ...]]:
        """The axes that it adds to the image and to the kernel."""
        return [(self.length,) * is_mapped for is_mapped in OVER.get(self.over, (0, 0))]


def _of_graph(step: Step, inputs: list, outputs: list) -> tuple[list, list]:
    if step.name == "pt.grad":
        return inputs, pullback(outputs, inputs, outputs)  # type: ignore[return-value]
    batched = [
        pt.tensor(dtype=v.dtype, shape=(*axes, *v.type.shape))
        for v, axes in zip(inputs, step.leading(), strict=True)
    ]
    return batched, [*vectorize_graph(outputs, dict(zip(inputs, batched)))]


def _of_function(step: Step, f: Callable) -> Callable:
    import jax

    def grad(x: Any, kernel: Any) -> Any:
        out, vjp = jax.vjp(f, x, kernel)
        return vjp(out)

    def linear_transpose(x: Any, kernel: Any) -> Any:
        return jax.linear_transpose(lambda x: f(x, kernel), x)(f(x, kernel))

    def scan(x: Any, kernel: Any) -> Any:
        def of(i: Any) -> Any:
            pairs = zip((x, kernel), OVER[step.over], strict=True)
            return f(*(a[i] if is_mapped else a for a, is_mapped in pairs))

        return jax.lax.map(of, np.arange(step.length))

    if step.name == "vmap":
        return jax.vmap(f, [0 if is_mapped else None for is_mapped in OVER[step.over]])
    return {"grad": grad, "linear_transpose": linear_transpose, "scan": scan}[step.name]


class Nesting(NamedTuple):
    """The ``steps`` are from the innermost. If ``sharded``, the image's first axis is split."""

    layer: Layer | Blur
    steps: tuple[Step, ...]
    sharded: bool = False

    def __str__(self) -> str:
        steps = [*self.steps, *["sharded"] * self.sharded]
        return f"{self.layer}; " + ", then ".join(map(str, steps))

    def nbytes(self) -> int:
        """Those of the image, the kernel and the output, each with every mapped axis that it gets.

        A map gives its axis to both gradients, and `vectorize_graph` broadcasts the image.
        """
        arrays = self.layer.graph()
        x, kernel, out = (prod(v.type.shape) for v in arrays)
        has_gradient = False
        for step in self.steps:
            has_gradient |= step.name in GRADIENTS
            of_x, of_kernel = step.leading()
            if of_x or has_gradient or step.name == "vectorize_graph":
                x *= step.length
            if of_kernel or has_gradient:
                kernel *= step.length
            out *= step.length
        return int((x + kernel + out) * arrays[0].type.numpy_dtype.itemsize)

    def shapes(self) -> list[tuple[int, ...]]:
        """Those of the two arguments."""
        x, kernel, _ = (v.type.shape for v in self.layer.graph())
        for step in self.steps:
            of_x, of_kernel = step.leading()
            x, kernel = (*of_x, *x), (*of_kernel, *kernel)
        return [x, kernel]

    def function(self) -> Callable:
        x, kernel, out = self.layer.graph()
        inputs, outputs = [x, kernel], [out]
        for step in self.steps:
            if step.name in OF_GRAPH:
                inputs, outputs = _of_graph(step, inputs, outputs)
        compiled: Any = pytensor.function(inputs, outputs, mode="JAX").vm
        f: Callable = compiled.jit_fn
        for step in self.steps:
            if step.name not in OF_GRAPH:
                f = _of_function(step, f)
        return f

    def arguments(self) -> list:
        import jax

        rng, dtype = np.random.default_rng(0), self.layer.graph()[0].dtype
        x, kernel = (rng.standard_normal(s).astype(dtype) for s in self.shapes())
        if not self.sharded:
            return [*jax.device_put([x, kernel])]
        mesh = jax.sharding.Mesh(jax.devices()[:DEVICES], ("batch",))
        by_batch, whole = (
            jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*names))
            for names in (["batch"], [])
        )
        return [jax.device_put(x, by_batch), jax.device_put(kernel, whole)]


def _draw_steps(rng: Random) -> tuple[Step, ...]:
    """Up to two maps, and mostly a gradient within, between or around them."""
    steps = [
        Step(name, rng.choice(["images", *OVER]), rng.choice([2, 4, 8, 64, 200]))
        for name in rng.sample(MAPS, rng.choice([0, 1, 1, 1, 2]))
    ]
    if not steps or rng.random() < 0.8:
        steps.insert(rng.randint(0, len(steps)), Step(rng.choice(GRADIENTS)))
    return tuple(sorted(steps, key=lambda step: step.name not in OF_GRAPH))


def random_nesting(seed: int) -> Nesting:
    rng = Random(seed)
    while True:
        steps = _draw_steps(rng)
        if (copies := prod(step.length for step in steps)) <= 512:
            break
    draw = random_blur if rng.random() < 0.25 else random_layer
    nesting = Nesting(draw(seed, copies), steps)
    x, _ = nesting.shapes()
    may_split = len(x) > 2 and x[0] % DEVICES == 0
    return nesting._replace(sharded=may_split and rng.random() < 0.35)
