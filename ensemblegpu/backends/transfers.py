"""Copies between the host and a device, queued together so that one wait serves them all."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np


class Transfers(ABC):
    """One thread's copies, in order on its queue. It waits for them at the end of a `with`."""

    def __init__(self) -> None:
        self.is_busy = False

    @abstractmethod
    def upload(self, array: Any, dtype: np.dtype[Any]) -> Any:
        """As `Runtime.to_device`. The array must stay as it is until the next wait."""

    @abstractmethod
    def download(self, array: Any, target: np.ndarray) -> None:
        """Both are contiguous. The target is complete after the next wait."""

    @abstractmethod
    def wait(self) -> None:
        """For these copies, and for all else on the queue. It clears `is_busy`."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, *details: Any) -> None:
        if self.is_busy or kind is not None:
            self.wait()
