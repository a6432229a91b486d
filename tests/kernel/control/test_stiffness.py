"""The default method gives each member that proves stiff to the stiff one."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ensemblegpu as eg
from tests.common import lorenz_problem, solved

RATES = np.geomspace(1, 1e9, 10)


def follower(t, y, k, a, b):
    return -k * (y - a * np.cos(t) - b)


def exact(k):
    return k * (k * np.cos(1) + np.sin(1) - k * np.exp(-k)) / (k * k + 1)


PROBLEM = eg.ODEProblem(follower, (0, 1), [0], (1.0, 1.0, 0.0), sweep={"k": RATES})


def test_only_the_stiff_members_take_the_stiff_method(backend):
    got = solved(backend, PROBLEM)
    assert_allclose(got.y_final[:, 0], exact(RATES), rtol=1e-5)
    assert got.stiff[5:].all() and not got.stiff[:3].any() and got.n_steps.max() < 3000
    assert got.method == pickle.loads(pickle.dumps(got)).method == "Tsit5+Rodas5P"
    assert (got[:3].method, got[5:].method) == ("Tsit5", "Rodas5P")
    for method, rows in (("Tsit5", slice(3)), ("Rodas5P", slice(5, None))):
        alone = solved(backend, PROBLEM.replace(sweep={"k": RATES[rows]}), method)
        assert (alone.y_final == got.y_final[rows]).all()


def test_a_named_method_never_switches():
    got = eg.solve_ensemble(PROBLEM, "Tsit5", backend="cpu", on_failure="ignore")
    assert got.status[-1] == eg.Status.MAX_STEPS and not got.stiff.any() and got.method == "Tsit5"


def test_a_long_chaotic_solve_is_not_taken_for_stiff():
    got = solved("cpu", lorenz_problem(t_span=(0, 300)), "auto")
    assert got.method == "Tsit5" and not got.stiff.any()


def test_stiff_members_have_derivatives_in_both_modes(backend):
    want = {"a": exact(RATES), "b": 1 - np.exp(-RATES), "y0": np.exp(-RATES)}
    forward = solved(backend, PROBLEM, sensitivities=["a", "b"]).sensitivities
    for name, each in forward.items():
        assert_allclose(each.y_final[:, 0], want[name], rtol=1e-5)
    weights = np.arange(1.0, 11)
    reverse = eg.vjp(PROBLEM, list(want), backend=backend)[1](y_final=weights[:, None])
    for name, each in want.items():
        assert_allclose(reverse[name], weights @ each, rtol=1e-5)


def test_a_member_at_rest_is_stiff_for_its_derivatives():
    problem = eg.ODEProblem(lambda t, y, a: -1e6 * (y - a), (0, 30), [1], (1.0,))
    assert_allclose(eg.vjp(problem, ["a"], backend="cpu")[1](y_final=[[1]])["a"], 1, rtol=1e-6)


def test_every_entry_point_hands_over():
    want, options = exact(RATES), {"backend": "cpu", "t_eval": [1]}
    assert_allclose(eg.compile_solver(PROBLEM, **options)().y_final[:, 0], want, rtol=1e-5)
    batches = eg.solve_batches(PROBLEM, batch_size=4, **options)
    assert_allclose(np.concatenate([each.y_final[:, 0] for each in batches]), want, rtol=1e-5)
    assert_allclose(eg.ensemble_statistics(PROBLEM, **options).mean, want.mean(), rtol=1e-5)


@pytest.mark.parametrize(
    ("rhs", "method", "advice", "wrong"),
    [
        (lambda t, y: -1e9 * (y - np.cos(t)), "Tsit5", "If it is stiff", "atol"),
        (lambda t, y: [1e4 * np.cos(1e4 * t)], None, "Raise max_steps", "stiff"),
        (lambda t, y: [1e3 + (y[0] % 1 > 0.5)], "Tsit5", r"switches at line \d+ of", "stiff"),
        (lambda t, y: y**2 + 100, None, "may blow up", "loosen"),
    ],
)
def test_the_advice_fits_the_cause(rhs, method, advice, wrong):
    with pytest.warns(eg.SolverWarning, match=advice) as caught:
        eg.solve_ensemble(eg.ODEProblem(rhs, (0, 1), [0]), method, backend="cpu", max_steps=1000)
    assert wrong not in str(caught[0].message).replace("test_stiffness", "")
