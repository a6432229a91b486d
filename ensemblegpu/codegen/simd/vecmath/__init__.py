"""Elementary functions in terms of operations that have vector instructions.

Each is right at zeros, infinities, NaN and subnormal numbers. Its docstring gives the largest error
that was measured, in ulp, for float32 and then float64. An operation that an expansion leaves as it
is, in a rare branch, becomes a call of the C library.
"""

from collections.abc import Callable

from ....ir import Node, Op
from . import division, error_function, exponential, logarithm, power, trigonometric

EXPANSIONS: dict[Op, Callable[..., Node]] = {
    Op.EXP: exponential.exp,
    Op.EXP2: exponential.exp2,
    Op.EXPM1: exponential.expm1,
    Op.SINH: exponential.sinh,
    Op.COSH: exponential.cosh,
    Op.TANH: exponential.tanh,
    Op.LOG: logarithm.log,
    Op.LOG2: logarithm.log2,
    Op.LOG10: logarithm.log10,
    Op.LOG1P: logarithm.log1p,
    Op.ASINH: logarithm.asinh,
    Op.ACOSH: logarithm.acosh,
    Op.ATANH: logarithm.atanh,
    Op.POW: power.pow,
    Op.CBRT: power.cbrt,
    Op.HYPOT: power.hypot,
    Op.SIN: trigonometric.sin,
    Op.COS: trigonometric.cos,
    Op.TAN: trigonometric.tan,
    Op.ASIN: trigonometric.asin,
    Op.ACOS: trigonometric.acos,
    Op.ATAN: trigonometric.atan,
    Op.ATAN2: trigonometric.atan2,
    Op.ERF: error_function.erf,
    Op.ERFC: error_function.erfc,
    Op.FMOD: division.fmod,
    Op.QUOTIENT: division.quotient,
    Op.REMAINDER: division.remainder,
}
