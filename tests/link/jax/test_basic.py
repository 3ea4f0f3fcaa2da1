"""A stand-in for the helper that upstream keeps at this path. Never exported."""

import pytest

from tests.link.stand_in import compare_with_python


jax = pytest.importorskip("jax")


def compare_jax_and_py(graph_inputs, graph_outputs, test_inputs, *, assert_fn=None):
    return compare_with_python(
        "JAX", jax.Array, graph_inputs, graph_outputs, test_inputs, assert_fn
    )
