"""Tables as people save them are sweeps, and no unit or missing value is dropped on the way in."""

import decimal
from collections import deque

import numpy as np
import pytest
import scipy.stats

import ensemblegpu as eg

from ..common import affine, close

LINES = eg.ODEProblem(affine, (0, 1), [0, 0], args=(0.0, 0.0))
COLUMNS = {"b": [1, 2], "a": [False, False], "y0": [[10.0, 0], [20.0, 0]]}


def solved(sweep):
    return eg.solve_ensemble(LINES.replace(sweep=sweep), backend="cpu")


def assert_solves(sweep):
    close(solved(sweep).y_final, [[11, 1], [22, 2]], 1e-12)


def test_arrow_tables():
    pa = pytest.importorskip("pyarrow")
    table = pa.table(COLUMNS)
    assert_solves(table)
    assert_solves(table.to_batches()[0])
    assert_solves(pa.concat_tables([table[:1], table[:0], table[1:]]))
    assert_solves(table.set_column(0, "b", pa.array([1, 2]).dictionary_encode()))
    assert_solves(table.set_column(0, "b", pa.array(map(decimal.Decimal, "12"))))
    assert_solves(table.set_column(2, "y0", pa.array(COLUMNS["y0"], pa.list_(pa.float32(), 2))))
    with pytest.raises(ValueError, match="two columns of the same name"):
        solved(table.append_column("b", table["b"]))


def test_a_parquet_file_keeps_the_index_that_pandas_stored(tmp_path):
    pd, parquet = pytest.importorskip("pandas"), pytest.importorskip("pyarrow.parquet")
    levels = pd.MultiIndex.from_tuples([("p", 3), ("q", 1)], names=["site", None])
    for index in (
        pd.Index([7, 3, 4])[:2],
        pd.Index(["p", "q"], name="id"),
        pd.RangeIndex(5, 7),
        levels,
    ):
        pd.DataFrame(COLUMNS, index).to_parquet(path := tmp_path / "sweep.parquet")
        assert_solves(table := parquet.read_table(path))
        assert_solves(pd.read_parquet(path, dtype_backend="pyarrow"))
        pd.testing.assert_index_equal(solved(table).to_dataframe().index, index)
    pd.DataFrame(COLUMNS).astype({"b": float}).set_index("b").to_parquet(path)
    assert_solves(parquet.read_table(path))


def test_an_index_that_is_named_as_an_input_is_warned_of():
    frame = pytest.importorskip("pandas").DataFrame(COLUMNS)
    with pytest.warns(UserWarning, match="index is named 'b'.*reset_index"):
        solved(frame.groupby("b").first())


def test_a_row_with_no_group_gets_only_padding():
    pd = pytest.importorskip("pandas")
    amounts = pd.Series([1, 2, 4]).groupby(["a", "c", "a"])
    weights = pd.Series([10.0, 20.0, 30.0, 40.0], ["c", "b", "a", "c"])

    def solve(weights):
        def infusion(t, y, amounts, weight):
            return weight + np.nansum(amounts)

        sweep = {"amounts": amounts, "weight": weights}
        return eg.solve_ensemble(eg.ODEProblem(infusion, (0, 1), [0], sweep=sweep), backend="cpu")

    np.testing.assert_allclose(solve(weights).y_final[:, 0], [12, 20, 35, 42])
    with pytest.raises(ValueError, match="same length"):
        solve(weights.drop("a"))


def test_polars_frames():
    pl = pytest.importorskip("polars")
    assert_solves(frame := pl.DataFrame(COLUMNS))
    assert_solves(frame.with_columns(pl.col("y0").list.to_array(2)))


def test_a_dask_frame_keeps_its_index():
    pd, dd = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    frame = dd.from_pandas(pd.DataFrame({"b": [1.0, 2.0]}, [7, 9]), npartitions=2)
    assert solved(frame).to_dataframe()["y_final[0]"].round(9).to_dict() == {7: 1, 9: 2}


def test_a_fits_file(tmp_path):
    tables, fits = pytest.importorskip("astropy.table"), pytest.importorskip("astropy.io.fits")
    tables.Table(COLUMNS).write(path := tmp_path / "sweep.fits")
    assert_solves(tables.Table.read(path))
    assert_solves(fits.getdata(path))


@pytest.fixture(params=["pandas", "pyarrow", "polars"])
def table_of(request):
    library = pytest.importorskip(request.param)
    if request.param == "pandas":
        return lambda columns: library.DataFrame(columns).convert_dtypes()
    return library.table if request.param == "pyarrow" else library.DataFrame


@pytest.mark.parametrize("values", [[1.5, None], [1, None], [True, None], [[1.0], [None]]])
def test_a_missing_value_is_refused(table_of, values):
    with pytest.raises(
        (ValueError, TypeError), match=r"sweep\['b'\] (has missing|must be numeric)"
    ):
        solved(table_of({"b": values}))


def test_a_column_of_text_is_refused_with_a_remedy(table_of):
    with pytest.raises(TypeError, match=r"sweep\['id'\] must be numeric.*'p'.* DataFrame's index"):
        solved(table_of({"b": [1, 2], "id": ["p", "q"]}))


def test_a_table_as_y0_is_matched_and_may_miss_nothing(table_of):
    named = LINES.replace(state_names=["S", "I"])
    starts = named.replace(sweep={"y0": table_of({"I": [1.5], "S": [99.5]})}).sweep["y0"]
    assert starts.tolist() == [[99.5, 1.5]]
    with pytest.raises(ValueError, match="has missing"):
        named.replace(sweep={"y0": table_of({"I": [1.5, None], "S": [99.5, 1]})})


def test_a_mask_is_found_wherever_it_is():
    class Variable:
        def __array__(self, dtype=None, copy=None):
            return masked

    masked = np.ma.array([1.0, -999], mask=[0, 1])
    records = np.ma.array([(1.0,), (2.0,)], dtype=[("b", float)])
    records[1] = np.ma.masked
    for sweep in {"y0": [masked, masked]}, {"b": list(masked)}, {"b": Variable()}, records:
        with pytest.raises(ValueError, match="mask would be lost"):
            solved(sweep)


@pytest.fixture(params=["astropy", "pint", "timedelta"])
def with_unit(request):
    if request.param == "astropy":
        return lambda x: x * pytest.importorskip("astropy.units").percent
    if request.param == "pint":
        return lambda x: pytest.importorskip("pint").Quantity(x, "percent")
    return lambda x: np.asarray(x).astype("m8[ns]")[()]


def run(**options):
    return eg.solve_ensemble(LINES, backend="cpu", **options)


PLACES = {
    "sweep": lambda q: solved({"b": q([1, 2])}),
    "list": lambda q: solved({"b": [1, q(2)]}),
    "rows": lambda q: solved({"y0": [q([1, 2]), q([1, 2])]}),
    "objects": lambda q: solved({"b": np.fromiter([1.0, q(2)], object)}),
    "deque": lambda q: solved({"b": deque([q(2)])}),
    "distribution": lambda q: eg.sample(4, {"b": scipy.stats.norm(0, scale=q(1))}),
    "grid": lambda q: eg.grid(b=q([1, 2])),
    "sample": lambda q: eg.sample(4, {"b": (q(1), q(2))}),
    "y0": lambda q: LINES.replace(y0=[q(1), 0]),
    "t_span": lambda q: LINES.replace(t_span=q([0, 1])),
    "tstops": lambda q: LINES.replace(tstops=q([1])),
    "mass_matrix": lambda q: LINES.replace(mass_matrix=q(np.eye(2))),
    "t_eval": lambda q: run(t_eval=q([0, 1])),
    "dt": lambda q: run(dt=q(1)),
    "atol": lambda q: run(atol=q(1)),
    "max_step": lambda q: run(max_step=q(1)),
    "max_steps": lambda q: run(max_steps=q(100)),
    "times": lambda q: eg.TimedEvent(q([1, 2])),
    "window": lambda q: eg.Max(0, (0, q(1))),
    "axis": lambda q: eg.Table(q([0, 1]), [0, 1]),
    "values": lambda q: eg.Table([0, 1], [q(0), q(1)]),
    "lookup": lambda q: eg.Table([0, 1], [0, 1])(q(1)),
}


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_a_unit_is_refused_with_the_remedy(place, with_unit):
    with pytest.raises(TypeError, match=r"would be lost\..*(to_value|m_as|timedelta64)"):
        place(with_unit)


def test_units_in_tables():
    units, tables = pytest.importorskip("astropy.units"), pytest.importorskip("astropy.table")
    for kind in tables.QTable, tables.Table:
        with pytest.raises(TypeError, match=r"sweep\['b'\] has the unit deg"):
            solved(kind({"b": [30, 90] * units.deg}))
    assert_solves(COLUMNS | {"b": [1, 2] * units.m / units.m})


def test_dates_are_refused_with_the_remedy():
    pd = pytest.importorskip("pandas")
    days = pd.date_range("2024-01-01", periods=2)
    for dates in days, days.to_numpy(), days.tz_localize("UTC"), list(days), days.date:
        with pytest.raises(TypeError, match=r"t_eval holds dates.*x - start"):
            run(t_eval=dates)


USES = {
    "product": lambda t, y, p: p["x"] * y,
    "result": lambda t, y, p: [p["x"], p["x"]],
    "lookup": lambda t, y, p: np.interp(y, [0, 1], p["pair"]),
}


@pytest.mark.parametrize("model", USES.values(), ids=USES)
def test_a_unit_in_args_is_refused_where_the_model_would_drop_it(model, with_unit):
    problem = eg.ODEProblem(
        model, (0, 1), [1, 1], ({"x": with_unit(5), "pair": with_unit([1, 2])},)
    )
    with pytest.raises(eg.ModelError, match=r"would be lost|timedelta64"):
        eg.solve_ensemble(problem, backend="cpu")


def test_a_model_may_convert_a_quantity_of_args_itself():
    units = pytest.importorskip("astropy.units")
    problem = eg.ODEProblem(lambda t, y, a: [a.to_value("rad")], (0, 1), [0], (180 * units.deg,))
    solver = eg.compile_solver(problem, backend="cpu")
    close(solver().y_final, np.pi, 1e-12)
    close(solver(args=(180 * units.rad,)).y_final, 180, 1e-12)


def test_a_lookup_in_a_masked_array_of_args_is_refused():
    gappy = np.ma.array([1.0, -999], mask=[0, 1])
    with pytest.raises(eg.ModelError, match="mask would be lost"):
        eg.solve_ensemble(eg.ODEProblem(USES["lookup"], (0, 1), [1], ({"pair": gappy},)))
