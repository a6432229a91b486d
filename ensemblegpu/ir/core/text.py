"""IR as text, for reading and as the key under which compiled code is cached."""

from __future__ import annotations

from hashlib import blake2b

from .nodes import Block, Function, Kernel, Memory, Node, callees
from .ops import LEAVES, Op


def dump(routine: Function | Kernel) -> str:
    """The text shows all that a pass may depend on, so equal texts compile to equal code."""
    functions = {function: f"f{i}" for i, function in enumerate(callees(*routine.blocks))}
    return "\n".join(_Listing(each, functions).text for each in (*functions, routine))


def fingerprint(routine: Function | Kernel) -> str:
    return blake2b(dump(routine).encode(), digest_size=16).hexdigest()


class _Listing:
    def __init__(self, routine: Function | Kernel, functions: dict[Function, str]) -> None:
        self._functions = functions
        self._names: dict[Node, str] = {}
        self._lines: list[str] = []
        if isinstance(routine, Function):
            params = ", ".join(self._define(param) for param in routine.params)
            self._section(f"{functions.get(routine, 'function')}({params}):", routine.body)
            self._lines.append("  return " + " ".join(map(self._name, routine.results)))
        else:
            self._section("setup:", routine.setup)
            self._section("start:", routine.start)
            if routine.running is not None:
                self._section(f"while {self._name(routine.running)}:", routine.step)
            self._section("finish:", routine.finish)
        self.text = "\n".join(self._lines)

    def _define(self, node: Node) -> str:
        name = self._names[node] = f"%{len(self._names)}"
        extent = f"[{node.size}]" if isinstance(node, Memory) else node.shape or ""
        return f"{name}:{node.type.name}{extent}"

    def _name(self, node: Node) -> str:
        if node.op in LEAVES:
            return f"{node.op}({node.attr!r}:{node.type.name})"
        return self._names[node]

    def _section(self, title: str, block: Block, indent: str = "") -> None:
        self._lines.append(indent + title)
        for node in block:
            words = [self._define(node), "=", str(node.op), *map(self._name, node.args)]
            if node.attr is not None:
                words.append(self._functions[node.attr] if node.op is Op.CALL else f"#{node.attr}")
            if node.continuity is not None:
                words.append(f"[{node.continuity.name.lower()}]")
            self._lines.append(indent + "  " + " ".join(words))
            for title, inner in zip(("do:", "else:"), node.blocks, strict=False):
                if inner:
                    self._section(title, inner, indent + "  ")
