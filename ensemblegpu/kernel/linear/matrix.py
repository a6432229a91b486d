"""The matrix shift M - J of a large model: its pattern, its entries and its solver."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from ... import ir
from ...ir.autodiff.elimination import Elimination
from ...ir.autodiff.graph import linearise
from ..model.model import Model
from ..vectors import Vector
from .ordering import matching
from .solver import Pattern, Solver


class Matrix:
    """Rows and columns past the states' stand for values that many equations share.

    Attributes:
        entries: Gives them, as a model of `(t, x, [shift])`.
        products: How many multiply-adds that takes, beside the model's own partial derivatives.
    """

    def __init__(self, model: Model, states: int, mass: Any = None, *, pivots: bool) -> None:
        mass = sparse.coo_array(sparse.identity(states) if mass is None else mass)
        plans: list[Elimination] = []

        def body(t: ir.Node, x: Vector, shift: Vector) -> tuple[Vector, ir.Node]:
            graph = linearise(model.function, model.arguments((t, x)), range(1, 1 + states), states)
            plans.append(plan := Elimination(graph))
            count, shared = len(plan.rows), plan.size - states
            entries = ir.array(model.real, count + mass.nnz + shared + 1)
            plan.emit(entries, -1)
            if mass.nnz:
                (Vector.constant(mass.data, model.real) * shift[0]).store(entries, count)
            Vector.filled(shared, ir.const(1, model.real)).store(entries, count + mass.nnz)
            entries[entries.size - 1] = 0
            return Vector.viewing(entries), ir.FALSE

        self.entries = Model.define("jacobian", model.real, [model.width, 1], body)
        plan = plans[-1]
        self.products, shared = plan.products, np.arange(states, plan.size)
        rows, columns = np.r_[plan.rows, mass.row, shared], np.r_[plan.columns, mass.col, shared]
        # As a step gets shorter, the masses come to outweigh the slopes. Users tend to list their
        # equations in the order of the unknowns.
        costs = np.r_[np.full(len(plan.rows), 16.0), _costs_of(mass), np.ones(len(shared))]
        costs[rows != columns] += 1
        is_plain = np.count_nonzero(costs == 1) == plan.size
        partners = np.arange(plan.size) if is_plain else matching(rows, columns, costs, plan.size)
        self.solver = Solver(Pattern(rows, columns, partners), model.real, pivots=pivots)

    @property
    def is_constant(self) -> bool:
        """Whether only the shift changes it, as in a linear model with constant coefficients."""
        function, width = self.entries.function, self.entries.width
        used = {arg for node in ir.walk(function.body) for arg in node.args}
        ends = np.cumsum([param.count for param in function.params])
        others = (x for x, end in zip(function.params, ends, strict=True) if end != width + 1)
        return used.union(function.results).isdisjoint(others)


def _costs_of(mass: Any) -> np.ndarray:
    """From 1 for the largest entry of a row, up to 9 for one that is far smaller."""
    largest = np.zeros(mass.shape[0])
    np.maximum.at(largest, mass.row, abs(mass.data))
    return np.asarray(1 + np.minimum(np.log2(largest[mass.row] / abs(mass.data)), 8))
