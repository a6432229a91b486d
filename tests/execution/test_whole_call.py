"""What surrounds a GPU's kernel: members in turn, the workspace, and the way of the results."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ensemblegpu as eg
from ensemblegpu import backends
from ensemblegpu.backends import accelerator, pinned
from ensemblegpu.support.device_arrays import to_numpy

from ..backends.jobs import check_counting, counting_job, run
from ..conftest import simulated

accelerators = pytest.mark.parametrize("backend", ["opencl", "cuda", "rocm"], indirect=True)
with_cupy = pytest.mark.parametrize("backend", ["cuda", "rocm"], indirect=True)
RATES = np.random.default_rng(0).uniform(0.1, 30, 203)
TIMES = np.linspace(0, 2, 7)


def oscillators():
    def spring(t, y, w):
        return [w * y[1], -w * y[0]]

    crossing = eg.Event(lambda t, y, w: y[0], record=20)
    return eg.ODEProblem(spring, (0, 2), [1, 0], sweep={"w": RATES}, events=crossing)


def runtime_of(backend):
    return backends.select(backend, None, "float64")[0]


@accelerators
@pytest.mark.parametrize("launch_seconds", [0.15, 0])
def test_a_thread_takes_members_in_turn(backend, launch_seconds, monkeypatch):
    monkeypatch.setattr(accelerator, "_LAUNCH_SECONDS", launch_seconds)
    monkeypatch.setattr(runtime_of(backend), "full_load", 80)
    steps = np.random.default_rng(0).integers(0, 12, 300)
    check_counting(run(counting_job(steps), backend, 300), steps)


@accelerators
@pytest.mark.parametrize("output", ["numpy", "device"])
def test_a_members_bits_do_not_depend_on_its_thread(backend, output, monkeypatch):
    def solve(**options):
        options |= {"t_eval": TIMES, "sensitivities": ["w"], "rtol": 1e-8, "backend": backend}
        solution = eg.solve_ensemble(oscillators(), **options)
        arrays = solution.y, solution.sensitivities["w"].y, solution.t_events[0], solution.y_final
        return [to_numpy(array) for array in arrays]

    alone = solve()
    assert_allclose(alone[0][..., 0], np.cos(RATES[:, None] * TIMES), atol=1e-6)
    assert_allclose(alone[1][..., 0], -TIMES * np.sin(RATES[:, None] * TIMES), atol=1e-5)
    monkeypatch.setattr(runtime_of(backend), "full_load", 14)
    for one, other in zip(alone, solve(output=output), strict=True):
        assert_array_equal(one, other)


@accelerators
def test_long_arrays_lie_in_a_workspace_that_follows_the_threads(backend, monkeypatch):
    n, runtime, sizes = 1000, runtime_of(backend), []
    empty = runtime.empty
    monkeypatch.setattr(runtime, "full_load", 12)
    monkeypatch.setattr(runtime, "empty", lambda *how: sizes.append(how[0]) or empty(*how))
    wave = np.cos(2 * np.pi * 100 * np.arange(n) / n)
    problem = eg.ODEProblem(
        lambda t, y, k: k * (np.roll(y, 1) - 2 * y + np.roll(y, -1)),
        (0, 0.1),
        wave,
        sweep={"k": RATES},
    )
    solution = eg.solve_ensemble(problem, "Tsit5", backend=backend, rtol=1e-8)
    decay = np.exp(0.2 * RATES * (np.cos(0.2 * np.pi) - 1))
    assert_allclose(solution.y_final, np.outer(decay, wave), atol=1e-6)
    assert max(map(np.prod, sizes)) < 32 * 30 * n


@accelerators
def test_a_lack_of_room_to_work_in_is_named(backend, monkeypatch):
    runtime = runtime_of(backend)
    empty = runtime.empty

    def scarce(shape, dtype):
        if np.prod(shape) > 2000:
            raise MemoryError
        return empty(shape, dtype)

    monkeypatch.setattr(runtime, "empty", scarce)
    problem = eg.ODEProblem(lambda t, y: np.roll(y, 1) - y, (0, 1), np.ones(1000))
    with pytest.raises(MemoryError, match=r"kB to work in.*fewer states"):
        eg.solve_ensemble(problem, "RK4", dt=0.5, backend=backend)


@accelerators
@pytest.mark.parametrize("odd_one", [None, 0, 57, 399])
def test_bookkeeping_that_is_the_same_for_all_or_nearly(backend, odd_one, monkeypatch):
    monkeypatch.setattr(runtime_of(backend), "full_load", 40)
    steps = np.full(400, 3)
    if odd_one is not None:
        steps[odd_one] = 4
    job = counting_job(steps)
    job = type(job)(**vars(job) | {"key": object()})  # It has not yet seen what varies.
    check_counting(run(job, backend, 400), steps)


@with_cupy
def test_results_too_large_to_pin_pass_through_a_block(backend, monkeypatch):
    pool = pinned.PinnedPool(sys.modules["cupy"].cuda.runtime)
    monkeypatch.setattr(pinned, "STAGING_BYTES", 64 << 10)
    monkeypatch.setattr(pool, "_most_bytes", 0)
    monkeypatch.setattr(runtime_of(backend), "pinned", pool)
    steps = np.arange(100_000) % 5
    for _ in range(3):
        check_counting(run(counting_job(steps), backend, len(steps)), steps)
    assert 0 < len(pool._staging) <= runtime_of(backend).queues
    for block in pool._staging:
        pool._api.hostUnregister(block.ctypes.data)


def test_cuda_13_names_the_remedy_for_an_old_card(monkeypatch):
    with simulated("cuda") as cupy:
        about = cupy.cuda.runtime.getDeviceProperties(0) | {"major": 7, "minor": 0}
        monkeypatch.setattr(cupy.cuda.runtime, "getDeviceProperties", lambda device: about)
        monkeypatch.setattr(cupy.cuda.nvrtc, "getVersion", lambda: (13, 0))
        with pytest.raises(eg.BackendError, match=r"sm_70.*\[cuda12\]"):
            eg.solve_ensemble(oscillators(), backend="cuda")


def test_idle_memory_passes_between_cupy_and_pytorch(monkeypatch):
    with simulated("cuda") as cupy:
        pool, freed = cupy.get_default_memory_pool(), []
        gpus = SimpleNamespace(
            is_initialized=lambda: True,
            memory_reserved=lambda index: 1 << 30,
            memory_allocated=lambda index: 0,
            empty_cache=lambda: pool.set_limit(size=0),
        )
        monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=gpus))
        monkeypatch.setattr(pool, "free_bytes", lambda: 1 << 30)
        monkeypatch.setattr(pool, "free_all_blocks", lambda: freed.append(True))
        pool.set_limit(size=1)
        try:
            check_counting(run(counting_job(np.arange(9)), "cuda", 9), np.arange(9))
        finally:
            pool.set_limit(size=0)
        assert freed == [True]
