"""The quantile sketch against NumPy. Run as a module, this prints the manual's errors."""

import functools
import pickle
import tracemalloc
import warnings

import numpy as np
import pytest

import ensemblegpu as eg
from ensemblegpu.aggregation.quantiles import EXACT, QuantileSketch, peak_bytes, scale_for
from ensemblegpu.backends import host

from ..common import affine, close

MANY = 10**4  # Columns. So many get the coarsest cells.
TAILS = np.array([1e-5, 1e-4, 1e-3, 0.01, 0.05, 0.2, 0.37, 0.5])
SHARES = np.concatenate([TAILS, 1 - TAILS[-2::-1]])


@functools.cache
def columns(size):
    """Values that are smooth, heavy-tailed, clustered, tied or mostly missing, in five orders."""
    rng = np.random.default_rng(2)
    draws = [
        rng.lognormal(size=size),
        rng.standard_cauchy(size),
        rng.choice([-1, 1], size) * 10 ** rng.uniform(-30, 30, size),
        rng.integers(0, 4, size) + 1e-9 * rng.random(size),
        rng.poisson(3, size).astype(float),
        np.maximum(rng.normal(size=size), 0),
        np.where(rng.random(size) < 0.9, np.nan, rng.normal(size=size)),
    ]
    ordered, k = np.sort(draws), np.arange(size)
    inwards = np.where(k % 2, size - 1 - k // 2, k // 2)
    sawtooth = np.argsort(k % 97, kind="stable")
    return np.concatenate(
        [draws, *(ordered[:, each] for each in (k, k[::-1], inwards, sawtooth))]
    ).T


def sketched(values, shares, part, ranks=1, width=MANY):
    sketches = [QuantileSketch(scale_for(shares, len(values), width)) for _ in range(ranks)]
    for k, first in enumerate(range(0, len(values), part)):
        sketches[k % ranks].add(values[first : first + part])
    while len(sketches) > 1:
        sketches[0].merge(pickle.loads(pickle.dumps(sketches.pop(1))))
        sketches.append(sketches.pop(0))
    return sketches[0].quantiles(shares, np.fmin.reduce(values), np.fmax.reduce(values))


def rank_errors(values, shares, found):
    """`(shares, columns)`: by how many members each is off, over those in its tail."""
    errors = []
    for column, quantiles in zip(np.sort(values.T), found.T, strict=True):
        count = np.searchsorted(column, np.nan)
        wanted = shares * (count - 1)
        lowest = np.searchsorted(column, quantiles, "left") - 1
        highest = np.searchsorted(column, quantiles, "right")
        off = np.maximum(np.maximum(lowest - wanted, wanted - highest), 0)
        errors.append(off / (count * np.minimum(shares, 1 - shares)))
    return np.transpose(errors)


@pytest.mark.parametrize(("part", "ranks"), [(300, 1), (1000, 37), (70_000, 2)])
@pytest.mark.parametrize("shares", [SHARES, SHARES[4:-4], np.array([0.5])], ids=len)
@pytest.mark.parametrize(("width", "of_tail", "of_all"), [(MANY, 0.03, 0.002), (1, 0.01, 0.0005)])
def test_the_error_in_rank_shrinks_towards_both_tails(shares, part, ranks, width, of_tail, of_all):
    values = columns(150_001)
    errors = rank_errors(values, shares, sketched(values, shares, part, ranks, width)).max(1)
    assert (errors < np.minimum(of_tail, of_all / np.minimum(shares, 1 - shares))).all()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_tail_quantiles_of_an_ensemble(backend, dtype):
    y0 = np.sort(np.random.default_rng(0).lognormal(size=200_000).astype(dtype))
    problem = eg.ODEProblem(affine, (0, 1), 0, (0, 0), sweep={"y0": y0})
    shares = (0.9999, 0, 1e-4, 0.5, 1, 0.999, 0.5)
    options = {"backend": backend, "dtype": dtype, "dt": 1, "batch_size": 9000}
    found = eg.ensemble_statistics(problem, t_eval=[1], quantiles=shares, **options)
    close(found.quantiles.ravel(), np.quantile(y0.astype(float), shares), 1e-3)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("size", [1, 2, 7, EXACT])
def test_few_values_give_numpys_quantiles(size, dtype):
    values = columns(size).astype(dtype)
    with warnings.catch_warnings(action="ignore"):  # Some columns are all NaN.
        expected = np.nanquantile(values.astype(float), SHARES, axis=0)
    close(sketched(values, SHARES, 100, 3), expected, 1e-9)


def test_few_values_among_many_that_are_missing_give_numpys_quantiles():
    rng = np.random.default_rng(3)
    values = np.full((30_000, 6), np.nan)
    for column, count in enumerate([0, 1, 2, 3, 101, 512]):
        values[rng.choice(len(values), count, replace=False), column] = rng.poisson(50, count)
    found = sketched(values, SHARES, 700, 2)
    assert np.isnan(found[:, 0]).all()
    close(found[:, 1:], np.nanquantile(values[:, 1:], SHARES, axis=0), 1e-12)


def test_values_that_repeat_give_one_of_them():
    values = np.random.default_rng(4).poisson([0.7, 3, 10], (100_000, 3)).astype(float)
    values[::5, 0] = np.inf
    found = sketched(values, np.linspace(0.001, 0.999, 999), 999, 3)
    assert np.isin(found, values).all()


def test_threads_change_no_bit():
    values, scale = (
        np.random.default_rng(5).normal(size=(9000, 200)),
        scale_for(SHARES[4:-4], 9000, MANY),
    )
    found = []
    for threads in (1, 3):
        sketch = QuantileSketch(scale)
        for part in np.split(values, 9):
            sketch.add(part, threads)
        found.append(sketch.quantiles(SHARES[4:-4], values.min(0), values.max(0), threads))
    np.testing.assert_array_equal(*found)


def test_the_memory_that_is_asked_for_is_enough():
    shares, rows, part, width = np.array([0.05, 0.95]), 20_000, 400, 1000
    sketched(np.zeros((rows, 1)), shares, part)  # Compiles.
    sketch, row = QuantileSketch(scale_for(shares, rows, MANY)), np.zeros(width)
    tracemalloc.start()
    try:
        for _ in range(rows // part):
            sketch.add(np.zeros((part, width)), 1)
        sketch.quantiles(shares, row, row, 1)
        peak = tracemalloc.get_traced_memory()[1] / width
    finally:
        tracemalloc.stop()
    assert peak < peak_bytes(scale_for(shares, rows, MANY), rows, part, 8) < min(1.5 * peak, 50_000)


def test_quantiles_that_cannot_fit_are_refused_before_any_work(monkeypatch):
    monkeypatch.setattr(host, "available_memory", lambda: 10**9)
    problem = eg.ODEProblem(affine, (0, 1), [0] * 10, (0, 0), sweep={"a": np.ones(10**5)})
    options = {"t_eval": np.linspace(0, 1, 10**4), "quantiles": [0.5], "backend": "cpu"}
    few = eg.ensemble_statistics(problem.replace(sweep={"a": [1, 2]}), **options)
    assert few.quantiles.shape == (1, 10**4, 10)
    monkeypatch.setattr(eg.execution, "run", None)
    with pytest.raises(
        MemoryError, match=r"quantiles of 10 states at 10,000 times.*fewer in t_eval"
    ):
        eg.ensemble_statistics(problem, **options)


if __name__ == "__main__":
    values, cuts = columns(10**6), [(400, 1), (400, 200), (5000, 7), (10**6, 1)]
    print("tail, and the error in rank as a share of it, with few columns and with many")
    for tail in TAILS:
        worst = []
        for width in (1, MANY):
            # Each is tried as the outermost quantile, and beside others that lie further out.
            errors = [
                rank_errors(values, shares, sketched(values, shares, *cut, width))[:2].max()
                for shares in (np.array([tail, 1 - tail]), np.array([tail, 1 - tail, 1e-5]))
                for cut in cuts
            ]
            worst.append(f"{max(errors):.2%}")
        print(tail, *worst, flush=True)
