"""The numbers that a kernel is launched with, and where it finds each."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import ir
from ..arguments import checks as check
from ..arguments.schedules import Schedule, require_one_order
from ..kernel.clock import NEVER, split_times
from ..kernel.events.grouping import grouped
from ..kernel.inputs import Binding
from ..problem import Problem
from ..support.device_arrays import to_numpy
from ..support.frozen import freeze, is_frozen
from ..support.warning import warn
from ..sweep import Column
from .options import Options
from .reading import Reading

# How many numbers are passed one by one. OpenCL promises only 1024 bytes of arguments.
_MOST_ARGUMENTS, _LONGEST_AS_ARGUMENTS = 56, 24
_MOST_CELLS = {ir.F32: 2**24, ir.F64: 2**31 - 2}


class Values:
    """Gathers a job's inputs.

    Attributes:
        shared, per_member: As a `Job` has them.
        bindings: As a `Spec` has them.
    """

    def __init__(self, reading: Reading, options: Options) -> None:
        """Begin with what is the same in every call of a compiled solver."""
        self._reading = reading
        self._options = options
        self._problem = reading.problem
        self._last_started: Values | None = None
        self.shared: dict[str, Any] = {
            "rtol": options.rtol,
            "dt": options.dt,
            "first_step": options.first_step or 0.0,
            "max_step": options.max_step,
            "max_steps": options.max_steps,
            **reading.reader.textures,
        }
        self.per_member: dict[str, Any] = {}
        self.bindings: dict[str, Binding] = {}
        self._spare_arguments = _MOST_ARGUMENTS
        # An infinite tolerance leaves a state out of the norm, as a huge one does.
        self._add_shared(
            "atol", self._by_item("atol", np.minimum(options.atol, 1e30), options.rtol)
        )
        if options.method.capabilities.leaps:
            self.shared["leap_share"] = options.leap_share
            self.shared["max_step"] = min(options.max_step, options.leap or math.inf)
        if isinstance(history := getattr(reading.problem, "history", None), np.ndarray):
            self._add_shared("history", self._as_states(history[None]).ravel())
        if options.rtol_by_state is not None:
            rtols = np.maximum(options.rtol_by_state, options.rtol)
            self._add_shared("rtols", self._by_item("rtol", rtols, options.rtol))
        self._add_times("tstops", reading.problem.tstops)
        for name, schedule in reading.schedules.items():
            self._add_schedule(name, schedule)
        if options.t_eval is not None:
            self.shared["t_eval_falls"] = int(options.t_eval.falls.any())
            self.shared["t_eval_width"] = reading.times
        for first, numbers in grouped(reading.spec.events).items():
            if len(numbers) > 1 and reading.spec.events[first].schedule:
                own = (reading.schedules[f"times{k}"] for k in numbers)
                lists = [each.times[: each.counts[0]] for each in own]
                self._add_times(f"times{first}", np.concatenate(lists))
                self.shared[f"times{first}_starts"] = np.cumsum(
                    [0, *map(len, lists)], dtype=np.int32
                )
        for k, window in enumerate(reading.windows):
            if window is not None:
                self._add_shared(f"window{k}", self._split(np.array(window)).ravel())

    def for_problem(
        self, problem: Problem, inputs: Mapping[str, np.ndarray], seed: int | None
    ) -> Values:
        """A copy with the rest: the span, y0, the seed, and the model's unswept `inputs`."""
        values = self._started(problem)._copy(problem)
        for buffer, each in self._reading.reader.inputs.items():
            if each.swept is None:
                given = inputs.get(buffer, each.values)
                # A dense output reads them later, when the caller's arrays may have changed.
                is_copied = self._options.dense_output and not is_frozen(given)
                values._add_shared(buffer, freeze(given.copy()) if is_copied else given)
            elif (derive := each.derive) is None:
                values._add_named(buffer, each.swept, _as_reals)
            else:
                values._add_named(buffer, each.swept, lambda rows, f=derive: f(to_numpy(rows)))
        for name, schedule in self._reading.schedules.items():
            if schedule.by_row:
                require_one_order(self._reading.schedules.values(), _index_of(problem))
                values._add_column(
                    f"{name}_span", Column(schedule.spans(rows_of(schedule, problem)))
                )
        if seed is not None:
            values.shared.update(seed_low=seed & 0xFFFFFFFF, seed_high=seed >> 32)
        return values

    def with_t_eval(self, times: Schedule) -> Values:
        """A copy with these rising times, which all members share."""
        values = self._copy(self._problem)
        values._add_schedule("t_eval", times)
        values.shared["t_eval_falls"] = 0
        return values

    def add_settled(self, cells: int) -> None:
        """Bind a steady state and its slopes, whose rows are found just before each run."""
        for name, columns in (("settled", 1), ("settled_slopes", max(cells, 1))):
            size = columns * self._reading.spec.states
            self.bindings[name] = Binding("cycle", size)
            self.shared |= {name: np.zeros((1, size)), f"{name}_rows": 1}
            self.shared[f"{name}_repeat"] = self._problem.paths

    def for_settling(self, inputs: Mapping[str, np.ndarray]) -> Values:
        """A copy for the way to a steady state, with these values by buffer and a member a row."""
        values, paths = self._copy(self._problem), self._problem.paths
        values.shared.update(first_step=0.0, max_step=math.inf)
        never = self._split(np.array([NEVER[self._reading.real]]))[0]
        for name, given in {**inputs, "t1": never}.items():
            values.per_member.pop(name, None)
            values.bindings.pop(name, None)
            values._add_shared(name, given)
        for name, binding in values.bindings.items():
            if binding.layout == "cycle":
                values.shared[f"{name}_repeat"] //= paths
        return values

    def _started(self, problem: Problem) -> Values:
        """A copy with the span and y0, which a compiled solver's calls often leave as they were."""
        reading, last = self._reading, self._last_started
        if last and last._problem.y0 is problem.y0 and last._problem.t_span is problem.t_span:
            return last
        values = self._copy(problem)
        values._add_span()
        values._add_initial_state()
        if problem.sweep.rows and not (reading.swept_ends or reading.swept_states):
            self._last_started = values
        return values

    def _copy(self, problem: Problem) -> Values:
        copy = object.__new__(Values)
        vars(copy).update(vars(self), _problem=problem, _last_started=None)
        copy.shared, copy.per_member = dict(self.shared), dict(self.per_member)
        copy.bindings = dict(self.bindings)
        return copy

    def span_of(self, row: int) -> list[float]:
        return [float(end.values[row // end.repeat % len(end.values)]) for end in self._ends]

    def _by_item(self, name: str, given: np.ndarray, of_hazard: float) -> np.ndarray:
        """A tolerance for each item of x, which in a jump process may end with a hazard."""
        reading = self._reading
        if given.size != 1 and given.size != reading.states:
            raise ValueError(f"{name} has {given.size} values, but y0 has {reading.states} states")
        integrals = sum(not summary.is_extremum for summary in reading.spec.summaries)
        each = np.full(reading.spec.states + integrals, given.min())
        if given.size > 1:
            each[: reading.spec.states] = np.repeat(given, reading.width)
        return np.r_[each, of_hazard] if reading.spec.reactions else each

    def _split(self, times: np.ndarray) -> np.ndarray:
        if self._reading.real is ir.F64:
            return times[..., None]
        return split_times(np.clip(times, -1e38, 1e38), ir.F32)

    def _add_times(self, name: str, times: np.ndarray) -> None:
        """A buffer is never empty, though its count may be zero."""
        self.shared[name] = self._split(times if times.size else np.zeros(1))
        self.shared[f"{name}_count"] = times.size

    def _add_schedule(self, name: str, schedule: Schedule) -> None:
        """An empty last row begins past the times, so each buffer has an item to spare."""
        self._add_times(name, np.r_[schedule.times, 0.0])
        self.shared[f"{name}_count"] = 0 if schedule.by_row else int(schedule.counts[0])
        self.shared[f"{name}_places"] = np.r_[schedule.places, 0].astype(np.int32)
        if (values := schedule.values) is not None:
            if self._reading.real is ir.F32 and (is_lost := _is_lost_in_float32(values)).any():
                raise ValueError(
                    f"the values of {schedule.name} hold {values[is_lost][0]:g}, which is outside "
                    'float32\'s range: choose other units, or use dtype="float64"'
                )
            self.shared[f"{name}_values"] = (
                values if values.size else np.zeros((1, *values.shape[1:]))
            )
        elif schedule.values_of:
            self.shared[f"{name}_values"] = np.zeros(1)

    def _add_shared(self, name: str, values: np.ndarray) -> None:
        self.shared[name] = values
        if values.size <= min(_LONGEST_AS_ARGUMENTS, self._spare_arguments):
            self._spare_arguments -= values.size
            self.bindings[name] = Binding("arguments", values.size)
            for i, value in enumerate(values.tolist()):
                self.shared[f"{name}_at{i}"] = value

    def _add_column(self, name: str, column: Column) -> None:
        problem, size = self._problem, math.prod(column.values.shape[1:])
        if problem.sweep.axes is None and not problem._IS_RANDOM:
            self.per_member[name] = column.values
            self.bindings[name] = Binding("rows", size)
        else:
            self.shared[name] = column.values
            self.shared[f"{name}_repeat"] = column.repeat * problem.paths
            self.shared[f"{name}_rows"] = len(column.values)
            self.bindings[name] = Binding("cycle", size)

    def _add_named(self, buffer: str, name: str, convert: Any) -> None:
        """`convert` maps an array of rows to the rows of reals that the kernel reads."""
        if name in self._problem._shared:
            self._add_shared(
                buffer, convert(self._problem._shared[name][None]).astype(float).ravel()
            )
        else:
            values, repeat = self._problem.sweep._columns[name]
            self._add_column(buffer, Column(convert(values), repeat))

    def _as_states(self, rows: Any) -> Any:
        return _as_reals(to_numpy(rows).astype(complex)) if self._reading.is_complex else rows

    def _add_initial_state(self) -> None:
        reading, y0, as_states = self._reading, self._problem.y0, self._as_states
        if "y0" in reading.swept_states.values():
            self._add_named("y0", "y0", as_states)
            return
        if not callable(y0):
            self._add_shared("y0", as_states(y0[None]).ravel())
            if reading.spec.reactions:
                _check_counts(y0, reading)
        for i, name in reading.swept_states.items():
            for part in range(reading.width):
                self._add_named(
                    f"y0_{reading.width * i + part}",
                    name,
                    lambda rows, part=part: (
                        as_states(rows)[..., part] if reading.is_complex else rows
                    ),
                )

    def _add_span(self) -> None:
        problem, self._ends, never = self._problem, [], NEVER[self._reading.real]
        for i, buffer in enumerate(("t0", "t1")):
            name = self._reading.swept_ends.get(i)
            if i and self._options.settles:
                name, end = None, Column(np.array([never]))
            elif name is None:
                end = Column(
                    np.clip([problem.t_span[i]], -never, never)
                    if i
                    else np.array(problem.t_span[:1])
                )
            else:
                given = problem.sweep._columns.get(name) or Column(problem._shared[name][None])
                times = check.real_array(f"sweep[{name!r}]", given.values)
                end = Column(times[:, i] if name == "t_span" else times.ravel(), given.repeat)
                if not np.isfinite(end.values).all():
                    raise ValueError(f"sweep[{name!r}] must be finite")
            self._ends.append(end)
            if name in problem.sweep:
                self._add_column(buffer, Column(self._split(end.values), end.repeat))
            else:
                self._add_shared(buffer, self._split(end.values)[0])
        if problem.sweep.rows:
            self._check_span()

    def _check_span(self) -> None:
        options, (starts, stops) = self._options, (end.values for end in self._ends)
        is_endless = abs(stops[0]) == NEVER[options.real]
        is_stopped = options.dt is None and any(each.terminal for each in self._problem.events)
        if is_endless and not (options.settles or is_stopped):
            raise ValueError(
                "t_span must be finite, unless steps adapt and a terminal event ends each "
                "member. Give a time past any such event, or use steady_state"
            )
        if self._problem._KIND in ("dde", "jump"):
            is_by_row = (
                self._problem.sweep.axes is None or self._ends[0].repeat == self._ends[1].repeat
            )
            if (stops < starts).any() if is_by_row else stops.min() < starts.max():
                raise ValueError(f"t_span must run forward in a {type(self._problem).__name__}")
        if not any(name in self._problem.sweep for name in self._reading.swept_ends.values()):
            t0, t1 = float(starts[0]), float(stops[0])
            longest, farthest = abs(t1 - t0), max(abs(t0), abs(t1))
            if options.t_eval is not None and options.t_eval.width:
                _check_t_eval(options.t_eval, t0, t1)
        else:
            farthest = max(-starts.min(), starts.max(), -stops.min(), stops.max())
            longest = max(stops.max() - starts.min(), starts.max() - stops.min())
            if self._problem.sweep.axes is None:
                longest = np.abs(stops - starts).max()
        in_double = ', or use dtype="float64"' if options.real is ir.F32 else ""
        if options.dt is not None and longest / options.dt > _MOST_CELLS[options.real]:
            raise ValueError(
                f"dt={options.dt:g} makes {longest / options.dt:.3g} steps of t_span, and "
                f"{options.dtype} counts at most {_MOST_CELLS[options.real]:,}: raise dt{in_double}"
            )
        if options.real is ir.F32 and longest and not is_endless:
            if farthest > 1e36 or longest < 1e-30:
                raise ValueError(f"t_span is outside float32's range: rescale time{in_double}")
            if farthest > 1e4 * longest and _reads_time(self._reading):
                resolution = np.spacing(np.float32(farthest))
                warn(
                    f"the model, a schedule or a window reads t, which float32 rounds to "
                    f"{resolution:g} in a span of length {longest:g}: measure time from its "
                    f"start{in_double}"
                )


def _check_counts(y0: np.ndarray, reading: Reading) -> None:
    assert reading.spec.reactions is not None
    counts = np.setdiff1d(reading.spec.reactions.changes.indices, list(reading.swept_states))
    if len(parts := counts[y0[counts] != np.rint(y0[counts])]):
        raise ValueError(f"y0[{parts[0]}] is {y0[parts[0]]:g}, but a count must be a whole number")


def rows_of(schedule: Schedule, problem: Problem) -> np.ndarray:
    """The schedule's row for each of the sweep's."""
    return schedule.order_for(problem.sweep.rows, _index_of(problem))


def _index_of(problem: Problem) -> Any:
    return None if problem.sweep.labels is None else problem.sweep.labels.index


def _check_t_eval(t_eval: Schedule, t0: float, t1: float) -> None:
    (low, high), slack = t_eval.extremes(), 4e-16 * max(abs(t0), abs(t1))
    if (is_outside := (low < min(t0, t1) - slack) | (high > max(t0, t1) + slack)).any():
        row = int(is_outside.argmax())
        raise ValueError(
            f"{t_eval.label(row)} runs from {low[row]} to {high[row]}, outside t_span ({t0}, {t1})"
        )
    if t0 != t1 and (is_wrong := t_eval.falls if t0 < t1 else t_eval.rises).any():
        raise ValueError(
            f"{t_eval.label(int(is_wrong.argmax()))} must be sorted in the direction of t_span "
            f"({t0}, {t1})"
        )


def _is_lost_in_float32(values: np.ndarray) -> np.ndarray:
    sizes, limits = abs(values), np.finfo(np.float32)
    is_large = (sizes > limits.max) & (sizes < np.inf)
    return np.asarray(is_large | ((sizes > 0) & (np.nanmax(sizes, initial=0) < limits.tiny)))


def _reads_time(reading: Reading) -> bool:
    """An integral's window and an event's computed times are compared with the model's t too."""
    spec = reading.spec
    if any(each.times for each in spec.schedules.values()) or any(
        summary.windowed and not summary.is_extremum for summary in spec.summaries
    ):
        return True
    models = [spec.rhs, spec.diffusion, *(summary.model for summary in spec.summaries)]
    models.append(spec.rates)
    models += [model for event in spec.events for model in event.models.values()]
    return any(model.reads_time for model in models if model)


def _as_reals(rows: Any) -> Any:
    """Complex rows with their real and imaginary parts along a new last axis."""
    if "complex" not in str(rows.dtype):
        return rows
    values = to_numpy(rows)
    return np.stack([values.real, values.imag], axis=-1)
