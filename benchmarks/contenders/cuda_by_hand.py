"""The hand-written kernel of `lorenz.cu`, launched through CuPy."""

from pathlib import Path

import numpy as np

from . import Trial, tsit5

_BLOCK = 128
_FIRST_STEP, _MAX_STEPS = 1e-3, 100_000


def _braces(values):
    if not isinstance(values, tuple):
        return f"real({values!r})"
    return "{" + ", ".join(map(_braces, values)) + "}"


def source(case):
    stepping = "FIXED" if "dt" in case.options else "ADAPTIVE"
    lines = [
        f"typedef {'float' if case.dtype == np.float32 else 'double'} real;",
        f"#define {'RK4' if case.options['method'] == 'RK4' else stepping}",
        f"#define TSIT5_A {_braces(tsit5.A)}",
        f"#define TSIT5_ERROR {_braces(tsit5.ERROR)}",
        Path(__file__).with_name("lorenz.cu").read_text(),
    ]
    return "\n".join(lines)


def scalar_arguments(case, n):
    real, options = case.dtype.type, case.options
    model = case.args["sigma"], case.args["beta"], *case.y0, case.t_span[1]
    return (
        np.int32(n),
        *map(real, (*model, options.get("dt", _FIRST_STEP))),
        np.int32(case.steps if "dt" in options else _MAX_STEPS),
        *(real(options.get(name, 0)) for name in ("rtol", "atol")),
    )


def prepare(case, n, backend, resident=False):
    import cupy  # here, since the code report needs `source` without it
    import cupyx

    kernel, scalars = cupy.RawKernel(source(case), "lorenz"), scalar_arguments(case, n)
    host_rho = case.inputs(n)["rho"]

    def launch(rho):
        final = cupy.empty((n, 3), case.dtype)
        kernel((-(-n // _BLOCK),), (_BLOCK,), (rho, final, *scalars))
        cupy.cuda.get_current_stream().synchronize()
        return final

    if resident:
        rho = cupy.asarray(host_rho)
        return Trial(lambda: launch(rho), cupy.asnumpy)
    # Pinned, as our own results are: a copy to pageable memory is several times slower.
    host_final = cupyx.empty_pinned((n, 3), case.dtype)
    return Trial(lambda: launch(cupy.asarray(host_rho)).get(out=host_final))
