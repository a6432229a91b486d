"""What each kind of equation adds to a spec."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import ir
from ..arguments.adapters import takes
from ..arguments.labels import order_of
from ..kernel.model.model import Model
from ..kernel.spec import ReactionSpec, Spec
from ..kernel.vectors import Vector
from ..problem import DDEProblem, JumpProblem, Problem, SDEProblem
from .options import Options

if TYPE_CHECKING:
    from .reading import Reading


def equations_of(reading: Reading, problem: Problem, options: Options) -> Spec:
    """A spec with nothing else in it yet."""
    if isinstance(problem, JumpProblem):
        return _jumps(reading, problem, options)
    if isinstance(problem, DDEProblem) and not takes(problem.fun, 3 + len(problem.args)):
        raise TypeError(
            f"fun is called as f(t, y, past, *args), with {len(problem.args)} in args: give it a "
            "third parameter for past, and one for each of args"
        )
    role = "drift" if isinstance(problem, SDEProblem) else "fun"
    rhs, adapts = (
        reading.state_like(problem._model, role, tfirst=problem.tfirst),
        options.dt is None,
    )
    spec = Spec(
        options.method, rhs, adapts, mass_matrix=_mass_matrix(reading), locates_switches=adapts
    )
    if isinstance(problem, DDEProblem):
        return replace(spec, history=_history(reading, problem), locates_switches=True)
    return _with_noise(reading, spec, problem) if isinstance(problem, SDEProblem) else spec


def _history(reading: Reading, problem: DDEProblem) -> Model:
    real, size = reading.real, reading.states * reading.width
    traced, constant = reading.history, np.asarray(problem.history)
    states = int(np.prod((traced or constant).shape))
    if states != reading.states:
        raise ValueError(f"history has {states} states, but y0 has {reading.states}")
    if traced:
        return of_time_alone(reading.as_state(traced, "history"))
    if np.iscomplexobj(constant) and not reading.is_complex:
        raise ValueError("history is complex, so y0 must be complex too")
    given = Vector(size, real, ir.buffer("history", real).__getitem__)
    return Model.define("history", real, [], lambda t: (given, ir.FALSE))


def of_time_alone(model: Model) -> Model:
    """For a history, which has been read with one state that it does not use."""
    return Model.define("history", model.real, [], lambda t: model(t, ir.const(0, model.real)))


def _jumps(reading: Reading, problem: JumpProblem, options: Options) -> Spec:
    changes, (m, n) = problem.changes, problem.changes.shape
    if reading.is_complex:
        raise ValueError("y0 holds counts, which cannot be complex")
    if n != reading.states:
        raise ValueError(
            f"changes has {n} columns, but y0 has {reading.states} states. It needs a row for each "
            f"reaction{': transpose it' * (m == reading.states)}"
        )
    if order := problem._columns and problem._order("changes", problem._columns):
        changes = changes[:, order]
    traced = reading.of_state(problem.rates, "rates")
    if traced.is_complex or np.prod(traced.shape) != m:
        is_turned = bool(np.prod(traced.shape) == n != m)
        raise ValueError(
            f"rates must return {m} real number{'s' * (m > 1)}, one for each row of changes, not "
            f"{'complex ones of ' * traced.is_complex}shape {traced.shape}"
            f"{'. If its columns are the reactions, transpose it' * is_turned}"
        )
    for labels in traced.labels if problem._reactions else ():
        if sorted(map(str, labels)) == sorted(problem._reactions or ()):
            changes = changes[order_of("changes", problem._reactions or (), labels, "the rates")]
            break
    zeros = Vector.filled(n, ir.const(0, reading.real))
    still = Model.define("still", reading.real, [n], lambda t, y: (zeros, ir.FALSE))
    reactions = ReactionSpec(Model(traced.function), changes, options.leap is not None)
    return Spec(options.method, still, True, reactions=reactions, locates_switches=True)


def _mass_matrix(reading: Reading) -> Any:
    given = getattr(reading.problem, "mass_matrix", None)
    if given is None and reading.problem._KIND != "root":
        return None
    from scipy import sparse

    if given is None:  # Every equation is a constraint.
        return sparse.csr_array((reading.states * reading.width,) * 2)
    if given.shape[0] != reading.states:
        raise ValueError(f"mass_matrix has shape {given.shape}, but y0 has {reading.states} states")
    if given.dtype.kind == "c" and not reading.is_complex:
        raise ValueError("mass_matrix is complex, so y0 must be complex too")
    matrix = sparse.csr_array(given.astype(complex if reading.is_complex else float))
    if reading.is_complex:
        parts = (matrix.real, [[1, 0], [0, 1]]), (matrix.imag, [[0, -1], [1, 0]])
        matrix = sparse.csr_array(sum(sparse.kron(*each, "csr") for each in parts))
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _with_noise(reading: Reading, spec: Spec, problem: SDEProblem) -> Spec:
    from ..kernel.steppers.stochastic import check_noise

    n = reading.states
    traced = reading.of_state(problem.diffusion, "diffusion", tfirst=problem.tfirst)
    shape = (1,) if traced.shape == () and n == 1 else traced.shape
    if not 1 <= len(shape) <= 2 or shape[0] != n or 0 in shape:
        raise ValueError(
            f"diffusion must return shape ({n},) for diagonal noise, or ({n}, m) for m Wiener "
            f"processes, not {traced.shape}"
        )
    diffusion = reading.as_state(traced, "diffusion")
    if reading.is_complex:
        diffusion = diffusion.mapped(lambda values: _real_noise(values, shape))
        shape = (2 * n, shape[-1])
    check_noise(spec.method, diffusion, shape)
    stratonovich = problem.interpretation == "stratonovich"
    return replace(spec, diffusion=diffusion, noise_shape=shape, stratonovich=stratonovich)


def _real_noise(values: Vector, shape: tuple[int, ...]) -> Vector:
    """A complex diffusion as a real matrix: each state's two parts share its real noise."""
    n, m = shape[0], shape[-1]
    if len(shape) == 2:
        return values.taken(np.arange(values.size).reshape(n, m, 2).transpose(0, 2, 1).ravel())
    rows = np.arange(2 * n)
    return values.summed_at(rows * m + rows // 2, 2 * n * m)
