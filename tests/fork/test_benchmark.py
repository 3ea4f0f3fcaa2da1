import numpy as np
import pytest

from bench import contenders
from bench.cases import Case, Pooling, Resizing
from bench.measure import Row, measure
from bench.report import chart, table


@pytest.mark.parametrize("op", [Pooling(3, 2, 1), Resizing(2, "linear")])
def test_row_reaches_table_and_chart(op, tmp_path):
    row = measure(Case("small", (1, 2, 6, 6), op), True, "jax", ["plain JAX"], 1, 1)
    assert "| small + grad " in table([row], ["plain JAX"])
    chart([row], ["plain JAX"], "Title", tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_wrong_result_is_not_timed(monkeypatch):
    wrong = (lambda op, x, g, threads: lambda: [np.zeros((1, 1, 2, 2))]), [], True
    monkeypatch.setitem(contenders.PEERS, "wrong", wrong)
    with pytest.raises(AssertionError, match="small, wrong"):
        measure(
            Case("small", (1, 1, 4, 4), Pooling(2, 2, 0)), False, "jax", ["wrong"], 1, 1
        )


def test_summary():
    rows = [Row("a", 1, 0, 0, {"peer": 8}), Row("b", 2, 0, 0, {"peer": 1})]
    mean, lowest = table(rows, ["peer"]).splitlines()[-2:]
    assert mean.endswith(" 2.00x |") and lowest.endswith(" 0.50x |")
