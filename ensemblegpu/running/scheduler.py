"""Cuts a plan into parts, and runs them here, on an executor, or over MPI ranks."""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from .. import backends
from ..backends.accelerator import Accelerator
from ..execution import Progress
from ..execution.executors import map_in_order, worker_count
from ..execution.memory import check_room
from ..execution.programs import compiled_for
from ..execution.ranks import Ranks
from ..planning.options import Options
from ..planning.plan import Plan
from ..solution import Solution
from .failures import Failures
from .gathering import gather
from .runner import Buffers, Runner, Solved

T = TypeVar("T")

# A part's results: few on the host, and enough to fill a GPU many times.
_PART_BYTES, _GPU_PART_BYTES = 32 << 20, 256 << 20
# Members differ in cost along a sweep, so each rank or worker gets several parts from all over it.
_PARTS_EACH = 8
# A part that stays on a device fills it so many times, so that its last members idle little of it.
_LOADS_A_PART = 4
# One part is solved while another is reduced.
_PARTS_A_DEVICE = 2


def placed(options: Options, ranks: Ranks) -> Options:
    """The options, with this rank's own GPU and share of the cores, and a bar on rank 0 alone."""
    if ranks.size == 1:
        return options
    device, threads = options.device, options.threads or ranks.cores
    if device is None:
        best = backends.select(options.backend, None, options.dtype)[0].device
        (found,) = backends.survey([best.backend])
        offered = [each for each in found.devices if each.name == best.name]
        device = offered[ranks.local_rank % len(offered)]
    seed = ranks.common_seed if options.seed is None and options.is_seeded else options.seed
    progress = ranks.rank == 0 and options.progress
    return replace(options, device=device, threads=threads, seed=seed, progress=progress)


class _Stopped(Exception):
    """Unwinds a task after Ctrl-C, or after another one's failure."""


class _Count(Progress):
    """The progress of a task on another thread. It draws no bar, but announces compilations."""

    def __init__(self, whole: Progress, stopping: threading.Event) -> None:
        super().__init__(0, False)
        self.show, self.bar, self._stopping = whole.show, whole.bar, stopping

    def close(self) -> None:
        pass

    def move_to(self, done: int) -> None:
        self.done = done
        if self._stopping.is_set():
            raise _Stopped


class Scheduler:
    """One call's plan on this rank.

    Args:
        call: The name of the public function.
        arguments: Those of its arguments that are no options. Like the call and the plan, they
            must be the same on every rank.
    """

    def __init__(
        self, ranks: Ranks, plan: Plan, call: str = "solve_ensemble", **arguments: Any
    ) -> None:
        self.ranks, self.plan, self.options = ranks, plan, plan.options
        self.runner = Runner.of(plan)
        self._executor = plan.options.executor
        with ranks.together():
            if self._executor is None:
                load = max(getattr(runtime, "full_load", 1) for runtime in self.runner.runtimes())
            else:
                load = 1
                plan.check_model()
        if ranks.size > 1:
            from .agreement import check_agreement

            check_agreement(ranks, plan, call, arguments)
        self._full_load = max(ranks.from_all(load))
        self._holders: list[Accelerator] = []
        self._held_size = 0

    def keep_parts_on_devices(self) -> None:
        """Have `map` give each task one accelerator, and run several tasks at once.

        It is for tasks that return little, so the parts are sized by the devices and not by the
        host. It does nothing unless all the devices of all the ranks have float64.
        """
        size = 0
        with self.ranks.together():
            runtimes = self.runner.runtimes() if self._executor is None else []
            holders = [x for x in runtimes if isinstance(x, Accelerator) and x.device.float64]
            if holders and len(holders) == len(runtimes):
                size = min(map(self._size_on, holders))
        sizes, counts = zip(*self.ranks.from_all((size, len(holders))), strict=True)
        if min(sizes):
            self._holders, self._held_size = holders, min(sizes)
            if (devices := sum(counts)) > 1:
                share = math.ceil(self.plan.size / (devices * _PARTS_EACH))
                self._held_size = min(self._held_size, max(share, self._full_load))

    @property
    def most_ahead(self) -> int:
        """How many parts that stay on devices may be begun before the first of them is taken."""
        return 2 * _PARTS_A_DEVICE * len(self._holders)

    def _size_on(self, runtime: Accelerator) -> int:
        sizes = self._bytes_per_member()
        size = max(_LOADS_A_PART * runtime.full_load, _GPU_PART_BYTES // sum(sizes))
        # A solve may hold its outputs twice over, and needs some room besides.
        room = int(0.8 * runtime.free_memory()) // (2 * _PARTS_A_DEVICE * sum(sizes))
        # By halves, so that a little more or less free memory seldom changes a result's last bits.
        while size > max(min(room, runtime.largest_allocation // max(sizes)), 1):
            size //= 2
        return size

    def _bytes_per_member(self) -> list[int]:
        return [each.bytes_per_member for job in self.plan.jobs for each in job.outputs.values()]

    def parts(self, start: int = 0) -> Iterator[range]:
        """Every rank's parts, in order. Part k is rank k % size's."""
        total, size = self.plan.size, self.options.batch_size
        if size is None and self._holders:
            rounds = math.ceil((total - start) / (self._held_size * self.ranks.size))
            size = math.ceil((total - start) / max(rounds * self.ranks.size, 1))
        elif size is None:
            budget = _GPU_PART_BYTES if self._full_load > 10_000 else _PART_BYTES
            size = budget // sum(self._bytes_per_member())
            takers = self.ranks.size if self._executor is None else worker_count(self._executor)
            if takers > 1:
                even = math.ceil((total - start) / takers)
                size = min(size, even, max(math.ceil(even / _PARTS_EACH), self._full_load, 64))
        size = max(size, 1)
        return (range(first, min(first + size, total)) for first in range(start, total, size))

    def map(
        self, task: Callable[[Runner, range, Any], T], start: int = 0
    ) -> Generator[tuple[range, T]]:
        """`task(runner, members, progress)` for each of this rank's parts."""
        ranks, runner = self.ranks, self.runner

        def own() -> Iterator[range]:
            return (
                part for k, part in enumerate(self.parts(start)) if k % ranks.size == ranks.rank
            )

        share = math.ceil((self.plan.size - start) / ranks.size) * len(runner.jobs)
        with closing(Progress(share, self.options.progress)) as progress:
            if self._holders and len(list(islice(own(), 2))) > 1:
                yield from self._overlapped(task, own(), progress)
                return
            if self._holders:
                runner = replace(runner, device=self._holders[0].device)
            if self._executor is None:
                yield from ((part, task(runner, part, progress)) for part in own())
                return
            tasks = ((runner.packed(part), part, False) for part in own())
            with closing(map_in_order(self._executor, task, tasks)) as results:
                for part, result in zip(own(), results, strict=True):
                    progress.move_to(progress.done + len(part) * len(runner.jobs))
                    yield part, result

    def _overlapped(
        self, task: Callable[[Runner, range, Any], T], parts: Iterator[range], progress: Progress
    ) -> Iterator[tuple[range, T]]:
        """Threads run the tasks, while this one draws the bar and listens for Ctrl-C."""
        from concurrent.futures import Future, ThreadPoolExecutor, wait

        for job in self.runner.jobs:
            compiled_for(job, self._holders, self.runner.on_compile, progress)
        for runtime in self._holders:
            runtime.synchronize()  # The threads read what the caller's queue may still be writing.
        unclaimed, own, stopping = (
            deque(self._holders * _PARTS_A_DEVICE),
            threading.local(),
            threading.Event(),
        )

        def claim() -> None:
            own.runtime = unclaimed.popleft()

        def work(part: range, count: _Count) -> T:
            count.move_to(0)
            with own.runtime.own_queue():
                return task(replace(self.runner, device=own.runtime.device), part, count)

        running: deque[tuple[range, _Count, Future[T]]] = deque()
        finished, interrupted = 0, False

        def wait_for(futures: list[Future[T]]) -> None:
            while wait(futures, timeout=0.1).not_done:
                progress.move_to(finished + sum(count.done for _, count, _ in running))

        pool = ThreadPoolExecutor(len(unclaimed), "ensemblegpu part", claim)
        try:
            while True:
                for part in islice(parts, self.most_ahead - len(running)):
                    count = _Count(progress, stopping)
                    running.append((part, count, pool.submit(work, part, count)))
                if not running:
                    return
                part, count, future = running[0]
                wait_for([future])
                if isinstance(future.exception(), MemoryError):  # The others may have had it all.
                    wait_for([each for _, _, each in running])
                    running[0] = part, count, (future := pool.submit(work, part, count))
                    wait_for([future])
                result = future.result()
                finished += count.done
                running.popleft()
                progress.move_to(finished + sum(count.done for _, count, _ in running))
                yield part, result
        except KeyboardInterrupt:
            interrupted = True  # A thread may be compiling, and stops only after that.
            raise
        finally:
            stopping.set()
            pool.shutdown(wait=not interrupted, cancel_futures=True)

    def report(self, failures: Failures, result: object) -> None:
        """Raise on every rank, or warn on the first, of all the ranks' failures."""
        total = Failures()
        for each in self.ranks.from_all(failures):
            total.merge(each)
        if self.ranks.rank == 0 or self.options.on_failure == "raise":
            total.report(self.plan, result)

    def solve(self) -> Solution | None:
        """The whole solution on rank 0."""
        plan, ranks, failures = self.plan, self.ranks, Failures()
        kept: dict[range, Solved] = {}
        devices: dict[backends.Device, None] = {}
        with ranks.together():
            if self.options.output == "device":
                raise ValueError('output="device" cannot cross processes: use solve_batches')
            whole = self._allocate() if ranks.rank == 0 else []
        with ranks.together():
            for part, solved in self.map(Runner.solve):
                failures.add(solved.results[0], part)
                devices.update(dict.fromkeys(solved.devices))
                if ranks.rank:
                    kept[part] = solved
                for target, result in zip(whole, solved.results, strict=False):
                    for name, array in target.items():
                        array[part.start : part.stop] = result[name]
        for k, part in enumerate(self.parts()):
            source = k % ranks.size
            if source and ranks.rank in (0, source):
                for arrays in kept.pop(part).results if ranks.rank else _rows(whole, part):
                    ranks.transfer(source, dict(sorted(arrays.items())))
        used = list({device: None for each in ranks.from_all(devices) for device in each})
        with ranks.together():
            everyone = range(plan.size)
            solution = None if ranks.rank else gather(plan, whole, everyone, used or self._idle())
        self.report(failures, solution)
        return solution

    def _allocate(self) -> list[Buffers]:
        size = self.plan.size
        for job in self.plan.jobs:
            check_room(job, size * len(self.plan.jobs))
        return [
            {name: np.empty((size, *each.shape), each.dtype) for name, each in job.outputs.items()}
            | {"stiff": np.empty(size, bool)}
            for job in self.plan.jobs
        ]

    def _idle(self) -> Sequence[backends.Device]:
        """The devices that would have run an empty sweep."""
        nothing = range(0)
        if self._executor is None:
            return self.runner.solve(nothing).devices
        task = (self.runner.packed(nothing), nothing)
        return next(map_in_order(self._executor, Runner.solve, [task])).devices


def _rows(results: list[Buffers], part: range) -> list[Buffers]:
    return [{name: x[part.start : part.stop] for name, x in each.items()} for each in results]
