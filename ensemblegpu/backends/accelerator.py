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
from ..codegen.placement import row_length
from ..errors import BackendError
from ..ir import Op
from ..support.device_arrays import to_numpy
from .base import Program, Runtime, fork_error
from .transfers import Transfers

# Ctrl-C waits for the launches in flight, and a display's watchdog allows each about two seconds.
_LAUNCH_SECONDS = 0.15
# Multiply-adds a second for one thread, which waits on each result.
_THREAD_RATE = 2e8
_PHASE = resume.PHASES.type.dtype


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
        full_load: How many threads it can hold at once, if each has few registers.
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
        with self.transfers() as transfers:
            transfers.download(array, out)

    def to_device(self, array: Any, dtype: np.dtype[Any]) -> Any:
        with self.transfers() as transfers:
            return transfers.upload(array, dtype)

    def share_memory(self) -> None:
        """After a run, give back the memory that another library may need."""

    def empty_on_host(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
        """An unset host array of the kind that the device copies to fastest."""
        return np.empty(shape, dtype)

    def texture(self, array: Any) -> Any:
        """A `Texture`; or, if the hardware cannot hold it, an array to interpolate in software."""
        if self.has_textures and self.holds_texture(array.shape):
            return self.make_texture(np.ascontiguousarray(to_numpy(array), np.float32))
        return self.to_device(array, np.dtype(np.float32))

    @abstractmethod
    def transfers(self) -> Transfers: ...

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
        """Queue a copy of a device array to a contiguous one on this device."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all that has been queued."""

    @abstractmethod
    def own_queue(self) -> AbstractContextManager[None]:
        """Give this thread a queue that runs alongside the others."""


class ResumableProgram(Program):
    """Launches a kernel again and again, each time for a budget of steps, until it is done.

    Attributes:
        member_minor: The buffers in which the members' first items come first, then their second.
        per_thread: The bytes for each thread in each array that a run allocates.
    """

    def __init__(self, runtime: Accelerator, kernel: ir.Kernel) -> None:
        self._runtime = runtime
        self._kernel = kernel
        self._textures = [leaf.attr for leaf in kernel.leaves if leaf.op is Op.TEXTURE]
        self._variants: dict[frozenset[str], tuple[Source, Launcher]] = {}
        source, _ = self._variant(frozenset(() if runtime.has_textures else self._textures))
        self.member_minor, self._is_heavy = kernel.rows, source.is_heavy
        sizes = (n * buffer.type.dtype.itemsize for buffer, n in source.per_thread.items())
        self.per_thread = [_PHASE.itemsize, *sizes]
        self._step_cost = max(ir.run_cost(kernel.step), 1)
        self._rate = runtime.rates[ir.F64 if source.uses_float64 else ir.F32]
        self._most_steps = 2**31 - 1
        if runtime.loop_limit is not None:
            self._most_steps = max(runtime.loop_limit // 2 // resume.loop_passes(kernel.step), 1)

    @property
    def most_threads(self) -> int | None:
        """Enough to fill the device, given the registers that they take. None for one a member."""
        if self._kernel.running is None or self._runtime.loop_limit is not None:
            return None
        return max(self._runtime.full_load // (4 if self._is_heavy else 2), 1)

    def _variant(self, in_software: frozenset[str]) -> tuple[Source, Launcher]:
        if in_software not in self._variants:
            source = translate(self._kernel, self._runtime.dialect, in_software)
            if source.uses_float64 and not self._runtime.device.float64:
                raise BackendError(
                    f"{self._runtime.device.name} has no float64, which this solve needs whatever "
                    'its dtype, as the search for a steady state does: pass backend="cpu"'
                )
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
        with self._runtime.transfers() as transfers:
            self.run_batch(count, arguments, transfers, lambda: None, on_progress)

    def run_batch(
        self,
        count: int,
        arguments: Mapping[str, Any],
        transfers: Transfers,
        deliver: Callable[[], None],
        on_progress: Callable[[int], None] | None = None,
    ) -> None:
        """Run the members, and `deliver`, which queues the copies of their results.

        Most batches take one launch. So the results are fetched along with the flags that tell,
        and one wait serves the whole batch.
        """
        if count == 0:
            return
        threads = min(count, self.most_threads or count)
        launches = self._prepare(count, threads, arguments, transfers)
        seconds_per_step = self._step_cost * max(1 / _THREAD_RATE, threads / self._rate)
        budget, hopes = _LAUNCH_SECONDS / seconds_per_step, self._runtime.loop_limit is None
        while True:
            started, steps = perf_counter(), int(min(max(budget, 1), self._most_steps))
            budget = launches.advance(steps, deliver if hopes else None)
            if not launches.pending:
                break
            # No more threads run each time, so a launch's time is a safe guide to the next one's.
            budget, hopes = budget * min(_LAUNCH_SECONDS / (perf_counter() - started), 8), False
            if on_progress is not None:
                on_progress(launches.done)
        if not hopes:
            deliver()
            transfers.wait()

    def queue(self, count: int, arguments: Mapping[str, Any]) -> None:
        """Launch a kernel that has no loop, and do not wait for it."""
        source, launcher = self._variant(frozenset())
        given = {**arguments, resume.COUNT.attr: count}
        launcher(count, [_as_parameter(x, given[x.attr]) for x in source.parameters], False)

    def _prepare(
        self, count: int, threads: int, arguments: Mapping[str, Any], transfers: Transfers
    ) -> _Launches:
        runtime = self._runtime
        given = {**arguments, resume.COUNT.attr: count, resume.THREADS.attr: threads}
        given |= {resume.BUDGET.attr: 0, resume.CANARY.attr: resume.CANARY_PASSES}
        given |= {row_length(name).attr: given[name].size // count for name in self.member_minor}
        in_software = frozenset(n for n in self._textures if not isinstance(given[n], Texture))
        source, launcher = self._variant(in_software)
        given.update(source.extra_arguments(given, transfers.upload))
        for buffer, items in source.per_thread.items():
            size = items * (threads + -threads % source.tile)
            given[buffer.attr] = runtime.empty((size,), buffer.type.dtype)
        if resume.PHASES in source.parameters:
            given[resume.PHASES.attr] = runtime.empty((resume.FLAGS + threads,), _PHASE)
            runtime.fill(given[resume.PHASES.attr], 0)
        return _Launches(runtime, launcher, source.parameters, given, transfers)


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
        given: Mapping[str, Any],
        transfers: Transfers,
    ) -> None:
        self._runtime, self._launcher, self._transfers = runtime, launcher, transfers
        self._parameters = parameters
        self._values = [_as_parameter(leaf, given[leaf.attr]) for leaf in parameters]
        self._count, self._threads = given[resume.COUNT.attr], given[resume.THREADS.attr]
        self._phases = given.get(resume.PHASES.attr)
        self.pending, self.done = False, 0

    def advance(self, budget: int, meanwhile: Callable[[], None] | None) -> int:
        """Take each thread up to `budget` steps further. Returns the budget that was used."""
        if self._runtime.loop_limit is not None and self._phases is not None:
            return self._advance_warily(budget)
        if not self._launch(budget, meanwhile=meanwhile):
            raise BackendError(
                f"the driver of {self._runtime.device.name} cut the kernel's loops short, so its "
                "results are wrong. Choose another device or backend"
            )
        return budget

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
        hopeless = np.zeros(resume.FLAGS + self._threads, bool)
        while not self._launch(budget, alone):
            if alone:
                hopeless[resume.FLAGS :] |= self._read_phases()[resume.FLAGS :] == resume.CUT
            alone, budget = budget == 1, max(budget // 8, 1)
            for array, backup in backups:
                runtime.copy(backup, array)
            if hopeless.any():
                phases = np.where(hopeless, resume.DONE, self._read_phases())
                runtime.copy(runtime.to_device(phases, _PHASE), self._phases)
        return budget

    def _launch(
        self, budget: int, alone: bool = False, meanwhile: Callable[[], None] | None = None
    ) -> bool:
        """Returns whether every loop ran to its end."""
        if resume.BUDGET in self._parameters:
            self._values[self._parameters.index(resume.BUDGET)] = np.int32(budget)
        self._launcher(self._threads, self._values, alone)
        if meanwhile is not None:
            meanwhile()
        if self._phases is None:
            self._transfers.wait()
            return True
        flags = self._read_phases(resume.NEXT + 1)
        taken = flags[resume.NEXT] if self._threads < self._count else self._count
        self.done = int(min(taken, self._count) - flags[resume.HOW_MANY_SUSPENDED])
        self.pending = bool(flags[resume.ANY_SUSPENDED])
        if self.pending:
            self._runtime.fill(self._phases[: resume.NEXT], 0)
        return not flags[resume.ANY_CUT]

    def _read_phases(self, count: int | None = None) -> np.ndarray:
        assert self._phases is not None
        phases = self._phases[:count]
        self._transfers.download(phases, host := np.empty(phases.shape, _PHASE))
        self._transfers.wait()
        return host
