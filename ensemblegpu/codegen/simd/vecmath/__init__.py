"""Elementary functions in terms of operations that have vector instructions."""

from collections.abc import Callable

from ....ir import Node

EXPANSIONS: dict[str, Callable[..., Node]] = {}
