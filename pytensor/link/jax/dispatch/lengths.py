from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pytensor.graph.basic import Apply, Variable
from pytensor.link.jax.dispatch.basic import jax_funcify
from pytensor.tensor.basic import MakeVector, ScalarFromTensor
from pytensor.tensor.rewriting.jax_lengths import JAXStatic, JAXTraced


def is_known(value: Any) -> bool:
    """Whether ``value`` holds only numbers: no tracer, and no length of `jax.export`."""
    return not any(
        isinstance(leaf, jax.core.Tracer) or jax.export.is_symbolic_dim(leaf)
        for leaf in jax.tree.leaves(value)
    )


def as_static_input(value: Any, inp: Variable) -> Any:
    """Prepare the value of a graph's static input. `JAXTraced` converts only NumPy's."""
    return np.asarray(value, inp.type.dtype) if is_known(value) else value


@jax_funcify.register(JAXStatic)
def jax_funcify_JAXStatic(op: JAXStatic, node: Apply, **kwargs: Any) -> Callable:
    def static(*inputs: Any) -> Any:
        if is_known(inputs):
            storage: list = [[None] for _ in node.outputs]
            op.perform(node, inputs, storage)
            outputs = [out if np.ndim(out) else out.item() for [out] in storage]
            return outputs if len(outputs) > 1 else outputs[0]

        # NumPy cannot compute with a symbolic length. Python's operators can, and the
        # usual dispatch uses them, except in the two Ops that only repack a scalar.
        if isinstance(op.op, MakeVector):
            return inputs
        if isinstance(op.op, ScalarFromTensor):
            return inputs[0]
        return jax_funcify(op.op, node=node, **kwargs)(*inputs)

    return static


@jax_funcify.register(JAXTraced)
def jax_funcify_JAXTraced(op: JAXTraced, **kwargs: Any) -> Callable:
    def traced(x: Any) -> Any:
        return jnp.asarray(x) if isinstance(x, np.ndarray | np.generic) else x

    return traced
