"""torchode's Tsit5, with a step size for each member."""

import torchode

from .torch_eager import batched_lorenz


def prepare(case, n, backend):
    def solve(f, y0):
        term = torchode.ODETerm(f)
        controller = torchode.IntegralController(
            atol=case.options["atol"], rtol=case.options["rtol"], term=term
        )
        solver = torchode.AutoDiffAdjoint(torchode.Tsit5(term=term), controller)
        start, end = (y0.new_full((n,), t) for t in case.t_span)
        return solver.solve(torchode.InitialValueProblem(y0, start, end)).ys[:, -1]

    return batched_lorenz(case, n, backend, solve)
