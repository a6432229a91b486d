"""Scripts that the tests run as `__main__`, where a worker cannot import the model."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import numpy as np

import ensemblegpu as eg

OPTIONS = {"backend": "cpu", "t_eval": [0.5, 1]}


def problems(rows):
    scale = 2.0

    def decay(t, y, k):
        return -scale * k * y if t < 0.7 else 0 * y

    rates = np.linspace(0.1, 3, rows)
    ode = eg.ODEProblem(
        decay, (0, 1), [1, 2], sweep={"k": rates}, events=lambda t, y, k: y[0] - 0.5
    )
    sde = eg.SDEProblem(decay, lambda t, y, k: y, (0, 1), [1, 2], sweep={"k": rates}, paths=3)
    return [(ode, OPTIONS | {"sensitivities": ["k"]}), (sde, OPTIONS | {"dt": 0.05, "seed": 1})]


def assert_same(found, expected):
    def arrays(s):
        return [
            s.y,
            s.t_final,
            s.status,
            s.members,
            *s.t_events,
            *(d.y for d in s.sensitivities.values()),
        ]

    for a, b in zip(arrays(found), arrays(expected), strict=True):
        np.testing.assert_array_equal(a, b)


def check_spread(rows, is_root=True, **where):
    for problem, options in problems(rows):
        expected = eg.solve_ensemble(problem, **options)
        found = eg.solve_ensemble(problem, **options, **where)
        if is_root:
            assert_same(found, expected)
        assert is_root or found is None
    batches = list(eg.solve_batches(problem, batch_size=40, **options, **where))
    for batch in batches:
        assert_same(batch, expected[batch.members])
    statistics = eg.ensemble_statistics(problem, quantiles=[0.3], **options, **where)
    if rows:
        np.testing.assert_allclose(statistics.var, expected.y.var(0), 1e-12)
        np.testing.assert_allclose(statistics.quantiles[0], np.quantile(expected.y, 0.3, 0), 1e-12)
    return [member for batch in batches for member in batch.members.tolist()]


@contextlib.contextmanager
def raises(kind, text):
    try:
        yield
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__}")


def ranks():
    from mpi4py import MPI

    from ensemblegpu.execution import ranks

    ranks._LARGEST_MESSAGE = 1000  # As results past 2 GB are, these are sent in pieces.
    comm = MPI.COMM_WORLD
    for rows in (0, 2, 401):
        members = check_spread(rows, comm.rank == 0, comm=comm)
        assert sorted(m for each in comm.allgather(members) for m in each) == list(range(3 * rows))

    (ode, options), (sde, noisy) = problems(5)
    solver = eg.compile_solver(sde, comm=comm, **noisy | {"seed": None})
    first, second = solver(), solver()
    if comm.rank == 0:
        assert first.seed != second.seed
        assert_same(second, eg.solve_ensemble(sde, **noisy | {"seed": second.seed}))
    assert "cupy" not in sys.modules
    # Two ranks share six cores of a large machine, and the third is bound to two others.
    allowed = set(range(6)) if comm.rank < 2 else {6, 7}
    with mock.patch("os.sched_getaffinity", lambda _: allowed, create=True):
        assert eg.compile_solver(sde, comm=comm, **noisy)._options.threads == [3, 3, 2][comm.rank]
    with raises(ValueError, "rtol"):
        eg.solve_ensemble(ode, comm=comm, rtol=-1 if comm.rank == 1 else 1e-6, **options)
    with raises(ValueError, "the same call"):
        eg.solve_ensemble(problems(5 + comm.rank)[0][0], comm=comm, **options)
    failing = ode.replace(sweep={"k": [1, 1, np.nan]})
    with raises(eg.SolverError, "member 2"):
        eg.solve_ensemble(failing, comm=comm, on_failure="raise", **options)
    if comm.rank == 2:
        eg.execution.run = lambda *_, **__: 1 / 0
    with raises(ZeroDivisionError, "zero"):
        eg.solve_ensemble(ode, comm=comm, **options)


def pool():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        for rows in (0, 401):
            assert check_spread(rows, executor=executor) == list(range(3 * rows))


def dask():
    from dask.distributed import Client, LocalCluster

    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        Client(cluster) as client,
    ):
        assert check_spread(401, executor=client) == list(range(3 * 401))
        victim = min(client.run(os.getpid).values())
        problem, options = problems(40_000)[1]
        submitted, submit = threading.Semaphore(0), client.submit

        def counted(*arguments, **keywords):
            submitted.release()
            return submit(*arguments, **keywords)

        def kill():
            for _ in range(12):
                submitted.acquire()
            os.kill(victim, signal.SIGKILL)

        client.submit = counted
        threading.Thread(target=kill, daemon=True).start()
        found = eg.solve_ensemble(problem, executor=client, batch_size=2000, **options)
        assert_same(found, eg.solve_ensemble(problem, **options))
        while victim in client.run(os.getpid, on_error="ignore").values():
            time.sleep(0.1)


if __name__ == "__main__":
    warnings.simplefilter("error", eg.SolverWarning)
    globals()[sys.argv[1]]()
    print("all held")
