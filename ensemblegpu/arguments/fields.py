"""Checks the arguments of a problem, and gives each in the form in which it is kept."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np

from . import checks as check
from .labels import named_items
from .tables import read_only


def span(t_span: Any) -> tuple[float, float]:
    try:
        t0, t1 = t_span
    except (TypeError, ValueError):
        raise ValueError(
            "t_span must be two times (t0, t1), and comes before y0. Output times go in "
            'solve_ensemble\'s t_eval, and spans that differ in sweep={"t_span[1]": ...}'
        ) from None
    span = check.real_number("t_span", t0), check.real_number("t_span", t1)
    if not math.isfinite(span[0] if math.isinf(span[1]) else span[1] - span[0]):
        raise ValueError(f"t_span must be finite, or have only an infinite end, not {span}")
    return span


def initial_state(y0: Any, name: str = "y0") -> np.ndarray | Callable[..., Any]:
    if callable(y0):
        return y0
    given = check.numeric_array(name, named_items(name, y0)[0])
    if given.ndim > 1 and name != "y0":
        raise ValueError(
            f"{name} must be one state, not of shape {given.shape}. For one that varies in time or "
            f"among the members, give a function {name}(t, *args)"
        )
    if given.ndim > 1:
        raise ValueError(
            f"y0 must be one-dimensional, not of shape {given.shape}. For many initial states give "
            'one here and all of them as sweep={"y0": ...}; for a matrix, flatten it'
        )
    if given.size == 0:
        raise ValueError(f"{name} must hold at least one state")
    return read_only(np.array(given, np.complex128 if given.dtype.kind == "c" else float, ndmin=1))


def arguments(args: Any) -> tuple[Any, ...]:
    if args is None:
        return ()
    if not isinstance(args, tuple | list | np.ndarray) or getattr(args, "ndim", 1) == 0:
        shown = reprlib.repr(args)
        raise TypeError(f"args must be a tuple: for one argument write args=({shown},)")
    return tuple(args)


def mass_matrix(matrix: Any) -> Any:
    if matrix is None:
        return None
    if callable(matrix):
        raise TypeError("mass_matrix must be a constant matrix: solve for y' in the model instead")
    is_sparse = hasattr(matrix, "tocsr")
    matrix = matrix if is_sparse else check.numeric_array("mass_matrix", matrix)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"mass_matrix must be a square matrix, not of shape {matrix.shape}")
    copy = (matrix.tocsr() if is_sparse else matrix) * 1.0
    if not np.isfinite(read_only(copy.data if is_sparse else copy)).all():
        raise ValueError("mass_matrix must be finite")
    return copy


def state_names(names: Any) -> tuple[str, ...] | None:
    if names is None:
        return None
    listed = tuple(names) if np.iterable(names) and not isinstance(names, str) else None
    if listed is None or not all(isinstance(name, str) for name in listed):
        raise TypeError(f"state_names must be a sequence of strings, not {names!r}")
    if len(set(listed)) < len(listed):
        raise ValueError(f"state_names must all differ: {listed}")
    return listed


def changes(table: Any) -> Any:
    """As a `csr_array` of floats."""
    from scipy import sparse

    given = table if sparse.issparse(table) else check.real_array("changes", table)
    if given.ndim != 2 or 0 in given.shape:
        raise ValueError(
            "changes must be a table with a row for each reaction and a column for each state, "
            f"such as [[1], [-1]] for the birth and death of one, not of shape {given.shape}"
        )
    if given.dtype.kind == "c":
        raise TypeError("changes must be whole numbers, not complex ones")
    matrix = sparse.csr_array(given, dtype=float, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    entries = matrix.tocoo()
    if (is_odd := ~(abs(entries.data) < 2**24) | (entries.data != np.rint(entries.data))).any():
        k = is_odd.argmax()
        raise ValueError(
            f"changes[{entries.row[k]}, {entries.col[k]}] is {entries.data[k]:g}, and must be a "
            "whole number, below 2**24 in size"
        )
    read_only(matrix.data)
    return matrix
