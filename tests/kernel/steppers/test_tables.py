"""The order conditions of every ODE method and interpolant, tree by tree, in 40 digits."""

import math
import pickle
from decimal import Decimal, localcontext
from functools import cache

import numpy as np
import pytest

from ensemblegpu.kernel.steppers.methods import all_methods, find_method

METHODS = [m for m in all_methods() if m.family in ("explicit", "rosenbrock", "esdirk")]
STIFF = [m for m in METHODS if m.family != "explicit"]
# Most tables are published to 16 digits. This is relative to the size of the weights.
ROUNDING = Decimal("1e-14")


def over(methods):
    return pytest.mark.parametrize("method", methods, ids=lambda method: method.name)


@pytest.fixture(autouse=True)
def high_precision():
    with localcontext(prec=40):
        yield


@cache
def trees(order):
    """The rooted trees with this many vertices, each a sorted tuple of its subtrees."""
    if order == 1:
        return {()}
    return {
        tuple(sorted((branch, *rest)))
        for size in range(1, order)
        for branch in trees(size)
        for rest in trees(order - size)
    }


def vertices(tree):
    return 1 + sum(map(vertices, tree))


def density(tree):
    return vertices(tree) * math.prod(map(density, tree))


def decimals(table):
    convert = np.vectorize(lambda x: Decimal(x.numerator) / x.denominator, otypes=[object])
    return convert(np.array(table, dtype=object))


def square(rows):
    return decimals([[*row, *[0] * (len(rows) - len(row))] for row in rows])


def inverse_of_lower(matrix):
    inverse = decimals(np.eye(len(matrix), dtype=int).tolist())
    for i, row in enumerate(matrix):
        inverse[i] = (inverse[i] - row[:i] @ inverse[:i]) / row[i]
    return inverse


class Tableau:
    """Any family's method in Butcher's form. `gamma` is zero unless it is a Rosenbrock method."""

    def __init__(self, method):
        table, dense = method.coefficients, method.interpolant
        self.c = decimals(table["c"] + dense.get("c", ()))
        self.a = square(table["a"] + dense.get("a", ()))
        self.gamma = 0 * self.a
        identity = to_slopes = decimals(np.eye(len(self.c), dtype=int).tolist())
        if method.family == "rosenbrock":
            coupling = square(table["coupling"])
            self.gamma = inverse_of_lower(identity / decimals(table["gamma"]) - coupling)
            self.a, to_slopes = self.a @ self.gamma, self.gamma
        if method.family == "esdirk":
            self.a[1:] += decimals(table["gamma"]) * identity[1:]
            self.b, self.embedded, to_slopes = self.a[-1], self.a[-2], self.a
        else:
            extra = (0,) * len(dense.get("c", ()))
            self.b = decimals(table["b"] + extra) @ to_slopes
            if "error" in table:
                self.embedded = self.b - decimals(table["error"] + extra) @ to_slopes
        self.by_power = decimals(dense["weights"]).T @ to_slopes
        self.elementary_weights = cache(self._elementary_weights)

    def _elementary_weights(self, tree):
        matrix = self.a + self.gamma if len(tree) == 1 else self.a
        return math.prod((matrix @ self.elementary_weights(t) for t in tree), start=self.c * 0 + 1)

    def satisfies(self, weights, order, share=1):
        """Whether the weights give `share` of the exact solution's terms of this order."""
        return all(
            abs(weights @ self.elementary_weights(tree) - Decimal(share) / density(tree))
            <= ROUNDING * max(1, abs(weights).sum())
            for tree in trees(order)
        )

    def order_of(self, weights):
        return next(order for order in range(11) if not self.satisfies(weights, order + 1))


def test_the_trees_are_all_there():
    assert [len(trees(order)) for order in range(1, 11)] == [1, 1, 2, 4, 9, 20, 48, 115, 286, 719]


@over(METHODS)
def test_solution_and_estimate_have_exactly_the_stated_orders(method):
    tableau = Tableau(method)
    assert abs(tableau.a.sum(axis=1) - tableau.c).max() < 10 * ROUNDING
    if method.family == "rosenbrock":
        assert abs(tableau.gamma.sum(axis=1) - decimals(method.coefficients["d"])).max() < ROUNDING
    assert tableau.order_of(tableau.b) == method.order
    if method.error_order is None:
        assert "error" not in method.coefficients
    else:
        assert tableau.order_of(tableau.embedded) == method.error_order


@over(METHODS)
def test_interpolant_has_its_order_and_ends_on_the_solution(method):
    tableau = Tableau(method)
    assert method.order - 1 <= method.interpolant["order"] <= len(tableau.by_power)
    for power, weights in enumerate(tableau.by_power, start=1):
        for order in range(1, method.interpolant["order"] + 1):
            assert tableau.satisfies(weights, order, share=order == power)
    assert abs(tableau.by_power.sum(axis=0) - tableau.b).max() < ROUNDING / 100


@over(STIFF)
def test_stiff_methods_are_l_stable_with_a_bounded_interpolant(method):
    tableau = Tableau(method)
    matrix = (tableau.a + tableau.gamma).astype(float)

    def growth(z, theta):
        stages = np.linalg.solve(np.eye(len(matrix)) - z * matrix, np.ones(len(matrix)))
        weights = theta ** np.arange(1, len(tableau.by_power) + 1) @ tableau.by_power.astype(float)
        return abs(1 + z * weights @ stages)

    assert max(growth(1j * y, 1.0) for y in np.logspace(-2, 4, 200)) <= 1 + 1e-12
    assert growth(-1e6, 1.0) < 1e-4
    assert max(growth(-1e6, theta) for theta in np.linspace(0, 1, 21)) < 3


def test_names_are_found_in_any_case_and_survive_pickling():
    method = find_method("rodas5p")
    assert method.name == "Rodas5P"
    assert find_method("RODAS5P") is method
    assert {pickle.loads(pickle.dumps(method))} == {method}


@pytest.mark.parametrize(
    ("name", "nearest"),
    [("BDF", "Rodas5P"), ("radau", "Rodas5P"), ("DOP853", "Vern9"), ("Tsit", "Tsit5")],
)
def test_an_unknown_name_points_to_the_nearest_method(name, nearest):
    with pytest.raises(ValueError, match=f"'{name}'.*'{nearest}'"):
        find_method(name)


def test_a_method_that_is_not_a_name_is_refused():
    with pytest.raises(TypeError, match="method must be a name"):
        find_method(5)
