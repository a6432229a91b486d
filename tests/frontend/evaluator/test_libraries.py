"""Libraries that are written in Python are read, and the others are refused with a remedy."""

import datetime
import importlib
import sys
import time

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.optimize
import scipy.special
import sympy

import ensemblegpu as eg

from ..harness import Model, assert_same_as_python

LIBRARY = """
import numpy as np

class Vector:
    def __init__(self, value):
        try:
            self.items = np.array([float(value)])
        except TypeError:
            self.items = np.array(value)

def gain(x):
    class Unreadable:
        value = 2 * x
    return Unreadable.value
"""


@pytest.fixture
def library(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "installed_library.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(folder)
    yield importlib.import_module("installed_library")
    del sys.modules["installed_library"]


def test_an_installed_library_is_read_or_else_run_on_constants(library):
    assert_same_as_python(lambda t, y: library.Vector(y).items * library.gain(3.0))
    with pytest.raises(
        eg.ModelError, match=r"^\S*test_libraries.py, line .*gain` leads to .*class"
    ):
        Model(lambda t, y: y * library.gain(t), 1)


def test_a_closed_loop_of_python_control_has_its_derivatives_at_rest():
    control = pytest.importorskip("control")
    plant = control.nlsys(
        lambda t, x, u, p: p["gain"] * u - np.sin(x), None, states=1, inputs="u", outputs="y"
    )
    regulator = control.ss([[0]], [[1]], [[2]], [[3]], inputs="e", outputs="u")
    parts = [plant, regulator, control.summing_junction(["r", "-y"], "e")]
    loop = control.interconnect(parts, inputs="r", outputs="y")
    assert_same_as_python(loop.dynamics, 2, ([1.0], {"gain": 2.0}))
    problem = eg.ODEProblem(loop.dynamics, (0, 1), [0, 0], ([0.0], {"gain": 1.0}))
    found = eg.solve_ensemble(problem, backend="cpu", sensitivities=["y0"], dt=0.01)
    exact = scipy.linalg.expm(np.array([[-4.0, 2], [-1, 0]]))
    np.testing.assert_allclose(found.sensitivities["y0"].y_final[0], exact, 1e-5)


PAST = scipy.integrate.solve_ivp(lambda t, y: -y, (0, 6), np.ones(4), dense_output=True)
A, B = sympy.symbols("a b")
FORMULA = sympy.sin(A) / (1 + B**2)


class Timed:
    spent = 0.0

    def __call__(self, t, y):
        start = time.perf_counter()
        if y[0] > 10:
            sys.exit("too large")
        self.spent += time.perf_counter() - start
        return -y


def masks_one_number(t, y):
    x, result = np.array(y[0]), np.ones_like(np.array(t))
    result[x > 0] = scipy.special.hyp1f1(1, 2, x[x > 0])
    return y * result


def resizes(t, y):
    grid = y.copy()
    grid.resize(2, 2)
    return grid.compress([False, True], axis=1).ravel() * grid.nbytes + np.partition(y, 1)[1]


def fills_an_array_for_a_library(t, y):
    residual = np.zeros(1)

    def equation(x):
        residual[0] = scipy.special.airy(x[0])[0] - 0.1
        return residual

    return y * scipy.optimize.fsolve(equation, [1.0])


@pytest.mark.parametrize(
    "model",
    [
        lambda t, y: y * PAST.sol(t),
        lambda t, y: np.unwrap(3 * y) + np.real_if_close(y + 0j) + np.i0(y),
        lambda t, y: y * float(FORMULA.subs({A: t, B: y[0]}).evalf()),
        lambda t, y: y * float(FORMULA.evalf(subs={A: y[1], B: 2})),
        lambda t, y: y * datetime.timedelta(hours=1).total_seconds(),
        Timed(),
        masks_one_number,
        resizes,
        fills_an_array_for_a_library,
    ],
)
def test_what_public_models_call(model):
    assert_same_as_python(model)


def test_an_exit_fails_the_member():
    assert Model(Timed(), 1)(0, [11.0]) is None


def test_canteras_solution_points_to_the_example():
    gas = pytest.importorskip("cantera").Solution("h2o2.yaml")

    def reactor(t, y):
        gas.TP = y[0], 1e5
        return gas.net_production_rates[:1]

    with pytest.raises(eg.ModelError, match=r"in reactor: .*`Solution`.*examples/ignition.py"):
        Model(reactor, 1)


def test_a_model_with_no_source_is_refused_where_it_is_handed_over():
    with pytest.raises(eg.ModelError, match=r"test_libraries.py, line .*`np.polymul`"):
        eg.solve_ensemble(eg.ODEProblem(np.polymul, (0, 1), [1]), backend="cpu")
