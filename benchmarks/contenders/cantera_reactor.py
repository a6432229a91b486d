"""Cantera: one reactor, set back for each member and stepped until it has ignited."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import cantera
import numpy as np

from ..stiff_models import RISE, mixture
from . import Trial

if TYPE_CHECKING:
    from ..cases import Case


def delay_solver(species: int, rtol: float, atol: float, sparse: bool = False) -> Callable:
    """From arrays of T0 and P to the delays. `sparse` is Cantera's solver for large mechanisms."""
    gas = mixture(species)
    fractions = gas.Y.copy()
    kind = (
        cantera.IdealGasConstPressureMoleReactor if sparse else cantera.IdealGasConstPressureReactor
    )
    reactor = kind(gas, clone=False)
    network = cantera.ReactorNet([reactor])
    network.rtol, network.atol = rtol, atol
    if sparse:
        network.derivative_settings = {"skip-third-bodies": True, "skip-falloff": True}
        network.preconditioner = cantera.AdaptivePreconditioner()

    def delay(T0: float, P: float) -> float:
        gas.TPY = T0, P, fractions
        reactor.syncState()
        reactor.volume = gas.volume_mole  # one kilomole, so that atol applies to fractions
        network.initial_time = 0.0
        t, T, step, goal = 0.0, T0, network.step, T0 + RISE
        while goal > T:
            t_before, T_before = t, T
            t, T = step(), reactor.T
        return t_before + (t - t_before) * (goal - T_before) / (T - T_before)

    return lambda T0, P: np.array([delay(*member) for member in zip(T0, P, strict=True)])


def prepare(case: "Case", n: int, backend: str, sparse: bool = False) -> Trial:
    solve = delay_solver(case.model_size, case.options["rtol"], case.options["atol"], sparse)
    inputs = case.inputs(n)
    return Trial(lambda: solve(inputs["T0"], inputs["P"]))
