"""Time the network beside Ultralytics on PyTorch, and our Ops within a training step."""

import argparse
from collections.abc import Callable
from statistics import median
from time import perf_counter

import jax
import numpy as np
import torch

import pytensor
from examples.yolo11n import shapes
from examples.yolo11n.convert import from_ultralytics, ultralytics_model
from examples.yolo11n.detect import compile_detector
from examples.yolo11n.model import CHANNELS_FIRST, Network
from examples.yolo11n.parity import calibrate, photograph
from examples.yolo11n.precision import single_precision
from examples.yolo11n.trainer import Trainer
from pytensor.tensor.conv import BaseConv
from pytensor.tensor.spatial import SpatialOp


def first_call(build: Callable[[], Callable]) -> tuple[Callable, float]:
    start = perf_counter()
    call = build()
    jax.block_until_ready(call())
    return call, perf_counter() - start


def medians(*calls: Callable) -> list[float]:
    """In milliseconds. The calls take turns, and each turn starts with an untimed one."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(20):
        for call, record in zip(calls, times, strict=True):
            jax.block_until_ready(call())
            start = perf_counter()
            jax.block_until_ready(call())
            record.append(1e3 * (perf_counter() - start))
    return [median(record) for record in times]


def forward() -> None:
    model = ultralytics_model(None)
    calibrate(model, (640, 640))
    weights, image = from_ultralytics(model), photograph((640, 640))
    model.fuse(verbose=False)

    def build() -> Callable:
        detector = compile_detector(weights)
        return lambda: detector(image)

    call, seconds = first_call(build)
    with torch.inference_mode():
        ours, theirs = medians(call, lambda: model(torch.from_numpy(image))[0].numpy())
    print(f"Forward, 640x640: compiles in {seconds:.0f} s and takes {ours:.0f} ms")
    print(f"Ultralytics takes {theirs:.0f} ms, so the ratio is {theirs / ours:.2f}x")


def training(batch: int = 8, size: int = 128) -> None:
    rng = np.random.default_rng(0)
    data, start = shapes.batch(rng, batch, size), perf_counter()
    trainer = Trainer(batch, size, rng)
    trainer.step(data, 1e-3)
    seconds = perf_counter() - start

    # XLA leaves no boundary to time, so run the step's own nodes again by themselves
    nodes = [
        n
        for n in trainer.compiled.maker.fgraph.apply_nodes
        if isinstance(n.op, SpatialOp) and not isinstance(n.op, BaseConv)
    ]
    arguments = [[v.type() if v.ndim else v for v in node.inputs] for node in nodes]
    inputs = [v for group in arguments for v in group if v.ndim]
    outputs = [node.op(*group) for node, group in zip(nodes, arguments, strict=True)]
    alone = pytensor.function(inputs, outputs, mode="JAX", trust_input=True)
    values = jax.device_put([rng.random(v.type.shape, "float32") for v in inputs])
    step, ops = medians(lambda: trainer.step(data, 1e-3), lambda: alone(*values))
    print(
        f"Training step, {batch} images of {size}x{size}: compiles in {seconds:.0f} s and takes {step:.0f} ms"
    )
    print(
        f"Its {len(nodes)} pool and resize nodes take {ops:.2f} ms, or {ops / step:.1%}"
    )


@single_precision()
def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m examples.yolo11n.speed", description=__doc__
    )
    parser.add_argument(
        "--channels-first", action="store_true", help="time the other layout"
    )
    if parser.parse_args().channels_first:
        Network.axes = CHANNELS_FIRST
    forward()
    training()


if __name__ == "__main__":
    main()
