"""Reduces an ensemble to its statistics, a part at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from .. import _checks as check
from ..aggregation.moments import Moments
from ..aggregation.quantiles import QuantileSketch
from ..backends import select, to_numpy
from ..execution.ranks import ranks_of
from ..problem import Problem
from ..statistics import Statistics
from ..status import Status
from .failures import Failures
from .options import Options
from .plan import Plan, make_plan
from .spreading import Spread
from .work import Work

_SORTED_BYTES = 32 << 20


@dataclass
class _Tally:
    moments: Moments
    sketch: QuantileSketch = field(default_factory=QuantileSketch)
    failures: Failures = field(default_factory=Failures)

    def merge(self, other: _Tally) -> None:
        self.moments = self.moments.merge(other.moments)
        self.sketch.merge(other.sketch)
        self.failures.merge(other.failures)


def ensemble_statistics(
    problem: Problem,
    method: str | None = None,
    *,
    t_eval: Any,
    quantiles: Sequence[float] = (),
    **options: Any,
) -> Statistics:
    """The mean, variance, extremes and quantiles of the states over time, in constant memory.

    It takes the options of `solve_ensemble`. With `comm`, every rank gets the result.

    Args:
        t_eval: The times at which to take them.
        quantiles: Shares between 0 and 1, such as `(0.05, 0.5, 0.95)`.
    """

    def plan(place: Any) -> Plan:
        parsed = Options.parse(problem, method, options | {"t_eval": t_eval})
        _check(parsed, quantiles)
        made = make_plan(problem, place(parsed))
        if made.translation.reading.is_complex:
            raise ValueError(
                "complex states have no order, and so no extremes or quantiles: split them into "
                "real and imaginary parts, or reduce the results of solve_batches"
            )
        return made

    with closing(ranks_of(options.get("comm"))) as ranks:
        spread = Spread(ranks, plan)
        shares, times = check.times("quantiles", quantiles), spread.options.t_eval
        shape = (len(times), spread.plan.translation.reading.states)
        own, total = (_Tally(Moments.empty(math.prod(shape))) for _ in range(2))
        with ranks.together():
            for _, part in spread.map(partial(_tally, sketched=shares.size > 0)):
                own.merge(part)
        for each in ranks.from_all(own):
            total.merge(each)

        moments = total.moments

        def known(values: np.ndarray) -> np.ndarray:
            return np.where(moments.count > 0, values, np.nan).reshape(shape)

        statistics = Statistics(
            t=times,
            mean=known(moments.mean),
            var=known(moments.spread / np.maximum(moments.count, 1)),
            min=known(moments.low),
            max=known(moments.high),
            quantiles=total.sketch.quantiles(shares, moments.low, moments.high).reshape(-1, *shape),
            count=moments.count.reshape(shape)[:, 0].astype(np.int64),
            n_failed=total.failures.total,
            seed=spread.plan.seed,
            _shares=shares,
            _size=spread.plan.size,
            _state_names=problem.state_names,
        )
        spread.report(own.failures, statistics)
        return statistics


def _check(options: Options, quantiles: Any) -> None:
    shares = check.times("quantiles", quantiles)
    if ((shares < 0) | (shares > 1)).any():
        raise ValueError(
            f"quantiles must lie between 0 and 1, as 0.05 and 0.95 do, not {quantiles}"
        )
    if options.t_eval is None or options.t_eval.size == 0:
        raise ValueError("t_eval must hold at least one time")
    for name in ("summaries", "sensitivities"):
        if getattr(options, name):
            raise ValueError(f"statistics are of the states alone: for {name}, use solve_batches")
    if options.output == "device":
        raise ValueError('statistics are small and come to the host: leave out output="device"')


def _tally(work: Work, members: range, progress: Any, *, sketched: bool) -> _Tally:
    runtimes = work.runtimes()
    on_device = len(runtimes) == 1
    (buffers,), _ = work.solve(members, progress, on_device)
    y, status = buffers["y"], buffers["status"]
    (reducer,) = runtimes if on_device else select("cpu", None, "float64")
    tally = _Tally(Moments.of(y, status, reducer, work.threads))
    tally.failures.add(buffers, members)
    rows = max(_SORTED_BYTES // (y.nbytes // len(members)), 1)
    for first in range(0, len(members), rows) if sketched else ():
        part = slice(first, first + rows)
        values = to_numpy(y[part]).reshape(-1, tally.moments.count.size)
        tally.sketch.add(values[to_numpy(status[part]) != Status.NOT_FINISHED])
    return tally
