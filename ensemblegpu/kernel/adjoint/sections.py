"""The driver with one tangent, taken apart into sections that can be copied and reversed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from ... import ir
from ...ir.activity import flow_of
from ...ir.checkpoints import snapshot
from ...ir.reverse import Accumulate, vjp
from ...ir.tape import accessed
from ..driver import Driver, assemble
from ..member import Stride
from ..spec import Spec
from .probe import PROBE
from .storage import Holder, contents


class _StepwiseDriver(Driver):
    """Takes at most one step in a pass, and notes the block that does so."""

    def step(self) -> None:
        self.pace.advance(self._stop, self._take, None)

    def _take(self, stride: Stride) -> ir.Node:
        self.accepting = ir.active_builder.get().block
        return super()._take(stride)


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

    def __init__(self, spec: Spec, weighed: Collection[str]) -> None:
        self.kernel, driver = assemble(_StepwiseDriver, spec)
        self.member = driver.member
        self.accepting = driver.accepting
        self.weighed = weighed
        self.real = spec.real
        self._probe = ir.buffer(PROBE, spec.real)
        later = [*self.kernel.step, *self.kernel.finish]
        used = {arg for node in ir.walk(later) for arg in node.args}
        self.state = [holder for holder in self.kernel.state if holder in used]
        written = accessed(later, "set", "store")
        self.changing = [holder for holder in self.state if holder in written]
        self.start, self.step, self.finish = map(self._function, self.kernel.blocks[1:])
        self.carriers = self._find_carriers()

    @property
    def has_indexed_seeds(self) -> bool:
        reads = (read for f in (self.start, self.step, self.finish) for read in flow_of(f).reads)
        return any(read.args[0] is self._probe and not ir.is_const(read.args[1]) for read in reads)

    def pull_back(
        self,
        section: ir.Function,
        state: Sequence[Holder],
        cotangents: Sequence[Holder],
        accumulate: Accumulate,
    ) -> None:
        """Turn the carriers' cotangents after a section into those before it, given the state then."""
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
            accumulate,
            buffers=[self._probe],
            wrt=places,
            arrays={i: each for i, each in places.items() if isinstance(each, ir.Memory)},
        )
        for i, holder in places.items():
            if isinstance(holder, ir.Variable):
                holder.set(before[i] if before[i] is not None else 0)  # type: ignore[arg-type]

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
            seeds = [read for read in flow.reads if read.args[0] is self._probe]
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
        return old

    def node(self, old: ir.Node, args: list[Any]) -> Any:
        if old in self._given:
            if isinstance(old, ir.Variable):
                self.new[old].set(args[0])
            return self.new[old]
        if self._is_reversed and old.op == "if" and old.blocks[0] is self._sections.accepting:
            return self.block(old.blocks[0])
        if old.op != "store" or old.args[0].op != "buffer":
            return super().node(old, args)
        name, (_, index, value) = old.args[0].attr, args
        if name.startswith("d_") and name[2:] in self._sections.weighed:
            weight = ir.buffer(f"cotangent_{name[2:]}", value.type)[index]
            self.loss.set(self.loss.get() + ir.select(ir.unequal(weight, 0), weight * value, 0))
        elif not self._is_reversed and name.startswith(("n_events", "jump")):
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

    signature = [ir.ArrayOf(x.type, x.size) if isinstance(x, ir.Memory) else x.type for x in like]
    return ir.function("section", signature, over_values)


def run_over(function: ir.Function, holders: Sequence[Holder]) -> None:
    results = iter(ir.inline(function, *map(contents, holders)))
    for holder in holders:
        if isinstance(holder, ir.Variable):
            holder.set(next(results))
