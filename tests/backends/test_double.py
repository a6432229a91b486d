"""The CuPy double refuses what a card or CuPy would refuse, and its counts are right."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ..conftest import simulated
from ..cupy_double import arrays, counting, machine, new_contexts


@pytest.fixture
def cupy():
    with simulated("cuda") as cupy:
        yield cupy


@pytest.fixture
def far(cupy):
    """An array on GPU 1, while GPU 0 is current."""
    with cupy.cuda.Device(1):
        return cupy.asarray(np.arange(6.0).reshape(2, 3))


def kernel(cupy, body, parameters="int* out", helpers=""):
    return cupy.RawKernel(f'{helpers}\nextern "C" __global__ void k({parameters}) {{{body}}}', "k")


def on_a_new_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


OPERATIONS = {
    "arithmetic": lambda x: x + 1,
    "comparison": lambda x: x >= 0,
    "reduction": lambda x: x.min(),
    "gathering": lambda x: x[np.array([1, 0])],
    "scattering": lambda x: x.__setitem__(0, 1.0),
    "stacking": lambda x: np.stack([x, x]),
    "casting": lambda x: x.astype(np.float32),
    "filling": lambda x: x.fill(0),
    "a reshape that copies": lambda x: x.T.reshape(-1),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_array_is_worked_on_only_while_its_device_is_current(far, name):
    with pytest.raises(ValueError, match=r"resides \(1\) is different from the current device"):
        OPERATIONS[name](far)
    with far.device:
        OPERATIONS[name](far)


@pytest.mark.parametrize("current", [0, 1])
def test_devices_do_not_mix(cupy, far, current):
    near = cupy.zeros((2, 3))
    with cupy.cuda.Device(current):
        for mix in (lambda: near + far, lambda: cupy.concatenate([near, far])):
            with pytest.raises(ValueError, match="different from the current device"):
                mix()


def test_views_stay_where_they_are_and_copies_come_to_the_current_device(cupy, far):
    views = far[1:], far[0, 1], far[..., 0], far.T, far.reshape(-1), far.view(np.int64)
    assert {each.device.id for each in views} == {1}
    for copy in (far.copy(), cupy.asarray(far)):
        assert copy.device.id == 0 and copy.tolist() == far.tolist()


def test_lists_are_no_arrays(cupy):
    x = cupy.ones([2])
    for call in (
        lambda: cupy.sum([1, 2]),
        lambda: cupy.max([x, x]),
        lambda: cupy.add(x, [1, 2]),
        lambda: cupy.where(x > 0, [1, 2], x),
        lambda: cupy.stack([x, [1, 2]]),
        lambda: x * (1, 2),
    ):
        with pytest.raises(TypeError, match="Unsupported type"):
            call()
    assert cupy.sum(cupy.stack([x, x]), (0, 1)).item() == 4


def test_names_that_only_numpy_has_are_missing(cupy):
    assert not hasattr(cupy, "nanquantile") and not hasattr(cupy, "errstate")
    for call in (lambda x: np.nanquantile(x, 0.5), np.spacing):
        with pytest.raises(TypeError, match=r"no implementation found|NotImplemented"):
            call(cupy.ones(2))


def test_those_are_the_names_that_cupy_lacks():
    real = pytest.importorskip("cupy")
    names = {name for name in dir(np) if not name.startswith("_")}
    assert {name for name in names if not hasattr(real, name)} == names & arrays._LACKING


@pytest.mark.parametrize(("index", "where"), [(-1, "before the start"), (5, "past the end")])
def test_a_kernel_may_not_write_outside_an_array(cupy, index, where):
    write, out = kernel(cupy, "out[i] = 7;", "int* out, int i"), cupy.zeros(5, np.int32)
    write((1,), (1,), (out, np.int32(index)))
    with pytest.raises(AssertionError, match=f"wrote {where} of out"):
        out.get()
    for inside in (0, 4):
        write((1,), (1,), (out, np.int32(inside)))
    assert out.tolist() == [7, 0, 0, 0, 7]


def with_stack(cupy, kilobytes):
    """Half is in the entry's frame, and half in that of either of two functions."""
    frame = f"volatile int a[{kilobytes * 128}]; a[*out] = 1;"
    helpers = "".join(
        f"static __device__ __attribute__((noinline)) int {name}(int* out)"
        f"{{ {frame} return a[0]; }}"
        for name in "fg"
    )
    return kernel(cupy, f"{frame} *out = f(out) + g(out) + a[0];", helpers=helpers)


def test_cuda_limits_a_threads_stack(cupy, monkeypatch):
    monkeypatch.setattr(machine, "PROCESSORS", 1)
    out = cupy.zeros(1, np.int32)
    with pytest.raises(machine.CUDADriverError, match="error 1"):
        with_stack(cupy, 520)((1,), (1,), (out,))
    with_stack(cupy, 500)((1,), (1,), (out,))
    assert out.item() == 3


def test_the_stacks_of_all_resident_threads_must_fit_in_memory(cupy, monkeypatch):
    launch, out = with_stack(cupy, 130), cupy.zeros(1, np.int32)
    launch((1,), (1,), (out,))
    assert out.item() == 3
    monkeypatch.setattr(machine, "PROCESSORS", 16)
    with pytest.raises(machine.CUDADriverError, match="error 2"):
        launch((1,), (1,), (out,))


def test_hip_does_not_compile_a_large_stack():
    with simulated("rocm") as cupy:
        assert 119 << 10 < with_stack(cupy, 120).local_size_bytes < 121 << 10
        with pytest.raises(cupy.cuda.compiler.CompileException, match="stack frame size"):
            with_stack(cupy, 130)


def test_setting_a_device_opens_a_context_and_asking_does_not(cupy, far):
    def enter_and_leave():
        with cupy.cuda.Device(1):
            pass

    for action, expected in [
        (lambda: (cupy.cuda.Device().id, far.device.id, far[1:], far.T), set()),
        (lambda: cupy.cuda.get_current_stream(1), set()),
        (lambda: (cupy.cuda.Device(1).use(), far.get()), {1}),
        (enter_and_leave, {0, 1}),
        (far.get, {0, 1}),
        (lambda: cupy.empty(1), {0}),
        (cupy.cuda.runtime.memGetInfo, {0}),
    ]:
        with new_contexts() as opened:
            on_a_new_thread(action)
        assert opened == expected


def test_pinning_on_a_thread_with_no_device_may_not_open_another_context(cupy):
    api, address = cupy.cuda.runtime, (memory := np.empty(64, np.uint8)).ctypes.data

    def on_gpu_1(function, *args):
        on_a_new_thread(lambda: (cupy.cuda.Device(1).use(), function(*args)))

    with new_contexts() as opened:
        on_gpu_1(api.hostRegister, address, 32, 1)
        with pytest.raises(AssertionError, match="hostRegister on a thread with no device"):
            on_a_new_thread(api.hostRegister, memory[32:].ctypes.data, 32, 1)
        with pytest.raises(AssertionError, match="hostUnregister on a thread with no device"):
            on_a_new_thread(api.hostUnregister, address)
        on_gpu_1(api.hostUnregister, address)
    assert opened == {1}


def test_bytes_and_waits_are_counted(cupy):
    api, pinned, pageable = cupy.cuda.runtime, np.zeros(8), np.zeros(8)
    api.hostRegister(pinned.ctypes.data, 64, 1)
    with counting() as counts:
        x = cupy.asarray(np.arange(8.0))
        for host in (pinned, pageable):
            api.memcpyAsync(host.ctypes.data, x.data.ptr, 64, api.memcpyDeviceToHost, 0)
            api.memcpyAsync(x.data.ptr, host.ctypes.data, 16, api.memcpyHostToDevice, 0)
        on_a_new_thread(cupy.cuda.get_current_stream().synchronize)
        assert float((x + 1).sum()) == 36
        x[x > 2], cupy.flatnonzero(x)
    x.get()
    api.hostUnregister(pinned.ctypes.data)
    assert (counts.uploaded_bytes, counts.downloaded_bytes) == (64 + 2 * 16, 2 * 64 + 8)
    once = "pageable upload", "pageable download", "synchronize", "get"
    assert counts.waits == dict.fromkeys(once, 1) | {"size of a result": 2}


def counted(cupy, body, threads=32, blocks=1, helpers=""):
    """The counts of one launch, and what it wrote."""
    body = f"const int i = blockIdx.x * blockDim.x + threadIdx.x; {body}"
    launch, out = kernel(cupy, body, helpers=helpers), cupy.zeros(2048, np.int32)
    with counting() as counts:
        launch((blocks,), (threads,), (out,))
    return counts, out.get()


@pytest.mark.parametrize(
    ("body", "sectors", "least"),
    [
        ("out[i] = 1;", 4, 4),
        ("out[31 - i] += 1;", 4, 4),
        ("out[i + 1] = 1;", 5, 4),
        ("out[2 * i] = 1;", 8, 4),
        ("out[50 * i] = 1;", 32, 4),
        ("out[0] = 1;", 1, 1),
        ("int own[2]; own[i % 2] = 1; out[i] = own[i % 2];", 4, 4),
        ("if (i % 2) out[i] = 1; else out[i] = 2;", 8, 4),
        ("if (i % 2) { out[i] = 1; } out[32 + i] = 2;", 4 + 4, 2 + 4),
        # In pass j, 32 - j lanes are left.
        ("for (int j = 0; j <= i; ++j) { out[32 * j + i] = 1; }", 80, 80),
        ("for (int j = 0; j < i; ++j) {} out[i] = 1;", 4, 4),
        ("for (int j = 0; j < 2; ++j) { if (i % 2 == j) continue; out[i] = 1; }", 8, 4),
        ("if (i % 2) { put(out, i); } else { put(out, i); } put(out, i);", 8 + 4, 4 + 4),
    ],
)
def test_the_sectors_of_a_warps_stores_are_counted(cupy, body, sectors, least):
    put = "static __device__ __attribute__((noinline)) void put(int* out, int i) { out[i] = 1; }"
    counts, _ = counted(cupy, body, helpers=put)
    assert (counts.sectors, counts.least_sectors) == ({"out": sectors}, {"out": least})


def test_a_warp_steps_until_its_last_lane_is_done(cupy):
    body = "int n = 0; while (n <= i) {\n// step\n ++n; } out[i] = n;"
    counts, out = counted(cupy, body, threads=40, blocks=2)
    assert out[:81].tolist() == [*range(1, 81), 0]
    assert (counts.steps, counts.warp_steps) == (80 * 81 // 2, 32 + 40 + 72 + 80)
    assert counts.stepping_threads == 80


def claiming(members, steps, most):
    """Lanes take members in turn, and look for a new one after at most `most` steps."""
    return f"""
        int left = 0, more = 1;
        while (more) {{
          if (!left) {{
            const int member = atomicAdd(out, 1);
            more = member < {members};
            if (more) {{ left = {steps}; out[1 + member] = i; }}
          }}
          int room = {most};
          while (left && room) {{
            // step
            --left, --room;
          }}
        }}"""


@pytest.mark.parametrize(("most", "warp_steps"), [(1, 8), (4, 4 + 4 + 2 + 2), (8, 8 + 2 + 2 + 2)])
def test_idle_lanes_wait_at_the_end_of_the_step_loop(cupy, most, warp_steps):
    """One member takes 8 steps, while the other 31 lanes have four members each, of 2 steps."""
    counts, _ = counted(cupy, claiming(1 + 31 * 4, "member ? 2 : 8", most))
    assert counts.steps == 8 + 31 * 4 * 2
    assert counts.busy_share == 8 / warp_steps


def test_warps_share_the_work_as_if_all_were_resident(cupy):
    counts, out = counted(cupy, claiming(1024, 3, 16), threads=64, blocks=2)
    assert out[1:1025].tolist() == [*range(128)] * 8
    assert counts.busy_share == 1


def test_a_loop_that_cannot_be_counted_is_refused(cupy):
    with pytest.raises(NotImplementedError, match="braces"):
        counted(cupy, "for (int j = 0; j < 2; ++j) out[j] = 1;")
