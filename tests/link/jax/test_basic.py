"""A stand-in for the helper that upstream keeps at this path. Never exported."""

import pytest

from pytensor.compile.mode import Mode
from pytensor.graph import RewriteDatabaseQuery
from tests.link.stand_in import compare_with_python


jax = pytest.importorskip("jax")


def compare_jax_and_py(graph_inputs, graph_outputs, test_inputs, *, assert_fn=None):
    # Upstream's applies only the few rewrites that JAX requires. Users get them all.
    args = jax.Array, graph_inputs, graph_outputs, test_inputs, assert_fn
    compare_with_python(Mode("jax", RewriteDatabaseQuery(include=["jax"])), *args)
    return compare_with_python("JAX", *args)
