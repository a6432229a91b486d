"""A `for` loop around `solve_ivp`."""

import numpy as np
from scipy.integrate import solve_ivp

from . import Trial


def prepare(case, n, backend, solver="RK45"):
    members = list(case.members(n))
    options = {name: case.options[name] for name in ("rtol", "atol")}

    def solve(t_span, y0, args):
        return solve_ivp(case.model, t_span, y0, solver, args=args, **options).y[:, -1]

    return Trial(lambda: [solve(*member) for member in members], np.array)
