"""A repr says what ran and what failed."""

from dataclasses import replace

import numpy as np
import pytest

import ensemblegpu as eg

from .solutions import failing, noisy, rich, roots, study


def words(solution):
    return " ".join(repr(solution).split())


def test_it_names_the_failures():
    text = words(failing())
    assert text.startswith("<Solution of 12 members by Tsit5 on cpu")
    for part in ("grid 4 rate × 3 level", "states a, b", "y (12, 5, 2)", "summaries low"):
        assert part in text
    assert text.endswith("status 9 SUCCESS failed 3 NOT_FINITE (first: member 3)>")
    assert words(failing()[5]).endswith("steps 0 failed 1 NOT_FINITE (first: member 5)>")
    assert "failed" not in words(failing()[:3]) and "of 0 members" in words(failing()[:0])


def test_it_tells_of_noise_events_and_sensitivities():
    assert f"5 paths a row, seed {2**63 - 1}" in words(noisy(None))
    assert "sensitivities state, y0 events fired 1, fired 2" in words(rich())


def test_it_says_why_there_are_no_trajectories():
    assert "y None without t_eval" in words(replace(failing(), t=None, y=None))
    assert "save_states=False t (4, 3), each member's own outputs total (4, 3)," in words(study())
    assert "by Newton" in words(roots()) and "t_eval" not in words(roots())


def test_other_solvers_attributes_point_to_ours():
    with pytest.raises(AttributeError, match="status"):
        _ = failing().message
    with pytest.raises(AttributeError, match="no attribute 'y_finl'"):
        _ = failing().y_finl
    with pytest.raises(TypeError, match=r"solution\.summaries"):
        failing()["low"]
    with pytest.raises(TypeError, match="y_final"):
        np.asarray(failing())


def test_other_solvers_functions_point_to_ours():
    with pytest.raises(AttributeError, match="use solve_ensemble"):
        _ = eg.solve
