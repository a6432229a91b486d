"""The whole ensemble as one system of arrays, in NumPy or CuPy: all members share each step."""

import numpy as np

from . import GPU_BACKENDS, Trial, tsit5


def _adaptive_steps(xp, f, y, end, rtol, atol):
    t, h, slope = 0.0, 1e-3, f(y)
    while t < end:
        h = min(h, end - t)
        new, slopes = tsit5.step(f, y, slope, h)
        errors = tsit5.combine((0.0,) * len(y), h, tsit5.ERROR, slopes)
        squares = sum(
            (e / (atol + rtol * xp.abs(x))) ** 2 for e, x in zip(errors, new, strict=True)
        )
        worst = float(squares.max() / len(y)) ** 0.5
        if worst <= 1:
            t, y, slope = t + h, new, slopes[-1]
        h *= min(10.0, max(0.2, 0.9 * max(worst, 1e-10) ** -0.2))
    return y


def prepare(case, n, backend):
    if backend in GPU_BACKENDS:
        import cupy as xp

        to_host = xp.asnumpy
    else:
        xp, to_host = np, np.asarray
    rho, options = case.inputs(n)["rho"], case.options

    def call():
        f = tsit5.lorenz_of(case, xp.asarray(rho))
        y = tuple(xp.full(n, x, case.dtype) for x in case.y0)
        if "dt" in options:
            y = tsit5.fixed_steps(f, y, options["dt"], case.steps)
        else:
            y = _adaptive_steps(xp, f, y, case.t_span[1], options["rtol"], options["atol"])
        return to_host(xp.stack(y, axis=1))

    return Trial(call)
