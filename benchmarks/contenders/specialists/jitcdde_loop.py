"""JiTCDDE: the model is compiled once, with the gain as a control parameter."""

import contextlib
import tempfile

import jitcdde
import numpy as np
import symengine

from ...cases import Case
from ...models import DELAY, blood_cells
from .. import Trial


def prepare(case: Case, n: int, backend: str) -> Trial:
    gain, gains = symengine.Symbol("gain"), case.inputs(n)["gain"]
    before = symengine.Symbol("before")  # So that the past is looked up once.
    solver = jitcdde.jitcdde(
        [blood_cells(jitcdde.y(0), before, gain)],
        helpers=[(before, jitcdde.y(0, jitcdde.t - DELAY))],
        delays=[DELAY],
        control_pars=[gain],
        verbose=False,
    )
    # Its setuptools would otherwise try to build the project in the working directory.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        solver.compile_C(simplify=False)
    solver.set_integration_parameters(rtol=case.options["rtol"], atol=case.options["atol"])

    def final_state(gain: float) -> np.ndarray:
        solver.purge_past()
        solver.constant_past(case.y0, case.t_span[0])
        solver.set_parameters(gain)
        solver.step_on_discontinuities()
        return solver.integrate(case.t_span[1])

    return Trial(lambda: np.array([final_state(each) for each in gains]))
