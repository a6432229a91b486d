"""Digests of values, which are the same in every process."""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping, Set
from dataclasses import fields, is_dataclass
from hashlib import sha256
from typing import Any

import numpy as np

from ..support.device_arrays import is_device_array, to_numpy

# An array is copied in pieces of 16 MB of float64, so that a large one needs no memory to match.
_ITEMS_AT_ONCE = 1 << 21


class Digests:
    """Called with a value, it gives its digest. An array that comes again is not read again."""

    def __init__(self) -> None:
        self._arrays: dict[int, tuple[Any, bytes]] = {}

    def __call__(self, value: Any) -> bytes:
        if isinstance(value, np.ndarray) or is_device_array(value):
            if id(value) not in self._arrays:
                self._arrays[id(value)] = value, self._of_array(value)
            return self._arrays[id(value)][1]
        if isinstance(value, np.number | np.bool_ | np.str_):
            return _of_text(repr(value.item()))
        if isinstance(value, Mapping):
            return self({self(item) for item in value.items()})
        if isinstance(value, Set):
            return self(sorted(map(self, value)))
        if isinstance(value, tuple | list):
            return sha256(b"".join([b"sequence", *map(self, value)])).digest()
        if is_dataclass(value) and not isinstance(value, type | enum.Enum):
            return self([getattr(value, each.name) for each in fields(value) if each.compare])
        if hasattr(value, "to_numpy"):  # The text of a pandas index leaves out its middle.
            return self((getattr(value, "names", None), value.to_numpy()))
        if type(value).__repr__ is object.__repr__:  # That would be its address.
            return self((type(value).__qualname__, getattr(value, "__dict__", None)))
        return _of_text(repr(value))

    def _of_array(self, array: Any) -> bytes:
        """Neither its layout matters, nor its byte order, nor the device that it is on."""
        shape = tuple(array.shape)
        rows = array if shape else to_numpy(array)[None]
        dtype = to_numpy(rows[:1]).dtype
        if dtype.kind == "O":
            return self((shape, rows.ravel().tolist()))
        # A long double has padding, and a kernel never sees its further digits.
        dtype = np.dtype({"g": "d", "G": "D"}.get(dtype.char, dtype)).newbyteorder("<")
        digest = sha256(f"{shape} {dtype.str}".encode())
        step = _ITEMS_AT_ONCE // max(math.prod(shape[1:]), 1) or 1
        for first in range(0, rows.shape[0], step):
            piece = np.ascontiguousarray(to_numpy(rows[first : first + step]), dtype)
            digest.update(piece.reshape(-1).view(np.uint8).data)
        return digest.digest()


def _of_text(text: str) -> bytes:
    return sha256(text.encode(errors="backslashreplace")).digest()
