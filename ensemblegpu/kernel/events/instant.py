"""Which events are still to fire at one moment, where each jump may set off more."""

from __future__ import annotations

from ... import ir
from ..sensitivities.tangents import Shifts
from .group import Group, Kept
from .triggers import RootTrigger


class Instant:
    """No event fires twice in it.

    Attributes:
        is_pending: For the events that are not timed and can fire here, whether they are due.
        watched: The conditions that a jump may carry across zero, as they are. One that stands on
            its root is 0.
    """

    def __init__(self, still: Shifts) -> None:
        self.is_pending: dict[Group, ir.Variable] = {}
        self.watched: dict[Group, ir.Variable] = {}
        self._is_spent: dict[Group, ir.Variable] = {}
        self._shifts: dict[Group, Kept] = {}
        self._moved: dict[Group, list[ir.Variable]] = {}
        self._cause = [ir.variable(zero) for zero in still]

    def admit(
        self, group: Group, fires: ir.Node, shifts: Shifts, watched: ir.Node | None = None
    ) -> None:
        """The event can fire here. Say whether it is due already, and how its time then moves."""
        self.is_pending[group] = group.variable(fires)
        if watched is None:
            self._shifts[group] = group.keep(*shifts)
        else:
            self.watched[group] = group.variable(watched)
            self._is_spent[group] = group.variable(fires)
            moved = self._moved[group] = [group.variable(shift) for shift in shifts]
            self._shifts[group] = lambda: [shift.get() for shift in moved]

    @property
    def cause(self) -> Shifts:
        return Shifts(variable.get() for variable in self._cause)

    def note_cause(self, shifts: Shifts) -> None:
        """Something has jumped at a time that moves so. What it sets off moves with it."""
        for variable, shift in zip(self._cause, shifts, strict=True):
            variable.set(shift)

    def take(self, group: Group) -> Shifts:
        """The event is about to fire. Give how its time moves."""
        self.is_pending[group].set(False)
        return Shifts(self._shifts[group]())

    def look(self, group: Group, trigger: RootTrigger, *, is_kick: bool) -> ir.Node:
        """Make the event pending if its condition has jumped across zero, and give if it has."""
        value, has_crossed = trigger.jumped_from(self.watched[group].get(), is_kick=is_kick)
        is_due = has_crossed & ~self._is_spent[group].get()
        self.watched[group].set(value)
        with ir.when(is_due):
            self.is_pending[group].set(True)
            self._is_spent[group].set(True)
            for variable, cause in zip(self._moved[group], self._cause, strict=True):
                variable.set(cause.get())
        return is_due
