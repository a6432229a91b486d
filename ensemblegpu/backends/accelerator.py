"""What the backends that run one member per thread have in common: launches of bounded length."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Protocol

import numpy as np

from .. import ir
from ..codegen import resume
from ..codegen.c_family import Source, translate
from ..codegen.dialects import Dialect
from ..errors import BackendError
from ..ir import Op
from ..support.device_arrays import to_numpy
from .base import Program, Runtime, fork_error

# Ctrl-C waits for the launches in flight, and a display's watchdog allows each about two seconds.
_LAUNCH_SECONDS = 0.15
# Multiply-adds a second for one thread, which waits on each result.
_THREAD_RATE = 2e8
_BYTE = np.dtype(np.int8)


@dataclass(frozen=True)
class Texture:
    """A table in the texture units' own memory. `handle` is what a kernel is given."""

    handle: Any


class Launcher(Protocol):
    def __call__(self, count: int, values: Sequence[Any], alone: bool) -> None:
        """Queue at least `count` threads; if `alone`, each in a group of its own."""


class Accelerator(Runtime):
    """A device with memory of its own. Calls are queued in order on the calling thread's queue.

    Attributes:
        queues: How many batches to keep in flight.
        full_load: How many members it takes to keep the device busy.
        rates: A guess at the multiply-adds that it does in a second, by type.
        loop_limit: The loop passes after which its driver silently ends a thread's loops.
        takes_slices: Whether a kernel can be given rows from the middle of an array.
    """

    dialect: Dialect
    queues: int
    full_load: int
    rates: Mapping[ir.Type, float]
    largest_allocation: int
    loop_limit: int | None = None
    takes_slices = False

    def __init__(self) -> None:
        self._process = os.getpid()

    def check_process(self) -> None:
        if os.getpid() != self._process:
            raise fork_error(self.device.backend)

    def compile(self, kernel: ir.Kernel) -> Program:
        self.check_process()
        return ResumableProgram(self, kernel)

    def to_host(self, array: Any, out: np.ndarray) -> None:
        """Copy a device array into a contiguous host array."""
        self.copy(array, out)
        self.synchronize()

    def empty_on_host(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
        """An unset host array of the kind that the device copies to fastest."""
        return np.empty(shape, dtype)

    def texture(self, array: Any) -> Any:
        """A `Texture`; or, if the hardware cannot hold it, an array to interpolate in software."""
        if self.has_textures and self.holds_texture(array.shape):
            return self.make_texture(np.ascontiguousarray(to_numpy(array), np.float32))
        return self.to_device(array, np.dtype(np.float32))

    @abstractmethod
    def holds_texture(self, shape: tuple[int, ...]) -> bool: ...

    @abstractmethod
    def make_texture(self, table: np.ndarray) -> Texture: ...

    @abstractmethod
    def build(self, source: Source) -> Launcher: ...

    @abstractmethod
    def adopt(self, array: Any, rows: range) -> Any:
        """Those rows, as a NumPy array or one of this device's, for any thread to slice."""

    @abstractmethod
    def fill(self, array: Any, value: float) -> None: ...

    @abstractmethod
    def copy(self, array: Any, target: Any) -> None:
        """Queue a copy of a device array to a contiguous one on the host or on this device."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all that has been queued."""

    @abstractmethod
    def own_queue(self) -> AbstractContextManager[None]:
        """Give this thread a queue that runs alongside the others."""


class ResumableProgram(Program):
    """Launches a kernel again and again, each time for a budget of steps, until it is done.

    Attributes:
        workspace: The bytes for each member in each array that a run allocates.
    """

    def __init__(self, runtime: Accelerator, kernel: ir.Kernel) -> None:
        self._runtime = runtime
        self._kernel = kernel
        self._textures = [leaf.attr for leaf in kernel.leaves if leaf.op is Op.TEXTURE]
        self._variants: dict[frozenset[str], tuple[Source, Launcher]] = {}
        source, _ = self._variant(frozenset(() if runtime.has_textures else self._textures))
        self._state = resume.state_slots(kernel)
        self.workspace = [1, *(slots * type.dtype.itemsize for type, slots in self._state.items())]
        self._step_cost = max(ir.run_cost(kernel.step), 1)
        self._rate = runtime.rates[ir.F64 if source.uses_float64 else ir.F32]
        self._most_steps = 2**31 - 1
        if runtime.loop_limit is not None:
            self._most_steps = max(runtime.loop_limit // 2 // resume.loop_passes(kernel.step), 1)

    def _variant(self, in_software: frozenset[str]) -> tuple[Source, Launcher]:
        if in_software not in self._variants:
            source = translate(self._kernel, self._runtime.dialect, in_software)
            if source.uses_float64 and not self._runtime.device.float64:
                name = self._runtime.device.name
                raise BackendError(f'{name} has no float64: pass dtype="float32"')
            self._variants[in_software] = source, self._runtime.build(source)
        return self._variants[in_software]

    def run(
        self,
        count: int,
        arguments: Mapping[str, Any],
        *,
        threads: int | None = None,
        on_progress: Callable[[int], None] | None = None,
    ) -> None:
        if count == 0:
            return
        launches = self._prepare(count, arguments)
        seconds_per_step = self._step_cost * max(1 / _THREAD_RATE, count / self._rate)
        budget = _LAUNCH_SECONDS / seconds_per_step
        while True:
            started = perf_counter()
            budget = launches.advance(int(min(max(budget, 1), self._most_steps)))
            if not launches.pending:
                return
            # Fewer members run each time, so a launch's time is a safe guide to the next one's.
            budget *= min(_LAUNCH_SECONDS / (perf_counter() - started), 8)
            if on_progress is not None:
                on_progress(launches.count_done())

    def _prepare(self, count: int, arguments: Mapping[str, Any]) -> _Launches:
        runtime = self._runtime
        given = {**arguments, resume.COUNT.attr: count, resume.BUDGET.attr: 0}
        given[resume.CANARY.attr] = resume.CANARY_PASSES
        in_software = frozenset(n for n in self._textures if not isinstance(given[n], Texture))
        source, launcher = self._variant(in_software)
        given.update(source.extra_arguments(given, runtime.to_device))
        for type, slots in self._state.items():
            given[resume.state_buffer(type).attr] = runtime.empty((slots * count,), type.dtype)
        phases = None
        if resume.PHASES in source.parameters:
            phases = given[resume.PHASES.attr] = runtime.empty((resume.FLAGS + count,), _BYTE)
            runtime.fill(phases, 0)
        values = [_as_parameter(leaf, given[leaf.attr]) for leaf in source.parameters]
        return _Launches(runtime, launcher, source.parameters, values, count, phases)


def _as_parameter(leaf: ir.Node, value: Any) -> Any:
    if leaf.op is Op.ARGUMENT:
        return leaf.type.dtype.type(value)
    return value.handle if leaf.op is Op.TEXTURE else value


class _Launches:
    """One run's launches."""

    def __init__(
        self,
        runtime: Accelerator,
        launcher: Launcher,
        parameters: Sequence[ir.Node],
        values: list[Any],
        count: int,
        phases: Any,
    ) -> None:
        self._runtime = runtime
        self._launcher = launcher
        self._parameters = parameters
        self._values = values
        self._count = count
        self._phases = phases
        self.pending = False

    def advance(self, budget: int) -> int:
        """Take each member up to `budget` steps further. Returns the budget that was used."""
        if self._runtime.loop_limit is not None and self._phases is not None:
            return self._advance_warily(budget)
        if not self._launch(budget):
            raise BackendError(
                f"the driver of {self._runtime.device.name} cut the kernel's loops short, so its "
                "results are wrong. Choose another device or backend"
            )
        return budget

    def count_done(self) -> int:
        return int(np.count_nonzero(self._read_phases()[resume.FLAGS :] == resume.DONE))

    def _advance_warily(self, budget: int) -> int:
        """Undo a launch that is cut short, and try a shorter one.

        Members that are cut even within one step are left as they were, unfinished. Threads that
        run in lockstep share the limit, so to find those members each runs alone.
        """
        runtime = self._runtime
        backups = []
        for leaf, array in zip(self._parameters, self._values, strict=True):
            if isinstance(leaf, ir.Memory) and leaf.writable:
                backups.append((array, runtime.empty(array.shape, array.dtype)))
                runtime.copy(*backups[-1])
        alone = False
        hopeless = np.zeros(resume.FLAGS + self._count, bool)
        while not self._launch(budget, alone):
            if alone:
                hopeless[resume.FLAGS :] |= self._read_phases()[resume.FLAGS :] == resume.CUT
            alone, budget = budget == 1, max(budget // 8, 1)
            for array, backup in backups:
                runtime.copy(backup, array)
            if hopeless.any():
                phases = np.where(hopeless, resume.DONE, self._read_phases())
                runtime.copy(runtime.to_device(phases, _BYTE), self._phases)
        return budget

    def _launch(self, budget: int, alone: bool = False) -> bool:
        """Returns whether every loop ran to its end."""
        if resume.BUDGET in self._parameters:
            self._values[self._parameters.index(resume.BUDGET)] = np.int32(budget)
        self._launcher(self._count, self._values, alone)
        self._runtime.synchronize()
        if self._phases is None:
            return True
        flags = self._read_phases(resume.FLAGS)
        self.pending = bool(flags[resume.ANY_SUSPENDED])
        if self.pending:
            self._runtime.fill(self._phases[: resume.FLAGS], 0)
        return not flags[resume.ANY_CUT]

    def _read_phases(self, count: int | None = None) -> np.ndarray:
        phases = self._phases[:count]
        host = np.empty(phases.shape, _BYTE)
        self._runtime.to_host(phases, host)
        return host
