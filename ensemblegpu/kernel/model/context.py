"""Numbers of the member's own that a model reads besides its operands, such as its modes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ..vectors import Vector

# Within the body of a model that is being defined, the parameters that stand for each context.
_parameters: ContextVar[dict[Context, Vector] | None] = ContextVar("parameters", default=None)


class Context:
    """An IR function sees only its parameters, so a model takes these as its last ones.

    A model that is defined in terms of one with a context has that context too. So the steppers,
    and whatever else derives models, need know nothing of it. It has no derivative.

    Attributes:
        read: Gives the numbers as they are now. It is set once the kernel has declared them.
    """

    read: Callable[[], Vector]

    def __init__(self, size: int) -> None:
        self.size = size

    def get(self) -> Vector:
        parameters = _parameters.get()
        if parameters is None:
            return self.read()
        if self not in parameters:
            raise Uncaptured(self)
        return parameters[self]


class Uncaptured(Exception):
    """The model that is being defined must begin again, with this context."""

    def __init__(self, context: Context) -> None:
        self.context = context


@contextmanager
def capturing(parameters: dict[Context, Vector]) -> Iterator[None]:
    token = _parameters.set(parameters)
    try:
        yield
    finally:
        _parameters.reset(token)
