from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import tree_leaves, tree_map

from pytensor.graph import Apply, Op, Variable
from pytensor.graph.fg import AbstractFunctionGraph
from pytensor.link.jax.dispatch.basic import jax_funcify
from pytensor.tensor.basic import MakeVector, ScalarFromTensor
from pytensor.tensor.rewriting import jax_lengths


def is_known(value: object) -> bool:
    """Whether ``value`` holds only numbers: no tracer, and no length of `jax.export`."""
    return all(
        (np.isscalar(leaf) or isinstance(leaf, np.ndarray | jax.Array))
        and not isinstance(leaf, jax.core.Tracer)
        for leaf in tree_leaves(value)
    )


def as_static_input(value: object, inp: Variable) -> object:
    """Prepare the value of a graph's static input. `JAXTraced` converts only NumPy's."""
    return np.asarray(value, inp.type.dtype) if is_known(value) else value


def with_known_lengths(
    core_fn: Callable, core_node: Apply, inputs: Sequence
) -> Callable | None:
    """The core of a `Blockwise`, with any static inputs that its batch agrees on untraced."""
    known = {}
    for i in jax_lengths.static_positions(core_node):
        if is_known(inputs[i]) and np.size(inputs[i]):
            batch = np.asarray(inputs[i])
            first = batch[(0,) * (batch.ndim - core_node.inputs[i].type.ndim)]
            if (batch == first).all():
                known[i] = first
    # A scalar has no batch, and so need not pass through `jnp.vectorize` either
    scalars = {i: x for i, x in enumerate(inputs) if not np.ndim(x)}
    if not known or len(scalars) == len(inputs):
        return None
    untraced = scalars | known

    return lambda *args: core_fn(*(untraced.get(i, x) for i, x in enumerate(args)))


@jax_funcify.register(jax_lengths.JAXStatic)
def jax_funcify_JAXStatic(op: Op, node: Apply, **kwargs: object) -> Callable:
    plain = Apply(node.op.op, node.inputs, [out.type() for out in node.outputs])

    def static(*inputs: object) -> object:
        if is_known(inputs):
            storage: list = [[None] for _ in node.outputs]
            try:
                op.perform(node, inputs, storage)
                outputs = [out if np.ndim(out) else out.item() for [out] in storage]
                return outputs if len(outputs) > 1 else outputs[0]
            except (ValueError, IndexError):  # The Op refuses these inputs
                raise
            except Exception:  # It may be written for JAX alone
                return jax_funcify(plain.op, node=plain, **kwargs)(*inputs)

        # NumPy cannot compute with a symbolic length. Python's operators can, and the
        # usual dispatch uses them, except in the two Ops that only repack a scalar.
        if isinstance(plain.op, MakeVector | ScalarFromTensor):
            return inputs if isinstance(plain.op, MakeVector) else inputs[0]
        return jax_funcify(plain.op, node=plain, **kwargs)(*inputs)

    return static


@jax_funcify.register(jax_lengths.JAXConditional)
def jax_funcify_JAXConditional(op: Op, **kwargs: object) -> Callable:
    fns = [(jax_funcify(b, **kwargs), b.fgraph) for b in jax_lengths.lazy_branches(op)]

    def call(args: tuple, branch: Callable, fgraph: AbstractFunctionGraph) -> object:
        static, values = jax_lengths.static_graph_inputs(fgraph), []
        for x, inp in zip(args, fgraph.inputs, strict=True):
            x = as_static_input(x, inp) if inp in static or np.isscalar(x) else x
            values.append(x if inp in static else tree_map(jnp.asarray, x))
        return branch(*values)

    def conditional(test: object, *args: object) -> object:
        # The operands of `cond` are traced, so the branches close over their inputs
        if_true, if_false = (partial(call, args, *branch) for branch in fns)
        return jax.lax.cond(test, if_true, if_false)

    return conditional


@jax_funcify.register(jax_lengths.JAXTraced)
def jax_funcify_JAXTraced(op: Op, **kwargs: object) -> Callable:
    return lambda x: jnp.asarray(x) if isinstance(x, np.ndarray | np.generic) else x
