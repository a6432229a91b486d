"""What a kernel and whoever launches it agree on."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .leaves import argument
from .nodes import I64

# Set for each launch: the ensemble's index of its member 0, and how many members it has.
FIRST_MEMBER = argument("first_member", I64)
MEMBER_COUNT = argument("member_count", I64)


@dataclass(frozen=True)
class Output:
    """A writable buffer with one item of `shape` for each member, member after member.

    Attributes:
        fill: What it holds before the launch; None if the kernel writes all of it.
        scratch: It is the kernel's workspace, in a layout of its own, and is not returned.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fill: float | None = None
    scratch: bool = False

    @cached_property
    def bytes_per_member(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize
