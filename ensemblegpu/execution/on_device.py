"""Batches on accelerators.

Workers take batches from one queue. Each converts, uploads, computes and downloads in turn, on a
thread and a device queue of its own; with a few workers to a device, those stages overlap.
"""

from __future__ import annotations

import math
import os
import threading
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..backends.accelerator import Accelerator, ResumableProgram
from ..backends.host import SURELY_FITS
from ..ir.core.launch import FIRST_MEMBER, MEMBER_COUNT, Output
from ..support.device_arrays import is_device_array
from ..support.frozen import copy_of, is_frozen
from .delivery import Delivery
from .job import Job
from .memory import no_room_for_a_member
from .programs import Compiled
from .progress import Progress

if TYPE_CHECKING:
    from concurrent.futures import Executor

# Nothing hides the first batch's upload or the last one's download, so where data crosses the bus
# a batch is a small share.
_BATCHES_PER_DEVICE = 16
# A batch has between so many times the threads that the device can hold. The more members a thread
# takes in turn, the less it matters that the last ones end at different times.
_LEAST_LOADS, _MOST_LOADS = 4, 32


def run_on_devices(
    job: Job,
    runtimes: Sequence[Accelerator],
    compiled: Sequence[Compiled],
    members: range,
    batch_size: int | None,
    on_device: bool,
    progress: Progress,
) -> dict[str, Any]:
    count = len(members)
    for runtime in runtimes:
        runtime.check_process()
    empty = runtimes[0].empty if on_device else runtimes[0].empty_on_host
    results = {
        name: empty((count, *output.shape), output.dtype)
        for name, output in job.outputs.items()
        if not output.scratch
    }
    try:
        pairs = zip(runtimes, compiled, strict=True)
        _run([_Share(job, *each, members, results) for each in pairs], count, batch_size, progress)
    finally:
        for runtime in runtimes:
            runtime.share_memory()
    return results


def _run(shares: list[_Share], count: int, batch_size: int | None, progress: Progress) -> None:
    sizes = [share.batch_size(len(shares), batch_size) for share in shares]
    queue = _Queue(count, progress)
    if len(shares) == 1 and (sizes[0] >= count or shares[0].runtime.queues == 1):
        queue.work(shares[0], sizes[0], queue.show)
        return
    workers = []
    for turn in range(max(share.runtime.queues for share in shares)):
        for share, size in zip(shares, sizes, strict=True):
            if turn < share.runtime.queues and turn * size < count:
                workers.append((share, size))
    for share in shares:
        share.runtime.synchronize()  # The workers read what the caller's queue may be writing.
    queue.work_on_threads(workers)


class _Share:
    """A job as one device sees it, with the inputs that all batches share already uploaded."""

    def __init__(
        self,
        job: Job,
        runtime: Accelerator,
        compiled: Compiled,
        members: range,
        results: dict[str, Any],
    ) -> None:
        self.runtime = runtime
        self._program = cast(ResumableProgram, compiled.program)
        self._dtypes, self._varied = compiled.buffers, compiled.varied
        self._members = members
        self._results = results
        self.outputs = {
            name: output
            for name, output in job.outputs.items()
            if name in self._dtypes or not output.scratch
        }
        self._rows: dict[str, Any] = {}
        self._shared = {**job.shared, **compiled.data}
        arrays = {}
        for name, dtype in self._dtypes.items():
            if name in job.per_member:
                self._rows[name] = runtime.adopt(job.per_member[name], members)
            elif (array := self._shared.get(name)) is not None:
                arrays[name] = array, dtype
        with runtime.transfers() as transfers:
            for name, (array, dtype) in arrays.items():
                # A copy that is kept must be complete before another thread can find it.
                is_kept = isinstance(array, np.ndarray) and is_frozen(array)
                upload = partial(runtime.to_device if is_kept else transfers.upload, array, dtype)
                self._shared[name] = copy_of(array, (runtime, dtype), upload)
        for name in compiled.textures:
            upload = partial(runtime.texture, job.shared[name])
            self._shared[name] = copy_of(job.shared[name], (runtime, "texture"), upload)

    @property
    def workspace(self) -> int:
        """The bytes that a thread works in."""
        return sum(self._program.per_thread)

    def batch_size(self, devices: int, most: int | None) -> int:
        runtime, count, load = self.runtime, len(self._members), self.runtime.full_load
        is_resident = all(map(is_device_array, [*self._rows.values(), *self._results.values()]))
        size = count if is_resident else math.ceil(count / (devices * _BATCHES_PER_DEVICE))
        size = min(max(size, _LEAST_LOADS * load), _MOST_LOADS * load)
        size = min(size, math.ceil(count / devices), most or count)

        arrays = [output.bytes_per_member for output in self.outputs.values()]
        arrays += [self.outputs[name].bytes_per_member for name in self._program.member_minor]
        for name, rows in self._rows.items():
            arrays.append(math.prod(rows.shape[1:]) * self._dtypes[name].itemsize)
        size = min(size, runtime.largest_allocation // max([1, *arrays]))
        threads = self._program.most_threads or size
        if threads * max(self._program.per_thread) > runtime.largest_allocation:
            size = min(size, runtime.largest_allocation // max(self._program.per_thread))

        def needed(members: int) -> int:
            return members * sum(arrays) + min(members, threads) * self.workspace

        if needed(size) > SURELY_FITS:
            room = 0.8 * runtime.free_memory()
            if needed(size) * min(math.ceil(count / max(size, 1)), runtime.queues) > room:
                size = bisect_right(range(1, size + 1), room / runtime.queues, key=needed)
        return max(size, 1)

    def run(self, rows: range, on_progress: Callable[[int], None]) -> None:
        runtime, size, part = self.runtime, len(rows), slice(rows.start, rows.stop)
        arguments = dict(self._shared)
        arguments[FIRST_MEMBER.attr] = self._members[rows.start]
        arguments[MEMBER_COUNT.attr] = size
        # With one member, or one item to each, the two layouts are the same.
        wide = (
            name for name in self._program.member_minor if math.prod(self.outputs[name].shape) > 1
        )
        turned = frozenset(wide if size > 1 else ())
        targets: dict[str, Any] = {}
        with runtime.transfers() as transfers:
            for name, array in self._rows.items():
                arguments[name] = transfers.upload(array[part], self._dtypes[name])
            for name, output in self.outputs.items():
                result = self._results.get(name)
                target = result if result is None or size == len(result) else result[part]
                is_reachable = target is result or runtime.takes_slices
                if is_device_array(target) and is_reachable and name not in turned:
                    arguments[name] = target
                else:
                    arguments[name] = runtime.empty((size, *output.shape), output.dtype)
                    targets |= {} if target is None else {name: target}
                if (fill := self._fill(output)) is not None:
                    runtime.fill(arguments[name], fill)
            delivery = Delivery(runtime, transfers, arguments, targets, turned, self._varied)
            self._program.run_batch(size, arguments, transfers, delivery.queue, on_progress)
            delivery.complete()

    def _fill(self, output: Output) -> float | None:
        if output.fill is None and self.runtime.loop_limit is not None:
            # A member that is cut short writes nothing, and must not seem to have a value.
            return math.nan if output.dtype.kind == "f" else 0
        return output.fill


@cache
def _threads(process: int) -> Executor:
    """Kept between runs, because a thread's first call to a GPU's driver is slow."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(max_workers=256, thread_name_prefix="ensemblegpu")


class _Stopped(Exception):
    """Unwinds a worker after Ctrl-C, or after another one's failure."""


class _Queue:
    """The rows that are still to be run."""

    def __init__(self, count: int, progress: Progress) -> None:
        self._lock = threading.Lock()
        self._waiting = [range(count)]
        self._progress = progress
        self._done = progress.done
        self._done_in_batch: dict[range, int] = {}
        self._stopping = False

    def work(self, share: _Share, size: int, on_change: Callable[[], None]) -> None:
        def report(done: int) -> None:
            with self._lock:
                self._done_in_batch[rows] = done
            on_change()

        while rows := self._take(size):
            try:
                share.run(rows, report)
            except MemoryError as error:
                if len(rows) == 1:
                    outputs = list(share.outputs.values())
                    raise no_room_for_a_member(share.runtime, outputs, share.workspace) from error
                size = len(rows) // 2
                self._settle(rows, finished=False)
            else:
                self._settle(rows, finished=True)
            on_change()

    def work_on_threads(self, workers: Sequence[tuple[_Share, int]]) -> None:
        """Run the workers while this thread draws the bar and listens for Ctrl-C."""
        from concurrent.futures import wait

        def work(share: _Share, size: int) -> None:
            try:
                with share.runtime.own_queue():
                    self.work(share, size, self._stop_if_asked)
            except _Stopped:
                pass
            except BaseException:
                self._stopping = True
                raise

        futures = []
        try:
            for worker in workers:
                futures.append(_threads(os.getpid()).submit(work, *worker))
            while wait(futures, timeout=0.1).not_done:
                self.show()
        finally:
            self._stopping = True
            wait(futures)
        for future in futures:
            future.result()
        self.show()

    def show(self) -> None:
        with self._lock:
            done = self._done + sum(self._done_in_batch.values())
        self._progress.move_to(done)

    def _take(self, size: int) -> range:
        with self._lock:
            rows = self._waiting.pop() if self._waiting else range(0)
            if len(rows) > size:
                self._waiting.append(rows[size:])
            return rows[:size]

    def _settle(self, rows: range, *, finished: bool) -> None:
        with self._lock:
            self._done_in_batch.pop(rows, None)
            if finished:
                self._done += len(rows)
            else:
                self._waiting.append(rows)

    def _stop_if_asked(self) -> None:
        if self._stopping:
            raise _Stopped
