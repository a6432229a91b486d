"""Finding the numbers in `args` and in named variables, and giving each a cell of a buffer."""

from __future__ import annotations

import enum
import sys
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...arguments.bare import lost_unit
from ...arguments.labels import axis_names
from ..evaluator.objects import is_foreign
from ..values.dtypes import Narrow, from_dtype
from ..values.frameworks import Framework, of_array, of_module
from ..values.symbolic import (
    BOOL,
    COMPLEX,
    DTYPE_KINDS,
    INT,
    MISSING,
    NUMBER_KINDS,
    REAL,
    Kind,
    describe,
)
from .lmfit import ParameterPart, is_parameter, require_free
from .names import Attribute, Names, Root
from .parts import ArrayPart, Cell, FrameworkPart, NumberPart, Part, RecordPart, SequencePart
from .rows import SeriesPart

NUMBERS = "input_numbers"
# A larger array is data: it stays a plain array, so that NumPy does the work that is constant.
MOST_SYMBOLIC = 4096
# A list of numbers this long gets a buffer of its own, which a computed index can read directly.
_LEAST_TABLE = 16
_NAMESPACES = (type, types.ModuleType)
_PLAIN_BASES = (object, dict, types.SimpleNamespace)


class Input(NamedTuple):
    """The numbers of a buffer.

    Attributes:
        derive: If the buffer does not hold the swept rows themselves, it maps them to its own.
    """

    values: np.ndarray
    swept: str | None
    derive: Callable[[np.ndarray], np.ndarray] | None = None


class Location(NamedTuple):
    shape: tuple[int, ...]
    cells: list[Cell]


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


def _require_no_unit(name: str, value: Any) -> None:
    """Plain numbers in the place of a quantity would lose its unit."""
    if loss := lost_unit(value):
        raise TypeError(f"the value that {name!r} takes the place of {loss}")


def _attributes(value: Any) -> dict[str, Any]:
    slots = (
        name
        for base in type(value).__mro__
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType) and not name.startswith("__")
    )
    held = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    return {**held, **getattr(value, "__dict__", {})}


def _fingerprint(value: Any) -> Any:
    """Equal for two values that hold no inputs only if a model must read them alike."""
    if isinstance(value, str | bool | np.bool_ | None):
        return (value,)
    if is_parameter(value):
        return (id(value), value.value)
    if type(value) is np.ndarray and value.dtype != object:
        return (value.shape, value.dtype, value.tobytes())
    return object() if hasattr(value, "__setitem__") else id(value)


class Packing:
    """Packs `args` and the named variables into buffers.

    Attributes:
        structure: All else about `args` that the functions may depend on.
        integers: The cells that hold integers. Index -1 is a whole buffer.
        narrow: The type of each buffer whose array has a narrow one.
    """

    def __init__(
        self,
        args: tuple[Any, ...],
        swept: Mapping[str, np.ndarray],
        wanted: dict[Any, tuple[Root, list[Wanted]]],
    ) -> None:
        self.swept, self.wanted = swept, wanted
        self.buffers: dict[str, Input] = {}
        self.structure: list[Any] = []
        self.originals: dict[str, Any] = {}
        self.integers: set[Cell] = set()
        self.narrow: dict[str, Narrow] = {}
        self._numbers: list[float] = []
        self._parts: dict[int, Part] = {}
        self._registered: dict[int, str] = {}
        self._named: dict[str, tuple[Part, Any]] = {}

        named = {r.key: names for r, names in self.wanted.values() if r.kind == "argument"}
        values = [*args, *[MISSING] * (max(named, default=-1) + 1 - len(args))]
        self.args = [self._part(value, named.get(i, ()), True) for i, value in enumerate(values)]
        for i, value in enumerate(values):
            if value is MISSING and i not in named:
                raise ValueError(
                    f"args[{i}] has no value, though a later one is swept: give it in args or sweep"
                )
        self.others = [
            (root, self._part(root.value, names, False))
            for root, names in self.wanted.values()
            if root.kind != "argument"
        ]
        if self._numbers:
            self.buffers[NUMBERS] = Input(np.array(self._numbers), None)

    def _buffer(self, values: Any, swept: str | None = None, kind: Kind | None = None) -> str:
        """An array keeps its narrow type if it is read as its own `kind`."""
        name = f"input{len(self.buffers)}"
        self.buffers[name] = Input(flattened(values), swept)
        is_own_kind = kind is not None and kind is DTYPE_KINDS[values.dtype.kind]
        if is_own_kind and isinstance(held := from_dtype(values.dtype), Narrow):
            self.narrow[name] = held
        return name

    def _part(
        self, value: Any, wanted: Sequence[Wanted], is_input: bool, real: bool = False
    ) -> Part:
        """`is_input` makes every number in the value an input, and `real` makes none an integer."""
        if not wanted and (id(value) in self._parts or not is_input):
            return self._parts.get(id(value)) or Part(value)
        if (framework := of_array(value)) and (wanted or not framework.is_tracked(value)):
            return self._of_framework(framework, value, wanted, real)
        if not wanted:
            return self._unswept(value, (), real)
        if is_parameter(value):
            return self._of_lmfit(value, wanted, real)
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

    def _of_framework(
        self, framework: Framework, value: Any, wanted: Sequence[Wanted], real: bool
    ) -> Part:
        whole = next((each.name for each in wanted if each.is_swept and not each.steps), None)
        numbers = None if whole else framework.numbers(value)
        # Whole numbers in a sweep must not make an array of floats one of integers.
        is_real = real or (bool(whole) and "float" in str(value.dtype))
        part = self._part(numbers, wanted, True, is_real)
        if type(part) is Part:
            return Part(value)
        self.structure.append(framework.name)
        part = FrameworkPart(value, framework, part, bool(wanted))
        if not wanted and not real:
            self._parts[id(value)] = part
        return part

    def _of_lmfit(self, parameter: Any, wanted: Sequence[Wanted], real: bool) -> Part:
        for each in wanted:
            if each.steps not in ((), ("value",)):
                raise ValueError(f"{each.name!r} is no input: of a Parameter, only the value is")
        require_free([parameter], parameter, wanted[0].name)
        names = [each._replace(steps=()) for each in wanted]
        return ParameterPart(parameter, self._part(float(parameter.value), names, True, real))

    def _swept(self, name: str, value: Any, deeper: Sequence[Wanted], real: bool) -> Part:
        _require_no_unit(name, value)
        row, is_numpy = np.asarray(self.swept[name]), hasattr(self.swept[name], "dtype")
        kind = DTYPE_KINDS[row.dtype.kind]
        kind = REAL if real and kind is INT else kind
        buffer = self._buffer(np.array(row), name, kind)
        self.originals[name] = value
        if not row.ndim:
            if deeper:
                raise ValueError(
                    f"{deeper[0].name!r} is part of {name!r}, which is swept as a number"
                )
            return NumberPart(row[()] if is_numpy else row.item(), (buffer, 0), kind)
        array = ArrayPart(row, buffer, self.buffers[buffer].values, kind)
        if isinstance(value, dict) and value:
            raise ValueError(
                f"{name!r} is a dict, and is swept as an array: sweep each entry under a name of"
                f" its own, such as '{name}.{next(iter(value))}'"
            )
        is_series = _is_series(value) and axis_names(value, 0) is not None
        is_flat = (is_series or isinstance(value, list | tuple)) and row.shape == (len(value),)
        if is_flat and not any(each.is_swept for each in deeper):
            items = row if is_numpy else row.tolist()
            parts: list[Part] = [NumberPart(x, array.cell(i), kind) for i, x in enumerate(items)]
            places = {label: i for i, label in enumerate(value.index)} if is_series else None
            for each in deeper:
                i = places[self._key(places, each)] if places else self._key(value, each)
                self._named[each.name] = (parts[i], ...)
            return (SeriesPart if is_series else SequencePart)(value, parts)
        return self._patched(array, deeper)

    def _unswept(
        self, value: Any, wanted: Sequence[Wanted], real: bool, is_input: bool = True
    ) -> Part:
        kind = NUMBER_KINDS.get(type(value))
        if kind is not None and kind is not BOOL and not wanted:
            cell = (NUMBERS, len(self._numbers))
            self._numbers += (value.real, value.imag) if kind is COMPLEX else (float(value),)
            self.structure.append(type(value))
            if kind is INT and not real:
                self.integers.add(cell)
            return NumberPart(value, cell, max(kind, REAL) if real else kind)
        part: Part
        if type(value) is np.ndarray and value.dtype.kind in "iufc" and value.size:
            if value.size > MOST_SYMBOLIC and not wanted and not real:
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
        elif (
            isinstance(value, dict)
            or (_is_record(value) and not is_parameter(value))
            or of_module(value)
            or (wanted and isinstance(value, _NAMESPACES))
        ):
            return self._record(value, wanted, real, is_input)
        elif wanted:
            _require_no_unit(wanted[0].name, value)
            raise ValueError(
                f"{wanted[0].name!r} names a part of {describe(value)}, which has none"
            )
        else:
            self.structure.append(_fingerprint(value))
            return Part(value)
        if not wanted and not real and not isinstance(value, tuple):
            self._parts[id(value)] = part
        return part

    def _array(self, value: np.ndarray, wanted: Sequence[Wanted], real: bool) -> Part:
        kind = DTYPE_KINDS[value.dtype.kind]
        kind = REAL if kind is INT and (real or not all(w.is_swept for w in wanted)) else kind
        is_copied = value.size <= MOST_SYMBOLIC or value.base is not None
        buffer = self._buffer(value.copy() if is_copied else value, None, kind)
        self.structure.append((value.shape, value.dtype))
        if kind is INT:
            self.integers.add((buffer, -1))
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
                array.admit(row.dtype)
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
        elif framework := of_module(value):
            options = list(framework.members(value))
            if type(step) is int and hasattr(value, "__len__") and -len(value) <= step < len(value):
                step = next(k for k, x in framework.members(value).items() if x is value[step])
            if step in options:
                return str(step)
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
        if len(value) > MOST_SYMBOLIC and not wanted and not real:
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
            for key in (key for key in groups if is_parameter(held[key])):
                require_free(held.values(), held[key], groups[key][0].name)
        elif framework := of_module(value):
            held = framework.members(value)
            record.registered = {key for key in held if framework.is_registered(value, key)}
            if is_foreign(type(value).__module__):
                # A layer's sizes and settings stay what they are.
                settings = {k for k, x in held.items() if type(x) in NUMBER_KINDS} - groups.keys()
                self.structure.append([held.pop(key) for key in sorted(settings)])
        else:
            held = _attributes(value) if _is_record(value) else {}
            held.update((key, getattr(value, key)) for key in groups)
        self.structure.append((type(value), tuple(held)))
        for key, item in held.items():
            if is_input or key in groups:
                part = record.parts[key] = self._part(item, groups.get(key, ()), is_input, real)
                if key in record.registered and isinstance(part, FrameworkPart):
                    self._register(part, groups.get(key, ()))
        return record

    def _register(self, part: FrameworkPart, wanted: Sequence[Wanted]) -> None:
        part.is_registered = True
        for each in wanted[:1]:
            if (first := self._registered.setdefault(id(part.value), each.name)) != each.name:
                raise ValueError(f"{first!r} and {each.name!r} are the same tensor: name only one")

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


def resolve_names(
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
