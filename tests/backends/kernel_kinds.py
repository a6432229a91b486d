"""Every kind of kernel, for the compilers and drivers that the rest of the suite does not reach.

To add one, write a check that runs it in float32 on the backend that it is given and asserts on
the answer. NVRTC and hipRTC then compile it, and Oclgrind watches it. That takes several seconds
for each kernel, so each packs in many features, and few members and steps. rusticl runs those that
are in `LIGHT`, in `other_drivers.py`.
"""

import math

import numpy as np
from numpy.testing import assert_allclose

import ensemblegpu as eg
from ensemblegpu.aggregation import summaries as sketches
from ensemblegpu.backends import select

from . import ir_kinds

KINDS = dict(ir_kinds.KINDS)
RATES = np.array([0.5, 1, 2])


def kind(check):
    KINDS[check.__name__.replace("_", " ")] = check
    return check


def solve(problem, method, backend, **options):
    options |= {"backend": backend, "dtype": "float32", "on_failure": "raise"}
    return eg.solve_ensemble(problem, method, **options)


def decay(t, y, k):
    return -k * y


@kind
def fixed_steps_on_a_grid_with_a_texture_and_a_loop(backend):
    ramp = eg.Table(np.arange(3.0), 2 * np.arange(3.0), texture=True)

    def model(t, y, a, b):
        while a > 1:
            a = a / 2
        return [1j * a * y[0], ramp(b)]

    sweep = eg.grid(a=[0.5, 3], b=[0.5, 1.25])
    problem = eg.ODEProblem(model, (0, 1), [1 + 0j, 0], args=(1.0, 1.0), sweep=sweep)
    solution = solve(problem, "RK4", backend, dt=0.1, t_eval=[0.5, 1])
    assert_allclose(solution.y[:, 0, 0], np.exp(0.5j * np.repeat([0.5, 0.75], 2)), rtol=1e-5)
    assert_allclose(solution.y_final[:, 1], [1, 2.5] * 2, rtol=1e-5)


@kind
def events_switches_and_summaries(backend):
    events = [
        eg.Event(lambda t, y, k: y[0] - 0.5, lambda t, y, k: [0, y[1]], record=2),
        eg.TimedEvent([0.3], lambda t, y, k: [y[0], y[1] + 1]),
    ]
    problem = eg.ODEProblem(
        lambda t, y, k: [k, 1 if t < 0.4 else 0],
        (0, 1.1),
        [0, 0],
        args=(1.0,),
        sweep={"k": RATES},
        events=events,
    )
    summaries = {"peak": eg.Max(0), "area": eg.Integral(1)}
    solution = solve(problem, "Tsit5", backend, t_eval=[0.2, 1.05], summaries=summaries)
    assert_allclose(solution.n_events[0], [1, 2, 4])
    assert_allclose(solution.y[:, 1], np.c_[1.05 * RATES % 0.5, [1.4] * 3], atol=1e-4)
    assert_allclose(solution.summaries["peak"], 0.5, rtol=1e-4)
    assert_allclose(solution.summaries["area"], 0.08 + 0.28 + 0.8, rtol=1e-3)


@kind
def many_events_in_loops(backend):
    def pair(c):
        dose = eg.TimedEvent([c, c + 2], lambda t, y, k: [y[0], y[1] + c])
        return eg.Event(lambda t, y, k: y[0] - c, record=1), dose

    levels = np.linspace(0.05, 0.45, 5)
    events = [event for c in levels for event in pair(c)]
    problem = eg.ODEProblem(
        lambda t, y, k: [k, 0], (0, 1), [0, 0], sweep={"k": RATES}, events=events
    )
    solution = solve(problem, "Euler", backend, dt=0.25)
    assert_allclose(np.hstack(solution.t_events[::2]), levels / RATES[:, None], rtol=1e-5)
    assert_allclose(solution.y_final[:, 1], levels.sum(), rtol=1e-6)


@kind
def timed_events_outputs_and_a_sum_by_row(backend):
    times, amounts = [[0.25], [], [0.1, 0.5]], [[1], [], [2, 4]]
    dose = eg.TimedEvent(times, lambda t, y, k, amount: y + amount, values=amounts)
    problem = eg.ODEProblem(lambda t, y, k: k, (0, 1), [0], sweep={"k": RATES}, events=dose)
    options = {"t_eval": [[0.5], [0.5, 1], [0.3]], "outputs": {"x": lambda t, y, k: y[0] - k * t}}
    total = eg.Sum(
        lambda t, y, k, weight: weight * y[0], [[1], [0.5, 1], []], values=[[0.5], [0.5, 1], []]
    )
    solution = solve(
        problem, "Euler", backend, dt=0.5, summaries={"s": total}, save_states=False, **options
    )
    assert_allclose(solution.outputs["x"], [[1, np.nan], [0, 0], [2, np.nan]], atol=1e-5)
    assert_allclose(solution.summaries["s"], [0.75, 1.25, 0], rtol=1e-5)


@kind
def a_root_and_a_rosenbrock_steady_state(backend):
    def surplus(t, y, k):
        return k - y * y

    problem = eg.RootProblem(lambda y, k: surplus(0, y, k), 1, sweep={"k": RATES})
    assert_allclose(solve(problem, None, backend).y_final[:, 0], np.sqrt(RATES), rtol=1e-4)
    problem = eg.ODEProblem(surplus, (0, 1), 1, sweep={"k": RATES})
    found = eg.steady_state(problem, backend=backend, dtype="float32", on_failure="raise")
    assert_allclose(found.y_final[:, 0], np.sqrt(RATES), rtol=1e-3)


@kind
def sliding_past_a_pulse(backend):
    def model(t, y, k):
        return [k - 3 * np.sign(y[0]), np.exp(-100 * (t - 1) ** 2)]

    solution = solve(eg.ODEProblem(model, (0, 2), [1, 0], sweep={"k": RATES}), None, backend)
    assert_allclose(solution.y_final, [[0, math.sqrt(math.pi) / 10]] * 3, atol=1e-3)


@kind
def rosenbrock_with_a_constraint_and_sensitivities(backend):
    problem = eg.ODEProblem(
        lambda t, y, k: [-k * y[0], y[0] ** 2 - y[1]],
        (0, 1),
        [1, 0.9],
        args=(1.0,),
        sweep={"k": RATES},
        mass_matrix=np.diag([1.0, 0]),
    )
    solution = solve(problem, "Rodas4", backend, sensitivities=["k"])
    assert_allclose(solution.y_final[:, 1], np.exp(-2 * RATES), rtol=2e-3)
    assert_allclose(solution.sensitivities["k"].y_final[:, 0], -np.exp(-RATES), rtol=2e-3)


@kind
def a_large_implicit_system_in_loops(backend):
    def chain(t, y, k):
        return k * (np.concatenate([[0], y[:-1]]) - y)

    problem = eg.ODEProblem(chain, (0, 1), np.eye(40)[0], args=(1.0,), sweep={"k": RATES[:2]})
    solution = solve(problem, "Kvaerno3", backend, dt=0.125)
    poisson = [[k**n * math.exp(-k) / math.factorial(n) for n in range(40)] for k in RATES[:2]]
    assert_allclose(solution.y_final, poisson, atol=1e-3)


@kind
def a_large_sparse_matrix_and_its_adjoint(backend):
    n = 72
    far = np.arange(n)
    np.random.default_rng(0).shuffle(far[::2])

    def mixing(t, y, k):
        return 50 * (y[far] + np.roll(y, 1) + y.mean() - 3 * y) - k.sum() * y

    problem = eg.ODEProblem(mixing, (0, 1), np.ones(n), args=(RATES / 3.5,))
    options = {"method": "Rodas4", "dt": 0.5, "backend": backend, "dtype": "float32"}
    solution, pullback = eg.vjp(problem, "k", **options)
    assert_allclose(solution.y_final, 1 / np.e, rtol=1e-3)
    assert_allclose(pullback(y_final=np.ones((1, n)))["k"], -n / np.e, rtol=1e-3)


@kind
def whole_arrays_with_tables_products_and_a_transform(backend):
    n = 72
    mean, wave = np.full((n, n), 1 / n) + 1e-9 * np.eye(n), np.cos(np.arange(n) * 2 * np.pi / n)

    def ring(t, y, k):
        return k * (np.roll(y, n // 2) - mean @ y) + np.fft.irfft(0.5 * np.fft.rfft(y))

    problem = eg.ODEProblem(ring, (0, 1), wave, args=(1.0,), sweep={"k": RATES[:2]})
    solution = solve(problem, "RK4", backend, dt=0.25)
    assert_allclose(solution.y_final, np.outer(np.exp(0.5 - RATES[:2]), wave), atol=1e-3)


@kind
def general_noise_with_outputs_inside_steps(backend):
    problem = eg.SDEProblem(
        lambda t, y: [1, 0], lambda t, y: [[0.3, 0.4], [0.6, 0.8]], (0, 1), [0, 0], paths=100
    )
    options = {"t_eval": [0.25, 1], "summaries": {"top": eg.Max(1)}}
    solution = solve(problem, "EulerMaruyama", backend, dt=0.5, seed=1, **options)
    assert (solution.summaries["top"] >= solution.y[..., 1].max(axis=1)).all()
    assert_allclose(solution.y[..., 1], 2 * (solution.y[..., 0] - solution.t), atol=1e-5)
    assert_allclose(solution.y[..., 1].std(axis=0), [0.5, 1], rtol=0.25)


@kind
def single_reactions_with_an_event_and_leaps_with_an_output(backend):
    def conversion(y0, **more):
        return eg.JumpProblem(
            lambda t, y, k: [k * y[0]], [[-1, 1]], (0, 1), y0, sweep={"k": RATES}, **more
        )

    enough = eg.Event(lambda t, y, k: y[1] - 2.5, terminal=True, record=0)
    solution = solve(conversion([100, 0], events=enough), "Gillespie", backend, seed=1)
    assert (solution.y_final == [97, 3]).all() and (solution.n_steps == 3).all()
    options = {"t_eval": [0.3], "outputs": {"made": 1}, "save_states": False}
    solution = solve(conversion([10**6, 0]), "TauLeaping", backend, dt=0.125, seed=1, **options)
    assert_allclose(solution.outputs["made"][:, 0], -1e6 * np.expm1(-0.3 * RATES), rtol=0.03)
    assert (solution.y_final.sum(axis=1) == 10**6).all()


@kind
def a_delay_with_a_sensitivity(backend):
    problem = eg.DDEProblem(lambda t, y, past, k: -k * past(t - 1), (0, 2), [1], sweep={"k": RATES})
    solution = solve(problem, "Tsit5", backend, sensitivities=["k"])
    assert_allclose(solution.y_final[:, 0], 1 - 2 * RATES + RATES**2 / 2, atol=1e-3)
    assert_allclose(solution.sensitivities["k"].y_final[:, 0], RATES - 2, atol=1e-3)


@kind
def elementwise_with_its_gradient(backend):
    fused = eg.elementwise(lambda x, y: math.sin(x) * y if x > 0.7 else y, backend=backend)
    x, y = np.float32(RATES), np.float32([[2], [3]])
    out, pullback = fused.vjp(x, y)
    factor = np.where(x > 0.7, np.sin(x), 1)
    assert_allclose(out, factor * y, rtol=1e-5)
    in_x, in_y = pullback(np.ones((2, 3), np.float32))
    assert_allclose(in_x, np.where(x > 0.7, 5 * np.cos(x), 0), rtol=1e-5)
    assert_allclose(in_y, np.full((2, 1), factor.sum()), rtol=1e-5)


@kind
def statistics_reduced_on_the_device(backend):
    problem = eg.ODEProblem(decay, (0, 1), 1, sweep={"k": RATES})
    options = {"backend": backend, "dtype": "float32", "dt": 0.5}
    statistics = eg.ensemble_statistics(problem, "Euler", t_eval=[1], **options)
    assert_allclose(statistics.var, ((1 - RATES / 2) ** 2).var(), rtol=1e-6)


@kind
def quantiles_sorted_on_the_device(backend):
    rates = np.random.default_rng(0).permutation(np.linspace(0, 1, 520))
    problem = eg.ODEProblem(decay, (0, 1), 1, sweep={"k": rates})
    options = {"backend": backend, "dtype": "float32", "dt": 0.5, "quantiles": [0.1, 0.5]}
    statistics = eg.ensemble_statistics(problem, "Euler", t_eval=[1], **options)
    expected = np.quantile((1 - rates / 2) ** 2, [0.1, 0.5])
    assert_allclose(statistics.quantiles.ravel(), expected, rtol=1e-6)
    (runtime,) = select(backend, None, "float32")
    if runtime.device.float64:  # An ensemble would need thousands of members to be thinned.
        ordered = np.arange(12, dtype=np.float32).reshape(6, 2)
        summary = sketches.thinned_on_device(ordered, np.array([0, 0.5]), runtime)
        assert_allclose(summary.points, [[2, 8], [3, 9]])


@kind
def an_adjoint_that_replays_from_checkpoints(backend):
    dose = eg.TimedEvent([0.5], lambda t, y, k: y + 1)
    problem = eg.ODEProblem(decay, (0, 1), [1, 2], args=(1.0,), sweep={"k": RATES}, events=dose)
    options = {"backend": backend, "dtype": "float32", "dt": 1 / 300, "t_eval": [0.25]}
    _, pullback = eg.vjp(problem, ["k", "y0"], "RK4", **options)
    gradients = pullback(y=np.ones((3, 1, 2)), y_final=np.ones((3, 2)))
    early, dosed, late = (np.exp(-RATES * t) for t in (0.25, 0.5, 1))
    assert_allclose(gradients["k"], -0.75 * early - dosed - 3 * late, rtol=1e-4)
    assert_allclose(gradients["y0"], (early + late).sum(), rtol=1e-4)
