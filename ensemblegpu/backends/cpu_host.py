"""What the operating system says of the processor and its memory."""

from __future__ import annotations

import ctypes
import os
import platform
import sys
from pathlib import Path


def _field(path: str, name: str) -> str | None:
    """The rest of the first line of a Linux status file that starts with `name`."""
    try:
        with Path(path).open() as lines:
            found = next((line for line in lines if line.startswith(name)), None)
    except OSError:
        return None
    return found and found[len(name) :].strip(": \t\n")


def name() -> str:
    return _field("/proc/cpuinfo", "model name") or platform.processor() or platform.machine()


def total_memory() -> int:
    if sys.platform == "win32":
        kilobytes = ctypes.c_uint64()
        ctypes.windll.kernel32.GetPhysicallyInstalledSystemMemory(ctypes.byref(kilobytes))
        return kilobytes.value << 10
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    # A container may have less. Without a limit the first file says "max".
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        limit = _field(path, "")
        if limit and limit.isdigit():
            return min(installed, int(limit))
    return installed


def available_memory() -> int | None:
    """Bytes that can be allocated without swapping, where the system tells."""
    kilobytes = _field("/proc/meminfo", "MemAvailable")
    return int(kilobytes.split()[0]) << 10 if kilobytes else None
