"""A problem keeps its sweep's numbers, and a compiled solver's call may replace some of them."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ensemblegpu as eg
from ensemblegpu.arguments import tables as _tables
from ensemblegpu.support.device_arrays import to_numpy

from ..common import affine, close

LINES = eg.ODEProblem(affine, (0, 1), [0], args=(0.0, 0.0))
TABLE = LINES.replace(sweep={"b": [1.0, 2, 3, 4], "y0[0]": [10.0, 20, 30, 40]})


def ends(solution):
    return to_numpy(solution.y_final)[:, 0].round(9).tolist()


def test_a_call_replaces_some_columns_and_keeps_the_rest(backend):
    solver = eg.compile_solver(TABLE, backend=backend)
    solution = solver(sweep={"y0[0]": np.zeros(4)})
    assert ends(solution) == solution.sweep["b"].tolist() == [1, 2, 3, 4]
    assert ends(solver(sweep=eg.grid(b=[5.0, 6, 7, 8]))) == [15, 26, 37, 48]
    assert ends(solver()) == [11, 22, 33, 44]


def test_a_part_of_a_grid_has_a_value_for_each_row(backend):
    problem = LINES.replace(sweep=eg.grid({"b": [1.0, 2], "y0[0]": [10.0, 20]}))
    solver = eg.compile_solver(problem, backend=backend)
    assert ends(solver(sweep={"b": [1.0, 2, 3, 4]})) == [11, 22, 13, 24]
    with pytest.raises(ValueError, match=r"has 2 rows, but the problem's 'y0\[0\]'.* has 4"):
        solver(sweep=eg.grid(b=[3.0, 4]))


def test_kept_columns_may_be_on_the_device(backend):
    first = eg.solve_ensemble(TABLE, backend=backend, output="device")
    problem = LINES.replace(sweep={"y0": first.y_final, "b": np.zeros(4)})
    solution = eg.compile_solver(problem, backend=backend)(sweep={"b": np.ones(4)})
    assert ends(solution) == [12, 23, 34, 45]


def test_all_names_or_none_replace_the_sweep():
    solver = eg.compile_solver(TABLE, backend="cpu")
    assert ends(solver(sweep={"y0[0]": [5], "b": [1]})) == [6]
    assert ends(solver(sweep={"y0[0]": [5], "b": [1], "t_span[1]": [2]})) == [7]
    assert ends(solver(sweep={"t_span[1]": [2]})) == ends(solver(sweep={})) == [0]
    with pytest.raises(ValueError, match="'a', which the problem does not sweep"):
        solver(sweep={"a": np.zeros(4), "b": np.zeros(4)})


def test_a_part_of_a_frame_is_aligned():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(dict(TABLE.sweep), list("wxyz"))
    solver = eg.compile_solver(LINES.replace(sweep=frame), backend="cpu")
    for sweep in ({"b": -frame.b[::-1]}, -frame[["b"]][::-1], {"b": [-1.0, -2, -3, -4]}):
        table = solver(sweep=sweep).to_dataframe()
        assert table["y_final[0]"].round(9).to_dict() == {"w": 9, "x": 18, "y": 27, "z": 36}
    with pytest.raises(ValueError, match="same labels"):
        solver(sweep={"b": pd.Series(np.ones(4))})


class OnlyDLPack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


@pytest.mark.parametrize("kind", [dict, eg.grid])
@pytest.mark.parametrize(
    "view", [np.asarray, memoryview, OnlyDLPack, np.ma.array, lambda x: np.broadcast_to(x[:1], 5)]
)
def test_a_problem_does_not_follow_the_callers_array(kind, view):
    slopes = np.ones(200_000)
    problem = LINES.replace(sweep=kind(b=view(slopes)))
    slopes[:95] = 2
    solution = eg.solve_ensemble(problem, backend="cpu")
    close(solution.y_final, 1, 1e-12)
    assert (solution.sweep["b"] == 1).all()


def test_the_sweep_is_copied_once_and_cannot_be_written_to():
    column = TABLE.sweep["b"]
    solver = eg.compile_solver(TABLE.replace(t_span=(0, 2)), backend="cpu")
    solutions = solver(), solver(sweep={"y0[0]": np.ones(4)}), eg.vjp(TABLE, "b", backend="cpu")[0]
    assert all(solution.sweep["b"] is column for solution in solutions)
    with pytest.raises(ValueError, match="read-only"):
        column[0] = 0


def test_the_repeats_of_a_broadcast_array_are_not_copied():
    tracemalloc.start()
    sweep = LINES.replace(sweep={"y0": np.broadcast_to([1.0, 2], (10**7, 2))}).sweep
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**6 and sweep["y0"][-1].tolist() == [1, 2]


def test_only_a_huge_read_only_file_stays_on_disk(tmp_path, monkeypatch):
    np.save(path := tmp_path / "slopes.npy", np.arange(100.0))
    monkeypatch.setattr(_tables, "_MOST_BYTES_FROM_A_FILE", 400)
    for mode, rows, stays in ("r", 100, True), ("r", 10, False), ("r+", 100, False):
        mapped = np.load(path, mode)[:rows]
        problem = LINES.replace(sweep={"b": mapped})
        assert np.shares_memory(problem.sweep["b"], mapped) == stays
        assert ends(eg.solve_ensemble(problem, backend="cpu")) == list(range(rows))


def mixing(t, y, data):
    return data[0] + np.interp(y, np.arange(len(data)), data)


@pytest.mark.parametrize("size", [4, 5000])
def test_args_that_are_changed_in_place_are_seen_whole_or_not_at_all(size):
    data = np.ones(size)
    problem = eg.ODEProblem(mixing, (0, 1), [0], (data,))
    solver = eg.compile_solver(problem, backend="cpu")
    data[:] = 3
    assert ends(solver()) == [2]
    assert ends(eg.solve_ensemble(problem, backend="cpu")) == ends(solver(args=problem.args)) == [6]
    assert ends(solver()) == [2]


def test_a_pullback_differentiates_what_was_solved():
    data = np.arange(5000.0)
    problem = eg.ODEProblem(mixing, (0, 1), [1], (data,))
    _, pullback = eg.vjp(problem, "y0", backend="cpu")
    data *= 2
    close(pullback(y_final=[[1.0]])["y0"], np.e, 1e-5)


def test_times_tolerances_and_tables_are_copied():
    times, values, atol = np.array([0.5]), np.ones(2), np.array([1e-9])
    table, jump = eg.Table([0, 1], values), eg.TimedEvent(times, lambda t, y: y + t)
    problem = eg.ODEProblem(lambda t, y: [table(t)], (0, 1), [0], events=jump)
    solver = eg.compile_solver(problem, backend="cpu", atol=atol)
    times[:], values[:], atol[:] = 0.25, 7, np.nan
    assert ends(solver(sweep={"y0[0]": [1.0]})) == [2.5]


@pytest.mark.parametrize("late", ["batches", "another layout", "executor"])
def test_a_kernel_that_is_compiled_late_is_of_the_model_as_it_was_read(late):
    gain, rates = [len(late)], np.ones(2)  # Each case has a kernel of its own.
    problem = eg.ODEProblem(
        lambda t, y, a, b: [gain[0] * a[0] * b], (0, 1), [0], (rates, 1.0), sweep={"b": [1.0, 2]}
    )
    with ThreadPoolExecutor(1) as executor:
        options = {"backend": "cpu", "executor": executor if late == "executor" else None}
        kept = (eg.solve_batches if late == "batches" else eg.compile_solver)(problem, **options)
        gain[0] = rates[:] = 100
        solution = next(kept) if late == "batches" else kept(sweep=eg.grid(b=[1.0, 2]))
    assert ends(solution) == [len(late), 2 * len(late)]
