"""Reads a problem's functions into the spec of a kernel."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import ir
from ..errors import ModelError
from ..events import AnyEvent, Event, TimedEvent
from ..frontend import ModelReader
from ..frontend.inputs.padding import padded_with_infinity
from ..kernel.model.model import Model
from ..kernel.spec import EventSpec, Spec, SummarySpec
from ..kernel.vectors import Vector
from ..problem import Problem, SDEProblem
from ..summaries import Summary
from ..support.device_arrays import to_numpy
from ..support.warning import warn
from .options import Options
from .start import is_start_name, sources


class ComplexResult(ModelError, ValueError):
    """The model gives complex values where the states are real: either may be the mistake."""


class Reading:
    """A problem's functions as IR. It serves any problem of the same `form`.

    Attributes:
        spec: With no bindings and no directions yet.
        states: How many states the user sees. Complex ones take two items each in the kernel.
        swept_states, swept_ends: For items of y0 and of the span, the name that gives them.
        summaries: For each name, the number of its spec and whether the time is what is wanted.
        rounded: The constants that the spec's type has lost, as the model has them.
    """

    def __init__(
        self, problem: Problem, options: Options, differentiated: Sequence[str], *, textures: bool
    ) -> None:
        self.problem = problem
        self.real = options.real
        self._rows = _example_rows(problem, 0)
        self.reader = ModelReader(
            self.real,
            problem.args,
            _functions(problem, options),
            tfirst=problem.tfirst,
            swept={
                name: row.tolist() if name in problem.sweep.plain else row
                for name, row in self._rows.items()
                if not is_start_name(name)
            },
            differentiated=[name for name in differentiated if not is_start_name(name)],
            textures=textures,
            gauges=options.dt is None,
        )
        self._traced: list[Any] = []
        self._initial = self._read_start()
        width = self.width = 2 if self.is_complex else 1
        role = "drift" if isinstance(problem, SDEProblem) else "fun"
        self.summaries: dict[str, tuple[int, bool]] = {}
        alone = [i for i, name in sorted(self.swept_states.items()) if name != "y0"]
        self.spec = Spec(
            options.method,
            self._state_like(problem._model, role, problem.tfirst),
            adaptive=options.dt is None,
            mass_matrix=self._mass_matrix(),
            initial=self._initial,
            swept_states=tuple(width * i + part for i in alone for part in range(width)),
            follows_scale=options.follows_scale,
            locates_switches=options.dt is None,
            detects_stiffness=options.detects_stiffness,
            has_t_eval=options.t_eval is not None and options.t_eval.size > 0,
            has_tstops=problem.tstops.size > 0,
            events=tuple(self._event(k, event) for k, event in enumerate(problem.events)),
            summaries=self._summaries(options.summaries),
        )
        if isinstance(problem, SDEProblem):
            self.spec = self._with_noise(problem)
        if differentiated:
            self.spec = self.spec.for_derivatives()
        self.key = self.spec.key()
        self.rounded = tuple(x for traced in self._traced for x in traced.trace.builder.rounded)
        for name in self.reader.unread():
            warn(f"{name!r} is swept, but nothing reads it, so it changes no result", UserWarning)

    def check(self, problem: Problem, spans: Callable[[int], Sequence[float]]) -> None:
        """Compare the IR with the user's functions, at the first and last row's own inputs."""
        samples = []
        for row in sorted({0, problem.sweep.rows - 1}) if problem.sweep.rows else ():
            values = _example_rows(problem, row)
            y0 = values.get("y0", problem.y0)
            y = np.zeros(self.states, complex if self.is_complex else float)
            y[:] = 0.75 if callable(y0) else y0
            for i, name in self.swept_states.items():
                y[i] = y[i] if name == "y0" else values[name]
            own = {name: value for name, value in values.items() if not is_start_name(name)}
            t0, t1 = spans(row)
            samples += [(t0, y, own), (t0 + 0.37 * (t1 - t0), 1.1 * y + 0.01, own)]
        for traced in self._traced:
            self.reader.check(traced, samples)

    def _read(self, function: Callable[..., Any], role: str, **how: Any) -> Any:
        traced = self.reader.read(function, role=role, **how)
        self._traced.append(traced)
        return traced

    def _read_start(self) -> Model | None:
        """Settle how many states there are and if they are complex; give any function for them."""
        y0, rows, traced = self.problem.y0, self._rows, None
        if not callable(y0):
            self.states, self.is_complex = y0.size, y0.dtype.kind == "c"
        elif "y0" in rows:
            self.states, self.is_complex = rows["y0"].size, False
        else:
            traced = self._read(y0, "y0", states=None)
            if len(traced.shape) > 1 or 0 in traced.shape:
                raise ValueError(
                    f"y0 must return a one-dimensional state, not shape {traced.shape}"
                )
            self.states, self.is_complex = int(np.prod(traced.shape)), traced.is_complex
        self.swept_states = sources(rows, "y0", self.states)
        self.swept_ends = sources(rows, "t_span", 2)
        for name in {*self.swept_states.values(), *self.swept_ends.values()}:
            size = {"y0": self.states, "t_span": 2}.get(name, 1)
            if rows[name].size != size or rows[name].ndim > 1:
                raise ValueError(
                    f"sweep[{name!r}] must have shape {('R', size) if size > 1 else ('R',)} for R "
                    f"rows, but each row has shape {rows[name].shape}".replace("'R'", "R")
                )
        self.is_complex |= any(rows[name].dtype.kind == "c" for name in self.swept_states.values())
        names = self.problem.state_names
        if names is not None and len(names) != self.states:
            raise ValueError(f"state_names has {len(names)} names, but y0 has {self.states} states")
        return traced and self._as_state(traced, "y0")

    def _of_state(self, function: Callable[..., Any], role: str, **how: Any) -> Any:
        return self._read(function, role, states=self.states, complex_state=self.is_complex, **how)

    def _state_like(self, function: Callable[..., Any], role: str, tfirst: bool = True) -> Model:
        return self._as_state(
            self._of_state(function, role, tfirst=tfirst, expect=self.states), role
        )

    def _as_state(self, traced: Any, role: str) -> Model:
        if traced.labels and (order := self.problem._order_of_result(role, traced.labels)):
            width = 2 if traced.is_complex else 1
            picks = np.add.outer(width * np.array(order), range(width)).ravel()
            ordered = Model(traced.function).mapped(lambda values: values.taken(picks))
            traced = replace(traced, function=ordered.function)
        if traced.is_complex and not self.is_complex:
            raise ComplexResult(
                f"{role} returns complex values, but y0 is real and would lose their imaginary "
                "parts. Make y0 complex, as in np.array(y0, dtype=complex)"
            )
        if traced.is_complex == self.is_complex:
            return Model(traced.function)
        return Model(traced.function).mapped(
            lambda x: x.summed_at(2 * np.arange(x.size), 2 * x.size)
        )

    def _number(self, function: Callable[..., Any], role: str) -> Any:
        traced = self._of_state(function, role, expect=1)
        if traced.is_complex:
            raise ValueError(f"{role} must return a real number: take abs(), .real or .imag")
        return traced

    def _mass_matrix(self) -> Any:
        given = getattr(self.problem, "mass_matrix", None)
        if given is None:
            return None
        from scipy import sparse

        if given.shape[0] != self.states:
            raise ValueError(
                f"mass_matrix has shape {given.shape}, but y0 has {self.states} states"
            )
        if given.dtype.kind == "c" and not self.is_complex:
            raise ValueError("mass_matrix is complex, so y0 must be complex too")
        matrix = sparse.csr_array(given.astype(complex if self.is_complex else float))
        if self.is_complex:
            parts = (matrix.real, [[1, 0], [0, 1]]), (matrix.imag, [[0, -1], [1, 0]])
            matrix = sparse.csr_array(sum(sparse.kron(*each, "csr") for each in parts))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix

    def _event(self, k: int, event: AnyEvent) -> EventSpec:
        role = f"events[{k}]"
        affect = event.affect and self._state_like(event.affect, f"{role}.affect")
        spec = EventSpec("timed", None, None, affect, 0, int(event.terminal), event.record)
        if isinstance(event, TimedEvent):
            if not callable(event.times):
                return spec
            times = self._read(event.times, f"{role}.times", states=None)
            if times.is_complex or len(times.shape) > 1:
                raise ValueError(
                    f"{role}.times must return a one-dimensional sequence of real times"
                )
            return (
                spec
                if 0 in times.shape
                else replace(spec, times=Model(padded_with_infinity(times)))
            )
        condition = self._number(event.condition, f"{role}.condition")
        if not isinstance(event, Event):
            return replace(spec, kind="step", condition=Model(condition.function))
        if condition.is_bool:
            raise ValueError(
                f"{role}.condition returns true or false, but an Event needs a number that crosses "
                "zero: write y[0] - 1 for y[0] > 1, or use a StepEvent"
            )
        spec = replace(spec, direction=int(np.sign(event.direction)), on_jump=event.on_jump)
        return replace(spec, kind="root", condition=Model(condition.function))

    def _summaries(self, summaries: dict[str, Summary]) -> tuple[SummarySpec, ...]:
        """An extremum and its time share one spec."""
        specs: list[SummarySpec] = []
        self.windows: list[tuple[float, float] | None] = []
        numbers: dict[Hashable, int] = {}
        for name, summary in summaries.items():
            g = summary.g
            key = (summary._kind, ("function", id(g)) if callable(g) else g, summary.window)
            if key not in numbers:
                numbers[key] = len(specs)
                role = f"summaries[{name!r}]"
                model = (
                    Model(self._number(g, role).function) if callable(g) else self._state(g, role)
                )
                specs.append(SummarySpec(summary._kind, model, summary.window is not None))
                self.windows.append(summary.window)
            if summary._is_time:
                specs[numbers[key]] = replace(specs[numbers[key]], timed=True)
            self.summaries[name] = (numbers[key], summary._is_time)
        return tuple(specs)

    def _state(self, index: int, role: str) -> Model:
        if self.is_complex:
            raise ValueError(f"{role} must be real, and the states are complex: give a function g")
        if not -self.states <= operator.index(index) < self.states:
            raise ValueError(f"{role} asks for state {index}, but y0 has {self.states} states")
        return Model.define("state", self.real, [self.states], lambda t, y: ([y[index]], ir.FALSE))

    def _with_noise(self, problem: SDEProblem) -> Spec:
        from ..kernel.steppers.stochastic import check_noise

        n = self.states
        traced = self._of_state(problem.diffusion, "diffusion", tfirst=problem.tfirst)
        shape = (1,) if traced.shape == () and n == 1 else traced.shape
        if not 1 <= len(shape) <= 2 or shape[0] != n or 0 in shape:
            raise ValueError(
                f"diffusion must return shape ({n},) for diagonal noise, or ({n}, m) for m Wiener "
                f"processes, not {traced.shape}"
            )
        diffusion = self._as_state(traced, "diffusion")
        if self.is_complex:
            diffusion = diffusion.mapped(lambda values: _real_noise(values, shape))
            shape = (2 * n, shape[-1])
        check_noise(self.spec.method, diffusion, shape)
        stratonovich = problem.interpretation == "stratonovich"
        return replace(self.spec, diffusion=diffusion, noise_shape=shape, stratonovich=stratonovich)


def form(problem: Problem) -> Hashable:
    """What a reading depends on, beside the functions and `args`."""
    y0 = problem.y0 if callable(problem.y0) else (problem.y0.size, problem.y0.dtype.kind)
    columns = problem.sweep._columns.items()
    shapes = ((name, tuple(c.values.shape[1:]), c.values.dtype) for name, c in columns)
    return y0, problem.sweep.plain, *shapes


def _functions(problem: Problem, options: Options) -> list[Callable[..., Any]]:
    summaries = (summary.g for summary in options.summaries.values())
    return [*problem._functions, *filter(callable, summaries)]


def _example_rows(problem: Problem, row: int) -> dict[str, np.ndarray]:
    rows = dict(problem._shared)
    for name, (values, repeat) in problem.sweep._columns.items():
        index = row // repeat % max(len(values), 1)
        some = to_numpy(values[index : index + 1])
        rows[name] = some[0, ...] if len(some) else np.ones(some.shape[1:], some.dtype)
    return rows


def _real_noise(values: Vector, shape: tuple[int, ...]) -> Vector:
    """A complex diffusion as a real matrix: each state's two parts share its real noise."""
    n, m = shape[0], shape[-1]
    if len(shape) == 2:
        return values.taken(np.arange(values.size).reshape(n, m, 2).transpose(0, 2, 1).ravel())
    rows = np.arange(2 * n)
    return values.summed_at(rows * m + rows // 2, 2 * n * m)
