"""Solve one differential equation a million times, on a GPU or the CPU's SIMD lanes."""

from importlib import import_module
from typing import Any

from .arguments.hints import hint_for_function
from .backends import devices
from .batches import solve_batches
from .errors import BackendError, EnsembleError, ModelError, SolverError, SolverWarning
from .events import Event, StepEvent, TimedEvent, TriggeredEvent
from .fusion import elementwise
from .gradients import vjp
from .problem import DDEProblem, JumpProblem, ODEProblem, RootProblem, SDEProblem, SteadyState
from .running.tallying import ensemble_statistics
from .sbml import SBMLModel, read_sbml
from .solution import Solution
from .solving import compile_solver, kernel_source, solve_ensemble, steady_state
from .status import Status
from .summaries import Integral, Max, Mean, Min, Sum, TimeOfMax, TimeOfMin
from .sweep import grid, sample
from .table import Table

__all__ = [
    "BackendError",
    "DDEProblem",
    "EnsembleError",
    "Event",
    "Integral",
    "JumpProblem",
    "Max",
    "Mean",
    "Min",
    "ModelError",
    "ODEProblem",
    "RootProblem",
    "SBMLModel",
    "SDEProblem",
    "Solution",
    "SolverError",
    "SolverWarning",
    "Status",
    "SteadyState",
    "StepEvent",
    "Sum",
    "Table",
    "TimeOfMax",
    "TimeOfMin",
    "TimedEvent",
    "TriggeredEvent",
    "compile_solver",
    "devices",
    "elementwise",
    "ensemble_statistics",
    "grid",
    "kernel_source",
    "read_sbml",
    "sample",
    "solve_batches",
    "solve_ensemble",
    "steady_state",
    "vjp",
]


def __getattr__(name: str) -> Any:
    """`ensemblegpu.torch` and `ensemblegpu.jax` load their frameworks, so only on first use."""
    if name in ("torch", "jax"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}{hint_for_function(name)}")
