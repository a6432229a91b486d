"""Takes one contender's measurements in a process of its own, and prints a line for each."""

import gc
import importlib
import json
import math
import sys
import time
import traceback
from pathlib import Path

from .cases import CASES
from .contenders import CONTENDERS, Unavailable

MARK = "record: "
# These parts of a variant change the case, for any contender.
_OPTIONS = ("method", "rtol", "dt", "model_size")
_PATIENCE = 4  # a call is made only once if it takes this many times its allowance


def _memory(field):
    """Resident bytes now (VmRSS) or at their peak (VmHWM), where the system tells."""
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith(field)), None)


def _timed(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def _warm_times(trial, seconds):
    """The times of calls made for about `seconds`."""
    if trial.repeats is not None:
        return [_timed(trial.call)[0] for _ in range(trial.repeats)]
    times, spent = [], 0.0
    while not times or spent < seconds or (len(times) < 2 and spent < _PATIENCE * seconds):
        times.append(_timed(trial.call)[0])
        spent += times[-1]
    return times


def measure(task, backend):
    """The figures of one task, or None if another process reports them."""
    case, n, variant = CASES[task["case"]], task["n"], dict(task["variant"])
    loosened = variant.get("rtol", 0) > case.options.get("rtol", 0)
    case = case.adjusted(**{name: variant.pop(name) for name in _OPTIONS if name in variant})
    name = f"{__package__}.contenders.{CONTENDERS[task['contender']].module}"
    import_seconds, module = _timed(lambda: importlib.import_module(name))
    gc.collect()
    resident = _memory("VmRSS")
    trial = module.prepare(case, n, backend, **variant)
    first_seconds, result = _timed(trial.call)
    figures = {"status": "ok", "import_seconds": import_seconds, "first_seconds": first_seconds}
    if resident and (peak := _memory("VmHWM")):
        figures |= {"bytes_before": resident, "peak_bytes": peak}
    if not trial.silent:
        figures |= trial.facts(result)
        answer = trial.answer and trial.answer(result)
    del result
    times = _warm_times(trial, task["seconds"]) or [first_seconds]
    if trial.silent:
        return None
    figures |= {"seconds": min(times), "calls": len(times)}
    if answer is not None:
        error = case.error(answer, n)
        limit = math.inf if loosened else case.wrong_above + case.noise(n)
        if not error < limit:
            return {"status": "wrong", "reason": f"its error is {error:.2g}"}
        figures["error"] = error
    return figures


def main():
    job = json.loads(Path(sys.argv[1]).read_text())
    for task in job["tasks"]:
        try:
            figures = measure(task, job["backend"])
        except (ModuleNotFoundError, Unavailable) as error:
            figures = {"status": "missing", "reason": str(error)}
        except Exception as error:
            traceback.print_exc()
            figures = {"status": "failed", "reason": f"{type(error).__name__}: {error}"[:300]}
        if figures is not None:
            print(f"\n{MARK}{json.dumps(figures)}", flush=True)


if __name__ == "__main__":
    main()
