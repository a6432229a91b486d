"""The marks that plots are made of. These know arrays and axes, and nothing of solutions."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..support.extras import optional

Style = dict[str, Any]

SHARES = (0.05, 0.25, 0.5, 0.75, 0.95)
# A longer legend would cover the plot, and more markers would run together.
_MOST_IN_LEGEND = 12
_MOST_MARKED = 40
# Beside a series this many times its size, another would lie flat on the axis.
_DWARFING = 30
_MOST_PANELS = 6


class Series(NamedTuple):
    label: str
    values: np.ndarray


class Panel(NamedTuple):
    """Axes, and the places in a list of the series that go on them."""

    ax: Any
    places: list[int]


def axes(ax: Any) -> Any:
    return panels(ax, [np.zeros(0)])[0].ax


def panels(ax: Any, series: Sequence[np.ndarray], *, share_x: bool = True) -> list[Panel]:
    """The caller's axes, for all series or one for each; or new ones, for each size of series."""
    if np.iterable(ax):
        if len(given := np.ravel(np.array(ax, object))) != len(series):
            raise ValueError(
                f"ax holds {len(given)} axes, and there are {len(series)} things to draw: give one "
                "for each, or one for all"
            )
        return [Panel(each, [i]) for i, each in enumerate(given)]
    if ax is not None:
        return [Panel(ax, list(range(len(series))))]
    pyplot, groups = optional("matplotlib.pyplot", "plot"), _by_size(series)
    width, height = pyplot.rcParams["figure.figsize"]
    size = width, height * max(1, len(groups) / 3)
    made = pyplot.subplots(len(groups), sharex=share_x, figsize=size, layout="constrained")[1]
    return [Panel(*each) for each in zip(np.ravel(made), groups, strict=True)]


def _by_size(series: Sequence[np.ndarray]) -> list[list[int]]:
    """Too many to name, as the cells of a grid are, stay together."""
    if not 1 < len(series) <= _MOST_IN_LEGEND:
        return [list(range(len(series)))]
    sizes = [np.abs(values).max(initial=0, where=np.isfinite(values)) for values in series]
    groups: list[list[int]] = []
    for i in np.argsort(sizes)[::-1].tolist():
        is_dwarfed = not groups or 0 < sizes[i] < sizes[groups[-1][0]] / _DWARFING
        if is_dwarfed and len(groups) < _MOST_PANELS:
            groups.append([])
        groups[-1].append(i)
    return sorted(map(sorted, groups))


def finish(drawn: Sequence[Panel], *notes: str) -> Any:
    """Caption the first axes, and return them. Of a stack, only the lowest names its x axis."""
    last = drawn[-1].ax
    for ax, _ in drawn[:-1]:
        if ax.get_shared_x_axes().joined(ax, last) and not ax.get_xticklabels():
            ax.set(xlabel="")
    caption(drawn[0].ax, *notes)
    return drawn[0].ax


def quantiles(values: np.ndarray) -> np.ndarray:
    """`SHARES` along the first axis, of the values that are not NaN."""
    if len(values) == 0:
        return np.full((len(SHARES), *values.shape[1:]), np.nan)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "All-NaN")
        return np.nanquantile(values, SHARES, axis=0)


def band(ax: Any, x: np.ndarray, middle: Series, edges: Any, style: Style) -> Any:
    """A line, with a shade between each pair of `edges` from the outside in. Returns its colour."""
    defaults = {"label": middle.label} | ({"marker": "o"} if len(x) == 1 else {})
    (line,) = ax.plot(x, middle.values, **defaults | style)
    colour = line.get_color()
    for low, high in zip(edges[: len(edges) // 2], edges[::-1], strict=False):
        ax.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
        if len(x) == 1:  # A shade would have no width.
            ax.vlines(x, low, high, color=colour, alpha=0.2, linewidth=12)
    return colour


def quantile_band(ax: Any, x: np.ndarray, label: str, levels: np.ndarray, style: Style) -> None:
    band(ax, x, Series(label, levels[2]), levels, style)


def marked(points: int) -> Style:
    return {"marker": "."} if points <= _MOST_MARKED else {}


def dots(ax: Any, x: np.ndarray, series: Series, style: Style) -> None:
    known = np.isfinite(x) & np.isfinite(series.values)
    size = np.clip(300 / np.sqrt(known.sum() + 1), 1, 6)
    defaults = {"linestyle": "", "marker": ".", "markersize": size, "rasterized": True}
    ax.plot(x[known], series.values[known], **defaults | {"label": series.label} | style)


def raster(ax: Any, rows: np.ndarray, times: Series, style: Style, *, is_upright: bool) -> None:
    """A tick for each time, at the place of its row."""
    places = np.broadcast_to(rows[:, None].astype(float), times.values.shape)
    x, y = (times.values, places) if is_upright else (places, times.values)
    ticks = {"marker": "|" if is_upright else "_", "markersize": np.clip(200 / len(rows), 1, 12)}
    dots(ax, x, Series(times.label, y), ticks | style)


def curve(ax: Any, x: np.ndarray, series: Series, style: Style, *, is_joined: bool = True) -> bool:
    """Values against x. Where an x has several they become a band, and the answer is True."""
    knots, place, counts = np.unique(x, return_inverse=True, return_counts=True)
    if 2 * len(knots) > len(x):
        if is_joined:
            order, defaults = np.argsort(x, kind="stable"), {"label": series.label} | marked(len(x))
            ax.plot(x[order], series.values[order], **defaults | style)
        else:
            dots(ax, x, series, style)
        return False
    groups = np.split(series.values[np.argsort(place)], np.cumsum(counts)[:-1])
    levels = np.stack([quantiles(group) for group in groups], axis=1)
    quantile_band(ax, knots, series.label, levels, style)
    return True


def histogram(ax: Any, series: Series, style: Style) -> None:
    values = series.values[np.isfinite(series.values)]
    bins: Any = int(np.clip(np.sqrt(len(values)), 5, 80))
    if len(values) and np.ptp(values) <= 1e3 * np.spacing(np.abs(values).max()):
        bins = values[0] + max(abs(values[0]), 1) * np.array([-0.01, 0.01])
    defaults = {"bins": bins, "histtype": "stepfilled", "alpha": 0.6, "label": series.label}
    ax.hist(values, **defaults | style)


def colour_map(ax: Any, x: Series, y: Series, series: Series, style: Style) -> Any:
    """A heat map if the points lie on a grid, averaged where they coincide; else coloured dots.

    Returns the colour bar.
    """
    placed = np.isfinite(x.values) & np.isfinite(y.values)
    x, y, series = (Series(label, values[placed]) for label, values in (x, y, series))
    (across, column), (up, row) = (np.unique(each.values, return_inverse=True) for each in (x, y))
    cells, label = len(across) * len(up), series.label
    known = np.isfinite(series.values)
    if min(len(across), len(up)) > 1 and cells <= 2 * len(column):
        cell = (row * len(across) + column)[known]
        counts = np.bincount(cell, minlength=cells)
        means = np.bincount(cell, series.values[known], cells) / np.maximum(counts, 1)
        image = np.ma.masked_array(means, counts == 0).reshape(len(up), len(across))
        marks = ax.pcolormesh(_edges(across), _edges(up), image, **{"rasterized": True} | style)
        ax.set_facecolor("0.8")
        label = f"mean of {label}" if counts.max() > 1 else label
    else:
        defaults = {"s": np.clip(4e4 / len(placed), 1, 40), "linewidths": 0, "rasterized": True}
        marks = ax.scatter(x.values, y.values, c=series.values, **defaults | style)
    set_axis(ax, "x", Series(x.label, across))
    set_axis(ax, "y", Series(y.label, up))
    return ax.figure.colorbar(marks, ax=ax, label=label)


def category_map(ax: Any, x: Series, y: Series, codes: Series, style: Style) -> Any:
    """A map with a colour for each code, and the lowest code where points coincide.

    Returns the colour bar.
    """
    placed = np.isfinite(x.values) & np.isfinite(y.values)
    order = np.flatnonzero(placed)[np.argsort(codes.values[placed], kind="stable")]
    shown = order[np.unique(x.values[order] + 1j * y.values[order], return_index=True)[1]]
    label = codes.label if len(shown) == len(order) else f"lowest {codes.label}"
    x, y, codes = (Series(name, values[shown]) for name, values in (x, y, codes))
    present = np.unique(codes.values)
    if len(present) > 1 and not style.keys() & {"norm", "vmin", "vmax"}:
        norm = optional("matplotlib.colors", "plot").BoundaryNorm
        colours = optional("matplotlib", "plot").colormaps.get_cmap(style.get("cmap")).N
        style = style | {"norm": norm(_edges(present), colours)}
    bar = colour_map(ax, x, y, Series(label, codes.values), style)
    bar.minorticks_off()
    return bar


def set_axis(ax: Any, which: str, series: Series) -> None:
    """Name the "x" or "y" axis, and give it the scale that suits the values."""
    ax.set(**{f"{which}label": series.label})
    set_scale, values = getattr(ax, f"set_{which}scale"), series.values
    if not _spans_decades(values):
        set_scale("linear")
    elif (values == 0).any():
        set_scale("symlog", linthresh=values[values > 0].min())
    else:
        set_scale("log")


def _spans_decades(values: np.ndarray) -> bool:
    """Whether the values, a zero aside, are positive and spread more evenly by their logarithms."""
    values = values[np.isfinite(values) & (values != 0)]
    if len(values) < 3 or not 0 < 30 * values.min() < values.max():
        return False
    low, middle, high = values.min(), np.median(values), values.max()
    linear, logarithmic = (middle - low) / (high - low), np.log(middle / low) / np.log(high / low)
    return bool(abs(logarithmic - 0.5) < abs(linear - 0.5))


def _edges(centres: np.ndarray) -> np.ndarray:
    is_log = _spans_decades(centres)
    if is_log and centres[0] == 0:
        half = centres[1] / 2
        return np.array([-half, half, *_edges(centres[1:])[1:]])
    even = np.log(centres) if is_log else centres
    padded = np.pad(even, 1, mode="reflect", reflect_type="odd")
    edges = (padded[1:] + padded[:-1]) / 2
    return np.exp(edges) if is_log else edges


def name_series(ax: Any, series: Sequence[Series], on: str = "ylabel") -> None:
    """One series names its axis, and several get a legend."""
    if len(series) == 1:
        ax.set(**{on: series[0].label})
    elif len(series) <= _MOST_IN_LEGEND:
        ax.legend()


def caption(ax: Any, *notes: str) -> None:
    """What the marks mean. A title of the caller's replaces it."""
    if any(notes):
        ax.set_title("\n".join(filter(None, notes)), fontsize="medium")
