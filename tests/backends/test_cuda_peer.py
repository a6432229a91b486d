"""The benchmarks' hand-written CUDA kernel, launched on a GPU or on the double."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import worker

from .. import cupy_double


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
@pytest.mark.parametrize(("case", "resident"), [("lorenz-fixed", False), ("lorenz-adaptive", True)])
def test_it_agrees_with_the_reference(backend, case, resident, monkeypatch):
    if sys.modules["cupy"] is cupy_double.build(backend):
        monkeypatch.setitem(sys.modules, "cupyx", SimpleNamespace(empty_pinned=np.empty))
    task = {"case": case, "contender": "cuda", "n": 130, "seconds": 0}
    figures = worker.measure(task | {"variant": {"resident": resident}}, backend)
    assert figures["status"] == "ok" and figures["error"] < 1e-4
