"""Threads, progress and interruption."""

import multiprocessing
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ensemblegpu import ir

from ..codegen.running import compile_kernel, orbit_arguments, orbit_kernel

ENDLESS = 2**62


@pytest.fixture(scope="module")
def orbit():
    return compile_kernel(orbit_kernel())


def uneven_arguments():
    return orbit_arguments(10 ** np.random.default_rng(0).uniform(-0.5, 3.5, 3000))


def solved(program, arguments, **options):
    out = np.zeros_like(arguments["x"])
    program.run(len(out), {**arguments, "x": out}, **options)
    return out


def test_a_result_does_not_depend_on_neighbours_or_threads(orbit):
    arguments = uneven_arguments()
    expected = solved(orbit, arguments, threads=1)
    for threads in (2, 7):
        np.testing.assert_array_equal(solved(orbit, arguments, threads=threads), expected)
    rng = np.random.default_rng(1)
    for chosen in (rng.permutation(3000), rng.choice(3000, 37), [5], []):
        subset = {name: array[chosen] for name, array in arguments.items()}
        np.testing.assert_array_equal(solved(orbit, subset), expected[chosen])


def test_several_threads_may_compile_and_run_at_once(orbit):
    arguments = uneven_arguments()

    def solve(task):
        return solved(orbit if task % 2 else compile_kernel(orbit_kernel()), arguments, threads=3)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(solve, range(8)))
    np.testing.assert_array_equal(results, [solved(orbit, arguments)] * 8)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
def test_a_forked_child_compiles_and_runs(orbit):
    arguments = uneven_arguments()
    expected = solved(orbit, arguments, threads=2)

    def child():
        for program in (orbit, compile_kernel(orbit_kernel())):
            np.testing.assert_array_equal(solved(program, arguments, threads=2), expected)
        assert any(thread.name == "ensemblegpu" for thread in threading.enumerate())

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_member_indices_pass_32_bits():
    with ir.KernelBuilder().active() as builder, builder.finish():
        out = ir.buffer("out", ir.I64, writable=True)
        with ir.when(ir.equal(ir.lockstep_min(ir.MEMBER), 2**32)):
            out[ir.MEMBER - 2**32] = ir.MEMBER
    out = np.zeros(3, np.int64)
    compile_kernel(builder.kernel("far")).run(2**32 + 2, {"out": out})
    assert out.tolist() == [2**32, 2**32 + 1, 0]


@pytest.mark.parametrize("x0", [np.zeros(4, np.float32), np.zeros(8)[::2], [0.0] * 4])
def test_an_unsuitable_array_is_refused(orbit, x0):
    with pytest.raises(TypeError, match="x0 must be a contiguous array of float64"):
        orbit.run(4, {**orbit_arguments([1] * 4), "x0": x0})


class Enough(Exception):
    pass


@pytest.mark.parametrize("threads", [1, 3])
def test_progress_counts_finished_members_and_may_end_the_run(orbit, threads):
    seen = []

    def on_progress(done):
        seen.append(done)
        if done > 900:
            raise Enough

    with pytest.raises(Enough):
        solved(
            orbit,
            orbit_arguments([100] * 999 + [ENDLESS]),
            threads=threads,
            on_progress=on_progress,
        )
    assert seen == sorted(seen)
    assert seen[-1] < 1000


def _counting_kernel(where):
    """Counts up in a buffer for as long as `passes` says, in one of the places that can loop."""

    def count():
        counts = ir.buffer("counts", ir.I64, writable=True)
        counts[ir.MEMBER] = counts[ir.MEMBER] + 1
        return counts[ir.MEMBER] < ir.buffer("passes", ir.I64)[ir.MEMBER]

    def loop():
        with ir.loop(0, ir.buffer("passes", ir.I64)[ir.MEMBER]):
            count()
        return [ir.argument("zero", ir.I64)]

    with ir.KernelBuilder().active() as builder:
        with builder.start():
            running = ir.variable(ir.TRUE)
        with builder.step(running):
            if where == "step":
                running.set(count())
            else:
                # What a cancelled callee returns must not be used as an index.
                (zero,) = ir.call(ir.function("loop", [], loop)) if where == "call" else loop()
                running.set(ir.buffer("passes", ir.I64)[zero] < 0)
    return builder.kernel("count")


@pytest.mark.parametrize("where", ["step", "loop", "call"])
@pytest.mark.parametrize(("count", "threads"), [(1, 1), (200, 3)])
def test_ctrl_c_stops_members_that_would_never_end(where, count, threads):
    program = compile_kernel(_counting_kernel(where))
    counts = np.zeros(count, np.int64)
    arguments = {"counts": counts, "passes": np.full(count, ENDLESS), "zero": 0}

    def interrupt():
        while counts[0] < 100_000:
            time.sleep(0.005)
        signal.raise_signal(signal.SIGINT)

    # A shell makes the jobs that it starts in the background ignore the signal.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=interrupt, daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            program.run(count, arguments, threads=threads)
    finally:
        signal.signal(signal.SIGINT, previous)
    counts[:] = 0
    time.sleep(0.05)
    assert not counts.any(), "a helper is still writing"
    program.run(count, {**arguments, "passes": np.full(count, 1000)}, threads=threads)
    assert (counts == 1000).all()
