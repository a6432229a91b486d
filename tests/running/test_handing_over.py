"""Members that a kernel hands over are solved by another, and nobody sees how."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ensemblegpu as eg
from ensemblegpu import ir
from ensemblegpu.kernel import driver
from ensemblegpu.kernel.spec import HandOver
from ensemblegpu.support.device_arrays import to_numpy

RATES = np.array([0.5, 3, 1, 4, 5, 0.25, 2.5])


def marked(t, y, k, a, b):
    """No other test may compile this model, as its kernels here are not the usual ones."""
    return [0.123 * k * a * b]


@pytest.fixture
def built(monkeypatch):
    """Members that end above 0.25 are handed over. Gives `slides` for each kernel that is built."""
    seen, step = [], driver.Driver.step

    def handing_over(self):
        step(self)
        seen.append(self.spec.slides)
        if not self.spec.slides:
            is_high = self.member.y[0] > 0.25
            with ir.when(is_high):
                self.member.z.set(self.member.z.get() * 2)
            self.member.fail_if(is_high, HandOver.SLIDING)

    monkeypatch.setattr(driver.Driver, "step", handing_over)
    return seen


def problem(sweep):
    return eg.ODEProblem(marked, (0, 1), [0], args=(1.0, 1.0, 1.0), sweep=sweep)


def test_the_second_kernel_is_built_on_first_need(built):
    options = {"method": "RK45", "backend": "cpu"}
    eg.solve_ensemble(problem({"k": RATES / 10}), **options)
    assert built == [False]
    for _ in range(2):
        assert_allclose(
            eg.solve_ensemble(problem({"k": RATES}), **options).y_final.T[0], 0.123 * RATES
        )
    assert built == [False, True]


@pytest.mark.usefixtures("built")
@pytest.mark.parametrize("output", ["numpy", "device"])
def test_rows_of_a_grid_keep_their_places(backend, output):
    sweep = eg.grid(k=RATES, a=[1, 0.5, 2])
    found = eg.solve_ensemble(problem(sweep), backend=backend, output=output, t_eval=[0.5, 1])
    expected = 0.123 * np.outer(RATES, [1, 0.5, 2]).reshape(-1, 1) * [0.5, 1]
    assert_allclose(to_numpy(found.y)[..., 0], expected)
    assert_array_equal(to_numpy(found.status), 0)


@pytest.mark.usefixtures("built")
@pytest.mark.parametrize("sweep", [{"k": RATES}, eg.grid(k=RATES)], ids=["rows", "grid"])
def test_in_batches_and_on_an_executor(sweep):
    with ThreadPoolExecutor(2) as executor:
        for how in ({}, {"executor": executor}):
            batches = eg.solve_batches(problem(sweep), backend="cpu", batch_size=3, **how)
            assert_allclose(np.concatenate([b.y_final[:, 0] for b in batches]), 0.123 * RATES)


@pytest.mark.usefixtures("built")
@pytest.mark.parametrize("wrt", [["k"], ["k", "a", "b"]], ids=["forward", "reverse"])
def test_in_a_pullback(backend, wrt):
    _, pullback = eg.vjp(problem({"k": RATES}), wrt, backend=backend)
    weights = np.arange(1.0, 8)
    assert_allclose(pullback(y_final=weights[:, None])["k"], 0.123 * weights)
