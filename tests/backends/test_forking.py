"""A child that is forked in the middle of another thread's first solve can solve."""

import os
import subprocess
import sys

import pytest

from ..project.processes import ROOT

PLACES = [
    *("own import", "lazy numerics", "finding a module", "scipy", "logging"),
    *("llvmlite", "cached property", "progress"),
]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
@pytest.mark.parametrize("place", PLACES)
def test_the_child_solves(place):
    command = [sys.executable, "-m", "tests.backends.forking", place]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert done.stdout == "child 0\n", done.stderr
    assert "Traceback" not in done.stderr and "Exception ignored" not in done.stderr, done.stderr
