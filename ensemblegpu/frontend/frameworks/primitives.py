"""The operations that both frameworks have, done with NumPy on constants and computed values."""

from __future__ import annotations

import functools
import math
import string
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from scipy import special

from ..evaluator.calls import call
from ..values.symbolic import DTYPE_KINDS, NUMPY_TYPES, kind_of
from ..values.trace import refuse

Rule = Callable[..., Any]


class _Evaluated:
    """A module whose functions are called through the evaluator."""

    def __init__(self, module: Any) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Rule:
        return functools.partial(call, getattr(self._module, name))


xp, sp, linalg, fft = map(_Evaluated, (np, special, np.linalg, np.fft))

_IN_NUMPY = (
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "exp2", "expm1", "log", "log2", "log10"),
    *("log1p", "sqrt", "cbrt", "square", "abs", "sign", "floor", "ceil", "trunc", "real", "imag"),
    *("conj", "angle", "hypot", "copysign", "logaddexp", "fmod", "fmax", "fmin", "signbit"),
    *("isnan", "isinf", "isfinite", "logical_and", "logical_or", "logical_xor", "logical_not"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "maximum", "minimum", "heaviside", "remainder"),
)
ELEMENTWISE: dict[str, Rule] = {
    **{name: getattr(xp, name) for name in _IN_NUMPY},
    **{f"a{name}": getattr(xp, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")},
    **{f"a{name}": getattr(xp, f"arc{name}") for name in ("sinh", "cosh", "tanh")},
    **{"lt": xp.less, "le": xp.less_equal, "gt": xp.greater, "ge": xp.greater_equal},
    **{"eq": xp.equal, "ne": xp.not_equal, "neg": xp.negative, "mul": xp.multiply},
    **{"erf": sp.erf, "erfc": sp.erfc, "lgamma": sp.gammaln, "digamma": sp.digamma},
    **{"igamma": sp.gammainc, "igammac": sp.gammaincc, "pow": xp.power},
    "rsqrt": lambda x: 1 / xp.sqrt(x),
    "complex": lambda real, imag: real + 1j * imag,
}


def wide(dtype: Any) -> Any:
    """The 64-bit type of the same kind. A model is read in the solve's own precision."""
    return NUMPY_TYPES[DTYPE_KINDS.get(np.dtype(dtype).kind, DTYPE_KINDS["f"])]


def converted(x: Any, dtype: Any) -> Any:
    """A copy of this kind. A narrow integer wraps, and a narrow float does not round."""
    if NUMPY_TYPES[kind_of(x)] is np.complex128 and wide(dtype) is not np.complex128:
        x = xp.real(x)
    if np.dtype(dtype).kind in "iu" and np.dtype(dtype).itemsize < 4:
        x = xp.array(x, dtype)
    return xp.array(x, wide(dtype))


def along(axis: int, key: Any) -> tuple[Any, ...]:
    """The index that applies `key` to one axis, and gives an array even of no axes."""
    return (*[slice(None)] * axis, key, ...)


def padded(x: Any, value: Any, config: Sequence[tuple[int, int, int]]) -> Any:
    """`config` has for each axis the items before, after and between. Negative ones crop."""
    for axis, (before, after, between) in enumerate(config):
        if before or after or between:
            length = np.shape(x)[axis]
            size = length + max(length - 1, 0) * between + before + after
            source, gap = np.divmod(np.arange(size) - before, between + 1)
            source[(gap > 0) | (source < 0) | (source >= length)] = length
            shape = (*np.shape(x)[:axis], 1, *np.shape(x)[axis + 1 :])
            x = xp.take(xp.concatenate([x, xp.broadcast_to(value, shape)], axis), source, axis)
    return x


def correlated(
    x: Any, weights: Any, strides: Sequence[int], dilations: Sequence[int], groups: int
) -> Any:
    """A convolution layer, with axes (batch, channel, *space) and (output, input, *space)."""
    for i, (width, stride, dilation) in enumerate(
        zip(weights.shape[2:], strides, dilations, strict=True)
    ):
        starts = np.arange(0, x.shape[2 + 2 * i] - (width - 1) * dilation, stride)
        x = xp.take(x, np.add.outer(starts, dilation * np.arange(width)), 2 + 2 * i)
    x = xp.reshape(x, (x.shape[0], groups, -1, *x.shape[2:]))
    weights = xp.reshape(weights, (groups, -1, *weights.shape[1:]))
    space = string.ascii_uppercase[: 2 * len(strides)]
    result = xp.einsum(f"bgi{space},goi{space[1::2]}->bgo{space[::2]}", x, weights)
    return xp.reshape(result, (result.shape[0], -1, *result.shape[3:]))


def flat_positions(shape: Sequence[int]) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape)


def refuse_noise(name: str) -> NoReturn:
    refuse(
        f"`{name}` draws random numbers, which a model may not",
        "Put the noise in the diffusion of an SDEProblem, or draw the numbers beforehand. For"
        " dropout, put the module in its evaluation or inference mode",
    )


def refuse_primitive(framework: str, name: str) -> NoReturn:
    refuse(
        f"this line needs {framework}'s operation `{name}` on computed values, which cannot be"
        " compiled",
        "Write it with elementwise functions, products, indexing and linear solves, or compute it"
        " outside the model if it needs neither the time nor the state",
    )
