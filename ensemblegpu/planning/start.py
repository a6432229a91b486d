"""The names of the initial state and the ends of the span, which are not the model's own."""

from __future__ import annotations

import re
from collections.abc import Iterable

_ITEM = re.compile(r"(y0|t_span)\s*\[\s*(-?\d+)\s*\]")


def is_start_name(name: str) -> bool:
    return name in ("y0", "t_span") or _ITEM.fullmatch(name) is not None


def items_named(name: str, whole: str, length: int) -> range | None:
    """Which items of `whole` (`"y0"` or `"t_span"`) a name means, if any."""
    if name == whole:
        return range(length)
    match = _ITEM.fullmatch(name)
    if match is None or match[1] != whole:
        return None
    index = int(match[2])
    if not -length <= index < length:
        raise ValueError(f"{name!r} is out of range: there are {whole}[0] to {whole}[{length - 1}]")
    return range(index % length, index % length + 1)


def sources(names: Iterable[str], whole: str, length: int) -> dict[int, str]:
    """For each item of `whole` that is swept, the name that sweeps it."""
    found: dict[int, str] = {}
    for name in names:
        for index in items_named(name, whole, length) or ():
            if index in found:
                raise ValueError(f"{found[index]!r} and {name!r} sweep the same input: keep one")
            found[index] = name
    return found
