"""Where something stands in a file, for messages."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..errors import ModelError


class Place(NamedTuple):
    file: str
    line: int = 0
    what: str = ""

    def of(self, element: Any, what: str = "") -> Place:
        """That of an element of libsbml's in the same file."""
        what = what or f"{element.getElementName()} {element.getId()!r}".removesuffix(" ''")
        return Place(self.file, element.getLine() or self.line, what)

    def error(self, cause: str) -> ModelError:
        line = f", line {self.line}" if self.line else ""
        return ModelError(f"{self.file}{line}: {self.what + ' ' if self.what else ''}{cause}")
