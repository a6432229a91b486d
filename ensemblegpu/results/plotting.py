"""Choosing the picture of a solution or of statistics."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..status import Status
from . import drawing
from .common import on_host, state_labels
from .drawing import Series, Style
from .quantities import Key, Quantities, chosen, item_labels, real_parts
from .text import counted

if TYPE_CHECKING:
    from ..solution import Solution
    from ..statistics import Statistics

# More lines than these cannot be told apart, so a band of quantiles stands for them.
_MOST_LINES = 20
# Matplotlib's cycle has ten colours.
_MOST_NAMED_LINES = 10
_BANDS = "median, middle 50% and 90%"


def plot_solution(solution: Solution, what: Any, x: Any, final: bool, ax: Any, style: Style) -> Any:
    found = Quantities(solution)
    keys: list[Key] = list(range(len(found.states)))
    if what is not None:
        keys = found.keys(what)
    elif solution.y is None and solution.outputs and not final:
        keys = found.keys(list(solution.outputs))
    if len(solution) == 0:
        raise ValueError("the solution has no members to plot")
    is_time = isinstance(x, str) and x == "t"
    axis = None if x is None or is_time else found.axis(x)
    if all(key in found.records for key in keys):
        return _plot_raster(ax, found, keys, axis, style)
    if not final and all(map(found.has_times, keys)):
        if axis is None:
            return _plot_over_time(ax, found, keys, style)
        if not isinstance(axis, Series) and found.has_times(axis):
            others = [key for key in keys if what is not None or key != axis]
            return _plot_orbits(ax, found, others or keys, axis, style)
    if is_time:
        raise ValueError('x="t" needs states or outputs that were kept at several times in t_eval')
    if axis is not None:
        return _plot_against(ax, found, keys, axis, style)
    return _plot_over_sweep(ax, found, keys, what is None, style)


def plot_statistics(statistics: Statistics, what: Any, ax: Any, style: Style) -> Any:
    states, items = [], {}
    if statistics.mean is not None:  # An output's own statistics may have any shape.
        names, shape = statistics._state_names, statistics.mean.shape[1:]
        states = state_labels(names, int(np.prod(shape)))
        items = dict(enumerate((statistics, index) for index in np.ndindex(shape)))
    outputs = {name: item_labels(name, x.mean.shape[1:]) for name, x in statistics.outputs.items()}
    sources: dict[Any, Any] = items | {
        label: (statistics.outputs[name], index)
        for name, labels in outputs.items()
        for label, index in labels.items()
    }
    keys = chosen((list(items) or list(outputs)) if what is None else what, states, outputs, [])
    shares, first = np.unique(statistics._shares, return_index=True)
    means, bands = [], []
    for key in keys:
        source, index = sources[key]
        mean, deviation = source.mean[(..., *index)], np.sqrt(source.var[(..., *index)])
        means.append(Series(states[key] if isinstance(key, int) else key, mean))
        edges = source.quantiles[(..., *index)][first]
        bands.append(edges if len(shares) else np.array([mean - deviation, mean + deviation]))
    panels = drawing.panels(ax, bands)
    for own, places in panels:
        for mean, edges in ((means[i], bands[i]) for i in places):
            colour = drawing.band(own, statistics.t, mean, edges, style)
            if len(shares) % 2:
                middle, marker = edges[len(shares) // 2], "_" if len(statistics.t) == 1 else ""
                own.plot(statistics.t, middle, color=colour, linestyle=":", marker=marker)
        drawing.set_axis(own, "x", Series("t", statistics.t))
        drawing.name_series(own, [means[i] for i in places])
    spread = f"and quantiles {', '.join(f'{100 * share:g}%' for share in shares)}"
    return drawing.finish(
        panels,
        f"mean {spread if len(shares) else '± standard deviation'}",
        f"{counted(statistics.n_failed, 'member')} failed" if statistics.n_failed else "",
        _thinned(statistics.count, statistics._size),
    )


def _plot_over_time(ax: Any, found: Quantities, keys: list[Key], style: Style) -> Any:
    t, success = on_host(found.solution.t), found.success
    if t.ndim == 2 and np.array_equal(t, np.broadcast_to(t[0], t.shape), equal_nan=True):
        t = t[0]
    series, count = [found.over_time(key) for key in keys], len(success)
    is_crowd = count > _MOST_LINES and success.any()
    if is_crowd and not success.all():
        series = [Series(label, values[success]) for label, values in series]
    panels = drawing.panels(ax, [values for _, values in series])
    for own, places in panels:
        parts = real_parts([series[i] for i in places])
        drawing.set_axis(own, "x", Series("t", t if t.ndim == 1 else np.unique(t)))
        if not is_crowd:
            marked = drawing.marked(t.shape[1]) if t.ndim == 2 else {}
            _lines(own, found, t, parts, marked | style)
        for each in parts if is_crowd else ():
            if t.ndim == 2:
                drawing.dots(own, t[success], each, style)
            else:
                drawing.quantile_band(own, t, each.label, drawing.quantiles(each.values), style)
        drawing.name_series(own, parts)
    if not is_crowd:
        return drawing.finish(panels, *_notes_on_lines(success))
    shown = counted(good := int(success.sum()), "member")
    if t.ndim == 2:
        return drawing.finish(panels, f"{shown}, each at its own times", _left_out(count - good))
    covering = (~np.isnan(series[0].values)).sum(axis=0)
    notes = _left_out(count - good), _thinned(covering, good)
    return drawing.finish(panels, f"{_BANDS} of {shown}", *notes)


def _plot_orbits(ax: Any, found: Quantities, keys: list[Key], x: Key, style: Style) -> Any:
    across, series = _real(found.over_time(x)), [found.over_time(key) for key in keys]
    panels = drawing.panels(ax, [values[:_MOST_LINES] for _, values in series])
    for own, places in panels:
        parts = real_parts([series[i] for i in places])
        _lines(own, found, across.values, parts, style)
        own.set(xlabel=across.label)
        drawing.name_series(own, parts)
    return drawing.finish(panels, *_notes_on_lines(found.success))


def _lines(ax: Any, found: Quantities, x: np.ndarray, series: list[Series], style: Style) -> None:
    """One for each of the first members."""
    count, x = len(found.success), np.broadcast_to(x, series[0].values.shape)
    if len(series) == 1 and 1 < count <= _MOST_NAMED_LINES:
        for row, label in enumerate(found.member_labels()):
            ax.plot(x[row], series[0].values[row], **{"label": label} | style)
        ax.legend(fontsize="small")
        return
    faint = {"alpha": 0.6, "linewidth": 1} if count > 1 else {}
    for label, values in series:
        (first,) = ax.plot(x[0], values[0], **faint | {"label": label} | style)
        for row in range(1, min(count, _MOST_LINES)):
            (line,) = ax.plot(x[row], values[row], color=first.get_color())
            line.update_from(first)
            line.set_label("_")


def _plot_raster(ax: Any, found: Quantities, keys: list[Any], x: Any, style: Style) -> Any:
    """Time runs across, unless something else was chosen to."""
    solution, ax, notes = found.solution, drawing.axes(ax), []
    rows = Series("member", solution.members)
    if x is not None:
        rows = x if isinstance(x, Series) else _real(found.of_members(x))
    elif len(found.inputs) == 1 and solution._paths == 1:
        rows = found.inputs[0]
    for key in keys:
        k = found.records[key]
        times = on_host(solution._t_events[k])
        if not (record := times.shape[1]):
            raise ValueError(f"{key} is empty: give the event a record, as in record=100")
        drawing.raster(ax, rows.values, Series(key, times), style, is_upright=x is None)
        if on_host(solution.n_events[k]).max() > record:
            kept = "last" if any(solution._keeps_last[k : k + 1]) else "first"
            notes.append(f"{key} holds only the {kept} {counted(record, 'firing')} of a member")
    drawing.set_axis(ax, "y" if x is None else "x", rows)
    ax.set(**{"xlabel" if x is None else "ylabel": keys[0] if len(keys) == 1 else "t"})
    if len(keys) > 1:
        ax.legend()
    drawing.caption(ax, *notes, _failed(found.success))
    return ax


def _plot_over_sweep(
    ax: Any, found: Quantities, keys: list[Key], is_default: bool, style: Style
) -> Any:
    inputs = found.inputs
    if len(inputs) > 2 and found.solution._sweep.axes is not None:
        axes = found.grid_axes()
        if len(axes) != 2 or is_default or len(keys) == 1:  # A histogram can show several.
            inputs = axes
    if len(inputs) == 1:
        return _plot_curves(ax, found, keys, inputs[0], [], style)
    if len(inputs) == 2:
        if len(keys) > 1 and not is_default:
            raise ValueError(
                "a map over two swept inputs shows one quantity: plot each on its own, or choose "
                "one of the inputs with x="
            )
        return _plot_map(drawing.axes(ax), found, keys[0], inputs, style)
    series = [found.of_members(key) for key in keys]
    panels = drawing.panels(ax, [values for _, values in series], share_x=False)
    for own, places in panels:
        parts = real_parts([series[i] for i in places])
        for each in parts:
            drawing.histogram(own, each, style)
        own.set(ylabel="members")
        drawing.name_series(own, parts, on="xlabel")
        if _is_status(found, keys):
            _name_statuses(own.xaxis, series[0].values)
    return drawing.finish(panels, _left_out_of(found, keys))


def _plot_against(ax: Any, found: Quantities, keys: list[Key], x: Any, style: Style) -> Any:
    across = x if isinstance(x, Series) else _real(found.of_members(x))
    others = [each for each in found.inputs if each.label != across.label]
    return _plot_curves(ax, found, keys, across, others, style)


def _plot_curves(
    ax: Any, found: Quantities, keys: list[Key], x: Series, others: list[Series], style: Style
) -> Any:
    """`others` are the inputs that also vary. One with a few values gets a curve for each."""
    series, banded = [found.of_members(key) for key in keys], False
    levels = np.unique(others[0].values) if len(others) == 1 else np.empty(0)
    is_family = 0 < len(levels) <= min(_MOST_NAMED_LINES, len(x.values) // 2)
    panels = drawing.panels(ax, [values for _, values in series])
    for own, places in panels:
        parts = real_parts([series[i] for i in places])
        if is_family and len(parts) == 1:
            for level in levels[np.isfinite(levels)]:
                rows = others[0].values == level
                each = Series(f"{others[0].label} = {level:.4g}", parts[0].values[rows])
                banded |= drawing.curve(own, x.values[rows], each, style)
            own.legend(fontsize="small")
        else:
            for each in parts:
                banded |= drawing.curve(own, x.values, each, style, is_joined=not others)
        drawing.set_axis(own, "x", x)
        drawing.name_series(own, parts)
        if _is_status(found, keys):
            _name_statuses(own.yaxis, series[0].values)
    return drawing.finish(panels, _BANDS if banded else "", _left_out_of(found, keys))


def _plot_map(ax: Any, found: Quantities, key: Key, inputs: list[Series], style: Style) -> Any:
    series = found.of_members(key)
    if _is_status(found, [key]):
        bar = drawing.category_map(ax, inputs[0], inputs[1], series, style)
        # Some members may have no place on it.
        _name_statuses(bar, np.ma.compressed(bar.mappable.get_array()))
    else:
        if np.iscomplexobj(series.values):
            series = Series(f"|{series.label}|", np.abs(series.values))
        drawing.colour_map(ax, inputs[0], inputs[1], series, style)
    drawing.caption(ax, _left_out_of(found, [key]))
    return ax


def _real(x: Series) -> Series:
    if np.iscomplexobj(x.values):
        raise ValueError(f"x={x.label!r} is complex: make an output of its real part, and use that")
    return x


def _is_status(found: Quantities, keys: list[Key]) -> bool:
    return keys == ["status"] and found.is_diagnostic("status")


def _name_statuses(scale: Any, values: np.ndarray) -> None:
    codes = np.unique(values)
    scale.set_ticks(codes, labels=[Status(int(code)).name for code in codes])


def _thinned(covering: np.ndarray, members: int) -> str:
    """After terminal events, a band shows the survivors alone."""
    fewest = int(covering[covering > 0].min(initial=members))
    return f"down to {fewest:,} at times that others do not reach" if fewest < members else ""


def _notes_on_lines(success: np.ndarray) -> tuple[str, str]:
    is_cut = len(success) > _MOST_LINES
    return _failed(success), f"these are the first {_MOST_LINES} members" if is_cut else ""


def _failed(success: np.ndarray) -> str:
    failed = np.count_nonzero(~success)
    return f"{failed:,} of {counted(len(success), 'member')} failed" if failed else ""


def _left_out_of(found: Quantities, keys: list[Key]) -> str:
    return "" if all(map(found.is_diagnostic, keys)) else _left_out(int((~found.success).sum()))


def _left_out(failed: int) -> str:
    return f"{counted(failed, 'failed member')} left out" if failed else ""
