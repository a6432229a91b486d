"""Scripts that the tests run as `__main__`, where a worker cannot import the model."""

import contextlib
import multiprocessing
import os
import pickle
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


def check_studies(is_root=True, **where):
    """Schedules by row from a steady start, and what has no trajectory."""
    rates = np.linspace(1, 3, 23)
    times = [np.linspace(0.1, 1, row % 4) / k for row, k in enumerate(rates)]
    dose = eg.TimedEvent(times, lambda t, y, k, x: y + x, values=times, record=2, keep="last")
    start = eg.SteadyState([0], {"k": 2})
    dosed = eg.ODEProblem(lambda t, y, k: 1 - k * y, (0, 1), start, sweep={"k": rates}, events=dose)
    outputs = {"outputs": {"flux": lambda t, y, k: k * y}, "save_states": False}
    study = {"t_eval": times, "summaries": {"s": eg.Sum(0, times)}, "sensitivities": ["k"]}
    roots = eg.RootProblem(lambda y, k: y * y - k, 1, sweep={"k": rates})
    for solve, problem, options in [
        (eg.solve_ensemble, dosed, study | outputs),
        (eg.steady_state, dosed.replace(y0=[0], events=()), {}),
        (eg.solve_ensemble, roots, {}),
    ]:
        found = solve(problem, backend="cpu", batch_size=5, **options, **where)
        if is_root:
            assert_same(found, solve(problem, backend="cpu", **options))


def assert_same(found, expected):
    def arrays(s):
        return [
            *(s.t, s.y, s.y_final, s.outputs, s.summaries),
            s.t_final,
            s.status,
            s.members,
            *s.t_events,
            *(vars(d) for d in s.sensitivities.values()),
        ]

    for a, b in zip(arrays(found), arrays(expected), strict=True):
        np.testing.assert_equal(a, b)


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


GAIN = 1.0


def check_differences(comm):
    """The last rank is the odd one out."""
    import pandas

    global GAIN
    odd = int(comm.rank == comm.size - 1)

    def model(t, y, k, c, table):
        return -GAIN * k * c * y * table(t)

    def table(peak):
        return eg.Table(np.linspace(0, 1, 3), np.array([1, peak, 1.0]))

    rates = np.linspace(1, 2, 5000)
    problem = eg.ODEProblem(model, (0, 1), [1], (1, 1, table(2)), sweep={"k": rates})
    nudged = rates + odd * 1e-15 * (np.arange(5000) == 2345)
    stop = eg.TimedEvent([0.5 + odd / 10], terminal=True)
    calls = [eg.solve_ensemble, eg.compile_solver, eg.solve_batches, eg.ensemble_statistics]
    for call in calls:
        for text, changes, options in [
            ("sweep['k']. Give", {"sweep": eg.sample(8, {"k": (1, 2)})}, {}),
            ("sweep['k']. Give", {"sweep": {"k": nudged}}, {}),
            ("sweep's length", {"sweep": eg.grid(k=rates[odd:])}, {}),
            ("numbers in args", {"args": (1, 1 + odd, table(2))}, {}),
            ("tables", {"args": (1, 1, table(2 + odd))}, {}),
            ("or events", {"events": [stop]}, {}),
            ("y0, state_names", {"y0": [1 + odd], "state_names": ["ab"[odd]]}, {}),
            ("in rtol.", {}, {"rtol": 1e-6 / (1 + odd)}),
            ("in method.", {}, {"method": ["Tsit5", "Vern9"][odd]}),
            ("in t_eval.", {}, {"t_eval": [0.5, 1 - odd / 10]}),
            ("in batch_size.", {}, {"batch_size": 10 + odd}),
            ("in on_failure.", {}, {"on_failure": ["warn", "raise"][odd]}),
        ]:
            with raises(ValueError, text):
                call(problem.replace(**changes), comm=comm, **OPTIONS | options)
        GAIN = 1.0 + odd
        with raises(ValueError, "Rank 2 differs in the model and its events, or the globals"):
            call(problem, comm=comm, **OPTIONS)
        GAIN = 1.0
    frame = pandas.DataFrame({"k": rates}, [f"row {i + odd * (i == 2345)}" for i in range(5000)])
    with raises(ValueError, "in the sweep's labels."):
        eg.solve_ensemble(problem.replace(sweep=frame), comm=comm, **OPTIONS)
    for other in calls[1:]:
        with raises(ValueError, "the function that it called"):
            (other if odd else eg.solve_ensemble)(problem, comm=comm, **OPTIONS)
    with raises(ValueError, "in quantiles."):
        eg.ensemble_statistics(problem, quantiles=[0.5 + odd / 10], comm=comm, **OPTIONS)
    with raises(ValueError, "between 0 and 1"):
        eg.ensemble_statistics(problem, quantiles=[0.5 + odd], comm=comm, **OPTIONS)
    with raises(ValueError, "in start."):
        eg.solve_batches(problem, start=odd, comm=comm, **OPTIONS)
    solver = eg.compile_solver(problem, comm=comm, **OPTIONS)
    with raises(ValueError, "sweep['k']"):
        solver(sweep={"k": nudged})
    with raises(ValueError, "numbers in args"):
        solver(args=(1, 1 + odd, table(2)))

    # None of this changes a result.
    same = np.repeat(rates, 2).astype(">f8")[::2] if odd else rates
    own = {"threads": 1 + odd, "progress": ["auto", False][odd], "device": [None, 0][odd]}
    found = eg.solve_ensemble(problem.replace(sweep={"k": same}), comm=comm, **OPTIONS, **own)
    if comm.rank == 0:
        assert_same(found, eg.solve_ensemble(problem, **OPTIONS))


def check_quantiles(comm):
    y0, shares = np.random.default_rng(0).lognormal(size=60_000), (1e-4, 0.5, 0.9999)
    problem = eg.ODEProblem(lambda t, y: 0 * y, (0, 1), 0, sweep={"y0": y0})
    found = eg.ensemble_statistics(problem, quantiles=shares, comm=comm, **OPTIONS)
    np.testing.assert_allclose(found.quantiles[:, 1, 0], np.quantile(y0, shares), 1e-3)
    assert len(set(comm.allgather(pickle.dumps(found)))) == 1

    # A rank that fails in the middle of the tree leaves no other waiting.
    from ensemblegpu.execution.ranks import MpiRanks

    with contextlib.closing(MpiRanks(comm)) as ranks, raises(ZeroDivisionError, "zero"):
        ranks.merge_on_first(comm.rank, lambda own, other: 1 / (other - 1))


def ranks():
    from mpi4py import MPI

    from ensemblegpu.execution import ranks

    ranks._LARGEST_MESSAGE = 1000  # As results past 2 GB are, these are sent in pieces.
    comm = MPI.COMM_WORLD
    for rows in (0, 2, 401):
        members = check_spread(rows, comm.rank == 0, comm=comm)
        assert sorted(m for each in comm.allgather(members) for m in each) == list(range(3 * rows))
    check_studies(comm.rank == 0, comm=comm)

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
    check_differences(comm)
    check_quantiles(comm)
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
        check_studies(executor=executor)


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
