"""Pickles are small, hold plain types, and go on opening."""

import copy
import io
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import ensemblegpu as eg
from ensemblegpu.statistics import Statistics

from .solutions import (
    RATES,
    noisy,
    plain,
    relaxed,
    rich,
    roots,
    rotating,
    settled,
    statistics,
    study,
)

PUBLIC = (
    *("t", "y", "t_final", "y_final", "status", "n_steps", "n_rejected", "t_events", "y_events"),
    *("n_events", "summaries", "members", "seed", "method", "backend", "device", "outputs"),
    "stiff",
)


class PlainUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        assert module.startswith("numpy") or f"{module}.{name}" in (
            "builtins.range",
            "ensemblegpu.solution.Solution",
            "ensemblegpu.statistics.Statistics",
        )
        return super().find_class(module, name)


def restored(result):
    return PlainUnpickler(io.BytesIO(pickle.dumps(result))).load()


def assert_same(one, other):
    for name in PUBLIC:
        assert_equal(getattr(one, name), getattr(other, name))
    assert_equal(dict(one.sweep), dict(other.sweep))
    assert_equal(*({k: vars(v) for k, v in each.sensitivities.items()} for each in (one, other)))
    assert repr(one) == repr(other)


@pytest.mark.parametrize(
    "make", [rich, rotating, study, roots, settled, lambda: noisy({"speed": RATES})]
)
@pytest.mark.parametrize("part", [slice(None), slice(1, 3), slice(None, None, -1), [3, 0, 3], []])
def test_a_round_trip(make, part):
    solution = make()[part]
    assert_same(restored(solution), solution)
    assert_same(restored(restored(solution)[::-2]), solution[::-2])


@pytest.mark.parametrize("kind", [dict, eg.grid])
def test_a_selection_leaves_the_sweep_behind(kind):
    solution = noisy(kind(speed=np.linspace(0, 1, 20_000)))
    part = solution[[77_777, 3]]
    assert len(pickle.dumps(part)) < 2000
    assert_same(restored(part), part)


def test_device_arrays_come_back_on_the_host(backend):
    solution = plain(backend=backend, output="device", t_eval=None, summaries=None)
    assert copy.copy(solution).y_final is solution.y_final
    loaded = restored(solution[2:9])
    assert type(loaded.y_final) is np.ndarray and loaded.device == solution.device
    assert_allclose(loaded.y_final[:, 0], relaxed(**loaded.sweep), rtol=1e-5)
    assert "12 SUCCESS" in repr(solution)


def test_statistics_round_trip():
    assert_equal(vars(restored(statistics((0.1, 0.9)))), vars(statistics((0.1, 0.9))))


def loaded_from(kind, state):
    result = kind.__new__(kind)
    result.__setstate__(state)
    return result


def test_format_1_opens():
    """People have these on disk: never edit the states here."""
    one, row = np.ones(1), np.ones((1, 1))
    derivatives = {"y": None, "y_final": 3 * row, "t_final": one, "t_events": [], "summaries": {}}
    state = {
        **{"version": 1, "t": None, "y": None, "t_final": one, "y_final": 2 * row, "paths": 2},
        **{"status": np.int8([-1]), "n_steps": np.int32([7]), "n_rejected": np.int32([0])},
        **{"n_events": [], "t_events": [], "y_events": [], "summaries": {"peak": one}, "seed": 5},
        **{"method": "EulerMaruyama", "backend": "cuda", "members": range(9, 10)},
        "state_names": ("x",),
        "sensitivities": {"k": derivatives},
        "devices": [{"backend": "cuda", "index": 0, "name": "G", "memory": 1, "float64": True}],
        "sweep": {"columns": {"k": (8 * one, 1)}, "rows": 1, "is_grid": False, "kept_rows": [4]},
    }
    solution = loaded_from(eg.Solution, state)
    assert solution.sweep["k"] == 8 and solution.sensitivities["k"].y_final == 3
    assert solution.device.name == "G" and "MAX_STEPS (first: member 9)" in repr(solution)
    with pytest.raises(ValueError, match="later release"):
        loaded_from(eg.Solution, state | {"version": 3})

    state = {
        **{"version": 1, "t": one, "mean": 2 * row, "var": row, "min": row, "max": row, "size": 4},
        **{"quantiles": row[None], "count": 3 * one, "n_failed": 1, "seed": None},
        **{"shares": one / 2, "state_names": None},
    }
    moments = loaded_from(Statistics, state)
    assert_array_equal(moments.mean, [[2]])
    assert repr(moments) == "<Statistics of 4 members, 1 failed: 1 state at 1 time, quantiles 0.5>"
