"""How much of the machine's memory, and which of its cores, this process can have."""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

# Asking how much is free takes longer than a small solve does.
SURELY_FITS = 64 << 20


def allowed_cores() -> set[int]:
    """A scheduler may give a job a few of a machine's cores, or bind each rank to its own."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


@cache
def total_memory() -> int:
    if sys.platform == "win32":
        return _windows_memory()[0]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(limit for limit, _ in _control_groups())])


def available_memory() -> int:
    """Bytes that can be filled without swapping, or being killed by a container or a scheduler."""
    if sys.platform == "win32":
        return _windows_memory()[1]
    free = _field(Path("/proc/meminfo"), "MemAvailable:")
    system = total_memory() if free is None else 1024 * free
    return max(0, min([system, *(limit - used for limit, used in _control_groups())]))


def describe(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def _field(path: Path, name: str) -> int | None:
    with suppress(OSError):
        for line in path.read_text().splitlines():
            if line.startswith(name + " "):
                return int(line.split()[1])
    return None


def _control_groups() -> list[tuple[int, int]]:
    """The limit and the memory in use, file cache aside, of each Linux group around the process."""
    found = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers not in ("", "memory"):
                continue
            limit, used = (
                ("memory.limit_in_bytes", "total_rss") if controllers else ("memory.max", "anon")
            )
            own = Path(name.lstrip("/"))
            for group in (own, *own.parents):
                folder = Path("/sys/fs/cgroup", controllers, group)
                with suppress(OSError, ValueError):  # No limit reads "max".
                    most = int((folder / limit).read_text())
                    found.append((most, _field(folder / "memory.stat", used) or 0))
    return found


def _windows_memory() -> tuple[int, int]:
    status = (ctypes.c_uint64 * 8)(64)  # A MEMORYSTATUSEX, which starts with its own size.
    ctypes.CDLL("kernel32").GlobalMemoryStatusEx(status)
    return status[1], status[2]
