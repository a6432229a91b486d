"""Many events, which share their code."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp
from scipy.stats import norm

import ensemblegpu as eg
from ensemblegpu.kernel.events.grouping import MOST_UNGROUPED
from tests.common import TIGHT, solved

MANY = MOST_UNGROUPED + 4


def oscillator(t, y, w):
    return [w * y[1], -w * y[0]]


def thresholds(count):
    levels = np.linspace(-0.9, 0.9, count)
    return [
        eg.Event(lambda t, y, w, c=c: y[0] - c, direction=k % 3 - 1, record=4 * (k % 4 > 0) + k % 4)
        for k, c in enumerate(levels)
    ]


def as_scipy(event, *args):
    def condition(t, y):
        return event.condition(t, y, *args)

    condition.direction, condition.terminal = event.direction, event.terminal
    return condition


@pytest.mark.parametrize(
    "options", [TIGHT, {"method": "RK4", "dt": 0.004}, {"method": "Rodas4", **TIGHT}], ids=str
)
def test_thresholds_and_unlike_conditions_agree_with_scipy(backend, options):
    events = thresholds(30)
    events[3:3] = [eg.Event(lambda t, y, w, c=c: y[0] * y[1] - c) for c in (0.1, 0.2)]
    events[9:9] = [eg.Event(lambda t, y, w: np.sin(t) - 0.3), eg.Event(lambda t, y, w: t - 1)]
    events[20:20] = [eg.Event(lambda t, y, w: 0.5 - y[1], terminal=3)]
    rates = [0.7, 1.3, 2.0]
    problem = eg.ODEProblem(oscillator, (0, 7), [0, 1], sweep={"w": rates}, events=events)
    got = solved(backend, problem, **options)
    for row, w in enumerate(rates):
        own = [as_scipy(event, w) for event in events]
        model = lambda t, y, w=w: oscillator(t, y, w)  # noqa: E731
        wanted = solve_ivp(model, (0, 7), [0, 1], "DOP853", events=own, max_step=0.05, **TIGHT)
        assert_allclose(got.t_final[row], wanted.t[-1], rtol=1e-7)
        for k, event in enumerate(events):
            assert got.n_events[k][row] == len(wanted.t_events[k])
            kept = min(event.record, len(wanted.t_events[k]))
            times, states = got._t_events[k][row], got._y_events[k][row]
            assert_allclose(times[:kept], wanted.t_events[k][:kept], atol=1e-7)
            assert_allclose(states[:kept], wanted.y_events[k].reshape(-1, 2)[:kept], atol=1e-7)
            assert times.shape == (event.record,)
            assert np.isnan(times[kept:]).all() and np.isnan(states[kept:]).all()


def test_the_code_does_not_grow_with_like_events():
    def lines(count):
        problem = eg.ODEProblem(oscillator, (0, 1), [0, 1], (1.0,), events=thresholds(count))
        return eg.kernel_source(problem, backend="cuda").count("\n")

    assert lines(60) - lines(20) <= 40 * 5


def neurons(count, weight):
    def fire(i):
        def affect(t, y, drive):
            y = y.copy()
            y[i] = 0
            y[(i + 1) % count] += weight
            return y

        return eg.Event(lambda t, y, drive: y[i] - 1, affect, direction=1, record=12)

    inputs = np.geomspace(1.3, 2, count)
    events = [fire(i) for i in range(count)]
    model = lambda t, y, drive: drive * inputs - y  # noqa: E731
    return eg.ODEProblem(model, (0, 2.5), np.zeros(count), (1.0,), events=events), inputs


def spikes_and_end(inputs, weight, span):
    """The network's exact course, from spike to spike."""
    t, y, spikes = 0, np.zeros(len(inputs)), [[] for _ in inputs]
    while True:
        waits = np.log((inputs - y) / (inputs - 1))
        i, wait = waits.argmin(), min(waits.min(), span - t)
        t, y = t + wait, inputs + (y - inputs) * np.exp(-wait)
        if wait < waits[i]:
            return spikes, y
        y[i] = 1
        while y[i] >= 1:
            spikes[i].append(t)
            y[i], i = 0, (i + 1) % len(y)
            y[i] += weight


@pytest.mark.parametrize("count", [MANY, 30])
def test_a_ring_of_neurons_with_kicks_and_its_derivatives(backend, count):
    problem, inputs = neurons(count, 0.21)
    got = solved(backend, problem, sensitivities=["drive"], **TIGHT)
    (spikes, end), below, above = (
        spikes_and_end(drive * inputs, 0.21, 2.5) for drive in (1, 1 - 1e-6, 1 + 1e-6)
    )
    slopes = got.sensitivities["drive"]
    assert_allclose(got.y_final[0], end, atol=1e-7)
    assert_allclose(slopes.y_final[0], (above[1] - below[1]) / 2e-6, atol=1e-5)
    for k, times in enumerate(spikes):
        assert got.n_events[k] == len(times)
        assert_allclose(got.t_events[k][0, : len(times)], times, rtol=1e-7)
        shifts = np.subtract(above[0][k], below[0][k]) / 2e-6
        assert_allclose(slopes.t_events[k][0, : len(times)], shifts, rtol=1e-5)


def test_events_of_all_kinds_that_coincide_fire_in_their_order(backend):
    """Each appends its own digit to a number. Those after a terminal one still fire."""

    def event(k):
        def affect(t, y):
            return [y[0], 16 * y[1] + k, 1]

        how = {"terminal": k == 5, "record": 1}
        if k % 4 == 0:
            return eg.TimedEvent([1.0], affect, **how)
        if k % 4 == 1:
            return eg.Event(lambda t, y: (k + 1) * (y[0] - 1), affect, **how)
        if k % 4 == 2:
            return eg.StepEvent(lambda t, y: t > 0.99 + k / 1e4, affect, **how)
        return eg.TimedEvent(lambda: [1.0, 3.0 + k], affect, **how)

    events = [event(k) for k in range(MANY)]
    problem = eg.ODEProblem(lambda t, y: [1, 0, 0], (0, 2), [0, 0, 0], events=events)
    got = solved(backend, problem, method="Euler", dt=0.25)
    numbers = [int("0123456789abcdef"[:k] or "0", 16) for k in range(MANY + 1)]
    assert_array_equal([each[0, 0, 1] for each in got.y_events], numbers[:-1])
    assert (got.y_final[0, 1], got.t_final[0]) == (numbers[-1], 1)
    assert got.status == eg.Status.TERMINATED


@pytest.mark.parametrize("span", [(0, 3), (3, 0)])
def test_schedules_of_unequal_lengths(backend, span):
    lists = [np.linspace(0, 3, k % 4) if k % 2 else np.arange(k) / 3.5 for k in range(MANY)]
    doses = [
        eg.TimedEvent(times, None if k == 4 else lambda t, y, k=k: y + k, record=k)
        for k, times in enumerate(lists)
    ]
    got = solved(backend, eg.ODEProblem(lambda t, y: -y, span, 0, events=doses), **TIGHT)
    left = [k * np.exp(times - span[1]).sum() for k, times in enumerate(lists) if k != 4]
    assert_allclose(got.y_final[0, 0], sum(left), rtol=1e-8)
    for k, times in enumerate(lists):
        assert_allclose(got.t_events[k][0, : len(times)], times[:: 1 if span[1] else -1])


def test_the_gradient_in_the_times_sizes_and_levels_of_many_events(backend):
    def dose(k):
        def times(when, size, level):
            return [when[k] + j for j in range(2 + k % 2)]

        return eg.TimedEvent(times, lambda t, y, when, size, level: [y[0] + size[k], y[1]])

    def mark(k):
        def affect(t, y, *args):
            return [y[0], y[1] + t * (k + 1)]

        return eg.Event(lambda t, y, when, size, level: y[0] - level[k], affect, direction=-1)

    events = [make(k) for k in range(6) for make in (dose, mark)]
    inputs = np.array(
        [np.linspace(0.1, 0.8, 6), np.linspace(0.1, 0.2, 6), np.linspace(0.3, 0.8, 6)]
    )
    model = lambda t, y, when, size, level: [-y[0], 0]  # noqa: E731
    problem = eg.ODEProblem(model, (0, 4), [1, 0], tuple(inputs), events=events)
    options = {"backend": backend, "dtype": "float64", **TIGHT}
    _, pullback = eg.vjp(problem, ["when", "size", "level"], **options)
    gradient = np.array(list(pullback(y_final=np.ones((1, 2))).values()))
    for move in 1e-6 * np.random.default_rng(0).normal(size=(3, *inputs.shape)):
        above, below = (
            eg.solve_ensemble(problem.replace(args=tuple(x)), **options).y_final.sum()
            for x in (inputs + move, inputs - move)
        )
        assert_allclose((gradient * move).sum(), (above - below) / 2, rtol=1e-4)


def test_a_condition_that_fails_ends_only_its_member():
    events = [eg.Event(lambda t, y, w, c=c: np.sqrt(c + y[0] * w) - 9) for c in range(1, MANY)]
    problem = eg.ODEProblem(
        lambda t, y, w: [-1], (0, 2), 0, sweep={"w": [0.25, 1]}, events=events[::-1]
    )
    got = eg.solve_ensemble(problem, backend="cpu", on_failure="ignore")
    assert_array_equal(got.status, [eg.Status.SUCCESS, eg.Status.NOT_FINITE])
    assert_allclose(got.t_final, [2, 1], rtol=1e-4)


def test_barriers_of_noise_are_met_between_the_steps(backend):
    """By the reflection principle, a path has met a level twice as often as it ends beyond it."""
    levels = np.linspace(0.5, 1.5, MANY)
    events = [eg.Event(lambda t, y, i=i, c=c: y[i] - c, record=0) for i, c in enumerate(levels)]
    problem = eg.SDEProblem(
        lambda t, y: 0 * y,
        lambda t, y: np.ones(MANY),
        (0, 1),
        np.zeros(MANY),
        events=events,
        paths=2000,
    )
    got = solved(backend, problem, dt=0.1, seed=1)
    assert_allclose([(x > 0).mean() for x in got.n_events], 2 * norm.sf(levels), atol=0.04)
