"""Check and time the contenders of one row."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median
from time import perf_counter

import numpy as np

import pytensor.tensor as pt
from bench.cases import Case
from bench.contenders import Call, Peer, compiled, layer


@dataclass
class Row:
    """Times in seconds."""

    name: str
    ours: float
    compile: float
    copy: float
    peers: dict[str, float]


def interleaved(calls: dict[str, Callable], rounds: int) -> dict[str, float]:
    """The median time of each call. They take turns, so drift affects all alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            call()  # Reclaims the caches from the previous contender
            turn_ends = perf_counter() + 0.03
            while (start := perf_counter()) < turn_ends:
                call()
                times[name].append(perf_counter() - start)
    return {name: median(values) for name, values in times.items()}


def measure(
    case: Case,
    gradient: bool,
    backend: str,
    peers: dict[str, Peer],
    rounds: int,
) -> Row:
    x = case.data()
    out_shape = layer(case.op, pt.tensor(shape=case.shape)).type.shape
    g = np.random.default_rng(1).random(out_shape, "float32") if gradient else None

    start = perf_counter()
    ours = compiled(partial(layer, case.op), backend, x, g)
    results = [np.asarray(result) for result in ours()]
    compile_time = perf_counter() - start

    calls: dict[str, Call] = {}
    for name, peer in peers.items():
        if peer.has_gradient or not gradient:
            calls[name] = peer.build(case.op, x, g, backend)
            for result, theirs in zip(results, calls[name](), strict=True):
                # Peers place samples in float32, up to 1e-4 pixels off on a large frame
                np.testing.assert_allclose(
                    result, theirs, rtol=1e-4, atol=2e-3, err_msg=f"{case.name}, {name}"
                )

    # A copy reads and writes, so half the bytes make the same traffic
    traffic = (x.nbytes + results[0].nbytes) * len(results)
    source, target = np.ones((2, traffic // 2), "uint8")
    copy = partial(np.copyto, target, source)
    times = interleaved({"ours": ours, "copy": copy, **calls}, rounds)
    name = f"{case.name} + grad" if gradient else case.name
    return Row(name, times.pop("ours"), compile_time, times.pop("copy"), times)
