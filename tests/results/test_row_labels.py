"""The index of a sweep stays with its rows, through tables, selections, batches and pickles."""

import base64
import pickle
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ensemblegpu as eg

from .solutions import PROBLEM, RATES, noisy, plain, relaxed
from .test_storing import restored

pd = pytest.importorskip("pandas")
xarray = pytest.importorskip("xarray")


def same_index(one, other):
    assert one.equals(other) and one.names == other.names and one.dtype == other.dtype


DAYS = pd.date_range("2024-03-30", periods=4, name="day")
INDICES = {
    "shuffled": pd.Index([2, 0, 3, 1]),
    "reversed": pd.RangeIndex(3, -1, -1),
    "text": pd.Index(list("wxzy"), name="patient"),
    "repeated": pd.Index(["a", "b", "a", None]),
    "mixed": pd.Index([1, "a", (2, 3), 2.5]),
    "nullable": pd.Index([5, None, 7, 8], "Int64"),
    "levels": pd.MultiIndex.from_product([["b", "a"], DAYS[:2]], names=["site", None]),
    "days": DAYS,
    "zoned": DAYS.tz_localize("Europe/Paris"),
    "months": pd.period_range("2024-01", periods=4, freq="M"),
    "bins": pd.CategoricalIndex(pd.cut([3, 1, 2, 1], 2), name="bin"),
    "durations": DAYS - DAYS[0],
}


def frame_of(index):
    return pd.DataFrame({"rate": RATES, "level": 0.5}, index)


@pytest.mark.parametrize("index", INDICES.values(), ids=INDICES)
def test_an_index_of_any_kind_is_kept(index, tmp_path):
    solution = plain(frame_of(index))
    for part in (slice(None), slice(1, 3), slice(None, None, -1), [3], [3, 0, 3], []):
        for each in (solution[part], restored(solution[part]), restored(solution)[part]):
            table = each.to_dataframe()
            same_index(table.index, index[part])
            assert_allclose(table.a, relaxed(RATES[part], 0.5), rtol=1e-5)
    solution.to_xarray().to_netcdf(tmp_path / "labelled.nc")


def test_results_join_the_frame_that_they_came_from(backend):
    frame = frame_of(None).sort_values("rate", ascending=False)[1:]
    joined = frame.join(plain(frame, backend).to_dataframe()["b"])
    assert_allclose(joined.b, relaxed(joined.rate, 0.5, 2), rtol=1e-5)


def test_the_default_index_is_the_members():
    same_index(plain(frame_of(None)).to_dataframe().index, pd.Index(range(4), name="member"))


@pytest.mark.parametrize("index", [pd.RangeIndex(4), INDICES["text"]], ids=["default", "text"])
def test_each_path_has_the_label_of_its_row(index):
    solution = noisy(pd.DataFrame({"speed": RATES}, index), paths=3)
    same_index(solution.to_dataframe().index, index.repeat(3))
    same_index(restored(solution[[10, 4]]).to_dataframe().index, index[[3, 1]])
    labels = solution.to_xarray()[index.name or "index"]
    assert labels.dims == ("row",) and labels.values.tolist() == index.tolist()


def test_batches_and_executors_keep_the_labels():
    frame = frame_of(INDICES["levels"])
    batches = eg.solve_batches(PROBLEM.replace(sweep=frame), backend="cpu", batch_size=3)
    same_index(pd.concat(batch.to_dataframe() for batch in batches).index, frame.index)
    with ThreadPoolExecutor(1) as pool:
        same_index(plain(frame, executor=pool, batch_size=3).to_dataframe().index, frame.index)


def test_a_long_table_has_the_labels():
    long = plain(frame_of(INDICES["text"])).to_xarray().y.to_dataframe().reset_index()
    rows = long[(long.patient == "z") & (long.state == "a")]
    assert_allclose(rows.y, relaxed(3, 0.5, t=rows.t), rtol=1e-5)


def test_labels_do_not_follow_the_callers_frame():
    frame = frame_of(pd.Index(numbers := np.arange(10, 14), name="id", copy=False))
    solution = plain(frame)
    numbers[:], frame.index.name = 0, "other"
    solution.to_dataframe().index.name = "another"
    same_index(solution.to_dataframe().index, pd.Index(range(10, 14), name="id"))


def test_a_labelled_mask_selects_by_label():
    frame = frame_of(INDICES["text"])
    for solution in (
        plain(frame),
        plain(dict(frame.reset_index(drop=True))),
        plain(frame.to_dict("list")),
    ):
        table = solution.to_dataframe().iloc[::-1]
        assert solution[table.rate > 3].sweep["rate"].tolist() == [4]
    with pytest.raises(ValueError, match="give it the same labels"):
        plain(frame)[frame_of(DAYS).rate > 3]

    shuffled = frame_of(INDICES["shuffled"])
    assert plain(shuffled.to_dict("list"))[shuffled.rate > 3].members.tolist() == [3]
    with pytest.raises(ValueError, match="pair them by position"):
        plain(shuffled)[pd.Series(RATES > 3)]


def test_a_labelled_pickle_opens_without_pandas():
    code = (
        "import pickle, sys; sys.modules['pandas'] = None; "
        "print(pickle.loads(sys.stdin.buffer.read())[1:3].sweep['rate'])"
    )
    pickled = pickle.dumps(plain(frame_of(INDICES["levels"])))
    assert (
        subprocess.check_output([sys.executable, "-c", code], input=pickled).strip() == b"[2. 3.]"
    )


@pytest.mark.parametrize("dtype", [">f8", ">i2", "f2", "g"])
def test_any_type_of_number_can_be_grouped_by(dtype):
    frame = pd.DataFrame({"rate": np.array([1, 2, 1, 2], dtype), "level": 0.5})
    frame.index = np.arange(4, 0, -1).astype(">i4")
    for sweep in (frame, eg.grid(rate=frame.rate[:2], level=[0.5])):
        solution = plain(sweep)[[1, 0]]
        means = solution.to_dataframe().groupby("rate").a.mean()
        assert_allclose(means, relaxed(np.array([1, 2]), 0.5), rtol=1e-5)
        assert len(plain(sweep).to_xarray().groupby("rate")) == 2


def test_pickles_of_the_first_release_open_whole():
    """People have these on disk: never make the file again."""
    text = Path(__file__).with_name("format_1.txt").read_text()
    table, part, statistics = pickle.loads(zlib.decompress(base64.b64decode(text)))
    exact = np.exp(-np.outer([3, 1, 2], [0.5, 1]))
    assert_allclose(table.y[..., 0], exact, rtol=1e-5)
    assert_allclose(table.sensitivities["k"].y_final[:, 0], -exact[:, 1], rtol=1e-4)
    assert_allclose(table.y_events[0][:, 0, 0], exact[:, 0], rtol=1e-5)
    assert_allclose(table.summaries["low"], exact[:, 1], rtol=1e-5)
    for each in table, restored(table[::-1]):
        derivatives, data = each.sensitivities["k"], each.to_xarray()
        assert (each.outputs, derivatives.outputs, derivatives.y_events) == ({}, {}, [])
        assert each.sol is None and "sensitivities k" in " ".join(repr(each).split())
        assert {"d_t_events_0_d_k", "y_events_0"} <= set(data) and "d_y_events_0_d_k" not in data
    assert statistics.outputs == {}
    frame = table.to_dataframe()
    same_index(frame.index, pd.Index(range(3), name="member"))
    assert_allclose(frame.groupby("k").x.mean(), np.exp(-np.arange(1, 4)), rtol=1e-5)
    assert part.members.tolist() == [17, 4] and part.seed == 7
    assert_array_equal(restored(part).to_xarray().k, [8, 2])
    assert_allclose(statistics.mean[:, 0], exact.mean(0), rtol=1e-5)
