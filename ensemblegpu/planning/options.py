"""The options of a solve, checked."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from .. import ir
from ..arguments import checks as check
from ..arguments.hints import belong_to, unknown_keyword
from ..arguments.schedules import Schedule
from ..backends import NAMES
from ..kernel.steppers.methods import (
    AUTOMATIC,
    EXPLICIT_METHOD,
    STIFF_METHOD,
    Method,
    find_method,
    methods_for,
)
from ..problem import Problem
from ..summaries import Sum, Summary, check_observed
from ..support.warning import warn

_DEFAULT_TOLERANCES = {"float64": (1e-6, 1e-9), "float32": (1e-4, 1e-6)}
_DEFAULT_METHODS = {
    "ode": EXPLICIT_METHOD,
    "dde": EXPLICIT_METHOD,
    "sde": "EulerMaruyama",
    "jump": "Gillespie",
    "root": "Newton",
}
# The share by which a count may change in a leap. With dt it only keeps counts from running out.
_LEAP_SHARE, _LEAP_SHARE_WITH_DT = 0.03, 0.3
_REALS = {"float64": ir.F64, "float32": ir.F32}
_MOST_STEPS = 2**31 - 2


class _Default(int):
    """A number that the user has not given."""


DEFAULT_STEPS, _DEFAULT_JUMPS = _Default(100_000), 10**9


@dataclass
class Options:
    """As `solve_ensemble` documents them. `parse` gives each one form."""

    method: Method
    backend: str = "auto"
    device: Any = None
    dtype: Any = "float64"
    dt: Any = None
    rtol: Any = None
    atol: Any = None
    first_step: Any = None
    max_step: Any = math.inf
    max_steps: Any = DEFAULT_STEPS
    t_eval: Any = None
    seed: Any = None
    outputs: Any = None
    save_states: bool = True
    dense_output: bool = False
    summaries: Any = None
    sensitivities: Any = ()
    on_failure: str = "warn"
    output: str = "numpy"
    progress: Any = "auto"
    batch_size: Any = None
    threads: Any = None
    comm: Any = None
    executor: Any = None
    follows_scale: bool = False
    is_automatic: bool = False
    joins_outputs: bool = False
    is_seeded: bool = False
    settles: bool = False
    rtol_by_state: Any = None
    leap: float | None = None
    leap_share: float = 0

    @staticmethod
    def parse(
        problem: Problem, method: str | None, given: Mapping[str, Any], *, settles: bool = False
    ) -> Options:
        if not isinstance(problem, Problem):
            raise TypeError(
                "problem must be an ODEProblem or SDEProblem, as in "
                f"solve_ensemble(ODEProblem(fun, t_span, y0)), not {problem!r}"
            )
        for name in given.keys() - _NAMES:
            raise TypeError(unknown_option(name))
        is_automatic = method is None or (isinstance(method, str) and method.lower() == AUTOMATIC)
        if settles and (problem._KIND != "ode" or given.get("dt") is not None):
            raise ValueError(
                "steady_state takes an ODEProblem, and no dt. For the roots of a function, give a "
                "RootProblem to solve_ensemble"
            )
        found = _method(problem, None if is_automatic else method, is_stiff=settles)
        options = Options(found, **given, settles=settles, is_seeded=problem._is_seeded)
        if problem._KIND == "jump":
            options._check_jumps()
        else:
            options.is_automatic = is_automatic and options.dt is None
        if problem._KIND == "root":
            _check_timeless(given)
        options._check_steps()
        options._check_tolerances(problem)
        options.follows_scale &= problem._KIND != "jump"
        _check_not_a_count(options.t_eval, problem)
        options._check_results()
        options._check_running()
        return options

    @property
    def detects_stiffness(self) -> bool:
        return self.is_automatic and not self.method.capabilities.stiff

    @property
    def real(self) -> ir.Type:
        """The type to compute in. In float32 a slow process would pass for a conserved total."""
        return ir.F64 if self.settles else _REALS[self.dtype]

    def _check_jumps(self) -> None:
        """Leaps have a `dt` and an `rtol` of their own. What is left is for rates that vary."""
        self.max_steps = _DEFAULT_JUMPS if isinstance(self.max_steps, _Default) else self.max_steps
        if not self.method.capabilities.leaps:
            if self.dt is not None:
                raise ValueError(
                    f"{self.method.name} steps from one reaction to the next, and takes no dt: "
                    'leave it out, or use method="TauLeaping"'
                )
            return
        self.leap_share = _LEAP_SHARE
        if self.dt is not None:
            if self.rtol is not None:
                raise ValueError("dt and rtol each set the length of the leaps: give one of them")
            self.leap, self.leap_share = check.positive("dt", self.dt), _LEAP_SHARE_WITH_DT
        elif self.rtol is not None:
            self.leap_share = check.positive("rtol", self.rtol)
            if self.leap_share > _LEAP_SHARE_WITH_DT:
                raise ValueError(f"rtol must be at most {_LEAP_SHARE_WITH_DT} for leaps")
        self.dt = self.rtol = None

    def _check_steps(self) -> None:
        self.dtype = _dtype_name(self.dtype)
        self.max_step = check.positive("max_step", self.max_step, finite=False)
        self.max_steps = min(check.whole_number("max_steps", self.max_steps, 1), _MOST_STEPS)
        if self.first_step is not None:
            self.first_step = check.positive("first_step", self.first_step)
        if self.dt is None:
            if self.method.error_order is None:
                raise ValueError(
                    f"{self.method.name} has no error estimate to adapt its steps by: give dt"
                )
            return
        self.dt = check.positive("dt", self.dt, hint=": t_span alone sets the direction")
        if self.first_step is not None or self.max_step < self.dt:
            name = "max_step" if self.first_step is None else "first_step"
            raise ValueError(f"dt fixes every step, so {name} cannot hold: give one or the other")
        if not self.method.capabilities.stiff and not (self.rtol is None and self.atol is None):
            warn("dt fixes every step, so rtol and atol have no effect", UserWarning)

    def _check_tolerances(self, problem: Problem) -> None:
        atol: Any
        rtol, atol = _DEFAULT_TOLERANCES[self.dtype]
        if np.iterable(self.rtol):
            each = check.real_array("rtol", problem._by_state("rtol", self.rtol))
            if each.ndim > 1 or not each.size or not np.isfinite(each).all():
                raise ValueError(f"rtol must be a finite number, or one for each state: {each}")
            self.rtol, self.rtol_by_state = each.min(), each.copy() if each.size > 1 else None
        self.rtol = rtol if self.rtol is None else check.real_number("rtol", self.rtol)
        self.follows_scale = self.atol is None
        atol = atol if self.atol is None else problem._by_state("atol", self.atol)
        self.atol = check.real_array("atol", atol).copy()
        if not 0 <= self.rtol < math.inf:
            raise ValueError(f"rtol must be finite and not negative, not {self.rtol}")
        least = float(self.atol.min(initial=math.inf) if self.atol.ndim else self.atol)
        if self.atol.ndim > 1 or not least >= 0:
            raise ValueError(
                f"atol must be a number or one for each state, none negative: {self.atol}"
            )
        if self.rtol == least == 0:
            raise ValueError("rtol and atol cannot both be zero")
        if 0 < self.rtol < (eps := float(np.finfo(self.real.dtype).eps)):
            remedy = '. For more digits, use dtype="float64"' if self.real is ir.F32 else ""
            warn(
                f"rtol={self.rtol:g} is too fine for {self.real.dtype}: using {eps:.2g}{remedy}",
                UserWarning,
            )
            self.rtol = eps

    def _check_results(self) -> None:
        if self.t_eval is not None:
            self.t_eval = Schedule("t_eval", self.t_eval, is_ordered=True)
        if not isinstance(self.outputs, Mapping | None):
            raise TypeError(
                'outputs must map names to states or functions, as in {"total": lambda t, y: ...}'
            )
        self.outputs = dict(self.outputs or {})
        for name, g in self.outputs.items():
            if not isinstance(name, str):
                raise TypeError(f"the names of outputs must be strings, not {name!r}")
            check_observed(f"outputs[{name!r}]", g)
        if self.outputs and self.t_eval is None:
            raise ValueError("outputs are computed at the times of t_eval: give those too")
        for name in ("save_states", "dense_output"):
            check.one_of(name, getattr(self, name), (True, False))
        if self.summaries is None:
            self.summaries = {}
        if not isinstance(self.summaries, Mapping):
            raise TypeError('summaries must map names to summaries, as in {"peak": Max(0)}')
        self.summaries = dict(self.summaries)
        for name, summary in self.summaries.items():
            if not isinstance(summary, Summary | Sum):
                raise TypeError(
                    f"summaries[{name!r}] must be a Max, Min, TimeOfMax, TimeOfMin, Integral, "
                    f"Mean or Sum, not {summary!r}"
                )
        self.sensitivities = input_names("sensitivities", self.sensitivities)

    def _check_running(self) -> None:
        self.seed = parse_seed(self.seed)
        check.one_of("on_failure", self.on_failure, ("warn", "raise", "ignore"))
        check.one_of("output", self.output, ("numpy", "device"))
        check.one_of("progress", self.progress, ("auto", True, False))
        if self.executor is not None:
            if not hasattr(self.executor, "submit"):
                raise TypeError(
                    "executor must be a concurrent.futures.Executor or a Dask client, "
                    f"not {self.executor!r}"
                )
            if self.comm is not None or self.output == "device":
                other = 'output="device"' if self.comm is None else "comm"
                raise ValueError(f"executor cannot be combined with {other}: leave one out")
            check.one_of("backend", self.backend, ("auto", *NAMES))
        if self.batch_size is not None:
            self.batch_size = check.whole_number("batch_size", self.batch_size, 1)
        if self.threads is not None:
            self.threads = check.whole_number("threads", self.threads, 1)


_DERIVED = {"method", "follows_scale", "is_automatic", "joins_outputs", "settles", "rtol_by_state"}
_DERIVED |= {"leap", "leap_share", "is_seeded"}
_NAMES = {field.name for field in fields(Options)} - _DERIVED
belong_to("the solve: give it to solve_ensemble", {*_NAMES, "method"})


def parse_seed(seed: Any) -> int | None:
    if seed is None:
        return None
    if (whole := check.whole_number("seed", seed, 0)) >= 2**64:
        raise ValueError(f"seed must be below 2**64, not {seed}")
    return whole


def input_names(argument: str, names: Any) -> tuple[str, ...]:
    if names is None or isinstance(names, str):
        return () if names is None else (names,)
    listed = list(names) if np.iterable(names) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(f'{argument} must be names of inputs, such as ["rho", "y0"], not {names!r}')
    return tuple(dict.fromkeys(listed))


def _dtype_name(dtype: Any) -> str:
    if isinstance(dtype, str) and dtype in _REALS:
        return dtype
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = str(dtype).removeprefix("torch.")
    if name not in _REALS:
        hint = ": a complex y0 makes the states complex" if name.startswith("complex") else ""
        raise ValueError(f'dtype must be "float64" or "float32", not {dtype!r}{hint}')
    return name


def _check_timeless(given: Mapping[str, Any]) -> None:
    for name in ("dt", "first_step", "t_eval", "outputs", "summaries", "dense_output"):
        if (value := given.get(name)) is not None and value is not False:
            raise ValueError(f"a RootProblem has no time, so leave out {name}: y_final is the root")


def _method(problem: Problem, name: str | None, *, is_stiff: bool) -> Method:
    has_mass = getattr(problem, "mass_matrix", None) is not None
    if name is None:
        name = STIFF_METHOD if has_mass or is_stiff else _DEFAULT_METHODS[problem._KIND]
    if not isinstance(name, str):
        raise TypeError(f'method must be a name, such as "Tsit5", not {name!r}')
    if name in NAMES:
        raise ValueError(f"{name!r} is a backend and no method: write backend={name!r}")
    method = find_method(name)
    solves = "ode" if problem._KIND == "dde" else problem._KIND
    if method.capabilities.solves != solves:
        kind = type(problem).__name__
        raise ValueError(
            f"method {method.name!r} does not solve {'an' if kind[0] in 'OS' else 'a'} {kind}: "
            f"use one of {', '.join(each.name for each in methods_for(solves))}"
        )
    if is_stiff and not method.capabilities.stiff:
        raise ValueError(f"no steps of {method.name!r} are long enough to settle: leave out method")
    if has_mass and not method.capabilities.mass_matrix:
        raise ValueError(
            f'method {method.name!r} is explicit and takes no mass_matrix: use method="Rodas5P"'
        )
    return method


def unknown_option(name: str) -> str:
    return unknown_keyword(name, sorted(_NAMES))


def _check_not_a_count(t_eval: Any, problem: Problem) -> None:
    """One number is one time, but a whole one may be meant as `np.linspace` takes it."""
    is_whole = isinstance(t_eval, int | np.integer) and not isinstance(t_eval, np.timedelta64)
    if is_whole and t_eval > 1 and t_eval not in problem.t_span:
        t0, t1 = problem.t_span
        warn(
            f"t_eval={t_eval} is the one time {t_eval}: write [{t_eval}] for that, or "
            f"np.linspace({t0:g}, {t1:g}, {t_eval}) for so many times",
            UserWarning,
        )
