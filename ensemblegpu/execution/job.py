"""A kernel with its inputs and outputs: what the solver asks for, and the executors carry out."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .. import ir

# Set for each launch: the ensemble's index of its member 0, and how many members it has.
FIRST_MEMBER = ir.argument("first_member", ir.I64)
MEMBER_COUNT = ir.argument("member_count", ir.I64)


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


@dataclass(frozen=True)
class Job:
    """Everything that is needed to run any range of an ensemble's members.

    Arrays are on the host or on a device, in any layout and real dtype: they are converted to the
    type of the kernel's leaf of the same name. Inputs that the kernel does not use are ignored.

    Attributes:
        key: Jobs with equal keys have the same kernel, so `build` runs only for a new key.
        shared: The numbers, arrays and textures that every launch gets whole.
        per_member: Arrays with a row for each member of the ensemble; a launch gets its own rows.
    """

    key: Hashable
    build: Callable[[], ir.Kernel]
    shared: Mapping[str, Any]
    per_member: Mapping[str, Any]
    outputs: Mapping[str, Output]
