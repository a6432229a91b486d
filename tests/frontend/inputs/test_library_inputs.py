"""Inputs inside the objects of lmfit and pandas."""

import math

import numpy as np
import pytest

from ..harness import Model


def swept(function, argument, name, value):
    model = Model(function, 1, (argument,), swept={name: np.array(0.3)})
    model.reader.check(model.traced, [(0.0, [1.0], {name: np.array(value)})])
    return model(0.0, [2.0], {name: value}).item()


@pytest.mark.parametrize("name", ["p.k.value", "p['k']"])
@pytest.mark.parametrize(
    "function",
    [
        lambda t, y, p: -p["k"].value * y + p["b"].value,
        lambda t, y, p: -p["k"] * y + p["b"],
        lambda t, y, p: [p["b"] - y[0] * p["k"]],
        lambda t, y, p: float(p["b"]) - math.exp(np.log(p["k"])) * y,
        lambda t, y, p: p.valuesdict()["b"] - p.valuesdict()["k"] * y,
    ],
)
def test_a_parameter_of_lmfit(function, name):
    p = pytest.importorskip("lmfit").create_params(
        k={"value": 0.1, "max": 5}, a=3, b={"expr": "a/3"}
    )
    assert swept(function, p, name, 4.0) == pytest.approx(-7)
    assert swept(function, p, name, 6.0) == pytest.approx(-9)
    assert p["k"].value == 0.1


@pytest.mark.parametrize("name", ["p.a.value", "p.b.value"])
def test_a_constraint_of_lmfit_is_refused(name):
    p = pytest.importorskip("lmfit").create_params(a=3, b={"expr": "a/3"})
    with pytest.raises(ValueError, match="constraint b = a/3"):
        swept(lambda t, y, p: p["b"].value * y, p, name, 1.0)


def test_a_row_with_a_text_column():
    table = pytest.importorskip("pandas").DataFrame(
        {"kind": ["a", "b"], "k": [1.0, 2], "n": [3, 4]}
    )

    def function(t, y, row):
        total = row[["k", "n"]].sum() + row.loc["k"] + row.iloc[1] + row.name
        return row.k * y + (total if row["kind"] == "b" and "n" in row else 0)

    assert swept(function, table.iloc[1], "row.k", 5.0) == 30
