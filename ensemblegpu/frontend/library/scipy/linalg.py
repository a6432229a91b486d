"""`scipy.linalg`. Its hints about overwriting and checking change no result, and are ignored."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from ...arrays.making import asarray
from ...values.constants import concrete
from ...values.numbering import is_long
from ...values.registry import implements
from ...values.trace import refuse
from ..numerics import elimination, sparse_solving
from ..numerics.lookup import data_of
from ..numpy import linalg


def _triangle(a: Any, lower: Any, offset: int = 0) -> Any:
    keep = np.tri(a.shape[-1], k=-offset, dtype=bool)
    return np.where(keep if lower else keep.T, a, 0.0)


def _transposed(a: Any, how: Any) -> Any:
    if how in (0, "N"):
        return a
    return np.swapaxes(a, -1, -2) if how in (1, "T") else linalg.adjoint(a)


@implements(scipy.linalg.solve)
def _solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    a, structure = linalg.square(a), (assume_a or "gen")[:3]
    if structure in ("sym", "her", "pos"):
        a = _triangle(a, lower) + _transposed(
            _triangle(a, lower, 1), 1 if structure == "sym" else 2
        )
    elif structure in ("upp", "low"):
        a = _triangle(a, structure == "low")
    elif structure in ("dia", "tri"):
        i, j = np.indices(a.shape[-2:])
        a = np.where(abs(i - j) <= (structure == "tri"), a, 0.0)
    return linalg.solve(_transposed(a, transposed), b)


@implements(scipy.linalg.solve_triangular)
def _solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    a = linalg.square(a)
    a = _triangle(a, lower, 1) + np.eye(a.shape[-1]) if unit_diagonal else _triangle(a, lower)
    return linalg.solve(_transposed(a, trans), b)


@implements(scipy.linalg.solve_banded)
def _solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    (below, above), ab = concrete(l_and_u, "the bandwidths"), data_of(ab)
    if ab.shape[0] != below + above + 1:
        raise ValueError(f"{below + above + 1} diagonals are needed, not {ab.shape[0]}")
    n = ab.shape[1]
    if is_long(n):
        if np.ndim(b) not in (1, 2) or len(b) != n or ab.ndim != 2:
            raise ValueError(f"{n} equations cannot be solved with {np.shape(b)} values")
        diagonals, j = np.indices(ab.shape)
        i = j + diagonals - above
        inside = (i >= 0) & (i < n)
        return sparse_solving.solve(i[inside], j[inside], ab[inside], b)
    i, j = np.indices((n, n))
    row = above + i - j
    inside = (row >= 0) & (row < ab.shape[0])
    return linalg.solve(np.where(inside, ab[row * inside, j], 0.0), b)


@implements(scipy.linalg.inv)
def _inv(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return linalg.inv(a)


@implements(scipy.linalg.det)
def _det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return linalg.det(a)


@implements(scipy.linalg.norm)
def _norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    return linalg.norm(a, ord, axis, keepdims)


@implements(scipy.linalg.cholesky)
def _cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    return linalg.cholesky(a, upper=not lower)


@implements(scipy.linalg.cho_factor)
def _cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Any, bool]:
    return _cholesky(a, lower), lower


@implements(scipy.linalg.cho_solve)
def _cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    lower = concrete(c_and_lower[1], "`lower`")
    factor = _transposed(_triangle(linalg.square(c_and_lower[0]), lower), 0 if lower else 2)
    return linalg.solve(factor @ linalg.adjoint(factor), b)


@implements(scipy.linalg.lu_solve)
def _lu_solve(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    lu, pivots = concrete(lu_and_piv, "an LU factorisation")
    return scipy.linalg.lu_solve((lu, np.array(pivots)), np.eye(len(lu)), trans) @ asarray(b)


@implements(scipy.linalg.pinv, last_resort=True)
def _pinv(a: Any, *, rtol: Any = None, check_finite: bool = True) -> Any:
    return linalg.pinv(a, max(asarray(a).shape) * np.finfo(float).eps if rtol is None else rtol)


@implements(scipy.linalg.eigvalsh, last_resort=True)
def _eigvalsh(a: Any, *, lower: bool = True, check_finite: bool = True) -> Any:
    return linalg.eigvalsh(a, "L" if lower else "U")


@implements(scipy.linalg.qr, last_resort=True)
def _qr(
    a: Any,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> Any:
    if pivoting:
        raise NotImplementedError("pivoting")
    q, r = linalg.qr(
        a, {"full": "complete", "r": "complete", "economic": "reduced"}.get(mode, mode)
    )
    return (r,) if mode == "r" else (q, r)


@implements(scipy.linalg.expm)
def _expm(A: Any) -> Any:
    if linalg.square(A).shape[-1] > 12:
        refuse(
            "the exponential of a computed matrix is compiled for up to 12 rows",
            "Integrate the linear system as further states",
        )
    return linalg.for_each_matrix(elimination.exponential, A)
