"""A long compilation says so while it lasts, and answers Ctrl-C."""

import io
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace

import numpy as np
import pytest

import ensemblegpu as eg
from ensemblegpu import backends, execution
from ensemblegpu.backends import cache, cpu, cpu_compiler, cpu_jit
from ensemblegpu.differentiation import reverse_mode
from ensemblegpu.execution import Progress, programs, progress
from ensemblegpu.planning import plan
from ensemblegpu.planning.reading import Reading

from ..backends.jobs import check_counting, counting_job, run
from ..codegen.running import orbit_kernel

STEPS = np.arange(20)


class Screen(io.StringIO):
    is_terminal = True

    def isatty(self):
        return self.is_terminal

    def line(self):
        """What a terminal would show on its last line."""
        shown = ""
        for text in self.getvalue().rpartition("\n")[2].split("\r"):
            shown = text + shown[len(text) :]
        return shown.strip()

    def wait_for_notice(self):
        deadline = time.monotonic() + 30
        while "Compiling" not in self.line():
            assert time.monotonic() < deadline
            time.sleep(0.002)


def watch(monkeypatch):
    """Pytest sets `sys.stderr` anew after the fixtures."""
    monkeypatch.setattr(sys, "stderr", screen := Screen())
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_SECONDS_PER_LOOK", 0.002)
    return screen


def new_job():
    return replace(counting_job(STEPS), key=object())


def decay(t, y, a, b, c):
    return a * (np.cos(t) - y) + b * c


def problem(rate=1.0):
    return eg.ODEProblem(decay, (0, 1), [1.0], args=(rate, 0.0, 0.0), sweep={"b": [0.0, 1.0]})


CALLS = {
    "solve": lambda **how: eg.solve_ensemble(problem(), **how),
    "hand-over": lambda **how: eg.solve_ensemble(problem(1e7), **how),
    "solver": lambda **how: eg.compile_solver(problem(), **how),
    "statistics": lambda **how: eg.ensemble_statistics(problem(), t_eval=[1], **how),
    "adjoint": lambda **how: eg.vjp(problem(), list("abc"), **how)[1](y_final=np.ones((2, 1))),
}


@pytest.mark.parametrize(
    ("call", "compilations"),
    [("solve", 1), ("hand-over", 2), ("solver", 1), ("statistics", 2), ("adjoint", 2)],
)
def test_every_stage_shows_the_notice_while_it_lasts(call, compilations, monkeypatch):
    screen, seen = watch(monkeypatch), []

    def slow_down(owner, name):
        original = getattr(owner, name)

        def slow(*args, **kwargs):
            screen.wait_for_notice()
            seen.append(name)
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, name, slow)

    slow_down(Reading, "__init__")
    slow_down(Reading, "check")
    slow_down(plan, "build_kernel")
    slow_down(reverse_mode, "build_adjoint")
    slow_down(cpu, "NativeCode")
    programs._slot.cache_clear()
    reverse_mode._built.cache_clear()
    CALLS[call](backend="cpu")
    assert seen[:3] == ["__init__", "check", "build_kernel"]
    assert seen.count("NativeCode") == compilations
    assert "Compiling" not in screen.line()


@pytest.mark.parametrize(
    ("show", "terminal", "quiet_seconds", "expected"),
    [
        (True, False, 0, True),
        (True, True, 1e9, False),
        (False, True, 0, False),
        ("auto", True, 0, True),
        ("auto", True, 1e9, False),
        ("auto", False, 0, False),
    ],
)
def test_when_the_notice_is_shown(show, terminal, quiet_seconds, expected, monkeypatch):
    screen = watch(monkeypatch)
    screen.is_terminal = terminal
    monkeypatch.setattr(progress, "_QUIET_SECONDS", quiet_seconds)

    def stage():
        screen.wait_for_notice() if expected else time.sleep(0.05)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        progress.compiling(show, stage)
    assert bool(screen.getvalue()) == expected
    assert not screen.line()


def test_stages_add_up_until_members_run(monkeypatch):
    screen, now = watch(monkeypatch), [1e9]
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 2)
    monkeypatch.setattr(progress, "monotonic", lambda: now[0])

    def stage():
        now[0] += 1.5
        time.sleep(0.05)

    for _ in range(2):
        Progress(1, False).move_to(1)
        progress.compiling("auto", stage)
    assert not screen.getvalue()
    progress.compiling("auto", lambda: (stage(), screen.wait_for_notice()))
    assert "Compiling (3 s)" in screen.getvalue()
    Progress(1, False).move_to(1)


def test_a_bar_that_is_shown_carries_the_notice(monkeypatch):
    pytest.importorskip("tqdm")
    screen, bar = watch(monkeypatch), Progress(10, True)
    bar.move_to(5)
    assert "50%" in progress.compiling(bar, lambda: screen.wait_for_notice() or screen.line())
    assert screen.line().startswith("50%")
    bar.close()


@pytest.fixture
def cold(monkeypatch, tmp_path):
    """An empty disk cache, and Ctrl-C even in a job that a shell has started in the background."""
    monkeypatch.setenv("ENSEMBLEGPU_CACHE_DIR", str(tmp_path))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_leaves_a_compiler_behind(backend, cold, monkeypatch):
    (runtime,) = backends.select(backend, None, "float32")
    if backend == "cpu":
        owner, name = cpu_compiler, "emit"
    elif backend == "opencl":
        owner, name = runtime._cl.Program, "build"
    else:
        owner, name = runtime._cupy.cuda.compiler, "compile_using_nvrtc"
    original, go_on, ended = getattr(owner, name), threading.Event(), threading.Event()

    def held(*args, **kwargs):
        assert threading.current_thread() is not threading.main_thread()
        signal.raise_signal(signal.SIGINT)
        go_on.wait(60)
        ended.set()
        return original(*args, **kwargs)

    job = new_job()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, name, held)
        execution.run(job, [runtime], range(20))
    assert not ended.is_set()
    assert not list(cache.folder().iterdir())
    go_on.set()
    check_counting(run(job, backend, 20), STEPS)


@pytest.fixture
def children(monkeypatch):
    """The processes that compile, as one does for every kernel here."""
    found, start = [], cpu_compiler.start
    monkeypatch.setattr(cpu_jit, "_LONGEST_COMPILED_HERE", 0)
    monkeypatch.setattr(cpu_compiler, "start", lambda: found.append(start()) or found[-1])
    return found


def test_a_process_apart_is_not_needed(children, cold, monkeypatch):
    check_counting(run(new_job(), "cpu", 20), STEPS)
    text, target = cpu.source(orbit_kernel()), cpu_jit.current_target()
    here = cpu_jit._emit(text, target, as_assembly=False)
    with monkeypatch.context() as patch:
        patch.setattr(cpu_compiler, "request", lambda *_: b"")
        assert cpu_jit.object_code(text, target) == here
    for missing in (None, "/nowhere/python"):
        monkeypatch.setattr(sys, "executable", missing)
        assert cpu_jit.object_code(text, target) == here
    assert [child.returncode for child in children] == [0, 1]


def test_ctrl_c_kills_the_process_of_a_long_compilation(children, cold, monkeypatch):
    sums = "".join(f"%v{i + 1} = fdiv double %v{i}, %x\n" for i in range(100_000))
    text = f"define double @f(double %v0, double %x) {{\n{sums}ret double %v100000\n}}"

    def interrupt():
        while not children:
            time.sleep(0.002)
        time.sleep(0.2)
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        cpu_jit.NativeCode(text, cpu_jit.current_target())
    assert children[0].wait(30) != 0
    check_counting(run(new_job(), "cpu", 20), STEPS)


LEAVING = """
import signal, sys, time
from ensemblegpu.backends.waiting import interruptibly

def compiler():
    signal.raise_signal(signal.SIGINT)
    time.sleep(float(sys.argv[1]))
    print("ended", flush=True)

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    interruptibly(compiler)
except KeyboardInterrupt:
    if sys.argv[2] == "raise":
        raise
"""


@pytest.mark.skipif(os.name != "posix", reason="only there does a script die by its signal")
@pytest.mark.parametrize(
    ("seconds", "then", "code", "output"),
    [("600", "raise", -signal.SIGINT, ""), ("0.3", "exit", 0, "ended\n")],
)
def test_only_a_normal_exit_waits_for_a_compiler(seconds, then, code, output):
    command = [sys.executable, "-c", LEAVING, seconds, then]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (code, output)
