"""Batches, several devices, interruptions and memory, on every backend."""

import _thread
import dataclasses
import gc
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ensemblegpu import backends, execution
from ensemblegpu.backends import accelerator
from ensemblegpu.execution import progress
from ensemblegpu.ir.core.launch import Output
from ensemblegpu.support.device_arrays import is_device_array
from ensemblegpu.support.frozen import freeze

from ..backends.jobs import check_counting, counting_job, run

STEPS = np.random.default_rng(0).integers(0, 90, 1000)
accelerators = pytest.mark.parametrize("backend", ["opencl", "cuda", "rocm"], indirect=True)


@pytest.mark.parametrize("batch_size", [None, 77, 999])
@pytest.mark.parametrize("on_device", [False, True])
def test_batches_give_the_same_results(backend, batch_size, on_device):
    results = run(counting_job(STEPS), backend, 1000, batch_size=batch_size, on_device=on_device)
    check_counting(results, STEPS)
    for array in results.values():
        assert is_device_array(array) == (on_device and backend != "cpu")


def test_a_large_job_is_split_by_itself(backend):
    steps = np.arange(600_000.0) % 3
    check_counting(run(counting_job(steps), backend, len(steps)), steps)


def test_part_of_an_ensemble_past_32_bits(backend):
    steps = np.broadcast_to(3.0, 2**33)
    results = run(counting_job(steps), backend, range(2**32 - 5, 2**32 + 5), batch_size=4)
    check_counting(results, steps[:10], first=2**32 - 5)


@pytest.mark.parametrize("on_device", [False, True])
def test_no_members_compile_nothing(backend, on_device):
    job = dataclasses.replace(counting_job(STEPS), key="never built", build=None)
    check_counting(run(job, backend, range(5, 5), on_device=on_device), [])


@pytest.mark.parametrize("dtype", ["int32", "float32"])
@pytest.mark.parametrize("stride", [1, 2])
def test_inputs_may_be_on_the_device(backend, dtype, stride):
    (runtime,) = backends.select(backend, None, "float32")
    steps = runtime.to_device(STEPS, np.dtype(dtype))[::stride]
    for where, batch_size in ((backend, None), (backend, 150), ("cpu", None)):
        results = run(counting_job(steps), where, range(7, 400), batch_size=batch_size)
        check_counting(results, STEPS[::stride][7:400], first=7)


@accelerators
def test_members_are_suspended_and_resumed(backend, monkeypatch):
    monkeypatch.setattr(accelerator, "_LAUNCH_SECONDS", 0)  # One step to a launch.
    seen = []
    monkeypatch.setattr(progress.Progress, "move_to", lambda self, done: seen.append(done))
    check_counting(run(counting_job(STEPS), backend, 1000), STEPS)
    assert seen == [np.count_nonzero(launches >= STEPS) for launches in range(1, STEPS.max() + 1)]


@accelerators
def test_an_ordinary_job_takes_one_launch(backend, monkeypatch):
    seen = []
    monkeypatch.setattr(progress.Progress, "move_to", lambda self, done: seen.append(done))
    check_counting(run(counting_job(STEPS), backend, 1000), STEPS)
    assert seen == [1000]


@accelerators
def test_several_devices_share_the_work(backend, monkeypatch):
    runtimes = backends.select(backend, "all", "float32")
    if len(runtimes) < 2:
        pytest.skip("no GPU beside the first")
    ran, everyone = set(), threading.Event()
    original = accelerator.ResumableProgram.run_batch

    def run_and_record(self, *args, **kwargs):
        ran.add(self._runtime)
        if len(ran) == len(runtimes):
            everyone.set()
        assert everyone.wait(60)
        original(self, *args, **kwargs)

    monkeypatch.setattr(accelerator.ResumableProgram, "run_batch", run_and_record)
    job = counting_job(runtimes[-1].to_device(STEPS, np.dtype("int32")))
    check_counting(execution.run(job, runtimes, range(1000), batch_size=30), STEPS)
    with pytest.raises(ValueError, match="needs one device"):
        execution.run(job, runtimes, range(1000), on_device=True)


@accelerators
def test_batches_are_halved_when_memory_runs_out(backend, monkeypatch):
    (runtime,) = backends.select(backend, None, "float32")
    empty, most = runtime.empty, 5000

    def scarce(shape, dtype):
        if np.prod(shape) > most:
            raise MemoryError
        return empty(shape, dtype)

    monkeypatch.setattr(runtime, "empty", scarce)
    check_counting(run(counting_job(STEPS), backend, 1000), STEPS)
    most = 10
    with pytest.raises(MemoryError, match="even one member"):
        run(counting_job(STEPS), backend, 1000, batch_size=100)


@accelerators
def test_batches_respect_the_largest_allocation(backend, monkeypatch):
    (runtime,) = backends.select(backend, None, "float32")
    empty, sizes = runtime.empty, []

    def recorded(shape, dtype):
        sizes.append(np.prod(shape) * dtype.itemsize)
        return empty(shape, dtype)

    monkeypatch.setattr(runtime, "empty", recorded)
    monkeypatch.setattr(runtime, "largest_allocation", 20_000)
    check_counting(run(counting_job(STEPS), backend, 1000), STEPS)
    assert 10_000 < max(sizes) <= 20_000


@pytest.mark.parametrize("on_device", [False, True])
def test_a_result_that_cannot_fit_is_refused_before_compiling(backend, on_device):
    outputs = {"y": Output((1000,), np.dtype("float64"))}
    job = dataclasses.replace(counting_job(STEPS), key="too large", build=None, outputs=outputs)
    with pytest.raises(MemoryError, match=r"8,000\.0 TB.*solve_batches.*ensemble_statistics"):
        run(job, backend, 10**12, on_device=on_device)


def test_the_cpu_converts_inputs_a_batch_at_a_time():
    steps = np.zeros(6_000_000)
    run(counting_job(steps), "cpu", 1)
    tracemalloc.start()
    try:
        results = run(counting_job(steps), "cpu", len(steps))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak - sum(array.nbytes for array in results.values()) < steps.nbytes


def test_a_program_is_built_once(backend):
    calls = []
    job = counting_job(STEPS)
    build = job.build
    job = dataclasses.replace(job, key=object(), build=lambda: calls.append("build") or build())
    for count in (10, 20):
        run(job, backend, count, on_compile=lambda: calls.append("told"))
    assert calls == ["told", "build"]


def test_only_a_frozen_array_is_converted_once_for_all(backend):
    def gain_seen(gain):
        job = counting_job(np.ones(1))
        job = dataclasses.replace(job, shared={**job.shared, "gain": gain})
        return run(job, backend, 1)["totals"][0, 0] / 2

    for frozen in (False, True):
        gain = np.array([0.0, 1, 2, 3])
        gain = freeze(gain) if frozen else gain
        gain.flags.writeable = False
        assert (gain_seen(gain[:2]), gain_seen(gain[2:])) == (1, 3)
        gain.flags.writeable = True
        gain[1] = 5
        assert gain_seen(gain[:2]) == (1 if frozen else 5)
    reference = weakref.ref(gain)
    del gain
    gc.collect()
    assert reference() is None


def test_threads_may_run_at_once(backend):
    def solve(first):
        results = run(counting_job(STEPS), backend, range(first, 1000), batch_size=300 + first)
        check_counting(results, STEPS[first:], first)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(solve, range(0, 800, 100)))


@pytest.mark.parametrize("batch_size", [None, 2])
def test_an_interrupt_stops_a_long_member_and_leaves_the_library_usable(
    backend, batch_size, monkeypatch
):
    interrupted = []

    def interrupt_once(self, done):
        if not interrupted:
            interrupted.append(_thread.interrupt_main())

    job = counting_job(np.array([1, 2**31 - 1, 1, 2**31 - 1]), inner=10)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(progress.Progress, "move_to", interrupt_once)
        run(job, backend, 4, batch_size=batch_size)
    check_counting(run(counting_job(STEPS), backend, 1000), STEPS)


@pytest.mark.parametrize(
    ("show", "terminal", "quiet_seconds", "expected"),
    [
        (True, False, 1e9, True),
        (False, True, 0, False),
        ("auto", True, 0, True),
        ("auto", True, 1e9, False),
        ("auto", False, 0, False),
    ],
)
def test_when_the_bar_is_shown(show, terminal, quiet_seconds, expected, monkeypatch, capsys):
    pytest.importorskip("tqdm")
    monkeypatch.setattr(progress, "_QUIET_SECONDS", quiet_seconds)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    run(counting_job(STEPS), "cpu", 1000, batch_size=400, progress=show)
    assert ("1.00k/1.00k" in capsys.readouterr().err) == expected
