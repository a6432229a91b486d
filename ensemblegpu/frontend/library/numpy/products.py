"""Matrix products and their kin, which all come down to one contraction."""

from __future__ import annotations

import functools
import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from .... import ir
from ...arrays.contraction import contracted
from ...arrays.making import asarray, astype, from_elements, unwrap
from ...arrays.narrow import as_result, in_default_type
from ...evaluator.calls import call
from ...values.constants import concrete, plain
from ...values.dtypes import promoted
from ...values.numbering import Numbered, holding, numbering
from ...values.registry import implements
from ...values.symbolic import BOOL, Masked, held_as, kind_of
from ...values.trace import current, require_room
from ..numerics.batches import is_whole
from ..numerics.stencils import convolved
from .elementary import on_numbers

# A contraction of more products than this is kept whole.
_MOST_UNROLLED = 600


def operand(x: Any) -> Any:
    """An array, left as NumPy's own if it is a constant, which may be large."""
    known, value = plain(x)
    is_numeric = known and np.asarray(value).dtype != object and not isinstance(value, np.matrix)
    return np.asarray(value) if is_numeric else asarray(x)


def contract(labels: Sequence[str], result: str, operands: Sequence[Any]) -> Any:
    """`np.einsum` with explicit labels. An axis of length 1 broadcasts."""
    held = promoted(map(held_as, operands))
    return as_result(_contract(labels, result, list(map(in_default_type, operands))), held)


def _contract(labels: Sequence[str], result: str, operands: Sequence[Any]) -> Any:
    sizes: dict[str, int] = {}
    for names, array in zip(labels, operands, strict=True):
        for name, size in zip(names, array.shape, strict=True):
            if size != sizes.setdefault(name, size) and 1 not in (size, sizes[name]):
                raise ValueError(f"shapes {[x.shape for x in operands]} do not fit a product")
            sizes[name] = sizes[name] if size == 1 else size
    summed = [name for name in sizes if name not in result]
    shape, kind = tuple(sizes[name] for name in result), max(map(kind_of, operands))

    def indices(k: int, at: dict[str, Any]) -> tuple[Any, ...]:
        return tuple(
            at[n] if s > 1 else 0 for n, s in zip(labels[k], operands[k].shape, strict=True)
        )

    plus, times = on_numbers(np.add), on_numbers(np.multiply)
    products = math.prod(sizes.values())
    has_long = any(type(x) is Numbered and not numbering().is_unrolled(x.cells) for x in operands)
    if current().keeps_arrays and products > (ir.MOST_UNROLLED if has_long else _MOST_UNROLLED):
        require_room(math.prod(shape))
        product = contracted(list(zip(operands, labels, strict=True)), result, sizes)
        return unwrap(astype(product, kind))
    current().spend(1, math.prod(sizes.values()))
    items = [in_default_type(asarray(array)).items for array in operands]
    elements = []
    for outer in np.ndindex(shape):
        terms = []
        for inner in np.ndindex(*(sizes[name] for name in summed)):
            at = dict(zip((*result, *summed), outer + inner, strict=True))
            terms.append(functools.reduce(times, (x[indices(k, at)] for k, x in enumerate(items))))
        elements.append(functools.reduce(plus, terms) if terms else 0)
    return unwrap(from_elements(elements, shape, kind))


def _require_equal(a: Any, b: Any, axis_a: int, axis_b: int) -> None:
    if a.shape[axis_a] != b.shape[axis_b]:
        raise ValueError(f"shapes {a.shape} and {b.shape} do not fit a product")


@implements(np.matmul)
def _matmul(x1: Any, x2: Any) -> Any:
    if Masked in (type(x1), type(x2)):
        return _dot(x1, x2)
    a, b = operand(x1), operand(x2)
    if not (a.ndim and b.ndim):
        raise ValueError("`@` needs arrays, not numbers")
    _require_equal(a, b, -1, -min(b.ndim, 2))
    batch = string.ascii_uppercase[: max(a.ndim, b.ndim, 2) - 2]
    row, column = "i" * (a.ndim > 1), "k" * (b.ndim > 1)
    labels = ((batch + row + "j")[-a.ndim :], (batch + "j" + column)[-b.ndim :])
    return contract(labels, batch + row + column, (a, b))


@implements(np.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b, axes = operand(a), operand(b), concrete(axes, "the axes of a product")
    pairs = (range(-axes, 0), range(axes)) if not np.iterable(axes) else map(np.atleast_1d, axes)
    first, second = string.ascii_lowercase[: a.ndim], list(string.ascii_uppercase[: b.ndim])
    for i, j in zip(*pairs, strict=True):
        _require_equal(a, b, i, j)
        second[j] = first[i]
    kept = [name for name in (*first, *second) if (name in first) != (name in second)]
    return contract((first, "".join(second)), "".join(kept), (a, b))


def _product_over(axis_of_second: int, a: Any, b: Any) -> Any:
    if any(type(x) is Masked and x.array.ndim == 1 for x in (a, b)):
        return call(np.sum, call(np.multiply, a, b))
    a, b = operand(a), operand(b)
    if not (a.ndim and b.ndim):
        return call(np.multiply, a, b)
    return _tensordot(a, b, (-1, max(axis_of_second, -b.ndim)))


_dot = functools.partial(_product_over, -2)
implements(np.dot, np.ndarray.dot)(_dot)
implements(np.inner)(functools.partial(_product_over, -1))
implements(np.vdot)(lambda a, b: _dot(call(np.conj, call(np.ravel, a)), call(np.ravel, b)))
implements(np.outer)(lambda a, b: call(np.multiply.outer, call(np.ravel, a), call(np.ravel, b)))
if hasattr(np, "vecdot"):
    implements(np.vecdot)(lambda a, b, axis=-1: call(np.sum, call(np.conj, a) * b, axis))


@implements(np.einsum, aliases=True)
def _einsum(subscripts: Any, *values: Any, optimize: Any = False) -> Any:
    if not isinstance(subscripts, str):
        raise NotImplementedError("np.einsum with lists of axes")
    operands = [operand(value) for value in values]
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    spare = "".join(name for name in string.ascii_letters if name not in subscripts)
    labels, batch = [], ""
    for names, array in zip(given.split(","), operands, strict=True):
        hidden = spare[len(spare) - (array.ndim - len(names) + 3) :] if "..." in names else ""
        labels.append(names.replace("...", hidden))
        batch = max(batch, hidden, key=len)
    if not arrow:
        result = "..." + "".join(sorted(n for n in given if n.isalpha() and given.count(n) == 1))
    result = result.replace("...", batch)
    if len(operands) == 1 and set(labels[0]) == set(result) and result:
        array = asarray(values[0])  # With nothing to sum, NumPy gives a view.
        return holding(np.einsum(f"{labels[0]}->{result}", array.cells), array.kind)
    return contract(labels, result, operands)


@implements(np.trace, np.ndarray.trace)
def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return call(np.sum, call(np.diagonal, a, offset, axis1, axis2), -1)


@implements(np.kron)
def _kron(a: Any, b: Any) -> Any:
    rank = max(asarray(a).ndim, asarray(b).ndim)
    a, b = (asarray(call(np.array, x, ndmin=rank)) for x in (a, b))
    pairs = a.reshape([n for size in a.shape for n in (size, 1)]) * b.reshape(
        [n for size in b.shape for n in (1, size)]
    )
    return pairs.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


@implements(np.cross)
def _cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = (list(call(np.moveaxis, asarray(x), i, 0)) for x, i in ((a, axisa), (b, axisb)))
    if not {len(u), len(v)} <= {2, 3}:
        raise ValueError("a cross product needs vectors of 2 or 3 components")
    if len(u) == len(v) == 2:
        return u[0] * v[1] - u[1] * v[0]
    u, v = (u + [0])[:3], (v + [0])[:3]
    return call(np.stack, [u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2] for i in range(3)], axisc)


if hasattr(np.linalg, "cross"):  # The array standard's names, from NumPy 2.
    implements(np.linalg.cross)(lambda x1, x2, axis=-1: _cross(x1, x2, axis=axis))
    implements(np.linalg.matmul)(_matmul)
    implements(np.linalg.outer)(lambda x1, x2: call(np.outer, x1, x2))
    implements(np.linalg.trace)(lambda x, offset=0: _trace(x, offset, -2, -1))
    implements(np.ndarray.mT)(lambda x: call(np.swapaxes, x, -1, -2))


def _sliding(a: Any, v: Any, mode: str) -> Any:
    long, short = sorted((asarray(call(np.ravel, x)) for x in (a, v)), key=lambda x: -x.size)
    n, m = long.size, short.size
    if (is_whole(long) or is_whole(short)) and max(long.kind, short.kind) > BOOL:
        held = promoted((long.held, short.held))
        return as_result(convolved(in_default_type(long), in_default_type(short), mode), held)
    start, count = {"full": (0, n + m - 1), "same": ((m - 1) // 2, n), "valid": (m - 1, n - m + 1)}[
        mode
    ]
    spans = ((k, max(0, k - m + 1), min(k, n - 1)) for k in range(start, start + count))
    return asarray(
        [_dot(long[low : high + 1], short[k - high : k - low + 1][::-1]) for k, low, high in spans]
    )


implements(np.convolve)(lambda a, v, mode="full": _sliding(a, v, mode))


@implements(np.correlate)
def _correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = asarray(a), call(np.conj, asarray(v))
    return _sliding(a, v[::-1], mode) if a.size >= v.size else _sliding(a[::-1], v, mode)[::-1]
