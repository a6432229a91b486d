"""What a backend provides. Backends run IR kernels and know nothing of differential equations."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import ir
from ..errors import BackendError


@dataclass(frozen=True)
class Device:
    """A place where kernels can run.

    Attributes:
        backend: `"cuda"`, `"rocm"`, `"opencl"` or `"cpu"`.
        index: Its position among the backend's devices.
        name: What the driver calls it.
        memory: Its memory in bytes.
        float64: Whether it computes in double precision.
    """

    backend: str
    index: int
    name: str
    memory: int
    float64: bool


class Program(ABC):
    """A kernel compiled for one device. Several threads may run it at once.

    Attributes:
        is_ready: If not, its code depends on the number of members, and `fitted` may compile.
    """

    is_ready = True

    def fitted(self, count: int | None, threads: int | None, reserved: int = 0) -> Program:
        """The form of it that suits runs of `count` members, or with None of any number.

        Args:
            reserved: The bytes of free memory that the caller is about to fill.
        """
        return self

    @abstractmethod
    def run(
        self,
        count: int,
        arguments: Mapping[str, Any],
        *,
        threads: int | None = None,
        on_progress: Callable[[int], None] | None = None,
    ) -> None:
        """Run members 0 to `count` to their end, answering Ctrl-C within about a second.

        Args:
            arguments: By leaf name, numbers and the runtime's own contiguous arrays of the leaf's
                exact type. Names that the kernel does not use are ignored.
            threads: The most host threads to compute on.
            on_progress: Told now and then how many members are done, if the run is long.
        """


class Runtime(ABC):
    """One device, opened."""

    device: Device
    uses_host_memory = False
    has_textures = False

    @abstractmethod
    def compile(self, kernel: ir.Kernel) -> Program:
        """Compile the kernel, or fetch it from the disk cache."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """An unset device array. Raises `MemoryError` if there is no room."""

    @abstractmethod
    def to_device(self, array: Any, dtype: np.dtype[Any]) -> Any:
        """A host or device array as a contiguous one on this device, copied only if need be."""

    @abstractmethod
    def free_memory(self) -> int:
        """Bytes that can be allocated now."""


def fork_error(backend: str) -> BackendError:
    return BackendError(
        f"the {backend} driver was started before this process was forked, and does not survive "
        'that. Start processes with the spawn method (multiprocessing.get_context("spawn")), '
        'or pass backend="cpu"'
    )
