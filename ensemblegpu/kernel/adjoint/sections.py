"""The driver with one tangent, taken apart into sections that can be copied and reversed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from ... import ir
from ...ir import Op
from ...ir.autodiff.activity import flow_of, is_singular
from ...ir.autodiff.checkpoints import snapshot
from ...ir.autodiff.reverse import vjp
from ...ir.autodiff.tape import accessed
from ..driver import Driver, assemble
from ..spec import Spec
from ..steps import Attempt
from .large_models import OutlinedSystem
from .probe import PROBE
from .storage import Gradient, Holder, Limits, blank, contents


class _StepwiseDriver(Driver):
    """Takes at most one step in a pass, and notes the block that does so."""

    def fast_path(self) -> None:
        return None

    def accept(self, attempt: Attempt) -> None:
        self.accepting = ir.active_builder.get().block
        super().accept(attempt)


class Sections:
    """The forward kernel, whose written tangents are instead weighed and summed into one number.

    Args:
        weighed: The outputs that have a cotangent, in the input `cotangent_{name}`.

    Attributes:
        state: The variables and arrays that pass from one section to the next.
        changing: Those that change after `start`.
        carriers: Those through which the probe reaches the loss. Only they have cotangents.
        start, step, finish: Functions of the state. They give each variable's new value, and then
            their share of the loss's tangent. `step` takes it as given that the step is accepted.
    """

    def __init__(self, spec: Spec, weighed: Collection[str], limits: Limits) -> None:
        tables = spec.method.coefficients, spec.method.interpolant or {}
        stages = max(sum(len(table.get("c", ())) for table in tables), 1)
        if spec.method.capabilities.stiff:  # Each stage also has second derivatives, and a solve.
            stages *= 6
        make_system = partial(OutlinedSystem, largest_inlined=limits.inlined // stages)
        self.kernel, driver = assemble(partial(_StepwiseDriver, make_system=make_system), spec)
        assert isinstance(driver.system, OutlinedSystem)
        self.stand_ins: dict[ir.Function, ir.Function] = {}
        # Events, switches and extrema test their tangents too, as may noise that is not outlined.
        # So does Newton's method, to know when to stop.
        has_extrema = any(each.is_extremum for each in spec.summaries)
        models, self._solves = driver.system.models.values(), driver.system.solves
        is_tested = spec.events or driver.switches or has_extrema or spec.diffusion
        sampled = [*spec.outputs, *(each.model for each in spec.sums)]
        nodes = ir.walk(*(flow_of(each.function).function.body for each in sampled))
        if not (is_tested or any(map(is_singular, nodes))) and not driver.stepper.iterates:
            self.stand_ins = {m.linear: m.values_only for m in models if not m.has_guards}
            if len(self.stand_ins) == len(models):
                self.stand_ins |= {m.linear: m.values_only for m in self._solves.values()}
        self._transposes: dict[ir.Function, ir.Function] = {}
        self.member = driver.member
        self.accepting = driver.accepting
        self.weighed = weighed
        self.real, self.has_fixed_pivots = spec.real, spec.has_fixed_pivots
        self._probe = ir.buffer(PROBE, spec.real)
        later = [*self.kernel.step, *self.kernel.finish]
        used = {arg for node in ir.walk(later) for arg in node.args}
        self.state = [holder for holder in self.kernel.state if holder in used]
        written = accessed(later, Op.SET, Op.STORE)
        self.changing = [holder for holder in self.state if holder in written]
        self.start, self.step, self.finish = map(self._function, self.kernel.blocks[1:])
        self.carriers = self._find_carriers()

    @property
    def has_indexed_seeds(self) -> bool:
        blocks = [*self.kernel.blocks, *(f.body for f in ir.callees(*self.kernel.blocks))]
        seeds = (n for n in ir.walk(*blocks) if n.op is Op.READ and n.args[0] is self._probe)
        return not all(ir.is_const(seed.args[1]) for seed in seeds)

    def pull_back(
        self,
        section: ir.Function,
        state: Sequence[Holder],
        cotangents: Sequence[Holder],
        gradient: Gradient,
    ) -> None:
        """Turn the carriers' cotangents after a section into those before it, at that state."""
        held = dict(zip(self.carriers, cotangents, strict=True))
        after = [
            held[old].get() if old in held and section is not self.finish else None
            for old in self.state
            if isinstance(old, ir.Variable)
        ]
        places = {i: held[old] for i, old in enumerate(self.state) if old in held}
        _, before = vjp(
            section,
            [snapshot(each) if isinstance(each, ir.Memory) else each.get() for each in state],
            [*after, 1],
            gradient.add,
            buffers=[self._probe],
            wrt=places,
            arrays={i: each for i, each in places.items() if isinstance(each, ir.Memory)},
            transpose=partial(self._transpose, gradient),
        )
        for i, cotangent in enumerate(before):
            if isinstance(holder := places.get(i), ir.Variable):
                holder.set(0 if cotangent is None else cotangent)

    def _transpose(
        self, gradient: Gradient, model: ir.Function, operands: list[ir.Node], *cotangents: Holder
    ) -> None:
        """The reverse of a call of an `Outlined` model or solve, as another call."""
        if model in self._solves:
            self._solves[model].transpose(operands, *cotangents)
            return

        def body(holders: list[Holder]) -> list[ir.Node]:
            t, point, given, in_given, in_pushed, *sums = holders
            vjp(
                model,
                [t.get(), point, blank(in_pushed), given, blank(in_pushed)],
                [None],
                gradient.held_in(sums).add,
                buffers=[self._probe],
                wrt=[3],
                arrays={3: in_given, 4: in_pushed},
            )
            return []

        t, point, _, given, _ = operands
        holders = [ir.variable(t), point, given, *cotangents, *gradient.holders]
        if model not in self._transposes:
            self._transposes[model] = function_over(holders, body)
        run_over(self._transposes[model], holders, ir.call)

    def _function(self, block: ir.Block) -> ir.Function:
        def body(state: list[Holder]) -> list[ir.Node]:
            copier = Copier(self, is_reversed=True)
            copier.loss = ir.variable(0, self.real)
            copier.new.update(zip(self.state, state, strict=True))
            copier.block([*self.kernel.setup, *block])
            return [copier.loss.get()]

        return function_over(self.state, body)

    def _find_carriers(self) -> list[Holder]:
        graphs = []
        for flow in map(flow_of, (self.start, self.step, self.finish)):
            params, results = flow.function.params, iter(flow.function.results)
            after = [p if isinstance(p, ir.Memory) else next(results) for p in params]
            seeds = flow.readers([self._probe])
            graphs.append((flow, params, after, seeds, next(results)))
        moved: set[int] = set()
        felt: set[int] = set()
        count = -1
        while count < (count := len(moved) + len(felt)):
            for flow, before, after, seeds, loss in graphs:
                reached = flow.downstream([*seeds, *(before[i] for i in moved)])
                moved.update(i for i, node in enumerate(after) if node in reached)
                reached = flow.upstream([loss, *(after[i] for i in felt)])
                felt.update(i for i, node in enumerate(before) if node in reached)
        return [self.state[i] for i in sorted(moved & felt)]


class Copier(ir.Rewriter):
    """Copies sections. Of the outputs it keeps only what tells whether the solves agree.

    Attributes:
        loss: The variable to which the weighed tangents are added.
    """

    loss: ir.Variable

    def __init__(self, sections: Sections, *, is_reversed: bool = False) -> None:
        super().__init__()
        self._sections = sections
        self._is_reversed = is_reversed
        self._given = set(sections.state if is_reversed else ())

    def function(self, old: ir.Function) -> ir.Function:
        return self._sections.stand_ins.get(old, old) if self._is_reversed else old

    def node(self, old: ir.Node, args: list[Any]) -> Any:
        if old in self._given:
            if isinstance(old, ir.Variable):
                self.new[old].set(args[0])
            return self.new[old]
        if self._is_reversed and old.op is Op.IF and old.blocks[0] is self._sections.accepting:
            return self.block(old.blocks[0])
        if old.op is not Op.STORE or old.args[0].op is not Op.BUFFER:
            return super().node(old, args)
        name, (_, index, value) = old.args[0].attr, args
        if name.startswith("d_") and name[2:] in self._sections.weighed:
            weight = ir.buffer(f"cotangent_{name[2:]}", value.type)[index]
            terms = ir.select(ir.unequal(weight, 0), weight * value, 0)
            self.loss.set(self.loss.get() + ir.reduce(Op.ADD, ir.broadcast_to(terms, old.shape)))
        elif not self._is_reversed and name.startswith("n_events"):
            super().node(old, args)
        return None


def function_over(
    like: Sequence[Holder], body: Callable[[list[Holder]], Sequence[ir.Node]]
) -> ir.Function:
    """Code that works on holders, as a function: the variables' new values, then its results."""

    def over_values(*params: ir.Node) -> list[ir.Node]:
        holders = [p if isinstance(p, ir.Memory) else ir.variable(p) for p in params]
        results = body(holders)
        return [*(each.get() for each in holders if isinstance(each, ir.Variable)), *results]

    signature = list(map(ir.signature_of, like))
    return ir.function("section", signature, over_values)


def run_over(
    function: ir.Function, holders: Sequence[Holder], emit: Callable[..., list[ir.Node]]
) -> None:
    """`emit` is `ir.inline` or `ir.call`."""
    results = iter(emit(function, *map(contents, holders)))
    for holder in holders:
        if isinstance(holder, ir.Variable):
            holder.set(next(results))
