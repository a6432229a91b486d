"""numbalsoda's LSODA in a Numba `prange`."""

import numba
import numpy as np
from numbalsoda import lsoda, lsoda_sig

from .. import models
from . import Trial

_robertson = numba.njit(models.robertson, fastmath=True)


@numba.cfunc(lsoda_sig, fastmath=True)
def _slope(t, y, out, parameters):
    out[0], out[1], out[2] = _robertson(t, (y[0], y[1], y[2]), parameters[0])


_ADDRESS = _slope.address


@numba.njit(parallel=True)
def _solve(y0, span, k, rtol, atol):
    final = np.empty((len(k), 3))
    for i in numba.prange(len(k)):
        final[i] = lsoda(_ADDRESS, y0, span, k[i : i + 1], rtol, atol)[0][-1]
    return final


def prepare(case, n, backend):
    arguments = np.array(case.y0), np.array(case.t_span), case.inputs(n)["k"]
    numba.set_parallel_chunksize(64)
    return Trial(lambda: _solve(*arguments, case.options["rtol"], case.options["atol"]))
