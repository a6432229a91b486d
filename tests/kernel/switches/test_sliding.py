"""Motion along a surface at which the fields of both sides point."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ensemblegpu as eg
from tests.common import final, solved


def room(t, y, level, loss):
    heat = 5 if y[0] < level else 0
    return [heat - loss * (y[0] - 5), heat]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-5), ("float32", 1e-3)])
def test_dry_friction_sticks(backend, dtype, tolerance):
    def block(t, y):
        return [y[1], -y[0] - 0.3 * np.sign(y[1])]

    assert_allclose(final(backend, block, (0, 30), [2, 0], dtype=dtype), [-0.2, 0], atol=tolerance)


@pytest.mark.parametrize("method", [None, "Rodas5P"])
def test_a_stuck_body_breaks_away_when_the_force_exceeds_the_friction(backend, method):
    def pushed(t, y, grip):
        return [t - grip * y[0] / abs(y[0]) if y[0] != 0 else 0.0 if t < grip else t - grip]

    def plain(t, y, grip):
        return [t - grip * np.sign(y[0])]

    grip = np.array([1.0, 2, 3, 5])
    for rhs in (plain, pushed) if backend == "cpu" else (plain,):
        got = solved(backend, eg.ODEProblem(rhs, (0, 4), [0.1], sweep={"grip": grip}), method)
        assert_allclose(got.y_final[:, 0], np.maximum(4 - grip, 0) ** 2 / 2, atol=1e-6)


def test_a_thermostat_holds_its_level_and_has_derivatives(backend):
    problem = eg.ODEProblem(room, (0, 24), [15, 0], (20.0, 0.1))

    def exact(level, loss):
        top = 5 + 5 / loss
        warming = np.log((top - 15) / (top - level)) / loss
        return np.array([level, 5 * warming + loss * (level - 5) * (24 - warming)])

    slopes = {
        "level": exact(20 + 1e-20j, 0.1).imag * 1e20,
        "loss": exact(20, 0.1 + 1e-20j).imag * 1e20,
    }
    got = solved(backend, problem, sensitivities=list(slopes))
    assert_allclose(got.y_final[0], exact(20, 0.1), rtol=1e-6)
    reverse = eg.vjp(problem, [*slopes, "y0"], backend=backend)[1](y_final=[[0, 1]])
    for name, slope in slopes.items():
        assert_allclose(got.sensitivities[name].y_final[0], slope, rtol=1e-5, atol=1e-6)
        assert_allclose(reverse[name], slope[1], rtol=1e-5)


def test_surfaces_that_do_not_interact_slide_at_once(backend):
    def rooms(t, y):
        return [*room(t, y[:2], 20, 0.1), *room(t, y[2:], 18, 0.2)]

    assert_allclose(final(backend, rooms, (0, 24), [20, 0, 18, 0]), [20, 36, 18, 62.4], rtol=1e-6)


def test_surfaces_that_interact_end_in_chattering_and_the_lines_are_named(backend):
    def coupled(t, y):
        first = 1 if y[0] < 0 else -1
        second = 1 if y[1] < 0 else -1
        return [first + 0.3, second - 0.2, first * second]

    line = coupled.__code__.co_firstlineno
    named = rf"CHATTERING.*line {line + 1} of test_sliding.py, line {line + 2} of"
    with pytest.warns(eg.SolverWarning, match=named):
        got = eg.solve_ensemble(eg.ODEProblem(coupled, (0, 5), [1, 1, 0]), backend=backend)
    assert got.status == eg.Status.CHATTERING


def test_a_member_is_the_same_whether_or_not_others_slide():
    problem = eg.ODEProblem(room, (0, 24), [15, 0], (20.0, 0.1), sweep={"level": [20.0, 90, 12]})
    together, alone = solved("cpu", problem), solved("cpu", problem, batch_size=1)
    assert (together.y_final == alone.y_final).all()
    assert_allclose(together.y_final[:, 0], [20, 55 - 40 * np.exp(-2.4), 12], rtol=1e-6)
