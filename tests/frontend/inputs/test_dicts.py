"""The keys of a dict in args as names of inputs, and plain functions that are read only once."""

import sys
import types

import numpy as np
import pytest

import ensemblegpu as eg
from ensemblegpu.frontend import reader
from ensemblegpu.frontend.inputs.plain import essence

SCALE = 1.0
TABLE = {"scale": 1.0}


def rate(p):
    return SCALE * p["k-1"]


def growth(t, y, p):
    return [rate(p) * t ** p["n"]]


def area(values, **options):
    problem = eg.ODEProblem(growth, (0, 2), 0, (values,), sweep=options.pop("sweep", None))
    return eg.solve_ensemble(problem, backend="cpu", **options)


def test_a_key_names_its_entry_unless_a_parameter_or_a_variable_has_that_name():
    values = {"k-1": 1.0, "n": 1.0, "SCALE": 9.0}
    found = area(values, sweep={"k-1": [1.0, 3.0], "SCALE": [1.0, 2.0]}, sensitivities=["k-1"])
    np.testing.assert_allclose(found.y_final[:, 0], [2, 12])
    np.testing.assert_allclose(found.sensitivities["k-1"].y_final[:, 0], [2, 4])
    both = eg.ODEProblem(lambda t, y, a, b: y, (0, 1), 0, ({"k": 1}, {"k": 2}), sweep={"k": [1]})
    with pytest.raises(ValueError, match=r"ambiguous: it is a key of args\[0\] and of args\[1\]"):
        eg.solve_ensemble(both, backend="cpu")


def test_a_plain_function_is_read_again_only_if_something_has_changed(monkeypatch):
    traces, trace, values = [], reader.ModelReader._trace, {"k-1": 1.5, "n": 1.0}
    monkeypatch.setattr(reader.ModelReader, "_trace", lambda *x: traces.append(1) or trace(*x))
    assert area(values).y_final[0, 0] == area(dict(values)).y_final[0, 0] == pytest.approx(3)
    assert len(traces) == 1
    solver = eg.compile_solver(eg.ODEProblem(growth, (0, 2), 0, (dict(values),)), backend="cpu")
    values["n"] = 2.0
    assert solver(args=(values,)).y_final[0, 0] == area(values).y_final[0, 0] == pytest.approx(4)
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    assert area(values).y_final[0, 0] == pytest.approx(8)
    monkeypatch.setitem(globals(), "rate", lambda p: 3.0)
    assert area(values).y_final[0, 0] == pytest.approx(8)
    monkeypatch.setitem(globals(), "rate", lambda p: 6.0)
    assert area(values).y_final[0, 0] == pytest.approx(16)


def test_a_function_that_reaches_what_may_change_unseen_is_not_plain():
    table = {"scale": 1.0}
    assert essence(growth) is not None
    for function in (lambda: TABLE["scale"], lambda: table["scale"], lambda x=table: x, lambda: eg):
        assert essence(function) is None


def importing(t, y, p):
    import settings_of_a_test

    return [p["a"] * settings_of_a_test.RATE]


def test_a_module_that_is_imported_within_the_model_is_read_again(monkeypatch):
    monkeypatch.setitem(
        sys.modules, "settings_of_a_test", module := types.ModuleType("settings_of_a_test")
    )
    problem = eg.ODEProblem(importing, (0, 1), [0], args=({"a": 2.0},))
    for rate in 1.0, 3.0:
        module.RATE = rate
        assert np.isclose(eg.solve_ensemble(problem, backend="cpu").y_final.item(), 2 * rate)


def from_file(t, y, p):
    return [p["a"] * float(np.loadtxt("rate.txt"))]


def test_a_file_that_the_model_loads_is_read_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    problem = eg.ODEProblem(from_file, (0, 1), [0], args=({"a": 2.0},))
    for rate in 1.0, 3.0:
        (tmp_path / "rate.txt").write_text(str(rate))
        assert np.isclose(eg.solve_ensemble(problem, backend="cpu").y_final.item(), 2 * rate)
