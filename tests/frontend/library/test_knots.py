"""Knots that differ from member to member: padded with NaN, repeated, or out of order."""

import bisect

import numpy as np
import pytest

import ensemblegpu as eg
from ensemblegpu.errors import ModelError

from ..harness import Model

NAN = np.nan


def lookups(x, knots, values):
    return [
        np.interp(x, knots, values),
        np.interp(x, knots, values, left=-1, right=-2),
        np.searchsorted(knots, x),
        np.searchsorted(knots, x, side="right"),
        bisect.bisect_left(knots, x),
    ]


@pytest.mark.parametrize("size", [4, 20])
@pytest.mark.parametrize("given", ["swept", "shifted", "args", "lists", "constant"])
def test_trailing_nan_is_padding(given, size):
    for length in (1, 2, size - 1, size):
        knots, values = np.full((2, size), NAN)
        knots[:length], values[:length] = np.arange(length) ** 1.5, np.cos(np.arange(length))
        rows = {"T": knots, "W": values}
        examples = {"swept": {"T": np.arange(size)[::-1] * 1.0, "W": np.zeros(size)}}
        function, args, options = {
            "swept": (lambda t, y, T, W: lookups(t, T, W), (), examples),
            "shifted": (lambda t, y, T, W: lookups(t + y[0], T + y[0], W), (), examples),
            "args": (lambda t, y, T, W: lookups(t, T, W), (knots, values), {}),
            "lists": (lambda t, y, T, W: lookups(t, T, W), (list(knots), list(values)), {}),
            "constant": (lambda t, y, T=knots, W=values: lookups(t, T, W), (), {}),
        }[given]
        model = Model(function, 1, args, **options)
        for x in (-1, 0, 0.5, 1, 2.9, 7.5, 200):
            expected = lookups(x, knots[:length], values[:length])
            np.testing.assert_allclose(model(x, [0.25], rows), expected, atol=1e-13)


def test_bisect_and_digitize_treat_padding_as_python_does():
    def counts(t, y, knots):
        return [bisect.bisect(knots, t), np.digitize(t, knots)]

    model = Model(counts, 1, swept={"knots": np.zeros(7)})
    for length in range(2, 8):
        knots = np.where(np.arange(7) < length, np.arange(7), NAN)
        for x in np.arange(-1, 8, 0.5):
            assert model(x, [0], {"knots": knots}).tolist() == counts(x, 0, knots)


def test_a_nan_that_is_no_padding_fails_the_member():
    swept = {"T": np.zeros(3), "lag": np.array(0.0)}
    model = Model(lambda t, y, T, lag: np.searchsorted(T + lag, t), 1, swept=swept)
    assert model(1.5, [0], {"T": [0, 1, NAN], "lag": 1}) == 1
    assert model(1.5, [0], {"T": [0, 1, 2], "lag": NAN}) is None
    assert model(1.5, [0], {"T": [0, NAN, 2], "lag": 0}) is None


@pytest.mark.parametrize("size", [4, 100])
@pytest.mark.parametrize("bad", [0, 2])
def test_knots_out_of_order_fail_their_member_wherever_it_stands(bad, size, backend):
    knots = np.tile(np.linspace(0, 3, size), (4, 1))
    knots[bad, [1, 2]] = knots[bad, [2, 1]]
    knots[1, size // 2 :] = NAN
    problem = eg.ODEProblem(lambda t, y, T: [np.interp(t, T, T)], (0, 3), [0.0], sweep={"T": knots})
    solution = eg.solve_ensemble(problem, backend=backend, on_failure="ignore")
    assert solution.status[bad] == eg.Status.MODEL_ERROR
    assert solution.success.sum() == 3
    end = knots[1, size // 2 - 1]
    np.testing.assert_allclose(solution.y_final[[1, 3], 0], [3 * end - end**2 / 2, 4.5], rtol=1e-6)


def test_new_args_are_checked_again():
    knots, model = np.arange(100.0), lambda t, y, T: np.searchsorted(T, t)
    reader = Model(model, 1, (knots,)).reader
    assert reader.rebind((2 * knots,)) is not None
    assert reader.rebind((-knots,)) is None
    assert reader.rebind((np.where(knots < 50, knots, NAN),)) is None
    with pytest.raises(ModelError, match="not in increasing order"):
        Model(model, 1, (-knots,))


@pytest.mark.parametrize("size", [4, 20])
def test_knots_may_be_selected_by_a_mask(size):
    def selected(t, y, knots, values):
        known = ~np.isnan(knots)
        times = knots[known]
        found = [np.searchsorted(times, t), times.searchsorted(t, "right")]
        nearest = np.nanargmin(abs(knots - t)), np.nanargmax(knots)
        return [np.interp(t, times, values[known], -1, -2), *found, *nearest]

    random, example = np.random.default_rng(0), np.arange(size) * 1.0
    model = Model(selected, 1, swept={"knots": example, "values": example})
    for _ in range(8):
        knots, values = np.where(random.random(size) < 0.4, NAN, example), random.random(size)
        knots[size // 2] = size // 2
        for t in [-1.0, *example[::3], *random.uniform(0, size, 4)]:
            got = model(t, [0], {"knots": knots, "values": values})
            np.testing.assert_allclose(got, selected(t, 0, knots, values), 1e-12)
    for knots in (example[::-1], example * NAN):
        assert model(1.0, [0], {"knots": knots, "values": example}) is None
