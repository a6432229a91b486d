"""Large stiff models, against the programs that chemists and biologists solve them with."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ensemblegpu as eg
from benchmarks import stiff_models
from benchmarks.stiff_models import ATMOSPHERE, HYDROGEN, METHANE

from ...project.processes import python, skip_without

ROADRUNNER = """
import numpy as np
from benchmarks.contenders.roadrunner_loop import network_solver

rates, times = np.load("inputs.npz").values()
np.save("states.npy", network_solver(rates.shape[-1], times, rtol=1e-11, atol=1e-14)(rates))
"""


def delays(species, backend):
    """Ours and Cantera's, which evaluates the mechanism by its own code."""
    pytest.importorskip("cantera")
    from benchmarks.contenders.cantera_reactor import delay_solver

    gas = stiff_models.mixture(species)
    fractions = gas.Y
    T0, P = np.repeat([1050.0, 1300.0, 1600.0], 2), np.tile([1, 20], 3) * ATMOSPHERE
    problem = eg.ODEProblem(
        stiff_models.Mechanism(gas).rhs,
        (0, 10),
        lambda T0, P: np.concatenate([[T0], fractions]),
        sweep={"T0": T0, "P": P},
        events=[eg.Event(stiff_models.ignited, terminal=True)],
    )
    solution = eg.solve_ensemble(problem, "Rodas5P", rtol=1e-8, atol=1e-16, backend=backend)
    return solution.t_final, delay_solver(species, rtol=1e-12, atol=1e-20)(T0, P)


def test_hydrogen_ignites_when_it_does_in_cantera(backend):
    assert_allclose(*delays(HYDROGEN, backend), rtol=1e-6)


def test_methane_ignites_when_it_does_in_cantera():
    assert_allclose(*delays(METHANE, "cpu"), rtol=1e-6)


def test_a_binding_network_follows_roadrunner(tmp_path):
    skip_without("roadrunner")
    model, y0, k = stiff_models.binding_network(100)
    rates = k * 2 ** np.random.default_rng(0).uniform(-1, 1, (3, *k.shape))
    times = np.linspace(0, 1000, 21)
    # roadrunner's LLVM and PoCL's abort any process that loads both.
    np.savez(tmp_path / "inputs.npz", rates, times)
    python("-c", ROADRUNNER, cwd=tmp_path)

    problem = eg.ODEProblem(model, (0, 1000), y0, sweep={"k": rates})
    options = {"rtol": 1e-8, "atol": 1e-12, "t_eval": times, "backend": "cpu"}
    solution = eg.solve_ensemble(problem, "Rodas5P", **options)
    assert_allclose(solution.y, np.load(tmp_path / "states.npy"), rtol=1e-7)
