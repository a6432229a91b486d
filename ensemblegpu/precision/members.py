"""Checks the members of a solve, at their own inputs, from their first state to their last."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from .. import ir
from ..execution.job import Job
from ..ir import Op
from ..kernel.inputs import Binding
from ..kernel.spec import Spec
from ..kernel.vectors import Vector
from ..support.device_arrays import to_numpy
from .effects import NEGLIGIBLE, Exact, Harm, Points, find_harm
from .evaluation import Buffer, TooLong, first_large
from .magnitudes import MARGIN, extreme_rows, passed_by, reach_of, rows_near, sizes_of

# A first look takes so many members, and as many mixtures of extreme rows. Memory may allow fewer.
_SAMPLED, _MOST_VALUES = 512, 1 << 23
# The most times at which a member is judged, and states whose growth is. Each costs an evaluation.
_MOST_TIMES, _MOST_SEEDS = 32, 16
# Its multiples, modulo 1, cover an interval evenly however many are taken.
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Model:
    """A problem's functions with their constants unrounded.

    Attributes:
        data: The arrays that these functions read in place of the kernel's.
        names: What the user calls each buffer.
    """

    spec: Spec
    real: ir.Type
    data: Mapping[str, np.ndarray]
    names: Mapping[str, str]
    exact: Exact


class Guard:
    """Raises if a lost number has changed the result of a member that did not fail.

    Args:
        key: Equal for guards that would judge alike.
        inputs: The buffers that the verdict depends on.
        model: A function that gives it is called only if there is something to check.
    """

    def __init__(
        self, key: Hashable, inputs: Sequence[str], model: Model | Callable[[], Model]
    ) -> None:
        self._key, self._passed = key, passed_by(key)
        self._inputs = inputs
        self._last: dict[str, tuple[Callable[[], Any], Hashable]] = {}
        self._model = model

    def model(self) -> Model:
        """A guard that outlives its call asks for it at once, before any global can change."""
        if not isinstance(self._model, Model):
            self._model = self._model()
        return self._model

    def __reduce__(self) -> tuple[Any, ...]:
        return Guard, (self._key, self._inputs, self.model())

    def check(
        self,
        job: Job,
        bindings: Mapping[str, Binding],
        members: range,
        results: Mapping[str, Any],
        first: int,
    ) -> None:
        """`members` are numbered as the job has them, and the user calls its member 0 `first`."""
        shared, final, given = job.shared, results["y_final"], {}
        found = [type(final) is np.ndarray and reach_of(final)]
        for name in self._inputs:
            if (values := shared.get(name)) is None:
                if (values := job.per_member.get(name)) is None:
                    continue
                if len(values) > len(members):
                    values = values[members.start : members.stop]
            given[name], last = values, self._last.get(name)
            if last is None or last[0]() is not values:
                is_shared = name not in bindings or bindings[name].layout == "arguments"
                # Only an array on a device is changed between two calls.
                seen = weakref.ref(values) if type(values) is np.ndarray else type(None)
                last = self._last[name] = seen, sizes_of(values, by_item=is_shared)
            found.append(last[1])
        if (sizes := tuple(found)) in self._passed:
            return
        columns = {}
        for name, values in (given | dict(self.model().data)).items():
            layout = bindings[name].layout if name in bindings else None
            values = to_numpy(values)
            values = values.reshape(len(values) if layout in ("rows", "cycle") else 1, -1)
            start, repeat = (
                (members.start, shared[f"{name}_repeat"]) if layout == "cycle" else (0, 1)
            )
            columns[name] = _Column(values, start, repeat)
        solved = _Solved(self.model(), columns, shared, results)
        with np.errstate(all="ignore"):
            try:
                if solved.is_near_harm():
                    solved.require_no_harm(first + members.start)
                    return
            except TooLong:
                pass
        self._passed.remember(sizes)


class _Column(NamedTuple):
    """Member m of those at hand has the row `(start + m) // repeat % len(values)`."""

    values: np.ndarray
    start: int
    repeat: int

    def buffer(self, members: np.ndarray) -> Buffer:
        count = len(self.values)
        return Buffer(
            self.values, (self.start + members) // self.repeat % count if count > 1 else 0
        )

    def members(self, rows: np.ndarray, count: int) -> np.ndarray:
        """The first that has each row."""
        first = self.start // self.repeat
        found = (first + (rows - first) % len(self.values)) * self.repeat - self.start
        return np.maximum(found[found < count], 0)


class _Solved:
    """Some members' inputs and ends."""

    def __init__(
        self,
        model: Model,
        columns: Mapping[str, _Column],
        options: Mapping[str, Any],
        results: Mapping[str, Any],
    ) -> None:
        self._model, self._columns = model, columns
        self._atol = options["atol"][: model.spec.states, None]
        self._share = min(10 * max(options["rtol"], 1e-5), 1e-2)
        self._sound = to_numpy(results["status"]) >= 0
        self._y = to_numpy(results["y_final"])
        self._t = to_numpy(results["t_final"]).view(np.float64)
        self._count = len(self._sound)
        self._start = _start(model.spec)
        self._functions = list(_functions(model.spec))
        nodes = [list(ir.walk(function.body)) for _, _, function in self._functions]
        largest = max(sum(getattr(node, "size", node.count) for node in each) for each in nodes)
        self._most_points = max(_MOST_VALUES // (largest + 8 * model.spec.states), 16)
        self._constants = [
            x.attr for each in nodes for n in each for x in n.args if x.op is Op.CONST
        ]

    def is_near_harm(self) -> bool:
        """Whether members like these might be harmed. It looks at few, and leaves a margin."""
        count, random = self._count, np.random.default_rng(0)
        some = min(_SAMPLED, self._most_points // 8)
        spread = np.linspace(0, count - 1, min(count, some)).astype(int)
        if count <= some:
            return self._harm(spread, {}, MARGIN) is not None
        shared = (c.values[0] for c in self._columns.values() if c.values.size <= _SAMPLED)
        numbers = np.unique(np.concatenate([self._constants, *shared]))
        numbers = numbers[(abs(numbers) > first_large(self._model.real)) & (abs(numbers) < 2.0**64)]
        extremes = {
            name: np.append(column.members(extreme_rows(column.values), count), 0)
            for name, column in self._columns.items()
            if len(column.values) > 1
        }
        near = (
            column.members(rows_near(column.values, numbers[:8]), count)
            for column in map(self._columns.__getitem__, extremes)
        )
        farthest = extreme_rows(self._y)
        own = np.unique(np.concatenate([spread, farthest, *extremes.values(), *near]))
        # Another row may have several of the extremes at once.
        mixed = {name: random.choice(members, some) for name, members in extremes.items()}
        return bool(
            self._harm(own, {}, MARGIN) or self._harm(random.choice(farthest, some), mixed, MARGIN)
        )

    def require_no_harm(self, first: int) -> None:
        step = min(self._most_points // 4, 1 << 14)
        for start in range(0, self._count, step):
            members = np.arange(start, min(start + step, self._count))
            if found := self._harm(members, {}, 1):
                role, harm = found
                member = first + members[harm.point % len(members)]
                at = "".join(f" at t={float(t[harm.point]):.6g}" for t in harm.points.operands[:1])
                remedy = "subtract a reference from it while it is an integer"
                if self._model.real is ir.F32:
                    remedy = (
                        "choose units, or subtract a reference, so that the numbers are nearer 1, "
                        'or use dtype="float64"'
                    )
                raise ValueError(
                    f"{harm.cause(self._model.names)}, so that item {harm.item} of {role} is "
                    f"{harm.contrast} for member {member}{at}: {remedy}"
                )

    def _harm(
        self, members: np.ndarray, others: Mapping[str, np.ndarray], margin: float
    ) -> tuple[str, Harm] | None:
        """`others` gives, for some inputs, the members whose rows stand in for their own."""
        model, count, share = self._model, len(members), self._share

        def points(function: ir.Function, operands: Sequence[Any] = (), times: int = 1) -> Points:
            buffers = {
                name: column.buffer(np.tile(others.get(name, members), times))
                for name, column in self._columns.items()
            }
            slack = np.tile(share * duration, times) if len(operands) else None
            return Points(
                function, model.real, operands, buffers, count * times, slack, model.exact
            )

        start = points(self._start)
        y0, sound = start.values(), self._sound[members]
        t0, t1 = (self._time(start.buffers[name], count) for name in ("t0", "t1"))
        # With a margin the question is about members like these, which need not fail.
        counted = sound | (margin > 1)
        y1, t1 = np.where(sound, self._y[members].T, y0), np.where(sound, self._t[members], t1)
        size, duration = np.maximum(abs(y0), abs(y1)), abs(t1 - t0)
        # A state may be tiny beside the others, but not all may be lost.
        scale = np.where(y0.any(0), size.max(0), np.maximum(size.max(0), NEGLIGIBLE / share))
        tolerance = np.minimum(self._atol, share * scale) + share * size
        if harm := find_harm(start, lambda _: tolerance, counted, margin):
            return "y0", harm

        # The way between the ends is not known: a straight line stands for it.
        times = int(np.clip(min(4 * _SAMPLED, self._most_points) // count, 3, _MOST_TIMES))
        part = (
            (np.arange(times)[:, None] + members * np.arange(1, times + 1)[:, None]) * _GOLDEN % 1
        )
        part[0], part[-1] = 0, 1
        states = y0[:, None] * (1 - part) + y1[:, None] * part
        operands = [(t0 + part * (t1 - t0)).ravel(), *states.reshape(len(y0), -1)]
        for role, kind, function in self._functions:
            repeats = times if function.params else 1

            def allowed(right: np.ndarray, kind: str = kind) -> np.ndarray:
                if kind == "time":
                    return share * (duration + abs(right - t0))
                sizes = abs(right).reshape(len(right), -1, count)
                if kind in ("sign", "number"):
                    floor = share * np.fmax.reduce(sizes, 1) + NEGLIGIBLE * (kind == "number")
                elif kind == "rate":
                    floor = tolerance * _masses(model.spec) / duration
                elif kind == "noise":
                    floor = tolerance.repeat(len(right) // len(y0), 0) / np.sqrt(duration)
                else:
                    floor = tolerance
                return (floor[:, None] + share * sizes).reshape(right.shape)

            at = points(function, operands if function.params else (), repeats)
            if harm := find_harm(at, allowed, np.tile(counted, repeats), margin):
                return role, harm

        # A state that starts too small to be held stays 0, though it should grow to any size.
        seeds = (y0 != 0) & (abs(y0) < model.real.tiny) & (y1 == 0) & counted
        for i in map(int, np.flatnonzero(seeds.any(1))[:_MOST_SEEDS]):
            rates = _growth_rates(
                points(model.spec.rhs.function, operands, times), i, np.tile(y0[i], times)
            )
            rates /= np.broadcast_to(_masses(model.spec), (len(y0), 1))[i]
            exponent = rates.reshape(times, count).mean(0) * (t1 - t0) * (2 if margin > 1 else 1)
            for k in np.flatnonzero(seeds[i] & (abs(y0[i]) * np.exp(exponent) > tolerance[i]))[:1]:
                return "y0, which should grow,", Harm(start, int(k), i, float(y0[i, k]), 0.0)
        return None

    @staticmethod
    def _time(buffer: Buffer, count: int) -> np.ndarray:
        return np.broadcast_to(buffer.values[buffer.rows].sum(-1, dtype=float), count)


def _growth_rates(model: Points, state: int, seed: np.ndarray) -> np.ndarray:
    """The state's rate of change, for each unit of it, while it is as small as `seed`."""

    def rate(value: Any) -> np.ndarray:
        operands = list(model.operands)
        operands[1 + state] = value
        return replace(model, operands=operands).values()[state]

    return (rate(seed) - rate(0.0)) / seed


def _masses(spec: Spec) -> Any:
    """What each equation's rate is multiplied by. A constraint is taken as it stands."""
    if spec.mass_matrix is None:
        return 1
    largest = abs(spec.mass_matrix).max(axis=1).toarray().reshape(-1, 1)
    return np.where(largest > 0, largest, 1)


def _start(spec: Spec) -> ir.Function:
    def body() -> list[ir.Node]:
        if spec.initial is None:
            y0, failed = ir.buffer("y0", spec.real)[ir.positions(spec.states)], ir.FALSE
        else:
            *pieces, failed = ir.inline(spec.initial.function)
            y0 = ir.concatenate(pieces)
        for i in spec.swept_states:
            is_own = ir.equal(ir.positions(spec.states), i)
            y0 = ir.select(is_own, ir.buffer(f"y0_{i}", spec.real)[0], y0)
        return [ir.broadcast_to(y0, (spec.states,)), failed]

    return ir.function("y0", [], body)


def _functions(spec: Spec) -> Iterator[tuple[str, str, ir.Function]]:
    """Each with its name, and the kind of value that it gives."""
    found = [("the model", "rate", spec.rhs), ("the diffusion", "noise", spec.diffusion)]
    found += [("the model", "number", spec.rates)]
    for k, event in enumerate(spec.events):
        found += [
            (f"events[{k}].condition", "sign", event.condition),
            (f"events[{k}].affect", "state", event.affect),
            (f"events[{k}].times", "time", event.times),
        ]
        others = (x for x in event.models.items() if x[0] not in ("condition", "affect"))
        found += [(f"events[{k}].{name}", "number", model) for name, model in others]
    found += [("a summary", "number", summary.model) for summary in spec.summaries]
    found += [("a summary", "number", each.model) for each in spec.sums]
    found += [("an output", "number", model) for model in spec.outputs]
    return ((role, kind, _of_states(x, spec.states)) for role, kind, x in found if x is not None)


def _of_states(model: Any, states: int) -> ir.Function:
    """With ones for any value of a schedule that it takes."""
    if model.width <= states:
        return cast(ir.Function, model.function)
    ones = Vector.filled(model.width - states, ir.const(1, model.real))
    found = type(model).define(model.name, model.real, [states], lambda t, y: model(t, y, ones))
    return cast(ir.Function, found.function)
