"""A model's code apart from its numbers, so that models such as `y[i] - c` can share one copy."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from ... import ir
from ...ir import Op
from ..model.model import Model
from ..vectors import LONGEST_UNROLLED, Vector, VectorVariable, longest_unrolled

# Integers travel as floats.
_LARGEST_INTEGER = 2**24

# An operand of a node, by its position.
Use = tuple[ir.Node, int]

_reads_few: WeakKeyDictionary[Model, bool] = WeakKeyDictionary()


class Outline:
    """A model as a function of the time and of arrays: its operands, and one for its values.

    Args:
        sizes: Those of the model's vectors, with its context last. None if it takes no operands.
        usual: What its values are unless it stores others: that number, or else its first vector.

    Attributes:
        reads: For each vector, the items that it reads, or None if those are many or not fixed.
    """

    def __init__(self, model: Model, sizes: Sequence[int] | None, usual: float | None) -> None:
        def body(t: ir.Node, *arrays: Any) -> list[ir.Node]:
            *given, out = arrays
            vectors = map(Vector.viewing, given if model.context else given[:1])
            values, failed = model() if sizes is None else model.opened(t, *vectors)
            values.store(out)

            def is_idle(node: ir.Node) -> bool:
                if node.op is not Op.STORE or node.args[0] is not out:
                    return False
                _, index, value = node.args
                if usual is not None:
                    return value is ir.const(usual, out.type)
                if value.op is Op.GATHER and value.args[1] is index:
                    value, index = value.args[0], ir.positions(given[0].size)
                return value.op is Op.LOAD and value.args == (given[0], index)

            block = ir.active_builder.get().block
            block[:] = [node for node in block if not is_idle(node)]
            return [failed]

        arrays = [ir.ArrayOf(model.real, size) for size in (*(sizes or ()), model.size)]
        self._function = ir.function(model.name, [model.real, *arrays], body)
        self._time, *self._vectors, self._out = self._function.params
        self._nodes = list(ir.walk(self._function.body))
        self.reads = [self._items_of(vector) for vector in self._vectors]

    def _items_of(self, vector: ir.Node) -> list[int] | None:
        users = [node for node in self._nodes if vector in node.args]
        if not all(node.op is Op.LOAD and ir.is_const(node.args[1]) for node in users):
            return None
        items = list(dict.fromkeys(node.args[1].attr for node in users))
        return items if len(items) <= LONGEST_UNROLLED else None

    def split(self, picked: Sequence[bool], size: int) -> tuple[Hashable, dict[Use, ir.Node]]:
        """What is equal for outlines that can share their code, and the constants left out of that.

        Args:
            picked: For each vector, whether the code is given only the items that it `reads`.
            size: How many values the shared code gives.
        """
        names: dict[ir.Node, Hashable] = {x: i for i, x in enumerate(self._function.params)}
        slots, key, constants = self._slots(picked), [], {}
        for node in self._nodes:
            names[node] = len(names)
            args = [names.get(arg, arg) for arg in node.args]
            for position, arg in enumerate(node.args):
                if node in slots:
                    args[1] = slots[node]
                elif ir.is_const(arg) and self._may_differ(node, position, size):
                    constants[node, position], args[position] = arg, arg.type
            attr = ir.fingerprint(node.attr) if node.op is Op.CALL else node.attr
            extent = node.size if isinstance(node, ir.Memory) else tuple(map(len, node.blocks))
            key.append((node.op, node.type, node.shape, attr, extent, *args))
        (failed,) = self._function.results
        return (*key, names.get(failed, failed)), constants

    def _slots(self, picked: Sequence[bool]) -> dict[ir.Node, int]:
        """For each load from a vector that is picked, which of the picked items it is."""
        reads = zip(self._vectors, self.reads, picked, strict=True)
        items = {vector: each for vector, each, is_picked in reads if is_picked and each}
        loads = (node for node in self._nodes if node.op is Op.LOAD and node.args[0] in items)
        return {node: items[node.args[0]].index(node.args[1].attr) for node in loads}

    def _may_differ(self, node: ir.Node, position: int, size: int) -> bool:
        """Whether the code would be as good and as exact without knowing this constant."""
        constant, memory = node.args[position], node.args[0]
        if constant.type.is_float:
            is_known = (node.op is Op.POW and position == 1) or (
                node.op is Op.MUL and constant.attr == 0
            )
            return constant.type is self._time.type and not is_known
        if not constant.type.is_integer or abs(constant.attr) > _LARGEST_INTEGER:
            return False
        if isinstance(memory, ir.Memory) and node.op in ir.ACCESSES:
            # A short array stays in registers only as long as its indices are constants.
            return (size if memory is self._out else memory.size) > longest_unrolled()
        return node.op in (Op.READ, Op.GATHER, Op.ADD, Op.SUB, *ir.EQUALITIES, *ir.ORDERINGS)

    def emit(
        self,
        t: ir.Node,
        vectors: Sequence[Vector],
        picked: Sequence[bool],
        changes: Mapping[Use, ir.Node],
        values: VectorVariable,
    ) -> ir.Node:
        """Copy the code here, with other numbers for some constants. Give whether it failed."""
        given = dict(zip(self._vectors, vectors, strict=True))
        copier = _Copier(given, self._slots(picked), changes, self._out, values)
        copier.new.update({self._time: t, self._out: self._out})
        for (param, vector), is_picked in zip(given.items(), picked, strict=True):
            copier.new[param] = param if is_picked else vector.in_memory()
        copier.block(self._function.body)
        failed: ir.Node = copier.value(self._function.results[0])
        return failed


class _Copier(ir.Rewriter):
    def __init__(
        self,
        vectors: Mapping[ir.Node, Vector],
        slots: Mapping[ir.Node, int],
        changes: Mapping[Use, ir.Node],
        out: ir.Node,
        values: VectorVariable,
    ) -> None:
        super().__init__()
        self._vectors, self._slots, self._changes = vectors, slots, changes
        self._out, self._values = out, values

    def function(self, old: ir.Function) -> ir.Function:
        return old

    def node(self, old: ir.Node, args: list[Any]) -> Any:
        args = [self._changes.get((old, position), arg) for position, arg in enumerate(args)]
        if old.op not in ir.ACCESSES:
            return super().node(old, args)
        memory, index = old.args[0], args[1].attr if ir.is_const(args[1]) else args[1]
        if memory is self._out:
            return self._values.put(index, args[2])
        if memory in self._vectors and isinstance(index, int):
            return self._vectors[memory][self._slots.get(old, index)]
        return super().node(old, args)


def reads_few(model: Model) -> bool:
    """Whether a model of `(t, y)` reads only a few fixed items of y."""
    if model.width > LONGEST_UNROLLED and model not in _reads_few:
        sizes = [model.width, *([model.context.size] if model.context else [])]
        _reads_few[model] = Outline(model, sizes, 0).reads[0] is not None
    return _reads_few.get(model, True)
