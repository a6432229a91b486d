"""Where writes go. The user's objects never change: a copy stands in for one that is written to.

Values keep their identity throughout. Code that reads a container's contents asks for `live(it)`,
and code that changes them asks for `writable(it)`, which also logs the change so it can be undone.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ... import ir
from ...ir import Op
from .dtypes import Held
from .numbering import Numbered, holding, is_long, numbering
from .numbering import root_of as root_of
from .reach import is_librarys
from .registry import dispatch
from .sources import Constant, Input
from .symbolic import BOOL, COMPLEX, DTYPE_KINDS, LOST, Array, Kind, Scalar, describe, dtype_of
from .trace import Specialise, current, refuse
from .trace import require_no_unit as require_no_unit

T = TypeVar("T")

UNBORN = object()
# The arrays whose cells are their own memory.
OWNERS = (Array, Numbered)
_PLAIN_ARRAYS = (np.ndarray, np.memmap)


class Stored(Array):
    """A view of an input's buffer. Only the elements that are used are ever read."""

    __slots__ = ("buffer",)

    def __init__(self, example: np.ndarray, kind: Kind, buffer: str) -> None:
        super().__init__(example, kind)
        self.buffer = buffer

    @property
    def example(self) -> np.ndarray:
        """The same view of the numbers that the buffer holds now."""
        return self._items

    @property
    def held(self) -> Held:
        return current().inputs.narrow.get(self.buffer, self.kind)

    @property
    def offset(self) -> int:
        """Where its first element is in the buffer."""
        return (_address(self._items) - _address(root_of(self._items))) // 8

    @property
    def items(self) -> np.ndarray:
        current().spend(0, self.size)
        positions = np.full(self.shape, self.offset)
        for axis, stride in zip(np.indices(self.shape, sparse=True), self.strides, strict=True):
            positions += axis * stride
        elements = (input_scalar(self.buffer, i, self.kind) for i in positions.ravel().tolist())
        return ordered_as(np.fromiter(elements, object, self.size).reshape(self.shape), self._items)

    @property
    def cells(self) -> np.ndarray:
        if not is_long(self.size):
            return self.items
        return ordered_as(numbering().add(self.source), self._items)

    @property
    def source(self) -> Input:
        return Input(self.buffer, ir.Table(self.shape, None, self.offset, self.strides), self.held)

    @property
    def ingredients(self) -> Iterable[Any]:
        return self.source.nodes if is_long(self.size) else self.items.flat

    @property
    def strides(self) -> list[int]:
        return [stride // 8 for stride in self._items.strides]


def input_scalar(buffer: str, index: int, kind: Kind, numpy: bool = True) -> Scalar:
    trace = current()
    node = trace.read(buffer, index)
    if kind is BOOL:
        flag = trace.reads.get((buffer, ~index))
        if flag is None:
            flag = ir.Node(Op.NE, ir.BOOL, (node, ir.const(0, trace.real)))
            trace.reads[buffer, ~index] = flag
        node = flag
    scalar = Scalar(node, kind, trace.read(buffer, index + 1) if kind is COMPLEX else None, numpy)
    scalar.narrow = trace.inputs.narrow.get(buffer)
    return scalar


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def boxed(array: np.ndarray) -> Array:
    """A copy of a constant array."""
    kind = DTYPE_KINDS.get(array.dtype.kind)
    if kind is None:
        raise TypeError(f"an array of {array.dtype} cannot hold computed numbers")
    if is_long(array.size):
        numbers = numbering().add(Constant(np.asarray(array, dtype_of(array))))
        return Numbered(ordered_as(numbers, array), kind)
    current().spend(array.size // 8)
    flat = np.asarray(array, dtype_of(array)).flat
    items = np.fromiter(flat, object, array.size).reshape(array.shape)
    return Array(ordered_as(items, array), kind)


def ordered_as(items: np.ndarray, *sources: np.ndarray) -> np.ndarray:
    """New elements, in the order in memory that NumPy gives to what it computes from `sources`.

    That order decides whether `ravel` and `reshape` make a view or a copy.
    """
    if items.ndim < 2 or not items.size or all(source.flags.c_contiguous for source in sources):
        return items
    dtypes: Any = [*(None for _ in sources), items.dtype]
    ordered = np.nditer([*sources, None], ["refs_ok"], op_dtypes=dtypes).operands[-1]
    ordered[...] = items
    return ordered


def _same_view(view: np.ndarray, root: np.ndarray, shadow: Array) -> Array:
    if view.itemsize != root.itemsize and view.dtype != complex:
        refuse(
            "an array is written to while a view of another type shares its memory",
            "Write to a copy of it",
        )
    if type(view) not in _PLAIN_ARRAYS:
        require_no_unit(view)
        refuse(
            f"an array is written to while a `{type(view).__name__}` shares its memory",
            "Use the plain array throughout, or give each a copy of its own",
        )
    size = view.itemsize
    start = shadow.cells[(_address(view) - _address(root)) // size :]
    strides = [stride // size * start.itemsize for stride in view.strides]
    return holding(as_strided(start, view.shape, strides), shadow.kind)


def live(value: Any) -> Any:
    """What holds the value's contents now. A library's object must still hold its own."""
    trace = current()
    stand_ins = trace.stand_ins
    if trace.growing and id(value) in trace.growing:
        refuse("a loop uses a list that it appends to by another name", "Use one name for it")
    if not (stand_ins or trace.inputs.wanted):
        return value
    view = value.example if type(value) is Stored else value
    if isinstance(view, np.ndarray):
        root = root_of(view)
        entry = stand_ins.get(id(root))
        if view is value and (trace.displaced or root.base is not None):
            _require_one_root(view, root)
        return value if entry is None else _same_view(view, root, entry[1])
    entry = stand_ins.get(id(value))
    if entry is None and is_librarys(type(value)):
        dispatch(live, value)
    return value if entry is None else entry[1]


def _require_one_root(view: np.ndarray, root: np.ndarray) -> None:
    """Writes are followed by the array that owns the memory, so there must be no second one."""
    trace = current()
    written = trace.displaced
    if root.base is not None:
        roots = (each for each, _ in trace.stand_ins.values() if isinstance(each, np.ndarray))
        written = [*written, *((each, None) for each in roots)]
    for memory, buffer in written:
        if (buffer or memory is not root) and np.shares_memory(view, memory):
            _merge_roots([buffer])


def _merge_roots(buffers: list[Any]) -> NoReturn:
    """Read the model again with these inputs as the user's own arrays, if that can be done."""
    cells = {(buffer, -1) for buffer in buffers}
    if None not in buffers and current().inputs.can_fix(cells):
        raise Specialise(cells)
    refuse(
        "an array is written to while a buffer, a tensor or an input shares its memory",
        "Use one of them throughout, or give each a copy of its own",
    )


def born(container: T) -> T:
    """Note a list, dict or array that the model has just made."""
    trace = current()
    trace.fresh[id(container)] = container
    if type(container) is list or type(container) is dict:
        trace.log.append((container, UNBORN))
        trace.logged.add(id(container))
    return container


def touch(container: Any) -> None:
    """Log what a list, dict or array of objects holds, before it changes."""
    trace = current()
    if id(container) not in trace.logged:
        trace.logged.add(id(container))
        trace.log.append((container, container.copy()))


def restore(container: Any, contents: Any) -> None:
    if type(container) is dict:
        container.clear()
        container.update(contents)
    elif type(container) is list:
        container[:] = contents
    else:
        container[...] = contents


def stand_in(container: Any) -> Any:
    """The private copy of one of the user's lists or dicts."""
    stand_ins = current().stand_ins
    entry = stand_ins.get(id(container))
    if entry is None:
        copy = dict(dict.items(container)) if isinstance(container, dict) else list(container)
        entry = stand_ins[id(container)] = (container, copy)
    return entry[1]


def side_table(owner: Any) -> dict[str, Any]:
    """The attributes written to something that has no `__dict__` to copy, such as a cell."""
    return current().side_tables.setdefault(id(owner), (owner, {}))[1]


def as_view(copy: Array, source: Any) -> None:
    """Mark a copy that NumPy would have made a view. What could show the difference is refused."""
    # Through a view, so that the memory itself can still be spoiled.
    copy._items = copy.cells.view()
    copy.cells.flags.writeable = False
    trace, memories = current(), [_root(source)]
    if type(source) in OWNERS and not source.cells.flags.writeable:
        root, entries = root_of(source.cells), list(trace.false_views.values())
        memories += [own() for own, *views in entries if any(x() is root for x in views)]
    for memory in memories:
        if memory is not None:
            trace.views_of(memory).append(weakref.ref(root_of(copy.cells)))


def view_through(view: np.ndarray, copy: np.ndarray, source: Array) -> Array:
    """The view of `source` that `view` is of `copy`, a new array with the same order in memory."""
    cells = source.cells
    flat = holding(cells.ravel("K"), source.kind)
    if type(source) in OWNERS and np.may_share_memory(flat.cells, cells):
        return _same_view(view, copy, flat)
    positions = np.empty_like(copy, cells.dtype)
    positions[...] = cells
    result = _same_view(view, copy, holding(positions.ravel("K"), source.kind))
    as_view(result, source)
    return result


def may_share(copy: Array, source: Any) -> None:
    """Mark a copy that may be the very same array. A write to one makes the other unusable."""
    trace, source = current(), live(source)
    if type(source) is np.ndarray and id(root_of(source)) in trace.fresh:
        source = _shadowed(source)
    if type(source) not in OWNERS:
        as_view(copy, source)
        return
    for written, other in ((copy, source), (source, copy)):
        trace.views_of(_root(written)).append(weakref.ref(root_of(other.cells)))


def _root(array: Any) -> np.ndarray:
    if isinstance(array, Array):
        array = array.example if type(array) is Stored else array.cells
    return root_of(array)


def _memory_of(array: Any) -> int:
    return id(_root(array))


def spoil_false_views(array: Any) -> None:
    for reference in current().false_views.get(_memory_of(array), ())[1:]:
        if (copy := reference()) is not None:
            touch(copy)
            spoil(copy)


def spoil(cells: np.ndarray) -> None:
    cells.fill(LOST if cells.dtype == object else numbering().lost)


def depends_on_order(*arrays: Any, now: bool) -> None:
    """Note arrays whose order in memory shows now, or would through a write to one of them."""
    trace = current()
    # A buffer is in C order, so only the user's own array can stand for one that is not.
    others = (name for name, held in trace.input_arrays.items() if not _is_in_c_order(held))
    cells = {cell for name in others if trace.inputs.can_fix({cell := (name, -1)})}
    if cells := cells - trace.inputs.fixed:
        if now:
            raise Specialise(cells)
        trace.reshaped.update((_memory_of(array), array) for array in arrays)


def _is_in_c_order(array: np.ndarray) -> bool:
    return array.ndim < 2 or array.flags.c_contiguous


def writable(container: Any) -> Any:
    """The list, dict or `Array` to change in place of this one."""
    trace = current()
    if isinstance(container, list | dict):
        if id(container) not in trace.fresh:
            trace.lasting_writes[id(container)] = (container, trace.builder.origin)
            container = stand_in(container)
        elif type(container) not in (list, dict):
            container = stand_in(container)
        touch(container)
        return container
    if trace.reshaped and isinstance(container, Array) and _memory_of(container) in trace.reshaped:
        depends_on_order(now=True)
    if trace.false_views and isinstance(container, Array | np.ndarray):
        spoil_false_views(container)
    if type(container) is Stored or isinstance(container, np.ndarray):
        container = _shadowed(container)
    if not isinstance(container, Array):
        raise TypeError(f"{describe(container)} does not support item assignment")
    items = container.cells
    if not items.flags.writeable:
        refuse(
            "this array is derived from another in a way that cannot be written through",
            "Write to a `.copy()` of it, or assign to the original with one index",
        )
    root = root_of(items)
    if id(root) in trace.lasting_writes:
        trace.lasting_writes[id(root)] = (trace.lasting_writes[id(root)][0], trace.builder.origin)
    elif id(root) not in trace.logged and any(
        type(each) in OWNERS and root_of(each.cells) is root for each in trace.bound.values()
    ):
        trace.lasting_writes[id(root)] = (root, trace.builder.origin)
    touch(root)
    return container


def _claim(array: Any, root: np.ndarray) -> None:
    """Before the first write to memory of the user's, find the inputs that are views of it."""
    trace, buffer = current(), array.buffer if type(array) is Stored else None
    if buffer and buffer not in trace.input_arrays:
        return
    memory = trace.input_arrays[buffer] if buffer else root
    if not buffer and not root.flags.writeable:
        raise ValueError("assignment destination is read-only")
    sharing = [
        name
        for name, held in trace.input_arrays.items()
        if name != buffer
        and (name, -1) not in trace.inputs.fixed
        and np.shares_memory(held, memory)
    ]
    if sharing:
        _merge_roots([*sharing, buffer] if buffer else sharing)
    if buffer or root.base is not None:
        trace.displaced.append((memory, buffer))


def _shadowed(array: Any) -> Array:
    trace = current()
    if isinstance(array, np.matrix | np.ma.MaskedArray):
        refuse(f"an `np.{type(array).__name__}` cannot be written to", "Use `np.array` and `@`")
    view = array.example if type(array) is Stored else array
    root = root_of(view)
    if id(root) not in trace.stand_ins:
        if id(root) not in trace.fresh:
            _claim(array, root)
        flat = root.ravel(order="K")
        if not np.may_share_memory(flat, root) and root.size:
            refuse("an array with an unusual layout is written to", "Write to a `.copy()` of it")
        if type(array) is Stored:
            whole = Stored(flat.view(view.dtype), array.kind, array.buffer)
            shadow = holding(whole.cells.copy(), array.kind)
        else:
            shadow = boxed(flat)
        trace.stand_ins[id(root)] = (root, shadow)
        if id(root) not in trace.fresh:
            trace.lasting_writes[id(root_of(shadow.cells))] = (root, trace.builder.origin)
    return live(array)
