"""Finding devices, and choosing among them."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from numbers import Integral
from types import ModuleType
from typing import Any

import numpy as np

from .. import ir
from ..errors import BackendError
from ..support.extras import install_command
from ..support.forking import fork_safe_lock
from ..support.warning import warn
from .base import Device, Runtime, fork_error

# In the order in which "auto" tries them.
_INSTALL = {
    "cuda": install_command("cuda13") + " (or [cuda12], for a driver older than 580)",
    "rocm": install_command("rocm"),
    "opencl": install_command("opencl"),
    "cpu": "pip install llvmlite",
}
NAMES = tuple(_INSTALL)

_GPU_DEVICE_FILE = re.compile(r"nv(idia|host|gpu|map)|kfd|dri$|dxg|mali|kgsl|galcore|pvr")


@dataclass(frozen=True)
class Availability:
    """A backend's devices; or, if it has none, the reason and the command that installs it.

    Attributes:
        broken: The devices that the driver lists but builds no kernel for, each with the reason.
    """

    backend: str
    devices: tuple[Device, ...]
    reason: str | None
    install: str
    broken: Mapping[Device, str] = field(default_factory=dict)


_lock = fork_safe_lock()
_found: dict[str, Availability] = {}
_faults: dict[Device, str | None] = {}
_opened: dict[Device, Runtime] = {}
_chosen: dict[tuple[Any, ...], tuple[list[Runtime], str | None]] = {}
# Backends whose drivers were started by a process that this one was forked from.
_inherited: set[str] = set()


def devices() -> list[Device]:
    """Every working device of every installed backend.

    Each has `backend`, `index`, `name`, `memory` (in bytes) and `float64`, and can be passed as
    `device=`.
    """
    return [device for found in survey() for device in found.devices]


def survey(names: Iterable[str] = NAMES) -> list[Availability]:
    return [_sifted(_probe(name)) for name in names]


def source(backend: str, kernel: ir.Kernel) -> str:
    """The code that the backend compiles for the kernel. Only "auto" looks for a device."""
    _check_name(backend)
    if backend == "auto":
        backend = select(backend, None, np.float32)[0].device.backend
    return _module(backend).source(kernel)


def select(backend: str, device: Any, dtype: Any) -> list[Runtime]:
    """The opened devices that `backend` and `device` name, all able to compute in `dtype`."""
    _check_name(backend)
    wanted = None if device is None else _as_tuple(device)
    key = (backend, wanted, dtype)
    if (chosen := _chosen.get(key)) is None:
        with _lock:
            found, remark = _choose(backend, wanted, np.dtype(dtype) == np.float64)
            chosen = _chosen[key] = ([_open(each) for each in found], remark)
    runtimes, remark = chosen
    if remark is not None:
        warn(remark)
    return list(runtimes)


def forget() -> None:
    """Look for devices afresh next time. Those that are open stay open."""
    with _lock:
        _found.clear()
        _faults.clear()
        _chosen.clear()


def _check_name(backend: Any) -> None:
    if not isinstance(backend, str) or (backend not in _INSTALL and backend != "auto"):
        names = ", ".join(map(repr, ("auto", *NAMES)))
        hint = ': "auto" takes a GPU if there is one' if str(backend).lower() == "gpu" else ""
        raise ValueError(f"backend must be one of {names}, not {backend!r}{hint}")


def _as_tuple(device: Any) -> tuple[int | str | Device, ...]:
    wanted = tuple(device) if isinstance(device, list | tuple | range) else (device,)
    if not wanted:
        raise ValueError("device is an empty list: name at least one device, or leave it out")
    for each in wanted:
        if isinstance(each, bool) or not isinstance(each, Integral | str | Device):
            raise TypeError(
                "device must be an index, a part of a name, an entry of devices(), a list of "
                f'those, or "all", not {each!r}'
            )
    return wanted


def _module(backend: str) -> ModuleType:
    return import_module(f"{__package__}.{backend}")


def _probe(backend: str) -> Availability:
    with _lock:
        if backend not in _found:
            try:
                found = tuple(_module(backend).devices())
                reason = None if found else "it finds no device"
            except (BackendError, ImportError) as error:
                found, reason = (), str(error)
            _found[backend] = Availability(backend, found, reason, _INSTALL[backend])
        return _found[backend]


def _fault(device: Device) -> str | None:
    """Why no kernel builds for the device. Finding out starts a compiler, so ask only at need."""
    with _lock:
        if device not in _faults and device.backend not in _inherited:
            fault = getattr(_module(device.backend), "fault", None)
            _faults[device] = fault and fault(device)
        return _faults.get(device)


def _sifted(found: Availability) -> Availability:
    broken = {each: fault for each in found.devices if (fault := _fault(each))}
    working = tuple(each for each in found.devices if each not in broken)
    reason = None if working else found.reason or _complaint(found.devices[0])
    return replace(found, devices=working, reason=reason, broken=broken)


def _complaint(device: Device) -> str:
    return f"{device.name} ({device.backend}) cannot build a kernel: {_fault(device)}"


def _open(device: Device) -> Runtime:
    if device.backend in _inherited:
        raise fork_error(device.backend)
    if device not in _opened:
        _opened[device] = _module(device.backend).open(device)
    return _opened[device]


def _choose(
    backend: str, wanted: tuple[Any, ...] | None, float64: bool
) -> tuple[list[Device], str | None]:
    """The devices, and what the caller should be warned of."""
    entries = {each.backend for each in wanted or () if isinstance(each, Device)}
    if len(entries) > 1 or (entries and backend not in ("auto", *entries)):
        names = " and ".join(sorted(entries | {backend} - {"auto"}))
        raise ValueError(f"device and backend must agree on one backend, but they name {names}")
    backend = next(iter(entries), backend)
    if backend == "auto":
        return _choose_backend(wanted, float64)
    found = _probe(backend)
    if not found.devices:
        raise BackendError(
            f"the {backend} backend is not available: {found.reason}. "
            f"To install it: {found.install}"
        )
    return _choose_devices(found.devices, wanted, float64)


def _choose_backend(
    wanted: tuple[Any, ...] | None, float64: bool
) -> tuple[list[Device], str | None]:
    if any(isinstance(each, str) and each != "all" for each in wanted or ()):
        # A name says which backend is meant.
        refusals = []
        for name in NAMES:
            offered = _probe(name).devices
            if all(_matches(offered, each) for each in wanted or ()):
                try:
                    return _choose_devices(offered, wanted, float64)
                except BackendError as error:  # Two backends may know a device by one name.
                    refusals.append(error)
        raise refusals[0] if refusals else _no_such_device(wanted, devices())
    passed_over: list[Device] = []
    for name in NAMES[:-1] if _may_have_gpu() else ():
        offered = _probe(name).devices
        gpus = tuple(each for each in offered if _is_gpu(each))
        if any(_is_able(each, float64) for each in gpus):
            by_index = wanted is not None and "all" not in wanted
            chosen, remark = _choose_devices(offered if by_index else gpus, wanted, float64)
            return chosen, remark or _remark(passed_over, float64)
        passed_over += gpus
    return _choose("cpu", wanted, float64)[0], _remark(passed_over, float64)


def _may_have_gpu() -> bool:
    """False only if there is surely none, which spares importing CuPy and starting drivers."""
    if sys.platform != "linux" or "cupy" in sys.modules or "pyopencl" in sys.modules:
        return True
    try:
        return any(map(_GPU_DEVICE_FILE.match, os.listdir("/dev")))
    except OSError:
        return True


def _is_gpu(device: Device) -> bool:
    return device.backend != "opencl" or _module("opencl").is_gpu(device)


def _is_able(device: Device, float64: bool) -> bool:
    return (device.float64 or not float64) and not _fault(device)


def _choose_devices(
    offered: tuple[Device, ...], wanted: tuple[Any, ...] | None, float64: bool
) -> tuple[list[Device], str | None]:
    chosen: list[Device] = []
    if wanted is None or wanted == ("all",):
        ranked = sorted(offered, key=lambda each: not _is_gpu(each))
        passed_over = []
        for device in ranked:
            if _is_able(device, float64):
                chosen.append(device)
                if not wanted:
                    break
            elif _is_gpu(device):
                passed_over.append(device)
        if chosen:
            return chosen, _remark(passed_over, float64)
        chosen = ranked
    else:
        for each in wanted:
            matches = _matches(offered, each)
            if not matches:
                raise _no_such_device((each,), offered)
            working = (device for device in matches if not _fault(device))
            chosen += working if each == "all" else [next(working, matches[0])]
    for device in chosen:
        if _fault(device):
            raise BackendError(f"{_complaint(device)}. `ensemblegpu devices` lists the others")
        if float64 and not device.float64:
            raise BackendError(
                f'{device.name} ({device.backend}) has no float64: pass dtype="float32", '
                "or choose another device"
            )
    return list(dict.fromkeys(chosen)), None


def _matches(offered: tuple[Device, ...], wanted: Any) -> list[Device]:
    if isinstance(wanted, str):
        return [each for each in offered if wanted == "all" or wanted.lower() in each.name.lower()]
    # An entry may come from another process, where the driver reports a little more or less memory.
    if isinstance(wanted, Device):
        return [each for each in offered if (each.index, each.name) == (wanted.index, wanted.name)]
    return [each for each in offered if each.index == wanted]


def _no_such_device(wanted: Any, offered: Any) -> ValueError:
    listing = "; ".join(f"{each.backend} {each.index}: {each.name}" for each in offered)
    message = f"device {', '.join(map(repr, wanted))} matches none of these: {listing}"
    backend, _, index = str(wanted[0]).lower().partition(":")
    if backend in NAMES:  # As PyTorch names a device.
        message += f'. Write backend="{backend}"' + (f", device={index}" if index else "")
    return ValueError(message)


def _remark(passed_over: list[Device], float64: bool) -> str | None:
    remarks = [
        f'{each.name} was passed over because it has no float64: pass dtype="float32" to use it'
        if float64 and not each.float64
        else f"{each.name} was passed over because it cannot build a kernel: {_fault(each)}"
        for each in passed_over
    ]
    return ". ".join(dict.fromkeys(remarks)) or None


def _after_fork() -> None:
    _inherited.update(name for name, found in _found.items() if found.devices and name != "cpu")
    _chosen.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
