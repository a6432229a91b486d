"""Normal draws that are a pure function of the seed, the member and a counter.

Everything is written in integer arithmetic, `fma` and `sqrt`, which all targets round alike.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from ... import ir
from ...ir import Op
from ...ir.core.launch import FIRST_MEMBER
from ..vectors import Vector, longest_unrolled

SEED = (ir.argument("seed_low", ir.U32), ir.argument("seed_high", ir.U32))

LARGEST_EXPONENTIAL = 32 * math.log(2)

_BLOCK = 4
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_INCREMENTS = (0x9E3779B9, 0xBB67AE85)

# Minimax polynomials, from the constant term up, with their errors in float32 and float64. The
# draws have 31 bits of radius, so float64 has no use for more digits than these.
# fmt: off
# -2 log(1 + x) / x, for 1 + x in [1/√2, √2]: 2e-7 and 2e-11.
_LOG = {
    ir.F32: (-1.99999989, 1.0000073, -0.666701175, 0.499398158, -0.398003426, 0.34501703,
             -0.324450849, 0.202135533),
    ir.F64: (-1.9999999999719, 1.0000000005883, -0.66666668667409, 0.49999988159972,
             -0.3999976229119, 0.33333886863445, -0.28581973886334, 0.24994968240148,
             -0.22010165581842, 0.19845724255388, -0.20066429952524, 0.19801643409322,
             -0.10725656131262),
}
# sin(πx/2) / x in powers of x², for |x| ≤ 1: 7e-9 and 3e-11.
_SINE = {
    ir.F32: (1.57079632, -0.645963761, 0.0796899269, -0.00467415749, 0.00015167853),
    ir.F64: (1.5707963267682, -0.64596409558201, 0.079692603748605, -0.0046816578837231,
             0.00016025479185072, -3.4318696214009e-06),
}
# cos(πx/2) in powers of x², for |x| ≤ 1: 5e-8 and 8e-13.
_COSINE = {
    ir.F32: (0.999999953, -1.23369821, 0.253650745, -0.0208106275, 0.000858190605),
    ir.F64: (0.99999999999925, -1.2337005500626, 0.25366950672265, -0.020863473682044,
             0.00091923999849377, -2.5172194921734e-05, 4.4921996959488e-07),
}
# fmt: on

_ONE_BITS, _ROOT_HALF_BITS = (int(np.float32(x).view(np.int32)) for x in (1, math.sqrt(0.5)))
_EXPONENT_UNIT = 1 << 23


def normals(
    real: ir.Type, count: int, cell: ir.Node, draw: ir.Node | int = 0, *, inline: bool = False
) -> Vector:
    """This member's independent standard normals for an int32 `cell` and a uint32 `draw`.

    In draw 0, an item does not depend on `count`. `inline` trades compile time for speed.
    """
    blocks = -(-count // _BLOCK)
    first = ir.as_node(draw, ir.U32) * blocks
    function = _block_function(real)
    emit = ir.inline if inline else ir.call
    if count <= longest_unrolled():
        return Vector.of(
            [x for i in range(blocks) for x in emit(function, cell, first + i)][:count]
        )
    memory = ir.array(real, blocks * _BLOCK)
    with ir.loop(0, blocks) as i:
        for j, x in enumerate(emit(function, cell, first + ir.cast(i, ir.U32))):
            memory[i * _BLOCK + j] = x
    return Vector.viewing(memory)[:count]


def exponential(real: ir.Type, cell: ir.Node, draw: ir.Node, stream: ir.Node) -> ir.Node:
    """A standard exponential below `LARGEST_EXPONENTIAL`, for a uint32 `draw` and `stream`."""
    member = FIRST_MEMBER + ir.MEMBER
    # No member's number reaches the top 20 bits. The first of them keeps these from the normals.
    high = ir.cast(member >> 32, ir.U32) | (stream << 12) | (1 << 31)
    word = philox((ir.cast(member, ir.U32), ir.cast(cell, ir.U32), high, draw), SEED)[0]
    return exponential_of(word, real)


def words(cell: ir.Node, position: ir.Node) -> list[ir.Node]:
    """Four random uint32 of this member's, for an int32 `cell` and a uint32 `position`."""
    member = FIRST_MEMBER + ir.MEMBER
    low, high = ir.cast(member, ir.U32), ir.cast(member >> 32, ir.U32)
    # The member sits in the words that are multiplied first, so that four of the twenty
    # products are the same in every cell and leave the loop.
    return philox((low, ir.cast(cell, ir.U32), high, position), SEED)


def uniform_of(word: ir.Node, real: ir.Type) -> ir.Node:
    """In (0, 1]. Small values keep all their bits in float32 too."""
    return abs(ir.op(Op.FMA, _signed(word, real), 2.0**-31, 2.0**-32))


def exponential_of(word: ir.Node, real: ir.Type) -> ir.Node:
    return 0.5 * _minus_two_log(uniform_of(word, real))


@cache
def _block_function(real: ir.Type) -> ir.Function:
    def block(cell: ir.Node, position: ir.Node) -> list[ir.Node]:
        a, b, c, d = words(cell, position)
        return [*box_muller(a, b, real), *box_muller(c, d, real)]

    return ir.function("normals", [ir.I32, ir.U32], block)


def philox(counter: Sequence[ir.Node], key: Sequence[ir.Node]) -> list[ir.Node]:
    """Philox4x32-10, of Salmon, Moraes, Dror and Shaw (2011)."""
    a, b, c, d = counter
    for number in range(10):
        first, second = (k + number * step for k, step in zip(key, _KEY_INCREMENTS, strict=True))
        a, b, c, d = (
            ir.op(Op.MULHI, c, _MULTIPLIERS[1]) ^ (b ^ first),
            c * _MULTIPLIERS[1],
            ir.op(Op.MULHI, a, _MULTIPLIERS[0]) ^ (d ^ second),
            a * _MULTIPLIERS[0],
        )
    return [a, b, c, d]


def box_muller(first: ir.Node, second: ir.Node, real: ir.Type) -> tuple[ir.Node, ir.Node]:
    """Two normals, of at most 6.66 in size, from two random words.

    The radius has a sign, so the angle covers half a turn and needs no range reduction.
    """
    # Small values, which make the tails, keep all their bits in float32 too. None is zero.
    uniform = ir.op(Op.FMA, _signed(first, real), 2.0**-31, 2.0**-32)
    radius = ir.op(Op.COPYSIGN, ir.op(Op.SQRT, _minus_two_log(abs(uniform))), uniform)
    angle = _signed(second, real) * 2.0**-31
    square = angle * angle
    cosine, sine = _polynomial(_COSINE[real], square), angle * _polynomial(_SINE[real], square)
    # A plain product could be fused into whichever sum uses it, and so round in two ways.
    return ir.op(Op.FMA, radius, cosine, 0), ir.op(Op.FMA, radius, sine, 0)


def _signed(word: ir.Node, real: ir.Type) -> ir.Node:
    return ir.cast(ir.bitcast(word, ir.I32), real)


def _minus_two_log(x: ir.Node) -> ir.Node:
    """For x in [2^-32, 1]. The exponent is read in float32, as SIMD is poor at 64-bit integers."""
    exponent = (ir.bitcast(ir.cast(x, ir.F32), ir.I32) - _ROOT_HALF_BITS) & -_EXPONENT_UNIT
    scale = ir.cast(ir.bitcast(_ONE_BITS - exponent, ir.F32), x.type)
    rest = ir.op(Op.FMA, x, scale, -1)
    whole = ir.cast(exponent, x.type) * (-2 * math.log(2) / _EXPONENT_UNIT)
    return ir.op(Op.FMA, rest, _polynomial(_LOG[x.type], rest), whole)


def _polynomial(coefficients: Sequence[float], x: ir.Node) -> ir.Node:
    value = ir.const(coefficients[-1], x.type)
    for coefficient in reversed(coefficients[:-1]):
        value = ir.op(Op.FMA, value, x, coefficient)
    return value
