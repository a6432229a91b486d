"""Densities and distribution functions of the common laws in `scipy.stats`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from ...arrays.making import pack
from ...values.registry import method
from ...values.trace import refuse
from ..python.builtins import helper

_HALF_LOG_TAU = math.log(math.tau) / 2


class _Law(NamedTuple):
    """A standard form. Each function takes x, then the shape parameters."""

    logpdf: Callable[..., Any]
    cdf: Callable[..., Any]
    sf: Callable[..., Any]
    low: float = -math.inf
    high: float = math.inf


_LAWS = {
    "norm": _Law(lambda x: -0.5 * x * x - _HALF_LOG_TAU, special.ndtr, lambda x: special.ndtr(-x)),
    "logistic": _Law(
        lambda x: 2 * special.log_expit(x) - x, special.expit, lambda x: special.expit(-x)
    ),
    "uniform": _Law(lambda x: 0 * x, lambda x: x, lambda x: 1 - x, 0, 1),
    "expon": _Law(lambda x: -x, lambda x: -np.expm1(-x), lambda x: np.exp(-x), 0),
    "gamma": _Law(
        lambda x, a: special.xlogy(a - 1, x) - x - special.gammaln(a),
        lambda x, a: special.gammainc(a, x),
        lambda x, a: special.gammaincc(a, x),
        0,
    ),
    "lognorm": _Law(
        lambda x, s: np.where(
            x == 0, -math.inf, -0.5 * (np.log(x) / s) ** 2 - np.log(s * x) - _HALF_LOG_TAU
        ),
        lambda x, s: special.ndtr(np.log(x) / s),
        lambda x, s: special.ndtr(-np.log(x) / s),
        0,
    ),
    "weibull_min": _Law(
        lambda x, c: np.log(c) + special.xlogy(c - 1, x) - x**c,
        lambda x, c: -np.expm1(-(x**c)),
        lambda x, c: np.exp(-(x**c)),
        0,
    ),
    "cauchy": _Law(
        lambda x: -math.log(math.pi) - np.log1p(x * x),
        lambda x: np.arctan2(1, -x) / math.pi,
        lambda x: np.arctan2(1, x) / math.pi,
    ),
    "gumbel_r": _Law(
        lambda x: -x - np.exp(-x), lambda x: np.exp(-np.exp(-x)), lambda x: -np.expm1(-np.exp(-x))
    ),
    "gompertz": _Law(
        lambda x, c: np.log(c) + x - c * np.expm1(x),
        lambda x, c: -np.expm1(-c * np.expm1(x)),
        lambda x, c: np.exp(-c * np.expm1(x)),
        0,
    ),
    "rayleigh": _Law(
        lambda x: np.log(x) - x * x / 2,
        lambda x: -np.expm1(-x * x / 2),
        lambda x: np.exp(-x * x / 2),
        0,
    ),
    "beta": _Law(
        lambda x, a, b: special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b),
        lambda x, a, b: special.betainc(a, b, x),
        lambda x, a, b: special.betainc(b, a, 1 - x),
        0,
        1,
    ),
}
_LAWS["erlang"] = _LAWS["gamma"]


class _Counts(NamedTuple):
    """A law on the whole numbers from 0 to `most`. The functions take k, then the parameters."""

    logpmf: Callable[..., Any]
    cdf: Callable[..., Any]
    sf: Callable[..., Any]
    is_valid: Callable[..., Any]
    most: Callable[..., Any]


def _log_binomial(k: Any, n: Any, p: Any) -> Any:
    ways = special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)
    return ways + special.xlogy(k, p) + special.xlog1py(n - k, -p)


_COUNTS = {
    "poisson": _Counts(
        lambda k, mu: special.xlogy(k, mu) - mu - special.gammaln(k + 1),
        lambda k, mu: special.gammaincc(k + 1, mu),
        lambda k, mu: special.gammainc(k + 1, mu),
        lambda mu: mu >= 0,
        lambda mu: math.inf,
    ),
    "binom": _Counts(
        _log_binomial,
        lambda k, n, p: special.betainc(n - k, k + 1, 1 - p),
        lambda k, n, p: special.betainc(k + 1, n - k, p),
        lambda n, p: (p >= 0) & (p <= 1) & (n >= 0) & (n == np.floor(n)),
        lambda n, p: n,
    ),
}
# Each function's value below and above the support.
_OUTSIDE = {
    "pdf": (0.0, 0.0),
    "logpdf": (-math.inf, -math.inf),
    "cdf": (0.0, 1.0),
    "sf": (1.0, 0.0),
}
_FUNCTIONS = {
    stats.rv_continuous: (*_OUTSIDE, "ppf"),
    stats.rv_discrete: ("pmf", "logpmf", "cdf", "sf"),
}


def _parameters(dist: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
    defaults = {"loc": 0.0} if isinstance(dist, stats.rv_discrete) else {"loc": 0.0, "scale": 1.0}
    names = [*(dist.shapes or "").replace(",", " ").split(), *defaults]
    given = {**defaults, **dict(zip(names, args, strict=False)), **keywords}
    if len(args) > len(names) or given.keys() != set(names):
        raise TypeError(f"the parameters of {dist.name} are {', '.join(names)}")
    return [pack(given[name]) * 1.0 for name in names]


def _of_counts(name: str, law: _Counts, k: Any, shapes: list[Any]) -> Any:
    whole, most = np.floor(k), law.most(*shapes)
    if name.endswith("pmf"):
        value = np.where((k < 0) | (k > most) | (k > whole), -math.inf, law.logpmf(k, *shapes))
        value = np.exp(value) if name == "pmf" else value
    else:
        below, above = _OUTSIDE[name]
        value = np.where(k >= most, above, getattr(law, name)(whole, *shapes))
        value = np.where(k < 0, below, value)
    return pack(np.where(law.is_valid(*shapes), value, math.nan))


def _evaluate(name: str, dist: Any, parameters: list[Any], x: Any) -> Any:
    standard = type(dist) is type(getattr(stats, dist.name, None))
    if not standard or dist.name not in (("norm",) if name == "ppf" else (*_LAWS, *_COUNTS)):
        refuse(
            f"`{name}` of the distribution {dist.name} cannot be compiled",
            "Write its formula with NumPy and `scipy.special`, or tabulate it in a `Table`",
        )
    if dist.name in _COUNTS:
        return _of_counts(name, _COUNTS[dist.name], pack(x) - parameters[-1], parameters[:-1])
    *shapes, loc, scale = parameters
    if name == "ppf":
        value = loc + scale * special.ndtri(x)
    else:
        law, z = _LAWS[dist.name], (pack(x) - loc) / scale
        value = getattr(law, "logpdf" if name == "pdf" else name)(z, *shapes)
        if name.endswith("pdf"):
            value = np.exp(value) / scale if name == "pdf" else value - np.log(scale)
        if law.low > -math.inf:
            value = np.where(z < law.low, _OUTSIDE[name][0], value)
        if law.high < math.inf:
            value = np.where(z > law.high, _OUTSIDE[name][1], value)
    for positive in (*shapes, scale):
        value = np.where(positive > 0, value, math.nan)
    return pack(value)


def _register(family: type, frozen_type: type, name: str) -> None:
    is_discrete = family is stats.rv_discrete

    @method(family, name, last_resort=is_discrete)
    def unfrozen(self: Any, x: Any, *args: Any, **keywords: Any) -> Any:
        return _evaluate(name, self, _parameters(self, args, keywords), x)

    @method(frozen_type, name, last_resort=is_discrete)
    def frozen(self: Any, x: Any) -> Any:
        return unfrozen(self.dist, x, *self.args, **self.kwds)


for _family, _example in (
    (stats.rv_continuous, stats.norm()),
    (stats.rv_discrete, stats.poisson(1)),
):
    for _name in _FUNCTIONS[_family]:
        _register(_family, type(_example), _name)


@method(stats.rv_continuous, "__call__", "freeze")
@method(stats.rv_discrete, "__call__", "freeze", last_resort=True)
def _freeze(self: Any, *args: Any, **keywords: Any) -> SimpleNamespace:
    parameters = _parameters(self, args, keywords)
    names = _FUNCTIONS[
        stats.rv_discrete if isinstance(self, stats.rv_discrete) else stats.rv_continuous
    ]
    return SimpleNamespace(
        **{name: helper(partial(_evaluate, name, self, parameters)) for name in names}
    )
