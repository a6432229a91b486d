"""The errors and warnings that the library raises on its own account."""

from __future__ import annotations

from typing import Any


class EnsembleError(Exception):
    """Base class of the library's own errors."""


class ModelError(EnsembleError):
    """The model cannot be compiled. The message gives the file, line, cause and remedy."""


class BackendError(EnsembleError):
    """A backend or device is missing or has failed. The message says what to install or do."""


class SolverError(EnsembleError):
    """Members failed under `on_failure="raise"`.

    Attributes:
        solution: The whole result, with each member's status and last good state.
    """

    def __init__(self, message: str, solution: Any = None) -> None:
        super().__init__(message)
        self.solution = solution


class SolverWarning(UserWarning):
    """Members failed, or a result may not be what was asked for."""
