import os
import threading

import numpy as np
import pytest

import ensemblegpu as eg

from ..common import affine, close, lorenz_problem


def noise(t, y, a, b):
    return b + 0 * y


def test_batches_are_the_whole_solution_and_resume_anywhere(backend):
    problem = eg.SDEProblem(
        affine, noise, (0, 1), 1, (1, 1), sweep=eg.grid(a=[0, 1, 2], b=[1, 2]), paths=7
    )
    options = {"backend": backend, "dt": 0.1, "seed": 5}
    whole = eg.solve_ensemble(problem, **options)
    for start, size in ((0, None), (0, 10), (13, 8), (42, 3)):
        batches = list(eg.solve_batches(problem, start=start, batch_size=size, **options))
        assert [m for batch in batches for m in batch.members] == list(range(start, 42))
        for batch in batches:
            assert len(batch) <= (size or 42)
            assert (batch.y_final == whole.y_final[batch.members]).all()
            assert (batch.sweep["a"] == whole.sweep["a"][batch.members]).all()


def test_members_past_two_to_the_32(backend):
    axis = np.linspace(0, 1, 100_000)
    problem = eg.ODEProblem(affine, (0, 1), 0, (0, 0), sweep=eg.grid(y0=axis, b=axis))
    start = 2**32 + 2**31 + 5
    batch = next(eg.solve_batches(problem, start=start, batch_size=9, backend=backend))
    rows, columns = np.divmod(start + np.arange(9), 100_000)
    assert (batch.sweep["y0"] == axis[rows]).all()
    close(batch.y_final[:, 0], axis[rows] + axis[columns], 1e-14)


def test_bad_input_is_refused_before_the_first_batch():
    with pytest.raises(ValueError, match="start=2 is past the end"):
        eg.solve_batches(lorenz_problem(), start=2, backend="cpu")
    with pytest.warns(eg.SolverWarning, match="no seed"):
        eg.solve_batches(eg.SDEProblem(affine, noise, (0, 1), 1, (1, 1), paths=2), start=1, dt=1)


def test_failures_are_reported_when_first_met_and_in_total():
    y0 = np.where(np.arange(12) % 4 == 3, np.nan, 1)
    problem = eg.ODEProblem(affine, (0, 1), 1, (1, 0), sweep={"y0": y0})
    with pytest.warns(eg.SolverWarning) as seen:
        assert len(list(eg.solve_batches(problem, batch_size=2, backend="cpu"))) == 6
    assert [str(each.message)[:7] for each in seen] == ["1 of 4 ", "3 of 12"]


def test_python_threads_solve_at_once(backend):
    problems = [lorenz_problem(sweep={"rho": np.linspace(0, k, 500)}) for k in range(1, 7)]
    found = {}

    def solve(k):
        found[k] = eg.solve_ensemble(problems[k], backend=backend).y_final

    threads = [threading.Thread(target=solve, args=(k,)) for k in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for k, problem in enumerate(problems):
        assert (found[k] == eg.solve_ensemble(problem, backend=backend).y_final).all()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_solves_on_the_cpu():
    problem = lorenz_problem(sweep={"rho": np.linspace(0, 21, 20_000)})
    expected = eg.solve_ensemble(problem, backend="cpu").y_final
    if (child := os.fork()) == 0:
        is_same = False
        try:
            is_same = (eg.solve_ensemble(problem, backend="cpu").y_final == expected).all()
        finally:
            os._exit(0 if is_same else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_an_array_that_changes_between_batches_is_not_seen():
    data = np.ones(5000)

    def model(t, y, k, data):
        return data[0] + np.interp(y, np.arange(5000), data)

    problem = eg.ODEProblem(model, (0, 1), 0, (0, data), sweep={"y0": [0, 1]})
    batches = eg.solve_batches(problem, backend="cpu", batch_size=1)
    first = next(batches)
    data[:] = 3
    assert [first.y_final.item(), next(batches).y_final.item()] == pytest.approx([2, 3])
