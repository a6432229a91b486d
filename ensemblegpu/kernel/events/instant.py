"""Which events are still to fire at one moment, where each jump may set off more."""

from __future__ import annotations

from collections.abc import Mapping

from ... import ir
from ..sensitivities.tangents import Shifts
from .triggers import RootTrigger


class Instant:
    """No event fires twice in it.

    Args:
        fires: For each event that is not timed and can fire here, whether it is due already.
        shifts: How their times move, if they do.
        watched: The conditions that a jump may carry across zero, as they are. One that stands on
            its root is 0.
    """

    def __init__(
        self,
        still: Shifts,
        fires: Mapping[int, ir.Node],
        shifts: Mapping[int, Shifts],
        watched: Mapping[int, ir.Node],
    ) -> None:
        self.is_pending = {k: ir.variable(due) for k, due in fires.items()}
        self.watched = {k: ir.variable(value) for k, value in watched.items()}
        self._is_spent = {k: ir.variable(fires[k]) for k in watched}
        self._shifts = {k: shifts.get(k, still) for k in fires}
        self._moved = {k: [ir.variable(x) for x in self._shifts[k]] for k in watched}
        self._cause = [ir.variable(zero) for zero in still]

    def note_cause(self, shifts: Shifts) -> None:
        """Something has jumped at a time that moves so. What it sets off moves with it."""
        for variable, shift in zip(self._cause, shifts, strict=True):
            variable.set(shift)

    def take(self, k: int) -> Shifts:
        """Event k is about to fire. Give how its time moves."""
        self.is_pending[k].set(False)
        return Shifts(x.get() for x in self._moved[k]) if k in self._moved else self._shifts[k]

    def look(self, k: int, trigger: RootTrigger, *, is_kick: bool) -> ir.Node:
        """Make event k pending if its condition has jumped across zero, and give whether it has."""
        value, has_crossed = trigger.jumped_from(self.watched[k].get(), is_kick=is_kick)
        is_due = has_crossed & ~self._is_spent[k].get()
        self.watched[k].set(value)
        with ir.when(is_due):
            self.is_pending[k].set(True)
            self._is_spent[k].set(True)
            for variable, cause in zip(self._moved[k], self._cause, strict=True):
                variable.set(cause.get())
        return is_due
