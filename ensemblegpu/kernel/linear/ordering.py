"""The host's part of a sparse factorisation: the pivots, their order, and the fill."""

from __future__ import annotations

import math

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import spilu


def pattern_of(rows: np.ndarray, columns: np.ndarray, size: int) -> sparse.csr_matrix:
    return sparse.csr_matrix((np.ones(len(rows), bool), (rows, columns)), (size, size))


def matching(rows: np.ndarray, columns: np.ndarray, costs: np.ndarray, size: int) -> np.ndarray:
    """For each column, a row that has an entry in it. None comes twice, and the cost is least."""
    order = np.argsort(costs, kind="stable")
    _, firsts = np.unique((rows * size + columns)[order], return_index=True)
    best = order[firsts]
    graph = sparse.csr_matrix((costs[best], (columns[best], rows[best])), (size, size))
    if csgraph.structural_rank(graph) < size:
        return np.arange(size)  # The matrix is singular, which its factors will show.
    return np.asarray(csgraph.min_weight_full_bipartite_matching(graph)[1])


def narrowest_band(pattern: sparse.csr_matrix) -> np.ndarray:
    return np.asarray(csgraph.reverse_cuthill_mckee(pattern))


def minimum_degree(pattern: sparse.csr_matrix) -> np.ndarray:
    """SuperLU's order. Dense rows and columns go last, as in AMD, since they would only slow it."""
    both = (pattern + pattern.T).astype(float)
    size, degrees = both.shape[0], np.diff(both.indptr)
    is_dense = degrees > min(10 * math.sqrt(size), size / 2)
    rest = np.flatnonzero(~is_dense)
    if len(rest) > 1:
        # SciPy gives the order only along with factors. These are the cheapest that it makes.
        matrix = (both[rest][:, rest] + size * sparse.identity(len(rest))).tocsc()
        options = {"SymmetricMode": True}
        found = spilu(matrix, 1, 1, "basic", "MMD_AT_PLUS_A", 0, options=options)
        rest = rest[np.argsort(found.perm_c)]
    dense = np.flatnonzero(is_dense)
    return np.r_[rest, dense[np.argsort(degrees[dense], kind="stable")]]


def fill(pattern: sparse.csr_matrix) -> tuple[list[list[int]], list[list[int]]]:
    """For each pivot, the rows of its column of L and the columns of its row of U, rising.

    The lists end where the rest of the factors is full. What a pivot adds beyond the first index
    that is in both of its lists, that index will add too (Eisenstat and Liu's pruning).
    """
    size, lower, upper = pattern.shape[0], list[list[int]](), list[list[int]]()
    sides = [sparse.triu(each, 1, "csr") for each in (pattern.T, pattern)]
    own = [(each.indices, each.indptr.tolist()) for each in sides]
    inherited: list[dict[int, set[int]]] = [{}, {}]
    for k in range(size):
        below, beside = (
            pending.pop(k, set()).union(indices[edges[k] : edges[k + 1]].tolist())
            for pending, (indices, edges) in zip(inherited, own, strict=True)
        )
        if len(below) == len(beside) == size - 1 - k:
            break
        last = min(below & beside, default=size)
        lower.append(sorted(below))
        upper.append(sorted(beside))
        for pending, given, heirs in zip(
            inherited, (lower[k], upper[k]), (upper[k], lower[k]), strict=True
        ):
            for heir in heirs:
                if heir > last:
                    break
                pending.setdefault(heir, set()).update(x for x in given if x > heir)
    return lower, upper
