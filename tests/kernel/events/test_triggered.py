"""Events that fire where a condition turns true: their times, their order and their derivatives."""

from dataclasses import replace

import numpy as np
import pytest

import ensemblegpu as eg
from ensemblegpu import Status, TriggeredEvent


def still(t, y, *args):
    return 0 * y


def solve(problem, **options):
    return eg.solve_ensemble(problem, **{"backend": "cpu", "rtol": 1e-10} | options)


def decay(t, y, k, level, lag):
    return [-k * y[0], 0]


# When the level has fallen, a refill of what is then missing is ordered, and arrives later.
REFILL = TriggeredEvent(
    lambda t, y, k, level, lag: y[0] < level,
    lambda t, y, k, level, lag, order: [y[0] + order, y[1] + order * t],
    delay=lambda t, y, k, level, lag: lag * y[0],
    values=lambda t, y, k, level, lag: 1 - y[0],
)


def refilled(k, level, lag, end):
    t, y, total, times = 0, 1, 0, []
    while (due := t + np.log(y / level) / k + lag * level).real < end:
        t, y = due, level * np.exp(-k * lag * level) + 1 - level
        total, times = total + (1 - level) * t, [*times, t]
    return np.array([y * np.exp(-k * (end - t)), total]), times


def test_a_delayed_firing_has_the_values_of_its_trigger(backend):
    rates = np.array([0.7, 1.0, 1.6])
    problem = eg.ODEProblem(decay, (0, 3), [1, 0], (1, 0.6, 0.5), sweep={"k": rates}, events=REFILL)
    solution = solve(problem, backend=backend)
    for i, k in enumerate(rates):
        final, times = refilled(k, 0.6, 0.5, 3)
        assert solution.n_events[0][i] == len(times)
        np.testing.assert_allclose(solution.t_events[0][i, : len(times)], times, 1e-8)
        np.testing.assert_allclose(solution.y_final[i], final, 1e-8)


def test_derivatives_follow_the_trigger_the_delay_and_the_values():
    args, names = np.array([1.0, 0.6, 0.5]), ["k", "level", "lag"]
    problem = eg.ODEProblem(decay, (0, 3), [1, 0], tuple(args), events=REFILL)
    found = solve(problem, sensitivities=names).sensitivities
    for name, nudge in zip(names, 1e-30j * np.eye(3), strict=True):
        final, times = refilled(*(args + nudge), 3)
        np.testing.assert_allclose(found[name].y_final[0], final.imag * 1e30, 1e-6)
        np.testing.assert_allclose(found[name].t_events[0][0, :3], np.imag(times)[:3] * 1e30, 1e-6)


def noting(digit):
    """An affect that appends a digit to the first state."""
    return lambda t, y: [10 * y[0] + digit, y[1]]


def test_the_order_of_firings_at_one_moment():
    events = [
        TriggeredEvent(lambda t, y: t >= 0.3, noting(1)),
        TriggeredEvent(lambda t, y: t >= 0.1, noting(2), delay=0.2, priority=1),
        TriggeredEvent(lambda t, y: t - 0.3 == 0, noting(3), priority=lambda t, y: 10 * t),
        # The first firing sets this one off, and it goes ahead of those that were waiting.
        TriggeredEvent(lambda t, y: y[0] > 0, noting(4), priority=2),
        TriggeredEvent(lambda t, y: t >= 0.3 and y[0] < 1, noting(5), persistent=False),
        TriggeredEvent(lambda t, y: t >= 0.3 and y[0] < 1, noting(6)),
        TriggeredEvent(lambda t, y: t >= 0, noting(7)),
        TriggeredEvent(lambda t, y: t >= 0, lambda t, y: [y[0], 5], at_start=True),
        TriggeredEvent(lambda t, y: t >= 1, noting(8)),
        TriggeredEvent(lambda t, y: t > 0.3, noting(9), priority=9),
    ]
    solution = solve(eg.ODEProblem(still, (0, 1), [0, 0], events=events), t_eval=[0, 0.29, 0.3, 1])
    assert solution.y[0].T.tolist() == [[0, 0, 34216, 3421698], [5] * 4]


def test_the_seed_decides_among_equal_priorities():
    events = [TriggeredEvent(lambda t, y: t > 1, noting(k), priority=0) for k in (1, 2, 3)]
    problem = eg.ODEProblem(still, (0, 2), [0, 0], sweep={"y0[1]": np.zeros(6000)}, events=events)
    first = solve(problem)
    orders, counts = np.unique(first.y_final[:, 0], return_counts=True)
    assert orders.tolist() == [123, 132, 213, 231, 312, 321]
    assert abs(counts - 1000).max() < 200
    assert (solve(problem, seed=first.seed, batch_size=700).y_final == first.y_final).all()
    assert (solve(problem, seed=first.seed + 1).y_final != first.y_final).any()


def test_too_many_pending_firings_and_endless_cascades_fail_the_member():
    events = [
        TriggeredEvent(lambda t, y, lag: t % 1 > 0.5, delay=lambda t, y, lag: lag, max_pending=3),
        TriggeredEvent(
            lambda t, y, lag: y[0] > 0, lambda t, y, lag: -y, at_start=True, max_pending=1
        ),
        TriggeredEvent(lambda t, y, lag: y[0] < 0, lambda t, y, lag: -y, max_pending=1),
    ]
    sweep = {"lag": [2.2, 7.2, np.inf, -1, np.nan, 0], "y0[0]": [0, 0, 0, 0, 0, 1]}
    solution = solve(
        eg.ODEProblem(still, (0, 10), 0, (1.0,), sweep=sweep, events=events), on_failure="ignore"
    )
    assert solution.n_events[0][:3].tolist() == [8, 0, 0]
    ends = "SUCCESS", "ZENO", "SUCCESS", "MODEL_ERROR", "NOT_FINITE", "ZENO"
    assert solution.status.tolist() == [Status[name] for name in ends]


@pytest.mark.parametrize("options", [{}, {"dt": 0.3, "rtol": None, "dtype": "float32"}])
def test_other_kinds_of_event_set_them_off_and_are_set_off(options):
    events = [
        eg.TimedEvent([1.0], lambda t, y: [2, y[1]]),
        TriggeredEvent(lambda t, y: y[0] > 1, lambda t, y: [y[0], 3], delay=0.25),
        eg.Event(lambda t, y: y[1] - 1, lambda t, y: [-4, y[1]]),
        TriggeredEvent(lambda t, y: y[0] < -1, terminal=True),
    ]
    solution = solve(eg.ODEProblem(still, (0, 5), [0, 0], events=events), **options)
    assert solution.status[0] == Status.TERMINATED
    assert solution.t_final[0] == pytest.approx(1.25) and solution.y_final.tolist() == [[-4, 3]]


def test_a_threshold_that_is_moved_up_to_its_state_is_passed_again():
    events = [
        eg.TimedEvent([1, 2], lambda t, y: [y[0] + (2e-16 if t < 1.5 else 1), y[1]]),
        TriggeredEvent(lambda t, y: y[0] > y[1], lambda t, y: [y[0], y[0]]),
    ]
    solution = solve(eg.ODEProblem(still, (0, 3), [1, 1], events=events))
    assert solution.n_events[1][0] == 2


def test_a_constraint_that_jumps_in_time_turns_a_condition():
    def stepped(t, y):
        return [1, y[1] - (t > 2)]

    event = TriggeredEvent(lambda t, y: y[1] > 0.5, lambda t, y: [0, y[1]])
    problem = eg.ODEProblem(stepped, (0, 5), [0, 0], events=event, mass_matrix=np.diag([1, 0]))
    np.testing.assert_allclose(solve(problem).y_final, [[3, 1]])


def test_bounces_that_pile_up_end_the_member_on_its_floor():
    bounce = TriggeredEvent(
        lambda t, y, floor: y[0] < floor, lambda t, y, _: y * [1, -0.5], record=0
    )
    sweep = {"floor": [0.0, 1.0], "y0[0]": [0.5, 1.5]}
    problem = eg.ODEProblem(
        lambda t, y, floor: [y[1], -1], (0, 9), [0, 0], sweep=sweep, events=bounce
    )
    solution = solve(problem, on_failure="ignore")
    assert (solution.status == Status.ZENO).all()
    np.testing.assert_allclose(solution.t_final, 3, 1e-5)
    sunk = solve(problem.replace(events=replace(bounce, allow_zeno=True)))
    np.testing.assert_allclose(sunk.y_final[:, 1], -6, 1e-5)


def test_in_a_jump_process():
    events = [
        TriggeredEvent(lambda t, y: y[0] >= 5, lambda t, y: [0, y[1] + 1], record=0),
        TriggeredEvent(lambda t, y: t > 0, delay=0.5),
        TriggeredEvent(lambda t, y: t == 2 or t > 3, terminal=2),
    ]
    problem = eg.JumpProblem(lambda t, y: [9], [[1, 0]], (0, 5), [0, 0], paths=2000, events=events)
    solution = eg.solve_ensemble(problem, seed=1, backend="cpu")
    assert solution.y_final[:, 0].max() == 4
    assert (solution.y_final @ [1, 5]).mean() == pytest.approx(27, abs=0.5)
    np.testing.assert_allclose(solution.t_events[1][:, 0], 0.5)
    np.testing.assert_allclose(solution.t_events[2][:, :2], [[2, 3]] * 2000)


def test_on_the_past_of_a_delay_equation():
    event = TriggeredEvent(
        lambda t, y, lag, *, past: past(t - lag)[0] > 1,
        lambda t, y, lag, seen, *, past: [y[0], seen * past(t - 0.25)[0]],
        values=lambda t, y, lag, *, past: past(t - 0.5)[0],
        delay=1,
    )
    problem = eg.DDEProblem(lambda t, y, past, lag: [1, 0], (0, 4), [0, 0], (0.8,), events=event)
    solution = solve(problem, sensitivities=["lag"])
    assert solution.y_final[0, 1] == pytest.approx(1.3 * 2.55)
    assert solution.sensitivities["lag"].y_final[0, 1] == pytest.approx(1.3 + 2.55)


def test_misuse_is_refused():
    with pytest.raises(ValueError, match="delay must not be negative"):
        TriggeredEvent(still, delay=-1)
    with pytest.raises(TypeError, match="there is none"):
        TriggeredEvent(still, values=still)
    with pytest.raises(ValueError, match=r"needs true or false: write y\[0\] > 1"):
        solve(eg.ODEProblem(still, (0, 1), 0, events=TriggeredEvent(lambda t, y: y[0] - 1)))
