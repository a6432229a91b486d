"""A child that is forked in the middle of another thread's first solve can solve."""

import os
import subprocess
import sys
import threading
from importlib import import_module
from types import SimpleNamespace

import pytest

from ensemblegpu.support import forking

from ..project.processes import ROOT

PLACES = [
    *("own import", "lazy numerics", "finding a module", "scipy", "logging"),
    *("llvmlite", "cached property", "progress", "the user's import"),
]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
@pytest.mark.parametrize("place", PLACES)
def test_the_child_solves(place):
    command = [sys.executable, "-m", "tests.support.forking", place]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert done.stdout == "child 0\n", done.stderr
    assert "Traceback" not in done.stderr and "Exception ignored" not in done.stderr, done.stderr


def test_an_import_that_never_ends_is_given_up_on_for_good(tmp_path, monkeypatch):
    (tmp_path / "serves.py").write_text("import flags\nflags.begun.set()\nflags.stop.wait()")
    flags = SimpleNamespace(begun=threading.Event(), stop=threading.Event())
    monkeypatch.setitem(sys.modules, "flags", flags)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(forking, "_endless_importers", set())
    thread = threading.Thread(target=import_module, args=["serves"])
    thread.start()
    flags.begun.wait()
    waits = [forking._must_wait(for_others=early) for early in (True, False, True)]
    flags.stop.set()
    thread.join()
    assert waits == [True, False, False]
