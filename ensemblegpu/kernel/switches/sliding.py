"""Filippov's motion along the surfaces at which the fields of both sides point.

A member's modes are those of one side of each surface. For each mode that belongs to a surface, the
context also has its value on the `other` side, and its `owner`: the number of the mode whose margin
stands for that surface. A mode that belongs to none has the owner -1.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ... import ir
from ...ir import Node, Op, select
from ..model.model import Model
from ..vectors import Vector, VectorVariable
from .modes import Modes

# What cancels to within this many rounding errors is zero, so that a stuck body stays quite still.
_CANCELLED = 8
# Surfaces interact if what should be zero is over this share of its terms.
_INTERACTION = {ir.F32: 1e-3, ir.F64: 1e-7}


class _Mixture(NamedTuple):
    """The field, and what it is made of.

    Attributes:
        own: The field of the member's modes.
        changes: The sum of what each surface's other side adds to that.
        here, there: For each owner, the rates of its margin on the member's side and the other.
    """

    field: list[Node]
    failed: Node
    own: list[Node]
    changes: list[Node]
    here: list[Node]
    there: list[Node]


class Sliding:
    """The models of `(t, x)` for a kernel that slides. A mass matrix must be regular."""

    def __init__(self, modes: Modes, mass_matrix: np.ndarray | None) -> None:
        self._modes, self._part = modes, modes.of_rhs
        self._inverse = None if mass_matrix is None else np.linalg.inv(mass_matrix)

    @cached_property
    def field(self) -> Model:
        model = self._define("sliding", lambda t, x: self._mixture(t, x)[:2])
        model.smooth = self._modes.held(self._part.model).smooth
        return model

    @cached_property
    def rates(self) -> Model:
        """`here` and then `there`, for all the member's modes."""

        def body(t: Node, x: Vector) -> tuple[list[Node], Node]:
            mixture = self._mixture(t, x)
            rest = [ir.const(0, t.type)] * (self._modes.size - self._part.size)
            return [*mixture.here, *rest, *mixture.there, *rest], ir.FALSE

        return self._define("sliding_rates", body)

    @cached_property
    def interaction(self) -> Model:
        """Fails if one surface's side bears on another's margin, or their changes do not add up."""

        def body(t: Node, x: Vector) -> tuple[list[Node], Node]:
            mixture, (modes, other, owner) = self._mixture(t, x), self._context()
            share, found = _INTERACTION[t.type], ir.FALSE
            rates = self._rates(t, x, modes, mixture.field)
            for k, (here, there) in enumerate(zip(mixture.here, mixture.there, strict=True)):
                found |= ir.equal(owner[k], k) & (abs(rates[k]) > share * abs(there - here))
            flipped = modes.map(lambda m, o, by: select(by >= 0, o, m), other, owner)
            opposite, _ = self._part.held_or_live(t, x, flipped)
            for a, b, change in zip(mixture.own, opposite, mixture.changes, strict=True):
                found |= abs(b - a - change) > share * (abs(a) + abs(b) + abs(change))
            return [t], found

        return self._define("interaction", body)

    def _define(self, name: str, body: Callable[[Node, Vector], tuple[list[Node], Node]]) -> Model:
        return Model.define(name, self._modes.real, [self._modes.width], body)

    def _context(self) -> list[Vector]:
        return [
            each[self._part.slots] for each in self._modes.context.get().split(self._modes.size)
        ]

    def _mixture(self, t: Node, x: Vector) -> _Mixture:
        (modes, other, owner), real, size = self._context(), t.type, self._part.size
        own, fails = self._part.held_or_live(t, x, modes)
        zero, failed = ir.const(0, real), ir.variable(fails)
        added, changes = ([ir.variable(zero) for _ in own] for _ in range(2))
        here = self._rates(t, x, modes, own)
        owners, there = owner.copied(), VectorVariable(Vector.filled(size, zero))
        with ir.loop(0, size) as j, ir.when(ir.equal(owners[j], number := ir.cast(j, real))):
            flipped = modes.map(lambda m, o, by: select(ir.equal(by, number), o, m), other, owner)
            opposite, fails = self._part.held_or_live(t, x, flipped)
            failed.set(failed.get() | fails)
            p, q = (_item(each, j) for each in (here, self._rates(t, x, modes, opposite)))
            there.set(Vector(size, real, lambda k: select(ir.equal(j, k), q, there.get()[k])))
            weight = select(ir.equal(p, q), 0, p / (p - q))
            for a, b, total, change in zip(own, opposite, added, changes, strict=True):
                total.set(total.get() + weight * (b - a))
                change.set(change.get() + (b - a))
        field = []
        for a, total in zip(own, added, strict=True):
            value = a + total.get()
            is_noise = abs(value) < _CANCELLED * real.eps * abs(a)
            field.append(value - select(is_noise, ir.without_derivative(value), 0))
        for k, i in self._levels.items():
            field[i] = select(ir.equal(owner[k], k), 0, field[i])
        sums = [each.get() for each in changes]
        return _Mixture(field, failed.get(), own, sums, here, list(there.get()))

    @cached_property
    def _levels(self) -> dict[int, int]:
        """The modes whose surfaces are levels of one state, and that state. Sliding holds it still.

        The mixture would too, but would leave rounding noise in its sensitivities.
        """
        width, margins = self._modes.width, self._margins
        moving = ([i for i in used if i <= width] for used in margins.operands_used)
        found = {k: used[0] - 1 for k, used in enumerate(moving) if len(used) == 1 and used[0]}
        return found if self._inverse is None else {}

    def _rates(self, t: Node, x: Vector, modes: Vector, field: list[Node]) -> list[Node]:
        """Those of the margins of these modes, along the field."""
        if self._inverse is not None:
            field = [_dot(row, field) for row in self._inverse]
        rates = ir.const(1, t.type), field, None
        return list(self._margins.along((t, x, modes), rates)[1])

    @cached_property
    def _margins(self) -> Model:
        part = self._part
        sizes = [self._modes.width, part.size]
        return Model.define(
            "margins", self._modes.real, sizes, lambda *at: (part.survey(*at)[1], ir.FALSE)
        )


def _item(items: list[Node], index: Node) -> Node:
    found = items[0]
    for k, item in enumerate(items[1:], start=1):
        found = select(ir.equal(index, k), item, found)
    return found


def _dot(row: np.ndarray, values: list[Node]) -> Node:
    total = ir.const(0, values[0].type)
    for j in row.nonzero()[0]:
        total = ir.op(Op.FMA, float(row[j]), values[j], total)
    return total
