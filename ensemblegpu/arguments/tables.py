"""Reads the columns of a sweep from the kinds of table that people keep."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np

from ..support.device_arrays import is_device_array
from . import checks as check
from .labels import (
    UNLABELLED,
    Fields,
    Names,
    axis_labels,
    axis_names,
    is_from,
    named_items,
    order_of,
)
from .ragged import groups_of, is_grouped, padded

# A column of a file that is mapped read-only stays in the file if it is larger than this, since a
# copy might not fit in memory.
_MOST_BYTES_FROM_A_FILE = 2**30
_PLAIN_ROWS = (*UNLABELLED, int, bool, np.float64, np.int64)


def columns_of(table: Any) -> tuple[dict[Any, Any], Any]:
    """The columns by name, and a pandas index of the rows if the table as a whole has one."""
    if type(table) is dict:
        return _checked(table), None
    index = None
    if is_from(table, "dask.dataframe", "DataFrame"):
        table = table.compute()  # Column by column, its rows might come in different orders.
    elif is_from(table, "polars", "LazyFrame"):
        table = table.collect()
    if isinstance(table, Mapping):
        names = list(table)
    elif is_from(table, "pyarrow", "Table", "RecordBatch"):
        names, index = _arrow_layout(table)
    elif is_from(table, "pandas", "DataFrame"):
        names, index = list(table.columns), table.index
    elif getattr(getattr(table, "dtype", None), "names", None):
        names = list(table.dtype.names)
    elif hasattr(table, "columns"):
        names = list(table.columns)
    else:
        raise TypeError(
            'sweep must give names to its values, as in sweep={"rho": values}: a mapping, '
            f"DataFrame, Arrow table, structured array, grid or sample, not this "
            f"{type(table).__name__}"
        )
    if len(set(names)) < len(names):
        raise ValueError(f"sweep has two columns of the same name: {names}")
    return _checked({name: table[name] for name in names}), index


def _arrow_layout(table: Any) -> tuple[list[str], Any]:
    """pandas stores its index in columns. One that has a name and holds numbers may be an input."""
    from pyarrow import types

    stored = (table.schema.pandas_metadata or {}).get("index_columns", [])
    levels = [name for name in stored if isinstance(name, str) and name in table.schema.names]

    def is_input(name: str) -> bool:
        kind = table.schema.field(name).type
        is_number = types.is_integer(kind) or types.is_floating(kind)
        return is_number and not re.fullmatch(r"__index_level_\d+__", name)

    labels = [name for name in levels if not is_input(name)]
    names = [name for name in table.schema.names if name not in labels]
    if not stored or find_spec("pandas") is None:
        return names, None
    # A range is only described. pyarrow drops it if the table has another length by now.
    return names, table.select(levels or names[:1]).to_pandas().index


def _checked(columns: dict[Any, Any]) -> dict[Any, Any]:
    """DataArrays must agree on which dimension counts the rows."""
    if "xarray" not in sys.modules:
        return columns
    dims = {name: x.dims for name, x in columns.items() if is_from(x, "xarray", "DataArray")}
    for name, own in dims.items():
        for other, others in dims.items():
            if own and own[0] in others[1:]:
                raise ValueError(
                    f"sweep[{name!r}] has its rows along {own[0]!r}, and sweep[{other!r}] along "
                    f"{others[0]!r}: transpose them so that the same dimension comes first"
                )
    return columns


def read_column(name: Any, given: Any) -> tuple[Any, Any, Names | None]:
    """The column as an array that the caller cannot change, unless it is on a device.

    Returns:
        The array, the pandas index of its rows, and the names of each row's items.
    """
    if not isinstance(name, str):
        raise TypeError(f'sweep names must be strings, such as "rho" or "args[0]", not {name!r}')
    label = f"sweep[{name!r}]"
    if type(given) is np.ndarray and given.ndim and given.dtype.kind == "f":
        return _kept(given, is_new=False), None, None
    index, items = axis_labels(given, 0), axis_names(given, 1)
    if is_grouped(given):
        groups, index = groups_of(given)
        given = [check.numeric_array(label, each) for each in groups]  # Their labels name no items.
    if hasattr(given, "__next__") or _holds_objects(given):
        given = list(given)
    if isinstance(given, list | tuple) and not set(map(type, given)).issubset(_PLAIN_ROWS):
        items = _labels_of_rows(label, given)
        if items and not (isinstance(items, Fields) and len(set(map(type, given))) == 1):
            given = [_in_order(f"{label}[{i}]", row, items) for i, row in enumerate(given)]
    if isinstance(given, list | tuple) and name not in ("y0", "t_span"):
        given = padded(label, given)
    values = given
    if not is_device_array(given):
        values = _kept(check.numeric_array(label, given), is_new=type(given) in (list, tuple))
    if len(values.shape) == 0:
        raise ValueError(
            f"{label} must have a value for each row, but is one number. "
            "Put it in a list, or give it in args"
        )
    return values, index, items


def _holds_objects(column: Any) -> bool:
    """Whether it is an array or a Series of Python's objects, which may be labelled rows."""
    dtype = getattr(column, "dtype", None)
    is_plain = type(column) is np.ndarray or is_from(column, "pandas", "Series")
    return is_plain and isinstance(dtype, np.dtype) and dtype.kind == "O" and column.ndim == 1


def is_plain_column(column: Any) -> bool:
    """Whether its items are Python's numbers, and not NumPy's."""
    while (isinstance(column, list | tuple | range) or _holds_objects(column)) and len(column):
        column = next(iter(column))
    return type(column) in (bool, int, float, complex)


def _labels_of_rows(label: str, rows: Sequence[Any]) -> Names | None:
    """Those of the first row. Named tuples are sequences too, and may stand among others."""
    first, *others = (named_items(label, row)[1] for row in rows)
    labelled = {bool(each) for each in (first, *others) if not isinstance(each, Fields)}
    if len(labelled) > 1:
        raise ValueError(f"{label} has rows with labels and rows without: label all, or none")
    return first


def _in_order(label: str, row: Any, names: Names) -> np.ndarray:
    items, labels = named_items(label, row)
    array = check.numeric_array(label, items)
    return array[order_of(label, labels, names, "the labels of the first row")] if labels else array


def _kept(array: np.ndarray, *, is_new: bool) -> np.ndarray:
    """A read-only copy in the machine's byte order, in which broadcast repeats stay repeats."""
    if is_new and array.dtype.isnative:
        return read_only(array)
    shape, has_repeats = array.shape, 0 in array.strides
    if has_repeats:
        array = array[tuple(slice(None if stride else 1) for stride in array.strides)]
    if array.nbytes <= _MOST_BYTES_FROM_A_FILE or not _is_read_only_file(array):
        array = read_only(array.astype(array.dtype.newbyteorder("="), order="C"))
    return np.broadcast_to(array, shape) if has_repeats else array


def _is_read_only_file(array: Any) -> bool:
    while array is not None and not isinstance(array, np.memmap):
        array = getattr(array, "base", None)
    return array is not None and array.mode == "r"


def read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
