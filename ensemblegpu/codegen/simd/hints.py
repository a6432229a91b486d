"""What is known in advance of how often a branch is taken. It is the `attr` of an `if`."""

from __future__ import annotations

import enum
from contextlib import AbstractContextManager

from ... import ir


class Likelihood(enum.Enum):
    SOME_LANE = enum.auto()  # At least one lane always takes it, so it needs no test.
    FIRST_LANE = enum.auto()  # The same, and lane 0 is one of them.
    RARE = enum.auto()


def hinted_when(condition: ir.Node, likelihood: Likelihood) -> AbstractContextManager[None]:
    branch = ir.when(condition)
    ir.active_builder.get().block[-1].attr = likelihood
    return branch
