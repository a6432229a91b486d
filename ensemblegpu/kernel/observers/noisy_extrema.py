"""The greatest or least value of a function along a noisy path.

The top of each step's excursion is offered as a candidate, which gives its derivatives too.
"""

from __future__ import annotations

from ... import ir
from ..analysis.clamps import unclamped
from ..excursions import find_top
from ..member import Member
from ..model.model import Model
from ..sensitivities.tangents import Tangents
from ..spec import Spec, SummarySpec
from ..steppers.noise import LARGEST_EXPONENTIAL
from ..steppers.stepper import Interpolant
from ..steps import Advance, Attempt
from ..vectors import Vector, VectorVariable
from .extrema import Extremum


class NoisyExtremum(Extremum):
    """Outputs within a step part it into pieces, each with a bridge of its own."""

    def __init__(
        self, member: Member, tangents: Tangents, number: int, spec: SummarySpec, has_outputs: bool
    ) -> None:
        super().__init__(member, tangents, number, spec)
        self._pieces, self._theta = ir.variable(0, ir.I32), ir.variable(member.zero)
        self._guide = Model(unclamped(spec.model.function), spec.model.context)
        self._output = VectorVariable(member.z.get()) if has_outputs else None

    @classmethod
    def all_of(cls, spec: Spec, member: Member, tangents: Tangents) -> list[Extremum]:
        numbered = enumerate(spec.summaries if spec.diffusion else ())
        return [cls(member, tangents, k, x, spec.is_sampled) for k, x in numbered if x.is_extremum]

    def on_output(self, advance: Advance, theta: ir.Node, z: Vector) -> None:
        assert self._output is not None
        with ir.when(theta > self._theta.get()):
            self._offer_top(advance, theta, z)
            self._offer_if_inside(advance.attempt.offset(theta), z)
            self._output.set(z)
            self._theta.set(theta)
            self._pieces.set(self._pieces.get() + 1)

    def cover(self, advance: Advance) -> None:
        super().cover(advance)
        self._offer_top(advance, advance.theta, advance.z)
        if self._output is not None:
            self._theta.set(0)
            self._pieces.set(0)

    def _offer_turning_points(
        self, attempt: Attempt, first: ir.Node, last: ir.Node, interpolant: Interpolant
    ) -> None:
        """A noisy path has no slope."""

    def _offer_top(self, advance: Advance, theta: ir.Node, end: Vector) -> None:
        """That of the piece which ends here. A step that a root has cut never passes that root."""
        member, attempt, bridge = self._member, advance.attempt, advance.attempt.step.bridge
        if bridge is None or (loadings := bridge.loadings(self._guide, member.t)) is None:
            return
        begin, start = member.zero, member.z.get()
        if self._output is not None:
            begin = self._theta.get()
            start = start.map(
                lambda a, b: ir.select(begin > 0, b, a), self._output.get()
            ).computed()
        a, b = (
            self._evaluate(attempt.offset(at), z, self._tangents.still)[0]
            for at, z in ((begin, start), (theta, end))
        )
        variance, best = (theta - begin) * loadings.sum_of_squares(), self._best.get()
        needed = 2 * ir.maximum(best - a, 0) * ir.maximum(best - b, 0)
        with ir.when((needed < LARGEST_EXPONENTIAL * variance) & (advance.theta >= 1)):
            times = self._time(attempt.offset(begin)), self._time(attempt.offset(theta))
            piece = theta - begin, self._pieces.get()
            top = find_top(bridge, self._guide, self._sign, times, (start, end), *piece)
            at = begin + top.share * (theta - begin)
            z = advance.confine(at, top.z)
            # The function need not be defined wherever its linear part leads.
            value, _, failed = self._evaluate(attempt.offset(at), z, self._tangents.still)
            with ir.when((value > best) & ~failed & top.is_reached):
                self._offer_if_inside(attempt.offset(at), z)

    def _offer_if_inside(self, offset: ir.Node, z: Vector) -> None:
        opens, closes = self._window()
        with ir.when((offset >= opens) & (offset <= closes) if self._spec.windowed else ir.TRUE):
            self._offer(offset, z)
