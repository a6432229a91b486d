"""An affect that carries another event's condition across zero."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ensemblegpu as eg
from tests.common import solved


def kicked(backend, **how):
    kick = eg.TimedEvent(np.arange(5, 100, 5.0), lambda t, y: y + 0.6)
    spike = eg.Event(lambda t, y: y[0] - 1, lambda t, y: [0], **how)
    return solved(backend, eg.ODEProblem(lambda t, y: -y / 10, (0, 100), 0, events=[spike, kick]))


def test_a_kick_over_a_threshold_fires_it(backend):
    assert_allclose(kicked(backend, direction=1).t_events[0][0, :6], np.arange(15, 91, 15))


def test_a_kick_does_not_fire_against_the_direction_or_without_on_jump():
    assert kicked("cpu", direction=1, on_jump=False).n_events[0] == 0
    first = kicked("cpu", direction=-1).t_events[0][0, 0]
    assert_allclose(first, 15 + 10 * np.log(0.6 * (1 + np.exp(-0.5) + np.exp(-1))), rtol=1e-5)


def test_the_time_of_a_kicked_event_moves_with_the_kick(backend):
    kick = eg.TimedEvent(lambda when: [when], lambda t, y, when: y + 2)
    over = eg.Event(lambda t, y, when: y[0] - 2.5, terminal=True)
    problem = eg.ODEProblem(lambda t, y, when: [1], (0, 2), 0, (1.0,), events=[kick, over])
    got = solved(backend, problem, sensitivities=["when"]).sensitivities["when"]
    assert_allclose([got.t_final[0], got.y_final[0, 0]], 1)


@pytest.mark.parametrize("directed", [True, False])
def test_events_that_wrap_an_angle_do_not_undo_each_other(backend, directed):
    def wrap(sign):
        def affect(t, y, w):
            return y - sign * 2 * np.pi

        return eg.Event(lambda t, y, w: y[0] - sign * np.pi, affect, direction=sign * directed)

    rates = np.linspace(-7, 7, 40)
    problem = eg.ODEProblem(lambda t, y, w: [w], (0, 30), 0, sweep={"w": rates})
    got = solved(backend, problem.replace(events=[wrap(1), wrap(-1)]))
    assert_allclose(got.y_final[:, 0], (30 * rates + np.pi) % (2 * np.pi) - np.pi, atol=1e-9)


def test_a_cascade_fires_each_event_once():
    def neuron(i):
        def reset(t, y):
            return [0 if j == i else y[j] + 0.5 for j in range(3)]

        return eg.Event(lambda t, y: y[i] - 1, reset, direction=1)

    events = [neuron(i) for i in range(3)]
    problem = eg.ODEProblem(lambda t, y: [0, 0, 1], (0, 1.1), [0.2, 0.6, 0], events=events)
    got = solved("cpu", problem)
    assert [each[0] for each in got.n_events] == [1, 1, 1]
    assert_allclose([each[0, 0] for each in got.t_events], 1)
