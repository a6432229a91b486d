"""How derivatives flow through a function: the analysis that both modes share.

Both follow one convention where the chain rule meets 0·∞: the exact zero wins. So `norm(v) * v` has
a derivative at v = 0, and `1 / (1 + exp(x))` has one where `exp` overflows. The test costs a few
instructions, so this module finds the few products that need it. It also finds those in which the
convention can be wrong, as in `sqrt(x) * sqrt(x)`; forward mode can take their limits instead.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

from ..core import builder as build
from ..core.leaves import is_const
from ..core.nodes import BOOL, F64, Function, Memory, Node, reachable, walk
from ..core.operations import OPERATIONS
from ..core.ops import CONSTANTS, STRUCTURAL, WRITES, Op
from ..core.rewrite import without_calls
from ..core.structure import broadcast_to, reduce

# Operations that outgrow, or flatten out faster than, any power; and those that are slower.
EXPONENTIAL = frozenset({Op.EXP, Op.EXP2, Op.EXPM1, Op.SINH, Op.COSH, Op.TANH, Op.ERF, Op.ERFC})
LOGARITHMS = frozenset({Op.LOG, Op.LOG2, Op.LOG10, Op.LOG1P, Op.ATANH})
# Operations that can turn a finite operand into an infinity, and those that can turn it back.
_OVERFLOWING = frozenset({Op.DIV, Op.POW, Op.EXP, Op.EXP2, Op.EXPM1, Op.SINH, Op.COSH}) | LOGARITHMS
_SATURATING = frozenset(
    {Op.DIV, Op.POW, Op.EXP, Op.EXP2, Op.EXPM1, Op.TANH, Op.ATAN, Op.ERF, Op.ERFC}
)
_BOUNDED = frozenset(
    {Op.TANH, Op.ATAN, Op.ATAN2, Op.ERF, Op.ERFC, Op.SIN, Op.COS, Op.ASIN, Op.ACOS}
)


class NotDifferentiable(ValueError):
    """A derivative would have to pass through a node that has none."""

    def __init__(self, node: Node) -> None:
        at = f"{node.origin.file}, line {node.origin.line}: " if node.origin else ""
        cause = (
            "a texture lookup has no derivative. Build the Table with texture=False"
            if node.op is Op.SAMPLE
            else "a value that is written to device memory has no derivative"
        )
        super().__init__(f"{at}{cause}.")


class Opaque(Function):
    """A function whose calls are not inlined, since no derivative passes through them."""


@dataclass(frozen=True, eq=False)
class Linear(Opaque):
    """One that passes a derivative all the same. Reverse mode hands it to its caller to transpose.

    It fills its last array with a linear function of the one before and of what it reads. No
    derivative passes through the other operands. Each call must have new arrays of its own.

    Attributes:
        meaning: The function to transpose. Where the last array is never read, the body need not
            compute it.
    """

    meaning: Function


def written(node: Node) -> Node | None:
    """The variable or array to which the node passes a derivative, if it is a statement."""
    if isinstance(node.attr, Linear):
        return node.args[-1]
    return node.args[0] if node.op in WRITES else None


class Flow:
    """The graph along which derivatives travel. A variable or an array is one vertex of it.

    Attributes:
        function: The function with its calls inlined, to which all the nodes here belong.
        useful: What a result or an array parameter depends on differentiably.
        unbounded: Values that can be infinite though the inputs are finite.
        steep: Values whose tangent can be infinite though they are finite.
        before_steep: Values whose cotangent can be infinite though the results are finite.
    """

    def __init__(self, function: Function) -> None:
        self.function = function = without_calls(function, but=Opaque)
        self._users: defaultdict[Node, list[Node]] = defaultdict(list)
        self._sources: defaultdict[Node, list[Node]] = defaultdict(list)
        nodes = list(walk(function.body))
        for node in nodes:
            target = node if (memory := written(node)) is None else memory
            for position in differentiable_operands(node):
                self._users[node.args[position]].append(target)
                self._sources[target].append(node.args[position])
        self.reads = [node for node in nodes if node.op is Op.READ and node.type.is_float]
        self._calls = [node for node in nodes if isinstance(node.attr, Linear)]
        self.has_memory = any(node.op in (Op.VARIABLE, Op.LOAD, Op.STORE) for node in nodes)
        arrays = [param for param in function.params if isinstance(param, Memory)]
        self.useful = self.upstream([*function.results, *arrays])
        singular = [node for node in nodes if is_singular(node)]
        self.unbounded = self.downstream(filter(_can_overflow, nodes))
        self.steep = self.downstream(singular)
        self.before_steep = self.upstream(arg for node in singular for arg in node.args)

    def readers(self, buffers: Collection[Node]) -> list[Node]:
        """Where derivatives in the buffers enter."""
        calls = (c for c in self._calls if any(leaf in buffers for leaf in c.attr.meaning.leaves))
        return [*(r for r in self.reads if r.args[0] in buffers), *(c.args[-1] for c in calls)]

    def spread(self, marks: Mapping[Node, int]) -> dict[Node, int]:
        """For each node, the union of the bit sets of the marked nodes that it depends on."""
        reached = {node: bits for node, bits in marks.items() if bits}
        pending = list(reached)
        # The list grows as it is read: breadth first, a node is revisited only a few times.
        for node in pending:
            for user in self._users.get(node, ()):
                if reached[node] & ~reached.get(user, 0):
                    reached[user] = reached.get(user, 0) | reached[node]
                    pending.append(user)
        return reached

    def downstream(self, nodes: Iterable[Node]) -> set[Node]:
        return reachable(nodes, self._users.get)

    def upstream(self, nodes: Iterable[Node]) -> set[Node]:
        return reachable(nodes, self._sources.get)

    def saturates(self, node: Node, position: int) -> bool:
        """Whether the operand can be infinite while the node is finite, with a zero partial."""
        is_numerator = node.op is Op.DIV and position == 0
        return node.op in _SATURATING and node.args[position] in self.unbounded and not is_numerator

    @cached_property
    def after_poles(self) -> set[Node]:
        """Values that a pole can make infinite, as 1 / x does at 0, rather than an overflow."""

        def passes_to(node: Node) -> Iterable[Node]:
            return (
                user
                for user in self._users.get(node, ())
                if user.op not in _BOUNDED
                and not (user.op is Op.DIV and node is not user.args[0])
                and not self._is_flat(user, node)
            )

        return reachable(filter(_has_pole, walk(self.function.body)), passes_to)

    def needs_limit(self, node: Node, position: int) -> bool:
        """Whether the node can have a slope in the operand's reciprocal where that is zero."""
        operand = node.args[position]
        is_rising = node.op is Op.POW and is_const(node.args[1]) and node.args[1].attr > 0
        return (
            self.saturates(node, position)
            and operand in self.after_poles
            and not (is_rising or self._is_flat(node, operand))
        )

    def vanishing_factor(self, node: Node, position: int) -> Node:
        """The operand that makes this partial zero, if anything does."""
        return node.args[1 - position] if node.op in (Op.MUL, Op.DIV) else node.args[position]

    @cached_property
    def has_indeterminate_forms(self) -> bool:
        """Whether letting the exact zero win can give a wrong derivative."""
        return any(
            self.needs_limit(node, i)
            or (node.args[i] in self.steep and self.vanishing_factor(node, i) in self.steep)
            for node in walk(self.function.body)
            if node.op in OPERATIONS and node in self.useful
            for i in differentiable_operands(node)
            if partial_inputs(node, i) and node.op not in (Op.SELECT, Op.MIN, Op.MAX)
        )

    def _is_flat(self, node: Node, operand: Node) -> bool:
        """Whether it outruns any pole of the operand. It cannot outrun a logarithm's."""
        is_exponential = node.op in EXPONENTIAL or (
            node.op is Op.POW and operand is not node.args[0]
        )
        return is_exponential and operand not in self._after_logarithms

    @cached_property
    def _after_logarithms(self) -> set[Node]:
        return self.downstream(node for node in walk(self.function.body) if node.op in LOGARITHMS)


@lru_cache(maxsize=16)
def flow_of(function: Function) -> Flow:
    return Flow(function)


def members(bits: int) -> list[int]:
    return [i for i in range(bits.bit_length()) if bits >> i & 1]


def differentiable_operands(node: Node) -> Sequence[int]:
    """The positions of the operands whose tangents reach the node, or what it writes."""
    args = node.args
    if node.op in OPERATIONS:
        if not (node.type.is_float and args[-1].type.is_float):
            return ()
        if node.op is Op.MUL and (is_const(args[0], 0) or is_const(args[1], 0)):
            return ()
        return [i for i in _partial_inputs(node.op) if args[i].op not in CONSTANTS]
    if node.op in STRUCTURAL and node.type.is_float:
        return [i for i, x in enumerate(args) if x.type.is_float and x.op not in CONSTANTS]
    if node.op in (Op.VARIABLE, Op.GET, Op.LOAD) and node.type.is_float:
        return (0,)
    if node.op in WRITES and args[0].type.is_float:
        return (len(args) - 1,)
    if isinstance(node.attr, Linear):
        return (len(args) - 2,)
    return range(1, len(args)) if node.op is Op.SAMPLE else ()


def partials(old: Node, result: Node, operands: Sequence[Node]) -> list[Node | None]:
    """An operation's partial derivatives at new operands: floats, booleans, or None for zero."""
    rule = OPERATIONS[old.op].partials
    assert rule is not None
    nodes = (
        p if p is None or isinstance(p, Node) else build.as_node(p, old.type)
        for p in rule(result, *operands)
    )
    return [None if p is None or is_const(p, 0) else p for p in nodes]


def partial_inputs(node: Node, position: int) -> list[Node]:
    """Which of an operation and its operands its partial in one operand is computed from."""
    return [(node, *node.args)[i] for i in _partial_inputs(node.op)[position]]


def is_singular(node: Node) -> bool:
    """Whether a partial of the node can be infinite or NaN where its value is finite."""
    if node.op is Op.POW and is_const(node.args[1]):
        return bool(0 < node.args[1].attr < 1)
    if node.op is Op.POW and node.args[1].op is Op.TABLE:
        return bool((abs(node.args[1].attr.compact - 0.5) < 0.5).any())
    return node.op in OPERATIONS and OPERATIONS[node.op].singular


def shares_of_extreme(old: Node, x: Node, result: Node) -> Node:
    """The partials of a least or greatest item. Items that tie have equal shares."""
    ties = broadcast_to(build.cast(build.equal(x, result), old.type), old.args[0].shape)
    return ties / build.maximum(reduce(Op.ADD, ties, old.shape), 1)


def zeros(like: Memory) -> Memory:
    """A new local array of zeros."""
    array = build.array(like.type, like.size)
    with build.loop(0, like.size) as i:
        array[i] = 0
    return array


def plus(total: Node, term: Node) -> Node:
    """A sum of derivatives, whose zeros have no sign to preserve."""
    if is_const(total, 0):
        return term
    return total - term.args[0] if term.op is Op.NEG else total + term


def _can_overflow(node: Node) -> bool:
    return node.op in _OVERFLOWING and not (node.op is Op.DIV and is_const(node.args[1]))


def _has_pole(node: Node) -> bool:
    if node.op is Op.POW:
        base, exponent = node.args
        return not is_const(base) and not (is_const(exponent) and exponent.attr >= 0)
    return node.op in LOGARITHMS or (node.op is Op.DIV and not is_const(node.args[1]))


@cache
def _partial_inputs(op: Op) -> dict[int, list[int]]:
    """For each partial that is not zero, what it is computed from: 0 is the result, 1 operand 0."""
    operation = OPERATIONS[op]
    if operation.partials is None:
        return {}
    inputs = [Node(Op.PARAM, F64) for _ in range(operation.arity + 1)]
    if op is Op.SELECT:
        inputs[1] = Node(Op.PARAM, BOOL)
    with build.Builder().active() as builder:
        found = operation.partials(*inputs)
    operands = {node: node.args for node in builder.block}
    used = [reachable([p] if isinstance(p, Node) else [], operands.get) for p in found]
    return {
        i: [j for j, node in enumerate(inputs) if node in used[i]]
        for i, partial in enumerate(found)
        if partial is not None
    }
