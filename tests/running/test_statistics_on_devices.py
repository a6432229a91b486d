"""What crosses the bus, how large the parts are, and how they overlap and stop."""

import _thread
import dataclasses
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ensemblegpu as eg
from ensemblegpu.backends import select
from ensemblegpu.execution import Progress
from ensemblegpu.running import scheduler, tallying
from ensemblegpu.running.runner import Runner

from ..aggregation.test_quantiles import SHARES, columns, rank_errors
from ..common import close
from ..cupy_double import arrays, machine

accelerators = pytest.mark.parametrize("backend", ["opencl", "cuda", "rocm"], indirect=True)
cuda = pytest.mark.parametrize("backend", ["cuda"], indirect=True)
# Heavy tails, two scales, clusters and ties in random order; then rising and falling sweeps.
AWKWARD = [1, 2, 3, 4, 7, 15]
PATIENCE = 60


def still(t, y):
    return 0 * y


def values_of(size):
    return np.ascontiguousarray(columns(size)[:, AWKWARD])


def statistics(values, backend, **options):
    problem = eg.ODEProblem(still, (0, 1), values[0], sweep={"y0": values})
    options = {"t_eval": [1], "dt": 1, "quantiles": SHARES, "backend": backend} | options
    return eg.ensemble_statistics(problem, "Euler", **options)


def before_each_solve(monkeypatch, action):
    solve = Runner.solve

    def watched(runner, members, progress, *args):
        action(runner, members, progress)
        return solve(runner, members, progress, *args)

    monkeypatch.setattr(Runner, "solve", watched)


@pytest.fixture
def parts(monkeypatch):
    """The size of each. The device's load alone decides it, as it does for large outputs."""
    sizes = []
    monkeypatch.setattr(scheduler, "_GPU_PART_BYTES", 1)
    before_each_solve(monkeypatch, lambda runner, members, progress: sizes.append(len(members)))
    return sizes


@pytest.fixture
def downloads(backend, monkeypatch):
    """The bytes of each."""
    sizes = []

    def count(owner, name, size_of):
        original = getattr(owner, name)

        def counted(*args, **keywords):
            sizes.append(size_of(*args))
            return original(*args, **keywords)

        monkeypatch.setattr(owner, name, counted)

    if backend == "opencl":
        count(
            sys.modules["pyopencl"],
            "enqueue_copy",
            lambda queue, target, source: target.nbytes if isinstance(target, np.ndarray) else 0,
        )
    elif isinstance(sys.modules["cupy"].cuda.runtime, machine.Api):
        count(arrays.ndarray, "get", lambda array, *rest: array.nbytes)
        count(
            machine.Api,
            "memcpyAsync",
            lambda api, target, source, size, kind, stream: size * (kind == api.memcpyDeviceToHost),
        )
    else:
        pytest.skip("no GPU double: only its copies can be counted")
    return sizes


@accelerators
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_one_part_gives_numpys_quantiles_and_downloads_little(backend, dtype, downloads, parts):
    values = values_of(10_001).astype(dtype)
    # The first float32 solve of such numbers reads the final states, to see that none was lost.
    statistics(values, backend, dtype=dtype, t_eval=np.linspace(0, 1, 4), quantiles=())
    downloads.clear()
    parts.clear()
    found = statistics(values, backend, dtype=dtype, t_eval=np.linspace(0, 1, 4))
    close(found.quantiles[:, -1], np.quantile(values.astype(float), SHARES, axis=0), 1e-12)
    assert parts == [10_001]
    # OpenCL looks through the statuses on the host, at a byte for each member.
    assert 0 < sum(downloads) < (0.04 if backend == "opencl" else 0.01) * 4 * values.nbytes


@accelerators
def test_parts_fill_the_device_and_send_only_sketches(backend, downloads, parts, monkeypatch):
    values, shares = values_of(250_000), SHARES[4:-4]
    monkeypatch.setattr(select(backend, None, "float64")[0], "full_load", 32_768)
    found = statistics(values, backend, quantiles=shares)
    assert parts == [125_000] * 2
    assert 0 < sum(downloads) < (0.09 if backend == "opencl" else 0.03) * values.nbytes
    errors = rank_errors(values, shares, found.quantiles[:, 0]).max(1)
    assert (errors < np.minimum(0.01, 0.0005 / np.minimum(shares, 1 - shares))).all()
    assert_array_equal(
        found.quantiles, statistics(values, "cpu", quantiles=shares, batch_size=125_000).quantiles
    )


@accelerators
def test_each_device_reduces_its_own_parts(backend, monkeypatch):
    values, reducers, sort = values_of(50_000), set(), tallying.sort_columns
    options = {"batch_size": 12_500, "quantiles": [0.05, 0.5]}
    expected = statistics(values, backend, **options)
    if len(select(backend, "all", "float64")) < 2:
        pytest.skip("no GPU beside the first")
    all_begun = threading.Barrier(4)
    before_each_solve(monkeypatch, lambda *args: all_begun.wait(PATIENCE))
    monkeypatch.setattr(
        tallying, "sort_columns", lambda *args: (reducers.add(args[2]), sort(*args))
    )
    found = statistics(values, backend, device=[0, 1], **options)
    assert len(reducers) == 2
    for name in ("mean", "var", "quantiles"):
        assert_array_equal(getattr(found, name), getattr(expected, name))


@cuda
def test_a_part_is_solved_while_others_are_reduced_and_merged(backend, monkeypatch):
    begun = [threading.Event() for _ in range(3)]
    before_each_solve(
        monkeypatch, lambda runner, members, progress: begun[members.start // 100].set()
    )
    reduce, merge = tallying.Moments.of, tallying._Tally.merge

    def after(event, function):
        def waiting(*args, **keywords):
            assert event.wait(PATIENCE)
            return function(*args, **keywords)

        return waiting

    monkeypatch.setattr(tallying.Moments, "of", after(begun[1], reduce))
    monkeypatch.setattr(tallying._Tally, "merge", after(begun[2], merge))
    assert statistics(values_of(300), backend, batch_size=100).count == 300


@cuda
def test_little_free_memory_makes_smaller_parts(backend, parts, monkeypatch):
    values = values_of(8000)
    monkeypatch.setattr(select(backend, None, "float64")[0], "free_memory", lambda: 2_000_000)
    assert statistics(values, backend).count == 8000
    assert len(parts) > 2 and 2_000_000 / 40 < max(parts) * values[0].nbytes < 2_000_000 / 5


@accelerators
@pytest.mark.parametrize("batch_size", [None, 1000])
def test_parts_that_do_not_fit_are_halved(backend, batch_size, monkeypatch):
    values, reduce, shown, room = values_of(2000), tallying.Moments.of, [], 300

    def cramped(y, *args):
        if len(y) > room:
            raise MemoryError("no room")
        return reduce(y, *args)

    monkeypatch.setattr(tallying.Moments, "of", cramped)
    monkeypatch.setattr(Progress, "close", lambda progress: shown.append(progress.done))
    found = statistics(values, backend, batch_size=batch_size)
    close(found.quantiles[:, 0], np.quantile(values, SHARES, axis=0), 1e-12)
    assert shown[-1] == 2000
    room = 0
    with pytest.raises(MemoryError, match="no room"):
        statistics(values, backend, batch_size=batch_size)


@cuda
@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_ctrl_c_or_an_error_stops_the_other_parts(backend, error, monkeypatch):
    both_begun, stopped, never = threading.Barrier(2), threading.Event(), threading.Event()

    def endless(runner, members, progress):
        if members.start < 200:
            both_begun.wait(PATIENCE)
        if members.start == 0 and error is ZeroDivisionError:
            raise error
        if members.start == 0:
            _thread.interrupt_main()
        try:
            for _ in range(100 * PATIENCE):
                progress.move_to(0)
                never.wait(0.01)
        except scheduler._Stopped:
            stopped.set()
            raise

    before_each_solve(monkeypatch, endless)
    with pytest.raises(error):
        statistics(values_of(1000), backend, batch_size=100)
    assert stopped.wait(PATIENCE)


@cuda
def test_a_device_without_float64_leaves_the_reduction_to_the_host(backend, monkeypatch):
    values, (runtime,) = values_of(1000).astype("float32"), select(backend, None, "float32")
    monkeypatch.setattr(runtime, "device", dataclasses.replace(runtime.device, float64=False))
    monkeypatch.setattr(tallying, "sort_columns", None)
    found = statistics(values, backend, dtype="float32")
    close(found.quantiles[:, 0], np.quantile(values.astype(float), SHARES, axis=0), 1e-12)
