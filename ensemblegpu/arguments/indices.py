"""A pandas index in plain types, as pickles and NetCDF files hold it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..support.extras import optional


def index_state(index: Any) -> dict[str, Any]:
    """It names no class of pandas, whose own pickles do not last from release to release."""
    pandas = optional("pandas", "data")
    if isinstance(index, pandas.MultiIndex):
        index = index.remove_unused_levels()
        codes = [np.array(each) for each in index.codes]
        return {"kind": "levels", "levels": list(map(index_state, index.levels)), "codes": codes}
    state: dict[str, Any]
    if isinstance(index, pandas.RangeIndex):
        state = {"kind": "range", "values": range(index.start, index.stop, index.step)}
    elif isinstance(index, pandas.CategoricalIndex):
        state = {"kind": "categories", "categories": index_state(index.categories)}
        state |= {"codes": np.array(index.codes), "ordered": bool(index.ordered)}
    elif isinstance(index, pandas.IntervalIndex):
        state = {"kind": "intervals", "closed": index.closed}
        state |= {"left": index_state(index.left), "right": index_state(index.right)}
    elif isinstance(index, pandas.PeriodIndex):
        state = {"kind": "periods", "values": np.array(index.asi8), "dtype": str(index.dtype)}
    elif isinstance(index.dtype, pandas.DatetimeTZDtype):
        zone = getattr(index.tz, "key", None) or getattr(index.tz, "zone", None) or index.tz
        state = {"kind": "instants", "values": index.tz_convert(None).to_numpy(), "zone": zone}
    elif isinstance(index.dtype, np.dtype):
        state = {"kind": "array", "values": index.to_numpy(), "dtype": str(index.dtype)}
    else:
        # pandas cannot read back the name of a type with parameters, such as a decimal.
        dtype = "object" if "(" in str(index.dtype) else str(index.dtype)
        state = {"kind": "array", "values": index.to_numpy(object, na_value=None), "dtype": dtype}
    return state | {"name": index.name}


def restored_index(state: dict[str, Any]) -> Any:
    pandas, kind = optional("pandas", "data"), state["kind"]
    if kind == "levels":
        levels = list(map(restored_index, state["levels"]))
        return pandas.MultiIndex(levels, state["codes"], names=[each.name for each in levels])
    if kind == "categories":
        dtype = pandas.CategoricalDtype(restored_index(state["categories"]), state["ordered"])
        values = pandas.Categorical.from_codes(state["codes"], dtype=dtype)
    elif kind == "intervals":
        ends = restored_index(state["left"]), restored_index(state["right"])
        values = pandas.IntervalIndex.from_arrays(*ends, state["closed"])
    elif kind == "periods":
        values = pandas.arrays.PeriodArray(
            state["values"], pandas.api.types.pandas_dtype(state["dtype"])
        )
    elif kind == "instants":
        values = pandas.DatetimeIndex(state["values"]).tz_localize("UTC").tz_convert(state["zone"])
    else:
        values = pandas.Index(state["values"], state.get("dtype"), tupleize_cols=False)
    return pandas.Index(values, values.dtype).rename(state["name"])


def plain_levels(index: Any) -> Iterator[tuple[str, np.ndarray]]:
    """The name and the labels of each level: as numbers, as times in UTC, or else as text."""
    for k, name in enumerate(index.names):
        level = index.get_level_values(k)
        if getattr(level, "tz", None) is not None:
            level = level.tz_convert(None)
        values = np.array(level)
        if values.dtype.kind not in "biufmM":
            values = np.array([str(each) for each in level], str)
        unnamed = "index" if index.nlevels == 1 else f"level_{k}"  # As `reset_index` calls them.
        yield unnamed if name is None else str(name), values
