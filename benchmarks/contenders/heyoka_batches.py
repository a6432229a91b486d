"""heyoka's Taylor integrator in batch mode, on one thread."""

import heyoka
import numpy as np

from . import Trial


def prepare(case, n, backend, registers):
    """A batch is as wide as `registers` vector registers: wider ones spend less time in Python."""
    width = registers * heyoka.recommended_simd_size()
    states = heyoka.make_vars("x", "v", "z")
    slopes = case.model(0.0, states, case.args["sigma"], heyoka.par[0], case.args["beta"])
    y0 = np.repeat(np.array(case.y0)[:, None], width, axis=1)
    integrator = heyoka.taylor_adaptive_batch(
        list(zip(states, slopes, strict=True)), y0, tol=case.options["rtol"], fast_math=True
    )
    rho = np.resize(case.inputs(n)["rho"], (-(-n // width), width))
    state, parameters = integrator.state, integrator.pars[0]
    start, end = case.t_span

    def call():
        final = np.empty((len(rho), 3, width))
        for i, batch in enumerate(rho):
            integrator.set_time(start)
            state[:], parameters[:] = y0, batch
            integrator.propagate_until(end)
            final[i] = state
        return final

    return Trial(call, lambda final: final.transpose(0, 2, 1).reshape(-1, 3)[:n])
