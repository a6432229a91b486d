"""Reduces an ensemble to its statistics, a part at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..aggregation.moments import Moments
from ..aggregation.quantiles import (
    QuantileSketch,
    block_rows,
    peak_bytes,
    quantiles_of_sorted,
    scale_for,
)
from ..aggregation.sorting import sort_columns
from ..aggregation.summaries import Scale
from ..arguments import checks as check
from ..backends import host, select
from ..backends.host import SURELY_FITS, describe
from ..execution.progress import Progress, on_behalf_of
from ..execution.ranks import ranks_of
from ..planning.options import Options
from ..planning.plan import Plan, make_plan
from ..problem import Problem
from ..statistics import Statistics
from ..status import Status
from ..support.device_arrays import to_numpy
from ..support.dynamo import untraced
from .failures import Failures
from .runner import Runner
from .scheduler import Scheduler, placed

# A column's moments, with the copies that merging them makes.
_MOMENT_BYTES = 320


@dataclass
class _Tally:
    """What is kept of some members.

    Attributes:
        quantiles: Exact ones in place of the sketch, if these members are the whole ensemble.
    """

    moments: Moments
    sketch: QuantileSketch | None
    quantiles: np.ndarray | None = None

    def merge(self, other: _Tally, threads: int | None) -> None:
        self.moments = self.moments.merge(other.moments)
        if self.sketch and other.sketch:
            self.sketch.merge(other.sketch, threads)
        if other.quantiles is not None:
            self.quantiles = other.quantiles


@untraced
def ensemble_statistics(
    problem: Problem,
    method: str | None = None,
    *,
    t_eval: Any,
    quantiles: Sequence[float] = (),
    **options: Any,
) -> Statistics:
    """The mean, variance, extremes and quantiles of states and outputs, in constant memory.

    It takes the options of `solve_ensemble`. With `comm`, every rank gets the result.

    Args:
        t_eval: The times at which to take them.
        quantiles: Shares between 0 and 1, such as `(0.05, 0.5, 0.95)`.
    """
    with closing(ranks_of(options.get("comm"))) as ranks:
        with ranks.together():
            parsed = Options.parse(problem, method, options | {"t_eval": t_eval})
            shares = _shares(quantiles)
            _check(parsed)
            parsed.joins_outputs = True
            plan = make_plan(problem, placed(parsed, ranks))
            reading = plan.translation.reading
            is_complex = [own for _, own in reading.outputs.values()]
            if (reading.is_complex and parsed.save_states) or any(is_complex):
                raise ValueError(
                    "complex states have no order, and so no extremes or quantiles: ask for real "
                    "outputs with save_states=False, or reduce the results of solve_batches"
                )
        scheduler = Scheduler(ranks, plan, "ensemble_statistics", quantiles=shares)
        scheduler.keep_parts_on_devices()
        failures = Failures()
        merge = partial(_Tally.merge, threads=scheduler.options.threads)
        with ranks.together():
            columns = math.prod(_shape(scheduler.plan))
            scale = scale_for(shares, scheduler.plan.size, columns) if shares.size else None
            _check_room(scheduler, shares, scale)
        with ranks.together():
            total = _Tally(Moments.empty(columns), _sketch(scale))
            task = partial(_tally, shares=shares, scale=scale, everyone=plan.size)
            with closing(scheduler.map(task)) as parts:
                for _, (tally, failed) in parts:
                    merge(total, tally)
                    failures.merge(failed)
        ranks.merge_on_first(total, merge)
        n_failed = sum(ranks.from_all(failures.total))
        statistics = ranks.from_first(partial(_statistics, scheduler.plan, total, shares, n_failed))
        scheduler.report(failures, statistics)
        return statistics


def _shape(plan: Plan) -> tuple[int, int]:
    return plan.translation.reading.times, sum(map(math.prod, _shapes(plan).values()))


def _shapes(plan: Plan) -> dict[str | None, tuple[int, ...]]:
    """What lies side by side at each time: the states, which have no name, and the outputs."""
    reading = plan.translation.reading
    found: dict[str | None, tuple[int, ...]] = (
        {None: (reading.states,)} if plan.options.save_states else {}
    )
    return found | {name: shape for name, (shape, _) in reading.outputs.items()}


def _sketch(scale: Scale | None) -> QuantileSketch | None:
    return None if scale is None else QuantileSketch(scale)


def _statistics(plan: Plan, tally: _Tally, shares: np.ndarray, n_failed: int) -> Statistics:
    moments, shape = tally.moments, _shape(plan)
    mean, var = moments.mean, moments.m2 / np.maximum(moments.count, 1)
    mean, var, low, high = np.where(
        moments.count > 0, [mean, var, moments.low, moments.high], np.nan
    )
    quantiles = np.empty(0)
    if tally.quantiles is not None:
        quantiles = tally.quantiles
    elif tally.sketch:
        quantiles = tally.sketch.quantiles(shares, low, high, plan.options.threads)
    fields = {"mean": mean, "var": var, "min": low, "max": high, "count": moments.count}
    fields = {name: x.reshape(shape) for name, x in fields.items()}
    fields["quantiles"] = quantiles.reshape(len(shares), *shape)
    found, first = {}, 0
    for name, own in _shapes(plan).items():
        columns = slice(first, first := first + math.prod(own))
        parts = {key: x[..., columns].reshape(*x.shape[:-1], *own) for key, x in fields.items()}
        counts = parts.pop("count").reshape(shape[0], -1).astype(np.int64)
        found[name] = Statistics(
            t=plan.options.t_eval.given,
            **parts,
            count=counts.min(1),
            n_failed=n_failed,
            seed=plan.seed,
            outputs={},
            _shares=shares,
            _size=plan.size,
            _state_names=plan.problem.state_names if name is None else None if own else (name,),
        )
    outputs = {name: each for name, each in found.items() if name is not None}
    if None not in found:
        unsaved: dict[str, Any] = dict.fromkeys(parts)
        found[None] = replace(next(iter(outputs.values())), **unsaved, _state_names=None)
    return replace(found[None], outputs=outputs)


def _check_room(scheduler: Scheduler, shares: np.ndarray, scale: Scale | None) -> None:
    plan, ranks, (times, states) = scheduler.plan, scheduler.ranks, _shape(scheduler.plan)
    each = (_MOMENT_BYTES + 3 * shares.nbytes) * ranks.local_size
    if scale is not None:
        part, itemsize = len(next(scheduler.parts(), ())), plan.options.real.dtype.itemsize
        own = min(math.ceil(plan.size / ranks.size) + part, plan.size)
        if scheduler.most_ahead:  # No part in flight brings the host more than a block.
            part = min(part, block_rows(scale)) * scheduler.most_ahead
        each += peak_bytes(scale, own, part, itemsize) * ranks.local_size
        if ranks.size > 1:  # Half of them receive a sketch, and one ends up with the whole.
            each += peak_bytes(scale, own, part, itemsize) * ranks.local_size // 2
            each += peak_bytes(scale, plan.size, part, itemsize)
    needed = times * states * each
    if needed > SURELY_FITS and needed > (free := host.available_memory()):
        what = "statistics" if scale is None else "quantiles"
        where = f" on the {ranks.local_size} ranks here" if ranks.local_size > 1 else ""
        raise MemoryError(
            f"the {what} of {states:,} states at {times:,} times would take {describe(needed)}"
            f"{where}, and this machine has {describe(free)} free. There is room for about "
            f"{times * free // needed:,} times: ask for fewer in t_eval, or for some in each of "
            "several calls"
        )


def _shares(quantiles: Any) -> np.ndarray:
    shares = check.times("quantiles", quantiles)
    if ((shares < 0) | (shares > 1)).any():
        raise ValueError(
            f"quantiles must lie between 0 and 1, as 0.05 and 0.95 do, not {quantiles}"
        )
    return shares


def _check(options: Options) -> None:
    if options.t_eval is not None and (options.t_eval.by_row or options.t_eval.times_of):
        raise ValueError("statistics are taken at times that all members share: give one t_eval")
    if options.t_eval is None or options.t_eval.width == 0:
        raise ValueError("t_eval must hold at least one time")
    if not (options.save_states or options.outputs):
        raise ValueError("with save_states=False, give the outputs whose statistics are wanted")
    for name in ("summaries", "sensitivities", "dense_output"):
        if getattr(options, name):
            raise ValueError(f"statistics are of states and outputs: for {name}, use solve_batches")
    if options.output == "device":
        raise ValueError('statistics are small and come to the host: leave out output="device"')


def _tally(runner: Runner, members: range, progress: Any, **what: Any) -> tuple[_Tally, Failures]:
    """In halves, if the members do not fit in memory together."""
    if not isinstance(progress, Progress):
        progress = Progress(len(members), False)
    done = progress.done
    try:
        return _tally_at_once(runner, members, progress, **what)
    except MemoryError:
        if len(members) == 1:
            raise
    # Only out here has the traceback let go of the arrays.
    progress.move_to(done)
    half = len(members) // 2
    tally, failures = _tally(runner, members[:half], progress, **what)
    rest, more = _tally(runner, members[half:], progress, **what)
    tally.merge(rest, runner.threads)
    failures.merge(more)
    return tally, failures


def _tally_at_once(
    runner: Runner,
    members: range,
    progress: Progress,
    *,
    shares: np.ndarray,
    scale: Scale | None,
    everyone: int,
) -> tuple[_Tally, Failures]:
    """A member's states are NaN at the times that it did not cover."""
    reducer, *others = runner.runtimes()
    on_device = not (others or reducer.uses_host_memory) and reducer.device.float64
    if not on_device:
        (reducer,) = select("cpu", None, "float64")
    (buffers,) = runner.solve(members, progress, on_device).results
    held = "y" if "y" in buffers else "output0"
    y, status = (reducer.to_device(buffers[name], buffers[name].dtype) for name in (held, "status"))
    failures = Failures()
    failures.add(buffers, members)
    with on_behalf_of(progress):
        tally = _Tally(Moments.of(y, status, reducer, runner.threads), _sketch(scale))
        if scale is None or tally.sketch is None:
            return tally, failures
        is_whole = len(members) == everyone
        if on_device and (is_whole or len(members) > block_rows(scale)):
            # Moving the bar is also how a part learns that it must stop.
            sort_columns(y, status, reducer, lambda: progress.move_to(progress.done))
            if is_whole:
                tally.quantiles = quantiles_of_sorted(y, tally.moments.count, shares, reducer)
            else:
                tally.sketch.add_sorted(y, reducer, runner.threads)
        else:
            values = to_numpy(y).reshape(len(members), -1)
            if failures.total and (cut_short := to_numpy(status) == Status.NOT_FINISHED).any():
                values = values[~cut_short]
            tally.sketch.add(values, runner.threads)
    return tally, failures
