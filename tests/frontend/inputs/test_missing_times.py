"""NaN among the times of an event: padding is passed over, and any other fails the member."""

import numpy as np
import pytest
from numpy import inf, nan

import ensemblegpu as eg

TABLE = np.array([[0.1, 0.2, 0.3], [0.1, nan, nan], [0.1, nan, 0.3]])
FAILS = -1


def doses(times, args=(1.0, 0.0), backend="cpu", **sweep):
    """How many each member got."""
    event = eg.TimedEvent(times, lambda t, y, *args: y + 1)
    problem = eg.ODEProblem(
        lambda t, y, x, lag: [0], (0, 1), [0], args, sweep=sweep, events=[event]
    )
    solution = eg.solve_ensemble(problem, backend=backend, on_failure="ignore")
    return np.where(solution.success, solution.y_final[:, 0], FAILS).tolist()


def test_a_swept_time_that_is_nan_fails_its_member(backend):
    assert doses(lambda x, lag: [lag], backend=backend, lag=[0.5, nan, inf]) == [1, FAILS, 0]


def test_padding_stays_padding_through_arithmetic(backend):
    rows = np.vstack([TABLE, [nan] * 3, TABLE[1]])
    got = doses(lambda x, lag: 2 * x + lag, backend=backend, x=rows, lag=[0.1] * 4 + [nan])
    assert got == [3, 1, FAILS, 0, FAILS]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (lambda x, lag: np.concatenate([x, x + 0.5]), [6, 2, FAILS]),
        (lambda x, lag: np.sort(x), [3, 1, FAILS]),
        (lambda x, lag: np.cumsum(x), [3, 1, FAILS]),
        (lambda x, lag: [x[0], np.sqrt(x[1] - 0.25)], [FAILS, 1, FAILS]),
    ],
)
def test_padding_is_followed_through_the_function(times, expected):
    assert doses(times, x=TABLE) == expected


@pytest.mark.parametrize("kind", [list, tuple, np.array])
def test_padding_in_args(kind):
    assert doses(lambda x, lag: np.array(x) + lag, (kind([0.1, nan]), 0.0), lag=[0, nan]) == [
        1,
        FAILS,
    ]
    assert doses(lambda x, lag: x, (kind([nan, 0.1]), 0.0)) == [FAILS]
    assert doses(lambda x, lag: [*x, lag], (kind([0.1, 0.2]), nan)) == [FAILS]


def test_a_nan_in_the_code_is_padding_only_at_the_end():
    assert doses(lambda x, lag: [0.1, 0.2 if lag else nan], lag=[1, 0]) == [2, 1]
    assert doses(lambda x, lag: [0.1 if lag else nan, 0.2], lag=[1, 0]) == [2, FAILS]
    assert doses(lambda x, lag: [np.floor(lag) % 2], lag=[0.5, nan]) == [1, FAILS]


def test_a_row_of_a_shared_table():
    assert doses(lambda x, lag: TABLE[int(lag)], lag=[0, 1, 2]) == [3, 1, FAILS]
    assert doses(lambda x, lag: x[int(lag)], (TABLE, 0), lag=[0, 1, 2]) == [3, 1, FAILS]
