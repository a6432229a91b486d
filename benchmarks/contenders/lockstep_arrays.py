"""The whole ensemble as one system of arrays, in NumPy or CuPy: all members share each step."""

import inspect

import numpy as np

from .. import large_models
from ..cases import Case
from . import GPU_BACKENDS, Trial, dopri5, tsit5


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


def _kuramoto(case: Case, n: int) -> Trial:
    """An evaluation is one dgemm for all sines and cosines, and a stage is one dgemv."""
    constants = inspect.getclosurevars(case.model).nonlocals
    A, w, K = constants["A"], constants["w"], case.inputs(n)["K"][:, None]
    rows = [np.r_[1, case.options["dt"] * np.array(row)] for row in dopri5.A]

    def call() -> np.ndarray:
        terms = np.empty((7, n, len(w)))  # the state and the six slopes
        waves, stage = np.empty((2, n, len(w))), np.tile(case.y0, (n, 1))
        for _ in range(case.steps):
            terms[0] = stage
            for i, row in enumerate(rows, start=1):
                s, c = np.sin(stage, out=waves[0]), np.cos(stage, out=waves[1])
                sA, cA = (waves.reshape(2 * n, -1) @ A).reshape(waves.shape)
                np.add(w, K * (c * sA - s * cA), out=terms[i])
                np.dot(row, terms[: i + 1].reshape(i + 1, -1), out=stage.reshape(-1))
        return stage

    return Trial(call)


def prepare(case, n, backend):
    if case.build is large_models.kuramoto:
        return _kuramoto(case, n)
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
