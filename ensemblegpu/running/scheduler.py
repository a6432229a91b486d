"""Cuts a plan into parts, and runs them here, on an executor, or over MPI ranks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from .. import backends
from ..execution import Progress
from ..execution.executors import map_in_order, worker_count
from ..execution.memory import check_room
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
    is_noisy = options.method.capabilities.stochastic
    seed = ranks.common_seed if options.seed is None and is_noisy else options.seed
    progress = ranks.rank == 0 and options.progress
    return replace(options, device=device, threads=threads, seed=seed, progress=progress)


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

    def parts(self, start: int = 0) -> Iterator[range]:
        """Every rank's parts, in order. Part k is rank k % size's."""
        total, size = self.plan.size, self.options.batch_size
        if size is None:
            outputs = [output for job in self.plan.jobs for output in job.outputs.values()]
            budget = _GPU_PART_BYTES if self._full_load > 10_000 else _PART_BYTES
            size = budget // sum(output.bytes_per_member for output in outputs)
            takers = self.ranks.size if self._executor is None else worker_count(self._executor)
            if takers > 1:
                even = math.ceil((total - start) / takers)
                size = min(size, even, max(math.ceil(even / _PARTS_EACH), self._full_load, 64))
        size = max(size, 1)
        return (range(first, min(first + size, total)) for first in range(start, total, size))

    def map(
        self, task: Callable[[Runner, range, Any], T], start: int = 0
    ) -> Iterator[tuple[range, T]]:
        """`task(runner, members, progress)` for each of this rank's parts."""
        ranks, runner = self.ranks, self.runner

        def own() -> Iterator[range]:
            return (
                part for k, part in enumerate(self.parts(start)) if k % ranks.size == ranks.rank
            )

        share = math.ceil((self.plan.size - start) / ranks.size) * len(runner.jobs)
        with closing(Progress(share, self.options.progress)) as progress:
            if self._executor is None:
                yield from ((part, task(runner, part, progress)) for part in own())
                return
            tasks = ((runner.packed(part), part, False) for part in own())
            with closing(map_in_order(self._executor, task, tasks)) as results:
                for part, result in zip(own(), results, strict=True):
                    progress.move_to(progress.done + len(part) * len(runner.jobs))
                    yield part, result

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
