"""Every part of the solver, on models whose arrays stay whole."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import ensemblegpu as eg

from ..common import reference, solved

N = 80
RATES = [0.5, 1.0]
START = 0.5 + 0.4 * np.sin(np.arange(N) * 6 * np.pi / N)
LAPLACIAN = np.roll(np.eye(N), 1, 0) - 2 * np.eye(N) + np.roll(np.eye(N), -1, 0)


def fisher(t, y, k):
    return k * (np.roll(y, 1) - 2 * y + np.roll(y, -1)) + y * (1 - y)


def problem(fun=fisher, start=START, span=(0, 2), **options):
    return eg.ODEProblem(fun, span, start, (1.0,), sweep={"k": RATES}, **options)


def exact(fun=fisher, k=RATES[0], start=START, **options):
    return reference(fun, (0, 2), start, (k,), **options)


@pytest.mark.parametrize(
    "method, options, tolerance",
    [(None, {}, 1e-5), ("Rodas5P", {}, 1e-5), ("RK4", {"dt": 0.05, "dtype": "float32"}, 1e-5)],
)
def test_a_stencil(backend, method, options, tolerance):
    solution = solved(backend, problem(), method, t_eval=[0.7, 2], **options)
    assert_allclose(solution.y[0].T, exact(t_eval=[0.7, 2]).y, atol=tolerance)


def test_a_hundred_thousand_stiff_states():
    n = 100_000
    x = np.arange(1, n + 1) * 40 * np.pi / (n + 1)

    def heat(t, y, k):
        return k * 1e5 * np.diff(np.pad(y, 1), 2)

    solution = solved("cpu", problem(heat, np.sin(x)), "Rodas5P")
    decay = np.exp(-2 * np.array(RATES) * 4e5 * np.sin(x[0] / 2) ** 2)
    assert_allclose(solution.y_final, np.outer(decay, np.sin(x)), atol=1e-5)


def test_complex_states_and_transforms(backend):
    waves = np.fft.fftfreq(N, 1 / N) ** 2 / N

    def free(t, psi, k):
        return -1j * k * np.fft.ifft(waves * np.fft.fft(psi))

    solution = solved(backend, problem(free, START + 0j), rtol=1e-8, atol=1e-10)
    expected = np.fft.ifft(np.exp(-1j * waves) * np.fft.fft(START))
    assert_allclose(solution.y_final[0], expected, atol=1e-7)


def test_events_and_summaries(backend):
    def mean(t, y, k):
        return y.mean() - 0.7

    events = [eg.Event(mean, affect=lambda t, y, k: 0.5 * y), eg.Event(lambda t, y, k: y[0] - 0.6)]
    summaries = {"mass": eg.Integral(lambda t, y, k: y @ (1 - y))}
    solution = solved(backend, problem(events=events), summaries=summaries, rtol=1e-8, atol=1e-10)
    first = exact(events=[mean, lambda t, y, k: y[0] - 0.6])
    (time,), (state,) = first.t_events[0], first.y_events[0]
    end = reference(fisher, (time, 2), 0.5 * state, (RATES[0],)).y[:, -1]
    assert_allclose([each[0, 0] for each in solution.t_events], np.ravel(first.t_events), 1e-6)
    assert_allclose(solution.y_final[0], end, 1e-6)
    assert_allclose(solution.summaries["mass"][0], (end + 0.5 * state - START).sum(), 1e-6)


def test_a_mask_that_jumps_is_located_in_every_element(backend):
    start = np.linspace(0.2, 0.9, N)
    speeding = problem(lambda t, y, k: k * np.where(y > 1, 2.0, 1.0), start)
    solution = solved(backend, speeding, sensitivities=["k"])
    assert_allclose(solution.y_final[0], 2 * start + 1, 1e-9)
    assert_allclose(solution.sensitivities["k"].y_final[0], 4, 1e-9)


def test_every_element_slides():
    solution = solved("cpu", problem(lambda t, y, k: -k * np.sign(y - 0.51)))
    assert_allclose(solution.y_final, 0.51, atol=1e-9)


def test_both_modes_of_derivative(backend):
    def linear(t, y, k, weights):
        return k * (LAPLACIAN @ y) + weights @ y

    random = np.random.default_rng(0)
    weights, seed = random.normal(size=(N, N)) / N, random.normal(size=N)
    ode = eg.ODEProblem(linear, (0, 1), START, (0.5, weights))
    options = {"backend": backend, "rtol": 1e-9, "atol": 1e-11}
    forward = eg.solve_ensemble(ode, sensitivities=["k"], **options).sensitivities["k"]
    gradient = eg.vjp(ode, ["k", "weights", "y0"], **options)[1](y_final=seed[None])
    matrix = 0.5 * LAPLACIAN + weights
    flow, in_k = scipy.linalg.expm_frechet(matrix, LAPLACIAN)
    in_weights = scipy.linalg.expm_frechet(matrix.T, np.outer(seed, START))[1]
    assert_allclose(forward.y_final[0], in_k @ START, atol=1e-7)
    assert_allclose(gradient["k"], seed @ in_k @ START, atol=1e-7)
    assert_allclose(np.squeeze(gradient["y0"]), seed @ flow, atol=1e-7)
    assert_allclose(np.squeeze(gradient["weights"]), in_weights, atol=1e-7)


@pytest.mark.parametrize("diffusion", [lambda t, y: 0.5 * y, lambda t, y: np.diag(0.5 * y)])
def test_noise(backend, diffusion):
    n = 400
    sde = eg.SDEProblem(lambda t, y: 0 * y, diffusion, (0, 1), np.ones(n), paths=16)
    logarithms = np.log(solved(backend, sde, "Milstein", dt=0.02, seed=1).y_final)
    assert_allclose([logarithms.mean(), logarithms.std()], [-0.125, 0.5], atol=0.025)
    assert logarithms.mean(axis=1).std() < 0.05


STARTS, AMOUNTS = np.arange(1000) * 0.01, np.linspace(1, 2, 1000)


def doses_in_a_loop(t, y, k):
    rate = 0
    for start, amount in zip(STARTS, AMOUNTS, strict=True):
        if start <= t < start + 0.001:
            rate += amount
    return rate - k * y


@pytest.mark.parametrize(
    "fun",
    [doses_in_a_loop, lambda t, y, k: AMOUNTS @ ((t >= STARTS) & (t < STARTS + 0.001)) - k * y],
)
def test_a_thousand_windows_in_time_are_all_found(backend, fun):
    solution = solved(backend, problem(fun, [0.0], (0, 10)))
    left = AMOUNTS * np.exp(-0.5 * (10 - STARTS)) * np.expm1(0.0005) / 0.5
    assert_allclose(solution.y_final[0], left.sum(), 1e-9)


def test_thousands_of_computed_times(backend):
    doses = eg.TimedEvent(lambda k: (np.arange(4001) + 0.5) / (1000 * k), lambda t, y, k: y + 1)
    solution = solved(backend, problem(lambda t, y, k: 0 * y, [0.0], events=[doses]))
    assert solution.y_final[:, 0].tolist() == [1000, 2000]
