"""Set the tuned convolutions against the plain ones on random layers, and print the worst.

The exit status is 1 if any breaks the rule in doc/fork/performance.md.
"""

import argparse
import os
import sys
import tracemalloc
from collections.abc import Callable
from functools import cache
from math import inf
from statistics import geometric_mean, median
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

import pytensor
from bench.measure import interleaved
from bench.nestings import DEVICES, Nesting, random_nesting
from bench.random_layers import Blur, Layer, random_layer
from bench.report import markdown
from pytensor.gradient import pullback


class Program(NamedTuple):
    call: Callable
    scratch: int
    compile: float = 0


class Ratios(NamedTuple):
    """Time over the plain kernels', and scratch memory and compiling over what is allowed."""

    time: float
    memory: float
    compile: float

    def keep_the_rule(self) -> bool:
        return self.time <= 1.5 and self.memory <= 1 and self.compile <= 1


def _may_take_fft(case: Layer | Nesting) -> bool:
    layer = case.layer if isinstance(case, Nesting) else case
    return isinstance(layer, Blur) and layer.may_take_fft()


def allowed_scratch(case: Layer | Nesting, plain: int) -> int:
    nesting = case if isinstance(case, Nesting) else Nesting(case, ())
    return max((12 if _may_take_fft(case) else 4) * nesting.nbytes(), plain)


def allowed_seconds(case: Layer | Nesting, plain: float) -> float:
    """For compiling. An FFT also compiles the sum that it falls back on."""
    return 3 * plain + (6 if _may_take_fft(case) else 3)


def data(layer: Layer) -> list[np.ndarray]:
    """An input, a kernel and a cotangent."""
    rng = np.random.default_rng(0)
    return [rng.standard_normal(v.type.shape, "float32") for v in layer.graph()]


def _jax_program(function: Callable, arrays: list) -> Program:
    import jax

    jax.clear_caches()
    start = perf_counter()
    compiled: Any = jax.jit(function).lower(*arrays).compile()
    seconds = perf_counter() - start
    scratch = compiled.memory_analysis().temp_size_in_bytes
    return Program(
        lambda: jax.tree.leaves(jax.block_until_ready(compiled(*arrays))),
        scratch,
        seconds,
    )


def nested_programs(nesting: Nesting) -> dict[str, Program]:
    return {"nested": _jax_program(nesting.function(), nesting.arguments())}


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

    arrays = jax.device_put(data(layer))
    return {
        "value": _jax_program(value.jit_fn, arrays[:2]),
        "gradient": _jax_program(ours.jit_fn, arrays),
        "jax.grad": _jax_program(by_jax, arrays),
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


PROGRAMS: dict[str, Callable] = {
    "jax": jax_programs,
    "jax-nested": nested_programs,
    "numba": numba_programs,
}


def measure(layer: Layer | Nesting, backend: str, rounds: int) -> dict[str, Ratios]:
    """For each way of running a layer, once the tuned and the plain are seen to agree."""
    try:
        with pytensor.config.change_flags(spatial__tuned=False):
            plain = PROGRAMS[backend](layer)
    except NotImplementedError:  # JAX cannot nest these, so the rule asks nothing
        return {}
    try:
        tuned = PROGRAMS[backend](layer)
    except (
        Exception
    ) as error:  # Which breaks the rule, and must not hide the other layers
        tqdm.write(f"{layer}: {error!r}", sys.stderr)
        return dict.fromkeys(plain, Ratios(inf, inf, inf))

    def compare(ours: Program, theirs: Program) -> Ratios:
        start = perf_counter()
        values = theirs.call()
        seconds = perf_counter() - start
        for result, expected in zip(ours.call(), values, strict=True):
            tolerance = 1e-3 * np.abs(expected).max()
            np.testing.assert_allclose(
                result, expected, atol=tolerance, err_msg=str(layer)
            )
        calls = {"tuned": ours.call, "plain": theirs.call}

        def one_round() -> float:
            if seconds > 1:  # Too slow to repeat
                return interleaved({"tuned": ours.call}, 1)["tuned"] / seconds
            times = interleaved(calls, 1)
            return times["tuned"] / times["plain"]

        # A ratio within each round, since a shared machine changes its pace between them
        with threadpool_limits(1 if backend == "numba" else None, "blas"):
            ratios = [one_round()]
            if ratios[0] > 0.5:  # Or it is not among the worst
                ratios += [one_round() for _ in range(rounds - 1)]
        return Ratios(
            median(ratios),
            ours.scratch / allowed_scratch(layer, theirs.scratch),
            ours.compile / allowed_seconds(layer, theirs.compile),
        )

    return {way: compare(tuned[way], plain[way]) for way in tuned}


def summary(rows: dict[str, dict[str, Ratios]], shown: int) -> str:
    """The layers that are worst in each column, and the whole sample's figures."""
    table = {
        name: {f"Time, {way}": r.time for way, r in row.items()}
        | {"Memory": max(r.memory for r in row.values())}
        | {"Compiling": max(r.compile for r in row.values())}
        for name, row in rows.items()
    }
    titles = next(iter(table.values()))
    columns = {title: [row[title] for row in table.values()] for title in titles}
    worst = {
        name: table[name]
        for title in titles
        for name in sorted(table, key=lambda name: -table[name][title])[:shown]
    }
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
    parser.add_argument("--show", type=int, default=3, help="how many of the worst")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    if min(args.layers, args.rounds) < 1:
        parser.error(
            f"--layers and --rounds must be at least 1, got {args.layers} and {args.rounds}"
        )
    is_nested = args.backend == "jax-nested"
    if is_nested:  # floatX stays float64, without which JAX takes no FFT
        os.environ["JAX_NUM_CPU_DEVICES"] = str(DEVICES)
    else:
        pytensor.config.floatX = "float32"
    rows, seeds = {}, range(args.seed, args.seed + args.layers)
    for seed in tqdm(seeds, unit="layer", leave=False, disable=None):
        layer = random_nesting(seed) if is_nested else random_layer(seed)
        if row := measure(layer, args.backend, args.rounds):
            rows[f"{seed}: {layer}"] = row
    if not rows:
        sys.exit("The plain kernels could run none of these")
    print(
        "Time is the tuned kernels' over the plain ones'. "
        "Memory and compiling are over what is allowed.\n"
    )
    print(summary(rows, args.show))
    if broken := [
        name
        for name, row in rows.items()
        if not all(r.keep_the_rule() for r in row.values())
    ]:
        sys.exit("\n".join(["These break the rule:", *broken]))


if __name__ == "__main__":
    main()
