"""The direct solvers of `scipy.sparse.linalg`."""

from __future__ import annotations

import functools
from typing import Any

from scipy.sparse import linalg

from ...arrays.making import asarray
from ...evaluator.holders import differences
from ...values.constants import concrete, specialised
from ...values.numbering import is_long
from ...values.registry import implements, method
from ...values.storage import born
from ...values.trace import refuse
from ..numerics import sparse_solving
from ..numpy.linalg import solve
from .probing import by_probing
from .sparse import Combination, combination


# It runs for constants too, as a `Combination` looks like one.
@implements(linalg.spsolve, always=True)
def _spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: Any = True) -> Any:
    is_computed = isinstance(A, Combination) or any(differences(A))
    is_known, values = (False, ()) if is_computed else specialised((A, b))
    if is_known and not isinstance(b, Combination) and not any(differences(b)):
        return born(linalg.spsolve(*values, permc_spec, use_umfpack))
    if isinstance(combination(b), Combination):
        refuse("`spsolve` is given a sparse right-hand side", "Make it an array")
    matrix, b = combination(A), asarray(b)
    b = b.ravel() if b.shape[1:] == (1,) else b
    if not isinstance(matrix, Combination):
        return solve(A, b)
    if b.ndim not in (1, 2) or matrix.shape != (len(b), len(b)):
        raise ValueError(f"a matrix of shape {matrix.shape} is solved with one of {b.shape}")
    if not is_long(len(b)):
        return solve(matrix.toarray(), b)
    return sparse_solving.solve(*matrix.entries(), b)


def _factorise(function: Any, A: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(A, Combination):
        refuse("a sparse matrix of computed values is factorised", "Use `spsolve`")
    args, kwargs = concrete(((A, *args), kwargs), "a sparse matrix that is factorised")
    return function(*args, **kwargs)


for _function in (linalg.splu, linalg.factorized):
    implements(_function, always=True)(functools.partial(_factorise, _function))


@method(linalg.SuperLU, "solve", last_resort=True)
def _solve(factors: Any, rhs: Any, trans: str = "N") -> Any:
    if is_long(factors.shape[0]):
        return sparse_solving.substituted(factors, rhs, trans)
    return by_probing(factors.solve, 0, rhs, trans)
