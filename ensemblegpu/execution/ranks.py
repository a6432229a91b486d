"""MPI ranks that make the same call. With no communicator, this process is the only rank."""

from __future__ import annotations

import pickle
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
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
        local_rank, local_size: The same, of those on its machine.
        cores: Its share of the cores on which it may run, if others may run there too.
        common_seed: A fresh seed, the same on every rank of several.
    """

    rank = local_rank = 0
    size = local_size = 1
    cores: int | None = None
    common_seed: int | None = None

    def together(self) -> AbstractContextManager[None]:
        """A block of work, with no communication in it. An error in it is raised on every rank."""
        return nullcontext()

    def from_all(self, value: T) -> list[T]:
        return [value]

    def merge_on_first(self, value: T, merge: Callable[[T, T], None]) -> None:
        """Merge all ranks' values into rank 0's, by a binary tree of `merge(own, other)`."""

    def from_first(self, make: Callable[[], T]) -> T:
        """What rank 0 makes, of any size."""
        return make()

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
        self.local_rank, self.local_size = machine.Get_rank(), machine.Get_size()
        own = host.allowed_cores()
        sharers = sum(not own.isdisjoint(theirs) for theirs in machine.allgather(own))
        self.cores = max(len(own) // sharers, 1)
        machine.Free()
        self.common_seed = self._comm.bcast(secrets.randbits(63))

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

    def merge_on_first(self, value: T, merge: Callable[[T, T], None]) -> None:
        # Whatever may fail is done together, so that no rank waits for one that has given up.
        for distance in (1 << k for k in range((self.size - 1).bit_length())):
            place, source = self.rank % (2 * distance), self.rank + distance
            sends, receives = place == distance, place == 0 and source < self.size
            with self.together():
                parcel = _packed(value) if sends else []
            if sends:
                self._comm.send(list(map(len, parcel)), dest=self.rank - distance)
            sizes = self._comm.recv(source=source) if receives else []
            with self.together():
                parcel = parcel or [np.empty(size, np.uint8) for size in sizes]
            for piece in _pieces(parcel):
                if sends:
                    self._comm.Send(piece, dest=self.rank - distance)
                else:
                    self._comm.Recv(piece, source=source)
            with self.together():
                if receives:
                    merge(value, _unpacked(parcel))

    def from_first(self, make: Callable[[], T]) -> T:
        with self.together():
            parcel = [] if self.rank else _packed(make())
        sizes = self._comm.bcast(list(map(len, parcel)))
        with self.together():
            parcel = parcel or [np.empty(size, np.uint8) for size in sizes]
        for piece in _pieces(parcel):
            self._comm.Bcast(piece)
        with self.together():
            return _unpacked(parcel)

    def transfer(self, source: int, arrays: Mapping[str, np.ndarray]) -> None:
        for piece in _pieces(arrays.values()):
            if self.rank == source:
                self._comm.Send(piece, dest=0)
            else:
                self._comm.Recv(piece, source=source)

    def close(self) -> None:
        self._comm.Free()


def ranks_of(comm: Any) -> Ranks:
    return Ranks() if comm is None else MpiRanks(comm)


def _pieces(arrays: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Views of the bytes of contiguous arrays, each small enough for one message."""
    for array in arrays:
        flat = array.reshape(-1).view(np.uint8)
        for first in range(0, flat.size, _LARGEST_MESSAGE):
            yield flat[first : first + _LARGEST_MESSAGE]


def _packed(value: Any) -> list[np.ndarray]:
    """The bytes of a pickle, and then those of its arrays, which are not copied."""
    buffers: list[pickle.PickleBuffer] = []
    head = memoryview(pickle.dumps(value, 5, buffer_callback=buffers.append))
    return [np.frombuffer(each, np.uint8) for each in (head, *(b.raw() for b in buffers))]


def _unpacked(parcel: list[np.ndarray]) -> Any:
    return pickle.loads(parcel[0].data, buffers=[each.data for each in parcel[1:]])


def _portable(error: BaseException) -> BaseException:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
