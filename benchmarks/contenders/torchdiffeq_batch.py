"""torchdiffeq's Dormand-Prince on the whole batch, whose members share each step."""

import torchdiffeq

from .torch_eager import batched_lorenz


def _worst_member(error):
    """The default norm averages over the batch, which lets single members miss the tolerance."""
    return error.square().mean(dim=1).max().sqrt()


def prepare(case, n, backend):
    tolerances = {name: case.options[name] for name in ("rtol", "atol")}

    def solve(f, y0):
        span = y0.new_tensor(case.t_span)
        return torchdiffeq.odeint(f, y0, span, options={"norm": _worst_member}, **tolerances)[-1]

    return batched_lorenz(case, n, backend, solve)
