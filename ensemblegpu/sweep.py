"""Sweeps: which inputs vary over an ensemble, and how."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from . import _checks as check
from ._warn import warn
from .backends import is_device_array, to_numpy

_MOST_MEMBERS = 2**62
# A solve copies a column up to this size, and watches so many items of a larger one.
_MOST_BYTES_COPIED, _WATCHED_ITEMS = 2**20, 1024


class Column(NamedTuple):
    """One swept input. Row i of the sweep has `values[i // repeat % len(values)]`."""

    values: Any
    repeat: int = 1


class Sweep(Mapping[str, Any]):
    """Maps each swept name to an array with one item a row, which a grid makes only on request.

    Attributes:
        rows: How many rows there are.
        axes: A grid's axes by name, or None if the sweep is no grid.
    """

    # In a snapshot: some items of each column that was too large to copy.
    _watched: Mapping[str, bytes] = {}

    def __init__(self, columns: dict[str, Column], rows: int, *, is_grid: bool = False) -> None:
        self._columns = columns
        self.rows = rows
        self.axes = {name: column.values for name, column in columns.items()} if is_grid else None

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

    def _snapshot(self, most_bytes: float = _MOST_BYTES_COPIED) -> Sweep:
        """The sweep as it is now, with no second copy of a larger array or of one on a device."""
        columns, watched = dict(self._columns), {}
        for name, (values, repeat) in self._columns.items():
            if not isinstance(values, np.ndarray):
                continue
            if values.nbytes <= most_bytes:
                columns[name] = Column(values.copy(), repeat)
            else:
                watched[name] = _some_items(values)
        snapshot = Sweep(columns, self.rows, is_grid=self.axes is not None)
        snapshot._watched = watched
        return snapshot

    def _warn_if_changed(self) -> None:
        for name, items in self._watched.items():
            if _some_items(self._columns[name].values) != items:
                warn(
                    f"the array of sweep[{name!r}] has changed since the solve, so it no longer "
                    "holds the values that were solved for. An array this large is not copied: "
                    "give the sweep a copy of it"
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


def _some_items(values: np.ndarray) -> bytes:
    return values.flat[np.linspace(0, values.size - 1, _WATCHED_ITEMS).astype(np.intp)].tobytes()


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
    arrays = {name: _column(name, values) for name, values in (given | axes).items()}
    lengths = [len(values) for values in arrays.values()]
    if (rows := math.prod(lengths)) > _MOST_MEMBERS:
        raise ValueError(f"a grid of {rows:.3g} rows is too large to number: use sample instead")
    columns = {
        name: Column(values, max(math.prod(lengths[i + 1 :]), 1))
        for i, (name, values) in enumerate(arrays.items())
    }
    return Sweep(columns, rows, is_grid=True)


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
    quantiles = {name: _quantile_function(name, each, n) for name, each in distributions.items()}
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


def _quantile_function(name: str, distribution: Any, n: int) -> Any:
    quantile = getattr(distribution, "ppf", None) or getattr(distribution, "icdf", None)
    if quantile is not None:
        try:
            median = quantile(np.array([0.5]))
        except TypeError as error:
            raise TypeError(
                f"the distribution of {name!r} needs its parameters, as in lognorm(0.3, scale=2)"
            ) from error
        # Parameters that are arrays of length n give each row a distribution of its own.
        if np.shape(median)[:1] not in ((1,), (n,)) or not np.isfinite(median).all():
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
    if sweep is None:
        return NO_SWEEP
    if isinstance(sweep, Sweep):
        return sweep
    if isinstance(sweep, dict | Mapping) or hasattr(sweep, "columns"):
        names = list(getattr(sweep, "columns", sweep))
    elif getattr(getattr(sweep, "dtype", None), "names", None):
        names = list(sweep.dtype.names)
    else:
        raise TypeError(
            'sweep must give names to its values, as in sweep={"rho": values}: a mapping, '
            f"DataFrame, structured array, grid or sample, not this {type(sweep).__name__}"
        )
    columns = {name: Column(_column(name, sweep[name])) for name in names}
    if len(columns) < len(names):
        raise ValueError(f"sweep has two columns of the same name: {names}")
    lengths = {len(column.values) for column in columns.values()}
    if len(lengths) > 1:
        found = ", ".join(f"{name!r} has {len(column.values)}" for name, column in columns.items())
        raise ValueError(
            f"sweep's arrays must all have the same length, but {found}. "
            "For every combination, use sweep=grid(...)"
        )
    return Sweep(columns, lengths.pop()) if columns else NO_SWEEP


def _column(name: Any, values: Any) -> Any:
    if not isinstance(name, str):
        raise TypeError(f'sweep names must be strings, such as "rho" or "args[0]", not {name!r}')
    if not is_device_array(values):
        values = check.numeric_array(f"sweep[{name!r}]", values)
    if len(values.shape) == 0:
        raise ValueError(
            f"sweep[{name!r}] must have a value for each row, but is one number. "
            "Put it in a list, or give it in args"
        )
    return values
