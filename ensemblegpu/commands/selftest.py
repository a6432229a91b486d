"""Runs the checks on each device, and prints a report fit for a bug report."""

from __future__ import annotations

import os
import platform
import re
import textwrap
import time
import traceback
from collections.abc import Sequence

from ..backends import NAMES, Device, survey
from .devices import list_devices
from .known_answers import CHECKS

_PACKAGES = re.compile(
    r"ensemblegpu|numpy|scipy|llvmlite|pyopencl|pocl.*|cupy.*|nvidia-cuda-(nvrtc|runtime).*"
)
_SETTINGS = re.compile(r"ENSEMBLEGPU_.*|(CUDA|HIP|ROCR)_VISIBLE_DEVICES")


def run_selftest(backends: Sequence[str] | None) -> bool:
    """Whether every device passed. A backend that is named must have one."""
    print(_environment(), end="\n\n", flush=True)
    found = survey(dict.fromkeys(backends or NAMES))
    print(list_devices(found), flush=True)
    devices = [device for each in found for device in each.devices]
    failed = [_title(device) for device in devices if not _check(device)]
    if backends or not devices:
        failed += [f"{each.backend} (no device)" for each in found if not each.devices]
    if failed:
        print(f"\nFAILED on {', '.join(failed)}. Please put all of this in your bug report.")
    else:
        print(f"\nAll checks passed on {', '.join(map(_title, devices))}.")
    return not failed


def _title(device: Device) -> str:
    return f"{device.backend} {device.index}"


def _environment() -> str:
    from importlib.metadata import distributions

    versions = {each.name.lower(): each.version for each in distributions() if each.name}
    packages = [
        f"{name} {versions[name]}" for name in sorted(versions) if _PACKAGES.fullmatch(name)
    ]
    settings = [f"{name}={os.environ[name]}" for name in os.environ if _SETTINGS.fullmatch(name)]
    system = f"Python {platform.python_version()} on {platform.platform()}"
    return "\n".join([system, ", ".join(packages), *settings])


def _check(device: Device) -> bool:
    """Each line is printed at once, so that a driver that crashes leaves the report so far."""
    dtype = "float64" if device.float64 else "float32"
    print(f"\n{_title(device)}: {device.name}, in {dtype}", flush=True)
    start, passed = time.perf_counter(), True
    for check in CHECKS:
        try:
            findings = check(device=device, dtype=dtype, on_failure="raise", progress=False)
            for what, error, limit in findings:
                is_right = bool(error <= limit)
                passed &= is_right
                verdict = "ok" if is_right else "FAILED"
                print(f"  {verdict:6}  {what:34}error {error:.1e}, limit {limit:.1e}", flush=True)
        except Exception:
            passed = False
            print(f"  FAILED  {check.__name__.replace('_', ' ')}")
            print(textwrap.indent(traceback.format_exc(), " " * 10), end="", flush=True)
    print(f"  took {time.perf_counter() - start:.1f} s")
    return passed
