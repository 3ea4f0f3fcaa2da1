"""Letting an Op check a function's arguments as they were given.

By the time that an Op runs, its linker or an earlier Op has converted them. An Op that must
see what was lost, such as a masked array's mask, defines ``check_argument(value)``.
"""

from collections import defaultdict
from collections.abc import Callable

from pytensor.graph.fg import AbstractFunctionGraph, FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.traversal import graph_inputs


def _checks_of(op: Op) -> set[Callable]:
    if isinstance(inner := getattr(op, "fgraph", None), AbstractFunctionGraph):
        return set().union(*(_checks_of(node.op) for node in inner.toposort()))
    return {op.check_argument} if hasattr(op, "check_argument") else set()


def argument_checks(fgraph: FunctionGraph) -> dict[int, list[Callable]]:
    """For the position of an input, the checks of the Ops whose arrays depend on it."""
    arrays: dict[Callable, list] = defaultdict(list)
    for node in fgraph.apply_nodes:
        for check in _checks_of(node.op):
            lengths = node.inputs[getattr(node.op, "static_inputs", slice(0))]
            arrays[check] += [x for x in node.inputs if x not in lengths]

    checks = defaultdict(list)
    for check, variables in arrays.items():
        sources = set(graph_inputs(variables))
        for position, x in enumerate(fgraph.inputs):
            if x in sources:
                checks[position].append(check)
    return dict(checks)
