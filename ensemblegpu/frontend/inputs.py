"""The numbers that a kernel is given at run time, so that new ones need no new kernel."""

from __future__ import annotations

import enum
import sys
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from .. import ir
from ..errors import ModelError
from .frames import cell_table
from .names import Attribute, Names, Root
from .objects import is_foreign
from .parts import ArrayPart, Cell, NumberPart, Part, RecordPart, SequencePart, SeriesPart
from .storage import side_table, stand_in
from .trace import current, refuse
from .values import BOOL, COMPLEX, DTYPE_KINDS, INT, MISSING, NUMBER_KINDS, REAL, describe

_NUMBERS = "input_numbers"
# A larger array is data: it stays a plain array, so that NumPy does the work that is constant.
_MOST_SYMBOLIC = 4096
# A list of numbers this long gets a buffer of its own, which a computed index can read directly.
_LEAST_TABLE = 16
_PLAIN_BASES = (object, dict, types.SimpleNamespace)


class Input(NamedTuple):
    values: np.ndarray
    swept: str | None


class Location(NamedTuple):
    shape: tuple[int, ...]
    cells: list[Cell]


class NoDerivative(ModelError, ValueError):
    """An input that is differentiated turns out to be a count or an index."""


class Wanted(NamedTuple):
    """A name, and the steps that are left from the value at hand to what it names."""

    name: str
    steps: tuple[Any, ...]
    is_swept: bool


def flattened(array: Any) -> np.ndarray:
    array = np.asarray(array)
    return np.ravel(np.asarray(array, complex if array.dtype.kind == "c" else float)).view(float)


def _is_record(value: Any) -> bool:
    if isinstance(value, type | enum.Enum):
        return False
    return all(
        base in _PLAIN_BASES
        or base.__module__ in ("abc", "typing", "argparse")
        or not is_foreign(base.__module__)
        for base in type(value).__mro__
    )


def _is_series(value: Any) -> bool:
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].Series)


def _attributes(value: Any) -> dict[str, Any]:
    slots = (
        name
        for base in type(value).__mro__
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType) and not name.startswith("__")
    )
    held = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    return {**held, **getattr(value, "__dict__", {})}


class Inputs:
    """Lays out `args` and the named variables in buffers.

    Attributes:
        fixed: The cells that the model is read with as constants. Index -1 is a whole buffer.
        relied: The cells whose present values some function was specialised to.
        structure: All else about `args` that the functions may depend on.
    """

    def __init__(
        self,
        args: tuple[Any, ...],
        functions: Sequence[Any],
        swept: Mapping[str, np.ndarray],
        differentiated: Sequence[str],
        wanted: dict[Any, tuple[Root, list[Wanted]]] | None = None,
    ) -> None:
        self.swept = swept
        self.buffers: dict[str, Input] = {}
        self.textures: dict[str, np.ndarray] = {}
        self.fixed: set[Cell] = set()
        self.relied: set[Cell] = set()
        self.structure: list[Any] = []
        self.originals: dict[str, Any] = {}
        self.wanted = (
            _resolved(args, functions, swept, differentiated) if wanted is None else wanted
        )
        self._integers: set[Cell] = set()
        self._numbers: list[float] = []
        self._data: dict[Any, tuple[str, np.ndarray]] = {}
        self._parts: dict[int, Part] = {}
        self._named: dict[str, tuple[Part, Any]] = {}
        self._differentiated: dict[Cell, str] = {}

        named = {r.key: names for r, names in self.wanted.values() if r.kind == "argument"}
        values = [*args, *[MISSING] * (max(named, default=-1) + 1 - len(args))]
        self.args = [self._part(value, named.get(i, ()), True) for i, value in enumerate(values)]
        if any(value is MISSING and i not in named for i, value in enumerate(values)):
            raise ValueError("a parameter before a swept one has no value: give it one in `args`")
        self.others = [
            (root, self._part(root.value, names, False))
            for root, names in self.wanted.values()
            if root.kind != "argument"
        ]
        if self._numbers:
            self.buffers[_NUMBERS] = Input(np.array(self._numbers), None)
        for name in differentiated:
            self._differentiated.update(dict.fromkeys(self.locate(name, True).cells, name))

    def _buffer(self, values: Any, swept: str | None = None) -> str:
        name = f"input{len(self.buffers)}"
        self.buffers[name] = Input(flattened(values), swept)
        return name

    def _part(
        self, value: Any, wanted: Sequence[Wanted], is_input: bool, real: bool = False
    ) -> Part:
        """`is_input` makes every number in the value an input, and `real` makes none an integer."""
        if not wanted:
            known = self._parts.get(id(value))
            return known or (self._unswept(value, (), real) if is_input else Part(value))
        here = [each for each in wanted if not each.steps]
        deeper = [each for each in wanted if each.steps]
        sweeps = [each.name for each in here if each.is_swept]
        if len(sweeps) > 1:
            raise ValueError(f"{sweeps[0]!r} and {sweeps[1]!r} are the same input: sweep only one")
        real = real or len(sweeps) < len(here)
        if sweeps:
            part = self._swept(sweeps[0], value, deeper, real)
        elif value is MISSING:
            raise ValueError(f"{wanted[0].name!r} has no value: give it one in `args`")
        else:
            part = self._unswept(value, deeper, real, is_input or bool(here))
        self._named.update((each.name, (part, ...)) for each in here)
        return part

    def _swept(self, name: str, value: Any, deeper: Sequence[Wanted], real: bool) -> Part:
        row = np.asarray(self.swept[name])
        kind = DTYPE_KINDS[row.dtype.kind]
        kind = REAL if real and kind is INT else kind
        buffer = self._buffer(np.array(row), name)
        self.originals[name] = value
        if not row.ndim:
            if deeper:
                raise ValueError(
                    f"{deeper[0].name!r} is part of {name!r}, which is swept as a number"
                )
            return NumberPart(
                row[()] if isinstance(value, np.generic) else row.item(), (buffer, 0), kind
            )
        array = ArrayPart(row, buffer, self.buffers[buffer].values, kind)
        is_flat = isinstance(value, list | tuple) and row.shape == (len(value),)
        if is_flat and not any(each.is_swept for each in deeper):
            parts: list[Part] = [
                NumberPart(x, array.cell(i), kind) for i, x in enumerate(row.tolist())
            ]
            for each in deeper:
                self._named[each.name] = (parts[self._key(value, each)], ...)
            return SequencePart(value, parts)
        return self._patched(array, deeper)

    def _unswept(
        self, value: Any, wanted: Sequence[Wanted], real: bool, is_input: bool = True
    ) -> Part:
        kind = NUMBER_KINDS.get(type(value))
        if kind is not None and kind is not BOOL and not wanted:
            cell = (_NUMBERS, len(self._numbers))
            self._numbers += (value.real, value.imag) if kind is COMPLEX else (float(value),)
            self.structure.append(type(value))
            if kind is INT and not real:
                self._integers.add(cell)
            return NumberPart(value, cell, max(kind, REAL) if real else kind)
        part: Part
        if type(value) is np.ndarray and value.dtype.kind in "iufc" and value.size:
            if value.size > _MOST_SYMBOLIC and not wanted and not real:
                # What is computed from it is not tracked, so it never counts as unchanged.
                self.structure.append(object())
                return Part(value)
            part = self._array(value, wanted, real)
        elif isinstance(value, tuple) or type(value) is list:
            part = self._sequence(value, wanted, real, is_input)
        elif wanted and _is_series(value):
            groups = self._by_key(dict(value), wanted)
            self.structure.append(tuple(value.index))
            parts = [self._part(x, groups.get(k, ()), True, real) for k, x in value.items()]
            part = SeriesPart(value, parts)
        elif isinstance(value, dict) or _is_record(value) or (wanted and _has_attributes(value)):
            return self._record(value, wanted, real, is_input)
        elif wanted:
            raise ValueError(
                f"{wanted[0].name!r} names a part of {describe(value)}, which has none"
            )
        else:
            is_simple = isinstance(value, str | bool | np.bool_ | None)
            contents = value.tobytes() if isinstance(value, np.ndarray) else id(value)
            is_mutable = hasattr(value, "__setitem__") and not isinstance(value, np.ndarray)
            self.structure.append((value,) if is_simple else object() if is_mutable else contents)
            return Part(value)
        if not wanted and not real and not isinstance(value, tuple):
            self._parts[id(value)] = part
        return part

    def _array(self, value: np.ndarray, wanted: Sequence[Wanted], real: bool) -> Part:
        kind = DTYPE_KINDS[value.dtype.kind]
        kind = REAL if kind is INT and (real or not all(w.is_swept for w in wanted)) else kind
        buffer = self._buffer(
            value.copy() if value.size <= _MOST_SYMBOLIC or value.base is not None else value
        )
        self.structure.append((value.shape, value.dtype))
        if kind is INT:
            self._integers.add((buffer, -1))
        return self._patched(ArrayPart(value, buffer, self.buffers[buffer].values, kind), wanted)

    def _patched(self, array: ArrayPart, wanted: Sequence[Wanted]) -> ArrayPart:
        for name, steps, is_swept in wanted:
            positions = np.arange(array.value.size).reshape(array.value.shape)
            try:
                for step in steps:
                    positions = positions[step]
            except IndexError:
                raise ValueError(f"{name!r} is not within {describe(array.value)}") from None
            self._named[name] = (array, positions)
            if is_swept:
                row = np.asarray(self.swept[name])
                if row.shape != positions.shape:
                    raise ValueError(
                        f"each value of the sweep {name!r} must have shape {positions.shape}, not"
                        f" {row.shape}"
                    )
                kind, buffer = DTYPE_KINDS[row.dtype.kind], self._buffer(np.array(row), name)
                self.originals[name] = array.value.flat[positions]
                array.kind = max(array.kind, kind)
                for i, position in enumerate(np.ravel(positions).tolist()):
                    cell = (buffer, i * (2 if kind is COMPLEX else 1))
                    array.patches[position] = NumberPart(row.flat[i], cell, kind)
        return array

    def _key(self, value: Any, wanted: Wanted) -> Any:
        """The index, key or attribute that a name's next step picks."""
        step = wanted.steps[0]
        if isinstance(value, list | tuple):
            fields = getattr(value, "_fields", ())
            if type(step) is int and -len(value) <= step < len(value):
                return step % len(value)
            if step in fields:
                return fields.index(step)
            options = [*fields, f"[0] to [{len(value) - 1}]"]
        elif isinstance(value, dict):
            if not isinstance(step, slice) and step in value:
                return str(step) if isinstance(step, Attribute) else step
            options = list(map(str, value))
        else:
            if isinstance(step, str) and isinstance(getattr(type(value), step, None), property):
                raise ValueError(f"{wanted.name!r} is a property: name what it is computed from")
            if isinstance(step, str) and hasattr(value, step):
                return str(step)
            options = [name for name in dir(value) if not name.startswith("__")]
            options = [name for name in options if not callable(getattr(type(value), name, None))]
        raise ValueError(
            f"the model has no input named {wanted.name!r}: `{step}` is not among"
            f" {', '.join(options)}"
        )

    def _by_key(self, value: Any, wanted: Sequence[Wanted]) -> dict[Any, list[Wanted]]:
        groups: dict[Any, list[Wanted]] = {}
        for each in wanted:
            groups.setdefault(self._key(value, each), []).append(
                each._replace(steps=each.steps[1:])
            )
        return groups

    def _sequence(self, value: Any, wanted: Sequence[Wanted], real: bool, is_input: bool) -> Part:
        if len(value) > _MOST_SYMBOLIC and not wanted and not real:
            self.structure.append(object())
            return Part(value)
        self.structure.append((type(value), len(value)))
        if len(value) >= _LEAST_TABLE and not wanted and all(isinstance(x, float) for x in value):
            buffer = self._buffer(value)
            self.structure.append(tuple(map(type, value)))
            return SequencePart(
                value, [NumberPart(x, (buffer, i), REAL) for i, x in enumerate(value)]
            )
        groups = self._by_key(value, wanted)
        parts = [self._part(x, groups.get(i, ()), is_input, real) for i, x in enumerate(value)]
        return SequencePart(value, parts)

    def _record(self, value: Any, wanted: Sequence[Wanted], real: bool, is_input: bool) -> Part:
        record = RecordPart(value)
        self._parts.setdefault(id(value), Part(value))
        groups = self._by_key(value, wanted)
        if isinstance(value, dict):
            held = dict(value)
        else:
            held = _attributes(value) if _is_record(value) else {}
            held.update((key, getattr(value, key)) for key in groups)
        self.structure.append((type(value), tuple(held)))
        for key, item in held.items():
            if is_input or key in groups:
                record.parts[key] = self._part(item, groups.get(key, ()), is_input, real)
        return record

    def bind(self) -> tuple[Any, ...]:
        """Put the inputs in place in the current trace, and return the arguments."""
        made = current().bound
        args = tuple([part.symbolic(self.fixed, made) for part in self.args])
        for root, part in self.others:
            value = part.symbolic(self.fixed, made)
            for owner in root.owners:
                if root.kind == "cell":
                    stand_in(cell_table(owner))["value"] = value
                else:
                    stand_in(owner if root.kind == "entry" else side_table(owner))[root.key] = value
        return args

    def locate(self, name: str, is_differentiated: bool = False) -> Location:
        part, positions = self._named[name]
        cells = part.cells()
        if is_differentiated and (cells is None or getattr(part, "kind", REAL) is BOOL):
            what = "complex" if getattr(part, "kind", None) is COMPLEX else f"{part.value!r:.60}"
            raise ValueError(
                f"{name!r} cannot be differentiated: it is {what}, not a real number or an array"
                " of them"
            )
        if cells is None:
            buffer = next(key for key, held in self.buffers.items() if held.swept == name)
            shape = np.shape(self.swept[name])
            return Location(shape, [(buffer, 2 * i) for i in range(int(np.prod(shape)))])
        if positions is ...:
            return Location(cells.shape, list(cells.flat))
        return Location(np.shape(positions), [cells.flat[i] for i in np.ravel(positions)])

    def add_data(self, array: np.ndarray) -> str:
        interface = array.__array_interface__
        key = (interface["data"][0], interface["shape"], interface["strides"], interface["typestr"])
        if array.size <= _MOST_SYMBOLIC:
            key = flattened(array).tobytes()  # type: ignore[assignment]
        if key not in self._data:
            self._data[key] = (f"input_data{len(self._data)}", array)
            self.buffers[self._data[key][0]] = Input(flattened(array), None)
        return self._data[key][0]

    @contextmanager
    def scratch(self) -> Iterator[None]:
        """Forget the data that is added meanwhile."""
        kept = self.buffers, self._data
        self.buffers, self._data = dict(self.buffers), dict(self._data)
        try:
            yield
        finally:
            self.buffers, self._data = kept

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

    def whole_exponent(self, node: ir.Node, most: int) -> int | None:
        if node.op != "read" or node.args[1].op != "const":
            return None
        cell = (node.args[0].attr, node.args[1].attr)
        if not self._is_constant(cell):
            return None
        value = self.buffers[cell[0]].values[cell[1]]
        return int(self.rely_on(cell)) if abs(value) <= most and value == int(value) else None

    def fix(self, cells: set[Cell], attempt: int) -> bool:
        """Make more cells constants. The more attempts it has taken, the more are guessed at."""
        cells = cells | {
            cell for cell in self._integers if (cell[1] < 0 and cell[0] in dict(cells))
        }
        if attempt >= 3:
            cells |= self._integers
        if attempt >= 8:
            cells |= {(name, -1) for name in self.buffers}
            cells |= {(_NUMBERS, i) for i in range(len(self._numbers))}
        for buffer, index in list(cells):
            if index < 0 and self.buffers[buffer].values.size <= _MOST_SYMBOLIC:
                cells |= {(buffer, i) for i in range(self.buffers[buffer].values.size)}
        new = set(filter(self._is_constant, cells)) - self.fixed
        self.fixed |= new
        self.relied |= new
        return bool(new)

    def rebind(self, args: tuple[Any, ...]) -> dict[str, np.ndarray] | None:
        differentiated = (
            list(dict.fromkeys(self._differentiated.values())) if self._differentiated else ()
        )
        try:
            other = Inputs(args, (), self.swept, differentiated, self.wanted)
        except ValueError:
            return None
        if other.structure != self.structure:
            return None
        buffers = {**self.buffers, **other.buffers}
        for name, index in self.relied:
            picked = slice(None) if index < 0 else index
            if (
                buffers[name].values[picked].tobytes()
                != self.buffers[name].values[picked].tobytes()
            ):
                return None
        return {name: held.values for name, held in buffers.items()}


def _has_attributes(value: Any) -> bool:
    return isinstance(value, type | types.ModuleType)


def _resolved(
    args: tuple[Any, ...],
    functions: Sequence[Any],
    swept: Iterable[str],
    differentiated: Sequence[str],
) -> dict[Any, tuple[Root, list[Wanted]]]:
    wanted: dict[Any, tuple[Root, list[Wanted]]] = {}
    if swept or differentiated:
        names = Names(functions, args)
        for group, is_swept in ((swept, True), (differentiated, False)):
            for name in group:
                root, steps = names.resolve(name)
                wanted.setdefault(root.identity, (root, []))[1].append(
                    Wanted(name, steps, is_swept)
                )
    return wanted
