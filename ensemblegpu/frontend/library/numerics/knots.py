"""Making sure that the knots of a lookup are in order, for every member."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .... import ir
from ....ir import Op
from ...inputs.packing import NUMBERS
from ...values.constants import nodes_in
from ...values.failing import give_up
from ...values.storage import Stored
from ...values.symbolic import bool_node, real_node
from ...values.trace import current, refuse
from .batches import is_whole

# The host checks a swept row of more knots than this, so that the kernel need not read them all.
_MOST_CHECKED = 64
# How far a NaN is traced toward the inputs. The search recurses, so it needs a bound.
_MOST_STEPS_BACK = 40


class Order(NamedTuple):
    """Whether knots are in order, some is known to repeat, and they may end in NaN."""

    holds: bool
    repeats: bool
    padded: bool


def _in_order(knots: np.ndarray, may_pad: bool) -> np.ndarray:
    """For each run of knots along the last axis."""
    rises = knots[..., 1:] >= knots[..., :-1]
    if may_pad:
        return (rises | np.isnan(knots[..., 1:])).all(axis=-1)
    return rises.all(axis=-1) & ~np.isnan(knots[..., :1]).any(axis=-1)


def _order_of(knots: np.ndarray, may_pad: bool) -> Order:
    repeats, padded = (knots[1:] == knots[:-1]).any(), np.isnan(knots[-1:]).any()
    return Order(bool(_in_order(knots, may_pad)), bool(repeats), bool(padded))


@dataclass(frozen=True)
class _Run:
    """Knots that are some of the numbers in a buffer."""

    positions: Sequence[int]
    may_pad: bool

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """For each row, 1 if its knots are in order."""
        flat = rows.reshape(len(rows), int(np.prod(rows.shape[1:])))
        return _in_order(flat[:, np.asarray(self.positions)], self.may_pad).astype(float)

    def order(self, values: np.ndarray) -> Order:
        return _order_of(values[np.asarray(self.positions)], self.may_pad)


def _located(knots: Any) -> tuple[str, Sequence[int]] | None:
    """The buffer that the knots are read from as they are, and where."""
    if type(knots) is Stored:
        step = knots.strides[0] or 1
        if knots.strides[0] or knots.size == 1:
            return knots.buffer, range(knots.offset, knots.offset + step * knots.size, step)
    if real_node(knots[0]).op is not Op.READ:
        return None
    nodes = [real_node(x) for x in knots.items]
    if all(node.op is Op.READ and node.args[1].op is Op.CONST for node in nodes):
        (buffer, *others) = {node.args[0].attr for node in nodes}
        return None if others else (buffer, tuple(node.args[1].attr for node in nodes))
    return None


def checked(knots: Any, may_pad: bool) -> Order:
    """Refuse knots that all members share and are out of order. Other knots fail their member."""
    trace = current() if not isinstance(knots, np.ndarray) else None
    order: Order | None = None
    if trace is None or not knots.size:
        order = _order_of(knots if trace is None else np.zeros(0), may_pad)
    elif (place := _located(knots)) is not None:
        (buffer, positions), inputs = place, trace.inputs
        run = _Run(positions, may_pad)
        order = inputs.observe(buffer, -1, run.order)
        if order is None and knots.size > _MOST_CHECKED and inputs.is_real_row(buffer):
            flag = inputs.add_derived(buffer, run)
            give_up(ir.equal(trace.read(flag, 0), 0))
            return Order(True, False, may_pad)
    if order is None and is_whole(knots) and not (may_pad and _may_be_padded(knots)):
        give_up(~bool_node(np.all(knots[1:] >= knots[:-1])))
        return Order(True, False, False)
    if order is None:
        return _checked_as_it_runs([real_node(x) for x in knots.items], may_pad)
    if not order.holds:
        refuse(
            "the knots of this lookup are not in increasing order, or one of them is NaN",
            "Sort them first",
        )
    return order


def _checked_as_it_runs(knots: list[ir.Node], may_pad: bool) -> Order:
    known: dict[ir.Node, ir.Node] = {}
    padding = [_is_padding(knot, known, 0) if may_pad else ir.FALSE for knot in knots]
    holds = ir.TRUE if len(knots) > 1 and not may_pad else ir.equal(knots[0], knots[0]) | padding[0]
    for before, knot, may_be_nan in zip(knots, knots[1:], padding[1:], strict=False):
        holds = holds & ((knot >= before) | (may_be_nan & ir.unequal(knot, knot)))
    give_up(~holds)
    return Order(True, False, any(each is not ir.FALSE for each in padding))


def _may_be_padded(knots: Any) -> bool:
    """Whether a NaN in an array is among all that they are computed from."""
    nodes = ir.reachable(nodes_in(knots), lambda node: node.args)
    leaves = [node for node in nodes if node.op in (Op.CONST, Op.READ)]
    if any(node.op is Op.TABLE and _has_nan(node.attr.compact) for node in nodes):
        return True
    return any(_is_padding(node, {}, 1) is not ir.FALSE for node in leaves)


def _has_nan(values: np.ndarray) -> bool:
    return bool(np.isnan(values).any())


def _is_padding(node: ir.Node, known: dict[ir.Node, ir.Node], depth: int) -> ir.Node:
    """Whether a value is computed from a NaN in an array, and not from one that is a number."""
    if node.op is Op.CONST:
        return ir.const(node.attr != node.attr, ir.BOOL)
    if node.op is Op.READ:
        inputs, (memory, index) = current().inputs, node.args
        has_nan = inputs.observe(memory.attr, index.attr if index.op is Op.CONST else -1, _has_nan)
        if has_nan is None:
            has_nan = inputs.is_real_row(memory.attr)
        is_listed = memory.attr != NUMBERS or not depth
        return ir.unequal(node, node) if has_nan and is_listed else ir.FALSE
    if node.op not in ir.OPERATIONS or depth > _MOST_STEPS_BACK:
        return ir.FALSE
    if node not in known:
        found = ir.FALSE
        for part in node.args:
            found = found | _is_padding(part, known, depth + 1) if part.type.is_float else found
        known[node] = found
    return known[node]
