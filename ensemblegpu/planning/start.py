"""The names of the initial state and the ends of the span, which are not the model's own."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from ..problem import Problem

_ITEM = re.compile(r"(y0|t_span)\s*\[(.+)\]", re.DOTALL)


def is_start_name(name: str, problem: Problem) -> bool:
    if name in ("y0", "t_span"):
        return name not in problem._taken_names
    return _ITEM.fullmatch(name) is not None


def state_named(name: str, names: Sequence[str] | None, asker: str) -> int:
    if not names:
        raise ValueError(f"{asker} names the state {name!r}, but the problem has no state_names")
    if name not in names:
        listed = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
        raise ValueError(f"{asker} names the state {name!r}, but state_names has {listed}")
    return names.index(name)


def items_named(
    name: str, whole: str, length: int, names: Sequence[str] | None = None
) -> range | None:
    """Which items of `whole` (`"y0"` or `"t_span"`) a name means, if any."""
    if name == whole:
        return range(length)
    match = _ITEM.fullmatch(name)
    if match is None or match[1] != whole:
        return None
    if re.fullmatch(r"-?\d+", key := match[2].strip()):
        index = int(key)
    elif whole == "y0":
        index = state_named(key if key in (names or ()) else key.strip("'\""), names, repr(name))
    else:
        index = length
    if not -length <= index < length:
        raise ValueError(f"{name!r} is out of range: there are {whole}[0] to {whole}[{length - 1}]")
    return range(index % length, index % length + 1)


def sources(
    swept: Iterable[str], whole: str, length: int, names: Sequence[str] | None = None
) -> dict[int, str]:
    """For each item of `whole` that is swept, the name that sweeps it."""
    found: dict[int, str] = {}
    for name in swept:
        for index in items_named(name, whole, length, names) or ():
            if index in found:
                raise ValueError(f"{found[index]!r} and {name!r} sweep the same input: keep one")
            found[index] = name
    return found
