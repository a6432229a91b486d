"""Puts a processor's fused multiply-add to use, in place.

LLVM is given no licence to do so: it could round one formula differently in two places.
"""

from __future__ import annotations

import math
from collections import Counter
from fractions import Fraction

from ... import ir
from ...ir import Node, Op
from .vecmath.floats import format_of


def contract(function: ir.Function) -> None:
    nodes = list(ir.walk(function.body))
    uses = Counter([*function.results, *(arg for node in nodes for arg in node.args)])
    for block in [function.body, *(inner for node in nodes for inner in node.blocks)]:
        absorbed = _fuse_sums(block, uses)
        kept: ir.Block = []
        for node in block:
            if node.op is Op.DIV and ir.is_const(node.args[1]):
                kept += _multiply_by_reciprocal(node)
            elif node not in absorbed:
                kept.append(node)
        block[:] = kept


def _fuse_sums(block: ir.Block, uses: Counter[Node]) -> set[Node]:
    """Make an `fma` of each sum of a product that has no other use, and return those products.

    For a difference, the node's `attr` says which operand to negate: the instruction does so free.
    """
    products: dict[Node, int] = {}
    absorbed = set()
    for node in block:
        if node.op is Op.MUL and node.type.is_float and uses[node] == 1:
            products[node] = len(products)
        elif node.op in (Op.ADD, Op.SUB) and not products.keys().isdisjoint(node.args):
            # The later product is the one that the sum is waiting for.
            product = max(node.args, key=lambda arg: products.get(arg, -1))
            is_first = product is node.args[0]
            if node.op is Op.SUB:
                node.attr = 2 if is_first else 0
            node.op, node.args = Op.FMA, (*product.args, node.args[1 if is_first else 0])
            absorbed.add(product)
    return absorbed


def _multiply_by_reciprocal(node: Node) -> ir.Block:
    """x / c as x high + x low, where high + low is 1 / c to twice the precision.

    That spares the slow divider. It is rounded as the quotient is, unless x low underflows or the
    quotient is a tie to twice the precision, and then it is at most one ulp away.
    """
    x, divisor = node.args[0], node.args[1].attr
    if not 1e-9 < abs(divisor) < 1e9:
        return [node]
    # Parts of one sign keep the signs of zeros, and keep infinities from cancelling.
    parts = format_of(x).split(1 / Fraction(abs(divisor)), 2)
    high, low = (ir.const(math.copysign(part, divisor), x.type) for part in parts)
    correction = Node(Op.MUL, x.type, (x, low))
    node.op, node.args = Op.FMA, (x, high, correction)
    return [correction, node]
