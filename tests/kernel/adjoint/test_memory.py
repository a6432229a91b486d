"""Long solves: checkpoints, replay, and how memory grows."""

import numpy as np
import pytest

import ensemblegpu as eg
from ensemblegpu import execution
from ensemblegpu.differentiation import reverse_mode
from tests.common import close
from tests.differentiation.common import check_against_sensitivities, vjp_by


def spring(t, y, w):
    return [w * y[1], -w * y[0]]


def springs(ends):
    return eg.ODEProblem(spring, (0, 1), [0, 1], args=(1.5,), sweep={"t_span[1]": ends})


def test_a_hundred_thousand_steps_beside_short_members(backend):
    ends = np.array([100, 0.01, 33.3])
    solution, pullback = vjp_by(
        "reverse", springs(ends), ["w", "t_span[1]"], backend=backend, method="RK4", dt=1e-3
    )
    assert solution.n_steps[0] == 100_000
    gradients = pullback(y_final=[[1, 0]] * 3)
    close(gradients["w"], (ends * np.cos(1.5 * ends)).sum(), 1e-9)
    close(gradients["t_span[1]"], 1.5 * np.cos(1.5 * ends), 1e-9)


def test_scratch_memory_grows_as_the_root_of_the_steps():
    def scratch_bytes(attempts):
        mode = vjp_by("reverse", springs([1.0]), "w", method="RK4", dt=0.1)[1]._modes[0]
        mode._on_host = False
        outputs = mode.job({"y_final": np.ones((1, 2))}, attempts).outputs.values()
        return sum(each.bytes_per_member for each in outputs if each.scratch)

    assert scratch_bytes(10**5) < 100_000
    assert scratch_bytes(10**7) <= 10.1 * scratch_bytes(10**5)


def test_replay_meets_the_same_rejections_events_and_outputs(monkeypatch):
    monkeypatch.setattr(reverse_mode, "_STATES_ON_HOST_TAPE", 1)
    monkeypatch.setattr(reverse_mode, "USUAL_TAPE", 1)
    kick = eg.Event(
        lambda t, y, w: y[0] - 0.5, lambda t, y, w: [y[0], 1.1 * y[1]], direction=1, record=0
    )
    problem = springs(np.linspace(1, 20, 9)).replace(events=kick)
    options = {"t_eval": np.linspace(0, 20, 30), "rtol": 1e-10, "atol": 1e-12, "first_step": 1}
    check_against_sensitivities(problem, ["w", "y0"], **options)


def test_too_few_checkpoints_are_retried_with_more(monkeypatch):
    """At rest the solution takes a few long steps, and its derivatives take thousands."""
    problem = eg.ODEProblem(spring, (0, 300), [0, 0], args=(1.5,))
    solution, pullback = vjp_by("reverse", problem, "y0", rtol=1e-12, atol=1e-14)
    runs, run = [], execution.run
    monkeypatch.setattr(execution, "run", lambda *a, **k: runs.append(1) or run(*a, **k))
    close(pullback(y_final=[[1, 0]])["y0"], [np.cos(450), np.sin(450)], 1e-8)
    assert solution.n_steps[0] < 20 and len(runs) > 1


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_derivatives_that_run_out_of_steps_are_reported(mode):
    problem = eg.ODEProblem(spring, (0, 300), [0, 0], args=(1.5,))
    with pytest.warns(eg.SolverWarning, match="gradients of 1 members.* NaN"):
        gradient = vjp_by(mode, problem, "y0", max_steps=50)[1](y_final=[[1, 0]])["y0"]
    assert np.isnan(gradient).all()
    with pytest.raises(eg.SolverError, match="max_steps"):
        vjp_by(mode, problem, "y0", max_steps=50, on_failure="raise")[1](y_final=[[1, 0]])


def test_a_gradient_too_long_for_a_local_array(backend):
    """Each item of the table holds for a unit of time, but the first and the last for half."""
    problem = eg.ODEProblem(
        lambda t, y, table, k: [1, k * table[int(y[0])]],
        (0, 300),
        [0.5, 0],
        args=(np.linspace(1, 2, 600), 1.0),
        sweep={"k": [1.0, 2.0]},
    )
    _, pullback = vjp_by("reverse", problem, "table", backend=backend, method="Euler", dt=1)
    gradient = pullback(y_final=[[0, 1], [0, 1]])["table"]
    close(gradient, np.r_[1.5, np.repeat(3, 299), 1.5, np.zeros(299)], 1e-10)
