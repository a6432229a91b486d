"""Choosing the picture of a solution or of statistics."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from ..status import Status
from . import drawing
from .common import elements, on_host, state_labels
from .drawing import Series, Style
from .text import counted

if TYPE_CHECKING:
    from ..solution import Solution
    from ..statistics import Statistics

# More lines than these cannot be told apart, so a band of quantiles stands for them.
_MOST_LINES = 20
# Matplotlib's cycle has ten colours.
_MOST_NAMED_LINES = 10
_BANDS = "median, middle 50% and 90%"
# These tell of failed members too.
_DIAGNOSTICS = ("t_final", "status", "n_steps", "n_rejected")


def plot_solution(solution: Solution, what: Any, final: bool, ax: Any, style: Style) -> Any:
    labels = state_labels(solution._state_names, solution.y_final.shape[1])
    keys = _chosen(what, labels, [*solution.summaries, *_DIAGNOSTICS])
    if len(solution) == 0:
        raise ValueError("the solution has no members to plot")
    has_times = solution.t is not None and len(solution.t) > 1
    over_time = has_times and not final and all(isinstance(key, int) for key in keys)
    ax = drawing.axes(ax)
    if over_time:
        y = on_host(solution.y)
        series = [Series(labels[key], y[:, :, key]) for key in keys]
        _plot_over_time(ax, solution, _real_parts(series), style)
    else:
        _plot_over_sweep(ax, solution, keys if what is not None else None, labels, style)
    return ax


def plot_statistics(statistics: Statistics, what: Any, ax: Any, style: Style) -> Any:
    labels = state_labels(statistics._state_names, statistics.mean.shape[1])
    keys = _chosen(what, labels, [])
    shares, first = np.unique(statistics._shares, return_index=True)
    ax = drawing.axes(ax)
    series = [Series(labels[key], statistics.mean[:, key]) for key in keys]
    for key, mean in zip(keys, series, strict=True):
        deviation = np.sqrt(statistics.var[:, key])
        edges: Any = statistics.quantiles[first, :, key]
        if not len(shares):
            edges = [mean.values - deviation, mean.values + deviation]
        colour = drawing.band(ax, statistics.t, mean, edges, style)
        if len(shares) % 2:
            middle, marker = edges[len(shares) // 2], "_" if len(statistics.t) == 1 else ""
            ax.plot(statistics.t, middle, color=colour, linestyle=":", marker=marker)
    drawing.set_axis(ax, "x", Series("t", statistics.t))
    drawing.name_series(ax, series)
    spread = f"and quantiles {', '.join(f'{100 * share:g}%' for share in shares)}"
    drawing.caption(
        ax,
        f"mean {spread if len(shares) else '± standard deviation'}",
        f"{counted(statistics.n_failed, 'member')} failed" if statistics.n_failed else "",
        _thinned(statistics.count, statistics._size),
    )
    return ax


def _chosen(what: Any, states: list[str], others: list[str]) -> list[Any]:
    """Each state as its index, and anything else as its name."""
    if what is None:
        return list(range(len(states)))
    keys: list[int | str] = []
    for each in [what] if isinstance(what, str) or not np.iterable(what) else what:
        if isinstance(each, Integral) and -len(states) <= int(each) < len(states):
            keys.append(int(each) % len(states))
        elif isinstance(each, str) and each in (*states, *others):
            keys.append(states.index(each) if each in states else each)
        else:
            raise ValueError(
                f"cannot plot {each!r}: give a state's index below {len(states)}, or one of "
                f"{', '.join(map(repr, [*states[:20], *others]))}. Axes go in ax="
            )
    if not keys:
        raise ValueError("there is nothing to plot: name a state, or leave the list out")
    return keys


def _plot_over_time(ax: Any, solution: Solution, series: list[Series], style: Style) -> None:
    t, count = on_host(solution.t), len(solution)
    drawing.set_axis(ax, "x", Series("t", t))
    success = on_host(solution.status) >= 0
    failed = count - int(success.sum())
    if count > _MOST_LINES and failed < count:
        for label, values in series:
            drawing.quantile_band(ax, t, label, drawing.quantiles(values[success]), style)
        covering = (~np.isnan(series[0].values[success])).sum(axis=0)
        drawing.caption(
            ax,
            f"{_BANDS} of {counted(count - failed, 'member')}",
            _left_out(failed),
            _thinned(covering, count - failed),
        )
        drawing.name_series(ax, series)
        return
    if len(series) == 1 and 1 < count <= _MOST_NAMED_LINES:
        for label, values in zip(_member_labels(solution), series[0].values, strict=True):
            ax.plot(t, values, **{"label": label} | style)
        ax.legend(fontsize="small")
    else:
        faint = {"alpha": 0.6, "linewidth": 1} if count > 1 else {}
        for label, values in series:
            (first,) = ax.plot(t, values[0], **faint | {"label": label} | style)
            for others in values[1:_MOST_LINES]:
                (line,) = ax.plot(t, others, color=first.get_color())
                line.update_from(first)
                line.set_label("_")
    drawing.caption(
        ax,
        f"{failed:,} of {counted(count, 'member')} failed" if failed else "",
        f"these are the first {_MOST_LINES}" if count > _MOST_LINES else "",
    )
    drawing.name_series(ax, series)


def _plot_over_sweep(
    ax: Any, solution: Solution, keys: list[Any] | None, labels: list[str], style: Style
) -> None:
    inputs, success = _varying_inputs(solution), on_host(solution.status) >= 0
    if len(inputs) > 2 and solution._sweep.axes is not None:
        axes = _varying_axes(solution)
        if len(axes) != 2 or keys is None or len(keys) == 1:  # A histogram can show several.
            inputs = axes
    is_map = len(inputs) == 2
    if keys is None:
        keys = [0] if is_map else list(range(len(labels)))
    if is_map and len(keys) > 1:
        raise ValueError("a map over two swept inputs shows one quantity: plot each on its own")
    y_final = on_host(solution.y_final)
    series, failed = [], 0
    for key in keys:
        if key in _DIAGNOSTICS and key not in solution.summaries:
            series.append(Series(key, on_host(getattr(solution, key)).astype(float)))
            continue
        is_state = isinstance(key, int)
        values = y_final[:, key] if is_state else on_host(solution.summaries[key])
        label = f"final {labels[key]}" if is_state else key
        series.append(Series(label, np.where(success, values, np.nan)))
        failed = len(success) - int(success.sum())

    banded, is_status = False, keys == ["status"] and "status" not in solution.summaries
    if is_map and is_status:
        scale = drawing.category_map(ax, inputs[0], inputs[1], series[0], style)
    elif is_map:
        label, values = series[0]
        shown = Series(f"|{label}|", np.abs(values)) if np.iscomplexobj(values) else series[0]
        scale = drawing.colour_map(ax, inputs[0], inputs[1], shown, style)
    elif len(inputs) == 1:
        series = _real_parts(series)
        for each in series:
            banded = drawing.curve(ax, inputs[0].values, each, style)
        drawing.set_axis(ax, "x", inputs[0])
        drawing.name_series(ax, series)
        scale = ax.yaxis
    else:
        series = _real_parts(series)
        for each in series:
            drawing.histogram(ax, each, style)
        ax.set(ylabel="members")
        drawing.name_series(ax, series, on="xlabel")
        scale = ax.xaxis
    if is_status:
        codes = np.unique(series[0].values)
        if is_map:  # Some members may have no place on it.
            codes = np.unique(np.ma.compressed(scale.mappable.get_array()))
        scale.set_ticks(codes, labels=[Status(int(code)).name for code in codes])
    drawing.caption(ax, _BANDS if banded else "", _left_out(failed))


def _varying_inputs(solution: Solution) -> list[Series]:
    """The swept numbers that differ among these members."""
    return [each for name, values in solution.sweep.items() for each in _varying(name, values)]


def _varying_axes(solution: Solution) -> list[Series]:
    """The same with one series for each axis of a grid: the index, if several numbers differ."""
    axes, rows = [], solution.members // solution._paths
    for name, (values, repeat) in solution._sweep._columns.items():
        numbers = _varying(name, solution.sweep[name])
        index = Series(f"index of {name}", (rows // repeat % len(values)).astype(float))
        axes += numbers if len(numbers) < 2 else [index]
    return axes


def _varying(name: str, array: Any) -> list[Series]:
    columns = [Series(label, column) for label, column in elements(name, on_host(array))]
    return [
        Series(label, values.astype(float))
        for label, values in _real_parts(columns)
        if (values != values[0]).any()
    ]


def _member_labels(solution: Solution) -> list[str]:
    inputs = _varying_inputs(solution)
    if not 1 <= len(inputs) <= 3:
        return [f"member {member}" for member in solution.members]
    return [
        ", ".join(f"{label} = {values[row]:.4g}" for label, values in inputs)
        for row in range(len(solution))
    ]


def _real_parts(series: Sequence[Series]) -> list[Series]:
    parts = []
    for label, values in series:
        if np.iscomplexobj(values):
            imaginary = np.where(np.isnan(values), np.nan, values.imag)
            parts += [Series(f"Re {label}", values.real), Series(f"Im {label}", imaginary)]
        else:
            parts.append(Series(label, values))
    return parts


def _thinned(covering: np.ndarray, members: int) -> str:
    """After terminal events, a band shows the survivors alone."""
    fewest = int(covering[covering > 0].min(initial=members))
    return f"down to {fewest:,} at times that others do not reach" if fewest < members else ""


def _left_out(failed: int) -> str:
    return f"{counted(failed, 'failed member')} left out" if failed else ""
