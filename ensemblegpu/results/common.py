"""What the tables, plots and pickles of a result share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..backends import Device
from ..support.device_arrays import to_numpy

if TYPE_CHECKING:
    from ..solution import Solution


def on_host(array: Any) -> np.ndarray:
    """Any library's array as NumPy's, a tensor that requires gradients too."""
    return to_numpy(array.detach() if hasattr(array, "detach") else array)


def as_tuple(device: Device | tuple[Device, ...]) -> tuple[Device, ...]:
    return device if isinstance(device, tuple) else (device,)


def is_of_roots(solution: Solution) -> bool:
    """Such a solution has no time."""
    return solution._method == "Newton"


def state_labels(names: Sequence[str] | None, count: int, stem: str = "y") -> list[str]:
    return list(names) if names else [f"{stem}[{i}]" for i in range(count)]


def elements(name: str, array: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """An array with a row for each member as columns: `name` itself, or `name[0]`, `name[1]`..."""
    for index in np.ndindex(array.shape[1:]):
        label = f"{name}[{', '.join(map(str, index))}]" if index else name
        yield label, array[(slice(None), *index)]
