"""Solving an ensemble."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

from . import backends
from .arguments.hints import explaining
from .execution import Progress
from .execution.progress import compiling
from .execution.ranks import Ranks, ranks_of
from .planning.keeping import for_travel, keep_inputs, require_same_model
from .planning.options import DEFAULT_STEPS, Options, parse_seed, unknown_option
from .planning.plan import TEXTURE_BACKENDS, Plan, Translation, has_textures, make_plan
from .planning.reading import form
from .problem import Problem
from .running.failures import report_failures
from .running.gathering import gather
from .running.runner import Runner
from .running.scheduler import Scheduler, placed
from .solution import Solution
from .summaries import Sum, Summary
from .support.dynamo import untraced


@untraced
@explaining(
    unknown_option,
    "solve_ensemble takes a problem, a method and then keywords, as in "
    'solve_ensemble(ODEProblem(fun, t_span, y0, args), "Tsit5", t_eval=times)',
)
def solve_ensemble(
    problem: Problem,
    method: str | None = None,
    *,
    backend: str = "auto",
    device: Any = None,
    dtype: Any = "float64",
    dt: float | None = None,
    rtol: Any = None,
    atol: Any = None,
    first_step: float | None = None,
    max_step: float = math.inf,
    max_steps: int = DEFAULT_STEPS,
    t_eval: Any = None,
    seed: int | None = None,
    outputs: Mapping[str, Any] | None = None,
    save_states: bool = True,
    dense_output: bool = False,
    summaries: Mapping[str, Summary | Sum] | None = None,
    sensitivities: Sequence[str] = (),
    on_failure: str = "warn",
    output: str = "numpy",
    progress: bool | str = "auto",
    batch_size: int | None = None,
    threads: int | None = None,
    comm: Any = None,
    executor: Any = None,
) -> Solution:
    """Solve every member of a problem.

    The model is read again on each call, and compiled only if its code has changed.

    Args:
        problem: An `ODEProblem`, `SDEProblem`, `DDEProblem`, `JumpProblem` or `RootProblem`.
        method: A name in any letter case. The default, None or `"auto"`, is `"Tsit5"`, with
            `"Rodas5P"` for a mass matrix and for each member whose adaptive steps prove stiff.
            For an SDE it is `"EulerMaruyama"`, and for jumps `"Gillespie"`. A named method never
            switches.
        backend: `"cuda"`, `"rocm"`, `"opencl"`, `"cpu"`, or `"auto"` for the first of these that
            has a GPU for the dtype. A named backend never falls back.
        device: An index, a part of a name, an entry of `devices()`, a list of those, or `"all"`.
        dtype: `"float64"` or `"float32"`. Times are float64 in either.
        dt: Take fixed steps on the grid t0 + k dt. Without it each member adapts its own.
        rtol: The relative tolerance, one number or one a state. By default it is 1e-6, or 1e-4 in
            float32. For `"TauLeaping"` it is the share by which a count may change in a leap, 0.03.
        atol: The absolute tolerance, one number or one a state. By default it follows each value:
            1e-9 (1e-6 in float32) times its greatest size so far, with sizes above 1 taken as 1.
        first_step: The length of the first adaptive step. By default it is estimated.
        max_step: The longest adaptive step.
        max_steps: The most adaptive steps that a member may attempt: by default 100,000, or 10⁹ for
            jumps. Those that a stop, a timed event, a switch in time or `max_step` cuts short may
            be a thousand times as many.
        t_eval: Times at which to keep the state and the outputs: a sequence, one for each row of
            the sweep, or a function of `*args`. They do not change the steps.
        outputs: By name, each a state's index or name, or a function `g(t, y, *args)`.
        save_states: False to keep only the outputs at `t_eval`.
        dense_output: Give the solution a function `sol(times)` for the states at any times.
        seed: With a member's index, it decides the member's noise. None draws one.
        summaries: By name, each a `Max`, `Min`, `TimeOfMax`, `TimeOfMin`, `Integral`, `Mean` or
            `Sum`.
        sensitivities: The names of inputs in which to differentiate the results.
        on_failure: If members fail: `"warn"`, `"raise"` a `SolverError`, or `"ignore"`.
        output: `"numpy"`, or `"device"` to leave the arrays on the device.
        progress: True, False, or `"auto"` for a bar in a terminal or notebook after two seconds.
            A compilation that takes that long shows a notice in the bar's place.
        batch_size: The most members in a launch. By default the device's memory decides.
        threads: The most threads of the CPU backend. By default it uses every core.
        comm: An mpi4py communicator. Every rank makes the call, and rank 0 gets the solution.
        executor: A `concurrent.futures.Executor` or Dask client to run the batches on.
    """
    given = dict(locals())
    del given["problem"], given["method"]
    return _solve(problem, partial(Options.parse, problem, method, given), comm)


@untraced
def steady_state(problem: Problem, method: str | None = None, **options: Any) -> Solution:
    """Follow each member from `y0` until it settles. `y_final` is the steady state.

    It takes the options of `solve_ensemble`, and ignores the end of the span. Conserved totals are
    kept, and an unstable point is left if the member would leave it. One that does not settle
    within `max_steps`, as on a limit cycle, has the status `NO_CONVERGENCE`. It computes in
    float64, and `dtype` sets only the type of the results and the default tolerances.

    Args:
        method: A stiff one. The default is `"Rodas5P"`.
    """
    parse = partial(Options.parse, problem, method, options, settles=True)
    return _solve(problem, parse, options.get("comm"))


def _solve(problem: Problem, parse: Callable[[], Options], comm: Any) -> Solution:
    if comm is None:
        return solve_plan(make_plan(problem, parse()))
    with closing(ranks_of(comm)) as ranks:
        with ranks.together():
            plan = make_plan(problem, placed(parse(), ranks))
        return cast(Solution, Scheduler(ranks, plan).solve())


def solve_plan(plan: Plan) -> Solution:
    options, members = plan.options, range(plan.size)
    if options.executor is not None:
        return cast(Solution, Scheduler(Ranks(), plan).solve())
    with closing(Progress(plan.size * len(plan.jobs), options.progress)) as progress:
        solved = Runner.of(plan).solve(members, progress, options.output == "device")
    solution = gather(plan, solved.results, members, solved.devices)
    if not solved.is_sound:
        report_failures(solution, plan)
    return solution


class _Kept(NamedTuple):
    form: Hashable
    translation: Translation
    has_own_args: bool


class Solver:
    """A compiled solver, from `compile_solver`."""

    def __init__(self, problem: Problem, method: str | None, options: dict[str, Any]) -> None:
        with closing(ranks_of(options.get("comm"))) as ranks:
            with ranks.together():
                given = Options.parse(problem, method, options)
                plan = make_plan(problem, placed(given, ranks))
                plan.check_model()
                if given.executor is None:
                    Runner.of(plan).compile(
                        math.ceil(plan.size / ranks.size), plan.options.progress
                    )
            Scheduler(ranks, plan, "compile_solver")  # It checks that all ranks agree.
        self._seed = given.seed
        self._problem = problem
        self._options = plan.options
        self._kept = [_Kept(_form(problem), keep_inputs(plan.translation), has_own_args=True)]

    def __getstate__(self) -> dict[str, Any]:
        if self._options.executor is not None or self._options.comm is not None:
            raise TypeError(
                "a solver with an executor or a comm belongs to this process and cannot be "
                "pickled: for workers, compile one without"
            )
        kept = [each._replace(translation=for_travel(each.translation)) for each in self._kept]
        return vars(self) | {"_kept": kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for each in self._kept:
            keep_inputs(each.translation)

    @untraced
    @explaining(
        lambda name: (
            f"a solver takes sweep, y0, args, t_span and seed, not {name!r}: the model's inputs go "
            "in sweep or args, and other options in compile_solver"
        ),
        'a solver takes only keywords, as in solver(sweep={"rho": values})',
    )
    def __call__(
        self,
        *,
        sweep: Any = None,
        y0: Any = None,
        args: Sequence[Any] | None = None,
        t_span: Sequence[float] | None = None,
        seed: int | None = None,
    ) -> Solution:
        """Solve the problem, with any of these replaced for this call alone.

        A `sweep` that names only some of the problem's swept inputs keeps the others.
        """
        given = {"y0": y0, "args": args, "t_span": t_span}
        if self._options.comm is None:
            return solve_plan(self._plan(given, sweep, seed, None))
        with closing(ranks_of(self._options.comm)) as ranks:
            with ranks.together():
                plan = self._plan(given, sweep, seed, ranks)
            return cast(Solution, Scheduler(ranks, plan).solve())

    def _plan(self, given: dict[str, Any], sweep: Any, seed: Any, ranks: Ranks | None) -> Plan:
        changes = {name: value for name, value in given.items() if value is not None}
        if sweep is not None:
            timed = self._options.t_eval, self._options.summaries
            changes["sweep"] = self._problem._updated_sweep(self._problem.sweep, sweep, *timed)
        problem = self._problem.replace(**changes)
        chosen = self._seed if seed is None else parse_seed(seed)
        if ranks is not None:
            chosen = placed(replace(self._options, seed=chosen), ranks).seed
        translation, inputs = self._translation(problem, has_args="args" in changes)
        plan = Plan(translation, problem, chosen, inputs)
        plan.check_model()
        return plan

    def _translation(self, problem: Problem, *, has_args: bool) -> tuple[Translation, list[Any]]:
        """One that serves the problem, and the problem's own values of its inputs."""
        wanted = _form(problem)
        for served, translation, has_own_args in self._kept:
            if served != wanted:
                continue
            if has_args:
                # A tuple that is given again may hold arrays that were changed in place.
                inputs = [each.reader.rebind(problem.args) for each in translation.readings]
                if None not in inputs:
                    return translation, inputs
            elif has_own_args:
                return translation, []
        # Other names are swept, or a count or flag has changed: the model must be read again.
        first, *others = self._kept
        require_same_model(first.translation)
        translation = Translation(problem, self._options, textures=has_textures(self._options))
        self._kept = [first, _Kept(wanted, keep_inputs(translation), not has_args), *others[:6]]
        return translation, []


def _form(problem: Problem) -> Hashable:
    """One reading serves the swept names in any order, and floats from a list or from an array."""
    y0, plain, columns = cast(tuple[Any, ...], form(problem))
    return y0, frozenset(
        (name, shape, dtype, name in plain and dtype.kind != "f") for name, shape, dtype in columns
    )


@untraced
def compile_solver(problem: Problem, method: str | None = None, **options: Any) -> Solver:
    """Read and compile the model once, for a loop that solves it again and again.

    It takes the options of `solve_ensemble`, and returns a function
    `solver(sweep=..., y0=..., args=..., t_span=..., seed=...)`. Later changes to globals or to
    the model's own attributes are not seen, and those within `args` only by a call that gives them.
    It can be pickled for a process pool, and solves there with the model as it was read here.
    """
    return Solver(problem, method, options)


@untraced
def kernel_source(
    problem: Problem, method: str | None = None, backend: str = "cuda", **options: Any
) -> str:
    """The source of the kernel that `solve_ensemble` would run. It needs no device or driver.

    For `"cpu"` it is LLVM's IR. If sensitivities are taken in groups, it is the first group's.
    """
    parsed = Options.parse(problem, method, options)
    translation = Translation(problem, parsed, textures=backend in TEXTURE_BACKENDS)
    plan = Plan(translation, problem, parsed.seed)
    plan.check_model()
    return compiling(parsed.progress, lambda: backends.source(backend, plan.jobs[0].build()))
