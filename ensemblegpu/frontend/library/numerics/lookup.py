"""Finding a point among knots, and combining the data around it.

Searches are unrolled comparisons, from which the solver reads off the time of the next knot.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from itertools import islice
from operator import add
from typing import Any, NamedTuple

import numpy as np

from .... import ir
from ....arguments.bare import require_bare
from ....ir import Node, Op, op, select
from ....ir.core.continuity import Continuity, marked
from ....support.frozen import copy_of, freeze
from ...arrays.making import asarray, elementwise, from_elements, spreading_cells, unwrap
from ...arrays.memory import Layout
from ...values.constants import plain
from ...values.numbering import from_whole, holding, is_long
from ...values.scalars import from_parts
from ...values.symbolic import Array, Scalar, real_node
from ...values.trace import current, refuse
from .batches import side_by_side
from .knots import checked
from .smoothness import smooth_stretches

# Steps land on every knot of a continuous table up to this size. In a longer one, they land on the
# ends of its smooth stretches.
MOST_KNOTS_TO_LAND_ON = 512
# Comparing with so few knots is cheaper than bisecting, whose loads wait for each other.
_MOST_KNOTS_TO_SCAN = 8


def data_of(x: Any) -> Any:
    """An array-like as a NumPy array if it is constant, and as an `Array` otherwise."""
    is_constant, numbers = plain(x)
    if is_constant:
        require_bare("the data of this lookup", numbers)
    return np.asarray(numbers) if is_constant else asarray(x)


class Axis:
    """Knots that never decrease. With constant knots it can be kept from one reading to the next.

    Attributes:
        repeats: Some knot is known to be repeated.
        strict: None is, for sure. Knots that are computed or come from an input are never sure.
        padded: They may end in NaN, which stands for no knot. Only `may_pad` allows that.
    """

    def __init__(self, knots: Any, *, may_pad: bool = False) -> None:
        if knots.ndim != 1:
            raise ValueError(f"the knots must be one-dimensional, not of shape {knots.shape}")
        _, self.repeats, self.padded = checked(knots, may_pad)
        is_constant = isinstance(knots, np.ndarray)
        if is_constant and self.padded:
            knots, self.padded = knots[~np.isnan(knots)], False
        self.knots, self.size = knots, knots.size
        self.strict = is_constant and not self.repeats

    @cached_property
    def _even(self) -> np.ndarray | None:
        """The two ends and the cells per unit, if the knots are evenly spaced but for rounding."""
        if not self.strict or self.size <= 2:
            return None
        low, high = float(self.knots[0]), float(self.knots[-1])
        if not math.isfinite(high - low):
            return None
        rounding = 4 * np.finfo(float).eps * max(abs(low), abs(high))
        if np.abs(self.knots - np.linspace(low, high, self.size)).max() > rounding:
            return None
        return freeze(np.array([low, high, (self.size - 1) / (high - low)]))

    @property
    def continuity(self) -> Continuity:
        """The mark for a lookup that has no jump at these knots."""
        return Continuity.KINKED if self.size <= MOST_KNOTS_TO_LAND_ON else Continuity.SEAMLESS

    def knot(self, index: Node | int) -> Node:
        if type(self.knots) is Array and isinstance(index, int):
            return real_node(self.knots.items[index])
        return Layout(self.knots).load([index])[0]

    @property
    def last(self) -> Node | int:
        """The index of the last knot before any padding, or 0 if there is none."""
        if not self.padded:
            return self.size - 1
        return ir.maximum(self.count(ir.const(math.inf, current().real), "right") - 1, 0)

    @property
    def ends(self) -> tuple[Node, Node]:
        if self._even is None:
            return self.knot(0), self.knot(self.last)
        header = current().data(self._even)
        return header[0], header[1]

    def outside(self, x: Node) -> Node:
        low, high = self.ends
        return (x < low) | (x > high)

    def clamped(self, x: Node) -> Node:
        return _clamped(x, *self.ends)

    def wrapped(self, x: Node) -> Node:
        low, high = self.ends
        rest = op(Op.FMOD, x - low, high - low)
        return select((low <= x) & (x < high), x, rest + select(rest < 0, high, low))

    def _position(self, x: Node) -> Node:
        """x in cells from the first knot of an even axis."""
        assert self._even is not None
        header = current().data(self._even)
        return (x - header[0]) * header[2]

    def count(self, x: Node, side: str, *, inner: bool = False) -> Node:
        """As `np.searchsorted`. Among the `inner` knots alone, that is the index of x's cell."""

        def passed(index: Node | int) -> Node:
            knot = self.knot(index)
            is_past = ~(x < knot if side == "right" else x <= knot)
            return is_past & ir.equal(knot, knot) if self.padded else is_past

        first, length = (1, self.size - 2) if inner else (0, self.size)
        if length <= _MOST_KNOTS_TO_SCAN:
            tests = (ir.cast(passed(first + i), ir.I32) for i in range(length))
            return sum(tests, ir.const(0, ir.I32))
        if self._resolves(x.type):
            guess = self._whole(self._position(x), first, first + length - 2)
            return guess - first + sum(ir.cast(passed(guess + i), ir.I32) for i in (0, 1))
        base = ir.const(first, ir.I32)
        while length > 1:
            half = length // 2
            base, length = select(passed(base + (half - 1)), base + half, base), length - half
        return base - first + ir.cast(passed(base), ir.I32)

    def _resolves(self, type: ir.Type) -> bool:
        """Whether arithmetic in this type finds a cell to within one."""
        if self._even is None:
            return False
        return np.finfo(type.dtype).eps * np.abs(self._even[:2]).max() * self._even[2] < 0.1

    @staticmethod
    def _whole(position: Node, least: int, most: int) -> Node:
        index = ir.cast(ir.maximum(ir.minimum(position, most), least), ir.I32)
        return ir.minimum(index, most) if most > 2**24 else index  # float32 may round `most` up.

    def index(self, x: Node) -> Node:
        """The cell that x is in or nearest to; at a knot, either of its two."""
        if self._even is None:
            index = self.count(x, "right", inner=True)
            return ir.maximum(ir.minimum(index, self.last - 1), 0) if self.padded else index
        return self._whole(self._position(x), 0, self.size - 2)

    def cell(self, x: Node, *, clamp: bool) -> tuple[Node, Node]:
        """The cell, and how far across it x is."""
        index = self.index(x)
        if self._even is None:
            start = self.knot(index)
            return index, ((self.clamped(x) if clamp else x) - start) / (
                self.knot(index + 1) - start
            )
        position = _clamped(self._position(x), 0, self.size - 1) if clamp else self._position(x)
        return index, position - ir.cast(index, x.type)


def _clamped(x: Node, low: ir.Operand, high: ir.Operand) -> Node:
    return select(x < low, low, select(x > high, high, x))  # NaN stays NaN.


class Stencil(NamedTuple):
    """The run of data along one axis that a lookup reads, and how it makes one value of them."""

    first: Node | int
    width: int
    combine: Callable[[list[Node]], Node]
    continuity: Continuity
    # Of a lookup that has no jump, where it looks. `gauged` takes that.
    place: tuple[Axis, Node] | None = None


def step(index: Node | int, x: Node | None = None) -> Stencil:
    """One item, or NaN if `x` is given and is NaN."""

    def combine(items: list[Node]) -> Node:
        return items[0] if x is None else select(ir.equal(x, x), items[0], math.nan)

    return Stencil(index, 1, combine, Continuity.UNKNOWN)


def linear(axis: Axis, x: Node, *, clamp: bool) -> Stencil:
    continuity = axis.continuity
    # A repeated knot is a jump. Computed knots may repeat, but many of them are taken to be data.
    if axis.repeats or (not axis.strict and continuity is Continuity.KINKED):
        continuity = Continuity.UNKNOWN
    with marked(continuity):
        index, fraction = axis.cell(x, clamp=clamp)
    return Stencil(index, 2, lambda v: v[0] + fraction * (v[1] - v[0]), continuity, (axis, x))


def _b_spline(knots: np.ndarray, degree: int, axis: Axis, x: Node, *, clamp: bool) -> Stencil:
    """The Cox-de Boor recurrence. `axis` has the knots that bound the spline's cells."""
    smooth = degree > 0 and axis.strict
    continuity = axis.continuity if smooth else Continuity.UNKNOWN
    with marked(continuity):
        index, memory = axis.count(x, "right", inner=True), current().data(knots)
        x = axis.clamped(x) if clamp else x
        weights = [ir.const(1, x.type)]
        for order in range(1, degree + 1):
            raised = [ir.const(-0.0, x.type)]
            for j, weight in enumerate(weights):
                right, left = (
                    memory[index + (degree + 1 + j)],
                    memory[index + (degree + 1 + j - order)],
                )
                share = weight / (right - left)
                raised[-1] = raised[-1] + share * (right - x)
                raised.append(share * (x - left))
            weights = raised

    def combine(items: list[Node]) -> Node:
        return reduce(add, (w * item for w, item in zip(weights, items, strict=True)))

    return Stencil(index, degree + 1, combine, continuity, (axis, x))


def gauged(
    found: list[Node], places: Sequence[tuple[Axis, Node] | None], values: Any
) -> list[Node]:
    """Numbers that were looked up at a place on each leading axis of `values`, with its gauge."""
    if not current().has_gauges:
        return found
    for dimension, place in enumerate(places):
        if place is not None and place[0].size > 2:
            axis = _stretches(place[0], values, dimension)
            with marked(Continuity.KINKED):
                # Adding zero keeps this search apart from the lookup's own, which has another mark.
                index, fraction = axis.cell(place[1] + 0.0, clamp=True)
                gauge = ir.cast(index, fraction.type) + ir.clamp(fraction, 0, 1)
                found = [op(Op.GAUGE, each, gauge) for each in found]
    return found


def _stretches(axis: Axis, values: Any, dimension: int) -> Axis:
    """An axis whose cells are smooth stretches. Of data that may change, those are its own."""
    if not (axis.strict and isinstance(values, np.ndarray) and values.dtype != object):
        return axis

    def coarse() -> Axis:
        rows = np.moveaxis(values, dimension, 0)[: axis.size]
        ends = smooth_stretches(axis.knots[: len(rows)], rows)
        ends = np.union1d(ends, axis.knots[-1:]).astype(float)
        # Far knots make up the number, so that other data need no other kernel.
        far = np.geomspace(1, 100, axis.size + 2 - len(ends)) * (ends[-1] - ends[0]) * 1e6
        return Axis(freeze(np.concatenate([ends, ends[-1] + far])))

    return copy_of(values, (hash(axis.knots.tobytes()), dimension), coarse)


def gather(stencils: Sequence[Stencil], values: Any, at_knots: Any = None) -> Any:
    """Reduce the leading axes of `values`, one by each stencil, to a number or a smaller array.

    `at_knots` has the function's values at the knots, if `values` does not.
    """
    if math.prod(values.shape) >= 2**31:
        refuse("a table has more than 2**31 values", "Use a coarser grid")
    layout, rest = Layout(values), values.shape[len(stencils) :]
    # A long row is looked up as one item, at an array of indices.
    is_row = is_long(math.prod(rest))
    items: list[tuple[Any, ...]] = [] if is_row else list(np.ndindex(rest))
    if is_row:
        grids, lanes = np.indices(rest, sparse=True), (1,) * len(current().lanes)
        items.append(tuple(ir.table(x.reshape(x.shape + lanes), ir.I32) for x in grids))
    current().spend(1, len(items) * math.prod(stencil.width for stencil in stencils))

    def reduced(chosen: tuple[Any, ...], item: tuple[int, ...]) -> list[Node]:
        if len(chosen) == len(stencils):
            return [part for part in layout.load(chosen + item) if part is not None]
        first, width, combine, *_ = stencils[len(chosen)]
        run = [reduced((*chosen, first + i), item) for i in range(width)]
        return [combine(list(parts)) for parts in zip(*run, strict=True)]

    with marked(max(stencil.continuity for stencil in stencils)):
        found = [reduced((), item) for item in items]
    places = [each.place if each.continuity else None for each in stencils]
    data = values if at_knots is None else at_knots
    found = _regrouped(gauged([x for parts in found for x in parts], places, data), found)
    numbers = (Scalar(p[0]) if len(p) == 1 else from_parts((p[0], p[1])) for p in found)
    return from_whole(next(numbers), rest) if is_row else unwrap(from_elements(numbers, rest))


def _regrouped(flat: list[Node], like: list[list[Node]]) -> list[list[Node]]:
    items = iter(flat)
    return [list(islice(items, len(parts))) for parts in like]


def at_each(
    function: Callable[..., Any], point: Sequence[Any], rest: tuple[int, ...] = (), axis: int = 0
) -> Any:
    """Call `function(*nodes)`, which gives an array of shape `rest`, across broadcast coordinates.

    The coordinates' axes go at position `axis` of the result.
    """
    if not rest:
        return elementwise(lambda *numbers: function(*map(real_node, numbers)), *point)
    arrays = list(map(asarray, point))
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    cells = (np.broadcast_to(spreading_cells(x, math.prod(shape)), shape) for x in arrays)
    arrays = [holding(each, x.kind) for each, x in zip(cells, arrays, strict=True)]

    def one(*numbers: Any) -> Array:
        return asarray(function(*map(real_node, numbers)))

    result = side_by_side(one, shape, *arrays)
    if result is None:
        rows = [one(*row[:-1]) for row in np.broadcast(*(x.items for x in arrays), 0)]
        result = asarray(rows)
    moved = range(len(shape)), range(axis, axis + len(shape))
    return holding(np.moveaxis(result.cells.reshape(shape + rest), *moved).copy(), result.kind)


def tensor_spline(
    knots: Any, coefficients: Any, degrees: Any, *, clamp: bool
) -> Callable[..., Any]:
    """A product of B-splines, as a function of one node for each axis."""
    bases = [(t, k, Axis(t[k : len(t) - k])) for t, k in zip(knots, map(int, degrees), strict=True)]
    return lambda *point: gather(
        [_b_spline(*basis, x, clamp=clamp) for basis, x in zip(bases, point, strict=True)],
        coefficients,
    )


class Pieces:
    """A piecewise polynomial, as `PPoly` keeps it: highest power first, about each cell's start."""

    def __init__(self, axis: Axis, coefficients: Any, *, continuous: bool | None = None) -> None:
        self.axis, self.coefficients = axis, coefficients
        if continuous is None:
            widths = np.diff(axis.knots)[:-1].reshape(-1, *[1] * (coefficients.ndim - 2))
            ends = reduce(lambda total, row: total * widths + row, coefficients[:, :-1])
            starts = coefficients[-1, 1:]
            continuous = not (abs(ends - starts) > 1e-10 * abs(starts).max(initial=0)).any()
        self.continuous = continuous

    @classmethod
    def of_spline(cls, spline: Any) -> Pieces:
        """From a `BSpline` whose own axis is first."""
        degree = spline.k
        knots = freeze(np.array(spline.t[degree : len(spline.t) - degree]))
        derivatives = [spline(knots[:-1], n) / math.factorial(n) for n in range(degree, -1, -1)]
        return cls(Axis(knots), freeze(np.array(derivatives)))

    def derivative(self, order: int) -> Pieces:
        if order < 0:
            raise ValueError("the order of a derivative cannot be negative")
        if order == 0:
            return self
        count = self.coefficients.shape[0]
        factors = [math.perm(count - 1 - i, order) for i in range(max(count - order, 1))]
        column = np.reshape(factors, (-1,) + (1,) * (self.coefficients.ndim - 1))
        coefficients = data_of(self.coefficients[: len(factors)] * column)
        return Pieces(
            self.axis, coefficients, continuous=False if isinstance(coefficients, Array) else None
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.coefficients.shape[2:]

    def at(self, x: Node, *, clamp: bool = False) -> Any:
        axis = self.axis
        continuity = axis.continuity if self.continuous else Continuity.UNKNOWN
        with marked(continuity):
            index = axis.index(x) if self.continuous else axis.count(x, "right", inner=True)
            offset = (axis.clamped(x) if clamp else x) - axis.knot(index)

        def horner(terms: list[Node]) -> Node:
            return reduce(lambda total, term: total * offset + term, terms)

        powers = Stencil(0, self.coefficients.shape[0], horner, continuity, (axis, x))
        return gather([powers, step(index)], self.coefficients, self.coefficients[-1])
