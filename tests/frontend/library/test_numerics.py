"""Quadrature, roots, hypergeometric functions and QR factors of computed values."""

import math

import mpmath
import numpy as np
import pytest
import scipy.linalg
from scipy import integrate, optimize, special

import ensemblegpu as eg
from ensemblegpu import ir

from ...differentiation.common import vjp_by
from ..harness import Model
from .reading import Compiled, assert_agrees

POINTS = [[0.7, 1.3], [2.0, 0.4]]


def quad(*args, **options):
    return integrate.quad(*args, **options)[0]


def assert_closed_form(model, truth, points=POINTS, rtol=1e-9):
    """The value is the closed form's, and so is the derivative, by its finite difference."""
    compiled, direction = Compiled(model, 2), np.array([0.6, -0.8])
    for y in np.array(points):
        assert compiled(0.0, y) == pytest.approx(truth(*y), rtol)
        slope = (truth(*(y + 1e-6 * direction)) - truth(*(y - 1e-6 * direction))) / 2e-6
        assert compiled.slope(0.0, y, direction) == pytest.approx(
            slope, 1e-6, 1e-9 * abs(truth(*y))
        )
    assert not compiled.jumps()


INTEGRALS = {
    "limit": (
        lambda t, y: quad(lambda s: np.exp(-s * s), y[1], y[0]),
        lambda a, b: (math.erf(a) - math.erf(b)) * math.pi**0.5 / 2,
    ),
    "args": (
        lambda t, y: quad(lambda s, k: math.cos(k * s), 0, 10, args=y[0]),
        lambda a, b: math.sin(10 * a) / a,
    ),
    "to infinity": (
        lambda t, y: quad(lambda s: np.exp(-y[0] * s), y[1], np.inf),
        lambda a, b: math.exp(-a * b) / a,
    ),
    "from infinity": (
        lambda t, y: quad(lambda s: s**-1.5, np.inf, y[0]),
        lambda a, b: -2 / a**0.5,
    ),
    "whole line": (
        lambda t, y: quad(lambda s: 1e-30 / (y[0] + (s - y[1]) ** 2), -np.inf, np.inf) * 1e30,
        lambda a, b: math.pi / a**0.5,
    ),
    "singular ends": (
        lambda t, y: quad(lambda s: (y[0] - s) ** -0.5 + np.log(s), 0, y[0]),
        lambda a, b: 2 * a**0.5 + a * math.log(a) - a,
    ),
    "moving jump": (
        lambda t, y: quad(lambda s: s if s < y[0] else 5.0, 0, y[0] + y[1]),
        lambda a, b: a * a / 2 + 5 * b,
    ),
    "branch cut": (
        lambda t, y: quad(lambda s: np.arctan2(s - y[0], -1e9), 0, 3),
        lambda a, b: math.pi * (3 - 2 * a) - (4.5 - 3 * a) * 1e-9,
    ),
    "points": (
        lambda t, y: quad(lambda s: abs(s - y[0]), 0, 3, points=[y[0], 7]),
        lambda a, b: (a * a + (3 - a) ** 2) / 2,
    ),
    "vector": (
        lambda t, y: integrate.quad_vec(lambda s: y * s, 0, y[0])[0].sum(),
        lambda a, b: (a + b) * a * a / 2,
    ),
    "complex": (
        lambda t, y: quad(lambda s: np.exp(1j * s), 0, y[0], complex_func=True).imag,
        lambda a, b: 1 - math.cos(a),
    ),
    "table": (
        lambda t, y: quad(lambda s: np.interp(s, [0, 3], [y[1], 0]) * y[0], 0, 3),
        lambda a, b: 1.5 * a * b,
    ),
    "double": (
        lambda t, y: integrate.dblquad(lambda v, u: y[1], 0, y[0], 0, lambda u: u)[0],
        lambda a, b: b * a * a / 2,
    ),
}


@pytest.mark.parametrize("name", INTEGRALS)
def test_integrals_and_their_derivatives(name):
    assert_closed_form(*INTEGRALS[name], POINTS[: 1 if name in ("double", "moving jump") else 2])


def test_a_corner_beside_the_end_of_a_panel_is_found():
    compiled = Compiled(lambda t, y: quad(lambda s: abs(s - y[0]), 0, 2), 1)
    assert compiled(0, [1.001]) == pytest.approx(1 + 1e-6, 1e-10)


@pytest.mark.parametrize(("centre", "width"), [(0.57, 0.0065), (0.365, 0.0025), (0.411, 0.0038)])
def test_a_peak_that_scipy_sees_is_seen(centre, width):
    def peak(t, y):
        return quad(lambda s: 1 + np.exp(-(((s - y[0]) / y[1]) ** 2)) / y[1], 0, 1)

    assert Compiled(peak, 2)(0, [centre, width]) == pytest.approx(1 + math.pi**0.5, 1e-8)


def test_an_integrand_that_seems_to_be_zero_is_looked_at_closely():
    bump = Compiled(lambda t, y: quad(lambda s: max(0, y[1] ** 2 - (s - y[0]) ** 2), 0, 1), 2)
    assert bump(0, [0.54, 0.01]) == pytest.approx(4e-6 / 3, 1e-7)
    assert bump(0, [2.0, 0.01]) == 0


def test_a_peak_that_is_seen_once_and_lost_fails_the_member():
    spike = Compiled(lambda t, y: quad(lambda s: np.exp(-(((s - 0.5) / y[0]) ** 2)), 0, 1), 1)
    assert spike(0, [1e-7]) is None


def test_a_mismatch_with_scipys_own_tolerance_is_put_down_to_that():
    def model(t, y):
        return optimize.brentq(lambda x: x**3 - y[0], 0, 5, xtol=1e-2)

    line, read = model.__code__.co_firstlineno + 1, Model(model, 1)
    with pytest.raises(eg.ModelError, match=f"line {line},.*`brentq`.*Tighten"):
        read.reader.check(read.traced, [(0.0, [1.5], {})])


def test_what_is_refused_inside_fsolve_is_named(capfd):
    with pytest.raises(eg.ModelError, match=r"line \d+.*`airy`"):
        Model(lambda t, y: optimize.fsolve(lambda x: special.airy(x)[0] - y[0], 1.0), 1)
    assert not capfd.readouterr().err


def test_a_tiny_root_has_all_its_digits():
    for guess in (1e-18, 1.0):
        compiled = Compiled(lambda t, y, x0=guess: optimize.fsolve(lambda x: x**3 - y, x0), 1)
        assert compiled(0, [1e-45])[0] / 1e-15 == pytest.approx(1, 1e-12)


def test_an_empty_range_gives_zero_and_keeps_its_derivative():
    assert Compiled(lambda t, y: quad(lambda s: 1 / math.sqrt(s), 0, y[0]), 1)(0, [0.0]) == 0
    assert Compiled(lambda t, y: quad(np.cos, 0, y[0]), 1).slope(0, [0.0], [1]) == pytest.approx(1)


def cubic(x, a, b):
    return x**3 + a * x - b


def cardano(a, b):
    root = math.sqrt(b * b / 4 + a**3 / 27)
    return np.cbrt(b / 2 + root) + np.cbrt(b / 2 - root)


def with_scratch(t, y):
    residual, calls = np.zeros(2), 0

    def equations(x):
        nonlocal calls
        calls += 1
        residual[0], residual[1] = x[1] - x[0] ** 2, x[0] * x[1] + y[0] * x[0] - y[1]
        return residual

    x, _, status, _ = optimize.fsolve(equations, [0, 0], full_output=True)
    return x[0] * status


ROOTS = [
    lambda t, y: optimize.brentq(cubic, -5, 5, args=tuple(y)),
    lambda t, y: optimize.bisect(lambda x: cubic(x, *y), 0, y[1] + 1),
    lambda t, y: optimize.newton(cubic, 0, args=tuple(y)),
    lambda t, y: optimize.newton(cubic, y[0], lambda x, a, b: 3 * x * x + a, tuple(y)),
    lambda t, y: optimize.newton(cubic, np.array([1.0, 2.0]), args=tuple(y)).mean(),
    lambda t, y: optimize.fsolve(cubic, 3, args=tuple(y))[0],
    lambda t, y: optimize.root(lambda x: [cubic(x[1], *y), x[0] - 1e-9 * x[1]], [1, 1]).x[0] * 1e9,
    lambda t, y: optimize.root_scalar(cubic, tuple(y), bracket=[0, 4]).root,
    lambda t, y: optimize.root_scalar(cubic, tuple(y), x0=1.0).root,
    lambda t, y: optimize.newton(lambda x: quad(lambda s: 3 * s * s + y[0], 0, x) - y[1], 0.5),
    with_scratch,
    lambda t, y: optimize.fsolve(lambda x: cubic(x, *y) + x - x.mean(), np.arange(10) / 9)[3],
]


@pytest.mark.parametrize("model", ROOTS)
def test_roots_and_their_derivatives(model):
    assert_closed_form(model, cardano, rtol=1e-12)


@pytest.mark.parametrize("finder", [optimize.brentq, optimize.bisect])
def test_of_several_roots_scipys_is_found(finder):
    points = np.random.default_rng(0).uniform(-0.9, 0.9, (12, 1))
    model = lambda t, y: finder(lambda x: np.sin(x) - y[0] + 0.1 * x, -14, 20)  # noqa: E731
    assert_agrees(model, points, atol=1e-11)


@pytest.mark.parametrize(
    ("equations", "guesses"),
    [
        (lambda x: x**3 - 3 * x - 0.25, [[0.96], [-0.9], [0.2]]),
        (lambda x: [x @ x - 4, x[0] * x[1] - 1], [[-0.173, 0.3005], [-0.498, -0.434], [2.0, 0.1]]),
    ],
)
def test_of_several_roots_minpacks_is_found(equations, guesses):
    assert_agrees(lambda t, y: optimize.fsolve(equations, y), guesses, atol=1e-7)


def test_a_bracket_without_a_root_raises_as_in_python():
    def model(t, y):
        try:
            return optimize.brentq(lambda x: x * x - y[0], 0, 2)
        except ValueError:
            return -1.0

    assert_agrees(model, [[2.0], [5.0], [0.0], [4.0], [-1.0]], atol=1e-11)


@pytest.mark.parametrize(
    "model",
    [
        lambda t, y: quad(lambda s: y[0] / s, 0, 1),
        lambda t, y: quad(lambda s: y[0] / (1 + s), 0, np.inf),
        lambda t, y: quad(lambda s: math.sqrt(y[0] - s), 0, 2),
        lambda t, y: optimize.brentq(lambda x: x * x + y[0], -1, 1),
        lambda t, y: optimize.brentq(lambda x: 1.0 if x > y[0] else -1.0, 0, 2),
        lambda t, y: optimize.newton(lambda x: x * x + y[0], 0.3),
        lambda t, y: optimize.fsolve(lambda x: x * x + y[0], 0.3),
        lambda t, y: special.hyp1f1(-80.5, 1, 40 * y[0]),
        lambda t, y: special.hyp2f1(0.5, 0.5, 1.5, 2 * y[0]),
    ],
)
def test_a_member_fails_where_accuracy_is_not_reached(model):
    assert Compiled(model, 1)(0.0, [1.0]) is None


def test_what_a_callback_writes_is_not_known_afterwards():
    def model(t, y):
        seen = {}
        optimize.brentq(lambda x: seen.update(x=x) or x - y[0], 0, 2)
        return seen["x"]

    with pytest.raises(eg.ModelError, match="not known"):
        Compiled(model, 1)


def test_constant_problems_are_left_to_scipy():
    def model(t, y, k):
        root = optimize.brentq(lambda x: special.airy(x)[0], -3, -2)
        return y * root * quad(np.exp, 0, k) * quad(np.exp, 0, 1, weight="cos", wvar=k)

    compiled = assert_agrees(model, [[1.0]], (2.0,))
    assert not any(node.op in ir.LOOPS for node in ir.walk(compiled.function.body))


def test_hypergeometric_functions():
    random = np.random.default_rng(0)
    kummer = Compiled(lambda t, y: special.hyp1f1(*y), 3)
    gauss = Compiled(lambda t, y: special.hyp2f1(*y), 4)
    cases = [(kummer, mpmath.hyp1f1, y) for y in ([-3, 1, 2.5], [0.5, 1.5, -1e4], [1, 2, 0])]
    cases += [
        (gauss, mpmath.hyp2f1, y)
        for y in ([1, 1, 2, 0.999], [0.5, 0.5, 1, -300], [-2, 3, 1.5, 0.8], [1, 2, 3, 0])
    ]
    for _ in range(6):
        a, b, c = random.uniform(-3, 5, 3)
        cases += [(kummer, mpmath.hyp1f1, [a, b, random.uniform(-40, 40)])]
        cases += [(gauss, mpmath.hyp2f1, [a, b, c, random.uniform(-4, 1)])]
    for compiled, truth, y in cases:
        assert compiled(0.0, y) == pytest.approx(float(truth(*y)), 1e-9), y
    for compiled, truth, y in cases[:7]:
        slope = mpmath.diff(lambda h, truth=truth, y=y: truth(*(x + h for x in y)), 0)
        assert compiled.slope(0.0, y, [1] * len(y)) == pytest.approx(float(slope), 1e-7), y
    assert gauss(0.0, [0.5, 0.5, 1.5, 1.0]) == pytest.approx(math.pi / 2)
    assert kummer(0.0, [2, 1, -600]) * math.exp(600) == pytest.approx(-599)


@pytest.mark.parametrize("shape", [(3, 3), (4, 2), (2, 3)])
def test_qr_has_the_signs_of_lapack(shape):
    def model(t, y):
        a = y.reshape(shape)
        factors = (*np.linalg.qr(a), *scipy.linalg.qr(a), np.linalg.qr(a, "r"))
        return np.concatenate([each.ravel() for each in factors])

    matrices = [*np.random.default_rng(0).normal(size=(3, *shape)), np.eye(*shape), np.zeros(shape)]
    assert_agrees(model, [each.ravel() for each in matrices])


def inner_numerics(t, y, k):
    """With x = k y, each term of the sum is x."""
    x = k * y[0]
    terms = (
        -np.log(quad(lambda s: np.exp(-s), x, np.inf)),
        optimize.brentq(lambda u: np.sinh(u) - np.sinh(x), -1, 9),
        optimize.fsolve(lambda u: [u[0] ** 3 + u[1] - x**3 - x, u[0] - u[1]], [1, 1])[0],
        np.log(special.hyp1f1(k, k, x)),
        1 / special.hyp2f1(1, k, k, -x) - 1,
    )
    return [-sum(terms) / 5]


RATES = np.array([0.5, 1.0, 3.0])


def test_a_solve_on_every_backend(backend):
    problem = eg.ODEProblem(inner_numerics, (0, 1), [1.0], sweep={"k": RATES})
    solution = eg.solve_ensemble(problem, "RK4", dt=0.02, backend=backend)
    np.testing.assert_allclose(solution.y_final[:, 0], np.exp(-RATES), 1e-5)


def test_derivatives_of_a_solve_in_both_modes():
    def model(t, y, k):
        root = optimize.brentq(lambda u: np.sinh(u) - np.sinh(k * y[0]), -1, 9)
        return [-np.log1p(quad(np.exp, 0, root))]

    k = RATES
    problem = eg.ODEProblem(model, (0, 1), [1.0], sweep={"k": k})
    # A Rosenbrock method needs the second derivatives too.
    forward = eg.solve_ensemble(problem, "Rodas5P", backend="cpu", sensitivities=["k"])
    np.testing.assert_allclose(forward.sensitivities["k"].y_final.ravel(), -np.exp(-k), 1e-4)
    pullback = vjp_by("reverse", problem, ["k"], backend="cpu")[1]
    np.testing.assert_allclose(pullback(y_final=np.ones((3, 1)))["k"], -np.exp(-k), 1e-4)
