"""The reductions on an accelerator, against NumPy and the host's own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ensemblegpu as eg
from ensemblegpu.aggregation import sorting, summaries
from ensemblegpu.aggregation.moments import Moments
from ensemblegpu.aggregation.quantiles import scale_for
from ensemblegpu.backends import select
from ensemblegpu.support.device_arrays import to_numpy

from .test_quantiles import MANY, SHARES, columns

pytestmark = pytest.mark.parametrize("backend", ["opencl", "cuda", "rocm"], indirect=True)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_any_number_of_rows_is_sorted_and_thinned_as_on_the_host(backend, dtype):
    (runtime,), rng = select(backend, None, dtype), np.random.default_rng(0)
    for rows in (1, 2, 31, 32, 33, 65, 1000, 1024, 1025, 2049, 33_000):
        values = columns(rows).astype(dtype, order="C")
        values[:, 0] = rng.choice([-np.inf, np.inf, np.nan, 0, 1], rows)
        values[:, 1] = np.nan
        status = np.where(rng.random(rows) < 0.1, eg.Status.NOT_FINISHED, 0).astype(np.int8)
        there = [runtime.to_device(x, x.dtype) for x in (values, status)]
        sorting.sort_columns(*there, runtime, lambda: None)
        values[status != 0] = np.nan
        values.sort(axis=0)
        assert_array_equal(to_numpy(there[0]), values)
        scale = scale_for(SHARES, rows, MANY)
        found = summaries.thinned_on_device(there[0], scale, runtime)
        for a, b in zip(found, summaries.thinned(values.T.copy(), scale), strict=True):
            assert_array_equal(a, b)


def test_moments_are_pooled_on_the_device_without_losing_digits(backend):
    rows, (runtime,) = 512 * 512 + 700, select(backend, None, "float64")
    noise = np.random.default_rng(1).normal(size=rows)
    late = np.where(np.arange(rows) < rows - 600, np.nan, noise)
    values = np.c_[1e9 + noise / 100, np.sort(noise), late, np.full(rows, 1e200), noise * 1e200]
    found = Moments.of(np.c_[values, np.nan * noise], np.zeros(rows, np.int8), runtime, None)
    assert found.count.tolist() == [rows, rows, 600, rows, rows, 0]
    assert_array_equal(
        [found.low[:5], found.high[:5]], [np.nanmin(values, 0), np.nanmax(values, 0)]
    )
    assert_allclose(found.mean[:5], np.nanmean(values, 0), 1e-10)
    var = found.m2[:5] / found.count[:5]
    assert_allclose(var[0], (values[:, 0] - 1e9).var(), 1e-6)
    assert_allclose(var[1:], [noise.var(), np.nanvar(late), 0, np.inf], 1e-12)
