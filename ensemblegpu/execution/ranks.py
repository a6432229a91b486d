"""MPI ranks that make the same call. With no communicator, this process is the only rank."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import numpy as np

from ..backends import host

T = TypeVar("T")

# MPI counts a message's items with an int32.
_LARGEST_MESSAGE = 1 << 30


class Ranks:
    """One process on its own.

    Attributes:
        rank, size: This process's place among all, and their number.
        local_rank: Its place among those on its machine.
        cores: Its share of the cores on which it may run, if others may run there too.
    """

    rank = local_rank = 0
    size = 1
    cores: int | None = None

    def together(self) -> AbstractContextManager[None]:
        """A block of work, with no communication in it. An error in it is raised on every rank."""
        return nullcontext()

    def from_all(self, value: T) -> list[T]:
        return [value]

    def transfer(self, source: int, arrays: Mapping[str, np.ndarray]) -> None:
        """Copy contiguous arrays from rank `source` into those that rank 0 passes."""
        raise AssertionError("a lone process has no other rank")

    def close(self) -> None:
        pass


class MpiRanks(Ranks):
    def __init__(self, comm: Any) -> None:
        if not hasattr(comm, "Split_type"):
            raise TypeError(
                f"comm must be an mpi4py communicator, such as MPI.COMM_WORLD, not {comm!r}"
            )
        from mpi4py import MPI

        # A copy keeps these messages apart from the caller's own.
        self._comm = comm.Dup()
        self.rank, self.size = comm.Get_rank(), comm.Get_size()
        machine = comm.Split_type(MPI.COMM_TYPE_SHARED)
        self.local_rank = machine.Get_rank()
        own = host.allowed_cores()
        sharers = sum(not own.isdisjoint(theirs) for theirs in machine.allgather(own))
        self.cores = max(len(own) // sharers, 1)
        machine.Free()

    @contextmanager
    def together(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.from_all(_portable(error))
            raise
        for rank, theirs in enumerate(self.from_all(None)):
            if theirs is not None:
                theirs.add_note(f"It was raised on rank {rank}.")
                raise theirs

    def from_all(self, value: Any) -> list[Any]:
        return self._comm.allgather(value)

    def transfer(self, source: int, arrays: Mapping[str, np.ndarray]) -> None:
        for array in arrays.values():
            flat = array.reshape(-1).view(np.uint8)
            for first in range(0, flat.size, _LARGEST_MESSAGE):
                piece = flat[first : first + _LARGEST_MESSAGE]
                if self.rank == source:
                    self._comm.Send(piece, dest=0)
                else:
                    self._comm.Recv(piece, source=source)

    def close(self) -> None:
        self._comm.Free()


def ranks_of(comm: Any) -> Ranks:
    return Ranks() if comm is None else MpiRanks(comm)


def _portable(error: BaseException) -> BaseException:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
