"""An argument or named variable as a tree of parts, each a constant or some cells of a buffer."""

from __future__ import annotations

import copy
from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np

from ..evaluator.objects import fields
from ..values.conversions import convert, tagged
from ..values.dtypes import Held, from_dtype, kind_held, promoted, to_dtype
from ..values.frameworks import Framework
from ..values.storage import Stored, input_scalar, stand_in
from ..values.symbolic import COMPLEX, PYTHON_TYPES, Array, Kind
from ..values.trace import current

Cell = tuple[str, int]


class Part:
    """A constant. Subclasses hold inputs."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def symbolic(self, fixed: Container[Cell], made: dict[int, Any]) -> Any:
        """What the model is read with. `made` keeps a container that is met twice one object."""
        return self.value

    def example(self, buffers: Mapping[str, np.ndarray]) -> Any:
        """A copy that holds the numbers in `buffers`, to call the real function with."""
        return self.value

    def cells(self) -> np.ndarray | None:
        """The cell of each real number, in an array of the part's shape."""
        return None


def _cell_array(cells: list[Cell], shape: tuple[int, ...]) -> np.ndarray:
    return np.fromiter(cells, object, len(cells)).reshape(shape)


def _number_at(buffers: Mapping[str, np.ndarray], cell: Cell, kind: Kind) -> Any:
    values, index = buffers[cell[0]], cell[1]
    return complex(*values[index : index + 2]) if kind is COMPLEX else values[index]


def _type_read(dtype: np.dtype[Any], kind: Kind) -> Held:
    """An input's own type, unless it is read as another kind, to be differentiated."""
    held = from_dtype(dtype)
    return held if kind_held(held) is kind else kind


class NumberPart(Part):
    def __init__(self, value: Any, cell: Cell, kind: Kind) -> None:
        self.value, self.cell, self.kind = value, cell, kind
        self.numpy = isinstance(value, np.generic)

    @property
    def held(self) -> Held:
        return _type_read(self.value.dtype, self.kind) if self.numpy else self.kind

    def symbolic(self, fixed: Container[Cell], made: dict[int, Any]) -> Any:
        if self.cell in fixed:
            return self.value
        number = input_scalar(self.cell[0], self.cell[1], self.kind, self.numpy)
        return tagged(number, self.held) if self.numpy else number

    def example(self, buffers: Mapping[str, np.ndarray]) -> Any:
        number = _number_at(buffers, self.cell, self.kind)
        return (to_dtype(self.held).type if self.numpy else PYTHON_TYPES[self.kind])(number)

    def cells(self) -> np.ndarray | None:
        return None if self.kind is COMPLEX else _cell_array([self.cell], ())


class ArrayPart(Part):
    """An array in one buffer, but for the elements in `patches`, which are swept on their own."""

    def __init__(self, value: np.ndarray, buffer: str, values: np.ndarray, kind: Kind) -> None:
        self.value, self.buffer, self.kind, self.own_kind = value, buffer, kind, kind
        self.view = (values.view(complex) if kind is COMPLEX else values).reshape(value.shape)
        self.patches: dict[int, NumberPart] = {}
        self._patch_types: list[Held] = []

    @property
    def held(self) -> Held:
        return promoted([_type_read(self.value.dtype, self.own_kind), *self._patch_types])

    def admit(self, dtype: np.dtype[Any]) -> None:
        """Make room for swept elements of this type, which must not be truncated."""
        self._patch_types.append(from_dtype(dtype))
        self.kind = kind_held(self.held)

    def cell(self, position: int) -> Cell:
        return self.buffer, position * (2 if self.own_kind is COMPLEX else 1)

    def symbolic(self, fixed: Container[Cell], made: dict[int, Any]) -> Any:
        if id(self) not in made:
            made[id(self)] = self._symbolic(fixed)
        return made[id(self)]

    def _symbolic(self, fixed: Any) -> Any:
        if (self.buffer, -1) in fixed and not self.patches:
            return self.value
        stored = Stored(self.view, self.own_kind, self.buffer)
        if not self.patches and not any(buffer == self.buffer for buffer, _ in fixed):
            return stored
        items, held = stored.items, self.held
        for i in range(items.size):
            if i in self.patches:
                items.flat[i] = self.patches[i].symbolic((), {})
            elif self.cell(i) in fixed:
                items.flat[i] = self.value.flat[i]
            items.flat[i] = convert(items.flat[i], held)
        return Array(items, self.kind)

    def example(self, buffers: Mapping[str, np.ndarray]) -> Any:
        values = buffers[self.buffer]
        values = values.view(complex) if self.own_kind is COMPLEX else values
        array = values.astype(to_dtype(self.held)).reshape(self.value.shape)
        for i, patch in self.patches.items():
            array.flat[i] = patch.example(buffers)
        return array

    def cells(self) -> np.ndarray | None:
        if self.kind is COMPLEX:
            return None
        cells = [(self.buffer, i) for i in range(self.value.size)]
        for i, patch in self.patches.items():
            cells[i] = patch.cell
        return _cell_array(cells, self.value.shape)


class FrameworkPart(Part):
    """An array of JAX's or PyTorch's, whose numbers are the one part in `parts`.

    Attributes:
        is_registered: It is a module's, and stands in for that array under all of its names.
    """

    def __init__(self, value: Any, framework: Framework, numbers: Part, is_named: bool) -> None:
        self.value, self.framework, self.parts = value, framework, [numbers]
        self.is_named, self.is_registered = is_named, False

    def symbolic(self, fixed: Container[Cell], made: dict[int, Any]) -> Any:
        if id(self) not in made:
            made[id(self)] = self.framework.holding(self.parts[0].symbolic(fixed, made))
            known = current().adopted
            if self.is_registered and (self.is_named or id(self.value) not in known):
                known[id(self.value)] = (self.value, made[id(self)])
        return made[id(self)]

    def example(self, buffers: Mapping[str, np.ndarray]) -> Any:
        return self.framework.array(self.parts[0].example(buffers))

    def cells(self) -> np.ndarray | None:
        return self.parts[0].cells()


class SequencePart(Part):
    def __init__(self, value: Any, parts: list[Part]) -> None:
        self.value, self.parts = value, parts

    def _rebuilt(self, items: list[Any]) -> Any:
        return items if isinstance(self.value, list) else tuple.__new__(type(self.value), items)

    def symbolic(self, fixed: Container[Cell], made: dict[int, Any]) -> Any:
        if id(self) not in made:
            made[id(self)] = self._rebuilt([part.symbolic(fixed, made) for part in self.parts])
        return made[id(self)]

    def example(self, buffers: Mapping[str, np.ndarray]) -> Any:
        return self._rebuilt([part.example(buffers) for part in self.parts])

    def cells(self) -> np.ndarray | None:
        rows = [part.cells() for part in self.parts]
        if not rows or any(row is None or row.shape != rows[0].shape for row in rows):  # type: ignore[union-attr]
            return None
        return np.stack(rows)  # type: ignore[arg-type]


class RecordPart(Part):
    """A dict or an object. It stays itself, and a stand-in holds its inputs."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.parts: dict[Any, Part] = {}
        # The members that a module keeps in registers of its own, which need no stand-in.
        self.registered: set[Any] = set()

    def only(self, keys: Iterable[Any]) -> RecordPart:
        """For a function that reads no other entries."""
        found = RecordPart(self.value)
        found.parts = {key: self.parts[key] for key in keys if key in self.parts}
        return found

    def symbolic(self, fixed: Container[Cell], made: dict[int, Any]) -> Any:
        if id(self) not in made:
            made[id(self)] = self.value
            for key, part in self.parts.items():
                if key in self.registered:
                    part.symbolic(fixed, made)
                elif type(part) is not Part:
                    table = self.value if isinstance(self.value, dict) else fields(self.value, key)
                    stand_in(table)[key] = part.symbolic(fixed, made)
        return self.value

    def example(self, buffers: Mapping[str, np.ndarray]) -> Any:
        duplicate = copy.copy(self.value)
        for key, part in self.parts.items():
            if isinstance(duplicate, dict):
                duplicate[key] = part.example(buffers)
            elif duplicate is not self.value and key not in self.registered:
                object.__setattr__(duplicate, key, part.example(buffers))
        return duplicate
