"""ensemblegpu, through its public interface alone."""

import functools
import math
from collections.abc import Callable

import numpy as np

import ensemblegpu as eg

from .. import models, references, stiff_models
from ..cases import CASES, LORENZ, Case
from . import GPU_BACKENDS, Trial, Unavailable


def problem_of(case, n, events=True, texture=False):
    sweep, args = case.inputs(n) or None, tuple(case.args.values())
    if case.diffusion is not None:
        paths = 1 if sweep else n
        return eg.SDEProblem(
            case.model, case.diffusion, case.t_span, case.y0, args, sweep=sweep, paths=paths
        )
    if case.model is models.falling_body:
        args += (eg.Table(*references.wind_table(), texture=texture),)
    watched = []
    if case.reference is references.ignition_delays:
        watched = [eg.Event(stiff_models.ignited, terminal=True, record=0)]
    elif case.model is models.ball and events:
        watched = [eg.Event(models.height, models.bounce, direction=-1, record=0)]
    elif case.model is models.ball:
        del sweep["restitution"]
    return eg.ODEProblem(case.model, case.t_span, case.y0, args, sweep=sweep, events=watched)


def sensitivity_names(case, count):
    """The first `count` inputs; with None, all."""
    by_element = case.model is models.competition
    names = [f"p[{i}]" for i in range(len(case.args["p"]))] if by_element else list(case.args)
    return names[:count]


def _host(array):
    return array.get() if hasattr(array, "get") else np.asarray(array)


def _final_states(solution):
    return _host(solution.y_final)


def _answer(case: Case, solution: eg.Solution) -> np.ndarray:
    if case.reference is references.ignition_delays:
        return _host(solution.t_final)
    return _host(solution.y if "t_eval" in case.options else solution.y_final)


def _attempts(solution):
    counts = solution.n_steps, solution.n_rejected
    return {"attempts": sum(int(_host(count).sum(dtype=np.int64)) for count in counts)}


def _on_gpu(function, arrays):
    """A call on copies of the arrays on the GPU, which returns when the GPU has finished."""
    import cupy

    copies = [cupy.asarray(array) for array in arrays]

    def call():
        result = function(*copies)
        cupy.cuda.Device().synchronize()
        return result

    return call


def _solve(case, n, options, events=True, texture=False, resident=False, threads=None):
    problem = problem_of(case, n, events, texture)
    if case.diffusion is not None:
        options["seed"] = 0
    if resident:
        solver = eg.compile_solver(problem, output="device", **options)
        call = _on_gpu(lambda rho: solver(sweep={"rho": rho}), [case.inputs(n)["rho"]])
    else:
        call = functools.partial(eg.solve_ensemble, problem, **{"threads": threads} | options)
    return Trial(call, functools.partial(_answer, case) if events else None, _attempts)


def _gradient(case, n, options, mode, inputs=None):
    problem, names = problem_of(case, n), sensitivity_names(case, inputs)
    if mode == "plain":
        return Trial(lambda: eg.solve_ensemble(problem, **options), None, _attempts)

    def forward():
        return eg.solve_ensemble(problem, sensitivities=names, **options)

    def from_sensitivities(solution):
        return np.stack([solution.sensitivities[k].y_final.sum(axis=1) for k in names], axis=1)

    def reverse():
        solution, pullback = eg.vjp(problem, names, **options)
        return pullback(y_final=np.ones_like(solution.y_final))

    def from_pullback(gradient):
        if case.model is models.network:
            return np.concatenate([gradient[name].ravel() for name in names]) / n
        if case.reference is references.binding_gradient:
            in_logarithms = gradient["k"] * case.inputs(n)["k"]
            return np.einsum("nij,dij->nd", in_logarithms, references.rate_directions(case))
        return np.stack([gradient[name] for name in names], axis=1)

    if mode == "vjp":
        return Trial(reverse, from_pullback)
    if case.model is models.competition:
        return Trial(forward, _final_states, _attempts)
    return Trial(forward, from_sensitivities if inputs is None else None, _attempts)


def _elementwise(case, n, options, arguments=None, mode="vjp"):
    arrays = list(case.inputs(n).values())
    if arguments is not None:
        arrays = [np.roll(arrays[0], shift) for shift in range(arguments + 1)]
    fused = eg.elementwise(case.model, backend=options["backend"])

    def evaluate(*arrays):
        *operands, cotangent = arrays
        if mode == "plain":
            return fused(*operands)
        value, pullback = fused.vjp(*operands)
        return value, *pullback(cotangent)

    on_gpu = options["backend"] in GPU_BACKENDS
    call = _on_gpu(evaluate, arrays) if on_gpu else functools.partial(evaluate, *arrays)
    return Trial(call, case.reference and (lambda out: np.stack([_host(x) for x in out[:5]], 1)))


def _first_solve(case, n, options, cache):
    """The plan runs this in two processes, and the first fills the cache for the second."""
    return _solve(case, n, options)


def _compile_time(case, n, options, states):
    # Imports and the device's set-up are not compile time.
    warm_up = eg.ODEProblem(models.relaxation, (0, 1), [0.0], (1.0, 1.0))
    eg.solve_ensemble(warm_up, **options)
    trial = _solve(case if states == len(case.y0) else LORENZ, n, options)
    return Trial(trial.call, trial.answer if states == len(case.y0) else None, repeats=0)


def _cold(case: Case, n: int, options: dict) -> Trial:
    def call() -> eg.Solution:
        return eg.solve_ensemble(problem_of(case, n), **options)

    return Trial(
        call, functools.partial(_answer, case), lambda _: {"states": len(case.y0)}, repeats=0
    )


def _overhead(case, n, options, compiled):
    problem = problem_of(case, n).replace(sweep=None)
    if not compiled:
        return Trial(lambda: eg.solve_ensemble(problem, **options), _final_states)
    solver, args = eg.compile_solver(problem, **options), tuple(case.args.values())
    return Trial(lambda: solver(args=args), _final_states)


def _growth(case, n, options):
    def sizes(solution):
        fields = "t_final", "y_final", "status", "n_steps", "n_rejected"
        outputs = sum(getattr(solution, name).nbytes for name in fields)
        return {"data_bytes": n * case.dtype.itemsize + outputs}

    return Trial(_solve(case, n, options).call, _final_states, sizes)


def _statistics_of_a_grid(case, size, **options):
    rows = 2 ** int(math.log2(size) / 2)
    rate, source = (1 + (np.arange(k) + 0.5) / k for k in (rows, size // rows))
    problem = problem_of(case, 1).replace(sweep=eg.grid(rate=rate, source=source))
    return eg.ensemble_statistics(problem, **options)


def _statistics(case, n, options):
    statistics = functools.partial(_statistics_of_a_grid, case, t_eval=case.t_span[1:], **options)
    statistics(64)
    return Trial(lambda: statistics(n), lambda result: result.mean[-1], repeats=0)


def _quantiles(case, n, options, quantiles):
    shares = (0.05, 0.5, 0.95) if quantiles else ()
    call = functools.partial(_statistics_of_a_grid, case, n, quantiles=shares, **options)
    return Trial(call, lambda result: result.mean[-1])


def _mpi(case, n, options, ranks):
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    if world.size != ranks:
        raise Unavailable("mpiexec and mpi4py come from different MPI libraries")
    trial = _solve(case, n, options | {"comm": world}, threads=1)
    return Trial(trial.call, trial.answer, repeats=12, silent=world.rank > 0)


def _likelihood(case: Case, n: int, options: dict, mode: str, times: int | None = None) -> Trial:
    t, measured = models.measurements(times or references.MEASUREMENTS)
    solve = functools.partial(eg.solve_ensemble, problem_of(case, n), **options)

    def from_states(solution: eg.Solution) -> np.ndarray:
        y = np.moveaxis(solution.y, -1, 0)
        return models.log_likelihood(t, y, *case.args.values(), measured).sum(axis=1)

    if mode == "t_eval":
        return Trial(lambda: solve(t_eval=t), from_states)
    summaries = {"sum": eg.Sum(models.log_likelihood, t, values=measured)}
    return Trial(lambda: solve(summaries=summaries).summaries["sum"], None if times else _host)


def _own_samples(case: Case, n: int, options: dict, longest: int) -> Trial:
    sweep = case.inputs(n)
    first, *others = sweep.pop("times")
    t_eval = [np.r_[first, np.linspace(first[-1], case.t_span[1], longest - len(first))], *others]
    problem = eg.ODEProblem(case.model, case.t_span, case.y0, sweep=sweep)
    solver = eg.compile_solver(
        problem, t_eval=t_eval, outputs={"body": 1}, save_states=False, **options
    )
    return Trial(solver, lambda solution: solution.outputs["body"][:, : len(first)])


def _kepler(case: Case, n: int, options: dict) -> Trial:
    problem = eg.RootProblem(case.model, lambda mean, eccentricity: mean, sweep=case.inputs(n))
    return Trial(lambda: eg.solve_ensemble(problem, **options), _final_states, _attempts)


def _steady(case: Case, n: int, options: dict) -> Trial:
    problem = problem_of(case, n)
    return Trial(lambda: eg.steady_state(problem, **options), _final_states, _attempts)


def _jumps(case: Case, n: int, options: dict) -> Trial:
    problem = eg.JumpProblem(case.model, models.VILAR_CHANGES, case.t_span, case.y0, paths=n)
    return Trial(lambda: eg.solve_ensemble(problem, seed=0, **options), lambda x: x.y, _attempts)


def _delays(case: Case, n: int, options: dict) -> Trial:
    problem = eg.DDEProblem(case.model, case.t_span, case.y0, sweep=case.inputs(n))
    return Trial(lambda: eg.solve_ensemble(problem, **options), _final_states, _attempts)


def _published(case: Case, n: int, options: dict) -> Trial:
    """A cold call reads the file too."""
    sweep, labels = case.inputs(n), [f"[{name}]" for name in case.model.species]

    def solver() -> Callable:
        model = eg.read_sbml(case.model.path)
        problem, outputs = model.problem(case.t_span, sweep=sweep), model.outputs(labels)
        return functools.partial(
            eg.solve_ensemble, problem, outputs=outputs, save_states=False, **options
        )

    def answer(solution: eg.Solution) -> np.ndarray:
        return np.stack([_host(solution.outputs[label]) for label in labels], axis=-1)

    if case.name.endswith("-cold"):
        return Trial(lambda: solver()(), answer, lambda _: {"states": len(labels)}, repeats=0)
    return Trial(solver(), answer, _attempts)


_SPECIAL = {
    "likelihood": _likelihood,
    "own-samples": _own_samples,
    "kepler": _kepler,
    "binding-steady": _steady,
    "vilar": _jumps,
    "mackey-glass": _delays,
    "lorenz-gradient": _gradient,
    "network": _gradient,
    "network-fixed": _gradient,
    "binding-gradient": _gradient,
    "sensitivities": _gradient,
    "hm-lstm": _elementwise,
    "elementwise": _elementwise,
    "first-solve": _first_solve,
    "compile-time": _compile_time,
    **{name: _cold for name in CASES if name.endswith("-cold")},
    **{name: _published for name in CASES if name.startswith("sbml-")},
    "call-overhead": _overhead,
    "growth": _growth,
    "statistics": _statistics,
    "quantiles": _quantiles,
    "mpi": _mpi,
}


def prepare(case, n, backend, **variant):
    options = case.options | {"backend": backend, "progress": False, "on_failure": "raise"}
    return _SPECIAL.get(case.name, _solve)(case, n, options, **variant)
