"""Sweeps: which inputs vary over an ensemble, and how."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .arguments import checks as check
from .arguments.bare import require_bare
from .arguments.labels import Names, RowLabels, are_same, is_made_up, positions
from .arguments.ragged import as_rows, is_grouped
from .arguments.schedules import Schedule
from .arguments.tables import columns_of, is_plain_column, read_column, read_only
from .support.device_arrays import to_numpy
from .support.dynamo import untraced

# Members are numbered by an int64, with a bit to spare for sums.
_MOST_MEMBERS = 2**62


class Column(NamedTuple):
    """One swept input. Row i of the sweep has `values[i // repeat % len(values)]`."""

    values: Any
    repeat: int = 1


class Sweep(Mapping[str, Any]):
    """Maps each swept name to an array with one item a row, which a grid makes only on request.

    Attributes:
        rows: How many rows there are.
        axes: A grid's axes by name, or None if the sweep is no grid.
        labels: The rows' labels, if they came with any.
        item_names: For each column whose rows are labelled vectors, the names of their items.
        plain: The names whose columns were lists of Python's numbers, not NumPy's.
    """

    def __init__(
        self,
        columns: dict[str, Column],
        rows: int,
        *,
        is_grid: bool = False,
        labels: RowLabels | None = None,
        item_names: Mapping[str, Names] | None = None,
        plain: Iterable[str] = (),
    ) -> None:
        self._columns = columns
        self.rows = rows
        self.axes = {name: column.values for name, column in columns.items()} if is_grid else None
        self.labels = labels
        self.item_names = item_names or {}
        self.plain = frozenset(plain)

    def __getitem__(self, name: str) -> Any:
        return self._take(name, range(self.rows))

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        if self.axes is None:
            rows = "1 row" if self.rows == 1 else f"{self.rows:,} rows"
            return f"<sweep of {rows} over {', '.join(self) or 'nothing'}>"
        return (
            f"<grid of {' × '.join(f'{len(axis):,} {name}' for name, axis in self.axes.items())}>"
        )

    def _reordered(self, name: str, order: list[int]) -> Sweep:
        """With the items of each of the column's rows in this order."""
        if order == sorted(order):
            return self
        values, repeat = self._columns[name]
        return Sweep(
            self._columns | {name: Column(read_only(to_numpy(values).take(order, 1)), repeat)},
            self.rows,
            is_grid=self.axes is not None,
            labels=self.labels,
            item_names={**self.item_names, name: tuple(self.item_names[name][i] for i in order)},
            plain=self.plain,
        )

    def _take(self, name: str, rows: range | np.ndarray) -> Any:
        if name not in self._columns:
            raise KeyError(f"{name!r} is not swept; the sweep has {list(self)}")
        values, repeat = self._columns[name]
        if isinstance(rows, range):
            if self.axes is None and rows.step == 1:
                return values if len(rows) == self.rows else values[rows.start : rows.stop]
            rows = np.arange(rows.start, rows.stop, rows.step)
        return to_numpy(values)[rows // repeat % max(len(values), 1)]


NO_SWEEP = Sweep({}, 1)


@untraced
def grid(mapping: Mapping[str, Any] | None = None, /, **axes: Any) -> Sweep:
    """Every combination of the given values, the last name varying fastest.

    Only the axes are kept, so a grid may have billions of members. Names that are no identifiers,
    such as `"y0[1]"`, go in a mapping: `grid({"y0[1]": ..., "rho": ...})`.
    """
    if mapping is not None and not isinstance(mapping, Mapping):
        raise TypeError("grid takes named axes, as in grid(rho=..., sigma=...), or one mapping")
    given = dict(mapping or {})
    if twice := given.keys() & axes.keys():
        raise ValueError(f"grid got the axis {twice.pop()!r} twice")
    if not given and not axes:
        raise ValueError("grid needs at least one axis, as in grid(rho=np.linspace(0, 21, 100))")
    read = {name: read_column(name, values) for name, values in (given | axes).items()}
    arrays = {name: values for name, (values, _, _) in read.items()}
    lengths = [len(values) for values in arrays.values()]
    if (rows := math.prod(lengths)) > _MOST_MEMBERS:
        raise ValueError(f"a grid of {rows:.3g} rows is too large to number: use sample instead")
    columns = {
        name: Column(values, max(math.prod(lengths[i + 1 :]), 1))
        for i, (name, values) in enumerate(arrays.items())
    }
    item_names = {name: items for name, (_, _, items) in read.items() if items}
    return Sweep(columns, rows, is_grid=True, item_names=item_names, plain=_plain(given | axes))


@untraced
def sample(
    n: int, distributions: Mapping[str, Any], method: str = "sobol", seed: Any = None
) -> dict[str, np.ndarray]:
    """A sweep of `n` rows drawn from independent distributions.

    Args:
        n: The number of rows. Sobol points are best balanced at a power of two.
        distributions: For each name, bounds `(low, high)` or a frozen `scipy.stats` distribution.
        method: `"sobol"`, `"latin_hypercube"` or `"random"`.
        seed: Makes the draw repeatable.
    """
    from scipy.stats import qmc

    n = check.whole_number("n", n, 0)
    check.one_of("method", method, ("sobol", "latin_hypercube", "random"))
    if not isinstance(distributions, Mapping) or not distributions:
        raise ValueError('sample needs a mapping of names, as in sample(64, {"rho": (0, 21)})')
    quantiles = {name: _quantile_function(name, each) for name, each in distributions.items()}
    generator, dimensions = np.random.default_rng(seed), len(quantiles)
    if method == "random" or n == 0:
        points = generator.random((n, dimensions))
    elif method == "latin_hypercube":
        points = qmc.LatinHypercube(dimensions, seed=generator).random(n)
    else:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The balance properties")
            points = qmc.Sobol(dimensions, bits=52, seed=generator).random(n)
    # An unbounded distribution's quantile at 0 is infinite.
    points = np.clip(points, 2.0**-53, 1 - 2.0**-53)
    return {
        name: quantile(u) for (name, quantile), u in zip(quantiles.items(), points.T, strict=True)
    }


def _quantile_function(name: str, distribution: Any) -> Any:
    quantile = getattr(distribution, "ppf", None) or getattr(distribution, "icdf", None)
    if quantile is not None:
        given = [*getattr(distribution, "args", ()), *getattr(distribution, "kwds", {}).values()]
        require_bare(f"the distribution of {name!r}", given)
        try:
            median = quantile(np.array([0.5]))
        except TypeError as error:
            raise TypeError(
                f"the distribution of {name!r} needs its parameters, as in lognorm(0.3, scale=2)"
            ) from error
        if np.shape(median) != (1,) or not np.isfinite(median).all():
            raise ValueError(
                f"the distribution of {name!r} must have one finite median, not {median}: give it "
                "one valid number for each parameter, such as a positive scale"
            )
        return quantile
    if hasattr(distribution, "rvs"):
        raise TypeError(
            f"sample draws each name on its own, and {name!r} has a joint distribution: draw from "
            "it with its rvs, and give the columns as the sweep"
        )
    bounds = check.real_array(f"the distribution of {name!r}", distribution)
    if bounds.shape != (2,) or not np.isfinite(bounds).all() or bounds[0] > bounds[1]:
        raise ValueError(
            f"the distribution of {name!r} must be finite bounds (low, high) or a scipy.stats "
            f"distribution, not {distribution!r}"
        )
    return lambda u: bounds[0] + (bounds[1] - bounds[0]) * u


def as_sweep(sweep: Any) -> Sweep:
    """Host arrays are copied, and labelled columns take the order of the first of them."""
    if sweep is None:
        return NO_SWEEP
    if isinstance(sweep, Sweep):
        return sweep
    given, index = columns_of(sweep)
    arrays, indices, item_names = {}, {}, {}
    for name, column in given.items():
        arrays[name], own, items = read_column(name, column)
        if own is not None and index is None:
            indices[name] = own
        if items:
            item_names[name] = items
    _fill_groups(arrays, indices, [name for name in indices if is_grouped(given[name])])
    lengths = {len(values) for values in arrays.values()}
    if len(lengths) > 1:
        found = ", ".join(f"{name!r} has {len(values)}" for name, values in arrays.items())
        raise ValueError(
            f"sweep's arrays must all have the same length, but {found}. "
            "For every combination, use sweep=grid(...)"
        )
    if not arrays:
        return NO_SWEEP
    if indices:
        index = _align(arrays, indices)
    return Sweep(
        {name: Column(values) for name, values in arrays.items()},
        lengths.pop(),
        labels=None if index is None else RowLabels.of(index),
        item_names=item_names,
        plain=_plain(given),
    )


def _plain(columns: Mapping[str, Any]) -> Iterator[str]:
    return (name for name, column in columns.items() if is_plain_column(column))


def _fill_groups(arrays: dict[str, Any], indices: dict[str, Any], grouped: list[str]) -> None:
    """A long table has no group for a row with nothing to list, which gets only padding."""
    index = next((each for name, each in indices.items() if name not in grouped), None)
    if index is None or is_made_up(index):
        return
    for name in grouped:
        values, own = arrays[name], indices[name]
        if len(own) < len(index) and own.isin(index).all():
            padding = np.full((1, *values.shape[1:]), np.nan, np.result_type(values, np.float32))
            arrays[name] = read_only(np.concatenate([values, padding])[own.get_indexer(index)])
            indices[name] = index


def _align(arrays: dict[str, Any], indices: dict[str, Any]) -> Any:
    """Put the labelled arrays in the order of the first, and return its index."""
    (first, index), *others = indices.items()
    for name, own in others:
        order = _order(index, own, f"sweep[{first!r}]", f"sweep[{name!r}]")
        if order is None:
            continue
        if plain := [each for each in arrays if each not in indices]:
            raise ValueError(
                f"sweep[{first!r}] and sweep[{name!r}] have their labels in different orders, and "
                f"sweep[{plain[0]!r}] has none to tell which it follows: make it a Series too"
            )
        arrays[name] = read_only(arrays[name][order])
    return index


def _order(index: Any, own: Any, first: str, second: str) -> np.ndarray | None:
    """The rows of `own` in the order of `index`, or None if they are in it already."""
    if are_same(index, own):
        return None
    if (order := positions(index, own)) is None:
        raise ValueError(
            f"{first} and {second} must have the same labels, each once if their order differs, "
            f"but begin with {index[:3].tolist()} and {own[:3].tolist()}. Select the same rows of "
            "both, or pair them by position with .to_numpy()"
        )
    return None if (np.diff(order) > 0).all() else order


def updated(
    old: Sweep, given: Any, identify: Callable[[str], Hashable], schedules: Iterable[Any]
) -> Sweep:
    """The sweep of one call that gives `given`, of a problem that has `old`.

    Some of the old names replace those columns. All of them, or none, replace the sweep.
    `identify` is equal for two names of one input. If any of the solve's `schedules` is matched to
    the rows by label, as many new rows with no labels take the old ones.
    """
    new = as_sweep(given)
    kept = [name for name in old if name not in new]
    if len(kept) == len(old) > 1:
        _require_same_spelling(old, new, identify)
    if len(kept) in (0, len(old)):
        is_bare = new.labels is None and new.axes is None and new.rows == old.rows
        if is_bare and old.labels is not None and any(map(_has_labels, schedules)):
            new = copy.copy(new)
            new.labels = old.labels
        return new
    if unknown := [name for name in new if name not in old]:
        raise ValueError(
            f"sweep names {unknown[0]!r}, which the problem does not sweep, and leaves out "
            f"{kept[0]!r}, which it does. Give only some of {list(old)} to keep the rest, or all "
            "of them to replace the sweep"
        )
    if new.rows != old.rows:
        raise ValueError(
            f"sweep has {new.rows:,} rows, but the problem's {kept[0]!r}, which it leaves as it "
            f"is, has {old.rows:,}. Give as many rows, or all of {list(old)} to replace the sweep"
        )
    order = None
    if old.labels is not None and new.labels is not None:
        order = _order(old.labels.index, new.labels.index, "the problem's sweep", "the new one")
    columns, item_names = {}, {}
    for name in old:
        source = new if name in new else old
        values = source[name] if source is old or order is None else new._take(name, order)
        columns[name] = Column(read_only(values) if isinstance(values, np.ndarray) else values)
        if name in source.item_names:
            item_names[name] = source.item_names[name]
    labels, plain = old.labels or new.labels, new.plain | old.plain.intersection(kept)
    return Sweep(columns, old.rows, labels=labels, item_names=item_names, plain=plain)


def _has_labels(times: Any) -> bool:
    if isinstance(times, Schedule):
        return times._rows.labels is not None
    return is_grouped(times) or (as_rows(times) or (None, None))[1] is not None


def _require_same_spelling(old: Sweep, new: Sweep, identify: Callable[[str], Hashable]) -> None:
    """Some of the old inputs under other names would pass for a new sweep, and drop the rest."""
    spellings = {identify(name): name for name in new}
    same = {name: spellings[key] for name in old if (key := identify(name)) in spellings}
    if 0 < len(same) < len(old):
        own, other = next(iter(same.items()))
        raise ValueError(
            f"sweep names {other!r}, which the problem sweeps as {own!r}. Use the problem's name, "
            "so that its other columns are kept"
        )
