"""Arrays too large to unroll, such as all pairs of states: each is a rule for one element.

A sum or product over such an array becomes IR loops, and the array itself never exists.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeGuard

import numpy as np

from ... import ir
from ...ir import Op
from ..values.constants import plain
from ..values.conversions import convert, tagged
from ..values.dtypes import Held, kind_held, to_dtype
from ..values.storage import Stored
from ..values.symbolic import (
    COMPLEX,
    INT,
    Array,
    Kind,
    Scalar,
    complex_nodes,
    held_as,
    kind_of,
    number_kind,
)
from ..values.trace import current, refuse
from .making import asarray, elementwise, from_elements
from .memory import Layout

# Arrays with more elements than this are not unrolled, unless they already have been.
MOST_UNROLLED = 1500

Index = tuple[Any, ...]
Getter = Callable[[Index], Any]


class Deferred(Array):
    """An array whose elements are computed only where they are used.

    Attributes:
        operands: What it is computed from. They do not change.
        rule: Given a getter for each operand and an index, the element there.
    """

    __slots__ = ("_depth", "_made", "operands", "rule")

    def __init__(
        self,
        shape: tuple[int, ...],
        kind: Kind,
        operands: Sequence[Any],
        rule: Callable[[list[Getter], Index], Any],
    ) -> None:
        super().__init__(np.broadcast_to(0, shape), kind)
        self.operands, self.rule = [frozen(x) for x in operands], rule
        self._made: np.ndarray | None = None
        self._depth = len(current().loops)

    @property
    def is_pending(self) -> bool:
        return self._made is None

    @property
    def items(self) -> np.ndarray:
        if self._made is None:
            if len(current().loops) != self._depth:
                refuse(
                    "a large array is first used in a loop whose length depends on computed values",
                    "Compute it inside the loop, or use it before",
                )
            self._made = self._compute().items
        return self._made

    @property
    def ingredients(self) -> Iterable[Any]:
        return self.operands if self.is_pending else self.items.flat

    def _compute(self) -> Array:
        width = 2 if self.kind is COMPLEX else 1
        current().spend(1, self.size * width)
        element, memory = _getter(self, {}), ir.array(current().real, self.size * width)
        with contextlib.ExitStack() as loops:
            index = tuple(loops.enter_context(ir.loop(0, length)) for length in self.shape)
            position: Any = 0
            for i, length in zip(index, self.shape, strict=True):
                position = position * length + i
            for offset, part in enumerate(complex_nodes(element(index))[:width]):
                memory[position * width + offset] = part
        pairs = (
            (memory[i], memory[i + 1] if width == 2 else None)
            for i in range(0, self.size * width, width)
        )
        return from_elements((Layout.scalar(p, self.kind) for p in pairs), self.shape, self.kind)


class View(Deferred):
    """A deferred array with its axes in another order, or with more of length 1."""

    __slots__ = ("_base", "_rearrange")

    def __init__(self, base: Deferred, rearrange: Callable[[np.ndarray], Any], axes: Any) -> None:
        """`axes` gives, for each axis of the base, its place in the view."""
        shape = rearrange(np.broadcast_to(0, base.shape)).shape
        super().__init__(
            shape, base.kind, [base], lambda get, at: get[0](tuple(at[a] for a in axes))
        )
        self._base, self._rearrange = base, rearrange

    @property
    def is_pending(self) -> bool:
        return self._base.is_pending

    @property
    def items(self) -> np.ndarray:
        return self._rearrange(self._base.items)


def is_pending(x: Any) -> TypeGuard[Deferred]:
    return isinstance(x, Deferred) and x.is_pending


def with_new_axes(array: Deferred, key: Index) -> View | None:
    """`array[key]`, if the key only adds axes."""
    if not all(p is None or p is ... or (type(p) is slice and p == slice(None)) for p in key):
        return None
    lengths = np.broadcast_to(0, (2,) * array.ndim)[key].shape
    return View(array, lambda x: x[key], [axis for axis, n in enumerate(lengths) if n == 2])


def operand(x: Any) -> Any:
    """An array, left as NumPy's own if it is a constant, which may be large."""
    known, value = plain(x)
    is_numeric = known and np.asarray(value).dtype != object and not isinstance(value, np.matrix)
    return np.asarray(value) if is_numeric else asarray(x)


def frozen(x: Any) -> Any:
    """The array as it is now, whatever is written to it later."""
    return Array(x.items.copy(), x.kind) if _is_unrolled(x) else x


def _is_unrolled(x: Any) -> bool:
    return isinstance(x, Array) and type(x) is not Stored and not is_pending(x)


def _getter(x: Any, known: dict[int, Getter]) -> Getter:
    """Reads elements at computed indices. An axis of length 1 ignores its index, as do extra ones.

    Memory is filled now, so call this outside the loops that use it.
    """
    if id(x) in known:
        return known[id(x)]
    if isinstance(x, Deferred):
        getters = [_getter(each, known) for each in x.operands]
        compute = lambda index: x.rule(getters, index)  # noqa: E731
    elif x.size == 1:
        value = asarray(x).items.flat[0] if isinstance(x, Array) else x.flat[0]
        compute = lambda index: convert(value, kind_of(x))  # noqa: E731
    else:
        layout = Layout(x)
        compute = lambda index: Layout.scalar(layout.load(index), kind_of(x))  # noqa: E731
    computed: dict[Any, tuple[Any, ir.Block]] = {}

    def get(index: Index) -> Any:
        own = zip(index[len(index) - x.ndim :], x.shape, strict=True)
        index, block = tuple(i if length > 1 else 0 for i, length in own), current().builder.block
        if index not in computed or computed[index][1] is not block:
            computed[index] = (compute(index), block)
        return computed[index][0]

    known[id(x)] = get
    return get


def _is_worth_deferring(values: Sequence[Any]) -> bool:
    arrays = [x for x in values if number_kind(x) is None]
    if not all(isinstance(x, Array | np.ndarray) for x in arrays):
        return False
    if math.prod(x.size for x in arrays) <= MOST_UNROLLED:
        return False
    size = math.prod(np.broadcast_shapes(*(x.shape for x in arrays)))
    return size > max([MOST_UNROLLED, *(x.size for x in arrays if _is_unrolled(x))])


def _result_type(function: Callable[..., Any], operands: Sequence[Any]) -> Held:
    trace = current()
    failed, unknown = trace.failed, Scalar(ir.Node(Op.PARAM, trace.real))
    with trace.builder.nested([]):
        samples = [
            x.flat[0] if x.size == 1 else tagged(convert(unknown, kind_of(x)), held_as(x))
            for x in operands
        ]
        held = held_as(function(*samples))
    trace.failed = failed
    return held


def may_defer(held: Held) -> bool:
    """Whether an array of this type may be computed in loops, which use the default types.

    Single precision may: in NumPy too, its last bit depends on the order of a sum.
    """
    return type(held) is Kind or to_dtype(held) in (np.float32, np.float64, np.complex64)


def broadcast(function: Callable[..., Any], *values: Any, kind: Held | None = None) -> Any:
    """As `elementwise`, but a large result is deferred."""
    if _is_worth_deferring(values):
        operands = [operand(x) for x in values]
        held = _result_type(function, operands) if kind is None else kind
        # Arithmetic on integers can fail, which it must do here and now.
        if held is not INT and may_defer(held):
            shape = np.broadcast_shapes(*(x.shape for x in operands))
            return Deferred(
                shape, kind_held(held), operands, lambda get, at: function(*(g(at) for g in get))
            )
    return elementwise(function, *values, kind=kind)
