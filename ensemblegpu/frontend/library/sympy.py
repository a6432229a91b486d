"""SymPy's expressions, where a model gives a number for each of their symbols."""

from __future__ import annotations

import functools
from typing import Any

import sympy

from ..evaluator.calls import call
from ..evaluator.containers import elements, solid
from ..values.registry import method
from ..values.trace import refuse


@functools.lru_cache(maxsize=1024)
def _function(expression: Any, symbols: tuple[Any, ...]) -> Any:
    return sympy.lambdify(symbols, expression, ["scipy", "numpy"])


@method(sympy.Expr, "subs")
def _subs(expression: Any, *given: Any) -> Any:
    if len(given) == 2:
        pairs = [given]
    elif isinstance(given[0], dict):
        pairs = list(solid(given[0]).items())
    else:
        pairs = [tuple(elements(pair)) for pair in elements(given[0])]
    # The first value for a symbol is the one that counts.
    values = dict(reversed(pairs))
    symbols = tuple(sorted(expression.free_symbols, key=sympy.default_sort_key))
    is_plain = all(isinstance(key, sympy.Symbol) for key in values)
    if not is_plain or not values.keys() >= set(symbols) or expression.is_Matrix:
        refuse(
            "`subs` is compiled only where it gives a number for every symbol of one expression",
            "Turn the expression into a function beforehand, with `sympy.lambdify`",
        )
    return call(_function(expression, symbols), *(values[each] * 1.0 for each in symbols))


method(sympy.Expr, "evalf", "n")(lambda expression, n=15, subs=(): _subs(expression, subs))
