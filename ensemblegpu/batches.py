"""Solving an ensemble a part at a time."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from typing import Any

from .arguments import checks as check
from .execution.ranks import ranks_of
from .planning.keeping import keep_inputs
from .planning.options import Options
from .planning.plan import Plan, Translation, has_textures
from .problem import Problem
from .running.failures import Failures
from .running.gathering import gather
from .running.runner import Runner
from .running.scheduler import Scheduler, placed
from .solution import Solution
from .support.dynamo import untraced
from .support.warning import warn

_next = untraced(lambda batches, default: next(batches, default))


@untraced
def solve_batches(
    problem: Problem, method: str | None = None, *, start: int = 0, **options: Any
) -> Iterator[Solution]:
    """Solve the members in order, and yield a `Solution` for each batch of them.

    It takes the options of `solve_ensemble`. `batch_size` is the number of members in a batch; by
    default a batch's results take 32 MB, or 256 MB on a GPU. With `comm`, each rank gets its own.

    Args:
        start: The first member. With the same `seed`, a run that resumes gives the same numbers.
    """
    with closing(ranks_of(options.get("comm"))) as ranks:
        with ranks.together():
            parsed = placed(Options.parse(problem, method, options), ranks)
            translation = Translation(problem, parsed, textures=has_textures(parsed))
            # The batches are solved later, when the caller's arrays may have changed.
            plan = Plan(keep_inputs(translation), problem, parsed.seed)
            if (start := check.whole_number("start", start, 0)) > plan.size:
                raise ValueError(f"start={start} is past the end: there are {plan.size:,} members")
            if start and options.get("seed") is None and problem._is_seeded:
                warn("with no seed the noise is drawn afresh: to resume, give the solution.seed")
            plan.check_model()
        scheduler = Scheduler(ranks, plan, "solve_batches", start=start)
    return _untraced_items(_batches(scheduler, start))


def _untraced_items(batches: Generator[Solution]) -> Iterator[Solution]:
    with closing(batches):
        while (batch := _next(batches, None)) is not None:
            yield batch


def _batches(scheduler: Scheduler, start: int) -> Generator[Solution]:
    """Failures are reported with the first batch that has any, and in total at the end."""
    plan, failures, reported = scheduler.plan, Failures(), 0
    task = partial(Runner.solve, on_device=plan.options.output == "device")
    for members, (results, devices, _) in scheduler.map(task, start):
        solution = gather(plan, results, members, devices)
        failures.add(results[0], members)
        if failures.total and not reported:
            reported = failures.total
            failures.report(plan, solution)
        yield solution
    if failures.total > reported:
        failures.report(plan, None)
