"""An ensemble's statistics over time, with no member kept."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from . import _checks as check
from .aggregation.moments import Moments
from .aggregation.quantiles import QuantileSketch
from .backends import select, to_numpy
from .execution.ranks import ranks_of
from .planning.failures import Failures
from .planning.options import Options
from .planning.plan import Plan, make_plan
from .planning.spreading import Spread
from .planning.work import Work
from .problem import Problem

_SORTED_BYTES = 32 << 20


@dataclass(eq=False, repr=False, kw_only=True)
class Statistics:
    """Statistics of n states at T times. Failed members are left out, at every time.

    Attributes:
        t: `(T,)`, the times of `t_eval`.
        mean: `(T, n)`. Like the others it is float64, and NaN where `count` is zero.
        var: `(T, n)`, with `ddof=0`, as NumPy's.
        min: `(T, n)`.
        max: `(T, n)`.
        quantiles: `(Q, T, n)`, from a sketch whose error the manual states.
        count: `(T,)`, how many members covered each time.
        n_failed: How many members failed.
        seed: The seed of the noise.
    """

    t: np.ndarray
    mean: np.ndarray
    var: np.ndarray
    min: np.ndarray
    max: np.ndarray
    quantiles: np.ndarray
    count: np.ndarray
    n_failed: int
    seed: int | None
    _shares: np.ndarray
    _size: int
    _state_names: tuple[str, ...] | None

    def __repr__(self) -> str:
        from .results.text import describe_statistics

        return describe_statistics(self)

    def __getstate__(self) -> dict[str, Any]:
        from .results.storing import statistics_state

        return statistics_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        from .results.storing import statistics_fields

        vars(self).update(statistics_fields(state))

    def plot(self, what: Any = None, *, ax: Any = None, **style: Any) -> Any:
        """Draw the mean against time with Matplotlib, and return the axes.

        Pairs of quantiles are shaded from the outside in, and one left in the middle is dotted.
        With no quantiles, the shade is one standard deviation either side.

        Args:
            what: A state's index or name, or a list of those. By default all states.
            ax: The axes to draw on. By default, those of a new figure.
            **style: Passed to Matplotlib's `plot`.
        """
        from .results.plotting import plot_statistics

        return plot_statistics(self, what, ax, style)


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
        tally.sketch.add(values[to_numpy(status[part]) >= 0] if tally.failures.total else values)
    return tally
