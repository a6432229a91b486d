"""Events, and the switches that are found by themselves."""

import math

import numpy as np
import pytest

import ensemblegpu as eg
from ensemblegpu import Status
from tests.common import TIGHT, ball, bounce, close, height, reference

FLOOR = eg.Event(height, bounce)


def cubic(t, y, a, b, c):
    """The derivative of (t - a)(t - b)(t - c)."""
    return (t - a) * (t - b) + (t - a) * (t - c) + (t - b) * (t - c)


@pytest.mark.parametrize("options", [{}, {"dt": 12.0}])
def test_several_crossings_in_one_step_are_found(backend, options):
    def first(t, y, *roots):
        return y[0]

    events = [first, eg.Event(first, direction=1), eg.Event(first, direction=-1, record=1)]
    for roots in ((-6, -2, 2), (-1, 1, 1.001)):
        for start, end in ((-8, 4), (4, -8)):
            y0 = math.prod(start - root for root in roots)
            problem = eg.ODEProblem(cubic, (start, end), y0, args=roots, events=events)
            solution = eg.solve_ensemble(problem, backend=backend, **options)
            met = roots if start < end else roots[::-1]
            close(solution._t_events[0][0], [*met, *[np.nan] * 5], 1e-9)
            close(solution._y_events[0][0, :3], 0, 1e-11)
            counts = [each[0] for each in solution.n_events]
            assert counts == ([3, 2, 1] if start < end else [3, 1, 2])


def test_the_earliest_event_wins_and_ties_fire_in_order(backend):
    def at_a(t, y, a, b):
        return y[0] - a

    def at_b(t, y, a, b):
        return t - b

    events = [
        eg.Event(at_a, lambda t, y, a, b: [y[0], y[1] + 1], terminal=True),
        eg.Event(at_b, lambda t, y, a, b: [y[0], y[1] * 10], terminal=True),
    ]
    sweep = {"a": [1, 0.5, 0.7], "b": [0.5, 1, 0.7]}
    problem = eg.ODEProblem(lambda t, y, a, b: [1, 0], (0, 4), [0, 1], sweep=sweep, events=events)
    solution = eg.solve_ensemble(problem, backend=backend, dt=2, t_eval=[0.25, 0.5, 0.7])
    close(solution.t_final, [0.5, 0.5, 0.7], 1e-15)
    assert solution.y_final[:, 1].tolist() == [10, 2, 20]
    close(solution.y[..., 1], [[1, 10, np.nan], [1, 2, np.nan], [1, 1, 20]], 0)
    assert (solution.status == Status.TERMINATED).all()


def test_a_scipy_event_that_starts_at_zero_does_not_fire_there(backend):
    def lands(t, y, g, e):
        return y[0]

    lands.terminal = True
    problem = eg.ODEProblem(ball, (0, 100), [0, 10], args=(0.5, 0), events=lands)
    close(eg.solve_ensemble(problem, backend=backend).t_final, 40, 1e-13)


@pytest.mark.parametrize("options", [{}, {"dt": 0.07}])
def test_an_event_on_a_stop_fires_once(backend, options):
    events = [lambda t, y: t - 0.98, lambda t, y: y[0] - 0.98, eg.TimedEvent([0.98])]
    problem = eg.ODEProblem(lambda t, y: 1, (0, 2), 0, events=events, tstops=[0.98])
    solution = eg.solve_ensemble(problem, backend=backend, **options)
    assert [count[0] for count in solution.n_events] == [1, 1, 1]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-13), ("float32", 2e-5)])
def test_a_ball_bounces_until_the_bounces_pile_up(backend, dtype, tolerance):
    def solve(y0, end, e, **options):
        problem = eg.ODEProblem(ball, (0, end), y0, (9.8, 0), sweep={"e": e}, events=FLOOR)
        t_eval = np.linspace(0, end, 200)
        options |= {"backend": backend, "dtype": dtype, "on_failure": "ignore", "t_eval": t_eval}
        return eg.solve_ensemble(problem, **options)

    drop = solve([50, 0], 4, [0.8])
    impact = math.sqrt(100 / 9.8)
    close(drop.t_events[0][0, 0], impact, tolerance)
    close(
        drop.y_final[0, 0], 0.8 * 9.8 * impact * (4 - impact) - 4.9 * (4 - impact) ** 2, tolerance
    )

    e = np.linspace(0, 0.9, 19)
    piled, speed = solve([1, 1], 12, e), math.sqrt(1 + 2 * 9.8)
    assert (piled.status == Status.ZENO).all()
    close(piled.t_final, (1 + speed) / 9.8 + 2 * speed / 9.8 * e / (1 - e), 100 * tolerance)
    assert np.nanmin(piled.y[..., 0]) >= 0
    assert (piled.y_final[:, 0] >= 0).all()


@pytest.mark.parametrize("options", [{}, {"dt": 0.01}, {"method": "Rodas5P"}, {"dtype": "float32"}])
@pytest.mark.parametrize(("floor", "direction"), [(0, 0), (100, -1)])
def test_a_ball_never_falls_through_the_floor(options, floor, direction):
    event = eg.Event(lambda t, y, g, e: y[0] - floor, bounce, direction=direction, record=0)
    sweep = eg.grid(e=np.linspace(0, 0.7, 50), g=np.linspace(9, 11, 100))
    problem = eg.ODEProblem(ball, (0, 5), [floor + 1, 0], sweep=sweep, events=event)
    solution = eg.solve_ensemble(problem, backend="cpu", on_failure="ignore", **options)
    assert (solution.status == Status.ZENO).all()
    close(solution.y_final[:, 0], floor, 1e-6)


def test_a_terminal_event_does_not_depend_on_t_eval(backend):
    def falling(t, y):
        return [y[1], -10 + 0.01 * y[1] ** 2]

    ground = eg.Event(lambda t, y: y[0], terminal=True)
    problem = eg.ODEProblem(falling, (0, 100), [1000, 0], events=ground)
    late, early = (
        eg.solve_ensemble(problem, backend=backend, t_eval=t) for t in ([50, 60], [1, 2])
    )
    assert late.t_final[0] == early.t_final[0] == pytest.approx(33.814700, abs=1e-5)
    assert np.isnan(late.y).all()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_roots_are_within_a_few_ulp_at_any_scale(dtype):
    when = np.geomspace(1e-12, 1e12, 49).astype(dtype).astype(float)
    event = eg.Event(lambda t, y, when: y[0] - when, terminal=True)
    sweep = {"when": when, "t_span[1]": 1000 * when}
    problem = eg.ODEProblem(lambda t, y, when: 1, (0, 1), 0, sweep=sweep, events=event)
    solution = eg.solve_ensemble(problem, backend="cpu", dtype=dtype)
    assert np.abs(solution.t_final / when - 1).max() < 8 * np.finfo(dtype).eps


def test_a_condition_faster_than_the_states_is_followed():
    rate = np.linspace(1, 40, 64)
    event = eg.Event(lambda t, y, rate: np.sin(rate * t) - 0.9, direction=1, record=0)
    problem = eg.ODEProblem(lambda t, y, rate: 0, (0, 50), 0, sweep={"rate": rate}, events=event)
    solution = eg.solve_ensemble(problem, backend="cpu")
    assert (solution.n_events[0] == (50 * rate - math.asin(0.9)) // (2 * math.pi) + 1).all()


def test_a_slow_crossing_fires_once():
    speed = np.geomspace(1e-2, 1, 200)
    event = eg.Event(lambda t, y, v: y[0] - 1000.01, lambda t, y, v: [y[0], y[1] + 1])
    problem = eg.ODEProblem(
        lambda t, y, v: [v, 0], (0, 3), [1000, 0], sweep={"v": speed}, events=event
    )
    for dtype in ("float64", "float32"):
        assert (eg.solve_ensemble(problem, backend="cpu", dtype=dtype).y_final[:, 1] == 1).all()


def test_spikes_are_counted_past_the_record_and_resets_fire_only_on_jump(backend):
    spike = eg.Event(lambda t, y, i: y[0] - 1, lambda t, y, i: 0, record=2, terminal=9)
    halfway = [eg.Event(lambda t, y, i: y[0] - 0.5, record=0, on_jump=x) for x in (False, True)]
    current = np.array([1.1, 1.5, 9])
    problem = eg.ODEProblem(
        lambda t, y, i: i - y, (0, 5), 0, sweep={"i": current}, events=[spike, *halfway]
    )
    solution = eg.solve_ensemble(problem, backend=backend, **TIGHT)
    period = np.log(current / (current - 1))
    assert solution.n_events[0].tolist() == [2, 4, 9]
    assert solution.n_events[1].tolist() == [2, 5, 9]
    assert solution.n_events[2].tolist() == [4, 9, 18]
    close(solution.t_final, [5, 5, 9 * period[2]], 1e-8)
    with pytest.warns(eg.SolverWarning, match="record=2") as seen:
        close(solution.t_events[0], np.outer(period, [1, 2]), 1e-8)
        close(solution.y_events[0], 1, 1e-12)
    assert len(seen) == 1


@pytest.mark.parametrize("options", [{}, {"dt": 0.03}])
def test_doses_on_a_schedule_of_each_members_own(backend, options):
    def dose(t, y, every):
        return y + 1

    events = [
        eg.TimedEvent(lambda every: [2 * every, 0, every], dose, record=3),
        eg.TimedEvent([3, 9], dose),
    ]
    every, t_eval = np.array([0.7, 1.5, 4]), np.array([0, 0.7, 1.5, 3])
    problem = eg.ODEProblem(
        lambda t, y, every: -y, (0, 3), 0, sweep={"every": every}, events=events
    )
    solution = eg.solve_ensemble(problem, backend=backend, t_eval=t_eval, **options)
    for i, gap in enumerate(every):
        ages = t_eval[:, None] - [0, gap, 2 * gap, 3]
        close(solution.y[i, :, 0], np.where(ages >= 0, np.exp(-ages), 0).sum(1), 1e-6)
    close(solution.t_events[0], [[0, 0.7, 1.4], [0, 1.5, 3], [0, np.nan, np.nan]], 0)
    assert solution.t_events[1].shape == (3, 0)


def test_timed_events_run_backward():
    event = eg.TimedEvent([0.25, 0.5, 0.5, 2], lambda t, y: y + t, record=4)
    problem = eg.ODEProblem(lambda t, y: 0, (1, 0), 0, events=event)
    solution = eg.solve_ensemble(problem, backend="cpu")
    close(solution.t_events[0][0], [0.5, 0.5, 0.25, np.nan], 0)
    assert solution.y_final[0, 0] == 1.25


def test_a_step_event_fires_after_each_step_in_which_it_holds(backend):
    wrap = eg.StepEvent(lambda t, y: y[0] > 0.6, lambda t, y: 0, terminal=2)
    problem = eg.ODEProblem(lambda t, y: 1, (0, 9), 0, events=wrap)
    solution = eg.solve_ensemble(problem, "Euler", backend=backend, dt=0.25)
    assert (solution.t_final[0], solution.y_final[0, 0]) == (1.5, 0)
    assert solution.y_events[0][0, :2, 0].tolist() == [0.75, 0.75]


def test_a_condition_that_is_nan_fails_its_member_there(backend):
    events = [lambda t, y, at: np.sqrt(y[0]) + 1, eg.Event(lambda t, y, at: t - at, terminal=True)]
    problem = eg.ODEProblem(lambda t, y, at: -1, (0, 9), 1, sweep={"at": [0.99, 5]}, events=events)
    solution = eg.solve_ensemble(problem, backend=backend, on_failure="ignore")
    assert solution.status.tolist() == [Status.TERMINATED, Status.NOT_FINITE]
    close(solution.t_final, [0.99, 1], 1e-12)


def test_a_sliding_mode_ends_as_zeno():
    hysteresis = [
        eg.Event(lambda t, y: y[0] - 1e-14, lambda t, y: [y[0], -1], direction=1),
        eg.Event(lambda t, y: y[0] + 1e-14, lambda t, y: [y[0], 1], direction=-1),
    ]
    problem = eg.ODEProblem(lambda t, y: [y[1], 0], (0, 5), [1, -1], events=hysteresis)
    solution = eg.solve_ensemble(problem, backend="cpu", on_failure="ignore")
    assert solution.status[0] == Status.ZENO
    close(solution.t_final, 1, 1e-9)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 2e-6), ("float32", 2e-4)])
def test_a_pulse_is_not_stepped_over(backend, dtype, tolerance):
    def gate(t, n, opens):
        c = 1 if opens < t < opens + 1 else 0
        return c * (1 - n) - n

    problem = eg.ODEProblem(gate, (0, 10), 0, sweep={"opens": [5, 8.5]})
    solution = eg.solve_ensemble(problem, backend=backend, dtype=dtype, t_eval=[6, 10])
    close(solution.y[..., 0], [[0.432332, 0.007918], [0, 0.432332 * math.exp(-0.5)]], tolerance)


@pytest.mark.parametrize("options", [{}, {"method": "Euler", "dt": 0.7}])
def test_a_train_of_pulses(backend, options):
    problem = eg.ODEProblem(lambda t, y: 1 if t % 10 < 0.1 else 0, (0, 1000), 0)
    close(eg.solve_ensemble(problem, backend=backend, **options).y_final, 10, 1e-11)
    back = problem.replace(t_span=(1000, -1000))
    close(eg.solve_ensemble(back, backend=backend, **options).y_final, -20, 1e-11)


def test_events_match_scipy_on_a_long_state():
    def ring(t, y):
        return np.roll(y, 1) - np.roll(y, -1)

    def level(t, y):
        return y[0] - 0.1

    y0 = np.sin(np.arange(30.0))
    solution = eg.solve_ensemble(
        eg.ODEProblem(ring, (0, 6), y0, events=level), backend="cpu", **TIGHT
    )
    exact = reference(ring, (0, 6), y0, events=level)
    count = len(exact.t_events[0])
    assert solution.n_events[0][0] == count > 1
    close(solution.t_events[0][0, :count], exact.t_events[0], 1e-8)
    close(solution.y_events[0][0, :count], exact.y_events[0], 1e-8)


def test_noise_is_never_let_through_a_barrier_in_silence():
    def solve(affect):
        event = eg.Event(lambda t, y: y[0], affect, record=0)
        still, noise = (lambda t, y: [0, 0]), (lambda t, y: [1, 0])
        problem = eg.SDEProblem(still, noise, (0, 1), [0.3, 0], events=event, paths=200)
        return eg.solve_ensemble(problem, backend="cpu", dt=0.01, seed=0)

    counted = solve(lambda t, y: [y[0], y[1] + 1])
    with pytest.warns(eg.SolverWarning, match="StepEvent"):
        reflected = solve(lambda t, y: [abs(y[0]), y[1]])
    has_failed = reflected.status == Status.ZENO
    assert (counted.y_final[has_failed, 1] > 0).all()
    # A path that only touched the barrier between steps may go on.
    assert has_failed[counted.y_final[:, 0] < 0].all() and reflected.y_final[:, 0].min() > -1e-12


def test_a_state_that_was_halted_on_a_root_may_be_sent_on_later():
    full = eg.Event(lambda t, y: y[0] - 1, lambda t, y: [y[0], 0])
    reopen = eg.TimedEvent([3], lambda t, y: [y[0], 1])
    problem = eg.ODEProblem(lambda t, y: [y[1], 0], (0, 5), [0, 1], events=[full, reopen])
    close(eg.solve_ensemble(problem, backend="cpu").y_final, [[3, 1]], 1e-12)


def test_a_condition_that_stays_at_zero_fires_where_it_gets_there():
    events = [lambda t, y: max(5.3 - y[0], 0), lambda t, y: 0 if y[0] % 10 > 7.7 else 1]
    problem = eg.ODEProblem(lambda t, y: 1, (0, 20), 0, events=events)
    solution = eg.solve_ensemble(problem, backend="cpu", dt=2)
    close(solution.t_events[0][0, :2], [5.3, np.nan], 1e-13)
    close(solution.t_events[1][0, :3], [7.7, 17.7, np.nan], 1e-13)


def test_a_root_between_an_infinite_and_an_undefined_condition_is_found():
    def condition(t, y):
        return np.inf if y[0] < 1 else np.sqrt(5 - y[0]) - 1

    problem = eg.ODEProblem(lambda t, y: 1, (0, 10), 0, events=[condition])
    solution = eg.solve_ensemble(problem, backend="cpu", dt=10, on_failure="ignore")
    assert solution.status[0] == Status.NOT_FINITE
    close([solution.t_events[0][0, 0], solution.t_final[0]], [4, 5], 1e-12)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_span_that_stands_for_infinity_hides_no_pulse(dtype):
    stop = eg.Event(lambda t, y: y[1] - 5, terminal=True)
    problem = eg.ODEProblem(lambda t, y: [1 < t < 2, 1], (0, 1e35), [0, 0], events=[stop])
    close(eg.solve_ensemble(problem, backend="cpu", dtype=dtype).y_final, [[1, 5]], 1e-5)


def test_switches_without_end_do_not_hang_a_fixed_step():
    problem = eg.ODEProblem(lambda t, y, p: t % p < p / 2, (0, 1), 0, sweep={"p": [0.01, 1e-14]})
    solution = eg.solve_ensemble(problem, "Euler", backend="cpu", dt=0.1, on_failure="ignore")
    assert solution.status.tolist() == [eg.Status.SUCCESS, eg.Status.ZENO]


@pytest.mark.parametrize(
    ("method", "mass", "counts"),
    [("Kvaerno3", 1, False), ("Rodas4", 1, True), ("Kvaerno3", 0, True)],
)
def test_a_stiff_or_algebraic_state_fires_once_for_each_root(method, mass, counts):
    def follower(t, y, level):
        return [1e7 * (np.sin(t) - y[0]), 0]

    count = (lambda t, y, level: [y[0], y[1] + 1]) if counts else None
    problem = eg.ODEProblem(
        follower,
        (0, 10),
        [0, 0],
        sweep={"level": np.linspace(1e-3, 0.9, 32)},
        events=eg.Event(lambda t, y, level: y[0] - level, count),
        mass_matrix=None if mass else np.diag([0, 1]),
    )
    assert (eg.solve_ensemble(problem, method, backend="cpu", rtol=1e-4).n_events[0] == 4).all()


@pytest.mark.parametrize("options", [{}, {"dt": 0.05}, {"dt": 0.05, "method": "RK4"}])
def test_an_affine_condition_fires_as_the_same_one_in_disguise_does(options):
    def solve(condition):
        sweep = {"level": np.linspace(-1.01, 1.01, 300)}
        problem = eg.ODEProblem(lambda t, y, level: [y[1], -y[0]], (0, 20), [0, 1], sweep=sweep)
        problem = problem.replace(events=eg.Event(condition, record=9))
        return eg.solve_ensemble(problem, backend="cpu", t_eval=[7.77], **options)

    plain = solve(lambda t, y, level: y[0] - level - t / 1e4)
    disguised = solve(lambda t, y, level: np.sinh(y[0] - level - t / 1e4))
    assert (plain.n_steps == disguised.n_steps).all()
    close(plain.t_events[0], disguised.t_events[0], 1e-8)
    close(plain.y, disguised.y, 1e-9)


def test_a_condition_that_is_armed_only_briefly_is_not_stepped_over():
    armed = eg.Event(lambda t, y: 70.05 - y[0] if 70 < t < 70.1 else 1, terminal=True)
    problem = eg.ODEProblem(lambda t, y: 1, (0, 1000), 0, events=armed)
    close(eg.solve_ensemble(problem, backend="cpu").t_final, 70.05, 1e-13)
