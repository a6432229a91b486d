"""The boundary with code that is run, not read, such as the methods of a library's objects.

That code sees the user's real memory, while the model's writes and inputs are in stand-ins. So it
is never given an object whose contents differ between the two, and may change nothing that lasts.
"""

from __future__ import annotations

import types
from collections import deque
from collections.abc import (
    Callable,
    Iterable,
    Iterator,
    MutableMapping,
    MutableSequence,
    MutableSet,
)
from typing import Any, NamedTuple

import numpy as np

from ... import ir
from ..values.constants import is_concrete, nodes_in, specialised
from ..values.failing import give_up
from ..values.frameworks import of_module
from ..values.paths import decided
from ..values.reach import (
    Snapshot,
    arrays_among,
    attributes_of,
    is_opaque,
    names_in,
    namespaces_of,
    package_of,
    reach,
)
from ..values.registry import find_method, implements
from ..values.source import is_users
from ..values.storage import live, root_of, view_through
from ..values.symbolic import MISSING, Array, Symbolic, number_kind
from ..values.trace import conjunction, current, refuse

# The names of the calls that are known to be made for their result.
_harmless: set[str] = set()


class Holdings(NamedTuple):
    objects: dict[int, Any]
    arrays: list[np.ndarray]
    functions: list[types.FunctionType]


def holdings_of(holder: Any) -> Holdings:
    known = current().holdings
    if id(holder) not in known:
        objects = reach(holder) or {id(holder): holder}
        functions = [each for each in objects.values() if is_users(each)]
        known[id(holder)] = Holdings(objects, list(arrays_among(objects.values())), functions)
    return known[id(holder)]


def _is_same(old: Any, new: Any) -> bool:
    """Whether a stand-in is as good as the original. Numbers in `args` become constants if so."""
    if new is old:
        return True
    if isinstance(new, list | tuple):
        is_alike = type(old) is type(new) and len(old) == len(live(new))
        return is_alike and all(map(_is_same, old, live(new)))
    if isinstance(new, Symbolic):
        known, new = specialised(new)
        if not known:
            return False
    if isinstance(old, np.ndarray) and isinstance(new, np.ndarray):
        return np.array_equal(old, new, equal_nan=old.dtype.kind in "fc")
    is_comparable = number_kind(old) is not None or type(old) is str
    return is_comparable and type(old) is type(new) and repr(old) == repr(new)


def _changed_keys(table: dict[Any, Any], keys: Iterable[Any] | None = None) -> list[Any]:
    new = live(table)
    if new is table:
        return []
    keys = {**dict(dict.items(table)), **new} if keys is None else keys
    return [k for k in keys if not _is_same(dict.get(table, k, MISSING), new.get(k, MISSING))]


def _is_unknown_to(holder: Any, name: str) -> bool:
    """Whether an attribute is only a note that the model has stuck on a library's object."""
    is_plain = type(holder).__setattr__ is object.__setattr__
    return is_plain and is_opaque(type(holder)) and not hasattr(holder, name)


def differences(holder: Any) -> Iterator[str]:
    """Each way in which what the object really holds is not what the model takes it to hold."""
    trace = current()
    if not (trace.stand_ins or trace.inputs.wanted):
        return
    objects, arrays, functions = holdings_of(holder)
    for array in arrays:
        for name, varied in trace.varied_arrays:
            if np.shares_memory(array, varied):
                yield f"the same array as the input {name!r}, which is swept or differentiated"
        if isinstance(contents := live(array), Array) and not _is_same(array, contents):
            yield "an array that the model writes to"
    for identity in objects.keys() & trace.stand_ins.keys():
        container = objects[identity]
        if isinstance(container, list) and not _is_same(container, live(container)):
            yield "a list that the model writes to"
        elif isinstance(container, dict) and "__builtins__" not in container:
            for key in _changed_keys(container):
                if container is not attributes_of(holder) or not _is_unknown_to(holder, key):
                    yield f"`{key}`, which the model sets or takes as an input"
    for identity in objects.keys() & trace.side_tables.keys():
        owner, table = trace.side_tables[identity]
        for key in _changed_keys(table):
            what = "a closure variable" if type(owner) is types.CellType else f"`{key}`"
            yield f"{what}, which the model sets or takes as an input"
    for function in functions:
        for namespace in namespaces_of(function):
            for key in _changed_keys(namespace, sorted(names_in(function.__code__))):
                yield f"a function that reads `{key}`, which the model sets or takes as an input"


def require_unchanged(holder: Any) -> None:
    for difference in differences(holder):
        refuse(
            f"this `{type(holder).__name__}` holds {difference}. Its code is run, not compiled,"
            " so it would go on using the old values",
            "Compute this with NumPy on the values themselves (`np.fft` for an FFT plan,"
            " `np.interp` or `np.polyval` for a curve), or give the object a copy of its own",
        )


def hands_over(holder: Any) -> bool:
    """The subscripts and loops of a graph or a module give its parts, and those are read."""
    return package_of(type(holder)) == "networkx" or of_module(holder) is not None


@implements(live, always=True)
def _before_use(holder: Any) -> None:
    if not hands_over(holder):
        require_unchanged(holder)


def as_written(holder: Any, name: str) -> Any:
    """The attribute of what stands in for a library's object, or None if that is unchanged."""
    if hands_over(holder) or not any(differences(holder)):
        return None
    rule = find_method(holder, "__written__")
    attribute = getattr(rule.run(holder), name, None) if rule else None
    if attribute is None or isinstance(attribute, types.MethodWrapperType):
        require_unchanged(holder)
    return attribute


def is_held_by(holder: Any, value: Any) -> bool:
    """Whether a value is a part of the object, or a view of one, and not worked out from it."""
    attributes = attributes_of(holder) or {}
    replaced = [attributes.get(key) for key in _changed_keys(attributes)]
    return _has(holdings_of(holder), value) and not any(
        _has(holdings_of(x), value) for x in replaced
    )


def _has(holdings: Holdings, value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return any(np.may_share_memory(value, array) for array in holdings.arrays)
    return id(value) in holdings.objects


def follow_loans(result: Any, lent: list[tuple[np.ndarray, Array]]) -> None:
    """If a call's result has kept a copy that it was lent, the original stands in for that."""
    kept = {id(root_of(array)) for array in arrays_among(reach(result).values())}
    for copy, source in lent:
        if id(copy) in kept:
            current().stand_ins[id(copy)] = (copy, view_through(copy.ravel("K"), copy, source))


def outlives_the_call(containers: Iterable[Any]) -> bool:
    """Whether any of these is the user's. What the model has made is only ever in a stand-in."""
    return any(_has(holdings_of(current().roots), each) for each in containers)


_MAKE_A_NEW_ONE = "Write `x = x + ...` for `x += ...`, which makes a new one"


def supersede(old: Any, name: str) -> None:
    """Note an object that Python's `+=` or its kin would change, and that is replaced instead."""
    kind, trace = type(old), current()
    if not hasattr(kind, f"__i{name}__") or isinstance(old, Symbolic):
        return
    if isinstance(old, MutableMapping | MutableSet | MutableSequence) or holdings_of(old).arrays:
        if outlives_the_call([old]):
            refuse(
                f"a `{kind.__name__}` that outlives the call is changed in place", _MAKE_A_NEW_ONE
            )
        paths = trace.superseded.setdefault(id(old), (old, []))[1]
        paths.append((trace.conditions, [body for _, body in trace.loops]))


def require_current(value: Any) -> None:
    """A second name for a superseded object would show what it held before."""
    trace = current()
    for conditions, loops in trace.superseded[id(value)][1]:
        known = [decided(each) for each in conditions]
        if False in known:
            continue
        is_in_scope = all(any(loop is body for _, body in trace.loops) for loop in loops)
        if isinstance(value, Array | np.ndarray):
            refuse(
                "the `.shape` of this array is assigned on some branches only",
                "Write `x = x.reshape(...)`",
            )
        if all(known) or not is_in_scope:
            refuse(
                f"this `{type(value).__name__}` has been changed in place under another name",
                _MAKE_A_NEW_ONE,
            )
        give_up(conjunction(conditions))


def cacheable(result: Any, key: Any) -> Any:
    """The result of a function that Python would call only once for each `key`."""
    if is_concrete(key) and _has_operand(result):
        refuse(
            "a cached result depends on the time or the state, which the cache does not know of, so"
            " a later call would get the old one",
            "Remove the cache",
        )
    return result


def _has_operand(value: Any) -> bool:
    seen, pending = set[ir.Node](), list(nodes_in(value))
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += node.args
    return any(node.op is ir.Op.PARAM for node in seen)


def without_effects(action: Callable[[], Any], name: str, holders: list[Any]) -> Any:
    """Make a library's call, but undo and refuse one that is made to change what is the user's.

    Such a call returns nothing new, or changes a list that it is given or a queue, as `heappop`
    does. Any other changes caches at most, and after the first time only its lists are watched.
    """
    trace, lists = current(), [each for each in holders if type(each) is list]
    if not holders or (name in _harmless and not lists):
        return action()
    watched = lists if name in _harmless else list(reach(*holders).values())
    before, lent = Snapshot(watched), [copy for copy, _ in trace.lent.values()]
    queues = Snapshot([*lists, *(each for each in watched if type(each) is deque)])
    result = action()
    is_buffer = isinstance(result, np.ndarray) and any(
        np.may_share_memory(result, array) for array in before.arrays
    )
    is_new = not (result is None or is_buffer or any(result is each for each in holders))
    if is_new and not queues.changed():
        _harmless.add(name)
    elif changed := before.changed():
        here = (trace.conditions, len(trace.loops))
        is_made_here = trace.made_on.get(id(holders[0]), ((), 0)) == here
        is_lost = any(np.may_share_memory(x, y) for x in arrays_among(changed) for y in lent)
        if is_lost or not is_made_here or outlives_the_call(changed):
            before.restore()
            refuse(
                f"`{name}` changes an object in a way that cannot be followed",
                "Call it before the solve, or compute a new list or array (with `np.fft` for an"
                " FFT plan)",
            )
        trace.holdings.clear()
    elif is_buffer and not callable(holders[0]):
        _harmless.add(name)
    return result
