"""A scalar function together with its partial derivatives, by whichever mode is cheaper."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from .. import ir
from ..ir import Node
from ..ir.autodiff.activity import flow_of
from ..ir.autodiff.forward import jvp
from ..ir.autodiff.reverse import vjp


class Linearization(NamedTuple):
    """A function whose results are a value, the partials that vary, and last the failure flag.

    Attributes:
        partials: For each argument asked for, the position of its partial among the results; or, as
            a float, the partial itself if it is the same everywhere.
    """

    function: ir.Function
    partials: tuple[int | float, ...]


@lru_cache(maxsize=64)
def linearize(function: ir.Function, wrt: tuple[int, ...]) -> Linearization:
    """`function` gives a value and a failure flag.

    Forward mode carries a tangent for each argument, so it loses as they grow in number, except
    through a long loop, which reverse mode has to run several times. Only it takes limits.
    """
    modes = ["forward"] if flow_of(function).has_indeterminate_forms else ["forward", "reverse"]
    candidates = [in_mode(function, wrt, mode) for mode in modes]
    return min(candidates, key=lambda each: ir.run_cost(each.function.body))


def in_mode(function: ir.Function, wrt: Sequence[int], mode: str) -> Linearization:
    partials: list[int | float] = []

    def body(*x: Node) -> list[Node]:
        if mode == "forward":
            units = [[1 if i == along else None for i in range(len(x))] for along in wrt]
            (value, failed), tangents = jvp(function, x, units, limits=True)
            found = [tangent for tangent, _ in tangents]
        else:
            (value, failed), cotangents = vjp(function, x, [1, None], wrt=wrt)
            found = [cotangents[i] for i in wrt]
        positions: dict[Node, int] = {}
        for partial in found:
            if partial is None or ir.is_const(partial):
                partials.append(0.0 if partial is None else partial.attr)
            else:
                partials.append(positions.setdefault(partial, len(positions) + 1))
        return [value, *positions, failed]

    return Linearization(ir.function(function.name, function.signature, body), tuple(partials))


@lru_cache(maxsize=64)
def products(real: ir.Type, partials: tuple[float | None, ...]) -> ir.Function:
    """Multiplies a cotangent by each partial: a constant, or for None the next operand."""

    def body(cotangent: Node, *stored: Node) -> list[Node]:
        operands = iter(stored)
        factors = [next(operands) if each is None else each for each in partials]
        # An item that the caller masks out has no say, even if its derivative is not finite.
        return [ir.select(ir.equal(cotangent, 0), 0, cotangent * each) for each in factors]

    return ir.function("products", [real] * (1 + partials.count(None)), body)
