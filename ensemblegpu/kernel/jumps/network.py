"""The reactions: their rates, the choice of one, and what that does to the counts."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ... import ir
from ...ir import Node, Op
from ...status import Status
from ..clock import Clock, exact_sum
from ..member import Member
from ..model.model import Evaluation, Model
from ..spec import ReactionSpec
from ..vectors import Vector, indices, longest_unrolled


def refusing_negatives(rates: Model) -> Model:
    def body(t: Node, y: Vector) -> tuple[Vector, Node]:
        values, failed = rates(t, y)
        least = ir.const(0, t.type)
        if rates.has_slope_in_time:
            # A spline that touches zero may round below it, by far less than a firing in the span.
            least = -math.sqrt(t.type.eps) / Clock(t.type, has_grid=False).span
        return values, failed | (values[1:].reduce(ir.minimum, values[0]) < least)

    return Model.define(rates.name, rates.real, [rates.width], body)


class _RunningTotal:
    """In float32 it keeps its rounding errors, or a rare reaction would be lost beside the rest."""

    def __init__(self, real: ir.Type) -> None:
        self._parts = [ir.variable(0, real) for _ in range(2 if real is ir.F32 else 1)]

    def add(self, rate: Node) -> None:
        high, *low = self._parts
        total, error = exact_sum(high.get(), rate)
        high.set(total)
        for each in low:
            each.set(each.get() + error)

    def get(self) -> list[Node]:
        return [each.get() for each in self._parts]

    def exceeds(self, target: Sequence[Node]) -> Node:
        high, *low = self.get()
        return high - target[0] > target[1] - low[0] if low else high > target[0]


class Rates:
    """Those of all the reactions at one moment."""

    def __init__(self, values: Vector) -> None:
        self.values, running = values, _RunningTotal(values.type)
        for j in indices(values.size):
            running.add(values[j])
        self._parts = running.get()
        self.total = sum(self._parts[1:], self._parts[0])

    def share(self, uniform: Sequence[Node]) -> list[Node]:
        """That share of the total, in as many parts."""
        high = ir.op(Op.FMA, uniform[0], self._parts[0], 0)
        if len(uniform) == 1:
            return [high]
        error = ir.op(Op.FMA, uniform[0], self._parts[0], -high)
        return [high, error + (uniform[1] * self._parts[0] + uniform[0] * self._parts[1])]


class Network:
    """Attributes:
    changes: A `csr_array` with a row for each reaction.
    is_count: For each state, whether some reaction changes it.
    """

    def __init__(self, spec: ReactionSpec, member: Member) -> None:
        self._member, self.changes = member, spec.changes
        self._model = refusing_negatives(spec.rates)
        self.size, self._states = spec.changes.shape
        self.is_count = np.isin(np.arange(self._states), spec.changes.indices)

    def at(self, t: Node, y: Vector) -> Evaluation:
        system = self._member.system
        return system.apply(self._model, system.model_time(t), y)

    def here(self) -> Rates:
        """The member's. One that is negative or not finite ends it."""
        member = self._member
        values, failed = self.at(member.t, member.y)
        rates = Rates(values.computed())
        with ir.when(failed | ~(rates.total < np.inf), ir.Likelihood.RARE):
            member.end(ir.select(failed, Status.MODEL_ERROR, ir.const(Status.NOT_FINITE, ir.I32)))
        return rates

    def over_counts(self, values: Vector) -> Node:
        """The greatest of a value for each state, among the counts, or 0."""
        counts = values if self.is_count.all() else values.taken(np.flatnonzero(self.is_count))
        return counts.reduce(ir.maximum, self._member.zero)

    def fire_one(self, rates: Rates, uniform: Sequence[Node]) -> None:
        """The first whose running total exceeds the uniform's share. If none does, none fires."""
        target, running = rates.share(uniform), _RunningTotal(rates.total.type)
        if self.size > longest_unrolled():
            passed = ir.variable(0, target[0].type)
            for j in indices(self.size):
                running.add(rates.values[j])
                passed.set(ir.select(running.exceeds(target), passed.get(), passed.get() + 1))
            return self._add_row(ir.cast(passed.get(), ir.I32))
        z, has_fired = self._member.z, ir.FALSE
        for j, rate in enumerate(rates.values):
            running.add(rate)
            is_passed = running.exceeds(target) | (has_fired if len(target) > 1 else ir.FALSE)
            fires, has_fired = is_passed & ~has_fired, is_passed
            row = self.changes[[j]]
            for i, change in zip(row.indices.tolist(), row.data.tolist(), strict=True):
                z.put(i, ir.select(fires, (count := z.get()[i]) + change, count))

    def _add_row(self, row: Node) -> None:
        """One past the last is empty."""
        z, real, changes = self._member.z, self._member.clock.real, self.changes
        if not z.get().is_looped:
            columns = np.c_[changes.T.toarray(), np.zeros(self._states)]
            for i in np.flatnonzero(self.is_count).tolist():
                z.put(i, z.get()[i] + ir.gather(ir.table(columns[i], real), row))
            return
        edges = ir.table(np.r_[changes.indptr, changes.nnz], ir.I32)
        with ir.loop(ir.gather(edges, row), ir.gather(edges, row + 1), trips=3) as k:
            state = ir.gather(ir.table(np.r_[changes.indices, 0], ir.I32), k)
            z.put(state, z.get()[state] + ir.gather(ir.table(np.r_[changes.data, 0], real), k))
