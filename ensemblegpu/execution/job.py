"""A kernel with its inputs and outputs: what the solver asks for, and the executors carry out."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from .. import ir
from ..ir.core.launch import Output


@dataclass(frozen=True)
class Job:
    """Everything that is needed to run any range of an ensemble's members.

    Arrays are on the host or on a device, in any layout and real dtype: they are converted to the
    type of the kernel's leaf of the same name. Inputs that the kernel does not use are ignored.

    Attributes:
        key: Jobs with equal keys have the same kernel, so `build` runs only for a new key.
        shared: The numbers, arrays and textures that every launch gets whole.
        per_member: Arrays with a row for each member of the ensemble; a launch gets its own rows.
        variant: If the kernel may hand members over: given their reasons, the job that takes them
            on, or None if there is none. It is run with the inputs of this one.
        fills_lanes: A CPU gives it all its lanes however few the members are, if memory allows.
    """

    key: Hashable
    build: Callable[[], ir.Kernel]
    shared: Mapping[str, Any]
    per_member: Mapping[str, Any]
    outputs: Mapping[str, Output]
    variant: Callable[[frozenset[Any]], Job | None] | None = None
    fills_lanes: bool = False
