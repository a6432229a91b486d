"""Forks while another thread's solve is held at the place that the argument names.

The thread goes on once the fork has happened, or the forking thread is seen to wait for it.
"""

import faulthandler
import os
import sys
import threading
import time
from importlib import import_module
from importlib.machinery import SourceFileLoader

import numpy as np

import ensemblegpu as eg

place = sys.argv[1]
held, go_on = threading.Event(), threading.Event()


def decay(t, y, k):
    return -k * y


def solve():
    sweep = eg.sample(4, {"k": (1, 2)}, seed=0) if place == "scipy" else {"k": [1, 2]}
    problem = eg.ODEProblem(decay, (0, 1), [1.0], args=(1.0,), sweep=sweep)
    solution = eg.solve_ensemble(problem, backend="cpu", progress=place == "progress")
    assert np.allclose(solution.y_final[:, 0], np.exp(-solution.sweep["k"]), rtol=1e-4)


def is_the_place(frame, event):
    name, module = frame.f_code.co_name, frame.f_globals.get("__name__", "")
    caller = frame.f_back.f_globals.get("__name__") if frame.f_back else None
    if place == "own import":
        return name == "<module>" and module == "ensemblegpu.backends.cpu"
    if place == "lazy numerics":
        return name == "<module>" and module == "ensemblegpu.frontend.library.numpy.linalg"
    if place == "finding a module":
        return name == "find_spec" and frame.f_locals.get("fullname") == "tomllib"
    if place == "scipy":  # Further on it imports logging, which adds hooks of its own.
        return frame.f_code is SourceFileLoader.exec_module.__code__
    if place == "the user's import":
        return name == "<module>" and module == "tomllib"
    if place == "llvmlite":
        return module == "llvmlite.binding.ffi" and (name, event) == ("__enter__", "return")
    if place == "cached property":
        return caller == "functools" and frame.f_back.f_code.co_name == "__get__"
    if place == "progress":
        return module == "tqdm.std" and name == "display"
    return name == "<module>" and module == "llvmlite"  # "logging"


def watch(frame, event, _):
    if event in ("call", "return") and is_the_place(frame, event):
        sys.setprofile(None)
        held.set()
        go_on.wait()
        if place == "logging":
            logging.getLogger("as many modules do when they are imported")


def first_solve():
    sys.setprofile(watch)
    if place == "the user's import":
        import_module("tomllib")
    solve()


def release_when_waited_for():
    """A fork that does not wait is over long before this lets the thread go on."""
    while not go_on.is_set():
        frame = sys._current_frames()[threading.main_thread().ident]
        if frame.f_code.co_name == "_take_all" or "ours" in frame.f_locals:
            time.sleep(0.2)
            go_on.set()
        time.sleep(0.001)


if place == "logging":
    import logging  # Its hook now runs first, and takes the lock that `getLogger` needs.

faulthandler.dump_traceback_later(50, exit=True)
thread = threading.Thread(target=first_solve, daemon=True)
thread.start()
held.wait()
threading.Thread(target=release_when_waited_for, daemon=True).start()
if (child := os.fork()) == 0:
    threading.Timer(30, os._exit, [2]).start()
    code = 1
    try:
        solve()
        code = 0
    finally:
        os._exit(code)
go_on.set()
thread.join()
print("child", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
