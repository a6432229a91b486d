"""Every number is found under its label."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ensemblegpu as eg

from .solutions import (
    LEVELS,
    OUTPUTS,
    PADDED,
    PROBLEM,
    RATES,
    SAMPLED,
    STUDY,
    TIMES,
    noisy,
    plain,
    relaxed,
    rich,
    roots,
    rotating,
    settled,
    study,
)

pytest.importorskip("pandas")
xarray = pytest.importorskip("xarray")


def test_a_grids_axes_become_dimensions():
    data = plain().to_xarray()
    assert data.y.dims == ("rate", "level", "t", "state")
    exact = relaxed(data.rate, data.level, 2, data.t).transpose("rate", "level", "t")
    assert_allclose(data.y.sel(state="b"), exact, rtol=1e-5)
    assert_allclose(data.low.sel(rate=2, level=0.5), relaxed(2, 0.5), rtol=1e-5)
    assert data.member.sel(rate=2, level=0.5) == 5 and data.success.all()
    assert data.attrs["method"] == "Tsit5"


@pytest.mark.parametrize("part", [slice(2, 7), slice(None, None, -1), [7, 1, 1], 3, []], ids=str)
def test_a_selection_has_its_inputs_along_the_members(part):
    chosen = plain()[part]
    data, table = chosen.to_xarray(), chosen.to_dataframe()
    assert data.y_final.dims == ("member", "state")
    assert_array_equal(data.member, np.atleast_1d(np.arange(12)[part]))
    assert_array_equal(table.index, data.member)
    assert_allclose(data.y_final.sel(state="a"), relaxed(data.rate, data.level), rtol=1e-5)
    assert_allclose(table.a, relaxed(table.rate, table.level), rtol=1e-5)


def test_batches_join_into_the_whole():
    batches = eg.solve_batches(PROBLEM, backend="cpu", batch_size=5)
    joined = xarray.concat([batch.to_xarray() for batch in batches], "member")
    assert_array_equal(joined.member, np.arange(12))
    assert_allclose(joined.y_final[:, 0], relaxed(joined.rate, joined.level), rtol=1e-5)


@pytest.mark.parametrize(
    ("sweep", "dims"),
    [(eg.grid(speed=RATES), ("speed",)), ({"speed": RATES}, ("row",)), (None, ())],
    ids=["grid", "rows", "none"],
)
def test_paths_are_a_dimension(sweep, dims):
    solution = noisy(sweep)
    data = solution.to_xarray()
    assert data.y_final.dims == (*dims, "path", "state")
    assert abs(data.y_final - data.coords.get("speed", 1)).max() < 0.45
    assert int(data.attrs["seed"]) == solution.seed
    assert solution[3:5].to_xarray().path.values.tolist() == [3, 4]
    assert solution.to_dataframe().path.tolist() == [0, 1, 2, 3, 4] * (len(solution) // 5)


def test_arrays_odd_names_events_and_sensitivities_in_xarray():
    data = rich().to_xarray()
    assert data.y.dims == ("state_", "y0_index", "p[0]", "t", "state")
    one = data.sel({"state_": 2, "y0_index": 1, "p[0]": 1})
    assert_array_equal(one.y0, [3, 4])
    assert_allclose([one.mg_L, one.y_], np.array([3, 4]) * (1 - np.exp(-2)) / 2, rtol=1e-5)
    assert_array_equal(one.t_events_0, [0.5, np.nan])
    assert_allclose(one.y_events_0.sel(firing_0=0, state="θ"), 4 / np.e, rtol=1e-5)
    assert one.n_events_1 == 2 and "t_events_1" not in data
    assert_allclose(one.d_y_d_state, -(one.t * one.y), atol=1e-5)
    assert_allclose(one.d_y_final_d_y0.sel(y0_dim0="θ"), [0, np.exp(-2)], rtol=1e-5)
    assert_allclose(one.d_mg_L_d_y0, [(1 - np.exp(-2)) / 2, 0], rtol=1e-5)


def test_arrays_odd_names_events_and_sensitivities_in_pandas():
    table = rich().to_dataframe()
    decay = np.exp(-table["state"])
    assert table.columns.is_unique and len(table) == 12
    assert (table["status"] == eg.Status.SUCCESS).all() and (table["n_events[1]"] == 2).all()
    assert_allclose(table["status_"], table["y0[0]"] * decay, rtol=1e-4)
    assert_allclose(table["d θ / d y0[1]"], decay, rtol=1e-4)
    assert_allclose(table["d mg/L / d y0[0]"], (1 - decay) / table["state"], rtol=1e-4)


@pytest.mark.parametrize(
    ("make", "engine"),
    [
        (plain, "scipy"),
        (lambda: noisy({"speed": RATES})[2:9], "scipy"),
        (rich, "h5netcdf"),
        (rotating, "h5netcdf"),
        (study, "h5netcdf"),
        (lambda: study(save_states=True)[::-2], "scipy"),
        (roots, "scipy"),
        (settled, "scipy"),
    ],
    ids=["grid", "paths", "rich", "complex", "outputs", "own times", "roots", "settled"],
)
def test_netcdf_keeps_everything(make, engine, tmp_path):
    pytest.importorskip(engine)
    data = make().to_xarray()
    data.to_netcdf(tmp_path / "saved.nc", engine=engine)
    xarray.testing.assert_identical(xarray.load_dataset(tmp_path / "saved.nc", engine=engine), data)


def test_outputs_at_each_members_own_times():
    data = study().to_xarray()
    assert "y" not in data and data.rate_.dims == ("member", "sample", "rate__dim0")
    assert_array_equal(data.t, PADDED)
    assert_allclose(data.total, 3 * np.exp(-data.rate * data.t), rtol=1e-5)
    assert_allclose(data.d_total_d_rate, -data.t * data.total, rtol=1e-5)
    assert_allclose(data.d_rate__d_y0.sel(y0_dim0="a")[..., 0], data.rate_[..., 0], rtol=1e-5)
    assert_allclose(data.d_y_events_0_d_y0.sel(state="b", firing_0=0), [[-1, 0.5]] * 4, rtol=1e-4)
    assert study(save_states=True).to_xarray().y.dims == ("member", "sample", "state")
    assert data.total.to_dataframe().dropna().t.tolist() == [t for row in SAMPLED for t in row]
    assert_allclose(study().to_dataframe()["d a / d rate"], -np.exp(-RATES), rtol=1e-4)


@pytest.mark.parametrize("t_eval", [TIMES, lambda rate, level: TIMES / rate], ids=["shared", "own"])
def test_outputs_on_a_grid(t_eval):
    data = plain(t_eval=t_eval, outputs={"b": "b"}).to_xarray()
    assert data.b.dims == ("rate", "level", "sample" if callable(t_eval) else "t")
    assert abs(data.b - relaxed(data.rate, data.level, 2, data.t)).max() < 1e-5


def test_batches_with_their_own_times_join_into_the_whole():
    options = {"t_eval": SAMPLED, "outputs": OUTPUTS, "dense_output": True, "backend": "cpu"}
    batches = list(eg.solve_batches(STUDY, batch_size=3, **options))
    joined = xarray.concat([batch.to_xarray() for batch in batches], "member")
    assert_array_equal(joined.t, PADDED)
    assert_allclose(joined.total, study().outputs["total"], rtol=1e-5)
    assert_allclose(batches[1].sol([0.5]), [[np.exp(-2) * np.array([1, 2])]], rtol=1e-5)


def test_roots_and_steady_states():
    table, data = roots().to_dataframe(), settled().to_xarray()
    assert_allclose(table[["side", "d side / d c"]].T, [RATES**0.5, 0.5 / RATES**0.5])
    assert abs(data.y_final - data.level).max() < 1e-8
    assert data.stiff.all() and not table["stiff"].any()


def test_an_empty_grid():
    solution = plain(eg.grid(rate=[], level=LEVELS))
    assert solution.to_xarray().y.shape == (0, 3, 5, 2) and solution.to_dataframe().empty


@pytest.mark.parametrize(
    ("method", "package", "extra"),
    [
        ("to_xarray", "xarray", "data"),
        ("to_dataframe", "pandas", "data"),
        ("plot", "matplotlib", "plot"),
    ],
)
def test_a_missing_package_comes_with_its_command(method, package, extra, monkeypatch):
    solution = plain()
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=rf'{package}.*pip install "\.\[{extra}\]"'):
        getattr(solution, method)()
