"""Filippov's motion along the surfaces at which the fields of both sides point.

A member's modes are those of one side of each surface. For each mode that belongs to a surface, the
context also has its value on the `other` side, and its `owner`: the number of the mode whose margin
stands for that surface. A mode that belongs to none has the owner -1.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ... import ir
from ...ir import Node, select
from ..linear.mass import inverse_of
from ..model.model import Model
from ..vectors import Chain, Vector, VectorVariable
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

    field: Vector
    failed: Node
    own: Vector
    changes: Vector
    here: Vector
    there: Vector


class Sliding:
    """The models of `(t, x)` for a kernel that slides. A mass matrix must be regular."""

    def __init__(self, modes: Modes, mass_matrix: Any) -> None:
        self._modes, self._part = modes, modes.of_rhs
        self._inverse = None if mass_matrix is None else inverse_of(mass_matrix)

    @cached_property
    def field(self) -> Model:
        model = self._define("sliding", lambda t, x: self._mixture(t, x)[:2])
        model.smooth = self._modes.held(self._part.model).smooth
        return model

    @cached_property
    def rates(self) -> Model:
        """`here` and then `there`, for all the member's modes."""

        def body(t: Node, x: Vector) -> tuple[Vector, Node]:
            mixture = self._mixture(t, x)
            rest = Vector.filled(self._modes.size - self._part.size, ir.const(0, t.type))
            return Chain([mixture.here, rest, mixture.there, rest], t.type), ir.FALSE

        return self._define("sliding_rates", body)

    @cached_property
    def interaction(self) -> Model:
        """Fails if one surface's side bears on another's margin, or their changes do not add up."""

        def body(t: Node, x: Vector) -> tuple[Vector, Node]:
            mixture, (modes, other, owner) = self._mixture(t, x), self._context()
            share = _INTERACTION[t.type]

            def bears(rate: Node, here: Node, there: Node, by: Node, k: Node) -> Node:
                return ir.cast(ir.equal(by, k) & (abs(rate) > share * abs(there - here)), t.type)

            def differs(a: Node, b: Node, change: Node) -> Node:
                return ir.cast(
                    abs(b - a - change) > share * (abs(a) + abs(b) + abs(change)), t.type
                )

            rates = self._rates(t, x, modes, mixture.field)
            flipped = modes.map(lambda m, o, by: select(by >= 0, o, m), other, owner)
            opposite, _ = self._part.held_or_live(t, x, flipped)
            found = rates.map(bears, mixture.here, mixture.there, owner, self._numbers)
            found = Chain([found, mixture.own.map(differs, opposite, mixture.changes)], t.type)
            return Vector.of([t]), found.reduce(ir.maximum, ir.const(0, t.type)) > 0

        return self._define("interaction", body)

    def _define(self, name: str, body: Callable[[Node, Vector], tuple[Vector, Node]]) -> Model:
        return Model.define(name, self._modes.real, [self._modes.width], body)

    def _context(self) -> list[Vector]:
        return [
            each[self._part.slots] for each in self._modes.context.get().split(self._modes.size)
        ]

    def _mixture(self, t: Node, x: Vector) -> _Mixture:
        (modes, other, owner), real, size = self._context(), t.type, self._part.size
        own, fails = self._part.held_or_live(t, x, modes)
        zero, failed = ir.const(0, real), ir.variable(fails)
        added, changes = (VectorVariable(Vector.filled(own.size, zero)) for _ in range(2))
        here = self._rates(t, x, modes, own)
        owners, there = owner.copied(), VectorVariable(Vector.filled(size, zero))
        with ir.loop(0, size) as j, ir.when(ir.equal(owners[j], number := ir.cast(j, real))):
            flipped = modes.map(lambda m, o, by: select(ir.equal(by, number), o, m), other, owner)
            opposite, fails = self._part.held_or_live(t, x, flipped)
            failed.set(failed.get() | fails)
            p, q = (_item(each, j) for each in (here, self._rates(t, x, modes, opposite)))
            there.set(Vector(size, real, lambda k: select(ir.equal(j, k), q, there.get()[k])))
            weight = select(ir.equal(p, q), 0, p / (p - q))
            added.set(added.get() + (opposite - own) * weight)
            changes.set(changes.get() + (opposite - own))

        def mixed(a: Node, total: Node, is_still: Node) -> Node:
            value = a + total
            is_noise = abs(value) < _CANCELLED * real.eps * abs(a)
            value = value - select(is_noise, ir.without_derivative(value), 0)
            return select(is_still > 0, 0, value)

        levels, states = self._levels
        slides = owner.map(lambda by, k: ir.cast(ir.equal(by, k), real), self._numbers)
        field = own.map(mixed, added.get(), slides.taken(levels).summed_at(states, own.size))
        return _Mixture(field, failed.get(), own, changes.get(), here, there.get())

    @property
    def _numbers(self) -> Vector:
        return Vector.constant(np.arange(self._part.size), self._modes.real)

    @cached_property
    def _levels(self) -> np.ndarray:
        """The modes whose surfaces are levels of one state, and that state. Sliding holds it still.

        The mixture would too, but would leave rounding noise in its sensitivities.
        """
        margins = self._margins
        rows = enumerate(zip(margins.sparsity, margins.operands_used, strict=True))
        found = [
            (k, states[0])
            for k, (states, used) in rows
            if bisect_left(states, self._modes.width) == 1 and used[0] and self._inverse is None
        ]
        return np.array(found, int).reshape(-1, 2).T

    def _rates(self, t: Node, x: Vector, modes: Vector, field: Vector) -> Vector:
        """Those of the margins of these modes, along the field."""
        if self._inverse is not None:
            field = field.left_times(self._inverse)
        return self._margins.along((t, x, modes), (ir.const(1, t.type), field, None))[1]

    @cached_property
    def _margins(self) -> Model:
        part = self._part
        sizes = [self._modes.width, part.size]
        return Model.define(
            "margins", self._modes.real, sizes, lambda *at: (part.survey(*at)[1], ir.FALSE)
        )


def _item(items: Vector, index: Node) -> Node:
    if items.is_looped:
        return items[index]
    found = items[0]
    for k in range(1, items.size):
        found = select(ir.equal(index, k), items[k], found)
    return found
