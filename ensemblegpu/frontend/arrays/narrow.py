"""NumPy's operations on narrow types: each is done in the default type, and converted back."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import ir
from ...ir import Op
from ..values.conversions import convert, widened
from ..values.dtypes import (
    Held,
    IntegerWhere,
    Narrow,
    Unsure,
    from_dtype,
    kind_held,
    promoted,
    to_dtype,
)
from ..values.symbolic import (
    BOOL,
    INT,
    PYTHON_TYPES,
    REAL,
    Array,
    Kind,
    Masked,
    Scalar,
    dtype_of,
    held_as,
    is_numpy,
    kind_of,
    number_kind,
    real_node,
)
from ..values.trace import current
from .making import asarray, astype, unwrap

# Before NumPy 2, one of Python's numbers adapted to an array's type, and not to a scalar's.
_ADAPTS_TO_SCALARS = np.lib.NumpyVersion(np.__version__) >= "2.0.0"
_CONVERTING = ("numpy.linalg", "scipy.linalg", "scipy.interpolate", "scipy.spatial", "statistics")
_NOT_CONVERTING = frozenset(
    {"matmul", "matrix_power", "multi_dot", "outer", "cross", "trace", "euclidean"}
    | {"block_diag", "toeplitz", "circulant", "hankel"}
)


def is_narrow(x: Any) -> bool:
    if type(x) is Scalar:
        return x.narrow is not None
    is_typed = isinstance(x, Array | Masked) or (
        isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "iufc"
    )
    return is_typed and isinstance(held_as(x), Narrow | Unsure)


def _weak(operands: Sequence[Any]) -> list[bool]:
    """Which are Python's own numbers, and take their type from the others."""
    numbers = [number_kind(x) is not None for x in operands]
    adapt = _ADAPTS_TO_SCALARS or not all(numbers)
    return [
        adapt and is_number and not is_numpy(x) and kind_of(x) is not BOOL
        for x, is_number in zip(operands, numbers, strict=True)
    ]


def _by_value(operands: Sequence[Any]) -> Sequence[Any]:
    """Before NumPy 2, any number beside an array took the least type that held its value."""
    arrays = [] if _ADAPTS_TO_SCALARS else [x for x in operands if number_kind(x) is None]
    if not any(map(is_narrow, arrays)):
        return operands

    def least(x: Any) -> Any:
        if type(x) is Scalar:
            return x if x.kind is BOOL else Scalar(x.node, x.kind, x.imag, False)
        return x if number_kind(x) is None else np.result_type(*map(dtype_of, arrays), x).type(x)

    return [least(x) for x in operands]


def result_type(*operands: Any) -> Held:
    """As `np.result_type`."""
    operands = tuple(_by_value(operands))
    weak = _weak(operands)
    types = [held_as(x) for x in operands]
    strong = promoted(held for held, is_weak in zip(types, weak, strict=True) if not is_weak)
    if all(weak) or not isinstance(strong, Narrow | Unsure):
        return promoted(types)
    if kind_held(strong) >= (kind := max(map(kind_held, types))):
        return strong
    return from_dtype(np.result_type(to_dtype(strong), PYTHON_TYPES[kind](0)))


@functools.cache
def _resolved(function: np.ufunc, *types: Any) -> list[Held]:
    given = (PYTHON_TYPES[held] if is_weak else to_dtype(held) for held, is_weak in types)
    return [from_dtype(dtype) for dtype in function.resolve_dtypes((*given, None))]


def _signature(function: np.ufunc, operands: Sequence[Any]) -> list[Held]:
    """The types that a ufunc converts its operands to, and that of its result."""
    types = [REAL if isinstance(held := held_as(x), IntegerWhere) else held for x in operands]
    signature = _resolved(function, *zip(types, _weak(operands), strict=True))
    if Unsure in map(type, types) and signature[-1] is INT:
        return [result_type(*operands)] * len(signature)
    return signature


def adapted(function: Any, operands: Sequence[Any]) -> Sequence[Any]:
    """The operands of a ufunc, with Python's numbers in the narrow type that they take."""
    if not isinstance(function, np.ufunc) or not any(map(is_narrow, operands)):
        return operands
    operands = _by_value(operands)
    *types, result = _signature(function, operands)
    # Integers are compared as they are, even those that do not fit.
    return [
        convert(x, held) if is_weak and (result is not BOOL or kind_held(held) > INT) else x
        for x, held, is_weak in zip(operands, types, _weak(operands), strict=False)
    ]


def apply(function: np.ufunc, run: Callable[..., Any], *numbers: Any) -> Any:
    """A ufunc of numbers of any types, given `run`, which is right for the default ones."""
    *types, held = _signature(function, numbers)
    operands = [widened(x) for x in adapted(function, numbers)]
    if any(kind_held(each) >= REAL for each in types):
        operands = [convert(x, REAL) if kind_of(x) < REAL else x for x in operands]
    elif held is not BOOL:
        operands = [convert(x, INT) if type(x) is Scalar else x for x in operands]
    if Scalar not in map(type, operands):
        operands[0] = Scalar(real_node(operands[0]), kind_of(operands[0]))
    result = run(*operands)
    if function is np.power and kind_held(held) is INT:
        current().fail(real_node(operands[1]) < 0, ValueError)
        result = Scalar(ir.op(Op.RINT, real_node(result)), INT)
    return convert(result if type(result) is Scalar else convert(result, kind_of(result)), held)


def on_any_types(function: Any, run: Callable[..., Any], numbers: Sequence[Any]) -> Any:
    """As `apply`, and as quick as `run` where the types are the default ones."""
    types = [held_as(x) for x in numbers]
    if not isinstance(function, np.ufunc) or all(type(x) is Kind and x for x in types):
        return run(*numbers)
    if any(isinstance(held, Narrow | Unsure) for held in types):
        return apply(function, run, *numbers)
    if not any(types):
        # NumPy takes the sine of a boolean in half precision.
        is_special = isinstance(_signature(function, numbers)[-1], Narrow)
        return apply(function, run, *numbers) if is_special else run(*numbers)
    result, held = run(*numbers), promoted(types)
    if isinstance(held, IntegerWhere):
        keeps_integers = _resolved(function, *[(INT, False)] * len(numbers))[-1] is INT
        return convert(result, held if keeps_integers else kind_of(result))
    return result


def in_default_type(x: Any) -> Any:
    """A number or an array, with its narrow type widened."""
    if not is_narrow(x):
        return x
    if type(x) is Masked:
        return Masked(in_default_type(x.array), x.mask)
    if isinstance(x, np.ndarray | np.generic):
        return x.astype(to_dtype(kind_of(x))) if x.dtype != np.uint64 else x.astype(float)
    if type(x) is Scalar:
        return widened(x)
    return astype(x, x.kind)


def as_result(x: Any, held: Held) -> Any:
    """A number or an array that was computed in the default type, in the one that NumPy gives."""
    if type(held) is Kind:
        return x
    if type(x) is Masked:
        return Masked(as_result(x.array, held), x.mask)
    return unwrap(astype(asarray(x), held))


def _widened_integers(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(_widened_integers, x))
    return in_default_type(x) if is_narrow(x) and kind_held(held_as(x)) is INT else x


def for_library(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """The arguments of a call, as a function that converts them to floats first sees them."""
    module = getattr(function, "__module__", None) or ""
    if not module.startswith(_CONVERTING) or getattr(function, "__name__", "") in _NOT_CONVERTING:
        return args, kwargs
    return _widened_integers(args), {name: _widened_integers(x) for name, x in kwargs.items()}
