"""A member that fails gets a status and its last good state, and changes no other member."""

import math
import pickle

import numpy as np
import pytest

import ensemblegpu as eg
from ensemblegpu import Status

from ..common import affine, close


def quiet(problem, backend, method=None, **options):
    return eg.solve_ensemble(problem, method, backend=backend, on_failure="ignore", **options)


@pytest.mark.parametrize("root", [np.sqrt, math.sqrt])
def test_a_bad_trial_stage_rejects_the_step(backend, root):
    problem = eg.ODEProblem(lambda t, y: -root(y[0]), (0, 1.9), 1)
    solution = eg.solve_ensemble(problem, backend=backend, first_step=1.9)
    close(solution.y_final, 0.0025, 1e-6)
    assert solution.n_rejected[0] > 0


@pytest.mark.parametrize("options", [{}, {"dt": 0.01}])
def test_bad_members_fail_at_once_and_alone(backend, options):
    y0, a = np.linspace(1, 2, 40), np.linspace(-1, 1, 40)

    def solve():
        problem = eg.ODEProblem(affine, (0, 1), 1, args=(1, 0), sweep={"y0": y0, "a": a})
        return quiet(problem, backend, **options)

    clean = solve()
    y0[[3, 11]], a[[20, 39]] = [np.nan, np.inf], [np.nan, -np.inf]
    spoilt, bad = solve(), np.isin(np.arange(40), [3, 11, 20, 39])
    assert (spoilt.status == np.where(bad, Status.NOT_FINITE, Status.SUCCESS)).all()
    assert (spoilt.n_steps[bad] == 0).all()
    assert (spoilt.t_final[bad] == 0).all()
    assert (spoilt.y_final[[20, 39], 0] == y0[[20, 39]]).all()
    assert (spoilt.y_final[~bad] == clean.y_final[~bad]).all()


def test_an_infinite_parameter_is_fine(backend):
    problem = eg.ODEProblem(lambda t, y, limit: min(y[0], limit), (0, 1), 1, args=(np.inf,))
    close(eg.solve_ensemble(problem, backend=backend).y_final, math.e, 1e-6)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_blow_up_ends_near_its_pole(backend, dtype):
    problem = eg.ODEProblem(lambda t, y: y**2, (0, 2), 1)
    solution = quiet(problem, backend, dtype=dtype, t_eval=[0.5, 1.5])
    assert not solution.success[0]
    assert solution.t_final[0] == pytest.approx(1, abs=1e-3)
    assert 1e4 < solution.y_final[0, 0] < np.inf
    close(solution.y[0, :, 0], [2, np.nan], 1e-3)


def test_a_fixed_step_stops_at_the_last_good_state(backend):
    y0 = np.linspace(0.3, 1, 20)
    problem = eg.ODEProblem(lambda t, y: y**2, (0, 3), 1, sweep={"y0": y0})
    solution = quiet(problem, backend, "Euler", dt=2.0**-9)
    for i, y in enumerate(y0.tolist()):
        steps = 0
        while steps < 3 * 2**9 and math.isfinite(ahead := y + 2.0**-9 * (y * y)):
            y, steps = ahead, steps + 1
        assert (solution.n_steps[i], solution.t_final[i]) == (steps, steps * 2.0**-9)
        assert solution.y_final[i, 0] == pytest.approx(y, rel=1e-6)
        assert solution.status[i] == (Status.NOT_FINITE if steps < 3 * 2**9 else Status.SUCCESS)


def test_a_stiff_member_runs_out_of_steps_and_the_warning_says_what_to_do(backend):
    def relax(t, y, k):
        return -k * (y - np.cos(t))

    problem = eg.ODEProblem(relax, (0, 1), 0, sweep={"k": [1, 1e8, 1]})
    with pytest.warns(
        eg.SolverWarning, match=r"(?s)1 of 3.*MAX_STEPS.*member 1 \(k=1.*stiff"
    ) as seen:
        solution = eg.solve_ensemble(problem, "Tsit5", backend=backend, max_steps=5000)
    assert [warning.filename for warning in seen] == [__file__]
    assert solution.status.tolist() == [0, Status.MAX_STEPS, 0]
    assert solution.n_steps[1] + solution.n_rejected[1] == 5000
    close(solution.y_final[[0, 2]], 0.506947, 1e-6)
    with pytest.raises(eg.SolverError, match="MAX_STEPS") as raised:
        eg.solve_ensemble(problem, "Tsit5", backend=backend, max_steps=5000, on_failure="raise")
    assert (pickle.loads(pickle.dumps(raised.value)).solution.status == solution.status).all()


@pytest.mark.parametrize("options", [{}, {"dt": 0.125}])
def test_a_model_that_raises_fails_its_member_where_it_does(backend, options):
    def bounded(t, y, limit):
        if y[0] > limit:
            raise ValueError("too high")
        return 1

    problem = eg.ODEProblem(bounded, (0, 1), 1000, sweep={"limit": [1000.5, 2000, 0]})
    solution = quiet(problem, backend, max_steps=2000, **options)
    assert solution.status.tolist() == [Status.MODEL_ERROR, 0, Status.MODEL_ERROR]
    close(solution.t_final, [0.5, 1, 0], 1e-9 if not options else 0.125)
    assert solution.y_final[0, 0] <= 1000.5


def test_complex_states(backend):
    problem = eg.ODEProblem(lambda t, y: 1j * y, (0, math.pi), 1 + 0j)
    solution = eg.solve_ensemble(problem, backend=backend, t_eval=[math.pi / 2])
    close(solution.y_final, -1, 1e-5)
    close(solution.y, 1j, 1e-5)
    with pytest.raises(eg.ModelError, match="imaginary"):
        eg.solve_ensemble(problem.replace(y0=1), backend=backend)
