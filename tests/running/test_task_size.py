"""A task or a batch takes along only the rows of the sweep that its members read."""

import pickle
from concurrent.futures import Executor, Future

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ensemblegpu as eg
from ensemblegpu import execution


class Pickling(Executor):
    """Runs each task at once from its pickle, and keeps the pickle's size."""

    def __init__(self):
        self.sizes = []

    def submit(self, function, *args):
        sent, future = pickle.dumps((function, args)), Future()
        self.sizes.append(len(sent))
        function, args = pickle.loads(sent)
        future.set_result(function(*args))
        return future


def noisy(sweep, paths):
    def drift(t, y, k, c):
        return c - k * y

    return eg.SDEProblem(drift, lambda t, y, k, c: [0.3], (0, 1), [1], sweep=sweep, paths=paths)


def rows(n):
    return {
        "k": np.linspace(1, 2, n),
        "c": np.linspace(-1, 1, n),
        "t_span[1]": np.linspace(1, 2, n),
    }


@pytest.mark.parametrize(
    "sweep", [rows(11), eg.grid(k=[1.0, 2, 3], c=np.linspace(0, 1, 5))], ids=["rows", "grid"]
)
def test_any_cut_gives_the_bits_of_a_plain_solve(backend, sweep):
    for paths, size in [(1, 4), (3, 2), (3, 7), (4, 8), (5, 31)]:
        problem, options = noisy(sweep, paths), {"backend": backend, "dt": 0.25, "seed": 7}
        plain = eg.solve_ensemble(problem, **options).y_final
        sent = eg.solve_ensemble(problem, executor=Pickling(), batch_size=size, **options)
        assert_array_equal(sent.y_final, plain)
        parts = eg.solve_batches(problem, batch_size=size, **options)
        assert_array_equal(np.concatenate([part.y_final for part in parts]), plain)


def test_a_task_is_as_small_for_a_long_sweep_as_for_a_short_one():
    def size(n):
        executor, options = Pickling(), {"backend": "cpu", "dt": 0.25, "seed": 7, "batch_size": 100}
        next(eg.solve_batches(noisy(rows(n), 3), executor=executor, **options))
        return max(executor.sizes)

    assert size(10**5) < size(200) + 100 < 20_000


def test_a_batch_hands_the_device_only_its_rows(backend, monkeypatch):
    lengths, run = [], execution.run

    def watched(job, *args, **options):
        lengths.extend(len(x) for x in job.shared.values() if isinstance(x, np.ndarray))
        return run(job, *args, **options)

    monkeypatch.setattr(execution, "run", watched)
    next(eg.solve_batches(noisy(rows(1000), 3), backend=backend, dt=0.25, batch_size=100))
    assert max(lengths) == 34
