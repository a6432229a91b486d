"""The numbers that a kernel is given at run time, so that new ones need no new kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, cast

import numpy as np

from ... import ir
from ...ir import Op
from ..evaluator.frames import cell_table
from ..values.storage import side_table, stand_in
from ..values.trace import NoDerivative, current, refuse
from .packing import MOST_SYMBOLIC, NUMBERS, Input, Packing, flattened, resolve_names
from .parts import Cell, NumberPart, Part, RecordPart


def _picked(held: Input, index: int) -> np.ndarray:
    return held.values if index < 0 else held.values[index]


class Inputs(Packing):
    """The buffers of one problem, and which of their numbers its kernel takes as constants.

    Attributes:
        fixed: The cells that the model is read with as constants. Index -1 is a whole buffer.
        relied: The cells whose present values some function was specialised to.
        observed: What else some function relies on: for a cell and a function of it, the result.
    """

    def __init__(
        self,
        args: tuple[Any, ...],
        functions: Sequence[Any],
        swept: Mapping[str, np.ndarray],
        differentiated: Sequence[str],
    ) -> None:
        super().__init__(args, swept, resolve_names(args, functions, swept, differentiated))
        self.textures: dict[str, np.ndarray] = {}
        self.fixed: set[Cell] = set()
        self.relied: set[Cell] = set()
        self.observed: dict[tuple[str, int, Callable[[np.ndarray], Any]], Any] = {}
        self._data: dict[Any, tuple[str, np.ndarray]] = {}
        self._differentiated = {
            cell: name for name in differentiated for cell in self.locate(name, True).cells
        }

    @cached_property
    def of_one_dict(self) -> tuple[Any, ...] | None:
        """If the inputs are a dict of numbers, all about them that a reading may depend on."""
        part = self.args[0] if len(self.args) == 1 and not self.others else None
        if not isinstance(part, RecordPart) or type(part.value) is not dict:
            return None
        entries = [(key, x) for key, x in part.parts.items() if isinstance(x, NumberPart)]
        if len(entries) < len(part.value):
            return None
        cells = tuple((key, x.cell, x.kind, type(x.value)) for key, x in entries)
        return cells, np.array(self._numbers).tobytes(), frozenset(self._differentiated)

    @property
    def specialisation(self) -> tuple[int, ...]:
        """It changes when a reading adds data, or takes more than an exponent for a constant."""
        return len(self.buffers), len(self.textures), len(self.fixed), len(self.observed)

    def args_with(self, keys: Iterable[str] | None) -> Sequence[Part]:
        """`keys` are the only entries that a function reads, if the inputs are `of_one_dict`."""
        return self.args if keys is None else [cast(RecordPart, self.args[0]).only(sorted(keys))]

    def bind(self, keys: Iterable[str] | None = None) -> tuple[Any, ...]:
        """Put the inputs in place in the current trace, and return the arguments."""
        made = current().bound
        args = tuple([part.symbolic(self.fixed, made) for part in self.args_with(keys)])
        for root, part in self.others:
            value = part.symbolic(self.fixed, made)
            for owner in root.owners:
                if root.kind == "cell":
                    stand_in(cell_table(owner))["value"] = value
                else:
                    stand_in(owner if root.kind == "entry" else side_table(owner))[root.key] = value
        return args

    def add_data(self, array: np.ndarray) -> str:
        interface = array.__array_interface__
        key = (interface["data"][0], interface["shape"], interface["strides"], interface["typestr"])
        if array.size <= MOST_SYMBOLIC:
            key = flattened(array).tobytes()  # type: ignore[assignment]
        if key not in self._data:
            self._data[key] = (f"input_data{len(self._data)}", array)
            self.buffers[self._data[key][0]] = Input(flattened(array), None)
        return self._data[key][0]

    def is_real_row(self, buffer: str) -> bool:
        """Whether the buffer holds a member's row of a swept column of real arrays."""
        name = self.buffers[buffer].swept if buffer in self.buffers else None
        return name is not None and np.ndim(self.swept[name]) > 0 and np.isrealobj(self.swept[name])

    def add_derived(self, buffer: str, derive: Callable[[np.ndarray], np.ndarray]) -> str:
        """A buffer that the host fills from the swept rows of another, by `derive`."""
        swept = self.buffers[buffer].swept
        for name, held in self.buffers.items():
            if (held.swept, held.derive) == (swept, derive):
                return name
        name = f"input_derived{len(self.buffers)}"
        self.buffers[name] = Input(derive(self.buffers[buffer].values[None]), swept, derive)
        return name

    @contextmanager
    def scratch(self) -> Iterator[None]:
        """Forget the data that is added meanwhile."""
        kept = self.buffers, self._data
        self.buffers, self._data = dict(self.buffers), dict(self._data)
        observed = dict(self.observed)
        try:
            yield
        finally:
            self.buffers, self._data = kept
            self.observed = observed

    def add_texture(self, array: np.ndarray) -> str:
        name = next((name for name, held in self.textures.items() if held is array), None)
        name = name or f"input_texture{len(self.textures)}"
        self.textures[name] = array
        return name

    def _is_constant(self, cell: Cell) -> bool:
        held = self.buffers.get(cell[0])
        return held is not None and held.swept is None and not self._derivatives([cell])

    def _derivatives(self, cells: Iterable[Cell]) -> list[str]:
        """The differentiated names that cover any of the cells."""
        if not self._differentiated:
            return []
        names = [self._differentiated[cell] for cell in cells if cell in self._differentiated]
        whole = {buffer for buffer, index in cells if index < 0}
        return names or [
            n for cell, n in self._differentiated.items() if whole and cell[0] in whole
        ]

    def can_fix(self, cells: set[Cell], purpose: str = "") -> bool:
        """Whether a value made from the cells can be a constant. If it must be, say what for."""
        if purpose and (names := self._derivatives(cells)):
            refuse(
                f"{names[0]!r} cannot be differentiated: it is a count or an index, needed for"
                f" {purpose}",
                "Leave it out of the inputs to differentiate",
                NoDerivative,
            )
        return all(map(self._is_constant, cells))

    def rely_on(self, cell: Cell) -> float:
        self.relied.add(cell)
        return self.buffers[cell[0]].values[cell[1]]

    def observe(self, buffer: str, index: int, summary: Callable[[np.ndarray], Any]) -> Any:
        """A fact about a cell, which new `args` must share. It is None if the cell is swept."""
        held = self.buffers.get(buffer)
        if held is None or held.swept is not None:
            return None
        if (buffer, index, summary) not in self.observed:
            self.observed[buffer, index, summary] = summary(_picked(held, index))
        return self.observed[buffer, index, summary]

    def whole_exponent(self, node: ir.Node, most: int) -> int | None:
        if node.op is not Op.READ or node.args[1].op is not Op.CONST:
            return None
        cell = (node.args[0].attr, node.args[1].attr)
        if not self._is_constant(cell):
            return None
        value = self.buffers[cell[0]].values[cell[1]]
        return int(self.rely_on(cell)) if abs(value) <= most and value == int(value) else None

    def fix(self, cells: set[Cell], attempt: int) -> bool:
        """Make more cells constants. The more attempts it has taken, the more are guessed at."""
        cells = cells | {cell for cell in self.integers if (cell[1] < 0 and cell[0] in dict(cells))}
        if attempt >= 3:
            cells |= self.integers
        if attempt >= 8:
            cells |= {(name, -1) for name in self.buffers}
            cells |= {(NUMBERS, i) for i in range(len(self._numbers))}
        for buffer, index in list(cells):
            if index < 0 and self.buffers[buffer].values.size <= MOST_SYMBOLIC:
                cells |= {(buffer, i) for i in range(self.buffers[buffer].values.size)}
        new = set(filter(self._is_constant, cells)) - self.fixed
        self.fixed |= new
        self.relied |= new
        return bool(new)

    def rebind(self, args: tuple[Any, ...]) -> dict[str, np.ndarray] | None:
        try:
            other = Packing(args, self.swept, self.wanted)
        except ValueError:
            return None
        if other.structure != self.structure:
            return None
        buffers = {**self.buffers, **other.buffers}
        for name, index in self.relied:
            if (
                _picked(buffers[name], index).tobytes()
                != _picked(self.buffers[name], index).tobytes()
            ):
                return None
        for (name, index, summary), fact in self.observed.items():
            if name in other.buffers and summary(_picked(buffers[name], index)) != fact:
                return None
        return {name: held.values for name, held in buffers.items()}
