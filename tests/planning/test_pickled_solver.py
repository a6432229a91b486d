"""A compiled solver goes to other processes, with its model as it was read."""

import multiprocessing
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import ensemblegpu as eg

from ..common import affine, ball, bounce, close, height

GAIN = 1.0
LEVELS = np.ones(5000)


def filling(t, y, rate, p):
    return [GAIN * rate + p["leak"] * np.interp(y[0], np.arange(5000), LEVELS)]


PROBLEM = eg.ODEProblem(filling, (0, 1), [0], (1.0, {"leak": 0.5}), sweep={"rate": [1.0, 2.0]})


def travelled(solver):
    return pickle.loads(pickle.dumps(solver))


def test_a_spawned_worker_solves_the_model_as_it_was_read(monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "GAIN", 10.0)
    monkeypatch.setattr(sys.modules[__name__], "LEVELS", np.full(5000, 2.0))
    solver = eg.compile_solver(PROBLEM, backend="cpu")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        close(pool.submit(solver).result().y_final, [[11], [21]], 1e-12)
        solver(sweep={"y0[0]": [1.0]})
        for call, expected in [
            ({"sweep": {"rate": np.array([3.0])}, "y0": [1], "t_span": (0, 2)}, [[63]]),
            ({"args": (1.0, {"leak": 2.0})}, [[14], [24]]),
            ({"sweep": {"y0[0]": [5.0]}}, [[16]]),
        ]:
            close(pool.submit(solver, **call).result().y_final, expected, 1e-12)
        with pytest.raises(eg.ModelError, match="came from a pickle"):
            pool.submit(solver, sweep={"p.leak": [1.0]}).result()


def test_it_travels_on_and_reads_an_unchanged_model_again(backend):
    solver = travelled(eg.compile_solver(PROBLEM, backend=backend))
    close(solver(args=(1.0, {"leak": 1.0})).y_final, [[2], [3]], 1e-12)
    close(solver(sweep={"p.leak": [4.0]}).y_final, [[5]], 1e-12)
    close(travelled(solver)().y_final, [[1.5], [2.5]], 1e-12)


def test_a_closure_travels_by_cloudpickle():
    cloudpickle = pytest.importorskip("cloudpickle")
    table, scale = eg.Table([0, 1], [0, 2]), [3.0]
    problem = eg.ODEProblem(
        lambda t, y, k: [k * scale[0] * table(t)], (0, 1), lambda k: [k], (1.0,)
    )
    solver = eg.compile_solver(problem, backend="cpu")
    scale[0] = 100.0
    close(pickle.loads(cloudpickle.dumps(solver))(args=(2.0,)).y_final, [[8]], 1e-9)


def test_a_flag_that_was_changed_after_the_reading_is_not_taken_for_the_old_one():
    solver = eg.compile_solver(eg.ODEProblem(signed, (0, 1), [0], (p := {"up": True},)))
    p["up"] = False
    close(travelled(solver)().y_final, [[1]], 1e-12)
    with pytest.raises(eg.ModelError, match="came from a pickle"):
        travelled(solver)(args=(p,))


def signed(t, y, p):
    return [1 if p["up"] else -1]


def test_events_summaries_derivatives_and_noise_travel():
    bouncing = eg.ODEProblem(ball, (0, 2), [1, 0], (9.8, 0.9), events=eg.Event(height, bounce))
    noisy = eg.SDEProblem(affine, affine, (0, 1), [1], (0.1, 0.2), paths=3)
    options = {"backend": "cpu", "dtype": "float32", "summaries": {"top": eg.Max(0)}, "t_eval": [1]}
    for problem, more in (bouncing, {"sensitivities": "e"}), (noisy, {"dt": 0.1, "seed": 4}):
        solver = eg.compile_solver(problem, **options, **more)
        assert travelled(solver)().to_dataframe().equals(solver().to_dataframe())


def test_a_solver_with_an_executor_stays_at_home():
    with ThreadPoolExecutor(1) as pool, pytest.raises(TypeError, match="compile one without"):
        pickle.dumps(eg.compile_solver(PROBLEM, backend="cpu", executor=pool))
