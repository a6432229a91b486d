"""The command line."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from ..backends import NAMES, cache, survey
from .devices import list_devices, size
from .selftest import run_selftest


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status."""
    parser = argparse.ArgumentParser(
        prog="ensemblegpu", description="Find and check the devices that ensemblegpu can solve on."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("devices", help="list the devices, and say why any backend is missing")
    commands.add_parser(
        "selftest", help="check every device against known answers, and print a report"
    ).add_argument(
        "--backend", action="append", choices=NAMES, help="check only this one; may be repeated"
    )
    commands.add_parser("clear-cache", help="remove the compiled kernels from the disk")
    given = parser.parse_args(arguments)
    if given.command == "selftest":
        return 0 if run_selftest(given.backend) else 1
    if given.command == "devices":
        print(list_devices(survey()))
    else:
        print(f"Removed {size(cache.clear())} of kernels from {cache.folder()}")
    return 0
