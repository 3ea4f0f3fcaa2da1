"""A stand-in for the helper that upstream keeps at this path. Never exported."""

import numpy as np

from tests.link.stand_in import compare_with_python


def compare_numba_and_py(
    graph_inputs, graph_outputs, test_inputs, *, assert_fn=None, eval_obj_mode=True
):
    assert not eval_obj_mode, "Upstream would also run the dispatch as plain Python"
    return compare_with_python(
        "NUMBA", np.ndarray, graph_inputs, graph_outputs, test_inputs, assert_fn
    )
