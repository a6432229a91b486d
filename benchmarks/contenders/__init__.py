"""Ourselves and the peers. Each module has `prepare(case, n, backend, **variant) -> Trial`.

A module imports its library at the top, so that a missing library is an `ImportError`.
"""

from collections.abc import Callable
from dataclasses import dataclass

OURS = "ensemblegpu"
GPU_BACKENDS = ("cuda", "rocm")


@dataclass(frozen=True)
class Contender:
    module: str
    title: str
    on_cpu: bool = True
    on_gpu: bool = False


CONTENDERS = {
    OURS: Contender("ours", "ensemblegpu", on_gpu=True),
    "cuda": Contender("cuda_by_hand", "hand-written CUDA", on_cpu=False, on_gpu=True),
    "diffrax": Contender("diffrax_vmap", "diffrax", on_gpu=True),
    "jax": Contender("jax_by_hand", "hand-written JAX", on_gpu=True),
    "numba": Contender("numba_by_hand", "hand-written Numba"),
    "numbalsoda": Contender("numbalsoda_prange", "numbalsoda"),
    "heyoka": Contender("heyoka_batches", "heyoka"),
    "torch": Contender("torch_eager", "eager PyTorch", on_gpu=True),
    "torchdiffeq": Contender("torchdiffeq_batch", "torchdiffeq", on_gpu=True),
    "torchode": Contender("torchode_batch", "torchode", on_gpu=True),
    "arrays": Contender("lockstep_arrays", "lockstep NumPy or CuPy", on_gpu=True),
    "scipy": Contender("scipy_loop", "SciPy loop"),
    "cantera": Contender("cantera_reactor", "Cantera"),
    "roadrunner": Contender("roadrunner_loop", "roadrunner"),
    "bngsim": Contender("specialists.bngsim_batch", "bngsim"),
    "optimistix": Contender("specialists.optimistix_vmap", "optimistix", on_gpu=True),
    "rebop": Contender("specialists.rebop_loop", "rebop"),
    "jitcdde": Contender("specialists.jitcdde_loop", "JiTCDDE"),
    "fma": Contender("fma_peak", "FMA peak"),
    "gpu-code": Contender("gpu_code", "GPU code", on_gpu=True),
}


class Unavailable(Exception):
    """The contender is installed, but cannot run here."""


@dataclass(frozen=True)
class Trial:
    """A call to time. Whatever its user would do once, outside a loop, is already done.

    Attributes:
        call: Returns when the result is complete.
        answer: From the result to the host array that the case checks; None if there is no check.
        facts: From the result to further figures for the record.
        repeats: How many warm calls to time, if the clock is not to decide. With 0, the first
            call is the measurement.
        silent: Another process of the same MPI job reports for this one.
    """

    call: Callable
    answer: Callable | None = lambda result: result
    facts: Callable = lambda result: {}
    repeats: int | None = None
    silent: bool = False
