"""Large models give IR whose size is linear in the number of states."""

import math

import numpy as np
import pytest

from ensemblegpu.errors import ModelError

from ..harness import Model, random_points

N = 120
MATRIX = np.random.default_rng(0).normal(size=(N, N))


def network(t, y, weights, gain):
    return -y + np.tanh(gain * weights @ y) + (weights.T - np.eye(N)) @ y


def kuramoto(t, phase, weights, gain):
    return gain * np.sum(weights * np.sin(phase[None, :] - phase[:, None]), axis=1)


def kuramoto_in_loops(t, phase, weights, gain):
    rates = np.zeros(N)
    for i in range(N):
        for j in range(N):
            if i != j:
                rates[i] += gain * weights[i][j] * math.sin(phase[j] - phase[i])
    return rates


def kuramoto_in_sums(t, phase, weights, gain):
    return [sum(weights[i, j] * np.sin(phase[j] - phase[i]) for j in range(N)) for i in range(N)]


def kuramoto_by_rows(t, phase, weights, gain):
    rates = np.zeros(N)
    for i in range(N):
        rates[i] = gain * np.sum(weights[i] * np.sin(phase - phase[i]))
    return rates


def gravity(t, y, weights, gain):
    position = y.reshape(-1, 2)
    offset = position[:, None] - position[None, :]
    distance = np.sqrt((offset**2).sum(axis=-1) + gain)
    return (offset / distance[..., None] ** 3).sum(axis=1).ravel()


@pytest.mark.parametrize(
    "function", [network, kuramoto, kuramoto_in_loops, kuramoto_in_sums, kuramoto_by_rows, gravity]
)
def test_all_to_all_coupling_becomes_loops(function):
    model = Model(function, N, (MATRIX, 0.3))
    assert model.size < 60 * N
    assert model.assert_matches(random_points(N, 1)) == 1


def test_a_thousand_states_in_a_python_loop():
    def heat(t, u):
        rates = [0.0] * len(u)
        for i in range(1, len(u) - 1):
            rates[i] = u[i - 1] - 2 * u[i] + u[i + 1] + (1 if u[i] > 0 else 0)
        return rates

    model = Model(heat, 1000)
    assert model.size < 8000 and model.assert_matches(random_points(1000, 1)) == 1


def test_a_long_sum_is_not_unrolled():
    def series(t, y):
        total = 0.0
        for k in range(1, 10**6):
            total += y[0] / k**2
        return total

    assert Model(series, 1).size < 40


def test_a_loop_that_never_ends_is_refused():
    def forever(t, y):
        names = []
        while True:
            names.append("x")

    with pytest.raises(ModelError, match="too large"):
        Model(forever, 1)
