"""Keep the lengths that JAX needs while it traces from being traced themselves.

Under `jax.jit` the result of every `jax.numpy` call is a traced value, which cannot be
a shape. So an input that must be static gets its own copy of the nodes that compute it
from shapes and constants, and the copy runs in NumPy. Every other use keeps the original.
"""

from collections.abc import Sequence
from typing import Any, cast

from pytensor.compile import optdb
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import AbstractFunctionGraph, FunctionGraph
from pytensor.graph.op import Op, OutputStorageType
from pytensor.graph.rewriting.basic import NodeProcessingGraphRewriter, graph_rewriter
from pytensor.graph.traversal import walk_toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar.basic import Composite, ScalarType
from pytensor.tensor.basic import Alloc, AllocEmpty, ARange, Eye, Split
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.extra_ops import Bartlett, RavelMultiIndex, Repeat
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
    indices_from_subtensor,
)
from pytensor.tensor.type import TensorType, discrete_dtypes
from pytensor.tensor.variable import TensorVariable


def _like(node: Apply, op: Op, inputs: Sequence[Variable]) -> Apply:
    """Return a node of ``op`` with the output types of ``node``."""
    return Apply(op, inputs, [out.type() for out in node.outputs])


class _Wrapper(Op):
    __props__ = ("op",)

    def __init__(self, op: Op):
        self.op = op

    def make_node(self, *inputs: Variable) -> Apply:
        return _like(self.op.make_node(*inputs), self, inputs)

    def perform(self, node: Apply, inputs: Sequence, out: OutputStorageType) -> None:
        # Through a thunk, as in constant folding, because some Ops have no `perform`
        node = _like(node, self.op, node.inputs)
        storage = dict(zip(node.outputs, out, strict=True))
        for inp, value in zip(node.inputs, inputs, strict=True):
            storage[inp] = [inp.type.filter(value, allow_downcast=True)]
        computed = {var: [var in node.inputs] for var in storage}
        self.op.make_thunk(node, storage, computed, [], impl="py")()


class JAXStatic(_Wrapper):
    """Another Op, run in NumPy while JAX traces."""


class JAXConditional(_Wrapper):
    """A lazy conditional whose branches take their lengths untraced."""


class JAXTraced(ViewOp):
    """An input that is static for the sake of a shape, as an array for its other uses."""


def static_graph_inputs(fgraph: AbstractFunctionGraph) -> list[Variable]:
    """Return the inputs of a rewritten graph whose values it needs while tracing."""
    nodes = (node for node in fgraph.toposort() if isinstance(node.op, JAXStatic))
    needed = {inp for node in nodes for inp in node.inputs}
    return [inp for inp in fgraph.inputs if inp in needed]


def static_positions(node: Apply) -> Sequence[int]:
    """Return the positions of the inputs that JAX cannot take as traced values.

    An Op that is not listed here may name them by a slice, ``static_inputs``.
    """
    from pytensor.scan.op import Scan
    from pytensor.tensor.random.basic import ChoiceWithoutReplacement, PermutationRV
    from pytensor.tensor.random.op import RandomVariable

    positions = list(range(len(node.inputs)))
    match op := node.op:
        case AllocEmpty() | ARange() | Bartlett():
            return positions
        case Alloc() | Repeat() | Reshape() | SpecifyShape() | Split():
            return positions[1:]
        case Eye():
            return positions[:2]
        case RavelMultiIndex():
            return positions[-1:]
        case Subtensor() | AdvancedSubtensor():
            return _static_indices(node, positions[1:])
        case IncSubtensor() | AdvancedIncSubtensor():
            return _static_indices(node, positions[2:])
        case ChoiceWithoutReplacement() | PermutationRV():
            _rng, size, population, *others = positions
            # A scalar in place of the population is the length of a range
            as_range = [] if op.ndims_params[0] else [population]
            core_shape = others[-1:]  # Only a choice has one
            return [size, *as_range, *core_shape]
        case RandomVariable():
            _rng, size, *_ = positions
            return [size]
        case Scan():
            needed = op.inner_non_seqs(_needed_inside(op))
            non_sequences = zip(op.outer_non_seqs(positions), needed, strict=True)
            steps, output_lengths = positions[0], op.outer_nitsot(positions)
            return [steps, *output_lengths, *(i for i, n in non_sequences if n)]
        case OpFromGraph():
            return [i for i, needed in enumerate(_needed_inside(op)) if needed]
        case _ if branches := lazy_branches(op):
            either = zip(*map(_needed_inside, branches), strict=True)
            return [i for i, needed in enumerate(either, 1) if any(needed)]
        case Blockwise():
            return static_positions(op._create_dummy_core_node(cast(list, node.inputs)))
    return positions[getattr(op, "static_inputs", slice(0))]


def _static_indices(node: Apply, positions: list) -> list[int]:
    """Slice bounds and masks decide the shape of the result. Integer indices do not."""
    static = []
    for index in cast(list, indices_from_subtensor(positions, node.op.idx_list)):
        if isinstance(index, slice):
            static += [i for i in (index.start, index.stop, index.step) if i]
        elif node.inputs[index].type.dtype == "bool":
            static.append(index)
    return static


def _needed_inside(op: Any) -> list[bool]:
    """For each input of an inner graph, whether a static input is computed from it."""
    made = StaticCopies(op.fgraph).made
    return [made.get(inp) is not None for inp in op.fgraph.inputs]


def lazy_branches(op: Op) -> list[OpFromGraph]:
    """Return the two graphs of a lazy conditional, and none for any other Op."""
    op = op.op if isinstance(op, JAXConditional) else op
    return [getattr(op, b) for b in ("true_branch", "false_branch") if hasattr(op, b)]


def _spell_out(node: Apply) -> list[Variable] | None:
    """Return the outputs of a compound Op as plain nodes.

    One of them may come from lengths alone while another depends on data.
    """
    from pytensor import ifelse

    if branches := lazy_branches(node.op):
        values = (branch.make_node(*node.inputs[1:]).outputs for branch in branches)
        return cast(list, ifelse(node.inputs[0], *values))
    fused = isinstance(node.op, Elemwise)
    op = node.op.scalar_op if fused else node.op
    if not isinstance(op, Composite | OpFromGraph):
        return None
    outer = dict(zip(op.fgraph.inputs, node.inputs, strict=True))
    for inner in op.fgraph.toposort():
        inputs = [outer.get(inp, inp) for inp in inner.inputs]
        if fused:
            plain = Elemwise(inner.op).make_node(*inputs)
        else:
            plain = _like(inner, inner.op, inputs)
        outer.update(zip(inner.outputs, plain.outputs, strict=True))
    return [outer.get(out, out) for out in op.fgraph.outputs]


def _is_skipped(op: Op) -> bool:
    """JAX skips an assertion, so its conditions do not count, unless it names them static."""
    return isinstance(op, CheckAndRaise) and not hasattr(op, "static_inputs")


class StaticCopies:
    """The copies that a graph's static inputs need, each made once."""

    def __init__(self, fgraph: AbstractFunctionGraph):
        self.made: dict[Variable, Variable | None] = {}
        self.spelled_out: dict[Variable, Variable] = {}
        self.changes: list[tuple[Apply, int, Variable]] = []
        for node in fgraph.toposort():
            try:
                for i in static_positions(node):
                    if (copy := self.of(_as_dispatched(node, i))) is not None:
                        self.changes.append((node, i, copy))
            except Exception as error:  # One node's failure must spare the others
                NodeProcessingGraphRewriter.warn(error, None, [], __name__, node)

    def of(self, var: Variable) -> Variable | None:
        """Return the copy of ``var``, or `None` if it depends on data."""
        for ancestor in list(walk_toposort([var], self._sources)):
            if ancestor not in self.made:
                self._copy(ancestor)
        return self.made[var]

    def _sources(self, var: Any) -> list[Variable]:
        node = var.owner
        if var in self.made or node is None or isinstance(node.op, Shape | Shape_i):
            return []
        if var not in self.spelled_out and (outputs := _spell_out(node)):
            self.spelled_out.update(zip(node.outputs, outputs, strict=True))
        if var in self.spelled_out:
            return [self.spelled_out[var]]
        return list(node.inputs[:1] if _is_skipped(node.op) else node.inputs)

    def _copy(self, var: Any) -> None:
        from pytensor.link.jax.dispatch.shape import JAXShapeTuple

        node = var.owner
        identity: Any = JAXStatic(ViewOp())
        sources: list = [self.made[source] for source in self._sources(var)]
        if isinstance(var, Constant) or isinstance(var.owner_op, Shape | Shape_i):
            self.made[var] = var
        elif node is None:
            # The caller, be it the linker or an enclosing Scan, may know this value
            could_be_length = isinstance(var.type, TensorType | ScalarType) and (
                var.type.ndim == 0 or var.type.dtype in discrete_dtypes
            )
            self.made[var] = identity(var) if could_be_length else None
        elif any(source is None for source in sources):
            self.made[var] = None
        elif var in self.spelled_out:
            self.made[var] = sources[0]
        elif _is_skipped(node.op):
            self.made[var] = identity(node.op(*sources, *node.inputs[1:]))
        else:
            is_static = isinstance(node.op, JAXStatic | JAXShapeTuple)
            copy = _like(node, node.op if is_static else JAXStatic(node.op), sources)
            self.made.update(zip(node.outputs, copy.outputs, strict=True))


def _as_dispatched(node: Apply, i: int) -> Variable:
    """Return input ``i`` as a tuple of scalars if the dispatch takes no other vector."""
    from pytensor.link.jax.dispatch.shape import JAXShapeTuple
    from pytensor.tensor.random.op import RandomVariable

    var = cast(TensorVariable, node.inputs[i])
    if i != 1 or not isinstance(node.op, Reshape | RandomVariable):
        return var
    ndim = node.outputs[-1].type.ndim - getattr(node.op, "ndim_supp", 0)
    ready = isinstance(var, Constant) or isinstance(var.owner_op, Shape | JAXShapeTuple)
    if ready or not ndim or not isinstance(var.type, TensorType):
        return var
    return cast(Variable, JAXShapeTuple()(*(var[k] for k in range(ndim))))


@graph_rewriter
def keep_lengths_static(fgraph: FunctionGraph) -> None:
    """Give each input that must be static its copy, unless it depends on data."""
    for node, i, copy in StaticCopies(fgraph).changes:
        fgraph.change_node_input(node, i, copy, "keep_lengths_static", check=False)
        if hasattr(node.op, "true_branch"):
            node.op = JAXConditional(node.op)

    for inp in static_graph_inputs(fgraph):
        [traced] = JAXTraced().make_node(inp).outputs
        for node, i in list(fgraph.clients[inp]):
            if not isinstance(node.op, JAXStatic | JAXTraced):
                fgraph.change_node_input(node, i, traced, "keep_lengths_static")


# After every rewrite that may add a node with a static input
optdb.register("jax_keep_lengths_static", keep_lengths_static, "jax", position=120)
