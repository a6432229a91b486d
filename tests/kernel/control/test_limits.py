"""The least step, and which steps count against `max_steps`."""

import numpy as np
import pytest

import ensemblegpu as eg
from tests.common import affine


def absorption(t, y, rate):
    return [-rate * y[0], rate * y[0] - 1e-5 * y[1]]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-5), ("float32", 1e-3)])
def test_a_fast_transient_is_resolved_at_a_late_time(backend, dtype, tolerance):
    """The rates give steps of many ulp of the time, of about one, and of far less."""
    rate = np.geomspace(1, 1e15, 16)
    events = [
        eg.TimedEvent([1e6], lambda t, y, rate: [y[0] + 1, y[1]]),
        eg.Event(lambda t, y, rate: y[1] - 0.5, direction=1),
        eg.Event(lambda t, y, rate: y[1] - 0.6, direction=1),
    ]
    problem = eg.ODEProblem(absorption, (0, 1.1e6), [0, 0], sweep={"rate": rate}, events=events)
    got = eg.solve_ensemble(problem, "Rodas5P", backend=backend, dtype=dtype, t_eval=[1e6, 1.1e6])
    assert got.success.all()
    assert (got.y[:, 0] == [1, 0]).all()
    np.testing.assert_allclose(got.y[:, 1, 1], np.exp(-1) / (1 - 1e-5 / rate), rtol=tolerance)
    for k, level in ((1, 0.5), (2, 0.6)):
        assert (got.n_events[k] == 1).all()
        np.testing.assert_allclose(got.y_events[k][:, 0, 1], level, rtol=tolerance / 10)
        late = got.t_events[k][:, 0] - 1e6 + np.log(1 - level) / rate
        assert (abs(late) <= 1e-3 / rate + 1e7 * np.finfo(dtype).eps).all()  # Ten ulp.


def test_steps_that_are_cut_short_have_a_ceiling_of_their_own(backend):
    def solve(doses, **options):
        event = eg.TimedEvent(np.arange(doses) / doses, lambda t, y, a, b: y + 1)
        problem = eg.ODEProblem(affine, (0, 1), [0], (0.0, 0.0), events=[event])
        options = {"max_steps": 3, "first_step": 1, "on_failure": "ignore"} | options
        return eg.solve_ensemble(problem, "Tsit5", backend=backend, **options)

    assert solve(2900).y_final[0, 0] == 2900
    assert solve(1, max_step=1 / 2900).success.all()
    assert solve(3100, max_steps=2**31).success.all()
    for spent in (solve(3100), solve(1, max_step=1 / 3100)):
        assert (spent.status[0], spent.n_steps[0]) == (eg.Status.MAX_STEPS, 3000)
    assert solve(1, first_step=1e-9).status[0] == eg.Status.MAX_STEPS
