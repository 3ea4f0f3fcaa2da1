"""Time whole training steps under JAX, beside PyTorch's.

A step is the mean of the squared output with every weight's gradient, in float32. The
networks have no bias and no normalisation, so that it is the layers that are timed.
"""

import argparse
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

import pytensor
import pytensor.tensor as pt
from bench.contenders import Call, on_gpu, threads
from bench.measure import interleaved
from bench.report import markdown


Tensor = Any
SHAPE = 8, 3, 128, 128


class Layers(NamedTuple):
    """One library's layers. ``conv`` and ``up`` make their own kernels."""

    #: ``conv(x, outputs, taps, stride=1, groups=1)``, padded by half the kernel
    conv: Callable
    #: ``up(x, outputs)``: a 2x2 transposed convolution of stride 2
    up: Callable
    pool: Callable
    relu: Callable
    join: Callable
    channels: Callable[[Tensor], int]


def mobile(nn: Layers, x: Tensor, taps: int = 3) -> Tensor:
    """The inverted residuals of MobileNetV2."""
    x = nn.relu(nn.conv(x, 16, 3, stride=2))
    for outputs, stride in (
        (24, 2),
        (24, 1),
        (32, 2),
        (32, 1),
        (64, 2),
        (64, 1),
        (96, 1),
    ):
        wide = 6 * nn.channels(x)
        y = nn.relu(nn.conv(x, wide, 1))
        y = nn.relu(nn.conv(y, wide, taps, stride, groups=wide))
        y = nn.conv(y, outputs, 1)
        x = x + y if outputs == nn.channels(x) else y
    return x


def grouped(nn: Layers, x: Tensor) -> Tensor:
    """The bottlenecks of ResNeXt, with 8 to 32 channels in each of 8 groups."""
    x = nn.pool(nn.relu(nn.conv(x, 64, 3, stride=2)))
    for outputs, stride in (64, 1), (128, 2), (128, 1), (256, 2), (256, 1):
        y = nn.relu(nn.conv(x, outputs, 1))
        y = nn.relu(nn.conv(y, outputs, 3, stride, groups=8))
        y = nn.conv(y, outputs, 1)
        x = x + y if outputs == nn.channels(x) else y
    return x


def u_net(nn: Layers, x: Tensor) -> Tensor:
    fine = nn.relu(nn.conv(nn.relu(nn.conv(x, 16, 3)), 16, 3))
    middle = nn.relu(nn.conv(nn.pool(fine), 32, 3))
    coarse = nn.relu(nn.conv(nn.pool(middle), 64, 3))
    y = nn.relu(nn.conv(nn.join(nn.relu(nn.up(coarse, 32)), middle), 32, 3))
    return nn.conv(nn.join(nn.relu(nn.up(y, 16)), fine), 4, 3)


def resnext(nn: Layers, x: Tensor) -> Tensor:
    return nn.conv(x, nn.channels(x), 3, groups=32)


NETWORKS: dict[str, Callable] = {
    "mobile": mobile,
    "u-net": u_net,
    "mobile-7x7": partial(mobile, taps=7),
    "grouped": grouped,
    "resnext-56": resnext,
    "resnext-28": resnext,
    "resnext-14": resnext,
}
#: The inputs of those that stand within a network, and so take their input's gradient too
INNER = {
    "resnext-56": (8, 128, 56, 56),
    "resnext-28": (8, 256, 28, 28),
    "resnext-14": (8, 512, 14, 14),
}


def initial(index: int, shape: tuple) -> np.ndarray:
    """The same kernel for each library, at a scale that keeps the activations near 1."""
    values = np.random.default_rng(index).standard_normal(shape, "float32")
    return values / np.float32(np.prod(shape[1:]) ** 0.5)


def images(name: str) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(INNER.get(name, SHAPE), "float32")


def ours(name: str, channels_last: bool) -> Call:
    import jax

    axes, channel_axis = ((-3, -2), -1) if channels_last else ((-2, -1), 1)
    weights: list = []

    def channels(x: Tensor) -> int:
        return int(x.type.shape[channel_axis])

    def kernel(*shape: int) -> Tensor:
        weights.append(pt.tensor(dtype="float32", shape=shape))
        return weights[-1]

    def conv(
        x: Tensor, outputs: int, taps: int, stride: int = 1, groups: int = 1
    ) -> Tensor:
        w = kernel(outputs, channels(x) // groups, taps, taps)
        return pt.conv_2d(x, w, stride, taps // 2, groups=groups, axes=axes)

    def up(x: Tensor, outputs: int) -> Tensor:
        return pt.conv_transpose_2d(x, kernel(channels(x), outputs, 2, 2), 2, axes=axes)

    layers = Layers(
        conv=conv,
        up=up,
        pool=partial(pt.pool_2d, ws=2, axes=axes),
        relu=lambda x: pt.switch(x > 0, x, np.float32(0)),
        join=lambda *maps: pt.concatenate(maps, channel_axis),
        channels=channels,
    )
    data = np.moveaxis(images(name), 1, channel_axis).copy()
    x = pt.tensor(dtype="float32", shape=data.shape)
    loss = (NETWORKS[name](layers, x) ** 2).mean()
    outputs = [loss, *pytensor.grad(loss, weights)]  # type: ignore[misc]
    if name in INNER:
        outputs.append(pytensor.grad(loss, x))
    fn = pytensor.function([x, *weights], outputs, mode="JAX", trust_input=True)
    arrays = [data, *(initial(i, w.type.shape) for i, w in enumerate(weights))]
    on_device = jax.device_put(arrays)
    return lambda: jax.block_until_ready(fn(*on_device))


def pytorch(name: str, channels_last: bool) -> Call:
    import torch
    from torch.nn import functional

    torch.set_num_threads(threads("jax"))
    device = "cuda" if on_gpu("jax") else "cpu"
    layout = torch.channels_last if channels_last else torch.contiguous_format
    weights: list = []
    used = 0

    def as_tensor(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(device, memory_format=layout)

    def kernel(*shape: int) -> Tensor:
        """The next one. They are made in the first step."""
        nonlocal used
        if used == len(weights):
            weights.append(as_tensor(initial(used, shape)).requires_grad_())
        used += 1
        return weights[used - 1]

    def conv(
        x: Tensor, outputs: int, taps: int, stride: int = 1, groups: int = 1
    ) -> Tensor:
        w = kernel(outputs, x.shape[1] // groups, taps, taps)
        return functional.conv2d(x, w, None, stride, taps // 2, groups=groups)

    def up(x: Tensor, outputs: int) -> Tensor:
        return functional.conv_transpose2d(
            x, kernel(x.shape[1], outputs, 2, 2), None, 2
        )

    layers = Layers(
        conv=conv,
        up=up,
        pool=partial(functional.max_pool2d, kernel_size=2),
        relu=functional.relu,
        join=lambda *maps: torch.cat(maps, 1),
        channels=lambda x: x.shape[1],
    )
    x = as_tensor(images(name)).requires_grad_(name in INNER)

    def step() -> list:
        nonlocal used
        used = 0
        loss = (NETWORKS[name](layers, x) ** 2).mean()
        gradients = torch.autograd.grad(
            loss, [*weights, x] if name in INNER else weights
        )
        return [t.cpu() for t in (loss.detach(), *gradients)]

    return step


def measure(name: str, rounds: int) -> dict[str, float]:
    """One row, once the four contenders are seen to agree."""
    start = perf_counter()
    calls = {"NCHW": ours(name, False)}
    expected = calls["NCHW"]()
    compile_time = perf_counter() - start
    calls["last"] = ours(name, True)
    calls |= {"theirs": pytorch(name, False), "theirs, last": pytorch(name, True)}
    for contender, call in calls.items():
        results = [*call()]
        if name in INNER and contender == "last":
            results[-1] = np.moveaxis(results[-1], -1, 1)
        for result, value in zip(results, expected, strict=True):
            # Rounding moves a few activations across the kink of a ReLU
            tolerance = 1e-2 * np.abs(value).max()
            np.testing.assert_allclose(result, value, atol=tolerance, err_msg=contender)

    times = interleaved(calls, rounds, enough=np.inf)
    theirs = min(times["theirs"], times["theirs, last"])
    return {
        "PyTorch, ms": 1e3 * theirs,
        "NCHW, ms": 1e3 * times["NCHW"],
        "Ratio": theirs / times["NCHW"],
        "Channels last, ms": 1e3 * times["last"],
        "Its ratio": theirs / times["last"],
        "Compile, s": compile_time,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bench.training", description=__doc__
    )
    parser.add_argument("--case", action="append", choices=NETWORKS, help="only these")
    parser.add_argument("--rounds", type=int, default=20)
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error(f"--rounds must be at least 1, got {args.rounds}")
    pytensor.config.floatX = "float32"
    rows = {name: measure(name, args.rounds) for name in args.case or NETWORKS}
    print(
        f"A ratio is PyTorch's time in its faster layout over ours.\n\n{markdown(rows)}"
    )


if __name__ == "__main__":
    main()
