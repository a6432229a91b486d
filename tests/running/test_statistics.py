import warnings

import numpy as np
import pytest

import ensemblegpu as eg

from ..common import affine, close

SHARES = (0, 0.05, 0.5, 0.9, 1)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_statistics_match_numpy_at_the_times_that_members_covered(backend, dtype):
    rng = np.random.default_rng(0)
    sweep = {"a": rng.normal(size=1500), "t_span[1]": rng.uniform(0.5, 2, 1500)}
    sweep["a"][::100] = 1e4
    problem = eg.ODEProblem(affine, (0, 1), [1, -2], (0, 0.5), sweep=sweep)
    options = {"backend": backend, "dtype": dtype, "t_eval": [0, 0.4, 1.5, 3], "dt": 0.01}
    solution = eg.solve_ensemble(problem, "RK4", on_failure="ignore", **options)
    with pytest.warns(eg.SolverWarning, match="15 of 1,500 members failed"):
        found = eg.ensemble_statistics(problem, "RK4", quantiles=SHARES, batch_size=700, **options)
    y = solution.y.astype(float)
    assert found.n_failed == 15
    assert found.count.tolist() == np.isfinite(y[..., 0]).sum(0).tolist()
    with warnings.catch_warnings(action="ignore"):  # No member reaches the last time.
        for name in ("mean", "var", "min", "max"):
            close(getattr(found, name), getattr(np, f"nan{name}")(y, axis=0), 1e-12)
        close(found.quantiles, np.nanquantile(y, SHARES, axis=0), 1e-12)
    assert (found.var[0] == 0).all()


def test_a_small_variance_about_a_large_mean_keeps_its_digits():
    y0 = 1e9 + np.random.default_rng(1).normal(size=20_000) * 1e-2
    problem = eg.ODEProblem(affine, (0, 1), 0, (0, 0), sweep={"y0": y0})
    found = eg.ensemble_statistics(problem, t_eval=[1], backend="cpu", batch_size=999)
    assert found.var[0, 0] == pytest.approx((y0 - 1e9).var(), rel=1e-6)
    assert found.quantiles.shape == (0, 1, 1)


def test_equal_values_have_no_variance_however_large():
    problem = eg.ODEProblem(affine, (0, 1), 0, (0, 0), sweep={"y0": [1e200] * 3})
    found = eg.ensemble_statistics(problem, t_eval=[1], backend="cpu")
    assert (found.mean[0, 0], found.var[0, 0]) == (1e200, 0)


def test_no_members_give_nan():
    problem = eg.ODEProblem(affine, (0, 1), 0, (0, 0), sweep={"y0": []})
    found = eg.ensemble_statistics(problem, t_eval=[1], quantiles=0.5, backend="cpu")
    assert found.count.tolist() == [0]
    assert np.isnan([found.mean, found.min, found.quantiles[0]]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantiles": [5, 95]}, "between 0 and 1"),
        ({"t_eval": None}, "t_eval"),
        ({"summaries": {"a": eg.Max(0)}}, "solve_batches"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        eg.ensemble_statistics(
            eg.ODEProblem(affine, (0, 1), 0, (0, 0)), **{"t_eval": [1], **options}
        )


def test_quantiles_may_come_from_a_generator():
    problem = eg.ODEProblem(lambda t, y: 0 * y, (0, 1), 0, sweep={"y0": np.arange(5.0)})
    found = eg.ensemble_statistics(problem, t_eval=[1], quantiles=(k / 2 for k in range(3)))
    assert found.quantiles.ravel().tolist() == [0, 2, 4]
