"""Forward-mode differentiation: a function and its tangents, in any number of directions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, TypeAlias

from ..core import builder as build
from ..core import structure
from ..core.leaves import FALSE, const, is_const
from ..core.nodes import BOOL, Function, Memory, Node, Operand
from ..core.operations import OPERATIONS
from ..core.ops import STRUCTURAL, WRITES, Op
from ..core.rewrite import Rewriter
from .activity import (
    Flow,
    NotDifferentiable,
    differentiable_operands,
    flow_of,
    is_singular,
    members,
    partials,
    plus,
    shares_of_extreme,
    zeros,
)
from .poles import take_limits

Seeds: TypeAlias = Callable[[int, Memory, Node], "Node | None"]
# By direction, leaving out the structural zeros. Those of a variable or array are of its own kind.
Tangents: TypeAlias = dict[int, Any]


def jvp(
    function: Function,
    operands: Sequence[Operand],
    tangents: Sequence[Sequence[Operand | None]],
    seeds: Seeds | None = None,
    *,
    limits: bool = False,
) -> tuple[list[Node], list[list[Node | None]]]:
    """Emit the function here, with its derivative in each of several directions.

    Args:
        tangents: `tangents[d][i]` is direction d's tangent of operand i, or None for zero. That of
            an array is an array, which is written wherever the function writes the operand.
        seeds: `seeds(d, buffer, index)` is direction d's tangent of a `read`, or None for zero. It
            is also tried out in a scratch builder, so it must not keep the nodes that it makes.
        limits: Where the exact zero is not sure to win over an infinity, give the limit, or NaN if
            that is not known. A derivative that the user sees needs this; a Jacobian does not.

    Returns:
        The results, and their tangents by direction, None where they are structurally zero. That of
        an array has its shape.
    """
    flow = flow_of(function)
    given: dict[Node, Tangents] = {param: {} for param in flow.function.params}
    for direction, row in enumerate(tangents):
        for param, tangent in zip(flow.function.params, row, strict=True):
            if tangent is not None and param.type.is_float:
                given[param][direction] = build.as_node(tangent, param.type)
    given = {param: _nonzero(each) for param, each in given.items()}
    forward = Forward(flow, given, len(tangents), seeds, limits)
    results = forward.inline(flow.function, operands)
    found = [
        {d: structure.broadcast_to(t, x.shape) for d, t in forward.tangents.get(x, {}).items()}
        for x in flow.function.results
    ]
    return results, [[each.get(d) for each in found] for d in range(len(tangents))]


class Forward(Rewriter):
    """Copies nodes of `flow.function` and emits their tangents, starting from those `given`."""

    def __init__(
        self,
        flow: Flow,
        given: Mapping[Node, Tangents],
        directions: int,
        seeds: Seeds | None,
        limits: bool,
    ) -> None:
        super().__init__()
        self.tangents = dict(given)
        self._flow = flow
        self._directions = range(directions)
        self._seeds = seeds
        self._limits = limits
        # A variable needs its tangents from its declaration on, before any is known to be live.
        self._live = flow.spread(self._first_marks()) if flow.has_memory else {}

    def inline(self, function: Function, operands: Sequence[Operand]) -> list[Node]:
        for param in function.params:
            if isinstance(param, Memory):
                missing = [d for d in self._live_in(param) if d not in self.tangents[param]]
                self.tangents[param].update((d, zeros(param)) for d in missing)
        return super().inline(function, operands)

    def node(self, old: Node, args: list[Any]) -> Any:
        new = self.new[old] = super().node(old, args)
        if old.op in WRITES:
            self._write(old, args)
        elif old in self._flow.useful and old.type.is_float:
            self.tangents[old] = _nonzero(self._differentiate(old, new, args))
        return new

    def _first_marks(self) -> dict[Node, int]:
        marks = {node: sum(1 << d for d in each) for node, each in self.tangents.items()}
        with build.Builder().active():
            for read in self._flow.reads:
                buffer, index = read.args
                anywhere = index if is_const(index) else Node(Op.PARAM, index.type)
                marks[read] = marks.get(read, 0) | sum(1 << d for d in self._seed(buffer, anywhere))
        return marks

    def _live_in(self, memory: Node) -> list[int]:
        return members(self._live.get(memory, 0))

    def _seed(self, buffer: Any, index: Node) -> Tangents:
        if self._seeds is None:
            return {}
        return _nonzero({d: self._seeds(d, buffer, index) for d in self._directions})

    def _of(self, old: Node) -> Tangents:
        return self.tangents.get(old, {})

    def _differentiate(self, old: Node, new: Node, args: list[Any]) -> Tangents:
        if old.op in OPERATIONS:
            return self._chain_rule(old, new, args)
        if old.op in STRUCTURAL:
            directions = dict.fromkeys(d for arg in old.args for d in self._of(arg))
            return {d: self._of_structure(old, new, args, d) for d in directions}
        match old.op:
            case Op.READ:
                return self._seed(*args)
            case Op.VARIABLE:
                first = self._of(old.args[0])
                return {d: build.variable(first.get(d, 0), old.type) for d in self._live_in(old)}
            case Op.GET:
                return {d: variable.get() for d, variable in self._of(old.args[0]).items()}
            case Op.ARRAY:
                assert isinstance(old, Memory)
                return {d: build.array(old.type, old.size) for d in self._live_in(old)}
            case Op.LOAD:
                return {d: array[args[1]] for d, array in self._of(old.args[0]).items()}
        if any(self._of(arg) for arg in old.args):
            raise NotDifferentiable(old)
        return {}

    def _of_structure(self, old: Node, new: Node, args: list[Node], direction: int) -> Node:
        tangents: list[Any] = [self._of(arg).get(direction) for arg in old.args]
        if old.op is Op.SCATTER:
            parts = zip(tangents, old.attr.tables, strict=True)
            return structure.scatter_add([(t, at) for t, at in parts if t is not None], old.shape)
        if old.op is Op.REDUCE and old.attr is not Op.ADD:
            shares = shares_of_extreme(old, args[0], new)
            terms = build.select(shares > 0, shares * tangents[0], 0)
            return structure.reduce(
                Op.ADD, structure.broadcast_to(terms, old.args[0].shape), old.shape
            )
        # The others are linear in each operand.
        moved = ([*args[:i], t, *args[i + 1 :]] for i, t in enumerate(tangents) if t is not None)
        return reduce(plus, (structure.like(old, each) for each in moved))

    def _write(self, old: Node, args: list[Any]) -> None:
        written = self._of(old.args[-1])
        if written and old.args[0].op is Op.BUFFER:
            raise NotDifferentiable(old)
        for direction, memory in self._of(old.args[0]).items():
            if old.op is Op.SET:
                memory.set(written.get(direction, 0))
            else:
                memory[args[1]] = written.get(direction, 0)

    def _chain_rule(self, old: Node, new: Node, args: list[Node]) -> Tangents:
        live = [i for i in differentiable_operands(old) if self._of(old.args[i])]
        if not live:
            return {}
        if old.op is Op.CAST:
            return {d: build.cast(t, old.type) for d, t in self._of(old.args[0]).items()}
        factors = partials(old, new, args)
        terms: defaultdict[int, list[tuple[Node, Node]]] = defaultdict(list)
        for i in live:
            if (factor := factors[i]) is not None:
                for direction, term in self._terms(old, i, factor).items():
                    terms[direction].append((factor, term))
        return {direction: _total(each) for direction, each in terms.items()}

    def _terms(self, old: Node, position: int, partial: Node) -> Tangents:
        """An operand's share of the node's tangents."""
        tangents = self._of(old.args[position])
        if partial.type is BOOL:
            return tangents
        terms = {d: self._times(old, position, partial, d) for d in tangents}
        if self._limits and self._flow.needs_limit(old, position):
            return take_limits(self._flow, old, position, terms, self.value, self._of)
        return terms

    def _times(self, old: Node, position: int, partial: Node, direction: int) -> Node:
        flow, tangent = self._flow, self._of(old.args[position])[direction]
        product, zero = partial * tangent, FALSE
        if is_singular(old):
            zero |= build.equal(tangent, 0)
        if flow.saturates(old, position):
            zero |= build.equal(partial, 0)
        elif old.args[position] in flow.steep:
            vanishes, factor = build.equal(partial, 0), flow.vanishing_factor(old, position)
            if self._limits and factor in flow.steep and direction in self._of(factor):
                # Only a factor that vanishes with a finite slope is sure to outweigh a root's.
                vanishes &= build.is_finite(self._of(factor)[direction])
            zero |= vanishes
        if zero is FALSE:
            return product
        # Only a NaN is replaced: elsewhere the product has a derivative of its own, at zero too.
        return build.select(zero & build.unequal(product, product), 0, product)


def _total(terms: list[tuple[Node, Node]]) -> Node:
    """The sum of terms, each beside its partial. Boolean partials choose one term, or none."""
    (partial, total), *rest = terms
    if partial.type is BOOL:
        return build.select(partial, total, rest[0][1] if rest else const(0, total.type))
    return reduce(plus, (term for _, term in rest), total)


def _nonzero(tangents: Tangents) -> Tangents:
    return {d: t for d, t in tangents.items() if t is not None and not is_const(t, 0)}
