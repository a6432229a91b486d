"""Runs each contender in a process of its own, with a time limit on each measurement."""

import json
import math
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from .cases import CASES
from .contenders import CONTENDERS, GPU_BACKENDS
from .worker import MARK

ROOT = Path(__file__).parent.parent
_CACHES = (
    *("ENSEMBLEGPU_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH"),
    *("POCL_CACHE_DIR", "XDG_CACHE_HOME"),
)
# The sizes of the thread pools of BLAS and of XLA, which are read once in a process.
_POOLS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "PJRT_NPROC")
FAULTS = ("failed", "wrong")
_NAMES = ("case", "contender", "variant", "n")
_TIMES = ("seconds", "first_seconds", "import_seconds")
_SKIPPED = {"status": "skipped", "reason": "the run's time was up"}


def _environment(backend, cache, threads):
    """Every cache starts empty, so that a first call is one."""
    settings = {name: str(cache / name) for name in _CACHES}
    settings["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if threads:
        settings |= dict.fromkeys(_POOLS, str(threads))
    if backend not in GPU_BACKENDS:
        settings["JAX_PLATFORMS"] = "cpu"
    return os.environ | settings


def _launcher(task):
    """What goes before the worker's command, or None if it is missing."""
    if "ranks" not in task["variant"]:
        return []
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    return mpiexec and [mpiexec, "-n", str(task["variant"]["ranks"])]


def _forward(stream, figures):
    with stream:
        for line in stream:
            if line.startswith(MARK):
                figures.put(json.loads(line.removeprefix(MARK)))
    figures.put({"status": "failed", "reason": "its process ended", "fatal": True})


def _one_process(tasks, backend, limit, deadline, folder):
    """Yields the tasks' figures in order, and stops after one that hangs or crashes."""
    if time.monotonic() >= deadline:
        yield _SKIPPED
        return
    launcher = _launcher(tasks[0])
    if launcher is None:
        yield {"status": "missing", "reason": "no mpiexec"}
        return
    job, figures = folder / "job.json", queue.SimpleQueue()
    job.write_text(json.dumps({"backend": backend, "tasks": tasks}))
    cache = folder / tasks[0]["contender"] / (tasks[0]["case"] if tasks[0]["process"] else "")
    cache /= str(tasks[0]["variant"].get("model_size", ""))
    process = subprocess.Popen(
        [*launcher, sys.executable, "-m", f"{__package__}.worker", job],
        cwd=ROOT,
        env=_environment(backend, cache, CASES[tasks[0]["case"]].options.get("threads")),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    )
    threading.Thread(target=_forward, args=(process.stdout, figures), daemon=True).start()
    try:
        for _ in tasks:
            latest = figures.get(timeout=max(min(limit, deadline - time.monotonic()), 0))
            fatal = latest.pop("fatal", False)
            yield latest
            if fatal:
                return
    except queue.Empty:
        late = {"status": "timed out", "reason": f"it took more than {limit:g} s"}
        yield late if time.monotonic() < deadline else _SKIPPED
    finally:
        process.terminate()
        process.wait()


def by_process(tasks: list[dict]) -> list[list[dict]]:
    """The tasks of each process, in the order in which they are run."""
    groups: dict[tuple, list[dict]] = {}
    for task in sorted(tasks, key=lambda x: (x["turn"], list(CONTENDERS).index(x["contender"]))):
        own = (task["case"], task["process"]) if task["process"] else ()
        groups.setdefault((task["turn"], task["contender"], own), []).append(task)
    return list(groups.values())


def run(tasks, backend, limit, budget=math.inf):
    """Yields a record for each task. One may take `limit` seconds, and all of them `budget`."""
    deadline = time.monotonic() + budget
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for waiting in by_process(tasks):
            while waiting:
                for figures in _one_process(list(waiting), backend, limit, deadline, Path(folder)):
                    task = waiting.pop(0)
                    yield {name: task[name] for name in _NAMES} | figures


def least_so_far(records):
    """Gives a repeated measurement its least times. A fault in any round stays one."""
    seen = {}
    for record in records:
        key = repr([record[name] for name in _NAMES])
        before = seen.setdefault(key, record)
        if before["status"] == record["status"] == "ok":
            seen[key] = record | {name: min(before[name], record[name]) for name in _TIMES}
        elif before["status"] not in FAULTS and record["status"] in ("ok", *FAULTS):
            seen[key] = record
        yield seen[key]
