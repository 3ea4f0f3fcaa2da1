"""Set the tuned convolutions against the plain ones on random layers, and print the worst.

A tuned kernel may take 1.5 times the plain one's time. Its scratch memory may be four times
the layer's input, kernel and output, or the plain one's if that is more.
"""

import argparse
import tracemalloc
from collections.abc import Callable
from functools import cache
from math import prod
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

import pytensor
from bench.measure import interleaved
from bench.random_layers import Layer, random_layer
from bench.report import markdown
from pytensor.gradient import pullback


class Program(NamedTuple):
    call: Callable
    scratch: int


class Ratios(NamedTuple):
    """Time over the plain kernels', and scratch memory over what is allowed."""

    time: float
    memory: float


def allowed_scratch(layer: Layer, plain: int) -> int:
    return max(4 * sum(4 * prod(v.type.shape) for v in layer.graph()), plain)


def data(layer: Layer) -> list[np.ndarray]:
    """An input, a kernel and a cotangent."""
    rng = np.random.default_rng(0)
    return [rng.standard_normal(v.type.shape, "float32") for v in layer.graph()]


def jax_programs(layer: Layer) -> dict[str, Program]:
    """The value alone, and with both gradients by PyTensor and by JAX."""
    import jax

    x, kernel, out = layer.graph()
    g = out.type()
    gradients: Any = pullback(out, [x, kernel], g)
    value: Any = pytensor.function([x, kernel], out, mode="JAX").vm
    ours: Any = pytensor.function([x, kernel, g], [out, *gradients], mode="JAX").vm

    def by_jax(x: Any, kernel: Any, g: Any) -> tuple:
        [out], vjp = jax.vjp(value.jit_fn, x, kernel)
        return out, *vjp((g,))

    def program(function: Callable, arrays: list) -> Program:
        compiled: Any = jax.jit(function).lower(*arrays).compile()
        scratch = compiled.memory_analysis().temp_size_in_bytes
        return Program(lambda: jax.block_until_ready(compiled(*arrays)), scratch)

    arrays = jax.device_put(data(layer))
    return {
        "value": program(value.jit_fn, arrays[:2]),
        "gradient": program(ours.jit_fn, arrays),
        "jax.grad": program(by_jax, arrays),
    }


@cache
def _callable_from_python(kernel: Callable) -> Callable:
    from pytensor.link.numba.dispatch.basic import numba_njit

    return numba_njit(lambda *a: kernel(*a), error_model="numpy", final_function=True)


def numba_programs(layer: Layer) -> dict[str, Program]:
    """The kernels alone. The code around them is the same, and takes long to compile."""
    from pytensor.link.numba.dispatch.conv import static_layer
    from pytensor.link.numba.dispatch.spatial import conv_im2col, tuned_kernel
    from pytensor.tensor.spatial.conv_geometry import OUTPUT

    x, kernel, out = layer.graph()
    gradients: Any = pullback(out, [x, kernel], out)
    # The kernels take the image, the weights and the output of the layer that is not transposed
    arrays: list[np.ndarray] = [array.ravel() for array in data(layer)][
        :: -1 if layer.transposed else 1
    ]

    def step(node: Any) -> Callable:
        result: int = node.op.result
        geometry = static_layer(node.op, node)
        run = _callable_from_python(tuned_kernel(node.op, node) or conv_im2col.convolve)
        operands = [a.copy() if role == result else a for role, a in enumerate(arrays)]

        def call() -> np.ndarray:
            if result != OUTPUT:
                operands[result].fill(0)
            run(geometry, result, layer.shape[0], *operands)
            return operands[result]

        return call

    def program(steps: list[Callable]) -> Program:
        def call() -> list:
            return [each() for each in steps]

        def peak() -> int:
            tracemalloc.start()
            call()
            _, most = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            return most

        call()  # Compiles
        return Program(call, min(peak(), peak()))

    steps = [step(v.owner) for v in (out, *gradients)]
    return {"value": program(steps[:1]), "gradient": program(steps)}


PROGRAMS = {"jax": jax_programs, "numba": numba_programs}


def measure(layer: Layer, backend: str, rounds: int) -> dict[str, Ratios]:
    """For each way of running a layer, once the tuned and the plain are seen to agree."""
    tuned = PROGRAMS[backend](layer)
    with pytensor.config.change_flags(spatial__tuned=False):
        plain = PROGRAMS[backend](layer)

    def compare(ours: Program, theirs: Program) -> Ratios:
        for result, expected in zip(ours.call(), theirs.call(), strict=True):
            tolerance = 1e-3 * np.abs(expected).max()
            np.testing.assert_allclose(
                result, expected, atol=tolerance, err_msg=str(layer)
            )
        calls = {"tuned": ours.call, "plain": theirs.call}

        def one_round() -> float:
            times = interleaved(calls, 1)
            return times["tuned"] / times["plain"]

        # A ratio within each round, since a shared machine changes its pace between them
        with threadpool_limits(1 if backend == "numba" else None, "blas"):
            ratios = [one_round()]
            if ratios[0] > 0.5:  # Or it is not among the worst
                ratios += [one_round() for _ in range(rounds - 1)]
        return Ratios(
            median(ratios), ours.scratch / allowed_scratch(layer, theirs.scratch)
        )

    return {way: compare(tuned[way], plain[way]) for way in tuned}


def summary(rows: dict[str, dict[str, Ratios]], shown: int) -> str:
    """The layers that are worst in time or in memory, and the whole sample's figures."""
    table = {
        name: {f"Time, {way}": r.time for way, r in row.items()}
        | {"Memory": max(r.memory for r in row.values())}
        for name, row in rows.items()
    }
    slowest = sorted(rows, key=lambda name: -max(r.time for r in rows[name].values()))
    largest = sorted(rows, key=lambda name: -table[name]["Memory"])
    columns = {
        title: [row[title] for row in table.values()] for title in table[slowest[0]]
    }
    worst = {name: table[name] for name in (*slowest[:shown], *largest[:shown])}
    worst["**Highest**"] = {title: max(values) for title, values in columns.items()}
    worst["**Geometric mean**"] = {
        title: geometric_mean(max(value, 0.01) for value in values)
        for title, values in columns.items()
    }
    return markdown(worst)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.sweep", description=__doc__)
    parser.add_argument("--backend", choices=PROGRAMS, required=True)
    parser.add_argument("--layers", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="that of the first layer")
    parser.add_argument("--show", type=int, default=5, help="how many of the worst")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    if min(args.layers, args.rounds) < 1:
        parser.error(
            f"--layers and --rounds must be at least 1, got {args.layers} and {args.rounds}"
        )
    pytensor.config.floatX = "float32"
    rows = {}
    for seed in tqdm(
        range(args.seed, args.seed + args.layers),
        unit="layer",
        leave=False,
        disable=None,
    ):
        layer = random_layer(seed)
        rows[f"{seed}: {layer}"] = measure(layer, args.backend, args.rounds)
    print(
        "Time is the tuned kernels' over the plain ones', and memory is over what is allowed.\n"
    )
    print(summary(rows, args.show))


if __name__ == "__main__":
    main()
