"""Results by the name of an input."""

from __future__ import annotations

import re
from typing import Any


class ByInput(dict[str, Any]):
    """`"p.k"` and `"p['k']"` are the same key, and `"p"` gives a dict of the parts of p."""

    def __missing__(self, name: str) -> Any:
        wanted, parts = _steps(name), ByInput()
        for key, value in self.items():
            if (steps := _steps(key)) == wanted:
                return value
            if steps[: len(wanted)] == wanted:
                parts[".".join(steps[len(wanted) :])] = value
        if not (parts and wanted):
            raise KeyError(f"{name!r} is not among {list(self)}")
        return parts


def _steps(name: Any) -> list[str]:
    return re.findall(r"""[^.\[\]'"]+""", str(name))
