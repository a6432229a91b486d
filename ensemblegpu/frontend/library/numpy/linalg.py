"""`np.linalg`. A constant matrix is inverted once, on the host."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ....ir.core.continuity import Continuity, marked
from ...arrays.making import asarray, pack
from ...values.constants import concrete, specialised
from ...values.failing import give_up
from ...values.numbering import holding
from ...values.registry import implements
from ...values.symbolic import COMPLEX, LOST, bool_node
from ...values.trace import current, refuse
from ..numerics import elimination, spectra
from ..numerics.batches import side_by_side
from ..numerics.lookup import data_of


def square(a: Any) -> Any:
    a = data_of(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2] or a.shape[-1] == 0:
        raise np.linalg.LinAlgError(f"a square matrix is needed, not an array of shape {a.shape}")
    return a


def for_each_matrix(function: Callable[..., Any], *stacks: Any) -> Any:
    """Apply a function of matrices across the leading axes."""
    arrays = list(map(asarray, stacks))
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in arrays))
    arrays = [holding(np.broadcast_to(x.cells, batch + x.shape[-2:]), x.kind) for x in arrays]
    found = side_by_side(function, batch, *arrays)
    if found is None:
        results = asarray([function(*(x[at] for x in arrays)) for at in np.ndindex(batch)])
        found = holding(results.cells.reshape(batch + results.shape[1:]), results.kind)
    return found


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    a, b = square(a), asarray(b)
    if b.ndim == 1:
        return pack(solve(a, b[:, None])[..., 0])
    if b.ndim == 0 or b.shape[-2] != a.shape[-1]:
        raise ValueError(f"a matrix of shape {a.shape} cannot be solved with {b.shape[:-1]} values")
    if isinstance(a, np.ndarray):
        return np.linalg.inv(a) @ b
    return for_each_matrix(elimination.solve, a, b)


@implements(np.linalg.inv)
def inv(a: Any) -> Any:
    return solve(a, np.eye(square(a).shape[-1]))


@implements(np.linalg.det)
def det(a: Any) -> Any:
    return np.prod(for_each_matrix(elimination.determinant_factors, square(a)), -1)


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    factors = for_each_matrix(elimination.determinant_factors, square(a))
    sign, logarithm = np.prod(np.sign(factors), -1), np.sum(np.log(abs(factors)), -1)
    return type(np.linalg.slogdet(np.eye(1)))(sign, logarithm)


def adjoint(a: Any) -> Any:
    return np.conj(np.swapaxes(a, -1, -2))


@implements(np.linalg.cholesky)
def cholesky(a: Any, *, upper: Any = False) -> Any:
    if concrete(upper, "`upper`"):
        return adjoint(cholesky(adjoint(square(a))))
    return for_each_matrix(elimination.cholesky, square(a))


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    a, n = square(a), operator.index(concrete(n, "the power of a matrix"))
    if n < 0:
        return matrix_power(inv(a), -n)
    if n <= 1:
        return pack(a if n else np.broadcast_to(np.eye(a.shape[-1]), a.shape))
    half = matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Any:
    factors = list(map(asarray, arrays))
    if factors[-1].ndim == 1:
        return reduce(lambda right, left: left @ right, reversed(factors))
    return reduce(operator.matmul, factors)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x = asarray(x)
    ord, axis, keepdims = concrete((ord, axis, keepdims), "the order and axis of a norm")
    axes = tuple(range(x.ndim)) if axis is None else tuple(np.atleast_1d(axis).tolist())
    if ord is None or (len(axes), ord) in ((1, 2), (2, "fro"), (2, "f")):
        squares = np.real(x) ** 2 + np.imag(x) ** 2 if x.kind is COMPLEX else x * 1.0 * x
        return np.sqrt(np.sum(squares, axis=axes, keepdims=keepdims))
    sizes = abs(x * 1.0)
    if len(axes) == 1 and not isinstance(ord, str):
        if abs(ord) == np.inf:
            return (np.max if ord > 0 else np.min)(sizes, axis=axes, keepdims=keepdims)
        if ord == 0:
            return np.sum((sizes != 0) * 1.0, axis=axes, keepdims=keepdims)
        return np.sum(sizes**ord, axis=axes, keepdims=keepdims) ** (1 / ord)
    if len(axes) == 2 and ord in (2, -2, "nuc"):
        refuse(
            f"the matrix norm of order {ord!r} needs singular values, which cannot be compiled",
            "Use the Frobenius norm, or that of order 1 or infinity",
        )
    if len(axes) != 2 or ord not in (1, -1, np.inf, -np.inf):
        raise ValueError(f"there is no norm of order {ord!r} over {len(axes)} axes")
    sums = np.sum(sizes, axis=axes[0 if abs(ord) == 1 else 1], keepdims=True)
    return (np.max if ord > 0 else np.min)(sums, axis=axes, keepdims=keepdims)


@implements(np.linalg.eigvalsh, last_resort=True)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    a = asarray(square(a))
    is_complex, rows = a.kind is COMPLEX, a.shape[-1]
    if rows * (1 + is_complex) > 12:
        refuse(
            "the eigenvalues of a computed matrix are compiled for up to 12 rows, or 6 if complex",
            "Compute them outside the model, or tabulate them in a `Table`",
        )
    a = {"L": a, "U": adjoint(a)}[UPLO.upper()]
    a = np.where(np.tri(rows, dtype=bool), a, adjoint(a))
    if is_complex:  # This real matrix has each of the eigenvalues twice.
        imag = np.where(np.eye(rows, dtype=bool), 0.0, a.imag)
        a = np.block([[a.real, -imag], [imag, a.real]])
    values = for_each_matrix(lambda x: asarray(spectra.eigenvalues(x.items)), a)
    with marked(Continuity.SEAMLESS):
        return pack(np.sort(values)[..., :: 1 + is_complex])


@implements(np.linalg.pinv, last_resort=True)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    """By Gram and Schmidt, so the member fails where NumPy might drop a singular value."""
    a = asarray(a) * 1.0
    if a.ndim != 2 or hermitian:
        raise NotImplementedError("a stack of matrices, or `hermitian`")
    if a.shape[0] < a.shape[1]:
        return pinv(a.T, rcond, rtol=rtol).T
    basis: list[Any] = []
    lengths = []
    for column in a.T:
        for unit in basis * 2:  # The second pass removes what rounding has left.
            column = column - unit * np.vdot(unit, column)
        lengths.append(norm(column))
        basis.append(column / lengths[-1])
    projector = np.conj(asarray(basis))
    inverse = solve(np.triu(projector @ a, 1) + np.diag(asarray(lengths)), projector)
    cutoff = next((x for x in (rcond, rtol) if x is not None), 0.0)
    cutoff = np.maximum(cutoff, 5 * float(np.finfo(current().real.dtype).eps))
    give_up(~bool_node(norm(a) * norm(inverse) * cutoff < 1))
    return inverse


@implements(np.linalg.qr, last_resort=True)
def qr(a: Any, mode: str = "reduced") -> Any:
    """By Householder's reflections, with the signs that LAPACK gives."""
    r = asarray(a) * 1.0
    if (
        np.ndim(r) != 2
        or r.kind is COMPLEX
        or len(r) > 12
        or mode not in ("reduced", "complete", "r")
    ):
        refuse(
            "the QR factors of computed values are compiled for one real matrix of up to 12 rows,"
            " as `Q` and `R`",
            "Orthogonalise the columns in a loop, by Gram and Schmidt",
        )
    rows, columns = r.shape
    q = asarray(np.eye(rows))
    for k in range(min(rows - 1, columns)):
        head, below = r[k, k], np.hypot.reduce(abs(r[k + 1 :, k]))
        diagonal = -np.copysign(np.hypot(head, below), head)
        is_zero = diagonal == 0
        v = pack(r[k:, k]) / np.where(is_zero, 1.0, head - diagonal)
        v[0] = 1.0
        scaled = v * (2 - (diagonal + head) / np.where(is_zero, 1.0, diagonal))
        r[k:, k + 1 :] = r[k:, k + 1 :] - np.outer(scaled, v @ r[k:, k + 1 :])
        q[:, k:] = q[:, k:] - np.outer(q[:, k:] @ v, scaled)
        r[k, k] = diagonal
        # LAPACK leaves a column that is done already. Reflecting it back keeps the derivatives.
        sign = np.where(below == 0, -1.0, 1.0)
        r[k], q[:, k] = r[k] * sign, q[:, k] * sign
    kept = rows if mode == "complete" else min(rows, columns)
    r = np.triu(r[:kept])
    return r if mode == "r" else type(np.linalg.qr(np.eye(1)))(pack(q[:, :kept]), r)


def least_squares(a: np.ndarray, rcond: Any) -> tuple[Any, Any, Any]:
    """The matrix that solves such a problem, with the rank and the singular values."""
    basis = np.linalg.qr(a)[0]
    solutions, _, rank, singular = np.linalg.lstsq(a, basis, rcond)
    return solutions @ basis.conj().T, rank, singular


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Any, ...]:
    (is_constant, constant), b, rcond = specialised(a), asarray(b), concrete(rcond, "`rcond`")
    a = np.asarray(constant) if is_constant else asarray(a)
    if is_constant:
        inverse, rank, singular = least_squares(a, rcond)
    else:
        rcond = max(a.shape) * np.finfo(float).eps if rcond is None else rcond
        inverse, rank, singular = pinv(a, rcond), min(a.shape), LOST
    x = inverse @ b
    if rank < a.shape[1] or len(a) <= a.shape[1]:
        return x, np.empty(0), rank, singular
    return x, np.atleast_1d(np.sum(abs(b - a @ x) ** 2, axis=0)), rank, singular


if hasattr(np.linalg, "vector_norm"):

    @implements(np.linalg.vector_norm)
    def _vector_norm(x: Any, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
        if axis is not None:
            return norm(x, ord, operator.index(axis), keepdims)
        value = norm(np.ravel(x), ord)
        return np.reshape(value, (1,) * asarray(x).ndim) if keepdims else value

    @implements(np.linalg.matrix_norm)
    def _matrix_norm(x: Any, *, keepdims: Any = False, ord: Any = "fro") -> Any:
        return norm(x, ord, (-2, -1), keepdims)
