import cmath
import math
from functools import partial

import numpy as np
import pytest
from scipy import signal, special, stats

from ensemblegpu import ir
from ensemblegpu.errors import ModelError

from .reading import Compiled, assert_agrees

RNG = np.random.default_rng(3)
REAL = np.concatenate([RNG.uniform(-7, 7, 10), [1e-6, -0.03, 0.4, 1.4, 4.5, 9.5, 25.0, -20.3]])
POSITIVE = np.abs(REAL)
UNIT = np.concatenate([RNG.uniform(0, 1, 8), [1e-3, 1e-20]])
EDGES = [0.0, 1.0, -1.0, -2.0, math.nan]


def each(names, *domain):
    return {name: (getattr(special, name), *domain) for name in names.split()}


FUNCTIONS = {
    **each("gamma rgamma gammaln loggamma digamma gammasgn factorial expi wrightomega", REAL),
    **each("expit log_expit exprel erf erfc dawsn ndtr log_ndtr cosm1 exp10", REAL),
    **each("j0 j1 i0 i1 i0e i1e", REAL),
    **each("erfcx erfi", REAL / 4),
    **each("y0 y1 k0 k1 k0e k1e exp1 entr ellipkm1", POSITIVE),
    **each("logit erfinv erfcinv ndtri", UNIT),
    **each("ellipk ellipe", 1 - POSITIVE[POSITIVE > 0.01]),
    **each("beta betaln binom comb perm", POSITIVE + 3.5, POSITIVE[::-1] / 8),
    **each("gammainc gammaincc xlogy xlog1py rel_entr kl_div", POSITIVE + 0.1, POSITIVE[::-1]),
    **each("boxcox", POSITIVE, REAL[::-1] / 8),
    **each("betainc", POSITIVE[:10], POSITIVE[8:] + 0.1, UNIT),
    **{
        f"{name}({order})": (partial(getattr(special, name), order), POSITIVE[POSITIVE > 0.01])
        for names, orders in [("jv iv ive", (2.5, -3, 10)), ("yv kv kve", (2, -3))]
        for name in names.split()
        for order in orders
    },
    **{
        name: (partial(getattr(special, f"eval_{name}"), 5), REAL)
        for name in ("chebyt", "chebyu", "legendre", "laguerre", "hermite", "hermitenorm")
    },
    "lambertw": (lambda x: special.lambertw(x).real, np.append(POSITIVE, [-0.36, -0.1, 1e30])),
    "lower lambertw": (lambda x: special.lambertw(x, -1).real, -0.36 * UNIT),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_in_both_precisions_and_slopes(name):
    function, *domain = FUNCTIONS[name]
    points = np.transpose(domain).astype(np.float32).astype(float)

    def model(t, y):
        return function(*y)

    double = assert_agrees(model, points, rtol=2e-13, atol=1e-14)
    single = Compiled(model, len(domain), real=ir.F32)
    assert all(node.type is not ir.F64 for node in ir.walk(single.function.body))
    for point in points[1::2]:
        expected = pytest.approx(function(*point), rel=3e-5, abs=2e-6, nan_ok=True)
        assert single(0, point) == expected
    for point in points[::5]:
        for direction in np.diag(point):
            rise = function(*point + 1e-6 * direction) - function(*point - 1e-6 * direction)
            noise = 1e-8 * max(1, abs(function(*point)))
            slope = double.slope(0, point, direction)
            assert np.isnan(rise) or slope == pytest.approx(rise / 2e-6, rel=1e-6, abs=noise)


@pytest.mark.parametrize("name", [name for name, case in FUNCTIONS.items() if len(case) == 2])
def test_poles_and_the_ends_of_domains(name):
    function = FUNCTIONS[name][0]
    edges = [0.0, math.nan] if "lambertw" in name else EDGES
    assert_agrees(lambda t, y: function(y[0]), np.array(edges)[:, None], rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize(
    ("function", "at", "slope"),
    [
        (special.exprel, 0, 0.5),
        (special.j1, 0, 0.5),
        (special.i1, 0, 0.5),
        (special.logit, 0.5, 4),
        (special.log_expit, 0, 0.5),
        (special.erfcx, 0, -2 / math.sqrt(math.pi)),
        (special.erfinv, 0, math.sqrt(math.pi) / 2),
        (special.gamma, 1, -np.euler_gamma),
        (special.rgamma, 0, 1),
        (special.expit, -800, 0),
        (lambda x: special.lambertw(x).real, 0, 1),
    ],
)
def test_slopes_where_formulas_meet(function, at, slope):
    assert Compiled(lambda t, y: function(y[0]), 1).slope(0, [at], [1]) == pytest.approx(slope)


LAWS = [("norm",), ("logistic",), ("uniform",), ("expon",), ("gamma", 2.5), ("lognorm", 0.7)]
CASES = {
    "math": lambda y: [math.gamma(y[0]), math.lgamma(y[1])],
    "counts": lambda y: special.comb(int(abs(y[0])) + 20, 7, exact=True) % 10,
    "softmax": lambda y: [special.softmax(300 * y), special.log_softmax(y)],
    "logsumexp": lambda y: [special.logsumexp(300 * y), special.logsumexp(y, 0, b=[1, 2])],
    "waves": lambda y: [signal.square(y), signal.square(y, 0.2), signal.sawtooth(y, 0.3)],
    "cmath": lambda y: [
        *(f(y[0] + 1j * y[1]) for f in (cmath.sqrt, cmath.exp, cmath.acosh, cmath.phase)),
        cmath.rect(*cmath.polar(y[0] - 1j)),
        cmath.log(y[1], 3),
    ],
    "laws": lambda y: [
        getattr(getattr(stats, law), name)(y, *shapes, loc=-1, scale=5)
        for law, *shapes in [*LAWS, ("weibull_min", 1.5), ("beta", 2, 3)]
        for name in ("pdf", "logpdf", "cdf", "sf")
    ],
    "frozen": lambda y: [
        stats.norm(1, 2).pdf(y[0]),
        stats.norm(*y).cdf(1),
        stats.norm.ppf(y[0] / 9),
    ],
}


@pytest.mark.parametrize("name", CASES)
def test_routines_match_the_real_ones(name):
    case = CASES[name]
    assert_agrees(lambda t, y: case(y), [*RNG.uniform(-7, 7, (5, 2)), [0.0, 1.0], [-2.0, 3.0]])


def test_formulas_are_seamless_and_waves_are_not():
    def model(t, y):
        return special.j0(t - y[0]) + special.gamma(t) + special.exprel(t) + math.lgamma(y[0])

    compiled = Compiled(model, 1)
    assert compiled.stops(0.5, 20) == []
    assert compiled.jumps() == []
    wave = Compiled(lambda t, y: signal.square(math.pi * t, 0.25), 1)
    np.testing.assert_allclose(wave.stops(0.1, 4.4), [0.5, 2, 2.5, 4])


def test_lambertw_fails_where_it_is_not_real():
    assert Compiled(lambda t, y: special.lambertw(y[0]).real, 1)(0, [-1]) is None


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda t, y: special.jv(y[0], t), "order of a Bessel function must be known"),
        (lambda t, y: special.kv(0.3, t), "whole orders up to 10"),
        (lambda t, y: special.gamma(1j * t), "complex number"),
        (lambda t, y: stats.levy.pdf(t), "levy cannot be compiled"),
    ],
)
def test_what_is_not_supported_is_refused(model, message):
    with pytest.raises(ModelError, match=message):
        Compiled(model, 1)
