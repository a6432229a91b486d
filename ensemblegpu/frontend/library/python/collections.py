"""The methods of lists, tuples and dicts."""

from __future__ import annotations

import collections
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

from .... import ir
from ...evaluator.calls import call
from ...evaluator.containers import (
    as_dict_view,
    dict_entry,
    elements,
    entries,
    get_item,
    require_known_keys,
    rewritable,
    set_dict_item,
    solid,
    truth,
)
from ...evaluator.operators import binary
from ...values.constants import concrete
from ...values.paths import first_of, maybe, merge, ordered, presence, require, settled
from ...values.registry import implements
from ...values.storage import born, live, writable
from ...values.symbolic import MISSING, Maybe, boolean
from ...values.trace import current
from .iteration import sorted_list

always = functools.partial(implements, always=True)


@always(list.append)
def _append(target: list[Any], value: Any) -> None:
    contents = writable(target)
    if current().has_gaps and contents and type(contents[-1]) is Maybe:
        contents[:] = settled(contents)
    contents.append(value)


@always(list.extend)
def _extend(target: list[Any], values: Any) -> None:
    added = list(entries(values))
    writable(target).extend(added)


@always(list.insert)
def _insert(target: list[Any], index: Any, value: Any) -> None:
    rewritable(target).insert(concrete(index, "where to insert"), value)


@always(list.pop)
def _pop(target: list[Any], index: Any = -1) -> Any:
    return rewritable(target).pop(concrete(index, "what to pop"))


@always(list.remove)
def _remove(target: list[Any], value: Any) -> None:
    _pop(target, _index(target, value))


@always(list.sort)
def _sort(target: list[Any], **options: Any) -> None:
    ordered = sorted_list(target, **options)
    writable(target)[:] = ordered


always(list.reverse)(lambda target: writable(target).reverse())
always(list.clear, dict.clear)(lambda target: writable(target).clear())
always(list.copy)(lambda source: born(live(source).copy()))
always(dict.copy)(lambda source: born(ordered(source).copy()))


def _matches(source: Any, value: Any) -> list[ir.Node]:
    return [ir.TRUE if x is value else truth(binary("eq", x, value)) for x in elements(source)]


@always(list.index, tuple.index)
def _index(source: Any, value: Any) -> Any:
    options = [(match, i) for i, match in enumerate(_matches(source, value))]
    return require(first_of([*options, (ir.TRUE, MISSING)]), ValueError("not in the sequence"))


@always(list.count, tuple.count)
def _count(source: Any, value: Any) -> Any:
    return call(sum, tuple(map(boolean, _matches(source, value))))


def _pairs(source: Any) -> list[tuple[Any, Any]]:
    if isinstance(source, dict):
        return list(dict.items(ordered(source)))
    if not isinstance(source, list | tuple) and hasattr(source, "keys"):
        return [(key, get_item(source, key)) for key in elements(call(source.keys))]
    rows = ((exists, *elements(row)) for exists, row in map(presence, entries(source)))
    return [
        (concrete(key, "the key of a dict"), maybe(exists, value)) for exists, key, value in rows
    ]


@always(dict.update, collections.OrderedDict.update)
def _update(target: Any, source: Any = (), /, **more: Any) -> None:
    pairs = [*_pairs(source), *more.items()]
    require_known_keys(target)
    contents = writable(target)
    for key, entry in pairs:
        contents[key] = merge(*presence(entry), contents.get(key, MISSING))


@always(dict, collections.OrderedDict)
def _dict(source: Any = (), /, **more: Any) -> dict[Any, Any]:
    made: dict[Any, Any] = born({})
    _update(made, source, **more)
    return made


@always(collections.defaultdict)
def _defaultdict(factory: Any = None, source: Any = (), /, **more: Any) -> Any:
    made: Any = born(collections.defaultdict(factory))
    _update(made, source, **more)
    return made


@always(dict.__dict__["fromkeys"])
def _fromkeys(owner: Any, keys: Any, value: Any = None) -> Any:
    return _dict([(key, value) for key in elements(keys)])


@always(types.SimpleNamespace)
def _namespace(**values: Any) -> Any:
    made = born(types.SimpleNamespace(**values))
    born(vars(made))
    return made


@always(dict.get)
def _get(source: Any, key: Any, default: Any = None) -> Any:
    return merge(*presence(dict_entry(source, key)), default)


@always(dict.setdefault, collections.OrderedDict.setdefault)
def _setdefault(target: Any, key: Any, default: Any = None) -> Any:
    value = _get(target, key, default)
    if dict_entry(target, key) is not value:
        set_dict_item(target, key, value)
    return value


@always(dict.pop, collections.OrderedDict.pop)
def _pop_entry(target: Any, key: Any, default: Any = MISSING) -> Any:
    require_known_keys(target)
    value = require(_get(target, key, default), KeyError(key))
    writable(target).pop(concrete(key, "the key of a dict"), None)
    return value


@always(dict.popitem)
def _pop_last(target: Any) -> Any:
    require_known_keys(target)
    solid(target)
    return writable(target).popitem()


@always(dict.keys, collections.OrderedDict.keys)
def _keys(source: Any) -> Any:
    contents = ordered(source)
    has_gaps = current().has_gaps and any(presence(v)[0] is not ir.TRUE for v in contents.values())
    keys = born(list(entries(source))) if has_gaps else dict.fromkeys(contents).keys()
    return as_dict_view(keys, lambda: entries(source))


def _view(source: Any, pick: Callable[[Any, Any], Any]) -> list[Any]:
    def present() -> Iterator[Any]:
        return (pick(key, dict.__getitem__(live(source), key)) for key, _ in _pairs(source))

    return as_dict_view(born(list(present())), present)


@always(dict.values, collections.OrderedDict.values)
def _values(source: Any) -> list[Any]:
    return _view(source, lambda key, entry: entry)


@always(dict.items, collections.OrderedDict.items)
def _items(source: Any) -> list[Any]:
    return _view(source, lambda key, entry: maybe(presence(entry)[0], (key, presence(entry)[1])))
