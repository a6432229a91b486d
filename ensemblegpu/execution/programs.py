"""The compiled programs that this process keeps, by job and device."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ..backends import Program, Runtime
from ..ir import Op
from .job import Job
from .progress import Progress, compiling

# More than a program goes back and forth among. One that is dropped is still in the disk cache.
_MOST_PROGRAMS = 256


@dataclass(frozen=True)
class Compiled:
    """A program, with the dtype of each buffer and the name of each texture that it takes.

    Attributes:
        data: The buffers that its kernel provides itself.
        varied: The outputs that have been seen to differ from member to member.
    """

    program: Program
    buffers: dict[str, np.dtype[Any]]
    textures: tuple[str, ...]
    data: dict[str, np.ndarray]
    varied: set[str] = field(default_factory=set)


@lru_cache(maxsize=_MOST_PROGRAMS)
def _slot(key: Hashable, runtime: Runtime) -> list[Compiled]:
    """Empty until the program is compiled.

    Threads that miss at once each compile it. That is harmless, and leaves no lock to be held
    across a fork.
    """
    return []


def compiled_for(
    job: Job,
    runtimes: Sequence[Runtime],
    on_compile: Callable[[], None] | None,
    progress: Progress | bool | str = "auto",
) -> list[Compiled]:
    slots = [_slot(job.key, runtime) for runtime in runtimes]
    if all(slots):
        return [slot[0] for slot in slots]
    return compiling(progress, partial(_compile, job, runtimes, on_compile))


def _compile(
    job: Job, runtimes: Sequence[Runtime], on_compile: Callable[[], None] | None
) -> list[Compiled]:
    kernel = None
    found = []
    for runtime in runtimes:
        slot = _slot(job.key, runtime)
        if not slot:
            if kernel is None:
                if on_compile is not None:
                    on_compile()
                kernel = job.build()
            buffers = {leaf.attr: leaf.type.dtype for leaf in kernel.leaves if leaf.op is Op.BUFFER}
            textures = tuple(leaf.attr for leaf in kernel.leaves if leaf.op is Op.TEXTURE)
            slot[:] = [Compiled(runtime.compile(kernel), buffers, textures, kernel.data)]
        found.append(slot[0])
    return found


def fitted(
    program: Program,
    job: Job,
    count: int,
    threads: int | None,
    progress: Progress | bool | str,
    reserved: int = 0,
) -> Program:
    """The program in the form for launches of `count` members, with `reserved` bytes left free."""
    members = None if job.fills_lanes else count
    return compiling(progress, partial(program.fitted, members, threads, reserved))
