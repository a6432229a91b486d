"""Tells the NaN that pads a short list of times from a time that is missing."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any

from ... import ir
from ...ir import Op
from ...ir.core.structure import like
from .parts import ArrayPart, Cell, NumberPart, Part, RecordPart, SequencePart

if TYPE_CHECKING:
    from ..reader import Traced
    from .buffers import Inputs


class _Source(enum.IntFlag):
    """Where a NaN came from. One that arithmetic made, as `sqrt(-1)` does, has no source."""

    MISSING = 1  # A number among the inputs, or the inside of an array.
    PADDING = 2  # The end of an array or list among the inputs.
    CONSTANT = 4  # The code or its constants. It is padding if it ends the result.


def padded_with_infinity(traced: Traced) -> ir.Function:
    """A function that lists times, with `inf` for its padding. Any NaN that is left is an error."""
    function = ir.without_calls(traced.function)

    def body() -> list[ir.Node]:
        sources = _Sources(traced.trace.inputs)
        *times, failed = sources.inline(function, [])
        is_trailing = ir.TRUE
        for i in reversed(range(len(times))):
            source, time = sources.of(function.results[i]), times[i]
            if time.shape:
                places = ir.positions(time.shape)
                is_trailing = places > ir.reduce(
                    Op.MAX, ir.select(ir.equal(time, time), places, -1)
                )
            else:
                is_trailing &= ir.unequal(time, time)
            if source is not _NONE:
                pads = _has(source, _Source.PADDING) | _has(source, _Source.CONSTANT) & is_trailing
                is_padding = ir.unequal(time, time) & pads & ~_has(source, _Source.MISSING)
                times[i] = ir.select(is_padding, math.inf, time)
        return [*times, failed]

    return ir.function(function.name, [], body)


_NONE = ir.const(0, ir.I32)


def _has(sources: ir.Node, source: _Source) -> ir.Node:
    return ir.unequal(sources & source.value, 0)


def _if_nan(value: ir.Node, source: _Source) -> ir.Node:
    return ir.select(ir.unequal(value, value), source.value, _NONE)


class _Sources(ir.Rewriter):
    """Copies a function, and beside each value the sources of any NaN that went into it."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self._sources: dict[ir.Node, Any] = {}
        self._row_lengths: dict[str, int] = {}
        self._next_cells: dict[Cell, Cell | None] = {}
        self._named = {name for name, held in inputs.buffers.items() if held.swept}
        for part in _parts([*inputs.args, *(part for _, part in inputs.others)]):
            if isinstance(part, ArrayPart) and part.value.ndim:
                self._row_lengths[part.buffer] = part.value.shape[-1]
            elif isinstance(part, NumberPart):
                self._named.add(part.cell[0])
            elif isinstance(part, SequencePart) and _is_list(part):
                cells = [each.cell for each in part.parts if isinstance(each, NumberPart)]
                self._next_cells.update(zip(cells, [*cells[1:], None], strict=True))

    def of(self, old: ir.Node) -> Any:
        if old.op in ir.CONSTANTS and old.type.is_float:
            return _if_nan(old, _Source.CONSTANT)
        return self._sources.get(old, _NONE)

    def node(self, old: ir.Node, args: list[Any]) -> Any:
        new, sources = super().node(old, args), [self.of(arg) for arg in old.args]
        match old.op:
            case Op.READ:
                self._sources[old] = self._of_input(new, *args)
            case Op.SELECT:
                chosen = ir.select(args[0], *sources[1:])
                is_plain = sources[0] is _NONE
                self._sources[old] = (
                    chosen if is_plain else chosen | sources[0] & _Source.MISSING.value
                )
            case Op.VARIABLE:
                self._sources[old] = ir.variable(sources[0])
            case Op.GET:
                self._sources[old] = sources[0].get()
            case Op.SET:
                sources[0].set(sources[1])
            case Op.ARRAY:
                self._sources[old] = ir.array(ir.I32, new.size)
            case Op.LOAD:
                self._sources[old] = sources[0][args[1]]
            case Op.STORE:
                sources[0][args[1]] = sources[2]
            case Op.GATHER | Op.SCATTER if any(each is not _NONE for each in sources):
                index = args[1:] if old.op is Op.GATHER else sources[1:]
                self._sources[old] = like(old, [sources[0], *index])
            case Op.REDUCE | Op.CONTRACT | Op.FOURIER if any(each is not _NONE for each in sources):
                is_any = (ir.any_within(ir.unequal(each, 0), old.shape) for each in sources)
                self._sources[old] = ir.select(reduce(or_, is_any), _Source.MISSING.value, _NONE)
            case _ if given := [each for each in sources if each is not _NONE and not old.blocks]:
                self._sources[old] = reduce(or_, given)
        return new

    def _of_input(self, value: ir.Node, buffer: ir.Memory, index: ir.Node) -> ir.Node:
        cell = (buffer.attr, None if index.shape else index.attr)
        if cell in self._next_cells:
            after = self._next_cells[cell] or cell
            following = ir.buffer(after[0], value.type)[after[1]]
        elif length := self._row_lengths.get(buffer.attr):
            is_last = ir.equal(ir.op(Op.REMAINDER, index + 1, length), 0)
            following = buffer[ir.select(is_last, index, index + 1)]
        else:
            return _if_nan(
                value, _Source.MISSING if buffer.attr in self._named else _Source.CONSTANT
            )
        # Of NaNs inside an array, the last is followed by a number.
        is_trailing = ir.unequal(following, following)
        return ir.select(
            is_trailing, _if_nan(value, _Source.PADDING), _if_nan(value, _Source.MISSING)
        )


def _is_list(part: SequencePart) -> bool:
    """Named tuples and series hold separate inputs, of which the last is no padding."""
    is_flat = all(isinstance(each, NumberPart) for each in part.parts)
    return type(part.value) in (list, tuple) and bool(part.parts) and is_flat


def _parts(parts: list[Part]) -> Iterator[Part]:
    for part in parts:
        yield part
        if isinstance(part, SequencePart):
            yield from _parts(part.parts)
        elif isinstance(part, RecordPart):
            yield from _parts(list(part.parts.values()))
