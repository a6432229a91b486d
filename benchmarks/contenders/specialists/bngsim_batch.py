"""bngsim: the model is loaded once from SBML, and its members are one batch on one thread."""

from typing import TYPE_CHECKING

import bngsim
import numpy as np

from .. import Trial

if TYPE_CHECKING:
    from ...cases import Case


def prepare(case: "Case", n: int, backend: str, codegen: bool = False) -> Trial:
    model, inputs, options = bngsim.Model.from_sbml(case.model.path), case.inputs(n), case.options
    simulator = bngsim.Simulator(model, method="ode", codegen=codegen)
    rows = [{name: float(column[i]) for name, column in inputs.items()} for i in range(n)]
    order = [list(model.species_names).index(name) for name in case.model.species]

    def solve() -> list:
        return simulator.run_batch(
            case.t_span,
            len(options["t_eval"]),
            params=rows,
            rtol=options["rtol"],
            atol=options["atol"],
            max_steps=10**6,
            num_processors=1,
        )

    return Trial(solve, lambda results: np.array([x.species for x in results])[..., order])
