"""The parameters of functions of long vectors."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise

from ..core.leaves import is_const
from ..core.nodes import Function, Node, Shaped, Signature, Type, parameter, walk
from ..core.ops import Op
from ..core.structure import MOST_UNROLLED


def signature_for(type: Type, sizes: Iterable[int]) -> list[Signature]:
    """An array for each vector that is long, and a number for each item of the others."""
    found: list[Signature] = []
    for size in sizes:
        found += [Shaped(type, (size,))] if size > MOST_UNROLLED else [type] * size
    return found


def narrowed(function: Function) -> Function:
    """The function with a parameter for each item that it takes of an array used in no other way.

    Analyses can tell those apart. The items between them stay arrays. The body is changed in place.
    """
    picks: dict[Node, list[Node]] = {param: [] for param in function.params if param.shape}
    if not picks:
        return function
    nodes = list(walk(function.body))
    for node in nodes:
        if node.op is Op.GATHER and node.args[0] in picks and is_const(node.args[1]):
            picks[node.args[0]].append(node)
        else:
            for arg in node.args:
                picks.pop(arg, None)
    params: list[Node] = []
    new: dict[Node, Node] = {}
    for param in function.params:
        if param not in picks or param in function.results:
            params.append(param)
            continue
        places = {pick.args[1].attr for pick in picks[param]}
        edges = sorted({0, param.count, *places, *(place + 1 for place in places)})
        pieces = {
            a: parameter(Shaped(param.type, (b - a,) * (b - a > 1))) for a, b in pairwise(edges)
        }
        new.update((pick, pieces[pick.args[1].attr]) for pick in picks[param])
        params += pieces.values()
    for node in nodes:
        node.args = tuple([new.get(arg, arg) for arg in node.args])
    for block in (function.body, *(inner for node in nodes for inner in node.blocks)):
        block[:] = [node for node in block if node not in new]
    results = tuple(new.get(result, result) for result in function.results)
    return Function(function.name, tuple(params), function.body, results)
