"""Finds the values that may differ between lanes. The others are uniform, and stay scalar."""

from __future__ import annotations

from collections import defaultdict

from ... import ir
from ...ir import Node, Op

_PER_LANE = frozenset({Op.LANE, Op.ASSIGN})
_ACROSS_LANES = frozenset({Op.LOCKSTEP_MIN, Op.ANY, Op.COUNT, Op.FIRST})


def find_varying(main: ir.Function) -> set[Node]:
    """The values, variables and arrays in which two active lanes may differ.

    A function is compiled once, so its parameter varies if any caller's operand does.
    """
    graph = _Dependencies()
    for function in [*ir.callees(main.body), main]:
        graph.seeds += [param for param in function.params if isinstance(param, ir.Memory)]
        graph.add_block(function.body, [])
    return ir.reachable(graph.seeds, graph.dependents.get)


class _Dependencies:
    def __init__(self) -> None:
        self.seeds: list[Node] = []
        self.dependents: defaultdict[Node, list[Node]] = defaultdict(list)
        self._declared_depth: dict[Node, int] = {}

    def add_block(self, block: ir.Block, guards: list[Node]) -> None:
        """`guards` are the conditions and bounds of the statements around the block."""
        for node in block:
            sources, target = node.args, node
            if node.op in _PER_LANE:
                self.seeds.append(node)
            elif node.op in _ACROSS_LANES:
                continue
            elif node.op in ir.DECLARATIONS:
                self._declared_depth[node] = len(guards)
            elif node.op in ir.WRITES:
                target = node.args[0]
                if target not in self._declared_depth:
                    continue
                # Lanes part ways if only some of those that see the declaration get here.
                sources = (*node.args[1:], *guards[self._declared_depth[target] :])
            elif node.op is Op.CALL:
                for operand, param in zip(node.args, node.attr.params, strict=True):
                    self.dependents[operand].append(param)
                    if isinstance(operand, ir.Memory):
                        self.seeds.append(operand)
                continue
            elif node.op is Op.RESULT:
                sources = (node.args[0].attr.results[node.attr],)
            elif node.blocks:
                for inner in node.blocks:
                    self.add_block(inner, [*guards, *node.args])
                # Lanes that start a loop together count alike for as long as they are in it.
                sources = node.args[:1] if node.op is Op.FOR else ()
            for source in sources:
                self.dependents[source].append(target)
