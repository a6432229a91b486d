"""Reads a problem's functions into the spec of a kernel."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from .. import ir
from ..arguments.adapters import naming_past, taking_value, without_state
from ..arguments.schedules import Schedule
from ..errors import ModelError
from ..events import AnyEvent, Event, TimedEvent, TriggeredEvent
from ..frontend import ModelReader
from ..frontend.inputs.padding import padded_with_infinity
from ..kernel.analysis.moments import with_lasting_moments
from ..kernel.clock import NEVER, read_time
from ..kernel.model.model import Model
from ..kernel.spec import EventSpec, ScheduleSpec, SummarySpec, SumSpec, TriggerSpec
from ..kernel.vectors import Chain, Vector
from ..problem import DDEProblem, Problem
from ..summaries import Sum, Summary
from ..support.device_arrays import to_numpy
from ..support.warning import warn
from .equations import equations_of, of_time_alone
from .options import Options
from .start import is_start_name, sources, state_named


class ComplexResult(ModelError, ValueError):
    """The model gives complex values where the states are real: either may be the mistake."""


class Reading:
    """A problem's functions as IR. It serves any problem of the same `form`.

    Attributes:
        spec: With no bindings and no directions yet.
        states: How many states the user sees. Complex ones take two items each in the kernel.
        swept_states, swept_ends: For items of y0 and of the span, the name that gives them.
        summaries: For each name, its buffer.
        outputs: For each name, its shape, and whether it is complex.
        times: How many times of `t_eval` a member's results have room for.
        schedules: By the names of their inputs.
        history: A delay equation's, if it is a function.
        rounded: The constants that the spec's type has lost, as the model has them.
    """

    def __init__(
        self, problem: Problem, options: Options, differentiated: Sequence[str], *, textures: bool
    ) -> None:
        self.problem = problem
        self.real = options.real
        self.example_rows = _example_rows(problem, 0)
        self.reader = ModelReader(
            self.real,
            problem.args,
            functions_of(problem, options),
            tfirst=problem.tfirst,
            swept={
                name: row.tolist() if name in problem.sweep.plain else row
                for name, row in self.example_rows.items()
                if not is_start_name(name, problem)
            },
            differentiated=[name for name in differentiated if not is_start_name(name, problem)],
            textures=textures,
            gauges=options.dt is None,
        )
        self._traced: list[Any] = []
        self._example_values: dict[Any, np.ndarray] = {}
        self.history: Any = None
        if callable(history := getattr(problem, "history", None)):
            self.history = self._read(without_state(history), "history", states=1)
        self._initial = self._read_start()
        width = self.width = 2 if self.is_complex else 1
        self.summaries: dict[str, str] = dict.fromkeys(options.summaries, "")
        self.outputs: dict[str, tuple[tuple[int, ...], bool]] = {}
        self.schedules: dict[str, Schedule] = {}
        alone = [i for i, name in sorted(self.swept_states.items()) if name != "y0"]
        self.spec = replace(
            equations_of(self, problem, options),
            initial=self._initial,
            swept_states=tuple(width * i + part for i in alone for part in range(width)),
            follows_scale=options.follows_scale,
            detects_stiffness=options.detects_stiffness,
            is_endless=options.settles or math.isinf(problem.t_span[1]),
            settles=options.settles,
            has_rtol_by_state=options.rtol_by_state is not None,
            has_tstops=problem.tstops.size > 0,
            events=tuple(self._event(k, event) for k, event in enumerate(problem.events)),
            summaries=self._summaries(options.summaries),
            sums=self._sums(options.summaries),
        )
        self._add_t_eval(options)
        if differentiated or any(event.trigger for event in self.spec.events):
            self.spec = self.spec.for_derivatives()
        self.key = self.spec.key()
        self.rounded = tuple(x for traced in self._traced for x in traced.trace.builder.rounded)
        if problem._KIND == "root" and any(
            is_start_name(x, problem) and "span" in x for x in (*self.example_rows, *differentiated)
        ):
            raise ValueError("a RootProblem has no t_span to sweep or differentiate in")
        for name in self.reader.unread():
            warn(f"{name!r} is swept, but nothing reads it, so it changes no result", UserWarning)

    def check(self, problem: Problem, spans: Callable[[int], Sequence[float]]) -> None:
        """Compare the IR with the user's functions, at the first and last row's own inputs."""
        samples = []
        for row in sorted({0, problem.sweep.rows - 1}) if problem.sweep.rows else ():
            values = _example_rows(problem, row)
            y0 = values.get("y0", problem.y0) if is_start_name("y0", problem) else problem.y0
            y = np.zeros(self.states, complex if self.is_complex else float)
            y[:] = 0.75 if callable(y0) else y0
            for i, name in self.swept_states.items():
                y[i] = y[i] if name == "y0" else values[name]
            own = {
                name: value for name, value in values.items() if not is_start_name(name, problem)
            }
            t0, t1 = spans(row)
            t1 = t1 if abs(t1) < NEVER[self.real] else t0 + math.copysign(1, t1)
            samples += [(t0, y, own), (t0 + 0.37 * (t1 - t0), 1.1 * y + 0.01, own)]
        for traced in self._traced:
            value = self._example_values.get(traced, ())
            points = [(t, np.r_[y, value], own) for t, y, own in samples]
            if traced is self.history:
                points = [
                    (2 * samples[k & ~1][0] - t, [0], x) for k, (t, _, x) in enumerate(points)
                ]
            self.reader.check(traced, points)

    def _read(self, function: Callable[..., Any], role: str, **how: Any) -> Any:
        traced = self.reader.read(function, role=role, **how)
        self._traced.append(traced)
        return traced

    def _read_start(self) -> Model | None:
        """Settle how many states there are and if they are complex; give any function for them."""
        rows = {k: x for k, x in self.example_rows.items() if is_start_name(k, self.problem)}
        y0, traced = self.problem.y0, None
        is_history = isinstance(self.problem, DDEProblem) and not self.problem._has_own_y0
        role = "history" if is_history else "y0"
        if not callable(y0):
            self.states, self.is_complex = y0.size, y0.dtype.kind == "c"
        elif "y0" in rows:
            self.states, self.is_complex = rows["y0"].size, False
        else:
            traced = self.history if is_history else self._read(y0, "y0", states=None)
            if len(traced.shape) > 1 or 0 in traced.shape:
                raise ValueError(
                    f"{role} must return a one-dimensional state, not shape {traced.shape}"
                )
            self.states, self.is_complex = int(np.prod(traced.shape)), traced.is_complex
        self.swept_states = sources(rows, "y0", self.states, self.problem.state_names)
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
        if traced is None or not is_history:
            return traced and self.as_state(traced, "y0")
        history = of_time_alone(self.as_state(traced, role))

        def at_start() -> list[ir.Node]:
            return ir.inline(history.function, read_time(self.real, "t0", 0)[0])

        return Model(ir.function("y0", [], at_start))

    def of_state(
        self, function: Callable[..., Any], role: str, value: np.ndarray | None = None, **how: Any
    ) -> Any:
        """With an example of a `value`, its items follow the states, and are given last."""
        how["complex_state"] = self.is_complex
        if isinstance(self.problem, DDEProblem) and role != "fun":
            from ..frontend.library.past import recall

            function = naming_past(function, recall)
        if value is None:
            return self._read(function, role, states=self.states, **how)
        wrapped = taking_value(function, role, self.problem.args, self.states, value.shape)
        traced = self._read(wrapped, role, states=self.states + value.size, **how)
        self._example_values[traced] = value.ravel()
        if not self.is_complex:
            return traced
        model, k = Model(traced.function), value.size
        real_value = Model.define(
            model.name,
            self.real,
            [2 * self.states, k],
            lambda t, y, x: model(t, y, x.summed_at(2 * np.arange(k), 2 * k)),
        )
        return replace(traced, function=real_value.function)

    def state_like(self, function: Callable[..., Any], role: str, **how: Any) -> Model:
        return self.as_state(self.of_state(function, role, expect=self.states, **how), role)

    def as_state(self, traced: Any, role: str) -> Model:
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

    def _number(self, function: Callable[..., Any], role: str, value: Any = None) -> Any:
        traced = self.of_state(function, role, value, expect=1)
        if traced.is_complex:
            raise ValueError(f"{role} must return a real number: take abs(), .real or .imag")
        return traced

    def _event(self, k: int, event: AnyEvent) -> EventSpec:
        role = f"events[{k}]"
        schedule = value = None
        if isinstance(event, TimedEvent):
            schedule, value = self._schedule(f"times{k}", event._schedule, f"{role}.")
        trigger = None
        if isinstance(event, TriggeredEvent):
            trigger, value = self._trigger(event, role)
        affect = event.affect and self.state_like(event.affect, f"{role}.affect", value=value)
        firing = int(event.terminal), event.record
        spec = EventSpec(
            "timed", None, schedule, affect, 0, *firing, keeps_last=event.keep == "last"
        )
        if isinstance(event, TimedEvent):
            return spec
        condition = self._number(event.condition, f"{role}.condition")
        callees = ir.callees(condition.function.body)
        spec = replace(spec, recalls=any(isinstance(x, ir.Placeholder) for x in callees))
        if trigger:
            if not condition.is_bool:
                raise ValueError(
                    f"{role}.condition returns a number, but a TriggeredEvent needs true or false: "
                    "write y[0] > 1 for y[0] - 1, or use an Event"
                )
            test = Model(with_lasting_moments(condition.function))
            return replace(spec, kind="triggered", condition=test, trigger=trigger)
        if not isinstance(event, Event):
            return replace(spec, kind="step", condition=Model(condition.function))
        if condition.is_bool:
            raise ValueError(
                f"{role}.condition returns true or false, but an Event needs a number that crosses "
                "zero: write y[0] - 1 for y[0] > 1, or use a StepEvent"
            )
        spec = replace(spec, direction=int(np.sign(event.direction)), on_jump=event.on_jump)
        return replace(spec, kind="root", condition=Model(condition.function))

    def _trigger(self, event: TriggeredEvent, role: str) -> tuple[TriggerSpec, np.ndarray | None]:
        """Its spec, and an example of its values if it has any."""

        def number(name: str, usual: float | None) -> Model | None:
            if callable(given := getattr(event, name)):
                return Model(self._number(given, f"{role}.{name}").function)
            if given == usual:
                return None
            constant = [ir.const(float(given), self.real)], ir.FALSE
            return Model.define(name, self.real, [self.states * self.width], lambda *_: constant)

        values = example = None
        if event.values:
            traced = self.of_state(event.values, f"{role}.values")
            if traced.is_complex or len(traced.shape) > 1 or 0 in traced.shape:
                raise ValueError(f"{role}.values must return a real number or vector")
            values, example = Model(traced.function), np.full(traced.shape, 0.75)
        delay, priority = number("delay", 0), number("priority", None)
        options = event.persistent, event.at_start, event.max_pending, event.allow_zeno
        return TriggerSpec(delay, values, priority, *options), example

    def _schedule(
        self, name: str, schedule: Schedule, prefix: str
    ) -> tuple[ScheduleSpec, np.ndarray | None]:
        """Its spec, and an example of its values if it has any."""
        self.schedules[name] = schedule = schedule.named(prefix + schedule.name)
        spec, width, example = ScheduleSpec(by_row=schedule.by_row), schedule.width, None
        if schedule.times_of:
            times = self._read(schedule.times_of, schedule.name, states=None)
            if times.is_complex or len(times.shape) > 1:
                raise ValueError(
                    f"{schedule.name} must return a one-dimensional sequence of real times"
                )
            if width := math.prod(times.shape):
                spec = replace(spec, times=Model(padded_with_infinity(times)))
        if schedule.values_of:
            values = self._read(schedule.values_of, f"{prefix}values", states=None)
            if values.is_complex or len(values.shape) > 2:
                raise ValueError(
                    f"{prefix}values must return a real number or vector for each time"
                )
            length, example = (values.shape or (1,))[0], np.full(values.shape[1:], 0.75)
            spec = replace(spec, values=Model(values.function) if length else None)
        elif schedule.values is not None:
            length = len(schedule.values) if schedule.times_of else width
            example = (
                schedule.values[0] if len(schedule.values) else np.ones(schedule.values.shape[1:])
            )
        if example is None:
            return spec, None
        if length < (width if schedule.times_of else schedule.longest) or (
            length > width and not schedule.by_row
        ):
            raise ValueError(
                f"{prefix}values has {length:,} items, but {schedule.name} has {width:,} times: "
                "give one for each time"
            )
        return replace(spec, items=example.size), np.array(example)

    def _add_t_eval(self, options: Options) -> None:
        found = {name: self._output(name, g) for name, g in options.outputs.items()}
        self.times = 0
        if options.t_eval is None:
            return
        t_eval, _ = self._schedule("t_eval", options.t_eval, "")
        self.times = t_eval.times.size if t_eval.times else options.t_eval.width
        outputs, saves = tuple(found.values()), options.save_states
        if options.joins_outputs and outputs:
            outputs, saves = (_joined(outputs, with_states=saves),), False
        if self.times and (outputs or saves or t_eval.times):
            is_padded = t_eval.by_row or bool(t_eval.times) or options.t_eval.counts[0] < self.times
            t_eval = replace(t_eval, is_padded=bool(is_padded))
            self.spec = replace(self.spec, t_eval=t_eval, outputs=outputs, saves_states=saves)

    def _output(self, name: str, g: Any) -> Model:
        role = f"outputs[{name!r}]"
        if not callable(g):
            self.outputs[name] = (), self.is_complex
            return self._state(g, role)
        traced = self.of_state(g, role)
        if 0 in traced.shape:
            raise ValueError(f"{role} must return at least one number")
        self.outputs[name] = traced.shape, traced.is_complex
        return Model(traced.function)

    def _summaries(self, summaries: dict[str, Summary | Sum]) -> tuple[SummarySpec, ...]:
        """An extremum and its time share one spec."""
        specs: list[SummarySpec] = []
        self.windows: list[tuple[float, float] | None] = []
        numbers: dict[Hashable, int] = {}
        for name, summary in summaries.items():
            if isinstance(summary, Sum):
                continue
            g = summary.g
            key = (summary._kind, ("function", id(g)) if callable(g) else g, summary.window)
            if key not in numbers:
                numbers[key] = len(specs)
                model = self._summarised(g, f"summaries[{name!r}]")
                specs.append(SummarySpec(summary._kind, model, summary.window is not None))
                self.windows.append(summary.window)
            if summary._is_time:
                specs[numbers[key]] = replace(specs[numbers[key]], timed=True)
            self.summaries[name] = f"summary{'_time' * summary._is_time}{numbers[key]}"
        return tuple(specs)

    def _sums(self, summaries: dict[str, Summary | Sum]) -> tuple[SumSpec, ...]:
        specs: list[SumSpec] = []
        for name, each in summaries.items():
            if isinstance(each, Sum):
                role, self.summaries[name] = f"summaries[{name!r}]", f"sum{len(specs)}"
                schedule, value = self._schedule(
                    f"sum_times{len(specs)}", each._schedule, f"{role}."
                )
                specs.append(SumSpec(self._summarised(each.g, role, value), schedule))
        return tuple(specs)

    def _summarised(self, g: Any, role: str, value: np.ndarray | None = None) -> Model:
        if callable(g):
            return Model(self._number(g, role, value).function)
        if self.is_complex:
            raise ValueError(f"{role} must be real, and the states are complex: give a function g")
        return self._state(g, role)

    def _state(self, which: Any, role: str) -> Model:
        if isinstance(which, str):
            which = state_named(which, self.problem.state_names, role)
        if not -self.states <= (index := operator.index(which)) < self.states:
            raise ValueError(f"{role} asks for state {index}, but y0 has {self.states} states")
        items = range(first := index % self.states * self.width, first + self.width)
        size = self.states * self.width
        return Model.define(
            "state", self.real, [size], lambda t, y: ([y[i] for i in items], ir.FALSE)
        )


def form(problem: Problem) -> Hashable:
    """What a reading depends on, beside the functions and `args`."""
    y0 = problem.y0 if callable(problem.y0) else (problem.y0.size, problem.y0.dtype.kind)
    columns = problem.sweep._columns.items()
    shapes = ((name, tuple(c.values.shape[1:]), c.values.dtype) for name, c in columns)
    before = ((name, x.shape, x.dtype) for name, x in (problem._settles_with or {}).items())
    start = y0, problem._settles_with is None, *before, math.isinf(problem.t_span[1])
    return start, problem.sweep.plain, tuple(shapes)


def functions_of(problem: Problem, options: Options) -> list[Callable[..., Any]]:
    """All the user's, the model first."""
    summaries = options.summaries.values()
    schedules = [each._schedule for each in summaries if isinstance(each, Sum)]
    found = [*(summary.g for summary in summaries), *options.outputs.values()]
    found += [x for each in (*schedules, options.t_eval) if each for x in each.functions]
    return [*problem._functions, *filter(callable, found)]


def _joined(outputs: Sequence[Model], *, with_states: bool) -> Model:
    def body(t: ir.Node, y: Vector) -> tuple[Vector, ir.Node]:
        values, failures = zip(*(each(t, y) for each in outputs), strict=True)
        return Chain([y] * with_states + list(values), t.type), reduce(operator.or_, failures)

    return Model.define("outputs", outputs[0].real, [outputs[0].width], body)


def _example_rows(problem: Problem, row: int) -> dict[str, np.ndarray]:
    rows = dict(problem._shared)
    for name, (values, repeat) in problem.sweep._columns.items():
        index = row // repeat % max(len(values), 1)
        some = to_numpy(values[index : index + 1])
        rows[name] = some[0, ...] if len(some) else np.ones(some.shape[1:], some.dtype)
    return rows
