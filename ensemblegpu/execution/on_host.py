"""Batches on the CPU, where a kernel writes straight into the results."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from ..backends import Runtime
from ..ir.core.launch import FIRST_MEMBER, MEMBER_COUNT, Output
from ..support.device_arrays import to_numpy
from ..support.frozen import copy_of
from .job import Job
from .memory import no_room_for_a_member
from .programs import Compiled, fitted
from .progress import Progress

# What one batch may take beside the inputs and the results. Converted inputs should still be in the
# cache when they are read. Scratch, such as a tape, must leave members for every thread.
_CONVERTED_BYTES = 8 << 20
_SCRATCH_BYTES = 256 << 20


def run_on_host(
    job: Job,
    runtime: Runtime,
    compiled: Compiled,
    members: range,
    batch_size: int | None,
    threads: int | None,
    progress: Progress,
) -> dict[str, Any]:
    count, buffers = len(members), compiled.buffers
    arguments = {**job.shared, **compiled.data}
    results, scratch, rows = {}, {}, {}
    converted_bytes = scratch_bytes = 0
    for name, output in job.outputs.items():
        if not output.scratch:
            results[name] = _allocate(output, count)
        elif name in buffers:
            scratch[name] = output
            scratch_bytes += output.bytes_per_member
    for name, dtype in buffers.items():
        if name in job.per_member:
            array = rows[name] = job.per_member[name]
            if not _is_ready(array, dtype):
                converted_bytes += math.prod(array.shape[1:]) * dtype.itemsize
        elif name in arguments and not _is_ready(array := arguments[name], dtype):
            arguments[name] = copy_of(array, dtype, partial(_converted, array, dtype))

    size = min(count, batch_size or count)
    if converted_bytes:
        size = min(size, max(_CONVERTED_BYTES // converted_bytes, 1024))
    if scratch_bytes:
        size = min(size, max(_SCRATCH_BYTES // scratch_bytes, 1))

    program = compiled.program
    if not program.is_ready:  # Once, so that a short last batch compiles nothing.
        reserved = sum(x.nbytes for x in results.values()) + size * (
            converted_bytes + scratch_bytes
        )
        program = fitted(program, job, size, threads, progress, reserved)

    def report(done_in_batch: int) -> None:
        progress.move_to(done_before + done + done_in_batch)

    done, done_before = 0, progress.done
    while done < count:
        size = min(size, count - done)
        first = members.start + done
        batch = {**arguments, **results, FIRST_MEMBER.attr: first, MEMBER_COUNT.attr: size}
        try:
            for name, array in rows.items():
                batch[name] = _converted(array[first : first + size], buffers[name])
            for name, output in scratch.items():
                batch[name] = _allocate(output, size)
        except MemoryError as error:
            if size == 1:
                raise no_room_for_a_member(runtime, job.outputs.values()) from error
            size //= 2
            continue
        if size < count:
            batch.update((name, array[done : done + size]) for name, array in results.items())
        program.run(size, batch, threads=threads, on_progress=report)
        done += size
        report(0)
    return results


def _allocate(output: Output, count: int) -> np.ndarray:
    shape = (count, *output.shape)
    if output.fill == 0:
        return np.zeros(shape, output.dtype)
    array = np.empty(shape, output.dtype)
    if output.fill is not None:
        array.fill(output.fill)
    return array


def _is_ready(array: Any, dtype: np.dtype[Any]) -> bool:
    if type(array) is not np.ndarray or array.dtype != dtype:
        return False
    flags = array.flags
    return flags.c_contiguous and flags.aligned


def _converted(array: Any, dtype: np.dtype[Any]) -> np.ndarray:
    if _is_ready(array, dtype):
        return array
    with np.errstate(over="ignore"):  # Too large for float32 is infinite, and the kernel says so.
        return np.array(to_numpy(array), dtype, order="C")
