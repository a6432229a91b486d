"""`sweep=` may name only some of the problem's swept inputs, in either framework."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ensemblegpu as eg

from .problems import RELAXATION, TIGHT

K, LEVEL = np.array([0.5, 1.0, 2.0, 3.0]), np.array([0.25, 2.0, 0.25, 2.0])
TABLE = RELAXATION.replace(sweep={"level": LEVEL, "k": [9.0, 9.0, 8.0, 8.0]})
GRID = RELAXATION.replace(sweep=eg.grid(k=[9.0, 8.0], level=[0.25, 2.0]))


@pytest.fixture(params=["torch", "jax"])
def differentiate(request):
    """Gives the solution for a sweep of k, and the gradient of its first final states."""
    library = pytest.importorskip(request.param)

    def run(problem, k, others=(), **options):
        def total(k):
            sweep = {"k": k, **dict(others)}
            solution = getattr(eg, request.param).solve(problem, sweep=sweep, **options, **TIGHT)
            return solution.y_final[:, 0].sum(), solution

        if request.param == "jax":
            return library.jit(library.grad(total, has_aux=True))(k)[::-1]
        k = library.tensor(k, requires_grad=True)
        loss, solution = total(k)
        return solution, library.autograd.grad(loss, k)[0]

    return run


@pytest.mark.parametrize("problem", [TABLE, GRID], ids=["table", "grid"])
def test_the_other_columns_stay(differentiate, problem):
    solution, gradient = differentiate(problem, K)
    assert_allclose(gradient, (LEVEL - 1) * np.exp(-K), 1e-6)
    assert_allclose([solution.sweep["k"], solution.sweep["level"]], [K, LEVEL])


def test_all_names_replace_the_sweep_whether_swept_or_shared(differentiate):
    for inputs in ({"others": {"level": [3.0]}}, {"shared": {"level": 3.0}}):
        assert_allclose(differentiate(TABLE, K[:1], **inputs)[1], 2 * np.exp(-K[:1]), 1e-6)


@pytest.mark.parametrize("where", ["events", "t_eval", "summaries"])
def test_new_columns_without_labels_keep_each_rows_schedule(differentiate, where):
    pd = pytest.importorskip("pandas")
    times = pd.Series([0.25, 0.5, 0.75], ["a", "b", "c"]).groupby(level=0)
    problem, options = RELAXATION.replace(sweep=pd.DataFrame({"k": 1.0}, ["c", "a", "b"])), {}
    if where == "events":
        problem = problem.replace(events=eg.TimedEvent(times, record=1))
    else:
        options[where] = times if where == "t_eval" else {"t": eg.Sum(lambda t, *_: t, times)}
    solver = eg.compile_solver(problem, backend="cpu", **options)
    for found in solver(sweep={"k": K[:3]}), differentiate(problem, K[:3], **options)[0]:
        each = [*found.t_events, *found.summaries.values(), found.t][0]
        assert_allclose(np.ravel(each.tolist()), [0.75, 0.25, 0.5])


def test_other_rows_and_new_names_are_refused(differentiate):
    with pytest.raises(ValueError, match="sweep has 2 rows"):
        differentiate(TABLE, K[:2])
    with pytest.raises(ValueError, match="leaves out 'level'"):
        differentiate(TABLE, K, {"y0[0]": K})


def test_the_labels_of_a_frame(differentiate):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"k": 9.0, "level": LEVEL, "y0[0]": 1.0}, index=list("abcd"))
    problem = RELAXATION.replace(sweep=frame)
    solution, gradient = differentiate(problem, K, {"level": 2 * frame["level"]})
    assert_allclose(gradient, (2 * LEVEL - 1) * np.exp(-K), 1e-6)
    assert solution.to_dataframe().index.tolist() == list("abcd")
    with pytest.raises(ValueError, match="reindex the Series"):
        differentiate(problem, K, {"level": frame["level"][::-1]})


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_a_grid_is_a_part_too_and_the_kept_columns_are_not_copied(name):
    pytest.importorskip(name)
    for sweep in (eg.grid(k=K), {"k": K}):
        solution = getattr(eg, name).solve(TABLE, sweep=sweep, **TIGHT)
        assert_allclose(solution.y_final[:, 0], LEVEL + (1 - LEVEL) * np.exp(-K), 1e-6)
        assert np.shares_memory(solution.sweep["level"], TABLE.sweep["level"])
