"""Densities and distribution functions of the common laws in `scipy.stats`."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from ..arrays import pack
from ..registry import implements, method
from ..trace import refuse
from ..values import Bound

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
    "beta": _Law(
        lambda x, a, b: special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b),
        lambda x, a, b: special.betainc(a, b, x),
        lambda x, a, b: special.betainc(b, a, 1 - x),
        0,
        1,
    ),
}
# Each function's value below and above the support.
_OUTSIDE = {
    "pdf": (0.0, 0.0),
    "logpdf": (-math.inf, -math.inf),
    "cdf": (0.0, 1.0),
    "sf": (1.0, 0.0),
}
_FUNCTIONS = (*_OUTSIDE, "ppf")


def _parameters(dist: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
    defaults = {"loc": 0.0} if isinstance(dist, stats.rv_discrete) else {"loc": 0.0, "scale": 1.0}
    names = [*(dist.shapes or "").replace(",", " ").split(), *defaults]
    given = {**defaults, **dict(zip(names, args, strict=False)), **keywords}
    if len(args) > len(names) or given.keys() != set(names):
        raise TypeError(f"the parameters of {dist.name} are {', '.join(names)}")
    return [pack(given[name]) * 1.0 for name in names]


def _evaluate(name: str, dist: Any, parameters: list[Any], x: Any) -> Any:
    standard = type(dist) is type(getattr(stats, dist.name, None))
    if not standard or dist.name not in (("norm",) if name == "ppf" else _LAWS):
        refuse(
            f"`{name}` of the distribution {dist.name} cannot be compiled",
            "Write its formula with NumPy and `scipy.special`, or tabulate it in a `Table`",
        )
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


implements(_evaluate, always=True)(_evaluate)


def _register(name: str) -> None:
    @method(stats.rv_continuous, name)
    def unfrozen(self: Any, x: Any, *args: Any, **keywords: Any) -> Any:
        return _evaluate(name, self, _parameters(self, args, keywords), x)

    @method(type(stats.norm()), name)
    def frozen(self: Any, x: Any) -> Any:
        return unfrozen(self.dist, x, *self.args, **self.kwds)


for _name in _FUNCTIONS:
    _register(_name)


@method(stats.rv_continuous, "__call__", "freeze")
def _freeze(self: Any, *args: Any, **keywords: Any) -> SimpleNamespace:
    parameters = _parameters(self, args, keywords)
    return SimpleNamespace(
        **{name: Bound(_evaluate, name, self, parameters) for name in _FUNCTIONS}
    )


@method(type(stats.poisson), "pmf")
def _poisson_mass(self: Any, k: Any, *args: Any, **keywords: Any) -> Any:
    mu, loc = _parameters(self, args, keywords)
    k = pack(k) - loc
    mass = np.exp(special.xlogy(k, mu) - mu - special.gammaln(k + 1))
    return pack(np.where(mu >= 0, np.where((k < 0) | (k > np.floor(k)), 0.0, mass), math.nan))


@method(type(stats.binom), "pmf")
def _binomial_mass(self: Any, k: Any, *args: Any, **keywords: Any) -> Any:
    n, p, loc = _parameters(self, args, keywords)
    k = pack(k) - loc
    mass = special.binom(n, k) * p**k * (1 - p) ** (n - k)
    mass = np.where((k < 0) | (k > n) | (k > np.floor(k)), 0.0, mass)
    return pack(np.where((p >= 0) & (p <= 1) & (n >= 0) & (n == np.floor(n)), mass, math.nan))
