"""What is particular to CuPy, and that its double is faithful and strict."""

import dataclasses
import gc
import inspect
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from ensemblegpu import backends
from ensemblegpu.backends import cuda, pinned
from ensemblegpu.codegen import resume
from ensemblegpu.codegen.c_family import translate
from ensemblegpu.codegen.dialects import CUDA
from ensemblegpu.ir import Op
from ensemblegpu.support.device_arrays import is_device_array, to_numpy

from .. import cupy_double
from ..conftest import simulated
from ..cupy_double import arrays
from .jobs import check_counting, counting_job, run

STEPS = np.arange(200_000) % 4
with_cupy = pytest.mark.parametrize("backend", ["cuda", "rocm"], indirect=True)


def _exported(array, *protocol):
    """As another library's array, known only by the protocol."""
    return SimpleNamespace(shape=array.shape, **{name: getattr(array, name) for name in protocol})


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
@pytest.mark.parametrize(
    "protocol", [("__dlpack__", "__dlpack_device__"), ("__cuda_array_interface__",)]
)
def test_other_libraries_arrays_are_accepted(backend, protocol):
    array = sys.modules["cupy"].asarray(STEPS[:100])
    foreign = _exported(array, *protocol)
    assert is_device_array(foreign)
    np.testing.assert_array_equal(to_numpy(foreign), STEPS[:100])
    check_counting(run(counting_job(foreign), backend, 100), STEPS[:100])


def test_host_arrays_are_not_device_arrays():
    host = np.zeros(3)
    for x in (host, [1.0], 2, "text", _exported(host, "__dlpack__", "__dlpack_device__")):
        assert not is_device_array(x)
    assert to_numpy(host) is host


@with_cupy
@pytest.mark.parametrize("batch_size", [None, 100])
def test_inputs_are_read_after_the_callers_stream_has_written_them(backend, batch_size):
    cupy = sys.modules["cupy"]
    with cupy.cuda.Stream(non_blocking=True) as stream:
        steps = cupy.empty(500, np.int32)
        steps.fill(3)
        results = run(counting_job(steps), backend, 500, batch_size=batch_size, on_device=True)
        assert cupy.cuda.get_current_stream() is stream
    check_counting(results, np.full(500, 3))


@with_cupy
def test_batches_fit_what_the_pool_allows(backend):
    pool = sys.modules["cupy"].get_default_memory_pool()
    gc.collect()
    pool.set_limit(size=pool.used_bytes() + (2 << 20))
    try:
        check_counting(run(counting_job(STEPS), backend, len(STEPS)), STEPS)
    finally:
        pool.set_limit(size=0)


@with_cupy
def test_resident_data_takes_few_batches_and_is_not_copied(backend, monkeypatch):
    (runtime,) = backends.select(backend, None, "float32")
    copy, copied = runtime.copy_bytes, []
    monkeypatch.setattr(runtime, "full_load", 10)
    job = counting_job(STEPS[:1000])
    rows = {name: runtime.to_device(x, np.dtype("int32")) for name, x in job.per_member.items()}
    monkeypatch.setattr(runtime, "copy_bytes", lambda *how: copied.append(how[2:]) or copy(*how))
    results = run(dataclasses.replace(job, per_member=rows), backend, 1000, on_device=True)
    # The shared gain, and for each batch of 320 the flags that say that it is done.
    assert copied == [(8, "HostToDevice")] + [(4 * (resume.NEXT + 1), "DeviceToHost")] * 4
    check_counting(results, STEPS[:1000])


class _Locks(dict):
    CUDARuntimeError = RuntimeError

    def hostRegister(self, address, size, flags):
        self[address] = size

    def hostUnregister(self, address):
        del self[address]


def test_pinned_memory_is_used_again_only_when_every_view_is_gone():
    pool = pinned.PinnedPool(_Locks())
    first = pool.empty((1000, 100), np.dtype("float32"))
    address, view = first.ctypes.data, first[5:].T
    del first
    second = pool.empty((1000, 100), np.dtype("float32"))
    assert not np.shares_memory(view, second)
    del view
    assert pool.empty((50_000,), np.dtype("float64")).ctypes.data == address


def test_pinned_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(pinned.host, "total_memory", lambda: 64 << 20)
    locks = _Locks()
    pool = pinned.PinnedPool(locks)
    arrays = [pool.empty((1 << 20,), np.dtype("int8")) for _ in range(12)]
    assert sum(locks.values()) == 8 << 20
    arrays.clear()
    assert pool.holds(pool.empty((7 << 20,), np.dtype("int8")))
    assert sum(locks.values()) == 8 << 20


def test_memory_that_cannot_be_pinned_is_used_as_it_is():
    def refuse(*arguments):
        raise RuntimeError

    pool = pinned.PinnedPool(SimpleNamespace(hostRegister=refuse, CUDARuntimeError=RuntimeError))
    assert pool.empty((1 << 20,), np.dtype("int8")).flags.owndata


def test_the_double_refuses_what_a_gpu_would_get_wrong():
    with simulated("cuda") as cupy:
        array = cupy.asarray([1.0, 2.0])
        with pytest.raises(TypeError, match="Implicit conversion"):
            np.asarray(array)
        with pytest.raises(TypeError, match="Unsupported type"):
            array + np.ones(2)
        source = translate(counting_job(STEPS).build(), CUDA)
        module = cupy.cuda.Module()
        module.load(cupy.cuda.compiler.compile_using_nvrtc(source.text)[0])
        launch = module.get_function(source.entry)
        right = [
            x.type.dtype.type(0) if x.op is Op.ARGUMENT else cupy.empty(9, x.type.dtype)
            for x in source.parameters
        ]
        for leaf, wrong, message in (
            (resume.COUNT, np.int32(1), "int32 passed as long long"),
            (resume.PHASES, np.zeros(9, np.int32), "host memory passed"),
        ):
            values = list(right)
            values[source.parameters.index(leaf)] = wrong
            with pytest.raises(AssertionError, match=message):
                launch((1,), (1,), tuple(values))
        with pytest.raises(ValueError, match="longer"):
            launch((1,), (1,), tuple(right[:-1]))


def _parameters(function):
    """Cython gives some functions' parameters only in the first line of their documentation."""
    try:
        names = list(inspect.signature(function).parameters)
    except ValueError:
        names = ["args", "kwargs"]
    if names[-2:] == ["args", "kwargs"]:
        listed = re.match(r"\s*[\w.]+\((.*?)\)", function.__doc__ or "")
        if not listed:
            return None
        words = [each.split("=")[0].split(":")[0].split() for each in listed[1].split(",")]
        names = [each[-1] for each in words if each and each[-1] not in "*/"]
    return [name for name in names if name != "self"]


def _differences(fake, real, path):
    if isinstance(fake, int):
        return [] if fake == real else [f"{path} is {real}"]
    found = []
    is_made_for_us = isinstance(fake, type) and issubclass(fake, Exception | arrays.ndarray)
    if callable(fake) and not is_made_for_us:
        ours, theirs = _parameters(fake), _parameters(real)
        if ours and theirs is not None and ours != theirs[: len(ours)]:
            found.append(f"{path} takes {theirs}")
    if not inspect.isroutine(fake):
        inherited = dir(Exception) if isinstance(fake, type) else ()
        for name in dir(fake):
            if name.startswith("_") or name in inherited:
                continue
            if not hasattr(real, name):
                found.append(f"{path}.{name} does not exist")
            elif not isinstance(member := getattr(fake, name), property):
                found += _differences(member, getattr(real, name), f"{path}.{name}")
    return found


def test_the_double_has_the_names_parameters_and_constants_of_cupy():
    real = pytest.importorskip("cupy")
    fake = cupy_double.build("rocm" if real.cuda.runtime.is_hip else "cuda")
    found = _differences(fake, real, "cupy")
    found += _differences(cupy_double.machine.MemoryPool, real.cuda.MemoryPool, "MemoryPool")
    names = arrays._DESCRIPTIONS | arrays._VIEWS | arrays._METHODS
    found += [name for name in names if not hasattr(real.ndarray, name)]
    assert not found


def test_cupys_own_compiler_takes_the_kernel_and_keeps_subnormals(monkeypatch):
    cupy = pytest.importorskip("cupy")
    if cupy.cuda.runtime.is_hip:
        pytest.skip("no GPU code for NVIDIA comes from this CuPy")
    compiler = cupy.cuda.compiler
    # The one step that asks the driver.
    monkeypatch.setattr(
        compiler, "_get_arch_for_options_for_nvrtc", lambda arch: ("-arch=compute_90", "ptx")
    )
    ptx, _ = compiler.compile_using_nvrtc(cuda.source(counting_job(STEPS).build()), cuda.OPTIONS)
    assert b"add.rn.f32" in ptx and b".ftz" not in ptx
