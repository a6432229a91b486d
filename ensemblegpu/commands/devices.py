"""The list of devices."""

from __future__ import annotations

from collections.abc import Iterable

from ..backends import Device
from ..backends.registry import Availability


def list_devices(survey: Iterable[Availability]) -> str:
    lines = []
    for found in survey:
        lines.append(found.backend)
        for device in sorted([*found.devices, *found.broken], key=lambda each: each.index):
            lines.append(f"  {device.index}: {_describe(device)}")
            if device in found.broken:
                lines.append(f"     not used, as it cannot build a kernel: {found.broken[device]}")
        if not found.devices and not found.broken:
            lines += [f"  not available: {found.reason}", f"  to install it: {found.install}"]
    return "\n".join(lines)


def size(count: float) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} bytes"


def _describe(device: Device) -> str:
    precisions = "float32 and float64" if device.float64 else "float32 only"
    return f"{device.name}, {size(device.memory)}, {precisions}"
