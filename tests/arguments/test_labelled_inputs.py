"""Labelled numbers are matched by their labels, or refused."""

from collections import namedtuple

import numpy as np
import pytest

import ensemblegpu as eg

from ..common import affine, close

pd = pytest.importorskip("pandas")
xarray = pytest.importorskip("xarray")

STILL = eg.ODEProblem(affine, (0, 1), [0, 0], args=(0.0, 0.0), state_names=["S", "I"])
A = pd.Series([1.0, 2, 3], list("xyz"))
B = pd.Series([30.0, 10, 20], list("zxy"))


def ends(problem=STILL, backend="cpu", **changes):
    return eg.solve_ensemble(problem.replace(**changes), backend=backend).y_final.tolist()


def by_levels(series, names):
    index = pd.MultiIndex.from_arrays([[0, 0, 1], [0, 1, 0]], names=["i", "j"])
    return series.sort_index().set_axis(index).reorder_levels(names)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (A, B),
        (A.to_xarray(), B),
        (A.to_xarray(), B.to_xarray()),
        (A.set_axis([1, 1, 2]), 10 * A.set_axis([1, 1, 2])),
        (A, [10, 20, 30]),
        (A.to_numpy(), 10 * A),
        (by_levels(A, ["i", "j"]), by_levels(B, ["j", "i"])),
        (by_levels(A, ["i", "j"]), by_levels(B, ["j", "i"]).sort_index()),
    ],
)
def test_columns_are_aligned(a, b):
    assert ends(sweep={"y0[0]": a, "y0[1]": b}) == [[1, 10], [2, 20], [3, 30]]


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"a": A, "b": B.rename({"x": "w"})}, "must have the same labels"),
        ({"a": A, "b": pd.Series([1, 2, 3])}, "must have the same labels"),
        ({"a": A.set_axis([1, 1, 2]), "b": B.set_axis([2, 1, 1])}, "each once"),
        ({"a": A, "b": B, "y0[0]": [1, 2, 3]}, r"'y0\[0\]'\] has none to tell"),
        (
            {
                "a": xarray.DataArray([1, 2], dims="n"),
                "y0": xarray.DataArray(np.eye(2), dims=["s", "n"]),
            },
            "transpose",
        ),
        ({"y0": pd.DataFrame({"S": [1], "R": [2]})}, "state_names are"),
        ({"y0": [{"S": 1, "I": 2}, {"S": 1}]}, "labels of the first row"),
    ],
)
def test_columns_that_cannot_be_aligned_are_refused(sweep, message):
    with pytest.raises(ValueError, match=message):
        STILL.replace(sweep=sweep)


START = pd.Series({"I": 1.0, "S": 99.0})


@pytest.mark.parametrize("y0", [START, dict(START), START.to_xarray(), pd.Series([99, 1])])
def test_y0_is_matched_to_the_state_names(y0, backend):
    assert ends(eg.ODEProblem(affine, (0, 1), y0, (0.0, 0.0), state_names=["S", "I"]), backend) == [
        [99, 1]
    ]
    assert eg.compile_solver(STILL, backend=backend)(y0=y0).y_final.tolist() == [[99, 1]]
    assert ends(STILL._with_shared({"y0": y0})) == [[99, 1]]


def test_a_series_that_a_function_returns_is_matched(backend):
    def start(a, b):
        return pd.Series({"I": b, "S": 99.0})

    def flows(t, y, a, b):
        return pd.Series({"I": 10 * b, "S": 0.0})

    def jump(t, y, a, b):
        return pd.Series({"I": 2 * y[1], "S": y[0]})

    def either(a, b):
        return start(a, b) if b > 1 else pd.Series({"S": 99.0, "I": b})

    problem = STILL.replace(
        fun=flows, y0=start, events=eg.TimedEvent([1], jump), sweep={"b": [1.0]}
    )
    close(ends(problem, backend), [[99, 22]], 1e-12)
    with pytest.raises(ValueError, match="state_names are"):
        ends(problem, state_names=["S", "R"])
    with pytest.raises(ValueError, match="labels in different orders"):
        ends(problem, y0=either)


def test_a_named_tuple_is_matched_if_its_fields_are_the_states():
    same, other = namedtuple("Y", "I S")(1, 99), namedtuple("Y", "s0 i0")(99, 1)
    for y0 in same, other:
        assert ends(y0=y0) == ends(sweep={"y0": [y0]}) == [[99, 1]]


def test_names_may_come_later_or_from_y0_alone():
    nameless = STILL.replace(y0=START, state_names=None)
    assert ends(nameless) == [[1, 99]]
    assert ends(nameless, state_names=["S", "I"]) == [[99, 1]]
    assert ends(nameless, state_names=["ill", "well"]) == [[1, 99]]
    assert ends(nameless, y0={"S": 5, "I": 6}) == [[6, 5]]
    assert ends(nameless, y0=START[::-1], fun=affine) == [[99, 1]]
    assert ends(nameless, sweep={"y0": pd.DataFrame({"S": [5], "I": [6]})}) == [[6, 5]]
    with pytest.raises(TypeError, match="needs state_names"):
        eg.ODEProblem(affine, (0, 1), dict(START))


@pytest.mark.parametrize("labels", [["S", "R"], ["S", "S"], ["S"], ["S", "I", "R"]])
def test_other_labels_than_the_states_are_refused(labels):
    with pytest.raises(ValueError, match=r"but state_names are \['S', 'I'\]"):
        STILL.replace(y0=pd.Series(1.0, labels))


STARTS = pd.DataFrame({"I": [1.0, 2], "S": [99.0, 98]})


@pytest.mark.parametrize("kind", [dict, eg.grid])
@pytest.mark.parametrize(
    "rows", [STARTS, xarray.DataArray(STARTS), [STARTS.iloc[0], {"S": 98, "I": 2}]]
)
def test_a_swept_y0_is_matched(kind, rows):
    solution = eg.solve_ensemble(STILL.replace(sweep=kind(y0=rows)), backend="cpu")
    assert solution.y_final.tolist() == solution.sweep["y0"].tolist() == [[99, 1], [98, 2]]


@pytest.mark.parametrize("p", [namedtuple("P", "S I")(0, 0), pd.Series({"S": 0.0, "I": 0.0})])
def test_a_frame_is_matched_to_the_fields_of_the_input_that_it_sweeps(p):
    problem = eg.ODEProblem(lambda t, y, p: [*p], (0, 1), [0, 0], (p,), sweep={"p": STARTS})
    close(ends(problem), [[99, 1], [98, 2]], 1e-12)


def test_atol_is_matched():
    problem = STILL.replace(y0=[1e-6, 1], args=(-5.0, 0.0))
    steps = [
        eg.solve_ensemble(problem, backend="cpu", atol=atol).n_steps[0]
        for atol in ([1e-15, 1], {"I": 1, "S": 1e-15}, pd.Series({"I": 1, "S": 1e-15}), [1, 1e-2])
    ]
    assert steps[0] == steps[1] == steps[2] > steps[3]


def test_a_mass_matrix_is_matched():
    mass = pd.DataFrame([[4.0, 1], [0, 2]], ["I", "S"], ["I", "S"])  # 2 S' = 6 and 4 I' + S' = 6
    problem = STILL.replace(mass_matrix=mass, args=(0.0, 6.0))
    close(eg.solve_ensemble(problem, "Rodas5P", backend="cpu").y_final, [[3, 0.75]], 1e-9)


def test_cotangents_are_matched():
    problem = STILL.replace(sweep={"a": 0 * A}, y0=[1, 100])
    solution, pullback = eg.vjp(problem, "a", backend="cpu", t_eval=[0.5, 1])
    weights = pd.DataFrame({"I": B, "S": A}, B.index)
    close(pullback(y_final=weights)["a"], [1001, 2002, 3003], 1e-9)
    data = solution.to_xarray()
    weights = (data.member + 1) * xarray.ones_like(data.y).where(data.t == 0.5, 0)
    weights = weights.where(data.state == "I", 0).transpose("state", "member", "t")
    backward = weights.isel(dict.fromkeys(weights.dims, slice(None, None, -1)))
    close(pullback(y=backward)["a"], [50, 100, 150], 1e-9)
    with pytest.raises(ValueError, match="give it the same labels"):
        pullback(t_final=A.rename({"x": "w"}))


def test_a_tables_values_follow_its_axis():
    assert eg.Table(A, B)(1.5) == eg.Table([1, 2, 3], B.set_axis([3.0, 1, 2]))(1.5) == 15
    frame = pd.DataFrame({"t": [2.0, 1], "v": [20.0, 10]})
    with pytest.raises(ValueError, match="pair them by position"):
        eg.Table(frame.t.sort_values().set_axis([1, 0]), frame.v)


Backward = namedtuple("Backward", "I S")
NOBODY = Backward(0.0, 0.0)


@pytest.mark.parametrize("row", [pd.Series, dict])
@pytest.mark.parametrize("column", [list, iter, lambda rows: pd.Series(rows, dtype=object)])
def test_labelled_rows_are_matched_whatever_holds_them(row, column):
    rows = [row({"I": 1.0, "S": 2.0}), row({"S": 3.0, "I": 4.0})]
    assert ends(sweep={"y0": column(rows)}) == [[2, 1], [3, 4]]
    with pytest.raises(ValueError, match="label all, or none"):
        ends(sweep={"y0": column([[5.0, 6.0], *rows])})


def test_a_named_tuple_that_a_function_returns_is_matched():
    assert ends(y0=lambda a, b: Backward(1, 2)) == [[2, 1]]
    close(ends(fun=lambda t, y, a, b: Backward(1, 2)), [[2, 1]], 1e-12)
    assert ends(y0=lambda a, b: namedtuple("Other", "p q")(1, 2)) == [[1, 2]]


def test_a_frame_is_matched_to_the_fields_of_any_input():
    frame, still = pd.DataFrame({"S": [5.0], "I": [3.0]}), eg.ODEProblem(affine, (0, 1), 0, (0, 0))
    assert ends(still, y0=lambda a, b: [NOBODY.I], sweep={"NOBODY": frame}) == [[3]]
    rate = eg.ODEProblem(lambda t, y, p: [p["part"].I], (0, 1), [0], ({"part": NOBODY},))
    close(ends(rate, sweep={"p.part": frame}), [[3]], 1e-12)
    with pytest.raises(ValueError, match="its fields"):
        ends(rate, sweep={"p.part": frame.rename(columns={"I": "i"})})
    with pytest.raises(ValueError, match=r"such as 'p\.part'"):
        ends(rate, sweep={"p": frame})


def test_a_swept_series_is_still_a_series():
    given = pd.Series({"I": 0.0, "S": 0.0})
    problem = eg.ODEProblem(lambda t, y, p: [p.I * p["S"] ** 2], (0, 1), [0], (given,))
    problem = problem.replace(sweep={"p": pd.DataFrame({"S": [5.0], "I": [3.0]})})
    solution = eg.solve_ensemble(problem, backend="cpu", sensitivities=["p.S"])
    close(solution.y_final, [[75]], 1e-12)
    close(solution.sensitivities["p.S"].y_final, [[30]], 1e-12)


def test_a_column_of_objects_keeps_its_integers_and_booleans():
    stamps = pd.Series([1_700_000_000_000_000_001, 1_700_000_000_000_000_002], dtype=object)
    assert STILL.replace(sweep={"a": stamps}).sweep["a"].tolist() == stamps.tolist()
    flags = {"a": np.array([True, False], object)}
    close(ends(fun=lambda t, y, a, b: [a + a, 0], sweep=flags), [[2, 0], [0, 0]], 1e-12)


def test_a_part_of_a_sweep_under_another_name_is_refused():
    solver = eg.compile_solver(STILL.replace(sweep={"a": [0.0], "b": [1.0]}), backend="cpu")
    with pytest.raises(ValueError, match=r"'args\[0\]', which the problem sweeps as 'a'"):
        solver(sweep={"args[0]": [0.0]})
    close(solver(sweep={"args[0]": [0.0], "args[1]": [2.0]}).y_final, [[2, 2]], 1e-12)


def test_a_fused_function_refuses_series_that_pandas_would_pair_otherwise():
    total = eg.elementwise(lambda a, b: a + b)
    assert total(A, B.sort_index()).tolist() == [11, 22, 33]
    with pytest.raises(ValueError, match="different labels"):
        total(A, B)
