"""Derivatives of models that pass through an infinity at a member's own inputs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ensemblegpu as eg

DOSES = np.array([0, 0.5, 2])
RISE = 1 - np.exp(-2)
UPTAKE = eg.ODEProblem(lambda t, y, d: 1 / (1 + 1 / d) - y, (0, 2), [0], sweep={"d": DOSES})


@pytest.mark.parametrize("method", ["Tsit5", "Rodas5P"])
def test_a_sensitivity_at_a_pole_is_its_limit(backend, method):
    solution = eg.solve_ensemble(UPTAKE, method, backend=backend, sensitivities=["d"])
    assert_allclose(solution.sensitivities["d"].y_final[:, 0], RISE / (1 + DOSES) ** 2, rtol=1e-4)


def test_a_gradient_at_a_pole_is_its_limit(backend):
    def model(t, y, d, k):
        return 1 / (1 + k[0] / d) - y + k[1:].sum()

    problem = eg.ODEProblem(model, (0, 2), [0], (1.0, np.eye(12)[0]), sweep={"d": DOSES})
    gradients = eg.vjp(problem, ["d", "k"], backend=backend)[1](y_final=np.ones((3, 1)))
    assert_allclose(gradients["d"], RISE / (1 + DOSES) ** 2, rtol=1e-4)
    assert_allclose(gradients["k"][0], -RISE * (DOSES / (1 + DOSES) ** 2).sum(), rtol=1e-4)


def test_an_elementwise_gradient_at_a_pole_is_its_limit(backend):
    fused = eg.elementwise(lambda d, a, b, c: a * b * c / (1 + 1 / d), backend=backend)
    in_dose = fused.vjp(DOSES, *np.ones((3, 3)))[1](np.ones(3))[0]
    assert_allclose(in_dose, 1 / (1 + DOSES) ** 2)


def test_a_limit_that_is_not_known_fails_only_the_derivative_that_needs_it(backend):
    def response(t, y, d, half):
        return 1 / (1 + 10 ** (np.log10(half) - np.log10(d))) - y

    problem = eg.ODEProblem(response, (0, 2), [0], (1.0, 1.0), sweep={"d": DOSES})
    options = {"backend": backend, "on_failure": "ignore"}
    in_half = eg.solve_ensemble(problem, sensitivities=["half"], **options).sensitivities["half"]
    assert_allclose(in_half.y_final[:, 0], -RISE * DOSES / (1 + DOSES) ** 2, rtol=1e-4)
    in_dose = eg.solve_ensemble(problem, sensitivities=["d"], **options)
    assert in_dose.success.tolist() == [False, True, True]
