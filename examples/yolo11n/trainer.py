"""One compiled training step: the loss, its gradient and Adam."""

from math import prod

import numpy as np

import pytensor
import pytensor.tensor as pt
from examples.yolo11n.model import BINS, Network, Shape, Tensor, by_side, weight_shapes
from examples.yolo11n.shapes import NAMES
from examples.yolo11n.weights import Weights


def initial(rng: np.random.Generator, name: str, shape: Shape) -> np.ndarray:
    if len(shape) == 4:
        bound = prod(shape[1:]) ** -0.5
        return rng.uniform(-bound, bound, shape)
    if name.endswith("bn.weight"):
        return np.ones(shape)
    # Nearly every anchor is background, so class scores start low
    is_score = name.startswith("model.23.cv3") and ".bn." not in name
    return np.full(shape, -4.5 if is_score else 0.0)


def loss(boxes: Tensor, scores: Tensor, sides: Tensor, classes: Tensor) -> Tensor:
    """Cross-entropy of the classes and of the sides' bins, per assigned anchor."""
    class_loss = (pt.softplus(scores) - classes * scores).sum()
    side_loss = -(sides * pt.special.log_softmax(by_side(boxes), axis=2)).sum() / 4
    return (class_loss + side_loss) / classes.sum()


def flat(parts: list[Tensor]) -> Tensor:
    return pt.concatenate([part.ravel() for part in parts])


def unflatten(vector: Tensor, shapes: dict[str, Shape]) -> dict[str, Tensor]:
    parts, start = {}, 0
    for name, shape in shapes.items():
        parts[name] = vector[start : (start := start + prod(shape))].reshape(shape)
    return parts


class Trainer:
    """Parameters, moments and statistics are one vector each, to keep the graph small."""

    def __init__(self, batch: int, size: int, rng: np.random.Generator):
        self.size = size
        shapes = weight_shapes(len(NAMES))
        self.shapes = {n: s for n, s in shapes.items() if "running" not in n}
        start = np.concatenate(
            [initial(rng, *item).ravel() for item in self.shapes.items()]
        )
        self.parameters, first, second = (
            pytensor.shared(v.astype("float32"), shape=start.shape)
            for v in (start, 0 * start, 0 * start)
        )

        # The layers take their parameters as inputs, cut from the vector by `step`. XLA
        # would fuse a slice into each kernel, and layers could no longer share kernels.
        parts = {
            name: pt.tensor(name, dtype="float32", shape=shape)
            for name, shape in self.shapes.items()
        }
        network = Network(lambda name, _: parts[name], len(NAMES), training=True)
        images = pt.tensor("images", dtype="float32", shape=(batch, 3, size, size))
        boxes, scores = network(images)
        sides = pt.tensor(
            "sides", dtype="float32", shape=(batch, 4, BINS, boxes.type.shape[2])
        )
        classes, rate = scores.type("classes"), pt.fscalar("rate")
        cost = loss(boxes, scores, sides, classes)
        grad = flat(pytensor.grad(cost, list(parts.values())))  # type: ignore[arg-type]

        self.statistic_shapes = {name: shapes[name] for name in network.statistics}
        current = flat(list(network.statistics.values()))
        self.statistics = pytensor.shared(np.zeros(current.type.shape, "float32"))

        def blend(old: Tensor, new: Tensor, keep: float) -> Tensor:
            return old * np.float32(keep) + new * np.float32(1 - keep)

        mean, square = blend(first, grad, 0.9), blend(second, grad**2, 0.99)
        step = rate * mean / (pt.sqrt(square) + np.float32(1e-8))
        updates = {
            first: mean,
            second: square,
            self.parameters: self.parameters - step,
            self.statistics: blend(self.statistics, current, 0.9),
        }
        self.compiled = pytensor.function(
            [images, sides, classes, rate, *parts.values()],
            cost,
            updates=updates,
            # XLA simplifies the graph anyway, so PyTensor's own rewrites only cost time
            mode=pytensor.Mode("jax", optimizer="None"),
        )
        self.steps = 0

    def step(self, data: list[np.ndarray], rate: float) -> float:
        """Update the parameters, and return the loss before the update."""
        self.steps += 1
        unbias = (1 - 0.99**self.steps) ** 0.5 / (1 - 0.9**self.steps)
        vector = np.asarray(self.parameters.get_value(borrow=True))
        parts = unflatten(vector, self.shapes).values()
        return float(self.compiled(*data, np.float32(rate * unbias), *parts))

    def weights(self) -> Weights:
        statistics = np.asarray(self.statistics.get_value()) / (
            1 - 0.9 ** max(self.steps, 1)
        )
        arrays = unflatten(np.asarray(self.parameters.get_value()), self.shapes)
        return Weights(
            arrays | unflatten(statistics, self.statistic_shapes), NAMES, self.size
        )
