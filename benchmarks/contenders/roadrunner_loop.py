"""roadrunner: the network is loaded once from SBML, then reset and simulated for each member."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import roadrunner

from ..references import binding_steady_states
from ..sbml.published_models import Published
from ..stiff_models import wiring
from . import Trial

if TYPE_CHECKING:
    from ..cases import Case


def _product(*names: str) -> str:
    return f"<apply><times/>{''.join(f'<ci>{name}</ci>' for name in names)}</apply>"


def _listed(kind: str, items: Sequence[str]) -> str:
    return f"<listOf{kind}>{''.join(items)}</listOf{kind}>" if items else ""


def _reaction(name: str, reactants: list, products: list, forward: str, backward: str) -> str:
    sides = "".join(
        _listed(kind, [f'<speciesReference species="y{i}"/>' for i in species])
        for kind, species in [("Reactants", reactants), ("Products", products)]
    )
    law = f"<apply><minus/>{forward}{backward}</apply>"
    math = f'<math xmlns="http://www.w3.org/1998/Math/MathML">{law}</math>'
    return f'<reaction id="{name}">{sides}<kineticLaw>{math}</kineticLaw></reaction>'


def sbml(n: int) -> str:
    """`binding_network(n)`, with its parameters in the order of `k.ravel()`."""
    b, c, k, y0 = wiring(n)
    species = [
        f'<species id="y{i}" compartment="cell" initialAmount="{y}" hasOnlySubstanceUnits="true"/>'
        for i, y in enumerate(y0)
    ]
    parameters = [f'<parameter id="k{r}_{i}" value="{x}"/>' for (r, i), x in np.ndenumerate(k)]
    reactions = []
    for i in range(n):
        making, losing = f"<ci>k0_{i}</ci>", _product(f"k1_{i}", f"y{i}")
        binding, parting = _product(f"k2_{i}", f"y{i}", f"y{b[i]}"), _product(f"k3_{i}", f"y{c[i]}")
        reactions.append(_reaction(f"turnover{i}", [], [i], making, losing))
        reactions.append(_reaction(f"binding{i}", [i, b[i]], [c[i]], binding, parting))
    return (
        '<sbml xmlns="http://www.sbml.org/sbml/level2/version4" level="2" version="4"><model>'
        + _listed("Compartments", ['<compartment id="cell" size="1"/>'])
        + _listed("Species", species)
        + _listed("Parameters", parameters)
        + _listed("Reactions", reactions)
        + "</model></sbml>"
    )


def network_solver(n: int, times: np.ndarray, rtol: float, atol: float) -> Callable:
    """From each member's rates to its states at `times`, which are evenly spaced."""
    runner = roadrunner.RoadRunner(sbml(n))
    runner.integrator.relative_tolerance, runner.integrator.absolute_tolerance = rtol, atol

    def states(k: np.ndarray) -> np.ndarray:
        runner.reset()
        runner.model.setGlobalParameterValues(k.ravel())
        return np.array(runner.simulate(times[0], times[-1], len(times)))[:, 1:]

    return lambda rates: np.array([states(k) for k in rates])


def published_solver(model: Published, times: np.ndarray, rtol: float, atol: float) -> Callable:
    """From a sweep of the rates to each member's concentrations at `times`."""
    runner = roadrunner.RoadRunner(model.path)
    runner.integrator.relative_tolerance = rtol
    # One number would be multiplied by each initial amount, and lose the species that run out.
    runner.integrator.absolute_tolerance = [atol] * runner.model.getNumFloatingSpecies()
    runner.integrator.maximum_num_steps = 10**6
    runner.timeCourseSelections = [f"[{name}]" for name in model.species]
    ids = runner.model.getGlobalParameterIds()
    places = np.array([ids.index(name) for name in model.rates], np.int32)

    def states(rates: np.ndarray) -> np.ndarray:
        runner.reset()
        runner.model.setGlobalParameterValues(places, rates)
        return np.array(runner.simulate(times[0], times[-1], len(times)))

    return lambda sweep: np.array([states(row) for row in np.stack([*sweep.values()], axis=1)])


def steady_solver(n: int) -> Callable:
    """From each member's rates to its steady state."""
    runner = roadrunner.RoadRunner(sbml(n))
    runner.integrator.relative_tolerance, runner.integrator.absolute_tolerance = 1e-2, 1e-6

    def state(k: np.ndarray) -> np.ndarray:
        runner.reset()
        runner.model.setGlobalParameterValues(k.ravel())
        # From the start itself, Newton's method fails or finds negative amounts.
        runner.simulate(0, 1000, 2)
        runner.steadyState()
        return runner.model.getFloatingSpeciesAmounts()

    return lambda rates: np.array([state(k) for k in rates])


def prepare(case: "Case", n: int, backend: str) -> Trial:
    if isinstance(case.model, Published):
        settings, sweep = (case.options[x] for x in ("t_eval", "rtol", "atol")), case.inputs(n)
        return Trial(partial(published_solver(case.model, *settings), sweep))
    if case.reference is binding_steady_states:
        solve = steady_solver(case.model_size)
    else:
        options = (case.options[x] for x in ("t_eval", "rtol", "atol"))
        solve = network_solver(case.model_size, *options)
    rates = case.inputs(n)["k"]
    return Trial(lambda: solve(rates))
