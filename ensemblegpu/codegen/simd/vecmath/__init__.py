"""Elementary functions in terms of operations that have vector instructions.

Each is right at zeros, infinities, NaN and subnormal numbers. Its docstring gives the largest error
that was measured, in ulp, for float32 and then float64. An operation that an expansion leaves as it
is, in a rare branch, becomes a call of the C library.
"""

from collections.abc import Callable

from ....ir import Node
from . import division, error_function, exponential, logarithm, power, trigonometric

EXPANSIONS: dict[str, Callable[..., Node]] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "asinh": logarithm.asinh,
    "acosh": logarithm.acosh,
    "atanh": logarithm.atanh,
    "pow": power.pow,
    "cbrt": power.cbrt,
    "hypot": power.hypot,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "asin": trigonometric.asin,
    "acos": trigonometric.acos,
    "atan": trigonometric.atan,
    "atan2": trigonometric.atan2,
    "erf": error_function.erf,
    "erfc": error_function.erfc,
    "fmod": division.fmod,
    "quotient": division.quotient,
    "remainder": division.remainder,
}
