"""One suite for every backend, and the session's own kernel cache."""

import gc
import os
import shutil
import signal
import sys
import tempfile
from contextlib import contextmanager
from functools import cache

import pytest

from ensemblegpu import backends

from . import cupy_double

BACKENDS = ("cpu", "opencl", "cuda", "rocm")
# The double runs the same source and host code for both vendors, except in these tests: of devices,
# of other libraries' arrays and of textures.
WHERE_ROCM_DIFFERS = (
    *("tests/backends/", "tests/execution/", "tests/support/"),
    *("tests/codegen/test_printer.py", "tests/frontend/library/test_table.py"),
)
# These have the longest tests. Were one begun last, the other workers would be idle meanwhile.
BEGUN_FIRST = ("tests/backends/test_toolchains.py", "tests/project/", "tests/jax/test_meshes.py")

# `make test` puts a PoCL here if it finds no OpenCL runtime that works.
if os.path.isdir(vendors := os.path.join(sys.prefix, "pocl", "etc", "OpenCL", "vendors")):
    os.environ["OCL_ICD_VENDORS"] = os.environ.get("OCL_ICD_VENDORS") or vendors


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        action="append",
        choices=BACKENDS,
        help="run the tests that take a backend on this one only; may be repeated",
    )
    parser.addoption(
        "--no-skips", action="store_true", help='fail on any skip whose reason is not "no GPU..."'
    )


def pytest_configure(config):
    # A background job inherits an ignored SIGINT, and the tests of Ctrl-C would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if hasattr(config, "workerinput"):
        return  # An xdist worker inherits all this.
    folder = tempfile.mkdtemp(prefix="ensemblegpu-tests-")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    os.environ.update(
        ENSEMBLEGPU_TEST_FOLDER=folder,
        ENSEMBLEGPU_CACHE_DIR=os.path.join(folder, "kernels"),
        POCL_CACHE_DIR=os.path.join(folder, "pocl"),
        POCL_DEVICES="pthread pthread",
        POCL_WORK_GROUP_SPECIALIZATION="0",  # Or it compiles each kernel a second time.
    )


def pytest_generate_tests(metafunc):
    marks = metafunc.definition.iter_markers("parametrize")
    if "backend" in metafunc.fixturenames and not any("backend" in str(m.args[0]) for m in marks):
        metafunc.parametrize("backend", metafunc.config.option.backend or BACKENDS, indirect=True)


def pytest_collection_modifyitems(config, items):
    def is_repeat(item):
        backend = item.callspec.params.get("backend") if hasattr(item, "callspec") else None
        if backend != "rocm" or "rocm" in (config.option.backend or ()):
            return False
        return not item.nodeid.startswith(WHERE_ROCM_DIFFERS) and why_missing("rocm") is not None

    config.hook.pytest_deselected(items=list(filter(is_repeat, items)))
    items[:] = [item for item in items if not is_repeat(item)]
    items.sort(key=lambda item: not item.nodeid.startswith(BEGUN_FIRST))


def pytest_collection_finish():
    gc.freeze()  # Or each full collection takes half a second, over all that has been imported.


@pytest.fixture
def backend(request):
    """Each backend's name in turn. With no such GPU, "cuda" and "rocm" run on the CuPy double.

    There "rocm" runs only in `WHERE_ROCM_DIFFERS`, unless it is asked for with `--backend rocm`.
    For only some: `@pytest.mark.parametrize("backend", ["cuda", "rocm"], indirect=True)`.
    """
    with available(request.param):
        yield request.param


@cache
def why_missing(name):
    (found,) = backends.survey([name])
    if found.devices and not any(device.float64 for device in found.devices):
        return f"no {name} device has float64"
    return found.reason


@contextmanager
def available(name):
    """Make the backend usable, or skip the test."""
    if name == "cpu" or why_missing(name) is None:
        yield
    elif name == "opencl":
        pytest.skip(why_missing(name))
    else:
        with simulated(name):
            yield


@contextmanager
def simulated(name):
    """Put the double in CuPy's place."""
    if shutil.which("g++") is None:
        pytest.skip("the CuPy double needs g++")
    why_missing("cuda"), why_missing("rocm")  # Settled while they can still be seen.
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", cupy_double.build(name))
        backends.forget()
        try:
            yield sys.modules["cupy"]
        finally:
            backends.forget()


def _forbid_skip(report, config):
    if report.skipped and config.option.no_skips:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "expected to fail"
        if not reason.removeprefix("Skipped: ").startswith("no GPU"):
            report.outcome, report.longrepr = "failed", f"--no-skips forbids this: {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _forbid_skip((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _forbid_skip((yield), collector.config)
