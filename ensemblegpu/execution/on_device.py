"""Batches on accelerators.

Workers take batches from one queue. Each converts, uploads, computes and downloads in turn, on a
thread and a device queue of its own; with a few workers to a device, those stages overlap.
"""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, cast

from ..backends.accelerator import Accelerator, ResumableProgram
from ..backends.host import SURELY_FITS
from ..ir.core.launch import FIRST_MEMBER, MEMBER_COUNT, Output
from ..support.device_arrays import is_device_array
from ..support.frozen import copy_of
from .job import Job
from .memory import no_room_for_a_member
from .programs import Compiled
from .progress import Progress

if TYPE_CHECKING:
    from concurrent.futures import Executor

# Nothing hides the first batch's upload or the last one's download, so where data crosses the bus
# a batch is a small share.
_BATCHES_PER_DEVICE = 16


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
    shares = [_Share(job, *each, members, results) for each in zip(runtimes, compiled, strict=True)]
    sizes = [share.batch_size(len(shares), batch_size) for share in shares]
    queue = _Queue(count, progress)
    if len(shares) == 1 and (sizes[0] >= count or runtimes[0].queues == 1):
        queue.work(shares[0], sizes[0], queue.show)
        return results

    workers = []
    for turn in range(max(runtime.queues for runtime in runtimes)):
        for share, size in zip(shares, sizes, strict=True):
            if turn < share.runtime.queues and turn * size < count:
                workers.append((share, size))
    for runtime in runtimes:
        runtime.synchronize()  # The workers read what the caller's queue may still be writing.
    queue.work_on_threads(workers)
    return results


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
        self._dtypes = compiled.buffers
        self._members = members
        self._results = results
        self.outputs = {
            name: output
            for name, output in job.outputs.items()
            if name in self._dtypes or not output.scratch
        }
        self._rows: dict[str, Any] = {}
        self._shared = {**job.shared, **compiled.data}
        for name, dtype in self._dtypes.items():
            if name in job.per_member:
                self._rows[name] = runtime.adopt(job.per_member[name], members)
            elif (array := self._shared.get(name)) is not None:
                upload = partial(runtime.to_device, array, dtype)
                self._shared[name] = copy_of(array, (runtime, dtype), upload)
        for name in compiled.textures:
            upload = partial(runtime.texture, job.shared[name])
            self._shared[name] = copy_of(job.shared[name], (runtime, "texture"), upload)

    def batch_size(self, devices: int, most: int | None) -> int:
        runtime, count = self.runtime, len(self._members)
        is_resident = all(map(is_device_array, [*self._rows.values(), *self._results.values()]))
        size = count if is_resident else math.ceil(count / (devices * _BATCHES_PER_DEVICE))
        # Enough to fill the device, and few enough that a launch can make many steps.
        size = min(max(size, runtime.full_load), 8 * runtime.full_load)
        size = min(size, math.ceil(count / devices), most or count)

        arrays = [output.bytes_per_member for output in self.outputs.values()]
        for name, rows in self._rows.items():
            arrays.append(math.prod(rows.shape[1:]) * self._dtypes[name].itemsize)
        arrays += self._program.workspace
        size = min(size, runtime.largest_allocation // max([1, *arrays]))
        if size * sum(arrays) > SURELY_FITS:
            room = int(0.8 * runtime.free_memory()) // sum(arrays)
            if room < min(count, size * runtime.queues):
                size = min(size, room // runtime.queues)
        return max(size, 1)

    def run(self, rows: range, on_progress: Callable[[int], None]) -> None:
        runtime, size = self.runtime, len(rows)
        part = slice(rows.start, rows.stop)
        arguments = dict(self._shared)
        arguments[FIRST_MEMBER.attr] = self._members[rows.start]
        arguments[MEMBER_COUNT.attr] = size
        for name, array in self._rows.items():
            arguments[name] = runtime.to_device(array[part], self._dtypes[name])
        copies = []
        for name, output in self.outputs.items():
            result = self._results.get(name)
            if size == len(self._members) and is_device_array(result):
                array = result
            elif runtime.takes_slices and is_device_array(result):
                array = self._results[name][part]
            else:
                array = runtime.empty((size, *output.shape), output.dtype)
                if result is not None:
                    copies.append((array, result[part]))
            if (fill := self._fill(output)) is not None:
                runtime.fill(array, fill)
            arguments[name] = array
        try:
            self._program.run(size, arguments, on_progress=on_progress)
            for array, target in copies:
                runtime.copy(array, target)
        finally:
            runtime.synchronize()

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
                    raise no_room_for_a_member(share.runtime, outputs) from error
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
