"""The greatest or least value of a function along a noisy path.

Between values a and b, with a variance v, a Brownian bridge rises to the top of the straight line
from a to b plus √(2 v E θ (1 - θ)), where E is a standard exponential. The state at that top is
offered as a candidate, which gives the extremum's derivatives too.
"""

from __future__ import annotations

from ... import ir
from ...ir import Op
from ..member import Member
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
        self._output = VectorVariable(member.z.get()) if has_outputs else None

    @classmethod
    def all_of(cls, spec: Spec, member: Member, tangents: Tangents) -> list[Extremum]:
        numbered = enumerate(spec.summaries if spec.diffusion else ())
        return [cls(member, tangents, k, x, spec.has_t_eval) for k, x in numbered if x.is_extremum]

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
        if bridge is None or (loadings := bridge.loadings(self._spec.model, member.t)) is None:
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
        square, best = loadings.sum_of_squares(), self._best.get()
        variance = (theta - begin) * square
        needed = 2 * ir.maximum(best - a, 0) * ir.maximum(best - b, 0)
        with ir.when((needed < LARGEST_EXPONENTIAL * variance) & (advance.theta >= 1)):
            toward = loadings * self._sign
            spread = 2 * variance * bridge.exponential(toward, self._pieces.get())
            reach = ir.op(Op.SQRT, (b - a) * (b - a) + spread)
            share = ir.without_derivative(0.5 + 0.5 * (b - a) / reach)
            noise = (toward * ir.without_derivative(0.5 * spread / (reach * square))).computed()
            top = bridge.displaced(start.plus(share, end - start), noise).computed()
            at = attempt.offset(begin + share * (theta - begin))
            # The function need not be defined wherever its linear part leads.
            value, _, failed = self._evaluate(at, top, self._tangents.still)
            with ir.when((value > best) & ~failed):
                self._offer_if_inside(at, top)

    def _offer_if_inside(self, offset: ir.Node, z: Vector) -> None:
        opens, closes = self._window()
        with ir.when((offset >= opens) & (offset <= closes) if self._spec.windowed else ir.TRUE):
            self._offer(offset, z)
